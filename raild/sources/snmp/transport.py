"""SNMP requests over UDP, one at a time, with timeouts and retries.

Waking a task costs more than all else in a request, so each reply sends its errand's next request itself.
"""

import asyncio
import secrets
import socket
from typing import Protocol

from raild.model.errors import SourceError
from raild.sources.settings import split_address
from raild.sources.snmp import codec
from raild.sources.snmp.codec import LONG_IDS, Oid, Request, Value
from raild.sources.snmp.security import Community, User
from raild.sources.snmp.settings import SnmpSettings

_MAX_DATAGRAM = 65_535
# In v3 a request may first have to learn the agent's engine, and then its clock.
_MAX_EXCHANGES = 3
_TOO_BIG = 1
# These are the error statuses that a read can meet.
_STATUSES = {_TOO_BIG: "tooBig", 2: "noSuchName", 5: "genErr", 6: "noAccess", 16: "authorizationError"}


class AgentError(SourceError):
    """The agent answered, but with an error status."""


class TooBig(AgentError):
    """The reply would not fit the agent's largest message."""


class Errand(Protocol):
    """A series of requests, each of which follows the reply to the one before."""

    # This is the next to send, or None at the end.
    request: Request | None

    def take(self, bindings: bytes) -> None:
        """Take the reply to `request` and move on; or raise Garbled, to wait for a better one."""


class Gathering:
    """This errand collects the rows of several replies."""

    def __init__(self, *requests: Request) -> None:
        self._requests = iter(requests)
        self.request = next(self._requests, None)
        self.rows: list[tuple[Oid, Value]] = []

    def take(self, bindings: bytes) -> None:
        assert self.request
        self.rows += zip(*self.request.columns(bindings), strict=True)
        self.request = next(self._requests, None)


class UdpTransport:
    """It keeps one request in flight. Its socket is connected, so the kernel drops what comes from another address."""

    def __init__(self, address: str, settings: SnmpSettings, timeout: float, idle: asyncio.Event | None = None) -> None:
        """With `idle`, it sends only while that is set, since an agent answers one request at a time."""
        self._host, self._port = split_address(address, 161)
        self._settings, self._timeout, self._idle = settings, timeout, idle
        self._socket: socket.socket | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._request_id = secrets.choice(LONG_IDS)
        self._turn = asyncio.Lock()
        # This is the errand whose request is in flight, and the number of those under way, which take turns.
        self._errand: Errand | None = None
        self._errands = 0
        # This counts how often the agent has answered after a silence or with a new clock, as it does after a restart.
        self.comebacks, self._away = 0, False

    async def rows(self, request: Request) -> list[tuple[Oid, Value]]:
        await self.run(errand := Gathering(request))
        return errand.rows

    def close(self) -> None:
        if self._socket is not None:
            self._loop.remove_reader(self._socket)
            self._socket.close()
            self._socket = None

    async def run(self, errand: Errand) -> None:
        """After an error, the errand's request is the one that failed."""
        self._errands += 1
        try:
            while errand.request:
                if self._idle:
                    await self._idle.wait()
                async with self._turn:
                    status = await self._exchange(errand)
                if status:
                    name = _STATUSES.get(status, f"error {status}")
                    raise (TooBig if status == _TOO_BIG else AgentError)(f"the agent answered {name}")
        finally:
            self._errands -= 1

    async def _exchange(self, errand: Errand) -> int:
        """Go on until the errand ends or must give way. Return the error status of the last reply."""
        try:
            self._channel = self._socket or await self._connect()
            self._errand = errand
            self._waiter: asyncio.Future[int] = self._loop.create_future()
            self._ask(errand, _MAX_EXCHANGES)
            return await self._waiter
        except SourceError:
            # The next request looks up the host, and its engine, again.
            self.close()
            raise
        finally:
            self._errand = None

    def _ask(self, errand: Errand, exchanges: int) -> None:
        assert errand.request
        self._request_id = self._request_id + 1 if self._request_id + 1 < LONG_IDS.stop else LONG_IDS.start
        self._message = self._security.wrap(errand.request, self._request_id)
        self._exchanges_left, self._retries = exchanges - 1, 0
        self._send()

    def _send(self) -> None:
        try:  # noqa: SIM105 (contextlib.suppress would add a twentieth to a request.)
            self._channel.send(self._message)
        except OSError:
            # A full buffer or an earlier ICMP error is a lost packet like any other.
            pass
        # One timer serves many requests, since setting and cancelling one costs as much as a request.
        self._deadline = self._loop.time() + self._timeout
        self._timer = self._timer or self._loop.call_at(self._deadline, self._expire, self._deadline)

    def _receive(self, channel: socket.socket) -> None:
        try:
            message, errand = channel.recv(_MAX_DATAGRAM), self._errand
        except OSError:
            return
        if errand is None or self._waiter.done():
            return
        try:
            if reply := self._security.unwrap(message, self._request_id):
                self._follow(errand, reply)
        except codec.Garbled:
            pass
        except Exception as error:
            # Whatever goes wrong is for the errand's own task to raise.
            self._waiter.set_exception(error)

    def _follow(self, errand: Errand, reply: codec.Reply) -> None:
        kind, _, status, bindings = reply
        if kind != codec.RESPONSE:
            self._away = True
            if not self._exchanges_left:
                raise SourceError("the agent refuses its own engine ID or clock; restart its SNMP service")
            self._ask(errand, self._exchanges_left)
            return
        if not status:
            errand.take(bindings)
        if self._away:
            self.comebacks, self._away = self.comebacks + 1, False
        if status or not errand.request or self._errands > 1 or (self._idle and not self._idle.is_set()):
            self._waiter.set_result(status)
        else:
            self._ask(errand, _MAX_EXCHANGES)

    def _expire(self, deadline: float) -> None:
        self._timer = None
        if self._waiter.done():
            return
        if deadline != self._deadline:
            self._timer = self._loop.call_at(self._deadline, self._expire, self._deadline)
            return
        self._away = True
        if self._retries < self._settings.retries:
            # A retry keeps the id, so a late reply to the try before it still counts.
            self._retries += 1
            self._send()
        else:
            secret = "community" if self._settings.version == "2c" else "privacy password"
            hint = f"an agent is also silent if the {secret} is wrong"
            self._waiter.set_exception(SourceError(f"no SNMP reply from {self._host}:{self._port} ({hint})"))

    async def _connect(self) -> socket.socket:
        self._loop = asyncio.get_running_loop()
        self._security = Community(self._settings) if self._settings.version == "2c" else User(self._settings)
        try:
            found = await self._loop.getaddrinfo(self._host, self._port, type=socket.SOCK_DGRAM)
        except (OSError, UnicodeError):
            raise SourceError(f"cannot resolve {self._host}; check the switch's address") from None
        family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        try:
            channel = self._socket = socket.socket(family, socket.SOCK_DGRAM)
            channel.setblocking(False)
            channel.connect(address)
        except OSError as error:
            raise SourceError(f"cannot send to {self._host}:{self._port} ({error.strerror})") from None
        self._loop.add_reader(channel, self._receive, channel)
        return channel
