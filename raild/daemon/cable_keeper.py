"""Runs the cable log after each evaluation, and saves its changes apart from that, since a disk may hang."""

import asyncio
import time
from pathlib import Path

from raild.config.settings import LinkHealthSettings
from raild.daemon.desk import Desk
from raild.daemon.saving import Writer, noting
from raild.engine.engine import Engine
from raild.engine.report import Report
from raild.model.cable_record import Changes
from raild.model.events import Assessed
from raild.model.link_health import HealthReport
from raild.sources import surprises
from raild.store.cable_store import CableStore
from raild.store.retention import Retention
from raild.wear.cable_log import CableLog

# While the disk takes nothing, this many hours and days of ends wait for it: half a day's, at 8,192 GPUs.
MAX_WAITING = 600_000


class CableKeeper:
    def __init__(self, directory: Path, engine: Engine, retention: Retention) -> None:
        self.store = CableStore(directory)
        self.log = CableLog(self.store.load())
        self._engine, self._retention, self._settings = engine, retention, LinkHealthSettings()
        self._told: Assessed | None = None
        self._unsaved, self._changed = Changes(), asyncio.Event()
        # This says why the records are not being judged, and why they are not being saved.
        self.problems: dict[str, str] = {}

    def configure(self, settings: LinkHealthSettings) -> None:
        self._settings, self.log.period, self.log.enabled = settings, settings.interval, settings.enabled

    def take(self, report: HealthReport) -> None:
        self.log.take(self._engine.plan.named(report))

    async def follow(self, desk: Desk, report: Report) -> None:
        """The caller has the desk's turn. What goes wrong here must not stop the evaluations."""
        if not report.ready:
            return
        try:
            assessed = await desk.aside(self.log.follow, report)
        except Exception as error:
            self.problems["judging"] = f"raild failed in judging the cables {surprises.report('the cable log', error)}"
            return
        self.problems.pop("judging", None)
        if assessed != self._told:
            self._engine.apply(assessed)
            self._told = assessed
        changes, self.log.changes = self.log.changes, Changes()
        # A save that failed is tried again, since a quiet fabric may bring no other change for a long time.
        if changes != Changes() or "saving" in self.problems:
            self._unsaved.add(changes)
            self._changed.set()

    async def save_forever(self) -> None:
        writer = Writer()
        try:
            while True:
                await self._changed.wait()
                self._changed.clear()
                changes = self._take_unsaved(every_record=self.store.wants_all)
                if not await writer.run(self._save, changes):
                    changes.add(self._unsaved)
                    del changes.trends[:-MAX_WAITING]
                    self._unsaved = changes
        finally:
            self._unsaved.add(self.log.changes)
            writer.submit(self._save, self._take_unsaved(every_record=True))
            writer.shutdown()

    def _take_unsaved(self, *, every_record: bool) -> Changes:
        changes, self._unsaved = self._unsaved, Changes()
        if every_record:
            changes.records |= {record.id: record for record in list(self.log.places.records.values())}
            self.store.wants_all = False
        return changes

    def _save(self, changes: Changes) -> bool:
        outcome = "cables are still judged, but a restart would forget what changes from now"
        with noting(self.problems, "saving the cables", outcome):
            if changes != Changes():
                oldest = self._retention.oldest(self._settings.retention)
                self.store.save(changes, oldest, min(oldest + self._settings.retention, time.time()))
        return "saving" not in self.problems
