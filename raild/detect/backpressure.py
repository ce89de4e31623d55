"""Follows pauses and transmit waits, hop by hop in the direction of the traffic, to where they start.

A port that is stopped is a victim. The origin is the first thing downstream that is not: a link that is full, or a
device that stops its senders while nothing stops it. Traffic goes up the tiers and then down, never up again.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from raild.detect.snapshot import Snapshot
from raild.model import signals
from raild.model.fabric import Link
from raild.model.observation import Endpoint

# A pause frame stops a link for at most 65,535 quanta of 64 bytes, and is renewed halfway.
PAUSE_BYTES = 65535 * 64 / 2
# A tick's length depends on the hardware.
TICK_SECONDS = 4e-9
# Packets are taken to be as large as RoCE's can be.
PACKET_BYTES = 4096
# The share of time from which a hop is worth following, and that of packets marked from which it is overloaded.
HELD_UP, MARKED = 0.05, 0.05
DROPS_PER_SECOND = 100
# Bursts can fill a link whose mean is modest.
BUSY, FULL = 0.2, 0.5


class Hop(NamedTuple):
    """One direction of a link."""

    link: Link
    upward: bool

    @property
    def sender(self) -> Endpoint | None:
        return self.link.lower if self.upward else self.link.upper

    @property
    def receiver(self) -> Endpoint | None:
        return self.link.upper if self.upward else self.link.lower

    @property
    def to_nic(self) -> bool:
        return not self.upward and not self.link.is_uplink


class Pressure(NamedTuple):
    """On a hop. Each is None where it cannot be read."""

    # Of its line rate, of time, and of its packets.
    utilisation: float | None
    paused: float | None
    waiting: float | None
    marked: float | None
    drops_per_second: float | None

    @property
    def stopped(self) -> float:
        return max(self.paused or 0, self.waiting or 0)

    @property
    def overloaded(self) -> bool:
        hurting = (self.marked or 0) >= MARKED or (self.drops_per_second or 0) >= DROPS_PER_SECOND
        return hurting and (self.utilisation or 0) >= BUSY


def measure(snapshot: Snapshot, hop: Hop) -> Pressure:
    readings, ends = snapshot.readings, (hop.sender, hop.receiver)
    speed, sent = readings.link_speed(hop.link), readings.either_rate(*ends, signals.TRANSMIT_BYTES)
    paused = readings.either_rate(*ends, signals.RECEIVE_PAUSE_TIME)
    if paused is not None:
        paused /= signals.RECEIVE_PAUSE_TIME.per_unit
    elif speed and (frames := readings.either_rate(*ends, signals.RECEIVE_PAUSES)) is not None:
        paused = frames * PAUSE_BYTES / speed
    utilisation = sent / speed if speed and sent is not None else None
    marks = readings.rate(hop.sender, signals.ECN_MARKED)
    if marks is None and hop.to_nic and (utilisation or 0) >= FULL:
        # The NIC counts marks from every hop, so they stand for the last one's only if that is full.
        marks = readings.rate(snapshot.fabric.nic_of(hop.link).endpoint, signals.ECN_RECEIVED)
    ticks = readings.rate(hop.sender, signals.TRANSMIT_WAIT)
    drops = [
        r for s in (signals.QUEUE_DROPS, signals.TRANSMIT_DISCARDS) if (r := readings.rate(hop.sender, s)) is not None
    ]
    return Pressure(
        utilisation,
        None if paused is None else min(paused, 1),
        None if ticks is None else min(ticks * TICK_SECONDS, 1),
        None if marks is None or sent is None else min(marks * PACKET_BYTES / max(sent, PACKET_BYTES), 1),
        max(drops, default=None),
    )


class Origin(NamedTuple):
    hop: Hop
    # The hop is full; otherwise the device that it leads to is not taking what arrives.
    full: bool


class Backpressure:
    def __init__(self, snapshot: Snapshot) -> None:
        self._fabric, readings = snapshot.fabric, snapshot.readings
        self.pressure = cache(lambda hop: measure(snapshot, hop))
        self._origins = cache(self._follow)
        leaving = (signals.RECEIVE_PAUSES, signals.RECEIVE_PAUSE_TIME, signals.TRANSMIT_WAIT, signals.ECN_MARKED)
        hops = dict.fromkeys(
            self._hops(readings.rising(*leaving, signals.QUEUE_DROPS, signals.TRANSMIT_DISCARDS), True)
        )
        hops |= dict.fromkeys(self._hops(readings.rising(signals.TRANSMIT_PAUSES, signals.TRANSMIT_PAUSE_TIME), False))
        marked = (self._fabric.nics.get((end.device, end.name)) for end in readings.rising(signals.ECN_RECEIVED))
        hops |= dict.fromkeys(Hop(link, False) for nic in marked if nic and nic.rail is not None for link in nic.links)
        # For each origin, the hops that it stops.
        self.victims: defaultdict[Origin, list[Hop]] = defaultdict(list)
        for hop in hops:
            if self.pressure(hop).stopped >= HELD_UP:
                for origin in self._origins(hop):
                    self.victims[origin].append(hop)
            elif self.pressure(hop).overloaded:
                self.victims.setdefault(Origin(hop, True), [])

    def _hops(self, ends: Iterator[Endpoint], sending: bool) -> Iterator[Hop]:
        for end in ends:
            if link := self._fabric.link_at.get(end):
                yield Hop(link, (end == link.lower) == sending)

    def _follow(self, hop: Hop) -> tuple[Origin, ...]:
        """From a hop that is stopped."""
        if hop.to_nic:
            return (Origin(hop, False),)
        switch = self._fabric.switches.get(hop.receiver.device if hop.receiver else "")
        if switch is None:
            return ()
        onward = [Hop(link, False) for link in switch.downlinks if link != hop.link]
        onward += [Hop(link, True) for link in switch.uplinks if hop.upward]
        if stopped := [other for other in onward if self.pressure(other).stopped >= HELD_UP]:
            origins = dict.fromkeys(origin for other in stopped for origin in self._origins(other))
        else:
            origins = {}
        calm = [other for other in onward if other not in stopped]
        full = [other for other in calm if self.pressure(other).overloaded]
        if not origins and not full and calm:
            # With no marks to go by, the busiest link is the bottleneck.
            busiest = max(calm, key=lambda other: self.pressure(other).utilisation or 0)
            full = [busiest] * ((self.pressure(busiest).utilisation or 0) >= FULL)
        origins |= dict.fromkeys(Origin(other, True) for other in full)
        seen = all(self.pressure(o).paused is not None or self.pressure(o).waiting is not None for o in onward)
        return tuple(origins) or (Origin(hop, False),) * (seen and not stopped)
