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
from raild.model.observation import Key
from raild.sources.snmp.client import Client
from raild.sources.snmp.sweep import Probe, Sweep

RESTING_SWEEPS = 5
"""The SNMP counters of a priority or queue that is not in use are read once in this many sweeps."""

_OF_ROCE = (signals.TRANSMIT_PAUSES, signals.RECEIVE_PAUSES, signals.ECN_MARKED)

_Values = tuple[NDArray[np.uint64], NDArray[np.bool_]]


class _Lanes(NamedTuple):
    # The first group is for every sweep, and the others take turns. With no lane in use, there is only the first.
    groups: list[tuple[Probe, ...]]
    # These are the standard keys but that of sysUpTime, and then those of the first group.
    keys: tuple[Key, ...]
    # This says which of the probes are in the first group.
    awake: NDArray[np.bool_]


@lru_cache(maxsize=64)
def _divided(standard: tuple[Probe, ...], probes: tuple[Probe, ...], used: frozenset[str]) -> _Lanes:
    # Each port keeps a lane of each signal in every sweep, so that the signal always has a rate.
    kept = {(p.key.endpoint, p.key.signal) for p in probes if p.key.lane in used}
    rests = np.array([(p.key.endpoint, p.key.signal) in kept and p.key.lane not in used for p in probes], bool)
    turns = np.array_split(np.flatnonzero(rests), RESTING_SWEEPS) if rests.any() else []
    groups = [tuple(probes[n] for n in at.tolist()) for at in (np.flatnonzero(~rests), *turns)]
    return _Lanes(groups, tuple(probe.key for probe in (*standard[1:], *groups[0])), ~rests)


class LaneSweep:
    """What rests is all zeros and adds nothing to its port's sums, so it is left out of the observation."""

    def __init__(self, client: Client, standard: tuple[Probe, ...], probes: tuple[Probe, ...]) -> None:
        self._client, self._standard, self._probes = client, standard, probes
        # A lane stays in use though its counters are cleared.
        self._used = frozenset[str]()
        self._turn = 0
        # The last reading came to its end.
        self._whole = False
        # If the last reading first put lanes to rest, these are its values of the others, and which are valid.
        self._carried: _Values | None = None
        # The lanes that woke last were known to be zero at this time.
        self.zero_at: float | None = None
        self._divide(-math.inf)

    def _divide(self, zero_at: float) -> None:
        self._groups, self.keys, self._awake = _divided(self._standard, self._probes, self._used)
        self._sweeps = [Sweep(self._client, group) for group in self._groups]
        # This is when each resting group was last seen to be zero.
        self._times = [zero_at] * len(self._groups)

    async def read(self, taken: float, *, everything: bool, may_rest: bool) -> None:
        """What is read counts as of `taken`."""
        self._turn, self._carried = self._turn % RESTING_SWEEPS + 1, None
        everything, self._whole = everything or not self._whole or len(self._groups) == 1, False
        due = list(range(len(self._groups))) if everything else [0, self._turn]
        while due:
            await (sweep := self._sweeps[at := due.pop(0)]).read()
            if at and (woken := self._not_at_rest(at)):
                # The first group may hold lanes that are not in use, and none of those that has counted may rest.
                self._used |= woken | self._not_at_rest(0)
                self.zero_at = min(self._times[1:])
                self._divide(self.zero_at)
                due = list(range(len(self._groups)))
            elif at:
                self._times[at] = taken
                sweep.drop_zeros()
            elif may_rest and not self._used and self._shows_roce():
                self._used = self._not_at_rest(0)
                self._divide(taken)
                # A slow agent has no time to be asked twice in one sweep.
                self._carried = sweep.values[self._awake], sweep.valid[self._awake]
        self._whole = True

    @property
    def _values(self) -> _Values:
        return self._carried or (self._sweeps[0].values, self._sweeps[0].valid)

    @property
    def complete(self) -> bool:
        """Say whether the agent gave every value when it was last asked for it."""
        return bool(self._values[1].all())

    def after(self, first: NDArray[np.uint64], known: NDArray[np.bool_]) -> _Values:
        """Return these values and then its own, and which are valid. After a failure, those not reached are not."""
        values, valid = self._values
        return np.concatenate([first, values]), np.concatenate([known, valid])

    def _shows_roce(self) -> bool:
        counted = (self._groups[0][n].key for n in self._sweeps[0].values.nonzero()[0].tolist())
        return any(key.lane and key.signal in _OF_ROCE for key in counted)

    def _not_at_rest(self, at: int) -> frozenset[str]:
        """Return the lanes of this group that have counted, or may have: a value that was not given is not zero."""
        sweep, group = self._sweeps[at], self._groups[at]
        return frozenset(group[n].key.lane for n in np.flatnonzero(sweep.values | ~sweep.valid).tolist()) - {""}
