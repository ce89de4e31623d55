"""Everything that is known at one moment."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from raild.counters.nics import Loads
from raild.counters.readings import Readings
from raild.model.cable_record import Risk
from raild.model.fabric import Fabric
from raild.model.finding import Finding
from raild.model.history import Activity
from raild.model.job import JobKey
from raild.model.job_record import Setback
from raild.model.nvlink import NodeLinks
from raild.model.observation import Endpoint, Target, TargetStatus
from raild.model.routes import RouteReport
from raild.model.shard import Share
from raild.topology.ranks import Placement

if TYPE_CHECKING:
    from raild.detect.cabling import Audit


_T = TypeVar("_T")
_caches: list[Any] = []


def of_latest(work_out: Callable[..., _T]) -> Callable[..., _T]:
    """Keep the last result until there is a new snapshot. A plain cache would keep an old one, which is large."""
    _caches.append(cached := lru_cache(maxsize=1)(work_out))
    return cached


class Departure(NamedTuple):
    """Jobs that left the scheduler's list together. Times are on the monotonic clock."""

    # They had ended by the first, and were still running at the second.
    time: float
    listed: float
    # From when they ran.
    placement: Placement
    # For each of them, the rails on which it had ACK timeouts at its end.
    timed_out: Mapping[str, frozenset[int | None]]


@dataclass(frozen=True, eq=False, kw_only=True)
class Heard:
    """This part of a snapshot comes straight from the polls and the configuration."""

    # This is on the monotonic clock.
    now: float
    interval: float
    # So many seconds of quiet make a stall, where the configuration says.
    stall_after: float | None
    targets: Mapping[Target, TargetStatus]
    # These hold what each target could not give, and what each part of its poll cost it.
    gaps: Mapping[Target, tuple[str, ...]]
    part_seconds: Mapping[Target, Mapping[str, float]]
    # These devices were polled out of turn, and should have answered by now.
    unanswered: frozenset[str]
    # Each spine's last route tables may be of any age.
    routes: Mapping[str, RouteReport]
    # These are the nodes whose NVLinks are to be read, and the readings that are fresh.
    nvlink_nodes: frozenset[str]
    nvlinks: Mapping[str, NodeLinks]
    # This says, by node, what could not be read of its NVLinks, however old the reading is.
    nvlink_gaps: Mapping[str, tuple[str, ...]]
    # This says why a scheduler could not list its drained nodes.
    drained_gaps: Mapping[Target, str]
    share: Share
    # These cables are in trouble, by their lower ends. It is None until the cable log has spoken.
    risks: Mapping[Endpoint, Risk] | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Snapshot(Heard):
    fabric: Fabric
    placement: Placement
    readings: Readings
    loads: Loads
    audit: "Audit"
    # These hold, by id, the findings that were open before this moment and the faults that were in their hold.
    open: Mapping[str, Finding]
    suspected: Mapping[str, Finding]
    # These hold, by job, what it is doing and the nodes that were free and fit when raild first saw it.
    activity: Mapping[str, Activity]
    openings: Mapping[str, frozenset[str]]
    # These are the spans in which each running job has lost time, as of the last evaluation.
    setbacks: Mapping[JobKey, tuple[Setback, ...]]
    # The scheduler has taken these nodes out of service on purpose.
    drained: frozenset[str]
    departed: tuple[Departure, ...]

    def __post_init__(self) -> None:
        for cache in _caches:
            cache.cache_clear()

    def open_of(self, *kinds: str) -> list[Finding]:
        return [finding for finding in self.open.values() if finding.kind in kinds]

    def targets_of(self, *kinds: str) -> dict[Target, TargetStatus]:
        return {target: status for target, status in self.targets.items() if target.kind in kinds}
