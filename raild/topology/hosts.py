"""Collect each node's hcas and where their wires go. The cabling table supplies what discovery has not."""

from collections import defaultdict
from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace

from raild.model.fabric import Basis, Link
from raild.model.grouping import grouped
from raild.model.inventory import CablingRow, Declarations, Hca, NicPort, NodeInventory
from raild.model.names import natural
from raild.model.observation import Endpoint, nic_port
from raild.model.signals import Scope
from raild.topology import exported, islands, service_hosts
from raild.topology.identity import Directory
from raild.topology.memory import Cable, KnownTopology
from raild.topology.subnets import Surveyed


@dataclass
class Host:
    inventory: NodeInventory
    # The key is the NIC port at the link's lower end.
    links: dict[Endpoint, Link]
    basis: Basis = Basis.OBSERVED
    # The cabling table gives these for each hca.
    declared_gpus: dict[str, set[int]] = field(default_factory=dict)
    # A service host is on the fabric, but is not a GPU node.
    service: bool = False
    unidentified: str = ""
    # These hcas are cabled to a storage fabric.
    storage_hcas: frozenset[str] = frozenset()


def gather(
    declared: Declarations,
    memory: KnownTopology,
    cables: Mapping[Cable, int | None],
    *,
    surveyed: Surveyed,
    directory: Directory,
    planes: Mapping[str, str],
) -> list[Host]:
    """`cables` has the speed of each, where that is known. `planes` is by switch."""
    observed: defaultdict[str, dict[Endpoint, Link]] = defaultdict(dict)
    for (wire, port), speed in cables.items():
        if wire.scope is Scope.NIC_PORT:
            observed[wire.device][wire] = Link(wire, port, speed_bps=speed)
    rows = grouped((directory.name(row.node), row) for row in declared.cabling)
    taken = {end for cable in cables for end in cable}
    announced = {name: links.values() for name, links in observed.items() if name not in surveyed.hcas}
    on_subnets = {name: observed[name].values() for name in surveyed.hcas}
    island_of = islands.of_switches(cables) if on_subnets else {}
    storage = islands.for_storage(on_subnets, island_of) - planes.keys()
    compute = {name: [link for link in links if link.switch not in storage] for name, links in on_subnets.items()}
    service = service_hosts.find(compute, surveyed.unidentified) | {n for n, links in compute.items() if not links}
    service -= directory.nodes
    hosts, names = [], directory.nodes or announced.keys() - service_hosts.find(announced)
    for name in sorted({*names, *surveyed.hcas}, key=natural):
        inventory = memory.inventories.get(name)
        if name in surveyed.hcas and not (isinstance(inventory, NodeInventory) and inventory.hcas):
            inventory = NodeInventory(name, surveyed.hcas[name])
        elif name in surveyed.hcas and isinstance(inventory, NodeInventory) and inventory.exported:
            inventory = exported.with_surveyed(inventory, surveyed.hcas[name])
        if isinstance(inventory, NodeInventory):
            host = Host(inventory, observed[name], service=name in service)
            host.unidentified = surveyed.unidentified.get(name, "")
            host.storage_hcas = frozenset(wire.name for wire, link in host.links.items() if link.switch in storage)
            _add_rows(host, _in_hosts_terms(host, rows[name], directory), directory, taken)
        elif rows[name]:
            # Switches know this node's interfaces and the table knows its hcas; only the port joins the two.
            host = Host(NodeInventory(name, ()), {}, Basis.DECLARED)
            seen = [link.upper for link in observed[name].values() if link.upper]
            placed = [_with_port(row, rows[name], seen, directory) for row in rows[name]]
            _add_rows(host, placed, directory, taken, set(seen))
        else:
            hcas = tuple(Hca(wire.name, (NicPort(wire.nic_port),)) for wire in observed[name])
            host = Host(NodeInventory(name, hcas), observed[name], Basis.ASSUMED)
        # A survey that has none of the switches in a node's rows is of another of its fabrics.
        tabled = (directory.name(row.switch) for row in rows[name])
        in_sight = name in surveyed.hcas and any(switch in directory.surveyed_switches for switch in tabled)
        wires = ((nic_port(name, hca.name, p.name), p.seen_up) for hca in host.inventory.hcas for p in hca.ports)
        for wire, seen_up in wires:
            link = host.links.get(wire)
            if link is None and seen_up:
                host.links[wire] = Link(wire, None)
            elif link and link.basis is Basis.DECLARED and not seen_up:
                missing = in_sight or link.switch in directory.surveyed_switches
                host.links[wire] = replace(link, missing=missing)
        hosts.append(host)
    return hosts


def _with_port(row: CablingRow, rows: list[CablingRow], seen: list[Endpoint], directory: Directory) -> CablingRow:
    ports = [end.name for end in seen if end.device == directory.name(row.switch)]
    hcas = {other.hca for other in rows if other.switch == row.switch}
    return replace(row, port=ports[0]) if not row.port and len(ports) == len(hcas) == 1 else row


def _in_hosts_terms(host: Host, rows: list[CablingRow], directory: Directory) -> list[CablingRow]:
    """A table may name an hca by its interface, or say mlx5_0 where the description says HCA-1."""
    hcas = host.inventory.hcas
    names = {name.lower(): hca.name for hca in hcas for name in (hca.name, *(port.name for port in hca.ports))}
    if host.inventory.exported and not any(port.name.isdigit() for hca in hcas for port in hca.ports):
        names = exported.interfaces_tabled(rows, host.links.values(), names, directory) | names
    elif rows and not any(hca.pci for hca in hcas) and not any(row.hca.lower() in names for row in rows):
        reached = {link.switch: link.lower.name for link in host.links.values()}
        here = [row for row in rows if directory.name(row.switch) in directory.surveyed_switches]
        theirs = sorted({row.hca.lower() for row in here}, key=natural)
        if len(theirs) == len(hcas):
            names = dict(zip(theirs, sorted((hca.name for hca in hcas), key=natural), strict=True))
        elif len(reached) == len(hcas):
            names = {r.hca.lower(): reached[switch] for r in here if (switch := directory.name(r.switch)) in reached}
        else:
            ends = {link.upper: link.lower.name for link in host.links.values()}
            names = {r.hca.lower(): ends[e] for r in here if (e := directory.switch_port(r.switch, r.port)) in ends}
    return [replace(row, hca=names.get(row.hca.lower(), row.hca)) for row in rows]


def _add_rows(
    host: Host, rows: list[CablingRow], directory: Directory, taken: set[Endpoint], own: Container[Endpoint] = ()
) -> None:
    if not rows:
        return
    node = host.inventory.name
    hcas = {hca.name: hca for hca in host.inventory.hcas}
    spellings = {name.lower(): name for name in (*(row.hca for row in reversed(rows)), *hcas)}
    planned: defaultdict[str, dict[Endpoint, str]] = defaultdict(dict)
    for row in sorted(rows, key=lambda row: natural(row.nic_port)):
        name = spellings[row.hca.lower()]
        planned[name][directory.switch_port(row.switch, row.port)] = row.nic_port
        if row.gpu_index is not None:
            host.declared_gpus.setdefault(name, set()).add(row.gpu_index)
    for name, ends in planned.items():
        ports = tuple(NicPort(given or str(i + 1)) for i, given in enumerate(ends.values()))
        wires = [nic_port(node, name, port.name) for port in hcas.setdefault(name, Hca(name, ports)).ports]
        reached = {host.links[wire].switch for wire in wires if wire in host.links}
        free = [wire for wire in wires if wire not in host.links]
        # A port that discovery shows to go elsewhere is not this cable's, whatever the table says.
        wanted = sorted((end for end in ends if end not in taken or end in own), key=lambda end: end.device in reached)
        for wire, end in zip(free, wanted, strict=False):
            host.links[wire] = Link(wire, end, Basis.DECLARED)
    host.inventory = replace(host.inventory, hcas=tuple(hcas.values()))
