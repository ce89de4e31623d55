"""Listens for the SNMP traps and informs of the configured switches. They say where to look, and nothing more."""

import asyncio
import contextlib
import logging
import socket
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from raild.collect.rate_limiter import RateLimiter
from raild.config.settings import Settings
from raild.model.grouping import grouped
from raild.sources.settings import fill, split_address
from raild.sources.snmp.settings import DEFAULT_TRAP_PORT, SnmpSettings

if TYPE_CHECKING:
    from raild.sources.snmp.notifications import Receiver

log = logging.getLogger("raild")

# So many are taken in a second, and in a burst. pysnmp takes about a millisecond for each.
FROM_ONE, FROM_ALL = (10, 100), (100, 1000)
OUTCOMES = ("link", "other", "refused", "unknown_sender", "over_limit")
_MAX_COMPLAINTS = 1000


class Traps(asyncio.DatagramProtocol):
    def __init__(self, on_link: Callable[[str, Collection[int]], object]) -> None:
        """`on_link` is given a switch, and the ifIndexes that its trap names."""
        self._on_link = on_link
        self.counts = Counter(dict.fromkeys(OUTCOMES, 0))
        self.port = 0
        self._receivers: dict[SnmpSettings, Receiver] = {}
        # Each switch has its host and login, each host its IP addresses, and each address the switches there.
        self._switches: dict[str, tuple[str, SnmpSettings]] = {}
        self._addresses: dict[str, set[str]] = {}
        self._senders: dict[str, list[str]] = {}
        self._limiters: defaultdict[str, RateLimiter] = defaultdict(partial(RateLimiter, *FROM_ONE))
        self._overall = RateLimiter(*FROM_ALL)
        self._complained: set[tuple[str, str]] = set()
        self._configured = asyncio.Event()

    def configure(self, settings: Settings) -> None:
        from raild.sources.snmp.notifications import Receiver

        assert settings.traps
        self._every = settings.discovery_interval
        self._switches = {
            # The sections of two groups may differ in what only polling uses.
            name: (split_address(fill(group.address, name), 0)[0], login.without_transport())
            for group in settings.switches
            if (login := settings.traps.snmp or group.snmp)
            for name in group.names
        }
        new = {login for _, login in self._switches.values()} - self._receivers.keys()
        self._receivers = self._receivers | {login: Receiver(login, settings.traps.engine) for login in new}
        self._index()
        self._configured.set()

    async def listen(self, address: str) -> None:
        host, port = split_address(address, DEFAULT_TRAP_PORT)
        # On Linux an IPv6 socket on every address takes IPv4 too.
        host = host or ("::" if socket.has_dualstack_ipv6() else "0.0.0.0")
        transport, _ = await asyncio.get_running_loop().create_datagram_endpoint(lambda: self, (host, port))
        self.port = transport.get_extra_info("sockname")[1]

    async def resolve_forever(self) -> None:
        """A host that cannot be looked up keeps the addresses that it had."""
        loop = asyncio.get_running_loop()
        while True:
            self._configured.clear()
            # `configure` cannot close these, since its change may be undone.
            for login in self._receivers.keys() - {login for _, login in self._switches.values()}:
                self._receivers.pop(login).close()
            for host in {host for host, _ in self._switches.values()}:
                with contextlib.suppress(OSError, UnicodeError):
                    found = await loop.getaddrinfo(host, None, type=socket.SOCK_DGRAM)
                    self._addresses[host] = {str(entry[4][0]) for entry in found}
            self._index()
            self._complained.clear()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._configured.wait(), self._every)

    def close(self) -> None:
        if self.port:
            self._transport.close()
        for receiver in self._receivers.values():
            receiver.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.DatagramTransport, transport)

    def datagram_received(self, data: bytes, addr: tuple[str | Any, int]) -> None:
        sender = addr[0].removeprefix("::ffff:")
        if sender not in self._senders:
            self._drop("unknown_sender", sender, "no switch that has an SNMP login is configured at that address")
            return
        limiters = self._limiters[sender], self._overall
        if any(limiter.wait_seconds for limiter in limiters):
            self._drop("over_limit", sender, "they come too fast")
            return
        for limiter in limiters:
            limiter.take()
        replies: list[bytes] = []
        names = self._senders[sender]
        for login in dict.fromkeys(self._switches[name][1] for name in names):
            if trap := self._receivers[login].read(data, sender, replies.append):
                if trap.kind in OUTCOMES:
                    self.counts[trap.kind] += 1
                for name in names if trap.kind == "link" else ():
                    self._on_link(name, trap.interfaces)
                break
        else:
            self._drop("refused", sender, "check the SNMP version and the community or the v3 user of its traps")
        for reply in replies[-1:]:
            self._transport.sendto(reply, addr)

    def _index(self) -> None:
        hosts = ((host, name) for name, (host, _) in self._switches.items())
        self._senders = grouped((address, name) for host, name in hosts for address in self._addresses.get(host, ()))

    def _drop(self, outcome: str, sender: str, why: str) -> None:
        self.counts[outcome] += 1
        if (outcome, sender) not in self._complained and len(self._complained) < _MAX_COMPLAINTS:
            self._complained.add((outcome, sender))
            log.warning("ignoring traps from %s: %s", sender, why)
