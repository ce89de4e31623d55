"""What the daemon needs of a source."""

from abc import ABC, abstractmethod

from raild.model.errors import SourceError
from raild.model.inventory import Inventory
from raild.model.job import JobList
from raild.model.observation import Observation, Target


class DeviceChanged(SourceError):
    """What discovery learned no longer holds, so a sweep would put values under the wrong names."""


class Source(ABC):
    """One target over one protocol. Failures are SourceError; the caller sets deadlines."""

    target: Target
    # Set by a sweep that met something new, to ask for an early discovery.
    wants_discovery: bool = False

    async def discover(self) -> Inventory | None:
        """Learn names and neighbours. Runs before the first sweep, and later beside sweeps."""
        return None

    @abstractmethod
    async def sweep(self) -> Observation | JobList:
        """Read what changes from one interval to the next."""

    async def close(self) -> None:
        return None
