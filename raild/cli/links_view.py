"""This module prints `raild links`: the technician's list, one cable's record, and its ticket."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from raild.cli import terminal
from raild.formats.wording import count, duration, hosts, mounts_phrase, ranks_phrase
from raild.model.answers.cables import CableJson, EndJson, Links, ModuleJson
from raild.model.answers.findings import MountJson
from raild.model.errors import RaildError

_READINGS = {
    "receive_dbm": ("receive", "dBm"),
    "transmit_dbm": ("transmit", "dBm"),
    "bias_milliamps": ("bias", "mA"),
    "temperature_celsius": ("temperature", "C"),
}
_COUNTS = ("raw_errors", "effective_errors", "symbol_errors", "recoveries", "link_downs")
_TREND = {
    "receive_dbm": ("receive dBm", ".1f"),
    "transmit_dbm": ("transmit dBm", ".1f"),
    "bias_milliamps": ("bias mA", ".1f"),
    "temperature_celsius": ("C", ".0f"),
    "raw_ber": ("raw BER", ".0e"),
    "highest_bin": ("FEC bin", "d"),
    "effective_errors": ("effective errors", ",d"),
    "symbol_errors": ("symbol errors", ",d"),
}
_PLACES = ("node", "hca", "nic_port", "rail", "unit", "switch", "port", "far_switch", "far_port", "up", "in_trouble")
_MOUNTED: tuple[Literal["node", "switch", "far_switch"], ...] = ("node", "switch", "far_switch")
# The record shows so many of the latest days and events. The JSON has them all.
_DAYS, _EVENTS = 14, 30


def show(document: Links) -> None:
    for row in document["links"]:
        _show_trouble(row)
        terminal.say()
    _show_sight(document)


def _show_sight(document: Links) -> None:
    seen, troubled = document["seen"], sum(row["in_trouble"] for row in document["links"])
    if document["truncated"]:
        found = f"These are the worst {len(document['links']):,} of {document['matched']:,}."
    else:
        found = f"In trouble: {troubled:,}." if troubled else "None shows a sign of failing."
    copper = f", {seen['copper']:,} copper" if seen["copper"] else ""
    read = f"light is read on {seen['light']:,}, and bit errors on {seen['errors']:,}"
    terminal.say(f"{count(seen['cables'], 'cable')}{copper}; {read}. {found}")
    terminal.say_notes(document["notes"])


def _title(row: CableJson) -> str:
    rail = [f"rail {row['rail']}"] if row["rail"] is not None else []
    asides = ", ".join([*rail, *([f"unit {row['unit']}"] if row["unit"] else [])])
    return " - ".join(end["name"] for end in row["ends"]) + (f" ({asides})" if asides else "")


def _show_trouble(row: CableJson) -> None:
    reasons = ", ".join(row["reasons"])
    past = f"; until {row['last_trouble']} it had {reasons}" if reasons else ""
    state = reasons if row["in_trouble"] else f"no sign of failing{past}"
    terminal.say(f"{_title(row)}: {state}", "bold yellow" if row["in_trouble"] else "bold")
    lines = [f"where:   {mounts_phrase(mounts)}"] if (mounts := row.get("mounts")) else []
    lines += [f"reason:  {line}" for line in row["evidence"]]
    lines += [f"remedy:  {row['action']}", f"because: {row['basis']}"] if row["in_trouble"] else []
    lines += [f"job:     {job['job_id']}, {ranks_phrase(job['ranks'], 8)}" for job in row["jobs"]]
    for line in lines:
        terminal.say(line, indent=2)


def show_record(document: Links) -> None:
    (row,) = document["links"]
    _show_trouble(row)
    _show_details(row)
    terminal.say_notes(document["notes"])


def show_ticket(document: Links) -> None:
    """A ticket leaves the site, so it names no job."""
    rows = document["links"]
    if len(rows) != 1:
        names = hosts(row["name"] for row in rows)
        raise RaildError(f"a ticket is about one cable, and this is {len(rows):,}; name one of {names}")
    (row,) = rows
    terminal.say(f"Link: {' - '.join(end['name'] for end in row['ends'])}", "bold")
    terminal.say(f"State: { {True: 'up', False: 'down', None: 'not known'}[row['up']] }")
    for line in row["evidence"] or ["none at present"]:
        terminal.say(f"Symptom: {line}")
    if row["in_trouble"]:
        terminal.say(f"Next step: {row['action']}")
        terminal.say(f"Because: {row['basis']}")
    _show_details(row, jobs=False)


def _show_details(row: CableJson, *, jobs: bool = True) -> None:
    for end in row["ends"]:
        terminal.paragraph(f"{end['name']}{f', read at {read}' if (read := end['read']) else ''}", "bold")
        for line in _end_lines(end):
            terminal.say(line, indent=2)
        _show_trend(end)
    if row["repairs"]:
        terminal.paragraph("Repairs", "bold")
    undecided = "not proven, since the cable still shows trouble" if row["in_trouble"] else "has held so far"
    for repair in row["repairs"]:
        outcomes = {True: "held", None: undecided, False: f"did not hold: trouble at {repair['failed']}"}
        done = " and ".join(repair["steps"]) or "work of an unknown kind"
        terminal.say(f"{repair['time']}  {done}; {outcomes[repair['held']]}", indent=2)
    if "history" in row:
        events = row["history"]
        heading = f"History since {row['first_seen']}" + (f", the last {_EVENTS}" if len(events) > _EVENTS else "")
        terminal.paragraph(heading if events else f"{heading}: no fall, finding or work", "bold")
        for event in events[-_EVENTS:]:
            until = f" to {event['until']}" if event["until"] != event["since"] else ""
            until = ", still open" if event["ongoing"] else until
            hit = f"; hit job {', '.join(event['jobs'])}" if jobs and event["jobs"] else ""
            terminal.say(f"{event['since']}{until}  {event['kind']}: {event['text']}{hit}", indent=2)


def _end_lines(end: EndJson) -> Iterator[str]:
    if module := end["module"]:
        parts = (module["vendor"], *(f"{key} {module.get(key)}" for key in ("part", "serial") if module.get(key)))
        medium = "" if module["medium"] == "unknown" else module["medium"].replace("_", " ")
        since = f"seen since {end['fitted']}" if end["fitted"] else ""
        yield f"module:      {', '.join(filter(None, (*parts, medium, since))) or 'it gives no name'}"
        yield from _readings(module)
    else:
        yield "module:      not read"
    if errors := end["errors"]:
        names = ("raw", "effective", "symbol")
        rates = [f"{name} {errors[f'{name}_ber']:.2g}" for name in names if errors[f"{name}_ber"] is not None]
        counts = [f"{name.replace('_', ' ')} {errors[name]:,}" for name in _COUNTS if errors[name] is not None]
        span = f" in {duration(errors['seconds_since_clear'])}" if errors["seconds_since_clear"] else ""
        bins = [f"{n}: {codewords:,}" for n, codewords in enumerate(errors["fec_bins"]) if codewords]
        for label, values in (("BER", rates), (f"counted{span}", counts), ("FEC bins", bins)):
            yield from [f"{label + ':':<12} {'; '.join(values)}"] if values else ()
    if pcie := end["pcie_errors"]:
        yield f"PCIe errors: {'; '.join(f'{name} {number:,}' for name, number in pcie.items() if number is not None)}"


def _readings(module: ModuleJson) -> Iterator[str]:
    for key, (label, unit) in _READINGS.items():
        value: Any = module[key]  # type: ignore[literal-required]
        lanes: Sequence[float | None] = value if isinstance(value, Sequence) else [value]
        if any(lane is not None for lane in lanes):
            shown = ("-" if v is None else "dark" if unit == "dBm" and v <= -40 else f"{v:.2f}" for v in lanes)
            limits = module["limits"][key]
            pairs = ((level, limits[f"low_{level}"], limits[f"high_{level}"]) for level in ("warning", "alarm"))
            ranges = [f"{level} {_range(low, high)}" for level, low, high in pairs if (low, high) != (None, None)]
            yield f"{label + ':':<12} {' '.join(shown)} {unit}" + (f"  ({'; '.join(ranges)})" if ranges else "")


def _range(low: float | None, high: float | None) -> str:
    words = (("below", low), ("above", high))
    return " or ".join(f"{word} {round(limit, 2):g}" for word, limit in words if limit is not None)


def _show_trend(end: EndJson) -> None:
    """A record that is young is shown by the hour."""
    days = end.get("days", [])
    span, entries, width = ("day", days[-_DAYS:], 10) if len(days) > 1 else ("hour", end.get("hours", []), 20)
    if keys := [key for key in _TREND if any(entry[key] is not None for entry in entries)]:
        rows = (
            ([f"  {e['time'][:width]}", *(None if e[k] is None else format(e[k], _TREND[k][1]) for k in keys)], "")
            for e in entries
        )
        terminal.table([f"  worst of the {span}", *(_TREND[key][0] for key in keys)], rows)


def _mount_cells(mount: MountJson | None) -> tuple[str, str]:
    return (mount["rack"], "" if mount["position"] is None else f"{mount['position']:g}") if mount else ("", "")


def show_csv(document: Links) -> None:
    from raild.formats.tables import table

    def cells(row: CableJson) -> list[object]:
        remedy, modules = row["remedy"] or {}, [*(end["module"] for end in row["ends"]), None]
        mounts = {mount["device"]: mount for mount in row.get("mounts", ())}
        ends = [mounts.get(row[key] or "") for key in _MOUNTED]
        return [
            *map(row.get, _PLACES),
            " ".join(row["reasons"]),
            ". ".join(row["evidence"]),
            remedy.get("action"),
            remedy.get("target"),
            row["action"],
            row["basis"],
            " ".join(job["job_id"] for job in row["jobs"]),
            *(module and module.get(key) for module in modules[:2] for key in ("part", "serial")),
            *(cell for end in ends for cell in _mount_cells(end)),
        ]

    headings = [*_PLACES, "reasons", "evidence", "remedy", "remedy_at", "action", "basis", "jobs"]
    headings += ["part", "serial", "far_part", "far_serial"]
    headings += [f"{end}_{what}" for end in _MOUNTED for what in ("rack", "position")]
    sys.stdout.write(table.write([headings, *map(cells, document["links"])]))
    if document["truncated"]:
        terminal.warn(f"these are the worst {len(document['links']):,} of {document['matched']:,}")
    for note in document["notes"]:
        terminal.warn(f"note: {note}")
