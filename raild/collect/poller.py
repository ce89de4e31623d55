"""Polls one target on its own schedule, so that a slow or dead one delays no other."""

import asyncio
import contextlib
import inspect
import logging
import math
import time
import zlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from raild.collect.file_budget import FileBudget, OutOfFiles
from raild.collect.rate_limiter import RateLimiter
from raild.config.targets import TargetSpec
from raild.model.errors import OutOfSight, RaildError, SourceError
from raild.model.events import Answer, Asked, Discovered, Event, Failed, Mishap, Polled
from raild.model.inventory import Inventory
from raild.model.link_health import HealthReport
from raild.model.observation import Target
from raild.model.shard import Depth
from raild.model.subnet import Survey
from raild.sources import surprises
from raild.sources.base import DeviceChanged, Source

if TYPE_CHECKING:
    from raild.engine.engine import Engine

log = logging.getLogger("raild")

# The next poll comes after this many intervals, by the number of failures in a row.
BACK_OFF = (1, 1, 1, 2, 2, 3)
# Discoveries follow a sign of change after this many intervals. LLDP takes up to 30 s to speak.
FOLLOW_UPS = (3, 12)
MAX_DISCOVERY_SECONDS = 300
HEALTH_SECONDS = 120
# So many polls out of turn are allowed a second, and in a burst.
OUT_OF_TURN = (1, 4)
# A living switch gives its link states within this time.
ANSWER_SECONDS = 1.0
# Polls begin at this many moments in an interval. A run of them costs less than each on its own, from a cold start.
TICKS = 100
# They fall due together, and all at once they would hold up the sweeps.
REDISCOVERIES_AT_ONCE = 32


class _StillDiscovering(SourceError):
    pass


async def _always() -> None:
    return


@dataclass(frozen=True)
class Outlet:
    """This is all that a poller has of the engine, which may be in another process."""

    apply: Callable[[Event], object]
    counts: Callable[[str], bool]
    remembered: Callable[[Target], Inventory | Survey | None]
    # The target has begun or ceased to fail.
    on_change: Callable[[], None] = lambda: None
    on_health: Callable[[HealthReport], None] = lambda _: None
    # This waits while the engine is far behind.
    room: Callable[[], Awaitable[None]] = _always

    @classmethod
    def to(cls, engine: "Engine") -> Self:
        return cls(engine.apply, engine.plan.counts, engine.plan.remembered)


@dataclass(frozen=True)
class Shared:
    """The pollers of one process share these limits."""

    rediscoveries: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(REDISCOVERIES_AT_ONCE))
    files: FileBudget = field(default_factory=FileBudget)


class Poller:
    def __init__(
        self, target_spec: TargetSpec, outlet: Outlet, patience: float = 15, shared: Shared | None = None
    ) -> None:
        self._outlet, self._apply, self._shared = outlet, outlet.apply, shared or Shared()
        self._answering, self._has_files = asyncio.Event(), False
        self.source = target_spec.source()
        self.target = self.source.target
        self._label = f"{self.target.name} ({self.target.source})"
        self._target_spec, self._map_only = target_spec, target_spec.depth is Depth.MAP
        interval = target_spec.interval
        self.source.publish, self.source.counted = self._publish, outlet.counts
        self._sweep_wanted, self._links_wanted = asyncio.Event(), asyncio.Event()
        self.source.prompt = self._sweep_wanted.set
        self._sweep_seconds = 0.0
        self._deadline = self.source.deadline or max(1.5 * interval, 30 if self.target.kind == "jobs" else 5)
        self._patience = max(3 * interval, patience)
        self._discovery: asyncio.Task[SourceError | None] | None = None
        self._discovered = False
        self._discoveries_due: list[float] = []
        self._failures = 0
        self.error: str | None = "not polled yet"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._release_files()
        if self._discovery:
            self._discovery.cancel()
            await asyncio.wait([self._discovery])
        with surprises.caught(partial(self._mishap, "closing its connection")):
            await self.source.close()

    async def run(self, delay: float) -> None:
        loops = {
            "polling it": self._sweep_forever,
            "reading its link states": self._check_links_forever,
            "reading it beside the sweeps": self.source.beside_sweeps,
            "reading its link health": self._read_health_forever,
        }
        async with self, asyncio.TaskGroup() as tasks:
            await asyncio.sleep(delay)
            for what, loop in loops.items():
                tasks.create_task(surprises.keep_running(loop, partial(self._mishap, what), self._target_spec.interval))

    async def _sweep_forever(self) -> None:
        due, limiter, polled = time.monotonic(), RateLimiter(*OUT_OF_TURN), False
        tick = self._target_spec.interval / TICKS
        while True:
            await self._outlet.room()
            on_schedule = time.monotonic() >= due
            self._sweep_wanted.clear()
            await self.poll()
            pause = self._target_spec.interval * BACK_OFF[min(self._failures, len(BACK_OFF) - 1)]
            if not polled and not self.error:
                # Discoveries that end together must not leave their targets polled together for ever.
                polled, due = True, due + (time.monotonic() - due) // pause * pause
            # A poll that overran is followed by a rest, never by a rush to catch up.
            due = max(due + pause * on_schedule, time.monotonic() + pause / 10)
            try:
                async with asyncio.timeout_at(math.ceil(due / tick) * tick):
                    await self._sweep_wanted.wait()
                    await limiter.wait()
            except TimeoutError:
                due = min(due, time.monotonic())

    def check_links(self) -> None:
        """Ask for its link states out of turn."""
        self._links_wanted.set()

    async def ask(self, call: Callable[[Source], Any]) -> Any:
        """Return what `call` makes of the source. It must be fit to be pickled, as must its result."""
        answer = call(self.source)
        return await answer if inspect.isawaitable(answer) else answer

    async def _check_links_forever(self) -> None:
        limiter = RateLimiter(*OUT_OF_TURN)
        while True:
            await self._links_wanted.wait()
            await limiter.wait()
            self._links_wanted.clear()
            # One that is failing is left to its back-off; and a failure here is for the next sweep to report.
            if self.error:
                continue
            patience = max(ANSWER_SECONDS, 2 * (self.source.links_seconds or self._sweep_seconds))
            self._apply(Asked(self.target.name, time.monotonic(), patience))
            seen = None
            # A switch that does not answer is no surprise.
            with surprises.caught(self._links_failed), contextlib.suppress(RaildError, TimeoutError):
                with contextlib.suppress(DeviceChanged):
                    async with asyncio.timeout(self._deadline):
                        seen = await self.source.links()
                if seen:
                    self._apply(Polled(seen, self._sweep_seconds))
                else:
                    self._sweep_wanted.set()

    async def _read_health_forever(self) -> None:
        """Each target has its own moment in the period, so that the readings of a fabric are spread over it."""
        period = self._target_spec.health_interval
        if period is None or self._map_only:
            return
        await asyncio.sleep(period * zlib.crc32(self._label.encode()) / 2**32)
        while True:
            await self._answering.wait()
            started = time.monotonic()
            if report := await self.read_health():
                self._outlet.on_health(report)
            # It is large, and the wait is long.
            del report
            await asyncio.sleep(max(started + period - time.monotonic(), period / 10))

    async def read_health(self) -> HealthReport | None:
        """A failure here is a gap in the report. It does not count against the sweeps."""
        try:
            async with asyncio.timeout(HEALTH_SECONDS):
                return await self.source.read_health()
        except TimeoutError:
            problem = f"no complete answer within {HEALTH_SECONDS} s"
        except RaildError as error:
            problem = str(error)
        return HealthReport(self.target, time.monotonic(), gaps=(problem,))

    def _links_failed(self, error: BaseException) -> None:
        self._mishap("reading its link states", error)
        self._sweep_wanted.set()

    async def poll(self) -> None:
        started = time.monotonic()
        with surprises.caught(partial(self._failed, started)):
            seen = await self._read()
            self._sweep_seconds = time.monotonic() - started
            self._apply(Polled(seen, self._sweep_seconds))
            if self._failures > 1 or self.source.wants_discovery:
                self.follow_up()
            self._set_error(None)
            self._rediscover_if_due()

    def _failed(self, started: float, error: BaseException) -> None:
        message, now = self._describe(error), time.monotonic()
        unpolled, hidden = isinstance(error, OutOfFiles), isinstance(error, OutOfSight)
        pending = unpolled or hidden or isinstance(error, _StillDiscovering)
        self._apply(Failed(self.target, now, message, now - started, pending=pending, unpolled=unpolled, hidden=hidden))
        # The lack of open files is logged once, not for each target.
        self._set_error(message, quiet=unpolled)

    def _publish(self, seen: Answer) -> None:
        with surprises.caught(partial(self._mishap, "taking in what it sent")):
            self._apply(Polled(seen))

    def _release_files(self) -> None:
        if self._has_files:
            self._shared.files.give_back(self.target)
            self._has_files = False

    async def _read(self) -> Answer:
        # Another shard's device needs open files only to be discovered at first. The reserve covers rediscoveries.
        if not self._has_files and not (self._map_only and self._discovered):
            self._shared.files.take(self.target)
            self._has_files = True
        known = self._outlet.remembered(self.target)
        self.source.remembered, self.source.last_inventory = (
            (known, None) if isinstance(known, Survey) else (None, known)
        )
        if self._discovered:
            with contextlib.suppress(DeviceChanged):
                return await self._sweep()
            self._discovered = False
        if self._discovery is None or (self._discovery.done() and not self._discovered):
            self._discovery = asyncio.create_task(self._discover())
        # A slow discovery goes on, but its target counts as tried.
        done, _ = await asyncio.wait([self._discovery], timeout=self._patience)
        if not done:
            raise _StillDiscovering("discovery has not finished: it answers slowly, or raild is short of CPU")
        if problem := self._discovery.result():
            raise problem
        return await self._sweep()

    async def _sweep(self) -> Answer:
        try:
            async with asyncio.timeout(self._deadline):
                return await self.source.sweep()
        except TimeoutError:
            raise SourceError(f"no complete answer within {self._deadline:g} s") from None

    async def _discover(self) -> SourceError | None:
        """Return why it failed, if it did."""
        limit = MAX_DISCOVERY_SECONDS if self.target.kind in ("switch", "subnet") else 4 * self._patience
        errors = list[BaseException]()
        try:
            with surprises.caught(errors.append):
                async with asyncio.timeout(limit):
                    inventory = await self.source.discover()
                if inventory:
                    self._apply(Discovered(inventory, self.target))
                if not self._discovered:
                    self.follow_up()
                self._discovered = True
                return None
        finally:
            if self._map_only:
                self._release_files()
        (error,) = errors
        if self._discovered and not isinstance(error, RaildError | TimeoutError):
            return SourceError(self._mishap("discovering it again", error))
        late = isinstance(error, TimeoutError)
        problem = f"discovery did not finish within {limit:g} s" if late else self._describe(error)
        if self._discovered:
            log.warning("%s: keeping the last discovery: %s", self._label, problem)
        return OutOfSight(problem) if isinstance(error, OutOfSight) else SourceError(problem)

    def follow_up(self) -> None:
        """A link that flaps moves the last follow-up back, but cannot make discoveries more frequent."""
        now = time.monotonic()
        soon, late = (
            now + min(n * self._target_spec.interval, self._target_spec.discovery_interval) for n in FOLLOW_UPS
        )
        self._discoveries_due = [min([soon, *self._discoveries_due]), late]

    def _rediscover_if_due(self) -> None:
        now = time.monotonic()
        if self._discoveries_due[0] <= now and (self._discovery is None or self._discovery.done()):
            self._discoveries_due = self._discoveries_due[1:] or [now + self._target_spec.discovery_interval]
            self._discovery = asyncio.create_task(self._rediscover())

    async def _rediscover(self) -> SourceError | None:
        async with self._shared.rediscoveries:
            return await self._discover()

    def _describe(self, error: BaseException) -> str:
        if isinstance(error, RaildError):
            return str(error)
        return f"raild could not handle its answer {surprises.report(f'{self._label}: a poll', error)}"

    def _mishap(self, what: str, error: BaseException) -> str:
        """The sweeps go on. It is told for as long as the slowest part of polling takes to come round again."""
        problem = f"raild failed in {what} {surprises.report(f'{self._label}: {what}', error)}"
        self._apply(Mishap(self.target, problem, time.monotonic() + 2 * self._target_spec.discovery_interval))
        return problem

    def _set_error(self, error: str | None, *, quiet: bool = False) -> None:
        if error != self.error:
            if error:
                log.log(logging.DEBUG if quiet else logging.WARNING, "%s: %s", self._label, error)
            elif self._failures:
                log.info("%s: answers again", self._label)
            self._outlet.on_change()
        self.error = error
        (self._answering.clear if error else self._answering.set)()
        self._failures = self._failures + 1 if error else 0
