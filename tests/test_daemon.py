"""The daemon and the commands as processes, against the simulator's real SNMP and SSH."""

import json
import re
import signal
import socket

import pytest

from raild.sim.hardware import Shape
from tests.lab.daemon import RAILD, Raild, fetch
from tests.lab.programs import Process, run, wait_for
from tests.lab.simulation import Simulation


@pytest.fixture
def simulated(tmp_path):
    """A configuration for one unit's rail-3 leaf and nodes."""
    with Simulation(tmp_path, "healthy", Shape(), 1.0) as sim:
        yield sim.cluster, sim.targets | {"switches": sim.targets["switches"][3:4], "nodes": sim.targets["nodes"][:4]}


def ready(raild):
    wait_for(lambda: raild.get("/-/ready")[0] == 200 and set(raild.values("raild_target_up")) == {1}, "every target")
    return raild


def test_reload_applies_a_good_file_and_keeps_the_old_one_for_a_bad(simulated, tmp_path):
    _, targets = simulated
    with Raild(tmp_path, targets) as raild:

        def reload():
            before = raild.process.output.count("\n")
            raild.process.popen.send_signal(signal.SIGHUP)
            return wait_for(
                lambda: [x for x in raild.process.output.splitlines()[before:] if "raild.yml" in x], "a reload"
            )[0]

        ready(raild).path.write_text("interval: 1s\nswitchs: []\n")
        assert "keeping the old configuration" in (line := reload())
        assert "line 2: switchs: unknown key; did you mean switches?" in line
        assert raild.values("raild_config_last_reload_successful") == [0]
        assert len(raild.values("raild_target_up")) == 6

        wait_for(lambda: any(raild.values("raild_rail_transmit_bytes_total", rail="3")), "traffic")
        (before,) = raild.values("raild_rail_transmit_bytes_total", rail="3")
        wait_for(lambda: "has readings of it since" in raild.get("/node?name=gpu002")[1], "the recent past")
        raild.settings["nodes"] = targets["nodes"][1:]
        raild.write()
        assert "reloaded" in reload()
        wait_for(lambda: not raild.values("raild_target_up", target="gpu001"), "gpu001 to go")
        assert raild.values("raild_config_last_reload_successful") == [1]
        assert raild.values("raild_rail_transmit_bytes_total", rail="3")[0] >= before
        assert (raild.values("raild_nic_up", node="gpu001"), raild.kinds()) == ([], [])
    assert raild.process.popen.returncode == 0
    assert "Traceback" not in raild.process.output


def test_hung_node_and_bad_jobs_file_cost_only_themselves(simulated, tmp_path):
    cluster, targets = simulated
    with Raild(tmp_path, targets) as raild:
        ready(raild)
        cluster.nodes["gpu001"].managed = False
        (tmp_path / "jobs.yml").write_text("- {job_id: 1, nodes: 'gpu[1'}\n")
        wait_for(lambda: raild.kinds() == ["target_unreachable"] * 2, "two warnings")
        errors = {target["target"]: target["error"] for target in raild.api("status")["targets"] if target["error"]}
        assert errors.keys() == {"gpu001", "jobs_file"}
        assert "no complete answer" in errors["gpu001"] and "jobs.yml: line 1" in errors["jobs_file"]
        assert (len(raild.values("raild_nic_up", node="gpu001")), len(raild.values("raild_nic_up"))) == (0, 24)
        located = raild.command("locate", "--job", "4242", "--rank", "11")
        assert located.stdout.splitlines()[1].split() == [
            "4242",
            "11",
            "gpu002",
            "3",
            "mlx5_3",
            "3",
            "leaf01",
            "leaf04",
            "swp2",
            "up",
        ]
        assert "out of date" in located.stderr
        assert "gpu002" in raild.command("locate", "198.18.48.20").stdout
        cluster.nodes["gpu001"].managed = True
        (tmp_path / "jobs.yml").write_text("[]")
        wait_for(lambda: raild.kinds() == [], "both to resolve")
        assert raild.command("status").returncode == 0


def test_systemd_hears_of_readiness_reloads_and_life(tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("")
        manager.settimeout(30)
        environment = {"NOTIFY_SOCKET": "@" + manager.getsockname()[1:].decode(), "WATCHDOG_USEC": "300000"}

        def hear(*messages):
            for message in messages:
                wait_for(lambda m=message: manager.recv(999).decode().startswith(m), message)

        with Raild(tmp_path, {}, env=environment) as raild:
            hear("READY=1", "WATCHDOG=1", "WATCHDOG=1", "STATUS=0 of 0 targets")
            raild.process.popen.send_signal(signal.SIGHUP)
            hear("RELOADING=1", "READY=1")
            refused = raild.command("status")
            assert (refused.returncode, "no all-clear" in refused.stderr) == (2, True)


def test_command_that_cannot_do_its_job_says_why_and_exits_2(tmp_path):
    (tmp_path / "bad.yml").write_text("interval: fast\n")
    with socket.create_server(("127.0.0.1", 0)) as taken, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        (tmp_path / "taken.yml").write_text(f"listen: 127.0.0.1:{taken.getsockname()[1]}\nstate_dir: state\n")
        for arguments, message in [
            ("run -c bad.yml", "bad.yml: line 1: interval: should be a duration"),
            ("check -c none.yml", "cannot read none.yml"),
            ("run -c taken.yml", "Address already in use"),
            (f"status --url 127.0.0.1:{closed.getsockname()[1]}", "no raild answers at"),
            ("locate --rank 3", "give --job ID"),
            ("demo --scenario fire", "choose one of leaf-down"),
            ("demo --listen :17245", "loopback only"),
            ("init bad.yml", "cannot write"),
        ]:
            result = run(*RAILD, *arguments.split(), cwd=tmp_path, check=False)
            assert (result.returncode, len(result.stderr.splitlines())) == (2, 1), result.stderr
            assert message in result.stderr


def test_demo(tmp_path):
    demo = Process([*RAILD, "demo", "--listen", "127.0.0.1:0"], tmp_path / "demo.log")
    try:
        wait_for(lambda: "CRITICAL" in demo.output or demo.popen.poll() is not None, "the finding", seconds=120)
        url = re.search(r"raild is at (\S+)", demo.output)[1]
        finding = json.loads(fetch(f"{url}/api/v1/findings")[1])["findings"][0]
        assert (finding["kind"], finding["where"]) == ("leaf_down", {"switch": "leaf04", "rail": 3, "unit": "leaf01"})
        wait_for(lambda: "4242, ranks 3, 11, 27, 43" in demo.output.partition(">>>")[2], "the ranks")
        wait_for(lambda: "Replace the module at leaf10:swp2" in " ".join(demo.output.split()), "the failing cable")
        past = run(*RAILD, "links", "gpu006:mlx5_1", "--url", url, check=False).stdout
        light = [float(dbm) for dbm in re.findall(r"^ +\d{4}-\d\d-\d\d +(\S+)", past, re.MULTILINE)[:14]]
        # The fall is about 4 dB, give or take the hour at which the test runs.
        assert light[0] - 3 > light[13], past
    finally:
        status = demo.stop(signal.SIGINT)
        print(demo.output)
    assert (status, "Traceback" in demo.output) == (0, False)


def test_sim_serves_a_fabric_that_check_can_read_and_spares_other_files(tmp_path):
    folder = tmp_path / "sim"
    sim = Process([*RAILD, "sim", folder, "--layout", "dual_leaf", "--gpus", "2", "--drill"], tmp_path / "sim.log")
    try:
        wait_for(lambda: "Ctrl-C" in sim.output, "the simulator")
        checked = json.loads(run(*RAILD, "check", "-c", folder / "raild.yml", "--connect", "--json").stdout)
    finally:
        assert sim.stop() == 0
    assert (checked["fabric"]["layout"], checked["fabric"]["nodes"]) == ("dual_leaf", 8)
    assert checked["link"] == "http://127.0.0.1:17246" and "only on this host" in checked["link_problem"]
    assert "did not write" in run(*RAILD, "sim", tmp_path, check=False).stderr
