"""This module holds what every answer is given: the daemon's state, and a way to read a query's flags."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from raild.api.node_fitness import WellTimes
from raild.api.recent import RecentPast
from raild.counters.readings import STALE_INTERVALS
from raild.engine.report import Report
from raild.formats import when
from raild.model.answers.status import InventoryJson
from raild.model.cable_record import CableArchive
from raild.model.drain import DrainLog
from raild.model.errors import FormatError, prefixed
from raild.model.history import Archive
from raild.model.job_log import JobLog
from raild.model.offer import Offer
from raild.wear.cable_log import CableLog


class Cables(NamedTuple):
    """Another thread changes the log, so a reader copies a mapping of it before going through that."""

    log: CableLog
    archive: CableArchive | None = None
    # These say why the cables are not being judged or saved.
    problems: Mapping[str, str] = {}


@dataclass
class AppState:
    report: Report
    cluster: str = ""
    # Links in pages begin with this.
    url: str = ""
    # If this is set, the fabric is simulated, and its names may be those of real nodes.
    drill: bool = False
    # The page shows this line at its top.
    notice: str = ""
    # If this is set, /metrics leaves out the ports of healthy spines and cores.
    lean: bool = False
    # If this is set, /metrics has the light of every lane.
    lane_detail: bool = False
    reload_ok: bool = True
    inventories: Sequence[InventoryJson] = ()
    netbox: InventoryJson | None = None
    # This says why their lists are not being saved.
    inventory_problems: Mapping[str, str] = field(default_factory=dict)
    state_ok: bool = True
    # This says why events are not being recorded, unless that is on purpose.
    recording_problem: str = ""
    # This counts the traps that have come, by outcome.
    traps: Mapping[str, int] = field(default_factory=dict)
    # This has an entry for each worker.
    worker_restarts: Sequence[int] = ()
    archive: Archive | None = None
    job_log: JobLog | None = None
    cables: Cables = field(default_factory=lambda: Cables(CableLog()))
    # This asks Slurm what it would give a new job.
    offer: Callable[[], Awaitable[Offer | None]] | None = None
    drains: DrainLog | None = None
    well: WellTimes = field(default_factory=WellTimes)
    recent: RecentPast = field(default_factory=RecentPast)
    # This says where commands hand in their requests, and by which name they address this daemon.
    inbox: Mapping[str, str] = field(default_factory=dict)
    # This says whether an evaluation is under way, to which answers give way.
    evaluating: Callable[[], bool] = lambda: False
    closing: bool = False
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    def publish(self, report: Report) -> None:
        self.report = report
        changed, self.changed = self.changed, asyncio.Event()
        changed.set()

    async def reports(self, longest_wait_seconds: float) -> AsyncIterator[Report]:
        """Yield the report now, after each change and after each wait without one, until the server closes."""
        while not self.closing:
            changed = self.changed
            yield self.report
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), longest_wait_seconds)

    @property
    def age_seconds(self) -> float:
        return time.monotonic() - self.report.snapshot.now

    @property
    def stale(self) -> bool:
        return self.age_seconds > STALE_INTERVALS * self.report.snapshot.interval


def flag(query: Mapping[str, str], key: str, *, default: bool) -> bool:
    if query.get(key, "0") not in ("0", "1"):
        raise FormatError(f"{key} should be 0 or 1")
    return query[key] == "1" if key in query else default


def time_of(state: AppState, query: Mapping[str, str], key: str) -> float | None:
    with prefixed(key):
        return when.moment(query[key], state.report.unix_time) if key in query else None
