"""Single SNMP requests through pysnmp, by numeric OID and without its MIB machinery."""

import asyncio
import contextlib
import socket
from collections import Counter
from collections.abc import Sequence
from typing import Any

from pyasn1.type import univ
from pysnmp.carrier.asyncio.dispatch import AsyncioDispatcher
from pysnmp.entity.rfc3413 import cmdgen
from pysnmp.error import PySnmpError
from pysnmp.hlapi.v3arch import asyncio as hlapi
from pysnmp.hlapi.v3arch.asyncio.cmdgen import LCD
from pysnmp.proto import errind, rfc1905

from raild.model.errors import SourceError
from raild.sources.settings import split_address
from raild.sources.snmp.client import AgentError, Oid, TooBig, Value
from raild.sources.snmp.settings import SnmpSettings

_PROTOCOLS = {
    "sha1": hlapi.USM_AUTH_HMAC96_SHA,
    "sha224": hlapi.USM_AUTH_HMAC128_SHA224,
    "sha256": hlapi.USM_AUTH_HMAC192_SHA256,
    "sha384": hlapi.USM_AUTH_HMAC256_SHA384,
    "sha512": hlapi.USM_AUTH_HMAC384_SHA512,
    "aes128": hlapi.USM_PRIV_CFB128_AES,
    "aes192": hlapi.USM_PRIV_CFB192_AES_BLUMENTHAL,
    "aes256": hlapi.USM_PRIV_CFB256_AES_BLUMENTHAL,
    "aes192c": hlapi.USM_PRIV_CFB192_AES,
    "aes256c": hlapi.USM_PRIV_CFB256_AES,
}
_ADVICE = {
    errind.UnknownUserName: "the agent does not know this user; check snmp.user",
    errind.WrongDigest: "the agent refused the password; check snmp.password and auth_protocol",
    errind.DecryptionError: "decryption failed; check snmp.privacy_password and privacy_protocol",
    errind.UnsupportedSecurityLevel: "the agent does not offer authPriv for this user",
}
_TOO_BIG = 1

# An engine is slow to make and holds one set of keys for a user name, so equal settings share one.
_engines: dict[SnmpSettings, Any] = {}
_users: Counter[SnmpSettings] = Counter()


class _Dispatcher(AsyncioDispatcher):  # type: ignore[misc]
    def _callback_function(self, *packet: Any) -> None:
        # pysnmp raises on a garbled or late packet, and asyncio would log the packet, community and all.
        with contextlib.suppress(Exception):
            super()._callback_function(*packet)


class PysnmpTransport:
    def __init__(self, address: str, settings: SnmpSettings, timeout: float) -> None:
        self._host, self._port = split_address(address, 161)
        self._settings = settings
        self._timeout = timeout
        self._engine: Any = None
        self._target_name: str | None = None

    async def get(self, oids: Sequence[Oid]) -> list[tuple[Oid, Value]]:
        reply = await self._request(cmdgen.GetCommandGenerator(), oids)
        return [(name.asTuple(), _plain(value)) for name, value in reply]

    async def get_bulk(self, after: Oid, count: int) -> list[tuple[Oid, Value]]:
        reply = await self._request(cmdgen.BulkCommandGenerator(), [after], 0, count)
        return [(name.asTuple(), _plain(v)) for name, v in reply if not isinstance(v, rfc1905.EndOfMibView)]

    def close(self) -> None:
        if self._engine is not None:
            self._engine = self._target_name = None
            _users[self._settings] -= 1
            if not _users[self._settings]:
                del _users[self._settings]
                _engines.pop(self._settings).close_dispatcher()

    async def _request(self, generator: Any, oids: Sequence[Oid], *bulk: int) -> Any:
        done: asyncio.Future[tuple[Any, Any, Any]] = asyncio.get_running_loop().create_future()

        def receive(_engine: Any, _handle: Any, failure: Any, status: Any, _index: Any, reply: Any, _: Any) -> None:
            if not done.done():
                done.set_result((failure, status, reply))

        try:
            target = self._target_name = self._target_name or await self._configure()
            bindings = [(name, univ.Null("")) for name in oids]
            generator.send_varbinds(self._engine, target, None, self._settings.context, *bulk, bindings, receive)
            # pysnmp forgets a request whose reply it matched but could not use, so its timer is not enough.
            async with asyncio.timeout(2 * self._timeout * (self._settings.retries + 1) + 1):
                failure, status, reply = await done
        except TimeoutError:
            failure = errind.requestTimedOut
        except PySnmpError as error:
            # pysnmp's messages can quote keys and communities.
            raise SourceError(f"cannot send to {self._host}:{self._port} ({type(error).__name__})") from None
        if failure:
            self._target_name = None
            raise SourceError(self._explain(failure))
        if status:
            raise (TooBig if status == _TOO_BIG else AgentError)(f"the agent answered {status.prettyPrint()}")
        return reply

    def _explain(self, failure: Any) -> str:
        if isinstance(failure, errind.RequestTimedOut):
            secret = "community" if self._settings.version == "2c" else "privacy password"
            return f"no SNMP reply from {self._host}:{self._port} (an agent is also silent if the {secret} is wrong)"
        return _ADVICE.get(type(failure), f"the SNMP request failed ({type(failure).__name__})")

    async def _configure(self) -> str:
        """Look the host up, at first and again after each failure."""
        try:
            found = await asyncio.get_running_loop().getaddrinfo(self._host, self._port, type=socket.SOCK_DGRAM)
        except (OSError, UnicodeError):
            raise SourceError(f"cannot resolve {self._host}; check the switch's address") from None
        family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        kind = hlapi.UdpTransportTarget if family == socket.AF_INET else hlapi.Udp6TransportTarget
        target = await kind.create(address[:2], timeout=self._timeout, retries=self._settings.retries)
        if self._engine is None:
            if self._settings not in _engines:
                _engines[self._settings] = hlapi.SnmpEngine()
                _engines[self._settings].register_transport_dispatcher(_Dispatcher())
            self._engine = _engines[self._settings]
            _users[self._settings] += 1
        return str(LCD.configure(self._engine, _credentials(self._settings), target)[0])


def _credentials(settings: SnmpSettings) -> Any:
    if settings.community:
        return hlapi.CommunityData("raild", settings.community.get_secret_value().encode())
    assert settings.password
    return hlapi.UsmUserData(
        settings.user,
        settings.password.get_secret_value().encode(),
        (settings.privacy_password or settings.password).get_secret_value().encode(),
        _PROTOCOLS[settings.auth_protocol],
        _PROTOCOLS[settings.privacy_protocol],
    )


def _plain(value: Any) -> Value:
    if isinstance(value, univ.Integer):
        return int(value)
    if isinstance(value, univ.OctetString) and not isinstance(value, univ.Null):
        return bytes(value)
    return None
