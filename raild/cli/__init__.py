"""The `raild` command: one file a verb.

Only the verb that is run is imported, and it imports the daemon only if it needs that, so that it starts at once.
"""

import functools
import io
import sys
import warnings
from importlib import import_module
from typing import Annotated

import typer

from raild import __version__
from raild.cli import client
from raild.model.errors import RaildError

# Each is a module with a function of the same name. The help lists them in this order.
_VERBS = "run demo init check status locate why history jobs report links audit traffic place node drain"
_VERBS += " forget record replay sim"
# These have verbs of their own, in their module's `app`.
_GROUPS = "maintenance export nccl accept"
_ALL = (*_VERBS.split(), *_GROUPS.split())


@functools.cache
def _app(*verbs: str) -> typer.Typer:
    made = typer.Typer(
        help="Which cable, port or switch is hurting which ranks of which job.",
        epilog="Exit status: 0 nothing wrong, 1 a warning or critical finding, 2 could not do the job.",
        no_args_is_help=True,
        add_completion=False,
        # Its tracebacks show local variables, and with them secrets.
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    made.callback()(_options)
    for verb in verbs:
        module = import_module(f"raild.cli.{verb}")
        if verb in _GROUPS.split():
            made.add_typer(module.app, name=verb)
        else:
            made.command()(getattr(module, verb))
    return made


def __getattr__(name: str) -> typer.Typer:
    """`app` has every verb, and is made when it is first asked for."""
    if name != "app":
        raise AttributeError(name)
    return _app(*_ALL)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"raild {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
    ca_file: client.CaFile = "",
    cert_file: client.CertFile = "",
    key_file: client.KeyFile = "",
    user: client.User = "",
    password_file: client.PasswordFile = "",
) -> None:
    client.access = client.Access(ca_file, cert_file, key_file, user, password_file)


def main() -> None:
    # cryptography warns of old algorithms when a library merely imports them. The operator can do nothing with that.
    warnings.filterwarnings("ignore", module=r"(asyncssh|pysnmp)\.")
    # A name that the locale cannot spell is no reason to fail.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    named = [word for word in sys.argv[1:2] if word in _ALL]
    try:
        _app(*(named or _ALL))(prog_name="raild")
    except RaildError as error:
        from raild.cli import terminal

        terminal.warn(str(error))
        sys.exit(2)
