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
from raild.formats import finding_document
from raild.model.errors import FormatError, RaildError
from raild.serve import documents
from raild.sim.cluster import Cluster
from raild.sim.scenarios import SCENARIOS, Scenario
from raild.sim.servers import serving
from raild.sources.settings import split_address

INTERVAL_SECONDS = 2


async def play(name: str, listen: str) -> None:
    scenario = SCENARIOS.get(name.replace("_", "-"))
    if scenario is None:
        raise RaildError(f"there is no scenario {name!r}; choose one of {', '.join(SCENARIOS)}")
    _require_loopback(listen)
    stop = stop_signal()
    cluster = Cluster(bonded=scenario.bonded)
    with tempfile.TemporaryDirectory(prefix="raild-demo-") as folder:
        async with serving(cluster, Path(folder)) as targets:
            path = Path(folder, "raild.yml")
            settings = {
                "listen": listen,
                "interval": f"{INTERVAL_SECONDS}s",
                "cluster": "demo",
                "state_dir": "state",
            }
            path.write_text(json.dumps(settings | targets))
            config = load(path)
            with StateFile(config.state_dir) as state:
                daemon = Daemon(config, state)
                async with daemon.running(), asyncio.TaskGroup() as tasks:
                    story = tasks.create_task(_narrate(daemon, cluster, scenario))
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


async def _narrate(daemon: Daemon, cluster: Cluster, scenario: Scenario) -> None:
    site = daemon.site
    terminal.say(f"raild is at {daemon.url}  (metrics: {daemon.url}/metrics)", "bold")
    terminal.say(f"Polling {len(cluster.switches)} simulated switches by SNMP and {len(cluster.nodes)} nodes by SSH...")
    while not all(target.up for target in site.report.snapshot.targets.values()) or site.report.findings:
        await site.changed.wait()
    # A rate needs a second poll of every target.
    second_round = site.report.snapshot.now + 1.2 * INTERVAL_SECONDS
    while site.report.snapshot.now < second_round:
        await site.changed.wait()
    terminal.say()
    status.show(documents.status(site))
    terminal.say()
    terminal.say(f">>> {scenario.story}", "bold")
    cluster.advance()
    scenario.inject(cluster)
    injected = time.monotonic()
    url = "" if daemon.url == DEFAULT_URL else f" --url {daemon.url}"
    shown: set[str] = set()
    raild = "raild" if shutil.which("raild") else os.path.relpath(Path(sys.executable).with_name("raild"))
    hint = f"In another terminal, try `{raild} status{url}` and `{raild} locate --job 4242 --rank 11{url}`."
    hint += " Ctrl-C stops."
    while True:
        if hint and (shown or not scenario.finds_something):
            terminal.say()
            terminal.say(hint)
            hint = ""
        await site.changed.wait()
        for finding in (finding for finding in site.report.findings if finding.id not in shown):
            shown.add(finding.id)
            terminal.say()
            terminal.say(f"Found after {time.monotonic() - injected:.1f} s:")
            terminal.show_finding(finding_document.dump(finding))
