"""Read some signals of many endpoints at once, as arrays with a row for each endpoint and a column for each signal."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from raild.counters.layout import Indices, SeriesIndex
from raild.counters.readings import Readings
from raild.model.grouping import grouped
from raild.model.observation import Endpoint
from raild.model.signals import Signal


class Cells(NamedTuple):
    """The fields are those of a Reading. Each cell comes from the first fresh source that has it."""

    valid: NDArray[np.bool_]
    values: NDArray[np.uint64]
    growth: NDArray[np.uint64]
    rates: NDArray[np.float64]
    # These say which history each cell comes from, and when that was last added to.
    origin: NDArray[np.int64]
    time: NDArray[np.float64]


_BLANK: dict[str, Any] = {
    "values": np.uint64(0),
    "growth": np.uint64(0),
    "rates": np.nan,
    "origin": np.int64(0),
    "time": 0.0,
}


@lru_cache(maxsize=1 << 12)
def _positions(layout: SeriesIndex, ends: tuple[Endpoint, ...], signals: tuple[Signal | None, ...]) -> Indices:
    """A position is -1 where the layout has no such series."""
    found = [[layout.position(end, signal) if signal else None for signal in signals] for end in ends]
    return np.array([[-1 if at is None else at for at in row] for row in found], dtype=np.intp)


class Table:
    """A table is made once for a fabric, and read at each evaluation. None stands for what cannot be read."""

    def __init__(self, ends: Sequence[Endpoint | None], signals: Sequence[Signal | None]) -> None:
        self._signals, self._shape = tuple(signals), (len(ends), len(signals))
        rows = grouped((end.device, row) for row, end in enumerate(ends) if end)
        self._rows = {device: np.array(own, dtype=np.intp) for device, own in rows.items()}
        self._ends = grouped((end.device, end) for end in ends if end)
        self._positions: dict[tuple[str, int], tuple[SeriesIndex, Indices]] = {}

    def read(self, readings: Readings) -> Cells:
        return Cells(*self._read(readings, *Cells._fields[1:]))

    def numbers(self, readings: Readings) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
        """Return which cells are valid, and each counter's rate or gauge's value. That is NaN where it is unknown."""
        valid, rates, values = self._read(readings, "rates", "values")
        np.copyto(rates, values, where=valid & [bool(signal and not signal.counter) for signal in self._signals])
        return valid, rates

    def _read(self, readings: Readings, *fields: str) -> list[NDArray[Any]]:
        valid, columns = np.zeros(self._shape, np.bool_), [np.full(self._shape, _BLANK[field]) for field in fields]
        for rank in range(max(map(len, readings.fresh.values()), default=0)):
            taken = [
                (rows, reading, self._find(device, rank, reading.layout))
                for device, rows in self._rows.items()
                for reading in readings.fresh.get(device, ())[rank : rank + 1]
                if reading.layout.series
            ]
            if not taken:
                continue
            rows, sizes = np.concatenate([rows for rows, _, _ in taken]), [len(rows) for rows, _, _ in taken]
            new = np.concatenate([r.valid[at] for _, r, at in taken]) & ~valid[rows]
            new &= np.concatenate([at for _, _, at in taken]) >= 0
            valid[rows] |= new
            for field, column in zip(fields, columns, strict=True):
                if field in ("origin", "time"):
                    part = np.repeat([getattr(r, field) for _, r, _ in taken], sizes)[:, None]
                else:
                    part = np.concatenate([getattr(r, field)[at] for _, r, at in taken])
                column[rows] = np.where(new, part, column[rows] if rank else _BLANK[field])
        return [valid, *columns]

    def _find(self, device: str, rank: int, layout: SeriesIndex) -> Indices:
        known = self._positions.get((device, rank))
        if known is None or known[0] is not layout:
            ends = tuple(end.on("") for end in self._ends[device])
            known = self._positions[device, rank] = layout, _positions(layout, ends, self._signals)
        return known[1]
