"""A layout says how one device's keys add up to series. Devices that are alike share one, so it names no device."""

import itertools
from collections.abc import Callable, Hashable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from raild.model import signals
from raild.model.grouping import grouped
from raild.model.observation import Endpoint, Key
from raild.model.signals import Scope, Signal

# A counter that does not count bytes, or whose link speed is unknown, grows by at most this a second: 3.2 Tb/s.
CEILING = 4e11
_OF_LINKS = signals.UP, signals.LAST_CHANGE, signals.LINK_DOWNS
_MAX_REMEMBERED = 32

Indices = NDArray[np.intp]
_A = TypeVar("_A", bound=np.generic)


class Series(NamedTuple):
    endpoint: Endpoint
    signal: Signal
    lane: str = ""


class Floor(NamedTuple):
    """A rate must exceed `fixed` a second, plus `of_speed` for each byte a second of the link's speed."""

    fixed: float = 0.0
    of_speed: float = 0.0


_Floors = tuple[Indices, Indices, NDArray[np.float64], NDArray[np.float64]]


class SeriesIndex:
    def __init__(self, keys: tuple[Key, ...] = (), *, by_lane: bool = False) -> None:
        self.keys = keys
        index: dict[Series, int] = {}
        own, lanes = [], []
        for position, key in enumerate(keys):
            own.append(
                index.setdefault(Series(key.endpoint, key.signal, "" if key.signal.counter else key.lane), len(index))
            )
            if by_lane and key.lane and key.signal.counter:
                lanes.append((position, index.setdefault(Series(key.endpoint, key.signal, key.lane), len(index))))
        # Each key adds to one series, and some to that of their lane too.
        self._series_of = np.array(own, dtype=np.intp)
        self._lane_key, self._lane_series = _columns(lanes)
        self.is_counter = np.array([key.signal.counter for key in keys], dtype=np.bool_)
        self.is_32_bit = np.array([key.bits == 32 for key in keys], dtype=np.bool_)
        self.is_link_state = np.array([key.signal == signals.UP for key in keys], dtype=np.bool_)
        self.is_speed = np.array([key.signal == signals.SPEED for key in keys], dtype=np.bool_)
        self.tells_of_links = np.array([key.signal in _OF_LINKS for key in keys], dtype=np.bool_)
        self.only_counts = self.is_counter & ~self.tells_of_links
        self.series = list(index)
        self.endpoints = list(dict.fromkeys(series.endpoint for series in index))
        self.positions = {
            (end.scope, end.name, end.nic_port, signal, lane): at for (end, signal, lane), at in index.items()
        }
        # These are the positions of each signal's series, less those of single lanes.
        whole = grouped((signal, at) for at, (_, signal, lane) in enumerate(self.series) if not lane)
        self.of_signal = {s: np.array(whole[s], dtype=np.intp) for s in dict.fromkeys(key.signal for key in keys)}
        numbers = {signal: number for number, signal in enumerate(self.of_signal)}
        self._signal_of = np.array([numbers[series.signal] for series in self.series], dtype=np.intp)
        self.link_keys = np.flatnonzero(self.is_link_state)
        self.link_rows = {Series(keys[at].endpoint, signals.UP): row for row, at in enumerate(self.link_keys)}
        self.has_link_state = bool(self.is_link_state.any())
        self.series_is_counter = np.array([signal.counter for _, signal, _ in index], dtype=np.bool_)

        speeds: dict[Endpoint, list[int]] = {}
        for position, key in enumerate(keys):
            if key.signal == signals.SPEED:
                speeds.setdefault(key.endpoint, []).append(position)
                if key.endpoint.scope is Scope.NIC_PORT:
                    speeds.setdefault(key.endpoint._replace(scope=Scope.NIC, nic_port=""), []).append(position)
        self._speed_at = {
            end: index[Series(keys[at].endpoint, signals.SPEED, keys[at].lane)] for end, (at, *_) in speeds.items()
        }
        self._floors: dict[tuple[tuple[Signal, Floor], ...], _Floors] = {}
        # These pair each byte counter with the speeds whose sum bounds it.
        sizes = (at for at, key in enumerate(keys) if key.signal in (signals.RECEIVE_BYTES, signals.TRANSMIT_BYTES))
        bounds = [(at, speed) for at in sizes for speed in speeds.get(keys[at].endpoint, ())]
        self._byte_keys, self.speed_keys = _columns(bounds)
        self._any: dict[bytes, NDArray[np.bool_]] = {}
        self._counters: dict[bytes, NDArray[np.bool_]] = {}
        self._line_rates: dict[bytes, NDArray[np.float64]] = {}

    def position(self, end: Endpoint, signal: Signal, lane: str = "") -> int | None:
        return self.positions.get((end[0], end[2], end[3], signal, lane))

    def floors(self, wanted: tuple[tuple[Signal, Floor], ...]) -> _Floors:
        """Return the position of each series of these signals, that of its link's speed, and its floor's two parts."""
        if (known := self._floors.get(wanted)) is None:
            rows = [
                (at, at if speed is None else speed, floor.fixed, 0 if speed is None else floor.of_speed)
                for signal, floor in wanted
                for at in self.of_signal.get(signal, ())
                for speed in [self._speed_at.get(self.series[at].endpoint)]
            ]
            positions, speeds, fixed, of_speed = np.array(rows, dtype=np.float64).reshape(-1, 4).T
            known = self._floors[wanted] = positions.astype(np.intp), speeds.astype(np.intp), fixed, of_speed
        return known

    def add_up(self, values: NDArray[np.uint64], keys: Indices) -> NDArray[np.uint64]:
        """Add up the values of the keys at these positions exactly; bincount would go through float64."""
        sums = np.zeros(len(self.series), dtype=np.uint64)
        np.add.at(sums, self._series_of[keys], values)
        if len(self._lane_key):
            of_key = np.zeros(len(self.keys), dtype=np.uint64)
            of_key[keys] = values
            np.add.at(sums, self._lane_series, of_key[self._lane_key])
        return sums

    def add_up_floats(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        sums = np.bincount(self._series_of, values, minlength=len(self.series)).astype(np.float64, copy=False)
        if len(self._lane_key):
            np.add.at(sums, self._lane_series, values[self._lane_key])
        return sums

    def any(self, flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Flag each series that has a flagged key. Devices share the result, so it must not be changed."""
        return _remembered(self._any, flags, lambda: self.add_up_floats(flags.astype(np.float64)) > 0)

    def counters_among(self, flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return _remembered(self._counters, flags, lambda: flags & self.is_counter)

    def signals_of(self, flags: NDArray[np.bool_]) -> frozenset[Signal]:
        """Return the signals of the flagged series."""
        present = np.zeros(len(self.of_signal), np.bool_)
        present[self._signal_of[flags]] = True
        return _set_of(tuple(itertools.compress(self.of_signal, present.tolist())))

    def line_rates(self, speeds: NDArray[np.uint64]) -> NDArray[np.float64]:
        """Return the most that each key can grow in a second, given the values of the `speed_keys`."""

        def add_up() -> NDArray[np.float64]:
            known = np.where(speeds > 0, speeds, CEILING)
            sums = np.bincount(self._byte_keys, known, minlength=len(self.keys))
            return np.where(sums > 0, sums, CEILING)

        return _remembered(self._line_rates, speeds, add_up)


_set_of = lru_cache(maxsize=1 << 8)(frozenset[Signal])


def _remembered(results: dict[bytes, NDArray[_A]], given: NDArray[Any], make: Callable[[], NDArray[_A]]) -> NDArray[_A]:
    """Sweep after sweep, and device after device, most of the questions are the same."""
    if (result := results.get(key := given.tobytes())) is None:
        if len(results) >= _MAX_REMEMBERED:
            results.clear()
        result = results[key] = make()
        result.flags.writeable = False
    return result


_shared: WeakValueDictionary[tuple[tuple[Key, ...], bool], SeriesIndex] = WeakValueDictionary()


@lru_cache(maxsize=1 << 15)
def _of_no_device(scope: Scope, name: str, nic_port: str, *rest: Any) -> Key:
    return Key(Endpoint(scope, "", name, nic_port), *rest)


def layout_of(keys: tuple[Key, ...], *, by_lane: bool) -> SeriesIndex:
    if any(key.endpoint.device for key in keys):
        keys = tuple(_of_no_device(end.scope, end.name, end.nic_port, *rest) for end, *rest in keys)
    return _shared.get((keys, by_lane)) or _shared.setdefault((keys, by_lane), SeriesIndex(keys, by_lane=by_lane))


def moves(old: Iterable[Hashable], new: Iterable[Hashable]) -> Indices:
    """Return the old position of each new entry, or -1."""
    positions = {entry: position for position, entry in enumerate(old)}
    return np.array([positions.get(entry, -1) for entry in new], dtype=np.intp)


def move(values: NDArray[_A], positions: Indices, fill: float) -> NDArray[_A]:
    return np.append(values, np.array([fill], dtype=values.dtype))[positions]


def _columns(pairs: list[tuple[int, int]]) -> tuple[Indices, Indices]:
    table = np.array(pairs, dtype=np.intp).reshape(-1, 2)
    return table[:, 0].copy(), table[:, 1].copy()
