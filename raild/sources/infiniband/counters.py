"""Reads the counters of a subnet's switches in turn, a few at a time and at a bounded rate."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Collection
from functools import lru_cache
from itertools import compress

from raild.formats.infiniband import perfquery
from raild.formats.infiniband.iblinkinfo import Listing
from raild.formats.wording import count
from raild.model import signals
from raild.model.errors import SourceError
from raild.model.kinds import Need
from raild.model.observation import Key, Observation, Target, switch_port
from raild.model.signals import Scope, Signal
from raild.sources.infiniband.tools import Vantage
from raild.sources.spec import DISCARDS, Offer, SourceSpec

# LIDs above this are for multicast. A switch that the subnet manager has not reached has 0 or 65535.
_LAST_UNICAST_LID = 0xBFFF
# A command that starts late may be made up for within this time. The pace is slower by as much in a second, so no
# second has more queries for it.
_CATCH_UP_SECONDS = 0.02

# Each value has its port, its signal, and whether it is saturated. Columns spare the garbage collector.
_Shape = tuple[list[int], list[Signal], list[bool]]


class Packer:
    """Makes observations of switches' counters, with the same keys for as long as they have the same counters."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._keys: dict[str, tuple[_Shape, tuple[Key, ...]]] = {}

    def keep(self, guids: Collection[str]) -> None:
        self._keys = {guid: known for guid, known in self._keys.items() if guid in guids}

    def pack(self, guid: str, ports: perfquery.Ports, taken: float) -> Observation:
        values = [value for found in ports.values() for value in found.values()]
        shape = (
            [port for port, found in ports.items() for _ in found],
            [signal for found in ports.values() for signal in found],
            [value is None for value in values],
        )
        if guid not in self._keys or self._keys[guid][0] != shape:
            self._keys[guid] = shape, _keys(tuple(shape[0]), tuple(shape[1]), tuple(shape[2]))
        keys = self._keys[guid][1]
        values += [1] * (len(keys) - len(values))
        return Observation.of(Target(guid, self._source, "switch"), keys, values, taken, time.monotonic())

    def gaps(self) -> list[str]:
        stuck = sum(sum(saturated) for (_, _, saturated), _ in self._keys.values())
        gap = f"{count(stuck, 'counter is', 'counters are')} saturated, and unknown until someone resets them"
        return [gap] if stuck else []


class CounterReader:
    def __init__(self, concurrency: int, queries_per_second: int, interval: float) -> None:
        self._concurrency = concurrency
        self._queries_per_second = queries_per_second / (1 + _CATCH_UP_SECONDS)
        self._seconds = max(interval / 2, 3)
        self._free_at = 0.0
        # Both are by GUID.
        self._tried: dict[str, float] = {}
        self.problems: dict[str, str] = {}
        self.packer = Packer("perfquery")

    async def read(
        self, vantage: Vantage, listing: Listing, until: float, deliver: Callable[[Observation], None]
    ) -> int:
        """Those that have waited longest come first. Return how many were left when time ran out."""
        self.packer.keep(listing.lids)
        self._tried = {guid: self._tried.get(guid, 0) for guid in listing.lids}
        self.problems = {guid: problem for guid, problem in self.problems.items() if guid in listing.lids}
        waiting = deque(sorted(listing.lids, key=lambda guid: self._tried[guid]))

        async def work() -> None:
            while waiting and max(time.monotonic(), self._free_at) < until:
                guid = waiting.popleft()
                self._tried[guid] = time.monotonic()
                self.problems.pop(guid, None)
                try:
                    deliver(await self._read_one(vantage, guid, listing.lids[guid], listing.ports[guid].keys()))
                except SourceError as error:
                    self.problems[guid] = str(error)

        async with asyncio.TaskGroup() as workers:
            for _ in range(self._concurrency):
                workers.create_task(work())
        return len(waiting)

    async def _read_one(self, vantage: Vantage, guid: str, lid: int, listed: Collection[int]) -> Observation:
        if not 0 < lid <= _LAST_UNICAST_LID:
            raise SourceError("it has no LID; check the subnet manager")
        ports, problem = await self._query(vantage, lid, len(listed), extended=True)
        taken, wide = time.monotonic(), set[Signal]().union(*ports.values())
        # Newer switches have every counter in the extended attribute, and some old ones lack that altogether.
        if signals.TRANSMIT_WAIT not in wide:
            plain, plain_problem = await self._query(vantage, lid, len(listed), extended=False)
            # A narrow counter never stands in for a wide one that a port has lost, as the two differ in value.
            narrow = {port: {s: v for s, v in values.items() if s not in wide} for port, values in plain.items()}
            ports = {port: narrow.get(port, {}) | ports.get(port, {}) for port in sorted({*plain, *ports})}
            problem = problem or plain_problem
        if not ports:
            raise SourceError(problem or "perfquery printed no counters")
        most = max(map(len, ports.values()))
        if lacking := [port for port in listed if len(ports.get(port, ())) < most]:
            problem = (
                problem or f"perfquery's output is incomplete for {count(len(lacking), 'port')}, such as {lacking[0]}"
            )
        if problem:
            self.problems[guid] = problem
        return self.packer.pack(guid, ports, taken)

    async def _query(
        self, vantage: Vantage, lid: int, port_count: int, *, extended: bool
    ) -> tuple[perfquery.Ports, str | None]:
        # perfquery asks for the switch's capabilities and its number of ports, then for each port.
        start = max(self._free_at, time.monotonic() - _CATCH_UP_SECONDS)
        self._free_at = start + (port_count + 3) / self._queries_per_second
        await asyncio.sleep(start - time.monotonic())
        text, problem = await vantage.counters(lid, self._seconds, extended=extended)
        return perfquery.parse(text, lid), problem


@lru_cache(maxsize=64)
def _keys(ports: tuple[int, ...], kinds: tuple[Signal, ...], saturated: tuple[bool, ...]) -> tuple[Key, ...]:
    ends = {port: switch_port("", str(port)) for port in set(ports)}
    counters = [Key(ends[port], signal) for port, signal in zip(ports, kinds, strict=True)]
    stuck = list(compress(counters, saturated))
    return (*counters, *(Key(key.endpoint, signals.SATURATED, key.signal.name) for key in stuck))


def offers(fix: str) -> dict[str, Offer]:
    return {
        "bytes": Offer(Need.PORT_BYTES, fix, (Scope.SWITCH_PORT, signals.TRANSMIT_BYTES)),
        "errors": Offer(Need.ERRORS, fix, (Scope.SWITCH_PORT, signals.SYMBOL_ERRORS)),
        "discards": Offer(Need.PORT_DISCARDS, fix, (Scope.SWITCH_PORT, *DISCARDS)),
        "transmit waits": Offer(Need.TRANSMIT_WAITS, fix, (Scope.SWITCH_PORT, signals.TRANSMIT_WAIT)),
    }


_FIX = "run `perfquery -x -a -l LID` on one switch, as raild's user, and see why it fails"
SPEC = SourceSpec(
    name="perfquery",
    summary="Reads the counters of InfiniBand switches in band.",
    under="infiniband",
    make=None,
    first_aid=_FIX,
    offers=offers(_FIX),
)
