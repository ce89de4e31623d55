"""InfiniBand against real ibsim, opensm and infiniband-diags."""

import json
import re
import signal

import pytest
import yaml

from tests.corpus import shared
from tests.fabrics import Plant, fabric_of, findings_in
from tests.lab.daemon import Raild, init, samples
from tests.lab.network import Lab
from tests.lab.programs import PATH, need, run, wait_for
from tests.lab.slurm import Slurm
from tests.lab.subnet import Subnet, net_file


@pytest.fixture
def subnet(tmp_path):
    """One unit of four nodes on four rails. raild's own leaf is leaf1."""
    with Subnet(tmp_path, net_file(Plant(units=1), spares=["spare"]), "spine1") as running:
        yield running


def daemon(subnet, infiniband=None, **settings):
    """With `infiniband: {}`, the tools are those on the path."""
    (subnet.folder / "jobs.yml").write_text("- {job_id: 42, nodes: 'gpu[1-4]'}")
    settings = {"infiniband": infiniband or {}, "jobs": {"file": "jobs.yml"}} | settings
    return Raild(subnet.folder, settings, env={} if infiniband else subnet.env)


def ready(raild):
    wait_for(lambda: set(raild.values("raild_target_up")) == {1} and raild.get("/-/ready")[0] == 200, "every target")
    return raild


def only_finding(raild, kind):
    wait_for(lambda: kind in raild.kinds(), kind)
    (finding,) = raild.api("findings")["findings"]
    return finding


def test_bytes_appear_times_four_and_a_pegged_counter_as_saturated(subnet):
    words = 9_000_000_000_000
    subnet.tell(
        f'PerformanceSet "leaf3"[2] PortCountersExtended.PortXmitData={words}',
        'PerformanceSet "leaf3"[2] PortCounters.SymbolErrorCounter=65535',
        'PerformanceSet "leaf3"[2] PortCounters.PortXmitWait=1234',
    )
    said, path = init(subnet.folder, subnet.env)
    assert "Found InfiniBand on ibsim0 port 1." in said
    found = daemon(subnet).settings | {"infiniband": yaml.safe_load(path.read_text())["infiniband"]}
    with Raild(subnet.folder, found, env=subnet.env) as raild:
        port = {"switch": "leaf3", "port": "2", "rail": "2"}
        (sent,) = wait_for(lambda: ready(raild).values("raild_switch_port_transmit_bytes_total", **port), "counters")
        # Management packets to the adapter are counted too.
        assert 0 <= sent - 4 * words < 1e6
        assert raild.values("raild_switch_port_transmit_wait_ticks_total", **port) == [1234]
        assert raild.values("raild_switch_port_speed_bytes_per_second", **port) == [25e9]
        assert raild.values("raild_switch_port_symbol_errors_total", **port) == []
        assert raild.values("raild_switch_port_saturated_counters") == [1]
        assert raild.values("raild_switch_port_saturated_counters", counter="symbol_errors", **port) == [1]

        subnet.tell(f'PerformanceSet "leaf3"[2] PortCountersExtended.PortXmitData={words + 10**9}')
        for family, labels in (("rail", {"rail": "2"}), ("job", {"job_id": "42", "rail": "2"})):
            name = f"raild_{family}_receive_bytes_total"
            wait_for(lambda n=name, on=labels: raild.values(n, **on)[0] == pytest.approx(4e9, rel=1e-3), name)
        (row,) = json.loads(raild.command("locate", "--job", "42", "--rank", "6", "--json").stdout)
        assert [row[key] for key in ("node", "hca", "rail", "switch", "port")] == ["gpu2", "mlx5_2", 2, "leaf3", "2"]
        status = raild.command("status")
        assert (status.returncode, "1 counter is saturated" in status.stdout) == (0, True)
        need("promtool")
        run("promtool", "check", "metrics", input=raild.get("/metrics")[1])
    assert "SymbolErrorCounter:..............65535" in subnet.run("perfquery", lid_of(subnet, "leaf3"), "2")


def lid_of(subnet, switch):
    return re.search(rf'# "{switch}" base port 0 lid (\d+)', subnet.run("ibnetdiscover"))[1]


def start_node(lab, subnet, name):
    """With sshd, and the adapters that the subnet has for it, named against the order of their GPUs."""
    tree = lab.start_node(lab.devices[name])
    for gpu, nic in enumerate(fabric_of(subnet.run("ibnetdiscover")).nodes[name].nics):
        tree.gpu(gpu)
        tree.hca(f"ibp{9 - gpu}s0", "", gpu, files={"link_layer": "InfiniBand", "counters/port_xmit_wait": 77})
        tree.write(f"class/infiniband/ibp{9 - gpu}s0/node_guid", bytes.fromhex(nic.guid).hex(":", 2))
    return tree


@pytest.fixture
def by_default(tmp_path):
    """The daemon with nothing but its defaults, on the subnet, a real Slurm with one job, and one node's sshd."""
    net = net_file(Plant(units=1)).replace('"gpu', '"gpu00')
    with Lab() as lab, Subnet(tmp_path, net, "spine1", lab.host) as subnet:
        slurm, _ = Slurm(lab), lab.device("gpu001")
        tree = start_node(lab, subnet, "gpu001")
        job_id = slurm.submit("-w", "gpu[001-004]", "--gres=gpu:4", "--ntasks-per-node=4", script="srun sleep 600")
        settings = {"infiniband": {}, "nodes": [lab.node_settings("gpu001")], "jobs": {"slurm": {}}}
        yield (
            subnet,
            tree,
            Raild(tmp_path, settings, lab.host, slurm.env | {"PATH": f"{subnet.tools()}:{PATH}"}),
            job_id,
        )


def test_unlinked_leaf_is_one_finding_with_its_ranks_that_outlasts_a_restart(by_default):
    subnet, tree, raild, job_id = by_default

    def set_leaf(command, state, physical):
        """ibsim does not reach the node's sysfs, which would see its link go and come too."""
        subnet.tell(f'{command} "leaf4"')
        tree.write("class/infiniband/ibp6s0/ports/1/state", state)
        tree.write("class/infiniband/ibp6s0/ports/1/phys_state", physical)

    with raild:

        def scrape_after_two_sweeps():
            text = raild.get("/metrics")[1]
            return text if samples(text, "raild_target_poll_failures_total", target="leaf4")[0].value >= 2 else None

        ready(raild)
        set_leaf("Unlink", "1: DOWN", "2: Polling")
        assert samples(wait_for(scrape_after_two_sweeps, "two sweeps"), "raild_finding", kind="leaf_down")
        finding = only_finding(raild, "leaf_down")
        assert (finding["severity"], finding["where"]) == ("critical", {"switch": "leaf4", "rail": 3, "unit": "leaf1"})
        assert finding["impact"]["jobs"] == [{"job_id": job_id, "ranks": [3, 7, 11, 15]}]

        wait_for(lambda: b"leaf_down" in (subnet.folder / "state/raild.db").read_bytes(), "the state to be saved")
        raild.process.stop(signal.SIGKILL)
        raild.start()
        wait_for(lambda: sum(raild.values("raild_target_poll_failures_total", target="leaf4")) > 5, "more sweeps")
        assert raild.api("findings")["findings"] == [finding]

        set_leaf("ReLink", "4: ACTIVE", "5: LinkUp")
        wait_for(lambda: raild.kinds() == [], "the finding to resolve")
        assert raild.values("raild_leaf_up") == [1] * 4
    commands = {re.sub(r" \d+$", " LID", line) for line in (subnet.folder / "commands").read_text().splitlines()}
    assert commands == {
        "ibnetdiscover",
        "iblinkinfo -l --switches-only",
        "perfquery -a -l LID",
        "perfquery -x -a -l LID",
    }


def test_own_leaf_unlinked_is_blindness(subnet):
    with daemon(subnet) as raild:
        ready(raild)
        subnet.tell('Unlink "leaf1"')
        assert only_finding(raild, "monitor_blind")["severity"] == "critical"
        subnet.tell('ReLink "leaf1"')
        wait_for(lambda: raild.kinds() == [], "sight to return")
        assert "leaf_down" not in raild.process.output


def test_another_local_port_sees_the_own_leaf_dead(subnet):
    tools = subnet.tools(mlx5_0="gpu1 mlx5_0", mlx5_1="gpu1 mlx5_1")
    with daemon(subnet, {"hca": "mlx5_[0-1]", "bin_dir": tools}) as raild:
        ready(raild)
        subnet.tell('Unlink "leaf1"')
        assert only_finding(raild, "leaf_down")["where"]["switch"] == "leaf1"
        wait_for(lambda: "read through mlx5_1 of this host" in raild.command("status").stdout, "the note")
        assert "monitor_blind" not in raild.process.output


def test_tools_run_on_the_via_host_that_answers_and_nodes_join_by_guid(tmp_path):
    with Lab() as lab, Subnet(tmp_path, net_file(Plant(units=1)), "spine1", lab.device("gpu1")) as subnet:
        tools = subnet.tools()
        start_node(lab, subnet, "gpu1")
        hosts = [f"{lab.addresses['gpu1']}:1", lab.addresses["gpu1"]]
        settings = {
            "infiniband": {"via": hosts, "ssh": lab.ssh_settings(), "bin_dir": tools},
            "nodes": [lab.node_settings("gpu1")],
        }
        with Raild(lab.host.folder, settings, lab.host) as raild:
            rows = ready(raild).api("locate?name=gpu1")["links"]
            assert [(r["hca"], r["rail"], r["rail_basis"], r["switch"]) for r in rows] == [
                (f"ibp{9 - gpu}s0", gpu, "observed", f"leaf{gpu + 1}") for gpu in range(4)
            ]
            assert raild.values("raild_nic_port_transmit_wait_ticks_total", node="gpu1") == [77] * 4
            audit = json.loads(raild.command("audit", "--json").stdout)
            assert (audit["fabric"]["nodes"], audit["findings"]) == (4, [])


def test_replacement_leaf_leaves_no_ghost(subnet):
    plant = Plant(units=1)
    with daemon(subnet) as raild:
        ready(raild)
        subnet.tell('Unlink "leaf4"')
        only_finding(raild, "leaf_down")
        # gpu4 is left unplugged, so one cable of the old leaf is never taken over.
        for near, far in reversed(plant.cables.items()):
            if "leaf4" in (near[0], far[0]) and near[0] != "gpu4":
                own, other = (near, far) if near[0] == "leaf4" else (far, near)
                subnet.tell(f'Link "spare"[{own[-1]}] "{" ".join(other[:-1])}"[{other[-1]}]')
        wait_for(lambda: raild.values("raild_leaf_up", switch="spare", rail="3", unit="leaf1") == [1], "the new leaf")
        wait_for(lambda: raild.values("raild_link_up", switch="spare") == [1, 1, 1, 0], "its links")
        wait_for(lambda: "leaf_down" not in raild.kinds(), "the finding to go")
        raild.process.stop()
        shown = ready(raild.start()).get("/metrics")[1] + raild.get("/api/v1/fabric")[1]
        assert "leaf4" not in shown


def test_every_listing_of_the_real_tools_gives_the_same_audit(tmp_path):
    plant = Plant()
    plant.exchange(plant.port("gpu6", 1), plant.port("gpu6", 2))
    del plant.cables[plant.uplinks("leaf2")[0]]
    with Subnet(tmp_path, net_file(plant), "spine1") as subnet:
        for command in ("ibnetdiscover", "ibnetdiscover -p", "ibnetdiscover -f -g", "iblinkinfo", "iblinkinfo -l -p"):
            found = findings_in(subnet.run(*command.split()))
            assert [finding.summary for finding in found] == [
                "the cables of gpu6 mlx5_1 and mlx5_2 are swapped",
                "leaf leaf2 has 3 of 4 uplinks",
            ], command


def test_daemon_audits_the_ndr_capture_as_the_file_is_audited(tmp_path):
    capture = shared("corpus/switch/ibnetdiscover/ndr_dgx_topograph.txt")
    net = capture.read_text().replace("4xNDR", "4xHDR")
    with Subnet(tmp_path, net, "S-2c5eab0300b87b40") as subnet, daemon(subnet, interval="2s") as raild:
        offline = json.loads(raild.command("audit", capture, "--json").stdout)
        live = json.loads(ready(raild).command("audit", "--json").stdout)
        assert live["fabric"] == offline["fabric"]
        ids = [finding["id"] for finding in offline["findings"]]
        assert [finding["id"] for finding in live["findings"]] == ids
        wait_for(
            lambda: [finding["id"] for finding in raild.api("findings")["findings"]] == ids, "the findings to open"
        )
        for what in ("cabling", "slurm-topology"):
            assert raild.command("export", what).stdout == raild.command("export", what, "--fabric", capture).stdout
        (tmp_path / "plan.csv").write_text(raild.command("export", "cabling").stdout)
        compared = json.loads(raild.command("audit", "--plan", tmp_path / "plan.csv", "--json").stdout)
        assert (compared["plan"], len(compared["findings"])) == ({"cables": 470, "checked": 470}, len(ids))
