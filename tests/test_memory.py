"""What the soak found."""

import gc
import json
import platform
import subprocess
import sys

import pytest

from raild.api.state import AppState
from raild.formats.schedulers import jobs_file
from raild.model.names import natural
from raild.serve import metrics
from tests.rig import Rig

HOLES = """
from raild.collect.process import trim

def kibibytes():
    return int(open("/proc/self/status").read().partition("RssAnon:")[2].split()[0])

pins = [(b"x" * size, b"y" * (size // 100)) for size in [100_000] * 500]
pins = [pin for _, pin in pins]
before = kibibytes()
trim()
print(before - kibibytes())
"""


def listing(number, nodes):
    return jobs_file.parse(json.dumps([{"job_id": str(number), "nodes": nodes}]).encode())


def test_reading_the_jobs_file_keeps_nothing_of_jobs_that_have_ended():
    def blocks_after(numbers):
        for number in numbers:
            listing(number, ["gpu1"])
        gc.collect()
        return sys.getallocatedblocks()

    before = blocks_after(range(70_000, 70_100))
    assert blocks_after(range(80_000, 81_000)) - before < 200


def test_an_open_finding_caches_nothing_of_the_jobs_that_pass_through_it():
    rig = Rig()
    rig.start()
    rig.run(3)
    rig.off.add("leaf1")
    rig.run(10)

    def cached():
        list(metrics.text(rig.report, AppState(rig.report)))
        return natural.cache_info().misses

    before = cached()
    for number in range(90_000, 90_005):
        rig.jobs = listing(number, rig.nodes)
        rig.run(2)
        assert str(number) in rig.finding.impact.job_ids
        assert cached() == before


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc has malloc_trim")
def test_the_holes_in_the_heap_go_back_to_the_system():
    assert int(subprocess.check_output([sys.executable, "-c", HOLES])) > 25_000
