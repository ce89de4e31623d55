"""leaf_isolated: a leaf is alive, but nothing gets between it and the spines.

Either its uplinks are down, or they are up and it forwards nothing. A stuck job is quiet, so the second shows only in
what is sent again: retries enter the leaf, none leaves it, and its NICs time out.
"""

import statistics
from collections import defaultdict
from collections.abc import Iterator

from raild.counters.activity import CHATTER, TALKING
from raild.counters.readings import STALE_INTERVALS
from raild.detect.evidence import scope, victims
from raild.detect.evidence.pods import keep_off
from raild.detect.evidence.witnesses import Witnesses, witnesses_of
from raild.detect.registry import RETURNING, Class, Fold, Spec
from raild.detect.relations import Case, diverted, paged_for_job, paged_for_link, within
from raild.detect.rules.reachability import unreachable_id
from raild.detect.rules.spine_down import lost_side
from raild.detect.snapshot import Snapshot
from raild.detect.verdict import Verdict, fault, healthy, unknown
from raild.formats.wording import count, hosts
from raild.model import signals
from raild.model.fabric import Layout, Link, Nic, Switch, ends_of, switches_of, wires_of
from raild.model.finding import Action, Finding, Severity, Where, finding_id
from raild.model.grouping import grouped
from raild.model.history import Doing
from raild.model.kinds import Kind, Need

# With this reason, the leaf at fault is unknown. The finding's signs are then the leaves that it may be.
UNPLACED = "unplaced"


def _unrouted(effect: Case, cause: Case) -> bool:
    """The cause pages, and has taken the leaf's uplinks down or is still coming back."""
    return paged_for_link(effect, cause) and (within(effect, cause) or cause.finding.reason == RETURNING)


def _unplaced(effect: Case, cause: Case) -> bool:
    """The reason is `unplaced`, and the cause pages for the same job, on that rail or one of those leaves."""
    if effect.finding.reason != UNPLACED or cause.finding.reason == UNPLACED:
        return False
    return paged_for_job(effect, cause) and (
        diverted(effect, cause) or cause.finding.where.switch in effect.finding.signs
    )


_CUTS = (Kind.LEAF_DOWN, Kind.LINK_FLAPPING, Kind.PAUSE_STORM, Class.MISPLACED, Kind.NIC_MISSING, Kind.LEAF_MISSING)
KIND = Spec(
    alert="A leaf is cut off from the spines.",
    remedies={"uplinks_down": Action.RESEAT, "black_hole": Action.CHANGE_SETTING, UNPLACED: Action.CHECK_DEVICE},
    classes=Class.OUTAGE | Class.LOSSY | Class.OF_UPLINKS | Class.UNIT_UNFIT,
    needs=Need.PORT_STATE | Need.PORT_LLDP | Need.SWITCHES,
    uses=Need.PORT_BYTES | Need.ACK_TIMEOUTS | Need.NODES,
    folds_into=[
        Fold(_unrouted, Kind.LEAF_DOWN, Kind.SPINE_DOWN),
        Fold(_unplaced, Kind.LEAF_ISOLATED, *_CUTS),
        Fold(paged_for_link, Kind.BGP_DOWN),
    ],
).declare(Kind.LEAF_ISOLATED)
"""
- `uplinks_down`: the leaf has had no uplink for {UPLINKS_DOWN_HOLD:s}, a NIC link is up, and not all its spines are
  dead.
- `black_hole`: its uplinks are up, and its NICs time out or it discards the little that they send. Retries arrive from
  the spines, nothing goes back, and less than {LEAKING:.0%} goes on. This needs the leaf's counters, and shows only in
  the half minute for which queue pairs retry. One sample is enough if the job then stays quiet.
- `unplaced`: for {UNPLACED_HOLD:s}, a job has been stopped with ACK timeouts in two units, and one of the leaves cannot
  be read. All its NICs on that rail have their links, and over {FEWEST_PAIRS:.0%} of the median number of queue pairs.
- `unplaced` also: no leaf has ever had an uplink, a switch has never answered, and a job that spans units is cut.
"""

# This is longer than it takes to find that the leaf or its spines are dead.
UPLINKS_DOWN_HOLD = 2.5
# This takes two samples. A queue pair gives up after half a minute, so the second may show only that nothing moved.
BLACK_HOLE_HOLD = 0.5
# A port that moves this many bytes a second carries more than retries.
WORKING = 1e8
# In a black hole, less than this share of the retries that enter leaves again.
LEAKING = 0.25
# This is longer than it takes to hear that a link is down, or to miss a node.
UNPLACED_HOLD = 1.5
# Other ranks may keep queue pairs on the NIC of one that has crashed. We take this share of the usual count for that.
FEWEST_PAIRS = 0.6


def detect(snapshot: Snapshot) -> Iterator[Verdict]:
    witnesses, readings = witnesses_of(snapshot), snapshot.readings
    timing_out = {(end.device, end.name) for end in readings.rising(signals.ACK_TIMEOUTS)}
    retrying = timing_out | set(_dropped_retries(snapshot))
    for leaf in (leaf for leaf in snapshot.fabric.leaves if leaf.uplinks):
        id = finding_id(KIND, leaf.name)
        before, working = snapshot.open.get(id), [link for link in leaf.uplinks if witnesses.link_up(link)]
        # In band, a leaf with no uplink cannot be reached.
        explains = tuple(map(unreachable_id, witnesses.targets[leaf.name])) if leaf.guid else ()
        if not working:
            cut = _uplinks_down(snapshot, witnesses, leaf)
            as_of = readings.as_of(ends_of(leaf.uplinks))
            yield fault(cut, as_of, UPLINKS_DOWN_HOLD, explains) if cut else unknown(id, explains)
        elif retrying and (hole := _black_hole(snapshot, leaf, retrying)):
            yield fault(hole, readings.rates_as_of([leaf.uplinks[0].lower]), BLACK_HOLE_HOLD)
        elif before:
            mended = not before.signs or _sends(snapshot, working)
            yield healthy(id, readings.as_of(working[0].ends)) if mended else unknown(id)
        elif (seen := snapshot.suspected.get(id)) and seen.signs and _still_stuck(snapshot, seen, working):
            yield fault(seen, readings.rates_as_of([leaf.uplinks[0].lower]), BLACK_HOLE_HOLD)
    yield from _unseen_cuts(snapshot)


def _sends(snapshot: Snapshot, uplinks: list[Link]) -> bool:
    rates = (snapshot.readings.rate(link.lower, signals.TRANSMIT_BYTES, last=True) for link in uplinks)
    return any((rate or 0) >= TALKING for rate in rates)


def _still_stuck(snapshot: Snapshot, seen: Finding, uplinks: list[Link]) -> bool:
    return bool(seen.impact.jobs) and not _sends(snapshot, uplinks) and not victims.goes_on(snapshot, seen.impact.jobs)


def _dropped_retries(snapshot: Snapshot) -> Iterator[tuple[str, str]]:
    """Yield the NICs whose timeouts cannot be read, and that send only a trickle, which their leaf discards."""
    fabric, readings = snapshot.fabric, snapshot.readings
    for end in readings.rising(signals.RECEIVE_DISCARDS):
        link = fabric.link_at.get(end)
        if link and not link.is_uplink and readings.value(fabric.nic_of(link).endpoint, signals.ACK_TIMEOUTS) is None:
            received = readings.rate(end, signals.RECEIVE_BYTES, last=True) or 0
            yield from [(link.lower.device, link.lower.name)] if CHATTER < received < TALKING else []


def _uplinks_down(snapshot: Snapshot, witnesses: Witnesses, leaf: Switch) -> Finding | None:
    down = [link for link in leaf.uplinks if witnesses.link_up(link) is False]
    if 2 * len(down) <= len(leaf.uplinks) or any(witnesses.says_up(link.lower) for link in leaf.uplinks):
        return None
    if not any(map(witnesses.link_up, leaf.downlinks)):
        return None
    # One leaf of a pair that lights its NIC ports before its uplinks draws traffic that it cannot pass on.
    job_ids = scope.impact(snapshot, leaf.uplinks).job_ids
    if witnesses.booting(leaf.name) and not any(victims.timing_out(snapshot, job_id) for job_id in job_ids):
        return None
    if all(lost_side(witnesses, snapshot.fabric.switches[name]) for name in {link.switch or "" for link in down}):
        return None
    heard = witnesses.seen_down_by(down)
    evidence = (f"{len(down)} of {count(len(leaf.uplinks), 'uplink')} down, as seen from {hosts(heard)}",)
    action = f"Check the trunk cables and the uplink ports' settings of {leaf.name}."
    finding = _finding(snapshot, leaf, "its uplinks are down", (*evidence, "its NIC links are up"), action)
    return witnesses.unless_shut(finding, down)


def _black_hole(snapshot: Snapshot, leaf: Switch, retrying: set[tuple[str, str]]) -> Finding | None:
    fabric, placement, readings = snapshot.fabric, snapshot.placement, snapshot.readings
    witnesses = witnesses_of(snapshot)
    own = [fabric.nic_of(link) for link in leaf.downlinks if (link.lower.device, link.lower.name) in retrying]
    jobs = placement.impact(own).job_ids
    # Retries toward a NIC whose link is down, or has just been, also end at its leaf.
    dead = [x for x in leaf.downlinks if (witnesses.fell(x) if witnesses.link_up(x) else not witnesses.second_path(x))]
    if not own or (dead and (not jobs or jobs & scope.impact(snapshot, dead).job_ids)):
        return None
    # So do those toward a NIC whose link was never seen.
    if any(not nic.links or nic.links[0].missing for job_id in jobs for nic in placement.nics[job_id]):
        return None
    entering = leaving = 0.0
    for link in fabric.links_of(leaf.name):
        end = link.lower if link.is_uplink else link.upper
        received, sent = (readings.rate(end, s, last=True) for s in (signals.RECEIVE_BYTES, signals.TRANSMIT_BYTES))
        if received is None or sent is None or (link.is_uplink and (sent > CHATTER or witnesses.fell(link))):
            return None
        if max(received, sent) < WORKING:
            entering += received if link.is_uplink and received > CHATTER else 0
            leaving += sent if sent > CHATTER else 0
    if leaving >= LEAKING * entering:
        return None
    evidence = (
        f"{entering / 1e3:,.0f} kB/s of retries arrive from the spines, and nothing goes back to them",
        f"the NICs of {hosts(nic.node for nic in own)} send again and get no answer",
    )
    tables = "that the subnet manager has routed" if leaf.guid else "the routing sessions and forwarding table of"
    action = f"Check {tables} {leaf.name}. This stays open until its uplinks are seen to carry traffic."
    signs = (signals.TRANSMIT_BYTES.name,)
    return _finding(snapshot, leaf, "its uplinks are up but forward nothing", evidence, action, signs)


def _finding(
    snapshot: Snapshot, leaf: Switch, why: str, evidence: tuple[str, ...], action: str, signs: tuple[str, ...] = ()
) -> Finding:
    nodes = snapshot.placement.impact(map(snapshot.fabric.nic_of, leaf.downlinks)).nodes
    restart = f"; to restart one, {keep_off(snapshot, nodes)}." if nodes else ""
    name = leaf.name if leaf.rail is None else f"{leaf.name} (rail {leaf.rail})"
    return Finding(
        id=finding_id(KIND, leaf.name),
        kind=KIND,
        severity=Severity.CRITICAL,
        summary=f"{name} is cut off from the spines: {why}",
        where=scope.where_device(snapshot.fabric, leaf.name),
        evidence=evidence,
        action=f"{action} Jobs that span units hang or fail{restart}" if nodes else action,
        impact=scope.victims_of(snapshot, leaf.uplinks, snapshot.open.get(finding_id(KIND, leaf.name))),
        restart=restart,
        signs=signs,
        reason="black_hole" if signs else "uplinks_down",
    )


def _unseen_cuts(snapshot: Snapshot) -> Iterator[Verdict]:
    """Where a leaf cannot be read, find the jobs that lose packets between units though their NICs all have link.

    A rank that has crashed makes its peers time out too, but it takes its queue pairs with it.
    """
    placement, fabric = snapshot.placement, snapshot.fabric
    jobs = placement.impact(fabric.nics_with(snapshot.readings.rising(signals.ACK_TIMEOUTS))).job_ids
    jobs |= {id for id, activity in snapshot.activity.items() if activity.doing in (Doing.RETRYING, Doing.QUIET)}
    unjoined = _stuck_between_units(snapshot)
    before = [found for found in snapshot.open_of(KIND) if found.reason == UNPLACED]
    groups: defaultdict[str, list[Nic]] = defaultdict(list)
    for job_id in sorted(jobs - placement.local):
        by_rail = _cut_rails(snapshot, job_id)
        # A fault on every rail is above the leaves, or in a leaf that serves them all.
        everywhere = by_rail.keys() == {nic.rail for nic in placement.own_nics[job_id]}
        for rail, nics in by_rail.items():
            same = (found.id for found in before if not set(found.signs).isdisjoint(switches_of(nics)))
            groups[next(same, finding_id(KIND, "", "" if everywhere else str(rail)))] += nics
    if unjoined and not groups:
        groups[finding_id(KIND, "", "")] = unjoined
    for id, nics in groups.items():
        yield fault(
            _unplaced_finding(snapshot, id, nics), snapshot.readings.as_of(ends_of(wires_of(nics))), UNPLACED_HOLD
        )
    # A job that gives up exits, often before the hold is over.
    for id, found in snapshot.suspected.items():
        if found.reason == UNPLACED and id not in groups and victims.all_ended(snapshot, found.impact.jobs):
            yield fault(found, snapshot.now, UNPLACED_HOLD)
    for found in (found for found in before if found.id not in groups):
        # Once all its leaves answer, the rules that read a leaf tell which one is at fault.
        over = all(map(witnesses_of(snapshot).answering, found.signs)) or _traffic_crosses(snapshot, set(found.signs))
        yield healthy(found.id, snapshot.now) if over else unknown(found.id)


def _stuck_between_units(snapshot: Snapshot) -> list[Nic]:
    """Return the NICs of jobs that are stuck between units that nothing has ever joined, while a switch is silent."""
    fabric, placement = snapshot.fabric, snapshot.placement
    if fabric.layout is Layout.UNKNOWN or fabric.sideways or any(leaf.uplinks for leaf in fabric.leaves):
        return []
    silent = (s for s in fabric.switches.values() if s.ports is None and witnesses_of(snapshot).silent(s.name))
    if not any(not switch.downlinks for switch in silent):
        return []
    units = {job_id: {fabric.nodes[nic.node].unit for nic in nics} for job_id, nics in placement.own_nics.items()}
    stuck = (job_id for job_id, own in units.items() if len(own - {None}) > 1 and victims.seems_cut(snapshot, job_id))
    return [nic for job_id in stuck for nic in placement.own_nics[job_id]]


def _out_of_sight(snapshot: Snapshot, leaves: set[str]) -> bool:
    """Tell whether one of the leaves is not polled, or has failed its polls for longer than one lost reply explains."""
    witnesses, lately = witnesses_of(snapshot), snapshot.now - STALE_INTERVALS * snapshot.interval
    unread = (leaf for leaf in leaves if not witnesses.answering(leaf))
    lost = (all(snapshot.targets[t].failing_since(lately) for t in witnesses.targets[leaf]) for leaf in unread)
    return not leaves or any(lost)


def _cut_rails(snapshot: Snapshot, job_id: str) -> dict[int | None, list[Nic]]:
    """Return for each rail the NICs that time out where nothing else explains it."""
    fabric, witnesses, placement = snapshot.fabric, witnesses_of(snapshot), snapshot.placement
    if not all(map(witnesses.answering, placement.nodes[job_id])):
        return {}

    def pairs(nic: Nic) -> int:
        return sum(snapshot.readings.value(nic.endpoint, signals.QUEUE_PAIRS, s) or 0 for s in victims.CONNECTED)

    def sound(rail: int | None) -> bool:
        nics = [nic for nic in placement.own_nics[job_id] if nic.rail == rail]
        # Timeouts from before a link came back are remembered until the job talks again.
        steady = all(
            any(witnesses.link_up(x) and not witnesses.fell(x, victims.RESTART_INTERVALS) for x in nic.links)
            for nic in nics
        )
        counts = list(map(pairs, nics))
        return steady and min(counts) > FEWEST_PAIRS * statistics.median(counts)

    by_rail = grouped((nic.rail, nic) for nic in victims.timing_out(snapshot, job_id))
    wide = {rail: nics for rail, nics in by_rail.items() if len({fabric.nodes[nic.node].unit for nic in nics}) > 1}
    return {rail: nics for rail, nics in wide.items() if _out_of_sight(snapshot, {*switches_of(nics)}) and sound(rail)}


def _traffic_crosses(snapshot: Snapshot, leaves: set[str]) -> bool:
    """Tell whether jobs that span units communicate on each of these leaves."""
    placement = snapshot.placement
    for job_id in placement.jobs.keys() - placement.local:
        nics = [nic for nic in placement.own_nics[job_id] if not leaves.isdisjoint(switches_of([nic]))]
        leaves = leaves.difference(switches_of(nics)) if victims.talking(snapshot, nics) else leaves
    return not leaves


def _unplaced_finding(snapshot: Snapshot, id: str, nics: list[Nic]) -> Finding:
    leaves, rails, before = set(switches_of(nics)), {nic.rail for nic in nics}, snapshot.open.get(id)
    rail = rails.pop() if len(rails) == 1 else None
    on_rail = "" if rail is None else f" on rail {rail}"
    return Finding(
        id,
        KIND,
        Severity.CRITICAL,
        f"nothing gets between units{on_rail}: a leaf may be cut off from the spines",
        Where(rail=rail),
        (
            f"packets go unanswered on {hosts({nic.node for nic in nics})}, behind {hosts(leaves)}",
            "the job has stopped, though its NICs have their links",
        ),
        f"Check the uplinks and routing sessions of {hosts(leaves)}, and the spines. raild cannot read them all, "
        "so it cannot tell which. This stays open until a job communicates across them.",
        victims.hit(snapshot, lambda placement: placement.impact(nics), snapshot.now, before),
        signs=tuple(sorted(leaves)),
        reason=UNPLACED,
    )
