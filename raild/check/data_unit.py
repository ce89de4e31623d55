"""Whether UFM's data counters are read in the right unit, by comparing one busy link with its NIC's own counter.

The totals of a NIC and a switch start at different moments, so only their growth can be compared. That takes two new
samples from UFM, with the NIC watched throughout.
"""

import asyncio
import contextlib
import time
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from raild.collect.poller import Outlet, Poller
from raild.config.targets import TargetSpec
from raild.counters.activity import TALKING
from raild.counters.history import Reading
from raild.counters.readings import Meter, Readings
from raild.counters.sampled import SampledReading
from raild.engine.engine import Engine
from raild.formats.fabric_document import Document
from raild.formats.wording import count, duration, gigabits
from raild.model import signals
from raild.model.observation import Target

MAX_NODES = 16
# Seconds. With slower samples the wait would be too long.
MAX_SAMPLE_INTERVAL = 60
# Headers are counted differently at the two ends, and the moments differ a little.
TOLERANCE = 1.25
_DIRECTIONS = ((signals.TRANSMIT_BYTES, signals.RECEIVE_BYTES), (signals.RECEIVE_BYTES, signals.TRANSMIT_BYTES))
_VERDICTS = {
    1: ("right", "the unit of UFM's data counters is right"),
    4: ("wrong", "raild reads UFM's data counters four times too high; set ufm.data_unit to bytes"),
    0.25: ("wrong", "raild reads UFM's data counters four times too low; set ufm.data_unit to words"),
}


class _Pair(NamedTuple):
    nic: Meter
    port: Meter


class _Untold(Exception):
    pass


async def compare(
    engine: Engine, ufm: Target, sample_interval: float, target_specs: Mapping[Target, TargetSpec]
) -> Document:
    """The engine has had one poll of each target."""
    try:
        verdict, message = await _measure(engine, ufm, sample_interval, target_specs)
    except _Untold as why:
        verdict, message = "unknown", f"the unit of UFM's data counters could not be told: {why}"
    return {"target": ufm.name, "verdict": verdict, "message": message}


async def _measure(
    engine: Engine, ufm: Target, sample_interval: float, target_specs: Mapping[Target, TargetSpec]
) -> tuple[str, str]:
    if not any(target.kind == "node" for target in target_specs):
        raise _Untold("that needs a NIC's own counter; add nodes: to the configuration")
    if not (pairs := _pairs(engine, ufm.name)):
        raise _Untold("no link has byte counters from both UFM and a node")
    if sample_interval > MAX_SAMPLE_INTERVAL:
        raise _Untold(f"it would take up to {duration(2 * sample_interval)}; try an endpoint that samples more often")
    pause = sample_interval / 8
    nodes = sorted({pair.nic.endpoint.device for pair in pairs})
    nodes = nodes[:: -(-len(nodes) // MAX_NODES)]
    async with contextlib.AsyncExitStack() as stack:
        pollers = {
            target: await stack.enter_async_context(Poller(target_spec, Outlet.to(engine)))
            for target, target_spec in target_specs.items()
            if target == ufm or (target.kind == "node" and target.name in nodes)
        }
        looks = []
        for wait in (0, pause):
            await asyncio.sleep(wait)
            await asyncio.gather(*(poller.poll() for target, poller in pollers.items() if target != ufm))
            readings = _readings(engine)
            looks.append({pair: _moved(readings.source(*pair.nic), pair.nic) for pair in pairs})
        pair = max(pairs, key=lambda pair: looks[1][pair] - looks[0][pair])
        if looks[1][pair] - looks[0][pair] < TALKING * pause:
            raise _Untold(f"the links of the {count(len(nodes), 'node')} tried are idle; run this again under load")
        own = [poller for target, poller in pollers.items() if target == ufm or target.name == pair.nic.endpoint.device]
        return _judge(pair, *await _watch(engine, own, pair, pause, 3 * sample_interval))


def _readings(engine: Engine) -> Readings:
    return engine.evaluate(time.monotonic(), time.time()).snapshot.readings


def _moved(reading: Reading | None, meter: Meter) -> int:
    """Bytes since the first poll."""
    at = reading.find(*meter) if reading else None
    return int(reading.growth[at]) if reading and at is not None else 0


def _pairs(engine: Engine, subnet: str) -> list[_Pair]:
    snapshot = engine.evaluate(time.monotonic(), time.time()).snapshot
    pairs = (
        _Pair(Meter(nic.endpoint, own), Meter(port, mirror))
        for nic in snapshot.fabric.nics.values()
        if len(nic.links) == 1 and (port := nic.links[0].upper)
        if (switch := snapshot.fabric.switches.get(port.device)) and switch.subnet == subnet
        for own, mirror in _DIRECTIONS
    )
    return [pair for pair in pairs if all(snapshot.readings.value(*meter) is not None for meter in pair)]


async def _watch(
    engine: Engine, pollers: list[Poller], pair: _Pair, pause: float, seconds: float
) -> tuple[list[Reading], list[Reading]]:
    """The node's readings, and UFM's two new ones. The sample that it has at first is from before the watch."""
    of_nic: dict[float, Reading] = {}
    of_port: dict[float, Reading] = {}
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        for poller in sorted(pollers, key=lambda poller: poller.target.kind == "node"):
            await poller.poll()
            if poller.error:
                raise _Untold(f"{poller.target.name}: {poller.error}")
        readings = _readings(engine)
        for meter, found in zip(pair, (of_nic, of_port), strict=True):
            if reading := readings.source(*meter):
                found[reading.time] = reading
        if len(of_port) > 2 and len(of_nic) > 1:
            return list(of_nic.values()), list(of_port.values())[-2:]
        await asyncio.sleep(pause)
    raise _Untold(
        f"UFM gave fewer than two new samples in {duration(seconds)}; check that it runs, and sample_interval"
    )


def _judge(pair: _Pair, of_nic: list[Reading], of_port: list[Reading]) -> tuple[str, str]:
    link = f"{pair.nic.endpoint.label} to {pair.port.endpoint.label}"
    before, after = of_port
    assert isinstance(after, SampledReading)
    seconds, grown = after.step_seconds, _moved(after, pair.port) - _moved(before, pair.port)
    if seconds <= 0 or grown <= 0:
        raise _Untold(f"UFM shows no traffic on the link from {link}; run this again under steady load")
    rate = grown / seconds
    times = np.array([reading.time for reading in of_nic])
    moved = np.array([float(_moved(reading, pair.nic)) for reading in of_nic])
    # UFM's clock need not agree with this host's, so its two samples may span any part of the watch.
    seconds = min(seconds, times[-1] - times[0])
    starts = np.linspace(times[0], times[-1] - seconds, 50)
    rates = (np.interp(starts + seconds, times, moved) - np.interp(starts, times, moved)) / seconds
    evidence = f"on the link from {link}, UFM gave {gigabits(rate)} and the NIC {gigabits(rates.mean())}"
    fits = [ratio for ratio in _VERDICTS if rates.min() / TOLERANCE <= rate / ratio <= rates.max() * TOLERANCE]
    if len(fits) > 1 or rates.min() < TALKING:
        raise _Untold(f"the traffic on the link from {link} was too uneven; run this again under steady load")
    if not fits:
        raise _Untold(f"{evidence}, which no unit explains; check that ufm.columns names totals, not rates")
    verdict, message = _VERDICTS[fits[0]]
    return verdict, f"{message} ({evidence})"
