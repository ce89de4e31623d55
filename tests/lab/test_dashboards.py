"""Every query of the dashboards and the rules, on a real Prometheus that holds each scene as one instance."""

import re
from functools import partial

import pytest

from raild.sim.hardware import LAYOUTS
from tests.grafana import BOARDS, View
from tests.lab.replay import replay, rules
from tests.lab.scenes import NOW, ODD_JOB, TIMES, scenes

pytestmark = pytest.mark.xdist_group("dashboards")

OK, UNKNOWN, LINK_DOWN, WARNING, CRITICAL, LEAF_DOWN = range(6)
DEAD_LEAVES = ("leaf-down", "bonded", *LAYOUTS[1:])
COUNTS = ("Targets silent", "Leaves down", "Links down", "Ranks affected", "Links unseen")


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    with replay(tmp_path_factory.mktemp("prometheus")) as server:
        for name, scrapes in scenes():
            for time, samples in zip(TIMES, scrapes, strict=True):
                server.scrape(name, [time], samples)
        for time in TIMES:
            server.record(time)
        yield server


@pytest.fixture
def view(prometheus):
    return lambda board, **picked: View(prometheus.api, board, NOW, **{"cluster": "unnamed"} | picked)


def test_every_rule_gives_something(prometheus):
    expressions = [rule["expr"] for rule in rules("recording") + rules("alert")]
    assert [query for query in expressions if not prometheus.api("query", query=query, time=NOW)["result"]] == []


def rows(prometheus, query):
    found = prometheus.api("query", query=query, time=NOW)["result"]
    return {frozenset(row["metric"].items()): round(float(row["value"][1]), 3) for row in found}


def test_no_rule_lets_one_cluster_change_anothers_result(prometheus):
    """The unnamed cluster has every fault, on the devices and jobs that are healthy in the cluster `well`."""
    unnamed = "|".join(
        dict(row)["instance"] for row in rows(prometheus, 'instance:raild_cluster:group{cluster="unnamed"}')
    )
    parts = ('instance="well"', f'instance=~"{unnamed}"', f'instance!~"well|{unnamed}"')

    def alone(query, matcher):
        def narrow(match):
            return f"{match[1]}{{{matcher}{', ' if match[2] else '}'}"

        return rows(prometheus, re.sub(r"((?:\w+:)?raild_[\w:]+|\bup\b)(\{)?", narrow, query))

    for rule in rules("recording") + rules("alert"):
        well, nameless, others = (alone(rule["expr"], matcher) for matcher in parts)
        assert rows(prometheus, rule["expr"]) == well | nameless | others, rule
        if rule.get("alert", "RaildHeartbeat") != "RaildHeartbeat":
            named = [{"cluster" in dict(row) for row in part} for part in (nameless, others)]
            assert not well and named[0] <= {False} and named[1] <= {True}, rule


@pytest.mark.parametrize("board", BOARDS)
def test_dashboard_shows_only_the_picked_cluster(view, board):
    for cluster in ("well", "unsharded"):
        picked, alone = view(board, cluster=cluster), view(board, instance=cluster)
        assert picked.options["instance"] == [cluster]
        for name, target in picked.targets().items():
            assert sorted(map(str, picked.run(target))) == sorted(map(str, alone.run(target))), name


def test_faulty_cluster_and_well_one_have_their_own_tiles(view):
    tiles = {name: view("fabric", cluster=name) for name in ("well", "unsharded", "vanished")}
    assert [(v.tile("raild"), v.tile("Leaves down")) for v in tiles.values()] == [(0, 0), (0, 1), (4, None)]


@pytest.mark.parametrize("board", BOARDS)
def test_every_query_runs_on_every_layout_and_gives_something_somewhere(view, board):
    """The views with no instance picked have all the unnamed cluster's scenes at once, and their names collide."""
    views = [view(board, instance=name) for name in (*DEAD_LEAVES, "healthy", "infiniband", "every-counter")]
    views += [view(board, switch="leaf04", node="gpu002"), view(board, switch="leaf1", node="gpu1")]
    if board == "cables":
        views += [view(board, instance="cables", switch="leaf1", port=port) for port in ("swp1", "swp3")]
    if board == "nvlink":
        views += [view(board, instance="nvlink-degraded")]
    assert [name for name in views[0].options if not any(each.options[name] for each in views)] == []
    results = {name: [each.run(target) for each in views] for name, target in views[0].targets().items()}
    assert [name for name, found in results.items() if not any(found)] == []


def test_triage_lists_exactly_the_ranks_behind_the_dead_leaf(view):
    rail = partial(view, "rail", instance="leaf-down")
    columns = ("job_id", "rank", "node", "hca", "switch", "port")
    # The job's third node is in the other unit, whose leaf of rail 3 is alive.
    expected = [
        ("4242", str(rank), f"gpu00{node}", "mlx5_3", "leaf04", f"swp{node}", LINK_DOWN)
        for node, rank in enumerate((3, 11, 27, 43), 1)
    ]
    assert rail(rail="3").rows("Affected ranks", *columns) == sorted(expected)
    assert rail().rows("Affected ranks", *columns) == sorted(expected)
    assert rail(rail="3").rows("Leaves", "switch") == [("leaf04", LEAF_DOWN), ("leaf12", OK)]
    assert list(map(rail(rail="3").tile, COUNTS)) == [1, 1, 4, 4, 0]
    assert list(map(rail(rail="2").tile, COUNTS)) == [1, 0, 0, 0, 0]
    assert rail(rail="2").rows("Affected ranks") == rail(rail="3", unit="leaf09").rows("Affected ranks") == []


@pytest.mark.parametrize("scene", DEAD_LEAVES)
def test_dead_leaf_marks_the_cells_that_it_serves(view, scene):
    fabric = view("fabric", instance=scene)
    cells = [cell for cell in fabric.rows("Health by unit and rail", "unit", "rail") if cell[-1] != OK]
    rails = "0123" if scene in ("top_of_rack", "dual_leaf") else "3"
    assert cells == [("leaf01", rail, LEAF_DOWN) for rail in rails]
    assert (fabric.tile("Leaves down"), view("job", instance=scene).tile("Ranks affected")) == (1, 4 * len(rails))


@pytest.mark.parametrize(
    ("scene", "status"),
    [("healthy", 0), ("monitor-blind", 1), ("no-targets", 1), ("starting", 2), ("stale", 3), ("gone", 4), ("?", None)],
)
def test_nothing_is_green_unless_raild_is_watching(view, scene, status):
    assert view("fabric", instance=scene).tile("raild") == status
    for board in BOARDS:
        shown = view(board, instance=scene)
        for panel in BOARDS[board]["panels"]:
            green = "'green'" in str(panel["fieldConfig"]) and panel["title"] != "Open findings"
            values = {value for (value,) in shown.rows(panel["title"])}
            if green and status == 0:
                assert values <= {OK} and (values or panel["type"] == "table"), panel["title"]
            elif green and (status not in (1, 2) or panel["type"] == "stat"):
                # A link that a starting or half-blind raild has just seen up is up.
                assert OK not in values, panel["title"]
            elif panel["type"] == "timeseries" and status in (3, 4) and board != "itself":
                assert not values, panel["title"]
    cells = view("fabric", instance=scene).rows("Health by unit and rail")
    assert ((OK,) in cells) == (status == 0)


def test_what_cannot_be_seen_is_unknown(view):
    rail = view("rail", instance="unseen", rail="1")
    assert list(map(rail.tile, COUNTS)) == [3, None, None, None, 1]
    assert rail.rows("Links down or unseen", "node") == [("gpu1", UNKNOWN)]
    assert view("leaf", instance="unseen", switch="leaf2").tile("Uplinks down") is None
    # Rail 0 is in sight, but the scheduler is not.
    assert list(map(view("rail", instance="unseen", rail="0").tile, COUNTS)) == [3, 0, 0, None, 0]


def test_findings_outlast_raild(view):
    fabric = view("fabric", instance="gone-in-a-fault")
    assert fabric.rows("Open findings", "switch") == [("leaf02", CRITICAL)]
    assert fabric.rows("Health by unit and rail", "unit", "rail") == [("leaf01", "1", CRITICAL)]


def test_job_of_unknown_rank_order_does_not_pass_for_unharmed(view):
    assert view("job", instance="unordered").tile("Ranks affected") is None
    rows = view("rail", instance="unordered-leaf-down", rail="1").rows("Affected ranks", "rank", "node")
    assert rows == [("", f"gpu{node}", LINK_DOWN) for node in "1234"]
    assert view("job", instance="unordered-leaf-down").rows("Open findings", "switch") == [("leaf2", CRITICAL)]


@pytest.mark.parametrize("board", sorted(BOARDS.keys() - {"itself"}))
def test_two_daemons_on_one_fabric_show_what_one_does(view, board):
    one, both = view(board, instance="bonded"), view(board, instance=["bonded", "twin"])
    for name, target in one.targets().items():
        first, second = ({str(row): round(value, 3) for row, value in each.run(target)} for each in (one, both))
        assert first == second or name.startswith(("Worst ranks", "Least even", "Imbalance by group")), name


@pytest.mark.parametrize("board", ["fabric", "job"])
def test_shards_and_their_twins_show_the_sums_and_counts_of_one_daemon(view, board):
    one, all_four = (
        view(board, instance="unsharded"),
        view(board, instance=[f"shard-{n}" for n in ("0a", "0b", "1a", "1b")]),
    )
    titles = ("Throughput", "ACK timeouts", *(("Jobs", "Placement", "Ranks") if board == "job" else ("Links down",)))
    for title in titles:
        whole, joined = (sorted(value for (value,) in each.rows(title)) for each in (one, all_four))
        assert whole and joined == pytest.approx(whole), title


@pytest.mark.parametrize("name", [rule["record"] for rule in rules("recording") if rule["record"].endswith(":sum")])
def test_recorded_totals_of_shards_are_those_of_one_daemon(prometheus, name):
    def totals(cluster):
        query = f'sum without (cluster) (last_over_time({name}{{cluster="{cluster}"}}[15s]))'
        return {
            str(row["metric"]): float(row["value"][1])
            for row in prometheus.api("query", query=query, time=NOW)["result"]
        }

    assert any(totals("unsharded").values())
    assert (totals("sharded"), totals("lacking")) == (pytest.approx(totals("unsharded")), {})


def test_polarised_leaf_shows_one_uplink_with_all_the_traffic(view):
    leaf = view("leaf", instance="ecmp-imbalance", switch="leaf02")
    *idle, busiest = sorted(round(share, 3) for (share,) in leaf.rows("Share of each uplink"))
    assert (set(idle), busiest, leaf.tile("Imbalance"), leaf.tile("State")) == ({0}, 1, len(idle) + 1, WARNING)


def test_job_id_is_text_and_not_a_regex(view):
    job = view("job", instance="every-counter", job_id=ODD_JOB)
    assert ODD_JOB in job.options["job_id"]
    assert ([job_id for job_id, _ in job.rows("Jobs", "job_id")], job.tile("Nodes")) == ([ODD_JOB], 1)


def test_cables_in_trouble_are_listed_and_each_shows_both_its_ends(view):
    wire, uplink = (view("cables", instance="cables", switch="leaf1", port=port) for port in ("swp1", "swp3"))
    assert wire.options["port"] == ["swp1", "swp2", "swp3"]
    assert (wire.tile("Cables in trouble"), wire.tile("Ends whose light is read")) == (2, 1)
    assert wire.rows("Cables that need work", "port", "reason", "remedy") == [
        ("swp1", "light_falling", "replace_module", 1),
        ("swp3", "uncorrected_errors", "reseat", 1),
    ]
    assert wire.rows("Light received", "node", "switch") == [("", "leaf1", -2.4), ("gpu1", "", 0.6)]
    assert uplink.rows("Light received", "switch") == [("leaf1", 0.6), ("spine1", 0.6)]
    assert min(wire.rows("Least light to spare")) == (5.6,)
    assert view("cables", instance="healthy").tile("Cables in trouble") is None


def test_month_adds_up_gpu_hours_by_cause_and_over_shards(view):
    month = view("month", instance="costly")
    shares = [(cause, hours / month.tile("GPU-hours lost")) for cause, hours in month.rows("Lost by cause", "cause")]
    assert [(cause, round(share, 1)) for cause, share in shares] == [("leaf_down", 0.8), ("link_errors", 0.2)]
    assert month.tile("Share lost") == pytest.approx(0.1, rel=0.2)
    whole, shards = view("month", instance="unsharded"), view("month", instance=["shard-0a", "shard-0b", "shard-1a"])
    assert shards.tile("GPU-hours run") == pytest.approx(whole.tile("GPU-hours run")) != 0


def test_gpu_that_lacks_an_nvlink_and_the_virtual_rails_are_shown(view):
    rack, spines = view("nvlink", instance="nvlink-degraded"), view("nvlink", instance="virtual-rails")
    assert (rack.tile("GPUs short of NVLinks"), rack.rows("Missing NVLinks", "gpu")) == (1, [("1", 1)])
    assert spines.tile("GPUs short of NVLinks") in (0, None) and len(spines.rows("Open findings")) == 1
    assert {rail for rail, rate in spines.rows("Virtual rails: into the spines", "virtual_rail") if rate} == set("1234")
