"""`raild audit`."""

import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from raild.cli import audit_view, fabric_input, terminal
from raild.cli.fabric_input import FabricFiles, NodeNameMap
from raild.cli.options import DEFAULT_URL, Json, Url
from raild.formats import finding_document
from raild.formats.wording import count
from raild.model.errors import RaildError
from raild.model.finding import Severity, worst_first

if TYPE_CHECKING:
    from raild.model.fabric import Fabric


def audit(
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FILE]...",
            help="ibnetdiscover or iblinkinfo output, or cabling tables; - is standard input. Default: the daemon.",
        ),
    ] = None,
    plan: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Compare with a cabling table, topology.dot or UFM NDT file.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Show every unit, and every finding in full.")] = False,
    more_files: FabricFiles = None,
    node_name_map: NodeNameMap = None,
    url: Url = DEFAULT_URL,
    as_json: Json = False,
) -> None:
    """Check the cabling: swapped, misplaced, missing and slow cables, and oversubscribed leaves."""
    from raild.detect import cabling
    from raild.serve import audit_document

    if paths := [*(files or ()), *(more_files or ())]:
        fabric = fabric_input.from_files(paths, node_name_map)
        result = cabling.audit(fabric, lambda link: link.speed_bps)
        document = audit_document.dump(fabric, result, (replace(f.finding, since=time.time()) for f in result.flaws))
    else:
        document = fabric_input.ask_whole(url, "audit", node_name_map)
    if plan:
        _compare(document, fabric if paths else fabric_input.from_daemon(url, None), plan)
    if as_json:
        terminal.print_json(document)
    else:
        audit_view.show(document, everything=everything)
    if any(finding["severity"] != Severity.INFO for finding in document["findings"]):
        raise typer.Exit(1)
    if not document["fabric"]["nodes"]:
        raise RaildError(
            "no host is named, so this is no all-clear; give --node-name-map, or a cabling table with ports"
        )


def _compare(document: dict[str, Any], fabric: "Fabric", path: Path) -> None:
    from raild.detect.cabling.plan import compare
    from raild.formats import plan

    planned = fabric_input.parsed(path, plan.parse)
    flaws, checked = compare(fabric, planned)
    if not checked:
        first = planned[0]
        raise RaildError(
            f"{path}: {first.place}: neither {first.one} nor any other end in the plan is in this fabric; "
            "check that the two belong together, and spell their names alike"
        )
    mismatches = worst_first(replace(flaw.finding, since=time.time()) for flaw in flaws)
    # The daemon may have a plan of its own.
    findings = [finding for finding in document["findings"] if finding["kind"] != "plan_mismatch"]
    findings += map(finding_document.dump, mismatches)
    document["findings"] = sorted(findings, key=lambda finding: list(Severity).index(finding["severity"]))
    document["plan"] = {"cables": len(planned), "checked": checked}
    if checked < len(planned):
        document["notes"].append(f"{count(len(planned) - checked, 'planned cable')} out of sight went unchecked")
