"""Join the NICs that exporters list to those that the switches see, by name.

Where the names do not meet, the switches' view of the node stands, as if raild did not read it. That loses the NICs'
counters, but a guess could put one NIC's state on another's cable.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from raild.model.fabric import Link
from raild.model.inventory import CablingRow, Declarations, Hca, Inventory, NodeInventory
from raild.model.names import HostNames, natural
from raild.topology.identity import Directory
from raild.topology.memory import KnownTopology


def _numbered(hca: Hca) -> bool:
    return all(port.name.isdigit() for port in hca.ports)


def only_interfaces(node: NodeInventory) -> bool:
    """Tell whether nothing but the names of its interfaces shows which NICs are the two ports of one card."""
    return node.exported and not any(hca.pci or _numbered(hca) for hca in node.hcas)


def joinable(declared: Declarations, memory: KnownTopology) -> KnownTopology:
    """LLDP knows a NIC by its interface, so leave out the nodes that name none and that nothing else can join."""
    if declared.subnets or not declared.switches:
        return memory
    tabled = HostNames((row.node, row.node.lower()) for row in declared.cabling)

    def lost(found: Inventory) -> bool:
        nameless = isinstance(found, NodeInventory) and found.exported and all(map(_numbered, found.hcas))
        return nameless and not tabled.find(found.name)

    return replace(memory, inventories={name: found for name, found in memory.inventories.items() if not lost(found)})


def hca_described(node: NodeInventory | None, described: str) -> str:
    """Return the hca that the second part of a node description stands for.

    The openibd script writes HCA-N on the Nth RDMA device as the shell lists them. Where mlx5_10 may come before or
    after mlx5_2, that says too little.
    """
    if not (node and node.exported and node.hcas):
        return described
    names = sorted(hca.name for hca in node.hcas)
    number = int(match[1]) if (match := re.fullmatch(r"HCA-([0-9]{1,3})", described)) else 0
    if not 0 < number <= len(names) or names != sorted(names, key=natural):
        return described
    # A gap in the devices' own numbers is one that the exporter leaves out, and that the script counted.
    whole = all(name.endswith(f"_{position}") for position, name in enumerate(names))
    return names[number - 1] if whole else described


def with_surveyed(node: NodeInventory, surveyed: Sequence[Hca]) -> NodeInventory:
    """Give the node's hcas their GUIDs. If the subnet has others, they may be its own under other names."""
    found = {hca.name: hca for hca in surveyed}
    strangers = [hca for hca in surveyed if all(hca.name != own.name for own in node.hcas)]
    own = (
        replace(hca, guid=found[hca.name].guid, link_layer="InfiniBand") if hca.name in found else hca
        for hca in node.hcas
        if hca.name in found or not (strangers and _numbered(hca))
    )
    return replace(node, hcas=(*own, *strangers))


def interfaces_tabled(
    rows: Sequence[CablingRow], links: Iterable[Link], known: Mapping[str, str], directory: Directory
) -> dict[str, str]:
    """Map a cabling table's hcas to the NICs that are known only by interface: by that, or by where LLDP sees them."""
    links, names = list(links), {}
    for row in rows:
        end = directory.switch_port(row.switch, row.port)
        there = [link.lower.name for link in links if link.switch == end.device]
        exact = [link.lower.name for link in links if link.upper == end]
        alone = len(there) == sum(directory.name(other.switch) == end.device for other in rows) == 1
        if name := known.get(row.nic_port.lower()) or next(iter(exact or (there if alone else ())), None):
            names[row.hca.lower()] = name
    return names
