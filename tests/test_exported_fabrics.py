"""Findings on fabrics whose nodes are read from exporters, directly or a scrape interval late."""

import pytest

from raild.check.connection import _has
from raild.model import signals
from raild.model.fabric import Basis
from raild.model.inventory import CablingRow
from raild.model.observation import nic
from raild.sources.exporters.source import JOINED
from tests.exporters import ExportedRig
from tests.rig import GIGABIT

BY_DEVICE, BY_NUMBER, BY_CHANCE = "mlx5_{}".format, lambda gpu: f"HCA-{gpu + 1}", "ibp{}s0".format


@pytest.mark.parametrize(
    ("gives", "scrape_seconds", "described", "counted", "basis"),
    [
        ("node netclass rdma pci", 60, None, True, Basis.OBSERVED),
        ("rdma", 15, None, True, Basis.ASSUMED),
        ("node netclass", 30, None, False, Basis.ASSUMED),
        ("node", 0, None, False, Basis.ASSUMED),
        ("node", 60, BY_DEVICE, True, Basis.ASSUMED),
        ("rdma pci", 0, BY_NUMBER, True, Basis.OBSERVED),
        ("node", 15, BY_CHANCE, False, Basis.ASSUMED),
    ],
)
def test_a_dead_leaf_is_the_only_finding_and_names_its_ranks(gives, scrape_seconds, described, counted, basis):
    rig = ExportedRig(gives, scrape_seconds, described).load(100).run(7 + scrape_seconds // 10)
    assert (rig.report.ready, rig.kinds_ever) == (True, [])
    nics = rig.fabric.nodes["gpu2"].nics
    assert {(n.rail, n.links[0].switch, n.rail_basis) for n in nics} == {(r, f"leaf{r + 1}", basis) for r in range(4)}
    rate = rig.report.snapshot.readings.rate(nics[0].endpoint, signals.TRANSMIT_BYTES)
    assert rate == (pytest.approx(100 * GIGABIT, rel=0.01) if counted else None)
    given = _has(rig.target("gpu2"), rig.report.snapshot, rig.engine.saved())
    assert given[JOINED] == (counted or "netclass" in gives)

    rig.off.add("leaf3")
    found = rig.load(0).run(3).finding
    assert (found.kind, found.where.switch, found.impact.jobs[0].ranks) == ("leaf_down", "leaf3", (2, 6, 10, 14))
    rig.run(1 + scrape_seconds // 10).off.clear()
    assert rig.load(100).run(3 + scrape_seconds // 10).kinds == []
    assert rig.kinds_ever == ["leaf_down"]


def test_rates_stand_between_scrapes_so_a_busy_job_is_never_quiet():
    rig = ExportedRig("rdma", 60, polled=("gpu",)).load(100).run(13)
    for _ in range(12):
        assert rig.run(1).report.snapshot.activity["42"].doing == "communicating"
        rate = rig.report.snapshot.readings.rate(nic("gpu3", "mlx5_9"), signals.TRANSMIT_BYTES, last=True)
        assert rate == pytest.approx(100 * GIGABIT)


@pytest.mark.parametrize(("what", "kinds"), [("link", ["link_down"]), ("node", ["node_down"])])
def test_a_switch_that_sees_a_fall_is_not_disputed_by_an_older_scrape(what, kinds):
    rig = ExportedRig("rdma", 60, gpus=2).load(100).run(6)
    rig.cut.add(rig.wire("gpu1", 1)) if what == "link" else rig.off.add("gpu1")
    assert (rig.load(0).run(5).finding.severity, rig.run(6).kinds_ever) == ("critical", kinds)


def test_one_scrape_that_caught_a_short_fall_is_not_a_minute_of_a_dead_link():
    rig = ExportedRig("rdma", 60, gpus=2).load(100).run(5.75)
    rig.cut.add(rig.wire("gpu1", 1))
    rig.run(0.25).cut.clear()
    assert 'state="DOWN"' in rig.pages["gpu1"].text
    assert rig.run(8).kinds_ever == []


def test_a_nic_that_goes_on_saying_down_is_heard():
    rig = ExportedRig("rdma", 15, gpus=2).run(3)
    page = rig._page
    rig._page = lambda node: page(node).replace("ACTIVE", "DOWN", node == "gpu1")
    assert rig.run(20).finding.reason == "ends_disagree"


@pytest.mark.parametrize(
    ("polled", "kind"), [(("gpu", "leaf", "spine"), "target_unreachable"), (("gpu",), "monitor_blind")]
)
def test_a_prometheus_that_is_down_is_one_finding_and_no_dead_node(polled, kind):
    rig = ExportedRig("rdma", 15, gpus=2, polled=polled).load(100).run(8)
    rig.hidden = True
    assert (rig.load(0).run(6).finding.kind, rig.finding.impact.nodes) == (kind, ())
    rig.jobs = ()
    rig.run(6).hidden = False
    assert (rig.run(3).kinds, rig.kinds_ever) == ([], [kind])


@pytest.mark.parametrize("gives", ["node", "node netclass"])
def test_a_cabling_table_joins_what_the_names_do_not(gives):
    rig = ExportedRig(gives)
    ends = [(end, rig.peer[end]) for node in rig.nodes for end in rig.ports[node]]
    rows = (CablingRow(own.device, own.name, int(own.nic_port[3]), far.device, far.name) for own, far in ends)
    rig.declared = {"cabling": tuple(rows)}
    rig.start()
    nics = rig.run(8).fabric.nodes["gpu2"].nics
    assert sorted((n.rail, n.links[0].switch, n.rail_basis) for n in nics) == [
        (rail, f"leaf{rail + 1}", Basis.DECLARED) for rail in range(4)
    ]
    assert rig.kinds_ever == []


def test_the_two_ports_of_a_card_back_each_other_though_no_pci_address_says_so():
    rig = ExportedRig("node netclass", layout="dual_leaf", dual="functions").load(100).run(3)
    rig.off.add("leaf1")
    assert (rig.run(3).finding.kind, rig.finding.severity) == ("leaf_down", "warning")
