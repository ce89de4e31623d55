"""When a node's queue pairs are listed, and what the last listing said. On mlx5 each costs a firmware command."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from raild.formats.hosts import rdma
from raild.model.observation import Key, Observation
from raild.sources.node import counters
from raild.sources.node.adapters import Device
from raild.sources.node.report import Report

# The sweeps between two listings double after each that is slow, and a count is good for the fewest.
FEWEST_SWEEPS, MOST_SWEEPS = 3, 96
SLOW_SECONDS = 1.0


class QueuePairs:
    def __init__(self) -> None:
        self._period = FEWEST_SWEEPS
        # The sweeps since the last listing was asked for.
        self._age = MOST_SWEEPS
        self._counts: counters.Values = []
        # These are the last keys that it added to, and all of them together.
        self._keys: tuple[tuple[Key, ...], tuple[Key, ...]] | None = None
        self.gaps: tuple[str, ...] = ()

    @property
    def due(self) -> bool:
        return self._age + 1 >= self._period

    def start_sweep(self, *, listing: bool) -> None:
        """A listing counts as slow until it is known not to be, since it may be why its sweep never ends."""
        self._age = 0 if listing else self._age + 1
        if listing:
            self._counts, self._keys, self._period = [], None, min(2 * self._period, MOST_SWEEPS)

    def note(self, report: Report, devices: Sequence[Device]) -> None:
        for device in devices:
            # The script passes over a virtual function that has left, and over an hca.
            found = {
                f"{name}/{number}": report.parse("queue_pairs", rdma.count_queue_pairs, f"{name}@{number}")
                for name, number in device.ports
                if report.has("queue_pairs", f"{name}@{number}")
            }
            if found and None not in found.values():
                by_state: dict[str, int] = {}
                for own, counts in found.items():
                    for (link, state), count in (counts or {}).items():
                        if link == own:
                            by_state[state] = by_state.get(state, 0) + count
                self._counts += counters.queue_pairs(device, by_state)
        self._counts, self.gaps = counters.without_repeats(self._counts), tuple(report.gaps)
        if report.part_seconds.get("queue_pairs", 0) < SLOW_SECONDS:
            self._period = FEWEST_SWEEPS
        else:
            self.gaps += (f"listing queue pairs is slow, so it is done only once in {self._period} sweeps",)

    def added_to(self, seen: Observation) -> Observation:
        """Add each hca's queue pairs by state, unless those were counted too long ago."""
        if self._age >= FEWEST_SWEEPS or not self._counts:
            return seen
        if self._keys is None or self._keys[0] is not seen.keys:
            self._keys = seen.keys, counters.shared_keys((*seen.keys, *(key for key, _, _ in self._counts)))
        counts = np.array([count for _, count, _ in self._counts], np.uint64)
        values, valid = np.concatenate([seen.values, counts]), np.concatenate([seen.valid, np.ones(len(counts), bool)])
        return replace(seen, keys=self._keys[1], values=values, valid=valid)
