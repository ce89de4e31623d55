"""The daemon and a worker through 50,000 quick sweeps, with jobs, faults and drains: `python -m benchmarks.soak`.

It fails on a leak, and says which objects grew in number.
"""

import argparse
import contextlib
import io
import json
import os
import signal
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path
from unittest import mock

from benchmarks.census import PATIENCE_SECONDS
from raild.cli.order import order
from raild.formats import drain_ledger
from raild.model.drain import Deed, Ledger
from raild.sim import node
from raild.sim.hardware import Shape
from tests.corpus import ROOT
from tests.lab import daemon
from tests.lab.programs import wait_for
from tests.lab.simulation import Simulation

INTERVAL = 0.05
# No configuration may ask for so short an interval.
LAUNCHER = "import raild.cli, raild.config.settings as settings; settings.MIN_INTERVAL = 0; raild.cli.main()"
# Every retention is short, so that the run goes far past it.
SETTINGS = {
    "interval": INTERVAL,
    "workers": 1,
    "discovery_interval": 30 * INTERVAL,
    "history_retention": "60s",
    "link_health": {"interval": 30 * INTERVAL, "retention": "60s"},
    "recording": {"keep": "60s"},
    "jobs": {"file": "jobs.yml", "retention": "60s"},
}
# These are in sweeps. Every job is replaced at each step. Each round has one fault, one drain and some scrapes.
STEP, SCRAPE, ROUND, FAULT_FROM, FAULT_UNTIL = 2, 50, 250, 50, 100
FAULTS = ("leaf-down", "link-down", "node-down", "spine-down")
ROW = ROUND * len(FAULTS)
CENSUS = 5 * ROW
PROCESSES = ("Daemon", "Worker")
# Each may grow by this much over the second half of the run. Any other column is a file in the state directory.
ALLOWED = {"Daemon, MB": 1.02, "Worker, MB": 1.02, "Descriptors": 1.0, "Threads": 1.0, "Series": 1.0}
# Each cable's first trend is written when the clock strikes the hour, whenever in the run that is.
ALLOWED["links.db, kB"] = 2.5
ALLOWED_OF_FILE = 1.25


def processes(raild):
    own = raild.process.popen.pid
    (worker,) = wait_for(lambda: Path(f"/proc/{own}/task/{own}/children").read_text().split()[:1], "the worker")
    return dict(zip(PROCESSES, (own, int(worker)), strict=True))


def kilobytes(path):
    size = 0
    for file in path.iterdir() if path.is_dir() else [path]:
        with contextlib.suppress(FileNotFoundError):
            size += file.stat().st_size
    return size / 1e3


def usage(raild, pids):
    """Memory is without the pages of libraries, which the kernel takes back at will and so could hide a leak."""
    found = {}
    for name, pid in pids.items():
        kibibytes = int(Path(f"/proc/{pid}/status").read_text().partition("RssAnon:")[2].split()[0])
        found[f"{name}, MB"] = kibibytes * 1024 / 1e6
    for name, part in (("Descriptors", "fd"), ("Threads", "task")):
        found[name] = sum(len(os.listdir(f"/proc/{pid}/{part}")) for pid in pids.values())
    found["Series"] = sum(not line.startswith("#") for line in raild.get("/metrics")[1].splitlines())
    # A journal lasts only as long as a write.
    files = sorted(path for path in raild.path.with_name("state").iterdir() if not path.name.endswith("-journal"))
    return found | {f"{path.name}, kB": kilobytes(path) for path in files}


def census(folder, pids):
    """One that fails is left out, since it must not cost the run."""
    found = Counter()
    for name, pid in pids.items():
        path = folder / f"census-{pid}.json"
        os.kill(pid, signal.SIGUSR1)
        try:
            counts = json.loads(wait_for(path.read_text, "an answer", PATIENCE_SECONDS))
        except (AssertionError, ValueError) as error:
            print(f"The census of the {name.lower()} failed: {getattr(error, 'doc', error)}", file=sys.stderr)
            return None
        finally:
            path.unlink(missing_ok=True)
        found.update({f"{name}: {what}": number for what, number in counts.items()})
    return found


def replace_jobs(cluster):
    ended, cluster.jobs = cluster.jobs, []
    for job in ended:
        cluster.start_job(job.nodes)
    return len(ended)


def drain(raild, version, number):
    """Hand over a ledger as `raild drain` does, and return its version. No scheduler is involved."""
    deeds = tuple(Deed(f"{number}-{n}", time.time(), "drain", "soak", "raild: a test", f"gpu{n}") for n in range(8))
    return order(raild.url, "drain", version, ledger=drain_ledger.dump(Ledger(deeds=deeds)))["version"]


def soak(folder, sweeps):
    """Yield the counts so far, the usage and any census, after each round of every fault."""
    swept, answer, progress = Counter(), node.report, threading.Condition()

    def counting(cluster, device, command):
        with progress:
            swept[device.name] += " sweep " in command
            if swept[device.name] >= done:
                progress.notify()
        return answer(cluster, device, command)

    # Python runs this at the start of the daemon and of its worker.
    (folder / "sitecustomize.py").write_text(f"from benchmarks import census; census.install({str(folder)!r})")
    env, done, jobs, version, readings = {"PYTHONPATH": f"{folder}:{ROOT}"}, 0, 0, "new", []
    with (
        mock.patch.object(node, "report", counting),
        mock.patch.object(daemon, "RAILD", (sys.executable, "-c", LAUNCHER)),
        Simulation(folder, FAULTS[0], Shape(gpus=2), INTERVAL) as sim,
        daemon.Raild(folder, sim.targets | SETTINGS, env=env) as raild,
    ):
        pids, began = processes(raild), time.monotonic()
        while (done := done + STEP) <= sweeps:
            with progress:
                assert progress.wait_for(lambda: max(swept.values(), default=0) >= done, 60), "the sweeps have stopped"
            jobs += sim.change(lambda: replace_jobs(sim.cluster))
            if done % SCRAPE == 0:
                readings.append(usage(raild, pids))
            if done % ROUND == FAULT_FROM:
                sim.change(sim.stage.strike)
            elif done % ROUND == FAULT_UNTIL:
                sim.change(lambda: sim.stage.mend(FAULTS[(done // ROUND + 1) % len(FAULTS)]))
                version = drain(raild, version, done)
            elif done % ROW == 0:
                # These are medians, since a scrape or a write holds a descriptor, and a new job has no rates yet.
                medians = {name: statistics.median_low(r.get(name, 0) for r in readings) for name in readings[-1]}
                counts = {"Sweeps": done, "Seconds": time.monotonic() - began, "Jobs": jobs}
                objects = census(folder, pids) if done % CENSUS == 0 or done in (sweeps // 2, sweeps) else None
                yield counts | {"Findings": raild.process.output.count(" opened ")}, medians, objects
                readings.clear()
                # The sweeps that went by during a census had no new jobs, so they do not count.
                with progress:
                    swept.subtract({name: count - done for name, count in swept.items()})
        assert "Traceback" not in raild.process.output, raild.process.output


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweeps", type=int, default=50_000, help=f"a multiple of {2 * ROW:,}")
    parser.add_argument(
        "--censuses", type=Path, help="a file that takes the counts of objects, as a line for each census"
    )
    options, out, rows = parser.parse_args(), sys.stdout, []
    if options.sweeps <= 0 or options.sweeps % (2 * ROW):
        parser.error(f"--sweeps takes a multiple of {2 * ROW:,}")
    # Raild prints its log as it stops.
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        for counts, used, objects in soak(Path(folder), options.sweeps):
            if not rows or used.keys() != rows[-1][0].keys():
                print(f"| {' | '.join(counts | used)} |\n{'|--:' * len(counts | used)}|", file=out)
            rows.append((used, objects))
            cells = (f"{n:,.{1 if name.endswith('MB') else 0}f}" for name, n in (counts | used).items())
            print("|", " | ".join(cells), "|", file=out, flush=True)
            if options.censuses and objects:
                with options.censuses.open("a") as file:
                    print(json.dumps(objects), file=file)
    half = rows[: len(rows) // 2]
    objects_then, (end, objects) = half[-1][1], rows[-1]
    # A busy host makes any one row low in series, so the end is held against the most of the first half.
    growth = {name: max(last, 1) / max(1, *(used.get(name, 0) for used, _ in half)) for name, last in end.items()}
    print("\nThe end against the first half:", "; ".join(f"{name} {ratio:.3f}" for name, ratio in growth.items()))
    print("\nWhat grew most in that time:")
    for what, more in (objects - objects_then).most_common(20) if objects and objects_then else ():
        print(f"{more:+9,} to {objects[what]:9,}  {what}")
    if leaks := [name for name, ratio in growth.items() if ratio > ALLOWED.get(name, ALLOWED_OF_FILE)]:
        sys.exit(f"Not flat: {'; '.join(leaks)}")


if __name__ == "__main__":
    main()
