"""These are the list of jobs, the view of one, and the report on a period. They show what `raild report` does."""

import asyncio
from collections.abc import Mapping
from typing import Any

from raild.api import past, reports
from raild.api.state import AppState
from raild.formats.reports import fabric, job, layout
from raild.model.answers.findings import History
from raild.model.errors import FormatError
from raild.serve.page import history
from raild.serve.page.views import address

MAX_ENDED = 200
# A report on a long period reads every job of it.
REPORT_REFRESH_SECONDS = 300


def _address(name: layout.Name) -> str:
    if name.kind == "job":
        return address("job", id=name.text, at=name.at)
    return address("cables" if name.kind == "cable" else name.kind, name=name.text)


def _body(laid_out: layout.Layout) -> str:
    # A daemon whose views nobody opens need not load the templates.
    from raild.formats.reports import html

    return html.body(laid_out, _address)


def _marked(laid_out: layout.Layout, record: History) -> layout.Layout:
    """The report shades only lost time, so a finding that cost none would not show on its chart."""
    starts = ((layout.unix_time(finding["since"]), finding) for finding in record["findings"])
    marks = [(start, start, f"{found['kind']}: {found['summary']}", not found["muted"]) for start, found in starts]
    sections = [
        section._replace(plots=[plot._replace(marks=[*plot.marks, *marks]) for plot in section.plots])
        for section in laid_out.sections
    ]
    return laid_out._replace(sections=sections)


async def listing(state: AppState, query: Mapping[str, str]) -> tuple[str, dict[str, Any]]:
    document = await reports.jobs(state, {"since": "1d", "limit": str(MAX_ENDED), **query})
    return "jobs.html", {**document, "amount": layout.amount, "verdicts": layout.VERDICTS}


async def view(state: AppState, query: Mapping[str, str]) -> tuple[str, dict[str, Any]]:
    if "id" not in query:
        raise FormatError("give the id of a job")
    document: Any = await reports.answer(state, {"job_id" if key == "id" else key: query[key] for key in query})
    span = {"since": document["since"], "until": document["ended"] or "now"}
    record = await past.history(state, {**span, "job_id": document["job_id"], "links": "0"})
    return "job.html", {
        "job": document,
        "body": await asyncio.to_thread(lambda: _body(_marked(job.lay_out(document), record))),
        **history.listed(record),
    }


async def report(state: AppState, query: Mapping[str, str]) -> tuple[str, dict[str, Any]]:
    document: Any = await reports.answer(state, query)
    body = await asyncio.to_thread(lambda: _body(fabric.lay_out(document)))
    return "report.html", {"body": body, "refresh_seconds": REPORT_REFRESH_SECONDS}
