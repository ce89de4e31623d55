"""This module writes the documents of /api/v1/ that come from history: history, why and maintenance."""

import asyncio
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from raild.api import job_report, subjects
from raild.api.documents import blind_spots
from raild.api.locate import no_job
from raild.api.state import AppState, flag, time_of
from raild.detect.evidence import scope
from raild.detect.snapshot import Snapshot
from raild.engine import silences
from raild.engine.history_recorder import LATE_INTERVALS
from raild.formats import finding_document, history_document
from raild.formats.wording import timestamp
from raild.model.answers.findings import History, WindowPreview, Windows
from raild.model.answers.verdicts import Why
from raild.model.errors import FormatError
from raild.model.history import KINDS, MAX_ENTRIES, Entry, Episode, Loss, Run, Sieve, Watch, entry_key, newest, united
from raild.model.kinds import Kind
from raild.model.maintenance import Window
from raild.topology.lookup import links_at
from raild.triage import hardware_verdict, job, moment
from raild.triage.hardware import Subject
from raild.triage.hardware_case import HardwareCase, jobs_on
from raild.triage.job_case import BREAK_INTERVALS, LEAD_INTERVALS, Records, lost_record

_E = TypeVar("_E", bound=Entry)
DAY = 86400


async def _between(
    state: AppState, kind: type[_E], start: float, end: float, job_id: str | None = None, sieve: Sieve | None = None
) -> list[_E]:
    entries = await state.archive.between(KINDS[kind], start, end, job_id, sieve) if state.archive else []
    return [entry for entry in entries if isinstance(entry, kind)]


async def _episodes(
    state: AppState, start: float, end: float, *job_ids: str, sieve: Sieve | None = None
) -> tuple[list[Episode], bool]:
    """Return the episodes that name any of these jobs, or all of them, and whether there were too many to give."""
    wanted: Sequence[str | None] = job_ids or [None]
    found = {entry_key(e): e for job_id in wanted for e in await _between(state, Episode, start, end, job_id, sieve)}
    return newest(found.values(), MAX_ENTRIES), len(found) > MAX_ENTRIES


def _sieve(subject: Subject) -> Sieve:
    # A loss of sight may name no device.
    return Sieve({*subject.neighbourhood, Kind.MONITOR_BLIND, Kind.TARGET_UNREACHABLE}, subject.concerns)


async def _windows(
    state: AppState, start: float, end: float, subject: Subject | None, episodes: Sequence[Episode]
) -> list[Window]:
    """Return the maintenance of a subject, which includes that of its findings; or all, if there is no subject."""
    if subject is None:
        return await _between(state, Window, start, end)
    ids = {episode.finding.id for episode in episodes}

    def keeps(entry: Entry) -> bool:
        return subject.concerns(entry) or (isinstance(entry, Window) and entry.finding_id in ids)

    return await _between(state, Window, start, end, sieve=Sieve(ids | subject.devices, keeps))


async def history(state: AppState, query: Mapping[str, str]) -> History:
    """With `name`, this gives only what was on that node, NIC, switch or port or on its links, or what hit it."""
    now = state.report.unix_time
    until = time_of(state, query, "until") or now + state.age_seconds
    since = time_of(state, query, "since") or until - DAY
    if since > until:
        raise FormatError(f"since is later than {timestamp(until)}; check its time zone")
    ids = set[str]()
    if job_id := query.get("job_id"):
        ids = {job_id, *(run.job.job_id for run in await _between(state, Run, since, until, job_id))}
    subject = await subjects.find(state, query["name"]) if "name" in query else None
    episodes, truncated = await _episodes(state, since, until, *ids, sieve=_sieve(subject) if subject else None)
    windows = await _windows(state, since, until, subject, episodes)
    watches = await _between(state, Watch, since, until)
    gaps = zip([since, *(watch.end for watch in watches)], [*(w.start for w in watches), min(until, now)], strict=True)
    shortest = BREAK_INTERVALS * state.report.snapshot.interval
    lost = [(max(loss.start, since), min(loss.end, until)) for loss in await _between(state, Loss, since, until)]
    unwatched = united([*lost, *((a, b) for a, b in gaps if b - a > shortest)])
    deeds = await state.drains.between(since, until) if state.drains else []
    truncated |= len(deeds) > MAX_ENTRIES
    if subject or job_id:
        findings, find = {e.finding.id for e in episodes}, state.report.snapshot.fabric.node_names.find
        own = subject.devices if subject and not job_id else ()
        # The actions on a node leave out those on others that had the same finding.
        on_node = subject and subject.name in state.report.snapshot.fabric.nodes
        deeds = [(s, d) for s, d in deeds if find(d.node) in own or (d.finding_id in findings and not on_node)]
    if not flag(query, "links", default=True):
        episodes = [replace(episode, cables=()) for episode in episodes]
    return {
        "name": subject.name if subject else None,
        "since": timestamp(since),
        "until": timestamp(until),
        "findings": await asyncio.to_thread(lambda: list(map(history_document.episode, episodes))),
        "maintenance": list(map(history_document.window, newest(windows, MAX_ENTRIES))),
        "actions": [history_document.deed(*deed) for deed in deeds[-MAX_ENTRIES:]],
        "unwatched": [history_document.span(*span) for span in unwatched],
        "truncated": truncated or len(windows) > MAX_ENTRIES,
    }


async def maintenance(state: AppState, query: Mapping[str, str]) -> Windows | WindowPreview:
    snapshot, now = state.report.snapshot, state.report.unix_time
    if "target" in query:
        wanted = Window(id="", target=query["target"], reason="", user="", start=now, end=now)
        return await asyncio.to_thread(lambda: preview(snapshot, silences.plan(snapshot, wanted)))
    windows = await _between(state, Window, now - 7 * DAY, math.inf)
    return {"windows": list(map(history_document.window, windows))}


def preview(snapshot: Snapshot, window: Window) -> WindowPreview:
    """Say whom taking a window's hardware away would hit, and which open findings it mutes."""
    known = snapshot.open.get(window.finding_id)
    impact = known.impact if known else scope.impact(snapshot, links_at(snapshot.fabric, window.hardware))
    covered = (found for found in snapshot.open.values() if silences.covers(snapshot, window, found))
    return {
        "window": history_document.window(window),
        **finding_document.impact(impact),
        "findings": list(map(finding_document.dump, covered)),
    }


async def why(state: AppState, query: Mapping[str, str]) -> Why:
    report, job_id, at = state.report, query.get("job_id"), time_of(state, query, "at")
    if at and at > report.unix_time + state.age_seconds + report.snapshot.interval:
        raise FormatError(f"{timestamp(at)} is in the future; check its time zone")
    if "name" in query:
        if job_id or (at and "since" in query):
            raise FormatError("name goes with at or since, but not with both, and not with job_id")
        return await _why_hardware(state, query["name"], at, time_of(state, query, "since"))
    if "since" in query:
        raise FormatError("since is for use with name")
    if job_id:
        return await _why_job(state, job_id, at)
    if at is None:
        raise FormatError("give job_id, name or at")
    at = min(at, report.unix_time)
    episodes, truncated = await _episodes(state, at, at)
    records = Records(episodes, await _between(state, Loss, at, at), await _between(state, Watch, at, at), truncated)
    runs = await _between(state, Run, at, at)
    spots = await asyncio.to_thread(blind_spots, report, of_setup=False)
    spots += [f"the jobs before the newest {MAX_ENTRIES:,}"] if len(runs) > MAX_ENTRIES else []
    return await asyncio.to_thread(moment.explain, report, at, records, runs=runs, blind_spots=spots)


async def _why_hardware(state: AppState, name: str, at: float | None, since: float | None) -> Why:
    subject, report = await subjects.find(state, name), state.report
    end = report.unix_time if at is None else min(at, report.unix_time)
    if since and since > end + state.age_seconds + report.snapshot.interval:
        raise FormatError(f"{timestamp(since)} is in the future; check its time zone")
    start = end if since is None else min(since, end)
    lead = min(start, end - LEAD_INTERVALS * report.snapshot.interval)
    runs = await _between(state, Run, start, end)
    jobs = await asyncio.to_thread(jobs_on, report, subject, runs, only_now=start >= report.unix_time)
    ids = {own.job_id for own in jobs}

    def keeps(entry: Entry) -> bool:
        if not isinstance(entry, Episode) or subject.concerns(entry):
            return True
        near = entry.finding.where.device in subject.neighbourhood and entry.finding.kind == Kind.TARGET_UNREACHABLE
        return near or (entry.end >= lead and not ids.isdisjoint(entry.finding.impact.job_ids))

    sieve = Sieve({*_sieve(subject).words, *ids}, keeps)
    episodes, truncated = await _episodes(state, end - DAY if since is None else lead, end, sieve=sieve)
    losses, watches = await _between(state, Loss, lead, end), await _between(state, Watch, lead, end)
    cables = state.cables.log.places.records
    case = HardwareCase(
        report=report,
        subject=subject,
        records=Records(episodes, losses, watches, truncated or len(runs) > MAX_ENTRIES),
        runs=[run for run in runs if run.job.job_id in ids],
        jobs=jobs,
        start=start,
        end=end,
        first_seen={link.lower: cable.first_seen for link in subject.links if (cable := cables.get(link.lower))},
    )
    return await asyncio.to_thread(hardware_verdict.explain, case)


async def _why_job(state: AppState, job_id: str, at: float | None) -> Why:
    runs = await _between(state, Run, 0, at or math.inf, job_id)
    if not runs:
        if kept := await _why_kept(state, job_id, at):
            return kept
        losses = await _between(state, Loss, 0, math.inf)
        doubt = f", unless that was in {lost_record(losses[-1])}" if losses else ""
        raise no_job(state.report, f"raild has not seen job {job_id} run{f' by {timestamp(at)}' if at else ''}{doubt}")
    run, late = runs[-1], LATE_INTERVALS * state.report.snapshot.interval
    episodes, truncated = await _episodes(state, run.start, run.end + late, run.job.job_id)
    if truncated and at:
        episodes, truncated = await _episodes(state, run.start, min(at, run.end) + late, run.job.job_id)
    losses = await _between(state, Loss, run.start, math.inf)
    watches = await _between(state, Watch, run.start, math.inf)
    # History has dropped the start of this run, and the job log judged it while it was whole.
    aged = run.over and at is None and not any(watch.start <= run.start + late for watch in watches)
    if aged and (kept := await _why_kept(state, job_id, None, earliest=run.start)):
        return kept
    # The engine may have moved on while the disk was read.
    return await asyncio.to_thread(job.explain, state.report, run, Records(episodes, losses, watches, truncated), at)


async def _why_kept(state: AppState, job_id: str, at: float | None, earliest: float = 0.0) -> Why | None:
    """Answer from the job log, which outlasts history, for the last run that had begun by `at`."""
    if not state.job_log:
        return None
    store = state.job_log.store
    runs = await asyncio.to_thread(store.runs_of, job_id)
    starts = [start for start, _ in runs if earliest <= start <= (at or math.inf)]
    record = await asyncio.to_thread(store.record, job_id, max(starts)) if starts else None
    return job_report.why(record, at) if record else None
