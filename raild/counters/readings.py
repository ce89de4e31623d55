"""Hold the readings of all devices at one moment, and answer questions about a link from either of its ends."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from raild.counters.history import Reading
from raild.counters.layout import Floor
from raild.counters.link_view import LinkView
from raild.model import signals
from raild.model.fabric import Link
from raild.model.observation import PROMETHEUS, Endpoint, Target
from raild.model.signals import Signal
from raild.model.subnet import UFM

# A device that has not been read for this many intervals says nothing, and its series disappear.
STALE_INTERVALS = 3
# A device is overdue this many intervals after it was last read: sooner than its own poll times out.
OVERDUE_INTERVALS = 1.35

OPPOSITE = {
    signals.RECEIVE_BYTES: signals.TRANSMIT_BYTES,
    signals.RECEIVE_PAUSES: signals.TRANSMIT_PAUSES,
    signals.RECEIVE_PAUSE_TIME: signals.TRANSMIT_PAUSE_TIME,
}
OPPOSITE |= {other: one for one, other in OPPOSITE.items()} | {signals.RECEIVE_WAIT: signals.TRANSMIT_WAIT}


class Meter(NamedTuple):
    endpoint: Endpoint
    signal: Signal


class Readings:
    """A device may have several sources. Each value comes from the first that has it."""

    def __init__(self, last: Mapping[Target, Reading], now: float, interval: float) -> None:
        # This has each device's latest reading of its links' state, however old.
        self.links: dict[str, Reading] = {}
        self.fresh: dict[str, list[Reading]] = {}
        self._sampled: dict[str, float] = {}
        for target, reading in last.items():
            other = self.links.get(target.name)
            overdue = other and other.received < min(reading.received, now - OVERDUE_INTERVALS * interval)
            if reading.layout.has_link_state and (other is None or overdue or reading.outdates(other)):
                self.links[target.name] = reading
            if now - reading.received <= STALE_INTERVALS * interval:
                self.fresh.setdefault(target.name, []).append(reading)
                if target.source in (UFM, PROMETHEUS):
                    self._sampled[target.name] = reading.time

    def source(self, endpoint: Endpoint | None, signal: Signal) -> Reading | None:
        for reading in self.fresh.get(endpoint.device, ()) if endpoint else ():
            if endpoint and reading.find(endpoint, signal) is not None:
                return reading
        return None

    def value(self, endpoint: Endpoint | None, signal: Signal, lane: str = "") -> int | None:
        for reading in self.fresh.get(endpoint.device, ()) if endpoint else ():
            if endpoint and (at := reading.find(endpoint, signal, lane)) is not None:
                return int(reading.values[at])
        return None

    def rate(self, endpoint: Endpoint | None, signal: Signal, *, last: bool = False) -> float | None:
        reading = self.source(endpoint, signal)
        return reading.rate(endpoint, signal, last=last) if endpoint and reading else None

    def either_rate(self, near: Endpoint | None, far: Endpoint | None, signal: Signal) -> float | None:
        meter = self.meter(near, far, signal)
        return self.rate(*meter) if meter else None

    def rising(self, *wanted: Signal) -> Iterator[Endpoint]:
        """Yield the ends at which one of these counters has grown recently. Detectors look closely only at these."""
        return self.beyond(dict.fromkeys(wanted, Floor()))

    def beyond(self, floors: Mapping[Signal, Floor]) -> Iterator[Endpoint]:
        wanted = tuple(floors.items())
        for reading in (r for readings in self.fresh.values() for r in readings if not r.rising.isdisjoint(floors)):
            at, speed_at, fixed, of_speed = reading.layout.floors(wanted)
            found = at[reading.rates[at] > fixed + of_speed * reading.values[speed_at]]
            for i in found.tolist():
                if reading.valid[i]:
                    yield reading.layout.series[i].endpoint.on(reading.device)

    def zero(self, signal: Signal) -> Iterator[Endpoint]:
        """Yield the ends at which some source reads this signal as zero."""
        for reading in (r for readings in self.fresh.values() for r in readings if signal in r.layout.of_signal):
            yield from reading.having(signal, reading.values == 0)

    def down(self) -> Iterator[Endpoint]:
        return (end for reading in self.links.values() for end in reading.links.down)

    def falls(self, endpoint: Endpoint) -> tuple[float, ...]:
        """Return the times at which a link fell, from the source that has seen the most falls."""
        return max((r.falls.get(endpoint, ()) for r in self.fresh.get(endpoint.device, ())), key=len, default=())

    def as_of(self, ends: Iterable[Endpoint | None]) -> float:
        """Return when the latest of their devices was read, or 0 if none is fresh."""
        return max((r.time for end in ends if end for r in self.fresh.get(end.device, ())), default=0.0)

    def rates_as_of(self, ends: Iterable[Endpoint | None]) -> float:
        """Date a verdict on rates. UFM's and Prometheus's stand until the next sample."""
        ends = list(ends)
        sampled = (self._sampled[end.device] for end in ends if end and end.device in self._sampled)
        return max(sampled, default=0.0) or self.as_of(ends)

    def link_up(self, link: Link) -> bool | None:
        return self._view.link_up(link)

    @cached_property
    def _view(self) -> LinkView:
        """The state that is shown outlasts a lost poll. Detectors take the stricter view of `Witnesses`."""
        latest = (reading for device, reading in self.links.items() if reading in self.fresh.get(device, ()))
        return LinkView([*(reading for readings in self.fresh.values() for reading in readings[::-1]), *latest])

    def link_speed(self, link: Link) -> int | None:
        """Return the speed in bytes a second."""
        return self.value(link.lower, signals.SPEED) or self.value(link.upper, signals.SPEED)

    def meter(self, near: Endpoint | None, far: Endpoint | None, signal: Signal) -> Meter | None:
        """Find where to read a signal of the near end: there, or else as its mirror image at the far end."""
        for end, seen_as in ((near, signal), (far, OPPOSITE.get(signal))):
            if end and seen_as and self.value(end, seen_as) is not None:
                return Meter(end, seen_as)
        return None
