"""Says how long an evaluation that is due must still wait. On a large fabric one takes seconds."""

DEBOUNCE_SECONDS = 0.1
# After a link falls, the polls out of turn have been answered or ignored within this time.
GATHER_SECONDS = 1.5


def pause(took: float, rested: float, interval: float, *, news: bool, all_tried: bool) -> float:
    """The last one `took` so many seconds, and ended `rested` seconds ago. With `news`, a poll has shown a change."""
    # One that begins at the first sign of a dead leaf has too few witnesses, and holds up the one that has them all.
    gather = min(took, GATHER_SECONDS, interval / 4) if news else 0
    # While targets are being discovered, each evaluation makes the map anew, and must leave them time.
    rest = took * (1 if all_tried else 4) - rested
    return max(min(DEBOUNCE_SECONDS, interval / 10), gather, rest)
