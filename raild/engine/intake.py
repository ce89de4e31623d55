"""Takes in events, and owns what outlives one poll: the remembered topology, the counters and the jobs."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import replace

from raild.counters.history import CounterTracker, Reading
from raild.counters.readings import STALE_INTERVALS
from raild.counters.sampled import SampledCounterTracker
from raild.counters.scraped import ScrapedCounterTracker
from raild.detect.snapshot import Heard
from raild.engine.evaluator import Facts
from raild.engine.job_table import JobTable
from raild.engine.nvlinks import Nvlinks
from raild.engine.plan import PollPlan
from raild.engine.subnets import Subnets
from raild.formats.wording import hosts
from raild.model import events
from raild.model.cable_record import Risk
from raild.model.events import Answer, Configured, Failed
from raild.model.fabric import Fabric
from raild.model.grouping import grouped
from raild.model.inventory import Declarations, Inventory, SwitchInventory
from raild.model.job import JobList
from raild.model.nvlink import NvlinkReport
from raild.model.observation import PROMETHEUS, Endpoint, Observation, Target, TargetStatus
from raild.model.routes import RouteReport
from raild.model.shard import Depth, Shard, Share
from raild.model.signals import UP
from raild.model.subnet import SubnetReport, Survey
from raild.topology.memory import KnownTopology
from raild.topology.shards import divide


class Intake(PollPlan):
    def __init__(self, memory: KnownTopology, job_table: JobTable, shard: Shard) -> None:
        super().__init__(memory, shard)
        self.job_table = job_table
        self._config = Configured(Declarations(), (), 10.0)
        self._last_surveys: dict[str, Survey] = {}
        # These devices were discovered again with no change, and the order of the memory does not show that yet.
        self._confirmed: list[str] = []
        self._polled_gaps: dict[Target, tuple[str, ...]] = {}
        self._drained_gaps: dict[Target, str] = {}
        # This holds what went wrong beside a target's sweeps, and until when it is told.
        self._mishaps: dict[Target, dict[str, float]] = {}
        # This holds when each device was asked out of turn, and by when it should have answered.
        self._asked: dict[str, tuple[float, float]] = {}
        self._histories: dict[Target, CounterTracker] = {}
        self._part_seconds: dict[Target, Mapping[str, float]] = {}
        self._routes: dict[str, RouteReport] = {}
        self._nvlinks = Nvlinks()
        self._risks: Mapping[Endpoint, Risk] | None = None
        self._generation = self._speed_changes = 0
        self._ready = False
        # A shard only discovers until it knows the whole map, or remembers it.
        self._divided: Fabric | None = None
        self._may_divide = bool(memory.unit_names)

    def take(self, event: events.Event) -> list[Reading]:
        match event:
            case events.Polled():
                return self._ingest(event.answer, event.duration_seconds)
            case events.Discovered():
                self._learn(event.found, event.source)
            case Failed():
                self._fail(event)
            case events.Mishap(target, what, until):
                if status := self._targets.get(target):
                    self._targets[target] = replace(status, failures=status.failures + 1)
                    self._mishaps.setdefault(target, {})[what] = until
            case events.Asked(device, time, patience):
                if device not in self._asked or self._asked[device][0] <= self.last_heard(device):
                    self._asked[device] = time, time + patience
            case events.RanksObserved():
                self.job_table.observe(event.job, event.ranks)
            case events.Assessed():
                self._risks = {risk.lower: risk for risk in event.risks}
            case events.Divided():
                self._take_share(event.share)
            case Configured():
                # The change is made to a copy, so that one that fails changes nothing.
                changed = copy(self)
                changed._configure(event)
                vars(self).update(vars(changed))
            case _:
                raise TypeError(f"{type(event).__name__} is no event")
        return []

    def _configure(self, config: Configured) -> None:
        if (config.interval, config.by_lane) != (self._config.interval, self._config.by_lane):
            self._histories = {}
        self._config, declared = config, config.declared
        self._port_names = copy(self._port_names)
        self.job_table = copy(self.job_table)
        self._nvlinks = copy(self._nvlinks)
        self._port_names.configure(config.targets)
        self.job_table.keep({target.name for target in config.targets if target.kind == "jobs"})
        readings = grouped((target.name, reading) for target, reading in self._readings.items())
        self.memory = self.memory.retire(
            declared, lambda end: any(reading.value(end, UP) for reading in readings.get(end.device, ()))
        )
        self.memory = self._nvlinks.configure(self.memory, frozenset(declared.nodes) - declared.nvlink_off)
        self._list_targets()
        self._generation += 1

    def _list_targets(self) -> None:
        self._subnets = Subnets(self.memory.surveys, self._config.declared.subnets, self._config.targets)
        targets = [*self._config.targets, *(t for name in self._subnets.switches for t in self._subnets.parts(name))]
        self._targets = {target: self._targets.get(target, TargetStatus()) for target in targets}
        devices = {t.name for t in targets if t.kind in ("switch", "node") and self.share.depth(t) > Depth.MAP}
        self._histories = {t: history for t, history in self._histories.items() if t.name in devices}
        self._readings = {t: reading for t, reading in self._readings.items() if t.name in devices}
        self._part_seconds = {t: parts for t, parts in self._part_seconds.items() if t in self._targets}
        self._polled_gaps = {t: gaps for t, gaps in self._polled_gaps.items() if t in self._targets}
        self._mishaps = {t: mishaps for t, mishaps in self._mishaps.items() if t in self._targets}
        self._routes = {
            name: seen
            for name, seen in self._routes.items()
            if seen.target in self._targets and self.share.depth(seen.target) > Depth.MAP
        }

    def _learn(self, inventory: Inventory | Survey, source: Target | None) -> None:
        if isinstance(inventory, Survey):
            self._learn_survey(inventory)
            return
        before = self.memory.inventories.get(inventory.name)
        if source and isinstance(inventory, SwitchInventory):
            inventory = self._port_names.learn(source, inventory, before)
        if self.memory.knows(inventory):
            self._confirmed.append(inventory.name)
        else:
            self.memory, self._generation = self.ordered_memory().learn(inventory), self._generation + 1

    def ordered_memory(self) -> KnownTopology:
        """Return the memory with its devices in the order in which they were last discovered."""
        self.memory, self._confirmed = self.memory.confirm(self._confirmed), []
        return self.memory

    def _learn_survey(self, survey: Survey) -> None:
        if survey is self._last_surveys.get(survey.name) or survey.name not in self._subnets.switches:
            return
        self._last_surveys[survey.name] = survey
        memory = self.memory.learn(survey)
        if memory.surveys[survey.name] != self.memory.surveys.get(survey.name):
            self.memory, self._generation = memory, self._generation + 1
            self._list_targets()

    def _ingest(self, seen: Answer, duration_seconds: float) -> list[Reading]:
        if seen.target not in self._targets:
            return []
        if isinstance(seen, NvlinkReport):
            if (memory := self._nvlinks.ingest(seen, self.memory)) is not self.memory:
                self.memory, self._generation = memory, self._generation + 1
            return []
        if isinstance(seen, SubnetReport):
            return self._ingest_subnet(seen, duration_seconds)
        self._succeed(seen.target, seen.received, duration_seconds)
        if self.share.depth(seen.target) is Depth.MAP:
            return []
        if isinstance(seen, JobList):
            self.job_table.ingest(seen)
            self._polled_gaps[seen.target], self._drained_gaps[seen.target] = seen.gaps, seen.drained_gap
            return []
        if isinstance(seen, RouteReport):
            self._routes[seen.target.name], self._polled_gaps[seen.target] = seen, seen.gaps
            return []
        self._part_seconds[seen.target], self._polled_gaps[seen.target] = seen.part_seconds, seen.gaps
        return [self._read(self._port_names.rename(seen))]

    def _ingest_subnet(self, report: SubnetReport, duration_seconds: float) -> list[Reading]:
        name, now = report.target.name, report.received
        if report.survey:
            self._learn_survey(report.survey)
            self._succeed(report.target, now, self._targets[report.target].duration_seconds)
            for guid, target in self._subnets.switches[name].items():
                if guid in report.survey.members:
                    self._succeed(target, now, 0.0)
                else:
                    self._fail(Failed(target, now, "iblinkinfo does not reach it"))
                    # The listing is of one moment, so what this switch said before is known to be out of date.
                    self._readings.pop(target, None)
        if report.unread is not None:
            self._succeed(report.target, now, duration_seconds)
            self._end_round(report, report.unread, duration_seconds)
        return [self._read(o, report.sample_interval) for o in map(self._subnets.named, report.observations) if o]

    def _end_round(self, report: SubnetReport, unread: Mapping[str, str], duration_seconds: float) -> None:
        subnet = report.target
        target, switches = self._subnets.in_band.get(subnet.name, subnet), self._subnets.switches[subnet.name]
        names = [switches[guid].name for guid in unread if guid in switches and self._targets[switches[guid]].up]
        problem = f"{hosts(names)}: {next(iter(unread.values()))}" if names else ""
        self._polled_gaps[target] = (f"counters are lacking from {problem}", *report.gaps) if names else report.gaps
        reached = [t for t in switches.values() if self._targets[t].up]
        readings = (self._readings.get(t._replace(source=target.source)) for t in reached)
        if names and not any(r and r.received >= report.received - duration_seconds for r in readings):
            self._fail(Failed(target, report.received, problem, duration_seconds))
        else:
            self._succeed(target, report.received, duration_seconds)

    def _read(self, seen: Observation, sample_interval: float | None = None) -> Reading:
        if sample_interval and getattr(self._histories.get(seen.target), "sample_interval", None) != sample_interval:
            self._histories[seen.target] = SampledCounterTracker(self._config.interval, sample_interval)
        if seen.target not in self._histories:
            tracker = ScrapedCounterTracker if seen.target.source == PROMETHEUS else CounterTracker
            self._histories[seen.target] = tracker(self._config.interval, by_lane=self._config.by_lane)
        reading = self._readings[seen.target] = self._histories[seen.target].add(seen)
        self._speed_changes += reading.speed_changed
        return reading

    def _succeed(self, target: Target, time: float, duration_seconds: float) -> None:
        self._targets[target] = TargetStatus(time, time, None, duration_seconds, self._targets[target].failures)

    def _fail(self, event: Failed) -> None:
        target = event.target
        parts = self._subnets.parts(target.name) if (target.kind, target.source) == ("subnet", "infiniband") else []
        for failed in (t for t in (target, *parts) if t in self._targets):
            self._targets[failed] = replace(
                self._targets[failed],
                last_attempt=event.time,
                error=event.error,
                duration_seconds=event.duration_seconds,
                failures=self._targets[failed].failures + (event.hidden or not event.pending),
                pending=event.pending,
                unpolled=event.unpolled,
                no_worker=event.no_worker,
                hidden=event.hidden,
            )

    def facts(self, now: float, unix_time: float) -> Facts:
        """Return a copy of what has been heard, which another thread may judge while polls are taken."""
        self._may_divide |= self.all_tried
        if self.all_tried and not self._ready and (self._divided or not self.share.partial):
            self._ready, self._generation = True, self._generation + 1
        self._asked = {device: times for device, times in self._asked.items() if self.last_heard(device) < times[0]}
        fresh = {
            t.name
            for t, reading in self._readings.items()
            if now - reading.received <= STALE_INTERVALS * self._config.interval
        }
        # Another shard's device matters only while the map lacks it.
        targets = {
            target: status
            for target, status in self._targets.items()
            if self.share.depth(target) > Depth.MAP or target.name not in self.memory.inventories
        }
        heard = Heard(
            now=now,
            interval=self._config.interval,
            stall_after=self._config.stall_after,
            targets=targets,
            gaps={target: self._gaps(target, now) for target in targets},
            part_seconds={
                t: {**parts, **self._nvlinks.part_seconds(t.name)} for t, parts in self._part_seconds.items()
            },
            unanswered=frozenset(device for device, (_, due) in self._asked.items() if due < now),
            routes=dict(self._routes),
            nvlink_nodes=frozenset(node for node in self._nvlinks.watched if node in self.share),
            nvlinks=self._nvlinks.view(self.memory, fresh, now, self._config.interval),
            drained_gaps={t: gap for t, gap in self._drained_gaps.items() if gap and t in targets and targets[t].up},
            nvlink_gaps={node: gaps for node in self._nvlinks.watched if (gaps := self._nvlinks.gaps(node))},
            share=self.share,
            risks=self._risks,
        )
        return Facts(
            heard=heard,
            unix_time=unix_time,
            declared=self._config.declared,
            memory=self.ordered_memory(),
            generation=self._generation,
            speed_changes=self._speed_changes,
            settled=self.all_tried,
            ready=self._ready,
            readings={t: self._readings[t] for t in self._config.targets if t in self._readings} | self._readings,
            jobs=self.job_table.running,
            drained=frozenset().union(*self.job_table.drained.values()),
        )

    def settle(self, fabric: Fabric, traced: KnownTopology) -> None:
        """Remember what the making of the fabric has found."""
        if fabric is not self.fabric:
            self.fabric = fabric
            self.memory = replace(self.memory, cables=traced.cables, unit_names=traced.unit_names)

    def new_share(self) -> Share | None:
        """Return a shard's share of the fabric, if it is time to work that out again."""
        if self.share.partial and self._may_divide and self._divided is not self.fabric:
            return divide(self.fabric, self.share.shard, set(self._config.declared.units.values()))
        return None

    def _take_share(self, share: Share) -> None:
        before, self.share, self._divided = self.share, share, self.fabric
        for target in self._config.targets:
            if self.share.depth(target) > before.depth(target):
                self._targets[target] = TargetStatus()
        self._list_targets()

    def forget(self, change: Callable[[KnownTopology], KnownTopology]) -> None:
        self.memory, self._generation = change(self.memory), self._generation + 1
        self._last_surveys = {}
        self._list_targets()

    def _gaps(self, target: Target, now: float) -> tuple[str, ...]:
        mishaps = tuple(what for what, until in self._mishaps.get(target, {}).items() if now < until)
        polled = self._polled_gaps.get(target, ())
        if target.kind in ("subnet", "jobs", "routes"):
            return (polled if self._targets[target].up else ()) + mishaps
        inventory = self._port_names.inventories.get(target) or self.memory.inventories.get(target.name)
        of_nvlink = tuple(f"NVLink: {gap}" for gap in self._nvlinks.gaps(target.name))
        return (inventory.gaps if inventory else ()) + polled + of_nvlink + mishaps
