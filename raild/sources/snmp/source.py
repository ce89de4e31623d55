"""Sweeps one switch: a GET of the OIDs that discovery found."""

import asyncio
import time
from dataclasses import replace

from raild.model.errors import SourceError
from raild.model.inventory import SwitchInventory
from raild.model.observation import Observation, Target
from raild.sources.base import DeviceChanged, Source
from raild.sources.snmp import tables
from raild.sources.snmp.client import Client, Oid, Value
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
        self._uptime: tuple[int, float] | None = None
        self._restarts = 0

    async def discover(self) -> SwitchInventory:
        restarts = self._restarts
        plan = await Discovery(self.target.name, self._client).run()
        if restarts != self._restarts:
            raise SourceError("the agent restarted during discovery")
        self._plan = plan
        return plan.inventory

    async def sweep(self) -> Observation:
        plan = self._plan
        if plan is None:
            raise DeviceChanged("the switch has not been discovered")
        started = time.monotonic()
        found: dict[Oid, Value] = {}
        await self._client.get((tables.SYSTEM_UPTIME, *plan.standard), found)
        taken = time.monotonic()
        self._check_uptime(found.get(tables.SYSTEM_UPTIME), started)
        states = [isinstance(state, int) for state in map(found.get, plan.link_states)]
        if not any(states):
            self._plan = None
            raise DeviceChanged("the agent no longer gives the state of any port")
        self.wants_discovery = not all(states)
        gaps: tuple[str, ...] = ()
        try:
            # Slow or broken vendor tables cost their own values, and not the link states.
            async with asyncio.timeout(max(started + 0.9 * self._interval - taken, 0.25 * self._interval, 1)):
                await self._client.get(plan.vendor, found)
        except (TimeoutError, SourceError):
            gaps = ("the PFC, ECN and queue tables were not read within the interval; raise interval",)
        values = [
            convert(value) if isinstance(value, int) else None
            for convert, value in zip(plan.converters, map(found.get, plan.standard + plan.vendor), strict=True)
        ]
        observation = Observation.of(self.target, plan.keys, values, taken, time.monotonic())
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
