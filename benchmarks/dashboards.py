"""How long the dashboards' queries take on a real Prometheus at 8,192 GPUs, with one leaf dead.

One scrape of the simulator stands for each of the last half hour. The rules are recorded for its last 30 seconds.
"""

import statistics
import tempfile
import time
from pathlib import Path

from raild.sim.hardware import Shape
from tests.grafana import BOARDS, View
from tests.lab.replay import replay
from tests.lab.scenes import NOW, TIMES, scrape, struck

BATCH = 5000


def timed(step, *arguments):
    started = time.monotonic()
    result = step(*arguments)
    return time.monotonic() - started, result


def main():
    samples = scrape(struck("leaf-down", Shape(units=32, nodes_per_unit=32, spines=16)).report, NOW)
    with tempfile.TemporaryDirectory() as folder, replay(Path(folder)) as server:
        for start in range(0, len(samples), BATCH):
            server.scrape("a", range(NOW - 1800, NOW + 1, 10), samples[start : start + BATCH], part=start)
        seconds = [timed(server.record, at)[0] for at in TIMES][-1]
        print(f"{len(samples):,} series; all recording rules in {seconds:.2f} s\n")
        print("| Dashboard | Queries | All, one by one (s) | Slowest (s) | Most rows or lines |\n|---|---|---|---|---|")
        for board in BOARDS:
            view = View(server.api, board, NOW)
            runs = {name: [timed(view.run, target) for _ in range(3)] for name, target in view.targets().items()}
            times = {name: statistics.median(seconds for seconds, _ in each) for name, each in runs.items()}
            slowest, rows = max(times, key=times.get), max(len(each[0][1]) for each in runs.values())
            worst = f"{times[slowest]:.2f}, {slowest.rpartition(' ')[0]}"
            print(f"| {board} | {len(times)} | {sum(times.values()):.2f} | {worst} | {rows:,} |")


if __name__ == "__main__":
    main()
