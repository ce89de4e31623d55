"""The daemon's own process at 32,768 GPUs, fed recorded answers: `python -m benchmarks.engine [UNITS]`.

Two cores cannot poll so many devices. So one switch and one node are polled over real SNMP and SSH, and workers hand
in their answers under the name of every device, with counters that go on growing. All else is the real daemon: the
sockets from the workers, the engine, the recorder, the cable log, the stores and a scrape every interval.
"""

import argparse
import asyncio
import contextlib
import functools
import io
import json
import os
import pickle
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np

from benchmarks import scale
from benchmarks.recording import later
from benchmarks.reference import GPUS, NODES, wire
from benchmarks.scale import INTERVAL, cpu_seconds, peak_megabytes, stalls
from raild.config.main import load
from raild.config.targets import targets_of
from raild.model import signals
from raild.model.errors import SourceError
from raild.sim import reports
from raild.sources.base import Source
from raild.sources.registry import SOURCES
from tests.corpus import ROOT
from tests.lab import daemon
from tests.lab.programs import wait_for

LEAF = "r3leaf002"
COLUMNS = "GPUs|Series|First full map|CPU a sweep|Peak memory|First byte|Whole scrape|Longest stall|Dead leaf"


async def record(folder, targets):
    """Return for a switch and for a node an answer, its growth a second, and a reading of link health."""
    (folder / "sample.yml").write_text(json.dumps(targets))
    specs, found = targets_of(load(folder / "sample.yml")), {}
    for kind in ("switch", "node"):
        source = next(spec for spec, target in specs.items() if target.kind == kind).source()
        await source.discover()
        # By the last of these, the priorities that are not in use rest.
        *_, first = [await source.sweep() for _ in range(3)]
        await asyncio.sleep(4)
        last = await source.sweep()
        rates = (last.values - first.values) / (last.time - first.time) * [key.signal.counter for key in last.keys]
        found[kind] = last, rates, await source.read_health()
        await source.close()
    return found


@functools.cache
def recorded():
    units, samples = pickle.loads(Path("recorded.pickle").read_bytes())
    nodes, switches = wire(units)
    return {device.name: device for device in (*nodes, *switches)}, samples


class Replayed(Source):
    """The file `dead` in the daemon's folder takes the power from one leaf."""

    def __init__(self, name, *_):
        kind = "node" if name.startswith("gpu") else "switch"
        self.target = reports.target(SimpleNamespace(name=name, hcas=kind == "node"))

    async def discover(self):
        devices, samples = recorded()
        self._device, (self._seen, self._rates, self._health) = devices[self.target.name], samples[self.target.kind]
        lost = [port for port in self._device.ports if port.peer and port.far.device.name == LEAF]
        names = {port.name for port in lost} | {hca.name for hca in self._device.hcas if hca.ports[0] in lost}
        uncabled = {port.name for port in self._device.ports if not port.peer}
        self._lost, self._uncabled = (self._states_of(ports) for ports in (names, uncabled))
        return reports.inventory(SimpleNamespace(shape=SimpleNamespace(gpus=GPUS)), self._device)

    def _states_of(self, names):
        keys = enumerate(self._seen.keys) if names else ()
        return [at for at, key in keys if key.signal is signals.UP and key.endpoint.name in names]

    async def sweep(self):
        now, seen = time.monotonic(), self._seen
        dead = (self._lost or self.target.name == LEAF) and os.path.exists("dead")
        if dead and self.target.name == LEAF:
            await asyncio.sleep(4)
            raise SourceError("no SNMP reply")
        values = seen.values + (self._rates * (now - seen.time)).astype(np.uint64)
        values[self._uncabled + (self._lost if dead else [])] = 0
        return replace(later(seen, values, now), target=self.target)

    async def links(self):
        return await self.sweep()

    async def read_health(self):
        now, name = time.monotonic(), self.target.name

        def own(port):
            module = replace(port.module, serial=f"{self._device.number}-{port.module.serial}")
            more = int(100 * (now - self._health.received))
            lanes = port.phy and tuple(count + more for count in port.phy.raw_errors_by_lane)
            phy = port.phy and replace(port.phy, raw_errors=sum(lanes), raw_errors_by_lane=lanes)
            return replace(port, end=port.end.on(name), module=module, phy=phy)

        return replace(self._health, target=self.target, received=now, ports=tuple(map(own, self._health.ports)))


def run_daemon():
    """This is `raild`, but for its sources of switches and nodes."""
    from benchmarks.engine import Replayed
    from raild.cli import main

    for name in ("snmp", "ssh"):
        SOURCES[name] = replace(SOURCES[name], make=Replayed)
    main()


def measure(folder, units, options):
    with scale.served(folder, 1) as targets:
        (folder / "recorded.pickle").write_bytes(pickle.dumps((units, asyncio.run(record(folder, targets)))))
    nodes, switches = ([device.name for device in devices] for devices in wire(units))
    settings = {
        "interval": INTERVAL,
        "workers": 2,
        "switches": [{"names": switches, "snmp": {"community": "unused"}}],
        "nodes": [{"names": nodes, "ssh": targets["nodes"][0]["ssh"]}],
        "jobs": scale.write_jobs(folder, nodes),
    }
    command = sys.executable, "-c", "from benchmarks.engine import run_daemon; run_daemon()"
    began = time.monotonic()
    with (
        mock.patch.object(daemon, "RAILD", command),
        daemon.Raild(folder, settings, env={"PYTHONPATH": str(ROOT)}) as raild,
    ):
        pid = raild.process.popen.pid
        print(f"{units} units: raild is process {pid}, in {folder}", file=sys.stderr)
        wait_for(lambda: time.sleep(1) or raild.get("/-/ready")[0] == 200, "every target", 900)
        mapped = time.monotonic() - began
        scrapes = scale.Scrapes(raild)
        scrapes.make(options.warm_up)
        before, since = cpu_seconds(pid), time.monotonic()
        with stalls(raild) as waits:
            measured = scrapes.make(options.sweeps)
        cpu, memory = (cpu_seconds(pid) - before) * INTERVAL / (time.monotonic() - since), peak_megabytes(pid)
        scale.complain(raild.api("status"))
        (folder / "dead").touch()
        died = time.monotonic()
        with scrapes.going_on():
            wait_for(lambda: "opened leaf_down" in raild.process.output, "the dead leaf", 120)
            found = (time.monotonic() - died) / INTERVAL
    series, *times = scale.scrape_cells(measured, waits)
    gpus = f"{units * NODES * GPUS:,}"
    return [gpus, series, f"{mapped:.0f} s", f"{cpu:.2f} s", f"{memory:.0f} MB", *times, f"{found:.2f} intervals"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("units", type=int, nargs="?", default=128)
    scale.add_lengths(parser)
    options = parser.parse_args()
    scale.print_heading(COLUMNS)
    # Raild prints its log as it stops.
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        row = measure(Path(folder), options.units, options)
    print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
