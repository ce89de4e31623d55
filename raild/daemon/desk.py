"""Runs evaluations and an operator's orders one at a time, in a thread, so that polls and requests go on."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from raild.api.past import preview
from raild.engine.engine import Engine, Next
from raild.formats import finding_document, history_document
from raild.formats.fabric_document import Document
from raild.formats.wording import hosts
from raild.model.errors import RaildError
from raild.model.events import Order
from raild.model.maintenance import Window


class Desk:
    def __init__(self, engine: Engine, clock: Callable[[], tuple[float, float]] | None = None) -> None:
        """`clock` gives the monotonic time and the Unix time."""
        self._engine = engine
        self._clock = clock or (lambda: (time.monotonic(), time.time()))
        self._thread = ThreadPoolExecutor(1)
        self._steps: Iterator[Any] = iter(())
        # The caller holds this around each call. While it is held, the engine takes nothing else but polls.
        self.turn = asyncio.Lock()
        # This retires devices that their inventory no longer lists, and returns them.
        self.release: Callable[[str], list[str]] = lambda _: []

    def close(self) -> None:
        """Finish the order in hand, so that what it has found is saved."""
        self._thread.shutdown()
        with contextlib.suppress(RaildError):
            list(self._steps)

    async def order(self, **request: Any) -> Any:
        """Return the engine's answer. With no request, that is the report of an evaluation."""
        self._steps, step = self._engine.steps(Order(*self._clock(), **request)), Next.QUICK
        while isinstance(step, Next):
            step = await self.aside(next, self._steps) if step is Next.SLOW else next(self._steps)
        return step

    async def open_window(self, wanted: Window) -> Document:
        document: Document = await self.aside(preview, *await self.order(open_window=wanted))
        return document

    async def end_windows(self, name: str) -> Document:
        return {"windows": list(map(history_document.window, await self.order(end_windows=name)))}

    async def forget(self, target: str) -> Document:
        if released := self.release(target):
            return {"retired": [hosts(released)], "polled": [], "finding": None}
        retired, polled, finding = await self.order(forget=target)
        return {"retired": retired, "polled": polled, "finding": finding and finding_document.dump(finding)}

    async def aside(self, work: Callable[..., Any], *arguments: object) -> Any:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)
