"""The jobs file: a YAML or JSON list of the jobs that are running."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, StringConstraints, model_validator

from raild.formats import hostlist, yaml_document
from raild.formats.yaml_document import Names, Section, refusal
from raild.model.errors import FormatError
from raild.model.job import Allocation, Job
from raild.model.names import printable


def _gpu_indices(value: Any) -> tuple[int, ...]:
    try:
        indices = hostlist.indices(",".join(map(str, value)) if isinstance(value, list) else str(value))
    except FormatError as error:
        raise refusal(str(error)) from None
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


def parse(data: bytes) -> tuple[Job, ...]:
    return tuple(
        Job(
            printable(entry.job_id),
            tuple(Allocation(printable(node), entry.gpu_indices) for node in entry.nodes),
            printable(entry.name),
            printable(entry.user),
        )
        for entry in yaml_document.parse(data, _File, list_key="jobs").jobs
    )
