"""leaf_down: a leaf carries nothing, according to the NICs and spines at the far ends of its links.

A leaf's own silence proves nothing, since that may be its management port; and its answering proves little,
since its CPU can be alive while every port is dark. So links are the evidence.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from raild.detect.cabling.missing import leaf_missing_id
from raild.detect.evidence import recovery, redundancy, scope, victims
from raild.detect.evidence.pods import keep_off
from raild.detect.evidence.witnesses import TOGETHER_INTERVALS, Witnesses, witnesses_of
from raild.detect.registry import RACK_DARK, Class, Fold, Spec
from raild.detect.relations import beside, diverted
from raild.detect.rules.reachability import unreachable_id
from raild.detect.rules.spine_down import lost_side
from raild.detect.snapshot import Snapshot
from raild.detect.verdict import Verdict, fault, healthy, unknown
from raild.formats.wording import count, hosts
from raild.model.fabric import Layout, Link, Switch, ends_of
from raild.model.finding import Action, Finding, Impact, Severity, Where, finding_id
from raild.model.grouping import grouped
from raild.model.kinds import Kind, Need

KIND = Spec(
    alert="A leaf switch is down.",
    remedies={
        "dead": Action.CHECK_POWER,
        "ports_dark": Action.CHECK_DEVICE,
        "whole_unit": Action.CHECK_POWER,
        RACK_DARK: Action.CHECK_POWER,
    },
    classes=Class.DEAD | Class.LOSSY | Class.UNIT_UNFIT,
    needs=Need.PORT_STATE | Need.PORT_LLDP | Need.NIC_LLDP,
    uses=Need.NIC_STATE | Need.SWITCHES,
    explains=[Fold(beside, Class.LOAD), Fold(diverted, Class.LOAD)],
).declare(Kind.LEAF_DOWN)
"""
A leaf has two sides: its links to NICs, and its links to spines. A side is lost when the far ends see none of its links
up, and at least half of those that last worked down.

- The leaf is down at once if both sides are lost, whether or not it answers.
- If one side is lost and the other cannot be seen or does not exist, it takes two devices to say so, and the leaf must
  report no link up. The leaf's silence or its own report counts as one. A leaf that answers and has no uplinks is given
  {DARK_PORTS_HOLD:s}.
- If the uplinks are up, no NIC link is, and two of its nodes are running, it is down after {DARK_PORTS_HOLD:s}.
- If the leaf is silent or its uplinks are lost, a NIC link that is still up is outvoted by {OUTVOTE} that fell on
  running nodes.
- If the leaf is silent and raild reads nothing that is cabled to it, it is down if all its jobs stopped at that time,
  or while raild was stopped. Silence alone is `target_unreachable`.
- A node is running if another of its links has stayed up since before the fall, or for {witnesses.BOOT_INTERVALS:s}. A
  node with one leaf must go on answering for that long, or at all under a job. If only nodes report and none is
  running, the finding is `node_down`, unless the leaf fell silent with them.
- If all the leaves of a unit fall together, one pages and the others are info. Two leaves count as that only if they
  are a pair, or their nodes are silent too.
- Under a job it ends when the job's links are back. Otherwise it takes most NIC links and an uplink, or
  {witnesses.BOOT_INTERVALS:s} after the first link.
"""

# A link that is up may have been moved, or be wrong in the cabling table. This many that fell outvote it.
OUTVOTE = 3
# With live uplinks, dark NIC ports must last: restarting the driver on every node darkens each rail in turn.
DARK_PORTS_HOLD = 2.5
# This comes on top of the three intervals that it takes a job's traffic to read as none.
UNWITNESSED_HOLD = 1.0
# This trait says that a leaf died with every other leaf of its unit, and one of those pages for them all.
WITH_ITS_UNIT = "with_its_unit"


def leaf_id(leaf: Switch) -> str:
    return finding_id(Kind.LEAF_DOWN, leaf.name)


class _LeafEvidence:
    def __init__(self, snapshot: Snapshot, witnesses: Witnesses, leaf: Switch) -> None:
        self.snapshot, self.witnesses, self.leaf = snapshot, witnesses, leaf
        self.nics = witnesses.side([(link.upper, link.lower) for link in leaf.downlinks])
        # With no spines, the leaves that it is cabled to are the witnesses.
        self.trunks = [(link.lower, link.upper) for link in leaf.uplinks] or snapshot.fabric.sideways.get(leaf.name, [])
        self.spines = witnesses.side(self.trunks)
        self.answering, self.silent = witnesses.answering(leaf.name), witnesses.silent(leaf.name)
        self.was_down = leaf_id(leaf) in snapshot.open
        # What it said before its uplinks fell counts until it is overdue, or has been asked again in vain.
        # Nor does it count again when they return.
        failing = all(snapshot.targets[target].failed for target in witnesses.targets[leaf.name])
        unanswered = failing or leaf.name in snapshot.unanswered
        ignored_poll = unanswered and self.spines.denied and (self.spines.lost or self.was_down)
        self.silent |= ignored_poll
        self.denied = (self.nics.denied or self.spines.denied) and not ignored_poll

    @cached_property
    def impact(self) -> Impact:
        return scope.impact(self.snapshot, self.leaf.downlinks)

    @cached_property
    def stranded(self) -> list[Link]:
        return [link for link in self.leaf.downlinks if self.witnesses.stranded(link)]

    @property
    def _only_lost_uplinks(self) -> bool:
        """The leaf outlived its uplinks, or they went for a reason of their own; and no running node has lost it."""
        snapshot, leaf = self.snapshot, self.leaf
        outlived = self.spines.foreseen or (self.answering and not self.silent)
        if not outlived or self.was_down or not leaf.uplinks or (self.stranded and not self._nodes_have_a_page):
            return False
        last_word = snapshot.readings.links[leaf.name].states
        if not self.nics.down and any(last_word.get(link.upper) for link in leaf.downlinks if link.upper):
            return True
        spines = (snapshot.fabric.switches[name] for name in {link.switch or "" for link in leaf.uplinks})
        gone = all(finding_id(Kind.SPINE_DOWN, s.name) in snapshot.open or lost_side(self.witnesses, s) for s in spines)
        return gone or finding_id(Kind.LEAF_ISOLATED, leaf.name) in snapshot.open

    @property
    def unwitnessed(self) -> bool:
        """The leaf is silent, and raild reads nothing that is cabled to it."""
        ends = (*(link.lower for link in self.leaf.downlinks), *(far for _, far in self.trunks if far))
        return self.silent and not any(self.witnesses.targets[end.device] for end in ends)

    @cached_property
    def missed(self) -> bool:
        """The leaf has no witness, but the jobs on it all stopped when it fell silent."""
        if not self.unwitnessed:
            return False
        snapshot, job_ids = self.snapshot, self.impact.job_ids
        if math.isinf(self.last_up):
            # It fell silent while raild was stopped.
            wide = [job_id for job_id in job_ids if victims.needs_fabric(snapshot, job_id)]
            return bool(wide) and all(victims.quiet_since_start(snapshot, job_id) for job_id in wide)
        busy = [job_id for job_id in job_ids if snapshot.activity[job_id].talked_seconds]
        return bool(busy) and all(redundancy.stopped_at(snapshot, job_id, self.last_up) for job_id in busy)

    @property
    def waits_for_nodes(self) -> bool:
        """Its nodes are coming back from an outage that has its page, and nothing else speaks against it."""
        return not (self.was_down or self.silent or self.spines.lost) and self._nodes_have_a_page

    @property
    def _nodes_have_a_page(self) -> bool:
        told = {name for page in victims.pages(self.snapshot, Kind.NODE_DOWN) for name in page.impact.nodes}
        return 2 * sum(link.lower.device in told for link in self.stranded) > len(self.stranded)

    @cached_property
    def last_up(self) -> float:
        return self.witnesses.last_up(*ends_of(self.snapshot.fabric.links_of(self.leaf.name)))

    @cached_property
    def dead(self) -> bool:
        nics, spines = self.nics, self.spines
        if spines.lost and self._only_lost_uplinks:
            return False
        if nics.lost and spines.lost:
            return True
        if spines.up or self.denied or not (nics.down or spines.down):
            return False
        cut_off = {link.lower for link in self.stranded}.intersection(nics.fallen)
        if nics.up:
            return (self.silent or spines.lost) and len(cut_off) >= OUTVOTE * len(nics.up)
        # A node that has lost all its links is more likely rebooting than a witness.
        credible = spines.lost or (nics.lost and (bool(cut_off) or (self.silent and not nics.foreseen)))
        heard = {end.device for end in nics.fallen + spines.fallen}
        return credible and len(heard) + (self.silent or self.answering) >= 2

    @cached_property
    def dark(self) -> bool:
        """No NIC has a link to it, though their nodes are running."""
        if self.nics.up or self.nics.denied:
            return False
        nodes = {link.lower.device for link in self.stranded}
        return bool(self.spines.up) and len(nodes) >= 2 and (self.nics.lost or self.answering)

    def signs_of_life(self) -> set[str]:
        """Return the devices that show the leaf to work. To end a page, the evidence must include a link to a NIC."""
        nics, spines, witnesses = self.nics, self.spines, self.witnesses
        own = {self.leaf.name} if self.denied and not nics.lost and (nics.denied or not spines.lost) else set()
        everyone = own | {end.device for end in nics.up + spines.up}
        if not self.was_down:
            return everyone
        nodes = {link.lower.device for link in self.leaf.downlinks}
        watched = any(witnesses.targets[node] for node in nodes)
        heard_out = not any(map(witnesses.awaited, nodes))
        lagging = len(self.stranded) > len(nics.up) or (bool(spines.down) and not spines.up)
        if lagging and witnesses.booting(self.leaf.name):
            back = False
        elif nics.up:
            back = bool(spines.up or own) or (heard_out and len(nics.up) > len(nics.down))
        elif nics.denied:
            back = bool(own) and (bool(spines.up) or not watched)
        elif self.answering:
            # If its nodes are all off, it has nothing to carry.
            back = all(witnesses.link_up(link) is False for node in nodes for link in witnesses.node_links(node))
        else:
            back = not watched and not witnesses.targets[self.leaf.name]
        return everyone if back else set()


def detect(snapshot: Snapshot) -> Iterator[Verdict]:
    witnesses = witnesses_of(snapshot)
    cases = [_LeafEvidence(snapshot, witnesses, leaf) for leaf in snapshot.fabric.leaves]
    lost = {case.leaf.name for case in cases if ((case.dead or case.dark) and not case.waits_for_nodes) or case.missed}
    speakers = _paging_leaves(snapshot, cases, lost)
    for case in cases:
        leaf, id = case.leaf, leaf_id(case.leaf)
        explains = (*map(unreachable_id, witnesses.targets[leaf.name]), leaf_missing_id(leaf.unit, leaf.rail))
        if leaf.name in lost:
            accusers = {end.device for end in case.nics.down + case.spines.down} or {leaf.name}
            # A leaf that has no uplinks shows that it has power by answering.
            hold = 0 if case.dead and (case.trunks or not case.answering) else DARK_PORTS_HOLD
            # If the only witnesses are nodes that have no other leaf, they may be about to go off.
            if not (case.silent or case.spines.lost) and all(map(witnesses.one_leaf, accusers - {leaf.name})):
                hold = DARK_PORTS_HOLD
            finding = witnesses.unless_shut(_finding(snapshot, case, lost), leaf.downlinks)
            as_of, hold = (snapshot.now, UNWITNESSED_HOLD) if case.missed else (witnesses.latest(accusers), hold)
            yield fault(_with_its_unit(snapshot, finding, speakers), as_of, hold, explains)
        elif case.was_down and case.unwitnessed and victims.goes_on(snapshot, case.impact.jobs):
            yield healthy(id, snapshot.now)
        elif alive := case.signs_of_life():
            yield _recovered(snapshot, leaf, witnesses.latest(alive), speakers)
        else:
            yield unknown(id, explains)


def _paging_leaves(snapshot: Snapshot, cases: list[_LeafEvidence], lost: set[str]) -> dict[str, str]:
    """Map each leaf that died with all the others of its unit to the one that pages for them."""
    struck = {case.leaf.unit for case in cases if case.leaf.unit and (case.leaf.name in lost or case.was_down)}
    units = grouped((case.leaf.unit, case) for case in cases if case.leaf.unit in struck)
    speakers: dict[str, str] = {}
    for own in units.values():
        before = {case.leaf.name: snapshot.open[leaf_id(case.leaf)] for case in own if case.was_down}
        parts = {name for name, found in before.items() if WITH_ITS_UNIT in found.traits}
        times = [case.last_up for case in own]
        # Two leaves may each have a fault of its own, unless they share a rack or their nodes are gone too.
        silent = (c.witnesses.silent(link.lower.device) for c in own for link in c.leaf.downlinks)
        many = len(own) > 2 or (len(own) == 2 and (snapshot.fabric.layout is Layout.DUAL_LEAF or all(silent)))
        gone = many and all(case.leaf.name in lost or case.spines.lost for case in own)
        if gone and min(times) >= max(times) - 2 * TOGETHER_INTERVALS * snapshot.interval:
            parts |= {case.leaf.name for case in own if not case.was_down}
        candidates = [*(name for name in before if name not in parts), *sorted(lost & parts - before.keys())]
        if parts and candidates:
            speakers |= dict.fromkeys(parts | {candidates[0]}, candidates[0])
    return speakers


def _with_its_unit(snapshot: Snapshot, finding: Finding, speakers: dict[str, str]) -> Finding:
    name = finding.where.switch or ""
    if (speaker := speakers.get(name)) is None:
        return finding
    if speaker != name:
        part = replace(finding, traits=(*finding.traits, WITH_ITS_UNIT), caused_by=finding_id(KIND, speaker))
        return part.mute(f"the finding of {speaker} speaks for it")
    leaves = [snapshot.fabric.switches[leaf] for leaf in speakers if speakers[leaf] == name]
    links = [link for leaf in leaves for link in leaf.downlinks]
    return replace(
        finding,
        severity=finding.severity if finding.muted else Severity.CRITICAL,
        summary=f"every leaf of unit {finding.where.unit} is down",
        evidence=(f"{hosts(leaf.name for leaf in leaves)} fell together", *finding.evidence),
        action=f"Check the power of the racks of unit {finding.where.unit}. Jobs on it hang or fail until it is back.",
        impact=scope.victims_of(snapshot, links, snapshot.open.get(finding.id)),
        restart="",
        reason="whole_unit",
    )


def _recovered(snapshot: Snapshot, leaf: Switch, as_of: float, speakers: dict[str, str]) -> Verdict:
    """A leaf that works again keeps its page for as long as the jobs' links are still coming up."""
    id, fabric = leaf_id(leaf), snapshot.fabric
    before = snapshot.open.get(id)
    if not victims.paged(before):
        return healthy(id, as_of)
    own = [fabric.switches[name] for name, speaker in speakers.items() if speaker == leaf.name] or [leaf]
    links = [link for switch in own for link in switch.downlinks]
    impact = scope.victims_of(snapshot, links, before, snapshot.now)
    waiting = [f"{s.name} is still down" for s in own if s is not leaf and leaf_id(s) in snapshot.open]
    waiting += _still_down(snapshot, own, impact) if impact.jobs else []
    if not waiting or not recovery.under_way(snapshot, (link for s in own for link in fabric.links_of(s.name))):
        return healthy(id, as_of, recovery.HANDOVER_HOLD if waiting else 0)
    finding = recovery.returning(before, f"{leaf.name} is back, but some links are still down", "; ".join(waiting))
    return fault(replace(finding, impact=impact), as_of)


def _still_down(snapshot: Snapshot, leaves: list[Switch], impact: Impact) -> Iterator[str]:
    witnesses, placement = witnesses_of(snapshot), snapshot.placement
    told = {name for found in snapshot.open_of(Kind.NODE_DOWN) for name in found.impact.nodes}
    off = {name for name in told if not any(map(witnesses.link_up, snapshot.fabric.links_of(name)))}
    links = [link for leaf in leaves for link in leaf.downlinks if link.lower.device not in off]
    running = impact.job_ids & placement.jobs.keys()
    # The nodes of a job that has ended are no longer known.
    if running == impact.job_ids:
        links = [link for link in links if placement.at_nodes([link.lower.device]).jobs]
    if cut := recovery.still_cut(snapshot, links):
        yield f"{count(len(cut), 'NIC link')} not up: {hosts({link.lower.device for link in cut})}"
    if impact.job_ids - placement.local:
        yield from (f"{leaf.name} has no working uplink" for leaf in leaves if recovery.without_uplink(snapshot, leaf))
    # Uplinks that cannot be read are back when the jobs are.
    if all(witnesses.link_up(link) is None for leaf in leaves for link in leaf.uplinks):
        stuck = (job_id for job_id in sorted(running - placement.local) if victims.timing_out(snapshot, job_id))
        yield from (f"job {job_id} has not got past its ACK timeouts" for job_id in stuck)


def _redundant(case: _LeafEvidence, paths: dict[Link, bool | None], before: Finding | None) -> bool:
    witnesses = case.witnesses
    # The links of a node that is off say nothing about redundancy.
    running = [link for link in paths if any(map(witnesses.link_up, witnesses.node_links(link.lower.device)))]
    if any(paths[link] is False for link in running) or set(paths.values()) == {False}:
        return False
    # What cannot be seen changes no severity.
    return before.own_severity is Severity.WARNING if before and None in paths.values() else True


def _evidence(case: _LeafEvidence) -> Iterator[str]:
    leaf = case.leaf
    for side, links, what in ((case.nics, leaf.downlinks, "NIC link"), (case.spines, case.trunks, "uplink")):
        if side.down:
            seen_from = hosts(end.device for end in side.down)
            yield f"{len(side.down)} of {count(len(links), what)} down, as seen from {seen_from}"
    fell = case.witnesses.first_seen_down(case.nics.fallen + case.spines.fallen)
    if elsewhere := [end.device for end in case.nics.up if case.witnesses.latest({end.device}) > fell]:
        yield f"still up, and so probably cabled elsewhere: {hosts(elsewhere)}"
    if case.missed:
        yield "its jobs stopped when it fell silent; raild reads no device that is cabled to it"
    elif not case.dead:
        yield "its uplinks are up, and its nodes have their other links"
    if case.silent:
        yield f"{leaf.name} itself does not answer"
    elif case.answering and not case.nics.denied:
        yield f"{leaf.name} itself answers, and has none of {'its NIC' if case.spines.denied else 'these'} links up"


def _finding(snapshot: Snapshot, case: _LeafEvidence, lost: set[str]) -> Finding:
    leaf, before = case.leaf, snapshot.open.get(leaf_id(case.leaf))
    paths = redundancy.paths(snapshot, leaf.downlinks, before, lost)
    redundant = not case.missed and _redundant(case, paths.second, before)
    impact = case.impact if redundant else scope.victims_of(snapshot, leaf.downlinks, before)
    lost_by = len({link.lower.device for link in leaf.downlinks})
    nodes = count(lost_by, "node")
    name = leaf.name if leaf.rail is None else f"{leaf.name} (rail {leaf.rail})"
    dead = case.dead or case.missed
    action = f"Check the {'power and console' if dead else 'console and port settings'} of {leaf.name}. "
    restart = ""
    if redundant:
        summary = f"{name} is down: {nodes} left on one leaf of two, at half bandwidth"
        action += "Jobs go on over the other leaf, which now has no backup."
    else:
        links = "links to it" if leaf.rail is None else f"rail-{leaf.rail} link"
        summary = f"{name} is down: {nodes} lost {'its' if lost_by == 1 else 'their'} {links}"
        if impact.nodes:
            restart = f"; to restart one elsewhere, {keep_off(snapshot, impact.nodes)}."
        action += f"Jobs that use it hang or fail until it is back{restart or '.'}"
    evidence = [*_evidence(case), *paths.evidence]
    if lost_by > len(impact.nodes):
        evidence.append(f"{count(lost_by - len(impact.nodes), 'of its nodes is', 'of its nodes are')} unidentified")
    return Finding(
        id=leaf_id(leaf),
        kind=Kind.LEAF_DOWN,
        severity=Severity.WARNING if redundant else Severity.CRITICAL,
        summary=summary,
        where=Where(switch=leaf.name, rail=leaf.rail, unit=leaf.unit),
        evidence=tuple(evidence),
        action=action,
        impact=impact,
        traits=paths.traits,
        reason="dead" if dead else "ports_dark",
        restart=restart,
    )
