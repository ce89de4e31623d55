"""The running daemon: pollers feed the engine, and each evaluation is published and saved."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import replace
from functools import partial

from aiohttp import web

from raild.api.state import AppState, Cables
from raild.collect import process
from raild.collect.fast_poll import FastPoll
from raild.collect.schedule import Schedule
from raild.collect.traps import Traps
from raild.config import link
from raild.config.main import Config, explained
from raild.config.targets import TargetSpec
from raild.daemon import reloading, systemd
from raild.daemon.auth import AuthMiddleware
from raild.daemon.cable_keeper import CableKeeper
from raild.daemon.desk import Desk
from raild.daemon.drain_keeper import DrainKeeper
from raild.daemon.inbox import Inbox
from raild.daemon.inventory_keeper import InventoryKeeper
from raild.daemon.job_keeper import JobKeeper
from raild.daemon.listening import listen_on, listening
from raild.daemon.offers import Offers
from raild.daemon.pacing import pause
from raild.daemon.plan_keeper import PlanKeeper
from raild.daemon.rank_finder import find_ranks_forever
from raild.daemon.saving import Writer
from raild.engine.engine import Engine, Saved
from raild.model.errors import RaildError
from raild.model.events import Configured
from raild.model.maintenance import Window
from raild.model.names import printable
from raild.model.observation import Target
from raild.model.shard import Shard
from raild.recorder.recorder import Recorder
from raild.recorder.ring import Limits
from raild.serve.app import application
from raild.sources import surprises
from raild.store.archive import StoredArchive
from raild.store.retention import Retention
from raild.store.state import StateFile

log = logging.getLogger("raild")

# The salvage of a large state file may take longer than systemd waits for a start.
LOAD_SECONDS = 900

# One line of the log names at most this many problems of a maintenance window.
_MAX_PROBLEMS = 20


class Daemon:
    def __init__(self, config: Config, state: StateFile) -> None:
        self._config = config
        self._state = state
        systemd.notify(f"EXTEND_TIMEOUT_USEC={LOAD_SECONDS * 10**6}")
        saved = state.load()
        shard = Shard(config.settings.shard.index, config.settings.shard.count)
        self._recorder = Recorder(state.path.parent, saved, shard)
        self._engine = Engine(saved, shard, listener=self._recorder.note)
        self._retention = Retention(saved.history)
        self._cables = CableKeeper(state.path.parent, self._engine, self._retention)
        self._wake = asyncio.Event()
        self._reload = asyncio.Event()
        self._alert_until = 0.0
        self._fast_poll = fast_poll = FastPoll(self._engine.plan, self._wake.set)
        self._schedule = Schedule(self._engine, fast_poll, self._on_change, self._cables.take, config.settings.workers)
        self.traps = Traps(fast_poll.trap) if config.settings.traps else None
        inventories = InventoryKeeper(state.path.parent, self._engine.plan, lambda: self.site, lambda: self._config)
        plans = PlanKeeper(state.path.parent, lambda: self.site, lambda: self._config)
        supplements: list[reloading.Supplement] = [inventories, plans]
        self._reloader = reloading.Reloader(config, supplements, lambda: self._schedule.targets, self._adopt)
        with explained(config.path):
            self._configure(*self._reloader.complete(config))
        self.site = AppState(self._engine.evaluate(time.monotonic(), time.time()))
        self._recorder.judged(self.site.report, self._engine)
        self._saved, self._history = self._engine.saved(), self._engine.history()
        self._desk = Desk(self._engine)
        self.site.evaluating = self._desk.turn.locked
        self._desk.release, self.site.inventories = inventories.release, inventories.describe()
        self.site.drains = self._drains = DrainKeeper(
            state.path.parent, lambda: self._config, lambda: self._archive.oldest
        )
        self._inbox = Inbox(state.path.parent, self._desk, self._evaluate, self._drains)
        self.site.archive = self._archive = StoredArchive(state.path, lambda: self._history, state.mend)
        self.site.cables = Cables(self._cables.log, self._cables.store, self._cables.problems)
        self.site.job_log = self._jobs = JobKeeper(
            state.path.parent,
            self.site,
            self._archive,
            oldest=lambda: self._retention.oldest(self._config.settings.jobs.retention),
            oldest_history=lambda: self._retention.oldest(self._config.settings.history_retention),
        )
        self.site.offer = Offers(self._schedule.source_of).get
        self.site.traps = self.traps.counts if self.traps else {}
        self.site.inbox = {"folder": str(self._inbox.folder), "daemon": self._inbox.token}
        # This says where it listens, once it does.
        self.url = ""

    def request_reload(self) -> None:
        self._reload.set()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        process.widen_thread_pool()
        self._auth = AuthMiddleware(application(self.site), self._config.web)
        runner = self._auth.runner
        await runner.setup()
        try:
            await self._listen(runner)
            self._recorder.start()
            async with asyncio.TaskGroup() as tasks:
                self._schedule.start(tasks)
                loops: dict[str, Callable[[], Awaitable[None]]] = {
                    "the evaluation": self._evaluate_forever,
                    "a reload": self._reload_forever,
                    **self._reloader.loops,
                    "the watchdog": self._watchdog,
                    "the trimming of memory": process.trim_forever,
                    "the renewal of certificates": partial(self._auth.renew_forever, self._config.settings.interval),
                    "the job log": self._jobs.keep_forever,
                    "the record of drains": self._drains.follow_forever,
                    "the inbox": self._inbox.serve_forever,
                    "the search for ranks": partial(find_ranks_forever, self.site, self._engine, self._schedule),
                }
                if self.traps:
                    loops["the lookup of traps' senders"] = self.traps.resolve_forever
                own = [
                    tasks.create_task(surprises.keep_running(loop, partial(surprises.report, what)))
                    for what, loop in loops.items()
                ]
                own += map(tasks.create_task, (self._save_forever(), self._cables.save_forever()))
                systemd.notify("READY=1")
                try:
                    yield
                finally:
                    systemd.notify("STOPPING=1")
                    self._schedule.stop()
                    for task in own:
                        task.cancel()
        finally:
            if self.traps:
                self.traps.close()
            await runner.cleanup()
            self._recorder.close()

    async def _listen(self, runner: web.AppRunner) -> None:
        if self.traps and (traps := self._config.settings.traps):
            with listening(f"{traps.listen} for traps"):
                await self.traps.listen(traps.listen)
            log.info("taking traps on UDP port %d, with the engine ID %s", self.traps.port, traps.engine.hex())
        host = await asyncio.to_thread(link.default_host, self._config)
        address = await listen_on(runner, self._config.settings.listen, self._auth.tls)
        self.url = f"{self._config.web.scheme}://{address}"
        self._reached_at: tuple[str, int] = host, runner.addresses[0][1]
        self._describe_site()
        log.info("listening on %s, with %d targets", self.url, len(self._schedule.targets))
        if self._config.settings.is_empty:
            log.warning("%s names nothing to watch", self._config.path)

    def _describe_site(self) -> None:
        self._cables.configure(self._config.settings.link_health)
        self.site.lane_detail = self._config.settings.metrics.lane_detail
        self.site.lean = self._config.settings.metrics.lean
        self.site.cluster = self._config.settings.cluster
        self.site.url = link.base(self._config, *self._reached_at)
        self.site.drill = self._config.settings.drill
        self.site.notice = "Drill: this fabric is simulated." if self.site.drill else self.site.notice

    def _configure(self, config: Config, targets: Mapping[TargetSpec, Target]) -> None:
        settings = config.settings
        self._config = config
        self._schedule.configure(targets)
        if self.traps:
            self.traps.configure(settings)
        # Secrets are dumped as asterisks.
        shown, recording = settings.model_dump(mode="json", exclude_defaults=True), settings.recording
        # These come last, since a reload that fails can undo all but them.
        self._engine.apply(
            Configured(
                config.declared,
                tuple(targets.values()),
                settings.interval,
                by_lane=settings.metrics.queue_detail,
                stall_after=settings.jobs.stall_after,
            )
        )
        limits = Limits(recording.keep, recording.max_size) if recording.enabled else None
        self._recorder.configure(limits, settings.interval, shown)

    def _on_change(self) -> None:
        # The verdict on a leaf can also turn when a device falls overdue, which no event marks.
        self._alert_until = time.monotonic() + 2 * self._config.settings.interval
        self._wake.set()

    async def _evaluate_forever(self) -> None:
        started = ended = time.monotonic()
        while True:
            interval = self._config.settings.interval
            due = started + (interval / 4 if ended < self._alert_until else interval)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(due - time.monotonic()):
                    await self._wake.wait()
            took, news, all_tried = ended - started, self._wake.is_set(), self._engine.plan.all_tried
            await asyncio.sleep(pause(took, time.monotonic() - ended, interval, news=news, all_tried=all_tried))
            self._wake.clear()
            started = time.monotonic()
            try:
                async with self._desk.turn:
                    await self._evaluate()
            except Exception as error:
                # The last report stays up and goes stale, which the alert rules and the watchdog both notice.
                surprises.report("the evaluation", error)
            ended = time.monotonic()

    async def _evaluate(self) -> None:
        """The caller has the desk's turn."""
        before = {finding.id: finding for finding in self.site.report.findings}
        outcomes = {entry.id: entry.outcome for entry in self._history if isinstance(entry, Window)}
        report = await self._desk.order()
        self._recorder.judged(report, self._engine)
        self.site.recording_problem = self._recorder.problem
        self._schedule.update()
        self.site.worker_restarts = [worker.restarts for worker in self._schedule.workers]
        self._saved, self._history = self._engine.saved(), self._engine.history()
        self.site.publish(report)
        for finding in report.findings:
            if before.pop(finding.id, None) is None:
                log.warning("opened %s (%s): %s", finding.kind, finding.severity, finding.summary)
        for finding in before.values():
            log.info("closed %s: %s", finding.kind, finding.summary)
        for window in {entry.id: entry for entry in self._history if isinstance(entry, Window)}.values():
            if window.outcome is not outcomes.get(window.id):
                problems = "; ".join(window.problems[:_MAX_PROBLEMS]) or "all is back and seen well"
                log.warning("maintenance of %s has ended: %s", window.target, problems)
        up = sum(status.up for status in report.snapshot.targets.values())
        systemd.notify(
            f"STATUS={up} of {len(report.snapshot.targets)} targets up, {len(report.findings)} findings open"
        )
        await self._desk.aside(self.site.well.follow, report)
        await self._cables.follow(self._desk, report)
        if report.ready:
            await self._desk.aside(self.site.recent.add, report.snapshot)

    async def _save_forever(self) -> None:
        """This runs apart from evaluation, so that a disk that hangs does not stop the monitoring."""
        writer = Writer()
        changed = self.site.changed
        try:
            while True:
                await changed.wait()
                changed = self.site.changed
                await writer.run(self._save, self._saved)
        finally:
            self._desk.close()
            writer.submit(self._save, replace(self._engine.saved(), history=self._engine.history()))
            writer.shutdown()

    def _save(self, saved: Saved) -> None:
        try:
            self._archive.oldest = self._retention.oldest(self._config.settings.history_retention)
            self._state.save(saved, self._archive.oldest)
            self.site.state_ok = True
            return
        except RaildError as error:
            problem = str(error)
        except Exception as error:
            problem = f"cannot write {self._state.path} {surprises.report('saving', error)}"
        if self.site.state_ok:
            log.error("%s; monitoring goes on, but a restart would forget what changes from now", problem)
        self.site.state_ok = False

    async def _reload_forever(self) -> None:
        while True:
            await self._reload.wait()
            self._reload.clear()
            systemd.notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
            try:
                await self._reloader.renew(reread=True)
            except RaildError as error:
                log.error("keeping the old configuration: %s", printable(str(error)))
                self.site.reload_ok = False
            else:
                self._describe_site()
                self.site.reload_ok = True
                log.info("reloaded %s, with %d targets", self._config.path, len(self._schedule.targets))
            systemd.notify("READY=1")

    async def _adopt(self, config: Config, targets: Mapping[TargetSpec, Target]) -> None:
        parts = (self, self._schedule, self._fast_poll, self._auth, self._auth.tls, self.traps)
        async with self._desk.turn:
            with reloading.undone_on_error(*filter(None, parts)):
                # Unless the file was read again, the certificates in force may be newer than these.
                if config.web is not self._config.web:
                    self._auth.configure(config.web)
                self._configure(config, targets)
            self._schedule.update()
        self._wake.set()

    async def _watchdog(self) -> None:
        while seconds := systemd.watchdog_seconds():
            if not self.site.stale:
                systemd.notify("WATCHDOG=1")
            await asyncio.sleep(seconds / 3)
