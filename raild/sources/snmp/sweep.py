"""The same OIDs, read again and again into arrays. Most replies are as they were, and are not even parsed."""

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from raild.model.observation import Key
from raild.sources.snmp.client import Client
from raild.sources.snmp.codec import Oid, Request, Value
from raild.sources.snmp.stencil import Stencil
from raild.sources.snmp.transport import AgentError


class Probe(NamedTuple):
    oid: Oid
    key: Key
    convert: Callable[[int], int | None]


class _Batch:
    """This is one request of a sweep. All switches that are asked the same share it."""

    def __init__(self, probes: tuple[Probe, ...]) -> None:
        self.probes = probes
        self.request = Request(tuple(probe.oid for probe in probes))
        self.bits = [probe.key.bits for probe in probes]
        # There are none if every value is taken as it is.
        self.converters = [p.convert for p in probes] if any(p.convert is not int for p in probes) else []
        # Every value below this fits its counter.
        self.limit = 1 << min(self.bits)
        # This fitted the last reply that needed a new one, from whichever switch.
        self.stencil: Stencil | None = None


_shared_batch = lru_cache(maxsize=1 << 12)(_Batch)


class Sweep:
    """It is its own errand."""

    def __init__(self, client: Client, probes: Sequence[Probe]) -> None:
        self._client, self._probes = client, probes
        self._size = 0
        self._batches: list[_Batch] = []
        # Each batch has the digest of the reply whose values are in the arrays, and the stencil that fitted it.
        self._digests: list[int | None] = []
        self._stencils: list[Stencil | None] = []
        self.request: Request | None = None
        self.values = np.zeros(len(probes), dtype=np.uint64)
        self._known = np.zeros(len(probes), dtype=np.bool_)
        # This is how many batches the last reading finished.
        self._done = 0

    @property
    def valid(self) -> NDArray[np.bool_]:
        valid = self._known.copy()
        valid[self._done * self._size :] = False
        return valid

    async def read(self) -> None:
        client, probes = self._client, self._probes
        if self._size != client.size:
            size = self._size = client.size
            self._batches = [_shared_batch(tuple(probes[at : at + size])) for at in range(0, len(probes), size)]
            self._digests, self._stencils = [None] * len(self._batches), [None] * len(self._batches)
        self._go_to(0)
        while self.request:
            try:
                await client.transport.run(self)
            except AgentError as error:
                found = await client.salvage(self.request.oids, error)
                self._store([found.get(oid) for oid in self.request.oids])
                self._digests[self._done] = None
                self._go_to(self._done + 1)

    def drop_zeros(self) -> None:
        """Give up the room that the values take, if all are zero."""
        if self.values.flags.writeable and not self.values.any():
            self.values = np.broadcast_to(np.uint64(0), len(self.values))

    def take(self, bindings: bytes) -> None:
        at, digest = self._done, hash(bindings)
        if digest != self._digests[at]:
            self._decode(self._batches[at], bindings)
            self._digests[at] = digest
        self._go_to(at + 1)

    def _go_to(self, at: int) -> None:
        self._done = at
        self.request = self._batches[at].request if at < len(self._batches) else None

    def _decode(self, batch: _Batch, bindings: bytes) -> None:
        for stencil in (self._stencils[self._done], batch.stencil):
            if stencil and (numbers := stencil.numbers(bindings)) is not None:
                break
        else:
            stencil = Stencil(bindings, batch.request.oids, batch.bits)
            if (numbers := stencil.numbers(bindings)) is None:
                found = dict(zip(*batch.request.columns(bindings), strict=True))
                self._store([found.get(oid) for oid in batch.request.oids])
                return
            batch.stencil = stencil
        self._stencils[self._done] = stencil
        values: Any = numbers
        if batch.converters:
            values = list(map(operator.call, batch.converters, numbers.tolist()))
            if None in values or max(values) >= batch.limit:
                self._store(numbers.tolist())
                return
        self._put(values, True)

    def _store(self, raw: list[Value]) -> None:
        batch = self._batches[self._done]
        numbers = [p.convert(n) if isinstance(n, int) else None for n, p in zip(raw, batch.probes, strict=True)]
        fits = [n is not None and not n >> bits for n, bits in zip(numbers, batch.bits, strict=True)]
        self._put([n if n and ok else 0 for n, ok in zip(numbers, fits, strict=True)], fits)

    def _put(self, values: Any, known: bool | list[bool]) -> None:
        if not self.values.flags.writeable:
            self.values = self.values.copy()
        part = slice(start := self._done * self._size, start + self._size)
        self.values[part], self._known[part] = values, known
