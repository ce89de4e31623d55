"""`raild why` judges all of a job's run, gives every cause, and clears only what it saw."""

import asyncio
from dataclasses import replace

import pytest

from benchmarks import ordeals
from benchmarks.watcher import EPOCH, Watcher
from raild.api import past
from raild.engine import run_record
from raild.model import signals
from raild.model.finding import Finding, Impact, JobImpact, Severity, Where
from raild.model.history import Episode, Rise, Run
from raild.model.job import Allocation, Job
from raild.model.observation import nic
from raild.store.archive import StoredArchive
from raild.store.state import StateFile
from raild.triage import log
from tests.rig import Rig
from tests.test_history import Desk, SimulatedSite
from tests.test_maintenance import add

PORT_COUNTERS = (signals.RECEIVE_ERRORS, signals.RECEIVE_DISCARDS, signals.QUEUE_DROPS, signals.FEC_FAILED)
NIC_COUNTERS = (signals.ACK_TIMEOUTS, signals.RETRANSMITS)


class Bench(Rig):
    """Job 42 communicates on three nodes of two GPUs, and every counter of loss can be read."""

    alert_ticks = 4

    def __init__(self, folder, counters=PORT_COUNTERS, **options):
        super().__init__(**{"nodes": 3, "gpus": 2, "spines": 1} | options)
        self._folder, self.link = folder, self.wire("gpu2", 1)
        self.port, self.nic = self.peer[self.link], nic("gpu2", self.hca(1))
        self.rates |= {(end, signal): 0 for end in self.peer for signal in counters}
        self.rates |= {(nic(n, self.hca(g)), s): 0 for n in self.nodes for g in range(2) for s in NIC_COUNTERS}
        self.talk(200).run(10)

    def talk(self, gigabits):
        for end in (end for name in self.nodes for end in self.ports[name]):
            self.send(end, gigabits)
            self.send(self.peer[end], gigabits)
        return self

    def degrade(self, intervals):
        self.set_speed(self.link, 100)
        self.talk(50).run(intervals).set_speed(self.link, 400)
        return self.talk(200)

    def restart(self, *more):
        with StateFile(self._folder) as state:
            state.load()
            saved = self.engine.saved()
            state.save(replace(saved, history=(*self.engine.history(), *more)), 0)
            self.start(state.load())
        return self.run(3)

    async def ask(self, route=past.why, job_id=42, **query):
        site = SimulatedSite(self.report, archive=StoredArchive(self._folder / "raild.db", self.engine.history))
        return await route(site, {key: str(value) for key, value in {"job_id": job_id, **query}.items() if value})

    async def verdict(self, **query):
        return (await self.ask(**query))["verdict"]


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


@pytest.mark.parametrize("muted", [False, True])
async def test_job_that_was_hurt_and_is_well_is_told_both(bench, muted):
    assert "up and clean" in (await bench.ask())["summary"]
    if muted:
        await asyncio.to_thread(add, bench, "gpu2")
    answer = await bench.degrade(18).run(10).ask()
    assert (answer["verdict"], answer["exclude"], answer["hurt"]["ongoing"]) == ("network", None, False)
    assert 160 <= answer["hurt"]["seconds"] <= 210 and len(answer["hurt"]["periods"]) == 1
    assert "was hurt for about 3 min of 6 min, from " in answer["summary"] and "It is well now" in answer["summary"]
    assert [await bench.verdict(at=EPOCH + t) for t in (85, 200, 380)] == ["not_network", "network", "not_network"]
    assert "Its links are well now" in (await bench.talk(0).run(5).ask())["summary"]
    bench.restart().jobs = ()
    ended = await bench.run(5).ask()
    assert (ended["verdict"], ended["hurt"]["periods"]) == ("network", answer["hurt"]["periods"])


async def test_harm_outlasts_the_turns_that_are_kept(bench, monkeypatch):
    monkeypatch.setattr(run_record, "MAX_TURNS", 2)
    bench.degrade(10)
    for _ in range(2):
        bench.talk(200).run(2).talk(0).run(5)
    assert [await bench.verdict(), await bench.verdict(at=EPOCH + 180)] == ["network", "network"]


async def test_faults_that_overlap_count_once_and_from_the_start_of_the_job(bench):
    bench.set_speed(bench.link, 100)
    bench.talk(50).run(8).jobs = (Job("43", bench.jobs[0].allocations),)
    bench.run(3).rates[bench.wire("gpu1", 0), signals.RECEIVE_ERRORS] = 1000
    answer = await bench.run(9).ask(job_id=43)
    assert sorted(cause["kind"] for cause in answer["causes"]) == ["link_degraded", "link_errors"]
    assert (answer["hurt"]["seconds"], answer["exclude"]) == (answer["hurt"]["run_seconds"], "gpu[1-2]")


@pytest.mark.parametrize("out", ["stopped", "blind", "leaf out of sight"])
async def test_part_that_was_not_watched_is_not_cleared(bench, out):
    if out == "stopped":
        bench.now += 60
        bench.restart()
    else:
        bench.silent |= set(bench.polled) if out == "blind" else {"leaf1"}
        bench.run(9 if out == "blind" else 16).silent.clear()
    answer = await bench.run(16).ask()
    assert (answer["verdict"], bool(answer["unwatched"]), bool(answer["lacking"])) == ("cannot_tell", True, True)
    assert await bench.verdict(at="now") == "not_network"


@pytest.mark.parametrize("out", ["restarted", "not yet started"])
async def test_all_clear_names_a_quick_restart_and_the_time_before_raild_began(bench, out):
    if out == "restarted":
        bench.restart()
    else:
        bench.jobs = (replace(bench.jobs[0], started=EPOCH - 3600),)
        bench.start()
    answer = await bench.run(16).ask()
    (missed,) = answer["unwatched"]
    assert (answer["verdict"], answer["lacking"]) == ("not_network", [])
    assert answer["summary"].endswith(f"while raild watched; it did not from {missed['since']} to {missed['until']}")


@pytest.mark.parametrize(("delay", "leaf"), [(0, True), (6, False)], ids=["with a leaf", "and then a link"])
async def test_dead_node_hides_no_other_cause(tmp_path, delay, leaf):
    bench = Bench(tmp_path, units=2)
    bench.off.add("gpu5")
    bench.talk(0).run(delay)
    bench.off.add("leaf2") if leaf else bench.cut.add(bench.link)
    bench.run(7)
    for answer in (await bench.ask(), await bench.ask(job_id=None, at="now")):
        assert (answer["verdict"], answer["exclude"]) == ("network", "gpu[1-3,5]" if leaf else "gpu[2,5]")
        assert [cause["of_network"] for cause in answer["causes"]] == [True, False]
        assert all(cause["summary"] in answer["summary"] for cause in answer["causes"])


async def test_node_that_died_and_is_back_is_still_not_the_network(bench):
    bench.off.add("gpu2")
    bench.talk(0).run(16).off.clear()
    bench.cut.add(bench.link)
    bench.run(2).cut.clear()
    answer = await bench.talk(200).run(12).ask()
    assert (answer["verdict"], "lost a node: gpu2 is down (until" in answer["summary"]) == ("not_network", True)


async def test_later_findings_do_not_push_out_a_jobs_own(bench, monkeypatch):
    for module in ("raild.api.past", "raild.store.archive"):
        monkeypatch.setattr(f"{module}.MAX_ENTRIES", 20)

    def later(job_id):
        impact, now = Impact(("gpu1",), (JobImpact(job_id, ()),)), bench.report.unix_time
        found = Finding("", "port_order", Severity.INFO, "", Where(job_id="42"), (), "", impact)
        return [Episode(replace(found, id=f"{job_id}-{n}"), now, now, over=True) for n in range(30)]

    bench.degrade(10).run(10).restart(*later("420")).run(10)
    history = await bench.ask(past.history)
    assert ([f["kind"] for f in history["findings"]], history["truncated"]) == (["link_degraded"], False)
    assert (await bench.verdict(), (await bench.ask(past.history, job_id=None))["truncated"]) == ("network", True)
    answer = await bench.restart(*later("42")).run(12).ask(at="now")
    assert (answer["verdict"], answer["truncated"], await bench.verdict(at=EPOCH + 180)) == (
        "cannot_tell",
        True,
        "network",
    )


@pytest.mark.parametrize(
    ("place", "signal", "count"),
    [
        ("port", signals.RECEIVE_ERRORS, 5000),
        ("link", signals.FEC_FAILED, 500),
        ("port", signals.RECEIVE_DISCARDS, 5000),
        ("port", signals.QUEUE_DROPS, 5000),
        ("nic", signals.ACK_TIMEOUTS, 1),
        ("nic", signals.RETRANSMITS, 500),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
async def test_single_burst_is_recorded_and_is_no_all_clear(bench, place, signal, count):
    bench.counts[getattr(bench, place), signal] += count
    assert await bench.run(1.5).verdict() != "not_network"
    answer = await bench.run(14).ask()
    assert (bench.kinds_ever, answer["verdict"], answer["hurt"]["seconds"]) == ([], "network", 10)
    assert [(r["counter"], r["count"], r["within_limits"]) for r in answer["rises"]] == [(signal.name, count, False)]
    assert (await bench.verdict(job_id=None, at=EPOCH + 101), await bench.verdict(at="now")) == (
        "network",
        "not_network",
    )


async def test_link_that_fell_once_is_no_all_clear(bench):
    bench.cut.add(bench.link)
    bench.run(0.75).cut.clear()
    answer = await bench.run(12).ask()
    assert (bench.kinds_ever, answer["verdict"]) == ([], "network")
    assert "1 link fall at gpu2:mlx5_8" in answer["summary"]


@pytest.mark.parametrize(("nics_tell", "verdict"), [(False, "cannot_tell"), (True, "not_network")])
async def test_burst_on_an_uplink_may_not_be_the_jobs(tmp_path, nics_tell, verdict):
    bench = Bench(tmp_path, units=2, nodes=2)
    bench.rates |= {
        (end, signals.SEQUENCE_ERRORS): 0 for end, s in bench.rates if s is signals.RETRANSMITS and nics_tell
    }
    bench.run(2).counts[bench.toward("spine1", "leaf1")[0], signals.RECEIVE_DISCARDS] += 5000
    answer = await bench.run(10).ask()
    assert (answer["verdict"], "5,000 ingress discards at spine1" in answer["summary"]) == (verdict, True)


async def test_trickle_and_training_take_away_the_word_clean_but_not_the_all_clear(bench):
    bench.jobs = ()
    bench.cut.add(bench.link)
    bench.run(1).cut.clear()
    bench.counts[bench.port, signals.RECEIVE_ERRORS] += 10**6
    bench.jobs = (Job("43", tuple(map(Allocation, bench.nodes))),)
    bench.rates |= {(bench.link, signals.RECEIVE_ERRORS): 0.15, (bench.port, signals.RECEIVE_DISCARDS): 0.05}
    answer = await bench.run(30).ask(job_id=43)
    assert (answer["verdict"], "clean" in answer["summary"]) == ("not_network", False)
    assert {(r["counter"], r["within_limits"]) for r in answer["rises"]} >= {("receive_discards", True)}


async def test_counters_that_were_not_read_are_not_called_clean(tmp_path):
    answer = await Bench(tmp_path, counters=()).ask()
    assert (answer["verdict"], "clean" in answer["summary"], len(answer["not_seen"])) == ("not_network", False, 1)
    assert await Bench(tmp_path, counters=(), polled=("leaf", "spine")).verdict() == "cannot_tell"


async def test_run_that_an_older_raild_stored_is_not_cleared(bench):
    (run,) = (entry for entry in bench.engine.history() if isinstance(entry, Run))
    old = Run(Job("7", run.job.allocations), run.start, run.end, True, run.activity, run.turns)
    bench.run(10).restart(old, replace(run, job=Job("8", run.job.allocations), over=True))
    assert [await bench.verdict(job_id=job_id) for job_id in (7, 8)] == ["cannot_tell", "not_network"]


def test_record_stays_small_and_loses_no_count():
    run = Run(Job("1", ()), 0, 0)
    for n in range(300):
        places = ((f"gpu{n}", f"gpu{n}:mlx5_0"),)
        run = run_record.with_rises(
            run, [Rise("receive_errors", 100 * n, 100 * n + 10, 10, 7, True, False, places)], 10
        )
    assert (len(run.rises), max(len(rise.places) for rise in run.rises)) == (
        run_record.MAX_RISES,
        run_record.MAX_PLACES,
    )
    assert (sum(rise.count for rise in run.rises), sum(rise.seconds for rise in run.rises)) == (2100, 3000)


@pytest.mark.parametrize(("polled", "unseen"), [(("leaf", "spine"), "NICs' own"), (("gpu",), "switches")])
async def test_site_that_polls_one_side_is_told_what_was_seen_and_what_was_not(tmp_path, polled, unseen):
    bench = Bench(tmp_path, polled=polled)
    for answer in (await bench.ask(), await bench.ask(job_id=None, at="now"), await bench.talk(0).run(6).ask()):
        assert (answer["verdict"], answer["lacking"], unseen in answer["not_seen"][0]) == ("not_network", [], True)
    assert answer["seen_well"]
    bench.silent.add("gpu1" if "gpu" in polled else "leaf1")
    assert await bench.run(4).verdict() == "cannot_tell"


async def test_retries_that_go_nowhere_are_a_sign_with_switches_alone(tmp_path):
    bench = Bench(tmp_path, polled=("leaf", "spine"))
    bench.talk(0).send(bench.link, 0.016)
    answer = await bench.run(3).talk(0).run(10).ask()
    assert (answer["verdict"], "unanswered bytes at gpu2" in answer["summary"]) == ("cannot_tell", True)


async def test_marks_are_a_sign_with_nodes_alone(tmp_path):
    desk = Desk(tmp_path, "ecmp-imbalance", polled=lambda device: device.hcas).run(8)
    assert (await desk.verdict() != "not_network", await desk.verdict(4243)) == (True, "not_network")


async def test_frames_that_a_dirty_link_passed_on_are_no_second_cause(tmp_path):
    answer = await Desk(tmp_path, "error-bursts").run(14).ask(job_id=4242)
    assert (len(answer["rises"][0]["ports"]), "with no finding" in answer["summary"]) == (2, False)


async def test_slow_uplink_is_the_cause_for_the_jobs_that_it_holds_up(tmp_path):
    desk = Desk(tmp_path, "uplink-degraded").run(8)
    assert (await desk.verdict(), await desk.verdict(4243)) == ("network", "not_network")


@pytest.mark.parametrize("polled", [bool, lambda d: d.hcas, lambda d: not d.hcas], ids=["both", "nodes", "switches"])
async def test_healthy_job_with_bursts_checkpoints_and_lost_polls_is_cleared(tmp_path, polled):
    desk = Desk(tmp_path, intervals=0, polled=polled)
    desk.watcher._loss, job = 0.01, desk.cluster.jobs[0]
    job.compute_seconds, job.communication_seconds, job.save_every_seconds = 50, 10, 100
    desk.run(10)
    answers = [await desk.run(3).ask(job_id=4242) for _ in range(9)]
    assert {answer["verdict"] for answer in answers} == {"not_network"}


async def test_fault_that_is_back_is_not_said_to_have_ended(bench):
    bench.off.add("leaf2")
    bench.run(4).off.clear()
    await asyncio.to_thread(add, bench.run(3), "leaf2")
    bench.off.add("leaf2")
    answer = await bench.run(4).ask()
    ended, back = sorted(answer["findings"], key=lambda found: found["since"])
    assert (answer["findings"], ended["id"], back["ended"]) == ([back, ended], back["id"], None)
    assert (len(answer["chain"]), answer["exclude"], "ended" in answer["next_step"]) == (3, "gpu[1-3]", False)
    assert log.merged([ended], [back]) == [back, ended]


async def test_switch_that_has_never_answered_may_be_on_the_jobs_path(tmp_path):
    bench = Bench(tmp_path, spines=2, units=2)
    bench.off.add("spine2")
    bench.start()
    answer = await bench.talk(200).run(12).ask()
    assert (answer["verdict"], answer["lacking"]) == ("cannot_tell", ["the place in the fabric of spine2"])


async def test_links_that_all_fall_in_speed_together_have_hurt_the_job(bench):
    for end in (end for name in bench.nodes for end in bench.ports[name]):
        bench.set_speed(end, 100)
    answer = await bench.talk(90).run(6).ask()
    assert (answer["verdict"], "a fall in link speed" in answer["summary"]) == ("network", True)


async def test_send_errors_of_a_nic_are_not_clean(tmp_path):
    bench = Bench(tmp_path, (*PORT_COUNTERS, signals.TRANSMIT_ERRORS))
    bench.rates[bench.link, signals.TRANSMIT_ERRORS] = 3000
    assert await bench.run(3).verdict() == "network"


@pytest.mark.parametrize(("stalled", "well", "verdict"), [(2, 2, "network"), (1.5, 4.5, "cannot_tell")])
async def test_pause_storms_in_bursts_with_switches_alone(stalled, well, verdict):
    cluster, (hca,) = ordeals._build(ordeals.Ordeal(2, ("pause-storm",), duty=1.0))
    watcher = Watcher(cluster, polled=ordeals.SOURCES["switches"], loss=0).run(9)
    for drain, intervals in [(0.01, stalled), (1, well)] * 8:
        hca.ports[0].drain = drain
        cluster.changed()
        watcher.run(intervals)
    site = ordeals._Site(watcher.report, archive=ordeals._Archive(watcher))
    assert (await past.why(site, {"job_id": "4242"}))["verdict"] in (verdict, "network")
