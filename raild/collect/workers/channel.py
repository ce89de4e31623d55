"""Carries messages over the socket between the daemon and a worker, many at a time.

Both ends are the same program, and no other process has the socket, so the messages are pickled.
"""

import asyncio
import importlib
import io
import operator
import pickle
import socket
from collections.abc import AsyncIterator, Callable, Hashable
from functools import lru_cache, partial
from typing import Any, NamedTuple, Self

import numpy as np

from raild.model.inventory import Hca, Neighbor, NicPort, PcieLink, SwitchPort
from raild.model.link_health import Module, Phy, PortHealth
from raild.model.observation import Key, Observation, Target
from raild.model.routes import RouteReport
from raild.model.subnet import SubnetReport

# Messages wait this long for others, since waking the other process costs more than most of them do.
BATCH_SECONDS = 0.02
# A batch is taken in one go, so a larger one would stall the other process.
MAX_BATCH = 32
# The polls pause while this much waits for the engine.
MAX_WAITING_BYTES = 16 << 20
# The numbering of keys begins anew when it has this many more than there are targets, so that old ones are let go.
_SPARE_NUMBERS = 256
_LENGTH_BYTES = 8
# These come by the thousand, and the standard way of pickling them looks up their fields for each one.
_NUMEROUS: tuple[Any, ...] = (Neighbor, SwitchPort, NicPort, Hca, PcieLink, PortHealth, Module, Phy)


class _Part(NamedTuple):
    """This stands for a large part of an answer. The part itself is sent only when it is new under its name."""

    name: Hashable
    content: Any = None


def _by_slots(values: Callable[[object], tuple[object, ...]], thing: object) -> Any:
    return _of_slots, (type(thing), values(thing))


def _of_slots(kind: Any, values: tuple[object, ...]) -> object:
    thing = object.__new__(kind)
    for name, value in zip(kind.__slots__, values, strict=True):
        object.__setattr__(thing, name, value)
    return thing


class _Packer:
    """Most of an answer repeats the one before. The engine knows that by identity, so the same object must arrive."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[Key, ...], int] = {}
        self._last_keys: dict[Target, tuple[tuple[Key, ...], int]] = {}
        self._last_tables: dict[Target, object] = {}
        self.reducers: dict[type, Callable[[Any], Any]] = {
            Observation: self._observation,
            SubnetReport: partial(self._report, "survey"),
            RouteReport: partial(self._report, "tables"),
            **{kind: partial(_by_slots, operator.attrgetter(*kind.__slots__)) for kind in _NUMEROUS},
        }

    @property
    def is_full(self) -> bool:
        return len(self._numbers) > _SPARE_NUMBERS + len(self._last_keys)

    def _keys(self, seen: Observation) -> _Part:
        """Devices that are alike have equal keys, which get one number."""
        keys, number = self._last_keys.get(seen.target, (None, 0))
        if keys is seen.keys or keys == seen.keys:
            return _Part(number)
        new = len(self._numbers)
        number = self._numbers.setdefault(seen.keys, new)
        self._last_keys[seen.target] = seen.keys, number
        return _Part(number, seen.keys if number == new else None)

    def _observation(self, seen: Observation) -> Any:
        packed = {"keys": self._keys(seen), "values": seen.values.tobytes(), "valid": seen.valid.tobytes()}
        return _Unpacker.observation, (vars(seen) | packed,)

    def _report(self, field: str, report: SubnetReport | RouteReport) -> Any:
        part = None
        if table := getattr(report, field):
            part = _Part(report.target, None if table is self._last_tables.get(report.target) else table)
            self._last_tables[report.target] = table
        return _Unpacker.report, (type(report), vars(report) | {field: part})


@lru_cache(maxsize=1 << 8)
def _global(module: str, name: str) -> Any:
    return operator.attrgetter(name)(importlib.import_module(module))


class _Unpacker(pickle.Unpickler):
    def __init__(self, data: bytes, parts: dict[Hashable, Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._parts = parts

    def find_class(self, module: str, name: str, /) -> Any:
        """The pickle names two of these methods as plain functions, but they need this channel's parts."""
        owner, _, method = name.partition(".")
        return getattr(self, method) if owner == type(self).__name__ else _global(module, name)

    def messages(self) -> list[Any]:
        batch: list[Any] = self.load()
        # The memo holds these methods, and that cycle would keep the whole batch for the garbage collector.
        self.memo.clear()
        return batch

    def observation(self, fields: dict[str, Any]) -> Observation:
        fields["keys"] = self._content(fields["keys"])
        fields["values"] = np.frombuffer(fields["values"], dtype=np.uint64)
        fields["valid"] = np.frombuffer(fields["valid"], dtype=np.bool_)
        return Observation(**fields)

    def report(self, kind: type, fields: dict[str, Any]) -> Any:
        return kind(**{name: self._content(v) if isinstance(v, _Part) else v for name, v in fields.items()})

    def _content(self, part: _Part) -> Any:
        if part.content is not None:
            self._parts[part.name] = part.content
        return self._parts[part.name]


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        writer.transport.set_write_buffer_limits(MAX_WAITING_BYTES)
        self._waiting: list[object] = []
        self._packer: _Packer | None = None
        self._queue = asyncio.Lock()

    @classmethod
    async def over(cls, connection: socket.socket) -> Self:
        return cls(*await asyncio.open_unix_connection(sock=connection))

    def send(self, message: object) -> None:
        if not self._waiting:
            self._timer = asyncio.get_running_loop().call_later(BATCH_SECONDS, self._flush)
        self._waiting.append(message)
        if len(self._waiting) == MAX_BATCH:
            self._timer.cancel()
            self._flush()

    async def room(self) -> None:
        """Those who have waited go on one by one, since all at once they would fill it many times over."""
        async with self._queue:
            await self._writer.drain()

    def close(self) -> None:
        self._writer.transport.abort()

    async def batches(self) -> AsyncIterator[list[Any]]:
        """Yield what comes, until the other end closes."""
        parts: dict[Hashable, Any] = {}
        while True:
            try:
                data = await self._reader.readexactly(int.from_bytes(await self._reader.readexactly(_LENGTH_BYTES)))
            except (asyncio.IncompleteReadError, ConnectionError):
                return
            parts = {} if data[0] else parts
            yield _Unpacker(data[1:], parts).messages()
            # Reading from a full buffer gives no other task a turn.
            await asyncio.sleep(0)

    def _flush(self) -> None:
        messages, self._waiting = self._waiting, []
        if self._writer.is_closing():
            return
        packer = _Packer() if self._packer is None or self._packer.is_full else self._packer
        data = io.BytesIO()
        # The first byte says whether the numbering begins anew.
        data.write(bytes([packer is not self._packer]))
        self._packer, pickler = packer, pickle.Pickler(data, pickle.HIGHEST_PROTOCOL)
        pickler.dispatch_table = packer.reducers
        try:
            pickler.dump(messages)
        except BaseException:
            # To go on without these messages would leave the two ends believing different things.
            self.close()
            raise
        self._writer.write(data.tell().to_bytes(_LENGTH_BYTES) + data.getvalue())
