"""Work out what one spine's tables say of each of its links. That holds until the tables or the fabric change."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

from raild.detect.snapshot import Snapshot, of_latest
from raild.model.fabric import Fabric, Link
from raild.model.routes import RouteTables
from raild.topology import virtual_rails
from raild.topology.virtual_rails import Rack, VirtualRail

# Tables last for twice the source's longest rest, and the source may fail for a short while. Both are in intervals.
MAX_AGE, MAX_SILENCE = 60, 3


class RailKey(NamedTuple):
    """These are the labels on the metrics of one rail toward one unit."""

    switch: str
    number: int
    vrf: str
    unit: str


@dataclass(eq=False)
class Way:
    """A way is one link in a rail, which leads down to a rack's NICs. The sets hold their addresses."""

    link: Link
    rack: Rack
    rail: VirtualRail
    session: bool | None
    # These are announced over this link. It is None if that cannot be told.
    heard: set[str] | None = None
    # The first are reached over another rail's link, and the second not at all, though the rack announces them.
    riding: set[str] = field(default_factory=set)
    dropped: set[str] = field(default_factory=set)
    # Its partner offers the first, and it did not get the second of those.
    offered: set[str] = field(default_factory=set)
    unleaked: set[str] = field(default_factory=set)
    # It has routes from these rails, which are not its partner.
    strangers: set[str] = field(default_factory=set)
    # Its own route is there, yet a leak is in use (displaced); or a leak waits beside its own route (standing by).
    displaced: bool = False
    standing_by: bool = False

    @property
    def key(self) -> RailKey:
        return RailKey(self.link.switch or "", self.rail.number, self.rail.vrf, self.rack.leaves[0].unit or "")


class Spine:
    def __init__(self, name: str, fabric: Fabric, tables: RouteTables) -> None:
        self.name = name
        racks = _racks(fabric).get(name, [])
        self._ports = virtual_rails.interfaces(racks, tables)
        self.vrf_of = {link: tables.vrf_of[port] for link, port in self._ports.items()}
        self.rails = virtual_rails.infer(racks, self.vrf_of, tables)
        sides = {vrf: rail.side for vrf, rail in self.rails.items()}
        self.racks = [virtual_rails.facing(rack, self.vrf_of, sides)[0] for rack in racks if self.rails]
        self.ways: dict[Link, Way] = {}
        # These links are in no rail, yet a rack's NICs are announced over them.
        self.strays: set[Link] = set()
        # Tenants' VRFs and planes can split the leaves too, but no address of theirs is announced by both.
        self.proven = False
        heard: defaultdict[str, set[str]] = defaultdict(set)
        for vrf_name, vrf in tables.vrfs.items() if self.rails else ():
            for host, ports in (vrf.paths or vrf.routes).items():
                for port in (port for port in ports if tables.vrf_of.get(port) == vrf_name):
                    heard[port].add(host)
        for rack in self.racks:
            self._add(rack, tables, {x: heard[self._ports.get(x, "")] for x in rack.links}, owners(fabric))

    def label(self, vrf: str) -> str:
        return f"virtual rail {self.rails[vrf].number} (VRF {vrf})" if vrf in self.rails else f"VRF {vrf}"

    def _add(self, rack: Rack, tables: RouteTables, heard: Mapping[Link, set[str]], nics: Mapping[str, object]) -> None:
        one, other = (
            {host for x in side if self.vrf_of.get(x) in self.rails for host in heard[x]} for side in rack.sides
        )
        # Where the nodes are not read, what both leaves announce is taken for the NICs.
        hosts = ((one | other) & nics.keys()) if nics else (one & other) if one and other else (one | other)
        self.proven |= bool(hosts & one & other)
        for link in (link for link in rack.links if link in self.vrf_of):
            if rail := self.rails.get(self.vrf_of[link]):
                vrf = tables.vrfs[rail.vrf]
                own = None if vrf.paths is None else heard[link] & hosts
                self.ways[link] = Way(link, rack, rail, vrf.sessions.get(self._ports[link]), own)
            elif heard[link] & hosts:
                self.strays.add(link)
        ports = {self._ports[link] for link in rack.links if link in self._ports}
        for way in filter(None, map(self.ways.get, rack.links)):
            partners = (link for link in rack.links if way.rail.partner and self.vrf_of.get(link) == way.rail.partner)
            offered = {host for link in partners for host in heard[link] & hosts}
            _trace_routes(way, tables, ports, hosts, offered)
            if way.riding and not (nics or (one and other)):
                # What one leaf alone announces may be its own loopback, which a working leak need not pass.
                way.dropped, way.unleaked = set(), set()


def _trace_routes(way: Way, tables: RouteTables, ports: set[str], hosts: set[str], offered: set[str]) -> None:
    name, vrf = way.rail.vrf, tables.vrfs[way.rail.vrf]

    @lru_cache
    def through(interfaces: frozenset[str] | None) -> set[str]:
        return {tables.vrf_of[port] for port in ports.intersection(interfaces or ())}

    way.offered = set() if vrf.paths is None else offered
    for host in hosts:
        used, known = through(vrf.routes.get(host)), through((vrf.paths or vrf.routes).get(host))
        if used - {name}:
            way.riding.add(host)
            way.displaced |= name in known
        elif host not in vrf.routes:
            way.dropped.add(host)
        if host in way.offered and way.rail.partner not in known:
            way.unleaked.add(host)
        way.strangers |= {source for source in known if source not in (name, way.rail.partner)}
        way.standing_by |= name in known and len(known) > 1


_racks = lru_cache(maxsize=1)(virtual_rails.racks)
_spines: WeakKeyDictionary[RouteTables, tuple[object, Spine]] = WeakKeyDictionary()


@lru_cache(maxsize=1)
def owners(fabric: Fabric) -> Mapping[str, list[Link]]:
    """Map each IPv4 address to the wires of the compute NICs that have it."""
    wires: dict[str, list[Link]] = {}
    for nic in fabric.compute_nics:
        for address in (address for address in nic.addresses if ":" not in address):
            wires.setdefault(address, []).extend(nic.links)
    return wires


@lru_cache(maxsize=1)
def _outline(fabric: Fabric) -> object:
    """Return the little that a Spine takes from the fabric, so that other changes do not rebuild it."""
    racks = ((rack.leaves[0].unit, rack.name, rack.sides) for own in _racks(fabric).values() for rack in own)
    return tuple(racks), frozenset(owners(fabric))


def in_sight(snapshot: Snapshot) -> Iterator[Spine]:
    """Yield the spines whose tables are fresh, with virtual rails or without."""
    for name, report in snapshot.routes.items():
        silent = snapshot.now - report.received > MAX_SILENCE * snapshot.interval
        lost = silent and snapshot.targets[report.target].failed
        if not lost and snapshot.now - report.time <= MAX_AGE * snapshot.interval:
            outline, (before, spine) = _outline(snapshot.fabric), _spines.get(report.tables, (None, None))
            if spine is None or before != outline:
                spine = Spine(name, snapshot.fabric, report.tables)
            _spines[report.tables] = outline, spine
            yield spine


@of_latest
def with_rails(snapshot: Snapshot) -> Mapping[str, Spine]:
    spines = {spine.name: spine for spine in in_sight(snapshot) if spine.rails}
    return spines if any(spine.proven for spine in spines.values()) else {}
