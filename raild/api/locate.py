"""This module finds the chain from rank to switch port, from any point of it, and as far as it goes."""

import asyncio
import re
from collections.abc import Iterator, Mapping

from raild.api import link_findings
from raild.api.documents import freshness
from raild.api.state import AppState
from raild.engine.report import Report
from raild.formats import finding_document
from raild.formats.text import whole_number
from raild.formats.wording import hosts
from raild.model.answers.status import Located, LocatedLink
from raild.model.errors import FormatError, NotFound
from raild.model.fabric import Basis, Link, Nic
from raild.model.job import Job, Rank
from raild.model.names import names_port
from raild.topology.lookup import address_key, names_wire, not_found, split_name

_FORMS = "NODE, HCA, NODE:HCA, SWITCH, SWITCH:PORT, an IP address, a GID or a GUID"


async def answer(state: AppState, query: Mapping[str, str]) -> Located:
    job_id, name, rank = query.get("job_id"), query.get("name"), whole_number(query.get("rank"))
    if bool(job_id) == bool(name) or ("rank" in query and (rank is None or name)):
        raise FormatError("give name, or job_id and optionally a rank from 0")
    report = state.report
    rows = await asyncio.to_thread(lambda: by_rank(report, job_id, rank) if job_id else by_name(report, name or ""))
    return {"links": rows, "jobs_stale": state.report.jobs_stale, **freshness(state)}


def no_job(report: Report, message: str) -> NotFound:
    if not report.snapshot.targets_of("jobs"):
        return NotFound("raild knows no jobs; add a jobs section to its configuration")
    return NotFound(message + ("; raild's job list is out of date, see `raild status`" if report.jobs_stale else ""))


def find_job(report: Report, spelling: str) -> Job | None:
    """Find a running job by either of its ids."""
    jobs = report.snapshot.placement.jobs
    return jobs.get(spelling) or next((job for job in jobs.values() if job.alias and job.alias == spelling), None)


def running_job(report: Report, job_id: str) -> Job:
    """Return a running job that has at least one rank, or say why there is none."""
    placement, job = report.snapshot.placement, find_job(report, job_id)
    if job is None:
        raise no_job(report, f"job {job_id} is not among the {len(placement.jobs)} running jobs")
    ranks = placement.ranks[job.job_id]
    if not ranks and any(allocation.gpus is None for allocation in job.allocations):
        nodes = hosts(allocation.node for allocation in job.allocations)
        raise NotFound(f"raild knows of no GPU on {nodes}, where job {job_id} runs; add them to its configuration")
    if not ranks:
        raise NotFound(f"job {job_id} has no GPUs; if Slurm does not allocate GPUs here, set jobs.slurm.whole_nodes")
    return job


def by_rank(report: Report, job_id: str, rank: int | None) -> list[LocatedLink]:
    job = running_job(report, job_id)
    ranks = report.snapshot.placement.ranks[job.job_id]
    if rank is not None and job.rank_basis is Basis.UNKNOWN:
        reason = job.pods.disorder if job.pods else job.disorder or "it runs under Slurm's arbitrary distribution"
        raise NotFound(
            f"job {job_id}: {reason}, so the order of its ranks is unknown; "
            "`raild why --log` reads it from the job's output"
        )
    if rank is not None and not 0 <= rank < len(ranks):
        which = "in its running step" if job.step else "one for each GPU"
        raise NotFound(f"job {job_id} has ranks 0 to {len(ranks) - 1}, {which}; there is no rank {rank}")
    return [
        _row(report, found, nic, link)
        for found in (ranks if rank is None else [ranks[rank]])
        for nic in found.nics or (None,)
        for link in (nic.links if nic else ()) or (None,)
    ]


def without_tcp_port(name: str) -> str:
    """NCCL and PyTorch print a peer's address with its port."""
    with_port = re.fullmatch(r"(.+?)(?:%\S+)?<\d+>|(\d+(?:\.\d+){3}):\d+", name)
    return with_port[1] or with_port[2] if with_port else name


def by_name(report: Report, name: str) -> list[LocatedLink]:
    """A leaf's NICs come first, and then its links to other switches."""
    name = without_tcp_port(name)
    on_nic = report.snapshot.placement.perhaps_on
    rows = [_row(report, rank, nic, link) for nic, link in _wires(report, name) for rank in on_nic(nic) or (None,)]
    rows += _trunks(report, name)
    if not rows:
        raise not_found(report.snapshot.fabric, name, _FORMS)
    return rows


def _trunks(report: Report, name: str) -> Iterator[LocatedLink]:
    """Yield the links between switches at a switch or one of its ports, from the lower switch's side."""
    fabric = report.snapshot.fabric
    device, part = split_name(fabric, name)
    for link in fabric.links_of(device or ""):
        if link.is_uplink and any(end.device == device and _is_port(part, end.name) for end in link.ends):
            yield from by_link(report, link)


def by_link(report: Report, link: Link) -> list[LocatedLink]:
    fabric = report.snapshot.fabric
    if not link.is_uplink:
        nic = fabric.nic_of(link)
        return [_row(report, rank, nic, link) for rank in report.snapshot.placement.perhaps_on(nic) or (None,)]
    lower = fabric.switches[link.lower.device]
    row = _row(report, None, None, link) | {"rail": lower.rail, "unit": lower.unit, "switch": lower.name}
    return [row | {"port": link.lower.name, "far_switch": link.switch, "far_port": link.port}]


def _is_port(spelling: str, port: str) -> bool:
    return not spelling or names_port(spelling, port)


def _wires(report: Report, name: str) -> Iterator[tuple[Nic, Link | None]]:
    fabric = report.snapshot.fabric
    device, part = split_name(fabric, name)
    address = address_key(name)
    for nic in fabric.nics.values():
        has_address = address in map(address_key, filter(None, (nic.guid, *nic.addresses, *nic.gids))) and (
            not device or ":" not in name
        )
        for link in nic.links or (None,):
            at_node = nic.node == device and (not part or names_wire(part, nic, link))
            at_switch = link and device and link.switch == device and _is_port(part, link.port or "")
            if has_address or at_node or at_switch or (not device and name == nic.hca):
                yield nic, link


def _row(report: Report, rank: Rank | None, nic: Nic | None, link: Link | None) -> LocatedLink:
    node = rank.node if rank else nic.node if nic else None
    known = report.snapshot.fabric.nodes.get(node or "")
    devices = [end.device for end in link.ends] if link else [node or ""]
    return {
        "job_id": rank.job_id if rank else None,
        "rank": rank.rank if rank else None,
        "node": node,
        "gpu": rank.gpu if rank else nic.gpus[0] if nic and nic.gpus else None,
        "hca": nic.hca if nic else None,
        "nic_port": link.lower.nic_port or None if link else None,
        "rail": nic.rail if nic else None,
        "unit": known.unit if known else None,
        "switch": link.switch if link else None,
        "port": link.port if link else None,
        "far_switch": None,
        "far_port": None,
        "mounts": finding_document.mounts(report.snapshot.fabric.mounts_of(devices)),
        "up": report.snapshot.readings.link_up(link) if link else None,
        "findings": link_findings.on(report, [link] if link else []),
        "rank_basis": report.snapshot.placement.jobs[rank.job_id].rank_basis if rank else None,
        "rail_basis": nic.rail_basis if nic else None,
        "link_basis": link.basis if link and link.switch else None,
    }
