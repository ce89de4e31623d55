"""Track the counters of a node that a Prometheus scrapes, often more slowly than raild polls."""

from dataclasses import dataclass, replace

from raild.counters.history import CounterTracker, Reading
from raild.model.observation import Observation

# Prometheus itself takes no sample older than this for the present, so a longer step is a gap and not its pace.
LONGEST_STEP_SECONDS = 300


@dataclass(frozen=True, eq=False)
class ScrapedReading(Reading):
    # This is when the scrape before this one was made.
    previous: float


class ScrapedCounterTracker(CounterTracker):
    """A reading is dated by its scrape. One that is handed in again keeps its rates, and is no new sample."""

    _latest: ScrapedReading | None = None
    _step = 0.0

    def __init__(self, interval: float, *, by_lane: bool = False) -> None:
        super().__init__(interval, by_lane=by_lane)
        self._poll_interval = interval

    def add(self, observation: Observation) -> Reading:
        latest = self._latest
        if latest and observation.time <= latest.time:
            return replace(latest, received=observation.received, link_fell=False, link_rose=False, speed_changed=False)
        step = observation.time - latest.time if latest else 0.0
        # The shorter of two steps is the pace, so that one long gap is still taken for a gap.
        pace, self._step = min(step, self._step or step, LONGEST_STEP_SECONDS), step
        # A rate then spans one or two scrapes, and a link that two scrapes in a row saw up has stayed up.
        self._interval = max(self._poll_interval, pace / 2)
        self._latest = ScrapedReading(**vars(super().add(observation)), previous=observation.time - step)
        return self._latest
