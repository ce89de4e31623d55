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
    # These keys have an increase in this step, if only of zero. It took this long: one time for all, or one for each.
    counted: NDArray[np.bool_]
    seconds: float | NDArray[np.floating]

    def rearranged(self, keys: Indices) -> "Step":
        increase = np.zeros(len(self.counted))
        increase[self.moved] = self.increase
        increase, seconds = move(increase, keys, 0), move(self.counted * self.seconds, keys, 0)
        return Step(self.time, np.flatnonzero(increase), increase[increase > 0], seconds > 0, seconds)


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
            taken.append(step._replace(increase=short[step.moved] * step.increase, counted=short & step.counted))
            covered += taken[-1].counted * step.seconds
        return self._mean(taken)

    def _mean(self, steps: Sequence[Step]) -> NDArray[np.float64]:
        rates = np.zeros(len(self.sound))
        for step in steps:
            rates[step.moved] += step.increase
        # Usually every step has the same keys, and one time for them all.
        seconds = [step.seconds for step in steps if step.counted is self.sound and isinstance(step.seconds, float)]
        if len(seconds) == len(steps) and sum(seconds) >= MIN_RATE_INTERVALS * self.interval:
            return np.where(self.layout.any(self.sound), self.layout.add_up_floats(rates / sum(seconds)), np.nan)
        covered = sum((step.counted * step.seconds for step in steps), np.zeros(len(self.sound)))
        known = covered >= MIN_RATE_INTERVALS * self.interval
        covered[~known] = np.inf
        rates /= covered
        return np.where(self.layout.any(known), self.layout.add_up_floats(rates), np.nan)
