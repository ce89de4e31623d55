"""Priorities that are not in use rest, over real SNMP; and what wakes them."""

import pytest

from raild.counters.history import CounterTracker
from raild.model import signals
from raild.model.observation import switch_port
from raild.sim.snmp_agent import COUNTER32, COUNTER64, INTEGER, Agent
from raild.sources.snmp.codec import oid
from raild.sources.snmp.lanes import RESTING_SWEEPS
from tests.test_snmp import plain_switch, switch  # noqa: F401

PAUSES = oid("1.3.6.1.4.1.30065.3.11.1.1.1.3")
DROPS = oid("1.3.6.1.4.1.30065.3.6.1.2.1.6")
STATE, SENT, DISCARDS = (oid(f"1.3.6.1.2.1.{name}.7") for name in ("2.2.1.8", "31.1.1.1.10", "2.2.1.19"))


@pytest.fixture
async def paused(switch):  # noqa: F811
    """Gives a source and its MIB, after three sweeps of a busy port. Its counts are by table and lane."""

    async def start(counts, kind=Agent):
        mib = plain_switch(2) | {DISCARDS: (COUNTER32, 0)}
        for index, lane in ((index, lane) for index in (7, 8) for lane in range(8)):
            mib[*PAUSES, index, lane] = COUNTER64, counts.get((PAUSES, lane), 0) * (index == 8)
            mib[*DROPS, index, lane, 0] = COUNTER64, counts.get((DROPS, lane), 0) * (index == 8)
        source = await switch(mib, kind)
        await source.discover()
        for _ in range(3):
            await swept(source, mib)
        return source, mib

    return start


async def swept(source, mib, sent=10**6):
    mib[SENT] = COUNTER64, mib[SENT][1] + sent * 1000
    return await source.sweep()


def rested(seen):
    return (
        set() if seen.times is None else {k for k, time in zip(seen.keys, seen.times, strict=True) if time < seen.time}
    )


async def test_only_lanes_that_never_counted_rest_and_each_has_its_turn(paused):
    source, mib = await paused({(PAUSES, 3): 9, (DROPS, 0): 1})
    sweeps = [await swept(source, mib) for _ in range(RESTING_SWEEPS)]
    assert all(seen.valid.all() for seen in sweeps)
    assert {key.lane for seen in sweeps for key in rested(seen)} == set("124567")
    assert not set.intersection(*map(rested, sweeps))
    assert rested(await source.links()) >= rested(sweeps[-1])


@pytest.mark.parametrize("counts", [{}, {(DROPS, 0): 5}], ids=["nothing", "drops"])
async def test_nothing_rests_until_a_pause_or_mark_shows_where_roce_runs(paused, counts):
    source, mib = await paused(counts)
    assert not rested(await swept(source, mib))


async def test_a_lane_that_counts_rests_no_more(paused):
    source, mib = await paused({(PAUSES, 3): 9})
    tracker, end = CounterTracker(1e9, by_lane=True), switch_port("sw", "p0")
    before = await swept(source, mib)
    tracker.add(before)
    mib[*PAUSES, 7, 5] = COUNTER64, 40
    for _ in range(RESTING_SWEEPS):
        reading = tracker.add(await swept(source, mib))
    assert reading.value(end, signals.TRANSMIT_PAUSES) == 40
    mib[*PAUSES, 7, 5] = COUNTER64, 0
    for _ in range(RESTING_SWEEPS + 1):
        assert "5" not in {key.lane for key in rested(await swept(source, mib))}


@pytest.mark.parametrize("sign", ["link", "discard", "collapse", "trap", "silence"])
async def test_a_sign_of_trouble_wakes_every_lane_for_one_sweep(paused, sign):
    source, mib = await paused({(PAUSES, 3): 9})
    assert rested(await swept(source, mib))
    mib |= {"link": {STATE: (INTEGER, 2)}, "discard": {DISCARDS: (COUNTER32, 1)}}.get(sign, {})
    if sign == "trap":
        await source.links()
    elif sign == "silence":
        source._reader.swept_from -= 120
    assert not rested(await swept(source, mib, 10**5 if sign == "collapse" else 10**6))
    assert rested(await swept(source, mib))


async def test_lanes_that_rest_are_unknown_while_the_tables_are_silent(paused):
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
    seen = await swept(source, mib)
    assert (seen.valid.all(), rested(seen)) == (True, set())
