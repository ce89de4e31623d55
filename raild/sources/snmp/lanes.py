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


class _Lanes(NamedTuple):
    # The first group is for every sweep, and the others take turns. With no lane in use, there is only the first.
    groups: list[tuple[Probe, ...]]
    # These are the standard keys but that of sysUpTime, and then those of the first group.
    keys: tuple[Key, ...]


@lru_cache(maxsize=64)
def _divided(standard: tuple[Probe, ...], probes: tuple[Probe, ...], used: frozenset[str]) -> _Lanes:
    # Each port keeps a lane of each signal in every sweep, so that the signal always has a rate.
    kept = {(p.key.endpoint, p.key.signal) for p in probes if p.key.lane in used}
    rests = np.array([(p.key.endpoint, p.key.signal) in kept and p.key.lane not in used for p in probes], bool)
    turns = np.array_split(np.flatnonzero(rests), RESTING_SWEEPS) if rests.any() else []
    groups = [tuple(probes[n] for n in at.tolist()) for at in (np.flatnonzero(~rests), *turns)]
    return _Lanes(groups, tuple(probe.key for probe in (*standard[1:], *groups[0])))


class LaneSweep:
    """What rests is all zeros and adds nothing to its port's sums, so it is left out of the observation."""

    def __init__(self, client: Client, standard: tuple[Probe, ...], probes: tuple[Probe, ...]) -> None:
        self._client, self._standard, self._probes = client, standard, probes
        self._used = frozenset[str]()
        self._turn = 0
        # The last reading came to its end.
        self._whole = False
        # The lanes that woke last were known to be zero at this time.
        self.zero_at: float | None = None
        self._divide(-math.inf)

    def _divide(self, zero_at: float) -> None:
        self._groups, self.keys = _divided(self._standard, self._probes, self._used)
        self._sweeps = [Sweep(self._client, group) for group in self._groups]
        # This is when each group was last read.
        self._times = [zero_at] * len(self._groups)

    async def read(self, taken: float, *, everything: bool, may_rest: bool) -> None:
        """What is read counts as of `taken`."""
        self._turn = self._turn % RESTING_SWEEPS + 1
        everything, self._whole = everything or not self._whole or len(self._groups) == 1, False
        due = list(range(len(self._groups))) if everything else [0, self._turn]
        while due:
            await self._sweeps[at := due.pop(0)].read()
            if may_rest and (at or not self._used) and (used := self._with_lanes_of(at)) != self._used:
                self.zero_at = min(self._times[1:]) if self._used else None
                self._used = used
                self._divide(self.zero_at or taken)
                due = list(range(len(self._groups)))
            else:
                self._times[at] = taken
                if at:
                    self._sweeps[at].drop_zeros()
        self._whole = True

    @property
    def complete(self) -> bool:
        """Say whether the agent gave every value when it was last asked for it."""
        return all(sweep.valid.all() for sweep in self._sweeps)

    def after(
        self, first: NDArray[np.uint64], known: NDArray[np.bool_]
    ) -> tuple[NDArray[np.uint64], NDArray[np.bool_]]:
        """Return these values and then its own, and which are valid. After a failure, those not reached are not."""
        return np.concatenate([first, self._sweeps[0].values]), np.concatenate([known, self._sweeps[0].valid])

    def _with_lanes_of(self, at: int) -> frozenset[str]:
        """A lane stays in use though its counters are cleared."""
        counted = [self._groups[at][n].key for n in self._sweeps[at].values.nonzero()[0].tolist()]
        if self._used or any(key.lane and key.signal in _OF_ROCE for key in counted):
            return self._used.union(key.lane for key in counted if key.lane)
        return self._used
