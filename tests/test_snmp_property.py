"""The codec's fast paths and the sweep's skipping of replies, against pysnmp and a plain reading, on seeded input."""

import functools
import random

import pytest
from pyasn1.codec.ber import encoder
from pysnmp.proto import rfc1905
from pysnmp.proto.api import v2c

from raild.model import signals
from raild.model.errors import SourceError
from raild.model.observation import Key, switch_port
from raild.sources.snmp import codec
from raild.sources.snmp.client import Client
from raild.sources.snmp.codec import Request
from raild.sources.snmp.stencil import Stencil
from raild.sources.snmp.sweep import Probe, Sweep
from raild.sources.snmp.transport import UdpTransport
from tests.lab.snmpd import login
from tests.test_snmp_wire import pdu, rows_of

END = object()


def random_oid(chance):
    return (1, 3, *(chance.getrandbits(chance.choice([3, 7, 8, 32])) for _ in range(chance.choice([0, 9, 9, 60, 126]))))


def random_value(chance):
    number = chance.getrandbits(chance.choice([1, 7, 8, 31]))
    text = chance.randbytes(chance.choice([0, 2, 110, 127, 128, 129, 300]))
    kind, plain = chance.choice(
        [(v2c.Integer, -number), (v2c.Counter32, 2 * number), (v2c.Counter64, number << 33), (v2c.OctetString, text)]
    )
    return chance.choice([(kind(plain), plain)] * 8 + [(rfc1905.noSuchInstance, None), (rfc1905.endOfMibView, END)])


def bindings_of(rows):
    return codec.reply(encoder.encode(pdu(rows)), 0).bindings


@pytest.mark.parametrize("seed", range(8))
def test_requests_that_share_a_question_read_what_pysnmp_wrote(seed):
    chance = random.Random(seed)
    names = tuple({random_oid(chance): None for _ in range(5)})
    assert Request(names).pdu(seed) == encoder.encode(pdu([(n, v2c.null) for n in names], v2c.GetRequestPDU, seed))
    requests, sent = [Request(names), Request(names)], [(name, *random_value(chance)) for name in names]
    for _ in range(60):
        sent[chance.randrange(len(sent))] = (chance.choice([*names, random_oid(chance)]), *random_value(chance))
        bindings = bindings_of([row[:2] for row in sent])
        rows = [(name, plain) for name, _, plain in sent if plain is not END]
        assert rows_of(Request(names[:1], 5), bindings) == rows
        assert rows_of(chance.choice(requests), bindings) == [row for row in rows if row[0] in names]


def plainly(bindings):
    at = 0
    while at < len(bindings):
        start, at = codec.span(bindings, at, codec.SEQUENCE)
        name_start, name_end = codec.span(bindings, start, codec.OID)
        start, end = codec.span(bindings, name_end)
        if end != at:
            raise codec.Garbled
        name = codec._decode_oid(bindings[name_start:name_end])
        if bindings[name_end] != 0x82:
            yield name, bindings[name_end], start, end


def outcome(read, bindings):
    try:
        return list(read(bindings))
    except codec.Garbled:
        return None


@pytest.mark.parametrize("seed", range(8))
def test_damage_is_read_as_without_the_fast_paths(seed):
    chance = random.Random(seed)
    names = tuple(random_oid(chance) for _ in range(3))
    sound, kept = bindings_of([(name, random_value(chance)[0]) for name in names]), Request(names)
    heads = [at for *_, start, end in plainly(sound) for at in (start - 2, start - 1, *range(end, end + 5))]
    for _ in range(1500):
        damaged = bytearray(sound)
        for _ in range(chance.randint(1, 2)):
            at = chance.choice([*heads, 1, 3, chance.randrange(len(sound))])
            damaged[at : at + chance.choice([1, 1, 1, 0, 2])] = [
                chance.choice([0, 127, 128, 129, chance.randrange(256)])
            ]
        damaged = bytes(damaged)
        assert outcome(codec.parse, damaged) == outcome(plainly, damaged)
        rows_of(kept, sound)
        every = outcome(functools.partial(rows_of, Request(names, 1)), damaged)
        assert outcome(functools.partial(rows_of, kept), damaged) == (
            every and [row for row in every if row[0] in names]
        )


def test_lengths_in_the_long_form_are_never_taken_for_short_ones():
    for size in range(120, 135):
        for name in (b"\x06\x01\x2b", b"\x06\x81\x01\x2b"):
            for head in (b"\x04\x80", b"\x04\x81", b"\x04\x81" + bytes([size])):
                binding = codec.encode(codec.SEQUENCE, name + head + bytes([1]) * size) * 2
                assert outcome(codec.parse, binding) == outcome(plainly, binding)


@pytest.mark.parametrize("seed", range(8))
def test_a_stencil_gives_the_plain_numbers_or_nothing(seed):
    chance, fitted = random.Random(seed), 0
    names, bits = ((1, 3), random_oid(chance)), [32, 64]
    for _ in range(40):
        values = [
            bytes([tag, size := chance.randint(0, 10), *[0] * size]) for tag in chance.choices(b"\2\x41\x46\4", k=2)
        ]
        sound = b"".join(codec.encode(0x30, codec._encode_oid(n) + v) for n, v in zip(names, values, strict=True))
        stencil = Stencil(sound, names, bits)
        for _ in range(60):
            changed = bytearray(sound)
            changed[chance.choice([chance.randrange(len(sound)), chance.randint(-9, 15) % len(sound)])] ^= (
                1 << chance.choice([0, 7])
            )
            if (numbers := stencil.numbers(bytes(changed))) is not None:
                fitted += 1
                assert rows_of(Request(names), bytes(changed)) == list(zip(names, numbers.tolist(), strict=True))
                assert numbers[0] < 2**32
    assert fitted > 50


@functools.cache
def binding(name, value):
    return bindings_of([(name, rfc1905.noSuchInstance if value is None else v2c.Counter64(value))])


class Agent(UdpTransport):
    """The real transport, less its socket. It notes what it has answered soundly."""

    def __init__(self, chance, values):
        super().__init__("127.0.0.1:1", login("v2c"), 1)
        self.chance, self.values, self.given = chance, values, {}

    async def _exchange(self, errand):
        fate, names = self.chance.random(), list(errand.request.oids)
        if fate < 0.03:
            raise SourceError("silence")
        status = 1 if fate < 0.04 else 5 if fate < 0.15 else 0
        if fate > 0.9:
            names = self.chance.sample(names, len(names) - 1)
        self.given |= {} if status else {name: self.values[name] for name in names}
        bindings = b"".join(binding(name, self.values[name]) for name in names)
        if not status:
            errand.take(bindings)
        return status


@pytest.mark.parametrize("seed", range(20))
async def test_a_sweep_holds_what_the_agent_said_this_time(seed):
    chance = random.Random(seed)
    probes = [Probe((1, 3, n), Key(switch_port("a", str(n)), signals.RECEIVE_ERRORS, bits=32), int) for n in range(19)]
    agent = Agent(chance, {probe.oid: 0 for probe in probes})
    sweep = Sweep(Client(agent, 8), probes)
    for _ in range(80):
        agent.given = {}
        agent.values[chance.choice(probes).oid] = chance.choice([None, 0, 1, 2, 300, 2**32])
        whole = True
        try:
            await sweep.read()
        except SourceError:
            whole = False
        for probe, value, valid in zip(probes, sweep.values.tolist(), sweep.valid, strict=True):
            said = agent.given.get(probe.oid)
            if valid or whole:
                assert (value if valid else None) == (None if said == 2**32 else said)
