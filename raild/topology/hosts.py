"""Each node's hcas and where their wires go. The cabling table supplies what discovery has not."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from raild.model.fabric import Basis, Link
from raild.model.inventory import CablingRow, Declarations, Hca, NicPort, NodeInventory
from raild.model.names import natural
from raild.model.observation import Endpoint, nic_port
from raild.model.signals import Scope
from raild.topology.identity import Directory
from raild.topology.memory import Cable, Memory


@dataclass
class Host:
    inventory: NodeInventory
    # By the NIC port at their lower end.
    links: dict[Endpoint, Link]
    # From the cabling table, by hca.
    declared_gpus: dict[str, set[int]] = field(default_factory=dict)


def gather(declared: Declarations, memory: Memory, cables: tuple[Cable, ...], directory: Directory) -> list[Host]:
    observed: defaultdict[str, dict[Endpoint, Link]] = defaultdict(dict)
    for wire, port in cables:
        if wire.scope is Scope.NIC_PORT:
            observed[wire.device][wire] = Link(wire, port)
    rows: defaultdict[str, list[CablingRow]] = defaultdict(list)
    for row in declared.cabling:
        rows[directory.name(row.node)].append(row)
    taken = {end for cable in cables for end in cable}
    hosts = []
    for name in sorted(directory.nodes or _likely_gpu_nodes(observed), key=natural):
        inventory = memory.inventories.get(name)
        if isinstance(inventory, NodeInventory):
            host = Host(inventory, observed[name])
            _add_rows(host, rows[name], directory, taken)
        elif rows[name]:
            # Switches know this node's interfaces and the table knows its hcas; only the port joins the two.
            host = Host(NodeInventory(name, ()), {})
            seen = [link.upper for link in observed[name].values() if link.upper]
            _add_rows(
                host,
                [_with_port(row, rows[name], seen, directory) for row in rows[name]],
                directory,
                taken - set(seen),
            )
        else:
            hcas = tuple(Hca(wire.name, (NicPort(wire.nic_port),)) for wire in observed[name])
            host = Host(NodeInventory(name, hcas), observed[name])
        for hca in host.inventory.hcas:
            for wire in (nic_port(name, hca.name, port.name) for port in hca.ports if port.seen_up):
                host.links.setdefault(wire, Link(wire, None))
        hosts.append(host)
    return hosts


def _likely_gpu_nodes(observed: dict[str, dict[Endpoint, Link]]) -> list[str]:
    """With only switches to go by, a host with far fewer cables than most is taken for a service host."""
    usual = max(Counter(map(len, observed.values())).items(), key=lambda item: item[0] * item[1], default=(0, 0))
    return [name for name, links in observed.items() if 2 * len(links) >= usual[0]]


def _with_port(row: CablingRow, rows: list[CablingRow], seen: list[Endpoint], directory: Directory) -> CablingRow:
    ports = [end.name for end in seen if end.device == directory.name(row.switch)]
    hcas = {other.hca for other in rows if other.switch == row.switch}
    return replace(row, port=ports[0]) if not row.port and len(ports) == len(hcas) == 1 else row


def _add_rows(host: Host, rows: list[CablingRow], directory: Directory, taken: set[Endpoint]) -> None:
    node = host.inventory.name
    hcas = {hca.name: hca for hca in host.inventory.hcas}
    # A table may name an hca by its network interface.
    names = {name.lower(): hca.name for hca in hcas.values() for name in (hca.name, *(p.name for p in hca.ports))}
    planned: defaultdict[str, dict[Endpoint, None]] = defaultdict(dict)
    for row in rows:
        name = names.get(row.hca.lower(), row.hca)
        planned[name][directory.switch_port(row.switch, row.port)] = None
        if row.gpu_index is not None:
            host.declared_gpus.setdefault(name, set()).add(row.gpu_index)
    for name, ends in planned.items():
        hca = hcas.setdefault(name, Hca(name, tuple(NicPort(str(i + 1)) for i in range(len(ends)))))
        wires = [nic_port(node, name, port.name) for port in hca.ports]
        reached = {host.links[wire].switch for wire in wires if wire in host.links}
        free = [wire for wire in wires if wire not in host.links]
        # A port that LLDP shows to go elsewhere is not this cable's, whatever the table says.
        wanted = sorted((end for end in ends if end not in taken), key=lambda end: end.device in reached)
        for wire, end in zip(free, wanted, strict=False):
            host.links[wire] = Link(wire, end, Basis.DECLARED)
    host.inventory = replace(host.inventory, hcas=tuple(hcas.values()))
