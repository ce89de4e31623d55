"""Packs answers for a file, and unpacks them. Most of a sweep repeats the one before, so only differences are kept."""

from base64 import b64decode, b64encode
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from raild.counters.layout import SeriesIndex, layout_of
from raild.model.errors import FormatError
from raild.model.events import Answer, Polled
from raild.model.job import JobList
from raild.model.nvlink import NvlinkReport
from raild.model.observation import Endpoint, Key, Observation, Target
from raild.model.routes import RouteReport
from raild.model.signals import CATALOGUE
from raild.model.subnet import SubnetReport
from raild.recorder.records import Counters, Keys, Poll, RoutePoll, SubnetPoll

MAX_VALUES = 16_000_000
"""The values in one sweep of a recording. A sweep of 8,192 GPUs has about 2 million."""
MAX_KEYS = 4_000_000
"""The names of counters in a recording. A small file must not make a reader hold much."""

_SIGNALS = {signal.name: signal for signal in CATALOGUE}
_Words = NDArray[np.uint64]
# This holds each target's last keys and their layout, which is slow to find and the same for devices that are alike.
Layouts = dict[Target, tuple[tuple[Key, ...], SeriesIndex]]


class _Last(NamedTuple):
    keys: int
    values: _Words
    # These are the bits of the floats, so that they come back exactly.
    times: _Words


def _last(known: dict[Target, _Last], target: Target, keys: int, size: int) -> _Last:
    if (last := known.get(target)) and last.keys == keys:
        return last
    zeros = np.broadcast_to(np.uint64(0), size)
    return _Last(keys, zeros, zeros)


def _pack(now: _Words, before: _Words) -> str:
    """Give a bit for each word that has changed, then the differences: all their lowest bytes, the next, and so on."""
    changed = now != before
    planes = (now - before)[changed].astype("<u8", copy=False).view(np.uint8).reshape(-1, 8).T
    return b64encode(np.packbits(changed).tobytes() + planes.tobytes()).decode()


def _unpack(text: str, before: _Words) -> _Words:
    data, mask_bytes = np.frombuffer(b64decode(text), dtype=np.uint8), (len(before) + 7) // 8
    changed, words = _flags(data[:mask_bytes], len(before)), before.copy()
    words[changed] += data[mask_bytes:].reshape(8, int(changed.sum())).T.copy().view("<u8").ravel()
    return words


def _flags(data: NDArray[np.uint8], size: int) -> NDArray[np.bool_]:
    if len(data) != (size + 7) // 8:
        raise ValueError("the flags do not fit the keys")
    return np.unpackbits(data, count=size).astype(np.bool_)


class Packer:
    def __init__(self, write: Callable[[Keys], None], layouts: Layouts) -> None:
        """`write` is given each new list of keys before its first use."""
        self._write, self._layouts = write, layouts
        self._numbers: dict[SeriesIndex, int] = {}
        self._last: dict[Target, _Last] = {}
        self._tables: dict[Target, object] = {}

    def pack(self, event: Polled) -> Poll:
        seen, seconds = event.answer, event.duration_seconds
        match seen:
            case Observation():
                return Poll(seconds, counters=self._counters(seen))
            case SubnetReport():
                survey = seen.survey and self._unless_repeated(seen.target, seen.survey)
                packed: dict[str, Any] = {
                    "observations": tuple(map(self._counters, seen.observations)),
                    "survey": survey,
                }
                return Poll(seconds, subnet=SubnetPoll(**vars(seen) | packed))
            case RouteReport():
                tables = self._unless_repeated(seen.target, seen.tables)
                return Poll(seconds, routes=RoutePoll(**vars(seen) | {"tables": tables}))
            case JobList():
                return Poll(seconds, jobs=seen)
            case NvlinkReport():
                return Poll(seconds, nvlinks=seen)

    def _unless_repeated(self, target: Target, table: object) -> Any:
        """A source hands in the same object for as long as nothing in it changes."""
        before, self._tables[target] = self._tables.get(target), table
        return table is before or table

    def _counters(self, seen: Observation) -> Counters:
        last = _last(self._last, seen.target, self._number(seen), len(seen.keys))
        times = last.times if seen.times is None else seen.times.astype(np.float64).view(np.uint64)
        self._last[seen.target] = _Last(last.keys, seen.values, times)
        packed: dict[str, Any] = {
            "keys": last.keys,
            "valid": b64encode(np.packbits(seen.valid).tobytes()).decode(),
            "values": _pack(seen.values, last.values),
            "times": None if seen.times is None else _pack(times, last.times),
        }
        return Counters(**vars(seen) | packed)

    def _number(self, seen: Observation) -> int:
        keys, layout = self._layouts.get(seen.target, ((), None))
        if layout is None or (keys is not seen.keys and keys != seen.keys):
            layout = layout_of(seen.keys, by_lane=False)
        self._layouts[seen.target] = seen.keys, layout
        if layout not in self._numbers:
            self._numbers[layout] = len(self._numbers)
            rows = ((end.scope, end.name, end.nic_port, signal.name, *rest) for end, signal, *rest in layout.keys)
            self._write(Keys(tuple(rows)))  # type: ignore[arg-type]
        return self._numbers[layout]


class Unpacker:
    """It raises ValueError or LookupError for what no packer can have made."""

    def __init__(self) -> None:
        self._keys: list[tuple[Key, ...]] = []
        self._last: dict[Target, _Last] = {}
        self._tables: dict[Target, object] = {}
        self._keys_held = self._values_held = 0

    def learn(self, listed: Keys) -> None:
        self._keys_held += len(listed.keys) + 1
        if self._keys_held > MAX_KEYS:
            raise FormatError(f"it is too large: it names more than {MAX_KEYS:,} counters")
        if unknown := {row[3] for row in listed.keys} - _SIGNALS.keys():
            raise FormatError(f"it has the counter {min(unknown)[:60]}, which this raild lacks; use a newer raild")
        keys = (
            Key(Endpoint(scope, "", name, nic_port), _SIGNALS[signal], lane, part, bits)
            for scope, name, nic_port, signal, lane, part, bits in listed.keys
        )
        self._keys.append(tuple(keys))

    def unpack(self, poll: Poll) -> Polled:
        answer: Answer
        if poll.counters:
            answer = self._observation(poll.counters)
        elif subnet := poll.subnet:
            survey = subnet.survey and self._or_last(subnet.target, subnet.survey)
            unpacked: dict[str, Any] = {
                "observations": tuple(map(self._observation, subnet.observations)),
                "survey": survey or None,
            }
            answer = SubnetReport(**vars(subnet) | unpacked)
        elif routes := poll.routes:
            answer = RouteReport(**vars(routes) | {"tables": self._or_last(routes.target, routes.tables)})
        else:
            (answer,) = (listed for listed in (poll.jobs, poll.nvlinks) if listed)
        return Polled(answer, poll.duration_seconds)

    def _or_last(self, target: Target, table: object) -> Any:
        if not isinstance(table, bool):
            self._tables[target] = table
        return self._tables[target]

    def _observation(self, packed: Counters) -> Observation:
        keys, before = self._keys[packed.keys], self._last.get(packed.target)
        # A target costs memory even if it has no keys.
        self._values_held += len(keys) - (len(before.values) if before else -100)
        if self._values_held > MAX_VALUES:
            raise FormatError(f"it is too large: one sweep has more than {MAX_VALUES:,} values")
        last = _last(self._last, packed.target, packed.keys, len(keys))
        values = _unpack(packed.values, last.values)
        times = last.times if packed.times is None else _unpack(packed.times, last.times)
        self._last[packed.target] = _Last(packed.keys, values, times)
        unpacked: dict[str, Any] = {
            "keys": keys,
            "valid": _flags(np.frombuffer(b64decode(packed.valid), dtype=np.uint8), len(keys)),
            "values": values,
            "times": None if packed.times is None else times.view(np.float64),
        }
        return Observation(**vars(packed) | unpacked)
