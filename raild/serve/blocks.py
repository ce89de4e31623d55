"""The text of /metrics is kept in compressed blocks, so what has not changed is neither written nor compressed again.

No block refers to another, so any run of them makes one gzip stream. Several gzip members in a row would be simpler,
but some clients stop at the end of the first.
"""

import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from isal import isal_zlib

_LEVEL, _RAW = 1, -15
# RFC 1952's header has no name, time or system here. The last block of RFC 1951 is an empty one.
_GZIP_START, _LAST_BLOCK = b"\x1f\x8b\x08\0\0\0\0\0\0\xff", b"\x03\0"
# A run holds about this many bytes of text, which take a millisecond to expand.
_RUN_BYTES = 1 << 20


class Block(NamedTuple):
    deflated: bytes
    # These are of the text.
    crc: int
    size: int

    @property
    def text(self) -> bytes:
        return isal_zlib.decompressobj(_RAW).decompress(self.deflated)


def pack(text: bytes) -> Block:
    compressor = isal_zlib.compressobj(_LEVEL, wbits=_RAW)
    deflated = compressor.compress(text) + compressor.flush(isal_zlib.Z_FULL_FLUSH)
    return Block(deflated, isal_zlib.crc32(text), len(text))


def runs(blocks: Iterable[Block]) -> Iterator[Block]:
    """Join small blocks into ones that are worth a write."""
    parts, crc, size = [], 0, 0
    for deflated, own_crc, own_size in blocks:
        parts.append(deflated)
        crc, size = isal_zlib.crc32_combine(crc, own_crc, own_size), size + own_size
        if size >= _RUN_BYTES:
            yield Block(b"".join(parts), crc, size)
            parts, crc, size = [], 0, 0
    if parts:
        yield Block(b"".join(parts), crc, size)


class Gzip:
    """This frames the blocks of one answer."""

    def __init__(self) -> None:
        self._start, self._crc, self._size = _GZIP_START, 0, 0

    def add(self, block: Block) -> bytes:
        start, self._start = self._start, b""
        self._crc, self._size = isal_zlib.crc32_combine(self._crc, block.crc, block.size), self._size + block.size
        return start + block.deflated

    def end(self) -> bytes:
        return self._start + _LAST_BLOCK + struct.pack("<II", self._crc, self._size % 2**32)


def length(blocks: Iterable[Block], *, gzip: bool) -> int:
    """Return the bytes of an answer that is made of these."""
    return sum((len(block.deflated) if gzip else block.size for block in blocks), len(Gzip().end()) if gzip else 0)
