"""ecmp_imbalance and qp_skew."""

import pytest

from raild.detect.rules import ecmp, qp_skew
from raild.model import signals
from raild.model.finding import JobImpact, Severity, Where
from raild.model.observation import nic
from tests.rig import GIGABIT, Rig


def ecmp_ratios(rig):
    return {(group.switch.name, group.name): group.balance.ratio for group in ecmp.groups(rig.report.snapshot)}


# Gb/s on each uplink (None: down), their speeds, a sign on the second, the ratio, and whether it fires.
UPLINKS = {
    "10/50/0/40 at line rate": ([80, 400, 0, 320], None, None, 2.0, True),
    "10/50/0/40 with marks": ([40, 200, 0, 160], None, signals.ECN_MARKED, 2.0, True),
    "10/50/0/40 with pauses": ([40, 200, 0, 160], None, signals.RECEIVE_PAUSE_TIME, 2.0, True),
    "10/50/0/40 with brief pauses": ([40, 200, 0, 160], None, signals.RECEIVE_PAUSES, 2.0, False),
    "10/50/0/40 with drops": ([40, 200, 0, 160], None, signals.QUEUE_DROPS, 2.0, True),
    "10/50/0/40 with room to spare": ([40, 200, 0, 160], None, None, 2.0, False),
    "10/50/0/40 idle": ([0.01, 0.05, 0, 0.04], None, None, 2.0, False),
    "10/50/0/40 idle with stray marks": ([0.01, 0.05, 0, 0.04], None, signals.ECN_MARKED, 2.0, False),
    "no traffic": ([0, 0, 0, 0], None, None, 1.0, False),
    "even and full": ([395, 395, 395, 395], None, signals.ECN_MARKED, 1.0, False),
    "a link down, the rest even": ([390, 390, None, 390], None, None, 1.0, False),
    "a link down, the rest uneven": ([100, 400, None, 100], None, None, 2.0, True),
    "one link left": ([None, 400, None, None], None, signals.ECN_MARKED, None, False),
    "shares follow speeds": ([380, 95, 380, 380], [400, 100, 400, 400], None, 1.0, False),
    "a slow link gets an equal share": ([100, 100, 100, 100], [400, 100, 400, 400], None, 3.25, True),
}


@pytest.mark.parametrize(("loads", "speeds", "sign", "ratio", "fires"), UPLINKS.values(), ids=UPLINKS)
def test_uplinks(loads, speeds, sign, ratio, fires):
    rig = Rig().run(1)
    uplinks = rig.toward("leaf4", "spine")
    for port, load, speed in zip(uplinks, loads, speeds or [400] * 4, strict=True):
        rig.set_speed(port, speed)
        rig.cut.add(port) if load is None else rig.send(port, load)
    if sign:
        rig.rates[uplinks[1], sign] = 2e5 if sign is signals.RECEIVE_PAUSE_TIME else 5000
    rig.run(10)
    assert ecmp_ratios(rig)["leaf4", "spines"] == (ratio and pytest.approx(ratio))
    alone = fires and not speeds
    assert rig.kinds_ever == ["ecmp_imbalance"] * alone + ["link_degraded"] * bool(speeds) + [
        "link_down"
    ] * loads.count(None)
    if speeds:
        assert any("spreads traffic unevenly" in line for line in rig.finding.evidence) == fires
    for finding in rig.report.findings[:alone]:
        assert (finding.severity, finding.where) == ("warning", Where(switch="leaf4", rail=3, unit="leaf1"))
        assert finding.impact.jobs == (JobImpact("42", (3, 7, 11, 15)),)
        assert ("slower" in finding.action) == bool(speeds)


def load(rig, ports, loads):
    for port, gigabits in zip(ports, loads, strict=True):
        rig.send(port, gigabits)
    return rig


def test_imbalance_must_last_and_so_must_its_end():
    rig = Rig().run(2)
    uplinks = rig.toward("leaf4", "spine")
    load(rig, uplinks, [80, 400, 0, 320]).run(4)
    assert load(rig, uplinks, [200] * 4).run(6).kinds_ever == []
    since = load(rig, uplinks, [80, 400, 0, 320]).run(10).finding.since
    load(rig, uplinks, [0] * 4).run(1)
    assert load(rig, uplinks, [80, 400, 0, 320]).run(2).finding.since == since
    # It has come back after a break before, so it must now stay away for longer than that.
    assert (load(rig, uplinks, [200] * 4).run(6).kinds, rig.run(6).kinds) == (["ecmp_imbalance"], [])


@pytest.mark.parametrize("lost", ["bytes", "marks"])
def test_unreadable_counters_do_not_resolve_an_imbalance(lost):
    rig = Rig().run(1)
    uplinks = rig.toward("leaf4", "spine")
    rig.rates[uplinks[1], signals.ECN_MARKED] = 5000
    load(rig, uplinks, [40, 200, 0, 160]).run(10)
    bytes_ = {(uplinks[2], signals.TRANSMIT_BYTES), (rig.peer[uplinks[2]], signals.RECEIVE_BYTES)}
    rig.unreadable = bytes_ if lost == "bytes" else {(uplinks[1], signals.ECN_MARKED)}
    assert rig.run(10).finding.held


def test_uplinks_of_a_leaf_that_is_not_polled_are_measured_at_the_spines():
    rig = Rig(polled=("gpu", "spine"))
    assert load(rig, rig.toward("leaf4", "spine"), [80, 400, 0, 320]).run(10).finding.where.switch == "leaf4"


def test_spine_is_judged_toward_each_leaf_and_not_across_leaves():
    rig = Rig()
    assert load(rig, rig.toward("spine1", "leaf1"), [390, 390]).run(10).kinds == []
    load(rig, rig.toward("spine1", "leaf4"), [400, 0]).run(10)
    assert (ecmp_ratios(rig)["spine1", "leaf1"], ecmp_ratios(rig)["spine1", "leaf4"]) == pytest.approx((1, 2))
    assert rig.finding.where == Where(switch="spine1", rail=3, unit="leaf1")


def test_spine_is_judged_toward_a_leaf_pair_and_the_pairs_own_link_is_no_uplink():
    rig = Rig("dual_leaf", dual="bond", per_spine=1)
    rig.connect(rig.new_port("leaf1"), rig.new_port("leaf2"))
    load(rig, rig.toward("leaf1", "spine"), [390, 390])
    load(rig, rig.toward("spine1", "leaf"), [400, 100]).run(10)
    assert ecmp_ratios(rig)["spine1", "leaf1+leaf2"] == pytest.approx(1.6)
    assert "toward leaf1+leaf2" in rig.finding.summary


def skew_ratios(rig):
    splits = (s for s in qp_skew.splits(rig.report.snapshot) if (s.nics[0].node, s.nics[0].rail) == ("gpu2", 3))
    return {split.direction.name: split.balance.ratio for split in splits}


# Gb/s on the two 200G ports, CNPs a second, the ratio, and whether it fires.
PORTS = {
    "3:5, saturated, with CNPs": ([120, 200], 900, 1.25, True),
    "3:5, saturated": ([120, 200], 0, 1.25, True),
    "3:5 in bursts, with CNPs": ([84, 140], 900, 1.25, True),
    "3:5 with room to spare": ([84, 140], 0, 1.25, False),
    "3:5 lightly loaded, with CNPs from elsewhere": ([30, 50], 900, 1.25, False),
    "1:7 half of the time, with no sign": ([15, 105], 0, 1.75, True),
    "4:4 and full": ([198, 198], 900, 1.0, False),
}


@pytest.mark.parametrize("direction", ["transmit", "receive"])
@pytest.mark.parametrize("dual", ["bond", "functions"])
@pytest.mark.parametrize(("loads", "cnps", "ratio", "fires"), PORTS.values(), ids=PORTS)
def test_dual_port_nic(loads, cnps, ratio, fires, dual, direction):
    rig = Rig(dual=dual)
    wires = [rig.wire("gpu2", 3, wire) for wire in (0, 1)]
    sending = direction == "transmit"
    rig.rates[nic("gpu2", wires[1].name), signals.CNP_HANDLED if sending else signals.CNP_SENT] = cnps
    load(rig, wires if sending else [rig.peer[wire] for wire in wires], loads).run(10)
    assert skew_ratios(rig) == pytest.approx({"transmit": 1, "receive": 1, direction: ratio})
    assert rig.kinds_ever == ["qp_skew"] * fires
    if fires:
        assert rig.finding.where == Where(node="gpu2", hca=wires[0].name, rail=3, unit="leaf1")
        assert (rig.finding.severity, rig.finding.impact.jobs) == (Severity.WARNING, (JobImpact("42", (7,)),))
        assert ("sends" if sending else "receives") in rig.finding.summary


def test_inbound_congestion_is_no_evidence_against_the_outbound_split():
    rig = Rig(dual="bond")
    rig.rates[nic("gpu2", "mlx5_bond_3"), signals.CNP_SENT] = 900
    assert load(rig, [rig.wire("gpu2", 3, wire) for wire in (0, 1)], [84, 140]).run(10).kinds == []


def one_port_full(rig):
    return load(rig, [rig.wire("gpu2", 3, wire) for wire in (0, 1)], [0, 200]).run(10)


def test_active_backup_bond_is_meant_to_use_one_port():
    rig = Rig(dual="bond")
    rig.bond_mode = "active-backup"
    assert one_port_full(rig).kinds_ever == []
    assert skew_ratios(rig)["transmit"] == pytest.approx(2)


@pytest.mark.parametrize(("count", "severity", "cause"), [(1, "info", "single queue pair"), (8, "warning", "unevenly")])
def test_lone_queue_pair_is_not_bad_hashing(count, severity, cause):
    rig = Rig(dual="bond")
    rig.queue_pairs["gpu2", "mlx5_bond_3"] = count
    assert one_port_full(rig).finding.severity == severity
    assert cause in rig.finding.summary


def test_dead_member_is_not_skew():
    rig = Rig(dual="bond").run(1)
    rig.cut.add(rig.wire("gpu2", 3, 0))
    assert one_port_full(rig).kinds_ever == ["link_down"]


def test_bond_is_judged_on_its_members_speeds_and_not_on_its_own_counter():
    rig = Rig(dual="bond")
    wires = [rig.wire("gpu2", 3, wire) for wire in (0, 1)]
    rig.set_speed(wires[0], 100)
    rig.rates[nic("gpu2", "mlx5_bond_3"), signals.TRANSMIT_BYTES] = 1e9
    assert load(rig, wires, [99, 198]).run(10).kinds == ["link_degraded"]
    assert skew_ratios(rig)["transmit"] == pytest.approx(1)


def test_two_functions_without_ethtool_are_judged_on_their_rdma_bytes():
    rig = Rig(dual="functions", polled=("gpu",))
    for wire, gigabits in enumerate([120, 200]):
        rig.unreadable.add((rig.wire("gpu2", 3, wire), signals.TRANSMIT_BYTES))
        rig.rates[nic("gpu2", rig.hca(3, wire)), signals.TRANSMIT_BYTES] = gigabits * 1e9 / 8
    assert "1.25 times its fair share" in rig.run(10).finding.evidence[1]


def test_sign_that_is_no_longer_reported_does_not_resolve_the_skew():
    rig = Rig(dual="bond").run(2)
    busy, other = rig.wire("gpu1", 0, 0), rig.wire("gpu1", 0, 1)
    rig.rates[busy, signals.RECEIVE_PAUSE_TIME] = 1e5
    load(rig, [busy, other], [140, 84]).run(10)
    del rig.rates[busy, signals.RECEIVE_PAUSE_TIME]
    assert rig.restart().run(10).finding.held
    rig.rates[busy, signals.RECEIVE_PAUSES] = 0
    assert rig.run(6).kinds == []


def test_idle_standby_leaf_is_not_a_spines_imbalance():
    rig = Rig("dual_leaf", dual="bond")
    rig.bond_mode = "active-backup"
    for port in rig.toward("spine1", "leaf1"):
        rig.send(port, 100)
        rig.rates[port, signals.ECN_MARKED] = 50
    assert rig.run(12).kinds_ever == []


def test_a_dead_uplink_that_still_tells_its_speed_is_left_out():
    rig = Rig().run(1)
    dead, *live = rig.toward("leaf4", "spine")
    rig.cut.add(dead)
    rig.gauges[dead, signals.SPEED] = int(400 * GIGABIT)
    for port in live:
        rig.send(port, 390)
    groups = ecmp.groups(rig.run(10).report.snapshot)
    assert rig.kinds_ever == ["link_down"]
    assert [len(group.balance.down) for group in groups if group.switch.name == "leaf4"] == [1]
