"""This reads the plan from NetBox's REST API."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self
from urllib.parse import urlencode

from pydantic import BeforeValidator, Field, SecretStr, model_validator

from raild.formats.tables import netbox
from raild.formats.yaml_document import refusal
from raild.model.errors import SourceError
from raild.model.inventory import Plan
from raild.model.names import printable
from raild.sources.http import HttpClient, Reply, check_url
from raild.sources.settings import Duration, SectionWithSecrets
from raild.sources.tls import TlsSettings

# NetBox traces the path of each interface on a page, which is slow. One with a lower MAX_PAGE_SIZE sends fewer.
PAGE_SIZE = 250
PAGE_SECONDS = 120
"""The seconds that NetBox may take over one page of a list."""
MAX_OBJECTS = 500_000
"""The devices, or the interfaces, that raild takes from NetBox."""
# The ids of so many devices fit in the 4,094 bytes that gunicorn allows a request's line.
_DEVICES_AT_ONCE = 100

_Slugs = Annotated[
    tuple[Annotated[str, Field(min_length=1)], ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)
]


class NetboxSettings(SectionWithSecrets):
    secrets = ("token",)

    url: str
    """NetBox's address, with its base path if it has one, as in `https://netbox.example`."""
    token: SecretStr | None = None
    """An API token of either version, whole, as in `nbt_KEY.SECRET`. It needs only to view devices and interfaces."""
    tls: TlsSettings = TlsSettings()
    """How to verify the server, and any client certificate."""
    site: _Slugs = ()
    """Takes the devices of any of these sites, by slug."""
    location: _Slugs = ()
    """Takes the devices in or below any of these locations, by slug."""
    role: _Slugs = ()
    """Takes the devices with any of these roles, by slug. Give those of both the nodes and the switches."""
    tag: _Slugs = ()
    """Takes the devices that have all these tags, by slug."""
    status: Annotated[_Slugs, Field(min_length=1)] = ("active",)
    """Only the cables between devices with these statuses are expected. Other devices still have their racks."""
    interval: Duration = 900.0
    """The time between readings."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        advice = "should be like https://netbox.example, with no login and no query"
        check_url(self.url, advice, with_tls=self.tls != TlsSettings())
        if "?" in self.url or "#" in self.url:
            raise refusal(advice, "url")
        token = self.token.get_secret_value() if self.token else ""
        if not (token.isascii() and token.isprintable()) or " " in token:
            raise refusal("should be the token alone, without the word Token or Bearer", "token")
        return self

    @property
    def filters(self) -> dict[str, tuple[str, ...]]:
        return {"site": self.site, "location": self.location, "role": self.role, "tag": self.tag}

    @property
    def question(self) -> str:
        """Return what decides which plan NetBox gives."""
        return f"{self.url} {urlencode({**self.filters, 'status': self.status}, doseq=True)}"

    def headers(self) -> dict[str, str]:
        headers = {"Accept": "application/json"}
        if self.token:
            token = self.token.get_secret_value()
            headers["Authorization"] = f"{'Bearer' if token.startswith('nbt_') else 'Token'} {token}"
        return headers


async def read(settings: NetboxSettings) -> Plan:
    """Return the whole plan, or else raise a SourceError."""
    url = settings.url.rstrip("/").removesuffix("/api")
    client = HttpClient(url, settings.tls, settings.headers, settings.tls.server_name)
    try:
        # A device's configuration context is slow to render, and releases before 4.0 ignore `fields`.
        devices = await _list(
            client, "devices", netbox.DEVICE_FIELDS, {**settings.filters, "exclude": "config_context"}
        )
        interfaces: list[object] = []
        for start in range(0, len(devices), _DEVICES_AT_ONCE):
            query = {"device_id": [device["id"] for device in devices[start : start + _DEVICES_AT_ONCE]]}
            interfaces += await _list(client, "interfaces", netbox.INTERFACE_FIELDS, {**query, "cabled": "true"})
            _check_size(interfaces, "interfaces")
    finally:
        await client.aclose()
    plan = await asyncio.to_thread(netbox.plan, devices, interfaces, settings.status)
    if not (plan.cables or plan.mounts):
        what = "no cable and no rack for its devices" if devices else "no device"
        raise SourceError(
            "; ".join((f"{url} lists {what}", *plan.notes, "check the filters, and what the token may view"))
        )
    return plan


async def _list(client: HttpClient, kind: str, fields: Sequence[str], query: Mapping[str, object]) -> list[Any]:
    """Ask for each page by the last id of the one before, so that an edit meanwhile makes it skip nothing.

    `next` is never followed. Behind a proxy it often has the wrong scheme or host, and the token must not go there.
    """
    items: list[Any] = []
    query = {**query, "fields": ",".join(fields), "ordering": "id", "limit": PAGE_SIZE}
    while True:
        last = items[-1]["id"] if items else 0
        try:
            async with asyncio.timeout(PAGE_SECONDS):
                reply = await client.request(f"/api/dcim/{kind}/?{urlencode({**query, 'id__gt': last}, doseq=True)}")
        except TimeoutError:
            raise SourceError(f"{client.url} gave no page of {kind} within {PAGE_SECONDS} s") from None
        if reply.status != 200:
            raise _refusal(client, reply, kind, query)
        page = reply.json()
        try:
            ids = [last, *(item["id"] for item in page["results"])]
            more = page["next"] is not None
            sound = ids == sorted(set(ids)) and (len(ids) > 1 if more else page["count"] <= len(ids) - 1)
        except (LookupError, TypeError):
            raise SourceError(f"{client.url} did not answer with a list of {kind}; check netbox.url") from None
        if not sound:
            raise SourceError(f"{client.url} sent a page of {kind} that is cut short or out of order")
        items += page["results"]
        _check_size(items, kind)
        if not more:
            return items


def _check_size(items: Sequence[object], kind: str) -> None:
    if len(items) > MAX_OBJECTS:
        raise SourceError(f"NetBox lists more than {MAX_OBJECTS:,} {kind}; give netbox.site or another filter")


def _refusal(client: HttpClient, reply: Reply, kind: str, query: Mapping[str, object]) -> SourceError:
    """NetBox answers 403 to a wrong token too, and 400 to a filter's value that it does not know."""
    if reply.status in (401, 403):
        advice = f"check netbox.token: that it has not expired, is allowed from this host, and may view {kind}"
        return SourceError(f"{client.url} answered HTTP {reply.status}: {advice}")
    for key in ("site", "location", "role", "tag") if reply.status == 400 else ():
        if isinstance(slugs := query.get(key), tuple) and slugs and f'"{key}"'.encode() in reply.body:
            return SourceError(f"{client.url} does not know the {key} {printable(' or '.join(slugs))}; give its slug")
    return client.refused(reply.status, "netbox.url")
