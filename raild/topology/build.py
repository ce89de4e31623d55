"""Puts the steps together: cables, hosts, rails, tiers, units."""

from dataclasses import replace

from raild.model.fabric import Fabric, Tier
from raild.model.inventory import Declarations
from raild.topology import cables, hosts, rails, tiers, units
from raild.topology.identity import Directory
from raild.topology.memory import Memory


def build(declared: Declarations, memory: Memory, *, settled: bool) -> tuple[Fabric, Memory]:
    """Until `settled`, some devices have not been heard, and a unit's name may not be its final one."""
    directory = Directory(declared, memory.inventories)
    traced = cables.trace(memory, directory)
    nodes = rails.assign(hosts.gather(declared, memory, traced, directory), declared.roles)
    switches = tiers.arrange(declared.switches, nodes, traced)
    leaves = [switch for switch in switches.values() if switch.tier is Tier.LEAF]
    configured = {directory.name(leaf): unit for leaf, unit in declared.units.items()}
    names = units.name_units(leaves, configured, memory.unit_names)
    fabric = Fabric(
        {node.name: replace(node, unit=units.unit_of(node, names)) for node in nodes},
        {name: replace(switch, unit=names.get(name)) for name, switch in switches.items()},
        units.layout(nodes, switches),
    )
    return fabric, replace(memory, cables=traced, unit_names=names if settled else memory.unit_names)
