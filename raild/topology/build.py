"""Put the steps together: cables, hosts, rails, tiers and units."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain

from raild.formats.infiniband import descriptions
from raild.model.fabric import Fabric, Link, Node, Switch
from raild.model.inventory import Declarations, SwitchInventory
from raild.topology import cables, exported, hosts, nvlink, rails, subnets, tiers, units
from raild.topology.identity import Directory
from raild.topology.memory import Cable, KnownTopology


def build(declared: Declarations, memory: KnownTopology, *, settled: bool) -> tuple[Fabric, KnownTopology]:
    """Until `settled`, some devices have not been heard, and a unit's name may not be its final one."""
    by_guid = descriptions.switch_names(memory.surveys, declared.subnets)
    port_counts = subnets.port_counts(memory, by_guid)
    declared, gaps = subnets.without_labels(declared, port_counts)
    known, memory = memory, exported.joinable(declared, memory)
    directory = Directory(declared, memory.inventories, by_guid.values())
    traced = cables.trace(memory, directory)
    surveyed = subnets.resolve(declared, memory, by_guid, directory)
    speeds = dict.fromkeys(traced) | surveyed.speeds
    subnet_of = {g: s for s in declared.subnets if s.name in memory.surveys for g in memory.surveys[s.name].switches}
    planes = {by_guid[guid]: subnet.plane for guid, subnet in subnet_of.items() if subnet.plane is not None}
    gathered = hosts.gather(declared, memory, speeds, surveyed=surveyed, directory=directory, planes=planes)
    nodes = rails.assign(gathered, declared.roles, planes)
    domains = {directory.name(node): domain for node, domain in declared.nvlink_domains.items()}
    nodes = [nvlink.place(node, memory.inventories, domains.get(node.name)) for node in nodes]
    switches = tiers.arrange((*declared.switches, *by_guid.values()), nodes, speeds)
    for guid, name in by_guid.items():
        ports = tuple(map(str, range(1, port_counts[name] + 1)))
        switches[name] = replace(
            switches[name], guid=guid, subnet=subnet_of[guid].name, plane=planes.get(name), ports=ports
        )
    for name, inventory in memory.inventories.items():
        if isinstance(inventory, SwitchInventory) and name in switches:
            switches[name] = replace(switches[name], ports=tuple(p.name for p in inventory.ports if not p.management))
    configured = {directory.name(leaf): unit for leaf, unit in declared.units.items()}
    names = units.name_units(nodes, switches, configured, memory.unit_names)
    fabric = replace(assemble(list(map(surveyed.with_lids, nodes)), switches, speeds, names), gaps=tuple(gaps))
    tabled = (*(row.mounts for row in declared.cabling), *(cable.mounts for cable in declared.plan))
    fabric = fabric.with_mounts(chain(declared.mounts, *tabled))
    return fabric, replace(known, cables=traced, unit_names=names if settled else memory.unit_names)


def assemble(
    nodes: list[Node], switches: Mapping[str, Switch], speeds: Mapping[Cable, int | None], unit_names: Mapping[str, str]
) -> Fabric:
    """Give each device its unit, and keep the cables that are neither a node's nor uplinks as other links."""
    placed = {link.upper for node in nodes for nic in node.nics for link in nic.links}
    placed |= {link.upper for switch in switches.values() for link in switch.uplinks}
    return Fabric(
        {node.name: replace(node, unit=units.unit_of(node, unit_names)) for node in nodes},
        {name: replace(switch, unit=unit_names.get(name)) for name, switch in switches.items()},
        units.layout(nodes, switches),
        tuple(Link(*cable, speed_bps=speed) for cable, speed in speeds.items() if placed.isdisjoint(cable)),
    )
