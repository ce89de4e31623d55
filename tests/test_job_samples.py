"""A job's NICs are sampled at the evaluation's pace, whatever has been read by then."""

import math

import numpy as np

from raild.counters.nics import SIGNALS, NicTable
from raild.counters.rollup import Membership
from raild.engine.job_samples import JobSampler
from raild.model import signals
from tests.rig import Rig


def test_pauses_are_a_sign_though_what_the_job_sent_has_no_rate():
    rig = Rig()
    rig.start()
    rig.run(3)
    snapshot, sampler = rig.report.snapshot, JobSampler()
    members = Membership(snapshot.fabric, NicTable(snapshot.fabric), snapshot.placement.sole_job, snapshot.share)
    meters = members.table.read(snapshot.readings, [])
    before = meters.cells._replace(valid=np.ones_like(meters.cells.valid))
    growth = before.growth.copy()
    growth[:, [SIGNALS.index(signals.RECEIVE_BYTES), SIGNALS.index(signals.TRANSMIT_PAUSES)]] += np.uint64(10**6)
    sampler.take(members, meters._replace(cells=before))
    after = before._replace(growth=growth, rates=np.full_like(before.rates, np.nan))
    (sample,) = sampler.take(members, meters._replace(cells=after)).values()
    assert (sample.sign[0], sample.pressure) == (signals.TRANSMIT_PAUSES, 0)
    assert math.isnan(sample.nic_bytes_per_second)
