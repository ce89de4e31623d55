"""A recording as a file: lines of JSON in gzip, so that a site can read all that it hands over."""

import gzip
import json
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any, BinaryIO

from raild.model.errors import FormatError
from raild.model.events import Polled
from raild.model.inventory import Inventory
from raild.model.names import printable
from raild.recorder.packing import Layouts, Packer, Unpacker
from raild.recorder.records import FIELDS, FORMAT, LINES, Checkpoint, End, Header, Keys, Known, Poll, Record
from raild.recorder.texts import Rewriter
from raild.store.schema import Codec
from raild.topology.memory import Cable

MAX_FILE_BYTES = 4 << 30
"""The size of a recording."""
MAX_LINE_BYTES = 64 << 20
"""The size of one line of a recording. The longest is a checkpoint, which has about 5 MB at 8,192 GPUs."""
MAX_CHECKPOINT_BYTES = 256 << 20
"""The size of the map in a recording."""
MAX_EXPANSION = 300
"""How many times a recording may expand. At raild's level of compression, nothing shrinks below a 230th."""
_LEVEL = 1
_GZIP = 31
_CHUNK_BYTES = 1 << 18
_KINDS = {f'{{"{name}"'.encode(): kind for kind, name in LINES.items()}
_OPENING = f'{{"{LINES[Header]}":'.encode()


class CutShort(FormatError):
    """The file ends too soon, as the one does that a daemon is writing."""


@cache
def codec(kind: type) -> Codec[Any]:
    return Codec(kind, FIELDS)


class Writer:
    def __init__(self, write: Callable[[bytes], object], layouts: Layouts | None = None) -> None:
        # A packer that held the writer would make a cycle, and a sweep's values would outlast their file.
        self._new_keys: list[Keys] = []
        self._write, self._packer = write, Packer(self._new_keys.append, {} if layouts is None else layouts)
        self._compressor = zlib.compressobj(_LEVEL, wbits=_GZIP)
        # Lines are compressed many at a time, since a thread must wait for the interpreter after each call.
        self._pending = bytearray()

    def add(self, record: Record) -> None:
        if isinstance(record, Checkpoint):
            memory = record.saved.memory
            for inventory in memory.inventories.values():
                self._line(Known(inventory))
            bare = replace(record, saved=replace(record.saved, memory=replace(memory, inventories={}, cables=())))
            cables = _dumped(codec(tuple[Cable, ...]).dump_long, memory.cables)
            self._add_line(
                Checkpoint, _dumped(codec(Checkpoint).dump, bare).replace('"cables":[]', f'"cables":{cables}', 1)
            )
        else:
            packed = self._packer.pack(record) if isinstance(record, Polled) else record
            while self._new_keys:
                self._line(self._new_keys.pop(0))
            self._line(packed)

    def flush(self, mode: int = zlib.Z_SYNC_FLUSH) -> None:
        """After this, all that was added can be read, even if the file is never closed."""
        if self._pending or mode == zlib.Z_FINISH:
            self._write(self._compressor.compress(self._pending) + self._compressor.flush(mode))
            self._pending.clear()

    def close(self) -> None:
        self.add(End())
        self.flush(zlib.Z_FINISH)

    def _line(self, value: object) -> None:
        kind: Any = type(value)
        self._add_line(kind, _dumped(codec(kind).dump, value))

    def _add_line(self, kind: type, body: str) -> None:
        self._pending += f'{{"{LINES[kind]}":{body}}}\n'.encode()
        if len(self._pending) > _CHUNK_BYTES:
            self.flush()


def _dumped(dump: Callable[[Any], str], value: object) -> str:
    try:
        return dump(value)
    except ValueError:
        # A text that is not Unicode loses only its odd characters.
        return dump(Rewriter(lambda text, _: printable(text)).copy(value))


def read(stream: BinaryIO) -> Iterator[Record]:
    """Yield the header and the records after it. Raise FormatError at the first thing that is wrong."""
    unpacker, known, known_bytes, ended = Unpacker(), dict[str, Inventory](), 0, False
    for number, line in enumerate(_lines(stream), 1):
        try:
            name, _, body = line.partition(b":")
            if number == 1:
                _check_format(line)
            if ended or (_KINDS[name] is Header) != (number == 1):
                raise ValueError("this line is out of place")
            value = codec(_KINDS[name]).load(body[:-2])
            value = unpacker.unpack(value) if isinstance(value, Poll) else value
        except (ValueError, LookupError, TypeError, RecursionError):
            raise FormatError(f"it is damaged at line {number:,}; make or copy it again") from None
        if isinstance(value, Keys):
            unpacker.learn(value)
        elif isinstance(value, Known):
            known[value.inventory.name], known_bytes = value.inventory, known_bytes + len(line)
            if known_bytes > MAX_CHECKPOINT_BYTES:
                raise FormatError(f"it is too large: its map has more than {MAX_CHECKPOINT_BYTES >> 20} MiB")
        elif isinstance(value, Checkpoint):
            yield replace(value, saved=replace(value.saved, memory=replace(value.saved.memory, inventories=known)))
            known, known_bytes = {}, 0
        elif not (ended := isinstance(value, End)):
            yield value
    if not ended:
        raise CutShort("it is cut short; make or copy it again")


def _check_format(line: bytes) -> None:
    if not line.startswith(_OPENING):
        raise FormatError("it is not a recording; `raild record -o FILE` makes one")
    found = json.loads(line[:1000])[LINES[Header]]["format"]
    if found != FORMAT:
        raise FormatError(f"it has format {found}, and this raild reads format {FORMAT}; use the raild that made it")


def _lines(stream: BinaryIO) -> Iterator[bytes]:
    unpacked = 0
    try:
        with gzip.GzipFile(fileobj=stream, mode="rb") as lines:
            while line := lines.readline(MAX_LINE_BYTES):
                unpacked += len(line)
                if unpacked > MAX_EXPANSION * stream.tell():
                    raise FormatError(f"it is too large: it unpacks to more than {MAX_EXPANSION} times its size")
                if len(line) == MAX_LINE_BYTES:
                    raise FormatError(f"it is too large: it has a line of more than {MAX_LINE_BYTES >> 20} MiB")
                yield line
    except EOFError:
        raise CutShort("it is cut short; make or copy it again") from None
    except (gzip.BadGzipFile, zlib.error):
        if not unpacked:
            raise FormatError("it is not a recording, or is damaged; `raild record -o FILE` makes one") from None
        raise FormatError("it is damaged: its compressed data are not sound; make or copy it again") from None
