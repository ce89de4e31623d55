"""List a fault that is only an effect of another under that one, so that one cause is one finding.

A rule names the effects that it can foresee. The rest follow from the folds that the kinds declare.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from raild.detect.evidence import victims
from raild.detect.registry import SPECS, Class, is_a
from raild.detect.relations import Case
from raild.detect.snapshot import Snapshot
from raild.detect.verdict import State, Verdict
from raild.model.finding import Effect, Finding, Impact
from raild.model.grouping import grouped
from raild.model.kinds import Kind
from raild.model.names import natural_uncached

# This trait says that a fault has crowded or stopped traffic.
FELT = "felt"
MAX_EFFECTS, _MAX_NOTES = 64, 4


def fold(snapshot: Snapshot, verdicts: list[Verdict]) -> list[Verdict]:
    """A cause that is still in its hold keeps others from opening, but closes none.

    An outage that has paged stays open whatever befalls its links later, and one may open beside a page that is ending.
    """
    known = {v.id: found for v in verdicts if (found := v.finding or snapshot.open.get(v.id))}
    firm = {v.id for v in verdicts if v.id in snapshot.open or (v.state is State.FAULT and not v.hold)}
    pairs = [(effect, v.id) for v in verdicts if v.id in known for effect in v.explains]
    pairs += _related(snapshot, list(known.values()))
    ending = {v.id for v in verdicts if v.state is State.HEALTHY}
    outages = {id for id, found in known.items() if is_a(found.kind, Class.OUTAGE)}
    pages = {id for id in outages if victims.paged(snapshot.open.get(id))}
    pairs = [(e, cause) for e, cause in pairs if e not in pages and not (e in outages and cause in ending)]
    cause_of = {effect: cause for effect, cause in reversed(pairs) if cause in firm or effect not in snapshot.open}
    folded = grouped((_root(id, cause_of), known[id]) for id in known if id in cause_of and id not in ending)
    felt = grouped((cause, known[effect]) for effect, cause in pairs if effect in known and _is_felt(known[effect]))

    def final(verdict: Verdict) -> Verdict:
        if verdict.id in cause_of:
            return Verdict(verdict.id, State.FOLDED)
        if not verdict.finding or not (verdict.id in folded or verdict.id in felt):
            return verdict
        finding, own = with_felt(verdict.finding, felt[verdict.id]), folded[verdict.id]
        finding = finding.with_evidence(*[f.evidence[0] for f in own if f.kind == Kind.JOB_SLOWED][:_MAX_NOTES])
        effects = tuple(Effect(f.id, f.kind, f.reason, f.summary, f.where) for f in own[:MAX_EFFECTS])
        finding = replace(finding, effects=effects, more_effects=len(own) - len(effects))
        return replace(verdict, finding=_with_crowded_jobs(finding, felt[verdict.id]))

    return list(map(final, verdicts))


def _root(id: str, cause_of: Mapping[str, str]) -> str:
    seen = set()
    while id in cause_of and id not in seen:
        seen.add(id)
        id = cause_of[id]
    return id


def _is_felt(effect: Finding | Effect) -> bool:
    return is_a(effect.kind, Class.LOAD, Kind.JOB_STALLED)


def with_felt(cause: Finding, effects: Sequence[Finding | Effect]) -> Finding:
    """Add what these effects did to the traffic to its evidence."""
    notes = list(dict.fromkeys(f"as a result, {effect.summary}" for effect in effects if _is_felt(effect)))
    if not notes or FELT in cause.traits:
        return cause
    return replace(cause.with_evidence(*notes[:_MAX_NOTES]), traits=(*cause.traits, FELT))


def _with_crowded_jobs(cause: Finding, effects: list[Finding]) -> Finding:
    """A slow link, or a job that leaves its rails, also hurts whoever shares the links that it crowds."""
    hits = [cause.impact, *(effect.impact for effect in effects)]
    jobs = {job.job_id: job for hit in reversed(hits) for job in hit.jobs}
    if cause.kind not in (Kind.LINK_DEGRADED, Kind.CROSS_RAIL_TRAFFIC) or len(jobs) == len(cause.impact.jobs):
        return cause
    nodes = dict.fromkeys(node for hit in hits for node in hit.nodes)
    return replace(cause, impact=Impact(tuple(nodes), tuple(jobs[id] for id in sorted(jobs, key=natural_uncached))))


def _related(snapshot: Snapshot, findings: list[Finding]) -> Iterator[tuple[str, str]]:
    """Yield the id of each effect with that of its cause."""
    dead = {finding.where.switch for finding in findings if finding.kind in (Kind.LEAF_DOWN, Kind.SPINE_DOWN)}
    by_kind = grouped((finding.kind, Case(snapshot, finding, dead)) for finding in findings)
    for kind, own in by_kind.items():
        for folds, as_effect in ((SPECS[kind].folds_into, True), (SPECS[kind].explains, False)):
            for one in folds:
                others = [case for other, cases in by_kind.items() if is_a(other, *one.others) for case in cases]
                effects, causes = (own, others) if as_effect else (others, own)
                yield from ((e.finding.id, c.finding.id) for e in effects for c in causes if one.related(e, c))
