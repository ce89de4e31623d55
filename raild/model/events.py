"""All that can change the engine, as plain data that survives a pipe and a file.

Times are on the monotonic clock, unless they are called Unix times.
"""

from dataclasses import dataclass

from raild.model.cable_record import Risk
from raild.model.finding import Finding
from raild.model.inventory import Declarations, Inventory
from raild.model.job import JobKey, JobList
from raild.model.maintenance import Window
from raild.model.nvlink import NvlinkReport
from raild.model.observation import Observation, Target
from raild.model.routes import RouteReport
from raild.model.shard import Share
from raild.model.subnet import SubnetReport, Survey

Answer = Observation | JobList | SubnetReport | RouteReport | NvlinkReport


@dataclass(frozen=True)
class Configured:
    """The daemon has started or reloaded. What is known of the targets that stay is kept."""

    declared: Declarations
    targets: tuple[Target, ...]
    interval: float
    by_lane: bool = False
    stall_after: float | None = None


@dataclass(frozen=True)
class Discovered:
    found: Inventory | Survey
    source: Target | None = None


@dataclass(frozen=True)
class Polled:
    answer: Answer
    duration_seconds: float = 0.0


@dataclass(frozen=True)
class Failed:
    target: Target
    time: float
    error: str
    duration_seconds: float = 0.0
    # The target is still being discovered, or was not asked.
    pending: bool = False
    # raild has too few open files to ask it.
    unpolled: bool = False
    # The worker that polls it has died, or hangs.
    no_worker: bool = False
    # What raild reads it through has failed, so it was not asked.
    hidden: bool = False


@dataclass(frozen=True)
class Mishap:
    """Something has failed beside a target's sweeps. That counts as a failure, and is among its gaps for a time."""

    target: Target
    what: str
    until: float


@dataclass(frozen=True)
class Asked:
    """A device is being polled out of turn, and has `patience` seconds to answer."""

    device: str
    time: float
    patience: float


@dataclass(frozen=True)
class RanksObserved:
    job: JobKey
    # NCCL has told the node and the GPU of each rank.
    ranks: tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class Assessed:
    """The cable log finds these cables to be in trouble, and no others."""

    risks: tuple[Risk, ...]


@dataclass(frozen=True)
class Divided:
    """A shard has worked out its share. That follows from hashes of names, so a replay takes it as it was."""

    share: Share


@dataclass(frozen=True)
class Adopted:
    """These findings are the open ones from now on. A replay takes the daemon's at the end of its lead-in."""

    findings: tuple[Finding, ...]


@dataclass(frozen=True)
class Order:
    """Work that looks at the whole fabric, and may take seconds. With no request, it is an evaluation."""

    now: float
    unix_time: float
    # An operator may ask for one of these: to open a window, to end those of a name, or to forget something.
    open_window: Window | None = None
    end_windows: str | None = None
    forget: str | None = None


@dataclass(frozen=True)
class Stepped:
    """A slow step of an order has ended. This marks its place among the polls that came meanwhile."""


Event = (
    Configured
    | Discovered
    | Polled
    | Failed
    | Mishap
    | Asked
    | RanksObserved
    | Assessed
    | Divided
    | Adopted
    | Order
    | Stepped
)
