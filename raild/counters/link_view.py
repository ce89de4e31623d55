"""This module alone decides whether a link is up, and who says so."""

import operator
from collections import deque
from collections.abc import Iterable, Mapping

from raild.counters.history import Reading
from raild.model.fabric import Link
from raild.model.observation import Endpoint

_States = Mapping[Endpoint | None, bool]
# An evaluation makes two views. Until a link or a device changes, they are made of the same parts as the last two.
_last = deque[tuple[list[Mapping[Endpoint, bool]], _States]](maxlen=2)


def _merged(parts: list[Mapping[Endpoint, bool]]) -> _States:
    for known, states in list(_last):
        if len(known) == len(parts) and all(map(operator.is_, known, parts)):
            return states
    states = {}
    for part in parts:
        states.update(part)  # type: ignore[arg-type]
    _last.append((parts, states))
    return states


class LinkView:
    """A view is made from the readings that are recent enough to count. A later one overrides an earlier one."""

    def __init__(self, readings: Iterable[Reading]) -> None:
        self._states = _merged([reading.states for reading in readings])
        self.says_up = self._states.get

    def disregard(self, ends: Iterable[Endpoint]) -> None:
        if unknown := set(ends):
            self._states = {end: up for end, up in self._states.items() if end not in unknown}
            self.says_up = self._states.get

    def link_up(self, link: Link) -> bool | None:
        """A link is down if either end says so, and unknown if neither has been heard."""
        lower, upper = self.says_up(link.lower), self.says_up(link.upper)
        return upper if lower is None else lower and upper is not False

    def seen_down_by(self, links: Iterable[Link]) -> set[str]:
        return {end.device for link in links for end in link.ends if self.says_up(end) is False}
