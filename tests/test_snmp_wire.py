"""raild's SNMP messages against pysnmp's encoder and decoder, and against damaged and forged replies."""

import asyncio
import contextlib
import random
import socket

import pytest
from pyasn1.codec.ber import decoder, encoder
from pyasn1.type.univ import OctetString
from pysnmp.entity import config
from pysnmp.proto import rfc1905
from pysnmp.proto.api import v2c
from pysnmp.proto.mpmod.rfc3412 import ScopedPDU, SNMPv3Message
from pysnmp.proto.secmod.rfc3414.service import UsmSecurityParameters

from raild.model.errors import SourceError
from raild.sources.snmp import codec
from raild.sources.snmp.codec import Request, oid
from raild.sources.snmp.security import Community, User
from raild.sources.snmp.transport import AgentError, UdpTransport
from tests.lab.snmpd import COMMUNITY, PASSWORD, PRIVACY_PASSWORD, login

ID = 0x1234567
NAME = oid("1.3.6.1.2.1.1.5.0")
OIDS = [NAME, (1, 0, 8802, 127, 128, 16383, 16384, 2**32 - 1), (2, 999, 0), (1, 3, *[2**32 - 1] * 126)]
VALUES = [
    *((v2c.Integer(number), number) for number in (0, -1, 127, 128, -(2**31), 2**31 - 1)),
    *((kind(2**32 - 1), 2**32 - 1) for kind in (v2c.Counter32, v2c.Gauge32, v2c.TimeTicks)),
    *((v2c.Counter64(number), number) for number in (0, 2**63, 2**64 - 1)),
    *((v2c.OctetString(b"\xff" * size), b"\xff" * size) for size in (0, 127, 128, 256)),
    (v2c.IpAddress("192.0.2.1"), bytes([192, 0, 2, 1])),
    (v2c.ObjectIdentifier((1, 3, 300)), b"\x2b\x82\x2c"),
    *((other, None) for other in (v2c.null, rfc1905.noSuchObject, rfc1905.noSuchInstance)),
]
ROWS = [(NAME, v2c.OctetString(b"sw")), (OIDS[1], v2c.Counter64(2**63))]
PLAIN_ROWS = [(NAME, b"sw"), (OIDS[1], 2**63)]

USER, ENGINE = "sha256-aes128", b"\x80\x00\x1f\x88\x04one"
AUTH, PRIVACY = config.AUTH_SERVICES[config.USM_AUTH_HMAC192_SHA256], config.PRIV_SERVICES[config.USM_PRIV_CFB128_AES]
AUTH_KEY, PRIVACY_KEY = (
    AUTH.localize_key(AUTH.hash_passphrase(password), OctetString(ENGINE)) for password in (PASSWORD, PRIVACY_PASSWORD)
)


def pdu(rows=ROWS, kind=v2c.ResponsePDU, request_id=ID, status=0):
    made = kind()
    made["request-id"], made["error-status"], made["error-index"] = request_id, status, 0
    v2c.apiPDU.set_varbinds(made, rows)
    return made


BINDINGS_OF_ROWS = encoder.encode(pdu()["variable-bindings"])[2:]


def v2c_reply(community=COMMUNITY, version=1, **options):
    message = v2c.Message()
    message["version"], message["community"] = version, community
    v2c.apiMessage.set_pdu(message, pdu(**options))
    return encoder.encode(message)


def filled(sequence, *values):
    for position, value in enumerate(values):
        sequence[position] = value
    return sequence


def v3_reply(level=3, user=USER, engine=ENGINE, clock=(7, 1000), message_id=ID, context="", key=AUTH_KEY, **options):
    scoped, message, salt = filled(ScopedPDU(), ENGINE, context), SNMPv3Message(), b""
    scoped["data"].setComponentByType(pdu(**options).tagSet, pdu(**options))
    if level & 2:
        message["msgData"]["encryptedPDU"], salt = PRIVACY.encrypt_data(
            PRIVACY_KEY[:16], (*clock, None), encoder.encode(scoped)
        )
    else:
        message["msgData"]["plaintext"] = scoped
    filled(message["msgGlobalData"], message_id, 65_507, bytes([level]), 3)
    parameters = filled(UsmSecurityParameters(), engine, *clock, user, bytes(24 * (level & 1)), salt)
    message["msgVersion"], message["msgSecurityParameters"] = 3, encoder.encode(parameters)
    whole = encoder.encode(message)
    return bytes(AUTH.authenticate_outgoing_message(key, whole)) if level & 1 else whole


def report(counter, **options):
    return v3_reply(kind=v2c.ReportPDU, rows=[(oid(f"1.3.6.1.6.3.15.1.1.{counter}.0"), v2c.Counter32(1))], **options)


def session(name):
    """One that has had a genuine reply."""
    if name == "v2c":
        return Community(login(name))
    user = User(login(name))
    assert user.unwrap(report(4, level=0, user=""), ID)
    assert user.unwrap(v3_reply(), ID)
    return user


def rows_of(request, bindings):
    return list(zip(*request.columns(bindings), strict=True))


def rows(security, message):
    """What a request makes of the message after a sound reply, which must be what it makes of it afresh."""
    with contextlib.suppress(codec.Garbled, SourceError):
        if (reply := security.unwrap(message, ID)) and reply.kind == codec.RESPONSE:
            kept = Request((NAME,), 1)
            rows_of(kept, BINDINGS_OF_ROWS)
            found = rows_of(kept, reply.bindings)
            assert found == rows_of(Request((NAME,), 1), reply.bindings)
            return found
    return None


@pytest.mark.parametrize("request_id", [1, 128, 2**23 - 1, 2**23, 2**31 - 1])
def test_requests_are_encoded_as_by_pysnmp(request_id):
    asked = [(name, v2c.null) for name in OIDS]
    assert Request(tuple(OIDS)).pdu(request_id) == encoder.encode(pdu(asked, v2c.GetRequestPDU, request_id))
    bulk = filled(v2c.GetBulkRequestPDU(), request_id, 0, 200)
    v2c.apiBulkPDU.set_varbinds(bulk, asked[:1])
    assert Request((NAME,), 200).pdu(request_id) == encoder.encode(bulk)


@pytest.mark.parametrize("name", OIDS, ids=range(len(OIDS)))
def test_values_that_pysnmp_encodes(name):
    message = v2c_reply(rows=[*((name, value) for value, _ in VALUES), (name, rfc1905.endOfMibView)])
    assert rows(session("v2c"), message) == [(name, plain) for _, plain in VALUES]


BINDINGS = {
    "needlessly long lengths": ("30820009 0681012b 4182000105", 5),
    "a counter without its leading zero": ("3009 06012b 4104ffffffff", 2**32 - 1),
    "an empty counter": ("3005 06012b 4100", None),
    "an endless integer": ("3011 06012b 020c" + "7f" * 12, None),
}


@pytest.mark.parametrize(("binding", "value"), BINDINGS.values(), ids=BINDINGS)
def test_odd_encodings(binding, value):
    assert rows_of(Request(((1, 3),)), bytes.fromhex(binding)) == [((1, 3), value)]


def test_a_kept_request_reads_replies_of_every_shape():
    one, two, other = ((*NAME, number) for number in range(3))
    request = Request((one, two))
    # All are equally long: new values, then other lengths, types, order and names.
    for sent in [
        [(one, v2c.Counter32(1)), (two, v2c.Counter32(300))],
        [(one, v2c.Counter32(2)), (two, v2c.Counter32(301))],
        [(one, v2c.Counter32(302)), (two, v2c.Counter32(3))],
        [(one, v2c.Integer(-302)), (two, v2c.Counter32(3))],
        [(two, v2c.Integer(-302)), (one, v2c.Counter32(3))],
        [(other, v2c.Integer(-302)), (one, v2c.Counter32(3))],
    ]:
        bindings = codec.reply(encoder.encode(pdu(sent)), 0).bindings
        assert rows_of(request, bindings) == [(name, int(value)) for name, value in sent if name != other]


FORGED = {
    "another community": ("v2c", {"community": "other"}),
    "version 1": ("v2c", {"version": 0}),
    "another v2c request id": ("v2c", {"request_id": ID - 1}),
    "a v2c request": ("v2c", {"kind": v2c.GetRequestPDU}),
    "no authentication": (USER, {"level": 0}),
    "no privacy": (USER, {"level": 1}),
    "privacy alone": (USER, {"level": 2}),
    "another key": (USER, {"key": PRIVACY_KEY}),
    "another user": (USER, {"user": "other"}),
    "another engine": (USER, {"engine": ENGINE + b"2"}),
    "another context": (USER, {"context": "other"}),
    "another message id": (USER, {"message_id": ID - 1}),
    "another v3 request id": (USER, {"request_id": ID - 1}),
    "a v3 request": (USER, {"kind": v2c.GetRequestPDU}),
    "an earlier boot": (USER, {"clock": (6, 1000)}),
    "before the time window": (USER, {"clock": (7, 849)}),
}


@pytest.mark.parametrize(("name", "change"), FORGED.values(), ids=FORGED)
def test_forged_reply_is_ignored(name, change):
    security, reply = session(name), v2c_reply if name == "v2c" else v3_reply
    assert security.unwrap(reply(**change), ID) is None
    assert rows(security, reply()) == PLAIN_ROWS
    assert security.unwrap(reply(rows=ROWS * 9, **change), ID) is None
    assert rows(security, reply(rows=ROWS * 9)) == PLAIN_ROWS * 9


def test_a_long_reply_keeps_its_error_status():
    assert session("v2c").unwrap(v2c_reply(rows=ROWS * 9, status=5), ID).status == 5


def test_only_a_signed_report_moves_the_clock():
    def boots_sent():
        message, _ = decoder.decode(user.wrap(Request((NAME,)), ID), SNMPv3Message())
        return decoder.decode(message["msgSecurityParameters"], UsmSecurityParameters())[0][1]

    user = session(USER)
    assert (user.unwrap(report(2, level=0, clock=(9, 0)), ID), boots_sent()) == (None, 7)
    assert (user.unwrap(report(2, level=1, clock=(9, 0)), ID).kind, boots_sent()) == (codec.REPORT, 9)


def test_no_bit_of_a_v3_reply_can_change():
    user, message = session(USER), v3_reply()
    for bit in range(8 * len(message)):
        assert rows(user, (int.from_bytes(message) ^ 1 << bit).to_bytes(len(message))) is None
    assert rows(user, message) == PLAIN_ROWS


@pytest.mark.parametrize("kind", ["v2c", "v3", "report"])
def test_truncated_and_mutated_replies_never_crash(kind):
    security = session("v2c" if kind == "v2c" else USER)
    message = {"v2c": v2c_reply(), "v3": v3_reply(), "report": report(4, level=0)}[kind]
    assert not any(rows(security, message[:size]) for size in range(len(message)))
    chance = random.Random(1)
    for _ in range(5000):
        mutated = bytearray(message)
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(mutated))
            octet = chance.choice([0, 0x30, 0x7F, 0x80, 0x81, 0x84, 0xFF, chance.randrange(256)])
            mutated[at : at + chance.choice([1, 1, 1, 0, 2])] = [octet]
        found = rows(security, bytes(mutated))
        assert kind == "v2c" or found is None or mutated.startswith(message)
        # Whatever it has learned, the next request can be made.
        security.wrap(Request((NAME,)), ID)


@contextlib.asynccontextmanager
async def asking(name="v2c", timeout=10, host="127.0.0.1", **settings):
    """A GET under way, the agent's socket, and a function that gives the next request's id and sender."""

    async def next_request():
        data, sender = await asyncio.get_running_loop().sock_recvfrom(agent, 65_535)
        if name == "v2c":
            return int(v2c.apiMessage.get_pdu(decoder.decode(data, v2c.Message())[0])["request-id"]), sender
        return int(decoder.decode(data, SNMPv3Message())[0]["msgGlobalData"]["msgID"]), sender

    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM) as agent:
        agent.bind((host, 0))
        agent.setblocking(False)
        address = f"[{host}]" if ":" in host else host
        transport = UdpTransport(f"{address}:{agent.getsockname()[1]}", login(name, **settings), timeout)
        with contextlib.closing(transport):
            yield asyncio.create_task(transport.rows(Request(tuple(name for name, _ in ROWS)))), agent, next_request


async def test_stray_replies_do_not_end_the_wait():
    async with asking() as (get, agent, next_request):
        request_id, sender = await next_request()
        with socket.socket(type=socket.SOCK_DGRAM) as stranger:
            stranger.sendto(v2c_reply(request_id=request_id, rows=[]), sender)
        for message in (b"", b"\x30\x80", v2c_reply(request_id=request_id ^ 1, rows=[])):
            agent.sendto(message, sender)
        agent.sendto(v2c_reply(request_id=request_id), sender)
        assert await get == PLAIN_ROWS


async def test_values_keep_their_own_names_in_a_reordered_reply():
    async with asking() as (get, agent, next_request):
        request_id, sender = await next_request()
        agent.sendto(v2c_reply(request_id=request_id, rows=ROWS[::-1]), sender)
        assert await get == PLAIN_ROWS[::-1]


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
async def test_error_status_is_named(host):
    if ":" in host and not socket.has_dualstack_ipv6():
        pytest.skip("no IPv6")
    async with asking(host=host) as (get, agent, next_request):
        request_id, sender = await next_request()
        agent.sendto(v2c_reply(request_id=request_id, status=5), sender)
        with pytest.raises(AgentError, match="the agent answered genErr"):
            await get


async def test_silence_is_retried_as_often_as_set():
    async with asking(timeout=0.01, retries=2) as (get, agent, next_request):
        with pytest.raises(SourceError, match="no SNMP reply"):
            await get
        assert len({await next_request() for _ in range(3)}) == 1
        with pytest.raises(BlockingIOError):
            agent.recv(1)


async def test_endless_reports_end_the_request():
    async with asking(USER) as (get, agent, next_request):
        for _ in range(3):
            request_id, sender = await next_request()
            agent.sendto(report(4, level=0, message_id=request_id), sender)
        with pytest.raises(SourceError, match="refuses its own engine ID"):
            await get
