import os
from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from raild.cli import terminal
from raild.model.errors import RaildError

# This maps the folders in the package to those that are written.
_FOLDERS = {"config": "", "dashboards": "dashboards", "systemd": "systemd"}
_KEY_OPTIONS = 'restrict,command="/bin/sh /etc/ssh/raild/raild-node.sh"'


def init(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write, such as /etc/raild.")],
    blank: Annotated[bool, typer.Option("--blank", help="Do not look at this host.")] = False,
) -> None:
    """Write a starter configuration, rules, dashboards, the unit and the nodes' account.

    The configuration has what raild finds on this host: Slurm, Kubernetes and InfiniBand. A file that is already there
    is left as it is.
    """
    from raild.check.host import Host, survey

    host = Host() if blank or os.path.lexists(directory / "raild.yml") else survey(directory)
    shipped = resources.files("raild") / "shipped"
    try:
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "secrets").mkdir(mode=0o700, exist_ok=True)
        for source, folder in _FOLDERS.items():
            (directory / folder).mkdir(exist_ok=True)
            for file in sorted((shipped / source).iterdir(), key=lambda file: file.name):
                if file.name == "raild.yml":
                    _write(directory / file.name, host.written_into(file.read_text()).encode())
                elif file.name.endswith((".yml", ".json", ".service", ".timer", ".conf")):
                    _write(directory / folder / file.name, file.read_bytes())
        _write_node_account(directory)
        if "known_hosts: known_hosts" in host.sections.get("nodes", ""):
            _write(directory / "known_hosts", b"")
        (directory / "hooks").mkdir(exist_ok=True)
        for file in sorted((resources.files("raild.act") / "hooks").iterdir(), key=lambda file: file.name):
            _write(directory / "hooks" / file.name, file.read_bytes(), 0o666 if "." in file.name else 0o777)
    except OSError as error:
        raise RaildError(f"cannot write {error.filename}: {error.strerror}; choose another folder") from None
    terminal.say()
    for found in host.found:
        terminal.say(f"Found {found}.")
    if host.sections:
        terminal.paragraph("Left to do:")
        for number, step in enumerate((*host.to_do, f"Run: raild check -c {directory / 'raild.yml'} --connect"), 1):
            terminal.say(f"{number}. {step}", indent=2)
        return
    terminal.say(f"Next: name your switches and nodes in {directory / 'raild.yml'}, put their secrets in")
    terminal.say(f"{directory / 'secrets'}, and run: raild check -c {directory / 'raild.yml'} --connect")


def _write_node_account(directory: Path) -> None:
    import asyncssh

    (directory / "node").mkdir(exist_ok=True)
    for name in ("raild-node.sh", "sshd.conf", "raild-modules", "raild.sudoers"):
        _write(directory / "node" / name, (resources.files("raild.sources.node") / name).read_bytes())
    key = directory / "secrets/id_ed25519"
    _write(key, asyncssh.generate_private_key("ssh-ed25519", comment="raild").export_private_key(), 0o600)
    try:
        public = asyncssh.read_public_key(key).export_public_key()
    except asyncssh.KeyImportError:
        raise RaildError(f"{key} is not an OpenSSH key; move it away, and run this again for a new one") from None
    _write(directory / "node/authorized_keys", f"{_KEY_OPTIONS} ".encode() + public)


def _write(path: Path, content: bytes, mode: int = 0o666) -> None:
    try:
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
    except FileExistsError:
        terminal.say(f"kept   {path}")
    else:
        terminal.say(f"wrote  {path}")
