"""node_down: a node has lost every link to the fabric, on leaves that are alive.

Nodes that go down together are one finding. Under a job that is an outage, and pages until their links are back.
Idle nodes that go down together, or one after another, are being rebooted.
"""

import bisect
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from raild.counters.links import FALLS_INTERVALS
from raild.detect.evidence import dark_nodes, pods, recovery, scope, victims
from raild.detect.evidence.dark_nodes import Dark, fitted_links
from raild.detect.evidence.witnesses import witnesses_of
from raild.detect.registry import RACK_DARK, RETURNING, Class, Fold, Spec
from raild.detect.relations import Case
from raild.detect.rules.reachability import unreachable_id
from raild.detect.snapshot import Snapshot
from raild.detect.verdict import Verdict, fault, healthy, unknown
from raild.formats.wording import count, hosts
from raild.model.fabric import ends_of
from raild.model.finding import Action, Finding, Impact, Severity, Where, finding_id
from raild.model.grouping import grouped
from raild.model.kinds import Kind, Need
from raild.model.names import natural
from raild.model.observation import nic


def _behind_dead_leaves(effect: Case, cause: Case) -> bool:
    """All its leaves are dead. A node that is silent while its neighbours answer keeps its own finding."""
    snapshot, witnesses = effect.snapshot, witnesses_of(effect.snapshot)
    if effect.links.isdisjoint(cause.links) or (SILENT in effect.finding.traits and effect.finding.id in snapshot.open):
        return False
    silent = all(map(witnesses.silent, effect.finding.impact.nodes))
    others_run = any(map(witnesses.answering, cause.finding.impact.nodes))
    if silent and others_run and cause.finding.reason != RETURNING:
        return False
    return all(link.switch in effect.dead_switches for link in effect.links)


KIND = Spec(
    alert="A node has lost every link to the fabric.",
    remedies={
        "off": Action.CHECK_POWER,
        "off_or_cut": Action.CHECK_POWER,
        "no_link": Action.CHECK_DEVICE,
        "rebooting": Action.WAIT,
        RACK_DARK: Action.CHECK_POWER,
    },
    classes=Class.DEAD | Class.OUTAGE | Class.ALWAYS_UNFIT,
    needs=Need.PORT_STATE | Need.PORT_LLDP | Need.NIC_STATE,
    uses=Need.SWITCHES | Need.JOBS,
    folds_into=[Fold(_behind_dead_leaves, Kind.LEAF_DOWN)],
).declare(Kind.NODE_DOWN)
"""
- A GPU node has had no link up for {HOLD:s}, and its leaves are alive.
- If {WAVE} nodes, or all of a unit or a rack, go down at once, and a job is or was on any, they are one critical
  finding. Nodes that answer and nodes that are off get one each.
- An idle node is info for {REBOOT_INTERVALS:s}. Idle nodes are one finding if {WAVE} went down within
  {TOGETHER_INTERVALS:s}, or {WAVE - 1} others restarted within {REBOOT_INTERVALS:s}.
- Where raild reads neither end of its links, a silent node is down only if its job shows it. The job has stopped with
  ACK timeouts on a rail that has no dead link, or stalled within {dark_nodes.SUDDEN_INTERVALS:s} of the silence; or all
  its nodes fell silent, and the scheduler dropped it within {dark_nodes.SCHEDULER_SECONDS} s.
- A node that has never been seen with a link is down if its job is cut. It is also down if it is silent, no switch has
  a port up that could be its own, and its job has lost every node or been quiet since raild started.
"""

# This is longer than it takes to find a dead leaf, and for the rest of a rack to follow.
HOLD = 2.5
# This many nodes make a wave: down within TOGETHER_INTERVALS of each other, or restarted within REBOOT_INTERVALS.
WAVE, TOGETHER_INTERVALS, REBOOT_INTERVALS = 3, 12, FALLS_INTERVALS
# Nodes that fail at one moment were last seen within this many intervals of each other, even if a poll is lost.
AT_ONCE_INTERVALS = 2.5
# These traits say that the node itself is at fault, and that raild cannot tell it from its one leaf's cables.
SILENT, UNPOLLED = "silent", "unpolled"

_WAVE_ID = finding_id(KIND, "", "several")


def _id(name: str) -> str:
    return finding_id(KIND, name)


def detect(snapshot: Snapshot) -> Iterator[Verdict]:
    witnesses, finder = witnesses_of(snapshot), dark_nodes.Finder(snapshot)
    before = {found.id: found for found in snapshot.open_of(KIND)}
    told = {name: found for found in before.values() if found.id != _WAVE_ID for name in found.impact.nodes}
    names = dark_nodes.suspects(snapshot) | {name for found in before.values() for name in found.impact.nodes}
    down = {name for name in names if not any(map(witnesses.link_up, fitted_links(snapshot, name)))}
    dark = {case.name: case for case in map(finder.dark, sorted(down, key=natural)) if case}
    free = {name: case for name, case in dark.items() if name not in told}
    # This maps the id of each finding but the wave to its nodes.
    groups = {found.id: list(found.impact.nodes) for found in before.values() if found.id != _WAVE_ID}
    for id, own in _outages(snapshot, dark, list(free.values())):
        groups.setdefault(id, []).extend(free.pop(case.name).name for case in own)
    wave = _rebooting_nodes(snapshot, dark, [case for case in free.values() if case.witnesses])
    for case in wave:
        del free[case.name]
    groups |= {_id(name): [name] for name, case in free.items() if case.proven}
    for id, own_names in groups.items():
        yield from _group_verdicts(snapshot, finder, id, own_names, dark=dark, down=down)
    if wave:
        yield fault(_wave_finding(snapshot, wave), max(case.as_of for case in wave), HOLD, _explains(snapshot, wave))
    elif found := before.get(_WAVE_ID):
        # Those that stay down have findings of their own by the end of this hold.
        unseen = (n for n in down.intersection(found.impact.nodes) if n not in dark or not dark[n].proven)
        lost_sight = any(fitted_links(snapshot, name) for name in unseen)
        yield unknown(_WAVE_ID) if lost_sight else healthy(_WAVE_ID, snapshot.now, HOLD + 1)


def _group_verdicts(
    snapshot: Snapshot,
    finder: dark_nodes.Finder,
    id: str,
    names: list[str],
    *,
    dark: Mapping[str, Dark],
    down: set[str],
) -> Iterator[Verdict]:
    witnesses, before = witnesses_of(snapshot), snapshot.open.get(id)
    absent = before is not None and recovery.ABSENT in before.traits
    names = [name for name in names if absent or name in dark or fitted_links(snapshot, name)]
    cases = [dark[name] for name in names if name in dark]
    links = [link for name in names for link in fitted_links(snapshot, name)]
    # A node that cannot be read is back if its job is.
    working = {
        name
        for name in down.intersection(names)
        if not (name in dark and dark[name].witnesses) and finder.goes_on(snapshot.placement.at_nodes([name]).jobs)
    }
    off = [name for name in names if name in down and name not in working]
    lagging, short = _lagging(snapshot, before, [name for name in names if name not in down])
    waiting = bool(lagging or short) and recovery.under_way(snapshot, links)
    explains = _explains(snapshot, cases)
    if any(case.proven for case in cases):
        left = sorted({*off, *lagging, *short}, key=natural)
        alone = id == _id(names[0])
        finding = _node_finding(snapshot, cases[0]) if alone else _outage_finding(snapshot, id, left, cases)
        finding = witnesses.unless_shut(finding, links) if links else finding
        yield fault(finding, max(case.as_of for case in cases if case.proven), HOLD, explains)
    elif off or (waiting and not before):
        yield unknown(id, explains)
    elif before and waiting:
        left = sorted({*lagging, *short}, key=natural)
        summary = f"{before.where.node or 'a group of nodes'} is back, but some of its links are still down"
        finding = recovery.returning(before, summary, f"a GPU has no link on {hosts(left)}")
        yield fault(replace(finding, impact=_impact(snapshot, names, -math.inf, before)), snapshot.now)
    elif names:
        as_of = snapshot.readings.as_of(ends_of(links))
        yield healthy(id, snapshot.now if working else as_of, recovery.HANDOVER_HOLD if lagging or short else 0)


def _lagging(snapshot: Snapshot, before: Finding | None, names: list[str]) -> tuple[list[str], list[str]]:
    """Of a page's nodes that are back, return those with a GPU whose link is still down, and was never seen."""
    if not (victims.paged(before) and names):
        return [], []
    dead = {found.where.switch for found in victims.pages(snapshot, Kind.LEAF_DOWN)}
    links = (link for name in names for link in fitted_links(snapshot, name) if link.switch not in dead)
    lagging = [link.lower.device for link in recovery.still_cut(snapshot, links)]
    return lagging, recovery.unwired(snapshot, names) if recovery.ABSENT in before.traits else []


def _explains(snapshot: Snapshot, cases: Sequence[Dark]) -> tuple[str, ...]:
    targets = witnesses_of(snapshot).targets
    every_node = (finding_id(Kind.TARGET_UNREACHABLE, "node"),) if len(cases) > 1 else ()
    return (*(unreachable_id(target) for case in cases for target in targets[case.name]), *every_node)


def _count_near(times: Sequence[float], time: float, reach: float) -> int:
    """Count the sorted times that are within `reach` of this one."""
    return bisect.bisect_right(times, time + reach) - bisect.bisect_left(times, time - reach)


def _unit(snapshot: Snapshot, name: str) -> str:
    return (node.unit or "") if (node := snapshot.fabric.nodes.get(name)) else ""


def _outages(snapshot: Snapshot, dark: Mapping[str, Dark], new: list[Dark]) -> Iterator[tuple[str, list[Dark]]]:
    """Yield the nodes that join each group that pages. Nodes that are off and nodes that answer are kept apart."""
    unseen = scope.jobs_unseen(snapshot) if new else ""
    hurt = {case.name for case in new if case.proven and (unseen or _in_use(snapshot, case))}
    wave = snapshot.open.get(_WAVE_ID)
    # Idle nodes that are off for a known reason are no part of a crash.
    excused = snapshot.drained.union(wave.impact.nodes if wave else ()) - hurt
    at_once, together = AT_ONCE_INTERVALS * snapshot.interval, TOGETHER_INTERVALS * snapshot.interval
    taken = set(snapshot.open)
    for running in (False, True):
        left = [case for case in new if case.name not in excused and _running(snapshot, case) is running]
        singles = []
        for page in victims.pages(snapshot, KIND) if left else ():
            own = [case for case in map(dark.get, page.impact.nodes) if case and _running(snapshot, case) is running]
            times = sorted(case.since for case in own if math.isfinite(case.since))
            if page.where.node:
                singles += times
                continue
            units = {_unit(snapshot, case.name) for case in own}
            reach = {c.name: together if c.name in hurt and _unit(snapshot, c.name) in units else at_once for c in left}
            yield page.id, [case for case in left if _count_near(times, case.since, reach[case.name])]
            left = [case for case in left if not _count_near(times, case.since, reach[case.name])]
        times = sorted(case.since for case in left if case.name in hurt)
        crowd = [case for case in left if _count_near(times, case.since, at_once)]
        earlier = _count_near(sorted(singles), times[0], together) if times else 0
        for group in _outage_groups(snapshot, crowd, earlier):
            ids = (finding_id(KIND, min(_unit(snapshot, c.name) for c in group), str(n)) for n in itertools.count())
            if not hurt.isdisjoint(case.name for case in group):
                taken.add(id := next(id for id in ids if id not in taken))
                yield id, group


def _in_use(snapshot: Snapshot, case: Dark) -> bool:
    return bool(_impact(snapshot, [case.name], case.since, None).jobs or _was_busy(snapshot, case.name))


def _was_busy(snapshot: Snapshot, name: str) -> str:
    return scope.was_busy(snapshot, fitted_links(snapshot, name), KIND)


def _outage_groups(snapshot: Snapshot, crowd: list[Dark], earlier: int) -> Iterator[list[Dark]]:
    """A whole unit that fails has a cause of its own, which one node elsewhere does not share. `earlier` have paged."""
    if not crowd:
        return
    by_unit = grouped((_unit(snapshot, case.name), case) for case in crowd)
    sizes = Counter(node.unit for node in snapshot.fabric.gpu_nodes if node.unit)
    if any(len(own) == sizes[unit] > 1 for unit, own in by_unit.items()):
        yield [case for own in by_unit.values() if len(own) > 1 for case in own]
    elif len(crowd) + earlier >= WAVE or _fill_a_rack(snapshot, {case.name for case in crowd}):
        yield crowd


def _fill_a_rack(snapshot: Snapshot, names: set[str]) -> bool:
    fabric = snapshot.fabric
    racks = (fabric.racks[mount.rack] for mount in fabric.mounts_of(names))
    return len(names) > 1 and any(
        names == {n for n in rack if n in fabric.nodes and fabric.links_of(n)} for rack in racks
    )


def _rebooting_nodes(snapshot: Snapshot, dark: Mapping[str, Dark], new: list[Dark]) -> list[Dark]:
    idle = [] if scope.jobs_unseen(snapshot) else [case for case in new if not _in_use(snapshot, case)]
    if not idle:
        return []
    witnesses, wave = witnesses_of(snapshot), snapshot.open.get(_WAVE_ID)
    members = set(wave.impact.nodes if wave else ())
    times = sorted(case.since for case in dark.values() if case.witnesses)
    names = (node.name for node in snapshot.fabric.gpu_nodes)
    restarted = sum(witnesses.rebooted(n, REBOOT_INTERVALS) or witnesses.booting(n, REBOOT_INTERVALS) for n in names)
    reach = TOGETHER_INTERVALS * snapshot.interval
    together = {case.name for case in idle if _count_near(times, case.since, reach) >= WAVE}
    return [case for case in idle if case.name in together or restarted >= (1 if case.name in members else WAVE - 1)]


def _running(snapshot: Snapshot, case: Dark) -> bool:
    """The node has answered since its links fell, and has missed a poll or two at most."""
    reading, missed = snapshot.readings.links.get(case.name), AT_ONCE_INTERVALS + 1
    if reading is None or snapshot.now - reading.received > missed * snapshot.interval:
        return False
    return not any(reading.states.get(link.lower) for link in fitted_links(snapshot, case.name))


def _traits(snapshot: Snapshot, cases: Sequence[Dark], before: Finding | None) -> tuple[str, ...]:
    # A node that boots answers before its links are up, which does not change what struck it.
    if victims.paged(before):
        return before.traits
    absent = (recovery.ABSENT,) if any(not fitted_links(snapshot, case.name) for case in cases) else ()
    if any(_running(snapshot, case) for case in cases):
        return absent
    # One node that is dark on several leaves is at fault itself. Many may have been shut out by the switches.
    alone = len(cases) == 1 and len(cases[0].witnesses) > 1
    silent = alone or any(witnesses_of(snapshot).silent(case.name) for case in cases)
    return (SILENT if silent else UNPOLLED, *absent)


def _overdue(snapshot: Snapshot, case: Dark) -> bool:
    """The node has been down for longer than a reboot takes."""
    return snapshot.now - case.since > REBOOT_INTERVALS * snapshot.interval


def _impact(snapshot: Snapshot, names: Sequence[str], since: float, before: Finding | None) -> Impact:
    since = snapshot.now if victims.paged(before) else since
    return victims.hit(snapshot, lambda placement: placement.at_nodes(names), since, before)


def _node_finding(snapshot: Snapshot, case: Dark) -> Finding:
    name, before, witnesses = case.name, snapshot.open.get(_id(case.name)), witnesses_of(snapshot)
    impact, traits = _impact(snapshot, [name], case.since, before), _traits(snapshot, [case], before)
    links = count(len(snapshot.fabric.links_of(name)), "link")
    evidence = [case.sign or f"none of its {links} is up, as seen from {hosts(case.witnesses)}"]
    reason = "no_link" if witnesses.answering(name) else "off_or_cut" if UNPOLLED in traits else "off"
    if reason == "no_link":
        summary = f"{name} answers, but has lost every link to the fabric"
        action = f"If {name} is not booting, check its RDMA driver with `rdma link`, and its kernel log."
    elif reason == "off_or_cut":
        summary, action = f"{name} is down, or cut off from its leaf", f"Check the power and the cables of {name}."
    else:
        summary, action = f"{name} is down", f"Check the power and console of {name}."
        evidence += [f"{name} itself does not answer"] if witnesses.silent(name) else []
    severity = Severity.WARNING
    unseen = "" if impact.jobs else scope.jobs_unseen(snapshot) or _was_busy(snapshot, name)
    evidence += [unseen] if unseen else []
    if impact.jobs or unseen or victims.paged(before):
        severity = Severity.CRITICAL
        action += pods.after_node_loss(snapshot, name)
    elif not snapshot.targets_of("jobs"):
        evidence.append("raild has no job source, so it cannot tell whether a job was on it")
    elif not _overdue(snapshot, case):
        severity = Severity.INFO
        evidence.append("no job is on it, and it may be rebooting")
    where = scope.where_device(snapshot.fabric, name) if name in snapshot.fabric.nodes else Where(node=name)
    return Finding(
        _id(name), KIND, severity, summary, where, tuple(evidence), action, impact, traits=traits, reason=reason
    )


def _outage_finding(snapshot: Snapshot, id: str, names: list[str], cases: list[Dark]) -> Finding:
    before = snapshot.open.get(id)
    impact = _impact(snapshot, names, max(case.since for case in cases), before)
    traits = _traits(snapshot, cases, before)
    reason = "off" if SILENT in traits else "off_or_cut" if UNPOLLED in traits else "no_link"
    if reason == "off":
        summary, action = "several nodes are down", "Check the power of their racks."
    elif reason == "off_or_cut":
        summary = "several nodes are down, or cut off from their leaves"
        action = "Check the power of their racks, and their leaves and cables."
    else:
        summary = "several nodes answer, but have lost every link to the fabric"
        action = "Look for what they share: their leaves' power and port settings, or a change to their RDMA driver."
    signs = [*dict.fromkeys(case.sign for case in cases), "" if impact.jobs else scope.jobs_unseen(snapshot)]
    return Finding(
        id,
        KIND,
        Severity.CRITICAL,
        summary,
        Where(),
        (f"{count(len(cases), 'node')} with no link up: {hosts(case.name for case in cases)}", *filter(None, signs)),
        f"{action} To restart a job elsewhere, {pods.keep_off(snapshot, names)}.",
        impact,
        traits=traits,
        reason=reason,
        # An end with no name stands for all of a node's links.
        members=tuple(nic(name, "") for name in names),
    )


def _wave_finding(snapshot: Snapshot, wave: list[Dark]) -> Finding:
    names = tuple(case.name for case in wave)
    overdue = any(_overdue(snapshot, case) for case in wave if case.name not in snapshot.drained)
    return Finding(
        id=_WAVE_ID,
        kind=KIND,
        severity=Severity.WARNING if overdue else Severity.INFO,
        summary="several nodes are down or rebooting",
        where=Where(),
        evidence=(f"{count(len(wave), 'node')} with no link up: {hosts(names)}",),
        action="If they are being rebooted, wait. If not, check the power of their racks.",
        impact=Impact(names),
        traits=_traits(snapshot, wave, None),
        reason="off" if overdue else "rebooting",
    )
