"""What a shard takes, reads, reports and exports."""

import itertools
import shutil
from dataclasses import replace
from unittest.mock import Mock

import pytest

from benchmarks import trials
from benchmarks.watcher import Watcher
from raild.api import documents, place
from raild.api.state import AppState
from raild.collect import file_budget
from raild.config.main import load
from raild.detect.rules import reachability
from raild.engine.engine import Engine
from raild.model import signals
from raild.model.errors import ConfigError
from raild.model.events import Failed, Order
from raild.model.job import Allocation, Job
from raild.model.maintenance import Window
from raild.model.observation import switch_port
from raild.model.shard import Shard
from raild.serve import metrics
from raild.sim.hardware import LAYOUTS, Shape
from raild.sim.servers import Servers
from raild.sim.staging import Stage
from raild.topology.shards import divide, owner
from tests.lab.daemon import samples
from tests.lab.scenes import struck
from tests.rig import EPOCH, Rig
from tests.watching import until, watching

# With these, the first unit and the second are in different shards, whatever their size.
COUNT = 4
EVERYWHERE = ("raild_target_", "raild_shard", "raild_fabric_devices", "raild_job_", "raild_maintenance_windows")


def series(report):
    lines = b"".join(metrics.text(report, AppState(report))).decode().splitlines()
    return [line for line in lines if not line.startswith(("#", *EVERYWHERE))]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_series_is_exported_by_exactly_one_shard(layout):
    whole, sharded = (struck("healthy", Shape(layout, gpus=2), shards).run(4) for shards in (1, COUNT))
    parts = [[line.rpartition(" ")[0] for line in series(report)] for report in sharded.reports]
    assert sorted(name for part in parts for name in part) == sorted(
        line.rpartition(" ")[0] for line in series(whole.report)
    )
    assert sum(any("raild_nic_up" in name for name in part) for part in parts) == 2


def test_one_more_shard_moves_devices_only_to_itself():
    moves = {(owner(f"leaf{n}", 3), owner(f"leaf{n}", 4)) for n in range(200)}
    assert moves == {(n, to) for n in range(3) for to in (n, 3)}


def test_a_name_that_was_only_remembered_does_not_decide_the_shard():
    rig = Rig(units=2, gpus=2).run(2)
    saved = rig.engine.saved()
    names = {leaf: f"old-{unit}" for leaf, unit in saved.memory.unit_names.items()}
    before = rig.fabric
    rig.start(replace(saved, memory=replace(saved.memory, unit_names=names)))
    after = rig.evaluate().fabric
    shares = [
        [divide(fabric, Shard(n, 8), declared).devices for n in range(8)]
        for fabric, declared in ((before, ()), (after, ()), (after, names.values()))
    ]
    assert shares[0] == shares[1] != shares[2]


@pytest.mark.parametrize(
    ("scenario", "partial"), [("leaf-down", False), ("link-down", False), ("cable-swap", False), ("spine-down", True)]
)
def test_fault_is_reported_as_by_one_daemon(scenario, partial):
    whole, sharded = (struck(scenario, Shape(gpus=2), shards).run(2) for shards in (1, COUNT))
    (expected,) = whole.report.findings
    found = [f for report in sharded.reports for f in report.findings]
    assert {(f.id, f.severity, f.where, f.impact, f.summary, f.partial) for f in found} == {
        (expected.id, expected.severity, expected.where, expected.impact, expected.summary, partial)
    }
    assert len(found) == 1 + partial and found[0].action.startswith("Partial: shard 0 of 4") == partial


def test_another_shards_dead_leaf_explains_a_stall_and_is_not_reported():
    watcher = struck("leaf-down", Shape(gpus=2), COUNT).run(40)
    assert [finding.kind for finding in watcher.ever.values()] == ["leaf_down"]
    assert [[(f.kind, f.partial) for f in r.elsewhere] for r in watcher.reports] == [[]] + [[("leaf_down", True)]] * 3


@pytest.mark.parametrize(
    ("silent", "polled"), [(("spine1", "spine2"), ""), (("gpu002", "gpu006"), "gpu")], ids=["spines", "two nodes"]
)
def test_few_silent_devices_do_not_blind_a_shard(silent, polled):
    cluster = Stage("healthy", Shape(gpus=2), 10).cluster
    for name in silent:
        (cluster.switches | cluster.nodes)[name].managed = False
    watcher = Watcher(cluster, loss=0, shards=COUNT, polled=lambda device: device.name.startswith(polled)).run(8)
    assert sorted((f.kind, f.summary.split()[0]) for f in watcher.ever.values()) == [
        ("target_unreachable", name) for name in silent
    ]


def as_shard(rig, number, count):
    rig.engine = Engine(None, Shard(number, count))
    rig.configure()
    return rig.run(3)


UNIT = frozenset({"gpu1", "gpu2", "gpu3", "gpu4"})


@pytest.fixture
def rig(monkeypatch):
    """Return the shard that has the first unit, which is idle. A job runs on the other, and reboots are quick."""
    monkeypatch.setattr(reachability, "REBOOT_INTERVALS", 10)
    rig = Rig(units=2, gpus=1, polled="gpu")
    rig.jobs = (Job("42", (Allocation("gpu5"), Allocation("gpu6"))),)
    assert as_shard(rig, 1, 2).report.snapshot.share.devices == {*UNIT, "leaf1"}
    return rig


def test_shard_of_nodes_does_not_page_while_they_reboot(rig):
    rig.off |= UNIT
    assert rig.run(8).kinds == ["target_unreachable"] * 4
    rig.off.clear()
    assert (rig.run(6).kinds, rig.kinds_ever) == ([], ["target_unreachable"] * 4)


@pytest.mark.parametrize(
    ("change", "intervals", "jobs"),
    [
        (lambda rig: None, 12, set()),
        (lambda rig: setattr(rig, "jobs", (*rig.jobs, Job("43", (Allocation("gpu2"),)))), 4, {"43"}),
        (lambda rig: rig.silent.add("slurm"), 4, set()),
    ],
    ids=["for longer than a reboot", "under a job", "with the scheduler"],
)
def test_shard_that_has_lost_its_nodes_pages(rig, change, intervals, jobs):
    rig.silent |= UNIT
    change(rig)
    found = rig.run(intervals).finding
    assert (found.kind, found.severity, found.impact.job_ids) == ("monitor_blind", "critical", jobs)
    # The end of the job shows nothing of the nodes.
    rig.jobs = ()
    assert rig.run(3).finding.id == found.id


@pytest.mark.parametrize(("drained", "intervals"), [(frozenset(), 3), (UNIT, 13)], ids=["rebooted", "drained for long"])
@pytest.mark.parametrize("busy", [False, True])
@pytest.mark.parametrize("answers", [True, False])
def test_scheduler_may_hear_of_a_reboots_end_before_the_shard(rig, monkeypatch, drained, intervals, busy, answers):
    """A node that has failed is polled only once in three intervals."""
    monkeypatch.setattr(reachability, "LOGIN_INTERVALS", 6)
    rig.drained = drained
    rig.off |= UNIT
    rig.run(intervals)
    rig.drained -= {"gpu2"}
    rig.jobs += (Job("43", (Allocation("gpu2"),), started=EPOCH + rig.now),) if busy else ()
    assert "monitor_blind" not in rig.run(4).kinds_ever
    rig.off -= UNIT if answers else set()
    assert ("monitor_blind" in rig.run(4 if busy else 8).kinds_ever) != answers


@pytest.mark.parametrize(
    ("drained", "window", "pages"),
    [(UNIT, None, False), ({"gpu4"}, "gpu[1-3]", False), ({"gpu4"}, "gpu[1-2]", True)],
)
def test_long_work_on_all_nodes_of_a_shard_does_not_page(rig, drained, window, pages):
    rig.drained, start = frozenset(drained), EPOCH + rig.now
    if window:
        rig.engine.apply(Order(rig.now, start, open_window=Window("m-1", window, "work", "ada", start, start + 3600)))
    rig.off |= UNIT
    assert any(found.severity == "critical" for found in rig.run(13).ever.values()) == pages


@pytest.mark.parametrize("cores", [0, 2])
@pytest.mark.parametrize(("state", "kind"), [("off", "spine_down"), ("silent", "target_unreachable")])
def test_lost_spine_is_reported_only_by_shards_with_a_leaf_under_it(cores, state, kind):
    """Of three shards, shard 1 has the one unit, and shard 2 has the spine."""
    found = {}
    for number in (1, 2):
        rig = Rig(gpus=2)
        for core, spine in itertools.product(range(cores), ("spine1", "spine2")):
            rig.connect(rig.new_port(spine), rig.new_port(f"core{core + 1}"))
        rig.polled = list(rig.ports)
        share = as_shard(rig, number, 3).report.snapshot.share
        assert (bool(share.units), "spine1" in share) == (number == 1, number == 2)
        getattr(rig, state).add("spine1")
        rig.run(6)
        getattr(rig, state).clear()
        found[number] = rig.run(3).kinds_ever
    assert found == {1: [kind], 2: []}


def test_shard_with_no_unit_says_nothing_of_many_dead_spines():
    rig = as_shard(Rig(gpus=2, spines=5, per_spine=1), 2, 3)
    rig.off |= {f"spine{n + 1}" for n in range(5)}
    assert (rig.run(6).kinds_ever, len(rig.report.elsewhere)) == ([], 5)


def test_silent_spine_is_reported_where_no_shard_reads_a_leaf():
    rig = as_shard(Rig(gpus=2, polled=("gpu", "spine")), 2, 3)
    rig.off.add("spine1")
    assert rig.run(6).kinds == ["target_unreachable"]


@pytest.mark.parametrize("cause", [{}, {"unpolled": True}, {"no_worker": True}, {"hidden": True}], ids=str)
def test_target_that_is_not_polled_shows_as_the_rules_expect(cause):
    rig = Rig(gpus=1).run(2)
    rig.engine.apply(Failed(rig.target("leaf1"), rig.now, "not polled", pending=True, **cause))
    text = b"".join(metrics.text(rig.evaluate().report, AppState(rig.report))).decode()
    names = ("raild_target_poll_failures_total", "raild_target_up")
    assert [len(samples(text, name, target="leaf1")) for name in names] == [1, 0]


def test_only_what_a_window_mutes_is_told_to_a_twin():
    rig = Rig(gpus=2).run(2)
    start = EPOCH + rig.now
    rig.engine.apply(Order(rig.now, start, open_window=Window("m-1", "leaf1", "work", "ada", start, start + 3600)))
    rig.off.add("leaf1")
    rig.shut.add(rig.toward("leaf2", "spine")[0])
    state = AppState(rig.run(5).report, cluster="east")
    text, muted = (
        b"".join(metrics.text(rig.report, state)).decode(),
        {f.kind: f for f in rig.report.findings if f.muted},
    )
    assert (muted.keys(), samples(text, "raild_maintenance_windows")[0].value) == ({"leaf_down", "link_down"}, 1)
    assert [sample.labels for sample in samples(text, "raild_finding_in_maintenance")] == [
        {"id": muted["leaf_down"].id, "cluster": "east", "shard": "0"}
    ]


def test_shard_that_knows_no_unit_keeps_its_findings_through_a_restart():
    stage = Stage("monitor-blind", Shape(gpus=2), 10)
    stage.strike()
    watcher, open_then = Watcher(stage.cluster, loss=0, shards=2).run(6), set()
    watcher.listeners.append(lambda report: open_then.add(tuple((f.kind, f.since) for f in report.findings)))
    since = watcher.report.findings[0].since
    watcher.restart().run(8)
    assert watcher.report.ready and open_then == {(("monitor_blind", since),)}


def test_targets_that_are_not_polled_do_not_hide_blindness():
    rig = Rig(gpus=2).run(2)
    for name in ("gpu1", "leaf1"):
        rig.polled.remove(name)
        rig.engine.apply(Failed(rig.target(name), rig.now, "too few files", pending=True, unpolled=True))
    rig.silent |= set(rig.polled)
    assert rig.run(5).kinds == ["monitor_blind", "target_unreachable"]


def test_damaged_frames_that_cross_into_another_shard_blame_no_other_link():
    result = trials.fault_trial(trials.FAULTS.index("link-errors") + 2 * len(trials.FAULTS), gpus=4, shards=COUNT)
    assert ([outcome.placed for outcome in result.outcomes], result.false) == ([True], [])


def test_finding_leaves_with_its_unit_when_the_shards_change():
    watcher = struck("link-down", Shape(gpus=2))
    sharded = Watcher(watcher.cluster, loss=0, shards=COUNT).start(*[watcher.engine.saved()] * COUNT).run(4)
    assert [[f.kind for f in (*r.findings, *r.elsewhere)] for r in sharded.reports] == [["link_down"], [], [], []]


def test_shard_is_not_ready_until_it_has_polled_its_share():
    rig = Rig(units=2, gpus=2)
    rig.engine = Engine(None, Shard(1, 2))
    rig.configure()
    while not rig.run(1 / 8).report.ready:
        pass
    assert rig.report.snapshot.share.devices <= rig.report.snapshot.readings.fresh.keys() >= {"gpu1", "leaf1"}


def test_shard_with_no_device_does_not_blame_the_configuration():
    cluster = Stage("healthy", Shape(gpus=2), 10).cluster
    report = Watcher(cluster, loss=0, shards=COUNT, polled=lambda device: device.hcas).run(4).reports[-1]
    assert documents.blind_spots(report) == ["this is partial: shard 3 of 4 has the whole map, but watches no unit"]


def test_placement_keeps_to_the_shard():
    watcher = struck("healthy", Shape(gpus=2), COUNT).run(2)
    assert [name for name, why in place._pool(watcher.report).out.items() if why == "in another shard"] == [
        f"gpu00{n}" for n in range(5, 9)
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [("{index: 2, count: 2}", "at most 1"), ("{index: 0}", "count: is missing"), ("{index: 0, count: 0}", "count")],
)
def test_wrong_shard_is_refused(tmp_path, text, message):
    (tmp_path / "raild.yml").write_text(f"shard: {text}\n")
    with pytest.raises(ConfigError, match=message):
        load(tmp_path / "raild.yml")


async def test_devices_of_other_shards_hold_no_open_files(tmp_path, monkeypatch):
    """There is room for 9 of the 14 devices, and this shard polls 8."""
    monkeypatch.setattr(file_budget, "resource", Mock(getrlimit=lambda _: (18, 18)))
    servers = Servers(Stage("healthy", Shape(gpus=2), 1.0).cluster, tmp_path, ["snmp"])
    async with servers.running():
        settings = servers.targets | {"interval": 1, "shard": {"index": 0, "count": 2}}
        async with watching(tmp_path, settings, wait=False) as daemon:
            report = await until(daemon, lambda r: r.ready and all(s.up for s in r.snapshot.targets.values()), 30)
            assert (len(report.snapshot.readings.fresh), len(report.snapshot.fabric.gpu_nodes)) == (8, 8)


@pytest.mark.parametrize("protocol", ["snmp", "gnmi", "eapi", "nvue"])
async def test_only_link_state_is_read_of_another_shards_spine_and_nothing_of_its_leaves(tmp_path, protocol):
    stage, served = Stage("leaf-down", Shape(gpus=2), 1.0), tmp_path / "served"
    served.mkdir()
    servers = Servers(stage.cluster, served, [protocol])
    async with servers.running():
        settings = servers.targets | {"interval": 1, "shard": {"index": 0, "count": 2}}
        async with watching(shutil.copytree(served, tmp_path / "shard"), settings) as daemon:

            def has(report, switch, signal):
                return report.snapshot.readings.value(switch_port(switch, "swp1"), signal) is not None

            report = await until(daemon, lambda r: r.ready and all(s.up for s in r.snapshot.targets.values()))
            assert set(report.snapshot.readings.fresh) == {"leaf01", "leaf02", "spine1", "spine2"} | {
                f"gpu00{n}" for n in "1234"
            }
            assert (len(report.snapshot.fabric.leaves), len(report.snapshot.fabric.gpu_nodes)) == (4, 8)
            report = await until(daemon, lambda report: has(report, "leaf01", signals.ECN_MARKED))
            wanted = (signals.UP, signals.SPEED, signals.ECN_MARKED)
            assert [has(report, "spine1", signal) for signal in wanted] == [True, True, False]
            servers.catch_up()
            stage.strike()
            await until(daemon, lambda report: [f.kind for f in report.findings] == ["leaf_down"])
