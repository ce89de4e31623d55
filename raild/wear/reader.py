"""Take the slow readings and the sweeps' error counters to the records of their cables, unless a link was disturbed."""

import math
import zlib
from collections import Counter, deque
from collections.abc import Callable, Iterator
from functools import lru_cache
from statistics import median
from typing import Any

from raild.detect.snapshot import Snapshot
from raild.engine.report import Report
from raild.model import signals
from raild.model.cable_record import DAY, CableRecord, Changes, EndRecord, Trend, TrendRow
from raild.model.fabric import Fabric, Link
from raild.model.link_health import HealthReport, Medium, Module, Phy, PortHealth
from raild.model.observation import Endpoint, Target
from raild.wear import ends, errors, light, repairs
from raild.wear.places import Places

# After this many periods, a reading says nothing of the present and another source may take over.
STALE_PERIODS = 3
# A reading waits this many intervals, until the sweeps have shown whether its link fell meanwhile.
WAIT_INTERVALS = 1.0
TRAINING_SECONDS = 60
"""A link makes errors as it trains, so those within {TRAINING_SECONDS} s of a fall do not count."""
# The sweeps have these counters too, for ends of which no more is read. A block that is repaired is about one bit.
_SWEPT = {
    "raw_errors": (signals.FEC_CORRECTED, signals.FEC_CORRECTED_BLOCKS),
    "symbol_errors": (signals.SYMBOL_ERRORS, signals.FEC_FAILED),
    "recoveries": (signals.LINK_RECOVERIES,),
}
_SWEPT_SIGNALS = frozenset(signal for own in _SWEPT.values() for signal in own)

# This returns the first object that it was given of that value.
_shared: Callable[[Any], Any] = lru_cache(maxsize=1 << 14, typed=True)(lambda value: value)


class Reader:
    def __init__(self, places: Places, changes: Callable[[], Changes]) -> None:
        self._places, self._changes = places, changes
        self.waiting = deque[HealthReport]()
        # This says, for each target, what its last reading could not give.
        self.gaps: dict[Target, tuple[str, ...]] = {}
        # This counts, by device, the readings that its ends have taken.
        self.taken = Counter[str]()
        self._period = self._started = 0.0
        # This says by how many degrees most modules of each device are above their usual temperature.
        self._warmth: dict[str, float] = {}
        # The median of those stands in where no temperature is read.
        self._hall_warmth = 0.0
        # On the monotonic clock, these have when each device's sweeps are next looked at, and each end's last counts.
        self._due: dict[str, float] = {}
        self._swept: dict[Endpoint, tuple[float, tuple[int, ...], Phy]] = {}

    def keep_only(self, fabric: Fabric) -> None:
        self._swept = {end: last for end, last in self._swept.items() if end in fabric.link_at}

    def follow(self, report: Report, period: float, started: float) -> Iterator[Endpoint]:
        """Yield the lower ends of the cables that show signs. The log has watched since `started`."""
        snapshot, now, self._period, self._started = report.snapshot, report.snapshot.now, period, started
        while self.waiting and self.waiting[0].received <= now - WAIT_INTERVALS * snapshot.interval:
            yield from self._read(report, self.waiting.popleft())
        self._hall_warmth = median(self._warmth.values()) if self._warmth else 0.0
        self.gaps = {target: gaps for target, gaps in self.gaps.items() if gaps and target in snapshot.targets}
        for device in snapshot.readings.fresh:
            # Each device has its own moment in the period.
            if now >= (due := self._due.get(device, now)) or due > now + period:
                self._due[device] = now + period - (now - period * zlib.crc32(device.encode()) / 2**32) % period
                yield from self._read_sweeps(report, device)

    def _read(self, report: Report, health: HealthReport) -> Iterator[Endpoint]:
        snapshot, time, source = report.snapshot, health.received + report.unix_offset, health.target.source
        self.gaps[health.target] = health.gaps
        read, warming = [], dict[str, list[float]]()
        for port in health.ports:
            if (placed := _place(snapshot.fabric, port)) and (record := self._places.records.get(placed[0].lower)):
                link, side = placed
                end = record.ends[side]
                module = port.module if port.module and self._prefers(end, port.module, source, time) else None
                if module:
                    module = self._places.identified(
                        link.ends[side], module, end if end.module_source == source else None
                    )
                    self._places.sees(link, side, module, time)
                if self._places.is_settled(link):
                    read.append((link, record, side, module, port))
                    if module and module.temperature_celsius is not None:
                        warming.setdefault(link.ends[side].device, []).append(light.warming(module, end.usual))
        self._warmth |= {device: max(median(degrees), 0) for device, degrees in warming.items()}
        for link, record, side, module, port in read:
            end, trend = record.ends[side], None
            # A reading that was made while the link was down has no light, though the link is up by now.
            dark = module and _has_gone_dark(end, module)
            if module and not (dark and snapshot.readings.link_up(link)):
                module = _compact(module)
                trend = None if dark else self._take_module(snapshot, link, record, side, module, time)
                end.module, end.module_source, end.module_time = module, source, time
            if port.phy and (end.phy_source == source or time - end.phy_time > STALE_PERIODS * self._period):
                before = (end.phy_time, end.phy) if end.phy and end.phy_source == source else None
                counted = before and self._take_phy(report, link, record, side, before, (time, port.phy))
                trend = trend.merged(counted) if trend and counted else trend or counted
                end.phy, end.phy_source, end.phy_time = port.phy, source, time
            if port.pcie_errors:
                end.pcie_errors, end.pcie_time = port.pcie_errors, time
            self._add(record, side, trend, time)
            if end.light_signs or end.error_signs:
                yield link.lower

    def _prefers(self, end: EndRecord, module: Module, source: str, time: float) -> bool:
        """Two sources may number the lanes differently, so one is kept to for as long as it answers with light."""
        if end.module is None or end.module_source == source or time - end.module_time > STALE_PERIODS * self._period:
            return True
        return bool(module.receive_dbm) and not end.module.receive_dbm

    def _take_module(
        self, snapshot: Snapshot, link: Link, record: CableRecord, side: int, module: Module, time: float
    ) -> Trend | None:
        end = record.ends[side]
        end.fitted = end.fitted or time
        if record.disturbed >= time - TRAINING_SECONDS and not snapshot.readings.link_up(link):
            return None
        seconds = min(time - end.module_time, STALE_PERIODS * self._period) if end.usual.seconds else self._period
        trend = ends.take_light(end, module, max(seconds, 1.0), self._warmth_of(link))
        if end.light_signs and record.disturbed < time - self._period:
            repairs.note_trouble(record, time)
        return trend

    def _take_phy(
        self,
        report: Report,
        link: Link,
        record: CableRecord,
        side: int,
        before: tuple[float, Phy],
        now: tuple[float, Phy],
    ) -> Trend | None:
        snapshot, start, time, end = report.snapshot, before[0], now[0], record.ends[side]
        # UFM's samples may be minutes old when they are read, so the port's own clock is the better measure.
        if (then := before[1].seconds_since_clear) is not None and (age := now[1].seconds_since_clear or 0) > then:
            start = time - (age - then)
        # A device that restarts does not see its own links fall, and the far end may not be polled.
        boots = (reading.rebooted for e in link.ends if (reading := snapshot.readings.links.get(e.device)))
        disturbed = max(record.disturbed, max(boots, default=-math.inf) + report.unix_offset)
        # What happened while raild was not watching, it cannot excuse.
        if not max(disturbed + TRAINING_SECONDS, self._started) <= start < time:
            return None
        speed = link.speed_bps or 8 * (snapshot.readings.link_speed(link) or 0)
        if not speed or (counted := errors.difference(before[1], now[1], speed * (time - start))) is None:
            return None
        switch = snapshot.fabric.switches.get(link.switch or "")
        copper = bool(end.module and end.module.medium is Medium.COPPER)
        line = errors.line_of(speed, infiniband=bool(switch and switch.guid), copper=copper)
        trend = ends.take_errors(end, counted, (start, time), line, self._warmth_of(link))
        if end.error_signs:
            repairs.note_trouble(record, time)
        return trend

    def _warmth_of(self, link: Link) -> float:
        known = [self._warmth[end.device] for end in link.ends if end.device in self._warmth]
        return max(known, default=self._hall_warmth)

    def _read_sweeps(self, report: Report, device: str) -> Iterator[Endpoint]:
        snapshot = report.snapshot
        readings = [r for r in snapshot.readings.fresh[device] if not _SWEPT_SIGNALS.isdisjoint(r.layout.of_signal)]
        for link in snapshot.fabric.links_of(device):
            if (record := self._places.records.get(link.lower)) is None:
                continue
            if report.unix_time // DAY != record.last_seen // DAY:
                self._changes().records[record.id] = record
            record.last_seen = report.unix_time
            side = int(link.lower.device != device)
            end, place, totals, origins, time = record.ends[side], link.ends[side], {}, [], -math.inf
            own = end.phy if report.unix_time - end.phy_time <= STALE_PERIODS * self._period else None
            for name, wanted in _SWEPT.items() if readings else ():
                found = ((r, at) for signal in wanted for r in readings if (at := r.find(place, signal)) is not None)
                if not _has(own, name) and (first := next(found, None)):
                    totals[name] = int(first[0].growth[first[1]])
                    origins.append(first[0].origin)
                    time = max(time, first[0].time)
            if not totals or not self._places.is_settled(link):
                continue
            last, phy = self._swept.get(place), Phy(**totals)  # type: ignore[arg-type]
            self._swept[place] = time, tuple(origins), phy
            if last and last[1] == tuple(origins):
                before, now = (last[0] + report.unix_offset, last[2]), (time + report.unix_offset, phy)
                self._add(record, side, self._take_phy(report, link, record, side, before, now), now[0])
                if end.error_signs:
                    yield link.lower

    def _add(self, record: CableRecord, side: int, trend: Trend | None, time: float) -> None:
        if end := record.ends[side].end:
            self.taken[end.device] += 1
        for seconds, closed in ends.add_trend(record.ends[side], trend, time) if trend else ():
            self._changes().trends.append(TrendRow(record.id, side, seconds, closed))
            self._changes().records[record.id] = record


def _compact(module: Module) -> Module:
    """A monitor has few steps and a fabric few kinds of module, so most of what all its modules say can be shared."""
    return Module(
        vendor=_shared(module.vendor),
        part=_shared(module.part),
        serial=module.serial,
        medium=module.medium,
        temperature_celsius=_shared(module.temperature_celsius),
        receive_dbm=tuple(map(_shared, module.receive_dbm)),
        transmit_dbm=tuple(map(_shared, module.transmit_dbm)),
        bias_milliamps=tuple(map(_shared, module.bias_milliamps)),
        temperature_limits=_shared(module.temperature_limits),
        receive_limits=_shared(module.receive_limits),
        transmit_limits=_shared(module.transmit_limits),
        bias_limits=_shared(module.bias_limits),
    )


def _place(fabric: Fabric, port: PortHealth) -> tuple[Link, int] | None:
    """UFM knows a NIC only by its GUID, and by the switch port that it is cabled to."""
    if link := fabric.link_at.get(port.end):
        return link, int(port.end != link.lower)
    link = fabric.link_at.get(port.far) if port.far else None
    return (link, 0) if link and not link.is_uplink and port.far == link.upper else None


def _has_gone_dark(end: EndRecord, module: Module) -> bool:
    had_light = module.medium is not Medium.COPPER and bool(light.lit(end.usual.receive_dbm))
    return had_light and not light.lit(module.receive_dbm)


def _has(phy: Phy | None, name: str) -> bool:
    """Say whether the slow reading has that counter. Without retransmission, effective errors are the uncorrected."""
    return phy is not None and (
        getattr(phy, name) is not None
        or (name == "raw_errors" and phy.raw_total is not None)
        or (name == "symbol_errors" and phy.symbol_ber is not None)
    )
