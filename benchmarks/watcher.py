"""Drives the real engine from a simulated cluster in simulated time, on the daemon's schedule."""

import heapq
import itertools
from dataclasses import replace

from raild.collect.poller import BACK_OFF, FOLLOW_UPS
from raild.engine.engine import Engine
from raild.model.events import Configured, Discovered, Failed, Polled
from raild.model.inventory import Declarations
from raild.model.shard import Shard
from raild.sim import reports

INTERVAL = 10.0
DISCOVERY_INTERVAL = 300.0
EPOCH = 1_800_000_000.0
# How long a poll that gets no answer takes to fail.
TIMEOUT = 6.0


def _links_of(seen):
    return replace(seen, valid=seen.valid & [not key.signal.counter for key in seen.keys])


class Watcher:
    """Switches answer from caches of up to `cache_seconds`, and a share `loss` of all polls gets no answer.

    With `shards` there is an engine for each, and `engine` and `report` are the first one's.
    """

    def __init__(self, cluster, *, cache_seconds=5.0, loss=0.01, polled=lambda device: True, shards=1):
        self.cluster, self._loss, chance = cluster, loss, cluster.chance
        self._shards = shards
        self._devices = list(filter(polled, (cluster.switches | cluster.nodes).values()))
        self._agents = {
            device: reports.Agent(cluster, device, 0 if device.hcas else chance.uniform(0.6, 1) * cache_seconds)
            for device in self._devices
        }
        # What the configuration declares beside the names, as of the next start.
        self.declared = {}
        # Called with each report.
        self.listeners = []
        # Each finding as it last was, and the severities that it has had.
        self.ever, self.severities = {}, {}
        self.start()

    def start(self, *saved):
        self.engines = [Engine(s, Shard(n, self._shards)) for n, s in enumerate(saved or [None] * self._shards)]
        self.engine, self._queue, self._order = self.engines[0], [], itertools.count()
        names = [tuple(d.name for d in self._devices if bool(d.hcas) == nodes) for nodes in (False, True)]
        for engine in self.engines:
            engine.apply(
                Configured(
                    Declarations(*names, **self.declared),
                    (*map(reports.target, self._devices), reports.SCHEDULER),
                    INTERVAL,
                )
            )
        self._failures = dict.fromkeys(self._devices, 0)
        self._discoveries = {device: [] for device in self._devices}
        self._alert_until = self._evaluated = -INTERVAL
        for device in self._devices:
            self._at(self.cluster.chance.uniform(0, INTERVAL), self._poll, device)
        self._at(0, self._list_jobs)
        self._at(0, self._tick)
        return self

    def restart(self):
        return self.start(*(engine.saved() for engine in self.engines))

    def run(self, intervals):
        until = self.cluster.now + intervals * INTERVAL
        while self._queue[0][0] <= until:
            time, _, step, arguments = heapq.heappop(self._queue)
            self.cluster.advance(time)
            step(*arguments)
        self.cluster.advance(until)
        return self

    def evaluate(self):
        now = self._evaluated = self.cluster.now
        self.reports = [engine.evaluate(now, EPOCH + now) for engine in self.engines]
        self.report = self.reports[0]
        for finding in (finding for report in self.reports for finding in report.findings):
            self.ever[finding.id] = finding
            self.severities.setdefault(finding.id, {}).setdefault(finding.severity, now)
        for listener in self.listeners:
            listener(self.report)
        return self

    def _at(self, delay, step, *arguments):
        heapq.heappush(self._queue, (self.cluster.now + delay, next(self._order), step, arguments))

    def _tick(self):
        for agent in self._agents.values():
            agent.tick()
        if self.cluster.now < self._alert_until or self.cluster.now - self._evaluated >= 0.99 * INTERVAL:
            self.evaluate()
        self._at(INTERVAL / 4, self._tick)

    def _list_jobs(self):
        for engine in self.engines:
            engine.apply(Polled(reports.jobs(self.cluster)))
        self._at(INTERVAL, self._list_jobs)

    def _poll(self, device):
        now, failures, due = self.cluster.now, self._failures[device], self._discoveries[device]
        if not device.answers or self.cluster.chance.random() < self._loss:
            self._failures[device] += 1
            self._at(TIMEOUT, self._fail, device)
            self._at(INTERVAL * BACK_OFF[min(failures + 1, len(BACK_OFF) - 1)], self._poll, device)
            return
        first = not due
        if first or due[0] <= now:
            inventory = self._inventory(device)
            for engine in self.engines:
                engine.apply(Discovered(inventory))
            due[:] = due[1:] or [now + DISCOVERY_INTERVAL]
        seen = self._agents[device].observe()
        readings = [
            r for e in self.engines for r in e.apply(Polled(seen if e.plan.counts(device.name) else _links_of(seen)))
        ]
        rose, fell = any(r.link_rose for r in readings), any(r.link_fell for r in readings)
        if first or failures > 1 or rose:
            due[:] = [min(now + FOLLOW_UPS[0] * INTERVAL, due[0]), now + FOLLOW_UPS[1] * INTERVAL]
        if failures > 1 or rose or fell:
            self._alert_until = now + 2 * INTERVAL
        self._failures[device] = 0
        self._at(INTERVAL, self._poll, device)

    def _inventory(self, device):
        return reports.inventory(self.cluster, device)

    def _fail(self, device):
        for engine in self.engines:
            engine.apply(Failed(reports.target(device), self.cluster.now, "no reply"))
        if self._failures[device] == 2:
            self._alert_until = self.cluster.now + 2 * INTERVAL
