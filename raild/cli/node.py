import os
import queue
import socket
import threading
from typing import Annotated
from urllib.parse import quote

import typer

from raild.cli.client import ask
from raild.cli.options import DEFAULT_URL, Json, Url
from raild.model.answers.nodes import NodeFitness
from raild.model.errors import RaildError
from raild.model.names import printable

# With the start of the interpreter, this keeps the command within a second.
WAIT_SECONDS = 0.4


def node(
    name: Annotated[
        str | None,
        typer.Argument(metavar="[NAME]", help="The node; by default SLURMD_NODENAME, NODE_NAME or this host's name."),
    ] = None,
    url: Url = DEFAULT_URL,
    as_json: Json = False,
) -> None:
    """Say in one line whether a node is fit for a job.

    Exits 0 if it is fit, 1 if it is unfit, and 2 if that is unknown, as when raild does not answer.
    """
    name = name or os.environ.get("SLURMD_NODENAME") or os.environ.get("NODE_NAME") or socket.gethostname()
    found = _ask(url, printable(name))
    if as_json:
        from raild.cli import terminal

        terminal.print_json(found)
    else:
        print(printable(f"{found['reason']} ({found['node']}: {found['state']})"))
    raise typer.Exit({"fit": 0, "unfit": 1}.get(found["state"], 2))


def _ask(url: str, name: str) -> NodeFitness:
    """Ask in a thread, since a socket's timeout bounds neither the look-up of a name nor an answer that trickles."""
    answers: queue.SimpleQueue[NodeFitness] = queue.SimpleQueue()

    def unknown(reason: str) -> NodeFitness:
        return {"node": name, "state": "unknown", "reason": reason, "finding_id": None, "well_seconds": None}

    def work() -> None:
        try:
            answer = ask(url, f"nodes/{quote(name, safe='')}")
            answers.put(answer if {"node", "state", "reason"} <= answer.keys() else unknown("this is no node's name"))
        except RaildError as error:
            answers.put(unknown(str(error)))

    threading.Thread(target=work, daemon=True).start()
    try:
        return answers.get(timeout=WAIT_SECONDS)
    except queue.Empty:
        return unknown(f"raild has not answered within {WAIT_SECONDS:g} s")
