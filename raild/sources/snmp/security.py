"""Puts a request in a message, and takes a reply out of one if it is genuine."""

import hmac
import secrets
import struct
import time
from functools import cache

from raild.model.errors import SourceError
from raild.sources.snmp import codec
from raild.sources.snmp.codec import INTEGER, SEQUENCE, STRING, Reply, Request, encode, fields, integer, oid, span
from raild.sources.snmp.keys import Keys
from raild.sources.snmp.settings import SnmpSettings

_AUTH, _PRIVACY, _REPORTABLE = 1, 2, 4
_USER_MODEL = b"\x03"
_VERSION_3, _MAX_SIZE = integer(3), integer(65_507)
_MAX_CLOCK = 2**31 - 1
_WINDOW_SECONDS = 150
_SALT_BYTES = 8
# Each of these ends where a length of two bytes begins.
_LONG, _LONG_RESPONSE = bytes((SEQUENCE, 0x82)), bytes((codec.RESPONSE, 0x82))
_NO_ERROR = integer(0) * 2 + _LONG

# A report names the counter that the request made the agent raise.
_NOT_IN_TIME_WINDOW = oid("1.3.6.1.6.3.15.1.1.2.0")
_UNKNOWN_ENGINE = oid("1.3.6.1.6.3.15.1.1.4.0")
_ADVICE = {
    oid("1.3.6.1.6.3.15.1.1.1.0"): "the agent does not offer authPriv for this user",
    oid("1.3.6.1.6.3.15.1.1.3.0"): "the agent does not know this user; check snmp.user",
    oid("1.3.6.1.6.3.15.1.1.5.0"): "the agent refused the password; check snmp.password and auth_protocol",
    oid("1.3.6.1.6.3.15.1.1.6.0"): "decryption failed; check snmp.privacy_password and privacy_protocol",
    oid("1.3.6.1.6.3.12.1.5.0"): "the agent does not know this context; check snmp.context",
}


class Community:
    """SNMP v2c."""

    def __init__(self, settings: SnmpSettings) -> None:
        assert settings.community
        community = settings.community.get_secret_value().encode()
        self._expected = [b"\x01", community]
        self._header = integer(1) + encode(STRING, community)
        # Nearly every reply of 256 bytes or more starts so: its length, the header, the PDU's length, the request's
        # id, no error, and the length of the bindings.
        self._usual = struct.Struct(f">2sH{len(self._header)}s2sH2sI8sH")

    def wrap(self, request: Request, request_id: int) -> bytes:
        return encode(SEQUENCE, self._header + request.pdu(request_id))

    def unwrap(self, message: bytes, request_id: int) -> Reply | None:
        start, whole = self._usual.size, len(message)
        if whole > start:
            size = whole - start
            usual = _LONG, whole - 4, self._header, _LONG_RESPONSE, size + 16, b"\2\4", request_id, _NO_ERROR, size
            if self._usual.unpack_from(message) == usual:
                return Reply(codec.RESPONSE, request_id, 0, message[start:])
        header, at = fields(message, span(message, 0, SEQUENCE)[0], INTEGER, STRING)
        reply = codec.reply(message, at)
        genuine = header == self._expected and reply.kind == codec.RESPONSE and reply.request_id == request_id
        return reply if genuine else None


class User:
    """SNMP v3 at authPriv (RFC 3412 and 3414). The request id is also the message id."""

    def __init__(self, settings: SnmpSettings) -> None:
        assert settings.user
        self._settings = settings
        self._user = settings.user.encode()
        self._context = settings.context.encode()
        self._engine = b""
        self._keys: Keys | None = None
        # Every request has these: the engine, the context, and the user with room for the digest.
        self._encoded = b"", b"", b""
        # The agent's clock as last heard, and when that was.
        self._boots, self._seconds, self._heard = 0, 0, 0.0
        self._signed = False

    def wrap(self, request: Request, request_id: int) -> bytes:
        """Until the agent's engine is known, this gives the message that asks for it."""
        if self._keys is None:
            nothing = encode(STRING, b"")
            parameters = nothing + integer(0) * 2 + nothing * 3
            scoped = encode(SEQUENCE, nothing * 2 + Request(()).pdu(request_id))
            return _message(request_id, _REPORTABLE, parameters, scoped)
        engine, context, login = self._encoded
        seconds = min(self._seconds + int(time.monotonic() - self._heard), _MAX_CLOCK)
        salt = secrets.token_bytes(_SALT_BYTES)
        scoped = encode(SEQUENCE, engine + context + request.pdu(request_id))
        payload = encode(STRING, self._keys.cipher(self._boots, seconds, salt).encryptor().update(scoped))
        parameters = engine + integer(self._boots) + integer(seconds) + login + encode(STRING, salt)
        message = _message(request_id, _AUTH | _PRIVACY | _REPORTABLE, parameters, payload)
        end = len(message) - len(payload) - len(salt) - 2
        return message[: end - self._keys.digest_bytes] + self._keys.digest(message) + message[end:]

    def unwrap(self, message: bytes, request_id: int) -> Reply | None:
        """A report comes back if the request is worth sending again, and is a SourceError if not."""
        (version, header), at = fields(message, span(message, 0, SEQUENCE)[0], INTEGER, SEQUENCE)
        (message_id, _, flags, model), _ = fields(header, 0, INTEGER, INTEGER, STRING, INTEGER)
        if version != b"\x03" or model != _USER_MODEL or int.from_bytes(message_id) != request_id or len(flags) != 1:
            return None
        at, payload_at = span(message, at, STRING)
        at, _ = span(message, at, SEQUENCE)
        (engine, *clock, user, digest), digest_end = fields(message, at, STRING, INTEGER, INTEGER, STRING, STRING)
        (salt,), _ = fields(message, digest_end, STRING)
        boots, seconds = map(int.from_bytes, clock)
        if not engine or max(boots, seconds) > _MAX_CLOCK:
            return None

        level = flags[0] & (_AUTH | _PRIVACY)
        scoped = message[payload_at:]
        if level:
            if not (level & _AUTH and self._keys and engine == self._engine and user == self._user):
                return None
            blanked = message[: digest_end - len(digest)] + bytes(len(digest)) + message[digest_end:]
            if not hmac.compare_digest(digest, self._keys.digest(blanked)):
                return None
            if level & _PRIVACY:
                if len(salt) != _SALT_BYTES:
                    return None
                (encrypted,), _ = fields(scoped, 0, STRING)
                scoped = self._keys.cipher(boots, seconds, salt).decryptor().update(encrypted)
        context, at = fields(scoped, span(scoped, 0, SEQUENCE)[0], STRING, STRING)
        reply = codec.reply(scoped, at)

        if reply.kind == codec.REPORT and (counters := list(codec.parse(reply.bindings))):
            counter = counters[0][0]
            if self._keys is None or counter == _UNKNOWN_ENGINE:
                # This clock is not signed, so the agent's first signed message replaces it.
                self._engine, self._keys, self._signed = engine, Keys(self._settings, engine), False
                login = encode(STRING, self._user) + encode(STRING, bytes(self._keys.digest_bytes))
                self._encoded = encode(STRING, engine), encode(STRING, self._context), login
                self._boots, self._seconds, self._heard = boots, seconds, time.monotonic()
                return reply
            if counter != _NOT_IN_TIME_WINDOW:
                raise SourceError(_ADVICE.get(counter, f"the SNMP request failed ({'.'.join(map(str, counter))})"))
            # It answers this very request, so it counts even from an agent that has lost count of its boots.
            genuine = bool(level)
        else:
            stale = self._signed and (boots, seconds) < (self._boots, self._seconds - _WINDOW_SECONDS)
            expected = (codec.RESPONSE, request_id, _AUTH | _PRIVACY, [self._engine, self._context])
            genuine = (reply.kind, reply.request_id, level, context) == expected and not stale
        if not genuine:
            return None
        self._boots, self._seconds, self._heard, self._signed = boots, seconds, time.monotonic(), True
        return reply


@cache
def _after_id(flags: int) -> bytes:
    return _MAX_SIZE + encode(STRING, bytes([flags])) + encode(INTEGER, _USER_MODEL)


def _message(message_id: int, flags: int, parameters: bytes, payload: bytes) -> bytes:
    header = encode(SEQUENCE, integer(message_id) + _after_id(flags))
    return encode(SEQUENCE, _VERSION_3 + header + encode(STRING, encode(SEQUENCE, parameters)) + payload)
