"""How much later congestion is found because unused priorities rest: `python -m benchmarks.resting_lanes`.

Two daemons watch one simulated fabric by SNMP alone, and one of them reads every counter in every sweep.
"""

import asyncio
import contextvars
import random
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

from raild.sim import readout, switch
from raild.sim.hardware import Shape
from raild.sim.snmp_agent import COUNTER64
from raild.sources.snmp.source import _Reader
from tests.lab.simulation import Simulation
from tests.watching import until, watching

INTERVAL, TRIALS = 1.5, 3
SHAPE = Shape("rail", units=2, nodes_per_unit=4, gpus=2)
ROCE = int(readout.ROCE_PRIORITY)
# Each case has the priority that has counted a pause before the fault.
CASES = {"a priority in use": ROCE, "a priority that never counted": ROCE + 1}

never_rests = contextvars.ContextVar("never_rests", default=False)
plain_mib, shows_trouble = switch.mib, _Reader.shows_trouble


def eight_lanes(sim, used):
    """The simulator's own counters of RoCE's priority start from zero when the fault strikes."""
    before = {}

    def mib(cluster, device):
        values = plain_mib(cluster, device)
        for name, (tag, value) in list(values.items()):
            if tag == COUNTER64 and name[6] == 30065:
                if not sim.stage.fault:
                    before[device.name, name] = value
                values[name] = tag, value - before[device.name, name]
                for lane in range(8):
                    values[*name[:-1], lane] = tag, values[name][1] * (lane == ROCE) + (lane == used)
        return values

    return mib


async def later(folder, sim):
    """Return the intervals that the daemon takes to the finding, and those that the other takes."""
    ready = asyncio.Barrier(3)

    async def found(everything):
        never_rests.set(everything)
        settings = sim.targets | {"interval": INTERVAL, "nodes": [], "workers": 0}
        (own := folder / str(everything)).mkdir()
        async with watching(own, {key: settings[key] for key in ("switches", "interval", "workers")}) as daemon:
            await ready.wait()
            await until(daemon, lambda report: any(f.kind in ("congestion", "pause_storm") for f in report.findings))
            return time.monotonic()

    both = asyncio.gather(found(False), found(True))
    await ready.wait()
    await asyncio.sleep(random.uniform(5, 10) * INTERVAL)
    sim.change(sim.stage.strike)
    struck = time.monotonic()
    return [(moment - struck) / INTERVAL for moment in await both]


def trial(scenario, used):
    with tempfile.TemporaryDirectory() as folder:
        sim = Simulation(Path(folder), scenario, SHAPE, INTERVAL)
        waking = patch.object(_Reader, "shows_trouble", lambda reader: shows_trouble(reader) or never_rests.get())
        with patch.object(switch, "mib", eight_lanes(sim, used)), waking, sim:
            return asyncio.run(later(Path(folder), sim))


if __name__ == "__main__":
    for scenario in ("pause-storm", "congestion"):
        for name, used in CASES.items():
            pairs = ", ".join("{:.1f} against {:.1f}".format(*trial(scenario, used)) for _ in range(TRIALS))
            print(f"{scenario} on {name}, in intervals: {pairs}", flush=True)
