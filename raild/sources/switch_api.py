"""Sweeps a switch whose API gives link state in one request, and the rest in others that may be slow.

Each value carries the time at which it was read, so one that a sweep did not read again keeps its series and its rate.
"""

import asyncio
import contextlib
import math
import time
from abc import abstractmethod
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace
from typing import ClassVar, NamedTuple

import numpy as np

from raild.formats.switches import optics
from raild.formats.switches.switch_json import Cells
from raild.model import signals
from raild.model.errors import SourceError
from raild.model.inventory import SwitchInventory
from raild.model.link_health import HealthReport, PortHealth
from raild.model.observation import Key, Observation, Target, switch_port
from raild.sources.base import Source
from raild.sources.spec import switch_offers
from raild.sources.uptime import Uptime

# A rate is taken over three intervals, so a counter that was read less often would at times have none.
SELDOM = 3
# A value that has not been read again for this many intervals is dropped.
KEEP_INTERVALS = SELDOM + 1.5
_LINKS = ("link state", "")
_FIX = "let this login read it, where the platform counts it; docs/reference/sources.md says what raild asks for"
OFFERS = switch_offers(_FIX, {"ECN": f"have the switch count ECN marks, and {_FIX}", "LLDP": "turn on LLDP"})


class Request(NamedTuple):
    """What follows link state in a sweep."""

    what: str
    # This is the port, if it is for one.
    where: str
    read: Callable[[], Awaitable[Cells]]
    # This counts intervals.
    period: int = 1


class _Sample(NamedTuple):
    cells: Cells
    keys: tuple[Key, ...]
    time: float


class SwitchApiSource(Source):
    # This is how many requests may be in flight.
    at_once: ClassVar[int] = 1

    def __init__(self, target: Target, interval: float) -> None:
        self.target = target
        self._interval = interval
        self._samples: dict[tuple[str, str], _Sample] = {}
        self._tried: dict[tuple[str, str], float] = {}
        self._states: dict[str, int | None] = {}
        self._uptime = Uptime()
        self._sweep_gaps: list[str] = []
        self._turn = asyncio.Lock()
        # Link state has been asked for, and has not come.
        self._unanswered = False
        # A port has come, gone or risen since the last sweep ended.
        self._news = False
        self._swept: Observation | None = None

    @abstractmethod
    async def _read_inventory(self) -> SwitchInventory: ...

    @abstractmethod
    async def _read_links(self) -> tuple[Cells, Sequence[Request]]:
        """Return link state, and the requests that are to follow, with the kinds that matter most first."""

    @abstractmethod
    async def _read_health(self, links: optics.Links) -> tuple[tuple[PortHealth, ...], list[str]]:
        """Return the modules and bit errors of these ports, and what could not be read."""

    @abstractmethod
    def _gaps(self) -> Iterator[str]:
        """Say what the switch has refused."""

    async def discover(self) -> SwitchInventory:
        inventory = await self._read_inventory()
        if not inventory.ports:
            raise SourceError("the switch lists no Ethernet port; check that this login may read its interfaces")
        heard = any(port.neighbors for port in inventory.ports)
        return inventory if heard else replace(inventory, gaps=(*inventory.gaps, "no LLDP neighbours; turn on LLDP"))

    async def sweep(self) -> Observation:
        started, before = time.monotonic(), self._states
        taken, requests = await self._refresh_links()
        if before and self._states != before:
            self.publish(self._observe(taken))
        seconds = max(started + 0.9 * self._interval - taken, 0.25 * self._interval, 1)
        if self.counted(self.target.name):
            self._sweep_gaps = await self._read_rest(requests, started, seconds)
        self.wants_discovery, self._news = self._news, False
        self._swept = self._observe(self._samples[_LINKS].time)
        return self._swept

    async def links(self) -> Observation:
        return self._observe((await self._refresh_links())[0])

    async def read_health(self) -> HealthReport | None:
        if not self.counted(self.target.name):
            return None
        ports, gaps = await self._read_health(optics.links_in(self._swept))
        return HealthReport(self.target, time.monotonic(), ports, tuple(gaps))

    async def _refresh_links(self) -> tuple[float, Sequence[Request]]:
        async with self._turn:
            started, self._unanswered = time.monotonic(), True
            cells, requests = await self._read_links()
            self._unanswered = False
        self.links_seconds = time.monotonic() - started
        states = {port: up for (port, signal, _, _), up in cells.items() if signal == signals.UP}
        if all(up is None for up in states.values()):
            raise SourceError("the switch gives the state of no port; check that this login may read its interfaces")
        before, self._states = self._states or states, states
        self._news |= states.keys() != before.keys() or any(up and not before[p] for p, up in states.items())
        self._store(_LINKS, cells)
        return self._samples[_LINKS].time, requests

    async def _read_rest(self, requests: Sequence[Request], started: float, seconds: float) -> list[str]:
        """Of each kind, what has waited longest goes first, so that what does not fit has the next turn."""
        self._tried = {r[:2]: self._tried.get(r[:2], -math.inf) for r in requests}
        kinds = {what: rank for rank, what in enumerate(dict.fromkeys(r.what for r in requests))}
        due = [r for r in requests if r.period == 1 or started - self._tried[r[:2]] > (r.period - 0.5) * self._interval]
        queue = iter(sorted(due, key=lambda r: (kinds[r.what], self._tried[r[:2]])))
        wanted, ended, failures = Counter(r.what for r in due), Counter[str](), {}

        async def work() -> None:
            for request in queue:
                self._tried[request[:2]] = started
                try:
                    self._store(request[:2], await request.read())
                except SourceError as error:
                    failures[request.what] = f"{request.what}: {error}"
                ended[request.what] += 1

        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds), asyncio.TaskGroup() as workers:
                for _ in range(self.at_once):
                    workers.create_task(work())
        late = "; ".join(
            f"{what} of {n} of {wanted[what]} ports" if wanted[what] > 1 else what
            for what, n in (wanted - ended).items()
        )
        return [*failures.values(), *([f"not read within the interval: {late}; raise interval"] if late else [])]

    def _store(self, name: tuple[str, str], cells: Cells) -> None:
        if name != _LINKS:
            links = self._samples[_LINKS].cells
            cells = {cell: value for cell, value in cells.items() if cell[0] in self._states and cell not in links}
        old = self._samples.get(name)
        if old and list(old.cells) == list(cells):
            keys = old.keys
        else:
            keys = tuple(Key(switch_port(self.target.name, port), s, lane, part) for port, s, lane, part in cells)
        self._samples[name] = _Sample(cells, keys, time.monotonic())

    def _observe(self, taken: float) -> Observation:
        oldest = taken - KEEP_INTERVALS * self._interval
        self._samples = {name: sample for name, sample in self._samples.items() if sample.time >= oldest}
        samples = self._samples.values()
        keys = tuple(key for sample in samples for key in sample.keys)
        values = [value for sample in samples for value in sample.cells.values()]
        times = np.repeat([sample.time for sample in samples], [len(sample.keys) for sample in samples])
        # A sweep that the switch's death cut short ends by its own clock, which is no sign of life.
        heard = max(sample.time for sample in samples if sample.cells) if self._unanswered else time.monotonic()
        seen = Observation.of(self.target, keys, values, taken, heard)
        return replace(seen, boot=self._uptime.boot, gaps=(*self._gaps(), *self._sweep_gaps), times=times)
