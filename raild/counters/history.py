"""Track one device's counters over time. Wraps are undone, and resets and impossible jumps count for nothing."""

import itertools
import math
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from raild.counters.layout import Indices, SeriesIndex, layout_of, move, moves
from raild.counters.links import NEVER, Change, LinkHistory, LinkState
from raild.model.observation import Endpoint, Key, Observation
from raild.model.signals import UP, Signal

# Rates are taken over this many intervals, which evens out the 3 to 5 s caches of SNMP agents.
WINDOW_INTERVALS = 3
# A sweep may come early, and an agent's cache would then make a rate zero or many times too high. So a rate needs at
# least the first of these many intervals, and the last rate reaches back over the second.
MIN_RATE_INTERVALS, LAST_RATE_INTERVALS = 0.4, 0.8
# After a cached value, the next one covers this much more time than has passed between the polls.
CACHE_SECONDS = 10.0
# A counter that does not count bytes, or whose link speed is unknown, grows by at most this a second: 3.2 Tb/s.
CEILING = 4e11

_origins = itertools.count(1)
_ZERO = np.uint64(0)


@dataclass(frozen=True, eq=False, kw_only=True)
class Reading:
    """This is a device as of one observation. Each array has one entry for each series of the layout."""

    device: str
    # This number differs between histories.
    origin: int
    layout: SeriesIndex
    time: float
    received: float
    valid: NDArray[np.bool_]
    # A gauge has its value here. A counter has the device's own total, carried on past wraps and false jumps.
    values: NDArray[np.uint64]
    # This is the sum of every sound increase so far. Unlike the total, it does not fall when the device resets.
    growth: NDArray[np.uint64]
    # Rates are per second, and NaN where they are unknown.
    rates: NDArray[np.float64]
    # These cover only the last interval. They react sooner, but an agent's cache can halve or double them.
    last_rates: NDArray[np.float64]
    # These say whether a link has gone down since the last observation, and whether one has come up or may have.
    link_fell: bool
    link_rose: bool
    speed_changed: bool
    # This is a copy that no later observation changes.
    links: LinkHistory
    # For each link that fell recently, this has the time of the observation that showed each fall.
    falls: Mapping[Endpoint, tuple[float, ...]]
    # This is when the device was last seen to have restarted.
    rebooted: float
    # This says whether each link is up, where that is known.
    states: Mapping[Endpoint, bool]

    def outdates(self, preferred: "Reading") -> bool:
        """Tell whether this source's link state overrides another's. A cache or a slow sweep must not undo a change."""
        return self.received > preferred.received and self.time > preferred.links.changed + CACHE_SECONDS

    def find(self, endpoint: Endpoint, signal: Signal, lane: str = "") -> int | None:
        position = self.layout.position(endpoint, signal, lane)
        return position if position is not None and self.valid[position] else None

    def value(self, endpoint: Endpoint, signal: Signal, lane: str = "") -> int | None:
        position = self.find(endpoint, signal, lane)
        return None if position is None else int(self.values[position])

    def link_state(self, endpoint: Endpoint) -> LinkState | None:
        at = self.find(endpoint, UP)
        if at is None:
            return None
        links, row = self.links, self.layout.link_rows[self.layout.series[at]]
        return LinkState(bool(self.values[at]), links.last_up[row], links.last_down[row], links.up_since[row])

    def rate(self, endpoint: Endpoint, signal: Signal, *, last: bool = False) -> float | None:
        position = self.find(endpoint, signal)
        rate = math.nan if position is None else float((self.last_rates if last else self.rates)[position])
        return None if math.isnan(rate) else rate

    def having(self, signal: Signal, flags: NDArray[np.bool_]) -> list[Endpoint]:
        """Return the endpoints whose series of this signal is valid and flagged."""
        at = self.layout.of_signal.get(signal)
        found = [] if at is None else at[flags[at] & self.valid[at]].tolist()
        return [self.layout.series[i].endpoint.on(self.device) for i in found]


class _Step(NamedTuple):
    time: float
    # Few counters move, so only those are kept, with their keys' positions and their increases.
    moved: Indices
    increase: NDArray[np.float64]
    seconds: NDArray[np.float32]


class CounterTracker:
    def __init__(self, interval: float, *, by_lane: bool = False) -> None:
        self._interval = interval
        self._by_lane = by_lane
        self._origin = next(_origins)
        self._keys: tuple[Key, ...] = ()
        self._layout = layout_of((), by_lane=by_lane)
        self._links = LinkHistory(self._layout, interval)
        self._boot: str | None = None
        self._rebooted = NEVER
        self._steps: list[_Step] = []
        # These hold each key's last valid value, and when it was read.
        self._last = np.zeros(0, dtype=np.uint64)
        self._last_time = np.zeros(0, dtype=np.float64)
        # This says whether that value followed soundly from the one before.
        self._sound = np.zeros(0, dtype=np.bool_)
        # These have one entry for each series.
        self._started = np.zeros(0, dtype=np.bool_)
        self._totals = np.zeros(0, dtype=np.uint64)
        self._growth = np.zeros(0, dtype=np.uint64)

    def add(self, observation: Observation) -> Reading:
        if observation.keys is not self._keys and observation.keys != self._keys:
            self._adopt(layout_of(observation.keys, by_lane=self._by_lane))
        self._keys, device = observation.keys, observation.target.name
        layout, values, valid, now = self._layout, observation.values, observation.valid, observation.time
        rebooted, self._boot = bool(observation.boot) and self._boot not in (None, observation.boot), observation.boot
        self._rebooted = now if rebooted else self._rebooted

        times = now if observation.times is None else np.where(layout.is_counter, observation.times, now)
        seconds = times - self._last_time
        # A counter that is handed in again waits for its next sample, so that no increase is lost or is without time.
        news = valid & ~(layout.is_counter & (seconds <= 0) & (not rebooted))
        comparable = news & (seconds >= 0)
        fell = comparable & (values < self._last)
        counted, increase = layout.is_counter & comparable, values - self._last
        reset = counted if rebooted else counted & fell
        if not rebooted and np.count_nonzero(reset):
            # A 32-bit counter that falls from its upper half to its lower half has wrapped; any other fall is a reset.
            wrapped = reset & layout.is_32_bit & (self._last >= 2**31) & (values < 2**31)
            increase, reset = np.where(wrapped, increase & np.uint64(2**32 - 1), increase), reset & ~wrapped
        bound = self._line_rates(observation) * (1.05 * (seconds + CACHE_SECONDS))
        sound = counted & ~reset & (increase <= bound)
        increase = np.where(sound, increase, _ZERO)

        raw = layout.add_up(np.where(valid, values, _ZERO))
        seen = layout.any(valid)
        # Prometheus reads a fall as a restart from zero, so the total follows the device only when that is true.
        follow = seen & (~layout.series_is_counter | ~self._started)
        if np.count_nonzero(reset):
            follow |= layout.any(reset) & ~layout.any(valid & (values > 0) & ~(reset & (values <= bound)))
        grown = layout.add_up(increase)
        self._totals = np.where(follow, raw, self._totals + grown)
        self._growth = self._growth + grown
        self._started = self._started | seen

        speed_changed = bool(np.count_nonzero(layout.is_speed & valid & (values != self._last)))
        change = Change(self._last, values, valid, comparable, seconds <= WINDOW_INTERVALS * self._interval, increase)
        link_fell, link_rose = self._links.add(device, now, change, rebooted=rebooted)
        self._last = np.where(news, values, self._last)
        self._last_time = np.where(news, times, self._last_time)
        # The mean over a long silence says nothing of the present.
        recent = sound & (seconds <= 2 * WINDOW_INTERVALS * self._interval)
        self._sound = np.where(news, recent, self._sound)
        grew = np.flatnonzero(recent & (increase > 0))
        self._keep(_Step(now, grew, increase[grew].astype(np.float64), np.where(recent, seconds, 0).astype(np.float32)))
        return Reading(
            device=device,
            origin=self._origin,
            layout=layout,
            time=now,
            received=observation.received,
            valid=seen,
            values=self._totals,
            growth=self._growth,
            rates=self._mean(math.inf, layout.is_counter),
            last_rates=self._mean(LAST_RATE_INTERVALS * self._interval, self._sound & valid),
            link_fell=link_fell,
            link_rose=link_rose,
            speed_changed=speed_changed,
            falls=self._links.falls,
            rebooted=self._rebooted,
            states=self._links.states(device, seen, self._totals),
            links=copy(self._links),
        )

    def _line_rates(self, observation: Observation) -> NDArray[np.float64]:
        layout = self._layout
        speeds = np.maximum(np.where(observation.valid, observation.values, _ZERO), self._last)
        known = speeds[layout.speed_key].astype(np.float64)
        sums = np.bincount(layout.byte_key, np.where(known > 0, known, CEILING), minlength=len(layout.keys))
        return np.where(sums > 0, sums, CEILING)

    def _keep(self, step: _Step) -> None:
        window = (WINDOW_INTERVALS - 0.5) * self._interval
        self._steps = [old for old in self._steps if step.time - old.time < window]
        if np.count_nonzero(step.seconds):
            self._steps.append(step)

    def _mean(self, span: float, wanted: NDArray[np.bool_]) -> NDArray[np.float64]:
        """Average the rates over the fewest of each key's latest steps that cover `span` seconds."""
        increase, covered = np.zeros(len(wanted)), np.zeros(len(wanted))
        for step in reversed(self._steps):
            if not np.count_nonzero(short := wanted & (covered < span)):
                break
            increase[step.moved] += short[step.moved] * step.increase
            covered += short * step.seconds
        known = covered >= MIN_RATE_INTERVALS * self._interval
        rates = np.divide(increase, covered, out=np.zeros(len(wanted)), where=known)
        return np.where(self._layout.any(known), self._layout.add_up_floats(rates), np.nan)

    def _adopt(self, layout: SeriesIndex) -> None:
        """Carry over what is known of the keys and series that remain."""
        keys, series = moves(self._layout.keys, layout.keys), moves(self._layout.series, layout.series)
        self._last, self._last_time = move(self._last, keys, 0), move(self._last_time, keys, np.nan)
        self._sound = move(self._sound, keys, False)
        self._steps = [_moved_step(step, keys) for step in self._steps]
        self._started = move(self._started, series, False)
        self._totals, self._growth = move(self._totals, series, 0), move(self._growth, series, 0)
        self._links.adopt(layout)
        self._layout = layout


def _moved_step(step: _Step, keys: Indices) -> _Step:
    increase = np.zeros(len(step.seconds))
    increase[step.moved] = step.increase
    increase = move(increase, keys, 0)
    return _Step(step.time, np.flatnonzero(increase), increase[increase > 0], move(step.seconds, keys, 0))
