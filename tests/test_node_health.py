"""The reading of link health: the real script and raild-modules, over a made-up node with stand-ins for its tools."""

import asyncio
import json
import os
import subprocess

import pytest

from raild.formats.hosts import ethtool
from raild.model.link_health import PcieErrors, Phy
from raild.model.observation import nic_port
from raild.sources.node import health, source
from raild.sources.node.source import SPEC, NodeSource, Parts
from raild.sources.shell import LocalShell, Reply
from tests.corpus import ROOT, host_sample
from tests.sysfs import Tree

FIRST, SECOND = "0000:14:00.0", "0000:24:00.0"
STATISTICS = "rx_corrected_bits_phy: 70\nrx_err_lane_0_phy: 30\nrx_err_lane_1_phy: 40\nrx_pcs_symbol_err_phy: 2\n"
MODULE = "Identifier : 0x11 (QSFP28)\nVendor SN : by-ethtool\nRcvr signal avg optical power(Channel 1) : 1 mW / 0 dBm"
MLXLINK = {
    "Module Info": {"Vendor Serial Number": "by-mlxlink", "Rx Power Current [dBm]": "1.5 [-9..6]"},
    "Physical Counters and BER Info": {"Effective Physical Errors": "9", "Raw Physical BER": "1E-9"},
}


class Machine(Tree):
    """It has a RoCE NIC and an InfiniBand one. Its tools write their arguments to a log."""

    def __init__(self, folder):
        super().__init__(folder)
        self.log, self.etc = folder / "log", folder / "etc"
        self.log.touch()
        self.etc.mkdir()
        self.hca("mlx5_0", "ens1", 0, files={"counters/port_rcv_data": 1})
        self.hca("mlx5_1", "", 1, files={"link_layer": "InfiniBand", "counters/port_rcv_data": 1})
        self.interface("ens1", FIRST)
        for address in (FIRST, SECOND):
            self.write(f"bus/pci/drivers/mlx5_core/{address}", "")
        self.write(f"bus/pci/devices/{FIRST}/aer_dev_correctable", "RxErr 3\nBadTLP 1\nTOTAL_ERR_COR 4")
        self.write(f"bus/pci/devices/{FIRST}/aer_dev_fatal", "DLP 0\nTOTAL_ERR_FATAL 0")
        self.logged("ethtool", f"case $1 in -S) echo '{STATISTICS}' ;; -m) echo '{MODULE}' ;; *) exit 1 ;; esac")
        self.logged("sudo", 'shift; exec "$@"')
        for name in ("rdma", "lldpctl", "nvidia-smi", "ip"):
            self.script(name, "exit 1")
        self.tool("id", "901")

    def interface(self, name, address):
        self.net(name)
        self.write(f"bus/pci/devices/{address}/net/{name}/dev_port", 0)
        self.link(f"class/net/{name}/device", f"bus/pci/devices/{address}")

    def logged(self, name, body):
        self.script(name, f'echo "{name} $*" >>{self.log}\n{body}')

    def mlxlink(self, before=""):
        self.logged("mlxlink", f"{before}\necho '{json.dumps({'result': {'output': MLXLINK}})}'; exit 1")

    def grant(self, seconds=10):
        """The program's paths are fixed, since it runs as root, so this is a copy with other ones."""
        text = (ROOT / "raild/sources/node/raild-modules").read_text()
        places = {"\nPATH=": f"\nPATH={self.bin}:", "sys=/sys": f"sys={self.root}", "etc=/etc": f"etc={self.etc}"}
        for old, new in (places | {"-k 3 10": f"-k 3 {seconds}"}).items():
            assert old in text
            text = text.replace(old, new)
        self.script("raild-modules", text)

    def ran(self, start):
        return [line for line in self.log.read_text().splitlines() if line.startswith(start)]

    async def source(self, shell=None, **parts):
        found = NodeSource("n", shell or LocalShell(), str(self.root), Parts(**parts))
        await found.discover()
        await found.sweep()
        self.log.write_text("")
        return found

    async def read(self, **parts):
        return await (await self.source(**parts)).read_health()


@pytest.fixture
def machine(tmp_path, monkeypatch):
    machine = Machine(tmp_path)
    monkeypatch.setenv("PATH", f"{machine.bin}:{os.environ['PATH']}")
    return machine


def serials(report):
    return {port.end.nic_port: port.module.serial for port in report.ports if port.module}


async def test_with_no_grant_it_reads_what_needs_none_and_never_tries_sudo(machine):
    machine.mlxlink()
    report = await machine.read()
    [port] = report.ports
    assert (port.end, port.module, port.pcie_errors) == (nic_port("n", "mlx5_0", "ens1"), None, PcieErrors(4, None, 0))
    assert (port.phy, report.gaps) == (Phy(raw_errors=70, raw_errors_by_lane=(30, 40), effective_errors=2), ())
    assert machine.ran("") == ["ethtool -S ens1", "ethtool -I --show-fec ens1"]
    assert SPEC.given_in(report) == {"light": False, "bit errors": True}


async def test_with_the_grant_mlxlink_adds_to_the_counts_of_ethtool(machine):
    machine.grant()
    machine.mlxlink()
    node = await machine.source()
    report = await node.read_health()
    assert (serials(report), report.gaps) == ({"ens1": "by-mlxlink", "1": "by-mlxlink"}, ())
    assert [(port.phy.effective_errors, port.phy.raw_ber) for port in report.ports] == [(2, 1e-9), (9, 1e-9)]
    flags = "-m -c --rx_fec_histogram --show_histogram --json"
    assert machine.ran("mlxlink") == [f"mlxlink -d {address} {flags}" for address in (FIRST, SECOND)]
    assert (len(machine.ran("sudo")), SPEC.given_in(report)["light"]) == (1, True)
    # mlxlink's larger count must not pass for new errors when ethtool fails once.
    machine.script("ethtool", "exit 1")
    assert [port.phy.effective_errors for port in (await node.read_health()).ports] == [None, 9]


async def test_without_mlxlink_ethtool_reads_the_module_unless_it_is_turned_off(machine):
    machine.grant()
    assert serials(await machine.read()) == {"ens1": "by-ethtool"}
    assert (serials(await machine.read(ethtool=False)), machine.ran("ethtool")) == ({}, [])
    assert (await machine.read(link_health=False), machine.ran("")) == (None, [])


async def test_an_mlxlink_with_no_histogram_is_asked_without(machine):
    machine.grant()
    machine.mlxlink("case $* in *histogram*) exit 1 ;; esac")
    assert len(serials(await machine.read())) == 2


async def test_each_member_of_a_bond_is_read_at_its_own_function(machine):
    machine.grant()
    machine.mlxlink()
    machine.pci(0, 1, "0x020000", "0x15b3", 1)
    machine.write("bus/pci/drivers/mlx5_core/0000:14:00.1", "")
    machine.interface("ens2", "0000:14:00.1")
    machine.net("bond0", bonding__slaves="ens1 ens2")
    assert list(serials(await machine.read())) == ["ens1", "ens2", "1"]
    assert [line.split()[2] for line in machine.ran("mlxlink")] == [FIRST, "0000:14:00.1", SECOND]


async def test_ports_that_share_a_function_are_read_by_interface(machine):
    machine.grant()
    machine.mlxlink()
    machine.port("mlx5_0", 2, netdev="ens2")
    machine.interface("ens2", FIRST)
    machine.write("class/net/ens2/dev_port", 1)
    assert serials(await machine.read()) == {"ens1": "by-ethtool", "ens2": "by-ethtool", "1": "by-mlxlink"}


@pytest.mark.parametrize(("file", "text"), [("os-release", "ID=cumulus-linux"), ("sonic", "")])
async def test_no_module_of_a_switch_is_read(machine, file, text):
    machine.grant()
    (machine.etc / file).write_text(text)
    report = await machine.read()
    assert (machine.ran("ethtool -m"), "is a switch" in report.gaps[0]) == ([], True)


async def test_a_device_that_refuses_its_counters_is_left_alone(machine):
    machine.grant()
    machine.mlxlink()
    machine.refuse("mlx5_1", "counters/port_rcv_data")
    assert (list(serials(await machine.read())), len(machine.ran("mlxlink"))) == (["ens1"], 1)


async def test_sudo_that_refuses_is_not_asked_again_for_a_day(machine, monkeypatch):
    machine.grant()
    machine.logged("sudo", "exit 1")
    node = await machine.source()
    for _ in range(2):
        report = await node.read_health()
        assert (report.gaps, len(report.ports), len(machine.ran("sudo"))) == ((health.REFUSED,), 1, 1)
    machine.logged("sudo", 'shift; exec "$@"')
    monkeypatch.setattr(health, "REFUSED_SECONDS", 0)
    assert (await node.read_health()).gaps == ()


async def test_a_slow_tool_is_ended_and_no_other_port_is_asked(machine):
    machine.grant(seconds=0.1)
    machine.mlxlink("exec sleep 30")
    report = await machine.read()
    assert (len(machine.ran("mlxlink")), report.ports[0].phy.raw_errors) == (1, 70)
    assert report.gaps == ("mlxlink did not answer in time, so the node's other modules were left alone",)


async def test_a_hung_reading_holds_up_no_sweep_and_none_is_started_beside_it(machine, monkeypatch):
    os.mkfifo(gate := machine.etc / "gate")
    machine.grant()
    machine.mlxlink(f'[ "$2" != {FIRST} ] || read -r _ <{gate}')
    node = await machine.source()
    monkeypatch.setattr(source, "HEALTH_SECONDS", 0.05)
    reports = [await node.read_health(), await node.read_health()]
    # This opens once mlxlink waits at the other end.
    with await asyncio.to_thread(open, gate, "w"):
        assert all("hangs" in report.gaps[0] for report in reports) and (await node.sweep()).valid.any()
        other = subprocess.run(machine.bin / "raild-modules", input=f"{FIRST}@", capture_output=True, text=True)
        assert ("has not ended" in other.stdout, len(machine.ran("mlxlink"))) == (True, 1)
    await node._health_command


async def test_a_reading_that_is_asked_for_just_as_another_ends_does_not_take_its_place(machine):
    node = await machine.source()
    first = asyncio.create_task(node.read_health())
    await asyncio.sleep(0)
    await node._health_command
    second = await node.read_health()
    assert (await first).ports and second.ports


@pytest.mark.parametrize("port", ["@-s", "--clear_counters@", "../x@", "@ens1;id", "0000:99:00.0@lo", f"-{FIRST}@"])
def test_the_root_program_runs_nothing_for_a_bad_name(machine, port):
    machine.grant()
    machine.mlxlink()
    done = subprocess.run(machine.bin / "raild-modules", input=port, capture_output=True, text=True)
    assert ("@@ modules" in done.stdout, machine.ran("")) == (True, [])


async def test_an_older_script_still_sweeps(machine):
    class Old(LocalShell):
        async def run(self, command, stdin=""):
            refusal = Reply(2, "", "raild-node: usage: discover|probe|minors|sweep|nvlink SYSFS [WORD]...")
            return refusal if "-- health" in command else await super().run(command, stdin)

    node = await machine.source(Old())
    assert "replace it" in (await node.read_health()).gaps[0]
    assert (await node.sweep()).valid.any()


def test_bit_errors_by_each_drivers_names():
    zero = Phy(raw_errors=0, effective_errors=0, link_downs=0)
    assert [ethtool.phy(host_sample(f"ethtool/{name}.txt")) for name in ("mlx5_core", "bnxt_en")] == [zero, zero]
    fec = (
        "Statistics:\n  corrected_blocks: 5\n    Lane 0: 5\n  uncorrectable_blocks: 1\n"
        "  corrected_bits: 9\n    Lane 0: 2\n    Lane 1: 7\n"
    )
    assert ethtool.phy("", fec) == Phy(raw_errors=9, raw_errors_by_lane=(2, 7), effective_errors=1)
    assert ethtool.phy("link_down_events_phy: 3") is None
