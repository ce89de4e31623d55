"""Turn the increases of a device's last few observations into rates."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from raild.counters.layout import Indices, SeriesIndex, move

# A sweep may come early, and an agent's cache would then make a rate zero or many times too high. So a rate needs at
# least the first of these many intervals, and the last rate reaches back over the second.
MIN_RATE_INTERVALS, LAST_RATE_INTERVALS = 0.4, 0.8


class Step(NamedTuple):
    time: float
    # Few counters move, so only those are kept, with their keys' positions and their increases.
    moved: Indices
    increase: NDArray[np.float64]
    # Each key's increase took this long. It is 0 for a key that has none in this step.
    seconds: NDArray[np.float32]

    def rearranged(self, keys: Indices) -> "Step":
        increase = np.zeros(len(self.seconds))
        increase[self.moved] = self.increase
        increase = move(increase, keys, 0)
        return Step(self.time, np.flatnonzero(increase), increase[increase > 0], move(self.seconds, keys, 0))


@dataclass(eq=False)
class Window:
    """Rates are per second, one for each series, and NaN where they are unknown."""

    layout: SeriesIndex
    interval: float
    # The latest comes first.
    steps: Sequence[Step]
    # These keys are valid now, and their values followed soundly from the ones before.
    sound: NDArray[np.bool_]

    def rates(self) -> NDArray[np.float64]:
        return self._mean(self.steps)

    @cached_property
    def last_rates(self) -> NDArray[np.float64]:
        """Take the fewest of each key's latest steps that cover an interval. Few devices are ever asked for these."""
        taken, covered = [], np.zeros(len(self.sound))
        for step in self.steps:
            short = self.sound & (covered < LAST_RATE_INTERVALS * self.interval)
            taken.append(step._replace(increase=short[step.moved] * step.increase, seconds=short * step.seconds))
            covered += taken[-1].seconds
        return self._mean(taken)

    def _mean(self, steps: Sequence[Step]) -> NDArray[np.float64]:
        rates, covered = np.zeros((2, len(self.sound)))
        for step in steps:
            rates[step.moved] += step.increase
            covered += step.seconds
        known = covered >= MIN_RATE_INTERVALS * self.interval
        covered[~known] = np.inf
        rates /= covered
        return np.where(self.layout.any(known), self.layout.add_up_floats(rates), np.nan)
