"""This module writes a finding as JSON. Its fields are public."""

from collections.abc import Iterable
from dataclasses import asdict

from raild.formats.wording import timestamp
from raild.model.answers.findings import BriefFinding, FindingJson, MountJson, WithImpact
from raild.model.finding import Finding, Impact
from raild.model.racks import Mount


def dump(found: Finding) -> FindingJson:
    return {
        "id": found.id,
        "kind": found.kind,
        "severity": found.severity,
        "since": timestamp(found.since),
        "held": found.held,
        "partial": found.partial,
        "muted": found.muted or None,
        "summary": found.summary,
        "where": found.where.known(),
        "mounts": mounts(found.mounts),
        "dark_racks": [rack.rack for rack in found.dark_racks],
        "evidence": found.evidence,
        "action": found.action,
        "reason": found.reason or None,
        "remedy": asdict(found.remedy) if found.remedy else None,
        "caused_by": found.caused_by,
        "effects": [asdict(e) | {"where": e.where.known(), "caused_by": found.id} for e in found.effects],
        "more_effects": found.more_effects,
        **impact(found.impact),
    }


def mounts(found: Iterable[Mount]) -> list[MountJson]:
    return [{"device": mount.device, "rack": mount.rack, "position": mount.position} for mount in found]


def brief(found: Finding) -> BriefFinding:
    """Return what a link says of a finding that is on it."""
    return {
        "id": found.id,
        "kind": found.kind,
        "severity": found.severity,
        "held": found.held,
        "summary": found.summary,
        "muted": found.muted or None,
    }


def impact(found: Impact) -> WithImpact:
    return {
        "impact": {"nodes": found.nodes, "jobs": [{"job_id": job.job_id, "ranks": job.ranks} for job in found.jobs]},
        "rank_basis_by_job": {job.job_id: job.rank_basis for job in found.jobs},
    }
