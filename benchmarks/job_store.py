"""Measure the job log after a whole retention, and the reports from it: python -m benchmarks.job_store

Each job has eight rails that all count marks, pauses and waits, and a noisy series of full length. Sizes are from 1 to
512 nodes, one job in ten is hurt, one in twenty is partly unseen, and there are 200 faults a day.
"""

import argparse
import asyncio
import random
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

from raild.api import reports
from raild.api.state import AppState
from raild.collect import process
from raild.formats.wording import timestamp
from raild.model.finding import Where, finding_id
from raild.model.job_log import Additions, Fault, JobRecord, Usage
from raild.model.job_record import MAX_POINTS, Cause, Estimate, Hindrance, RailTotals, Setback, Throughput
from raild.store.job_store import JobStore
from tests.rig import Rig

DAY = 86400
_COUNTING = "cnp_handled cnp_sent receive_ecn_packets receive_pause_seconds receive_pauses transmit_pauses"
_CALM = "ack_timeouts link_downs out_of_sequence receive_discards receive_errors retransmits sequence_errors"
_CLEAR = (
    "If it is in trouble, look at its ranks' GPUs, data loading and storage. Run `raild why --log` on the job's output."
)


def cause(chance):
    node, rail = chance.randrange(1024), chance.randrange(8)
    where = Where(f"gpu{node:04}", f"mlx5_{rail}", f"leaf{node // 32 * 8 + rail:03}", f"swp{node % 32 + 1}", rail)
    summary = f"the link from {where.node} {where.hca} to {where.switch}:{where.port} is slower than its peers"
    return Cause("link_degraded", summary, finding_id("link_degraded", where.node, where.hca), where)


def job(number, end, chance):
    seconds, size = chance.uniform(600, 6 * 3600), min(int(chance.paretovariate(1)), 512)
    start, first, peak = end - seconds, chance.randrange(1024 - size), chance.uniform(5e10, 3e11) * size
    totals = {name: 10 ** chance.uniform(3, 9) for name in _COUNTING.split()}
    counts = dict.fromkeys(_CALM.split(), 0) | dict.fromkeys(
        ("receive_bytes", "transmit_bytes"), int(peak * seconds / 8)
    )
    rails = [{name: int(n * chance.uniform(0.7, 1.3)) for name, n in totals.items()} for _ in range(8)]
    points = chance.randint(MAX_POINTS // 2, MAX_POINTS)
    rates = tuple(0.0 if chance.random() < 0.03 else peak * chance.gauss(1, 0.05) for _ in range(points))
    hurt, middle = chance.random() < 0.1, start + seconds / 2
    setbacks = [Setback(start, middle, Hindrance.SLOWED, seconds / 7, Estimate.MEASURED, cause(chance))] if hurt else []
    unseen = ((middle, middle + 90),) if chance.random() < 0.05 else ()
    summary = f"job {number} was communicating, and each of its links was up and clean"
    if hurt:
        when = f"from {timestamp(start)} to {timestamp(middle)}"
        summary = f"job {number} was hurt for about 9 min of 18 min, {when}: {setbacks[0].cause.summary}"
    name, user = f"pretrain-{chance.randrange(10**4)}", f"user{chance.randrange(200)}"
    verdict = "network" if hurt else "not_network"
    return JobRecord(
        usage=Usage(str(number), start, name, user, start - 4, end, 8 * size, verdict, True, tuple(setbacks), unseen),
        alias="",
        nodes=tuple(f"gpu{n:04}" for n in range(first, first + size)),
        units=tuple({f"leaf{n // 32 * 8:03}" for n in range(first, first + size)}),
        judged=end + 120,
        summary=summary,
        changes=(_CLEAR,),
        throughput=Throughput(start, round(seconds / points), rates),
        rails=tuple(RailTotals(n, None, size, counts | own) for n, own in enumerate(rails)),
    )


def fill(store, now, days, jobs_a_day):
    """A day's records are made once, and stored under new ids and times on each day."""
    chance, began = random.Random(0), now - days * DAY
    day = [job(10**6 + n, began + DAY * (n + 1) / jobs_a_day, chance) for n in range(jobs_a_day)]
    store.save(Additions())
    store.wants_all = False
    for number in range(days):
        shift, causes = number * DAY, (cause(chance) for _ in range(200))
        starts = (began + shift + chance.uniform(0, DAY - 900) for _ in range(200))
        faults = [Fault(c.finding_id, c.kind, c.where, t, t + 900) for c, t in zip(causes, starts, strict=True)]
        jobs = [moved(record, shift, number * jobs_a_day) for record in day]
        store.save(Additions(jobs, faults, [(began, began + shift + DAY)]))


def moved(record, shift, ids):
    own = record.usage
    usage = own._replace(
        job_id=str(int(own.job_id) + ids),
        first_seen=own.first_seen + shift,
        start=own.start + shift,
        end=own.end + shift,
        setbacks=tuple(replace(s, start=s.start + shift, end=s.end + shift) for s in own.setbacks),
        unseen=tuple((a + shift, b + shift) for a, b in own.unseen),
    )
    series = replace(record.throughput, start=record.throughput.start + shift)
    return record._replace(usage=usage, judged=record.judged + shift, throughput=series)


async def timed(label, asking):
    """Print how long an answer takes, and the longest that the event loop waited meanwhile."""
    started, task, stall = time.perf_counter(), asyncio.ensure_future(asking), 0.0
    cpu = time.process_time()
    while not task.done():
        before = time.perf_counter()
        await asyncio.wait([task], timeout=0.005)
        stall = max(stall, time.perf_counter() - before - 0.005)
    jobs = task.result().get("job_count") or len(task.result().get("jobs", [0]))
    took = f"{time.perf_counter() - started:.2f} s ({time.process_time() - cpu:.2f} s of CPU)"
    print(f"{label}: {jobs:,} jobs in {took}; the longest stall was {1000 * stall:.0f} ms")


async def ask(site, days):
    await timed("a month's report", reports.answer(site, {"since": "30d"}))
    await timed("the whole retention's report", reports.answer(site, {"since": f"{days}d"}))
    await timed("a user's jobs of a month", reports.jobs(site, {"since": "30d", "user": "user7"}))
    await timed("a day's jobs", reports.jobs(site, {"since": "1d"}))
    await timed("one job's report", reports.answer(site, {"job_id": "1001000"}))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=400)
    parser.add_argument("--jobs", type=int, default=2000, help="jobs a day")
    options = parser.parse_args()
    # The daemon sets the same.
    sys.setswitchinterval(0.0002)
    process.tune_memory()
    with tempfile.TemporaryDirectory() as folder:
        store, report = JobStore(Path(folder), max_bytes=10**12), Rig().evaluate().report
        fill(store, report.unix_time, options.days, options.jobs)
        size, jobs = store.path.stat().st_size, options.days * options.jobs
        print(f"{jobs:,} jobs take {size / 1e6:,.0f} MB, or {size / jobs:.0f} bytes each")
        log = SimpleNamespace(store=store, problems={}, behind=False, unkept=list)
        asyncio.run(ask(AppState(report, job_log=log), options.days))


if __name__ == "__main__":
    main()
