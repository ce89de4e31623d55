"""This answers /api/v1/report and /api/v1/jobs, from the job log and from the history that it does not yet have."""

import asyncio
import itertools
import math
from collections.abc import Mapping

from raild.api import documents, fabric_report, job_records, job_report, losses
from raild.api.locate import no_job
from raild.api.state import AppState, time_of
from raild.formats.wording import count, shard_phrase, timestamp
from raild.model.answers.reports import FabricReport, JobReport
from raild.model.answers.verdicts import JobJson, Jobs
from raild.model.errors import FormatError, RaildError
from raild.model.history import Episode, Loss, Run, Watch, is_of_job
from raild.model.job_log import JobRecord
from raild.triage import job_summary

DEFAULT_SECONDS = 30 * 86400
DEFAULT_JOBS, MAX_JOBS = 1000, 10_000
_BEHIND = "some jobs that have ended, which raild has yet to copy from its state file; ask again in a minute"


def _partial(state: AppState) -> list[str]:
    share = state.report.snapshot.share
    phrase = shard_phrase(share.shard.number, share.shard.of, share.units)
    return [f"{phrase}. It counts each job whole, so the reports of shards do not add up"] if share.partial else []


def _lacking(state: AppState) -> list[str]:
    log, lacking = state.job_log, []
    if log and (problems := list(log.problems.values())):
        lacking += [f"perhaps some jobs that have ended: {problem}" for problem in problems]
    elif log and log.behind:
        lacking.append(_BEHIND)
    if not state.report.snapshot.targets_of("jobs"):
        lacking.append("a list of jobs; add a jobs section to raild's configuration")
    return [*lacking, "a current list of jobs"] if state.report.jobs_stale else lacking


async def answer(state: AppState, query: Mapping[str, str]) -> JobReport | FabricReport:
    if query.keys() & {"since", "until"} and "job_id" in query:
        raise FormatError("a report is on one job or on a period; give job_id or since, and not both")
    if query.get("job_id") == "":
        raise FormatError("job_id is empty; give a job's id, or leave it out")
    if "job_id" in query:
        return await of_job(state, query["job_id"], time_of(state, query, "at"))
    if "at" in query:
        raise FormatError("at chooses among the runs of one job; give job_id too")
    now = state.report.unix_time
    until = min(time_of(state, query, "until") or now, now)
    return await of_fabric(state, time_of(state, query, "since") or until - DEFAULT_SECONDS, until)


async def of_job(state: AppState, job_id: str, at: float | None = None) -> JobReport:
    """Ids recur, so this is the last run that had begun by `at`."""
    runs = await job_records.unkept(state, 0, math.inf)
    recent = {run.start: run for run in runs if isinstance(run, Run) and is_of_job(run, job_id)}
    log, notes = state.job_log, _partial(state)
    stored = dict(await asyncio.to_thread(log.store.runs_of, job_id)) if log else {}
    if log and log.behind and state.archive:
        earlier = await state.archive.between("run", 0, math.inf, job_id)
        recent = {run.start: run for run in earlier if isinstance(run, Run) and run.start not in stored} | recent
    starts = sorted(recent.keys() | stored.keys())
    # raild first sees a job a little after its start, which is the time that its owner knows.
    slack = job_summary.START_INTERVALS * state.report.snapshot.interval
    begun = [start for start in starts if at is None or start <= at]
    ends = {**stored, **{start: run.end if run.over else math.inf for start, run in recent.items()}}
    if at and not (begun and ends[begun[-1]] >= at):
        begun += [start for start in starts if at < start <= at + slack][:1]
    record = None
    if begun and begun[-1] in recent:
        (record,) = await job_records.judge(state, [recent[begun[-1]]])
    elif begun and log:
        record = await asyncio.to_thread(log.store.record, job_id, begun[-1])
    if record is None:
        raise no_job(state.report, f"raild has no record of job {job_id}{f' by {timestamp(at)}' if at else ''}")
    if others := [timestamp(start) for start in starts if start != begun[-1]]:
        notes.append(f"this id has {count(len(others), 'other run')}, such as at {others[-1]}; --at TIME chooses one")
    return await asyncio.to_thread(job_report.dump, record, state.cluster, notes)


async def of_fabric(state: AppState, since: float, until: float) -> FabricReport:
    if since >= until:
        raise FormatError(f"since is not before {timestamp(until)}; check its time zone")
    lacking, recent = _lacking(state), await job_records.unkept(state, since, until)
    jobs = [record.usage for record in await job_records.judge(state, [e for e in recent if isinstance(e, Run)])]
    faults = [fault for e in recent if isinstance(e, Episode) and (fault := job_summary.fault(e))]
    watches, lost = ([(e.start, e.end) for e in recent if isinstance(e, kind)] for kind in (Watch, Loss))

    def add_up() -> FabricReport:
        if not (store := state.job_log and state.job_log.store):
            return fabric_report.dump((since, until), jobs, faults, watches, lost)
        # What was recent a moment ago may have been stored since.
        keys, (more_watches, more_lost) = {usage.key for usage in jobs}, store.spans(since, until)
        every_job = itertools.chain(jobs, (usage for usage in store.usage(since, until) if usage.key not in keys))
        every_fault = {(f.finding_id, f.start): f for f in (*store.faults(since, until), *faults)}
        return fabric_report.dump(
            (since, until), every_job, list(every_fault.values()), watches + more_watches, lost + more_lost
        )

    document = await asyncio.to_thread(add_up)
    document["cluster"] = state.cluster or None
    document["lacking"] += lacking
    document["notes"] += _partial(state)
    return document


async def jobs(state: AppState, query: Mapping[str, str]) -> Jobs:
    """List the running jobs, and with `since` those that have ended since then, newest first."""
    since, user, limit = time_of(state, query, "since"), query.get("user"), query.get("limit", str(DEFAULT_JOBS))
    if not (limit.isascii() and limit.isdigit() and len(limit) < 9 and 1 <= int(limit) <= MAX_JOBS):
        raise FormatError(f"limit should be a number from 1 to {MAX_JOBS:,}")
    if since and since > state.report.unix_time + state.age_seconds + state.report.snapshot.interval:
        raise FormatError(f"{timestamp(since)} is in the future; check its time zone")
    document, lacking, most = documents.jobs(state), _lacking(state), int(limit)
    running = {job["job_id"]: job for job in document["jobs"] if user in (None, job["user"])}
    try:
        records = await _listed(state, since, user, most + 1)
    except RaildError as error:
        if since:
            raise
        records, lacking = [], [*lacking, f"the verdicts: {error}"]
    for record in records:
        if not record.over and (row := running.get(record.usage.job_id)):
            running[record.usage.job_id] = _with_loss(row, record)
    ended = sorted((record for record in records if record.over), key=lambda record: -record.usage.end)
    rows = await asyncio.to_thread(lambda: [*running.values(), *(_with_loss(_ended(r), r) for r in ended[:most])])
    return {"jobs": rows, "jobs_stale": document["jobs_stale"], "truncated": len(ended) > most, "lacking": lacking}


async def _listed(state: AppState, since: float | None, user: str | None, most: int) -> list[JobRecord]:
    recent = await job_records.unkept(state, since or state.report.unix_time, math.inf)
    runs = [run for run in recent if isinstance(run, Run) and user in (None, run.job.user) and (since or not run.over)]
    log = state.job_log
    stored = await asyncio.to_thread(log.store.latest, since, user, most) if log and since else []
    return list({record.usage.key: record for record in (*stored, *await job_records.judge(state, runs))}.values())


def _ended(record: JobRecord) -> JobJson:
    own = record.usage
    return {
        "job_id": own.job_id,
        "name": own.name,
        "user": own.user,
        "started": timestamp(own.start),
        "nodes": record.nodes,
    }


def _with_loss(row: JobJson, record: JobRecord) -> JobJson:
    loss = losses.job_loss(record.usage)
    return {
        **row,
        "ended": loss["until"] if record.over else None,
        "verdict": loss["verdict"],
        "gpu_count": loss["gpu_count"],
        "gpu_hours": loss["gpu_hours"],
        "lost_seconds": loss["lost_seconds"],
        "lost_gpu_hours": loss["lost_gpu_hours"],
        "unmeasured_gpu_hours": loss["unmeasured_gpu_hours"],
        "estimate": loss["estimate"],
    }
