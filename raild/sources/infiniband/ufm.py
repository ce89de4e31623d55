"""A subnet's counters from UFM Telemetry. It is a target of its own, so that a slow UFM never delays link state.

UFM samples on its own schedule and serves only its latest sample, even after it has stopped taking them.
"""

import asyncio
import time
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import urlsplit

import numpy as np

from raild.formats.infiniband.ufm_telemetry import Reply
from raild.formats.wording import count, duration
from raild.model import signals
from raild.model.errors import FormatError, SourceError
from raild.model.link_health import HealthReport
from raild.model.observation import Observation, Target
from raild.model.subnet import UFM, SubnetReport
from raild.sources.base import Source
from raild.sources.http import HttpClient
from raild.sources.infiniband.counters import Packer, offers
from raild.sources.infiniband.settings import UfmSettings
from raild.sources.infiniband.ufm_health import HealthReader
from raild.sources.spec import SourceSpec, bit_errors_offer, light_offer

# It has stopped when this many samples are overdue.
FROZEN_SAMPLES = 3
MAX_REPLY_BYTES = 2 << 30
"""The size of a reply with UFM Telemetry's counters."""
# This is parsed in a few milliseconds.
_PART_BYTES = 1 << 16
_DATA_UNITS = {"words": 4, "bytes": 1, None: None}
_HINTS = {401: "check user and password", 403: "check user and password", 404: "check the path in url"}
_SECONDARY = "set ufm.health_url to UFM's secondary telemetry, such as http://ufm.example:9002"


class _Held(NamedTuple):
    observation: Observation
    # This is when it was new, on the monotonic clock.
    since: float


class UfmSource(Source):
    def __init__(self, name: str, settings: UfmSettings, timeout: float, interval: float) -> None:
        self.target = Target(name, UFM, "subnet")
        self.deadline = timeout
        self._settings, self._interval = settings, interval
        self._columns = settings.columns.model_dump(exclude_none=True)
        url = urlsplit(settings.url)
        self._path = (url.path if url.path.strip("/") else "/csv/metrics") + (f"?{url.query}" if url.query else "")
        self._client = HttpClient(
            f"{url.scheme}://{url.netloc}", settings.tls, settings.headers, settings.tls.name_for(name)
        )
        self._health = HealthReader(name, settings)
        self._packer = Packer(UFM)
        self._held: dict[str, _Held] = {}
        # This is seconds between its last two samples.
        self._step = 0.0

    async def sweep(self) -> SubnetReport:
        listed = self.remembered.switches if self.remembered else set()
        switches = set(filter(self.counted, listed))
        reply = await self._fetch(switches)
        if not listed:
            gap = "UFM's counters are not used until ibnetdiscover has listed the switches"
            return SubnetReport(self.target, time.monotonic(), unread={}, gaps=(gap,))
        if not switches:
            return SubnetReport(self.target, time.monotonic(), unread={})
        self._packer.keep(switches)
        self._held = {guid: held for guid, held in self._held.items() if guid in switches}
        served = await self._observations(reply, switches)
        if not served:
            raise SourceError("UFM has counters of none of this fabric's switches; check that url is its UFM's")
        self._hold(served)
        ages = {guid: time.monotonic() - self._held[guid].since for guid in served}
        live = [guid for guid, age in ages.items() if age <= FROZEN_SAMPLES * self._settings.sample_interval]
        if not live:
            raise SourceError(
                "UFM serves an old sample: its telemetry has stopped, its clock is behind, or it samples less often "
                f"than sample_interval ({duration(self._settings.sample_interval)})"
            )
        for guid in live:
            now = time.monotonic()
            seen = replace(self._held[guid].observation, received=now)
            self.publish(SubnetReport(self.target, now, (seen,), sample_interval=self._settings.sample_interval))
            await asyncio.sleep(0)
        unread = dict.fromkeys(sorted(switches.difference(live)), "UFM has no recent sample")
        return SubnetReport(self.target, time.monotonic(), unread=unread, gaps=self._gaps(reply))

    async def read_health(self) -> HealthReport:
        ports, gaps = await self._health.read(self.remembered, self.counted)
        return HealthReport(self.target, time.monotonic(), ports, gaps)

    async def close(self) -> None:
        await self._health.close()
        await self._client.aclose()

    async def _fetch(self, switches: set[str]) -> Reply:
        reply, size = Reply(switches, self._columns, _DATA_UNITS[self._settings.data_unit]), 0
        try:
            async with self._client.stream(self._path) as response:
                if response.status != 200:
                    raise SourceError(
                        f"HTTP {response.status}; {_HINTS.get(response.status, 'check url, and its log')}"
                    )
                async for part in response.content.iter_chunked(_PART_BYTES):
                    if (size := size + len(part)) > MAX_REPLY_BYTES:
                        raise SourceError(f"the answer is larger than {MAX_REPLY_BYTES >> 30} GB; use its CSV")
                    reply.feed(part)
                    await asyncio.sleep(0)
            reply.end()
        except (SourceError, FormatError) as error:
            raise SourceError(f"UFM: {error}") from None
        return reply

    async def _observations(self, reply: Reply, switches: set[str]) -> dict[str, Observation]:
        served = {}
        for guid in sorted(switches):
            held = self._held.get(guid)
            if sample := reply.sample(guid, held.observation.time if held else None):
                # After a reload with another unit, the jump is no traffic.
                boot = repr((self._settings.data_unit, self._columns))
                served[guid] = replace(self._packer.pack(guid, sample.ports, sample.time), boot=boot)
            await asyncio.sleep(0)
        return served

    def _hold(self, served: dict[str, Observation]) -> None:
        now, steps = time.monotonic(), []
        for guid, seen in served.items():
            if (held := self._held.get(guid)) is None:
                # Until a sample is seen to change, only UFM's clock can tell its age.
                self._held[guid] = _Held(seen, now - max(time.time() - seen.time, 0))
            elif seen.time != held.observation.time and not _repeats(held.observation, seen):
                self._held[guid] = _Held(seen, now)
                steps.append(seen.time - held.observation.time)
        # A switch that is back after a gap says nothing of UFM's pace.
        self._step = min(steps, default=self._step)

    def _gaps(self, reply: Reply) -> tuple[str, ...]:
        gaps = self._packer.gaps()
        for key in filter(reply.lacks, self._columns):
            gaps.append(f"UFM's answer has no {self._columns[key]}; check columns.{key}")
        if reply.skipped:
            gaps.append(f"{count(reply.skipped, 'row or value', 'rows or values')} from UFM could not be read")
        if self._step > 2 * max(self._settings.sample_interval, 3 * self._interval):
            gaps.append(
                f"UFM's last two samples are {duration(self._step)} apart, so rates are unknown; "
                "if that is its pace, set sample_interval"
            )
        return tuple(gaps)


def _repeats(before: Observation, seen: Observation) -> bool:
    """UFM's own queries move the data counters of even an idle switch, unless the one that they pass is saturated."""
    if not np.array_equal(before.values, seen.values):
        return False
    sent = [valid for key, valid in zip(seen.keys, seen.valid, strict=True) if key.signal == signals.TRANSMIT_BYTES]
    return bool(sent) and all(sent)


def _ufm_source(name: str, settings: tuple[UfmSettings, float], interval: float) -> Source:
    return UfmSource(name, settings[0], timeout=settings[1], interval=interval)


SPEC = SourceSpec(
    name=UFM,
    summary="Reads InfiniBand counters from UFM Telemetry, in place of `perfquery`.",
    under="infiniband",
    select=lambda subnet: subnet.ufm and (subnet.ufm, subnet.timeout),
    make=_ufm_source,
    first_aid="fetch ufm.url twice with curl, a sample apart, and see that its timestamps move; see docs/infiniband.md",
    offers=offers("choose a counter set that has them in ufm.url, or name their columns in ufm.columns")
    | {"light": light_offer(_SECONDARY), "bit errors": bit_errors_offer(_SECONDARY)},
    polled_last=True,
)
