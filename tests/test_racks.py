"""Racks come from the plan, appear in findings, and are named when they go dark."""

from dataclasses import replace

import pytest

from benchmarks.watcher import Watcher
from raild.api import locate
from raild.detect.evidence import recovery
from raild.formats import fabric_document, finding_document
from raild.formats.tables import cabling_table, plan
from raild.model.errors import FormatError
from raild.model.events import Order
from raild.model.finding import Action, Remedy
from raild.model.history import Episode
from raild.model.maintenance import Window
from raild.model.racks import Mount
from raild.sim import racks
from raild.sim.hardware import Shape
from raild.sim.staging import Stage
from raild.triage import remedy
from tests.rig import EPOCH
from tests.test_outages import NODES, SOURCES, SWITCHES, small, stop, talk

HEADER = "node,hca,gpu_index,switch,node_rack,node_position,Switch Rack,switch_position\n"


def racked(layout="rail", polled=NODES + SWITCHES, **contents):
    rig = small(layout, polled=polled, spines=2, per_spine=2 if layout == "rail" else 3)
    rig.declared["mounts"] = tuple(
        Mount(name.upper(), rack, 1.5 + n) for rack, names in contents.items() for n, name in enumerate(names.split())
    )
    rig.configure()
    return talk(rig).run(3)


def pages(rig):
    return [f for f in rig.report.findings if f.severity == "critical"]


def watch(rig, intervals):
    """Return the id of each finding that was critical at any evaluation."""
    return {f.id for _ in range(4 * intervals) for f in pages(rig.run(0.25))}


DARK = {
    "two nodes": ("rail", "gpu1 gpu2", "gpu1 gpu2", "node_down", "rack A is dark"),
    "nodes under a live leaf": (
        "rail",
        "gpu1 gpu2 leaf1",
        "gpu1 gpu2",
        "node_down",
        "every GPU node of rack A is down",
    ),
    "leaves of two units": ("rail", "leaf1 leaf3", "leaf1 leaf3", "leaf_down", "rack A is dark"),
    "a unit's leaves": ("rail", "leaf1 leaf2 spine1", "leaf1 leaf2 spine1", "leaf_down", "rack A is dark"),
    "leaves over live nodes": (
        "rail",
        "leaf1 leaf3 gpu1",
        "leaf1 leaf3",
        "leaf_down",
        "every switch of rack A is down",
    ),
    "a leaf and a node": ("rail", "leaf1 gpu4", "leaf1 gpu4", "leaf_down", "rack A is dark"),
    "top of rack": ("top_of_rack", "leaf1 gpu1 gpu2 gpu3", "leaf1 gpu1 gpu2 gpu3", "leaf_down", "rack A is dark"),
    "and a node elsewhere": (
        "rail",
        "gpu1 gpu2",
        "gpu1 gpu2 gpu4",
        "node_down",
        "rack A is dark, and other devices are down too",
    ),
}


@pytest.mark.parametrize(("layout", "held", "off", "kind", "summary"), DARK.values(), ids=DARK)
def test_rack_that_goes_dark_is_one_page_that_names_it(layout, held, off, kind, summary):
    rig = stop(racked(layout, A=held, B="gpu5 gpu6"), off=off.split())
    ids = watch(rig, 5)
    (page,) = pages(rig)
    assert (ids, page.kind, page.summary, page.impact.job_ids) == ({page.id}, kind, summary, {"42"})
    assert (page.where.rack, page.remedy) == ("A", Remedy(Action.CHECK_POWER, "A"))
    assert all(f.caused_by == page.id for f in rig.report.findings if f is not page and f.kind.endswith("_down"))


def test_page_of_a_rack_outlasts_a_restart_and_ends_with_no_other():
    rig = stop(racked(A="leaf1 gpu4"), off={"leaf1", "gpu4"}).run(6)
    (page,) = pages(rig)
    assert [(f.id, f.summary) for f in pages(rig.restart())] == [(page.id, page.summary)]
    assert (watch(rig, 3) | watch(stop(rig, timeouts=False), 8), pages(rig)) == ({page.id}, [])


@pytest.mark.parametrize("polled", SOURCES.values(), ids=SOURCES)
def test_one_page_names_every_dark_rack_from_either_end_of_the_links(polled):
    rig = stop(racked(polled=polled, A="gpu1 gpu2", B="gpu4 gpu5"), off={"gpu1", "gpu2", "gpu4", "gpu5"}).run(6)
    (page,) = pages(rig)
    assert (page.summary, page.where.rack) == ("racks A and B are dark", None)
    assert finding_document.dump(page)["dark_racks"] == ["A", "B"]


def test_page_of_a_rack_has_the_ranks_of_all_its_leaves_and_lasts_until_the_last_is_back(monkeypatch):
    monkeypatch.setattr(recovery, "PATIENCE_INTERVALS", 8)
    rig = stop(racked(A="leaf1 leaf3"), off={"leaf1", "leaf3"}).run(5)
    (page,) = pages(rig)
    assert (page.impact.jobs[0].ranks, page.action.endswith("exclude gpu[1-6].")) == ((0, 2, 4, 6, 8, 10), True)
    episodes = [entry for entry in rig.engine.history() if isinstance(entry, Episode)]
    assert remedy.steps(episodes) == "Check the power of rack A: the feeds, the breakers and the PDUs."
    assert watch(stop(rig, off=rig.off - {page.where.switch}), 7) == {page.id}
    assert pages(rig)[0].summary == "rack A went dark, and is not all back"
    # A leaf that stays down long after the rest has a fault of its own.
    (own,) = pages(rig.run(5))
    assert ({own.where.switch}, own.reason, own.dark_racks) == (rig.off, "dead", ())


def lose_management(rig):
    rig.silent = {"gpu1", "gpu2", "gpu3", "leaf1"}


def lose_leaf_long_after_management(rig):
    rig.silent = {"gpu1", "gpu2", "gpu3"}
    stop(rig.run(14), off={"leaf1"})


THIN = {
    "alone in its rack": ("rail", "gpu1", lambda rig: stop(rig, off={"gpu1"}), 1),
    "one of two": ("rail", "gpu1 gpu2", lambda rig: stop(rig, off={"gpu1"}), 1),
    "one after the other": (
        "rail",
        "gpu1 gpu2",
        lambda r: stop(stop(r, off={"gpu1"}).run(14), off={"gpu1", "gpu2"}),
        2,
    ),
    "nodes that answer": ("rail", "gpu1 gpu2", lambda rig: stop(rig, cut=rig.ports["gpu1"] + rig.ports["gpu2"]), 1),
    "leaves that answer": ("rail", "leaf1 leaf3", lambda r: stop(r, cut=r.ports["leaf1"] + r.ports["leaf3"]), 2),
    "only its leaf": ("top_of_rack", "leaf1 gpu1 gpu2 gpu3", lambda rig: stop(rig, off={"leaf1"}), 1),
    "management": ("top_of_rack", "leaf1 gpu1 gpu2 gpu3", lose_management, 0),
    "management, then the leaf": ("top_of_rack", "leaf1 gpu1 gpu2 gpu3", lose_leaf_long_after_management, 1),
}


@pytest.mark.parametrize(("layout", "held", "strike", "paging"), THIN.values(), ids=THIN)
def test_thin_evidence_names_no_rack_and_hides_no_page(layout, held, strike, paging):
    rig = racked(layout, A=held)
    strike(rig)
    assert (len(pages(rig.run(6))), [f.summary for f in rig.ever.values() if f.dark_racks]) == (paging, [])


def test_idle_rack_that_reboots_is_not_dark():
    rig = racked(A="gpu1 gpu2 gpu3")
    rig.jobs = ()
    stop(stop(rig, timeouts=False).run(2), off={"gpu1", "gpu2", "gpu3"}, timeouts=False).run(6)
    assert (rig.finding.severity, rig.finding.dark_racks) == ("info", ())


@pytest.mark.parametrize("leaf", ["leaf1", "leaf3"])
def test_work_on_one_leaf_does_not_excuse_its_rack(leaf):
    rig = racked(A="leaf1 leaf3")
    window = Window(id="w", target=leaf, reason="", user="", start=EPOCH, end=EPOCH + 9999)
    rig.engine.apply(Order(rig.now, EPOCH + rig.now, open_window=window))
    (page,) = pages(stop(rig, off={"leaf1", "leaf3"}).run(5))
    assert (page.where.rack, page.where.switch != leaf) == ("A", True)


@pytest.mark.parametrize(
    ("name", "layout"), [("rack-dark", "rail"), ("leaf-rack-dark", "rail_only"), ("leaf-rack-dark", "dual_leaf")]
)
def test_simulated_rack_is_named_from_the_plan(name, layout):
    stage = Stage(name, Shape(layout, gpus=2), 10)
    watcher, planned = Watcher(stage.cluster), plan.parse(racks.plan(stage.cluster).encode())
    watcher.declared = {"plan": planned}
    assert watcher.start().run(6).report.findings == ()
    (place,) = stage.strike().places
    assert [(f.kind, f.where.rack) for f in pages(watcher.run(8))] == [(stage.scenario.kind, place["rack"])]


def test_link_has_the_mounts_of_both_ends_wherever_it_is_shown():
    rig = racked(A="gpu2 gpu1", B="leaf1")
    stop(rig, cut=rig.ports["gpu1"][:1]).run(5)
    both = [{"device": "gpu1", "rack": "A", "position": 2.5}, {"device": "leaf1", "rack": "B", "position": 1.5}]
    assert finding_document.dump(rig.finding)["mounts"] == locate.by_name(rig.report, "leaf1:swp1")[0]["mounts"] == both
    assert fabric_document.load(fabric_document.dump(rig.fabric, lambda _: True)).mounts == rig.fabric.mounts
    exported = cabling_table.parse(cabling_table.write(rig.fabric).encode())
    assert replace(rig.fabric, mounts={}).with_mounts(m for r in exported for m in r.mounts).mounts == rig.fabric.mounts


def test_one_row_of_a_table_is_enough_for_a_rack():
    cables = plan.parse(f"{HEADER}n1,a,0,s1,,,b2,\nN1,b,1,s1,A 1,U10.5,B2,42\nn1,b,2,s1,,,,\n".encode())
    assert {cable.mounts for cable in cables} == {(Mount("n1", "A 1", 10.5), Mount("s1", "b2", 42))}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("n1,a,0,s1,A,1,,\nn1,b,1,s2,B,1,,", "line 3: the rack of n1 is B, but A at line 2"),
        ("n1,a,0,s1,A,top,,", "line 2: node_position is 'top'"),
        ("n1,a,0,s1,,,,4", "line 2: s1 has a position but no rack"),
    ],
)
def test_table_that_misplaces_a_device_is_refused(rows, message):
    with pytest.raises(FormatError, match=message):
        plan.parse((HEADER + rows).encode())
