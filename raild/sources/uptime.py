"""Notices from a switch's uptime that it has restarted, and so has started its counters anew."""

import math

_SLACK_SECONDS = 60


class Uptime:
    def __init__(self, wrap_seconds: float = math.inf) -> None:
        self._wrap_seconds = wrap_seconds
        self._seconds: float | None = None
        self._asked = -math.inf
        self.restarts = 0

    @property
    def boot(self) -> str:
        """This is empty until a restart is seen, so that a new source for the same switch is not taken for one."""
        return str(self.restarts or "")

    def note(self, seconds: float | None, asked: float) -> bool:
        """Return whether it has restarted since the last known uptime. `asked` is on the monotonic clock."""
        # Of two readings that overlap, the one that began later may end first.
        if seconds is None or asked < self._asked:
            return False
        before, elapsed = self._seconds, asked - self._asked
        self._seconds, self._asked = seconds, asked
        if before is None or abs(before + elapsed - self._wrap_seconds - seconds) < _SLACK_SECONDS:
            return False
        # After a long silence, the new uptime may have passed the old one.
        restarted = seconds < before or before < seconds < elapsed - _SLACK_SECONDS
        self.restarts += restarted
        return restarted
