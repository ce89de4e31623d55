"""The ledger is what all runs of `raild drain --apply` share: the breaker, whose turn it is, and the last actions.

Kubernetes' ledger is a ConfigMap, which a pod can write and the daemon only reads. Slurm has no such place, so the
daemon keeps its ledger, and takes changes through the inbox. Both are stored under these fields' names.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

SLURM, KUBERNETES = "slurm", "kubernetes"
# Every reason that raild gives a scheduler begins with this.
MARK = "raild:"
# The reason of a node in a maintenance window begins with this.
PLANNED = "in maintenance"
# A cordon has its reason in this annotation, and Kubernetes records it as set by this manager.
ANNOTATION, MANAGER = "raild/reason", "raild-drain"
# Unless one unit is more, raild holds at most this percentage of the nodes. It is our own choice.
BREAKER_PERCENT = 10


def default_limit(nodes: int, largest_unit: int) -> int:
    return max(nodes * BREAKER_PERCENT // 100, largest_unit, 1)


@dataclass(frozen=True)
class Deed:
    """A deed is one action. It is written down as unconfirmed before it is tried, so that none goes unrecorded."""

    id: str
    # This is in Unix seconds.
    time: float
    action: Literal["drain", "resume", "trip", "reset"]
    user: str
    reason: str
    node: str = ""
    finding_id: str = ""
    outcome: Literal["unconfirmed", "done", "skipped", "failed"] = "done"
    detail: str = ""


@dataclass(frozen=True)
class Ledger:
    # This says why the breaker has tripped, if it has.
    tripped: str = ""
    # These were drained when a person last reset the breaker, and no longer count towards it.
    accepted: tuple[str, ...] = ()
    # A run is at work until this Unix time, unless it says sooner that it has finished.
    busy_until: float = 0.0
    deeds: tuple[Deed, ...] = ()


class Versioned(NamedTuple):
    """A change names the version that it was made from, and is refused if there has been another since."""

    ledger: Ledger
    version: str


class DrainLog(Protocol):
    # Both are by scheduler. A problem says why its ledger cannot be followed.
    ledgers: Mapping[str, Versioned]
    problems: Mapping[str, str]

    @property
    def config_map(self) -> str:
        """Return the namespace and name of the ConfigMap that holds Kubernetes' ledger."""

    async def between(self, start: float, end: float) -> list[tuple[str, Deed]]:
        """Return the deeds of a span with their schedulers, oldest first."""
