"""Track when each link of one device was last up and down, and when it fell, if only between two polls."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from raild.counters.layout import Indices, Series, SeriesIndex, move, moves
from raild.model.observation import Endpoint, Observation
from raild.model.signals import LAST_CHANGE, LINK_DOWNS, UP

# The times at which a link fell are kept for this many intervals, and up to this many.
FALLS_INTERVALS, MAX_FALLS = 60, 100
# Some agents work ifLastChange out anew for each request, so it can move a little by itself.
_LAST_CHANGE_JITTER_TICKS = 10

NEVER = float("-inf")


class LinkState(NamedTuple):
    up: bool
    # These monotonic times say when the link was last seen up and down, and since when every poll has seen it up.
    last_up: float
    last_down: float
    up_since: float


class Moves(NamedTuple):
    """These are the keys that tell of links and have moved since an earlier value, by their positions."""

    keys: Indices
    before: NDArray[np.uint64]
    after: NDArray[np.uint64]
    # This is a counter's increase, where that is sound.
    increase: NDArray[np.uint64]


class LinkHistory:
    """Readings keep its arrays and mappings, so those are replaced, never changed."""

    def __init__(self, layout: SeriesIndex, interval: float) -> None:
        self._layout, self._interval = layout, interval
        self.states: dict[Endpoint, bool] = {}
        self.down: list[Endpoint] = []
        self._states_key: tuple[SeriesIndex, bytes, bytes] | None = None
        self.changed = NEVER
        self.falls: dict[Endpoint, tuple[float, ...]] = {}
        # These have one entry for each link.
        self.last_up = np.zeros(0, dtype=np.float64)
        self.last_down = np.zeros(0, dtype=np.float64)
        self.up_since = np.zeros(0, dtype=np.float64)

    def __copy__(self) -> Self:
        """The standard way takes five times as long, and each reading has one."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def adopt(self, layout: SeriesIndex) -> None:
        links = moves(self._layout.link_rows, layout.link_rows)
        self.last_up, self.last_down = move(self.last_up, links, NEVER), move(self.last_down, links, NEVER)
        self.up_since = move(self.up_since, links, 0)
        self._layout = layout

    def add(
        self, seen: Observation, watched: NDArray[np.bool_] | np.bool_, moves: Moves | None, *, rebooted: bool
    ) -> tuple[bool, bool]:
        """Return whether a link went down, and whether one came up or may have.

        A link is `watched` if little can have been missed since its last reading.
        """
        layout, now = self._layout, seen.time
        known = seen.valid[layout.link_keys]
        up = known & (seen.values[layout.link_keys] > 0)
        # Across a reboot or a long silence, a link may have been down.
        self.up_since = np.where(up & watched & (not rebooted), self.up_since, now)
        self.last_up = np.where(up, now, self.last_up)
        self.last_down = np.where(known & ~up, now, self.last_down)
        if not (moves or self.falls):
            return False, False

        # A fall between two polls shows in a counter, or as a time of last change that moved for no change seen.
        hinted, changed, counted = {}, {}, {}
        for at, before, after, increase in zip(*(column.tolist() for column in moves or ()), strict=True):
            key = layout.keys[at]
            end = key.endpoint.on(seen.target.name)
            if key.signal == UP and after != before:
                changed[end], self.changed = int(after < before), now
                self.up_since[layout.link_rows[Series(key.endpoint, UP)]] = now
            elif key.signal == LAST_CHANGE and after - before > _LAST_CHANGE_JITTER_TICKS and not rebooted:
                hinted[end] = 1
            elif key.signal == LINK_DOWNS and increase:
                counted[end] = min(increase, MAX_FALLS)
        counts, since = hinted | changed | counted, now - FALLS_INTERVALS * self._interval
        self.falls = {
            end: times[-MAX_FALLS:]
            for end in self.falls.keys() | counts.keys()
            if (times := tuple(t for t in self.falls.get(end, ()) if t > since) + (now,) * counts.get(end, 0))
        }
        return any(changed.values()), not all(changed.values()) or any(counts.values())

    def stay(self, seen: Observation) -> None:
        """Take in an observation that follows closely on the last, and in which no link has changed."""
        if self.falls or self.down or len(self.states) != len(self.last_up):
            self.add(seen, np.True_, None, rebooted=False)
        else:
            self.last_up = np.full(len(self.last_up), seen.time, np.float64)

    def set_states(self, device: str, valid: NDArray[np.bool_], values: NDArray[np.uint64]) -> None:
        """Take each link's state from one entry for each series. The mapping is reused until a link changes."""
        layout = self._layout
        at = layout.of_signal.get(UP, layout.link_keys)
        at = at[valid[at]]
        if (key := (layout, at.tobytes(), values[at].tobytes())) != self._states_key:
            ends = (layout.series[i].endpoint.on(device) for i in at)
            self._states_key, self.states = key, dict(zip(ends, map(bool, values[at]), strict=True))
            self.down = [end for end, up in self.states.items() if not up]
