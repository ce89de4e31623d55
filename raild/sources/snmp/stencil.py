"""Lifts all the numbers out of a reply at once. A counter seldom changes its length, so they lie where they did."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from raild.sources.snmp import codec
from raild.sources.snmp.codec import Oid

_WORD = np.dtype(">u8")


class Stencil:
    """It fits a list of bindings that has just these OIDs, each with a number from 0 to what its `bits` can hold.

    The bits of those numbers are its holes. All else must be as in the list that it was cut from, and a sign or a bit
    too many must be zero.
    """

    __slots__ = ("_cover", "_digest", "_holes", "_words")

    def __init__(self, bindings: bytes, oids: Sequence[Oid], bits: Sequence[int]) -> None:
        rows = list(codec.parse(bindings))
        self._digest: int | None = None
        if [codec.is_number(tag, end - start) and name for name, tag, start, end in rows] != list(oids):
            return
        cover, frame, holes = bytearray(b"\xff" * len(bindings)), bytearray(bindings), []
        for (_, tag, start, end), most in zip(rows, bits, strict=True):
            size = end - start
            holes.append((1 << min(most, 8 * size - (tag == codec.INTEGER))) - 1)
            cover[start:end], frame[start:end] = ((1 << 8 * size) - 1 - holes[-1]).to_bytes(size), bytes(size)
        self._cover, self._digest = np.frombuffer(bytes(cover), np.uint8), hash(bytes(frame))
        self._holes = np.array(holes, np.uint64)
        # Each number is read as the eight bytes that end with it. No binding of a number is shorter than that.
        self._words = np.array([end - _WORD.itemsize for *_, end in rows], np.intp)

    def numbers(self, bindings: bytes) -> NDArray[np.uint64] | None:
        """Return None if it does not fit."""
        if self._digest is None or len(bindings) != len(self._cover):
            return None
        if hash((np.frombuffer(bindings, np.uint8) & self._cover).tobytes()) != self._digest:
            return None
        at_each_byte = np.ndarray((len(bindings) - _WORD.itemsize + 1,), _WORD, bindings, 0, (1,))
        numbers: NDArray[np.uint64] = at_each_byte[self._words] & self._holes
        return numbers
