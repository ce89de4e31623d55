"""leaf_down: a leaf carries nothing, on the word of the NICs and spines at the far ends of its links.

A leaf's own silence proves nothing, since that may be its management port; and its answering proves little,
since its CPU can be alive while every port is dark. So links are the evidence, and one live link refutes it.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from raild.detect.sight import unreachable_id
from raild.detect.snapshot import Snapshot
from raild.detect.verdict import Verdict, fault, healthy, unknown
from raild.formats.wording import count, hosts
from raild.model import signals
from raild.model.fabric import Link, Switch
from raild.model.finding import Finding, Severity, Where, finding_id
from raild.model.inventory import Role
from raild.model.observation import Endpoint, Target

# A device is overdue this many intervals after it was last read: sooner than its own poll times out.
OVERDUE_INTERVALS = 1.35


class _Side(NamedTuple):
    """A leaf's links to NICs or to spines, as their far ends see them."""

    up: list[Endpoint]
    down: list[Endpoint]
    # Most of the links that worked when the leaf last spoke are down, and none is up.
    lost: bool
    # The leaf itself, if it is not overdue, sees one of them up.
    denied: bool


def detect(snapshot: Snapshot) -> Iterator[Verdict]:
    polled: defaultdict[str, list[Target]] = defaultdict(list)
    for target in snapshot.targets:
        polled[target.name].append(target)
    for leaf in snapshot.fabric.leaves:
        yield _judge(snapshot, leaf, polled)


def leaf_id(leaf: Switch) -> str:
    return finding_id("leaf_down", leaf.name)


def _judge(snapshot: Snapshot, leaf: Switch, polled: dict[str, list[Target]]) -> Verdict:
    nics = _side(snapshot, [(link.upper, link.lower) for link in leaf.downlinks], polled)
    spines = _side(snapshot, [(link.lower, link.upper) for link in leaf.uplinks], polled)
    answering = _current(snapshot, leaf.name)
    silent = not answering and any(snapshot.targets[t].last_attempt is not None for t in polled[leaf.name])
    witnesses = {end.device for end in nics.down + spines.down}
    explains = tuple(map(unreachable_id, polled[leaf.name]))

    if nics.up or spines.up:
        dead = False
    elif nics.lost and spines.lost:
        dead = True
    else:
        # With one side only, a node that has lost all its links is more likely rebooting than a witness.
        credible = spines.lost or silent or any(_has_other_link(snapshot, end.device) for end in nics.down)
        enough = len(witnesses) + (silent or answering) >= 2
        dead = (nics.lost or spines.lost) and credible and enough and not (nics.denied or spines.denied)
    if dead:
        finding = _finding(snapshot, leaf, nics, spines, silent, answering)
        return fault(finding, _latest(snapshot, witnesses), explains=explains)

    # Live uplinks are not enough while running nodes still have no link to the leaf, as during its boot.
    stranded = nics.lost and any(_has_other_link(snapshot, end.device) for end in nics.down)
    alive = {end.device for end in nics.up}
    if not stranded:
        alive |= {end.device for end in spines.up}
        if (nics.denied and not nics.lost) or (spines.denied and not spines.lost):
            alive.add(leaf.name)
    return healthy(leaf_id(leaf), _latest(snapshot, alive)) if alive else unknown(leaf_id(leaf), explains)


def _side(
    snapshot: Snapshot, links: list[tuple[Endpoint | None, Endpoint | None]], polled: dict[str, list[Target]]
) -> _Side:
    watched = [(own, far) for own, far in links if far and polled[far.device]]
    up = [far for _, far in watched if _state(snapshot, far) == 1]
    down = [far for _, far in watched if _state(snapshot, far) == 0]
    # Cables that were dead already, and nodes that were off, have no vote.
    voters = {far for own, far in watched if _last_state(snapshot, own) != 0} or {far for _, far in watched}
    heard = voters.intersection(down)
    lost = not up and bool(heard) and 2 * len(heard) >= len(voters)
    return _Side(up, down, lost, any(_state(snapshot, own) == 1 for own, _ in links))


def _current(snapshot: Snapshot, device: str) -> bool:
    reading = snapshot.readings.last.get(device)
    return reading is not None and snapshot.now - reading.received <= OVERDUE_INTERVALS * snapshot.interval


def _last_state(snapshot: Snapshot, end: Endpoint | None) -> int | None:
    reading = snapshot.readings.last.get(end.device) if end else None
    return reading.value(end, signals.UP) if end and reading else None


def _state(snapshot: Snapshot, end: Endpoint | None) -> int | None:
    return _last_state(snapshot, end) if end and _current(snapshot, end.device) else None


def _latest(snapshot: Snapshot, devices: set[str]) -> float:
    return max(snapshot.readings.last[device].time for device in devices)


def _has_other_link(snapshot: Snapshot, node: str) -> bool:
    nics = (nic for nic in snapshot.fabric.nodes[node].nics if nic.role is Role.COMPUTE)
    return any(_state(snapshot, link.lower) == 1 for nic in nics for link in nic.links)


def _has_second_path(snapshot: Snapshot, lost: Link) -> bool:
    """Whether the GPUs behind a lost link still have a wire to another leaf."""
    nic = snapshot.fabric.nic_of(lost)
    siblings = (n for n in snapshot.fabric.nodes[nic.node].nics if n is nic or set(n.gpus) & set(nic.gpus))
    return any(link.switch != lost.switch and snapshot.readings.link_up(link) for n in siblings for link in n.links)


def _finding(snapshot: Snapshot, leaf: Switch, nics: _Side, spines: _Side, silent: bool, answering: bool) -> Finding:
    impact = snapshot.placement.impact(map(snapshot.fabric.nic_of, leaf.downlinks))
    # The links of a node that is off say nothing about redundancy.
    running = [link for link in leaf.downlinks if _has_other_link(snapshot, link.lower.device)] or leaf.downlinks
    redundant = all(_has_second_path(snapshot, link) for link in running)
    nodes = count(len(impact.nodes), "node")
    name = leaf.name if leaf.rail is None else f"{leaf.name} (rail {leaf.rail})"
    evidence = [
        f"{len(side.down)} of {count(total, what)} down, as seen from {hosts(end.device for end in side.down)}"
        for side, total, what in (
            (nics, len(leaf.downlinks), "NIC link"),
            (spines, len(leaf.uplinks), "uplink"),
        )
        if side.down
    ]
    if silent:
        evidence.append(f"{leaf.name} itself does not answer")
    elif answering and not (nics.denied or spines.denied):
        evidence.append(f"{leaf.name} itself answers, and has none of these links up")
    action = f"Check the power and console of {leaf.name}. "
    if redundant:
        summary = f"{name} is down: {nodes} left on one leaf of two, at half bandwidth"
        action += "Jobs go on over the other leaf, which now has no backup."
    else:
        links = "links to it" if leaf.rail is None else f"rail-{leaf.rail} link"
        summary = f"{name} is down: {nodes} lost {'its' if len(impact.nodes) == 1 else 'their'} {links}"
        action += "Jobs that use it hang or fail until it is back; "
        action += f"to restart one elsewhere, exclude {hosts(impact.nodes, 2000)}."
    return Finding(
        leaf_id(leaf),
        "leaf_down",
        Severity.WARNING if redundant else Severity.CRITICAL,
        summary,
        Where(switch=leaf.name, rail=leaf.rail, unit=leaf.unit),
        tuple(evidence),
        action,
        impact,
    )
