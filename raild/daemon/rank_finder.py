"""Asks NCCL's RAS where a job's ranks are, on nodes whose settings turn that on: a query can crash the job."""

import logging
import time
from collections import Counter
from operator import methodcaller

from raild.api.state import AppState
from raild.collect.schedule import Schedule
from raild.engine.engine import Engine
from raild.model.errors import RaildError
from raild.model.events import RanksObserved
from raild.model.job import JobKey
from raild.model.observation import Target
from raild.topology.ranks import Placement, observed_order

log = logging.getLogger("raild")

# A launcher that restarts its workers may number them anew.
AGAIN_INTERVALS = 30


async def find_ranks_forever(site: AppState, engine: Engine, schedule: Schedule) -> None:
    asked: dict[tuple[JobKey, bool], float] = {}
    while True:
        await site.changed.wait()
        snapshot = site.report.snapshot
        # Once more when it first communicates, since NCCL may not have started before.
        due = {(job.key, bool(snapshot.activity[id].talked_seconds)): id for id, job in snapshot.placement.jobs.items()}
        asked = {
            k: when
            for k, when in asked.items()
            if k in due and snapshot.now - when < AGAIN_INTERVALS * snapshot.interval
        }
        for (key, talked), job_id in due.items():
            seats = snapshot.placement.allocated[job_id]
            targets = (Target(node, "ssh", "node") for node, _ in seats)
            pollers = (schedule.poller_of(t) for t in targets if t in snapshot.targets and snapshot.targets[t].up)
            if site.report.ready and (key, talked) not in asked and (poller := next(pollers, None)):
                asked[key, talked] = time.monotonic()
                try:
                    # A node whose settings leave RAS off is not contacted, and gives no processes.
                    processes = await poller.ask(methodcaller("nccl_ranks"))
                except RaildError as error:
                    log.debug("job %s: keeping its ranks as they are: %s", job_id, error)
                else:
                    order = observed_order(snapshot.fabric, seats, processes) if processes else None
                    if order and not has_twin(snapshot.placement, job_id):
                        engine.apply(RanksObserved(key, order))


def has_twin(placement: Placement, job_id: str) -> bool:
    """Whether another job has as many ranks on the same nodes. Under device cgroups their answers look alike."""
    own = placement.allocated[job_id]
    shape = Counter(node for node, _ in own)
    others = (seats for other, seats in placement.allocated.items() if other != job_id and len(seats) == len(own))
    return any(Counter(node for node, _ in seats) == shape for seats in others)
