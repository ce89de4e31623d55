"""The cable log keeps every cable's record, and tells the engine which cables are at risk.

It is a slow engine beside the fast one. Its records reach back for months, so they are no part of a recording, and a
replay takes its verdicts as they were.
"""

from collections.abc import Iterable

from raild.engine.evaluator import STEP_SECONDS
from raild.engine.report import Report
from raild.model.cable_record import CableRecord, Changes, Risk, Trouble
from raild.model.events import Assessed
from raild.model.fabric import Fabric
from raild.model.link_health import HealthReport
from raild.model.observation import Endpoint, Target
from raild.model.shard import Share
from raild.wear import clock, repairs, verdicts
from raild.wear.incidents import Incidents
from raild.wear.places import Places
from raild.wear.reader import STALE_PERIODS as STALE_PERIODS
from raild.wear.reader import Reader


class CableLog:
    """Hand it each `HealthReport` with `take`. After each evaluation, apply what `follow` returns to the engine."""

    def __init__(self, records: Iterable[CableRecord] = (), period: float = 300.0) -> None:
        # With the slow reading turned off, only what the sweeps show is judged.
        self.period, self.enabled = period, True
        # Whoever stores these puts new ones in their place.
        self.changes = Changes()
        self.places = Places(records, lambda: self.changes)
        self.troubled: dict[Endpoint, Trouble] = {}
        # What shows the trouble of these has not been read of late.
        self.stale: tuple[Endpoint, ...] = ()
        self.started: float | None = None
        self.incidents, self._reader = Incidents(lambda: self.changes), Reader(self.places, lambda: self.changes)
        self._mapped: tuple[Fabric, Share] | None = None
        self._unix_offset = 0.0

    @property
    def gaps(self) -> dict[Target, tuple[str, ...]]:
        return self._reader.gaps

    def version(self, device: str) -> tuple[int, int]:
        """This changes after the last readings of a device's ends have, or their times."""
        return self.places.version, self._reader.taken[device]

    def take(self, report: HealthReport) -> None:
        """The ports must have the names that the map gives them. Any thread may call this."""
        self._reader.waiting.append(report)

    def follow(self, report: Report) -> Assessed:
        """The report must be ready: until every target has been tried, the map may lack cables."""
        snapshot, now, touched = report.snapshot, report.unix_time, set(self.troubled)
        if self.started is None:
            # A host may boot with its clock behind.
            step = min(now - clock.latest(self.places.records.values()), 0)
            touched.update(self.places.records)
        else:
            step = report.unix_offset - self._unix_offset
        self._unix_offset, step = report.unix_offset, step if abs(step) >= STEP_SECONDS else 0
        self.started = now if self.started is None else self.started + step
        if step:
            self.places.redate(step)
        if self._mapped != (snapshot.fabric, snapshot.share):
            self._mapped = snapshot.fabric, snapshot.share
            share = snapshot.share
            touched |= self.places.follow(snapshot.fabric, lambda link: any(e.device in share for e in link.ends), now)
            self._reader.keep_only(snapshot.fabric)
        touched |= self.incidents.follow(report, self.places.records)
        touched.update(self._reader.follow(report, self.period, self.started))
        touched |= self.places.settle(snapshot.fabric, snapshot.readings.link_up, now - 1.5 * self.period)
        self._judge(report, touched)
        risks = tuple(self._risk(lower, trouble, now) for lower, trouble in self.troubled.items())
        self.stale = tuple(risk.lower for risk in risks if risk.stale)
        return Assessed(risks)

    def _judge(self, report: Report, touched: set[Endpoint]) -> None:
        snapshot, now, cases, troubled = report.snapshot, report.unix_time, {}, {}
        for lower in touched:
            if (link := snapshot.fabric.link_at.get(lower)) and (record := self.places.records.get(lower)):
                faults = ((fault.kind, fault.summary) for fault in self.incidents.faults.get(lower, ()))
                if reasons := [*faults, *verdicts.of_signs(record), *repairs.reasons(record, now)]:
                    cases[lower] = verdicts.Case(record, reasons, snapshot.readings.link_up(link) is not False)
        for lower, ((record, _, _), trouble) in zip(cases, verdicts.advise(list(cases.values())), strict=True):
            before = self.troubled.get(lower)
            if before is None or (verdicts.gravity(before), before.step) != (verdicts.gravity(trouble), trouble.step):
                self.changes.records[record.id] = record
            troubled[lower] = record.trouble = trouble
            record.troubled = now
        for lower in self.troubled.keys() - troubled.keys():
            if well := self.places.records.get(lower):
                self.changes.records[well.id] = well
        self.troubled = dict(sorted(troubled.items()))

    def _risk(self, lower: Endpoint, trouble: Trouble, now: float) -> Risk:
        own = [(reason, text) for reason, text in trouble.reasons if reason not in verdicts.FAULTS]
        record, oldest = self.places.records[lower], now - STALE_PERIODS * self.period
        # A link that has been down since its light was read may have been mended.
        fresh = [end.module_time >= max(oldest, record.disturbed) for end in record.ends if end.light_signs]
        fresh += [end.counted >= oldest for end in record.ends if end.error_signs]
        return Risk(
            lower=lower,
            name=self.places.records[lower].ends[0].name,
            reason=str(own[0][0]) if own else "",
            evidence=tuple(text for _, text in own),
            remedy=trouble.remedy,
            advice=f"{trouble.advice[:-1]}, since {trouble.basis}.",
            specific=trouble.specific,
            stale=bool(fresh) and not any(fresh),
        )
