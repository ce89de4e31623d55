"""`raild check`."""

import asyncio
import logging
from typing import Annotated, Any

import typer

from raild.cli import terminal
from raild.cli.options import ConfigFile, Json
from raild.formats.wording import count, hosts
from raild.model.errors import ConfigError, SourceError


def check(
    config: ConfigFile,
    connect: Annotated[bool, typer.Option("--connect", help="Also poll each target once.")] = False,
    as_json: Json = False,
) -> None:
    """Validate the configuration; with --connect, say what each target gives and lacks."""
    from raild.daemon import check as checking
    from raild.daemon.config import load
    from raild.sources.jobs_file import read_jobs

    terminal.start_log(logging.ERROR)
    loaded = load(config)
    try:
        if loaded.settings.jobs.file:
            read_jobs(loaded.settings.jobs.file)
    except SourceError as error:
        raise ConfigError(f"{config}: jobs.file: {error}") from None
    declared = loaded.declared
    counts = {
        "switches": len(declared.switches),
        "nodes": len(declared.nodes),
        "cabling_rows": len(declared.cabling),
        "infiniband_fabrics": len(declared.subnets),
    }
    if not as_json:
        found = [count(counts["switches"], "switch", "switches"), count(counts["nodes"], "node")]
        found += [count(len(declared.subnets), "InfiniBand fabric")] if declared.subnets else []
        found += [count(counts["cabling_rows"], "cabling row")] if declared.cabling else []
        found += [f"jobs from {name}" for name, source in loaded.settings.jobs if source] or ["no jobs"]
        terminal.say(f"{config} is valid: {', '.join(found)}.")
        for note in checking.unknown_names(declared):
            terminal.say(f"note: {note}", "yellow")
    result = asyncio.run(checking.connect(loaded)) if connect else {}
    if as_json:
        terminal.print_json({"configured": counts, **result})
    elif result:
        _show(result)
    raise typer.Exit(any(not target["up"] for target in result.get("targets", ())))


def _show(result: dict[str, Any]) -> None:
    alike: dict[tuple[str, bool, tuple[str, ...]], list[str]] = {}
    for target in result["targets"]:
        lines = [f"{key}: {', '.join(target[key])}" for key in ("gives", "lacks") if target[key]]
        lines += [*filter(None, [target["error"]]), *(f"note: {gap}" for gap in target["gaps"])]
        alike.setdefault((target["source"], target["up"], tuple(lines)), []).append(target["target"])
    for (source, up, details), names in sorted(alike.items(), key=lambda item: not item[0][1]):
        terminal.say()
        terminal.say(f"{'ok' if up else 'FAILED'}  {hosts(names, 2000)} ({source})", "green" if up else "bold red")
        for line in details:
            terminal.say(line, indent=4)
    terminal.say()
    terminal.say(terminal.fabric_line(result["fabric"]))
    for spot in result["blind_spots"]:
        terminal.say(f"note: {spot}", "yellow")
