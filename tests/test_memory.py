"""Memory must not grow, nor be held for nothing."""

import asyncio
import gc
import json
import platform
import subprocess
import sys
import weakref

import pytest

from raild.api import board
from raild.api.state import AppState
from raild.collect.poller import Outlet, Poller
from raild.config.targets import TargetSpec
from raild.detect.evidence.lost_time import demand_of
from raild.formats.schedulers import jobs_file
from raild.model import signals
from raild.model.events import Polled
from raild.model.link_health import HealthReport
from raild.model.names import natural
from raild.model.observation import Key, Observation, Target, switch_port
from raild.recorder.file import Writer
from raild.serve import metrics
from raild.sources.base import Source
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


@pytest.fixture
def no_collection():
    """The daemon collects old garbage only now and then, so nothing large may wait for that."""
    gc.disable()
    yield
    gc.enable()


def test_a_finished_file_of_the_recording_holds_no_values(no_collection):
    seen = Observation.of(Target("leaf1", "snmp", "switch"), (Key(switch_port("", "1"), signals.UP),), [1], 0, 0)
    writer, values = Writer(lambda _: None), weakref.ref(seen.values)
    writer.add(Polled(seen))
    del writer, seen
    assert values() is None


def test_what_was_worked_out_for_an_old_snapshot_does_not_keep_it(no_collection):
    rig = Rig()
    rig.start()
    rig.run(3)
    demand_of(rig.report.snapshot)
    board.draw(rig.report)
    old = weakref.ref(rig.report.snapshot)
    rig.run(3)
    assert old() is None


async def test_a_poller_does_not_keep_its_last_reading_of_the_modules(no_collection):
    class Switch(Source):
        target = Target("leaf1", "snmp", "switch")

        async def sweep(self):
            return Observation.of(self.target, (), [], 0, 0)

        async def read_health(self):
            return HealthReport(self.target, 0)

    reports = asyncio.Queue()
    outlet = Outlet(lambda _: None, bool, lambda _: None, on_health=lambda own: reports.put_nowait(weakref.ref(own)))
    polling = asyncio.create_task(Poller(TargetSpec(Switch, (), 60, 600, health_interval=0.2), outlet).run(0))
    assert (await reports.get())() is None
    polling.cancel()


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc has malloc_trim")
def test_the_holes_in_the_heap_go_back_to_the_system():
    assert int(subprocess.check_output([sys.executable, "-c", HOLES])) > 25_000
