import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from raild.cli import audit_view, fabric_input, terminal
from raild.cli.fabric_input import FabricFiles, NodeNameMap
from raild.cli.options import DEFAULT_URL, Json, Url
from raild.model.errors import RaildError, prefixed
from raild.model.inventory import Plan


def audit(
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FILE]...",
            help="Captures, cabling tables or a saved /api/v1/fabric; - is standard input. Default: the daemon.",
        ),
    ] = None,
    plan: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Compare with a cabling table, topology.dot or UFM NDT file.")
    ] = None,
    netbox: Annotated[
        Path | None, typer.Option(metavar="CONFIG", help="Compare with the NetBox that this raild.yml names.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Show every unit, and every finding in full.")] = False,
    more_files: FabricFiles = None,
    node_name_map: NodeNameMap = None,
    url: Url = DEFAULT_URL,
    as_json: Json = False,
) -> None:
    """Check the cabling: swapped, misplaced, missing and slow cables, and oversubscribed leaves.

    Exits 1 if there is a warning or critical finding, and 2 if the fabric has no named host.
    """
    from raild.api import audit_document
    from raild.formats.tables.plan import parse

    planned = _from_netbox(netbox) if netbox else Plan()
    if plan:
        cables = fabric_input.parsed(plan, parse)
        planned = Plan(cables, (*planned.mounts, *(mount for cable in cables for mount in cable.mounts)))
    if paths := [*(files or ()), *(more_files or ())]:
        fabric = fabric_input.from_files(paths, node_name_map).with_mounts(planned.mounts)
        document = audit_document.of_files(fabric, time.time())
    else:
        document = fabric_input.ask_whole(url, "audit", node_name_map)
    document["notes"] += (f"NetBox: {note}" for note in planned.notes)
    if planned.cables:
        fabric = fabric if paths else fabric_input.load(None, None, url).with_mounts(planned.mounts)
        with prefixed(f"{plan or netbox}:"):
            document |= audit_document.against(document, fabric, planned.cables, time.time())
    terminal.report(document, partial(audit_view.show, everything=everything), as_json)
    terminal.exit_if_serious(document["findings"])
    if not document["fabric"]["nodes"]:
        raise RaildError(
            "no host is named, so this is no all-clear; give --node-name-map, or a cabling table with ports"
        )


def _from_netbox(config: Path) -> Plan:
    import asyncio

    from raild.config.main import load
    from raild.sources import netbox

    if not (settings := load(config).settings.netbox):
        raise RaildError(f"{config} has no netbox section; add one, with its url and token_file")
    plan = asyncio.run(netbox.read(settings))
    return plan if plan.cables else replace(plan, notes=(*plan.notes, "it lists no cable, so only its racks are used"))
