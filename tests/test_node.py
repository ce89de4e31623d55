"""The node source: the real script, run by the real shell, over captured and made-up nodes."""

import json
import os
import shutil
import subprocess
import tarfile

import pytest

from raild.counters.history import CounterTracker
from raild.model import signals
from raild.model.errors import SourceError
from raild.model.inventory import Declarations, Neighbor
from raild.model.observation import nic, nic_port
from raild.sources.node.source import SCRIPT, NodeSource, Parts
from raild.sources.shell import LocalShell, Reply
from raild.topology.build import build
from raild.topology.memory import KnownTopology
from tests.corpus import ROOT, host_sample, lab_sample, shared
from tests.sysfs import Tree


@pytest.fixture
def tree(tmp_path, monkeypatch):
    """The tools of the machine that runs the tests are hidden behind stand-ins that print nothing."""
    tree = Tree(tmp_path)
    for tool in ("ethtool", "rdma", "lldpctl", "nvidia-smi", "ip"):
        tree.script(tool, "exit 1")
    monkeypatch.setenv("PATH", f"{tree.bin}:{os.environ['PATH']}")
    return tree


class Node:
    async def read(self, tree, **parts):
        self.source = NodeSource("n", LocalShell(), str(tree.root), Parts(**parts))
        self.inventory = await self.source.discover()
        self.hcas = {hca.name: hca for hca in self.inventory.hcas}
        fabric, _ = build(Declarations(nodes=("n",)), KnownTopology().learn(self.inventory), settled=True)
        self.nics = {found.hca: found for found in fabric.nodes["n"].nics}
        self._history = CounterTracker(10, by_lane=True)
        return await self.sweep()

    async def sweep(self):
        self.observation = await self.source.sweep()
        self._reading = self._history.add(self.observation)
        return self

    def nic(self, hca, *wanted, lane=""):
        return [self._reading.value(nic("n", hca), signal, lane) for signal in wanted]

    def wire(self, hca, port, *wanted, lane=""):
        return [self._reading.value(nic_port("n", hca, port), signal, lane) for signal in wanted]


BYTES = (signals.RECEIVE_BYTES, signals.TRANSMIT_BYTES)
LOSS = (signals.RETRANSMITS, signals.ACK_TIMEOUTS, signals.SEQUENCE_ERRORS, signals.OUT_OF_SEQUENCE)
CONGESTION = (signals.CNP_SENT, signals.CNP_HANDLED, signals.ECN_RECEIVED)
LINK = (signals.UP, signals.SPEED)


async def unpacked(tree, name):
    with tarfile.open(shared(f"corpus/host/sysfs/{name}.tar.gz")) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tree.root.parent)
    return await Node().read(tree)


async def test_h100_tree(tree):
    node = await unpacked(tree, "gpud-h100-8ib-1bond")
    assert node.nic("mlx5_9", *BYTES) == [230539874932483 * 4, 230442669431839 * 4]
    assert node.nic("mlx5_9", *LOSS, *CONGESTION) == [3, 0, 0, 0, None, None, None]
    assert node.wire("mlx5_bond_0", "1", *LINK) == [1, 25e9]
    rails = {f"mlx5_{number}": rail for rail, number in enumerate([0, 1, 4, 5, 6, 7, 8, 9])}
    assert {name: found.rail for name, found in node.nics.items()} == rails | {"mlx5_bond_0": None}
    assert (node.nics["mlx5_4"].rail_basis, node.nics["mlx5_bond_0"].role) == ("assumed", "storage")


async def test_tree_with_unreadable_and_extended_counters(tree):
    node = await unpacked(tree, "node_exporter-i40iw-mlx4")
    assert node.nic("i40iw0", signals.UP, *BYTES) == [1, None, None]
    assert node.nic("mlx4_0", *BYTES) == [2 * 4631917 * 4, 2 * 3733440 * 4]
    assert node.wire("mlx4_0", "2", *LINK) == [1, 5e9]


async def test_tree_of_three_drivers(tree):
    node = await unpacked(tree, "procfs-hfi1-mlx4-mlx5")
    assert node.nic("hfi1_0", *BYTES) == [345091702026 * 4, 273558326543 * 4]
    assert node.nic("mlx4_0", signals.TRANSMIT_BYTES) == [(26540356890 + 26509113295) * 4]
    assert node.nic("mlx5_0", *BYTES, *LOSS) == [18126345378 * 4, 2880761508848 * 4, 99, 131, 1, 1]
    assert node.hcas["mlx5_0"].guid == "0a7fbc1245efd23b"


async def test_tree_of_symbolic_links(tree):
    node = await unpacked(tree, "rdma_exporter-symlink")
    assert node.nic("mlx5_0", signals.UP, *BYTES) == [1, 456 * 4, (123 + 789) * 4]
    assert (node.wire("mlx5_0", "1", *LINK), node.wire("mlx5_0", "2", *LINK)) == ([1, 12.5e9], [0, None])


async def test_sweeps_share_their_keys_until_these_change(tree):
    tree.hca("mlx5_0", "eth0", files={"hw_counters/out_of_sequence": 1})
    node, seen = await Node().read(tree), []
    for count in (2, 3, 2**32):
        tree.write("class/infiniband/mlx5_0/ports/1/hw_counters/out_of_sequence", count)
        seen.append((await node.sweep()).observation)
        assert count in seen[-1].values[seen[-1].valid]
    assert seen[0].keys is seen[1].keys != seen[2].keys


async def test_virtual_function_counts_toward_its_parent(tree):
    tree.tool("rdma", json.dumps([{"ifname": name, "type": "RC", "state": "RTS"} for name in ("mlx5_0", "mlx5_4")]))
    node = await unpacked(tree, "rdma_exporter-vf")
    assert {name: hca.pci for name, hca in node.hcas.items()} == {"mlx5_0": "0000:1a:00.0"}
    assert node.nic("mlx5_0", signals.RECEIVE_BYTES) == [(200 + 1234) * 4]
    assert node.nic("mlx5_0", signals.QUEUE_PAIRS, lane="rts") == [2]


async def test_soft_roce_tree_and_its_queue_pairs(tree):
    for line in lab_sample("rdma/sysfs.txt").splitlines():
        path, _, value = line.removeprefix("/sys/").partition(":")
        tree.write(path, value)
    tree.tool("rdma", lab_sample("rdma/rdma-res-qp.json"))
    tree.tool("ip", "3: eth0    inet 192.0.2.9/24 scope global eth0\n3: eth0    inet6 fe80::1/64 scope link\n")
    node = await Node().read(tree)
    assert node.hcas["rxe0"].addresses == ("192.0.2.9", "192.0.2.1")
    assert node.hcas["rxe0"].gids == ("fe80:0000:0000:0000:a085:0fff:fef5:1c5b", "0000:" * 5 + "ffff:c000:0201")
    assert (node.wire("rxe0", "eth0", *LINK), node.nic("rxe0", *BYTES)) == ([1, 1.25e9], [None, None])
    assert node.nic("rxe0", signals.QUEUE_PAIRS, lane="rts") == [2]


@pytest.mark.parametrize(
    ("sample", "hca", "count"),
    [
        ("lab/samples/rdma/rdma-res-qp-dd.json", "rxe1", 2),
        ("corpus/host/rdma/res-qp-gsi-only.json", "mlx5_0", 0),
        ("corpus/host/rdma/res-qp-hns-dd-malformed.txt", "hns_0", None),
        ("lab/samples/rdma/rdma-res-qp.txt", "rxe0", None),
    ],
)
async def test_queue_pair_listings(tree, sample, hca, count):
    tree.hca(hca, "eth0")
    tree.tool("rdma", shared(sample).read_text())
    node = await Node().read(tree)
    assert node.nic(hca, signals.QUEUE_PAIRS, lane="rts") == [count]
    assert any("update iproute2" in gap for gap in node.observation.gaps) == (count is None)


PAUSES = (signals.RECEIVE_PAUSES, signals.TRANSMIT_PAUSES, signals.RECEIVE_PAUSE_TIME, signals.TRANSMIT_PAUSE_TIME)


@pytest.mark.parametrize(
    ("sample", "lane", "expected"),
    [
        ("mlx5_core.txt", "global", [2202570777997, 2662454044895, 0, 0, 0, 0, 0, 0, 0]),
        ("bnxt_en.txt", "3", [577687185962088, 770394433789550, 49337, 0, 0, 0, 0, 0, 0]),
        ("mlx5-prio3-pause-grep.txt", "3", [None, None, None, None, None, 696, 26, 608, 114]),
    ],
)
async def test_ethtool_samples(tree, sample, lane, expected):
    tree.hca("hca0", "eth0")
    tree.tool("ethtool", host_sample(f"ethtool/{sample}"))
    node = await Node().read(tree)
    plain = node.wire("hca0", "eth0", *BYTES, signals.RECEIVE_DISCARDS, signals.RECEIVE_ERRORS, signals.LINK_DOWNS)
    assert plain + node.wire("hca0", "eth0", *PAUSES, lane=lane) == expected


async def test_kernel_bytes_of_a_virtual_machine_are_not_taken_for_the_wire(tree):
    tree.hca("mlx5_0", "eth0")
    tree.tool("ethtool", "NIC statistics:\n     rx_bytes: 5\n     tx_bytes: 6\n")
    assert (await Node().read(tree)).wire("mlx5_0", "eth0", *BYTES) == [None, None]


CLNET = Neighbor("90:74:2e:ed:72:c0", "CL-RLF233", "FourHundredGigE1/0/98", "To-changliu-g86-114-eth0")
DRACOG = Neighbor("5c:f7:96:ab:07:13", "TJWQHY_D2_401-C-01-47.VEGS0-0-50", "ethernet12a", "TO-SERVER-26.208.100.178")


@pytest.mark.parametrize(
    ("sample", "interface", "neighbors"),
    [("clnet36", "eth0", (CLNET,)), ("dracog24", "eth1", (DRACOG,)), ("empty", "eth0", ())],
)
async def test_lldp_samples(tree, sample, interface, neighbors):
    tree.hca("mlx5_0", interface)
    tree.tool("lldpctl", host_sample(f"lldp/lldpctl-{sample}.json"))
    node = await Node().read(tree)
    assert node.hcas["mlx5_0"].ports[0].neighbors == neighbors
    assert not [gap for gap in node.inventory.gaps if "lldpctl" in gap]


def numbered(pattern, numbers):
    return [pattern.format(number) for number in numbers]


# The hcas in the order of their rails, and how sure that is. The hgx node also has a bond far from every GPU.
MATRICES = {
    "8gpu-8bond-shared-switch": (numbered("mlx5_bond_{}", range(8)), "assumed"),
    "gke-8gpu-8nic-spaces": (numbered("mlx5_{}", range(8)), "assumed"),
    "h200-scrambled-nic-order": (numbered("mlx5_{}", [4, 1, 0, 3, 6, 7, 5, 2]), "observed"),
    "hgx-8nic-plus-bond-ansi": (numbered("mlx5_{}", range(10, 18)), "observed"),
    "old-mlx5-headers-4gpu": (numbered("mlx5_{}", range(4)), "assumed"),
    "pcie-4gpu-2dualport-node-only": (numbered("mlx5_{}", range(4)), "assumed"),
}
CUT_MATRICES = {
    "dgx-a100-first-rows": "no row for GPU4",
    "dgx-h100-12nic-truncated": "no legend says which device NIC0 is",
    "gb200-first-rows": "no row for GPU3",
}


async def with_matrix(tree, text, hcas):
    for name in hcas:
        tree.hca(name, f"eth-{name}")
    tree.tool("nvidia-smi", text)
    return await Node().read(tree)


@pytest.mark.parametrize("name", MATRICES)
async def test_topology_matrices(tree, name):
    hcas, basis = MATRICES[name]
    spare = ["mlx5_bond_0"] * name.startswith("hgx")
    node = await with_matrix(tree, host_sample(f"nvidia-smi-topo/{name}.txt"), hcas + spare)
    assert [(node.nics[hca].rail, node.nics[hca].gpus, node.nics[hca].rail_basis) for hca in hcas] == [
        (rail, (rail,), basis) for rail in range(len(hcas))
    ]
    assert [node.nics[hca].role for hca in spare] == ["storage"] * len(spare)


@pytest.mark.parametrize("name", CUT_MATRICES)
async def test_partial_matrix_is_refused_and_not_guessed_at(tree, name):
    node = await with_matrix(tree, host_sample(f"nvidia-smi-topo/{name}.txt"), ["mlx5_0"])
    assert any(CUT_MATRICES[name] in gap for gap in node.inventory.gaps)
    assert node.inventory.gpus is None


async def test_dgx_h100_matrix_with_a_legend(tree):
    hcas = numbered("mlx5_{}", range(12))
    legend = "".join(f"\n  NIC{number}: {name}" for number, name in enumerate(hcas))
    node = await with_matrix(tree, host_sample("nvidia-smi-topo/dgx-h100-12nic-truncated.txt") + legend, hcas)
    assert [node.nics[hca].rail for hca in hcas] == [0, None, None, 1, 2, 3, 4, None, None, 5, 6, 7]


def test_every_matrix_of_the_corpus_is_listed():
    assert {path.stem for path in shared("corpus/host/nvidia-smi-topo").iterdir()} == {*MATRICES, *CUT_MATRICES}


async def test_pci_tree_gives_affinity_without_nvidia_smi(tree):
    tree.script("nvidia-smi", f"touch {tree.root}/ran")
    for gpu, number in enumerate([2, 0, 3, 1]):
        tree.gpu(gpu)
        tree.hca(f"mlx5_{number}", f"eth{gpu}", gpu)
    tree.hca("mlx5_4", "eth9", 5)
    tree.pci(6, 0, "0x030000", "0x1a03")
    node = await Node().read(tree)
    assert [node.nics[f"mlx5_{n}"].rail for n in range(5)] == [1, 3, 0, 2, None]
    assert (len(node.inventory.gpus), (tree.root / "ran").exists()) == (4, False)


async def test_two_functions_of_a_card_share_its_rail_and_address(tree):
    tree.gpu(0)
    for function in (0, 1):
        tree.hca(f"mlx5_{function}", f"eth{function}", 0, function=function)
    node = await Node().read(tree)
    assert [(found.rail, found.card) for found in node.nics.values()] == [(0, "0000:14:00.0")] * 2


async def test_bond_is_one_hca_with_two_wires(tree):
    tree.hca("mlx5_bond_0", "bond0", gigabits=200)
    tree.net("bond0", bonding__mode="802.3ad 4", bonding__slaves="reth1 reth0")
    tree.net("reth0", address="02:00:00:00:00:01", bonding_slave__perm_hwaddr="02:00:00:00:00:01")
    tree.net("reth1", address="02:00:00:00:00:01", bonding_slave__perm_hwaddr="02:00:00:00:00:02")
    tree.script("ethtool", 'echo "  tx_bytes_phy: 7${2#reth}"')
    node = await Node().read(tree)
    bond = node.hcas["mlx5_bond_0"]
    assert (bond.bond_mode, [port.mac[-2:] for port in bond.ports]) == ("802.3ad", ["01", "02"])
    assert node.wire("mlx5_bond_0", "reth1", *LINK, signals.TRANSMIT_BYTES) == [1, 25e9, 71]
    tree.net("reth1", operstate="down", speed=-1)
    await node.sweep()
    assert (node.wire("mlx5_bond_0", "reth1", *LINK), node.nic("mlx5_bond_0", signals.UP)) == ([0, None], [1])


@pytest.mark.parametrize(
    "names",
    [
        "np_cnp_sent rp_cnp_handled np_ecn_marked_roce_packets local_ack_timeout_err packet_seq_err out_of_sequence",
        "tx_cnp_pkts rx_cnp_pkts rx_ecn_marked_pkts to_retransmits seq_err_naks_rcvd oos_drop_count",
        "np_cnp_pkts rx_cnp_pkts rx_ecn_marked_pkts to_retransmits seq_err_naks_rcvd oos_drop_count",
    ],
)
async def test_names_of_mlx5_and_bnxt_re(tree, names):
    files = {f"hw_counters/{name}": value for value, name in enumerate([*names.split(), "rx_bytes", "tx_bytes"], 1)}
    tree.hca("hca0", "eth0", files=files)
    assert (await Node().read(tree)).nic("hca0", *CONGESTION, *LOSS[1:], *BYTES) == [1, 2, 3, 4, 5, 6, 7, 8]


async def test_bad_file_or_tool_loses_that_value_alone(tree):
    files = {"counters/port_rcv_data": 2**32 - 1, "counters/port_xmit_data": 10, "hw_counters/np_cnp_sent": "\x1b[2J"}
    tree.hca("mlx5_0", "eth0", files=files)
    (tree.root / "class/infiniband/mlx5_0/ports/1/hw_counters/rp_cnp_handled").mkdir()
    tree.script("ethtool", "exec sleep 60")
    node = await Node().read(tree)
    assert node.nic("mlx5_0", *BYTES, *CONGESTION) == [None, 40, None, None, None]
    assert set(node.observation.gaps) == {"ethtool failed with status 137", "rdma failed with status 1"}
    assert node.observation.part_seconds["ethtool"] > node.observation.part_seconds["queue_pairs"]


async def test_ethtool_that_hangs_on_every_wire_is_given_up_on(tree):
    for number in range(8):
        tree.hca(f"mlx5_{number}", f"eth{number}")
    tree.script("ethtool", f"echo $2 >>{tree.root}/tried; exec sleep 60")
    node = await Node().read(tree)
    assert node.nic("mlx5_7", signals.UP) == [1]
    assert len((tree.root / "tried").read_text().split()) <= 2
    assert "ethtool is too slow to read every wire" in node.observation.gaps


async def test_hca_that_leaves_sysfs_is_down(tree):
    tree.hca("mlx5_0", "eth0")
    node = await Node().read(tree)
    shutil.rmtree(tree.root / "class/infiniband/mlx5_0")
    assert (await node.sweep()).nic("mlx5_0", signals.UP) == [0]


@pytest.mark.parametrize(
    ("on", "runs"), [(True, {"ethtool": 6, "rdma": 2, "lldpctl": 2, "nvidia-smi": 1}), (False, {})]
)
async def test_parts_can_be_switched_off_and_queue_pairs_are_listed_less_often(tree, on, runs):
    tree.hca("mlx5_0", "eth0")
    log = tree.root / "ran"
    log.touch()
    for tool in ("ethtool", "rdma", "lldpctl", "nvidia-smi"):
        tree.script(tool, f"echo {tool} >>{log}")
    node = await Node().read(tree, **dict.fromkeys(Parts.model_fields, on))
    for _ in range(5):
        await node.sweep()
    assert {tool: log.read_text().split().count(tool) for tool in log.read_text().split()} == runs


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("", "cut short"),
        ("This account is not available.\n", "cut short"),
        ("@@ sysfs 1 \nclass/infiniband/x\t-\n", "cut short"),
        ("@@ sysfs 1 \n@@ end 1 3\n", "from a newer raild"),
    ],
)
async def test_reply_that_is_cut_short_or_too_new_is_a_failed_poll(output, message):
    class Shell:
        async def run(self, command, stdin):
            return Reply(0, output, "")

    with pytest.raises(SourceError, match=message):
        await NodeSource("n", Shell(), "/sys", Parts()).discover()


@pytest.mark.parametrize(
    ("words", "accepted"),
    [
        ("sweep {root} hca=mlx5_0 net=eth0", True),
        ("sweep {root} hca=mlx5_0@1 skip=mlx5_0 pci=0000:14:00.0", True),
        ("sweep {root} hca=../x", False),
        ("sweep {root} pci=a/b", False),
        ("sweep {root} net=-h ethtool", False),
        ("sweep {root};echo", False),
        ("sweep {root} hca=*", False),
        ("show {root}", False),
        ("", False),
    ],
)
def test_script_as_a_forced_command_takes_only_its_verbs(tree, words, accepted):
    tree.hca("mlx5_0", "eth0")
    environment = os.environ | {"SSH_ORIGINAL_COMMAND": "sh -s -- " + words.format(root=tree.root)}
    path = ROOT / "raild/sources/node/raild-node.sh"
    result = subprocess.run(["sh", path], env=environment, input=SCRIPT, capture_output=True, text=True)
    assert (result.returncode, "4: ACTIVE" in result.stdout) == ((0, True) if accepted else (2, False))
