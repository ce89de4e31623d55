"""Asks NCCL's RAS, on one node of each job, where the job's ranks really are."""

import logging
import time
from collections.abc import Callable

from raild.engine.engine import Engine
from raild.model.errors import RaildError
from raild.model.job import JobKey
from raild.model.observation import Target
from raild.serve.site import Site
from raild.sources.base import Source
from raild.sources.node.source import NodeSource
from raild.topology.ranks import observed_order

log = logging.getLogger("raild")

# A launcher that restarts its workers may number them anew.
AGAIN_INTERVALS = 30


async def find_ranks_forever(site: Site, engine: Engine, source_of: Callable[[Target], Source | None]) -> None:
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
            targets = (Target(node, "ssh", "node") for node in snapshot.placement.nodes[job_id])
            sources = (source_of(t) for t in targets if t in snapshot.targets and snapshot.targets[t].up)
            if (
                site.report.ready
                and (key, talked) not in asked
                and isinstance(source := next(sources, None), NodeSource)
            ):
                asked[key, talked] = time.monotonic()
                try:
                    processes = await source.nccl_ranks()
                except RaildError as error:
                    log.debug("job %s: keeping its ranks as they are: %s", job_id, error)
                else:
                    if order := observed_order(snapshot.fabric, snapshot.placement.allocated[job_id], processes):
                        engine.roster.observe(key, order)
