"""The jobs file: a YAML or JSON list of the jobs that are running."""

import json
import re
from functools import lru_cache
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, StringConstraints, model_validator

from raild.formats import yaml_document
from raild.formats.schedulers import hostlist
from raild.formats.text import decode
from raild.formats.yaml_document import Names, Section, refusal, refusing
from raild.model.job import Allocation, Job
from raild.model.names import printable

# Lines that can come before the first word on jobs.
_PREAMBLE = re.compile(r"\s*+(---|%YAML \S+|version:\s*+[^\s#]*)?\s*+(#.*)?")
# JSON writes a character such as an emoji as a pair of escapes, which YAML refuses. A backslash may itself be escaped.
_SURROGATES = re.compile(r"\\\\|((?:\\ud[89a-f][0-9a-f]{2})+)", re.IGNORECASE)


def _gpu_indices(value: Any) -> tuple[int, ...]:
    with refusing():
        indices = hostlist.indices(",".join(map(str, value)) if isinstance(value, list) else str(value))
    if len(set(indices)) < len(indices):
        raise refusal("lists a GPU twice; keep one")
    return indices


class _Entry(Section):
    job_id: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    nodes: Names
    gpu_indices: Annotated[tuple[int, ...] | None, BeforeValidator(_gpu_indices)] = None
    name: str = ""
    user: str = ""


class _File(Section):
    version: Literal["1"] = "1"
    jobs: tuple[_Entry, ...] = ()

    @model_validator(mode="after")
    def _ids_differ(self) -> Self:
        seen = set()
        for entry in self.jobs:
            if entry.job_id in seen:
                raise refusal(f"job {printable(entry.job_id)} is listed twice; give each job one entry")
            seen.add(entry.job_id)
        return self


# A daemon reads the file every interval, and most often it is as it was.
@lru_cache(maxsize=1)
def parse(data: bytes) -> tuple[Job, ...]:
    text = decode(data)
    if text.lstrip().startswith(("[", "{")):
        text = _SURROGATES.sub(lambda found: printable(json.loads(f'"{found[1]}"')) if found[1] else found[0], text)
    entries = yaml_document.parse(text.encode(), _File, list_key="jobs").jobs
    return tuple(
        Job(
            printable(entry.job_id),
            tuple(Allocation(printable(node), entry.gpu_indices) for node in entry.nodes),
            printable(entry.name),
            printable(entry.user),
        )
        for entry in entries
    )


def shows_its_end(data: bytes) -> bool:
    """JSON that is cut short cannot be read, nor can []. A YAML list that is cut short is a shorter list."""
    lines = [line.strip() for line in decode(data).splitlines() if not _PREAMBLE.fullmatch(line)]
    return bool(re.match(r"[\[{]|jobs:\s*\[", "".join(lines[:2])))


def is_blank(data: bytes) -> bool:
    """It says nothing of jobs, as it also does for a moment while it is rewritten in place."""
    return all(map(_PREAMBLE.fullmatch, decode(data).splitlines()))
