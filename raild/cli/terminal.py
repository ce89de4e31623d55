"""This module prints for people. Names from devices and jobs are never read as markup or as control codes."""

import json
import logging
import os
import stat
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import typer
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from raild.formats.wording import count, hosts, mounts_phrase, ranks_phrase
from raild.model.answers.findings import BriefFinding, FindingJson
from raild.model.finding import Severity
from raild.model.names import printable

_T = TypeVar("_T")
_MAX_EFFECTS = 3
COLOURS = {"critical": "bold red", "warning": "bold yellow", "info": "bold"}
RANK_BASES = {
    "observed": "Ranks are observed: NCCL has told where each is.",
    "declared": "Ranks are declared: they are the tasks of the job's step, as Slurm has laid them out.",
    "assumed": "Ranks are assumed to run one to a GPU, in the order of the job's nodes or tasks.",
    "unknown": "The order of the ranks is unknown; `raild locate --job ID --rank 0` says why.",
}


class _Verdict(NamedTuple):
    heading: str
    style: str
    status: int


VERDICTS = {
    "not_network": _Verdict("NOT THE NETWORK", "bold", 0),
    "network": _Verdict("NETWORK", "bold red", 1),
    "cannot_tell": _Verdict("CANNOT TELL", "bold yellow", 2),
}


def has_piped_input() -> bool:
    try:
        mode = os.fstat(sys.stdin.fileno()).st_mode
    except (OSError, AttributeError, ValueError):
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISREG(mode)


def _console() -> Console:
    # In a pipe, a line is not broken: it would split what someone greps for.
    return Console(highlight=False, width=None if sys.stdout.isatty() else 10_000)


def say(text: str = "", style: str = "", indent: int = 0) -> None:
    line = Text(printable(text), style)
    if indent and sys.stdout.isatty():
        _console().print(Padding(line, (0, 0, 0, indent), expand=False))
    else:
        _console().print(Text(" " * indent) + line)


def paragraph(text: str, style: str = "") -> None:
    say()
    say(text, style)


def labelled(label: str, text: str) -> None:
    _console().print(Text.assemble((printable(label), "bold"), f": {printable(text)}".rstrip()))


def say_notes(notes: Iterable[str], style: str = "yellow", indent: int = 0) -> None:
    for note in notes:
        say(f"note: {note}", style, indent)


def warn(text: str) -> None:
    print(f"raild: {printable(text)}", file=sys.stderr)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def report(document: _T, view: Callable[[_T], None], as_json: bool) -> None:
    (print_json if as_json else view)(document)


def exit_if_serious(findings: Iterable[BriefFinding]) -> None:
    if any(finding["severity"] != Severity.INFO for finding in findings):
        raise typer.Exit(1)


def table(headings: Sequence[str], rows: Iterable[tuple[Sequence[object], str]]) -> None:
    """Each row comes with its style."""
    grid = Table(box=None, pad_edge=False)
    for heading in headings:
        grid.add_column(heading, overflow="fold")
    for cells, style in rows:
        grid.add_row(*(Text("-" if cell is None else printable(str(cell))) for cell in cells), style=style)
    _console().print(grid)


def link_table(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Print these fields of each link, and then its state and its findings."""
    states = {True: ("up", ""), False: ("DOWN", "bold red"), None: ("unknown", "yellow")}

    def line(row: Mapping[str, Any]) -> tuple[list[object], str]:
        state, style = states[row["up"]]
        if findings := row["findings"]:
            state, style = f"{state}, {finding_kinds(findings)}", style or COLOURS[findings[0]["severity"]]
        return [*map(row.get, columns), state], style

    table([*(key.removesuffix("_id").replace("_", " ") for key in columns), "link"], map(line, rows))


def finding_kinds(findings: Iterable[BriefFinding]) -> str:
    return ", ".join(dict.fromkeys(f"{f['kind']} (muted)" if f["muted"] else f["kind"] for f in findings))


def fabric_line(fabric: dict[str, Any]) -> str:
    nouns = {"nodes": "node", "rails": "rail", "units": "unit", "leaves": "leaf", "switches": "switch"}
    return f"{fabric['layout']} layout: " + ", ".join(count(fabric[key], noun, key) for key, noun in nouns.items())


def show_verdict(document: Mapping[str, Any]) -> None:
    verdict = VERDICTS[document["verdict"]]
    say(f"{verdict.heading}: {document['summary']}", verdict.style)
    command = document["command"] or ""
    say(f"next step: {document['next_step'].removesuffix(command).rstrip()}")
    if command:
        # It has a line of its own, which is never wrapped, so that it can be copied.
        print(f"  {printable(command)}")


def show_finding(finding: FindingJson, *, dated: bool = True) -> None:
    say(f"{finding['severity'].upper()} {finding['kind']}: {finding['summary']}", COLOURS[finding["severity"]])
    held = " (held open: raild cannot see it at present)" if finding["held"] else ""
    held = f", ended {ended}" if (ended := finding.get("ended")) else held
    impact = finding["impact"]
    lines = [f"since:    {finding['since']}{held}", f"id:       {finding['id']}"] if dated else []
    lines += [f"muted:    {finding['muted']}"] if finding["muted"] else []
    lines += [f"unit:     {finding['where']['unit']}"] if "unit" in finding["where"] else []
    lines += [f"where:    {mounts_phrase(mounts)}"] if (mounts := finding.get("mounts")) else []
    lines += [f"evidence: {line}" for line in finding["evidence"]]
    lines += [f"caused:   {effect['kind']}: {effect['summary']}" for effect in finding["effects"][:_MAX_EFFECTS]]
    if more := len(finding["effects"][_MAX_EFFECTS:]) + finding["more_effects"]:
        lines.append(f"caused:   {count(more, 'more finding')}")
    lines += [f"nodes:    {hosts(impact['nodes'])}"] if impact["nodes"] else []
    lines += [f"job:      {job['job_id']}, {ranks_phrase(job['ranks'], 16)}" for job in impact["jobs"]]
    for line in (*lines, f"action:   {finding['action']}"):
        say(line, indent=2)


def show_findings(findings: Iterable[FindingJson], *, dated: bool = True) -> None:
    for finding in findings:
        say()
        show_finding(finding, dated=dated)


def show_notes(document: Mapping[str, Any]) -> None:
    for entry in document.get("left_out", ()):
        say(f"left out, {entry['reason']}: {hosts(entry['nodes'])}")
    for lack in document.get("lacking", ()):
        say(f"lacking: {lack}", "yellow")
    say_notes(document.get("notes", ()))


def start_log(level: int) -> None:
    # The journal adds its own time.
    stamp = "" if "JOURNAL_STREAM" in os.environ else "%(asctime)s "
    logging.basicConfig(format=f"{stamp}%(levelname)s %(message)s", level=max(level, logging.WARNING))
    logging.getLogger("raild").setLevel(level)
