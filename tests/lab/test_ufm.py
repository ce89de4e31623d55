"""The daemon on real ibsim, opensm and infiniband-diags, with its counters from a stand-in for UFM."""

import threading
import time
from contextlib import ExitStack

import pytest

from raild.formats.infiniband import iblinkinfo
from tests.fabrics import Plant
from tests.lab.daemon import Raild, samples
from tests.lab.programs import wait_for
from tests.lab.subnet import Subnet, net_file
from tests.lab.test_infiniband import daemon, lid_of, only_finding, ready
from tests.ufm import Ufm, as_prometheus


def test_no_perfquery_runs_and_a_hung_ufm_does_not_delay_a_dead_leaf(tmp_path):
    def answer():
        at = int(time.time())
        counters = {"PortXmitDataExtended": at * 10**8, "PortRcvDataExtended": at * 10**8, "SymbolErrorCounter": 65535}
        return as_prometheus([(at, guid, port, counters) for guid, ports in switches.items() for port in ports])

    with Subnet(tmp_path, net_file(Plant(units=1)), "spine1") as subnet, Ufm(answer) as ufm:
        switches = iblinkinfo.parse_switches(subnet.run("iblinkinfo", "-l", "--switches-only")).ports
        settings = {"bin_dir": subnet.tools(), "ufm": {"url": f"{ufm.url}/metrics"}}
        with daemon(subnet, settings, interval="500ms", discovery_interval="1s") as raild:
            rate = "raild_rail_receive_bytes_per_second"
            wait_for(lambda: ready(raild).values(rate) == [4 * 4e8] * 4, "four NICs' traffic on each rail")
            pegged = {"switch": "leaf3", "port": "2", "counter": "symbol_errors"}
            assert raild.values("raild_switch_port_saturated_counters", **pegged) == [1]
            checked = raild.command("check", "-c", raild.path, "--connect")
            said = " ".join(checked.stdout.split())
            assert checked.returncode == 0
            assert "ok infiniband (ufm) works: bytes" in said and "could not be told" in said

            released = threading.Event()
            ufm.answer = lambda: released.wait(60) and 503
            subnet.tell('Unlink "leaf4"')
            assert only_finding(raild, "leaf_down")["where"]["switch"] == "leaf4"
            released.set()
            wait_for(lambda: "target_unreachable" in raild.kinds(), "UFM's failure")
            status = raild.command("status").stdout
            assert "UFM of infiniband" in status and "UFM: HTTP 503" in status and "perfquery" not in status
    commands = (tmp_path / "commands").read_text().splitlines()
    # Once for the daemon, and once for the check.
    assert [line for line in commands if line != "iblinkinfo -l --switches-only"] == ["ibnetdiscover"] * 2


@pytest.mark.parametrize("from_ufm", [False, True])
def test_shards_read_their_own_switches_and_one_reports_a_dead_leaf(tmp_path, from_ufm):
    def answer():
        at = int(time.time())
        counters = {"PortXmitDataExtended": at * 10**8}
        return as_prometheus([(at, guid, port, counters) for guid, ports in switches.items() for port in ports])

    def counted(raild):
        found = samples(raild.get("/metrics")[1], "raild_switch_port_transmit_bytes_total")
        return {sample.labels["switch"] for sample in found}

    shares = {1: {"leaf5", "leaf6", "leaf7", "leaf8"}, 3: {"leaf1", "leaf2", "leaf3", "leaf4", "spine1"}}
    with Subnet(tmp_path, net_file(Plant()), "spine1") as subnet, Ufm(answer) as ufm, ExitStack() as stack:
        switches = iblinkinfo.parse_switches(subnet.run("iblinkinfo", "-l", "--switches-only")).ports
        settings = {"bin_dir": subnet.tools(), "concurrency": 2} | ({"ufm": {"url": ufm.url}} if from_ufm else {})
        shards = {}
        for index, own in shares.items():
            (folder := tmp_path / str(index)).mkdir()
            raild = Raild(
                folder, {"infiniband": settings, "shard": {"index": index, "count": 4}, "workers": index // 2}
            )
            shards[index] = stack.enter_context(raild)
            wait_for(lambda raild=raild, own=own: counted(ready(raild)) == own, f"the counters of shard {index}")
        commands = (tmp_path / "commands").read_text().splitlines()
        lids = {lid_of(subnet, switch) for own in shares.values() for switch in own}
        assert {line.split()[-1] for line in commands if "perfquery" in line} == (set() if from_ufm else lids)

        subnet.tell('Unlink "leaf7"')
        assert only_finding(shards[1], "leaf_down")["where"] == {"switch": "leaf7", "rail": 2, "unit": "leaf5"}
        wait_for(lambda: "leaf7" in shards[3].command("status").stdout, "the note of another shard's leaf")
        assert shards[3].kinds() == []
        subnet.tell('ReLink "leaf7"')
        wait_for(lambda: shards[1].kinds() == [], "the finding to resolve")
        assert [raild.process.output.count(" opened ") for raild in shards.values()] == [1, 0]
