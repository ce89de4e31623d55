"""This decides which history is dropped. A wall clock that leaps ahead by mistake must not take it all."""

import logging
import time
from collections.abc import Iterable

from raild.engine.evaluator import STEP_SECONDS
from raild.model.history import Entry, last_watched

log = logging.getLogger("raild")

# A leap ahead is believed once it has stood for this long, or for the retention if that is shorter.
DOUBT_SECONDS = 86400.0


class Retention:
    def __init__(self, history: Iterable[Entry]) -> None:
        self._stepped = time.monotonic()
        self._offset = time.time() - self._stepped
        # The time for which raild did not run cannot be told from a leap.
        self._believed = last_watched(history) - self._stepped

    def oldest(self, seconds: float) -> float:
        now = time.monotonic()
        offset = time.time() - now
        if abs(step := offset - self._offset) >= STEP_SECONDS:
            log.warning("the system clock has stepped by %+.0f s; what is open keeps its age", step)
            self._stepped = now
        self._offset = offset
        if now - self._stepped >= DOUBT_SECONDS:
            self._believed = offset
        return now + (offset if now - self._stepped >= seconds else min(offset, self._believed)) - seconds
