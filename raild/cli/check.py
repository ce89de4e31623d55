import asyncio
import contextlib
import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any

import typer

from raild.cli import terminal
from raild.cli.options import ConfigFile, Json
from raild.formats.wording import count, hosts
from raild.model.answers.status import InventoryJson
from raild.model.errors import ConfigError, SourceError

_UNIT_VERDICTS = {"right": ("ok", "green"), "wrong": ("FAILED", "bold red")}


def check(
    config: ConfigFile,
    connect: Annotated[bool, typer.Option("--connect", help="Also poll each target once.")] = False,
    no_service: Annotated[
        bool, typer.Option("--no-service", help="As root, do not ask whether the systemd service could read the files.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Validate the configuration; with --connect, say of each target what works, what is missing, and the fix.

    Exits 1 if a target or an inventory failed, or UFM's unit is wrong. Exits 2 if the configuration is invalid, names
    nothing to watch, or could not be read by the systemd service.
    """
    from raild.check import connection as checking
    from raild.check.service_access import obstacles
    from raild.config import link
    from raild.config.inventory import expand, first_rolls, inventories_of, owners
    from raild.config.main import load
    from raild.config.netbox import try_netbox
    from raild.config.targets import targets_of
    from raild.sources.files import naming
    from raild.sources.jobs_file import read_jobs

    terminal.start_log(logging.ERROR)
    with naming() as named:
        loaded = load(config)
    # Only files are read unless it may connect.
    wanted = inventories_of(written := loaded.settings)
    asked = [own for own in wanted if connect or own.settings.file_sd]
    rolls = first_rolls(written, asked)
    names, loaded = owners(written, rolls), expand(loaded, rolls)
    inventories = [rolls[own.key].describe(own.label, names[own.label]) for own in asked]
    if written.netbox and connect:
        loaded, netbox = asyncio.run(try_netbox(loaded, written.netbox))
        inventories.append(netbox)
    named |= {file: False for own in wanted if own.settings.file_sd for file in own.settings.file_sd.matches()}
    if not targets_of(loaded) and not wanted:
        raise ConfigError(f"{config} names nothing to watch; add switches:, nodes: or infiniband:, without a # before")
    try:
        if loaded.settings.jobs.file:
            read_jobs(loaded.settings.jobs.file)
    except SourceError as error:
        raise ConfigError(f"{config}: jobs.file: {error}") from None
    certain, possible = obstacles(loaded, named) if os.geteuid() == 0 and not no_service else ([], [])
    if certain:
        reasons = ". Also, ".join(certain)
        raise ConfigError(f"{config} would not work under systemd: {reasons}. If root is to run it, give --no-service")
    declared = loaded.declared
    counts = {
        "switches": len(declared.switches),
        "nodes": len(declared.nodes),
        "cabling_rows": len(declared.cabling),
        "infiniband_fabrics": len(declared.subnets),
    }
    unasked = [own.label for own in wanted if own not in asked]
    notes = [f"the devices of {label} are not counted; --connect asks it" for label in unasked]
    notes += ["NetBox was not asked; --connect asks it"] if written.netbox and not connect else []
    notes += [] if unasked else checking.unknown_names(declared)
    if not (declared.switches or declared.nodes or declared.subnets or wanted):
        notes.append("it names only jobs, so no link is watched; add switches:, nodes: or infiniband:")
    url, problem = link.judge(loaded)
    if not as_json:
        found = [count(counts["switches"], "switch", "switches"), count(counts["nodes"], "node")]
        found += [count(len(declared.subnets), "InfiniBand fabric")] if declared.subnets else []
        found += [count(counts["cabling_rows"], "cabling row")] if declared.cabling else []
        schedulers = loaded.settings.jobs.sources
        found += [f"jobs from {name}" for name in schedulers] or ["no jobs"]
        terminal.say(f"{config} is valid: {', '.join(found)}.")
        terminal.say(f"It serves {loaded.web.settings.describe()} on {loaded.settings.listen}.")
        terminal.say(
            f"Links in alerts begin with {url}{f', but {problem}' if problem else ''}.", "yellow" if problem else ""
        )
        terminal.say_notes((*notes, *(f"under systemd, {obstacle}" for obstacle in possible)))
        _show_inventories(inventories)
    result = {}
    if connect:
        with _progress() as progress:
            result = asyncio.run(checking.connect(loaded, progress))
    if as_json:
        terminal.print_json(
            {"configured": counts, "notes": notes, "inventories": inventories, "service_notes": possible}
            | {"link": url, "link_problem": problem, **result}
        )
    elif result:
        _show(result)
    wrong = any(unit["verdict"] == "wrong" for unit in result.get("data_units", ()))
    wrong |= any(own["problem"] for own in inventories)
    raise typer.Exit(wrong or any(not target["up"] for target in result.get("targets", ())))


@contextlib.contextmanager
def _progress() -> Iterator[Callable[[int, Sequence[str]], None]]:
    """Show progress on standard error, if that is a terminal."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task("")

        def show(total: int, waiting: Sequence[str]) -> None:
            names = ", ".join(waiting[:3]) + (", ..." if len(waiting) > 3 else "")
            bar.update(task, total=total, completed=total - len(waiting), description=f"waiting for {names}")

        yield show


def _show_inventories(inventories: list[InventoryJson]) -> None:
    for own in inventories:
        word, style = ("FAILED", "bold red") if own["problem"] else ("ok", "green")
        terminal.paragraph(f"{word}  {own['inventory']} gives {count(own['devices'], 'device')}", style)
        if own["problem"]:
            terminal.say(own["problem"], indent=4)
        others = [f"another group has {hosts(own['in_other_groups'])}"] if own["in_other_groups"] else []
        terminal.say_notes((*own["notes"], *others), style="", indent=4)


def _show(result: dict[str, Any]) -> None:
    for group in result["groups"]:
        up, names = group["up"], group["targets"]
        heading = f"{'ok' if up else 'FAILED'}  {hosts(names, 2000)} ({group['source']})"
        terminal.paragraph(heading, "green" if up else "bold red")
        terminal.say(f"works: {', '.join(group['gives'])}" if up else f"{names[0]}: {group['error']}", indent=4)
        terminal.say_notes(group["gaps"], style="", indent=4)
        _show_missing(group["missing"])
    for unit in result["data_units"]:
        word, style = _UNIT_VERDICTS.get(unit["verdict"], ("note:", "yellow"))
        terminal.paragraph(f"{word}  {unit['target']}: {unit['message']}", style)
    if result["missing"]:
        terminal.paragraph("not configured", "yellow")
        _show_missing(result["missing"])
    terminal.paragraph(terminal.fabric_line(result["fabric"]))
    if any(missing["blinds"] for group in result["groups"] for missing in group["missing"]):
        terminal.say("A detector that is blind at one target may still see its links from their far ends.")
    terminal.say_notes(result["blind_spots"])


def _show_missing(items: list[dict[str, Any]]) -> None:
    for missing in items:
        terminal.say(f"missing: {missing['what']}", "yellow", indent=4)
        for effect in ("blinds", "weakens"):
            if missing[effect]:
                terminal.say(f"{effect}: {', '.join(missing[effect])}", indent=8)
        terminal.say(f"fix: {missing['fix']}", indent=8)
