"""The dashboards' JSON, by the rules of Grafana's dashboard linter and our own. tests/lab runs their queries."""

import json
import re
from urllib.parse import unquote

import pytest

from dashboards import generate
from raild.serve import families
from tests.grafana import BOARDS, variables
from tests.lab.replay import rules

KEPT = {"datasource", "job", "cluster", "instance", "rail", "unit", "job_id"}
METRICS = {family.name for family in families.ALL} | {rule["record"] for rule in rules("recording")}

each_board = pytest.mark.parametrize("name", BOARDS)


def targets(name):
    board = BOARDS[name]
    return [*(target for panel in board["panels"] for target in panel["targets"]), *board["annotations"]["list"]]


def test_there_is_a_file_for_each_dashboard_and_no_other():
    assert {board["uid"] for board in BOARDS.values()} == {f"raild-{name}" for name in generate.BOARDS}


@each_board
def test_panels(name):
    panels = BOARDS[name]["panels"]
    assert (panels[0]["title"], BOARDS[name]["editable"]) == ("raild", False)
    assert len({panel["title"] for panel in panels}) == len({panel["id"] for panel in panels}) == len(panels)
    for panel in panels:
        defaults = panel["fieldConfig"]["defaults"]
        assert panel["type"] in ("stat", "table", "timeseries")
        assert panel["title"] and panel["description"] and defaults["unit"] and defaults["noValue"]
        assert panel["datasource"]["uid"] == "${datasource}"
        assert panel["gridPos"]["x"] + panel["gridPos"]["w"] <= 24
        if panel["type"] != "timeseries":
            # Missing data takes the first colour, and a range query would show the last value that there was.
            assert defaults["thresholds"]["steps"][0]["color"] != "green"
            assert all(target["instant"] for target in panel["targets"])


@each_board
def test_queries(name):
    known = variables(name)
    assert [variable["name"] for variable in known.values() if variable["type"] == "datasource"] == ["datasource"]
    assert [known[key]["multi"] for key in ("job", "cluster", "instance")] == [True, False, True]
    # A pattern for All would take in the other clusters' instances.
    assert "allValue" not in known["instance"]
    for target in targets(name):
        query = target["expr"]
        selectors = re.findall(r"([\w:]*raild_[\w:]+)(\{.*?\})?", query)
        assert selectors and target["datasource"]["uid"] == "${datasource}"
        assert set(re.findall(r"\brate\(.*?\[(.*?)\]", query)) <= {"$__rate_interval"}
        for metric, matchers in selectors:
            assert metric in METRICS and matchers.startswith('{job=~"$job", instance=~"$instance"')
            if not target.get("instant") and re.match("raild_(switch|nic|link|uplink|rank|ecmp|target)_", metric):
                assert re.search(r"\$(switch|node|leaves)", matchers), "a graph would read every port of the fabric"
        # Grafana escapes a value for a regex if, and only if, its variable can have several.
        for operator, variable in re.findall(r'(=~?)"\$(\w+)', query):
            assert (operator == "=~") == known[variable]["multi"]


@each_board
def test_links_keep_the_place_the_job_and_the_time(name):
    menu = {re.match(r"/d/raild-(\w+)", link["url"])[1]: link for link in BOARDS[name]["links"]}
    assert menu.keys() == BOARDS.keys() - {name}
    for other, link in menu.items():
        # Half an hour is no range for the month's dashboard, nor a month for the others.
        assert link["includeVars"] and link["keepTime"] == ("month" not in (name, other))
    assert variables(name).keys() >= KEPT
    for board, query in re.findall(r'"url": "/d/raild-(\w+)\?encoded=%FF&(.*?)"', json.dumps(BOARDS[name]["panels"])):
        *parts, time = query.split("&")
        found = [re.fullmatch(r"\$\{(\w+):queryparam\}|var-(\w+)=\$\{__[^:]+:percentencode\}", part) for part in parts]
        passed = [match[1] or match[2] for match in found]
        assert time == "${__url_time_range}" and len(set(passed)) == len(passed)
        assert KEPT <= set(passed) <= variables(board).keys()


@each_board
def test_no_link_can_be_decoded_whole_as_grafana_would_before_it_splits_the_names(name):
    """tests/grafana-schema.sh follows them with Grafana's own code."""
    for url in re.findall(r'"url": "(/d/.*?)"', json.dumps(BOARDS[name])):
        with pytest.raises(UnicodeDecodeError):
            unquote(url, errors="strict")
