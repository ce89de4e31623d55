from dataclasses import replace

import pytest

from raild.counters.history import CounterTracker
from raild.counters.rollup import JobGroup
from raild.model import signals
from raild.model.fabric import Rail
from raild.model.job import Allocation, Job
from raild.model.observation import Key, Observation, Target, nic, switch_port
from tests.rig import GIGABIT, Rig

PORT = switch_port("leaf1", "swp1")
BYTES = Key(PORT, signals.TRANSMIT_BYTES)
ERRORS = Key(PORT, signals.RECEIVE_ERRORS, bits=32)


def observe(history, step, values, boot=""):
    values = {Key(PORT, signals.SPEED): 1000, **values}
    seen = Observation.of(Target("leaf1", "snmp", "switch"), tuple(values), list(values.values()), 10 * step, 10 * step)
    return history.add(replace(seen, boot=boot))


# What the device says every 10 s on a port of 1,000 bytes a second; the exported totals; the last rate.
SEQUENCES = {
    "steady": (BYTES, [500, 1500, 2500], [500, 1500, 2500], 100),
    "first sample": (BYTES, [500], [500], None),
    "exact above 2^53": (BYTES, [2**63 + 1, 2**63 + 11], [2**63 + 1, 2**63 + 11], 1),
    "32-bit wrap": (ERRORS, [2**32 - 30, 20], [2**32 - 30, 2**32 + 20], 5),
    "32-bit reset": (ERRORS, [9000, 20], [9000, 20], None),
    "cleared by another tool": (BYTES, [10**9, 10**9 + 1000, 300, 1300], [10**9, 10**9 + 1000, 300, 1300], 100),
    "jump above line rate": (BYTES, [0, 1000, 10**9, 10**9 + 1000], [0, 1000, 1000, 2000], 100),
    "fall to another port's count": (BYTES, [10**12, 10**9, 10**9 + 1000], [10**12, 10**12, 10**12 + 1000], 100),
    "agent cache at line rate": (BYTES, [0, 5000, 20_000, 30_000], [0, 5000, 20_000, 30_000], 1000),
    "unreadable once": (BYTES, [0, None, 2000], [0, None, 2000], 100),
    "out of range": (ERRORS, [5, -1, 2**32], [5, None, None], None),
    "the window moves on": (BYTES, [0, 9000, 9100, 9200, 9300], [0, 9000, 9100, 9200, 9300], 10),
}


@pytest.mark.parametrize(("key", "values", "totals", "rate"), SEQUENCES.values(), ids=SEQUENCES)
def test_counter(key, values, totals, rate):
    history = CounterTracker(10)
    readings = [observe(history, step, {key: value}) for step, value in enumerate(values)]
    assert [reading.value(PORT, key.signal) for reading in readings] == totals
    assert readings[-1].rate(PORT, key.signal) == rate


def test_reboot_is_not_a_wrap():
    history = CounterTracker(10)
    observe(history, 0, {ERRORS: 2**32 - 30}, "first")
    reading = observe(history, 1, {ERRORS: 20}, "second")
    assert (reading.value(PORT, ERRORS.signal), reading.rate(PORT, ERRORS.signal)) == (20, None)


def test_sum_of_lanes_does_not_fall_when_one_resets_or_leaves():
    history = CounterTracker(10, by_lane=True)
    three, four = (Key(PORT, signals.RECEIVE_PAUSES, lane) for lane in "34")
    steps = [{three: 100, four: 900}, {three: 110, four: 5}, {three: 120}, {three: 130, four: 7000}]
    readings = [observe(history, step, values) for step, values in enumerate(steps)]
    assert [reading.value(PORT, three.signal) for reading in readings] == [1000, 1010, 1020, 1030]
    assert readings[-1].value(PORT, three.signal, "3") == 130


def sent(rig, group):
    key = (group, signals.TRANSMIT_BYTES)
    return rig.report.sums.totals.get(key), rig.report.sums.rates.get(key)


def test_each_wire_counts_once_whichever_end_is_read():
    rig = Rig()
    for node in rig.nodes:
        rig.send(rig.wire(node, 3), 80)
        rig.rates[nic(node, "mlx5_6"), signals.TRANSMIT_BYTES] = 80 * GIGABIT
    rail, each_interval = Rail(3, "leaf1"), 4 * 80 * GIGABIT * 10
    start, rate = sent(rig.run(3), rail)
    assert rate == pytest.approx(4 * 80 * GIGABIT)
    assert sent(rig.run(2), rail)[0] - start == 2 * each_interval
    assert sent(rig, JobGroup("42", None, 3))[1] == rate

    rig.silent.add("gpu1")
    totals = [sent(rig.run(1), rail)[0] for _ in range(6)]
    assert totals == sorted(totals)
    assert totals[-1] - totals[-2] == each_interval
    rig.silent.clear()
    assert sent(rig.run(4), rail)[0] - start <= 12 * each_interval


def test_nothing_is_exported_for_a_rail_that_nobody_can_read():
    rig = Rig().run(3)
    rig.silent |= set(rig.polled)
    assert sent(rig.run(4), Rail(3, "leaf1")) == (None, None)


def test_traffic_of_a_shared_nic_is_credited_to_neither_job():
    rig = Rig()
    rig.jobs = (Job("a", (Allocation("gpu1", (2, 3)),)), Job("b", (Allocation("gpu1", (3,)),)))
    rig.send(rig.wire("gpu1", 2), 8)
    rig.send(rig.wire("gpu1", 3), 80)
    rig.run(3)
    assert {group for group, _ in rig.report.sums.totals if isinstance(group, JobGroup)} == {JobGroup("a", None, 2)}
    assert sent(rig, Rail(3, "leaf1"))[1] == pytest.approx(80 * GIGABIT)


def test_a_link_whose_state_is_unread_is_not_taken_for_up():
    history = CounterTracker(10)
    *_, last = (observe(history, step, {Key(PORT, signals.UP): up}) for step, up in enumerate([1, None, None, 0]))
    assert last.link_state(PORT).last_up == 0
