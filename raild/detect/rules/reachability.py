"""target_unreachable and monitor_blind: raild cannot see, which is not to say that anything is broken.

When nearly everything falls silent at once the likely cause is raild's own host or network, so that is one
finding and not one for each target.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from raild.counters.links import FALLS_INTERVALS
from raild.detect import sharing
from raild.detect.evidence import victims
from raild.detect.evidence.scope import where_device
from raild.detect.evidence.witnesses import witnesses_of
from raild.detect.registry import Class, Spec
from raild.detect.snapshot import Snapshot
from raild.detect.verdict import Verdict, fault, healthy, unknown
from raild.formats.wording import count, hosts
from raild.model import signals
from raild.model.fabric import Basis, wires_of
from raild.model.finding import Action, Finding, Impact, JobImpact, Severity, Where, finding_id
from raild.model.kinds import Kind
from raild.model.observation import PROMETHEUS, Target
from raild.model.shard import Depth
from raild.model.subnet import UFM
from raild.topology.ranks import Placement

UNREACHABLE = Spec(
    alert="A switch, a node or the scheduler does not answer raild.",
    remedies={"no_answer": Action.CHECK_ACCESS, "maybe_off": Action.CHECK_POWER, "open_files": Action.CHANGE_SETTING},
    classes=Class.SIGHT | Class.UNFIT,
).declare(Kind.TARGET_UNREACHABLE)
"""
- A switch, a node or a job source has failed every poll for {UNREACHABLE_HOLD:s}. A device whose links have just come
  up is given {LOGIN_INTERVALS:s}.
- A target that answers but is slow to discover is only a note in `raild status`, until discovery gives up.
- Losing {NEARLY_ALL:.0%} of the nodes, or of the switches, is one finding if there are at least {MANY}. So are the
  InfiniBand switches that lie beyond others that do not answer, and so is a fabric whose counters cannot be read.
- Targets that are read through a Prometheus or a jump host that fails are one finding, and so are nodes of which
  Prometheus has no usable sample. They are not silent, so no rule takes them for dead.
- It folds into `monitor_blind`, or into the finding that says that the device is dead.
- With no list of jobs, or one that is {scope.STALE_JOBS_INTERVALS:s} old, a dead node or a GPU's only link pages.
"""

BLIND = Spec(
    alert="raild cannot see the fabric.",
    remedies={
        "no_answer": Action.CHECK_ACCESS,
        "in_band": Action.CHECK_DEVICE,
        "bug": Action.REPORT_BUG,
        "worker": Action.REPORT_BUG,
    },
    classes=Class.SIGHT,
).declare(Kind.MONITOR_BLIND)
"""
- `no_answer`: {NEARLY_ALL:.0%} of the switches and {NEARLY_ALL:.0%} of the nodes have failed every poll for
  {BLIND_HOLD:s}. Only the targets of this instance count. If there is only one, its silence is `target_unreachable`.
  A shard that reads only nodes takes them to be rebooting for {REBOOT_INTERVALS:s}, or for as long as they are drained,
  unless a job is on one or the scheduler is lost too.
- `in_band`: no port sees an InfiniBand fabric, or raild sees only one of its switches, or {1 - NEARLY_ALL:.0%} of them.
- `worker`: some targets have had no worker for {WORKER_HOLD_SECONDS} s, at a stretch or over several restarts.
- `bug`: a detector has failed. The others go on, and findings that get no answer are held.
"""

NEARLY_ALL = 0.9
# From this many switches or nodes up, losing nearly all of them is one finding.
MANY = 5
# Blindness opens sooner than the findings that it explains, and a dead leaf sooner still.
BLIND_HOLD = 1.5
UNREACHABLE_HOLD = 2.5
# A device that boots has its links up for this many intervals, at most, before it answers.
LOGIN_INTERVALS = 12
# Nodes get as long for a reboot as `node_down` gives them.
REBOOT_INTERVALS = FALLS_INTERVALS
# This outlasts the killing of a worker that hangs, and the first polls of its successor.
WORKER_HOLD_SECONDS, WORKER_LEAK = 90, 0.25

_PLURALS = {"switch": "switches", "node": "nodes", "subnet": "subnets"}
# A source that is not here is named for its protocol.
_WAYS = {"infiniband": "in band", "exporters": "through its exporters", PROMETHEUS: "the scrapes of Prometheus"}
_HIDDEN_ID = finding_id(UNREACHABLE, "", "out of sight")


def unreachable_id(target: Target) -> str:
    return finding_id(UNREACHABLE, target.name, target.source)


def detect(snapshot: Snapshot) -> Iterator[Verdict]:
    by_kind: defaultdict[str, list[Target]] = defaultdict(list)
    in_band: defaultdict[str, list[Target]] = defaultdict(list)
    witnesses = witnesses_of(snapshot)
    for target in snapshot.targets:
        if (target.source, target.kind) == ("infiniband", "switch"):
            in_band[snapshot.fabric.switches[target.name].subnet].append(target)
        elif _counts_for_blindness(snapshot, target):
            by_kind[target.kind].append(target)
        booting = target.kind in ("node", "switch") and snapshot.targets[target].failed
        booting = booting and witnesses.booting(target.name, LOGIN_INTERVALS)
        yield unknown(unreachable_id(target)) if booting else _target_verdict(snapshot, target)
    subnets = [target for target in by_kind["subnet"] if target.source == "infiniband"]
    for subnet in subnets:
        yield from _subnet_verdicts(snapshot, subnet, in_band[subnet.name])
    groups = [by_kind[kind] for kind in ("switch", "node") if by_kind[kind]]
    group_ids = tuple(finding_id(UNREACHABLE, group[0].kind) for group in groups)
    for group, id in zip(groups, group_ids, strict=True):
        if len(group) >= MANY and not all(sharing.left_to_others(snapshot, target.name) for target in group):
            finding = _group_finding(snapshot, id, UNREACHABLE, group)
            yield _group_verdict(snapshot, [group], finding, UNREACHABLE_HOLD, tuple(map(unreachable_id, group)))
    devices = [target for group in groups for target in group]
    if devices and len(devices + subnets) > 1 and not _is_spare_shard(snapshot):
        groups += [subnets] if subnets else []
        devices += subnets
        group_ids += tuple(finding_id(BLIND, subnet.name) for subnet in subnets)
        finding = _group_finding(snapshot, finding_id(BLIND), BLIND, devices)
        if not by_kind["switch"] and not subnets and any(snapshot.targets[target].failed for target in devices):
            finding = _with_power_warning(snapshot, finding)
        explains = (*group_ids, _HIDDEN_ID, *map(unreachable_id, snapshot.targets))
        hold = BLIND_HOLD if finding.id in snapshot.open else _blind_hold(snapshot)
        # While a reboot is the likelier cause, the silent nodes have their own findings.
        if hold is not None:
            yield _group_verdict(snapshot, groups, finding, hold, explains if hold == BLIND_HOLD else ())
    yield from _open_files_verdicts(snapshot)
    yield from _hidden_verdicts(snapshot)
    yield from _worker_verdicts(snapshot)


def _blind_hold(snapshot: Snapshot) -> float | None:
    """A shard cannot tell the reboot of all its nodes from blindness, but while they are idle either can wait.

    The scheduler may resume a node, and start a job on it, before raild has polled it again. So the time for which
    they are drained does not count, which None says, and a new job's nodes have time to answer.
    """
    statuses, own = snapshot.targets_of("node"), set(sharing.lone_nodes(snapshot))
    silent = {target.name for target, status in statuses.items() if status.failed and target.name in own}
    if not silent or any(status.hidden for status in statuses.values()):
        return BLIND_HOLD
    if any(unreachable_id(target) in snapshot.open for target in snapshot.targets_of("jobs")):
        return BLIND_HOLD
    placement, suspected = snapshot.placement, snapshot.suspected.get(finding_id(BLIND))
    starts = [placement.jobs[id].started or 0 for id, nodes in placement.nodes.items() if not silent.isdisjoint(nodes)]
    if not starts:
        return None if silent <= snapshot.drained else REBOOT_INTERVALS
    later = (min(starts) - (suspected.since if suspected else 0)) / snapshot.interval
    return min(max(later + LOGIN_INTERVALS, BLIND_HOLD), REBOOT_INTERVALS)


def _worker_verdicts(snapshot: Snapshot) -> Iterator[Verdict]:
    """One restart pages nobody, but a worker that keeps dying leaves its targets unwatched."""
    id, statuses = finding_id(BLIND, "", "workers"), snapshot.targets
    if dropped := [target for target, status in statuses.items() if status.no_worker]:
        finding = Finding(
            id,
            BLIND,
            Severity.CRITICAL,
            "raild is blind to some or all of its targets: the worker that polls them keeps dying or hanging",
            Where(),
            (f"{hosts(target.name for target in dropped)}: {statuses[dropped[0]].error}",),
            "Look in raild's log for the cause, and in the kernel's for a lack of memory. "
            "With `workers: 0`, the daemon polls by itself.",
            reason="worker",
        )
        yield fault(finding, snapshot.now, WORKER_HOLD_SECONDS / snapshot.interval, leak=WORKER_LEAK)
    elif id in snapshot.open:
        yield unknown(id) if any(s.last_attempt is None for s in statuses.values()) else healthy(id, snapshot.now)


def _hidden_verdicts(snapshot: Snapshot) -> Iterator[Verdict]:
    statuses = snapshot.targets
    if hidden := {target.name: status for target, status in statuses.items() if status.hidden}:
        causes = {re.sub(r"\d+", "", s.error or ""): f"{name}: {s.error}" for name, s in reversed(hidden.items())}
        finding = Finding(
            _HIDDEN_ID,
            UNREACHABLE,
            Severity.WARNING,
            f"raild cannot see {hosts(hidden)}, for a fault of what it reads through",
            Where(),
            tuple(causes.values())[-MANY:],
            "Fix the cause above; `raild check --connect` tries again at once. The devices themselves may be well.",
            reason="no_answer",
        )
        yield fault(finding, max(status.last_attempt or 0 for status in hidden.values()), UNREACHABLE_HOLD)
    elif _HIDDEN_ID in snapshot.open:
        tried = all(status.last_attempt is not None for status in statuses.values())
        yield healthy(_HIDDEN_ID, snapshot.now) if tried else unknown(_HIDDEN_ID)


def _open_files_verdicts(snapshot: Snapshot) -> Iterator[Verdict]:
    """Targets for which raild has no open file have not been asked, so they count as pending and not as silent."""
    id, statuses = finding_id(UNREACHABLE, "", "open files"), snapshot.targets
    if unpolled := [target for target, status in statuses.items() if status.unpolled]:
        finding = Finding(
            id,
            UNREACHABLE,
            Severity.WARNING,
            f"raild does not poll {len(unpolled)} of its {len(statuses)} targets: its limit on open files is too low",
            Where(),
            (f"{hosts(target.name for target in unpolled)}: {statuses[unpolled[0]].error}",),
            "Raise LimitNOFILE in raild's unit, or `ulimit -Hn`, and restart it. Nothing is known of these targets.",
            reason="open_files",
        )
        yield fault(finding, snapshot.now)
    elif id in snapshot.open:
        tried = all(status.last_attempt is not None for status in statuses.values())
        yield healthy(id, snapshot.now) if tried else unknown(id)


def _with_power_warning(snapshot: Snapshot, finding: Finding) -> Finding:
    """With no switch to ask, nodes that have all lost power are as silent as those that raild cannot reach."""

    def every_job(placement: Placement) -> Impact:
        watched = {name for name in snapshot.fabric.nodes if name in snapshot.share}
        own = (job_id for job_id, nodes in placement.nodes.items() if not watched.isdisjoint(nodes))
        return Impact(jobs=tuple(JobImpact(job_id, (), Basis.UNKNOWN) for job_id in own))

    heard = max(status.last_success or -math.inf for status in snapshot.targets_of("node").values())
    impact = victims.hit(snapshot, every_job, heard, snapshot.open.get(finding.id))
    return replace(finding, impact=impact, action=f"If the nodes have lost power, their jobs are cut. {finding.action}")


def _counts_for_blindness(snapshot: Snapshot, target: Target) -> bool:
    """Another shard's devices do not count, since only those of them that have never answered are listed."""
    return snapshot.share.depth(target) > Depth.MAP and not snapshot.targets[target].unpolled


def _is_spare_shard(snapshot: Snapshot) -> bool:
    """A shard that got no unit reads little but the spines, and their silence alone is no blindness."""
    return snapshot.share.partial and not snapshot.share.units and any(leaf.unit for leaf in snapshot.fabric.leaves)


def _subnet_verdicts(snapshot: Snapshot, subnet: Target, switches: list[Target]) -> Iterator[Verdict]:
    """In band, raild sees nothing beyond a break. Its own leaf's death is blindness, whatever else it can read."""
    status, name = snapshot.targets[subnet], subnet.name
    lost = [target for target in switches if snapshot.targets[target].failed]
    beyond = [target for target in lost if _neighbours_view(snapshot, target)[1:] == (0, 0)]
    blind_id, beyond_id = finding_id(BLIND, name), finding_id(UNREACHABLE, name, "beyond")
    own = [target for target in snapshot.targets_of("subnet") if target.name == name]
    explains = (beyond_id, _HIDDEN_ID, *map(unreachable_id, own + switches))
    if status.last_attempt is None or (status.pending and not status.hidden):
        yield from (unknown(blind_id, explains), unknown(beyond_id))
        return
    names = hosts(target.name for target in lost)
    out_of_reach = f"{len(lost)} of {count(len(switches), 'switch', 'switches')} out of reach: {names}"
    if status.error or (len(lost) > 1 and len(switches) - len(lost) <= max(1, (1 - NEARLY_ALL) * len(switches))):
        finding = Finding(
            blind_id,
            BLIND,
            Severity.CRITICAL,
            f"raild is blind: it has lost all or nearly all of the fabric {name}",
            Where(),
            (status.error or out_of_reach,),
            "raild polls in band, so check the link and the leaf of the port that it polls through, with ibstat; "
            "then `raild check --connect`. With more ports in hca or hosts in via, it would go around a dead leaf.",
            reason="in_band",
        )
        yield fault(finding, status.last_attempt, BLIND_HOLD, explains)
    else:
        yield healthy(blind_id, status.last_attempt)
    if len(beyond) > 1:
        summary = f"several switches of {name} are out of sight, beyond others that do not answer"
        action = "Nothing is known of their links. Repair the switches and links that lead to them."
        finding = Finding(beyond_id, UNREACHABLE, Severity.WARNING, summary, Where(), (out_of_reach,), action)
        yield fault(finding, status.last_attempt, UNREACHABLE_HOLD, tuple(map(unreachable_id, beyond)))
    else:
        yield healthy(beyond_id, status.last_attempt)


def _group_verdict(
    snapshot: Snapshot, groups: list[list[Target]], finding: Finding, hold: float, explains: tuple[str, ...]
) -> Verdict:
    """Each kind of device must be lost: a unit that reboots takes most targets with it, but no switch."""
    statuses = [[snapshot.targets[target] for target in group] for group in groups]
    everyone = [status for group in statuses for status in group]
    # Hidden targets count towards blindness. Short of that, they have a finding of their own.
    lost = [[s for s in group if s.failed or (s.hidden and finding.kind == BLIND)] for group in statuses]
    if all(len(own) >= NEARLY_ALL * len(group) for own, group in zip(lost, statuses, strict=True)):
        return fault(finding, max(s.last_attempt or 0 for own in lost for s in own), hold, explains)
    if any(sum(s.up for s in group) > (1 - NEARLY_ALL) * len(group) for group in statuses):
        return healthy(finding.id, max(s.last_attempt or 0 for s in everyone if s.up))
    return unknown(finding.id, explains)


def _group_finding(snapshot: Snapshot, id: str, kind: str, targets: list[Target]) -> Finding:
    silent = [target for target in targets if (status := snapshot.targets[target]).failed or status.hidden]
    examples = {target.source: target for target in reversed(silent)}
    kinds = Counter(target.kind for target in targets)
    what = " and ".join(count(number, name, _PLURALS[name]) for name, number in kinds.items())
    blind = kind == BLIND
    return Finding(
        id=id,
        kind=kind,
        severity=Severity.CRITICAL if blind else Severity.WARNING,
        summary=f"raild {'is blind: it ' if blind else ''}has lost all or nearly all of its {what}",
        where=Where(),
        evidence=(
            f"{len(silent)} of {len(targets)} do not answer: {hosts(target.name for target in silent)}",
            *(f"{target.name}: {snapshot.targets[target].error}" for target in examples.values()),
        ),
        action="Check the management network, DNS and credentials of raild's host with `raild check --connect`. "
        + ("Until then, no news is not good news." if blind else "If they are being rebooted, wait."),
    )


def _target_verdict(snapshot: Snapshot, target: Target) -> Verdict:
    id, status = unreachable_id(target), snapshot.targets[target]
    if status.last_attempt is None or status.pending:
        return unknown(id)
    if status.error is None:
        return healthy(id, status.last_attempt)
    reason, action = "no_answer", "Fix the cause above; `raild check --connect` tries again at once."
    if target.kind == "jobs":
        where, seen = Where(), "findings name the jobs of its last good listing, which may have ended"
        summary = f"raild cannot read the running jobs from {target.name}"
    elif target.kind == "routes":
        witnesses = witnesses_of(snapshot)
        if not witnesses.answering(target.name) or witnesses.booting(target.name, LOGIN_INTERVALS):
            return unknown(id)
        where, seen = Where(switch=target.name), "its virtual rails are unknown"
        summary = f"raild cannot read the routes of {target.name}"
    elif target.kind == "subnet":
        where, seen = Where(), "its traffic, congestion and errors are unknown"
        summary = f"raild cannot read the counters of {target.name}"
        action = "Check that a subnet manager is running, and that perfquery works with the fabric's keys."
        if target.source == UFM:
            summary += " from UFM"
            action = "Check UFM's telemetry service and the ufm: settings. Link state does not depend on it."
    else:
        where, up, down = _neighbours_view(snapshot, target)
        in_band = target.source == "infiniband"
        summary = f"{target.name} does not answer {_WAYS.get(target.source, target.source.upper())}"
        seen = f"its neighbours see {count(up, 'link')} to it up and {down} down"
        if up > down:
            summary += ", but most of its links are up" if down else ", but its links are up: only management is lost"
            action = "" if down else "Jobs are not affected. "
            agent = "exporters" if target.source in _WAYS else "agent"
            parts = "firmware and keys" if in_band else f"management port, {agent} and credentials"
            action += f"Check the {parts} of {target.name}."
        else:
            reason = "maybe_off"
            seen = seen if down else "no neighbour that raild reads has a link to it"
            state = "Many of its links are down" if up else "It may be off or rebooting"
            parts = "cables" if in_band else "management port"
            action = f"{state}. Check the power, console and {parts} of {target.name}."
    finding = Finding(id, UNREACHABLE, Severity.WARNING, summary, where, (status.error, seen), action, reason=reason)
    return fault(finding, status.last_attempt, UNREACHABLE_HOLD)


def _neighbours_view(snapshot: Snapshot, target: Target) -> tuple[Where, int, int]:
    """Return where a device is, and how many of its links its neighbours see up and down."""
    if switch := snapshot.fabric.switches.get(target.name):
        ends = [link.lower for link in switch.downlinks] + [link.upper for link in switch.uplinks]
        ends += [far for _, far in snapshot.fabric.sideways.get(switch.name, ())]
    else:
        ends = [link.upper for link in wires_of(snapshot.fabric.nodes[target.name].nics)]
    # A link that was read before the device fell silent may have gone with it.
    answered = snapshot.targets[target].last_success or -math.inf
    seen = ((end, snapshot.readings.value(end, signals.UP)) for end in ends)
    states = [up for end, up in seen if not up or snapshot.readings.as_of([end]) > answered]
    return where_device(snapshot.fabric, target.name), states.count(1), states.count(0)
