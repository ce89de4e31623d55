"""What one `sweep` report says of a node, but for its queue pairs."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from raild.model.observation import Observation, Target
from raild.sources.node import counters, refusals
from raild.sources.node.adapters import Device
from raild.sources.node.report import Report
from raild.sources.node.stencil import Stencil


class Swept(NamedTuple):
    """All this stays while only counters change."""

    # The node lists these RDMA devices, and these hcas seem to be in another network namespace.
    listed: frozenset[str]
    away: list[str]
    refused: list[str]
    gaps: tuple[str, ...]


class SweepReader:
    """It lasts for as long as the node's devices and its copy of the script stay as they are."""

    def __init__(self, target: Target, devices: Sequence[Device]) -> None:
        self._target, self._devices = target, devices
        self._last: tuple[Stencil, Observation, Swept] | None = None

    def read(self, report: Report, read_at: float) -> tuple[Observation, Swept]:
        if self._last:
            stencil, seen, swept = self._last
            if (packed := stencil.values(report)) is not None:
                return Observation(self._target, seen.keys, packed, seen.valid, read_at, time.monotonic()), swept
        # Those so far are of the queue pairs.
        report.gaps.clear()
        values = counters.without_repeats(value for device in self._devices for value in counters.read(device, report))
        seen = counters.observation(self._target, values, read_at)
        swept = Swept(
            listed=frozenset(report.children("class/infiniband")),
            away=[device.name for device in self._devices if counters.is_away(device, report)],
            refused=refusals.refused_in(report, self._devices),
            gaps=tuple(report.gaps),
        )
        self._last = Stencil(report, values, seen.values), seen, swept
        return seen, swept
