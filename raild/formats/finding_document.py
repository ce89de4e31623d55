"""A finding as JSON. Its fields are public."""

from dataclasses import asdict
from typing import Any

from raild.formats.wording import timestamp
from raild.model.finding import Finding


def dump(found: Finding) -> dict[str, Any]:
    return {
        "id": found.id,
        "kind": found.kind,
        "severity": found.severity,
        "since": timestamp(found.since),
        "held": found.held,
        "summary": found.summary,
        "where": found.where.known(),
        "evidence": found.evidence,
        "action": found.action,
        "impact": asdict(found.impact),
    }
