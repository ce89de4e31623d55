"""Sweeps one switch: a GET of the OIDs that discovery found."""

import asyncio
import math
import time
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from raild.formats.switches import optics
from raild.model.errors import SourceError
from raild.model.inventory import SwitchInventory
from raild.model.link_health import HealthReport
from raild.model.observation import Observation, Target
from raild.sources.base import DeviceChanged, Source
from raild.sources.snmp.client import Client
from raild.sources.snmp.discovery import Discovery, Plan
from raild.sources.snmp.lanes import LaneSweep
from raild.sources.snmp.modules import ModuleReader
from raild.sources.snmp.settings import SnmpSettings
from raild.sources.snmp.sweep import Sweep
from raild.sources.snmp.tables import SYSTEM_UPTIME
from raild.sources.snmp.transport import UdpTransport
from raild.sources.spec import SourceSpec, light_offer, switch_offers
from raild.sources.uptime import Uptime

# sysUpTime counts hundredths of a second in 32 bits, so it wraps every 497 days.
_TICKS_PER_SECOND, _UPTIME_RANGE = 100, 2**32
# An agent may have to read a module over its slow bus before it answers.
MODULE_TIMEOUT_SECONDS = 5.0
# Traffic has collapsed if it moved this many bytes between two sweeps, and then less than this share of them. Both are
# our own choice; a false sign costs only a full sweep.
_BUSY_BYTES, _COLLAPSED = 1e8, 0.25


class _Reader:
    """All that lasts as long as one plan. Each sweep but the vendor's begins with sysUpTime."""

    def __init__(self, client: Client, plan: Plan) -> None:
        self.plan = plan
        self.standard, self.vendor = Sweep(client, plan.standard), LaneSweep(client, plan.standard, plan.vendor)
        self.links = Sweep(client, plan.links)
        self.swept: Observation | None = None
        # This is the last poll out of turn.
        self.checked: Observation | None = None
        # This is when each of the two began.
        self.swept_from = self.checked_from = -math.inf
        # This is how much each byte counter grew before the last sweep.
        self._moved = np.zeros(len(plan.byte_positions))

    def shows_trouble(self) -> bool:
        """Say whether the standard values, just read, give cause to read the lanes that rest as well.

        That is a change in anything but bytes, traffic that has collapsed, or a poll out of turn, such as for a trap.
        """
        if self.swept is None:
            return True
        now, before, plan = self.standard.values[1:], self.swept.values, self.plan
        usual, self._moved = self._moved, now[plan.byte_positions].astype(np.float64) - before[plan.byte_positions]
        return bool(
            self.checked_from > self.swept_from
            or ((usual > _BUSY_BYTES) & (self._moved < _COLLAPSED * usual)).any()
            or (now[plan.other_positions] != before[plan.other_positions]).any()
        )

    def latest(self) -> Observation | None:
        """Both read link states first, so a sweep must not undo a poll that began later, though it ends earlier."""
        swept, checked, at = self.swept, self.checked, self.plan.link_positions
        if swept is None or checked is None or self.checked_from < self.swept_from:
            return swept
        values, valid = swept.values.copy(), swept.valid.copy()
        values[at], valid[at] = checked.values, checked.valid
        taken, received = max(checked.time, swept.time), max(checked.time, swept.received)
        times = np.full(len(values), swept.time)
        return replace(swept, values=values, valid=valid, time=taken, received=received, times=times)


class SnmpSource(Source):
    def __init__(self, name: str, address: str, settings: SnmpSettings, interval: float) -> None:
        self.target = Target(name, "snmp", "switch")
        timeout = settings.timeout or min(max(interval / 2, 1.0), 2.0)
        self._client = Client(UdpTransport(address, settings, timeout), settings.values_per_request)
        self._interval = interval
        self._reader: _Reader | None = None
        self._ports: Mapping[int, str] = {}
        self._uptime = Uptime(_UPTIME_RANGE / _TICKS_PER_SECOND)
        # A value of the plan is gone, so the tables may have other rows now.
        self._outdated = False
        self._is_sonic = False
        self._between_sweeps = asyncio.Event()
        self._between_sweeps.set()
        # Modules have a socket of their own while they are read, so that a lost request never holds a sweep up.
        slow = UdpTransport(address, settings, max(timeout, MODULE_TIMEOUT_SECONDS), self._between_sweeps)
        self._module_client = Client(slow, settings.values_per_request)
        self._modules = ModuleReader(self._module_client)

    async def discover(self) -> SwitchInventory:
        if self._reader is None:
            # This lets the first sweep tell whether the agent has restarted since.
            self._uptime.note(*await self._ask_uptime())
        restarts, before = self._uptime.restarts, self._reader.plan if self._reader else None
        discovery = Discovery(self.target.name, self._client, counters=self.counted(self.target.name))
        inventory, plan = await discovery.run(None if self._outdated else before)
        if restarts != self._uptime.restarts:
            raise SourceError("the agent restarted during discovery")
        if self._reader and (plan.standard, plan.vendor) == (self._reader.plan.standard, self._reader.plan.vendor):
            self._outdated &= plan is self._reader.plan
            self._reader.plan = plan
        else:
            self._reader, self._outdated = _Reader(self._client, plan), False
        self._ports, self._is_sonic = discovery.ports, discovery.is_sonic
        return inventory

    async def sweep(self) -> Observation:
        self._between_sweeps.clear()
        try:
            return await self._sweep()
        finally:
            self._between_sweeps.set()

    async def read_health(self) -> HealthReport | None:
        if not self.counted(self.target.name):
            return None
        if self._reader is None:
            raise SourceError("the switch has not been discovered")
        restarts, links = self._uptime.restarts, optics.links_in(self._reader.swept)
        try:
            modules, gaps = await self._modules.read(self._ports, links, sonic=self._is_sonic)
        finally:
            self._module_client.transport.close()
        if restarts != self._uptime.restarts:
            raise SourceError("the agent restarted while its modules were read")
        return HealthReport(self.target, time.monotonic(), optics.port_healths(self.target.name, modules, {}), gaps)

    async def _sweep(self) -> Observation:
        reader = self._reader
        if reader is None:
            raise DeviceChanged("the switch has not been discovered")
        plan, standard, vendor, started = reader.plan, reader.standard, reader.vendor, time.monotonic()
        comebacks = self._client.transport.comebacks
        await standard.read()
        taken, valid = time.monotonic(), standard.valid
        self._check_uptime(_seconds(standard), started)
        states = valid[1 : 1 + plan.link_states]
        if not states.any():
            self._reader = None
            raise DeviceChanged("the agent no longer gives the state of any port")
        self.wants_discovery = not states.all()
        self.links_seconds = (taken - started) * len(plan.links) / len(plan.standard)
        gaps: tuple[str, ...] = ()
        # After sweeps that failed, the lanes have rested for too long.
        everything = reader.shows_trouble() or started - reader.swept_from > 1.5 * self._interval
        try:
            # Slow or broken vendor tables cost their own values, and not the link states.
            async with asyncio.timeout(max(started + 0.9 * self._interval - taken, 0.25 * self._interval, 1)):
                await vendor.read(taken, everything=everything, may_rest=not self.by_lane)
        except (TimeoutError, SourceError):
            gaps = ("the PFC, ECN and queue tables were not read within the interval; raise interval",)
        await self._check_comeback(comebacks)
        self._outdated |= not gaps and not vendor.complete
        reader.swept = Observation(
            self.target,
            vendor.keys,
            *vendor.after(standard.values[1:], valid[1:]),
            time=taken,
            received=time.monotonic(),
            boot=self._uptime.boot,
            gaps=gaps,
            zero_at=vendor.zero_at,
        )
        reader.swept_from = started
        return reader.latest() or reader.swept

    async def links(self) -> Observation | None:
        reader, started = self._reader, time.monotonic()
        if reader is None or reader.swept is None:
            return None
        comebacks = self._client.transport.comebacks
        await reader.links.read()
        self._check_uptime(_seconds(reader.links), started)
        await self._check_comeback(comebacks)
        now = time.monotonic()
        reader.checked = Observation(self.target, (), reader.links.values[1:].copy(), reader.links.valid[1:], now, now)
        reader.checked_from = started
        return reader.latest() if reader is self._reader else None

    def ports_at(self, if_indexes: Collection[int]) -> list[str]:
        return [self._ports[index] for index in if_indexes if index in self._ports]

    async def close(self) -> None:
        self._client.transport.close()

    async def _ask_uptime(self) -> tuple[float | None, float]:
        asked = time.monotonic()
        ticks = (await self._client.get([SYSTEM_UPTIME])).get(SYSTEM_UPTIME)
        return ticks / _TICKS_PER_SECOND if isinstance(ticks, int) else None, asked

    async def _check_comeback(self, before: int) -> None:
        """The uptime is read first, and says nothing of a restart between two later requests."""
        if self._client.transport.comebacks != before:
            self._check_uptime(*await self._ask_uptime())

    def _check_uptime(self, seconds: float | None, asked: float) -> None:
        """A restarted agent may have renumbered its interfaces."""
        if self._uptime.note(seconds, asked):
            self._reader, self._modules = None, ModuleReader(self._module_client)
            raise DeviceChanged("the agent has restarted")


def _seconds(sweep: Sweep) -> float | None:
    return int(sweep.values[0]) / _TICKS_PER_SECOND if sweep.valid[0] else None


_VIEW = "let this login read {} of IF-MIB"
_VENDOR = "let this login read the vendor's tables under 1.3.6.1.4.1; docs/sources.md says which platforms have {}"
_FIXES = {
    "link state": _VIEW.format("ifOperStatus"),
    "speed": _VIEW.format("ifHighSpeed"),
    "64-bit bytes": _VIEW.format("ifXTable"),
    "errors": _VIEW.format("ifInErrors"),
    "discards": _VIEW.format("ifInDiscards and ifOutDiscards"),
    "ECN": _VENDOR.format("it, and some need counting turned on"),
    "queue drops": _VENDOR.format("them"),
    "LLDP": "turn on LLDP, and let this login read 1.0.8802.1.1.2",
}
_LIGHT = light_offer(
    "let this login read 1.3.6.1.2.1.47, 1.3.6.1.2.1.99 and the vendor's tables; on Cumulus Linux, use nvue or gnmi"
)
SPEC = SourceSpec(
    name="snmp",
    summary="Reads any vendor's Ethernet switch by SNMP.",
    under="switches",
    settings=SnmpSettings,
    make=SnmpSource,
    default_port=161,
    first_aid="check its address, that UDP port 161 is open to this host, and the snmp: settings",
    offers=switch_offers(_VENDOR.format("it"), _FIXES) | {"light": _LIGHT},
    open_files=1,
)
