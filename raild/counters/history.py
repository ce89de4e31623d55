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
from raild.counters.links import NEVER, LinkHistory, LinkState, Moves
from raild.counters.rates import Step, Window
from raild.model.observation import Endpoint, Key, Observation
from raild.model.signals import UP, Signal

# Rates are taken over this many intervals, which evens out the 3 to 5 s caches of SNMP agents.
WINDOW_INTERVALS = 3
# After a cached value, the next one covers this much more time than has passed between the polls.
CACHE_SECONDS = 10.0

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
    # Some series of each of these signals has a rate above zero.
    rising: frozenset[Signal]
    window: Window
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

    @property
    def last_rates(self) -> NDArray[np.float64]:
        """These cover only the last interval. They react sooner, but an agent's cache can halve or double them."""
        return self.window.last_rates

    def outdates(self, preferred: "Reading") -> bool:
        """Tell whether this source's link state overrides another's. A cache or a slow sweep must not undo a change."""
        return self.received > preferred.received and self.time > preferred.links.changed + CACHE_SECONDS

    def find(self, endpoint: Endpoint, signal: Signal, lane: str = "") -> int | None:
        position = self.layout.positions.get((endpoint[0], endpoint[2], endpoint[3], signal, lane))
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


def _most_growth(line_rates: NDArray[np.float64], seconds: float | NDArray[np.float64]) -> NDArray[np.float64]:
    """A counter that grows by more than this has jumped."""
    return line_rates * (1.05 * (seconds + CACHE_SECONDS))


class _Taken(NamedTuple):
    # These keys are valid, and their values followed soundly from the ones before.
    sound: NDArray[np.bool_]
    link_fell: bool = False
    link_rose: bool = False
    speed_changed: bool = False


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
        self._steps: list[Step] = []
        # These hold each key's last valid value, and when it was read.
        self._last = np.zeros(0, dtype=np.uint64)
        self._last_time = np.zeros(0, dtype=np.float64)
        # This says whether that value followed soundly from the one before.
        self._sound = np.zeros(0, dtype=np.bool_)
        # This says which keys were valid in the last observation.
        self._valid: bytes | None = None
        # All of those were read at this time, or else it is NaN.
        self._all_read = math.nan
        # While observations are as usual, these are the valid counters and the most that each can grow in a second.
        self._usual: tuple[NDArray[np.bool_], NDArray[np.float64]] | None = None
        # These have one entry for each series.
        self._started = np.zeros(0, dtype=np.bool_)
        self._totals = np.zeros(0, dtype=np.uint64)
        self._growth = np.zeros(0, dtype=np.uint64)

    def add(self, observation: Observation) -> Reading:
        if observation.keys is not self._keys and observation.keys != self._keys:
            self._adopt(layout_of(observation.keys, by_lane=self._by_lane), observation.zero_at)
        self._keys, layout, now = observation.keys, self._layout, observation.time
        rebooted, self._boot = bool(observation.boot) and self._boot not in (None, observation.boot), observation.boot
        self._rebooted = now if rebooted else self._rebooted
        taken = (not rebooted and self._take_usual(observation)) or self._take(observation, rebooted=rebooted)
        window = Window(layout, self._interval, self._steps, taken.sound)
        return Reading(
            device=observation.target.name,
            origin=self._origin,
            layout=layout,
            time=now,
            received=observation.received,
            valid=layout.any(observation.valid),
            values=self._totals,
            growth=self._growth,
            rates=(rates := window.rates()),
            rising=layout.signals_of(rates > 0),
            window=window,
            link_fell=taken.link_fell,
            link_rose=taken.link_rose,
            speed_changed=taken.speed_changed,
            falls=self._links.falls,
            rebooted=self._rebooted,
            states=self._links.states,
            links=copy(self._links),
        )

    def _take_usual(self, observation: Observation) -> _Taken | None:
        """Do in fewer steps what `_take` does, if some counters have grown soundly and nothing else has happened."""
        layout, values, valid, now = self._layout, observation.values, observation.valid, observation.time
        seconds, usual = float(now - self._all_read), self._usual
        if observation.times is not None or valid.tobytes() != self._valid:
            return None
        if not 0 < seconds <= WINDOW_INTERVALS * self._interval:
            return None
        if usual is None:
            line_rates = layout.line_rates(self._last[layout.speed_keys])
            usual = self._usual = layout.counters_among(valid), line_rates
        counters, line_rates = usual
        at = (valid & (values != self._last)).nonzero()[0]
        before, after = self._last[at], values[at]
        increase, bound = after - before, _most_growth(line_rates[at], seconds)
        if np.count_nonzero(layout.only_counts[at] & (after > before) & (increase <= bound)) < len(at):
            return None
        grown = layout.add_up(increase, at)
        self._totals, self._growth = self._totals + grown, self._growth + grown
        self._links.stay(observation)
        self._keep(Step(now, at, increase.astype(np.float64), counters, seconds))
        self._last[at], self._last_time[valid], self._all_read = after, now, now
        np.copyto(self._sound, counters, where=valid)
        return _Taken(counters)

    def _take(self, observation: Observation, *, rebooted: bool) -> _Taken:
        layout, values, valid, now = self._layout, observation.values, observation.valid, observation.time
        times = now if observation.times is None else np.where(layout.is_counter, observation.times, now)
        seconds = times - self._last_time
        # A counter that is handed in again waits for its next sample, so that no increase is lost or is without time.
        news = valid if rebooted else valid & ~(layout.is_counter & (seconds <= 0))
        # Few values move, and the others need no closer look.
        at = (news if rebooted else news & (values != self._last)).nonzero()[0]
        before, after, took, is_counter = self._last[at], values[at], seconds[at], layout.is_counter[at]
        comparable = took >= 0
        counted, increase = is_counter & comparable, after - before
        reset = counted if rebooted else counted & (after < before)
        if not rebooted and np.count_nonzero(reset):
            # A 32-bit counter that falls from its upper half to its lower half has wrapped; any other fall is a reset.
            wrapped = reset & layout.is_32_bit[at] & (before >= 2**31) & (after < 2**31)
            increase, reset = np.where(wrapped, increase & np.uint64(2**32 - 1), increase), reset & ~wrapped
        speeds = np.maximum(values[layout.speed_keys] * valid[layout.speed_keys], self._last[layout.speed_keys])
        bound = _most_growth(layout.line_rates(speeds)[at], took)
        sound = counted & ~reset & (increase <= bound)
        increase *= sound

        grown = layout.add_up(increase, at)
        self._totals, self._growth = self._totals + grown, self._growth + grown
        was_valid, self._valid = self._valid, valid.tobytes()
        speed_changed = False
        if was_valid != self._valid or np.count_nonzero(sound) < len(at):
            self._follow_device(values, valid, at[reset], at[reset & (after <= bound)])
            speed_changed = bool(np.count_nonzero(layout.is_speed[at] & (after != before)))
            self._links.set_states(observation.target.name, layout.any(valid), self._totals)

        telling = (layout.tells_of_links[at] & comparable).nonzero()[0]
        moves = Moves(at[telling], before[telling], after[telling], increase[telling]) if len(telling) else None
        watched = seconds[layout.link_keys] <= WINDOW_INTERVALS * self._interval
        link_fell, link_rose = self._links.add(observation, watched, moves, rebooted=rebooted)

        # The mean over a long silence says nothing of the present.
        recent = news & layout.is_counter & (seconds <= 2 * WINDOW_INTERVALS * self._interval)
        recent[at] &= sound
        grew = recent[at] & (increase > 0)
        self._keep(Step(now, at[grew], increase[grew].astype(np.float64), recent, np.where(recent, seconds, 0)))
        self._last[at] = after
        np.copyto(self._last_time, times, where=news)
        np.copyto(self._sound, recent, where=news)
        self._all_read, self._usual = now if (self._last_time[valid] == now).all() else math.nan, None
        return _Taken(self._sound & valid, link_fell, link_rose, speed_changed)

    def _follow_device(
        self, values: NDArray[np.uint64], valid: NDArray[np.bool_], reset: Indices, near_zero: Indices
    ) -> None:
        """Take the device's own value for gauges, for series that are new, and for those that it has reset."""
        layout = self._layout
        seen = layout.any(valid)
        follow = seen & ~(layout.series_is_counter & self._started)
        if len(reset):
            # Prometheus reads a fall as a restart from zero, so the total follows the device only when that is true.
            was_reset, goes_on = np.zeros_like(valid), valid & (values > 0)
            was_reset[reset], goes_on[near_zero] = True, False
            follow |= layout.any(was_reset) & ~layout.any(goes_on)
        at = np.flatnonzero(valid)
        self._totals, self._started = (
            np.where(follow, layout.add_up(values[at], at), self._totals),
            self._started | seen,
        )

    def _keep(self, step: Step) -> None:
        window = (WINDOW_INTERVALS - 0.5) * self._interval
        self._steps = [old for old in self._steps if step.time - old.time < window]
        if np.count_nonzero(step.counted):
            self._steps.insert(0, step)

    def _adopt(self, layout: SeriesIndex, zero_at: float | None) -> None:
        """Carry over what is known of the keys and series that remain."""
        keys, series = moves(self._layout.keys, layout.keys), moves(self._layout.series, layout.series)
        self._last, self._last_time = move(self._last, keys, 0), move(self._last_time, keys, np.nan)
        if zero_at is not None:
            known = {key[:2] for key in self._layout.keys}
            self._last_time[(keys < 0) & np.array([key[:2] in known for key in layout.keys], bool)] = zero_at
        self._sound = move(self._sound, keys, False)
        self._steps = [step.rearranged(keys) for step in self._steps]
        self._started = move(self._started, series, False)
        self._totals, self._growth = move(self._totals, series, 0), move(self._growth, series, 0)
        self._links.adopt(layout)
        self._layout, self._valid = layout, None
