"""Requests to one HTTP server, over a connection that is kept."""

import base64
import contextlib
import json
import os
import re
import ssl
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Self
from urllib.parse import urlsplit
from weakref import WeakValueDictionary

import aiohttp
from pydantic import SecretStr, model_validator

from raild.formats.yaml_document import refusal
from raild.model.errors import FormatError, SourceError
from raild.model.names import printable
from raild.sources.files import read_file
from raild.sources.settings import Port, SectionWithSecrets
from raild.sources.tls import TlsSettings

MAX_REPLY_BYTES = 256 << 20
"""The expanded size of a reply from slurmrestd or Kubernetes, or of UFM's modules and bit errors."""
MAX_SWITCH_REPLY_BYTES = 32 << 20
"""The expanded size of a reply from eAPI or NVUE."""
CONNECT_SECONDS = 5
# This is longer than an interval, since a TLS handshake costs more than the request.
KEEP_SECONDS = 120
# An upgrade or a new role can bring what a switch's API lacked.
RETRY_LACKING_SECONDS = 600

# Each takes a megabyte with the system's authorities, so the devices of a group share one.
_contexts: WeakValueDictionary[tuple[object, ...], ssl.SSLContext] = WeakValueDictionary()


class BasicLogin(SectionWithSecrets):
    secrets: ClassVar[tuple[str, ...]] = ("password",)

    user: str | None = None
    """The account, which needs only read access."""
    password: SecretStr | None = None
    """The account's password."""

    @model_validator(mode="after")
    def _whole_login(self) -> Self:
        if self.password and not self.user:
            raise refusal("is missing; a password needs one", "user")
        if self.user and not self.password:
            raise refusal("is missing; give password, password_file or password_env", "password")
        if self.user and (":" in self.user or not self.user.isprintable()):
            raise refusal("should be a user name, with no colon", "user")
        return self

    def headers(self) -> dict[str, str]:
        if not (self.user and self.password):
            return {}
        login = f"{self.user}:{self.password.get_secret_value()}"
        return {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}


class LoginSettings(BasicLogin):
    """A server with TLS and basic authentication."""

    port: Port | None = None
    """The default is the port in `address`, or else the source's usual one."""
    tls: TlsSettings = TlsSettings()
    """How to verify the server, and any client certificate."""


def check_url(url: str, advice: str, *, with_tls: bool, key: str = "url") -> None:
    """Check a section's keys `url` and `tls`. A login in the URL would show in messages."""
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or re.search(r"[@\s]", url) or not url.isprintable():
        raise refusal(advice, key)
    if with_tls and parts.scheme != "https":
        raise refusal("needs a url that starts with https://", "tls")


class Reply(NamedTuple):
    status: int
    body: bytes

    def json(self) -> Any:
        try:
            # A neighbour chooses its own name, in any encoding.
            return json.loads(self.body.decode("utf-8-sig", "replace"))
        except (ValueError, RecursionError):
            raise SourceError("the answer is not JSON; check the address and the port") from None


class HttpClient:
    """It follows no redirect and uses no proxy: a login goes only to the address that was configured."""

    def __init__(
        self,
        url: str,
        tls: TlsSettings | ssl.SSLContext,
        headers: Callable[[], Mapping[str, str]],
        server_name: str | None = None,
        *,
        max_bytes: int = MAX_REPLY_BYTES,
        trust_keys: str = "ca_file and server_name",
    ) -> None:
        """`headers` is asked at each request. `trust_keys` are the settings to check if the server is not trusted."""
        self.url = url.rstrip("/")
        self._headers = headers
        self._tls, self._server_name = tls, server_name
        self._session: aiohttp.ClientSession | None = None
        # This is held, so that the next session finds it among the shared ones.
        self._ssl: ssl.SSLContext | None = None
        self._in_flight, self._failed = 0, False
        self._max_bytes, self._trust_keys = max_bytes, trust_keys

    @classmethod
    def to_switch(cls, name: str, address: str, settings: LoginSettings) -> Self:
        tls = settings.tls
        return cls(f"https://{address}", tls, settings.headers, tls.name_for(name), max_bytes=MAX_SWITCH_REPLY_BYTES)

    async def request(self, path: str, body: object = None, *, merge: bool = False) -> Reply:
        """Send a GET, or a POST of `body` as JSON unless it is a form. With `merge`, the body is a merge patch."""
        async with self.stream(path, body, merge=merge) as response:
            content = bytearray()
            async for chunk in response.content.iter_any():
                content += chunk
                if len(content) > self._max_bytes:
                    raise SourceError(f"the answer is larger than {self._max_bytes >> 20} MiB")
            return Reply(response.status, bytes(content))

    @contextlib.asynccontextmanager
    async def stream(
        self, path: str, body: object = None, *, merge: bool = False
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        self._in_flight += 1
        try:
            if self._session is None:
                self._ssl = self._context()
                self._session = aiohttp.ClientSession(
                    connector=aiohttp.TCPConnector(ssl=self._ssl, keepalive_timeout=KEEP_SECONDS),
                    timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
                    # Devices are often given by IP address, and keep a login's session in a cookie.
                    cookie_jar=aiohttp.CookieJar(unsafe=True),
                )
            async with self._session.request(
                "GET" if body is None else "PATCH" if merge else "POST",
                self.url + path,
                json=None if isinstance(body, aiohttp.FormData) else body,
                data=body if isinstance(body, aiohttp.FormData) else None,
                headers={**self._headers(), **({"Content-Type": "application/merge-patch+json"} if merge else {})},
                server_hostname=self._server_name,
                allow_redirects=False,
            ) as response:
                yield response
        except (aiohttp.ClientError, OSError) as error:
            self._failed = True
            raise SourceError(self._describe(error)) from None
        finally:
            self._in_flight -= 1
            # The next request reads the certificates anew, in case they were renewed. Those in flight end first.
            if self._failed and not self._in_flight:
                await self.aclose()

    def refused(self, status: int, what_to_check: str) -> SourceError:
        """Explain a status other than 200. The body is left out, since servers repeat what they were sent."""
        if status == 401:
            advice = "the login was refused; check user and password"
        elif status == 403:
            advice = "this login may not read it; check its role, and the access list of the API"
        elif 300 <= status < 400:
            advice = "raild follows no redirect; give the address and the port of the API itself"
        else:
            advice = f"check the port, and {what_to_check}"
        return SourceError(f"{self.url} answered HTTP {status}: {advice}")

    async def aclose(self) -> None:
        session, self._session, self._failed = self._session, None, False
        if session:
            await session.close()

    def _context(self) -> ssl.SSLContext:
        if isinstance(tls := self._tls, ssl.SSLContext):
            return tls
        key = (tls, *(read_file(path) for path in (tls.ca_file, tls.cert_file, tls.key_file) if path))
        try:
            return _contexts.get(key) or _contexts.setdefault(key, tls.context())
        except FormatError as error:
            raise SourceError(f"{tls.ca_file}: {error}") from None

    def _describe(self, error: Exception) -> str:
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            reason = printable(getattr(error.certificate_error, "verify_message", "").rstrip("."))
            return f"the certificate of {self.url} is not trusted ({reason}); check {self._trust_keys}"
        if isinstance(error, aiohttp.ClientSSLError | ssl.SSLError):
            return f"TLS with {self.url} failed; check the port, and whether it wants a client certificate"
        if isinstance(error, aiohttp.ClientResponseError):
            return f"{self.url} does not speak HTTP; check the address and the port"
        if isinstance(error, TimeoutError):
            return f"no connection to {self.url} within {CONNECT_SECONDS} s"
        if isinstance(error, aiohttp.ClientConnectorError):
            reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror or "unreachable"
            return f"cannot reach {self.url}: {reason}"
        hung_up = isinstance(error, aiohttp.ServerDisconnectedError | aiohttp.ClientOSError)
        # In TLS 1.3 a server refuses a client's certificate after the handshake, often by just hanging up.
        over_tls = self.url.startswith("https:")
        advice = "; if this lasts, check whether it wants a client certificate" if hung_up and over_tls else ""
        return f"the connection to {self.url} failed: {printable(str(error))[:200] or type(error).__name__}{advice}"
