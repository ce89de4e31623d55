"""Decides whom to poll out of turn when a trap comes or a link falls, so that a dead leaf waits for no interval."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Collection, Container, Coroutine, Iterable
from operator import methodcaller

from raild.collect.poller import Poller
from raild.collect.workers.worker import RemotePoller
from raild.engine.plan import PollPlan
from raild.model.errors import SourceError
from raild.model.grouping import grouped
from raild.model.observation import Endpoint, switch_port
from raild.sources import surprises

# An agent may answer from a cache for 7 s, so one that shows no change is asked again, this often and this long.
REPEAT_SECONDS, CACHE_SECONDS = 1.0, 7.0
# A switch that answers this soon is alive, and the devices around it are left in peace.
GRACE_SECONDS = 0.25


def _start(work: Coroutine[None, None, None]) -> asyncio.Task[None]:
    def collect(task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            surprises.report("polling out of turn", error)

    task = asyncio.create_task(work)
    task.add_done_callback(collect)
    return task


class FastPoll:
    def __init__(self, plan: PollPlan, on_change: Callable[[], None]) -> None:
        self._plan, self._on_change = plan, on_change
        self._pollers: dict[str, list[Poller | RemotePoller]] = {}
        # These are kept by switch.
        self._repeats: dict[str, asyncio.Task[None]] = {}
        self._inquiries: dict[str, asyncio.Task[None]] = {}
        self._inquired: dict[str, float] = {}
        self._changed: dict[str, float] = {}
        self._trapped: set[asyncio.Task[None]] = set()

    def configure(self, pollers: Iterable[Poller | RemotePoller]) -> None:
        self._pollers = grouped((p.target.name, p) for p in pollers if p.target.kind in ("switch", "node"))

    def close(self) -> None:
        self._pollers = {}
        for task in (*self._repeats.values(), *self._inquiries.values(), *self._trapped):
            task.cancel()

    def trap(self, switch: str, interfaces: Collection[int]) -> None:
        """Poll the switch, and its neighbours on those interfaces; all of them if the interfaces are unknown."""
        self._poll(switch)
        self._trapped.add(task := _start(self._poll_neighbours(switch, interfaces)))
        task.add_done_callback(self._trapped.discard)
        if switch in self._repeats:
            self._repeats[switch].cancel()
        if switch in self._pollers:
            self._repeats[switch] = _start(self._outwait_cache(switch))

    async def _poll_neighbours(self, switch: str, interfaces: Collection[int]) -> None:
        named = set()
        for poller in self._pollers.get(switch, ()):
            # Its worker may be down.
            with contextlib.suppress(SourceError):
                ports = await poller.ask(methodcaller("ports_at", interfaces))
                named |= {switch_port(switch, self._plan.port_name(poller.target, port)) for port in ports}
        for far in {far.device for own, far in self._cables(switch) if own in named or not named}:
            self._poll(far)

    def links_changed(self, device: str) -> None:
        if device in self._repeats:
            self._changed[device] = time.monotonic()

    def links_fell(self, device: str, ends: Container[Endpoint]) -> None:
        plan, cables = self._plan, self._cables(device) if device in self._pollers else []
        # A switch may itself report that it has gone dark, which only its neighbours can bear out.
        dark = not any(plan.last_said_up(own) for own, _ in cables)
        for own, far in cables:
            if dark and plan.last_said_up(far):
                self._poll(far.device)
            if own in ends and far.device in plan.fabric.switches and plan.last_said_up(far) is not False:
                self._doubt(far)

    def _doubt(self, end: Endpoint) -> None:
        switch = end.device
        if (inquiry := self._inquiries.get(switch)) and not inquiry.done():
            if self._plan.last_heard(switch) <= self._inquired[switch]:
                return
            # Its answer to that one came before this fall.
            inquiry.cancel()
        self._inquired[switch] = time.monotonic()
        self._inquiries[switch] = _start(self._inquire(end, self._inquired[switch]))

    async def _outwait_cache(self, switch: str) -> None:
        began = time.monotonic()
        while time.monotonic() < began + CACHE_SECONDS:
            await asyncio.sleep(REPEAT_SECONDS)
            if self._changed.get(switch, began) > began:
                return
            self._poll(switch)

    async def _inquire(self, end: Endpoint, began: float) -> None:
        """A neighbour has lost its link to this port, whose switch has not said so itself."""
        plan, switch = self._plan, end.device
        self._poll(switch)
        await asyncio.sleep(GRACE_SECONDS)
        first = True
        while time.monotonic() < began + CACHE_SECONDS:
            if plan.last_heard(switch) > began or plan.last_said_up(end) is False:
                return
            # A switch that goes on ignoring its poll is news, which no event marks.
            self._on_change()
            said = {far: plan.last_said_up(far) for _, far in self._cables(switch)}
            doubters = [far for far, up in said.items() if up]
            if first or 2 * len(doubters) <= sum(up is not None for up in said.values()):
                for device in {far.device for far in doubters}:
                    self._poll(device)
            first = False
            await asyncio.sleep(REPEAT_SECONDS - GRACE_SECONDS)

    def _poll(self, device: str) -> None:
        for poller in self._pollers.get(device, ()):
            poller.check_links()

    def _cables(self, device: str) -> list[tuple[Endpoint, Endpoint]]:
        """Return the device's own end of each cable, and the far one."""
        fabric = self._plan.fabric
        links = (link.ends for link in fabric.links_of(device) if link.upper)
        return [(a, b) if a.device == device else (b, a) for a, b in links] + fabric.sideways.get(device, [])
