"""This module runs the demo: it starts the simulated devices and the daemon, injects the fault, and narrates."""

import asyncio
import ipaddress
import itertools
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from raild.api import documents
from raild.api.state import AppState
from raild.cli import demo_past, status, terminal
from raild.cli.options import DEFAULT_URL
from raild.config.main import load
from raild.config.settings import DEFAULT_PORT
from raild.daemon.daemon import Daemon
from raild.daemon.listening import stop_signal
from raild.detect.rules.job_stalled import TALKED
from raild.engine.setbacks import FEWEST, LEAD
from raild.formats import finding_document
from raild.model.errors import FormatError, RaildError
from raild.model.finding import Finding
from raild.model.kinds import Kind
from raild.sim.hardware import Shape
from raild.sim.scenarios import SCENARIOS, Fault
from raild.sim.servers import Servers
from raild.sim.staging import TOUR, Stage
from raild.sim.wear_scenarios import fade_a_laser
from raild.sources.settings import split_address
from raild.store.state import StateFile

INTERVAL_SECONDS, LINK_HEALTH_SECONDS = 1, 5
# On a tour, these say how long the first fault stays once found, how long each other does, and how long between.
FIRST_SECONDS, LATER_SECONDS, CALM_SECONDS = 60, 30, 5


async def play(name: str | None, layout: str, listen: str) -> None:
    stage = Stage(name or TOUR[0], Shape(layout), INTERVAL_SECONDS)
    _require_loopback(listen)
    stop = stop_signal()
    # A tour has the failing cable beside its other faults, and never repairs it.
    fading = None if name else fade_a_laser(stage.cluster)
    with tempfile.TemporaryDirectory(prefix="raild-demo-") as folder:
        servers = Servers(stage.cluster, Path(folder), [stage.protocol()])
        async with servers.running():
            path = Path(folder, "raild.yml")
            settings = {"listen": listen, "interval": f"{INTERVAL_SECONDS}s", "cluster": "demo", "state_dir": "state"}
            link_health = {"link_health": {"interval": f"{LINK_HEALTH_SECONDS}s"}}
            path.write_text(json.dumps(settings | link_health | servers.targets))
            config = load(path)
            with StateFile(config.state_dir) as file:
                if stage.cluster.optics.wear:
                    demo_past.record(stage.cluster, config.state_dir)
                daemon = Daemon(config, file)
                async with daemon.running(), asyncio.TaskGroup() as tasks:
                    story = tasks.create_task(_narrate(daemon, servers, stage, fading, tour=name is None))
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


async def _until(state: AppState, condition: Callable[[], object]) -> None:
    while not condition():
        await state.changed.wait()


async def _narrate(daemon: Daemon, servers: Servers, stage: Stage, fading: Fault | None, *, tour: bool) -> None:
    state, cluster = daemon.site, stage.cluster
    state.notice = "Demo: this fabric is simulated."
    terminal.say(f"raild is at {daemon.url}  (metrics: {daemon.url}/metrics)", "bold")
    terminal.say(f"Polling {len(cluster.switches)} simulated switches by SNMP and {len(cluster.nodes)} nodes by SSH...")
    await _until(state, lambda: all(target.up for target in state.report.snapshot.targets.values()))
    # A rate needs a second poll of every target, and a job must be seen to work before it can be seen to stall.
    intervals = TALKED + 3 if stage.scenario.needs_traffic else 2.5
    # A slowdown shows only against a pace, for which the samples just before a fault do not count.
    intervals = 3 * (FEWEST + LEAD) if stage.scenario.kind == Kind.JOB_SLOWED else intervals
    await asyncio.sleep(intervals * INTERVAL_SECONDS)
    terminal.say()
    status.show(documents.status(state))
    await _strike(state, servers, stage)
    url = "" if daemon.url == DEFAULT_URL else f" --url {daemon.url}"
    raild = "raild" if shutil.which("raild") else os.path.relpath(Path(sys.executable).with_name("raild"))
    terminal.paragraph(f"Open {daemon.url}, or in another terminal try `{raild} why --job 4242{url}`. Ctrl-C stops.")
    if worn := fading or (stage.fault if stage.scenario.kind == Kind.LINK_AT_RISK else None):
        await _until(state, lambda: _of_kind(state, Kind.LINK_AT_RISK))
        if fading:
            terminal.paragraph(f">>> {fading.story}", "bold")
            for finding in _of_kind(state, Kind.LINK_AT_RISK):
                terminal.show_finding(finding_document.dump(finding))
        cable = "{node}:{hca}".format_map(worn.places[0])
        terminal.paragraph(f"For that cable's past, try `{raild} links {cable}{url}`.")
    names = [name for name in TOUR if tour and cluster.shape.layout in SCENARIOS[name].layouts]
    seconds = FIRST_SECONDS
    for name in itertools.islice(itertools.cycle(names), 1, None):
        await asyncio.sleep(seconds)
        servers.catch_up()
        stage.mend(name)
        _announce(state, "Repairing it.")
        await _until(state, lambda: all(finding.kind == Kind.LINK_AT_RISK for finding in state.report.findings))
        seconds = LATER_SECONDS
        await asyncio.sleep(CALM_SECONDS)
        await _strike(state, servers, stage)


def _of_kind(state: AppState, kind: str) -> list[Finding]:
    return [finding for finding in state.report.findings if finding.kind == kind]


def _announce(state: AppState, story: str) -> None:
    state.notice = f"Demo, on a simulated fabric. {story}"
    terminal.paragraph(f">>> {story}", "bold")


async def _strike(state: AppState, servers: Servers, stage: Stage) -> None:
    servers.catch_up()
    _announce(state, stage.strike().story)
    struck, kind = time.monotonic(), stage.scenario.kind
    if kind:
        await _until(state, lambda: _of_kind(state, kind))
        terminal.say(f"Found after {time.monotonic() - struck:.1f} s:")
        for finding in (f for f in state.report.findings if f.kind == kind or f.kind != Kind.LINK_AT_RISK):
            terminal.show_finding(finding_document.dump(finding))
