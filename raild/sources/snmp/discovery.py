"""Walks a switch to learn its ports, its neighbours and the exact OIDs that each sweep will get."""

import time
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from raild.model import signals
from raild.model.errors import SourceError
from raild.model.grouping import grouped
from raild.model.inventory import SwitchInventory, SwitchPort
from raild.model.names import management_ports
from raild.model.observation import Key, switch_port
from raild.model.signals import Signal
from raild.sources.snmp import lldp, tables
from raild.sources.snmp.client import Client, Rows
from raild.sources.snmp.codec import Oid
from raild.sources.snmp.sharing import shared, shared_dict
from raild.sources.snmp.sweep import Probe

MAX_INTERFACES = 16_384
"""The rows in a walk of a standard SNMP table."""
MAX_ROWS_PER_INTERFACE = 256
"""The rows for each interface in a vendor's SNMP table. Cisco's queue table is the widest, with two directions, up to
16 queues and 8 statistics."""
# Walking the tables of counters costs five sweeps, and their rows seldom change.
TABLES_SECONDS = 3600

_OF_LINKS = (signals.UP, signals.ENABLED, signals.LAST_CHANGE)
# This is read ahead of the probes, and exported by nobody.
_UPTIME = Probe(tables.SYSTEM_UPTIME, Key(switch_port("", ""), signals.LAST_CHANGE), int)


class Plan(NamedTuple):
    """Switches of one model have equal plans, and share their parts. So no key names its device."""

    # After sysUpTime come this many link states, and then the other standard counters.
    standard: tuple[Probe, ...]
    link_states: int
    vendor: tuple[Probe, ...]
    # sysUpTime and what changes when a link does; and where the latter is among the keys.
    links: tuple[Probe, ...]
    link_positions: list[int]
    # These are where the byte counters are among the keys, and the other standard values.
    byte_positions: NDArray[np.intp]
    other_positions: NDArray[np.intp]
    # These say when the tables were walked, what that lacked, and the name and state of each port then.
    walked: float = 0.0
    gaps: tuple[str, ...] = ()
    ports: tuple[tuple[int, str, object], ...] = ()


@lru_cache(maxsize=64)
def _plan(standard: tuple[Probe, ...], vendor: tuple[Probe, ...]) -> Plan:
    at = [position for position, probe in enumerate(standard) if probe.key.signal in _OF_LINKS]
    of_bytes = np.array(
        [probe.key.signal in (signals.RECEIVE_BYTES, signals.TRANSMIT_BYTES) for probe in standard], bool
    )
    return Plan(
        (_UPTIME, *standard),
        sum(probe.key.signal == signals.UP for probe in standard),
        vendor,
        (_UPTIME, *(standard[position] for position in at)),
        at,
        np.flatnonzero(of_bytes),
        np.flatnonzero(~of_bytes),
    )


@lru_cache(maxsize=1 << 15)
def _probe(entry: Oid, column: tables.Column, row: Oid, port: str, lane: str) -> Probe:
    # Several columns or rows can add to one queue's drops.
    part = ".".join(map(str, (column.number, *row[1:]))) if column.signal.lane else ""
    key = Key(switch_port("", port), column.signal, column.lane or lane, part, column.bits)
    return Probe((*entry, column.number, *row), key, column.convert)


class Discovery:
    def __init__(self, switch: str, client: Client, *, counters: bool = True) -> None:
        self._switch = switch
        self._counters = counters
        self._client = client
        self._gaps: list[str] = []
        # These are by ifIndex.
        self.ports: Mapping[int, str] = {}
        self.is_sonic = False
        # An earlier table has given each signal for these ports.
        self._covered: dict[Signal, frozenset[int]] = {}

    async def run(self, plan: Plan | None = None) -> tuple[SwitchInventory, Plan]:
        """The plan that is given stays, unless it is old, its walk had gaps, or a port has changed."""
        system = await self._client.get([tables.SYSTEM_DESCRIPTION, tables.SYSTEM_NAME, lldp.LOCAL_CHASSIS_ID])
        self.is_sonic = "sonic" in lldp.text(system.get(tables.SYSTEM_DESCRIPTION)).lower()
        descriptions = await self._texts(tables.IF_DESCRIPTION)
        names = descriptions | await self._texts(tables.IF_NAME)
        types = await self._walk(tables.IF_TYPE)
        ethernet = {i: name for i, name in names.items() if types.get((i,), 6) in tables.ETHERNET_TYPES}
        uses = Counter(ethernet.values())
        self.ports = {i: name if uses[name] == 1 else f"{name} ({i})" for i, name in ethernet.items()}
        states = await self._walk((*tables.IF_ENTRY, tables.OPERATIONAL_STATE.number))
        self.ports = shared_dict(tuple(port for port in self.ports.items() if isinstance(states.get(port[:1]), int)))
        if not self.ports:
            raise SourceError("the agent shows no Ethernet port; give this login read access to IF-MIB")
        now = tuple(shared((i, name, states[i,])) for i, name in self.ports.items())
        if plan is None or plan.gaps or plan.ports != now or time.monotonic() - plan.walked > TABLES_SECONDS:
            plan = (await self._walk_tables(len(names)))._replace(ports=now)
        own_ids, neighbors = await lldp.read(self._walk, self.ports, descriptions)
        if not neighbors:
            self._gaps.append("no LLDP neighbours; turn on LLDP and let this login read 1.0.8802.1.1.2")
        if self.is_sonic and all(probe.key.signal != signals.LAST_CHANGE for probe in plan.standard[1:]):
            self._gaps.append(
                "SONiC gives no time of a link's last change, so a flap between polls is missed; use gnmi"
            )
        management = management_ports(self.ports.values())
        ports = tuple(
            SwitchPort(
                name,
                tuple(dict.fromkeys(filter(None, (own_ids.get(i), descriptions.get(i), str(i))))),
                tuple(neighbors.get(i, ())),
                name in management,
            )
            for i, name in self.ports.items()
        )
        inventory = SwitchInventory(
            name=self._switch,
            ports=ports,
            system_name=lldp.text(system.get(tables.SYSTEM_NAME)),
            chassis_id=lldp.identifier(system.get(lldp.LOCAL_CHASSIS_ID)),
            description=lldp.text(system.get(tables.SYSTEM_DESCRIPTION)),
            gaps=tuple(self._gaps),
        )
        return inventory, plan

    async def _walk_tables(self, interfaces: int) -> Plan:
        known = len(self._gaps)
        standard = [probe for table in tables.STANDARD for probe in await self._probes(table, MAX_INTERFACES)]
        vendor: list[Probe] = []
        for table in tables.VENDOR if self._counters else ():
            try:
                vendor += await self._probes(table, MAX_ROWS_PER_INTERFACE * min(interfaces, 1024))
            except SourceError as error:
                # A table that hangs its agent must not cost the others, but a dead agent ends discovery.
                await self._client.get([tables.SYSTEM_UPTIME])
                self._gaps.append(f"{table.name}: {error}")
        vendor = await self._with_packets(vendor)
        return _plan(tuple(standard), tuple(vendor))._replace(walked=time.monotonic(), gaps=tuple(self._gaps[known:]))

    async def _with_packets(self, probes: list[Probe]) -> list[Probe]:
        """Put each port's count of packets right after its ECN marks, so that both are read at one moment."""
        last_marks = {probe.key.endpoint: probe for probe in probes if probe.key.signal == signals.ECN_MARKED}
        packets = await self._probes(tables.PACKETS, MAX_INTERFACES) if last_marks else []
        after = {last_marks.get(probe.key.endpoint): probe for probe in packets}
        return [one for probe in probes for one in (probe, after.get(probe)) if one]

    async def _walk(self, root: Oid, max_rows: int = MAX_INTERFACES) -> Rows:
        rows, cut = await self._client.walk(root, max_rows)
        if cut:
            self._gaps.append(f"the walk of {'.'.join(map(str, root))} was cut off: {cut}")
        return rows

    async def _texts(self, column: Oid) -> dict[int, str]:
        rows = await self._walk(column)
        return {row[0]: text for row, value in rows.items() if len(row) == 1 and (text := lldp.text(value))}

    async def _probes(self, table: tables.Table, max_rows: int) -> list[Probe]:
        """Hundreds of switches may be walked at once, so no rows are kept while the next are awaited."""
        enabled = None
        if table.enabled_column:
            enabled = _ones(await self._walk((*table.entry, table.enabled_column), max_rows))
        probes: list[Probe] = []
        for column in (c for c in table.columns if self._counters or not c.signal.counter):
            found = self._of_column(table, column, await self._walk((*table.entry, column.number), max_rows), enabled)
            if found is None and table in tables.VENDOR and column is table.columns[0]:
                break
            probes += found or ()
        for signal, own in grouped((probe.key.signal, probe.oid[len(table.entry) + 1]) for probe in probes).items():
            self._covered[signal] = shared(frozenset(own).union(self._covered.get(signal, ())))
        return probes

    def _of_column(
        self, table: tables.Table, column: tables.Column, rows: Rows, enabled: frozenset[Oid] | None
    ) -> list[Probe] | None:
        """Return None if the agent lacks the column."""
        # Other agents give 0 until a link first changes. SONiC's gives it for ever.
        if not rows or (column is tables.LAST_CHANGE and self.is_sonic and not any(rows.values())):
            return None
        probes, covered = [], self._covered.get(column.signal, ())
        for row, value in rows.items():
            if not row or row[0] not in self.ports or row[0] in covered:
                continue
            lane = table.lane(row[1:])
            if lane is not None and isinstance(value, int) and (enabled is None or row in enabled):
                probes.append(_probe(table.entry, column, row, self.ports[row[0]], lane))
        return probes


def _ones(rows: Rows) -> frozenset[Oid]:
    return shared(frozenset(row for row, value in rows.items() if value == 1))
