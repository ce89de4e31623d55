"""Say where a finding's devices are mounted, and let one finding speak for a rack that is dark.

The rules judge each device as they would without racks. The speaker is chosen only after maintenance and drains have
muted what they excuse, and is the worst of the rest, so that naming a rack never takes a page away.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from raild.detect import sharing
from raild.detect.causes import MAX_EFFECTS
from raild.detect.evidence import dark_racks, recovery, scope, victims
from raild.detect.evidence.pods import keep_off
from raild.detect.registry import RACK_DARK, RETURNING, Class, is_a
from raild.detect.snapshot import Snapshot
from raild.detect.verdict import State, Verdict, fault
from raild.formats.wording import hosts, rack_names
from raild.model.fabric import Fabric, ends_of
from raild.model.finding import Action, Effect, Finding, Impact, Remedy, Severity
from raild.model.grouping import grouped
from raild.model.kinds import Kind
from raild.model.names import natural, natural_uncached
from raild.model.racks import DarkRack, Lost

_SUMMARIES = {
    Lost.EVERYTHING: "{racks} {is} dark",
    Lost.NODES: "every GPU node of {racks} is down",
    Lost.SWITCHES: "every switch of {racks} is down",
    Lost.SOME: "{racks} went dark, and {is} not all back",
}
_MAX_NAMED = 8


def with_mounts(fabric: Fabric, finding: Finding) -> Finding:
    """Add where a technician finds its devices, and the far end of its cable."""
    if not fabric.mounts:
        return finding
    where = finding.where
    names = [where.node, where.switch, *(end.device for end in finding.members)]
    names += (end.device for end in ends_of(scope.links_of(fabric, finding))) if where.port or where.hca else ()
    names += finding.impact.nodes if is_a(finding.kind, Kind.NODE_DOWN, Class.MISPLACED, Kind.PLAN_MISMATCH) else ()
    names += (name for rack in finding.dark_racks for name in rack.devices) if finding.reason == RACK_DARK else ()
    return replace(finding, mounts=fabric.mounts_of(names))


def _own_devices(finding: Finding) -> tuple[str, ...]:
    return (finding.where.device,) if finding.where.device else finding.impact.nodes


def _devices(findings: Sequence[Finding]) -> dict[str, list[str]]:
    """Return by id the devices that each finding says are down, with those of the findings that it speaks for."""
    dead = [found for found in findings if is_a(found.kind, Class.DEAD)]
    pairs = ((id, name) for f in dead for id in (f.id, f.caused_by) if id for name in _own_devices(f))
    return grouped(pairs)


def _precedence(finding: Finding) -> tuple[int, bool, float, str]:
    return list(Severity).index(finding.severity), finding.kind == Kind.NODE_DOWN, finding.since, finding.id


def mark(snapshot: Snapshot, verdicts: list[Verdict]) -> list[Verdict]:
    """Give each finding of a dead device the dark racks that it is in. Findings that share one keep it to their end."""
    mounts = snapshot.fabric.mounts
    marked = [found for found in snapshot.open.values() if found.dark_racks]
    if not mounts and not marked:
        return verdicts
    lasting = (v.finding or snapshot.open.get(v.id) for v in verdicts if v.state in (State.FAULT, State.UNKNOWN))
    # A port that was shut is no sign of lost power.
    findings = [f for f in lasting if f and f.reason != RETURNING and (f.caused_by or not f.muted)]
    devices = _devices(findings)
    dead = dict.fromkeys(name for names in devices.values() for name in names)
    dark = {found.rack: found for found in dark_racks.find(snapshot, dead)}
    marked = sorted((found for found in marked if not found.muted), key=_precedence)
    ids = grouped((rack.rack, found.id) for found in marked for rack in found.dark_racks)

    def final(verdict: Verdict) -> Verdict:
        before = snapshot.open.get(verdict.id)
        shared = [r for r in before.dark_racks if len(ids[r.rack]) > 1] if before else []
        leads = any(ids[rack.rack][0] == verdict.id for rack in shared)
        # The page must not pass from one switch to the next while they boot.
        ending = verdict.state is State.HEALTHY and leads
        if ending and victims.paged(before) and recovery.under_way(snapshot, scope.links_of(snapshot.fabric, before)):
            name = before.where.device or "a group of nodes"
            verdict = fault(recovery.returning(before, f"{name} is back", f"{name} is back"), snapshot.now)
        if not (found := verdict.finding) or not is_a(found.kind, Class.DEAD):
            return verdict
        racks = {rack.rack: replace(rack, lost=Lost.SOME) for rack in shared}
        # Idle nodes are taken to be rebooting for as long as their finding is only info.
        own = set(devices.get(found.id, ()) if found.own_severity is not Severity.INFO else ())
        racks |= {name: rack for name, rack in dark.items() if not own.isdisjoint(rack.devices)}
        return replace(verdict, finding=replace(found, dark_racks=tuple(racks[n] for n in sorted(racks, key=natural))))

    return list(map(final, verdicts))


def gather(snapshot: Snapshot, findings: Sequence[Finding]) -> Iterator[Finding]:
    """Yield the findings, with one speaking for each dark rack and the others of that rack muted."""
    # A shard does not report the findings of another, so those cannot speak for its own.
    ids = {found.id for found in findings if found.dark_racks and not found.muted and sharing.is_own(snapshot, found)}
    yield from (found for found in findings if found.id not in ids)
    left = sorted((found for found in findings if found.id in ids), key=_precedence)
    devices = _devices(findings) if left else {}
    while left:
        speaker, *left = left
        inside = {name for rack in speaker.dark_racks for name in rack.devices}
        # A finding of nodes takes all the links of its impact to be down, which a switch's fault does not show.
        able = (found for found in left if speaker.kind != Kind.NODE_DOWN or found.kind == Kind.NODE_DOWN)
        parts = [found for found in able if inside.issuperset(devices[found.id])]
        left = [found for found in left if found not in parts]
        racks = rack_names(rack.rack for rack in speaker.dark_racks)
        yield from (replace(f, caused_by=speaker.id).mute(f"the finding of {racks} speaks for it") for f in parts)
        returning = all(rack.lost is Lost.SOME for rack in speaker.dark_racks)
        outside = set(devices[speaker.id]) - inside
        yield speaker if returning and not parts else _for_racks(snapshot, speaker, parts, outside)


def _for_racks(snapshot: Snapshot, speaker: Finding, parts: list[Finding], outside: set[str]) -> Finding:
    dark, impact = speaker.dark_racks, _joined([speaker.impact, *(part.impact for part in parts)])
    one, racks = dark[0].rack if len(dark) == 1 else None, rack_names(rack.rack for rack in dark)
    alike = grouped((rack.lost, rack.rack) for rack in dark)
    clauses = [
        _SUMMARIES[lost].format_map({"racks": rack_names(names), "is": "is" if len(names) == 1 else "are"})
        for lost, names in alike.items()
    ]
    clauses += ["other devices are down too"] if outside else []
    action, restart = f"Check the power of {racks}: the feeds, the breakers and the PDUs.", ""
    action += f" Check {hosts(outside)} too." if outside else ""
    if speaker.severity is Severity.CRITICAL and impact.nodes:
        restart = f" To restart a job elsewhere, {keep_off(snapshot, impact.nodes)}."
    effects = (*(Effect(f.id, f.kind, f.reason, f.summary, f.where) for f in parts), *speaker.effects)
    return replace(
        speaker,
        summary=", and ".join(clauses),
        where=replace(speaker.where, rack=one),
        evidence=(*map(_evidence, dark[:_MAX_NAMED]), *speaker.evidence),
        action=action + restart,
        restart=restart,
        impact=impact,
        held=speaker.held and all(part.held for part in parts),
        reason=RACK_DARK,
        remedy=Remedy(Action.CHECK_POWER, one),
        effects=effects[:MAX_EFFECTS],
        more_effects=speaker.more_effects + len(effects[MAX_EFFECTS:]),
    )


def _evidence(rack: DarkRack) -> str:
    return f"in rack {rack.rack}, {hosts(rack.devices)} {'went' if rack.lost is Lost.SOME else 'are'} dark"


def _joined(impacts: Sequence[Impact]) -> Impact:
    nodes = {name for impact in impacts for name in impact.nodes}
    hits = grouped((job.job_id, job) for impact in impacts for job in impact.jobs)
    jobs = (
        replace(hits[id][0], ranks=tuple(sorted({rank for job in hits[id] for rank in job.ranks})))
        for id in sorted(hits, key=natural_uncached)
    )
    return Impact(tuple(sorted(nodes, key=natural)), tuple(jobs))
