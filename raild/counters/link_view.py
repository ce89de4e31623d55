"""This module alone decides whether a link is up, and who says so."""

from collections.abc import Iterable

from raild.counters.history import Reading
from raild.model.fabric import Link
from raild.model.observation import Endpoint


class LinkView:
    """A view is made from the readings that are recent enough to count. A later one overrides an earlier one."""

    def __init__(self, readings: Iterable[Reading]) -> None:
        states: dict[Endpoint | None, bool] = {}
        for reading in readings:
            states.update(reading.states)  # type: ignore[arg-type]
        self._states, self.says_up = states, states.get

    def link_up(self, link: Link) -> bool | None:
        """A link is down if either end says so, and unknown if neither has been heard."""
        lower, upper = self.says_up(link.lower), self.says_up(link.upper)
        return upper if lower is None else lower and upper is not False

    def seen_down_by(self, links: Iterable[Link]) -> set[str]:
        return {end.device for link in links for end in link.ends if self.says_up(end) is False}
