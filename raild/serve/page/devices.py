"""These are the views of a node and of a switch: their last hours, their findings and their links."""

import asyncio
from collections.abc import Iterator, Mapping
from typing import Any

from raild.api import board, locate, past
from raild.api.recent import STEPS
from raild.api.state import AppState
from raild.formats import charts, finding_document, when
from raild.formats.charts import Chart, Line, Mark, Period
from raild.model.answers.findings import History
from raild.model.errors import FormatError
from raild.model.fabric import Link
from raild.model.names import natural
from raild.serve.page import history
from raild.topology.lookup import not_found, split_name

FINDING_DAYS = 7
_CHARTS = {
    "sent": ("Sent", "Gb/s", ",.0f"),
    "congestion": ("Paused, waiting or marked, worst link", "%", ".1f"),
    "errors": ("Damaged frames or symbols", "a minute", ",.0f"),
}
_LOST = {"node": ("ACK timeouts", "a minute", ",.0f"), "switch": ("Dropped packets", "a minute", ",.0f")}


async def view(state: AppState, query: Mapping[str, str]) -> tuple[str, dict[str, Any]]:
    report, fabric = state.report, state.report.snapshot.fabric
    if "name" not in query:
        raise FormatError("give the name of a node or a switch")
    name, _ = split_name(fabric, query["name"])
    if name is None:
        raise not_found(fabric, query["name"], "the name of a node or a switch")
    kind, now, step = "node" if name in fabric.nodes else "switch", report.unix_time, state.recent.step_seconds
    record = await past.history(state, {"name": name, "since": f"{FINDING_DAYS}d", "links": "0"})
    tracks = state.recent.of(name, report.snapshot.now, report.unix_offset)
    tracks.sort(key=lambda track: natural(track.name))
    first = min((points[0][0] for track in tracks for points in track.points.values() if points), default=None)
    period = Period(min(first or now, now - 5 * step) - step / 2, now, step, list(_marks(record, now)))
    drawn = [
        Chart(title, unit, [Line(track.name, track.points[series]) for track in tracks], style=style, from_zero=True)
        for series, (title, unit, style) in {**_CHARTS, "lost": _LOST[kind]}.items()
    ]
    read = [chart for chart in drawn if any(line.points for line in chart.lines)]
    return "device.html", {
        "kind": kind,
        "name": name,
        "device": fabric.nodes.get(name) or fabric.switches[name],
        "mounts": finding_document.mounts(fabric.mounts_of([name])),
        "first": first,
        "step_seconds": step,
        "kept_seconds": STEPS * step,
        "figures": await asyncio.to_thread(lambda: [charts.figure(chart, period) for chart in read]),
        "unread": [chart.title.partition(", worst")[0] for chart in drawn if chart not in read],
        "links": [_link(state, link) for link in fabric.links_of(name)],
        "days": FINDING_DAYS,
        **history.listed(record),
    }


def _marks(record: History, now: float) -> Iterator[Mark]:
    for finding in record["findings"]:
        start, end = (when.moment(stamp or "now", now) for stamp in (finding["since"], finding["ended"]))
        yield Mark(start, end, f"{finding['kind']}: {finding['summary']}", fault=not finding["muted"])
    for window in record["maintenance"]:
        start, end = (when.moment(stamp, now) for stamp in (window["since"], window["until"]))
        yield Mark(start, end, f"maintenance: {window['reason']}", fault=False)


def _link(state: AppState, link: Link) -> dict[str, Any]:
    rows = locate.by_link(state.report, link)
    planned = rows[0]["up"] is False and board.is_planned(state.report, link)
    return {**rows[0], "planned": planned, "jobs": list(dict.fromkeys(filter(None, (row["job_id"] for row in rows))))}
