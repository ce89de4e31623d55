"""Healthy and broken fabrics and daemons, each as the last few scrapes of the real engine and exporter."""

import functools
from dataclasses import dataclass, replace
from types import SimpleNamespace

from prometheus_client.parser import text_string_to_metric_families

from benchmarks.watcher import Watcher
from raild.api.state import AppState, Cables
from raild.config.inventory import Roll
from raild.model import signals
from raild.model.drain import SLURM, Ledger, Versioned
from raild.model.events import Configured, Order, Polled
from raild.model.inventory import Declarations, PlannedCable, PlannedEnd, Subnet
from raild.model.job import Allocation, Job, JobList
from raild.model.link_health import PcieErrors, Phy
from raild.model.maintenance import Window
from raild.model.observation import Target, nic
from raild.model.signals import Scope
from raild.serve import metrics
from raild.serve.families import SHARD_DEVICES, Family
from raild.sim.hardware import LAYOUTS, Shape
from raild.sim.scenarios import SCENARIOS
from raild.sim.staging import Stage
from raild.wear.cable_log import CableLog
from tests import wearing
from tests.fabrics import Plant
from tests.nvlinks import rack_with_a_fault
from tests.rig import EPOCH, JOBS, Rig
from tests.spine_routes import SHAPE, RouteWatcher
from tests.test_gpu_affinity import Refitted, wrong_slot
from tests.test_infiniband import Watch
from tests.wearing import Plant as WearingPlant

NOW = 1_700_000_000
TIMES = (NOW - 20, NOW - 10, NOW)
UP = Family("up", (), "")
# As a regex, the first would match the second.
ODD_JOB, OTHER_JOB = r"ns/a.b+c (1)|[x]\&y=7", "ns/aXbc 1"


@dataclass
class _Site(AppState):
    age_seconds: float = 0.0


def scrape(report, time, **state):
    site = _Site(replace(report, unix_offset=time - report.snapshot.now), url="https://raild.example", **state)
    lines = b"".join(metrics.text(site.report, site)).decode().split("\n")
    cells = (line.rpartition(" ") for line in lines if line[:1] not in ("#", ""))
    return [(UP, (), 1), *((*_series(series), float(value)) for series, _, value in cells), *metrics.of_daemon(site)]


@functools.cache
def _series(text):
    ((sample,),) = (family.samples for family in text_string_to_metric_families(f"{text} 0"))
    return Family(sample.name, tuple(sample.labels), ""), tuple(sample.labels.values())


def _scrapes(watcher, **state):
    return [scrape(watcher.run(1).report, time, **state) for time in TIMES]


def struck(name, shape, shards=1):
    """Run until the scenario's finding is open."""
    stage = Stage(name, shape, 10)
    for job in stage.cluster.jobs if name == "qp-skew" else ():
        # The skew shows only under a job that does little but communicate.
        job.compute_seconds = 0.03 * job.communication_seconds
    watcher = Watcher(stage.cluster, loss=0, shards=shards).run(15 if name.startswith("job-") else 3)
    stage.strike()
    for _ in range(90):
        if stage.scenario.kind in (None, *(f.kind for report in watcher.run(1).reports for f in report.findings)):
            return watcher
    raise AssertionError(f"{name} was not found")


def _simulated():
    by_kind = {scenario.kind: name for name, scenario in reversed(SCENARIOS.items()) if scenario.kind}
    for name in by_kind.values():
        gpus = {"leaf-down": 8, "wrong-unit": 4}.get(name, 2)
        yield name, _scrapes(struck(name, Shape(gpus=gpus)))
    yield "job-slowed", _scrapes(struck("job-slowed", Shape(gpus=2)))
    for layout in LAYOUTS[1:]:
        yield layout, _scrapes(struck("leaf-down", Shape(layout, gpus=4)))
    stage = Stage("leak-missing", SHAPE, 10)
    stage.strike()
    yield "virtual-rails", _scrapes(RouteWatcher(stage.cluster).run(4))
    bonded = _scrapes(struck("leaf-down", Shape(gpus=4, bonded=True)))
    yield from (("bonded", bonded), ("twin", bonded))


def _daemons():
    watcher = struck("healthy", Shape(gpus=2))
    healthy = _scrapes(watcher)
    yield "healthy", healthy
    # These clusters have the devices and jobs of the unnamed one, and each has its scene's name.
    yield "well", [scrape(watcher.report, time, cluster="well") for time in TIMES]
    yield "vanished", [scrape(watcher.report, TIMES[0], cluster="vanished"), [], []]
    yield "down", [scrape(watcher.report, TIMES[0], cluster="down"), [(UP, (), 0)], [(UP, (), 0)]]
    yield "stale", [scrape(watcher.report, NOW - 300, age_seconds=t - NOW + 300, cluster="stale") for t in TIMES]
    yield "starting", [scrape(replace(watcher.report, ready=False), time) for time in TIMES]
    yield (
        "failing",
        _scrapes(
            watcher,
            cluster="failing",
            reload_ok=False,
            state_ok=False,
            cables=Cables(CableLog(), None, {"judging": "it failed"}),
        ),
    )
    down = Roll(problem="it gave no answer").describe("nodes[0].slurm", [])
    yield "no-inventory", _scrapes(watcher, inventories=[down], cluster="no-inventory")
    tripped = SimpleNamespace(ledgers={SLURM: Versioned(Ledger(tripped="too many"), "1")}, problems={})
    yield "breaker", _scrapes(watcher, drains=tripped, cluster="breaker")
    yield "gone", [healthy[0], [(UP, (), 0)], [(UP, (), 0)]]
    yield "gone-in-a-fault", [_scrapes(struck("leaf-down", Shape(gpus=2)))[0], [(UP, (), 0)], [(UP, (), 0)]]
    lost = [{"leaf_down": 1000 + 8 * n, "link_errors": 2 * n, "counters": 0} for n in range(3)]
    costly = [replace(watcher.report, gpu_seconds=100 * n, lost_gpu_seconds=own) for n, own in enumerate(lost)]
    yield "costly", [scrape(report, time) for report, time in zip(costly, TIMES, strict=True)]
    yield "no-targets", _scrapes(Rig(polled=()), cluster="no-targets")


def _shards():
    """Units leaf01 and leaf03 are in shards 0 and 1. One fabric has them all, one lacks a shard, one is muddled."""
    watcher = struck("leaf-down", Shape(gpus=2), shards=2)
    rounds = [watcher.run(1).reports for _ in TIMES]

    def scrapes(shard, cluster):
        return [scrape(reports[shard], time, cluster=cluster) for reports, time in zip(rounds, TIMES, strict=True)]

    yield from ((f"shard-{n}{twin}", scrapes(n, "sharded")) for n in (0, 1) for twin in "ab")
    yield "shard-1c", [scrapes(1, "sharded")[0], [(UP, (), 0)], [(UP, (), 0)]]
    yield "unsharded", _scrapes(struck("leaf-down", Shape(gpus=2)), cluster="unsharded")
    yield "lone-shard", scrapes(0, "lacking")
    yield "muddled-0", scrapes(0, "muddled")
    yield (
        "muddled-1",
        [[(f, labels, n + (f.name == SHARD_DEVICES.name)) for f, labels, n in s] for s in scrapes(1, "muddled")],
    )


def _pair():
    """A leaf dies in a window that only one of the two instances was given."""
    for twin in "ab":
        rig = Rig(gpus=2).run(2)
        if twin == "a":
            start = EPOCH + rig.now
            rig.engine.apply(Order(rig.now, start, Window("m-1", "leaf1", "work", "ada", start, start + 3600)))
        rig.off.add("leaf1")
        yield f"pair-{twin}", _scrapes(rig.run(3), cluster="pair")


def _rigged():
    """Counters and jobs that the simulator lacks."""
    rig = Rig(nodes=2, gpus=2, dual="functions")
    wire = rig.wire("gpu1", 0)
    ends = {Scope.NIC: nic("gpu1", wire.name), Scope.NIC_PORT: wire, Scope.SWITCH_PORT: rig.peer[wire]}
    rig.rates = {(ends[s], signal): 1 for signal in signals.CATALOGUE if signal.counter for s in signal.scopes}
    rig.jobs = (Job(ODD_JOB, (Allocation("gpu1"),)), Job(OTHER_JOB, (Allocation("gpu2"),)))
    rig.poll_seconds, rig.part_seconds = 0.25, {"sysfs": 0.1}
    yield "every-counter", _scrapes(rig.run(2))

    rig = Rig(gpus=2)
    rig.jobs = (replace(rig.jobs[0], ordered=False),)
    yield "unordered", _scrapes(rig.run(2))
    rig.off.add("leaf2")
    yield "unordered-leaf-down", _scrapes(rig.run(4))

    rig = Rig(nodes=2, gpus=1, per_spine=1)
    rig.gauges[rig.toward("leaf1", "spine")[0], signals.BGP_UP] = 0
    yield "bgp-down", _scrapes(rig.run(6))

    yield "nvlink-degraded", _scrapes(rack_with_a_fault())

    worn = WearingPlant().hours(1)
    worn.dim(worn.nic, 8, [2])
    yield "failing-cable", [scrape(worn.steps(3).report, time, cables=worn.state.cables) for time in TIMES]

    rig = Rig(gpus=2).run(2)
    rig.silent |= {"gpu1", "leaf2", "slurm"}
    yield "unseen", _scrapes(rig.run(4))

    rig = Rig(gpus=2)
    rig.declared = {"plan": (PlannedCable(PlannedEnd("leaf1", "swp5"), PlannedEnd("spine2", "swp9")),)}
    rig.configure()
    yield "off-plan", _scrapes(rig.run(6))

    yield "wrong-slot", _scrapes(Refitted(gpu2=wrong_slot).run(6))


def _cables():
    """A NIC's laser is fading, and a spine counts errors on an uplink. One port gives only its own averages."""
    plant = wearing.Plant()
    uplink = plant.toward("leaf1", "spine")[0]
    plant.errors = {(plant.peer[uplink], "symbol_errors"): 9, (plant.port, "raw_errors"): 1000, (plant.port, 2): 5}
    plant.dim(plant.nic, 3, field="transmit_dbm")
    plant.dim(plant.port, 3)
    plant.steps(4)
    ends, state = plant.record.ends, {"cables": plant.state.cables}
    ends[0].phy = Phy(raw_ber=1e-9, effective_ber=0.0, symbol_ber=0.0, recoveries=0)
    ends[0].pcie_errors, ends[0].pcie_time = PcieErrors(3, 0, 0), ends[0].phy_time
    # The times of the records must move with that of the scene.
    for end in (end for record in plant.log.places.records.values() for end in record.ends):
        for name in ("module_time", "phy_time", "pcie_time", "counted"):
            setattr(end, name, getattr(end, name) + NOW - plant.report.unix_time)
    yield "cables", [scrape(plant.report, time, **state) for time in TIMES]


def _infiniband():
    plant = Plant()
    watch = Watch(plant)
    subnet = Target("ib0", "infiniband", "subnet")
    watch.engine.apply(Configured(Declarations(subnets=(Subnet("ib0"),)), (subnet, JOBS), 10))
    watch.engine.apply(Polled(JobList(JOBS, (Job("7", tuple(map(Allocation, plant.units[0]))),), 0, frozenset())))
    watch.rates = {(("leaf1", 1), signal): 1000 for signal in (signals.TRANSMIT_WAIT, signals.RECEIVE_BYTES)}
    yield "infiniband", _scrapes(watch.run(2))

    plant = Plant(units=3, nodes=8)
    plant.remove("leaf8")
    plant.anonymise(plant.port("gpu1", 2))
    plant.exchange(plant.port("gpu2", 0), plant.port("gpu3", 0))
    for leaf in plant.leaves[2]:
        plant.cables = {near: far for near, far in plant.cables.items() if near not in plant.uplinks(leaf)[::2]}
    yield "miscabled", _scrapes(Watch(plant).run(6))


def scenes():
    """The name of an instance, and its samples at each of TIMES."""
    for group in (_simulated, _daemons, _shards, _pair, _rigged, _cables, _infiniband):
        yield from group()
