"""Jobs as a scheduler reports them, and their ranks on the fabric."""

from dataclasses import dataclass

from raild.model.fabric import Nic
from raild.model.observation import Target


@dataclass(frozen=True)
class Allocation:
    node: str
    # GPU indices; None for the whole node.
    gpus: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Job:
    job_id: str
    # In the scheduler's order, which is the order of the ranks.
    allocations: tuple[Allocation, ...]
    name: str = ""
    user: str = ""
    # Unix seconds. Ids recur, so a job is its id and its start.
    started: float | None = None
    # Slurm gives a task of an array or a part of a heterogeneous job a plain number too.
    alias: str = ""


@dataclass(frozen=True)
class JobList:
    """All the running jobs of one scheduler."""

    target: Target
    jobs: tuple[Job, ...]
    # On the monotonic clock.
    received: float


@dataclass(frozen=True)
class Rank:
    job_id: str
    rank: int
    node: str
    gpu: int
    nics: tuple[Nic, ...]
