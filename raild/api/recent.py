"""This module keeps the last hours of each node and switch in memory, for the page's charts. Prometheus has the rest.

A track is a node's wires on one rail, or a switch's uplinks or downlinks. It has four values for each step.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from raild.counters.nics import add_up
from raild.counters.table import Table
from raild.detect.evidence import pressure
from raild.detect.snapshot import Snapshot
from raild.model import signals as s
from raild.model.fabric import Fabric, Link
from raild.model.grouping import grouped
from raild.model.observation import Endpoint

STEPS, STEP_SECONDS = 120, 60.0
# A rate spans three intervals, so a sample in every two misses nothing.
SAMPLE_INTERVALS = 2
# These are gigabits a second, a percentage, and two counts a minute. The last is a node's timeouts or a switch's drops.
SERIES = ("sent", "congestion", "errors", "lost")

_DAMAGE = (s.RECEIVE_ERRORS, s.SYMBOL_ERRORS, s.FEC_FAILED)
_RATES = (
    *(s.TRANSMIT_BYTES, s.RECEIVE_BYTES, s.RECEIVE_PAUSE_TIME, s.TRANSMIT_PAUSE_TIME, s.RECEIVE_PAUSES),
    *(s.TRANSMIT_PAUSES, s.TRANSMIT_WAIT, s.ECN_MARKED, s.TRANSMIT_PACKETS, s.QUEUE_DROPS, s.TRANSMIT_DISCARDS),
    *(s.RECEIVE_DISCARDS, *_DAMAGE),
)
_GAUGES = (s.SPEED, s.WAIT_TICK_BITS)

_Floats = NDArray[np.float64]
_Side = dict[str, _Floats]


class Track(NamedTuple):
    name: str
    # By series, these are the Unix time and the mean of each step that was read.
    points: dict[str, list[tuple[float, float]]]


def _tracks(fabric: Fabric) -> Iterator[tuple[tuple[str, str], tuple[Link, bool]]]:
    """Yield each link under the device and the track at each of its ends, with whether that end is the lower."""
    for nic in fabric.compute_nics:
        name = nic.hca if nic.rail is None else f"rail {nic.rail} {nic.plane or ''}".strip()
        yield from (((nic.node, name), (link, True)) for link in nic.links)
    for switch in fabric.switches.values():
        yield from (((switch.name, "downlinks"), (link, False)) for link in switch.downlinks)
        yield from (((switch.name, "uplinks"), (link, True)) for link in switch.uplinks)


def _either(first: _Floats, second: _Floats) -> _Floats:
    return np.where(np.isnan(first), second, first)


def _plus(first: _Floats, second: _Floats) -> _Floats:
    return _either(first + second, np.fmax(first, second))


def _congestion(sender: _Side, receiver: _Side, to_nic: NDArray[np.bool_]) -> _Floats:
    """Return the largest share paused, waiting or marked. This follows `pressure.measure`, for all links at once."""
    speed, sent = (
        np.fmax(sender[s.SPEED], receiver[s.SPEED]),
        _either(sender[s.TRANSMIT_BYTES], receiver[s.RECEIVE_BYTES]),
    )
    speed = np.where(speed > 0, speed, np.nan)
    timed = np.fmax(sender[s.RECEIVE_PAUSE_TIME], receiver[s.TRANSMIT_PAUSE_TIME]) / s.RECEIVE_PAUSE_TIME.per_unit
    frames = _either(sender[s.RECEIVE_PAUSES], receiver[s.TRANSMIT_PAUSES])
    most_bytes = frames * np.where(to_nic, pressure.STARVED_BYTES, pressure.DEADLOCKED_BYTES)
    starved = sent <= np.minimum(most_bytes, pressure.LITTLE * speed)
    counted = frames * np.where(starved, pressure.LONGEST_PAUSE_BYTES, pressure.USUAL_PAUSE_BYTES) / speed
    tick_bits = np.where(sender[s.WAIT_TICK_BITS] > 0, sender[s.WAIT_TICK_BITS], pressure.SHORTEST_TICK_BITS)
    paused = np.where(timed > 0, timed, _either(counted, timed))
    stopped = np.fmax(paused, sender[s.TRANSMIT_WAIT] * tick_bits / (8 * speed))
    packets = _either(sender[s.TRANSMIT_PACKETS], sent / pressure.LARGEST_PACKET_BYTES)
    marked = sender[s.ECN_MARKED] / np.maximum(packets, 1)
    share: _Floats = np.fmax(np.minimum(stopped, 1 - np.nan_to_num(sent / speed)), marked)
    return share.clip(0, 1)


class _Sampler:
    """This reads every track of one fabric."""

    def __init__(self, fabric: Fabric) -> None:
        tracks = grouped(_tracks(fabric))
        self.fabric, self.keys = fabric, list(tracks)
        own = [member for members in tracks.values() for member in members]
        at = {link: n for n, link in enumerate(dict.fromkeys(link for link, _ in own))}
        ends = [link.lower for link in at], [link.upper for link in at]
        self._sides = [Table(side, (*_RATES, *_GAUGES)) for side in ends]
        self._to_nic = np.array([not link.is_uplink for link in at], dtype=np.bool_)
        self._track = np.repeat(np.arange(len(tracks)), list(map(len, tracks.values())))
        self._link = np.array([at[link] for link, _ in own], dtype=np.intp)
        self._lower = np.array([lower for _, lower in own], dtype=np.bool_)
        # The wires of a bond share their NIC's counters, which only the first of them takes.
        nics: list[Endpoint | None] = [None] * len(at)
        self._only_wire = np.zeros(len(at), dtype=np.bool_)
        for nic in (nic for nic in fabric.compute_nics if nic.links):
            nics[at[nic.links[0]]], self._only_wire[at[nic.links[0]]] = nic.endpoint, len(nic.links) == 1
        self._nics = Table(nics, (s.ACK_TIMEOUTS, s.TRANSMIT_BYTES))

    def read(self, snapshot: Snapshot) -> _Floats:
        """Return a row for each track and a column for each series, with NaN for what was not read."""
        readings, link, is_lower = snapshot.readings, self._link, self._lower
        lower, upper = (dict(zip((*_RATES, *_GAUGES), t.numbers(readings)[1].T, strict=True)) for t in self._sides)
        timeouts, of_nic = self._nics.numbers(readings)[1].T
        lower[s.TRANSMIT_BYTES] = _either(lower[s.TRANSMIT_BYTES], np.where(self._only_wire, of_nic, np.nan))
        sent = (_either(a[s.TRANSMIT_BYTES], b[s.RECEIVE_BYTES]) for a, b in ((lower, upper), (upper, lower)))
        # One error is counted under several names, so each end gives the largest.
        errors = _plus(*(np.fmax.reduce([end[signal] for signal in _DAMAGE]) for end in (lower, upper)))
        below, above = (
            _plus(np.fmax(end[s.QUEUE_DROPS], end[s.TRANSMIT_DISCARDS]), end[s.RECEIVE_DISCARDS])
            for end in (lower, upper)
        )
        lost = np.where(is_lower, np.where(self._to_nic, timeouts, below)[link], above[link])
        parts = np.stack([np.where(is_lower, *(way[link] for way in sent)) * 8e-9, errors[link] * 60, lost * 60], 1)
        sums, known = (add_up(part, self._track, len(self.keys)) for part in (np.nan_to_num(parts), ~np.isnan(parts)))
        both_ways = _congestion(lower, upper, np.zeros_like(self._to_nic)), _congestion(upper, lower, self._to_nic)
        worst = np.full(len(self.keys), np.nan)
        np.fmax.at(worst, self._track, 100 * np.fmax(*both_ways)[link])
        found = np.insert(np.where(known, sums, np.nan), SERIES.index("congestion"), worst, axis=1)
        # Far ends stand in for a device that is never polled, but must not hide that one has fallen silent.
        silent = readings.links.keys() - readings.fresh.keys()
        found[[row for row, (device, _) in enumerate(self.keys) if device in silent]] = np.nan
        return found


class _Ring(NamedTuple):
    keys: list[tuple[str, str]]
    step_seconds: float
    # These are by step, track and series. They hold square roots, with which two bytes reach to four billion.
    roots: NDArray[np.float16]
    # This numbers the step that is in each place, on the monotonic clock.
    steps: NDArray[np.float64]


class RecentPast:
    """One thread adds to it while others read it, so a ring that changes its shape is replaced whole."""

    def __init__(self) -> None:
        self._sampler: _Sampler | None = None
        self._ring = _Ring([], STEP_SECONDS, np.zeros((STEPS, 0, len(SERIES)), np.float16), np.full(STEPS, np.nan))
        self._sampled = -math.inf
        # These are the sum and the number of the samples of the present step.
        self._sums = self._counts = np.zeros((0, len(SERIES)), dtype=np.float32)

    @property
    def step_seconds(self) -> float:
        return self._ring.step_seconds

    def add(self, snapshot: Snapshot) -> None:
        if snapshot.now - self._sampled < SAMPLE_INTERVALS * snapshot.interval:
            return
        self._sampled = snapshot.now
        if self._sampler is None or self._sampler.fabric is not snapshot.fabric:
            self._sampler = _Sampler(snapshot.fabric)
        # Each step must get a sample, however long the interval is.
        seconds = STEP_SECONDS * math.ceil(2 * SAMPLE_INTERVALS * snapshot.interval / STEP_SECONDS)
        if reshaped := (self._sampler.keys, seconds) != self._ring[:2]:
            self._ring = self._reshaped(self._sampler.keys, seconds)
        ring, step, values = self._ring, snapshot.now // seconds, self._sampler.read(snapshot)
        place = int(step) % STEPS
        if reshaped or ring.steps[place] != step:
            self._sums, self._counts = np.zeros((2, *values.shape), dtype=np.float32)
        self._sums += np.nan_to_num(values)
        self._counts += ~np.isnan(values)
        roots = np.sqrt(self._sums / np.where(self._counts, self._counts, np.nan))
        ring.roots[place], ring.steps[place] = np.minimum(roots, np.finfo(np.float16).max), step

    def _reshaped(self, keys: list[tuple[str, str]], seconds: float) -> _Ring:
        old, roots = self._ring, np.full((STEPS, len(keys), len(SERIES)), np.nan, dtype=np.float16)
        if seconds != old.step_seconds:
            return _Ring(keys, seconds, roots, np.full(STEPS, np.nan))
        rows = {key: row for row, key in enumerate(old.keys)}
        kept = [row for row, key in enumerate(keys) if key in rows]
        roots[:, kept] = old.roots[:, [rows[keys[row]] for row in kept]]
        return _Ring(keys, seconds, roots, old.steps.copy())

    def of(self, device: str, now: float, unix_offset: float) -> list[Track]:
        """`now` is on the monotonic clock, so that a step of the wall clock moves the whole past with it."""
        ring = self._ring
        places = [p for p in np.argsort(ring.steps).tolist() if ring.steps[p] > now // ring.step_seconds - STEPS]
        times = (np.minimum((ring.steps[places] + 0.5) * ring.step_seconds, now) + unix_offset).tolist()

        def points(row: int, column: int) -> list[tuple[float, float]]:
            roots = ring.roots[places, row, column].tolist()
            return [(time, root**2) for time, root in zip(times, roots, strict=True) if not math.isnan(root)]

        return [
            Track(name, {series: points(row, column) for column, series in enumerate(SERIES)})
            for row, (owner, name) in enumerate(ring.keys)
            if owner == device
        ]
