"""Priorities that are not in use rest, over real SNMP; and what wakes them."""

from dataclasses import replace

import pytest

from raild.counters.history import CounterTracker
from raild.model import signals
from raild.model.observation import Key, Observation, Target, switch_port
from raild.sim.snmp_agent import COUNTER32, COUNTER64, INTEGER, Agent
from raild.sources.snmp.codec import oid
from raild.sources.snmp.lanes import RESTING_SWEEPS
from raild.sources.snmp.sweep import Sweep
from tests.test_snmp import plain_switch, switch  # noqa: F401

PAUSES = oid("1.3.6.1.4.1.30065.3.11.1.1.1.3")
DROPS = oid("1.3.6.1.4.1.30065.3.6.1.2.1.6")
STATE, SENT, DISCARDS = (oid(f"1.3.6.1.2.1.{name}.7") for name in ("2.2.1.8", "31.1.1.1.10", "2.2.1.19"))


class Mib(dict):
    """It notes what the agent is asked for."""

    def __init__(self, values):
        super().__init__(values)
        self.asked, self.asked_again = set(), set()

    def copy(self):
        return self

    def get(self, name, default=None):
        (self.asked_again if name in self.asked else self.asked).add(name)
        return super().get(name, default)


@pytest.fixture
async def paused(switch):  # noqa: F811
    """Gives a source and its MIB, after some sweeps of a busy port. Its counts are by table and lane."""

    async def start(counts, kind=Agent, by_lane=False, sweeps=3, without=()):
        mib = Mib(plain_switch(2) | {DISCARDS: (COUNTER32, 0)})
        for index, lane in ((index, lane) for index in (7, 8) for lane in range(8)):
            mib[*PAUSES, index, lane] = COUNTER64, counts.get((PAUSES, lane), 0) * (index == 8)
            mib[*DROPS, index, lane, 0] = COUNTER64, counts.get((DROPS, lane), 0) * (index == 8)
        for name in without:
            del mib[name]
        source = await switch(mib, kind)
        source.by_lane = by_lane
        await source.discover()
        for _ in range(sweeps):
            await swept(source, mib)
        return source, mib

    return start


async def swept(source, mib, sent=10**6):
    mib[SENT] = COUNTER64, mib[SENT][1] + sent * 1000
    return await source.sweep()


async def unasked(source, mib, **traffic):
    """Sweep, and return the counters of lanes that were not asked for."""
    mib.asked = set()
    await swept(source, mib, **traffic)
    return {name for name in mib if name[6] == 30065} - mib.asked


def lanes(seen):
    return {key.lane for key in seen.keys if key.lane}


async def test_only_lanes_that_never_counted_rest_and_each_has_its_turn(paused):
    source, mib = await paused({(PAUSES, 3): 9, (DROPS, 0): 1})
    rested = [await unasked(source, mib) for _ in range(RESTING_SWEEPS)]
    assert {name[len(PAUSES) + 1] for own in rested for name in own} == {1, 2, 4, 5, 6, 7}
    assert not set.intersection(*rested)
    for seen in (await swept(source, mib), await source.links()):
        assert (seen.valid.all(), lanes(seen)) == (True, {"0", "3"})


async def test_nothing_rests_where_each_lane_is_exported(paused):
    source, mib = await paused({(PAUSES, 3): 9}, by_lane=True)
    assert not await unasked(source, mib)
    assert lanes(await swept(source, mib)) == set("01234567")


@pytest.mark.parametrize("counts", [{}, {(DROPS, 0): 5}], ids=["nothing", "drops"])
async def test_nothing_rests_until_a_pause_or_mark_shows_where_roce_runs(paused, counts):
    source, mib = await paused(counts)
    assert not await unasked(source, mib)


@pytest.mark.parametrize("later", range(RESTING_SWEEPS))
async def test_a_lane_that_counts_rests_no_more_and_its_first_count_has_a_rate(paused, later):
    source, mib = await paused({(PAUSES, 3): 9})
    tracker, end = CounterTracker(10), switch_port("sw", "p0")

    async def read():
        seen = await swept(source, mib)
        # The sweeps are dated as if they came at an interval of 10 s.
        clock[seen.time] = now = 10.0 * len(clock)
        return tracker.add(replace(seen, time=now, zero_at=clock.get(seen.zero_at)))

    clock = {}
    for _ in range(RESTING_SWEEPS + later):
        await read()
    mib[*PAUSES, 7, 5] = COUNTER64, 400
    readings = [await read() for _ in range(RESTING_SWEEPS)]
    first = next(reading for reading in readings if reading.value(end, signals.TRANSMIT_PAUSES))
    assert (first.value(end, signals.TRANSMIT_PAUSES), first.rate(end, signals.TRANSMIT_PAUSES)) == (400, 8)
    mib[*PAUSES, 7, 5] = COUNTER64, 0
    for _ in range(RESTING_SWEEPS + 1):
        assert lanes(await swept(source, mib)) == {"3", "5"}


async def test_the_first_sweep_asks_for_nothing_twice(paused):
    source, mib = await paused({(PAUSES, 3): 9}, sweeps=0)
    mib.asked, mib.asked_again = set(), set()
    seen = await swept(source, mib)
    assert not mib.asked_again
    assert (seen.valid.all(), lanes(seen), source._outdated) == (True, {"3"}, False)
    assert CounterTracker(10).add(seen).value(switch_port("sw", "p1"), signals.TRANSMIT_PAUSES) == 9


def grown(reading, port, signal):
    return reading.growth[reading.find(switch_port("sw", port), signal)]


async def test_a_lane_that_could_not_be_read_is_not_taken_for_zero(paused):
    source, mib = await paused({(PAUSES, 3): 9, (PAUSES, 5): 10**9}, sweeps=0)
    tracker, old = CounterTracker(10), mib.pop((*PAUSES, 8, 5))
    tracker.add(await swept(source, mib))
    mib[*PAUSES, 8, 5] = old
    for _ in range(RESTING_SWEEPS + 1):
        assert grown(tracker.add(await swept(source, mib)), "p1", signals.TRANSMIT_PAUSES) == 0


async def test_a_counter_that_has_counted_is_not_put_to_rest_when_another_lane_wakes(paused, monkeypatch):
    """The first port has no queue 3, so its other queues are read in every sweep though they are not in use."""
    source, mib = await paused({(PAUSES, 3): 9}, without=[(*DROPS, 7, 3, 0)])
    tracker, vendor, read = CounterTracker(10), source._reader.vendor, Sweep.read
    tracker.add(await swept(source, mib))
    mib[*DROPS, 7, 4, 0] = COUNTER64, 1000
    tracker.add(await swept(source, mib))

    async def too_slow_after_waking(sweep):
        if "5" in vendor._used and sweep in vendor._sweeps[1:]:
            raise TimeoutError
        await read(sweep)

    mib[*PAUSES, 7, 5] = COUNTER64, 1
    with monkeypatch.context() as patch:
        patch.setattr(Sweep, "read", too_slow_after_waking)
        for _ in range(RESTING_SWEEPS):
            tracker.add(await swept(source, mib))
    assert grown(tracker.add(await swept(source, mib)), "p0", signals.QUEUE_DROPS) == 1000


def test_only_a_new_lane_of_a_known_counter_is_taken_to_have_been_zero():
    def seen(time, **counts):
        keys = tuple(Key(switch_port("", name[0]), signals.TRANSMIT_PAUSES, name[1]) for name in counts)
        return replace(Observation.of(Target("sw", "snmp", "switch"), keys, [*counts.values()], time, time), zero_at=0)

    tracker = CounterTracker(10)
    assert not tracker.add(seen(10, a3=900)).growth.any()
    assert tracker.add(seen(20, a3=900, a5=40, b3=900)).growth.tolist() == [40, 0]


@pytest.mark.parametrize("sign", ["link", "discard", "collapse", "trap", "silence"])
async def test_a_sign_of_trouble_wakes_every_lane_for_one_sweep(paused, sign):
    source, mib = await paused({(PAUSES, 3): 9})
    assert await unasked(source, mib)
    mib |= {"link": {STATE: (INTEGER, 2)}, "discard": {DISCARDS: (COUNTER32, 1)}}.get(sign, {})
    if sign == "trap":
        await source.links()
    elif sign == "silence":
        source._reader.swept_from -= 120
    assert not await unasked(source, mib, sent=10**5 if sign == "collapse" else 10**6)
    assert await unasked(source, mib)


async def test_lanes_are_unknown_while_the_tables_are_silent(paused):
    class Hanging(Agent):
        hangs = False

        def answer(self, data):
            return b"" if Hanging.hangs and b"\x81\xea\x71" in data else super().answer(data)

    source, mib = await paused({(PAUSES, 3): 9}, Hanging)
    Hanging.hangs, transport = True, source._client.transport
    transport._timer.cancel()
    transport._timer, transport._timeout = None, 0.3
    seen = await swept(source, mib)
    assert seen.gaps
    assert [bool(valid) for valid in seen.valid] == [not key.lane for key in seen.keys]
    Hanging.hangs, transport._timeout = False, 5
    assert not await unasked(source, mib)
    assert (await swept(source, mib)).valid.all()
