"""An eight-rail fabric of real programs: snmpd, lldpd, sshd, Slurm, Prometheus and Alertmanager."""

import json
import select
import signal
import socket
import sys
import time
from types import SimpleNamespace

import pytest

from raild.sources.node.source import RAS_PORT
from tests.corpus import shared
from tests.grafana import View
from tests.lab import network
from tests.lab.alerting import Alerting
from tests.lab.daemon import Raild
from tests.lab.network import Lab
from tests.lab.programs import wait_for
from tests.lab.slurm import REST_URL, Slurm

pytestmark = pytest.mark.xdist_group("fabric")

# The number of each GPU's hca. On gpu002 they do not follow the GPUs, and mlx5_3 serves GPU 6.
HCAS = {"gpu001": range(8), "gpu002": (4, 1, 0, 7, 6, 2, 3, 5)}
# Nor do the leaves' names follow the rails.
LEAVES = [f"leaf{number:02}" for number in (2, 1, 3, 6, 5, 4, 8, 7)]
SECRETS = (network.COMMUNITY, network.PASSWORD, network.PRIVACY_PASSWORD, "PRIVATE KEY")


@pytest.fixture(scope="module")
def site():
    """What is polled, and how, is left at its defaults."""
    with Lab() as lab:
        slurm, ras = Slurm(lab), []
        spine, *leaves = map(lab.device, ["spine1", *LEAVES])
        for rail, leaf in enumerate(leaves):
            for link in (1, 2):
                lab.cable(leaf, f"swp3{link}", spine, f"swp{2 * rail + link}")
        for port, (name, numbers) in enumerate(HCAS.items(), 1):
            node = lab.device(name)
            tree = lab.start_node(node, **slurm.env)
            for gpu, number in enumerate(numbers):
                lab.cable(node, f"enp{number}s0", leaves[gpu], f"swp{port}")
                tree.gpu(gpu)
                tree.hca(f"mlx5_{number}", f"enp{number}s0", gpu, files=counters(100 * gpu))
            lab.start_lldpd(node)
            ras.append(lab.stack.enter_context(node.call(socket.create_server, ("127.0.0.1", RAS_PORT))))
        for switch in (spine, *leaves):
            lab.start_switch(switch)
        script = "srun sh -c 'echo $SLURM_PROCID $SLURMD_NODENAME $SLURM_LOCALID > rank-$SLURM_PROCID; sleep 600'"
        job_id = slurm.submit("-J", "llm", "-w", "gpu[001-002]", "--gres=gpu:8", "--ntasks-per-node=8", script=script)
        users = dict(zip(LEAVES[2:], network.V3_USERS, strict=False))
        settings = {
            "listen": "127.0.0.1:17245",
            "cluster": "lab",
            "external_url": "https://raild.example/lab/",
            "switches": [lab.switch_settings(name, users.get(name)) for name in ("spine1", *LEAVES)],
            "nodes": list(map(lab.node_settings, HCAS)),
            "jobs": {"slurm": {}},
        }
        with Raild(lab.host.folder, settings, lab.host, slurm.env) as raild:
            wait_for(lambda: len(raild.values("raild_uplink_info")) == 16, "the uplinks")
            wait_for(lambda: all(raild.values("raild_rank_info", switch=leaf) == [1, 1] for leaf in LEAVES), "the map")
            yield SimpleNamespace(lab=lab, slurm=slurm, raild=raild, job_id=job_id, ras=ras)


def counters(base):
    names = ("counters/port_xmit_data", "hw_counters/rp_cnp_handled", "hw_counters/local_ack_timeout_err")
    return {name: base + offset for offset, name in enumerate(names)}


def test_locate_gives_the_true_chain_for_rank_11(site):
    result = site.raild.command("locate", "--job", site.job_id, "--rank", "11", "--json")
    (row,) = json.loads(result.stdout)
    chain = {"node": "gpu002", "gpu": 3, "hca": "mlx5_7", "rail": 3, "switch": "leaf06", "port": "swp2"}
    assert row.items() >= {"job_id": site.job_id, "rank": 11, "unit": "leaf01", **chain}.items()
    assert (result.returncode, row["rail_basis"], row["link_basis"]) == (0, "observed", "observed")
    task = site.lab.host.folder / "rank-11"
    assert wait_for(task.read_text, "Slurm's own task 11").split() == ["11", "gpu002", "3"]


def test_locate_gives_every_rank(site):
    rows = site.raild.api(f"locate?job_id={site.job_id}")["links"]
    assert [(row["node"], row["hca"], row["switch"], row["port"]) for row in rows] == [
        (node, f"mlx5_{number}", leaf, f"swp{port}")
        for port, (node, numbers) in enumerate(HCAS.items(), 1)
        for number, leaf in zip(numbers, LEAVES, strict=True)
    ]


def test_every_target_answers_and_the_counters_are_the_devices(site):
    wait_for(lambda: site.raild.values("raild_target_up") == [1] * 12, "every target")
    assert site.raild.values("raild_nic_transmit_bytes_total", node="gpu002", hca="mlx5_7", rail="3") == [300 * 4]
    assert site.raild.values("raild_switch_port_speed_bytes_per_second", switch="leaf06", port="swp2") == [1.25e9]


def check(site, folder, **settings):
    raild = Raild(folder, settings, site.lab.host)
    result = raild.command("check", "-c", raild.path, "--connect", "--json")
    assert not any(secret in result.stdout + result.stderr for secret in SECRETS)
    return result.returncode, json.loads(result.stdout)


def test_check_names_each_wrong_credential(site, tmp_path):
    wrong = [{"community": "other"}, {"user": "nobody"}, {"password": "not-the-password"}, {}]
    switches = [site.lab.switch_settings(name, "u256" * (name != LEAVES[0])) for name in LEAVES[:4]]
    for switch, change in zip(switches, wrong, strict=True):
        switch["snmp"] |= change
    nodes = list(map(site.lab.node_settings, HCAS))
    (tmp_path / "known_hosts").write_text("198.19.0.* " + (site.lab.folder / "client_key.pub").read_text())
    nodes[0]["ssh"]["known_hosts"] = "known_hosts"
    nodes[1]["ssh"]["key_file"] = f"{site.lab.folder}/host_key"
    status, result = check(site, tmp_path, switches=switches, nodes=nodes)
    reasons = [
        "community is wrong",
        "does not know this user",
        "refused the password",
        "",
        "host key",
        "refused the login",
    ]
    assert status == 1
    for target, reason in zip(result["targets"], reasons, strict=True):
        assert (target["up"], reason in (target["error"] or "")) == (not reason, True), target
    assert ("LLDP" in result["targets"][3]["gives"], result["targets"][3]["lacks"]) == (
        True,
        ["PFC", "ECN", "queue drops", "light"],
    )


@pytest.mark.parametrize("side", ["nodes", "switches"])
def test_either_side_alone_finds_the_rails(site, tmp_path, side):
    status, result = check(site, tmp_path, **{side: site.raild.settings[side]})
    assert (status, result["fabric"]["nodes"], result["fabric"]["rails"], result["fabric"]["leaves"]) == (0, 2, 8, 8)


@pytest.fixture(scope="module")
def sharing(site):
    """Two jobs on parts of gpu003, one of them with a name that poses as more of Slurm's output."""
    first = site.slurm.submit("-w", "gpu[003-004]", "--gres=gpu:3")
    second = site.slurm.submit("-w", "gpu003", "--gres=gpu:2", "--array=5", "-J", 'a "b" JobState=PENDING|<i>')
    return first, second


@pytest.mark.parametrize("way", ["local", "ssh", "slurmrestd"])
def test_partial_and_shared_nodes_by_every_way_into_slurm(site, sharing, tmp_path, way):
    token = site.slurm.run("scontrol", "token").removeprefix("SLURM_JWT=")
    slurm = {
        "local": {},
        "ssh": {"via": site.lab.addresses["gpu001"], "ssh": site.lab.ssh_settings()},
        "slurmrestd": {"url": REST_URL, "user": "root", "token": token},
    }[way]
    with Raild(tmp_path, {"jobs": {"slurm": slurm}}, site.lab.host, site.slurm.env if way == "local" else {}) as raild:
        jobs = {job["job_id"]: job for job in wait_for(lambda: raild.api("jobs")["jobs"], "the jobs")}
        assert jobs.keys() == {site.job_id, sharing[0], f"{sharing[1]}_5"}
        assert jobs[f"{sharing[1]}_5"]["name"] == 'a "b" JobState=PENDING|<i>'
        assert jobs[site.job_id]["started"]
        placed = [[(row["node"], row["gpu"]) for row in raild.api(f"locate?job_id={job}")["links"]] for job in sharing]
    assert placed == [
        [(node, gpu) for node in ("gpu003", "gpu004") for gpu in range(3)],
        [("gpu003", 3), ("gpu003", 4)],
    ]


@pytest.mark.parametrize("way", ["local", "slurmrestd"])
def test_drained_node(site, way):
    token = site.slurm.run("scontrol", "token")
    settings = {"url": REST_URL, "user": "root", "token": token} if way == "slurmrestd" else {}
    site.slurm.run("scontrol", "update", "nodename=gpu004", "state=drain", "reason=test")
    code = (
        "import asyncio; from raild.sources.slurm import *;"
        f"print(*asyncio.run(SPEC.make(SlurmSettings(**{settings!r}), 10).sweep()).drained)"
    )
    try:
        assert site.slurm.run(sys.executable, "-c", code) == "gpu004"
    finally:
        site.slurm.run("scontrol", "update", "nodename=gpu004", "state=resume")


@pytest.mark.parametrize(
    "capture", ["selene_compute_hdr.txt.gz", "ndr_dgx_topograph.txt", "hdr_terminal_log_no_tabs.txt.gz"]
)
def test_slurm_accepts_the_exported_topology(site, tmp_path, capture):
    path = shared(f"corpus/switch/ibnetdiscover/{capture}")
    units = json.loads(site.raild.command("audit", path, "--json").stdout)["units"]
    exported = site.raild.command("export", "slurm-topology", "--fabric", path).stdout
    switches = site.slurm.read_topology(tmp_path, exported, [node for unit in units for node in unit["nodes"]])
    assert {name: set(nodes) for name, level, nodes in switches if level == 0} == {
        u["unit"]: set(u["nodes"]) for u in units
    }
    assert len(max(switches, key=lambda switch: switch[1])[2]) == sum(len(unit["nodes"]) for unit in units)


def test_dead_leaf_pages_once_and_the_page_holds_until_it_returns(site):
    raild, leaf = site.raild, site.lab.devices["leaf06"]
    alerting = Alerting(site.lab)

    def pages(name="RaildLeafDown"):
        return [alert["status"] for alert in alerting.delivered("pager", name)]

    def evaluated_while(condition):
        """Longer than Alertmanager would keep an alert that Prometheus had stopped sending."""
        wait_for(lambda: alerting.query(f"count_over_time(({condition})[10s:1s]) >= 10"), condition)
        assert pages() == ["firing"]

    wait_for(lambda: alerting.query("sum(raild_leaf_up) == 8"), "a scrape of the healthy fabric")
    assert raild.command("status").returncode == 0
    leaf.set_links("down")
    (page,) = wait_for(lambda: alerting.delivered("pager"), "the page")
    (finding,) = raild.api("findings")["findings"]
    assert page["labels"].items() >= {"switch": "leaf06", "rail": "3", "cluster": "lab", "severity": "critical"}.items()
    assert page["annotations"]["description"].startswith(
        f"lab: leaf06 (rail 3) is down: 2 nodes lost their rail-3 link. Affected jobs: {site.job_id} (ranks 3, 11)."
    )
    assert page["annotations"]["link"] == f"https://raild.example/lab/?finding={finding['id']}"
    assert page["annotations"]["runbook_url"] == "https://raild.example/lab/docs/findings.md#leaf_down"
    assert finding["summary"] in raild.get(f"/?finding={finding['id']}")[1]
    assert raild.command("status").returncode == 1
    check_dashboard(alerting, site.job_id)

    log = raild.process.output
    raild.process.stop(signal.SIGKILL)
    evaluated_while("up == 0")
    raild.start()
    evaluated_while("raild_ready == 1")
    assert [(f["id"], f["since"]) for f in raild.api("findings")["findings"]] == [(finding["id"], finding["since"])]

    site.lab.host.ip(*(f"link set {name} nomaster" for name in site.lab.devices))
    wait_for(lambda: pages("RaildMonitorBlind"), "the page for blindness")
    evaluated_while("absent(raild_switch_port_up)")
    assert raild.kinds() == ["leaf_down", "monitor_blind"]
    site.lab.host.ip(*(f"link set {name} master br0" for name in site.lab.devices))
    wait_for(lambda: pages("RaildMonitorBlind") == ["firing", "resolved"], "sight to return")
    assert pages() == ["firing"]

    leaf.set_links("up")
    wait_for(lambda: pages() == ["firing", "resolved"], "the page to resolve")
    assert len(alerting.delivered("pager")) == 4
    assert all(rule["health"] == "ok" for group in alerting.api("rules")["groups"] for rule in group["rules"])
    routes = ("/metrics", "/", "/api/v1/status", "/api/v1/fabric")
    shown = log + raild.process.output + "".join(raild.get(route)[1] for route in routes)
    shown += (site.lab.host.folder / "state/raild.db").read_text(errors="replace")
    assert not any(secret in shown for secret in SECRETS)
    # Nothing accepts there, so a connection by the daemon or by any `raild check` so far would still be waiting.
    assert select.select(site.ras, [], [], 0)[0] == []


def check_dashboard(alerting, job_id):
    """Rail triage on live scrapes and rules, while the leaf of rail 3 is dead."""

    def view(rail):
        return View(alerting.api, "rail", int(time.time()), rail=rail)

    def tiles(rail):
        return list(map(view(rail).tile, ("raild", "Leaves down", "Links down", "Ranks affected")))

    wait_for(lambda: tiles("3") == [0, 1, 2, 2] and tiles("2") == [0, 0, 0, 0], "the tiles")
    dead = view("3")
    assert (dead.options["instance"], dead.options["rail"]) == (["127.0.0.1:17245"], list("01234567"))
    assert dead.rows("Leaves", "unit", "switch") == [("leaf01", "leaf06", 5)]
    assert dead.rows("Affected ranks", "job_id", "rank", "hca", "port") == [
        (job_id, "11", "mlx5_7", "swp2", 2),
        (job_id, "3", "mlx5_3", "swp1", 2),
    ]
    assert view("2").rows("Affected ranks") == []
