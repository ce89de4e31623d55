"""Fitness from the real engine, and `raild drain` against a scheduler in memory."""

import asyncio
import json
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from raild.act import kubernetes, plan, slurm
from raild.act.plan import Standing
from raild.act.run import FRESH_SECONDS, Busy, Run
from raild.api import nodes
from raild.api.state import AppState
from raild.formats.schedulers.kubernetes import read_node
from raild.formats.schedulers.slurm import parse_nodes_json, parse_sinfo
from raild.model.answers.nodes import DrainPlan, Nodes
from raild.model.drain import Ledger, Versioned
from raild.model.errors import RaildError, SourceError
from raild.model.observation import switch_port
from tests.rig import TICKS, Rig
from tests.test_json_types import against
from tests.test_maintenance import add

WELL_SECONDS = 100
THEIRS = Standing(hands_off="bad DIMM")


class State(AppState):
    """The rig's time is simulated, so a test says when it is stale."""

    stale = False


class Site(Rig):
    """An idle fabric of two units of two nodes, and its scheduler."""

    alert_ticks = TICKS

    name = "slurm"

    def __init__(self):
        super().__init__(units=2, nodes=2, gpus=2)
        self.jobs, self.book, self.meanwhile = (), Versioned(Ledger(), "0"), lambda: None
        self.standing = dict.fromkeys(self.nodes, Standing())
        self.run(4)

    def start(self, saved=None):
        super().start(saved)
        self.state = State(None)

    def evaluate(self):
        self.state.report = super().evaluate().report
        self.state.well.follow(self.report)
        return self

    def pull(self, *names):
        self.cut |= {self.wire(name, 0) for name in names}
        return self.run(5)

    def mend(self, intervals=20):
        self.cut.clear()
        return self.run(intervals)

    def runner(self):
        seen = nodes.every(self.state)
        return Run(self, seen, time.monotonic(), "ada", plan.limit_of(seen, None), WELL_SECONDS)

    async def apply(self):
        return [(a["action"], a["node"], a["outcome"]) for a in (await self.runner().apply())["actions"]]

    async def standings(self):
        await asyncio.sleep(0)
        return dict(self.standing)

    async def change(self, node, expected, reason):
        await asyncio.sleep(0)
        self.meanwhile()
        if same := self.standing[node] == expected:
            self.standing[node] = Standing(reason or "")
        return same

    async def ledger(self):
        return self.book

    async def swap(self, new, version):
        if version == self.book.version:
            self.book = Versioned(new, str(int(version) + 1))
            return self.book.version
        return None


def silence(site, *names, intervals=8):
    site.silent.update(names)
    return site.run(intervals)


# What happens, and the first letters of the nodes' states: fit, Unfit, or ? for unknown.
FITNESS = {
    "well": (lambda s: s, "ffff"),
    "link down": (lambda s: s.pull("gpu2"), "fUff"),
    "link only just down": (lambda s: (s.cut.add(s.wire("gpu2", 0)), s.run(1)), "f?ff"),
    "link back, finding still open": (lambda s: s.pull("gpu2").mend(1), "f?ff"),
    "dead leaf": (lambda s: (s.off.add("leaf1"), s.run(6)), "UUff"),
    "dead node": (lambda s: (s.off.add("gpu3"), s.run(8)), "ffUf"),
    "one uplink down": (lambda s: (s.cut.add(switch_port("leaf1", "swp3")), s.run(6)), "ffff"),
    "node unreachable": (lambda s: silence(s, "gpu2", intervals=20), "f?ff"),
    "leaf unreachable": (lambda s: silence(s, "leaf1", intervals=20), "ffff"),
    "held": (lambda s: silence(s.pull("gpu2"), "gpu2", "leaf1"), "f?ff"),
    "blind": (lambda s: silence(s.pull("gpu2"), *s.polled), "????"),
    "starting": (lambda s: s.pull("gpu2").restart(), "????"),
    "stale": (lambda s: setattr(s.pull("gpu2").state, "stale", True), "????"),
}


@pytest.mark.parametrize("case", FITNESS)
async def test_only_a_fault_that_is_seen_now_drains(case):
    happen, expected = FITNESS[case]
    happen(site := Site())
    seen = nodes.every(site.state)
    assert "".join({"fit": "f", "unfit": "U", "unknown": "?"}[node["state"]] for node in seen["nodes"]) == expected
    if case in ("blind", "starting", "stale"):
        with pytest.raises(RaildError, match="no node is drained or resumed"):
            await site.apply()
        return
    made = await site.runner().plan()
    assert site.book.version == "0" and not against(Nodes, seen) | against(DrainPlan, made)
    unfit = [name for name, state in zip(site.nodes, expected, strict=True) if state == "U"]
    assert await site.apply() == [("drain", name, "done") for name in unfit]
    assert await site.apply() == []


async def drained():
    site = Site().pull("gpu2")
    assert await site.apply() == [("drain", "gpu2", "done")]
    assert site.standing["gpu2"].own.startswith("raild: link_down: ")
    return site


async def nvsentinel_1424_anothers_cordon_is_not_lifted():
    site = Site().pull("gpu2")
    site.standing["gpu2"] = THEIRS
    assert (await site.apply(), await site.mend().apply(), site.standing["gpu2"]) == ([], [], THEIRS)


async def nvsentinel_450_a_reset_replays_nothing():
    site = await drained()
    assert await site.pull("gpu3", "gpu4").apply() == [("trip", None, "done")]
    assert await site.mend().apply() == [] and site.standing["gpu2"].own
    await site.runner().reset()
    assert await site.apply() == [("resume", "gpu2", "done")]


async def nvsentinel_458_a_node_that_is_well_comes_back():
    site = await drained()
    assert await site.mend(8).apply() == []
    made = await site.run(12).runner().apply()
    assert made["resume"][0]["finding_id"] == site.book.ledger.deeds[0].finding_id
    assert site.standing["gpu2"] == Standing()


async def nvsentinel_121_a_drain_cut_short_is_not_done():
    site = Site().pull("gpu2")

    def die():
        raise asyncio.CancelledError

    site.meanwhile = die
    with pytest.raises(asyncio.CancelledError):
        await site.apply()
    assert [deed.outcome for deed in site.book.ledger.deeds] == ["unconfirmed"]
    site.book, site.meanwhile = site.book._replace(ledger=replace(site.book.ledger, busy_until=1.0)), lambda: None
    assert await site.mend().apply() == []


async def nhc_134_a_slow_run_keeps_an_administrators_reason():
    for site, action in ((Site().pull("gpu2"), "drain"), ((await drained()).mend(), "resume")):
        site.meanwhile = lambda site=site: site.standing.update(gpu2=THEIRS)
        assert (await site.apply(), site.standing["gpu2"]) == ([(action, "gpu2", "skipped")], THEIRS)


async def nhc_81_a_rebooted_node_is_watched_anew():
    site = (await drained()).mend()
    site.off.add("gpu2")
    site.run(2).off.clear()
    assert await site.run(6).apply() == []
    assert await site.run(20).apply() == [("resume", "gpu2", "done")]


async def node_problem_detector_304_a_restart_resumes_nothing():
    site = await drained()
    assert await site.restart().run(3).apply() == []
    assert await site.mend().restart().run(3).apply() == []
    assert await site.run(12).apply() == [("resume", "gpu2", "done")]


@pytest.mark.parametrize(
    "report",
    [
        nvsentinel_1424_anothers_cordon_is_not_lifted,
        nvsentinel_450_a_reset_replays_nothing,
        nvsentinel_458_a_node_that_is_well_comes_back,
        nvsentinel_121_a_drain_cut_short_is_not_done,
        nhc_134_a_slow_run_keeps_an_administrators_reason,
        nhc_81_a_rebooted_node_is_watched_anew,
        node_problem_detector_304_a_restart_resumes_nothing,
    ],
)
async def test_what_went_wrong_with_other_drainers(report):
    await report()


async def test_two_runs_at_once_act_once():
    site = Site().pull("gpu2")
    first, second = await asyncio.gather(site.apply(), site.apply(), return_exceptions=True)
    assert (first, type(second), len(site.book.ledger.deeds)) == ([("drain", "gpu2", "done")], Busy, 1)


async def test_nodes_that_a_reset_accepted_no_longer_count():
    site = Site().pull("gpu1", "gpu3")
    await site.apply()
    assert await site.pull("gpu4").apply() == [("trip", None, "done")]
    await site.runner().reset()
    assert await site.apply() == [("drain", "gpu4", "done")]


async def test_maintenance_neither_trips_the_breaker_nor_takes_a_faults_room():
    site = Site()
    await asyncio.to_thread(add, site, "leaf1")
    assert await site.run(1).apply() == [("drain", "gpu1", "done"), ("drain", "gpu2", "done")]
    await asyncio.to_thread(add, site, "gpu3")
    made = await site.pull("gpu3", "gpu4").runner().apply()
    assert ([a["node"] for a in made["actions"]], made["breaker"]) == (["gpu4"], None)
    assert made["leave"][-1]["reason"].startswith("over 2 nodes in maintenance")


def test_a_gate_has_the_limit_though_no_timer_runs():
    def gate(name):
        return nodes.line(site.state, "unfit", "link_down", name).split()[2]

    site = Site().pull("gpu1", "gpu3")
    assert gate("gpu1") == "armed"
    site.pull("gpu4")
    assert gate("gpu1") == "tripped"
    site.drained = frozenset({"gpu3"})
    site.run(1).state.drains = SimpleNamespace(ledgers={"slurm": Versioned(Ledger(tripped="too many"), "1")})
    assert (gate("gpu1"), gate("gpu3")) == ("tripped", "armed")


def test_raild_s_own_drain_mutes_no_finding():
    rows = "drained|n1|raild: a|b\ndraining|n2|fan\ndrained^|n3|raild: a\ndrained*|n4|raild: a\nidle|n5|none\n"
    assert parse_sinfo(rows) == {"n2", "n3"}
    listed = [{"name": n, "state": ["IDLE", "DRAIN"], "reason": r} for n, r in (("n1", "raild: a"), ("n2", None))]
    assert parse_nodes_json(json.dumps({"nodes": listed})) == {"n2"}


async def test_an_old_plan_is_dropped_and_a_refusal_is_recorded():
    site = Site().pull("gpu2")
    late = replace(site.runner(), asked=time.monotonic() - FRESH_SECONDS - 1)
    assert (await late.apply())["actions"][0]["outcome"] == "skipped"

    def refuse():
        raise SourceError("Access denied")

    site.meanwhile = refuse
    assert (await site.apply(), site.standing["gpu2"]) == ([("drain", "gpu2", "failed")], Standing())


@pytest.mark.parametrize(
    ("count", "unit", "given", "limit"),
    [(1024, 32, None, 102), (64, 32, None, 32), (5, 0, None, 1), (64, 32, "25%", 16)],
)
def test_limit(count, unit, given, limit):
    assert plan.limit_of({"nodes": [{}] * count, "largest_unit": unit}, given) == limit


@pytest.mark.parametrize(
    ("row", "own", "free"),
    [
        ("idle|none", False, True),
        ("allocated+drain|raild: link_down", True, True),
        ("idle+drain|NHC: raild: link_down", False, False),
        ("idle+drain|none", False, False),
        ("down+drain|raild: link_down", True, False),
        ("idle+drain+reboot_requested|raild: link_down", True, False),
        ("idle+powered_down|none", False, False),
        ("down+not_responding|Not responding", False, False),
    ],
)
def test_slurms_states(row, own, free):
    found = slurm.parse(f"a banner\nn1|{row}\n")["n1"]
    assert (bool(found.own), not found.hands_off) == (own, free)


@pytest.mark.parametrize("managers", [["raild-drain"], ["kubectl"], ["raild-drain", "operator"], []])
def test_a_cordon_is_raild_s_only_if_it_alone_set_it(managers):
    fields = [{"manager": name, "fieldsV1": {"f:spec": {"f:unschedulable": {}}}} for name in managers]
    metadata = {"annotations": {kubernetes.ANNOTATION: "raild: link_down"}, "managedFields": fields}
    found = kubernetes.standing(node := {"metadata": metadata | {"name": "n1"}, "spec": {"unschedulable": True}})
    assert read_node(node).cordoned_by_raild == bool(found.own)
    assert (not found.hands_off) == (managers == ["raild-drain"])
    assert bool(found.own) == (managers in (["raild-drain"], []))
