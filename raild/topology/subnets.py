"""Turn surveys into named cables, by finding the host and hca of each adapter."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from raild.formats.infiniband.descriptions import anonymity, described, host_and_hca
from raild.model.fabric import Node
from raild.model.inventory import Declarations, Hca, Inventory, NicPort, NodeInventory
from raild.model.names import HostNames
from raild.model.observation import Endpoint, nic_port, switch_port
from raild.model.port_labels import port_numbers, unclear
from raild.model.subnet import End, Member
from raild.topology import exported
from raild.topology.identity import Directory
from raild.topology.memory import Cable, KnownTopology

# The ids of unidentified findings derive from these words.
_SHARED = "a description that is not theirs alone"
_DISOWNED = "the name of a node that has no such adapter"


@dataclass
class Surveyed:
    speeds: dict[Cable, int | None] = field(default_factory=dict)
    # These are each host's hcas, as far as the subnet shows them.
    hcas: dict[str, tuple[Hca, ...]] = field(default_factory=dict)
    # This says why each of these hosts is known only by an adapter's GUID.
    unidentified: dict[str, str] = field(default_factory=dict)
    # The key is a host and its hca.
    lids: dict[tuple[str, str], tuple[int, ...]] = field(default_factory=dict)

    def with_lids(self, node: Node) -> Node:
        if not self.lids:
            return node
        return replace(node, nics=tuple(replace(n, lids=self.lids.get((n.node, n.hca), ())) for n in node.nics))


class _Adapter(NamedTuple):
    member: Member
    number: str
    description: str
    switch_port: Endpoint
    speed_bps: int | None


def port_counts(memory: KnownTopology, switches: Mapping[str, str]) -> dict[str, int]:
    """Map the name of each InfiniBand switch to its number of ports, or to 0 where that is not known."""
    members = (member for survey in memory.surveys.values() for member in survey.members.values())
    return {switches[member.guid]: member.port_count for member in members if member.guid in switches}


def without_labels(declared: Declarations, counts: Mapping[str, int]) -> tuple[Declarations, list[str]]:
    """Put numbers in place of the cabling table's port labels, and say which labels there or in the plan have none."""
    names = HostNames((name, name) for name in counts)
    ends = [(names.find(row.switch) or "", row.port) for row in declared.cabling] if counts else []
    tabled = port_numbers(ends, counts)
    if tabled:
        rows = (replace(row, port=tabled.get(end, row.port)) for row, end in zip(declared.cabling, ends, strict=True))
        declared = replace(declared, cabling=tuple(rows))
    planned = ((names.find(end.device) or "", end.port) for cable in declared.plan for end in (cable.one, cable.other))
    return declared, unclear(tabled, "the cabling table") + unclear(port_numbers(planned, counts), "the plan")


def resolve(
    declared: Declarations, memory: KnownTopology, switches: Mapping[str, str], directory: Directory
) -> Surveyed:
    surveyed = Surveyed()
    adapters: dict[End, _Adapter] = {}
    for subnet in (subnet for subnet in declared.subnets if subnet.name in memory.surveys):
        survey = memory.surveys[subnet.name]
        for one, other, speed in survey.wires:
            ends = [switch_port(switches[end.guid], str(end.port)) for end in (one, other) if end.guid in switches]
            if len(ends) == 2 and one.guid != other.guid:
                surveyed.speeds[min(ends), max(ends)] = speed
            elif len(ends) == 1:
                end = other if one.guid in switches else one
                member = survey.members[end.guid]
                adapters[end] = _Adapter(member, str(end.port), described(member, subnet.descriptions), ends[0], speed)
    found: defaultdict[tuple[str, str], list[_Adapter]] = defaultdict(list)
    for adapter, host, hca, reason in _identify(list(adapters.values()), declared, memory.inventories, directory):
        surveyed.speeds[nic_port(host, hca, adapter.number), adapter.switch_port] = adapter.speed_bps
        found[host, hca].append(adapter)
        if reason:
            surveyed.unidentified[host] = reason
    for (host, hca), ports in found.items():
        in_order = sorted(ports, key=lambda adapter: adapter.number)
        wires = tuple(NicPort(a.number, speed_bps=a.speed_bps, seen_up=True) for a in in_order)
        surveyed.lids[host, hca] = tuple(sorted({a.member.lid for a in ports} - {0}))
        guid = ports[0].member.node_guid or ports[0].member.guid
        surveyed.hcas[host] = (*surveyed.hcas.get(host, ()), Hca(hca, wires, guid=guid, link_layer="InfiniBand"))
    return surveyed


def _identify(
    adapters: list[_Adapter], declared: Declarations, inventories: Mapping[str, Inventory], directory: Directory
) -> Iterator[tuple[_Adapter, str, str, str]]:
    """Go by the GUID that a node reports, else by description, else by the cabling table's row for the switch port."""
    nodes = {name: inventory for name, inventory in inventories.items() if isinstance(inventory, NodeInventory)}
    owners = {
        guid: (name, hca.name)
        for name, node in nodes.items()
        for hca in node.hcas
        # The lower half of a GID is the GUID of its port.
        for guid in (hca.guid, *(gid.replace(":", "")[16:] for gid in hca.gids if hca.link_layer == "InfiniBand"))
        if guid
    }
    used: set[tuple[str, str, str]] = set()
    claims: dict[_Adapter, tuple[str, str]] = {}
    reasons: dict[_Adapter, str] = {}
    for adapter in adapters:
        if owner := owners.get(adapter.member.guid) or owners.get(adapter.member.node_guid):
            used.add((*owner, adapter.number))
            yield adapter, *owner, ""
        elif reason := anonymity(adapter.description):
            reasons[adapter] = reason
        else:
            host, hca = host_and_hca(adapter.description)
            host = directory.name(host)
            claims[adapter] = host, exported.hca_described(nodes.get(host), hca or "hca")
    uses = Counter((*claim, adapter.number) for adapter, claim in claims.items())
    # Hosts cloned from one image share a name, and there is no telling which adapters are whose.
    cloned = {host for (host, _, _), count in uses.items() if count > 1}
    for adapter, (host, hca) in claims.items():
        if host in cloned or (host, hca, adapter.number) in used:
            reasons[adapter] = _SHARED
        elif (node := nodes.get(host)) and node.hcas and not node.exported and all(hca != h.name for h in node.hcas):
            reasons[adapter] = _DISOWNED
        else:
            used.add((host, hca, adapter.number))
            yield adapter, host, hca, ""
    rows = {directory.switch_port(row.switch, row.port): row for row in declared.cabling if row.port}
    for adapter, reason in reasons.items():
        row = rows.get(adapter.switch_port)
        if row and (wire := (directory.name(row.node), row.hca, adapter.number)) not in used:
            used.add(wire)
            yield adapter, wire[0], wire[1], ""
        else:
            yield adapter, f"0x{adapter.member.node_guid or adapter.member.guid}", "hca", reason
