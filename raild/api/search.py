"""This module answers the page's search box with places to light up, their chains, and how their links share load."""

import asyncio
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from raild.api import board, locate, past
from raild.api.state import AppState
from raild.detect.evidence import scope
from raild.detect.evidence.balance import Balance
from raild.detect.registry import Class, is_a
from raild.detect.rules import ecmp, qp_skew
from raild.engine.report import Report
from raild.formats.fabric_document import Document
from raild.formats.schedulers import hostlist
from raild.formats.wording import gigabits
from raild.model.answers.status import LocatedLink
from raild.model.answers.verdicts import Why
from raild.model.errors import NotFound
from raild.model.fabric import Tier
from raild.model.finding import Severity
from raild.model.observation import switch_port
from raild.topology.lookup import split_name

MAX_ROWS, MAX_GROUPS, MAX_NAMES = 32, 8, 64
_JOB_WORD = r"job(?:[ _]?id)?[\s:=#]+"
_JOB, _RANK = rf"(?:{_JOB_WORD})?(?P<job>\S+?)", r"\[?rank[\s:=#]*(?P<rank>\d{1,9})\]?:?"
# These read "rank 11 of job 4242" or only "rank 11", then "job 4242, rank 11", then "4242:11" or "4242 11".
_RANK_FORMS = [
    re.compile(form, re.IGNORECASE)
    for form in (
        rf"{_RANK}(?:[\s,]+(?:(?:of|in|on|for|from)\s+)?{_JOB})?",
        rf"{_JOB}[\s,:/]+{_RANK}",
        rf"(?!{_JOB_WORD}\d+$){_JOB}[\s,:/]+(?P<rank>\d{{1,9}})",
    )
]
_RAIL = re.compile(r"rail[\s-]*(\d{1,4})", re.IGNORECASE)


class _Found(NamedTuple):
    title: str
    rows: Sequence[LocatedLink]
    # These name the switch, or the job, that was asked for.
    switch: str | None = None
    job_id: str | None = None
    # These places, each a node and a rail, have no link to be a row.
    gaps: Sequence[tuple[str, int | None]] = ()


async def find(state: AppState, text: str) -> Document:
    text = text.strip()
    try:
        found, why = await asyncio.to_thread(_look, state.report, text), None
    except NotFound as error:
        # It may be a job that has ended.
        job_id, rank = _job_and_rank(text)
        found = _Found(f"Job {job_id}", (), job_id=job_id)
        try:
            why = await past.why(state, {"job_id": job_id or "-"})
        except NotFound as no_job:
            raise (no_job if re.fullmatch(r"[\d_+]+|[^/:]+/[^/]+/.+", job_id) else error) from None
        if rank is not None and not why["job"]["ended"]:
            raise
    if found.job_id and why is None:
        why = await past.why(state, {"job_id": found.job_id})
    return await asyncio.to_thread(_document, state.report, found, why)


def _document(report: Report, found: _Found, why: Why | None) -> Document:
    rows = sorted(found.rows, key=_urgency)
    ends = (found.switch, *(name for row in rows for name in (row["switch"], row["far_switch"])))
    switches = list(dict.fromkeys(filter(None, ends)))
    return {
        "title": found.title,
        "why": why and {key: why[key] for key in ("verdict", "summary", "next_step", "lacking")},
        "chains": [{**row, "planned": _is_planned(report, row)} for row in rows[:MAX_ROWS]],
        "views": _views(found, rows),
        "more": max(len(rows) - MAX_ROWS, 0),
        "cells": list({(row["node"], row["rail"]) for row in rows if row["node"]}.union(found.gaps)),
        "switches": switches,
        "groups": list(_groups(report, found, switches))[:MAX_GROUPS],
    }


def _job_and_rank(text: str) -> tuple[str, int | None]:
    """Read the text as a job, a rank, or both in either order. The job is empty if there is only a rank."""
    for form in _RANK_FORMS:
        if match := form.fullmatch(text):
            return match["job"] or "", int(match["rank"])
    return re.sub(f"(?i)^{_JOB_WORD}", "", text), None


def _is_planned(report: Report, row: LocatedLink) -> bool:
    fabric = report.snapshot.fabric
    if nic := fabric.nics.get((row["node"] or "", row["hca"] or "")):
        link = next((link for link in nic.links if (link.lower.nic_port or None) == row["nic_port"]), None)
    else:
        link = fabric.link_at.get(switch_port(row["switch"] or "", row["port"] or ""))
    return row["up"] is False and link is not None and board.is_planned(report, link)


def _views(found: _Found, rows: Sequence[LocatedLink]) -> list[tuple[str, str]]:
    """Name the jobs, nodes and switches whose views the answer leads to: those of which it has only one or two."""
    named = {
        "job": [found.job_id] if found.job_id else [row["job_id"] for row in rows],
        "node": [row["node"] for row in rows],
        "switch": [found.switch] if found.switch else [row[key] for row in rows for key in ("switch", "far_switch")],
    }
    distinct = {view: list(dict.fromkeys(filter(None, names))) for view, names in named.items()}
    return [(view, name) for view, names in distinct.items() if len(names) <= 2 for name in names]


def _urgency(row: LocatedLink) -> tuple[bool, int]:
    """The page shows only the first few rows, so the links that are down come first, and then those with findings."""
    order: list[str | None] = [*Severity, None]
    return row["up"] is not False, order.index(row["findings"][0]["severity"] if row["findings"] else None)


def _by_name(report: Report, name: str) -> list[LocatedLink]:
    """After a leaf's NICs come those of its uplinks that are in trouble. The others have only a bar."""
    rows = locate.by_name(report, name)
    if all(row["far_switch"] for row in rows):
        return rows
    return [row for row in rows if not row["far_switch"] or row["findings"] or row["up"] is False]


def _look(report: Report, text: str) -> _Found:
    fabric, placement = report.snapshot.fabric, report.snapshot.placement
    if finding := next((found for found in report.findings if found.id == text), None):
        if finding.where.job_id:
            return _look(report, f"job {finding.where.job_id}")._replace(title="Where it is")
        rows = [row for link in scope.links_of(fabric, finding) for row in locate.by_link(report, link)]
        gaps = [(node, finding.where.rail) for node in finding.impact.nodes if is_a(finding.kind, Class.GAP)]
        return _Found("Where it is", rows, None if finding.where.node else finding.where.switch, gaps=gaps)
    job_id, rank = (text, None) if locate.find_job(report, text) else _job_and_rank(text)
    if job := locate.find_job(report, job_id):
        title = f"Job {job.job_id}" if rank is None else f"Job {job_id}, rank {rank}"
        return _Found(title, locate.by_rank(report, job_id, rank), job_id=job.job_id)
    if rank is not None and not job_id:
        having = [job_id for job_id, ranks in placement.ranks.items() if any(r.rank == rank for r in ranks)]
        if not having:
            raise NotFound(f"no running job is known to have a rank {rank}")
        return _Found(f"Rank {rank} of each job", [row for own in having for row in locate.by_rank(report, own, rank)])
    if match := _RAIL.fullmatch(text):
        links = [link for nic in fabric.compute_nics if nic.rail == int(match[1]) for link in nic.links]
        if not links:
            raise NotFound(f"there is no rail {match[1]}")
        return _Found(f"Rail {match[1]}", [row for link in links for row in locate.by_link(report, link)])
    device = split_name(fabric, text)[0]
    if not device and (match := re.fullmatch(r"(?i)(?:node|host|switch|leaf|spine)\s+(\D.*)", text)):
        return _look(report, match[1])
    if not device and re.fullmatch(r"\S+ \S+", text) and split_name(fabric, text.split()[0])[0]:
        return _look(report, ":".join(text.split()))
    if not device and "[" in text and len(names := hostlist.expand(text)) <= MAX_NAMES:
        return _Found(text, [row for name in names for row in _by_name(report, name)])
    return _Found(text, _by_name(report, text), device if device in fabric.switches else None)


def _groups(report: Report, found: _Found, switches: list[str]) -> Iterator[Document]:
    """Chart the switch that was named, or else the NICs and leaves that were found, if those are few."""
    snapshot = report.snapshot
    hcas = {(row["node"], row["hca"]) for row in found.rows}
    if not found.switch and len({node for node, _ in hcas}) == 1:
        for split in qp_skew.splits(snapshot, {node for node, _ in hcas if node}):
            if any((nic.node, nic.hca) in hcas for nic in split.nics):
                name = "+".join(nic.hca for nic in split.nics)
                yield _bars(report, f"{split.nics[0].node} {name}: {split.direction.name}, by port", split.balance)
    names = [found.switch] if found.switch else switches if len(switches) <= 2 else []
    groups = [group for group in ecmp.groups(snapshot) if group.switch.name in names]
    if len(groups) > MAX_GROUPS:
        groups.sort(key=lambda group: -(group.balance.ratio or 0))
    for group in groups:
        toward = "uplinks" if group.switch.tier is Tier.LEAF else f"links toward {group.name}"
        yield _bars(report, f"{group.switch.name}: {toward}", group.balance)


def _bars(report: Report, title: str, balance: Balance) -> Document:
    total = sum(load.rate for load in balance.loads)
    # Shares of the chatter on idle links mean nothing.
    idle = total < 1e6
    bars = [
        {
            "name": load.member.name,
            "share": load.rate / total,
            "rate": gigabits(load.rate),
            "full": (load.utilisation or 0) >= 0.9,
        }
        for load in balance.loads
        if not idle
    ]
    return {
        "title": title,
        "ratio": None if idle else balance.ratio,
        "idle": idle and bool(balance.loads),
        "bars": bars,
        "down": [m.name for m in balance.down],
        "planned": [m.name for m in balance.down if board.is_planned(report, m.hop.link)],
    }
