"""This module lists the public routes and their parameters. docs/reference/routes.md is made from its sentences."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import NamedTuple

from raild.api import documents, finding_filters, links, locate, nccl, nodes, past, place, reports
from raild.api.state import AppState

_Json = Mapping[str, object]
_SINCE = "The start of the period."
_UNTIL = "The end of the period; now by default."


class Document(NamedTuple):
    """A route of /api/v1/ that takes no parameter."""

    name: str
    make: Callable[[AppState], _Json]
    about: str


class Question(NamedTuple):
    """A route of /api/v1/ that takes these parameters, and no others."""

    name: str
    make: Callable[[AppState, Mapping[str, str]], Awaitable[_Json]]
    about: str
    parameters: Mapping[str, str]


def _explained(keys: Iterable[str], **sentences: str) -> dict[str, str]:
    """Pair the parameters that another module defines with their sentences, and fail if one has none."""
    return {key: sentences[key] for key in keys}


DOCUMENTS = (
    Document("status", documents.status, "The rails, the targets, what raild cannot see, and the open findings."),
    Document("fabric", documents.fabric, "The whole map, with the state of each link."),
    Document("audit", documents.audit, "The cabling audit of the fabric as it is known now."),
    Document("nodes", nodes.every, "Whether each GPU node is fit for a job."),
)
QUESTIONS = (
    Question(
        "findings",
        finding_filters.answer,
        "The open findings that pass every filter that is given. A slip never gives an empty list: an unknown kind or "
        "severity is a 400, and an unknown node, switch or job a 404. A loss of sight that has no one place, such as "
        "`monitor_blind`, passes the first three filters.",
        _explained(
            finding_filters.FILTERS,
            node="Keep those that are on this node or its links, or hit it. The name may be short or full.",
            switch="Keep those that are on this switch or its links.",
            job_id="Keep those that name this job, which may be given by either of its ids.",
            kind="Keep those of this kind.",
            severity="Keep those of this severity. A muted finding has the severity `info`.",
        ),
    ),
    Question(
        "jobs",
        reports.jobs,
        "The running jobs, with verdict and loss.",
        {
            "since": "Add the jobs that have ended since this time.",
            "user": "Keep only this user's.",
            "limit": "The most ended jobs to list: 1,000 by default, and up to 10,000.",
        },
    ),
    Question(
        "report",
        reports.answer,
        "What the network cost one job, or all jobs in a period.",
        {
            "job_id": "A running or ended job, by either of its ids. If the id has recurred, this is its last run.",
            "at": "With `job_id`, take the run that had begun by this time.",
            "since": "Without `job_id`, the start of the period; 30 days ago by default.",
            "until": _UNTIL,
        },
    ),
    Question(
        "locate",
        locate.answer,
        "The chain from rank to switch port. Give `name` or `job_id`.",
        {
            "name": "`NODE`, `HCA`, `NODE:HCA`, `SWITCH`, `SWITCH:PORT`, an IP address, a GID or a GUID.",
            "job_id": "A running job.",
            "rank": "One rank of that job; all by default.",
        },
    ),
    Question(
        "links",
        links.answer,
        "The cables in trouble, or one cable's record.",
        {
            "name": "`NODE:HCA`, `SWITCH:PORT`, a device or a serial number.",
            "worst": "List only so many.",
            "since": "Add the cables that were in trouble since this time.",
            "all": "With 1, add the cables that are well.",
        },
    ),
    Question(
        "nccl",
        nccl.answer,
        "NCCL's settings for a node, and the node's PCI tree.",
        {"node": "The node. It is required.", "rails": "With 1, give each NIC's rail and plane."},
    ),
    Question(
        "place",
        place.answer,
        "Nodes for a job, or the grade of a running one. The daemon works on one placement at a time. It answers 503 "
        f"if the job does not fit, or while {place.MAX_PENDING} others are pending.",
        _explained(
            place.KEYS,
            job_id="Grade this running job.",
            partition="Choose in this partition of Slurm; without it or `nodes`, in the default one.",
            reservation="Choose in this reservation of Slurm.",
            tp="The tensor-parallel size.",
            pp="The number of pipeline stages.",
            dp="The data-parallel size.",
            ep="The expert-parallel size.",
            etp="The experts' tensor-parallel size.",
            order="The rank order, fastest axis first.",
            params="The model's parameters, such as 70e9.",
            nodes="Choose only among the nodes of this host list.",
            exclude="Keep off the nodes of this host list.",
            link_speed="The speed of links whose own is unknown.",
        ),
    ),
    Question(
        "history",
        past.history,
        "Past and open findings, by default those of the last day.",
        {
            "since": _SINCE,
            "until": _UNTIL,
            "job_id": "Keep the findings that named this job.",
            "name": "Keep what concerned this node, NIC, switch or port.",
            "links": "With 0, leave out each finding's links.",
        },
    ),
    Question(
        "why",
        past.why,
        "Whether it is the network. Give at least one of `job_id`, `at` and `name`.",
        {
            "job_id": "Judge this job.",
            "at": "Judge this moment.",
            "name": "Judge this node, NIC, switch or port.",
            "since": "With `name`, judge all the time since then.",
        },
    ),
    Question(
        "maintenance",
        past.maintenance,
        "The maintenance windows that are open, and those of the last week.",
        {"target": "Say instead what a window on this hardware would hit."},
    ),
)
NODE = Question(
    "nodes/{NAME}",
    nodes.one,
    "Whether one node, by its short or full name, is fit for a job.",
    {"text": "With 1, answer in one line: `raild`, the state, `armed` or `tripped`, the reason."},
)
# app.py and page/routes.py serve these.
OTHERS = {
    "/metrics": "The metrics, for Prometheus.",
    "/-/healthy": "200, or 503 if the last evaluation is more than three intervals old.",
    "/-/ready": "200 once every target has been tried, and 503 until then.",
    "/api/v1/events": "Server-sent events named `findings`, with that route's answer at once and on each change.",
    "/api/v1/ledgers": "What the runs of `raild drain` share. It may change.",
    "/api/v1/inbox": "Where raild's own commands hand in a request. It may change.",
}
VIEWS = {
    "/": "The open findings, the map and the search. The routes under `/page/` are its own, and may change.",
    "/docs/{name}": "A page of this manual, such as the runbook, `findings.md`.",
    "/jobs": "Running jobs, and the last 200 that ended in a day. It takes `since`, `user` and `limit`.",
    "/job?id=4242": "A job's report, and the findings that named it. `at` picks among runs that had one id.",
    "/node?name=gpu002": "A node's charts with a line for each rail, its findings of the last week, and its links.",
    "/switch?name=leaf04": "The same for a switch, with a line for its uplinks and one for its downlinks.",
    "/history": "The findings of the last day, 100 at a time. It takes `since`, `until`, and some hardware's `name`.",
    "/report": "The fabric's report on the last 30 days. It takes `since` and `until`.",
    "/cables": "The worst 200 cables in trouble, or up to 2,000 with `worst`. `since` adds those that were in trouble "
    "since then, `all=1` adds those that are well, and a device's `name` keeps only its cables.",
    "/cables?name=leaf01:swp1": "One cable's charts, readings, repairs and history. The name is either end or a serial "
    "number. `span=week` charts it by the hour, and `month` or `all` by the day.",
}
