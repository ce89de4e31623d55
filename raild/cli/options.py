"""Options that several verbs take."""

from pathlib import Path
from typing import Annotated

import typer

DEFAULT_URL = "http://127.0.0.1:17245"

ConfigFile = Annotated[Path, typer.Option("--config", "-c", metavar="FILE", help="The configuration file.")]
Url = Annotated[str, typer.Option("--url", envvar="RAILD_URL", metavar="URL", help="Where the daemon listens.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
