"""Reads a switch's modules: where the sensors are is walked seldom, and each reading gets just their values."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from raild.formats.switches import entity_sensors, junos_dom, optics
from raild.formats.switches.entity_sensors import Cage, Entity, Unit
from raild.formats.switches.optics import Links
from raild.model.grouping import grouped
from raild.model.link_health import Limits, Module
from raild.sources.snmp import lldp
from raild.sources.snmp.client import Client, Rows
from raild.sources.snmp.codec import Oid, Value, last_number, oid
from raild.sources.snmp.discovery import TABLES_SECONDS
from raild.sources.snmp.sharing import shared, shared_dict

_ENTITY = oid("1.3.6.1.2.1.47.1.1.1.1")
_DESCRIPTION, _PARENT, _NAME, _SERIAL, _VENDOR, _PART = 2, 4, 7, 11, 12, 13
_ALIASES = oid("1.3.6.1.2.1.47.1.3.2.1.2")
_STANDARD, _CISCO = oid("1.3.6.1.2.1.99.1.1.1"), oid("1.3.6.1.4.1.9.9.91.1.1.1.1")
_TYPE, _SCALE, _DECIMAL_PLACES, _VALUE, _STATUS = 1, 2, 3, 4, 5
_ARISTA_LIMITS, _CISCO_LIMITS = oid("1.3.6.1.4.1.30065.3.12.1.1.1"), oid("1.3.6.1.4.1.9.9.91.1.2.1.1")
_JUNOS, _JUNOS_LANES = oid("1.3.6.1.4.1.2636.3.60.1.1.1.1"), oid("1.3.6.1.4.1.2636.3.60.1.2.1.1")
# A chassis of 576 cages has about 35 entities for each.
MAX_ROWS = 32_768


class _CutOff(Exception):
    """With part of a table missing, lanes could be given to the wrong port."""


class _Sensors(NamedTuple):
    """These are one cage's. Switches that have a module of the same model in that cage share them."""

    # Each has its entity, its unit, and the OIDs of its value and its status.
    each: list[tuple[int, Unit, Oid, Oid]]
    limits: tuple[tuple[int, Limits], ...]


@lru_cache(maxsize=1 << 11)
def _sensors(table: Oid, units: tuple[tuple[int, Unit], ...], limits: tuple[tuple[int, Limits], ...]) -> _Sensors:
    return _Sensors([(n, unit, (*table, _VALUE, n), (*table, _STATUS, n)) for n, unit in units], limits)


# A slow agent takes minutes over its tables, so many switches are at it at once. Those of one model have equal rows.
_shared_rows = lru_cache(maxsize=16)(dict[Oid, int | bytes])


@lru_cache(maxsize=1 << 14)
def _cell(table: Oid, cell: Oid) -> Oid:
    return *table, *cell


@lru_cache(maxsize=1 << 12)
def _entity(description: str, parent: Value, if_indexes: tuple[int, ...], kind: Value) -> Entity:
    return Entity(
        description=description,
        parent=parent if isinstance(parent, int) else 0,
        if_indexes=if_indexes,
        sensor_type=kind if isinstance(kind, int) else None,
    )


@dataclass
class _Layout:
    """This is what changes only when a module does."""

    ports: Mapping[int, str]
    # These have been up since it was begun.
    were_up: frozenset[str]
    begun: float = field(default_factory=time.monotonic)
    # What has been walked is kept until all is, so that a slow agent is not asked for it again after a deadline.
    walked: dict[Oid, Rows] = field(default_factory=dict)
    done: bool = False
    gaps: tuple[str, ...] = ()
    table: Oid = _STANDARD
    cages: list[Cage] = field(default_factory=list)
    sensors: list[_Sensors] = field(default_factory=list)
    junos_limits: dict[Oid, Value] = field(default_factory=dict)
    junos_lanes: list[Oid] = field(default_factory=list)


class ModuleReader:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._layout: _Layout | None = None

    async def read(
        self, ports: Mapping[int, str], links: Links, *, sonic: bool
    ) -> tuple[dict[str, Module], tuple[str, ...]]:
        """Return each port's module, and what could not be read. `ports` has the names by ifIndex."""
        up, layout = frozenset(name for name, link in links.items() if link.up), self._layout
        if layout is None or layout.ports != ports or await self._outdated(layout, up):
            layout = self._layout = _Layout(ports, up)
        layout.were_up = shared(layout.were_up | up)
        if not layout.done:
            try:
                await self._find(layout, sonic=sonic)
            except _CutOff as cut:
                layout.gaps = (f"modules: {cut}",)
            layout.walked, layout.done = {}, True
        if layout.junos_limits:
            return await self._read_junos(layout, links), layout.gaps
        found = await self._read_sensors(layout, links)
        if sonic:
            numbered = {index: found[name] for index, name in ports.items() if name in found}
            found = optics.share_on_sonic(numbered, ports, links)
        return found, layout.gaps

    async def _outdated(self, layout: _Layout, up: frozenset[str]) -> bool:
        if time.monotonic() - layout.begun > TABLES_SECONDS:
            return True
        if not layout.done or layout.gaps:
            return False
        # A cage that was empty may have a module now.
        if up - layout.were_up - {name for cage in layout.cages for name in cage.ports.values()}:
            return True
        known = {cage.entity: cage.identity.serial for cage in layout.cages if cage.entity}
        serials = await self._get(_ENTITY, ((_SERIAL, entity) for entity in known))
        return any(_label(serials.get((_SERIAL, entity))) != serial for entity, serial in known.items())

    async def _get(self, table: Oid, cells: Iterable[Oid]) -> dict[Oid, Value]:
        found = await self._client.get([_cell(table, cell) for cell in cells])
        return {name[len(table) :]: value for name, value in found.items()}

    async def _walk(self, layout: _Layout, *root: int) -> Rows:
        if root not in layout.walked:
            rows, cut = await self._client.walk(root, MAX_ROWS)
            if cut:
                raise _CutOff(f"the walk of {'.'.join(map(str, root))} was cut off: {cut}")
            layout.walked[root] = _shared_rows(tuple(rows.items()))
        return layout.walked[root]

    async def _find(self, layout: _Layout, *, sonic: bool) -> None:
        if rows := [row for row in await self._walk(layout, *_JUNOS, junos_dom.TEMPERATURE) if len(row) == 1]:
            lanes = await self._walk(layout, *_JUNOS_LANES, junos_dom.LANE_COLUMNS[junos_dom.RECEIVE])
            layout.junos_lanes = [row for row in lanes if len(row) == 2 and row[0] in layout.ports]
            wanted = ((column, index) for (index,) in rows if index in layout.ports for column in junos_dom.LIMITS)
            layout.junos_limits = await self._get(_JUNOS, wanted)
            return
        # Only Cisco's table has limits, where a switch has both.
        layout.table = _CISCO if await self._walk(layout, *_CISCO, _TYPE) else _STANDARD
        types = await self._walk(layout, *layout.table, _TYPE)
        cages = [
            cage._replace(ports=shared_dict((*cage.ports.items(),)), sensors=shared_dict((*cage.sensors.items(),)))
            for cage in entity_sensors.cages(await self._entities(layout, types), layout.ports, sonic=sonic)
        ]
        # The lanes of a module have one unit and one set of limits.
        units = await self._units(layout.table, types, [lanes[0] for cage in cages for lanes in cage.sensors.values()])
        limits = await (self._cisco_limits if layout.table == _CISCO else self._arista_limits)(units)
        for cage in cages:
            known = [lanes for lanes in cage.sensors.values() if lanes[0] in units]
            own_units = tuple((sensor, units[lanes[0]]) for lanes in known for sensor in lanes)
            layout.sensors.append(_sensors(layout.table, own_units, tuple((n, limits[n]) for n, *_ in known)))
        layout.cages = cages

    async def _units(self, table: Oid, types: Rows, sensors: list[int]) -> dict[int, Unit]:
        told, units = await self._get(table, ((c, sensor) for sensor in sensors for c in (_SCALE, _DECIMAL_PLACES))), {}
        for sensor in sensors:
            match types[sensor,], told.get((_SCALE, sensor)), told.get((_DECIMAL_PLACES, sensor)):
                case int(kind), int(scale), int(places):
                    units[sensor] = shared(Unit(kind, scale, places))
        return units

    async def _entities(self, layout: _Layout, types: Rows) -> dict[int, Entity]:
        descriptions = await self._walk(layout, *_ENTITY, _DESCRIPTION)
        if not descriptions:
            return {}
        parents, aliases = await self._walk(layout, *_ENTITY, _PARENT), await self._walk(layout, *_ALIASES)
        if_indexes = grouped((row[0], last_number(to)) for row, to in aliases.items() if row and isinstance(to, bytes))
        entities = {
            row[0]: _entity(lldp.text(text)[:255], parents.get(row), tuple(if_indexes.get(row[0], ())), types.get(row))
            for row, text in descriptions.items()
            if len(row) == 1
        }
        holders = [i for i, entity in entities.items() if not entity.sensor_type and not entity_sensors.is_lane(entity)]
        told = await self._get(_ENTITY, ((c, i) for i in holders for c in (_NAME, _SERIAL, _VENDOR, _PART)))
        for index in holders:
            name, serial, vendor, part = (_label(told.get((c, index))) for c in (_NAME, _SERIAL, _VENDOR, _PART))
            entities[index] = entities[index]._replace(name=name, serial=serial, vendor=vendor, part=part)
        return entities

    async def _arista_limits(self, units: Mapping[int, Unit]) -> dict[int, Limits]:
        columns = (1, 2, 3, 4)
        told = await self._get(_ARISTA_LIMITS, ((column, sensor) for sensor in units for column in columns))
        return {s: entity_sensors.arista_limits(unit, [told.get((c, s)) for c in columns]) for s, unit in units.items()}

    async def _cisco_limits(self, units: Mapping[int, Unit]) -> dict[int, Limits]:
        columns, rows = (2, 3, 4), (1, 2, 3, 4)
        told = await self._get(_CISCO_LIMITS, ((c, sensor, row) for sensor in units for row in rows for c in columns))
        return {
            sensor: entity_sensors.cisco_limits(unit, ([told.get((c, sensor, row)) for c in columns] for row in rows))
            for sensor, unit in units.items()
        }

    async def _read_sensors(self, layout: _Layout, links: Links) -> dict[str, Module]:
        each, cisco = [sensor for cage in layout.sensors for sensor in cage.each], layout.table == _CISCO
        told = await self._client.get([name for sensor in each for name in sensor[2:]])
        readings = {
            sensor: unit.reading(told.get(value), zero_is_unread=cisco)
            for sensor, unit, value, status in each
            # The status is 1 while the sensor works.
            if told.get(status) in (1, None)
        }
        limits = {sensor: own for cage in layout.sensors for sensor, own in cage.limits}
        return entity_sensors.modules(layout.cages, readings, limits, links)

    async def _read_junos(self, layout: _Layout, links: Links) -> dict[str, Module]:
        ports = {key[1]: layout.ports[key[1]] for key in layout.junos_limits}
        with_lanes, of_lanes = {index for index, _ in layout.junos_lanes}, junos_dom.LANE_COLUMNS
        wanted = [(junos_dom.TEMPERATURE, index) for index in ports]
        wanted += [(column, index) for index in ports if index not in with_lanes for column in of_lanes]
        current = await self._get(_JUNOS, wanted)
        lanes = await self._get(_JUNOS_LANES, ((c, *row) for row in layout.junos_lanes for c in of_lanes.values()))
        return junos_dom.modules(layout.junos_limits | current, lanes, ports, links)


def _label(value: Value) -> str:
    return optics.label(lldp.text(value))
