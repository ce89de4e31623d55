"""This module answers /api/v1/links: the cables that are in trouble, worst first, or those of one name."""

import asyncio
from collections.abc import Iterator, Mapping

from raild.api import cable_document, link_findings
from raild.api.state import AppState, flag
from raild.detect.evidence import scope
from raild.formats import finding_document, when
from raild.formats.text import whole_number
from raild.formats.wording import duration, hosts
from raild.model.answers.cables import CableJson, Links
from raild.model.cable_record import CableRecord, Trouble
from raild.model.errors import FormatError, NotFound, prefixed
from raild.model.fabric import Link
from raild.model.grouping import grouped
from raild.model.names import natural
from raild.topology.lookup import find_hardware, links_at, split_name
from raild.wear import verdicts
from raild.wear.cable_log import STALE_PERIODS

# One answer has at most this many cables.
MAX_LINKS = 2000
_MAX_NOTES = 10


async def answer(state: AppState, query: Mapping[str, str]) -> Links:
    worst = whole_number(query["worst"]) if "worst" in query else MAX_LINKS
    if not worst:
        raise FormatError("worst should be a number from 1")
    with prefixed("since"):
        since = when.moment(query["since"], state.report.unix_time) if "since" in query else None
    every = flag(query, "all", default=False)
    return await asyncio.to_thread(_answer, state, query.get("name"), min(worst, MAX_LINKS), since, every)


def _answer(state: AppState, name: str | None, worst: int, since: float | None, every: bool) -> Links:
    log, link_at = state.cables.log, state.report.snapshot.fabric.link_at
    records = {link: record for end, record in log.places.records.copy().items() if (link := link_at.get(end))}
    troubled = log.troubled

    def trouble(link: Link) -> Trouble | None:
        record = records[link]
        return troubled.get(link.lower) or (record.trouble if since is not None and record.troubled >= since else None)

    links = _named(state, name, records) if name else [link for link in records if every or trouble(link)]
    links.sort(key=lambda x: (x.lower not in troubled, verdicts.gravity(trouble(x)), natural(x.lower.label)))
    rows = [_row(state, link, records[link], trouble(link), current=link.lower in troubled) for link in links[:worst]]
    if name and len(links) == 1:
        record, archive = records[links[0]], state.cables.archive
        incidents, trends = archive.past(record.id) if archive else ((), ())
        ongoing = [incident._replace(end=state.report.unix_time) for incident in log.incidents.open_on(record)]
        cable_document.add_past(rows[0], record, incidents, ongoing, trends)
    considered = [records[link] for link in links] if name else list(records.values())
    return {
        "links": rows,
        "matched": len(links),
        "truncated": len(links) > len(rows),
        "seen": cable_document.seen(considered, state.report.unix_time - STALE_PERIODS * log.period),
        "notes": list(_notes(state, {end.device for link in links for end in link.ends} if name else None)),
    }


def _named(state: AppState, name: str, records: Mapping[Link, CableRecord]) -> list[Link]:
    """The name is that of hardware, or the serial number of a module."""
    fabric = state.report.snapshot.fabric
    if found := [
        link for link, record in records.items() if any(e.serial.lower() == name.lower() for e in record.ends)
    ]:
        return found
    links, part = links_at(fabric, find_hardware(fabric, name)), split_name(fabric, name)[1]
    # The interface of a bond names one of its wires.
    links = [link for link in links if part and link.lower.nic_port.lower() == part.lower()] or links
    if found := [link for link in links if link in records]:
        return found
    raise NotFound(f"raild has no record of a cable at {name}; it keeps those of the compute fabric that it watches")


def _row(state: AppState, link: Link, record: CableRecord, trouble: Trouble | None, *, current: bool) -> CableJson:
    report, snapshot = state.report, state.report.snapshot
    where = scope.where_link(snapshot.fabric, link)
    place = cable_document.place(link.lower, link.upper, snapshot.readings.link_up(link))
    place["rail"], place["unit"] = where.rail, where.unit
    row = cable_document.cable(record, place, trouble, now=report.unix_time, current=current)
    row["jobs"] = finding_document.impact(scope.impact(snapshot, [link]))["impact"]["jobs"]
    row["mounts"] = finding_document.mounts(snapshot.fabric.mounts_of(end.device for end in link.ends))
    row["findings"] = link_findings.on(report, [link])
    return row


def _notes(state: AppState, devices: set[str] | None) -> Iterator[str]:
    log = state.cables.log
    yield from dict(state.cables.problems).values()
    if not log.enabled:
        yield "link_health.enabled is false, so light is not read; only falls and the sweeps' errors are judged"
    elif log.started is None or state.report.unix_time - log.started < 2 * log.period:
        yield f"raild has only just started; it reads each cable once in {duration(log.period)}, and errors need two"
    if stale := [lower.label for lower in log.stale if not devices or lower.device in devices]:
        yield f"what shows the trouble of these has not been read of late, so it may be over: {hosts(stale)}"
    gaps = log.gaps.copy().items()
    own = (
        (target, lacks) for target, lacks in gaps if not devices or target.name in devices or target.kind == "subnet"
    )
    for gap, names in list(grouped((gap, target.name) for target, lacks in own for gap in lacks).items())[:_MAX_NOTES]:
        yield f"{hosts(names)}: {gap}"
