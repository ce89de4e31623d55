"""Samples what each job's own NICs have sent, once an interval, for all jobs at once.

A sample comes from the growth of the counters and not from their rates. So it does not lag, and a burst that one sample
misses is in the next.
"""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from raild.counters.activity import TALKING
from raild.counters.layout import Indices, move, moves
from raild.counters.nics import SIGNALS, Meters, NicTable
from raild.counters.readings import OPPOSITE
from raild.counters.rollup import JobGroup, Membership
from raild.engine.rises import PRESSURE
from raild.model import signals
from raild.model.observation import Endpoint
from raild.model.signals import Signal

_SENT, _TIMEOUTS = SIGNALS.index(signals.TRANSMIT_BYTES), SIGNALS.index(signals.ACK_TIMEOUTS)
# Each of these says that a NIC is held back, once it counts more than so many for each of those bytes.
_SIGNS = {
    **PRESSURE,
    **{s: (signals.RECEIVE_BYTES, PRESSURE[OPPOSITE[s]][1]) for s in (signals.TRANSMIT_PAUSES, signals.RECEIVE_WAIT)},
}


class Sample(NamedTuple):
    nics: int = 0
    # This is the mean of the NICs that were read anew, or NaN if none was.
    nic_bytes_per_second: float = math.nan
    # They were read over this long, on average. It is not the time between the samples, since polls keep their own.
    seconds: float = 0.0
    # It is None where they cannot be read.
    timeouts: bool | None = None
    # This counter shows congestion at this NIC.
    sign: tuple[Signal, Endpoint] | None = None
    # All such counters rose by so many times their allowance for the bytes that it sent.
    pressure: float = 0.0


@lru_cache(maxsize=1)
def _owners(members: Membership) -> tuple[list[str], Indices, list[Endpoint]]:
    """Return the jobs, each NIC's place among them, and the NICs. A NIC of no one job has the place after the last."""
    of_group = [group.job_id if isinstance(group, JobGroup) else None for group in members.groups]
    places = {job_id: at for at, job_id in enumerate(dict.fromkeys(filter(None, of_group)))}
    owners = np.full(len(members.table.rows), len(places), dtype=np.intp)
    of_member = np.array([places.get(job_id or "", len(places)) for job_id in of_group], dtype=np.intp)
    np.minimum.at(owners, members.rows, of_member[members.columns])
    return list(places), owners, list(members.table.rows)


class JobSampler:
    def __init__(self) -> None:
        self._before: tuple[NicTable, list[NDArray[Any]]] | None = None

    def take(self, members: Membership, meters: Meters) -> Mapping[str, Sample]:
        """Return a sample of each job that has NICs of its own, since the last call."""
        grown, seconds, read = self._growth(members.table, meters)
        job_ids, owners, nics = _owners(members)

        def by_job(values: NDArray[Any]) -> list[float]:
            return list(np.bincount(owners, values, len(job_ids) + 1).tolist())

        busy, signs = grown[:, _SENT] >= TALKING * seconds, dict[int, tuple[Signal, int]]()
        pressed = np.zeros(len(owners))
        for signal, (traffic, per_byte) in _SIGNS.items():
            count, carried = grown[:, SIGNALS.index(signal)], grown[:, SIGNALS.index(traffic)]
            pressed += count / per_byte
            rows = np.flatnonzero(busy & (carried > 0) & (count > per_byte * carried))
            worst_last = rows[np.argsort(count[rows])]
            signs |= {at: (signal, row) for at, row in zip(owners[worst_last].tolist(), worst_last, strict=True)}
        timers = np.bincount(meters.owner, meters.cells.valid[:, _TIMEOUTS], meters.nics)
        columns = np.ones(len(owners)), read, grown[:, _SENT], seconds, grown[:, _TIMEOUTS], timers, pressed
        jobs = zip(job_ids, *map(by_job, columns), strict=False)
        return {
            job_id: Sample(
                nics=int(count),
                nic_bytes_per_second=sent / covered if covered else math.nan,
                seconds=covered / max(known, 1),
                timeouts=timeouts > 0 if timed else None,
                sign=(signs[at][0], nics[signs[at][1]]) if at in signs else None,
                pressure=held / sent if sent and at in signs else 0.0,
            )
            for at, (job_id, count, known, sent, covered, timeouts, timed, held) in enumerate(jobs)
        }

    def _growth(self, table: NicTable, meters: Meters) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """Return what each NIC has counted, over how many seconds its bytes were counted, and whether they can be."""
        cells = meters.cells
        now: list[NDArray[Any]] = [cells.valid, cells.growth, cells.origin, cells.time]
        old, before = self._before or (table, now)
        self._before = table, now
        if old is not table:
            rows = moves(old.ends, table.ends)
            before = [np.stack([move(column, rows, 0) for column in array.T], axis=1) for array in before]
        valid, growth, origin, time = before
        same = cells.valid & valid & (origin == cells.origin) & (growth <= cells.growth)
        # A counter with no rate has been reset, or has just come back from a silence.
        same[:, _SENT] &= ~np.isnan(cells.rates[:, _SENT])
        grown = meters.add_up(np.where(same, cells.growth - growth, 0).astype(np.float64))
        seconds = np.bincount(meters.owner, same[:, _SENT] * (cells.time - time)[:, _SENT], meters.nics)
        wires = np.bincount(meters.owner, same[:, _SENT], meters.nics)
        return grown, seconds / np.maximum(wires, 1), wires > 0
