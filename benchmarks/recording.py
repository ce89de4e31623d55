"""The recorder's share of a sweep's CPU on the reference fabric: `python -m benchmarks.recording [UNITS]`.

One unit is polled over real SNMP and SSH, which gives the cost of a poll and the form of its answer. The whole fabric's
events are generated in that form, with noise in each counter that moves, and go through the real engine and recorder.
The scrape and the cost of discoveries are left out of the sweep, so the share is somewhat larger than at a site.
"""

import argparse
import asyncio
import gc
import json
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from benchmarks.reference import GPUS, NODES, wire
from benchmarks.scale import INTERVAL, served
from raild.collect import process
from raild.config.main import load
from raild.config.targets import targets_of
from raild.engine.engine import Engine, Saved
from raild.model.events import Configured, Discovered, Polled
from raild.model.inventory import Declarations
from raild.model.shard import Shard
from raild.recorder import ring
from raild.recorder.recorder import FILE_INTERVALS, Recorder
from raild.sim import reports

ROUNDS = 4
# The agents' counters move once in this many seconds.
STEP_SECONDS = 2
spent = Counter()


@contextmanager
def timed(what):
    began = time.process_time()
    yield
    spent[what] += time.process_time() - began


def later(seen, values, now):
    """Return the answer with these values, as it would be at that time."""
    times = None if seen.times is None else seen.times + (now - seen.time)
    return replace(seen, values=values, time=now, received=now, times=times)


async def sample(folder, targets):
    """Return for switches and for nodes the CPU of one poll, one answer, and how much its counters grow a second."""
    (folder / "raild.yml").write_text(json.dumps(targets))
    recipes, found = targets_of(load(folder / "raild.yml")), {}
    for kind in ("switch", "node"):
        sources = [recipe.source() for recipe, target in recipes.items() if target.kind == kind]
        for source in sources:
            await source.discover()
        first, *_ = await asyncio.gather(*(source.sweep() for source in sources))
        for _ in range(ROUNDS):
            await asyncio.sleep(STEP_SECONDS)
            with timed(kind):
                last, *_ = await asyncio.gather(*(source.sweep() for source in sources))
        await asyncio.gather(*(source.close() for source in sources))
        rates = (last.values - first.values) / (last.time - first.time) * [key.signal.counter for key in last.keys]
        found[kind] = spent.pop(kind) / ROUNDS / len(sources), last, rates
    return found


def measure(folder, units, samples):
    """The span has one checkpoint, and one rediscovery of every target."""
    nodes, switches = wire(units)
    cluster, chance = SimpleNamespace(shape=SimpleNamespace(gpus=GPUS)), np.random.default_rng(0)
    found = [Discovered(reports.inventory(cluster, device), reports.target(device)) for device in (*nodes, *switches)]
    answers = [replace(samples[event.source.kind][1], target=event.source) for event in found]
    recorder, engine = Recorder(folder, Saved(), Shard()), Engine()
    recorder.configure(ring.Limits(900, 2**30), INTERVAL, {})
    declared = Declarations(tuple(switch.name for switch in switches), tuple(node.name for node in nodes))
    for sweep in range(FILE_INTERVALS + 1):
        now = sweep * INTERVAL
        for at, seen in enumerate(answers):
            grown = samples[seen.target.kind][2] * INTERVAL * chance.uniform(0.5, 1.5, len(seen.keys))
            answers[at] = later(seen, seen.values + grown.astype(np.uint64), now)
        setup = [Configured(declared, tuple(event.source for event in found), INTERVAL), *found]
        events = [*(found[sweep - 1 :: FILE_INTERVALS] if sweep else setup), *map(Polled, answers)]
        with timed("engine"):
            for event in events:
                engine.apply(event)
            report = engine.evaluate(now, 1.8e9 + now)
        with timed("recorder"):
            for event in events:
                recorder.note(event)
            recorder.judged(report, engine)
            recorder.write()
        assert not recorder.problem, recorder.problem
        size = sum(path.stat().st_size for path in (folder / ring.FOLDER).iterdir())
        if not sweep:
            gc.freeze()
            spent.clear()
            first_size = size
    polls = sum(samples[seen.target.kind][0] for seen in answers)
    own, judging = spent["recorder"] / FILE_INTERVALS, spent["engine"] / FILE_INTERVALS
    return [
        f"{units * NODES * GPUS:,}",
        f"{sum(len(seen.keys) for seen in answers):,}",
        *(f"{seconds:.2f} s" for seconds in (polls, judging, own)),
        f"{own / (polls + judging):.1%}",
        f"{(size - first_size) / FILE_INTERVALS / 1e6:.2f} MB",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("units", type=int, nargs="?", default=32)
    units = parser.parse_args().units
    # The daemon sets the same.
    process.tune_memory()
    with tempfile.TemporaryDirectory() as folder:
        with served(Path(folder), 1) as targets:
            samples = asyncio.run(sample(Path(folder), targets))
        row = measure(Path(folder), units, samples)
    print(f"| GPUs | Values | Polls | Engine | Recorder | Share | Disk a sweep |\n{'|--:' * len(row)}|")
    print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
