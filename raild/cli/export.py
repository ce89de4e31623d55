"""`raild export`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from raild.cli import fabric_input
from raild.cli.fabric_input import FabricFiles, NodeNameMap
from raild.cli.options import DEFAULT_URL, Url
from raild.formats.wording import count
from raild.model.errors import RaildError

if TYPE_CHECKING:
    from raild.model.fabric import Fabric

app = typer.Typer(help="Write the discovered fabric in another program's format.", no_args_is_help=True)

Output = Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="By default, standard output.")]


@app.command()
def cabling(
    files: FabricFiles = None, node_name_map: NodeNameMap = None, url: Url = DEFAULT_URL, output: Output = None
) -> None:
    """The cabling table, as CSV: a plan for later audits, or a start for declaring GPUs."""
    from raild.formats import cabling_table

    fabric = _fabric(files, node_name_map, url)
    _write(cabling_table.write(fabric), output, fabric)


@app.command("slurm-topology")
def topology(
    files: FabricFiles = None, node_name_map: NodeNameMap = None, url: Url = DEFAULT_URL, output: Output = None
) -> None:
    """Slurm's topology.conf, so that it keeps jobs within units."""
    from raild.formats import slurm_topology

    fabric = _fabric(files, node_name_map, url)
    _write(slurm_topology.write(fabric), output, fabric, only_gpu_nodes=True)


def _fabric(files: list[Path] | None, name_map: Path | None, url: str) -> "Fabric":
    return fabric_input.from_files(files, name_map) if files else fabric_input.from_daemon(url, name_map)


def _write(text: str, output: Path | None, fabric: "Fabric", *, only_gpu_nodes: bool = False) -> None:
    if output is None:
        sys.stdout.write(text)
    else:
        try:
            output.write_text(text, encoding="utf-8")
        except OSError as error:
            raise RaildError(f"cannot write {output}: {error.strerror}") from None
    unnamed = sum(bool(node.unidentified) for node in fabric.nodes.values())
    unplaced = sum(node.unit is None for node in fabric.gpu_nodes)
    service = len(fabric.nodes) - len(fabric.gpu_nodes) - unnamed if only_gpu_nodes else 0
    for number, what in ((unnamed, "unidentified adapter"), (unplaced, "leafless node"), (service, "service host")):
        if number:
            print(f"raild: left out {count(number, what)}; see `raild audit`", file=sys.stderr)
