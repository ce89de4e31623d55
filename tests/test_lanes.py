"""Answers queue, are shared, and give way to an evaluation; and what is kept of /metrics is never out of date."""

import asyncio
import gzip
import json
import threading
from dataclasses import replace

import aiohttp
import pytest
from aiohttp.test_utils import TestClient, TestServer

from raild.api import documents
from raild.api.state import AppState
from raild.model import signals
from raild.serve import app, blocks, exposition, json_text, lanes, metrics, ports
from raild.serve.lanes import Lane, Shared
from tests.rig import Rig


@pytest.fixture
def state():
    return AppState(Rig(nodes=2, gpus=2).run(2).report)


async def test_one_answer_serves_a_crowd_but_nobody_who_asks_after_a_newer_report(state):
    begun, go, made = threading.Event(), threading.Event(), []

    def make(own):
        begun.set()
        go.wait(10)
        made.append(own.report)
        return own.report

    shared, first = Shared(Lane(state), make, lambda own: own.notice), state.report
    early = asyncio.create_task(shared.get())
    await asyncio.to_thread(begun.wait, 10)
    state.publish(second := replace(first))
    late = asyncio.gather(*(shared.get() for _ in range(10)))
    go.set()
    assert (await early, await late, await shared.get(), made) == (first, [second] * 10, second, [first, second])
    state.notice = "drill"
    await shared.get()
    assert len(made) == 3


async def test_a_failure_is_not_kept(state):
    divisors = [1, 0]
    shared = Shared(Lane(state), lambda _: 1 / divisors.pop())
    failure, answer = await asyncio.gather(shared.get(), shared.get(), return_exceptions=True)
    assert (type(failure), answer) == (ZeroDivisionError, 1)


async def test_work_waits_for_an_evaluation_unless_that_hangs(state, monkeypatch):
    under_way = [True] * 3
    state.evaluating = lambda: bool(under_way) and under_way.pop()
    assert await Shared(Lane(state), lambda _: len(under_way)).get() == 0
    monkeypatch.setattr(lanes, "PATIENCE_SECONDS", 0.01)
    state.evaluating = lambda: True
    assert await Shared(Lane(state), lambda _: "late").get() == "late"


async def test_a_disk_that_hangs_holds_up_only_what_reads_it_and_one_question_at_a_time(state, monkeypatch):
    reading, go = asyncio.Queue(), asyncio.Event()

    class Hanging:
        async def between(self, *question):
            reading.put_nowait(question)
            await go.wait()
            return []

    state.archive = Hanging()
    monkeypatch.setattr(app, "_WRITE_BYTES", 1000)
    async with TestClient(TestServer(app.application(state), host="127.0.0.1")) as client:
        waiting = asyncio.gather(*(client.get("/api/v1/why?job_id=7") for _ in range(3)))
        await reading.get()
        for path in ("/metrics", "/", "/page/now", "/api/v1/findings", "/api/v1/nodes/gpu1", "/api/v1/status"):
            assert await (await client.get(path, raise_for_status=True)).read()
        fabric = json.dumps(documents.fabric(state) | documents.freshness(state))
        assert await (await client.get("/api/v1/fabric")).text() == fabric
        assert reading.empty()
        go.set()
        assert [response.status for response in await waiting] == [404] * 3


@pytest.mark.parametrize("encoding", ["gzip", "identity"])
@pytest.mark.parametrize("version", [aiohttp.HttpVersion10, aiohttp.HttpVersion11], ids=["1.0", "1.1"])
@pytest.mark.parametrize("mishap", ["bug", "deadline"])
async def test_a_scrape_that_is_cut_short_does_not_look_whole(state, monkeypatch, mishap, version, encoding):
    """A proxy may speak HTTP/1.0. The first lines alone are those of a raild that is ready and sees no fault."""

    async def scrape():
        headers = {"Accept-Encoding": encoding, "Connection": "close"}
        response = await client.get("/metrics", headers=headers, raise_for_status=True)
        return gzip.decompress(await response.read()) if encoding == "gzip" else await response.read()

    server = TestServer(app.application(state), host="127.0.0.1")
    async with TestClient(server, version=version, auto_decompress=False) as client:
        assert b"\nraild_target_up{" in await scrape()
        state.publish(replace(state.report))
        if mishap == "bug":
            monkeypatch.setattr(metrics, "blocks", lambda *_: 1 / 0)
        else:
            monkeypatch.setattr(app, "SCRAPE_SECONDS", 0.02)
            state.evaluating = lambda: True
        with pytest.raises((aiohttp.ClientError, EOFError)):
            await scrape()


@pytest.mark.parametrize("items", [0, 32, 33, 64, 100])
def test_json_in_pieces_is_json_whole(items):
    document = {'é"': [{"n": [n]} for n in range(items)], "none": None}
    assert json_text.encode(document) == json.dumps(document).encode()


@pytest.mark.parametrize("texts", [[], [b""], [b"a 1\n", b"", bytes(range(256)) * 5000, b"b 2\n"]])
def test_blocks_make_one_gzip_stream(texts):
    stream, runs = blocks.Gzip(), list(blocks.runs(map(blocks.pack, texts)))
    assert gzip.decompress(b"".join([*map(stream.add, runs), stream.end()])) == b"".join(texts)
    assert b"".join(run.text for run in runs) == b"".join(texts)


@pytest.mark.parametrize(("value", "text"), [('"', r"\""), ("\\", r"\\"), ("\n", r"\n"), (0, "0"), ("", "")])
def test_labels_are_escaped(value, text):
    assert exposition.label_text(("a", "b", "c"), ("x", None, value)) == f'{{a="x",c="{text}"}}'


def test_kept_blocks_say_what_new_ones_would(monkeypatch):
    monkeypatch.setattr(ports, "_BATCH", 3)
    rig, seen = Rig(), set()
    wire = rig.wire("gpu1", 0)
    for change in (
        lambda: rig.send(wire, 100),
        lambda: rig.send(wire, 0),
        lambda: rig.unreadable.add((wire, signals.RECEIVE_BYTES)),
        lambda: rig.cut.add(rig.wire("gpu2", 1)),
        lambda: rig.silent.add("leaf3"),
        lambda: setattr(rig, "jobs", ()),
        rig.silent.clear,
    ):
        change()
        state = AppState(rig.run(4).report)
        kept = b"".join(metrics.text(state.report, state))
        for cache in (ports._batches_of, metrics._job_blocks, metrics._wire_blocks, metrics._map_blocks):
            cache.cache_clear()
        assert kept == b"".join(metrics.text(state.report, state)) and kept not in seen
        seen.add(kept)
