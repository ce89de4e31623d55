"""Owns what outlives one poll: the remembered topology, the counters, the jobs and the findings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from raild.counters.history import History, Reading
from raild.counters.readings import Readings
from raild.counters.rollup import Rollup
from raild.detect import judge
from raild.detect.leaf_down import leaf_id
from raild.detect.snapshot import Snapshot
from raild.detect.verdict import State
from raild.engine.ledger import Ledger
from raild.engine.report import Report
from raild.model.fabric import Fabric
from raild.model.finding import Finding
from raild.model.inventory import Declarations, Inventory
from raild.model.job import Job, JobList
from raild.model.observation import Observation, Target, TargetStatus
from raild.topology.build import build
from raild.topology.memory import Memory
from raild.topology.ranks import Placement


@dataclass(frozen=True)
class Saved:
    """What survives a restart."""

    memory: Memory = field(default_factory=Memory)
    findings: tuple[Finding, ...] = ()
    # By the name of the target that listed them.
    jobs: Mapping[str, tuple[Job, ...]] = field(default_factory=dict)


class Engine:
    def __init__(self, saved: Saved | None = None) -> None:
        saved = saved or Saved()
        self._memory = saved.memory
        self._jobs = dict(saved.jobs)
        self._ledger = Ledger(saved.findings)
        self._declared = Declarations()
        self._interval = 10.0
        self._by_lane = False
        self._targets: dict[Target, TargetStatus] = {}
        self._histories: dict[Target, History] = {}
        self._readings: dict[Target, Reading] = {}
        self._observations: dict[Target, Observation] = {}
        self._rollup = Rollup()
        # None when something that they are made from has changed.
        self._fabric: Fabric | None = None
        self._placement: Placement | None = None
        self._ready = False

    def configure(
        self, declared: Declarations, targets: Sequence[Target], interval: float, *, by_lane: bool = False
    ) -> None:
        """At the start and on each reload. What is known of targets that stay is kept."""
        same_counting = (interval, by_lane) == (self._interval, self._by_lane)
        self._declared, self._interval, self._by_lane = declared, interval, by_lane
        self._targets = {target: self._targets.get(target, TargetStatus()) for target in targets}
        self._histories = {t: h for t, h in self._histories.items() if t in self._targets and same_counting}
        self._readings = {t: reading for t, reading in self._readings.items() if t in self._targets}
        self._observations = {t: seen for t, seen in self._observations.items() if t in self._targets}
        self._jobs = {t.name: self._jobs[t.name] for t in targets if t.kind == "jobs" and t.name in self._jobs}
        self._memory = self._memory.retire(declared)
        self._fabric = None

    def learn(self, inventory: Inventory) -> None:
        before = self._memory.inventories.get(inventory.name)
        self._memory = self._memory.learn(inventory)
        if self._memory.inventories[inventory.name] != before:
            self._fabric = None

    def ingest(self, seen: Observation | JobList, duration_seconds: float = 0.0) -> Reading | None:
        status = self._targets[seen.target]
        self._targets[seen.target] = TargetStatus(seen.received, seen.received, None, duration_seconds, status.failures)
        name = seen.target.name
        if isinstance(seen, JobList):
            if seen.jobs != self._jobs.get(name):
                self._jobs[name], self._placement = seen.jobs, None
            return None
        if seen.target not in self._histories:
            self._histories[seen.target] = History(self._interval, by_lane=self._by_lane)
        self._observations[seen.target] = seen
        self._readings[seen.target] = self._histories[seen.target].add(seen)
        return self._readings[seen.target]

    def fail(
        self, target: Target, time: float, error: str, duration_seconds: float = 0.0, *, pending: bool = False
    ) -> None:
        status = self._targets[target]
        self._targets[target] = replace(
            status,
            last_attempt=time,
            error=error,
            duration_seconds=duration_seconds,
            failures=status.failures + (not pending),
            pending=pending,
        )

    @property
    def all_tried(self) -> bool:
        return all(status.last_attempt is not None for status in self._targets.values())

    def evaluate(self, now: float, unix_time: float) -> Report:
        """`now` is on the monotonic clock, as the observations are; `unix_time` only dates findings."""
        if self.all_tried and not self._ready:
            self._ready, self._fabric = True, None
        if self._fabric is None:
            self._fabric, self._memory = build(self._declared, self._memory, settled=self.all_tried)
            self._placement = None
        if self._placement is None:
            self._placement = Placement(self._fabric, (job for jobs in self._jobs.values() for job in jobs))
        readings = Readings(self._readings, now, self._interval)
        snapshot = Snapshot(
            now,
            self._interval,
            self._fabric,
            self._placement,
            readings,
            dict(self._targets),
            self._ledger.open,
        )
        verdicts = judge(snapshot)
        self._ledger.record(verdicts, self._interval, unix_time - now, settled=self.all_tried)
        healthy = {verdict.id for verdict in verdicts if verdict.state is State.HEALTHY}
        leaves = ((leaf.name, leaf_id(leaf)) for leaf in self._fabric.leaves)
        return Report(
            snapshot,
            unix_time - now,
            self._ready,
            self._ledger.findings(),
            {name: id not in self._ledger.open for name, id in leaves if id in healthy or id in self._ledger.open},
            self._rollup.advance(self._fabric, readings, self._placement.sole_job),
            {target: self._gaps(target) for target in self._targets},
            {target: seen.part_seconds for target, seen in self._observations.items()},
        )

    def saved(self) -> Saved:
        return Saved(self._memory, self._ledger.findings(), dict(self._jobs))

    def _gaps(self, target: Target) -> tuple[str, ...]:
        inventory = self._memory.inventories.get(target.name) if target.kind != "jobs" else None
        seen = self._observations.get(target)
        return (inventory.gaps if inventory else ()) + (seen.gaps if seen else ())
