"""This module shows the audit on one screen: a picture of units and rails, and then the findings by kind."""

import itertools
from collections import Counter
from functools import partial
from typing import Any

from raild.cli import terminal
from raild.formats.fabric_document import Document
from raild.formats.wording import count, hosts, mounts_phrase
from raild.model.answers.findings import FindingJson
from raild.model.grouping import grouped
from raild.model.kinds import Kind
from raild.model.names import natural

_MAX_UNITS = 26
# This many findings of one kind are shown, unless all findings fit in full in this many lines.
_MAX_OF_KIND = 4
_FULL_LINES = 24
_WRONG_CABLE = (Kind.CABLE_SWAP, Kind.WRONG_RAIL, Kind.WRONG_UNIT)
_MARKS: dict[str, tuple[str, str]] = {
    **dict.fromkeys(_WRONG_CABLE, ("X", "wrong cable")),
    Kind.PLAN_MISMATCH: ("P", "not as planned"),
    Kind.NIC_MISSING: ("N", "NIC missing"),
    Kind.LINK_DEGRADED: ("S", "slow link"),
    Kind.UPLINK_MISSING: ("U", "uplink missing"),
    Kind.OVERSUBSCRIBED: ("O", "oversubscribed"),
}


def show(document: Document, *, everything: bool) -> None:
    findings, others = document["findings"], document.get("other_fabrics", [])
    lines = sum(len(finding["evidence"]) + 5 for finding in findings)
    in_full = everything or lines <= _FULL_LINES
    show_findings = partial(terminal.show_findings, dated=False) if in_full else _digest
    elsewhere = {id for other in others for id in other["places"]}
    switches = document["fabric"]["switches"] - sum(other["fabric"]["switches"] for other in others)
    terminal.say(terminal.fabric_line(document["fabric"] | {"switches": switches}), "bold")
    own = [finding for finding in findings if finding["id"] not in elsewhere]
    _picture(document, own, everything)
    show_findings(own)
    for other in others:
        terminal.paragraph(f"The fabric of {other['name']}, which no GPU is known to use", "bold")
        terminal.say(terminal.fabric_line(other["fabric"]), "bold")
        own = [finding for finding in findings if finding["id"] in other["places"]]
        _picture(other, [finding | {"where": other["places"][finding["id"]]} for finding in own], everything)
        show_findings(own)
    terminal.say()
    for names, *noun in (
        (document["service_hosts"], "service host"),
        (document.get("unjudged_switches"), "switch with no hosts or no peers", "switches with no hosts or no peers"),
    ):
        if names:
            listed = hosts(names, 2000 if everything else 60)
            terminal.say(f"note: {count(len(names), *noun)} not judged: {listed}", "dim")
    terminal.say_notes(document["notes"], "dim")
    severities = Counter(finding["severity"] for finding in findings)
    total = ", ".join(
        count(number, severity, "info" if severity == "info" else "") for severity, number in severities.items()
    )
    hint = "; --all shows each with its evidence and action" if not in_full else ""
    if findings or document["fabric"]["nodes"]:
        terminal.say(f"{total}{hint}." if findings else "No cabling faults.", "bold")


def _picture(document: Document, findings: list[FindingJson], everything: bool) -> None:
    serious = [finding for finding in findings if finding["severity"] != "info"]
    marked = [(finding["where"], _MARKS[finding["kind"]]) for finding in serious if finding["kind"] in _MARKS]
    absent = {(f["where"]["unit"], f["where"].get("rail")) for f in serious if f["kind"] == Kind.LEAF_MISSING}
    leaves = grouped(((leaf["unit"], leaf["rail"]), leaf) for leaf in document["leaves"])
    columns = {rail for unit, rail in leaves if unit} | {rail for _, rail in absent}
    rails: list[int | None] = [*sorted(rail for rail in columns if rail is not None)]
    rails += [None] if any(unit and rail is None for unit, rail in leaves) else []
    by_ratio = any(leaf["subscription_ratio"] for leaf in document["leaves"])
    used: dict[str, str] = {}
    # These are the cells that show a fault.
    flawed: set[str] = set()

    def cell(unit: str, rail: int | None) -> str:
        here = leaves[unit, rail]
        names = {leaf["switch"] for leaf in here}
        marks = dict(
            mark
            for where, mark in marked
            if where.get("switch") in names
            or (here and where.get("unit") == unit and "node" in where and rail in (None, where.get("rail")))
        )
        used.update(marks)
        ratios = [f"{leaf['subscription_ratio']:.2f}" if leaf["subscription_ratio"] else "-" for leaf in here]
        values = ratios if by_ratio else [str(leaf["nic_count"]) for leaf in here]
        if gone := rail is not None and (unit, rail) in absent:
            values.append("ABSENT")
        text = " ".join(filter(None, ("/".join(dict.fromkeys(values)) or "-", "".join(sorted(marks)))))
        if marks or gone:
            flawed.add(text)
        return text

    units = sorted(document["units"], key=lambda unit: natural(unit["unit"]))
    rows = [(u["unit"], len(u["nodes"]), *(cell(u["unit"], rail) for rail in rails)) for u in units]
    if not rows:
        return
    terminal.say()
    headings = ("unit", "nodes", *("leaf" if rail is None else f"rail {rail}" for rail in rails))
    shown = rows if everything or len(rows) <= _MAX_UNITS else _fold(rows, flawed)
    terminal.table(headings, ((row, "yellow" if flawed.intersection(row[2:]) else "") for row in shown))
    legend = "".join(f"; {mark} {meaning}" for mark, meaning in sorted(used.items()))
    terminal.say(f"Each leaf's {'subscription ratio, NICs to uplinks' if by_ratio else 'NICs'}{legend}.", "dim")


def _fold(rows: list[tuple[Any, ...]], flawed: set[str]) -> list[tuple[Any, ...]]:
    """Units that look alike share a row; those with a fault keep their own for as long as there is room."""
    named = [row for row in rows if flawed.intersection(row[2:])][: _MAX_UNITS // 2]
    alike = Counter(row[1:] for row in rows if row not in named).most_common()
    room = _MAX_UNITS - len(named)
    first = {row[1:]: row[0] for row in reversed(rows) if row not in named}
    folded = [(first[cells] if number == 1 else f"({number} units)", *cells) for cells, number in alike[:room]]
    if left := sum(number for _, number in alike[room:]):
        folded.append((f"({left} more units)", *[""] * (len(rows[0]) - 1)))
    return named + folded


def _digest(findings: list[FindingJson]) -> None:
    if findings:
        terminal.say()
    groups = [(key, list(group)) for key, group in itertools.groupby(findings, lambda f: (f["severity"], f["kind"]))]
    limit = _MAX_OF_KIND if len(groups) <= 5 else 2
    for (severity, kind), group in groups:
        terminal.say(f"{severity.upper()} {kind} ({len(group)})", terminal.COLOURS[severity])
        for finding in group[:limit]:
            terminal.say(finding["summary"], indent=2)
            if mounts := finding.get("mounts"):
                terminal.say(mounts_phrase(mounts), "dim", indent=4)
            if kind in _WRONG_CABLE:
                terminal.say(finding["action"], indent=4)
        if len(group) > limit:
            places = [place for f in group[limit:] if (place := f["where"].get("node") or f["where"].get("switch"))]
            listed = f": {hosts(places, 80)}" if len(places) == len(group) - limit else ""
            terminal.say(f"and {len(group) - limit} more{listed}", "dim", indent=2)
