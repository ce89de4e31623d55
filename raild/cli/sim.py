import asyncio
import json
import time
from pathlib import Path
from typing import Annotated

import typer

from raild.cli import terminal
from raild.cli.options import Layout, Scenario
from raild.formats import when
from raild.formats.wording import count
from raild.model.errors import RaildError, prefixed

_MARK = "# Written by `raild sim`, which replaces it each time it starts.\n"
_DRILL_LISTEN = "127.0.0.1:17246"


def sim(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write raild.yml and its keys.")],
    scenario: Scenario = "healthy",
    layout: Layout = "rail",
    units: Annotated[
        int, typer.Option(min=2, max=32, metavar="N", help="How many units, or sets of nodes that share leaves.")
    ] = 2,
    nodes_per_unit: Annotated[int, typer.Option(min=4, max=32, metavar="N", help="How many GPU nodes a unit has.")] = 4,
    gpus: Annotated[int, typer.Option(min=2, max=8, metavar="N", help="How many GPUs a node has.")] = 8,
    interval: Annotated[
        str, typer.Option(metavar="DURATION", help="The daemon's interval; the simulated clock keeps pace.")
    ] = "2s",
    after: Annotated[str, typer.Option(metavar="DURATION", help="When the fault strikes.")] = "60s",
    protocol: Annotated[
        str, typer.Option(metavar="NAME", help="What the switches speak: snmp, gnmi, eapi or nvue.")
    ] = "snmp",
    seed: Annotated[int, typer.Option(metavar="N", help="The seed of all that is random.")] = 0,
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="ADDR", help="Where the daemon is to listen; by default 127.0.0.1:17245, or 17246 in a drill."
        ),
    ] = None,
    drill: Annotated[
        bool, typer.Option("--drill", help="Run beside production: alerts say DRILL, and no node can be drained.")
    ] = False,
) -> None:
    """Serve a simulated fabric on loopback, for a daemon that you run yourself."""
    from raild.config.settings import DEFAULT_LISTEN, DEFAULT_PORT, MIN_INTERVAL
    from raild.daemon.listening import stop_signal
    from raild.sim.hardware import Shape
    from raild.sim.servers import PROTOCOLS, Servers
    from raild.sim.staging import Stage
    from raild.sources.settings import split_address

    seconds, delay, path = when.seconds(interval) or 0, when.seconds(after), folder / "raild.yml"
    if seconds < MIN_INTERVAL or delay is None:
        raise RaildError(f"--interval and --after take durations such as 2s; the least interval is {MIN_INTERVAL}s")
    if protocol.lower() not in PROTOCOLS:
        raise RaildError(f"there is no protocol {protocol!r}; choose one of {', '.join(PROTOCOLS)}")
    listen = listen or (_DRILL_LISTEN if drill else DEFAULT_LISTEN)
    with prefixed("--listen"):
        split_address(listen, DEFAULT_PORT)
    identity = {"listen": listen} | ({"cluster": "DRILL", "drill": True} if drill else {"cluster": "sim"})
    stage = Stage(scenario or "healthy", Shape(layout, units, nodes_per_unit, gpus), seconds, seed)

    async def serve() -> None:
        stop, servers = stop_signal(), Servers(stage.cluster, folder, [stage.protocol(protocol.lower())])
        async with servers.running():
            # What a daemon remembers of an earlier simulation would be taken for hardware that has died.
            settings = {"interval": f"{seconds:g}s", **identity, "state_dir": f"state-{time.time():.0f}"}
            path.write_text(_MARK + json.dumps(settings | servers.targets, indent=1))
            devices = count(len(stage.cluster.switches), "switch", "switches"), count(len(stage.cluster.nodes), "node")
            terminal.say(f"Serving {' and '.join(devices)}. Watch them with `raild run -c {path}`. Ctrl-C stops.")
            strike = time.monotonic() + (delay if stage.fault is None else 0)
            while not stop.is_set():
                servers.catch_up()
                if time.monotonic() >= strike:
                    strike = float("inf")
                    terminal.say(stage.strike().story, "bold")
                await asyncio.sleep(0.1)

    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()) and not (path.exists() and path.read_bytes().startswith(_MARK.encode())):
            raise RaildError(f"{folder} has files that `raild sim` did not write; give a new directory")
        path.write_text(_MARK)
        asyncio.run(serve())
    except OSError as error:
        raise RaildError(f"cannot serve from {folder}: {error.strerror}") from None
