"""Slurm's job listings: the text of squeue and scontrol, and the JSON of slurmrestd."""

import json
import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from raild.formats.schedulers import hostlist
from raild.model.drain import MARK
from raild.model.errors import FormatError
from raild.model.job import Allocation, Job
from raild.model.names import printable

_GPU_GRES = re.compile(
    r"(?:^|,)(?:gres[:/])?gpu(?::[^:,(]+)??(?::(\d{1,4}))?(?:\((?:IDX:([^)]*)|CNT:(\d{1,4}))\))?(?=,|$)"
)
_HEAD = re.compile(r"JobId=(\d+)((?: (?!JobName=)\w+=\S*+)*+) JobName=")
# The second is for `scontrol -o`, where nothing tells the start of a line from the user's text.
_USER_LINES = [re.compile(start + r"UserId=(\S*?)\(\d+\) GroupId=") for start in (r"\n +", " ")]
_KEY_LINE = re.compile(r" {3}[^\s=]+=")
_KEYS_IN_ONE_LINE = re.compile(r"(?: SLUID=s\w{13})?(?: HetJobIdSet=[\d,-]+)?$")
_JOB_ID = re.compile(r"\d{1,10}(?:[_+]\d{1,10})?", re.ASCII)
_DETAIL = re.compile(r"\sNodes=(\S+) CPU_IDs=\S* Mem=\S* GRES(?:_IDX)?=(\S*)")
# Any other line is a banner, which a wrapper of the command may print.
_SINFO_ROW = re.compile(r"^[ \t]*([a-z][^\s|]*)\|([^\s|]+)(?:\|(.*)|[ \t\r]*)$", re.MULTILINE)
# Such a node is drained, in maintenance, told to reboot, or powered down to save energy. Merely down is a failure.
_ON_PURPOSE = re.compile(r"^(drain|maint|reboot|power)|[~%#$^]")
_FLAGGED = re.compile(r"\b(DRAIN|MAINT|REBOOT_ISSUED|POWERED_DOWN|POWERING)")
# This is what JSON of another shape raises.
_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)


class Listing(NamedTuple):
    jobs: tuple[Job, ...]
    # This is how many more there were, which could not be read.
    unreadable: int


class QueueRow(NamedTuple):
    job_id: str
    nodes: tuple[str, ...]
    started: float | None


@hostlist.limited()
def parse_squeue(text: str, columns: Sequence[str]) -> tuple[QueueRow, ...]:
    """Return the running jobs in the output of `squeue -h -o`, given its fields, which '|' separates.

    Lines that cannot be read are left out, unless there are no others: that must not pass for an idle cluster.
    """
    rows, strange = [], ""
    for line in filter(str.strip, text.splitlines()):
        try:
            row = dict(zip(columns, line.strip().split("|"), strict=True))
            if row["%T"] == "RUNNING" and _JOB_ID.fullmatch(row["%i"]):
                rows.append(QueueRow(row["%i"], _nodes(row["%N"]), _time(row["%S"])))
            elif row["%T"] == "RUNNING" or not row["%T"].isupper():
                strange = line
        except (ValueError, FormatError):
            strange = line
    if strange and not rows:
        raise FormatError(f"squeue printed a line that is not a job: {printable(strange[:80])!r}")
    return tuple(rows)


@hostlist.limited()
def parse_scontrol(text: str) -> tuple[Job, ...]:
    """Return the running jobs in the output of `scontrol -d show job`."""
    jobs = []
    for block in re.split(r"^(?=JobId=)", text, flags=re.MULTILINE):
        # Names, comments and paths are the user's text and can look like anything, a whole record included.
        head = "JobState=RUNNING" in block and _HEAD.match(block)
        user = head and next(filter(None, (line.search(block, head.end()) for line in _USER_LINES)), None)
        if not head or not user:
            continue
        body = block[user.end() :]
        fields = dict(reversed(re.findall(r"(?<!\S)(\w+)=(\S*)", head[2] + " " + body)))
        if fields.get("JobState") != "RUNNING":
            continue
        try:
            details = _DETAIL.findall(body.partition("MinCPUsNode=")[0])
            gpus = {node: _gpus(gres) for nodes, gres in details for node in _nodes(nodes)}
            listed = _nodes(fields.get("NodeList", ""))
        except FormatError:
            continue
        # NodeList is sorted by name. The lines of detail keep the controller's order, which the tasks follow.
        allocations = tuple(Allocation(n, gpus.get(n, ())) for n in (gpus if gpus.keys() == set(listed) else listed))
        array = (fields.get("ArrayJobId"), fields.get("ArrayTaskId"))
        job_id, alias = _ids(head[1], array, (fields.get("HetJobId"), fields.get("HetJobOffset")))
        name = _name(block[head.end() : user.start()], one_line=user[0].startswith(" "))
        jobs.append(Job(job_id, allocations, name, printable(user[1]), _time(fields.get("StartTime", "")), alias))
    return tuple(jobs)


def _name(text: str, *, one_line: bool) -> str:
    """A job's name ends its line. Keys that Slurm prints between it and UserId each start a line of their own."""
    lines = (_KEYS_IN_ONE_LINE.sub("", text) if one_line else text).split("\n")
    while len(lines) > 1 and _KEY_LINE.match(lines[-1]):
        lines.pop()
    return printable("\n".join(lines).rstrip())


@hostlist.limited()
def parse_sinfo(text: str) -> frozenset[str]:
    """Return the nodes that are out of service on purpose, in the output of `sinfo -h -o '%T|%N|%E'`."""
    rows = ((_by_others(state, reason), nodes) for state, nodes, reason in _SINFO_ROW.findall(text))
    return frozenset(node for state, nodes in rows if _ON_PURPOSE.search(state) for node in _nodes(nodes))


def _by_others(state: str, reason: object) -> str:
    """Take raild's own drain out of a state. It would mute the finding that must bring someone to repair the node."""
    return re.sub("(?i)drain", "", state) if str(reason).startswith(MARK) else state


def parse_nodes_json(text: str) -> frozenset[str]:
    """Return the same in slurmrestd's list of nodes. The flags are in state from v0.0.39, and in state_flags before."""
    try:
        nodes = json.loads(text)["nodes"]
        states = {n["name"]: _by_others(f"{n['state']} {n.get('state_flags')}", n.get("reason")) for n in nodes}
        return frozenset(printable(name) for name, state in states.items() if _FLAGGED.search(state.upper()))
    except _UNREADABLE:
        raise FormatError("the reply is not a slurmrestd node list") from None


@hostlist.limited()
def parse_json(text: str) -> Listing:
    """Return the running jobs in a reply of slurmrestd, for any schema from v0.0.37 to v0.0.44."""
    jobs, unreadable = [], 0
    try:
        reply = json.loads(text)
        for error in reply.get("errors") or ():
            reason = error.get("description") or error.get("error")
            raise FormatError(f"slurmrestd reports: {printable(str(reason))[:200]}")
        for job in reply["jobs"]:
            try:
                state = job["job_state"]
                if "RUNNING" in (state if isinstance(state, list) else [state]):
                    jobs.append(_json_job(job))
            except (FormatError, *_UNREADABLE):
                unreadable += 1
    except _UNREADABLE:
        unreadable += 1
    # Another schema must not pass for an idle cluster.
    if unreadable and not jobs:
        raise FormatError("the reply is not a slurmrestd job list; check the URL and api_version")
    return Listing(tuple(jobs), unreadable)


def _json_job(job: dict[str, Any]) -> Job:
    def number(key: str) -> str | None:
        value = job.get(key)
        if isinstance(value, dict):
            value = value["number"] if value["set"] else None
        return None if value is None else str(int(value))

    nodes = _nodes(job["nodes"])
    gres = job.get("gres_detail") or [""] * len(nodes)
    if len(gres) != len(nodes):
        # One entry is missing and nothing says whose. Where all are alike it does not matter.
        gres = [gres[0] if len(set(gres)) == 1 else "gpu"] * len(nodes)
    array = (number("array_job_id"), number("array_task_id"))
    job_id, alias = _ids(str(int(job["job_id"])), array, (number("het_job_id"), number("het_job_offset")))
    return Job(
        job_id,
        tuple(Allocation(node, _gpus(text)) for node, text in zip(nodes, gres, strict=True)),
        printable(job.get("name") or ""),
        printable(job.get("user_name") or ""),
        _time(number("start_time") or ""),
        alias,
    )


def _ids(number: str, array: Sequence[str | None], heterogeneous: Sequence[str | None]) -> tuple[str, str]:
    """Return the id that squeue shows, and the plain number where that differs."""
    for (parent, index), sign in ((array, "_"), (heterogeneous, "+")):
        if parent and parent != "0" and index and (parent + index).isdigit():
            return f"{parent}{sign}{index}", number
    return number, ""


def _nodes(text: str) -> tuple[str, ...]:
    return tuple(hostlist.expand(printable(text)))


def _gpus(gres: str) -> tuple[int, ...] | None:
    """Return the indices in 'gpu:h100:2(IDX:0-1),gpu:h200:4(IDX:2-5)'; None for GPUs whose numbers are unknown."""
    found: set[int] = set()
    for count, listed, counted in _GPU_GRES.findall(gres):
        if listed and listed != "N/A":
            try:
                found.update(hostlist.indices(listed))
            except FormatError:
                return None
        elif "0" not in (count, counted):
            return None
    return tuple(sorted(found))


def _time(text: str) -> float | None:
    try:
        return float(text) if text.isdigit() and len(text) < 12 else datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        return None
