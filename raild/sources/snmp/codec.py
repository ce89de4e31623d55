"""The BER of SNMP's GET, GETBULK and their replies (RFC 3416)."""

from collections.abc import Sequence
from typing import NamedTuple

from raild.sources.snmp.client import Oid, Value

INTEGER, STRING, OID, SEQUENCE = 0x02, 0x04, 0x06, 0x30
GET, RESPONSE, GET_BULK, REPORT = 0xA0, 0xA2, 0xA5, 0xA8
_NULL = b"\x05\x00"
_END_OF_MIB = 0x82
# Counter32, Gauge32, TimeTicks and Counter64. Some agents leave out the zero byte before a set top bit.
_UNSIGNED = frozenset({0x41, 0x42, 0x43, 0x46})
# With IpAddress and Opaque.
_OCTETS = frozenset({STRING, 0x40, 0x44})
_MAX_INTEGER_BYTES = 9
# 128 numbers of 32 bits.
_MAX_OID_BYTES = 640


class Garbled(Exception):
    """Not a well-formed message. It quotes nothing, since a message can hold a community."""


class Request(NamedTuple):
    kind: int
    # All that follows the request id.
    body: bytes
    # The encoded OIDs, end to end.
    names: bytes

    def pdu(self, request_id: int) -> bytes:
        return encode(self.kind, integer(request_id) + self.body)


class Reply(NamedTuple):
    kind: int
    request_id: int
    status: int
    # Still encoded: a sweep only compares them with what it asked for.
    names: list[bytes]
    values: list[Value]

    def rows(self) -> list[tuple[Oid, Value]]:
        return list(zip(map(_decode_oid, self.names), self.values, strict=True))


def encode(tag: int, content: bytes) -> bytes:
    size = len(content)
    if size < 128:
        return bytes((tag, size)) + content
    width = (size.bit_length() + 7) // 8
    return bytes((tag, 128 + width)) + size.to_bytes(width) + content


def integer(number: int) -> bytes:
    """One that is not negative."""
    size = number.bit_length() // 8 + 1
    return bytes((INTEGER, size)) + number.to_bytes(size)


def get(oids: Sequence[Oid]) -> Request:
    return _request(GET, oids, 0)


def get_bulk(after: Oid, count: int) -> Request:
    return _request(GET_BULK, [after], count)


def _request(kind: int, oids: Sequence[Oid], repetitions: int) -> Request:
    names = list(map(_encode_oid, oids))
    bindings = encode(SEQUENCE, b"".join([encode(SEQUENCE, name + _NULL) for name in names]))
    return Request(kind, integer(0) + integer(repetitions) + bindings, b"".join(names))


def _encode_oid(oid: Oid) -> bytes:
    content = bytearray()
    for number in (oid[0] * 40 + oid[1], *oid[2:]):
        if number > 127:
            content.extend(number >> shift & 127 | 128 for shift in range((number.bit_length() - 1) // 7 * 7, 0, -7))
        content.append(number & 127)
    return encode(OID, bytes(content))


def _decode_oid(name: bytes) -> Oid:
    numbers, number = [], 0
    for octet in name[span(name, 0, OID)[0] :]:
        if octet < 128:
            numbers.append(number | octet)
            number = 0
        else:
            number = (number | octet & 127) << 7
    first = min(numbers[0] // 40, 2)
    return (first, numbers[0] - 40 * first, *numbers[1:])


def span(data: bytes, at: int, tag: int | None = None) -> tuple[int, int]:
    """Where the content of the element at `at` starts and ends."""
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
    """The contents of the elements from `at` on, and where the last one ends."""
    contents = []
    for tag in tags:
        start, at = span(data, at, tag)
        contents.append(data[start:at])
    return contents, at


def reply(data: bytes, at: int) -> Reply:
    """The PDU at `at`."""
    start, end = span(data, at)
    (request_id, status, _, bindings), last = fields(data, start, INTEGER, INTEGER, INTEGER, SEQUENCE)
    if last != end or len(status) > _MAX_INTEGER_BYTES:
        raise Garbled
    try:
        return Reply(data[at], int.from_bytes(request_id), int.from_bytes(status), *_bindings(bindings))
    except IndexError:
        raise Garbled from None


def _bindings(data: bytes) -> tuple[list[bytes], list[Value]]:
    """This runs for every value of a sweep, so it reads one-byte lengths without a call."""
    names: list[bytes] = []
    values: list[Value] = []
    from_bytes, end, total = int.from_bytes, 0, len(data)
    while end < total:
        size = data[end + 1]
        if data[end] == SEQUENCE and size < 128:
            name_at = end + 2
            end = name_at + size
        else:
            name_at, end = span(data, end, SEQUENCE)
        size = data[name_at + 1]
        if data[name_at] == OID and 0 < size < 128:
            value_at = name_at + 2 + size
        else:
            start, value_at = span(data, name_at, OID)
            if not 0 < value_at - start <= _MAX_OID_BYTES:
                raise Garbled
        tag, size, start = data[value_at], data[value_at + 1], value_at + 2
        if size > 127:
            start, stop = span(data, value_at)
            size = stop - start
        if start + size != end or data[value_at - 1] > 127:
            raise Garbled
        if tag in _UNSIGNED and 0 < size <= _MAX_INTEGER_BYTES:
            values.append(from_bytes(data[start:end]))
        elif tag == INTEGER and 0 < size <= _MAX_INTEGER_BYTES:
            values.append(from_bytes(data[start:end], signed=True))
        elif tag == _END_OF_MIB:
            continue
        else:
            values.append(data[start:end] if tag in _OCTETS else None)
        names.append(data[name_at:value_at])
    if end != total:
        raise Garbled
    return names, values
