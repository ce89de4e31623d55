"""The daemon through 10,000 quick sweeps with job churn and faults: `python -m benchmarks.soak`. It fails on a leak."""

import argparse
import contextlib
import io
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

from raild.config.settings import MIN_INTERVAL
from raild.sim import node
from raild.sim.hardware import Shape
from tests.lab.daemon import Raild
from tests.lab.programs import wait_for
from tests.lab.simulation import Simulation

# In sweeps. Every job is replaced at each step, and one fault comes and goes in each round.
STEP, ROUND, FAULT_FROM, FAULT_UNTIL = 2, 250, 50, 100
FAULTS = ("leaf-down", "link-down", "node-down", "spine-down")
# How much each may grow over the second half of the run.
ALLOWED = {"Memory, MB": 1.02, "Descriptors": 1.0, "Threads": 1.0, "Series": 1.0, "State file, kB": 1.25}


def scrape(raild):
    return sum(not line.startswith("#") for line in raild.get("/metrics")[1].splitlines())


def usage(raild):
    """Memory without the pages of libraries, which the kernel takes back at will and so could hide a leak."""
    process = Path(f"/proc/{raild.process.popen.pid}")
    kibibytes = int((process / "status").read_text().partition("RssAnon:")[2].split()[0])
    counts = [len(os.listdir(process / part)) for part in ("fd", "task")]
    return [
        kibibytes * 1024 / 1e6,
        *counts,
        scrape(raild),
        raild.path.with_name("state").joinpath("raild.db").stat().st_size / 1e3,
    ]


def replace_jobs(cluster):
    ended, cluster.jobs = cluster.jobs, []
    for job in ended:
        cluster.start_job(job.nodes)
    return len(ended)


def soak(folder, sweeps):
    """Yields the sweeps, jobs and findings so far and the usage, after each round of every fault."""
    swept, answer = Counter(), node.report

    def counting(cluster, device, command):
        swept[device.name] += " sweep " in command
        return answer(cluster, device, command)

    with mock.patch.object(node, "report", counting), Simulation(folder, FAULTS[0], Shape(gpus=2), MIN_INTERVAL) as sim:
        stage, jobs, readings = sim.stage, 0, []
        with Raild(
            folder, sim.targets | {"interval": MIN_INTERVAL, "history_retention": "60s", "discovery_interval": "6s"}
        ) as raild:
            for done in range(STEP, sweeps + 1, STEP):
                wait_for(lambda done=done: max(swept.values(), default=0) >= done, "the next sweeps")
                jobs += sim.change(lambda: replace_jobs(sim.cluster))
                readings = [*readings[-19:], usage(raild)]
                if done % ROUND == FAULT_FROM:
                    sim.change(stage.strike)
                elif done % ROUND == FAULT_UNTIL:
                    following = FAULTS[(done // ROUND + 1) % len(FAULTS)]
                    sim.change(lambda following=following: stage.mend(following))
                elif done % (ROUND * len(FAULTS)) == 0:
                    # The median, since a scrape or a write holds a descriptor, and a new job has no rates yet.
                    medians = [sorted(column)[len(column) // 2] for column in zip(*readings, strict=True)]
                    yield done, jobs, raild.process.output.count(" opened "), medians
            assert "Traceback" not in raild.process.output, raild.process.output


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweeps", type=int, default=10_000, help="a multiple of 2,000")
    options, out, rows = parser.parse_args(), sys.stdout, {}
    print(f"| Sweeps | Jobs | Findings | {' | '.join(ALLOWED)} |\n{'|--:' * (3 + len(ALLOWED))}|", flush=True)
    # Raild prints its log as it stops.
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        for done, jobs, findings, rows[done] in soak(Path(folder), options.sweeps):
            print("|", " | ".join(f"{n:,.0f}" for n in (done, jobs, findings, *rows[done])), "|", file=out, flush=True)
    growth = {
        name: last / half
        for name, half, last in zip(ALLOWED, rows[options.sweeps // 2], rows[options.sweeps], strict=True)
    }
    print("\nThe end against the middle:", "; ".join(f"{name} {ratio:.3f}" for name, ratio in growth.items()))
    if leaks := [name for name, ratio in growth.items() if ratio > ALLOWED[name]]:
        sys.exit(f"Not flat: {'; '.join(leaks)}")


if __name__ == "__main__":
    main()
