"""Owns what outlives one poll: the remembered topology, the counters, the jobs and the findings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from raild.counters.history import History, Reading
from raild.counters.readings import Readings
from raild.counters.rollup import Rollup
from raild.detect import judge
from raild.detect.leaf_down import leaf_id
from raild.detect.snapshot import Snapshot
from raild.detect.verdict import State
from raild.engine.auditor import Auditor
from raild.engine.ledger import Ledger
from raild.engine.report import Report
from raild.engine.subnets import Subnets, counters_target
from raild.formats.wording import hosts
from raild.model.fabric import Fabric
from raild.model.finding import Finding
from raild.model.inventory import Declarations, Inventory
from raild.model.job import Job, JobList
from raild.model.observation import Observation, Target, TargetStatus
from raild.model.subnet import SubnetReport, Survey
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
        self._configured: tuple[Target, ...] = ()
        self._subnets = Subnets({}, ())
        self._last_surveys: dict[str, Survey] = {}
        self._subnet_gaps: dict[Target, tuple[str, ...]] = {}
        self._auditor = Auditor()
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
        if (interval, by_lane) != (self._interval, self._by_lane):
            self._histories = {}
        self._declared, self._interval, self._by_lane = declared, interval, by_lane
        self._configured = tuple(targets)
        self._jobs = {t.name: self._jobs[t.name] for t in targets if t.kind == "jobs" and t.name in self._jobs}
        self._memory = self._memory.retire(declared)
        self._list_targets()
        self._fabric = None

    def _list_targets(self) -> None:
        self._subnets = Subnets(self._memory.surveys, self._declared.subnets)
        targets = [*self._configured, *(t for name in self._subnets.switches for t in self._subnets.parts(name))]
        self._targets = {target: self._targets.get(target, TargetStatus()) for target in targets}
        devices = {target.name for target in targets if target.kind in ("switch", "node")}
        self._histories = {t: history for t, history in self._histories.items() if t.name in devices}
        self._readings = {t: reading for t, reading in self._readings.items() if t.name in devices}
        self._observations = {t: seen for t, seen in self._observations.items() if t in self._targets}

    def learn(self, inventory: Inventory | Survey) -> None:
        if isinstance(inventory, Survey):
            self._learn_survey(inventory)
            return
        before = self._memory.inventories.get(inventory.name)
        self._memory = self._memory.learn(inventory)
        if self._memory.inventories[inventory.name] != before:
            self._fabric = None

    def _learn_survey(self, survey: Survey) -> None:
        if survey is self._last_surveys.get(survey.name) or survey.name not in self._subnets.switches:
            return
        self._last_surveys[survey.name] = survey
        memory = self._memory.learn(survey)
        if memory.surveys[survey.name] != self.remembered(survey.name):
            self._memory, self._fabric = memory, None
            self._list_targets()

    def remembered(self, subnet: str) -> Survey | None:
        return self._memory.surveys.get(subnet)

    def ingest(self, seen: Observation | JobList | SubnetReport, duration_seconds: float = 0.0) -> list[Reading]:
        if seen.target not in self._targets:
            return []
        if isinstance(seen, SubnetReport):
            return self._ingest_subnet(seen, duration_seconds)
        self._succeed(seen.target, seen.received, duration_seconds)
        if isinstance(seen, JobList):
            if seen.jobs != self._jobs.get(seen.target.name):
                self._jobs[seen.target.name], self._placement = seen.jobs, None
            return []
        self._observations[seen.target] = seen
        return [self._read(seen)]

    def _ingest_subnet(self, report: SubnetReport, duration_seconds: float) -> list[Reading]:
        name, now = report.target.name, report.received
        if report.survey:
            self._learn_survey(report.survey)
            self._succeed(report.target, now, self._targets[report.target].duration_seconds)
            for guid, target in self._subnets.switches[name].items():
                if guid in report.survey.members:
                    self._succeed(target, now, 0.0)
                else:
                    self.fail(target, now, "iblinkinfo does not reach it")
                    # The listing is of one moment, so what this switch said before is known to be out of date.
                    self._readings.pop(target, None)
        if report.unread is not None:
            self._succeed(report.target, now, duration_seconds)
            self._end_round(report, report.unread, duration_seconds)
        return [self._read(seen) for seen in map(self._subnets.named, report.observations) if seen]

    def _end_round(self, report: SubnetReport, unread: Mapping[str, str], duration_seconds: float) -> None:
        target, switches = counters_target(report.target.name), self._subnets.switches[report.target.name]
        names = [switches[guid].name for guid in unread if guid in switches]
        problem = f"{hosts(names)}: {next(iter(unread.values()))}" if names else ""
        self._subnet_gaps[target] = (f"counters are lacking from {problem}",) * bool(names) + report.gaps
        reached = [t for t in switches.values() if self._targets[t].up]
        readings = (self._readings.get(t._replace(source=target.source)) for t in reached)
        if names and not any(r and r.received >= report.received - duration_seconds for r in readings):
            self.fail(target, report.received, problem, duration_seconds)
        else:
            self._succeed(target, report.received, duration_seconds)

    def _read(self, seen: Observation) -> Reading:
        if seen.target not in self._histories:
            self._histories[seen.target] = History(self._interval, by_lane=self._by_lane)
        reading = self._readings[seen.target] = self._histories[seen.target].add(seen)
        self._auditor.speeds_changed |= reading.speed_changed
        return reading

    def _succeed(self, target: Target, time: float, duration_seconds: float) -> None:
        self._targets[target] = TargetStatus(time, time, None, duration_seconds, self._targets[target].failures)

    def fail(
        self, target: Target, time: float, error: str, duration_seconds: float = 0.0, *, pending: bool = False
    ) -> None:
        parts = self._subnets.parts(target.name) if (target.kind, target.source) == ("subnet", "infiniband") else []
        for failed in (t for t in (target, *parts) if t in self._targets):
            status = self._targets[failed]
            self._targets[failed] = TargetStatus(
                time, status.last_success, error, duration_seconds, status.failures + (not pending), pending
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
            self._auditor.audit(self._fabric, readings, self._declared.plan),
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
        if target.kind == "subnet":
            return self._subnet_gaps.get(target, ()) if self._targets[target].up else ()
        inventory = self._memory.inventories.get(target.name) if target.kind != "jobs" else None
        seen = self._observations.get(target)
        return (inventory.gaps if inventory else ()) + (seen.gaps if seen else ())
