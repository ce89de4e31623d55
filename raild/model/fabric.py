"""The fabric is raild's map of the nodes, their NICs, the switches and the links between them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from raild.model.grouping import grouped
from raild.model.inventory import NvlinkReach, PcieLink, Role
from raild.model.names import HostNames
from raild.model.observation import Endpoint, nic
from raild.model.racks import Mount
from raild.model.signals import Scope


class Basis(StrEnum):
    """This says how raild came by a fact."""

    OBSERVED = "observed"
    DECLARED = "declared"
    ASSUMED = "assumed"
    UNKNOWN = "unknown"


class Tier(StrEnum):
    LEAF = "leaf"
    SPINE = "spine"
    CORE = "core"
    # The switch is not on the compute fabric, or is not known to be.
    OTHER = "other"


class Layout(StrEnum):
    RAIL = "rail"
    RAIL_ONLY = "rail_only"
    TOP_OF_RACK = "top_of_rack"
    DUAL_LEAF = "dual_leaf"
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class Link:
    """A link is a cable that is expected to be up. Its lower end is the one nearer the GPUs."""

    lower: Endpoint
    # This is None for a NIC port whose switch is unknown. A cabling table may leave the port's name empty.
    upper: Endpoint | None
    basis: Basis = Basis.OBSERVED
    # Only a survey of an InfiniBand subnet gives this.
    speed_bps: int | None = field(default=None, compare=False)
    # It is in the cabling table, but a survey that would have shown it did not.
    missing: bool = field(default=False, compare=False)

    @property
    def switch(self) -> str | None:
        return self.upper.device if self.upper else None

    @property
    def port(self) -> str | None:
        return (self.upper.name or None) if self.upper else None

    @property
    def ends(self) -> tuple[Endpoint, ...]:
        return (self.lower, self.upper) if self.upper else (self.lower,)

    @property
    def is_uplink(self) -> bool:
        return self.lower.scope is Scope.SWITCH_PORT

    def opposite(self, end: Endpoint) -> Endpoint | None:
        return self.upper if end == self.lower else self.lower


@dataclass(frozen=True)
class Nic:
    node: str
    hca: str
    role: Role
    role_basis: Basis
    # This is the PCI address of the card's first function, which the two hcas of a dual-port card share.
    card: str
    links: tuple[Link, ...] = ()
    gpus: tuple[int, ...] = ()
    rail: int | None = None
    rail_basis: Basis | None = None
    bond_mode: str = ""
    guid: str = ""
    addresses: tuple[str, ...] = ()
    gids: tuple[str, ...] = ()
    plane: str | None = None
    # These are in GPU order, or empty if they are unknown.
    gpu_distances: tuple[int, ...] = field(default=(), compare=False)
    # These are from the last survey of its InfiniBand subnet.
    lids: tuple[int, ...] = field(default=(), compare=False)
    # Its own link comes first. They are known only if the node itself was read.
    pcie: tuple[PcieLink, ...] = field(default=(), compare=False)

    @cached_property
    def endpoint(self) -> Endpoint:
        return nic(self.node, self.hca)


@dataclass(frozen=True)
class Node:
    name: str
    nics: tuple[Nic, ...]
    gpu_count: int
    unit: str | None = None
    # Its list of NICs is assumed if only the switches' LLDP shows them.
    basis: Basis = Basis.OBSERVED
    # If an InfiniBand adapter stands in for its unknown host, this says why the host is unknown.
    unidentified: str = ""
    # These IP addresses include the management ones.
    addresses: tuple[str, ...] = ()
    # It shares this NVLink domain, such as a rack, with other nodes. It has none if NVLink ends at the server.
    nvlink_domain: str | None = None
    nvlink: NvlinkReach | None = None
    # These are PCI addresses or nvidia-smi's labels, in GPU order. They are known only if the node itself was read.
    gpu_labels: tuple[str, ...] = field(default=(), compare=False)
    # These are the N of each /dev/nvidiaN in GPU order, or empty if they are not known.
    gpu_minors: tuple[int, ...] = field(default=(), compare=False)


@dataclass(frozen=True)
class Switch:
    name: str
    tier: Tier
    rail: int | None = None
    unit: str | None = None
    # A leaf's downlinks go to compute NICs, and those of other switches to the tier below.
    downlinks: tuple[Link, ...] = ()
    uplinks: tuple[Link, ...] = ()
    # The partner takes the other port of this leaf's dual-port NICs.
    partner: str | None = None
    # These ports are known to be able to carry the fabric's traffic. This is None if the switch was never read.
    ports: tuple[str, ...] | None = None
    # Only an InfiniBand switch has these.
    guid: str = ""
    subnet: str = ""
    plane: str | None = None


class Rail(NamedTuple):
    rail: int
    unit: str | None
    plane: str | None = None


@dataclass(frozen=True, eq=False)
class Fabric:
    nodes: Mapping[str, Node] = field(default_factory=dict)
    switches: Mapping[str, Switch] = field(default_factory=dict)
    layout: Layout = Layout.UNKNOWN
    # These cables are neither a node's nor uplinks. They run within a tier, or to service switches and other hosts.
    other_links: tuple[Link, ...] = ()
    # These say what could not be read in the files that it was made from.
    gaps: tuple[str, ...] = ()
    # These switch ports may have a cable whose far end those files do not show.
    unseen_ports: frozenset[Endpoint] = frozenset()
    # A map that was saved from the daemon says whether each link of the compute fabric was up, where that was known.
    saved_states: Mapping[Link, bool | None] = field(default_factory=dict)
    # These are by device, for those whose rack the plan gives.
    mounts: Mapping[str, Mount] = field(default_factory=dict)

    @cached_property
    def racks(self) -> Mapping[str, list[str]]:
        """Return the devices of each rack."""
        return dict(grouped((mount.rack, name) for name, mount in self.mounts.items()))

    def mounts_of(self, devices: Iterable[str | None]) -> tuple[Mount, ...]:
        return tuple(self.mounts[name] for name in dict.fromkeys(devices) if name and name in self.mounts)

    def with_mounts(self, mounts: Iterable[Mount]) -> "Fabric":
        """Add those that are of devices on the map. Of several for one name, the last counts."""
        by_name = {mount.device.lower(): mount for mount in mounts}
        names = HostNames((name, name) for name in by_name)
        found = ((device, names.find(device)) for device in (*self.nodes, *self.switches))
        added = {device: replace(by_name[name], device=device) for device, name in found if name}
        return replace(self, mounts={**self.mounts, **added})

    @cached_property
    def node_names(self) -> HostNames:
        return HostNames((name, name) for name in self.nodes)

    @cached_property
    def device_names(self) -> HostNames:
        return HostNames((name, name) for name in (*self.nodes, *self.switches))

    @cached_property
    def gpu_nodes(self) -> tuple[Node, ...]:
        return tuple(node for node in self.nodes.values() if any(n.rail is not None for n in node.nics))

    @cached_property
    def nics(self) -> Mapping[tuple[str, str], Nic]:
        return {(n.node, n.hca): n for node in self.nodes.values() for n in node.nics}

    @cached_property
    def compute_nics(self) -> tuple[Nic, ...]:
        return tuple(n for n in self.nics.values() if n.role is Role.COMPUTE)

    @cached_property
    def leaves(self) -> tuple[Switch, ...]:
        return tuple(switch for switch in self.switches.values() if switch.tier is Tier.LEAF)

    @cached_property
    def rails(self) -> Mapping[Rail, tuple[Nic, ...]]:
        rails = grouped(
            (Rail(n.rail, self.nodes[n.node].unit, n.plane), n) for n in self.compute_nics if n.rail is not None
        )
        return {key: tuple(nics) for key, nics in rails.items()}

    @cached_property
    def links(self) -> tuple[Link, ...]:
        """Return every cable, on the compute fabric or not."""
        from_nics = (link for n in self.nics.values() for link in n.links)
        return (*from_nics, *(link for switch in self.switches.values() for link in switch.uplinks), *self.other_links)

    @cached_property
    def sideways(self) -> Mapping[str, list[tuple[Endpoint, Endpoint]]]:
        """Return, by switch, both ends of each cable to another switch that is not an uplink or a downlink."""
        cables = (link.ends for link in self.other_links if {link.lower.device, link.switch} <= self.switches.keys())
        return dict(grouped((own.device, (own, far)) for a, b in cables for own, far in ((a, b), (b, a))))

    @cached_property
    def links_up_from(self) -> Mapping[str, tuple[Link, ...]]:
        """Return the compute links of each node, and the uplinks of each switch."""
        links = {switch.name: switch.uplinks for switch in self.switches.values()}
        for node in self.nodes.values():
            links[node.name] = tuple(link for n in node.nics if n.role is Role.COMPUTE for link in n.links)
        return links

    @cached_property
    def link_at(self) -> Mapping[Endpoint, Link]:
        """Return the links of the compute fabric, by either end."""
        return {end: link for links in self.links_up_from.values() for link in links for end in link.ends if end.name}

    def links_of(self, device: str) -> tuple[Link, ...]:
        switch = self.switches.get(device)
        return (switch.downlinks if switch else ()) + self.links_up_from.get(device, ())

    def nic_of(self, link: Link) -> Nic:
        """Return the NIC at the lower end of a leaf's downlink."""
        return self.nics[link.lower.device, link.lower.name]

    def links_with(self, ends: Iterable[Endpoint]) -> Iterator[Link]:
        return filter(None, map(self.link_at.get, ends))

    def nics_with(self, ends: Iterable[Endpoint]) -> Iterator[Nic]:
        return filter(None, (self.nics.get((end.device, end.name)) for end in ends))


def ends_of(links: Iterable[Link]) -> Iterator[Endpoint]:
    return (end for link in links for end in link.ends)


def wires_of(nics: Iterable[Nic]) -> Iterator[Link]:
    return (link for nic in nics for link in nic.links)


def switches_of(nics: Iterable[Nic]) -> Iterator[str]:
    """Yield the switch of each wire, where it is known."""
    return (link.switch for link in wires_of(nics) if link.switch)
