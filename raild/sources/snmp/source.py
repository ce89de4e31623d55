"""Sweeps one switch: a GET of the OIDs that discovery found."""

import asyncio
import time
from dataclasses import replace

from raild.model import signals
from raild.model.errors import SourceError
from raild.model.inventory import SwitchInventory
from raild.model.observation import Key, Observation, Target
from raild.sources.base import DeviceChanged, Source
from raild.sources.snmp import tables
from raild.sources.snmp.client import Client, Rows
from raild.sources.snmp.discovery import Discovery, Plan
from raild.sources.snmp.settings import SnmpSettings
from raild.sources.snmp.transport import UdpTransport

# sysUpTime counts hundredths of a second in 32 bits, so it wraps every 497 days.
_UPTIME_RANGE = 2**32
_UPTIME_SLACK = 6000


class SnmpSource(Source):
    def __init__(self, name: str, client: Client, interval: float) -> None:
        self.target = Target(name, "snmp", "switch")
        self._client = client
        self._interval = interval
        self._plan: Plan | None = None
        self._keys: tuple[Key, ...] = ()
        self._uptime: tuple[int, float] | None = None
        self._restarts = 0

    async def discover(self) -> SwitchInventory:
        restarts = self._restarts
        plan = await Discovery(self.target.name, self._client).run()
        if restarts != self._restarts:
            raise SourceError("the agent restarted during discovery")
        self._plan = plan
        self._keys = tuple(probe.key for probe in plan.standard + plan.vendor)
        return plan.inventory

    async def sweep(self) -> Observation:
        plan, keys = self._plan, self._keys
        if plan is None:
            raise DeviceChanged("the switch has not been discovered")
        started = time.monotonic()
        found: Rows = {}
        await self._client.get([tables.SYSTEM_UPTIME, *(probe.oid for probe in plan.standard)], found)
        taken = time.monotonic()
        self._check_uptime(found.get(tables.SYSTEM_UPTIME), started)
        states = [isinstance(found.get(p.oid), int) for p in plan.standard if p.key.signal is signals.UP]
        if not any(states):
            self._plan = None
            raise DeviceChanged("the agent no longer gives the state of any port")
        self.wants_discovery = not all(states)
        gaps: tuple[str, ...] = ()
        try:
            # Slow or broken vendor tables cost their own values, and not the link states.
            async with asyncio.timeout(max(started + 0.9 * self._interval - taken, 0.25 * self._interval, 1)):
                await self._client.get([probe.oid for probe in plan.vendor], found)
        except (TimeoutError, SourceError):
            gaps = ("the PFC, ECN and queue tables were not read within the interval; raise interval",)
        values = [
            probe.convert(value) if isinstance(value := found.get(probe.oid), int) else None
            for probe in plan.standard + plan.vendor
        ]
        observation = Observation.of(self.target, keys, values, taken, time.monotonic())
        return replace(observation, boot=str(self._restarts), gaps=gaps)

    async def close(self) -> None:
        self._client.close()

    def _check_uptime(self, uptime: int | bytes | None, now: float) -> None:
        """A restarted agent may have renumbered its interfaces."""
        before, self._uptime = self._uptime, (uptime, now) if isinstance(uptime, int) else None
        if before is None or not isinstance(uptime, int):
            return
        elapsed = 100 * (now - before[1])
        wrapped = abs(before[0] + elapsed - _UPTIME_RANGE - uptime) < _UPTIME_SLACK
        if not wrapped and (uptime < before[0] or before[0] < uptime < elapsed - _UPTIME_SLACK):
            self._restarts += 1
            self._plan = None
            raise DeviceChanged("the agent has restarted")


def snmp_source(name: str, address: str, settings: SnmpSettings, interval: float) -> SnmpSource:
    timeout = settings.timeout or min(max(interval / 2, 1.0), 2.0)
    client = Client(UdpTransport(address, settings, timeout), settings.values_per_request)
    return SnmpSource(name, client, interval)
