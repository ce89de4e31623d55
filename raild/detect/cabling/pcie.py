"""link_degraded, for PCIe: a link between a compute NIC and its CPU is narrower or slower than its peers.

A link's peers are those in the same place on other nodes, so a slot that limits every node alike is no fault. A link
that does all that its two ends can must also be behind the node's other NICs, or the node is only of an older kind.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from raild.detect.cabling.degraded import KIND
from raild.detect.cabling.wiring import Flaw, flaw
from raild.model.fabric import Fabric, Nic, Node
from raild.model.finding import Where, uncached_id
from raild.model.inventory import PcieLink, Role

_OWN, _BRIDGE = "pcie", "pcie_bridge"


class _Reading(NamedTuple):
    now: float
    most: float


class _Measure(NamedTuple):
    worse: str
    phrase: str
    of: Callable[[PcieLink], tuple[float | None, float | None]]

    def reading(self, link: PcieLink) -> _Reading | None:
        now, most = self.of(link)
        return _Reading(now, most or now) if now else None


_MEASURES = (
    _Measure("narrower", "x{:g}", lambda link: (link.width, link.max_width)),
    _Measure("slower", "{:g} GT/s", lambda link: (link.speed_gts, link.max_speed_gts)),
)


class _Seat(NamedTuple):
    """This is one link, with the NICs behind it. Level 0 is a NIC's own link."""

    link: PcieLink
    level: int
    nics: list[Nic]

    @property
    def subject(self) -> tuple[str, str, str]:
        return self.nics[0].node, self.nics[0].hca, _BRIDGE if self.level else _OWN

    @property
    def groups(self) -> tuple[Hashable, Hashable, Hashable]:
        """Return its slot, which nodes of one model share; its rail, for a card that has moved; and its node."""
        nic = self.nics[0]
        depth = self.level, len(nic.pcie)
        return ("slot", nic.card, depth), ("rail", nic.rail, depth), ("node", nic.node, depth)


def _seats(node: Node) -> list[_Seat]:
    """The functions of a card share its link, and the cards on a PCIe switch share the links above it."""
    seats: dict[str, _Seat] = {}
    for nic in (nic for nic in node.nics if nic.role is Role.COMPUTE):
        for level, link in enumerate(nic.pcie):
            seats.setdefault(link.address if level else nic.card, _Seat(link, level, [])).nics.append(nic)
    return list(seats.values())


def _better(own: _Reading, peers: Counter[_Reading]) -> float:
    """Return what the peers do, if at least half of them do better; else 0."""
    better = Counter({peer: count for peer, count in peers.items() if peer.now > own.now})
    return better.most_common(1)[0][0].now if better and 2 * better.total() >= peers.total() else 0


def _norm(own: _Reading, slot: Counter[_Reading], rail: Counter[_Reading], node: Counter[_Reading]) -> float | None:
    """Return what the link should do, 0 if it does so, or None if it has no peers. Each tally includes the link."""
    able = (Counter({peer: n for peer, n in tally.items() if peer.most >= own.most}) for tally in (slot, rail, node))
    itself = Counter([own])
    if own.now < own.most:
        peers = next(filter(None, (tally - itself for tally in able)), None)
        return None if peers is None else _better(own, peers)
    peers = slot - itself or rail - itself
    return _better(own, node - itself) and (_better(own, peers) if peers else None)


def judge(fabric: Fabric) -> tuple[list[Flaw], set[str]]:
    """Return the flaws, and the ids that cannot be judged."""
    seats = [seat for node in fabric.gpu_nodes for seat in _seats(node)]
    unread = (nic for nic in fabric.nics.values() if nic.role is Role.COMPUTE and not nic.pcie)
    unjudged = {uncached_id(KIND, nic.node, nic.hca, part) for nic in unread for part in (_OWN, _BRIDGE)}
    norms: defaultdict[int, dict[_Measure, float]] = defaultdict(dict)
    for measure in _MEASURES:
        readings = [measure.reading(seat.link) for seat in seats]
        tallies: defaultdict[Hashable, Counter[_Reading]] = defaultdict(Counter)
        for seat, reading in zip(seats, readings, strict=True):
            if reading:
                for group in seat.groups:
                    tallies[group][reading] += 1
        best = max((reading.now for reading in readings if reading), default=0)
        for index, (seat, own) in enumerate(zip(seats, readings, strict=True)):
            if own and own.now == own.most >= best:
                continue
            norm = own and _norm(own, *(tallies[group] for group in seat.groups))
            if norm is None:
                unjudged.add(uncached_id(KIND, *seat.subject))
            elif norm:
                norms[index][measure] = norm
    flaws: dict[Hashable, Flaw] = {}
    # Of several bridges above a NIC, the nearest that is at fault is named.
    for index in sorted(norms):
        flaws.setdefault(seats[index].subject, _flaw(fabric, seats[index], norms[index]))
    return list(flaws.values()), unjudged


def _evidence(link: PcieLink, norms: dict[_Measure, float]) -> Iterator[str]:
    for measure, norm in norms.items():
        now, most = measure.of(link)
        able = f"; its two ends can do {measure.phrase.format(most)}" if most else ""
        yield f"it runs at {measure.phrase.format(now)}, and its peers at {measure.phrase.format(norm)}{able}"


def _flaw(fabric: Fabric, seat: _Seat, norms: dict[_Measure, float]) -> Flaw:
    nic, link = seat.nics[0], seat.link
    hcas = f"{nic.node} {', '.join(other.hca for other in seat.nics)}"
    name = f"the PCIe link of the bridge {link.address}, above {hcas}," if seat.level else f"the PCIe link of {hcas}"
    if all(now == most for now, most in (measure.of(link) for measure in norms)):
        step = "compare its card, its slot and the BIOS's PCIe settings with those of its peers"
    else:
        step = f"power-cycle it; if that does not help, reseat the {'riser or board' if seat.level else 'card'}"
    return flaw(
        kind=KIND,
        subject=seat.subject,
        summary=f"{name} is {' and '.join(measure.worse for measure in norms)} than its peers",
        where=Where(nic.node, nic.hca, rail=nic.rail, unit=fabric.nodes[nic.node].unit),
        evidence=_evidence(link, norms),
        action=f"The cable is not at fault. Drain the node and {step}. lspci shows the link at {link.address}.",
        nics=seat.nics,
        reason="pcie",
    )
