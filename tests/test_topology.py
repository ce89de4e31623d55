from dataclasses import replace

import pytest

from raild.engine.engine import Engine
from raild.model.events import Configured, Discovered
from raild.model.fabric import Basis, Tier
from raild.model.inventory import (
    CablingRow,
    Declarations,
    Hca,
    Neighbor,
    NicPort,
    NodeInventory,
    Role,
    SwitchInventory,
    SwitchPort,
)
from raild.model.job import Allocation, Job
from raild.topology.build import build
from raild.topology.memory import KnownTopology
from raild.topology.ranks import Placement
from tests.rig import Rig


def fabric_of(*inventories, **declared):
    memory = KnownTopology()
    for inventory in inventories:
        memory = memory.learn(inventory)
    nodes = tuple({i.name: None for i in inventories if isinstance(i, NodeInventory)})
    switches = tuple({i.name: None for i in inventories if isinstance(i, SwitchInventory)})
    return build(Declarations(**{"switches": switches, "nodes": nodes, **declared}), memory, settled=True)[0]


def hca(name, *, pci="", gigabits=400, distances=(), neighbor=None, mac=""):
    port = NicPort(f"eth-{name}", mac, gigabits and gigabits * 10**9, bool(gigabits), (neighbor,) if neighbor else ())
    return Hca(name, (port,), pci, gpu_distances=tuple(distances))


def node(name, *hcas, gpus=None):
    return NodeInventory(name, hcas, gpus=None if gpus is None else tuple(map(str, range(gpus))))


def rails(fabric, name="gpu1"):
    return {nic.hca: nic.rail for nic in fabric.nodes[name].nics}


def far_end(fabric, name, device):
    return [(link.switch, link.port, link.basis) for link in fabric.nics[name, device].links]


@pytest.mark.parametrize(
    ("options", "layout", "units", "rail_of_leaf2"),
    [
        ({"layout": "rail"}, "rail", ["leaf1", "leaf5", "leaf9"], 1),
        ({"layout": "rail", "spines": 0}, "rail_only", ["leaf1", "leaf5", "leaf9"], 1),
        ({"layout": "rail", "dual": "bond"}, "rail", ["leaf1", "leaf5", "leaf9"], 1),
        ({"layout": "dual_rail", "dual": "functions"}, "rail", ["leaf1", "leaf9", "leaf17"], 0),
        ({"layout": "top_of_rack"}, "top_of_rack", ["leaf1", "leaf2", "leaf3"], None),
        ({"layout": "dual_leaf", "dual": "bond"}, "dual_leaf", ["leaf1", "leaf3", "leaf5"], None),
        ({"layout": "dual_leaf", "dual": "functions"}, "dual_leaf", ["leaf1", "leaf3", "leaf5"], None),
    ],
)
def test_layouts(options, layout, units, rail_of_leaf2):
    fabric = Rig(units=3, **options).run(1).fabric
    assert fabric.layout == layout
    assert [node.unit for node in fabric.nodes.values()] == [unit for unit in units for _ in range(4)]
    assert fabric.switches["leaf2"].rail == rail_of_leaf2
    assert all(switch.tier == name.rstrip("0123456789") for name, switch in fabric.switches.items())


def swap(rig, one, other):
    ports = rig.peer[one], rig.peer[other]
    rig.connect(one, ports[1])
    rig.connect(other, ports[0])


def test_wrong_cables_change_neither_the_rails_nor_the_units():
    rig = Rig(units=2).run(1)
    swap(rig, rig.wire("gpu1", 0), rig.wire("gpu1", 1))
    swap(rig, rig.wire("gpu2", 3), rig.wire("gpu8", 3))
    rig.cut.add(old := rig.peer[rig.wire("gpu3", 2)])
    rig.connect(rig.wire("gpu3", 2), rig.new_port("spine1"))
    rig.peer[old] = old
    fabric = rig.run(2).fabric
    assert (fabric.nics["gpu1", "mlx5_9"].rail, far_end(fabric, "gpu1", "mlx5_9")[0][0]) == (0, "leaf2")
    assert [leaf.rail for leaf in fabric.leaves] == [0, 1, 2, 3] * 2
    assert [node.unit for node in fabric.nodes.values()] == ["leaf1"] * 4 + ["leaf5"] * 4
    assert fabric.switches["spine1"].tier is Tier.SPINE


def test_unit_keeps_its_name_unless_the_configuration_gives_one():
    rig = Rig().run(1)
    for node_name in rig.nodes:
        rig.connect(rig.wire(node_name, 0), rig.new_port("leaf0"))
    rig.off.add("leaf1")
    assert rig.restart().run(2).fabric.switches["leaf0"].unit == "leaf1"
    assert "leaf_down" not in rig.kinds
    rig.declared["units"] = {"leaf2": "su-a"}
    rig.configure()
    assert {leaf.unit for leaf in rig.run(1).fabric.leaves} == {"su-a"}


def test_cores_and_management_switches():
    rig = Rig()
    for spine in ("spine1", "spine2"):
        rig.connect(rig.new_port(spine), rig.new_port("core1"))
    inventories = {name: rig.inventory(name) for name in rig.polled}
    management = SwitchPort("eth0", (), (Neighbor("", "oob1", "Gi1/0/4"),), management=True)
    inventories["leaf1"] = replace(inventories["leaf1"], ports=(*inventories["leaf1"].ports, management))
    fabric = fabric_of(*inventories.values())
    assert fabric.switches["core1"].tier is Tier.CORE
    assert {link.switch for link in fabric.switches["leaf1"].uplinks} == {"spine1", "spine2"}


LEAF = SwitchInventory(
    "leaf01", (SwitchPort("Ethernet1/1", ("518", "02:00:00:00:01:01")),), "rack4-tor", "02:00:00:00:01:00"
)


@pytest.mark.parametrize(
    "neighbor",
    [
        Neighbor("", "leaf01", "Ethernet1/1"),
        Neighbor("", "LEAF01.dc.example", "Et1/1"),
        Neighbor("", "rack4-tor", "Eth 1/1"),
        Neighbor("0200.0000.0100", "localhost", "Ethernet1/1"),
        Neighbor("", "leaf01", "518", "to gpu1"),
        Neighbor("", "", "02:00:00:00:01:01"),
        Neighbor("", "leaf01", "02:99:99:99:99:99", "Ethernet1/1"),
    ],
)
def test_spellings_of_one_switch_port(neighbor):
    fabric = fabric_of(LEAF, node("gpu1", hca("mlx5_0", neighbor=neighbor)))
    assert far_end(fabric, "gpu1", "mlx5_0") == [("leaf01", "Ethernet1/1", "observed")]


def test_node_without_lldp_is_found_by_the_mac_that_its_firmware_announces():
    seen = (Neighbor("02:00:00:00:09:00", "vm7", "tap0"), Neighbor("02:00:00:00:02:01", "", "02:00:00:00:02:01"))
    leaf = SwitchInventory("leaf01", (SwitchPort("swp1", (), seen),))
    fabric = fabric_of(leaf, node("gpu1", hca("mlx5_0", mac="02:00:00:00:02:01")))
    assert far_end(fabric, "gpu1", "mlx5_0") == [("leaf01", "swp1", "observed")]


def test_same_name_in_another_domain_is_another_switch():
    fabric = fabric_of(node("gpu1", hca("mlx5_0", neighbor=Neighbor("", "leaf1.b", "swp1"))), switches=("leaf1.a",))
    assert far_end(fabric, "gpu1", "mlx5_0")[0][0] == "leaf1.b"


NEAR, SOCKET, FAR = 10, 40, 50
NODES = {
    "storage NIC behind the same PCI switch": (
        [
            hca("a", gigabits=200, distances=[NEAR, FAR]),
            hca("b", distances=[NEAR, FAR]),
            hca("c", distances=[FAR, NEAR]),
        ],
        {"a": None, "b": 0, "c": 1},
    ),
    "a GPU's NIC is missing, and storage does not stand in": (
        [hca("a", distances=[SOCKET, SOCKET]), hca("c", distances=[FAR, NEAR])],
        {"a": None, "c": 1},
    ),
    "two GPUs to a NIC": (
        [hca("a", distances=[FAR, FAR, NEAR, NEAR]), hca("b", distances=[NEAR, NEAR, FAR, FAR])],
        {"a": 1, "b": 0},
    ),
    "a degraded NIC keeps its rail": (
        [hca("a", gigabits=100, distances=[NEAR, FAR]), hca("b", distances=[FAR, NEAR])],
        {"a": 0, "b": 1},
    ),
    "a flat tree: the fastest, in PCI order": (
        [
            hca("a", pci="0000:30:00.0", distances=[FAR, FAR]),
            hca("b", pci="0000:10:00.0", gigabits=200, distances=[FAR, FAR]),
            hca("c", pci="0000:20:00.0", distances=[FAR, FAR]),
        ],
        {"a": 1, "b": None, "c": 0},
    ),
    "a flat tree with one link down": (
        [
            hca(name, gigabits=speed, distances=[FAR] * 4)
            for name, speed in zip("abcde", [400, None, 25, 400, 400], strict=True)
        ],
        {"a": 0, "b": 1, "c": None, "d": 2, "e": 3},
    ),
    "no affinity: natural order, not the digits": (
        [hca("mlx5_10"), hca("mlx5_2"), hca("mlx5_3", gigabits=25), hca("mlx5_4")],
        {"mlx5_2": 0, "mlx5_3": None, "mlx5_4": 1, "mlx5_10": 2},
    ),
}


@pytest.mark.parametrize(("hcas", "expected"), NODES.values(), ids=NODES)
def test_rails(hcas, expected):
    assert rails(fabric_of(node("gpu1", *hcas, gpus=len(hcas[0].gpu_distances) or None))) == expected


def test_node_that_lacks_a_nic_is_numbered_like_its_peers():
    whole = [hca(f"mlx5_{n}") for n in range(4)]
    fabric = fabric_of(node("gpu1", whole[0], *whole[2:]), node("gpu2", *whole), node("gpu3", *whole))
    assert rails(fabric) == {"mlx5_0": 0, "mlx5_2": 2, "mlx5_3": 3}
    assert {nic.rail_basis for nic in fabric.compute_nics} == {Basis.ASSUMED}


def test_service_host_has_no_rail():
    fabric = fabric_of(node("gpu1", hca("a", distances=[NEAR]), gpus=1), node("nfs1", hca("a"), gpus=0))
    assert rails(fabric, "nfs1") == {"a": None}


def test_roles_and_their_override():
    inventory = node("gpu1", hca("mlx5_0"), hca("mlx5_1"), hca("mlx5_2", gigabits=200), hca("mlx5_3", gigabits=25))
    assert [nic.role for nic in fabric_of(inventory).nics.values()] == ["compute", "compute", "storage", "management"]
    fabric = fabric_of(inventory, roles={"gpu1": {"mlx5_0": Role.STORAGE, "eth-*_2": Role.COMPUTE}})
    assert [(nic.role, nic.role_basis, nic.rail) for nic in fabric.nics.values()] == [
        ("storage", "declared", None),
        ("compute", "assumed", 0),
        ("compute", "declared", 1),
        ("management", "assumed", None),
    ]


def test_hardware_that_falls_off_the_bus_shifts_nothing():
    first, second = (
        hca("mlx5_0", pci="0000:10:00.0", distances=[NEAR, FAR]),
        hca("mlx5_1", pci="0000:20:00.0", distances=[FAR, NEAR]),
    )
    renamed = replace(second, name="mlx5_0", gpu_distances=(NEAR,))
    fabric = fabric_of(node("gpu1", first, second, gpus=2), node("gpu1", renamed, gpus=1))
    assert rails(fabric) == {"0000:10:00.0": 0, "mlx5_0": 1}


def test_cabling_table_supplies_what_discovery_cannot_and_no_more():
    seen = hca("mlx5_0", neighbor=Neighbor("", "leaf2", "swp7"))
    rows = (
        CablingRow("GPU1.example", "mlx5_0", 1, "leaf1", "swp1"),
        CablingRow("gpu1", "mlx5_1", 0, "leaf01", "Et1/1"),
        CablingRow("gpu9", "mlx5_bond_0", 0, "leaf1"),
        CablingRow("gpu9", "mlx5_bond_0", 0, "leaf2"),
    )
    fabric = fabric_of(LEAF, node("gpu1", seen, hca("mlx5_1")), cabling=rows)
    assert rails(fabric) == {"mlx5_0": 1, "mlx5_1": 0}
    assert far_end(fabric, "gpu1", "mlx5_0") == [("leaf2", "swp7", "observed")]
    assert far_end(fabric, "gpu1", "mlx5_1") == [("leaf01", "Ethernet1/1", "declared")]
    assert far_end(fabric, "gpu9", "mlx5_bond_0") == [("leaf1", None, "declared"), ("leaf2", None, "declared")]


def test_switches_and_a_table_without_ports_give_the_ports():
    rig = Rig(polled=("leaf", "spine"))
    rig.declared["cabling"] = tuple(CablingRow(n, f"hca{g}", g, f"leaf{g + 1}") for n in rig.nodes for g in range(4))
    rig.configure()
    assert far_end(rig.run(1).fabric, "gpu3", "hca2") == [("leaf3", "swp3", "declared")]


def test_ranks_follow_the_jobs_own_order_and_gpus():
    allocations = (Allocation("gpu3.example", (2, 3)), Allocation("unseen"), Allocation("gpu1", (1,)))
    ranks = Placement(Rig().run(1).fabric, [Job("7", allocations)]).ranks["7"]
    assert [(r.rank, r.node, r.gpu, [nic.hca for nic in r.nics]) for r in ranks] == [
        (0, "gpu3", 2, ["mlx5_7"]),
        (1, "gpu3", 3, ["mlx5_6"]),
        *((2 + gpu, "unseen", gpu, []) for gpu in range(4)),
        (6, "gpu1", 1, ["mlx5_8"]),
    ]


@pytest.mark.parametrize("other_change_first", [False, True])
@pytest.mark.parametrize("again", [["leaf1"], ["leaf2", "leaf1"], ["leaf1", "leaf2"], ["leaf1", "leaf2", "leaf1"]])
def test_of_two_claims_to_a_port_that_which_was_last_repeated_wins(again, other_change_first):
    claim = (SwitchPort("swp1", neighbors=(Neighbor(system_name="spine", port_id="swp9"),)),)
    engine, spine = Engine(), SwitchInventory("spine", (SwitchPort("swp9"),))
    engine.apply(Configured(Declarations(switches=("leaf1", "leaf2", "spine")), (), 10))
    for name in ("leaf1", "leaf2"):
        engine.apply(Discovered(SwitchInventory(name, claim), None))
    if other_change_first:
        engine.apply(Discovered(spine, None))
    memory = engine.plan.memory
    for name in again:
        engine.apply(Discovered(SwitchInventory(name, claim), None))
    # A copy of all inventories for each that is repeated would cost the square of the fabric's size.
    assert engine.plan.memory is memory
    if not other_change_first:
        engine.apply(Discovered(spine, None))
    engine.evaluate(0, 0)
    assert [{end.device for end in cable} for cable in engine.saved().memory.cables] == [{again[-1], "spine"}]
    engine.apply(Discovered(SwitchInventory("leaf2", claim), None))
    assert list(engine.saved().memory.inventories)[-1] == "leaf2"
