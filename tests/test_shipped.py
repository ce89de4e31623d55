"""The files in config/, dashboards/ and systemd/, checked by the programs that read them."""

import re
import shutil
import sys

import pytest
import yaml

from dashboards.generate import BOARDS
from tests.corpus import ROOT
from tests.lab.daemon import RAILD
from tests.lab.programs import need, run

RULES = [
    rule
    for name in ("recording", "alert")
    for group in yaml.safe_load((ROOT / f"config/{name}-rules.yml").read_text())["groups"]
    for rule in group["rules"]
]
CASES = sorted(ROOT.glob("tests/rules_*test.yml"))
DASHBOARD_FILES = [*(f"dashboards/{name}.json" for name in BOARDS), "dashboards/provisioning.yml"]


def test_rules_pass_their_cases():
    need("promtool")
    run("promtool", "check", "config", ROOT / "config/prometheus.yml")
    run("promtool", "test", "rules", *CASES)
    run("promtool", "check", "config", "--agent", ROOT / "config/prometheus-agent.yml")


def test_every_rule_has_a_case_that_expects_something():
    groups = [group for path in CASES for group in yaml.safe_load(path.read_text())["tests"]]
    cases = [case for group in groups for key in ("alert_rule_test", "promql_expr_test") for case in group.get(key, ())]
    tested = " ".join(
        case.get("alertname") or case["expr"] for case in cases if {"exp_alerts", "exp_samples"} & case.keys()
    )
    assert [name for rule in RULES if (name := rule.get("alert") or rule["record"]) not in tested] == []


@pytest.mark.parametrize("runbook", sorted({rule["annotations"]["runbook"] for rule in RULES if "alert" in rule}))
def test_runbook_exists(runbook):
    page, anchor = runbook.split("#")
    headings = re.findall(r"(?m)^#+ (.*)", (ROOT / page).read_text())
    assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    ("severity", "receiver"),
    [("critical", "pager"), ("warning", "tickets"), ("info", "nobody"), ("heartbeat", "heartbeat")],
)
def test_routes(severity, receiver):
    need("amtool")
    config = f"--config.file={ROOT}/config/alertmanager.yml"
    assert run("amtool", "config", "routes", "test", config, f"severity={severity}").stdout.split() == [receiver]


@pytest.mark.parametrize("infiniband", [False, True])
def test_unit_is_clean_and_hardened(tmp_path, infiniband):
    need("systemd-analyze")
    if infiniband:
        shutil.copytree(ROOT / "systemd", tmp_path / "raild.service.d")
    unit = tmp_path / "raild.service"
    # verify insists that the program exists.
    unit.write_text((ROOT / "systemd/raild.service").read_text().replace("/opt/raild/bin/raild", sys.executable))
    verdict = run("systemd-analyze", "verify", "--recursive-errors=no", unit)
    assert verdict.stdout + verdict.stderr == ""
    run("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)


def test_drain_timer_is_clean(tmp_path):
    need("systemd-analyze")
    for unit in ROOT.glob("systemd/raild-drain.*"):
        (tmp_path / unit.name).write_text(unit.read_text().replace("/opt/raild/bin/raild", sys.executable))
    verdict = run("systemd-analyze", "verify", "--recursive-errors=no", *tmp_path.iterdir())
    assert verdict.stdout + verdict.stderr == ""


def test_init_writes_the_shipped_files_and_keeps_what_is_there(tmp_path):
    folder = tmp_path / "etc/raild"
    run(*RAILD, "init", "--blank", folder)
    shipped = {path.name: path for path in (ROOT / "config").iterdir()}
    names = [*DASHBOARD_FILES, "systemd/raild.service", "systemd/infiniband.conf"]
    names += ["systemd/raild-drain.service", "systemd/raild-drain.timer"]
    shipped |= {f"hooks/{path.name}": path for path in (ROOT / "raild/act/hooks").iterdir()}
    shipped |= {name: ROOT / name for name in names}
    written = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert written.pop("secrets/id_ed25519") and written.pop("node/authorized_keys")
    shipped |= {
        f"node/{name}": ROOT / "raild/sources/node" / name
        for name in ("raild-node.sh", "sshd.conf", "raild-modules", "raild.sudoers")
    }
    assert written == {name: path.read_bytes() for name, path in shipped.items()}
    untouched = run(*RAILD, "check", "-c", folder / "raild.yml", check=False)
    assert (untouched.returncode, untouched.stdout, "names nothing to watch" in untouched.stderr) == (2, "", True)
    (folder / "raild.yml").write_text("interval: 5s\n")
    assert f"kept   {folder}/raild.yml" in run(*RAILD, "init", folder).stdout
    assert (folder / "raild.yml").read_text() == "interval: 5s\n"
