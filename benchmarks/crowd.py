"""How soon a dead leaf is found while 40 clients ask for heavy answers without pause: `python -m benchmarks.crowd`.

The fabric has 64 nodes, and is polled every 2 s. The clients are a process of their own, and half take no gzip.
"""

import argparse
import asyncio
import contextlib
import http.client
import io
import itertools
import json
import multiprocessing
import random
import statistics
import tempfile
import threading
import time
import urllib.request
from functools import partial
from pathlib import Path

import aiohttp

from benchmarks.scale import cpu_seconds, print_heading, timed
from raild.sim.hardware import Shape
from tests.lab.daemon import Raild
from tests.lab.programs import wait_for
from tests.lab.simulation import Simulation

INTERVAL, SPAWN = 2, multiprocessing.get_context("spawn")
COLUMNS = (
    "Clients|Answers a second|raild's CPU|Kept from a core|Dead leaf, median|Slowest|Healthy|Findings|One node|A scrape"
)


def crowd(url, paths, clients, answers):
    async def ask(session, path, encoding):
        while True:
            async with session.get(url + path, headers={"Accept-Encoding": encoding}, raise_for_status=True) as answer:
                async for _ in answer.content.iter_any():
                    pass
            answers.value += 1

    async def everyone():
        wanted = itertools.islice(itertools.cycle(itertools.product(paths, ("gzip", "identity"))), clients)
        async with aiohttp.ClientSession(auto_decompress=False) as session:
            await asyncio.gather(*(ask(session, *own) for own in wanted))

    asyncio.run(everyone())


def probe(url, paths, longest):
    """Note the longest wait of one more client for each of these."""

    def ask(number):
        with contextlib.closing(http.client.HTTPConnection(url.removeprefix("http://"))) as connection:
            while True:
                longest[number] = max(longest[number], timed(connection, paths[number])[1])
                time.sleep(0.25)

    for number in range(len(paths)):
        threading.Thread(target=ask, args=[number]).start()
    threading.Event().wait()


@contextlib.contextmanager
def apart(work, *arguments):
    process = SPAWN.Process(target=work, args=arguments)
    process.start()
    try:
        yield process
    finally:
        process.terminate()
        process.join()


def queued_seconds(pid):
    """The event loop was ready for this long, but had no core. If that is much, the figures are the machine's."""
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[1]) / 1e9


def latencies(sim, raild, trials):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{raild.url}/api/v1/events", timeout=120) as stream:
        events = (json.loads(line[5:])["findings"] for line in stream if line.startswith(b"data:"))
        # The dead stay dead, so each trial has one more to evaluate.
        for leaf in sim.cluster.hardware.leaves[1::2][:trials]:
            time.sleep(random.uniform(2, 3) * INTERVAL)
            began, wanted = time.monotonic(), ("leaf_down", leaf.name)
            sim.change(partial(sim.cluster.power, leaf, False))
            next(e for e in events if wanted in [(f["kind"], f["where"].get("switch")) for f in e])
            yield (time.monotonic() - began) / INTERVAL


def measure(folder, clients, trials):
    with (
        Simulation(folder, "healthy", Shape("rail", 2, 32), INTERVAL) as sim,
        Raild(folder, sim.targets | {"interval": INTERVAL}) as raild,
    ):
        wait_for(lambda: raild.get("/-/ready")[0] == 200, "every target", 120)
        job_id, node = raild.api("jobs")["jobs"][0]["job_id"], raild.api("nodes")["nodes"][0]["node"]
        heavy = "/metrics", "/api/v1/fabric", "/api/v1/audit", f"/api/v1/why?job_id={job_id}"
        quick = "/-/healthy", "/api/v1/findings", f"/api/v1/nodes/{node}?text=1", "/metrics"
        answers, waits = SPAWN.RawValue("q"), SPAWN.RawArray("d", len(quick))
        with apart(crowd, raild.url, heavy, clients, answers) as asking, apart(probe, raild.url, quick, waits):
            wait_for(lambda: answers.value >= clients and all(waits), "the clients")
            began, pid = time.monotonic(), raild.process.popen.pid
            cpu, queued, before = cpu_seconds(pid), queued_seconds(pid), answers.value
            found = list(latencies(sim, raild, trials))
            seconds = time.monotonic() - began
            assert asking.is_alive() or not clients, "a client was refused"
            spent = cpu_seconds(pid) - cpu, queued_seconds(pid) - queued
            load = f"{(answers.value - before) / seconds:.0f}", *(f"{own / seconds:.0%}" for own in spent)
    intervals = (f"{figure:.2f} intervals" for figure in (statistics.median(found), max(found)))
    return str(clients), *load, *intervals, *(f"{wait * 1e3:.0f} ms" for wait in waits)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clients", type=int, nargs="*", default=[0, 40])
    parser.add_argument("--trials", type=int, default=6, choices=range(1, 9))
    options = parser.parse_args()
    print("The last four columns are the longest waits of one more client.\n")
    print_heading(COLUMNS)
    for clients in options.clients:
        # Raild prints its log as it stops.
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            row = measure(Path(folder), clients, options.trials)
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
