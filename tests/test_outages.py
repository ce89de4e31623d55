"""Whatever cuts a running job is one page, from soon after it begins until the job's links are back."""

import pytest

from raild.detect.evidence import recovery
from raild.detect.rules import miscabling
from raild.detect.rules.node_down import SILENT, UNPOLLED
from raild.model import signals
from raild.model.events import Configured
from raild.model.inventory import CablingRow, Declarations
from raild.model.observation import nic
from tests.rig import Rig

NODES, SWITCHES = ("gpu",), ("leaf", "spine")
SOURCES = {"both": NODES + SWITCHES, "nodes": NODES, "switches": SWITCHES}
RACK = {"gpu1", "gpu2", "gpu3"}


def small(layout="rail", **options):
    return Rig(layout, **{"units": 2, "nodes": 3, "gpus": 2, "spines": 1, "per_spine": 3} | options)


def talk(rig, gigabits=100, timeouts=0.0):
    for end in (end for node in rig.nodes for end in rig.ports[node]):
        rig.send(end, gigabits if rig.up(end) else 0)
        rig.rates[nic(end.device, end.name), signals.ACK_TIMEOUTS] = timeouts
        rig.queue_pairs[end.device, end.name] = 8
    return rig


def working(layout="rail", **options):
    return talk(small(layout, **options)).run(3)


def stop(rig, off=(), cut=(), *, timeouts=True):
    rig.off, rig.cut = set(off), set(cut)
    return talk(rig, 0, 0.25 if timeouts else 0)


def pages(rig):
    return [(f.kind, f.impact.job_ids) for f in rig.report.findings if f.severity == "critical"]


def pages_ever(rig):
    return [f.kind for f in rig.ever.values() if f.severity == "critical"]


def wires(rig, nodes):
    return [end for node in sorted(nodes) for end in rig.ports[node]]


@pytest.mark.parametrize("polled", SOURCES.values(), ids=SOURCES)
def test_rack_that_loses_power_is_one_page_until_its_last_link_is_back(polled):
    rig = stop(working(polled=polled), off=RACK).run(6)
    page = rig.finding
    trait = UNPOLLED if polled == SWITCHES else SILENT
    assert (pages(rig), page.traits, page.impact.nodes) == ([("node_down", {"42"})], (trait,), tuple(sorted(RACK)))
    rig.jobs = ()
    stop(rig, cut=wires(rig, RACK)[1::2]).restart().run(7)
    assert (pages(rig), rig.finding.since) == ([("node_down", {"42"})], page.since)
    assert (stop(rig).run(2).kinds, pages_ever(rig)) == ([], ["node_down"])


def test_unit_whose_ports_go_dark_is_not_taken_for_one_that_is_off():
    rig = working()
    stop(rig, cut=wires(rig, RACK)).run(6)
    assert (pages(rig), rig.finding.traits) == ([("node_down", {"42"})], ())


def test_rack_and_a_node_elsewhere_are_two_pages_and_draining_the_rack_ends_its_own():
    rig = stop(working(), off=RACK | {"gpu5"}).run(6)
    assert pages(rig) == [("node_down", {"42"})] * 2
    rig.jobs, rig.drained = (), frozenset(RACK)
    assert [f.where.node for f in rig.run(1).report.findings if not f.muted] == ["gpu5"]


def test_unit_that_loses_power_with_its_leaves_is_one_page():
    rig = stop(working(), off=RACK | {"leaf1", "leaf2"}).run(6)
    assert pages(rig) == [("leaf_down", {"42"})]
    assert rig.report.leaf_up == {"leaf1": False, "leaf2": False, "leaf3": True, "leaf4": True}


def test_lost_ssh_under_a_job_that_goes_on_does_not_page():
    rig = working(polled=NODES)
    rig.silent = set(RACK)
    assert pages_ever(talk(rig, timeouts=0.25).run(7)) == []


def test_nodes_alone_find_a_dead_top_of_rack_leaf():
    rig = stop(working("top_of_rack", polled=NODES), off={"leaf1"}).run(5)
    assert (pages(rig), rig.finding.where.switch, rig.kinds_ever) == ([("leaf_down", {"42"})], "leaf1", ["leaf_down"])


@pytest.mark.parametrize("crashed", [False, True])
def test_nodes_alone_tell_lost_uplinks_from_a_rank_that_crashed(crashed):
    rig = stop(working("top_of_rack", gpus=1, polled=NODES))
    rig.queue_pairs["gpu2", rig.hca(0)] = 0 if crashed else 8
    assert pages(rig.run(5)) == ([] if crashed else [("leaf_isolated", {"42"})])
    assert pages(talk(rig).run(2)) == []


@pytest.mark.parametrize("stops", [False, True])
def test_leaf_with_no_witness_is_judged_by_its_job(stops):
    rig = working(units=1, spines=0, polled=SWITCHES)
    rig.silent = {"leaf2"}
    assert pages(talk(rig, 0 if stops else 100).run(7)) == ([("leaf_down", {"42"})] if stops else [])


def test_leaf_keeps_its_page_while_ports_come_back_and_then_hands_over_with_no_gap(monkeypatch):
    monkeypatch.setattr(recovery, "PATIENCE_INTERVALS", 10)
    rig = stop(working(nodes=2), off={"leaf2"}).run(2)
    stop(rig, cut=rig.toward("leaf2", "spine") + rig.toward("leaf2", "gpu")[:1]).run(8)
    assert (pages_ever(rig), rig.report.findings[0].summary) == (
        ["leaf_down"],
        "leaf2 is back, but some links are still down",
    )
    stop(rig, cut=rig.toward("leaf2", "gpu")[:1])
    assert all(pages(rig.run(0.5)) for _ in range(34))
    assert rig.kinds == ["link_down"]


def test_page_for_a_link_outlives_the_death_of_its_leaf():
    rig = working(units=1, nodes=2)
    stop(rig, cut=[rig.wire("gpu1", 1)]).run(4).off.add("leaf2")
    assert pages(rig.run(3)) == [("leaf_down", {"42"}), ("link_down", {"42"})]


def test_lost_poll_does_not_make_an_isolated_leaf_dead():
    rig = working(nodes=2, polled=SWITCHES)
    stop(rig, cut=rig.toward("leaf2", "spine")).run(4).silent.add("leaf2")
    assert pages_ever(rig.run(2)) == ["leaf_isolated"]


def test_job_that_another_fault_has_stopped_does_not_make_a_bond_member_page():
    rig = working(units=1, dual="bond", polled=SWITCHES)
    assert pages(stop(rig, off={"gpu1"}, cut=[rig.wire("gpu2", 0)]).run(7)) == [("node_down", {"42"})]


# What is dead before raild first starts, and the kind that pages.
AT_START = {
    "a link": (lambda rig: [rig.wire("gpu1", 1)], "nic_missing"),
    "a leaf": (lambda rig: rig.off.add("leaf2") or [], "leaf_missing"),
    "uplinks": (lambda rig: rig.toward("leaf2", "spine"), "uplink_missing"),
    "a node": (lambda rig: rig.ports["gpu1"], "node_down"),
}


@pytest.mark.parametrize("polled", [SOURCES["both"], SWITCHES], ids=["both", "switches"])
@pytest.mark.parametrize(("dead", "kind"), AT_START.values(), ids=AT_START)
def test_what_was_dead_at_the_first_start_pages_until_a_job_does_without_it(dead, kind, polled):
    rig = small(nodes=2, gpus=4, polled=polled)
    assert pages(stop(rig, cut=dead(rig), off=rig.off).run(12 if polled == SWITCHES else 6)) == [(kind, {"42"})]
    assert "critical" not in [finding.severity for finding in miscabling.findings(rig.report.snapshot)]
    assert pages(talk(rig).run(2.5)) == []


def test_nic_that_was_never_cabled_does_not_page_under_a_job_that_is_only_quiet():
    rig = small(units=1)
    assert (pages_ever(stop(rig, cut=[rig.wire("gpu1", 1)], timeouts=False).run(6)), rig.kinds) == ([], ["nic_missing"])


def test_link_that_only_the_table_has_stops_paging_once_a_job_does_without_it():
    rig = small(units=1)
    rig.declared["cabling"] = (CablingRow("gpu1", rig.hca(1), 1, "leaf2", "swp1"),)
    rig.configure()
    assert pages(stop(rig, cut=[rig.wire("gpu1", 1)]).run(9)) == [("link_down", {"42"})]
    assert (pages(talk(rig).run(2)), rig.kinds) == ([], ["link_down"])


@pytest.mark.parametrize("polled", SOURCES.values(), ids=SOURCES)
def test_job_that_is_dropped_before_the_finding_opens_was_cut(polled):
    rig = working(polled=polled)
    stop(rig, off={"gpu1"}).run(0.75).jobs = ()
    assert pages(rig.run(5)) == [("node_down", {"42"})]


@pytest.mark.parametrize("polled", SOURCES.values(), ids=SOURCES)
def test_job_that_ended_before_its_nodes_were_rebooted_was_not(polled):
    rig = working(polled=polled)
    rig.jobs = ()
    stop(rig, timeouts=False).run(1.25).off = {"gpu1", "gpu2", "gpu3"}
    assert pages_ever(rig.run(6)) == []


@pytest.mark.parametrize(("spines", "paged"), [(0, [("cable_swap", {"42"})]), (1, [])])
def test_swapped_cables_page_where_no_spine_leads_around_them(spines, paged):
    rig = working(spines=spines, units=1)
    one, other = (rig.wire("gpu1", gpu) for gpu in (0, 1))
    ports = rig.peer[one], rig.peer[other]
    rig.connect(one, ports[1])
    rig.connect(other, ports[0])
    assert (pages(stop(rig, timeouts=False).run(7)), rig.kinds) == (paged, ["cable_swap"])
    assert pages(talk(rig).run(2)) == []


def discard(rig, port, bytes_each=4096):
    """The port takes in a trickle, and drops it."""
    rig.rates[port, signals.RECEIVE_BYTES], rig.rates[port, signals.RECEIVE_DISCARDS] = 200 * bytes_each, 200
    return rig


@pytest.mark.parametrize("polled", [SOURCES["both"], SWITCHES], ids=["both", "switches"])
def test_retries_that_a_switch_discards_page_until_the_job_communicates(polled):
    rig = stop(working(units=1, polled=polled))
    port = rig.peer[rig.wire("gpu1", 1)]
    discard(rig, port).run(3)
    rig.rates[port, signals.RECEIVE_BYTES] = rig.rates[port, signals.RECEIVE_DISCARDS] = 0
    assert (pages(stop(rig, timeouts=False).run(5)), rig.finding.where.switch) == ([("packet_drops", {"42"})], "leaf2")
    assert pages(rig.restart().run(3)) == [("packet_drops", {"42"})]
    assert pages(talk(rig).run(2)) == []


def test_stray_frames_under_a_quiet_job_are_not_its_retries():
    rig = stop(working(units=1, polled=SWITCHES))
    assert pages_ever(discard(rig, rig.peer[rig.wire("gpu1", 1)], bytes_each=64).run(9)) == []


def test_retries_toward_a_dead_node_are_no_second_page():
    rig = stop(working(units=1), off={"gpu2"})
    assert pages_ever(discard(rig, rig.peer[rig.wire("gpu1", 1)]).run(9)) == ["node_down"]


def test_silent_leaf_is_no_second_page_beside_one_that_has_lost_its_uplinks():
    rig = working("dual_leaf", dual="bond")
    stop(rig, off={"leaf1"}, timeouts=False).run(1)
    talk(rig).run(5)
    assert pages_ever(stop(rig, off={"leaf1"}, cut=rig.toward("leaf3", "spine")).run(8)) == ["leaf_isolated"]


def test_job_that_times_out_behind_a_silent_leaf_pages():
    rig = stop(working())
    rig.silent = {"leaf2"}
    assert pages(rig.run(7)) == [("leaf_isolated", {"42"})]


@pytest.mark.parametrize("stops", [False, True])
def test_leaf_with_no_witness_that_dies_while_raild_is_stopped(stops):
    rig = working(units=1, spines=0, polled=SWITCHES)
    rig.silent = {"leaf2"}
    assert pages(talk(rig, 0 if stops else 100).restart().run(10)) == ([("leaf_down", {"42"})] if stops else [])


@pytest.mark.parametrize("busy", [False, True])
@pytest.mark.parametrize(("off", "kind"), [(RACK, "node_down"), (set(), "link_down")])
def test_with_no_job_source_what_was_communicating_pages(off, kind, busy):
    rig = small()
    rig.engine.apply(
        Configured(
            Declarations(("leaf1", "leaf2", "leaf3", "leaf4", "spine1"), tuple(rig.nodes)),
            tuple(map(rig.target, rig.polled)),
            10,
        )
    )
    talk(rig, 100 if busy else 0).run(4)
    stop(rig, off=off, cut=[] if off else [rig.wire("gpu1", 1)], timeouts=False)
    assert pages(rig.run(9)) == ([(kind, set())] if busy else [])


def test_rank_that_crashes_beside_others_on_its_nic_is_no_cut():
    rig = stop(working("top_of_rack", gpus=1, polled=NODES))
    rig.queue_pairs["gpu2", rig.hca(0)] = 4
    assert pages_ever(rig.run(5)) == []


def test_job_that_gives_up_and_exits_before_the_hold_is_over_was_cut():
    rig = stop(working("top_of_rack", gpus=1, polled=NODES))
    while not rig.run(0.25).report.suspected:
        assert rig.now < 100
    rig.jobs = ()
    assert pages(stop(rig, timeouts=False).run(3)) == [("leaf_isolated", {"42"})]


def test_one_rails_leaf_that_is_dead_in_every_unit_at_first_start():
    rig = small(nodes=2, gpus=4, polled=SWITCHES)
    assert pages(stop(rig, off={"leaf1", "leaf5"}).run(12)) == [("leaf_missing", {"42"})] * 2


def test_node_that_was_long_silent_under_a_working_job_is_not_blamed_for_its_stall():
    rig = working(units=1, gpus=1, polled=NODES)
    rig.silent = {"gpu2"}
    stop(rig.run(20), timeouts=False).run(36)
    assert (pages_ever(rig), "job_stalled" in rig.kinds) == ([], True)


def test_a_job_that_ends_while_raild_is_cut_off_is_no_sign_of_dead_nodes():
    rig = working()
    rig.silent.update(rig.polled)
    rig.run(12).jobs = ()
    rig.run(12).silent.clear()
    assert rig.run(8).kinds_ever == ["monitor_blind"]
