"""What the series of cables add to a scrape at 8,192 GPUs, if every end gives all that it can.

Run with: .venv/bin/python -m benchmarks.cable_metrics
"""

import random
import time
from dataclasses import replace

from benchmarks.watcher import Watcher
from raild.api.state import AppState, Cables
from raild.model.link_health import PcieErrors, Phy
from raild.serve import cables
from raild.sim.cluster import Cluster
from raild.sim.hardware import Shape
from raild.wear.cable_log import CableLog
from tests.wearing import SOUND


def read(log, ends, now):
    for end in ends:
        lanes = tuple(random.uniform(0, 2) for _ in range(4))
        end.module = replace(SOUND, serial=f"MT{random.getrandbits(40)}", receive_dbm=lanes, transmit_dbm=lanes[::-1])
        counts = {"raw_errors": random.getrandbits(36), "effective_errors": 0, "symbol_errors": 0, "recoveries": 0}
        end.phy = Phy(**counts, fec_bins=tuple(random.getrandbits(max(48 - 9 * n, 0)) for n in range(16)))
        end.pcie_errors, end.module_time, end.phy_time, end.pcie_time = PcieErrors(0, 0, 0), now, now, now
        log._reader.taken[end.end.device] += 1


def timed(state):
    started = time.process_time()
    pieces = list(cables.render(state.report, state, ()))
    return time.process_time() - started, pieces


# The simulator has two tiers, so it takes more nodes to have as many cables as three tiers of 8,192 GPUs.
report = Watcher(Cluster(Shape(units=48, nodes_per_unit=32, spines=16)), loss=0).run(1).report
log = CableLog()
log.follow(report)
ends = [end for record in log.places.records.values() for end in record.ends]
ends.sort(key=lambda end: end.end.device)
print(f"{len(ends):,} ends\n\n| | Series | Text | Kept | First scrape | Each later one |")
print("|---|--:|--:|--:|--:|--:|")
for name, detail in (("By default", False), ("`lane_detail`", True)):
    state = AppState(report, lane_detail=detail, cables=Cables(log))
    read(log, ends, report.unix_time)
    first = timed(state)[0]
    # Scrapes are 10 s apart, and readings 300.
    read(log, ends[: len(ends) // 30], report.unix_time - 1)
    later, blocks = timed(state)
    pieces, kept = [block.text for block in blocks], sum(len(block.deflated) for block in blocks)
    series = sum(piece.count(b"\n") for piece in pieces if not piece.startswith(b"#"))
    sizes = f"{sum(map(len, pieces)) / 1e6:.0f} MB | {kept / 1e6:.0f} MB"
    print(f"| {name} | {series:,} | {sizes} | {first:.1f} s | {later:.2f} s |")
