"""Reads a node's counters from where they lay in an earlier report. From one sweep to the next, only numbers change."""

import itertools
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from raild.sources.node.counters import THRESHOLDS, Values
from raild.sources.node.report import Report

_DIGITS = itertools.repeat("0123456789")
_PARTS = ("sysfs", "ethtool")
_THRESHOLDS = np.array(THRESHOLDS, np.uint64)


class _Holes(NamedTuple):
    """Nodes that are alike share these."""

    # These say which lines end in a counter, and which do not.
    counters: bytes
    others: bytes
    # The value at each position is one of those counters, times a factor.
    positions: NDArray[np.intp]
    taken_from: NDArray[np.intp]
    factors: NDArray[np.uint64]


@lru_cache(maxsize=1 << 8)
def _holes(counters: bytes, taken: tuple[int, ...]) -> _Holes:
    positions, taken_from, factors = np.array(taken, np.intp).reshape(-1, 3).T
    return _Holes(counters, bytes(not is_one for is_one in counters), positions, taken_from, factors.astype(np.uint64))


class Stencil:
    """It fits a report that differs only in its counters, none of which has crossed one of the THRESHOLDS."""

    def __init__(self, report: Report, values: Values, packed: NDArray[np.uint64]) -> None:
        """`values` were read from the report, and `packed` has them as an observation does."""
        is_counter, numbers = bytearray(), dict[tuple[str, str | int], int]()
        count = itertools.count()
        for part, subject, text in report.texts(*_PARTS):
            is_counter.append(False)
            for at, line in enumerate(text.split("\n")):
                name, _, value = line.partition("\t") if part == "sysfs" else line.rpartition(":")
                is_number = value.isascii() and value.lstrip(" ").isdigit() and len(value) < 20
                is_counter.append(is_number and (part != "sysfs" or "counters" in name))
                # Of two lines with one path, the later counts.
                numbers[subject, name if part == "sysfs" else at] = next(count) if is_counter[-1] else -1
        taken: list[int] = []
        for position, (_, _, origin) in enumerate(values):
            if origin and (number := numbers.get(origin[:2], -1)) >= 0:
                taken += position, number, origin.factor
        self._holes, self._packed = _holes(bytes(is_counter), tuple(taken)), packed
        self._digest, _ = self._cut(report)

    def values(self, report: Report) -> NDArray[np.uint64] | None:
        """Return None if it does not fit."""
        try:
            digest, counters = self._cut(report)
        except (ValueError, OverflowError):
            return None
        if digest != self._digest:
            return None
        values, holes = self._packed.copy(), self._holes
        values[holes.positions] = counters[holes.taken_from] * holes.factors
        return values

    def _cut(self, report: Report) -> tuple[int, NDArray[np.uint64]]:
        """Return the digest of all that must stay as it is, and the counters."""
        lines = "\n".join([f"{part} {subject}\n{text}" for part, subject, text in report.texts(*_PARTS)]).split("\n")
        own = list(itertools.compress(lines, self._holes.counters))
        names = list(map(str.rstrip, own, _DIGITS))
        counters = np.array(list(map(int, map(str.removeprefix, own, names))), np.uint64)
        rest = "\n".join(itertools.chain(names, itertools.compress(lines, self._holes.others)))
        return hash((len(lines), rest, _THRESHOLDS.searchsorted(counters, "right").tobytes())), counters
