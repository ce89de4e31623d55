"""The simulated devices stand in racks, and a rack can lose its power."""

from functools import partial

from raild.model.racks import Mount
from raild.sim.cluster import Cluster
from raild.sim.hardware import Device
from raild.sim.scenarios import Fault, Scenario, Spot

# Air cooling seldom allows more than a few GPU servers in a rack. Each takes 8 rack units, and a leaf one.
_NODES_A_RACK, _NODE_UNITS, _LOWEST_LEAF = 2, 8, 34


def mounts(cluster: Cluster) -> dict[Device, Mount]:
    """A unit's leaves share a rack. With rails its nodes have racks of their own, and otherwise are in that one."""
    hardware, shape, found = cluster.hardware, cluster.shape, {}
    for unit in range(shape.units):
        for number, leaf in enumerate(leaf for leaf in hardware.leaves if leaf.unit == unit):
            found[leaf] = Mount(leaf.name, f"N{unit + 1}", _LOWEST_LEAF + number)
        for number, node in enumerate(node for node in hardware.nodes if node.unit == unit):
            rack, slot = divmod(number, _NODES_A_RACK)
            apart = Mount(node.name, f"R{unit + 1}-{rack + 1}", 1 + slot * _NODE_UNITS)
            found[node] = apart if shape.layout.startswith("rail") else Mount(node.name, f"N{unit + 1}", 1 + number)
    return found


def plan(cluster: Cluster) -> str:
    """Write the cabling table of the GPUs' NICs, with their racks."""
    places = {device: f"{mount.rack},{mount.position}" for device, mount in mounts(cluster).items()}
    rows = (
        f"{node.name},{hca.name},{hca.gpu},{port.far.device.name},{port.far.name},{places[node]},{places[port.far.device]}"
        for node in cluster.hardware.nodes
        for hca in node.hcas
        for port in (hca.ports if hca.gpu is not None else ())
    )
    return "\n".join(("node,hca,gpu_index,switch,port,node_rack,node_position,switch_rack,switch_position", *rows, ""))


def _rack_dark(spot: Spot, *, of_leaf: bool) -> Fault:
    places = mounts(spot.cluster)
    rack = places[spot.leaf if of_leaf else spot.node].rack
    for device in (device for device, mount in places.items() if mount.rack == rack):
        spot.cluster.power(device, False)
    held = spot.leaf.name if of_leaf else spot.node.name
    return Fault(f"Cutting the power of rack {rack}, which holds {held}.", ({"rack": rack},))


RACK_SCENARIOS = {
    "rack-dark": Scenario("node_down", partial(_rack_dark, of_leaf=False), ("rail", "rail_only"), racked=True),
    "leaf-rack-dark": Scenario("leaf_down", partial(_rack_dark, of_leaf=True), racked=True),
}
