"""Clients wait, and findings do not.

Python runs one thread at a time, so every answer is made at the expense of the polls and the evaluation. Answers of one
sort therefore queue in a lane, which makes one at a time, gives way to an evaluation, and rests as long as it has
worked. Each sort has its own lane, so that neither a crowd of other clients nor a disk that hangs holds up Prometheus.
"""

import asyncio
import contextlib
import copy
import time
import weakref
from collections.abc import AsyncIterator, Callable
from typing import Generic, NamedTuple, TypeVar

from aiohttp import web

from raild.api.state import AppState
from raild.engine.report import Report

# A lane waits at most this long for an evaluation, which may hang, and rests at most this long.
PATIENCE_SECONDS = 1.0
# Even an answer that is ready must be sent, so a lane gives at most 200 a second.
_LEAST_REST_SECONDS = 0.005
# An answer may be megabytes, and nobody may ask for it again.
_KEEP_SECONDS = 30.0

_T = TypeVar("_T")


class Lane:
    def __init__(self, state: AppState, *, urgent: bool = False) -> None:
        """An urgent lane does not wait for an evaluation, and rests only as long as it has worked."""
        self.state, self._urgent = state, urgent
        self._queue = asyncio.Lock()
        self._rested = 0.0

    @contextlib.asynccontextmanager
    async def turn(self, is_quick: Callable[[], bool] = lambda: False) -> AsyncIterator[None]:
        """`is_quick` says, once it is the caller's turn, whether there is too little to do to hold up an evaluation."""
        async with self._queue:
            if (rest := self._rested - time.monotonic()) > 0:
                await asyncio.sleep(rest)
            until = time.monotonic() + PATIENCE_SECONDS
            while not self._urgent and self.state.evaluating() and not is_quick() and time.monotonic() < until:
                await asyncio.sleep(_LEAST_REST_SECONDS)
            began = time.monotonic()
            try:
                yield
            finally:
                now, least = time.monotonic(), 0 if self._urgent else _LEAST_REST_SECONDS
                self._rested = now + min(max(now - began, least), PATIENCE_SECONDS)

    @contextlib.asynccontextmanager
    async def turn_of(self, request: web.Request) -> AsyncIterator[None]:
        """A client that has given up meanwhile costs nothing, or its retries would pile up."""

        def has_gone() -> bool:
            return request.transport is None or request.transport.is_closing()

        async with self.turn(has_gone):
            if has_gone():
                raise web.HTTPRequestTimeout
            yield


async def aside(state: AppState, make: Callable[[AppState], _T]) -> _T:
    """Make an answer in a thread, and all of it from one report. A caller that is cancelled still waits for its end."""
    work = asyncio.ensure_future(asyncio.to_thread(make, copy.copy(state)))
    try:
        return await asyncio.shield(work)
    except asyncio.CancelledError:
        await asyncio.gather(work, return_exceptions=True)
        raise


class _Made(NamedTuple, Generic[_T]):
    began: float
    report: weakref.ref[Report]
    circumstances: object
    answer: _T
    expiry: asyncio.TimerHandle


class Shared(Generic[_T]):
    """One answer serves all who asked before it was begun, and all who ask while its report stands."""

    def __init__(
        self, lane: Lane, make: Callable[[AppState], _T], circumstances: Callable[[AppState], object] = lambda _: None
    ) -> None:
        """`circumstances` gives all else that the answer depends on. It is made anew when they differ."""
        self._lane, self._make, self._circumstances = lane, make, circumstances
        self._made: _Made[_T] | None = None

    async def get(self) -> _T:
        state, asked = self._lane.state, time.monotonic()

        def serves() -> bool:
            if not (made := self._made):
                return False
            return made.began > asked or (made.report(), made.circumstances) == (
                state.report,
                self._circumstances(state),
            )

        async with self._lane.turn(serves):
            if not (self._made and serves()):
                self._forget()
                basis = time.monotonic(), weakref.ref(state.report), self._circumstances(state)
                answer = await aside(state, self._make)
                self._made = _Made(*basis, answer, asyncio.get_running_loop().call_later(_KEEP_SECONDS, self._forget))
            return self._made.answer

    def _forget(self) -> None:
        if self._made:
            self._made.expiry.cancel()
        self._made = None
