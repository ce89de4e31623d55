"""Reads a node's counters from where they lay in an earlier report. From one sweep to the next, only numbers change."""

import itertools
import string
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from raild.sources.node.counters import THRESHOLDS, Values
from raild.sources.node.report import Report

# Every number of this many digits fits in 64 bits.
_MAX_DIGITS = 19
_POWERS = 10 ** np.arange(_MAX_DIGITS, dtype=np.uint64)
_PARTS = ("sysfs", "ethtool")
_THRESHOLDS = np.array(THRESHOLDS, np.uint64)


class _Holes(NamedTuple):
    """Nodes that are alike share these."""

    # These number the lines that end in a counter, and say how many bytes precede it in each.
    lines: NDArray[np.intp]
    indents: NDArray[np.intp]
    # The value at each position is one of those counters, times a factor.
    positions: NDArray[np.intp]
    taken_from: NDArray[np.intp]
    factors: NDArray[np.uint64]


@lru_cache(maxsize=1 << 8)
def _holes(counters: tuple[int, ...], taken: tuple[int, ...]) -> _Holes:
    lines, indents = np.array(counters, np.intp).reshape(-1, 2).T
    positions, taken_from, factors = np.array(taken, np.intp).reshape(-1, 3).T
    return _Holes(lines, indents, positions, taken_from, factors.astype(np.uint64))


class Stencil:
    """It fits a report that differs only in its counters, none of which has crossed one of the THRESHOLDS."""

    def __init__(self, report: Report, values: Values, packed: NDArray[np.uint64]) -> None:
        """`values` were read from the report, and `packed` has them as an observation does."""
        counters, numbers = list[int](), dict[tuple[str, str | int], int]()
        line_numbers = itertools.count()
        for part, subject, text in report.texts(*_PARTS):
            next(line_numbers)
            for at, (line, line_number) in enumerate(zip(text.split("\n"), line_numbers, strict=False)):
                name, _, value = line.partition("\t") if part == "sysfs" else line.rpartition(":")
                is_number = value.isascii() and value.lstrip(" ").isdigit() and len(value) <= _MAX_DIGITS
                is_counter = is_number and (part != "sysfs" or "counters" in name)
                # Of two lines with one path, the later counts.
                numbers[subject, name if part == "sysfs" else at] = len(counters) // 2 if is_counter else -1
                if is_counter:
                    counters += line_number, len(line.rstrip(string.digits).encode())
        taken: list[int] = []
        for position, (_, _, origin) in enumerate(values):
            if origin and (number := numbers.get(origin[:2], -1)) >= 0:
                taken += position, number, origin.factor
        self._holes, self._packed = _holes(tuple(counters), tuple(taken)), packed
        self._digest, _ = self._cut(report)

    def values(self, report: Report) -> NDArray[np.uint64] | None:
        """Return None if it does not fit."""
        try:
            digest, counters = self._cut(report)
        except (ValueError, IndexError):
            return None
        if digest != self._digest:
            return None
        values, holes = self._packed.copy(), self._holes
        values[holes.positions] = counters[holes.taken_from] * holes.factors
        return values

    def _cut(self, report: Report) -> tuple[int, NDArray[np.uint64]]:
        """Return the digest of all that must stay as it is, and the counters."""
        whole = "".join([f"{part} {subject}\n{text}\n" for part, subject, text in report.texts(*_PARTS)])
        data, holes = np.frombuffer(whole.encode(), np.uint8), self._holes
        newlines = (data == ord("\n")).nonzero()[0]
        ends = newlines[holes.lines]
        widths = ends - newlines[holes.lines - 1] - 1 - holes.indents
        if not 0 < widths.min(initial=1) <= widths.max(initial=1) <= _MAX_DIGITS:
            raise ValueError("a line has changed")
        # Each counter's digits are taken from its last to its first.
        firsts = widths.cumsum() - widths
        powers = np.arange(widths.sum()) - firsts.repeat(widths)
        at = (ends - 1).repeat(widths) - powers
        digits = data[at] - np.uint8(ord("0"))
        if digits.max(initial=0) > 9:
            raise ValueError("a counter is no number")
        counters = np.add.reduceat(digits * _POWERS[powers], firsts)
        return hash((np.delete(data, at).tobytes(), _THRESHOLDS.searchsorted(counters, "right").tobytes())), counters
