"""This module gives the load and the congestion of every link at once, exactly as `pressure.measure` does for one.

The few hops whose pause frames need a closer look are left to that function.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from raild.counters.table import Table
from raild.detect.evidence import pressure
from raild.detect.snapshot import Snapshot
from raild.model import signals as s
from raild.model.fabric import Fabric, Link
from raild.model.observation import Endpoint
from raild.topology.paths import Hop

_RATES = (
    *(s.TRANSMIT_BYTES, s.RECEIVE_BYTES, s.RECEIVE_PAUSE_TIME, s.TRANSMIT_PAUSE_TIME, s.RECEIVE_PAUSES),
    *(s.TRANSMIT_PAUSES, s.TRANSMIT_WAIT, s.ECN_MARKED, s.TRANSMIT_PACKETS),
)
_GAUGES = (s.SPEED, s.WAIT_TICK_BITS)

Floats = NDArray[np.float64]
_Flags = NDArray[np.bool_]


class Loads(NamedTuple):
    """Each has a share for each link, in one direction, or NaN where that cannot be read."""

    utilisation: Floats
    paused: Floats
    waiting: Floats
    marked: Floats


class _Side(NamedTuple):
    # A counter has its rate here, and a gauge its value. A counter that is read may have no rate yet.
    number: dict[str, Floats]
    read: dict[str, _Flags]


def _side(table: Table, snapshot: Snapshot) -> _Side:
    (valid, numbers), signals = table.numbers(snapshot.readings), (*_RATES, *_GAUGES)
    gauges = numbers[:, len(_RATES) :]
    gauges[gauges == 0] = np.nan
    return _Side(dict(zip(signals, numbers.T, strict=True)), dict(zip(signals, valid.T, strict=True)))


def _either(first: Floats, second: Floats | float) -> Floats:
    return np.where(np.isnan(first), second, first)


class LinkLoads:
    """This is made once for a fabric, and read for each report."""

    def __init__(self, fabric: Fabric, links: Sequence[Link]) -> None:
        self.links = links
        ends: tuple[list[Endpoint | None], ...] = [link.lower for link in links], [link.upper for link in links]
        self._sides = [Table(side, (*_RATES, *_GAUGES)) for side in ends]
        self._of_nic = np.array([not link.is_uplink for link in links], dtype=np.bool_)
        nics = [None if link.is_uplink else fabric.nic_of(link).endpoint for link in links]
        self._nics = Table(nics, (s.ECN_RECEIVED, s.RECEIVE_PACKETS))

    def read(self, snapshot: Snapshot) -> tuple[Loads, Loads]:
        """Return the loads upward and downward."""
        lower, upper = (_side(table, snapshot) for table in self._sides)
        speed = _either(lower.number[s.SPEED], upper.number[s.SPEED])
        return self._way(snapshot, lower, upper, speed, up=True), self._way(snapshot, upper, lower, speed, up=False)

    def _way(self, snapshot: Snapshot, sender: _Side, receiver: _Side, speed: Floats, *, up: bool) -> Loads:
        own, far, to_nic = sender.number, receiver.number, self._of_nic & (not up)
        sent = np.where(sender.read[s.TRANSMIT_BYTES], own[s.TRANSMIT_BYTES], far[s.RECEIVE_BYTES])
        frames = np.where(sender.read[s.RECEIVE_PAUSES], own[s.RECEIVE_PAUSES], far[s.TRANSMIT_PAUSES])
        utilisation = np.minimum(sent / speed, 1)
        room = 1 - np.nan_to_num(utilisation)

        timed = np.fmax(own[s.RECEIVE_PAUSE_TIME], far[s.TRANSMIT_PAUSE_TIME]) / s.RECEIVE_PAUSE_TIME.per_unit
        counted = (frames > 0) & ~(timed > 0)
        usual = frames * pressure.USUAL_PAUSE_BYTES / speed
        paused = np.minimum(np.where(counted | np.isnan(timed), usual, timed), room)
        # A hop that carries little may be starved, and a NIC's may have been so in the last interval alone.
        starved_below = np.where(to_nic, pressure.PERHAPS_STARVED_BYTES, pressure.DEADLOCKED_BYTES)
        little, busy = utilisation <= pressure.LITTLE, utilisation > pressure.LITTLE
        doubtful = counted & little & (utilisation * speed / np.where(counted, frames, 1) <= starved_below)
        for at in np.flatnonzero(counted & busy & to_nic).tolist():
            link = self.links[at]
            meter = (
                (link.upper, s.TRANSMIT_BYTES) if sender.read[s.TRANSMIT_BYTES][at] else (link.lower, s.RECEIVE_BYTES)
            )
            doubtful[at] = (snapshot.readings.rate(*meter, last=True) or 0) <= pressure.LITTLE * speed[at]
        for at in np.flatnonzero(doubtful).tolist():
            paused[at] = pressure.measure(snapshot, Hop(self.links[at], up)).paused

        tick_bits = _either(own[s.WAIT_TICK_BITS], pressure.SHORTEST_TICK_BITS)
        waiting = np.minimum(own[s.TRANSMIT_WAIT] * tick_bits / (8 * speed), room)

        marks, packets = own[s.ECN_MARKED], own[s.TRANSMIT_PACKETS]
        if (by_nic := np.isnan(marks) & to_nic & (utilisation >= pressure.FULL)).any():
            marks, packets = np.where(by_nic, self._nics.numbers(snapshot.readings)[1].T, (marks, packets))
        packets = _either(packets, sent / pressure.LARGEST_PACKET_BYTES)
        return Loads(utilisation, paused, waiting, np.minimum(marks / np.maximum(packets, 1), 1))
