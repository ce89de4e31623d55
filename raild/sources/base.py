"""What the daemon needs of a source."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection

from raild.formats.nccl import nccl_ras
from raild.model.errors import SourceError
from raild.model.events import Answer
from raild.model.inventory import Inventory
from raild.model.link_health import HealthReport
from raild.model.observation import Observation, Target
from raild.model.subnet import Survey


class DeviceChanged(SourceError):
    """What discovery learned no longer holds, so a sweep would put values under the wrong names."""


class Source(ABC):
    """One target over one protocol. Failures are SourceError; the caller sets deadlines."""

    target: Target
    # This is set by a sweep that met something new, to ask for an early discovery.
    wants_discovery: bool = False
    # This is set by a caller that makes no rates, so that the source need not hold back a first value that it doubts.
    read_once: bool = False
    # This is set by a caller that wants each priority and queue apart, even those that have never counted.
    by_lane: bool = False
    # This is a sweep's deadline in seconds, where the usual one does not suit.
    deadline: float | None = None
    # This is how long `links` usually takes, where it is offered.
    links_seconds: float | None = None
    # The caller sets these: where to hand in what cannot wait for the sweep's end, and what it knows of a subnet.
    publish: Callable[[Answer], object]
    # This asks for a sweep now, as when a stream breaks.
    prompt: Callable[[], object]
    remembered: Survey | None = None
    # This is what it remembers of a node, perhaps from before a reload or a restart.
    last_inventory: Inventory | None = None
    # This says whether a switch's counters are wanted, by its name or its GUID. Another shard's are not.
    counted: Callable[[str], bool] = staticmethod(lambda _: True)

    async def discover(self) -> Inventory | Survey | None:
        """Learn names and neighbours. Runs before the first sweep, and later beside sweeps."""
        return None

    @abstractmethod
    async def sweep(self) -> Answer:
        """Read what changes from one interval to the next."""

    async def links(self) -> Observation | None:
        """Return the last sweep with its link states read anew, or None if only a sweep can. It runs beside sweeps."""
        return None

    async def beside_sweeps(self) -> None:
        """Read what is too slow for a sweep, and publish it. This runs for as long as the target is polled."""
        return

    async def read_health(self) -> HealthReport | None:
        """Read the modules and the bit errors of its ports, or return None if it never can.

        This runs every few minutes beside the sweeps, after a discovery has worked, and must not hold a sweep up.
        """
        return None

    async def try_extras(self) -> dict[str, bool]:
        """Try once each offer that a sweep does not show, and say by its name whether it is given."""
        return {}

    def ports_at(self, if_indexes: Collection[int]) -> list[str]:
        """Return the names of those ports whose ifIndex it knows."""
        return []

    async def nccl_ranks(self) -> tuple[nccl_ras.Process, ...]:
        """Return the ranks of the job whose RAS listens on this node, if its settings allow that question."""
        return ()

    async def close(self) -> None:
        return None
