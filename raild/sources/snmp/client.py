"""`get` and `walk` on top of single requests, safe against agents that misbehave."""

import time
from collections.abc import Sequence
from functools import lru_cache

from raild.sources.snmp.codec import Oid, Request, Value, shared_request
from raild.sources.snmp.transport import AgentError, Gathering, TooBig, UdpTransport

Rows = dict[Oid, int | bytes]

MAX_WALK_SECONDS = 60
"""The seconds that an SNMP walk may last. A walk that repeats itself is cut off too."""


@lru_cache(maxsize=1 << 14)
def _row(name: Oid, depth: int) -> Oid:
    """Switches that are alike share these."""
    return name[depth:]


class _Walk:
    """This errand asks for the rows after the last that it has."""

    def __init__(self, client: "Client", root: Oid, max_rows: int) -> None:
        self._client, self._root, self._max_rows = client, root, max_rows
        self._deadline = time.monotonic() + MAX_WALK_SECONDS
        # Some agents give LLDP rows out of order, so only a true repeat ends the walk.
        self.seen: dict[Oid, Value] = {}
        self.cut = ""
        self.request: Request | None = None
        self.ask_after(root)

    def ask_after(self, last: Oid) -> None:
        if time.monotonic() > self._deadline:
            self.request, self.cut = None, f"it takes more than {MAX_WALK_SECONDS} s"
        else:
            self.request = shared_request((last,), self._client.size)

    def take(self, bindings: bytes) -> None:
        assert self.request
        oids, values = self.request.columns(bindings)
        root, depth, seen, self.request = self._root, len(self._root), self.seen, None
        for name, value in zip(oids, values, strict=True):
            if name[:depth] != root:
                return
            if (row := _row(name, depth)) in seen:
                self.cut = "the agent repeats itself"
                return
            if len(seen) == self._max_rows:
                self.cut = f"it goes on past {self._max_rows:,} rows"
                return
            seen[row] = value
        if oids:
            self.ask_after(oids[-1])


class Client:
    def __init__(self, transport: UdpTransport, values_per_request: int) -> None:
        self.transport = transport
        self.size = values_per_request

    async def get(self, oids: Sequence[Oid]) -> dict[Oid, Value]:
        found: dict[Oid, Value] = {}
        while oids:
            starts = range(0, len(oids), self.size)
            requests = [shared_request(tuple(oids[start : start + self.size])) for start in starts]
            errand, oids, asked = Gathering(*requests), (), oids
            try:
                await self.transport.run(errand)
            except AgentError as error:
                assert errand.request
                oids = asked[starts[requests.index(errand.request)] + len(errand.request.oids) :]
                found |= await self.salvage(errand.request.oids, error)
            found.update(errand.rows)
        return found

    async def _get_batch(self, batch: Sequence[Oid], splits: int = 0) -> dict[Oid, Value]:
        try:
            return dict(await self.transport.rows(shared_request(tuple(batch))))
        except AgentError as error:
            return await self.salvage(batch, error, splits)

    async def salvage(self, batch: Sequence[Oid], error: AgentError, splits: int = 0) -> dict[Oid, Value]:
        """Ask in halves for what was refused as a whole."""
        half = len(batch) // 2
        if isinstance(error, TooBig) and half:
            self.size = min(self.size, half)
        elif not half or splits == 3:
            # Finding the one value that fails would multiply the load on an agent in trouble.
            return {}
        else:
            splits += 1
        return await self._get_batch(batch[:half], splits) | await self._get_batch(batch[half:], splits)

    async def walk(self, root: Oid, max_rows: int) -> tuple[Rows, str]:
        """Return the values below `root`, by the rest of their OIDs; and why the walk was cut off, if it was."""
        walk = _Walk(self, root, max_rows)
        while walk.request:
            try:
                await self.transport.run(walk)
            except AgentError as error:
                if not isinstance(error, TooBig) or self.size == 1:
                    walk.cut = str(error)
                    break
                self.size //= 2
                walk.ask_after(walk.request.oids[0])
        return {row: value for row, value in walk.seen.items() if value is not None}, walk.cut
