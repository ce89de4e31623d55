"""Polling in worker processes: it changes no answer, and a worker that dies or hangs gives no all-clear."""

import asyncio
import contextlib
import json
import os
import pickle
import re
import shutil
import signal
import socket
from collections import Counter
from operator import methodcaller
from pathlib import Path

import aiohttp
import pytest

from raild.api import documents, node_fitness
from raild.collect.poller import Outlet
from raild.collect.workers import channel, messages, pool, worker
from raild.model import signals
from raild.model.events import Failed
from raild.model.observation import Key, Observation, Target, switch_port
from raild.model.routes import RouteReport, RouteTables
from raild.model.subnet import SubnetReport, Survey
from raild.sim.hardware import Shape
from raild.sim.servers import Servers
from raild.sim.staging import Stage
from raild.sources.registry import SOURCES
from tests.lab.daemon import Raild
from tests.lab.programs import wait_for
from tests.rig import Rig
from tests.watching import until, watching

PROTOCOLS = ("snmp", "gnmi", "eapi", "nvue")
INTERVAL = 0.5
# These tell of the process, of the moment, or of sums since the daemon's own start.
OWN_VALUES = re.compile(
    r"(process|python)_|raild_(worker|target|snapshot|finding_info|rail_|job_|lost)|_ratio|_timestamp"
)


def findings(report):
    return [(f.id, f.severity, f.summary, f.where, f.impact) for f in report.findings]


def is_alive(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


async def answers(daemon):
    """The map, where a rank is, and every series, with its value where that comes from the fabric."""
    async with aiohttp.ClientSession(daemon.url) as session:
        texts = [await (await session.get(path)).text() for path in ("/metrics", "/api/v1/fabric", "/api/v1/audit")]
    lines = (line for line in texts[0].replace(daemon.url, "").splitlines() if not line.startswith("#"))
    series = {line.rpartition(" ")[0] if OWN_VALUES.search(line.partition("{")[0]) else line for line in lines}
    return series, [json.loads(text) | {"updated": None} for text in texts[1:]]


async def test_answers_are_the_same_with_workers_and_one_that_dies_or_hangs_resolves_nothing(
    tmp_path, monkeypatch, caplog
):
    stage, served = Stage("leaf-down", Shape(gpus=2), INTERVAL), tmp_path / "served"
    served.mkdir()
    servers = Servers(stage.cluster, served, PROTOCOLS)
    async with servers.running(), contextlib.AsyncExitStack() as stack:
        switches = [
            {key: switch[key] for key in ("names", "address", protocol)}
            for switch, protocol in zip(servers.targets["switches"], PROTOCOLS * 2, strict=False)
        ]
        settings = servers.targets | {"interval": INTERVAL, "switches": switches, "link_health": {"interval": 2}}
        settings["jobs"] = {"file": str(served / "jobs.yml"), "stall_after": "1h"}
        divided, alone = [
            await stack.enter_async_context(
                watching(shutil.copytree(served, tmp_path / str(n)), settings | {"workers": n})
            )
            for n in (2, 0)
        ]
        stage.strike()
        for daemon in (alone, divided):
            await until(daemon, lambda report: [f.kind for f in report.findings] == ["leaf_down"])
        dead_leaf = findings(alone.site.report)
        assert findings(divided.site.report) == dead_leaf

        # While the simulator's clock stands still, both must come to the same figures.
        stage.cluster.advance = lambda _: None
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(60):
                while (one := await answers(alone)) != (other := await answers(divided)):
                    await divided.site.changed.wait()
        assert (sorted(one[0] ^ other[0]), one[1]) == ([], other[1])
        assert {"raild_switch_port_transmit_bytes_total", "raild_nic_up"} <= {x.partition("{")[0] for x in one[0]}
        assert any("power" in line for line in one[0])

        def lost(report):
            assert [finding.id for finding in report.findings] == [dead_leaf[0][0]]
            return {target.name for target, status in report.snapshot.targets.items() if status.no_worker}

        for daemon in (alone, divided):
            poller = daemon._schedule.poller_of(Target("leaf01", "snmp", "switch"))
            assert await poller.ask(methodcaller("ports_at", [1002])) == ["swp2"]

        killed, stopped = divided._schedule.workers
        os.kill(killed.pid, signal.SIGKILL)
        assert len(lost(await until(divided, lost))) == 7
        assert "until their worker is back" in "".join(documents.blind_spots(divided.site.report))
        await until(divided, lambda report: not lost(report))
        os.kill(pid := stopped.pid, signal.SIGSTOP)
        monkeypatch.setattr(worker, "QUIET_BEATS", 3)
        await until(divided, lost)
        assert is_alive(pid)
        # This spares the test the rest of the wait.
        stopped._quiet_beats = worker.HUNG_BEATS
        await until(divided, lambda report: not lost(report) and stopped.restarts)
        assert not is_alive(pid)
        assert "worker 0 was ended by signal 9" in caplog.text and "worker 1 hung" in caplog.text

        del stage.cluster.advance
        servers.catch_up()
        stage.mend("leaf-down")
        await until(divided, lambda report: not report.findings)
        pids = [one.pid for one in divided._schedule.workers]
    assert not any(map(is_alive, pids))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_reload_keeps_the_workers_and_not_even_one_that_hangs_outlives_the_daemon(tmp_path, number):
    with socket.socket(type=socket.SOCK_DGRAM) as mute:
        mute.bind(("127.0.0.1", 0))
        snmp = {"community": "c", "timeout": "100ms", "retries": 0}
        groups = [{"names": n, "address": f"127.0.0.1:{mute.getsockname()[1]}", "snmp": snmp} for n in "ab"]
        with Raild(tmp_path, {"workers": 1, "switches": groups[:1]}) as raild:
            pid = raild.process.popen.pid
            wait_for(lambda: "a (snmp): no SNMP reply" in raild.process.output, "the worker's line in the log")
            children = Path(f"/proc/{pid}/task/{pid}/children")
            (child,) = map(int, children.read_text().split())
            raild.settings["switches"] = groups[1:]
            raild.write()
            os.kill(pid, signal.SIGHUP)
            wait_for(lambda: "b (snmp): no SNMP reply" in raild.process.output, "the new switch")
            assert (children.read_text().split(), raild.values("raild_workers")) == ([str(child)], [1])
            os.kill(child, signal.SIGSTOP)
            os.kill(pid, number)
            raild.process.popen.wait(30)
            wait_for(lambda: not is_alive(child), "the worker to end")
    assert "Traceback" not in raild.process.output


def test_worker_that_keeps_dying_is_blindness_and_one_restart_is_not():
    def without_worker(rig, intervals):
        lost = {"pending": True, "no_worker": True}
        rig._poll = lambda name: rig.engine.apply(Failed(rig.target(name), rig.now, "not polled", **lost))
        del rig.run(intervals)._poll
        return rig

    once = without_worker(Rig().run(2), 7).run(3)
    assert once.kinds_ever == []
    assert {own.state for own in node_fitness.judge(once.report).values()} == {"fit"}
    rig = Rig().run(2)
    for _ in range(4):
        without_worker(rig, 3).run(1)
    assert (rig.kinds_ever, rig.finding.reason) == (["monitor_blind"], "worker")
    assert rig.run(3).kinds == []


async def test_target_whose_turn_is_far_off_does_not_pass_for_a_dead_worker(monkeypatch):
    monkeypatch.setattr(worker, "HEARTBEAT_SECONDS", 0.001)
    monkeypatch.setattr(worker, "STEADY_BEATS", 3)
    monkeypatch.setattr(worker, "_kill", lambda _: None)
    engine = Rig().run(2).engine
    back, heard = worker.Worker(0, engine.plan), {}
    outlet = Outlet(lambda event: heard.update({event.target.name: event}), bool, lambda _: None)
    slow, quick = (worker.RemotePoller(back, None, Target(name, "snmp", "switch"), outlet) for name in "ab")
    for poller in (slow, quick):
        back.add(poller, 0)
    back._lose_all("does not answer")
    back._trouble = ""
    back._hear(messages.Heard(quick.number, Failed(quick.target, 0, "no reply")))
    assert heard["a"].no_worker
    await back._watch(None)
    assert (heard["a"].no_worker, heard["a"].pending, heard["b"].error) == (False, True, "no reply")


async def test_channel_keeps_the_identity_of_what_repeats_and_lets_go_of_the_rest():
    sender, receiver = [await channel.Channel.over(end) for end in socket.socketpair()]
    batches = receiver.batches()

    async def carried(*messages):
        for message in messages:
            sender.send(message)
        received = []
        while len(received) < len(messages):
            received += (batch := await anext(batches))
            assert len(batch) <= channel.MAX_BATCH
        return received

    def seen(name, port):
        keys = (Key(switch_port("", port), signals.UP), Key(switch_port("", port), signals.TRANSMIT_BYTES))
        return Observation.of(Target(name, "snmp", "switch"), keys, [None, 2**64 - 1], 1.0, 2.0)

    a, b = await carried(seen("a", "swp1"), seen("b", "swp1"))
    again, changed = await carried(seen("a", "swp1"), seen("b", "swp2"))
    assert a.keys is b.keys is again.keys and a.keys[0].signal is signals.UP
    assert (changed.keys, changed.values.tolist(), changed.valid.tolist()) == (
        seen("b", "swp2").keys,
        [0, 2**64 - 1],
        [False, True],
    )
    subnet = SubnetReport(Target("ib", "infiniband", "subnet"), 0, (seen("a", "swp1"),), Survey("ib", {}, ()))
    routes = RouteReport(Target("a", "routes", "routes"), RouteTables({}), 0, 0)
    first, second = await carried(subnet, routes), await carried(subnet, routes)
    assert first[0].survey is second[0].survey == subnet.survey and first[1].tables is second[1].tables
    await carried(*(seen("a", f"swp{n}") for n in range(300)))
    (after,) = await carried(seen("b", "swp2"))
    assert after.keys == changed.keys and after.keys is not changed.keys
    sender.close()
    assert [batch async for batch in batches] == []
    receiver.close()


def test_every_source_can_be_made_in_a_worker():
    for spec in SOURCES.values():
        assert spec.under == "jobs" or pickle.loads(pickle.dumps(spec.make)) is spec.make


@pytest.mark.parametrize(
    ("targets", "cores", "workers"), [(500, 64, 0), (501, 64, 1), (1665, 1, 0), (1665, 2, 1), (6657, 64, 7)]
)
def test_default_number_of_workers(targets, cores, workers):
    assert pool.default_count(targets, cores) == workers


@pytest.mark.parametrize(("limit", "cores"), [("max 100000", 16), ("150000 100000", 2), ("9900000 100000", 16)])
def test_cpu_limit_of_a_container_counts(tmp_path, monkeypatch, limit, cores):
    (tmp_path / "cpu.max").write_text(limit + "\n")
    monkeypatch.setattr(pool, "_CPU_LIMIT", tmp_path / "cpu.max")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    assert pool.cores() == cores


def test_targets_are_spread_evenly_and_never_moved():
    switches = [Target(f"s{n}", *source) for n in range(4) for source in (("eapi", "switch"), ("routes", "routes"))]
    nodes = [Target(f"n{n}", "ssh", "node") for n in range(12)]
    before = pool.spread([*switches, *nodes[:6], Target("slurm", "slurm", "jobs")], 2, {})
    assert Counter((name[0], place) for name, place in before.items()) == {
        ("s", 0): 2, ("s", 1): 2, ("n", 0): 3, ("n", 1): 3
    }  # fmt: skip
    after = pool.spread([*switches, *nodes], 3, before)
    assert before.items() < after.items()
    assert Counter(after[node.name] for node in nodes) == {0: 4, 1: 4, 2: 4}
