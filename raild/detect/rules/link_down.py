"""link_down: a cable that was up carries nothing, while the devices at its ends run.

Each wire is judged by itself, since a bond stays up on one member. Several at one device are one finding.
"""

import math
from collections import Counter
from collections.abc import Iterator

from raild.detect.evidence import redundancy, scope, victims
from raild.detect.evidence.pods import keep_off
from raild.detect.evidence.witnesses import Witnesses, witnesses_of
from raild.detect.registry import Class, Fold, Spec
from raild.detect.relations import beside, diverted, rerouted, to_dead_switches, within
from raild.detect.snapshot import Snapshot
from raild.detect.verdict import Verdict, fault, healthy, unknown
from raild.formats.wording import count, hosts
from raild.model import signals
from raild.model.fabric import Link, ends_of
from raild.model.finding import Action, Finding, Severity, finding_id
from raild.model.grouping import grouped
from raild.model.kinds import Kind, Need

KIND = Spec(
    alert="A link that was up is down.",
    remedies={"down": Action.RESEAT, "several": Action.CHECK_DEVICE, "ends_disagree": Action.CHECK_DEVICE},
    classes=Class.OUTAGE | Class.LOSSY | Class.ALWAYS_UNFIT,
    needs=Need.PORT_STATE | Need.PORT_LLDP | Need.NIC_STATE,
    uses=Need.JOBS,
    folds_into=[Fold(within, Class.DEAD, Kind.LEAF_ISOLATED), Fold(to_dead_switches, Kind.LEAF_DOWN, Kind.SPINE_DOWN)],
    explains=[Fold(beside, Kind.CONGESTION), Fold(diverted, Class.LOAD), Fold(rerouted, Class.LOAD)],
).declare(Kind.LINK_DOWN)
"""
- It opens after {BOTH_ENDS_HOLD:s} if both ends say that the link is down, and after {ONE_END_HOLD:s} if one does. It
  does not open within {witnesses.BOOT_INTERVALS:s} of a boot.
- If only the switch says so, and a port with no known cable has just come up, it waits {MOVED_HOLD:s} for LLDP to show
  a move.
- If the ends disagree, it waits {DISPUTED_HOLD:s}, and is only a warning.
- The link of an unidentified InfiniBand adapter waits {NAMELESS_HOLD:s}, since its host may be rebooting.
- {MANY_AT_SWITCH} links of a switch, or {MANY_AT_NODE} of a node, are one finding.
- It ends after {CLEAR_HOLD:s} up, or {FLAPPING_CLEAR_HOLD:s} if the link has fallen before.
"""

# If only one end reports the fall, the device at the other may be about to prove dead.
BOTH_ENDS_HOLD, ONE_END_HOLD = 1.5, 2.5
# Where the ends disagree the cable has probably been moved, which the discoveries that follow will show.
DISPUTED_HOLD = 15.0
# If only the switch reports it, and a port with no known cable has just come up, LLDP may show that it was moved.
MOVED_HOLD = 7.0
# An adapter whose host is unknown has no other link to show that the host is not just rebooting.
NAMELESS_HOLD = 60.0
CLEAR_HOLD = 1.5
# A link that keeps falling must stay up for longer, or it would page at each fall.
FLAPPING_CLEAR_HOLD = 12.0
MANY_AT_SWITCH, MANY_AT_NODE = 4, 2
# These traits say that the link's ends disagree, and that some GPU has no other link.
DISPUTED, CUT = "disputed", "cut"

# A side is a device, with True for its links upward and False for those downward.
_Side = tuple[str, bool]


def _side_id(device: str, upward: bool) -> str:
    return finding_id(KIND, device, "upward" if upward else "downward")


def detect(snapshot: Snapshot) -> Iterator[Verdict]:
    witnesses, readings = witnesses_of(snapshot), snapshot.readings
    down = []
    for link in scope.to_judge(snapshot, KIND, readings.down()):
        id, up = scope.link_id(KIND, link), witnesses.link_up(link)
        was_disputed = id in snapshot.open and DISPUTED in snapshot.open[id].traits
        if up:
            flapping = len(witnesses.falls(link)) > 1
            yield healthy(id, readings.as_of(link.ends), FLAPPING_CLEAR_HOLD if flapping else CLEAR_HOLD)
        elif up is None or not _to_blame(snapshot, witnesses, link):
            yield unknown(id)
        elif witnesses.disputed(link) and _has_finding(snapshot, link) and not was_disputed:
            # It is coming back, and one end has yet to say so.
            yield unknown(id)
        elif id in snapshot.open or witnesses.disputed(link):
            yield _verdict(snapshot, witnesses, [link])
        else:
            down.append(link)
    sides, alone = _by_side(snapshot, down)
    yield from (_verdict(snapshot, witnesses, links, side) for side, links in sides.items())
    yield from (_verdict(snapshot, witnesses, [link]) for link in alone)
    for finding in snapshot.open_of(KIND):
        for side in ((finding.where.device, True), (finding.where.device, False)):
            unanswered = _side_id(*side) == finding.id and side not in sides
            if unanswered and (own := scope.links_of(snapshot.fabric, finding)):
                seen = all(witnesses.link_up(link) or _has_other_cause(snapshot, witnesses, link) for link in own)
                seen = seen and any(map(witnesses.link_up, _side_links(snapshot, side)))
                yield healthy(finding.id, readings.as_of(ends_of(own)), CLEAR_HOLD) if seen else unknown(finding.id)


def _has_finding(snapshot: Snapshot, link: Link) -> bool:
    return scope.link_id(KIND, link) in snapshot.open or _open_side(snapshot, link) is not None


def _open_side(snapshot: Snapshot, link: Link) -> _Side | None:
    for side in ((link.switch or "", False), (link.lower.device, True)):
        if (found := snapshot.open.get(_side_id(*side))) and link.lower in found.members:
            return side
    return None


def _host_unknown(snapshot: Snapshot, link: Link) -> bool:
    return not link.is_uplink and snapshot.fabric.nic_of(link).rail is None


def _has_other_cause(snapshot: Snapshot, witnesses: Witnesses, link: Link) -> bool:
    """The link is down for a reason that has a finding of its own."""
    if link.missing or link.is_uplink or _host_unknown(snapshot, link):
        return link.missing
    states = set(map(witnesses.link_up, witnesses.node_links(link.lower.device)))
    return True not in states and witnesses.link_up(link) is False


def _to_blame(snapshot: Snapshot, witnesses: Witnesses, link: Link) -> bool:
    """A link is not to blame if it was never fitted, or while a device at its ends is off, booting or unheard."""
    devices = [end.device for end in link.ends]
    if link.missing or any(map(witnesses.untried, devices)):
        return False
    if _has_finding(snapshot, link):
        return not _has_other_cause(snapshot, witnesses, link)
    booting = any(map(witnesses.booting, devices))
    return not booting and (link.is_uplink or _host_unknown(snapshot, link) or witnesses.stranded(link))


def _side_links(snapshot: Snapshot, side: _Side) -> tuple[Link, ...]:
    device, upward = side
    switch = snapshot.fabric.switches.get(device)
    return snapshot.fabric.links_up_from.get(device, ()) if upward else switch.downlinks if switch else ()


def _by_side(snapshot: Snapshot, down: list[Link]) -> tuple[dict[_Side | None, list[Link]], list[Link]]:
    """Return the groups of links that fell at one device, and the rest. A switch takes its links before a node does."""
    witnesses, sides = witnesses_of(snapshot), grouped((_open_side(snapshot, link), link) for link in down)
    down = sides.pop(None, [])
    below = Counter(link.lower.device for link in down if link.is_uplink)
    for upward in (False, True):
        sizes = Counter(link.lower.device if upward else link.switch or "" for link in down)
        working = {name for name in sizes if any(map(witnesses.link_up, _side_links(snapshot, (name, upward))))}
        left = []
        for link in down:
            name = link.lower.device if upward else link.switch or ""
            many = MANY_AT_NODE if upward and not link.is_uplink else MANY_AT_SWITCH
            crowded = sizes[name] >= (many if name in working else 2)
            if name and crowded and (upward or sizes[name] > below[link.lower.device]):
                sides[name, upward].append(link)
            else:
                left.append(link)
        down = left
    return sides, down


def _used_by_pod(snapshot: Snapshot, link: Link) -> bool:
    """Kubernetes does not say which NICs of a shared node a pod has, but one that it was sending on shows it."""
    nic = snapshot.fabric.nic_of(link)
    sending = snapshot.loads.rate(nic, signals.ACK_TIMEOUTS) or victims.sending(snapshot, nic)
    return bool(sending and snapshot.placement.sharing(nic.node))


def _may_have_moved(snapshot: Snapshot, witnesses: Witnesses, links: list[Link]) -> bool:
    """Tell whether their nodes are not read, and as many ports with no link on the map have come up since."""
    if any(link.is_uplink or witnesses.answering(link.lower.device) for link in links):
        return False
    fell = witnesses.last_up(*ends_of(links)) - snapshot.interval
    return sum(since > fell for since in witnesses.unmapped_since()) >= len(links) and math.isfinite(fell)


def _verdict(snapshot: Snapshot, witnesses: Witnesses, links: list[Link], side: _Side | None = None) -> Verdict:
    fabric, first = snapshot.fabric, links[0]
    id = _side_id(*side) if side else scope.link_id(KIND, first)
    disputed = witnesses.disputed(first)
    before = snapshot.open.get(id)
    others = redundancy.paths(snapshot, (link for link in links if not link.is_uplink), before)
    paths = others.second
    cut = [link for link, path in paths.items() if path is False]
    # Neither the death of its job nor losing sight of a second path is a reason to end the page.
    paged = victims.paged(before) and not all(paths.values())
    impact = scope.victims_of(snapshot, links, before) if cut or paged else scope.impact(snapshot, links)
    unseen = ""
    if cut and not impact.jobs and not _host_unknown(snapshot, first):
        unseen = scope.jobs_unseen(snapshot) or scope.was_busy(snapshot, cut, KIND)
    in_use = any(_used_by_pod(snapshot, link) for link in cut)
    hurting = paged or in_use or bool(unseen or scope.victims_of(snapshot, cut, None).jobs)
    heard = witnesses.seen_down_by(links)
    evidence = [f"seen down by {hosts(heard)}"]
    action = "Reseat or replace the cable and its transceivers."
    if side and len(links) > 1:
        what = "uplinks" if side[1] and first.is_uplink else "links"
        summary = f"several {what} of {side[0]} are down"
        ports = hosts(end.name for end in ends_of(links) if end.device == side[0])
        evidence.insert(0, f"{len(links)} of {count(len(_side_links(snapshot, side)), 'link')} down: {ports}")
        shared = "a trunk or breakout cable, a line card" if side[0] in fabric.switches else "a card, a twin-port cable"
        action = f"Look for what they share: {shared}, or a change of settings on {side[0]}."
    else:
        summary = f"{scope.describe(fabric, first)} is down"
    restart = ""
    if disputed:
        evidence.append("its other end says that it is up")
        action = "If the cable was moved, correct the cabling table or turn on LLDP. If not, it works one way only."
    elif cut:
        restart = f"; to restart one, {keep_off(snapshot, (link.lower.device for link in cut))}."
        action += f" Jobs that use it hang or fail{restart}"
    elif first.is_uplink:
        action += " Until then, the traffic that crosses it has fewer paths."
    elif all(paths.values()):
        evidence.append("the same GPUs have another link that is up, so they go on with less bandwidth")
    evidence += others.evidence
    if unseen or (hurting and impact.jobs and victims.all_ended(snapshot, impact.jobs)):
        evidence.append(unseen or "the jobs that it hit have ended")
    finding = Finding(
        id=id,
        kind=KIND,
        severity=Severity.CRITICAL if hurting and not disputed else Severity.WARNING,
        summary=summary,
        where=scope.where_device(fabric, side[0]) if side else scope.where_link(fabric, first),
        evidence=tuple(evidence),
        action=action,
        impact=impact,
        traits=(DISPUTED,) if disputed else (CUT,) if cut else others.traits,
        members=tuple(link.lower for link in links) if side else (),
        reason="ends_disagree" if disputed else "several" if len(links) > 1 else "down",
        restart=restart,
    )
    both = all(witnesses.says_up(end) is False for end in ends_of(links))
    hold = DISPUTED_HOLD if disputed else BOTH_ENDS_HOLD if both else ONE_END_HOLD
    hold = MOVED_HOLD if hold == ONE_END_HOLD and _may_have_moved(snapshot, witnesses, links) else hold
    hold = NAMELESS_HOLD if all(_host_unknown(snapshot, link) for link in links) else hold
    return fault(witnesses.unless_shut(finding, links), snapshot.readings.as_of(ends_of(links)), hold)
