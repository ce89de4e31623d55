"""The course of the demo: start the simulated devices and the daemon, inject the fault, narrate."""

import asyncio
import ipaddress
import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from raild.cli import status, terminal
from raild.cli.options import DEFAULT_URL
from raild.daemon.config import DEFAULT_PORT, load
from raild.daemon.daemon import Daemon, stop_signal
from raild.daemon.state import StateFile
from raild.detect.job_stalled import TALKED
from raild.formats import finding_document
from raild.model.errors import FormatError, RaildError
from raild.serve import documents
from raild.sim.hardware import Shape
from raild.sim.servers import Servers
from raild.sim.staging import Stage
from raild.sources.settings import split_address

INTERVAL_SECONDS = 1


async def play(name: str, layout: str, listen: str) -> None:
    stage = Stage(name, Shape(layout), INTERVAL_SECONDS)
    _require_loopback(listen)
    stop = stop_signal()
    with tempfile.TemporaryDirectory(prefix="raild-demo-") as folder:
        servers = Servers(stage.cluster, Path(folder))
        async with servers.running():
            path = Path(folder, "raild.yml")
            settings = {
                "listen": listen,
                "interval": f"{INTERVAL_SECONDS}s",
                "cluster": "demo",
                "state_dir": "state",
            }
            path.write_text(json.dumps(settings | servers.targets))
            config = load(path)
            with StateFile(config.state_dir) as state:
                daemon = Daemon(config, state)
                async with daemon.running(), asyncio.TaskGroup() as tasks:
                    story = tasks.create_task(_narrate(daemon, servers, stage))
                    await stop.wait()
                    story.cancel()


def _require_loopback(listen: str) -> None:
    try:
        host = split_address(listen, DEFAULT_PORT)[0]
        if host == "localhost" or ipaddress.ip_address(host).is_loopback:
            return
    except (FormatError, ValueError):
        pass
    raise RaildError("the demo listens on loopback only; give --listen like 127.0.0.1:17245")


async def _narrate(daemon: Daemon, servers: Servers, stage: Stage) -> None:
    site, cluster = daemon.site, stage.cluster
    terminal.say(f"raild is at {daemon.url}  (metrics: {daemon.url}/metrics)", "bold")
    terminal.say(f"Polling {len(cluster.switches)} simulated switches by SNMP and {len(cluster.nodes)} nodes by SSH...")
    while not all(target.up for target in site.report.snapshot.targets.values()):
        await site.changed.wait()
    # A rate needs a second poll of every target, and a job must be seen to work before it can be seen to stall.
    second_round = site.report.snapshot.now + (TALKED + 3 if stage.scenario.needs_traffic else 2.2) * INTERVAL_SECONDS
    while site.report.snapshot.now < second_round:
        await site.changed.wait()
    terminal.say()
    status.show(documents.status(site))
    terminal.say()
    servers.catch_up()
    terminal.say(f">>> {stage.strike().story}", "bold")
    injected = time.monotonic()
    url = "" if daemon.url == DEFAULT_URL else f" --url {daemon.url}"
    shown: set[str] = set()
    raild = "raild" if shutil.which("raild") else os.path.relpath(Path(sys.executable).with_name("raild"))
    hint = f"In another terminal, try `{raild} status{url}` and `{raild} why --job 4242{url}`."
    hint += " Ctrl-C stops."
    while True:
        if hint and (shown or not stage.scenario.kind):
            terminal.say()
            terminal.say(hint)
            hint = ""
        await site.changed.wait()
        for finding in (finding for finding in site.report.findings if finding.id not in shown):
            shown.add(finding.id)
            terminal.say()
            terminal.say(f"Found after {time.monotonic() - injected:.1f} s:")
            terminal.show_finding(finding_document.dump(finding))
