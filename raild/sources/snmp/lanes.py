"""Reads a switch's PFC, ECN and queue counters, and spares it those of the priorities that it does not use.

A RoCE fabric pauses and marks on one or two lanes of eight, so most of a sweep would be zeros that stay zero. A lane,
which is a priority or a queue, rests while every counter of it on every port is zero. No lane rests until a pause or a
mark has shown where RoCE runs, since any of them might be the one.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from raild.model import signals
from raild.sources.snmp.client import Client
from raild.sources.snmp.sweep import Probe, Sweep

RESTING_SWEEPS = 5
"""The SNMP counters of a priority or queue that is not in use are read once in this many sweeps."""

_OF_ROCE = (signals.TRANSMIT_PAUSES, signals.RECEIVE_PAUSES, signals.ECN_MARKED)

_Arrays = tuple[NDArray[np.uint64], NDArray[np.bool_], NDArray[np.float64] | None]


class _Group(NamedTuple):
    positions: NDArray[np.intp]
    probes: tuple[Probe, ...]


@lru_cache(maxsize=64)
def _groups(probes: tuple[Probe, ...], used: frozenset[str]) -> list[_Group]:
    """The first group is for every sweep, and the others take turns. With no lane in use, there is only the first."""
    # Each port keeps a lane of each signal in every sweep, so that the signal always has a rate.
    kept = {(p.key.endpoint, p.key.signal) for p in probes if p.key.lane in used}
    rests = np.array([(p.key.endpoint, p.key.signal) in kept and p.key.lane not in used for p in probes], bool)
    turns = np.array_split(np.flatnonzero(rests), RESTING_SWEEPS) if rests.any() else []
    return [_Group(at, tuple(probes[n] for n in at.tolist())) for at in (np.flatnonzero(~rests), *turns)]


class LaneSweep:
    def __init__(self, client: Client, probes: tuple[Probe, ...]) -> None:
        self._client, self._probes = client, probes
        self._used = frozenset[str]()
        self._turn, self._taken = 0, -math.inf
        # The last reading came to its end.
        self._whole = False
        self._divide()

    def _divide(self) -> None:
        self._groups = _groups(self._probes, self._used)
        self._sweeps = [Sweep(self._client, group.probes) for group in self._groups]
        # This is when each group was last read.
        self._times = [-math.inf] * len(self._groups)

    async def read(self, taken: float, *, everything: bool) -> None:
        """What is read counts as of `taken`."""
        if self._whole and (used := self._lanes_in_use()) != self._used:
            self._used, everything = used, True
            self._divide()
        self._turn = self._turn % RESTING_SWEEPS + 1
        resting = self._whole and not everything and len(self._groups) > 1
        self._whole, self._taken = False, taken
        for at in (0, self._turn) if resting else range(len(self._groups)):
            self._times[at] = taken
            await self._sweeps[at].read()
        self._whole = True

    def after(self, first: NDArray[np.uint64], known: NDArray[np.bool_]) -> _Arrays:
        """Return these values and then its own, which of them are valid, and their times if some have rested.

        After a reading that failed, only what was read before the failure is valid.
        """
        size = len(first) + len(self._probes)
        values, valid = np.empty(size, np.uint64), np.empty(size, np.bool_)
        times = np.full(size, self._taken) if self._whole and min(self._times) < self._taken else None
        values[: len(first)], valid[: len(first)], own = first, known, slice(len(first), None)
        for (positions, _), sweep, time in zip(self._groups, self._sweeps, self._times, strict=True):
            values[own][positions] = sweep.values
            valid[own][positions] = sweep.valid if self._whole or time == self._taken else False
            if times is not None and time < self._taken:
                times[own][positions] = time
        return values, valid, times

    def _lanes_in_use(self) -> frozenset[str]:
        """A lane stays in use though its counters are cleared."""
        watched = slice(1 if self._used else 0, None)
        counted = [
            group.probes[at].key
            for group, sweep in zip(self._groups[watched], self._sweeps[watched], strict=True)
            for at in sweep.values.nonzero()[0].tolist()
        ]
        if self._used or any(key.lane and key.signal in _OF_ROCE for key in counted):
            return self._used.union(key.lane for key in counted if key.lane)
        return self._used
