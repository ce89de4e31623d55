"""Judges what has been heard. Nothing here is touched by a poll, so it may run beside the event loop."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from raild.counters.history import Reading
from raild.counters.nics import Loads, Meters, NicTable
from raild.counters.readings import Readings
from raild.counters.rollup import Membership, Rollup
from raild.detect import judge, racks, sharing, unpolled
from raild.detect.evidence import pods
from raild.detect.rules import job_fragmented
from raild.detect.rules.leaf_down import leaf_id
from raild.detect.snapshot import Heard, Snapshot
from raild.detect.totals import Totals
from raild.detect.verdict import State
from raild.engine.alert_state import AlertState
from raild.engine.auditor import Auditor
from raild.engine.departures import Departures
from raild.engine.history_recorder import HistoryRecorder
from raild.engine.openings import Openings
from raild.engine.report import Report
from raild.engine.silences import Silences
from raild.engine.virtual_rails import RailBytes
from raild.model.fabric import Fabric
from raild.model.finding import Finding, worst_first
from raild.model.history import Entry, last_watched
from raild.model.inventory import Declarations
from raild.model.job import Job
from raild.model.maintenance import Window
from raild.model.observation import Target
from raild.model.shard import Share
from raild.topology.build import build
from raild.topology.memory import KnownTopology
from raild.topology.ranks import Placement

# NTP slews both clocks alike. Less than this may be a delay between the readings of the two.
STEP_SECONDS = 5.0


@dataclass(frozen=True, eq=False, kw_only=True)
class Facts:
    """A snapshot takes `heard` as it is, and is made from the rest."""

    heard: Heard
    # This is the same moment in Unix seconds, which date findings and history.
    unix_time: float
    declared: Declarations
    memory: KnownTopology
    # Each rises with a change: to what the fabric is made from, and to the speed of a link.
    generation: int
    speed_changes: int
    # These say whether every target has been tried: by now, and at any time since the start.
    settled: bool
    ready: bool
    # A device's preferred source comes first.
    readings: Mapping[Target, Reading]
    jobs: tuple[Job, ...]
    drained: frozenset[str]


class Evaluator:
    def __init__(
        self,
        findings: Iterable[Finding],
        history: tuple[Entry, ...],
        accepted: Mapping[str, tuple[str, ...]],
        jobs: Iterable[Job],
    ) -> None:
        self.alerts = AlertState(findings)
        self.history_recorder = HistoryRecorder(history)
        self.silences = Silences([e for e in history if isinstance(e, Window) and not e.over], accepted, self.alerts)
        self._stopped = last_watched(history)
        self._unix_offset: float | None = None
        self.fabric = Fabric()
        # This has the cables and the names of units that the last making of the fabric found.
        self.traced = KnownTopology()
        self._generation = -1
        self._openings = Openings(jobs)
        self._departures = Departures()
        self._auditor = Auditor()
        self._rollup = Rollup()
        self._totals = Totals()
        self._rail_bytes = RailBytes()
        self._nic_table = lru_cache(maxsize=1)(NicTable)
        self._placed: tuple[Fabric, tuple[Job, ...], Share, Placement, Membership] | None = None

    def snapshot(self, facts: Facts) -> Snapshot:
        return self._look(facts)[0]

    def assess(self, facts: Facts) -> Report:
        (snapshot, members, meters), unix_time, alerts = self._look(facts), facts.unix_time, self.alerts
        unix_offset = unix_time - snapshot.now
        verdicts = judge(snapshot, partial(self._totals.add, snapshot, unix_offset))
        verdicts += unpolled.held(snapshot, facts.declared, verdicts)
        # A shard has tried every target once before it has a share, and again by the time it is ready.
        alerts.record(verdicts, snapshot.now, snapshot.interval, unix_offset, settled=facts.settled and facts.ready)
        for window in self.silences.expire(snapshot, unix_time) if facts.ready else ():
            self.history_recorder.close(window)
        for finding in alerts.open.values():
            # What has gone to another shard would never be seen to end here.
            if finding.held and facts.ready and not sharing.is_own(snapshot, finding):
                alerts.drop(finding.id)
        found = racks.gather(snapshot, [self.silences.apply(snapshot, finding) for finding in alerts.open.values()])
        found = (sharing.with_doubt(snapshot, pods.with_doubt(snapshot, finding)) for finding in found)
        findings = worst_first(racks.with_mounts(snapshot.fabric, finding) for finding in found)
        # Advice is no part of what went wrong, and would crowd that out of history and of `why`.
        self.history_recorder.record(snapshot, (f for f in findings if f.kind != job_fragmented.KIND), unix_time)
        sums = self._rollup.advance(members, meters)
        self.history_recorder.measure(snapshot, alerts.suspected, (members, meters, sums), unix_time)
        healthy = {verdict.id for verdict in verdicts if verdict.state is State.HEALTHY}
        leaves = ((leaf.name, leaf_id(leaf)) for leaf in snapshot.fabric.leaves if leaf.name in snapshot.share)
        return Report(
            snapshot=snapshot,
            unix_offset=unix_offset,
            ready=facts.ready,
            findings=tuple(finding for finding in findings if sharing.is_own(snapshot, finding)),
            elsewhere=tuple(finding for finding in findings if not sharing.is_own(snapshot, finding)),
            suspected=tuple(alerts.suspected),
            showing=frozenset(verdict.id for verdict in verdicts if verdict.state is State.FAULT),
            windows=tuple(self.silences.windows.values()),
            leaf_up={name: id not in alerts.open for name, id in leaves if id in healthy or id in alerts.open},
            sums=sums,
            gpu_seconds=self.history_recorder.meters.gpu_seconds,
            lost_gpu_seconds=self.history_recorder.meters.lost_gpu_seconds,
            virtual_rail_bytes=self._rail_bytes.advance(snapshot),
        )

    def _follow_clock(self, now: float, unix_time: float) -> None:
        """When the wall clock is stepped, what is open keeps its age, and a window the time it has left."""
        # A host that boots with its clock behind has stepped it back, and will step it forward when NTP answers.
        step = min(unix_time - self._stopped, 0) if self._unix_offset is None else unix_time - now - self._unix_offset
        self._unix_offset = unix_time - now
        if abs(step) >= STEP_SECONDS:
            self.alerts.open = {id: replace(f, since=f.since + step) for id, f in self.alerts.open.items()}
            self.history_recorder.redate(step)
            self.silences.redate(step)

    def _look(self, facts: Facts) -> tuple[Snapshot, Membership, Meters]:
        now, interval, share = facts.heard.now, facts.heard.interval, facts.heard.share
        self._follow_clock(now, facts.unix_time)
        if facts.generation != self._generation:
            self.fabric, self.traced = build(facts.declared, facts.memory, settled=facts.settled)
            self._generation = facts.generation
        fabric, readings = self.fabric, Readings(facts.readings, now, interval)
        if self._placed is None or self._placed[:3] != (fabric, facts.jobs, share):
            placement = Placement(fabric, facts.jobs)
            members = Membership(fabric, self._nic_table(fabric), placement.sole_job, share)
            self._placed = fabric, facts.jobs, share, placement, members
        placement, members = self._placed[3:]
        meters = members.table.read(readings, members.isolated)
        loads = Loads(members.table, meters)
        drained = frozenset(fabric.node_names.find(node) or node for node in facts.drained)
        faults, windows = self.alerts.open.values(), self.silences.windows.values()
        snapshot = Snapshot(
            **vars(facts.heard),
            fabric=fabric,
            placement=placement,
            readings=readings,
            loads=loads,
            audit=self._auditor.audit(fabric, readings, facts.declared.plan, facts.speed_changes),
            open=self.alerts.open,
            suspected={found.id: found for found in self.alerts.suspected},
            activity=self.history_recorder.follow_jobs(fabric, placement, share, loads, interval, facts.unix_time),
            setbacks=self.history_recorder.setbacks(),
            drained=drained,
            openings=self._openings.follow(fabric, placement, drained, faults, windows) if facts.ready else {},
            departed=self._departures.follow(fabric, placement, loads, now, interval) if facts.ready else (),
        )
        return snapshot, members, meters
