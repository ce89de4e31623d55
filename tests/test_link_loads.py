"""The map's loads, which are worked out for all links at once, are those that the rules see."""

import math
import random

import pytest

from raild.api.link_loads import LinkLoads
from raild.detect.evidence.pressure import measure
from raild.model import signals as s
from raild.model.observation import nic
from raild.model.signals import Scope
from raild.topology.paths import Hop
from tests.rig import Rig

# These are the largest rates, as powers of ten.
OF_PORTS = {s.RECEIVE_PAUSE_TIME: 6, s.TRANSMIT_PAUSE_TIME: 6, s.TRANSMIT_WAIT: 10, s.ECN_MARKED: 7}
OF_PORTS |= {s.RECEIVE_PAUSES: 7, s.TRANSMIT_PAUSES: 7, s.TRANSMIT_PACKETS: 7}


def random_rig(seed):
    chance = random.Random(seed)
    rig = Rig(nodes=6, dual=chance.choice([None, "bond"]))

    def count(end, signal, most):
        if end.scope in signal.scopes and chance.random() < (0.2 if signal.per_unit > 1 else 0.5):
            rig.rates[end, signal] = chance.choice([0, 1, 1]) * 10 ** chance.uniform(most - 4, most)

    for end in rig.peer:
        rig.send(end, chance.choice([0, 0.001, 1, 30, 150, 190, 400]))
        for signal, most in OF_PORTS.items():
            count(end, signal, most)
        for signal in (s.ECN_RECEIVED, s.RECEIVE_PACKETS) if end.scope is Scope.NIC_PORT else ():
            count(nic(end.device, end.name), signal, 7)
        rig.unreadable |= {(end, own) for own in (s.SPEED, s.TRANSMIT_BYTES, s.RECEIVE_BYTES) if chance.random() < 0.2}
        rig.gauges |= {(end, s.WAIT_TICK_BITS): chance.choice([0, 256])} if chance.random() < 0.3 else {}
    rig.run(3)
    # Some senders stop in the last interval, and some counters are too new to have a rate.
    for end in chance.sample(sorted(rig.peer), 20):
        rig.send(end, 0)
    rig.unreadable -= set(chance.sample(sorted(rig.unreadable), 10))
    return rig.run(1)


@pytest.mark.parametrize("seed", range(4))
def test_every_hop_has_the_shares_that_it_has_alone(seed):
    rig = random_rig(seed)
    snapshot, links = rig.report.snapshot, rig.fabric.links
    for upward, loads in zip((True, False), LinkLoads(rig.fabric, links).read(snapshot), strict=True):
        for link, *shares in zip(links, *loads, strict=True):
            alone = measure(snapshot, Hop(link, upward))
            expected = [alone.utilisation, alone.paused, alone.waiting, alone.marked]
            assert [None if math.isnan(share) else share for share in shares] == expected
