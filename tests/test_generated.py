"""Files that are made from code. `make generated` rewrites them."""

import os
from functools import partial

import pytest

import manual.configuration
import manual.limits
import manual.metrics
import manual.sources
import manual.verdicts
from dashboards import generate
from manual import cables, commands, json_fields, panels, routes, rules, scenarios, signatures
from manual.markdown import NOTICE
from manual.rules import alert_name
from raild.api.state import AppState
from raild.detect.registry import SPECS, Class, is_a
from raild.model import signals
from raild.model.kinds import Kind
from raild.model.observation import nic
from raild.serve import metrics
from tests.corpus import ROOT
from tests.rig import Rig


def golden_scrape():
    rig = Rig(nodes=2, gpus=2, spines=1, dual="bond")
    rig.queue_pairs["gpu1", "mlx5_bond_0"] = 8
    rig.rates[nic("gpu1", "mlx5_bond_0"), signals.CNP_HANDLED] = 800
    rig.rates[rig.wire("gpu1", 0, 1), signals.RECEIVE_PAUSE_TIME] = 2000
    rig.send(rig.wire("gpu1", 0, 0), 120)
    rig.send(rig.wire("gpu1", 0, 1), 200)
    rig.run(2).off.add("leaf2")
    report = rig.run(8).report
    return b"".join(metrics.text(report, AppState(report, "prod-a", "https://raild.example"))).decode()


# A shard reads only its own nodes of a job. Another may know the cause, or see that the job is at work.
UNLESS = {
    Kind.JOB_STALLED: """
          unless on (job, cluster, job_id) (
            (raild_finding_rank_info{severity="critical"} or raild_job_transmit_bytes_per_second > 1e9)
            * on (job, instance) group_left (cluster) (raild_shards > 1)
          )"""
}


def alert(kind):
    expression = f'max without (instance) (instance:raild_finding:held{{kind="{kind}"}})'
    expression = f">-\n          {expression}{UNLESS[kind]}" if kind in UNLESS else expression
    return f"""      - alert: {alert_name(kind)}
        expr: {expression}
        labels: *severity
        annotations:
          summary: {SPECS[kind].alert}
          runbook: docs/findings.md#{kind}
          runbook_url: *runbook_url
          description: *description
          link: *link

"""


def alert_rules():
    """The first alert, which has the anchors, and those about raild itself are written by hand."""
    head, rest = (ROOT / "config/alert-rules.yml").read_text().split("      - alert: ", 1)
    first, own = rest[: rest.index("      - alert: ")], rest[rest.index("  - name: raild-itself") :]
    kinds = [kind for kind in list(Kind)[1:] if SPECS[kind].alert]
    fabric, cabling = ("".join(alert(k) for k in kinds if is_a(k, Class.CABLING) == of) for of in (False, True))
    return f"{head}      - alert: {first}{fabric}  - name: raild-cabling\n    rules:\n{cabling}{own}"


FILES = {
    "config/alert-rules.yml": alert_rules,
    "docs/reference/rules.md": rules.text,
    "docs/reference/cables.md": cables.text,
    "tests/golden.prom": golden_scrape,
    "docs/reference/configuration.md": manual.configuration.text,
    "docs/reference/limits.md": manual.limits.text,
    "docs/reference/metrics.md": manual.metrics.text,
    "docs/reference/sources.md": manual.sources.text,
    "docs/reference/commands.md": commands.text,
    "docs/reference/dashboards.md": panels.text,
    "docs/reference/json.md": json_fields.text,
    "docs/reference/routes.md": routes.text,
    "docs/reference/scenarios.md": scenarios.text,
    "docs/reference/signatures.md": signatures.text,
    "docs/reference/verdicts.md": manual.verdicts.text,
    **{f"dashboards/{name}.json": partial(generate.text, name) for name in generate.BOARDS},
}


@pytest.mark.parametrize("name", FILES)
def test_file_is_current(name):
    text = FILES[name]()
    if os.environ.get("RAILD_REGENERATE"):
        (ROOT / name).parent.mkdir(exist_ok=True)
        (ROOT / name).write_text(text)
    assert (ROOT / name).read_text() == text, "run `make generated`, and read the difference"


def test_every_reference_page_is_generated():
    for page in ROOT.glob("docs/reference/*"):
        assert str(page.relative_to(ROOT)) in FILES and page.read_text().startswith(NOTICE), page
