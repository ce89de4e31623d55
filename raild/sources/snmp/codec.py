"""The BER of SNMP's GET, GETBULK and their replies (RFC 3416)."""

import operator
import struct
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import NamedTuple

Oid = tuple[int, ...]
# None stands for noSuchObject, noSuchInstance and any type that raild has no use for.
Value = int | bytes | None
Columns = tuple[list[Oid], list[Value]]

INTEGER, STRING, OID, SEQUENCE = 0x02, 0x04, 0x06, 0x30
GET, RESPONSE, GET_BULK, REPORT = 0xA0, 0xA2, 0xA5, 0xA8
_NULL = b"\x05\x00"
_END_OF_MIB = 0x82
_NUMBERS: dict[int, Callable[[bytes], Value]] = {
    INTEGER: partial(int.from_bytes, signed=True),
    # These are Counter32, Gauge32, TimeTicks and Counter64. Some agents leave out the zero byte before a set top bit.
    **dict.fromkeys((0x41, 0x42, 0x43, 0x46), int.from_bytes),
}
# These include IpAddress and Opaque. An OID that is a value stays encoded.
_OCTETS = (STRING, OID, 0x40, 0x44)
_MAX_INTEGER_BYTES = 9
# An OID has at most 128 numbers of 32 bits.
_MAX_OID_BYTES = 640
# These request ids take four bytes, so the rest of a request can be encoded once.
LONG_IDS = range(2**23, 2**31)


def oid(text: str) -> Oid:
    return tuple(map(int, text.split(".")))


class Garbled(Exception):
    """Not a well-formed message. It quotes nothing, since a message can hold a community."""


class Reply(NamedTuple):
    kind: int
    request_id: int
    status: int
    bindings: bytes


def parse(bindings: bytes) -> Iterator[tuple[Oid, int, int, int]]:
    """Yield each binding's name, its value's tag, and where that starts and ends. Skip those that end the MIB."""
    at, size = 0, len(bindings)
    while at < size:
        # Nearly every length fits in one byte.
        value_at = at + 4 + bindings[at + 3] if at + 3 < size else size
        if value_at + 1 < size and bindings[at] == SEQUENCE and bindings[at + 1] < 128 and bindings[at + 2] == OID:
            name_start, start, at = at + 4, value_at + 2, at + 2 + bindings[at + 1]
            end = start + bindings[value_at + 1]
            if end != at and at <= size:
                (name_start, value_at), (start, end) = _spans(bindings, name_start - 2)
        else:
            name_at, at = span(bindings, at, SEQUENCE)
            (name_start, value_at), (start, end) = _spans(bindings, name_at)
        if end != at or at > size:
            raise Garbled
        name, tag = _decode_oid(bindings[name_start:value_at]), bindings[value_at]
        if tag != _END_OF_MIB:
            yield name, tag, start, end


def _spans(bindings: bytes, name_at: int) -> tuple[tuple[int, int], tuple[int, int]]:
    name = span(bindings, name_at, OID)
    return name, span(bindings, name[1])


def _reader(tag: int, size: int) -> Callable[[bytes], Value]:
    if is_number(tag, size):
        return _NUMBERS[tag]
    return bytes if tag in _OCTETS else lambda _: None


def is_number(tag: int, size: int) -> bool:
    return tag in _NUMBERS and 0 < size <= _MAX_INTEGER_BYTES


class Shape:
    """Where the values lie in a list of bindings. It fits any list that differs only in the values' bytes."""

    def __init__(self, bindings: bytes, wanted: tuple[Oid, ...] | None) -> None:
        self.oids: list[Oid] = []
        self._readers: list[Callable[[bytes], Value]] = []
        layout, taken, own = "", 0, set(wanted or ())
        for name, tag, start, end in parse(bindings):
            if wanted is None or name in own:
                self.oids.append(name)
                self._readers.append(_reader(tag, end - start))
                layout += f"{start - taken}s{end - start}s"
                taken = end
        # It cuts the list into the bytes before a value, the value, and so on.
        self._cutter = struct.Struct(f"{layout}{len(bindings) - taken}s")
        self._frame = b"".join(self._cutter.unpack(bindings)[::2])

    def values(self, bindings: bytes) -> list[Value] | None:
        """Return None if the list has another shape."""
        if len(bindings) == self._cutter.size:
            pieces = self._cutter.unpack(bindings)
            if b"".join(pieces[::2]) == self._frame:
                return list(map(operator.call, self._readers, pieces[1::2]))
        return None


class Request:
    """Encoded once, to be sent again and again, to any agent. Replies seldom change their shape."""

    __slots__ = ("_body", "_head", "_kind", "_shape", "oids")

    def __init__(self, oids: tuple[Oid, ...], repetitions: int = 0) -> None:
        """Make a GET, or with `repetitions` a GETBULK."""
        self.oids = oids
        self._kind = GET_BULK if repetitions else GET
        bindings = b"".join([encode(SEQUENCE, _encode_oid(name) + _NULL) for name in oids])
        self._body = integer(0) + integer(repetitions) + encode(SEQUENCE, bindings)
        self._head = encode(self._kind, integer(LONG_IDS[0]) + self._body)[: -4 - len(self._body)]
        self._shape: Shape | None = None

    def pdu(self, request_id: int) -> bytes:
        if request_id in LONG_IDS:
            return self._head + request_id.to_bytes(4) + self._body
        return encode(self._kind, integer(request_id) + self._body)

    def columns(self, bindings: bytes) -> Columns:
        """The list of OIDs is shared, and must not be changed."""
        if self._shape is None or (values := self._shape.values(bindings)) is None:
            self._shape = Shape(bindings, self.oids if self._kind == GET else None)
            values = self._shape.values(bindings) or []
        return self._shape.oids, values


shared_request = lru_cache(maxsize=1 << 11)(Request)


def encode(tag: int, content: bytes) -> bytes:
    size = len(content)
    if size < 128:
        return bytes((tag, size)) + content
    if 255 < size < 65_536:
        return (tag << 24 | 0x82_0000 | size).to_bytes(4) + content
    width = (size.bit_length() + 7) // 8
    return bytes((tag, 128 + width)) + size.to_bytes(width) + content


def integer(number: int) -> bytes:
    """Encode one that is not negative."""
    size = number.bit_length() // 8 + 1
    return bytes((INTEGER, size)) + number.to_bytes(size)


def _encode_oid(oid: Oid) -> bytes:
    content = bytearray()
    for number in (oid[0] * 40 + oid[1], *oid[2:]):
        if number > 127:
            content.extend(number >> shift & 127 | 128 for shift in range((number.bit_length() - 1) // 7 * 7, 0, -7))
        content.append(number & 127)
    return encode(OID, bytes(content))


@lru_cache(maxsize=1 << 15)
def _decode_oid(content: bytes) -> Oid:
    if not 0 < len(content) <= _MAX_OID_BYTES or content[-1] > 127:
        raise Garbled
    numbers, number = [], 0
    for octet in content:
        if octet < 128:
            numbers.append(number | octet)
            number = 0
        else:
            number = (number | octet & 127) << 7
    first = min(numbers[0] // 40, 2)
    return (first, numbers[0] - 40 * first, *numbers[1:])


def last_number(value: bytes) -> int:
    """Return the end of an OID that came as a value, such as the ifIndex that it points at; or 0 if it is no OID."""
    try:
        return _decode_oid(value)[-1]
    except Garbled:
        return 0


def span(data: bytes, at: int, tag: int | None = None) -> tuple[int, int]:
    """Say where the content of the element at `at` starts and ends."""
    start = at + 2
    if start > len(data) or (tag is not None and data[at] != tag):
        raise Garbled
    size = data[at + 1]
    if size > 127:
        # SNMP forbids the indefinite length.
        if size == 128:
            raise Garbled
        start += size - 128
        size = int.from_bytes(data[at + 2 : start])
    if start + size > len(data):
        raise Garbled
    return start, start + size


def fields(data: bytes, at: int, *tags: int) -> tuple[list[bytes], int]:
    """Return the contents of the elements from `at` on, and where the last one ends."""
    contents, size = [], len(data)
    for tag in tags:
        start = at + 2
        if start <= size and data[at] == tag and (short := data[at + 1]) < 128 and start + short <= size:
            at = start + short
        else:
            start, at = span(data, at, tag)
        contents.append(data[start:at])
    return contents, at


def reply(data: bytes, at: int) -> Reply:
    """Read the PDU at `at`."""
    start, end = span(data, at)
    (request_id, status, _, bindings), last = fields(data, start, INTEGER, INTEGER, INTEGER, SEQUENCE)
    if last != end or len(status) > _MAX_INTEGER_BYTES:
        raise Garbled
    return Reply(data[at], int.from_bytes(request_id), int.from_bytes(status), bindings)
