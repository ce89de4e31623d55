from typing import Annotated, Any

import typer

from raild.cli import terminal
from raild.cli.client import ask
from raild.cli.options import DEFAULT_URL, Json, Url
from raild.formats.wording import mounted
from raild.model.answers.status import Located, LocatedLink
from raild.model.errors import RaildError

_COLUMNS = ("job_id", "rank", "node", "gpu", "hca", "rail", "unit", "switch", "port")
_TRUNK_COLUMNS = ("rail", "unit", "switch", "port", "far_switch", "far_port")
_MAX_FINDINGS = 10


def locate(
    name: Annotated[
        str | None, typer.Argument(help="NODE, HCA, NODE:HCA, SWITCH, SWITCH:PORT, an IP address, a GID or a GUID.")
    ] = None,
    job: Annotated[str | None, typer.Option(metavar="ID", help="A running job.")] = None,
    rank: Annotated[int | None, typer.Option(metavar="N", min=0, help="One rank of it; all by default.")] = None,
    url: Url = DEFAULT_URL,
    as_json: Json = False,
) -> None:
    """Show the chain rank, node, GPU, hca, leaf, port, from any point of it.

    Each wire has a row, with its state and its findings. A leaf's uplinks follow its NICs.
    """
    if bool(name) == bool(job) or (name and rank is not None):
        raise RaildError("give --job ID (and --rank N), or else a NAME, such as gpu001:mlx5_0 or leaf04:swp2")
    document: Located = ask(url, "locate", job_id=job, rank=rank, name=name)
    rows = document["links"]
    if document["stale"] or (document["jobs_stale"] and any(row["job_id"] for row in rows)):
        terminal.warn("this may be out of date; see `raild status`")
    terminal.report(rows, _show, as_json)


def _show(links: list[LocatedLink]) -> None:
    trunks = [row for row in links if row["far_switch"]]
    if rows := [row for row in links if not row["far_switch"]]:
        _table(_COLUMNS, rows)
    if rows and trunks:
        terminal.say()
    if trunks:
        _table(_TRUNK_COLUMNS, trunks)
    _show_findings(links)
    if any(r["job_id"] and (r["gpu"] is None or (r["rank"], r["rank_basis"]) == (None, "assumed")) for r in rows):
        terminal.say(
            "Where a rank or its GPU is missing, the scheduler does not say which GPU of the node runs which rank.",
            "yellow",
        )
    for basis, note in terminal.RANK_BASES.items():
        if any(row["rank_basis"] == basis for row in rows):
            terminal.say(note, "dim")
    for basis, source in (("assumed", "assumed from their order"), ("declared", "from the cabling table")):
        if any(row["rail_basis"] == basis for row in rows):
            terminal.say(f"The NIC of each GPU is {source}.", "dim")
    if any(row["link_basis"] == "declared" for row in rows):
        terminal.say("The switch and port are from the cabling table, not from LLDP.", "dim")
    if any(row["hca"] is None and row["gpu"] is not None for row in rows):
        terminal.say("Where the hca is missing, raild has not read that node, or found no NIC for that GPU.", "dim")


def _table(columns: tuple[str, ...], links: list[LocatedLink]) -> None:
    """Each column of devices that have racks gets one for those, at the end."""
    rows: list[dict[str, Any]] = [dict(link) for link in links]
    for row in rows:
        places = {mount["device"]: mounted(mount) for mount in row.get("mounts", ())}
        row |= {f"{key}_rack": places.get(row[key]) for key in ("node", "switch", "far_switch")}
    terminal.link_table([*columns, *(f"{k}_rack" for k in columns if any(r.get(f"{k}_rack") for r in rows))], rows)


def _show_findings(rows: list[LocatedLink]) -> None:
    unique = {finding["id"]: finding for row in rows for finding in row["findings"]}
    findings = sorted(unique.values(), key=lambda finding: list(terminal.COLOURS).index(finding["severity"]))
    for finding in findings[:_MAX_FINDINGS]:
        level = "MUTED" if finding["muted"] else finding["severity"].upper()
        asides = [finding["muted"], "held open: raild cannot see it at present" if finding["held"] else None]
        aside = "".join(f" ({text})" for text in asides if text)
        terminal.say(f"{level} {finding['kind']}: {finding['summary']}{aside}", terminal.COLOURS[finding["severity"]])
    if findings:
        more = f"the other {len(findings) - _MAX_FINDINGS}, " if len(findings) > _MAX_FINDINGS else ""
        terminal.say(f"`raild status` has {more}the evidence and what to do.", "dim")
