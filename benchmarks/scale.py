"""What the daemon costs on the reference fabric, scraped every interval: `python -m benchmarks.scale [UNITS...]`.

CPU and memory are given for the daemon and then for each worker.
"""

import argparse
import contextlib
import gzip
import http.client
import io
import itertools
import json
import os
import resource
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from pathlib import Path

from benchmarks.reference import GPUS, NODES
from tests.corpus import ROOT
from tests.lab.daemon import Raild
from tests.lab.programs import Process, wait_for

INTERVAL, RELEASE = 10, "14976ab"
COLUMNS = "GPUs|Workers|Series|First full map|CPU a sweep|Peak memory|First byte|Whole scrape|Longest stall"


def cpu_seconds(pid):
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def peak_megabytes(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def family(pid):
    """The daemon, and then its workers."""
    return [pid, *map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())]


def added(values, form):
    return " + ".join(format(value, form) for value in values)


def connected(raild):
    return contextlib.closing(http.client.HTTPConnection(raild.url.removeprefix("http://"), timeout=300))


def timed(connection, path):
    """The seconds to the first byte of the body and to the last, and the body."""
    began = time.monotonic()
    connection.request("GET", path, headers={"Accept-Encoding": "gzip"})
    response = connection.getresponse()
    body, first = response.read(1), time.monotonic() - began
    body += response.read()
    return first, time.monotonic() - began, body


@contextlib.contextmanager
def stalls(raild):
    """A request on a kept connection that needs nothing but the event loop waits as long as that is stalled."""
    waits, stop = [], threading.Event()

    def probe():
        with connected(raild) as connection:
            while not stop.wait(0.1):
                waits.append(timed(connection, "/-/healthy")[1])

    thread = threading.Thread(target=probe)
    thread.start()
    try:
        yield waits
    finally:
        stop.set()
        thread.join()


@contextlib.contextmanager
def served(folder, units, root=ROOT):
    with contextlib.ExitStack() as stack:
        kinds = ("switches", "nodes")
        command = [sys.executable, "-m", "benchmarks.reference", folder, units]
        servers = [Process([*command, kind], folder / f"{kind}.log", {"PYTHONPATH": str(root)}) for kind in kinds]
        for server in servers:
            stack.callback(server.stop)
        for server in servers:
            wait_for(lambda server=server: "serving" in server.output or server.popen.poll(), "the simulator", 180)
            assert server.popen.poll() is None, server.output
        targets = {kind: json.loads((folder / f"{kind}.json").read_text()) for kind in kinds}
        yield targets | {"jobs": write_jobs(folder, [group["names"] for group in targets["nodes"]])}


def write_jobs(folder, names):
    """There is a job on each two units; the last takes the odd one too."""
    starts = [*range(0, len(names) - NODES, 2 * NODES), len(names)]
    jobs = [{"job_id": str(start), "nodes": names[start:end]} for start, end in itertools.pairwise(starts)]
    (folder / "jobs.yml").write_text(json.dumps(jobs))
    return {"file": "jobs.yml"}


class Scrapes:
    """There is one each interval, as Prometheus makes them."""

    def __init__(self, raild):
        self._raild, self._due = raild, time.monotonic()

    def make(self, count):
        made = []
        for _ in range(count):
            with connected(self._raild) as connection:
                made.append(timed(connection, "/metrics"))
            self._due += INTERVAL
            time.sleep(max(self._due - time.monotonic(), 0))
        return made

    @contextlib.contextmanager
    def going_on(self, count=3):
        thread = threading.Thread(target=self.make, args=[count])
        thread.start()
        yield
        thread.join()


def scrape_cells(scrapes, waits):
    """Return the series, and the worst of the first byte, the whole scrape and the stall."""
    text = gzip.decompress(scrapes[-1][2])
    first, last = (max(scrape[n] for scrape in scrapes) for n in (0, 1))
    series = format(text.count(b"\n") - text.count(b"\n#") - 1, ",")
    return series, f"{first * 1e3:.0f} ms", f"{last:.1f} s", f"{max(waits) * 1e3:.0f} ms"


def complain(status):
    trouble = [f["summary"] for f in status["findings"] if f["severity"] != "info"]
    trouble += [f"{t['target']}: {t['error'] or t['gaps']}" for t in status["targets"] if t["error"] or t["gaps"]]
    if trouble:
        print(f"{len(trouble)} faults on a healthy fabric, such as: {trouble[0]}", file=sys.stderr)


def add_lengths(parser):
    parser.add_argument("--warm-up", type=int, default=30, help="after 30 sweeps, every module has been read once")
    parser.add_argument("--sweeps", type=int, default=30, help="30 make one round of discoveries and of modules")


def print_heading(columns):
    print(f"| {' | '.join(columns.split('|'))} |\n{'|--:' * len(columns.split('|'))}|", flush=True)


def released(folder):
    """Return the source of the release that is measured against. Its own simulator serves it the same fabric."""
    archive = subprocess.run(
        ["git", "-C", ROOT, "archive", RELEASE, "raild", "benchmarks"], capture_output=True, check=True
    ).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder / "released", filter="tar")
    return folder / "released"


def measure(folder, units, options, variant):
    root = released(folder) if variant == "released" else ROOT
    with served(folder, units, root) as targets:
        began = time.monotonic()
        settings = targets | {"interval": INTERVAL} | ({"metrics": {"lean": True}} if options.lean else {})
        settings |= {"workers": int(variant)} if variant.isdigit() else {}
        with Raild(folder, settings, env={"PYTHONPATH": str(root)}) as raild:
            pid = raild.process.popen.pid
            print(f"{units} units: raild is process {pid}, in {folder}", file=sys.stderr)

            def whole():
                time.sleep(1)
                return raild.get("/-/ready")[0] == 200 and all(t["up"] for t in raild.api("status")["targets"])

            wait_for(whole, "every target", 600)
            mapped, outline = time.monotonic() - began, raild.api("status")["fabric"]
            assert (outline["nodes"], outline["leaves"], outline["rails"]) == (units * NODES, units * GPUS, GPUS)
            scrapes, pids = Scrapes(raild), family(pid)
            # The release reads no modules.
            scrapes.make(min(options.warm_up, 4) if variant == "released" else options.warm_up)
            before, since = list(map(cpu_seconds, pids)), time.monotonic()
            with stalls(raild) as waits:
                measured = scrapes.make(options.sweeps)
            share = INTERVAL / (time.monotonic() - since)
            cpu = [(cpu_seconds(pid) - was) * share for pid, was in zip(pids, before, strict=True)]
            memory = list(map(peak_megabytes, pids))
            complain(raild.api("status"))
    series, *times = scrape_cells(measured, waits)
    size = f"{units * NODES * GPUS:,}", variant if variant == "released" else str(len(pids) - 1), series
    return [*size, f"{mapped:.0f} s", f"{added(cpu, '.2f')} s", f"{added(memory, '.0f')} MB", *times], sum(cpu)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("units", type=int, nargs="*", default=[32])
    add_lengths(parser)
    parser.add_argument("--workers", default="released,0,default", help="a run for each: released, default or a number")
    parser.add_argument("--lean", action="store_true")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    print_heading(COLUMNS)
    for units in options.units:
        costs = {}
        for variant in options.workers.split(","):
            # Raild prints its log as it stops.
            with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
                row, costs[variant] = measure(Path(folder), units, options, variant)
            print(f"| {' | '.join(row)} |", flush=True)
        if base := costs.pop("released", None):
            print("\nCPU against the release:", "; ".join(f"workers {v}, {cpu / base:.2f}" for v, cpu in costs.items()))


if __name__ == "__main__":
    main()
