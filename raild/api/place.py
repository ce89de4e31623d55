"""This module answers /api/v1/place, from the nodes that the daemon knows to be free and fit."""

import asyncio
import itertools
from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from raild.advise import offered, placement, placement_request
from raild.api import locate
from raild.api.state import AppState
from raild.detect.fitness import unfit
from raild.detect.rules import miscabling
from raild.engine.report import Report
from raild.formats.fabric_document import Document
from raild.formats.wording import hosts
from raild.model.errors import FormatError, NotFound, RaildError
from raild.model.grouping import grouped
from raild.model.offer import Offer
from raild.topology.paths import Gpu, Paths

KEYS = ("job_id", "partition", "reservation", *placement_request.KEYS)
MAX_PENDING = 8
# Placement keeps off the loop's own threads, which name look-ups, logins and the jobs file wait for. A second
# thread would only take the interpreter from the polls.
_thread = ThreadPoolExecutor(1, "place")
# The work goes on when its client has given up, so retries would pile up.
_pending: set[asyncio.Future[Document]] = set()


async def answer(state: AppState, query: Mapping[str, str]) -> Document:
    if state.stale:
        raise RaildError("the daemon has stopped evaluating; see its log, and restart it")
    if not state.report.ready:
        raise RaildError("the daemon has not yet tried every target; ask again shortly")
    offer: Offer | str
    try:
        offer = (await state.offer() if state.offer else None) or ""
    except RaildError as error:
        offer = str(error)
    if len(_pending) >= MAX_PENDING:
        raise RaildError(f"the daemon is working on {MAX_PENDING} other placements; ask again shortly")
    _pending.add(work := asyncio.get_running_loop().run_in_executor(_thread, place, state.report, query, offer))
    work.add_done_callback(_pending.discard)
    return await work


def place(report: Report, query: Mapping[str, str], offer: Offer | str = "") -> Document:
    """In place of the scheduler's offer there may be why it is not known, or nothing if there is no scheduler."""
    if "job_id" not in query:
        return placement.plan(_pool(report, query, offer), placement_request.parse(query))
    snapshot, job_id = report.snapshot, locate.running_job(report, query["job_id"]).job_id
    ranks, nodes = snapshot.placement.ranks[job_id], snapshot.fabric.nodes
    if strangers := [rank.node for rank in ranks if rank.node not in nodes or not nodes[rank.node].unit]:
        raise NotFound(f"raild does not know where {hosts(strangers)} of job {job_id} is cabled; see `raild status`")
    # Kubernetes does not say which GPUs a pod has, so they are counted off.
    counted: defaultdict[str, itertools.count[int]] = defaultdict(itertools.count)
    seats = [Gpu(rank.node, next(counted[rank.node]) if rank.gpu is None else rank.gpu) for rank in ranks]
    request = placement_request.parse(query, len(seats))
    return placement.grade(
        _pool(report, query, offer), request, job_id, seats, basis=snapshot.placement.jobs[job_id].rank_basis
    )


def _pool(report: Report, query: Mapping[str, str] = {}, offer: Offer | str = "") -> placement.Pool:
    snapshot = report.snapshot
    fabric, readings = snapshot.fabric, snapshot.readings
    # What is still in its hold counts too: passing over a good node costs little.
    out = unfit(fabric, (*report.findings, *report.suspected, *miscabling.findings(snapshot)), report.windows)
    out |= dict.fromkeys(snapshot.drained, "drained")
    out |= {name: "in another shard" for name in fabric.nodes if name not in snapshot.share}
    states = {link: readings.link_up(link) for links in fabric.links_up_from.values() for link in links}
    for node in fabric.gpu_nodes:
        if trouble := {states[link] for link in fabric.links_up_from[node.name]} - {True}:
            out.setdefault(node.name, "with a link down" if False in trouble else "with a link that raild cannot see")
    jobs = snapshot.placement.jobs.values()
    tenants = grouped((fabric.node_names.find(name) or name, job.job_id) for job in jobs for name in job.nodes)
    partition, reservation = query.get("partition"), query.get("reservation")
    if isinstance(offer, Offer):
        # Nodes that are named, or that a job has, may be of any partition.
        if partition is None and not {"nodes", "job_id"} & query.keys():
            partition = offered.default_partition(offer)
        withheld = offered.withheld(fabric, offer, partition, reservation, report.unix_time + snapshot.interval)
        out = {name: why for name, why in withheld.items() if name not in tenants} | out
    elif (partition, reservation) != (None, None):
        raise (
            RaildError(offer) if offer else FormatError("a partition or a reservation needs Slurm in the daemon's jobs")
        )
    return placement.Pool(
        Paths(fabric, {link for link, up in states.items() if up is False}),
        speed=lambda link: 8 * (readings.link_speed(link) or 0) or link.speed_bps,
        out=out,
        doubt=_doubt(report) or (offer if isinstance(offer, str) else ""),
        tenants=dict(tenants),
        spellings=[*(offer.states if isinstance(offer, Offer) else ()), *(name for job in jobs for name in job.nodes)],
    )


def _doubt(report: Report) -> str:
    if not (sources := report.snapshot.targets_of("jobs")):
        return "its configuration has no jobs section"
    if report.jobs_stale:
        return "its job list is out of date"
    return next(filter(None, map(report.snapshot.drained_gaps.get, sources)), "")
