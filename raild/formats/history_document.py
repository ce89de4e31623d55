"""History as JSON. Its fields are public."""

from dataclasses import asdict
from typing import Any

from raild.formats import finding_document
from raild.formats.wording import timestamp
from raild.model.history import Cable, Episode
from raild.model.maintenance import Window


def episode(found: Episode) -> dict[str, Any]:
    return {
        **finding_document.dump(found.finding),
        "since": timestamp(found.start),
        "ended": timestamp(found.end) if found.over else None,
        "links": list(map(_cable, found.cables)),
    }


def _cable(cable: Cable) -> dict[str, Any]:
    return {**asdict(cable), "ranks": [{"job_id": job, "rank": rank, "gpu": gpu} for job, rank, gpu in cable.ranks]}


def window(found: Window) -> dict[str, Any]:
    return {
        "id": found.id,
        "target": found.target,
        "reason": found.reason,
        "user": found.user,
        "since": timestamp(found.start),
        "until": timestamp(found.end),
        "over": found.over,
        "links": len(found.baseline),
        "problems": found.problems,
    }
