"""Keeps one poller running for each target, here or in a worker, through reloads and changes of a shard's share."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from raild.collect.fast_poll import FastPoll
from raild.collect.poller import Outlet, Poller, Shared
from raild.collect.workers import pool
from raild.collect.workers.worker import RemotePoller, Worker
from raild.config.targets import TargetSpec
from raild.engine.engine import Engine
from raild.model.events import Event
from raild.model.link_health import HealthReport
from raild.model.observation import Target
from raild.model.shard import Depth, Share
from raild.sources.base import Source

# The first polls are spread this far apart, up to one interval in all.
STAGGER_SECONDS = 0.02


class Schedule:
    def __init__(
        self,
        engine: Engine,
        fast_poll: FastPoll,
        on_change: Callable[[], None],
        on_health: Callable[[HealthReport], None],
        workers: int | None,
    ) -> None:
        """Without a number of `workers`, it follows from the number of targets."""
        self._engine, self._fast_poll, self._on_change = engine, fast_poll, on_change
        self._outlet = replace(Outlet.to(engine), on_change=on_change, on_health=on_health)
        self._shared, self._wanted_workers = Shared(), workers
        self.targets: Mapping[TargetSpec, Target] = {}
        self.workers: list[Worker] = []
        self._places: Mapping[str, int | None] = {}
        self._pollers: dict[TargetSpec, Poller | RemotePoller] = {}
        self._by_target: dict[Target, Poller | RemotePoller] = {}
        self._tasks: dict[TargetSpec, asyncio.Task[None]] = {}
        self._worker_tasks: list[asyncio.Task[None]] = []
        self._group: asyncio.TaskGroup | None = None
        # The pollers were made for this share, and these are the ones that run.
        self._share: Share | None = None
        self._running: object = None

    def configure(self, targets: Mapping[TargetSpec, Target]) -> None:
        """Make the pollers, which `update` starts. A poller whose spec is as it was goes on undisturbed."""
        count = pool.default_count(len(targets), pool.cores()) if self._wanted_workers is None else self._wanted_workers
        self.workers = self.workers + [Worker(n, self._engine.plan) for n in range(len(self.workers), count)]
        self._places = pool.spread(targets.values(), len(self.workers), self._places)
        share = self._engine.plan.share
        wanted = ((replace(target_spec, depth=share.depth(target)), target) for target_spec, target in targets.items())
        self._pollers = {spec: self._pollers.get(spec) or self._poller(spec, target) for spec, target in wanted}
        self._by_target = {poller.target: poller for poller in self._pollers.values()}
        self._fast_poll.configure(
            poller for target_spec, poller in self._pollers.items() if target_spec.depth > Depth.MAP
        )
        self.targets, self._share = targets, share

    def start(self, group: asyncio.TaskGroup) -> None:
        self._group = group
        self.update()

    def stop(self) -> None:
        self._group = None
        self._fast_poll.close()
        for task in (*self._tasks.values(), *self._worker_tasks):
            task.cancel()

    def update(self) -> None:
        if self._group is None:
            return
        if self._share != self._engine.plan.share:
            self.configure(self.targets)
        for worker in self.workers:
            worker.update()
        if self._running is self._pollers:
            return
        self._running = self._pollers
        self._worker_tasks += [
            self._group.create_task(w.run_forever()) for w in self.workers[len(self._worker_tasks) :]
        ]
        for target_spec in self._tasks.keys() - self._pollers.keys():
            self._tasks.pop(target_spec).cancel()
        new = [target_spec for target_spec in self._pollers if target_spec not in self._tasks]
        interval = min((target_spec.interval for target_spec in new), default=0)
        for position, target_spec in enumerate(new):
            delay = position * min(STAGGER_SECONDS, interval / len(new))
            self._tasks[target_spec] = self._group.create_task(self._pollers[target_spec].run(delay))

    def poller_of(self, target: Target) -> Poller | RemotePoller | None:
        return self._by_target.get(target)

    def source_of(self, target: Target) -> Source | None:
        """Only the sources of jobs are sure to be in this process."""
        return poller.source if isinstance(poller := self._by_target.get(target), Poller) else None

    def _poller(self, target_spec: TargetSpec, target: Target) -> Poller | RemotePoller:
        outlet = replace(self._outlet, apply=partial(self._apply, target))
        if target.kind == "jobs" or (place := self._places[target.name]) is None:
            return Poller(target_spec, outlet, shared=self._shared)
        return RemotePoller(self.workers[place], target_spec, target, outlet)

    def _apply(self, target: Target, event: Event) -> None:
        for reading in self._engine.apply(event):
            if reading.link_fell or reading.link_rose:
                self._fast_poll.links_changed(target.name)
                self._on_change()
            if reading.link_rose and (poller := self._by_target.get(target)):
                poller.follow_up()
            if reading.link_fell:
                fallen = {end for end, times in reading.falls.items() if times[-1] == reading.time}
                self._fast_poll.links_fell(target.name, fallen)
