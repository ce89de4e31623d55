"""The arrays of raild/counters against plain Python, over seeded random histories."""

import math
import random
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest

from raild.counters.history import CACHE_SECONDS, CounterTracker
from raild.counters.layout import CEILING
from raild.counters.nics import SIGNALS, NicTable
from raild.counters.readings import OPPOSITE, Readings
from raild.counters.rollup import JobGroup, Membership, Rollup
from raild.model import signals
from raild.model.job import Job, Pods
from raild.model.observation import Key, Observation, Target, switch_port
from tests.rig import Rig

PORT = switch_port("leaf1", "swp1")
KEYS = [
    Key(PORT, signals.TRANSMIT_BYTES),
    Key(PORT, signals.RECEIVE_ERRORS, bits=32),
    *(Key(PORT, signals.RECEIVE_PAUSES, lane, bits=bits) for lane, bits in (("3", 32), ("4", 64))),
]


class Counter:
    """One key, polled every 10 s."""

    def __init__(self, key):
        self.key, self.value, self.time, self.steps, self.sound = key, None, None, [], False

    def see(self, value, time, now, rebooted):
        """The increase, and whether it has restarted from zero."""
        self.steps = [step for step in self.steps if now - step[0] < 25]
        if value is None or (self.time is not None and time <= self.time and not rebooted):
            return 0, False
        last, since, self.value, self.time, self.sound = self.value, self.time, value, time, False
        if last is None or time < since:
            return 0, False
        seconds = time - since
        bound = CEILING * 1.05 * (seconds + CACHE_SECONDS)
        wrapped = self.key.bits == 32 and value < 2**31 <= last
        if rebooted or (value < last and not wrapped):
            return 0, value <= bound
        if (increase := (value - last) % 2**self.key.bits) > bound:
            return 0, False
        if seconds <= 60:
            self.steps.append((now, increase, seconds))
            self.sound = True
        return increase, False

    def rate(self, span):
        increase = covered = 0
        for _, more, seconds in reversed(self.steps):
            if covered < span:
                increase, covered = increase + more, covered + seconds
        return increase / covered if covered >= 4 else None


def added(rates):
    rates = [rate for rate in rates if rate is not None]
    return pytest.approx(sum(rates)) if rates else None


@pytest.mark.parametrize("seed", range(40))
def test_the_short_way_for_usual_sweeps_gives_what_the_long_one_does(seed):
    """Counters that each have a time always take the long way."""
    chance, trackers, now = random.Random(seed), [CounterTracker(10, by_lane=bool(seed % 2)) for _ in range(2)], 0.0
    of_link = (signals.UP, signals.SPEED, signals.LAST_CHANGE, signals.LINK_DOWNS)
    true = dict.fromkeys(KEYS, 0) | {Key(PORT, signal): 1 for signal in of_link}
    for _ in range(80):
        now += chance.choice([10] * 20 + [0, 1, 30, 31, 100])
        for key, value in true.items():
            grown = value + chance.choice([0, 7, 30]) * (key in KEYS)
            true[key] = (grown if chance.random() > 0.02 else chance.choice([0, 1, 40, 10**9, -1])) % 2**key.bits
        values = [None if chance.random() < 0.01 else value for value in true.values()]
        seen = Observation.of(Target("leaf1", "snmp", "switch"), tuple(true), values, now, now)
        short, long = trackers[0].add(seen), trackers[1].add(replace(seen, times=np.full(len(true), now)))
        for field in ("valid", "values", "growth"):
            assert getattr(short, field).tolist() == getattr(long, field).tolist()
        for field in ("rates", "last_rates"):
            assert getattr(short, field) == pytest.approx(getattr(long, field), nan_ok=True)
        for field in ("rising", "link_fell", "link_rose", "speed_changed", "falls", "states"):
            assert getattr(short, field) == getattr(long, field)
        assert short.link_state(PORT) == long.link_state(PORT)


@pytest.mark.parametrize("seed", range(12))
def test_history(seed):
    chance, history = random.Random(seed), CounterTracker(10, by_lane=True)
    true, counters, totals, growth = dict.fromkeys(KEYS, 2**32 - 500), {}, {}, {}
    keys, now, boot = KEYS, 0, 0
    for step in range(150):
        now += chance.choice([10, 10, 10, 10, 1, 3, 30, 100])
        rebooted = step > 0 and chance.random() < 0.05
        boot += rebooted
        if chance.random() < 0.1:
            keys = chance.sample(KEYS, chance.randint(1, len(KEYS)))
        for key in KEYS:
            start = 0 if rebooted or chance.random() < 0.05 else true[key]
            true[key] = (start + chance.choice([0, 0, 7, 300, 2**30, 2**30, 2**55 + 1])) % 2**key.bits
        values = [None if chance.random() < 0.1 else true[key] for key in keys]
        times = [now - chance.choice([0, 0, 2, 10]) * (seed % 2) for _ in keys]
        seen = Observation.of(Target("leaf1", "snmp", "switch"), tuple(keys), values, now, now)
        reading = history.add(replace(seen, boot=str(boot), times=np.array(times, float) if seed % 2 else None))

        counters = {key: counters.get(key) or Counter(key) for key in keys}
        members = defaultdict(list)
        for key, value, time in zip(keys, values, times, strict=True):
            counter = counters[key]
            member = counter, value, *counter.see(value, time, now, rebooted)
            for lane in {"", key.lane}:
                members[key.signal, lane].append(member)
        totals, growth = ({s: n for s, n in kept.items() if s in members} for kept in (totals, growth))
        for series, own in members.items():
            read = [(counter, value, restarted) for counter, value, _, restarted in own if value is not None]
            increase = sum(member[2] for member in own)
            growth[series] = growth.get(series, 0) + increase
            if not read:
                assert reading.find(PORT, *series) is None
                continue
            restarted = any(r for *_, r in read) and all(r or not value for _, value, r in read)
            fresh = restarted or series not in totals
            totals[series] = sum(value for _, value, _ in read) if fresh else totals[series] + increase
            at = reading.find(PORT, *series)
            assert (int(reading.values[at]), int(reading.growth[at])) == (totals[series], growth[series])
            rate, last = (None if math.isnan(r[at]) else r[at] for r in (reading.rates, reading.last_rates))
            assert rate == added(counter.rate(math.inf) for counter, *_ in own)
            assert last == added(counter.rate(8) for counter, *_ in read if counter.sound)


def meters_of(readings, nic, signal, isolated):
    own = [(nic.endpoint, signal)] if readings.source(nic.endpoint, signal) else []
    wires = [readings.meter(link.lower, link.upper, signal) for link in nic.links]
    wires_first = (len(wires) > 1 or isolated) and signal in (signals.RECEIVE_BYTES, signals.TRANSMIT_BYTES)
    return wires if wires and all(wires) and (wires_first or not own) else own


@pytest.mark.parametrize("dual", [None, "bond", "functions"])
def test_rollup(dual):
    chance = random.Random(str(dual))
    fabrics = [Rig(nodes=nodes, gpus=2, dual=dual).run(2).fabric for nodes in (3, 2)]
    keys = defaultdict(list)
    for nic in fabrics[0].nics.values():
        for signal in (signals.TRANSMIT_BYTES, signals.RECEIVE_PAUSES, signals.ACK_TIMEOUTS):
            ends = [(end, signal) for end in (nic.endpoint, *(link.lower for link in nic.links))]
            for end, seen_as in ends + [(link.upper, OPPOSITE[signal]) for link in nic.links if signal in OPPOSITE]:
                for source in ("first", "second"):
                    keys[Target(end.device, source, "node")].append(Key(end, seen_as))
    histories, last, true = {}, {}, defaultdict(lambda: 2**60)
    rollup, before, totals = Rollup(), {}, {}
    for step in range(60):
        if step % 7 == 0:
            fabric = chance.choice(fabrics)
            kinds = [Job(job_id, (), pods=pods) for job_id in "ab" for pods in (None, Pods("", isolated=True))]
            jobs = {node: chance.choice(kinds) for node in fabric.nodes}
            members = Membership(fabric, NicTable(fabric), lambda nic, jobs=jobs: jobs[nic.node], fabric.nodes)
        for target, own in keys.items():
            if target not in histories or chance.random() < 0.03:
                histories[target] = CounterTracker(10)
            if chance.random() < 0.6:
                true.update({key: true[key] + chance.randrange(1000) for key in own})
                values = [true[key] if chance.random() < 0.6 else None for key in own]
                last[target] = histories[target].add(Observation.of(target, tuple(own), values, 10 * step, 10 * step))
        readings = Readings(last, 10 * step, 10)
        sums = rollup.advance(members, members.table.read(readings, members.isolated))

        used, present, rates = {}, set(), defaultdict(float)
        totals = {place: total for place, total in totals.items() if place[0] in members.groups}
        for rail, nic, signal in ((r, n, s) for r, nics in fabric.rails.items() for n in nics for s in SIGNALS):
            job = jobs[nic.node]
            for meter in meters_of(readings, nic, signal, job.isolated):
                reading = readings.source(*meter)
                origin, growth = used[meter] = reading.origin, int(reading.growth[reading.find(*meter)])
                old_origin, old = before.get(meter, (None, 0))
                for place in (rail, signal), (JobGroup(job.job_id, None, rail.rail, rail.plane), signal):
                    present.add(place)
                    totals[place] = totals.get(place, 0) + (growth - old) * (origin == old_origin)
                    if (rate := reading.rate(*meter)) is not None:
                        rates[place] += rate
        before = used
        assert sums.totals == {place: totals[place] for place in present}
        assert sums.rates == pytest.approx(dict(rates))
    assert any(totals.values())
