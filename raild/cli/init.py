"""`raild init`."""

from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from raild.cli import terminal
from raild.model.errors import RaildError

# From the folders in the package to those that are written.
_FOLDERS = {"config": "", "dashboards": "dashboards", "systemd": "systemd"}


def init(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write, such as /etc/raild.")],
) -> None:
    """Write a starter configuration, Prometheus and Alertmanager files, the dashboards and the systemd unit.

    A file that is already there is left as it is.
    """
    shipped = resources.files("raild") / "shipped"
    try:
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "secrets").mkdir(mode=0o700, exist_ok=True)
        for source, folder in _FOLDERS.items():
            (directory / folder).mkdir(exist_ok=True)
            for file in sorted((shipped / source).iterdir(), key=lambda file: file.name):
                if not file.name.endswith((".yml", ".json", ".service", ".conf")):
                    continue
                path = directory / folder / file.name
                if path.exists():
                    terminal.say(f"kept   {path}")
                else:
                    path.write_bytes(file.read_bytes())
                    terminal.say(f"wrote  {path}")
    except OSError as error:
        raise RaildError(f"cannot write {error.filename}: {error.strerror}; choose another folder") from None
    terminal.say()
    terminal.say(f"Next: name your switches and nodes in {directory / 'raild.yml'}, put their secrets in")
    terminal.say(f"{directory / 'secrets'}, and run: raild check -c {directory / 'raild.yml'} --connect")
