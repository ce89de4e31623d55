"""Puts a request in a message, and takes a reply out of one if it is genuine."""

from raild.sources.snmp import codec
from raild.sources.snmp.codec import INTEGER, SEQUENCE, STRING, Reply, Request, encode, fields, integer, span


class Community:
    """SNMP v2c."""

    def __init__(self, community: bytes) -> None:
        self._expected = [b"\x01", community]
        self._header = integer(1) + encode(STRING, community)

    def wrap(self, request: Request, request_id: int) -> bytes:
        return encode(SEQUENCE, self._header + request.pdu(request_id))

    def unwrap(self, message: bytes, request_id: int) -> Reply | None:
        header, at = fields(message, span(message, 0, SEQUENCE)[0], INTEGER, STRING)
        reply = codec.reply(message, at)
        genuine = header == self._expected and reply.kind == codec.RESPONSE and reply.request_id == request_id
        return reply if genuine else None
