"""A finding is a fault, as the operator is told of it."""

import functools
import hashlib
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from enum import StrEnum, auto

from raild.model.fabric import Basis
from raild.model.job import JobKey
from raild.model.names import natural_uncached
from raild.model.observation import Endpoint
from raild.model.racks import DarkRack, Mount


class Severity(StrEnum):
    """The worst comes first."""

    CRITICAL = "critical"
    WARNING = "warning"
    INFO = "info"


@dataclass(frozen=True)
class Where:
    node: str | None = None
    hca: str | None = None
    switch: str | None = None
    port: str | None = None
    rail: int | None = None
    unit: str | None = None
    job_id: str | None = None
    # Only a finding that speaks for one whole rack has this.
    rack: str | None = None

    @property
    def device(self) -> str:
        return self.node or self.switch or ""

    def known(self) -> dict[str, str | int]:
        return {key: value for key, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class JobImpact:
    job_id: str
    # These are empty if their basis is unknown.
    ranks: tuple[int, ...]
    rank_basis: Basis = Basis.ASSUMED


@dataclass(frozen=True)
class Impact:
    nodes: tuple[str, ...] = ()
    jobs: tuple[JobImpact, ...] = ()

    @property
    def job_ids(self) -> set[str]:
        return {job.job_id for job in self.jobs}


class Action(StrEnum):
    """This is the first thing to do about a fault."""

    CLEAN = auto()
    RESEAT = auto()
    REPLACE_CABLE = auto()
    REPLACE_FIBRE = auto()
    REPLACE_MODULE = auto()
    RESET_PORT = auto()
    CHECK_BREAKOUT = auto()
    MOVE_CABLE = auto()
    ADD_CABLE = auto()
    CHECK_POWER = auto()
    CHECK_DEVICE = auto()
    CHECK_ACCESS = auto()
    CHANGE_SETTING = auto()
    CHECK_JOB = auto()
    RESTART_JOB = auto()
    MOVE_JOB = auto()
    WAIT = auto()
    REPORT_BUG = auto()


@dataclass(frozen=True)
class Remedy:
    action: Action
    # This is NODE:HCA, SWITCH:PORT, a device, a rack or a job; or None where the fault has no one place.
    target: str | None


@dataclass(frozen=True)
class Effect:
    """An effect is a finding that has folded into its cause."""

    id: str
    kind: str
    reason: str
    summary: str
    where: Where


@dataclass(frozen=True)
class Finding:
    id: str
    kind: str
    severity: Severity
    # The summary has no measurements, so that it stays the same while the fault does.
    summary: str
    where: Where
    evidence: tuple[str, ...]
    action: str
    impact: Impact = Impact()
    # This is in Unix seconds.
    since: float = 0.0
    # raild cannot see the fault at present. It is open only because nothing has shown it to be over.
    held: bool = False
    # These signals, leaves or checks showed the fault. It is over only once each is seen to be sound.
    signs: tuple[str, ...] = ()
    # Later verdicts and triage need these facts, such as that it cuts a GPU off. The state file holds the
    # words of both signs and traits, so they cannot be renamed.
    traits: tuple[str, ...] = ()
    # This says why it is only info, though the fault is worse: maintenance, a drained node, or a port that was shut.
    muted: str = ""
    unmuted_severity: Severity | None = None
    # If it stands for several links, these are their lower ends, or for NVLinks their GPUs.
    members: tuple[Endpoint, ...] = ()
    # This ending of `action` names the nodes to keep off. Advice for one job puts its own in that place.
    restart: str = ""
    # A shard found it, and lacks evidence that another has. The action says which.
    partial: bool = False
    # The reason is one of those that its kind declares, and decides the remedy. Format 1 stored neither.
    reason: str = ""
    remedy: Remedy | None = None
    # This is the id of the finding that pages for it.
    caused_by: str | None = None
    effects: tuple[Effect, ...] = ()
    more_effects: int = 0
    # These say where its devices are, as far as the plan does.
    mounts: tuple[Mount, ...] = ()
    # Its devices went dark with these racks.
    dark_racks: tuple[DarkRack, ...] = ()

    @property
    def own_severity(self) -> Severity:
        return self.unmuted_severity or self.severity

    def with_evidence(self, *lines: str) -> "Finding":
        return replace(self, evidence=(*self.evidence, *lines))

    def mute(self, reason: str) -> "Finding":
        return replace(self, severity=Severity.INFO, muted=reason, unmuted_severity=self.own_severity)


def worst_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    ranks = list(Severity)
    return tuple(sorted(findings, key=lambda f: (ranks.index(f.severity), f.kind, natural_uncached(f.summary))))


# While a recording is anonymised, this gathers what the digest of each id is made from.
SUBJECTS: ContextVar[dict[str, tuple[str, ...]] | None] = ContextVar("subjects", default=None)


@functools.lru_cache(maxsize=1 << 16)
def finding_id(kind: str, *subject: str) -> str:
    """An id is the same after a restart and on another host, since only the kind and the subject go into it."""
    digest = hashlib.sha256("\0".join(subject).encode()).hexdigest()[:12]
    if (subjects := SUBJECTS.get()) is not None:
        subjects[digest] = subject
    return f"{kind}-{digest}"


# The audit keeps its own ids, of which it has several for each NIC.
uncached_id = finding_id.__wrapped__


def job_finding_id(kind: str, job: JobKey, *detail: str) -> str:
    """This bypasses the cache, which jobs that have ended would fill."""
    return uncached_id(kind, *map(str, job), *detail)
