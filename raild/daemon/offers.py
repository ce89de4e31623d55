"""Asks the scheduler what it would give a new job. Only `raild place` needs that, so it is not polled."""

import asyncio
import math
import time
from collections.abc import Callable

from raild.model.errors import RaildError, SourceError
from raild.model.observation import Target
from raild.model.offer import Offer
from raild.sources import slurm
from raild.sources.base import Source
from raild.sources.kubernetes import source as kubernetes

# However many ask for a placement, it is asked at most once in this time.
KEEP_SECONDS = 1.0
TIMEOUT_SECONDS = 8.0


class Offers:
    def __init__(self, source_of: Callable[[Target], Source | None]) -> None:
        self._source_of, self._turn = source_of, asyncio.Lock()
        self._last: Offer | str = ""
        self._time = -math.inf

    async def get(self) -> Offer | None:
        """Return None if the jobs come from neither Slurm nor Kubernetes. Of the two, Slurm is asked."""
        source = self._source_of(slurm.TARGET) or self._source_of(kubernetes.TARGET)
        if not isinstance(source, slurm.SlurmSource | kubernetes.KubernetesSource):
            return None
        async with self._turn:
            if time.monotonic() - self._time > KEEP_SECONDS:
                try:
                    self._last = await asyncio.wait_for(source.offer(), TIMEOUT_SECONDS)
                except (RaildError, TimeoutError) as error:
                    self._last = str(error) or f"no answer within {TIMEOUT_SECONDS:g} s"
                self._time = time.monotonic()
        if isinstance(self._last, str):
            raise SourceError(f"the scheduler's nodes cannot be read ({self._last})")
        return self._last
