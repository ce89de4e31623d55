"""`raild demo`."""

import asyncio
import logging
from typing import Annotated

import typer

from raild.cli import terminal
from raild.sim.scenarios import SCENARIOS


def demo(
    scenario: Annotated[str, typer.Option(metavar="NAME", help=f"One of: {', '.join(SCENARIOS)}.")] = "leaf-down",
    listen: Annotated[str, typer.Option(metavar="ADDR", help="A loopback address and port.")] = "127.0.0.1:17245",
) -> None:
    """Run the real daemon against a simulated fabric on loopback, and break something."""
    from raild.cli.demo_run import play

    terminal.start_log(logging.ERROR)
    asyncio.run(play(scenario, listen))
