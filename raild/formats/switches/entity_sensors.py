"""Modules in ENTITY-MIB (RFC 6933), with their sensors in ENTITY-SENSOR-MIB (RFC 3433) or Cisco's copy of it.

No MIB says which sensor is of received light, so its description must.
"""

import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import IntEnum, auto
from typing import NamedTuple

from raild.formats.switches import optics
from raild.formats.switches.optics import Links
from raild.model.grouping import grouped
from raild.model.link_health import DARK_DBM, NO_LIMITS, Limits, Module
from raild.model.names import natural_uncached, port_key

_AMPERES, _WATTS, _CELSIUS, _DBM = 5, 6, 8, 14
# Scale 9 is whole units, and each step is a factor of 1,000.
_UNITS = 9
# A value of this size says that the reading is out of range, and a limit that there is none.
_OUT_OF_RANGE = 10**9
_MAX_DEPTH = 4
# EOS and SONiC write `Xcvr for Ethernet1`, and NX-OS `Ethernet1/1 Lane 1 Transceiver Receive Power Sensor`.
_FOR_PORT = re.compile(r"(?!lane\b).*? for ([^\s:]+(?::[0-9]+)?)", re.IGNORECASE)
_TRANSCEIVER = re.compile(r"transceiver|xcvr|sfp", re.IGNORECASE)


class Quantity(IntEnum):
    TEMPERATURE = auto()
    RECEIVE = auto()
    TRANSMIT = auto()
    BIAS = auto()


_QUANTITIES = (
    (Quantity.TEMPERATURE, (_CELSIUS,), ""),
    (Quantity.RECEIVE, (_WATTS, _DBM), r"\b(rx|receive)"),
    (Quantity.TRANSMIT, (_WATTS, _DBM), r"\b(tx|transmit)"),
    (Quantity.BIAS, (_AMPERES,), r"bias"),
)


class Entity(NamedTuple):
    description: str = ""
    parent: int = 0
    # These come from entAliasMappingTable.
    if_indexes: tuple[int, ...] = ()
    sensor_type: int | None = None
    name: str = ""
    serial: str = ""
    vendor: str = ""
    part: str = ""


class Unit(NamedTuple):
    """A sensor's value and its limits are whole numbers of this."""

    type: int
    scale: int
    decimal_places: int

    def convert(self, value: object) -> float | None:
        """Return dBm, milliamps or degrees."""
        if not isinstance(value, int) or abs(value) >= _OUT_OF_RANGE:
            return None
        kind, scale, decimal_places = self
        if not 1 <= scale <= 17 or not -8 <= decimal_places <= 9:
            return None
        milli = 3 if kind in (_WATTS, _AMPERES) else 0
        # Negative decimal places count the digits that are accurate, and do not move the point.
        power = 3 * (scale - _UNITS) + milli - (decimal_places if decimal_places > 0 else 0)
        number: float = value / 10**-power if power < 0 else float(value * 10**power)
        if kind == _WATTS:
            return optics.dbm_of_milliwatts(number)
        return max(number, DARK_DBM) if kind == _DBM else number

    def reading(self, value: object, *, zero_is_unread: bool) -> float | None:
        """EOS gives no light at all as a power below the range."""
        if self.type in (_WATTS, _DBM) and value == -_OUT_OF_RANGE:
            return DARK_DBM
        return None if zero_is_unread and value == 0 and self.type != _WATTS else self.convert(value)


class Cage(NamedTuple):
    # These are by their numbers in the cage.
    ports: Mapping[int, str]
    # This is the module's entity, or 0 if only its sensors are listed.
    entity: int
    identity: Module
    # Each quantity has its sensors in the order of their lanes.
    sensors: Mapping[Quantity, tuple[int, ...]]


def is_lane(entity: Entity) -> bool:
    return entity.description.lower().startswith("lane ")


class _Finder:
    """This finds the ports of a module or a sensor."""

    def __init__(self, entities: Mapping[int, Entity], ports: Mapping[int, str], *, sonic: bool) -> None:
        self._entities, self._ports = entities, ports
        self._by_key = {port_key(name): name for name in ports.values()}
        # SONiC's own name for a port is one less than its ifIndex, and ifName is an alias that may look the same.
        self._native = {f"Ethernet{index - 1}": name for index, name in ports.items()} if sonic else {}
        # A module has one temperature, so that sensor is named for the cage where the others may be for its lanes.
        self._cage_names = {
            port_key(name)
            for entity in entities.values()
            if entity.sensor_type in (None, _CELSIUS) and (name := self._said(entity))
        }

    def above(self, index: int) -> Iterator[int]:
        """Yield an entity, and then those that contain it."""
        for _ in range(_MAX_DEPTH):
            if index not in self._entities:
                return
            yield index
            index = self._entities[index].parent

    def of_module(self, index: int) -> dict[int, str]:
        entity = self._entities[index]
        if entity.name in self._native:
            return {1: self._native[entity.name]}
        mapped = self._mapped(list(self.above(index))[:2]) if entity.serial else {}
        return mapped or self._named(self._said(entity))

    def of_sensor(self, index: int) -> dict[int, str]:
        entity = self._entities[index]
        name = self._said(entity) or entity.description.partition(" ")[0]
        stem = name.rpartition("/")[0]
        of_lane = port_key(name) not in self._cage_names and port_key(stem) in self._cage_names
        return self._mapped(self.above(index)) or self._named(stem if of_lane else name)

    def with_siblings(self, ports: dict[int, str]) -> dict[int, str]:
        """A cage of a card that is broken out may be mapped to just one of its ports, such as Ethernet1/49/1."""
        stem = ports[1].rpartition("/")[0] if list(ports) == [1] else ""
        siblings = optics.ports_of(stem, self._ports.values()) if "/" in stem and not self._native else {}
        return siblings if 1 < len(siblings) <= 8 else ports

    @staticmethod
    def _said(entity: Entity) -> str:
        match = _FOR_PORT.match(entity.description) or _FOR_PORT.match(entity.name)
        return match[1] if match else ""

    def _mapped(self, indexes: Iterable[int]) -> dict[int, str]:
        for index in indexes:
            if names := [self._ports[i] for i in sorted(self._entities[index].if_indexes) if i in self._ports]:
                return optics.in_one_cage(names)
        return {}

    def _named(self, name: str) -> dict[int, str]:
        keys = optics.ports_of(port_key(name), self._by_key) if name else {}
        if not keys and name in self._native:
            return {1: self._native[name]}
        return {number: self._by_key[key] for number, key in keys.items()}


def _quantity(entity: Entity) -> Quantity | None:
    said = f"{entity.description} {entity.name}".lower()
    return next((q for q, types, sign in _QUANTITIES if entity.sensor_type in types and re.search(sign, said)), None)


def cages(entities: Mapping[int, Entity], ports: Mapping[int, str], *, sonic: bool = False) -> list[Cage]:
    """Find each module and its sensors. `ports` has the names by ifIndex."""
    finder = _Finder(entities, ports, sonic=sonic)
    holders = [i for i, entity in entities.items() if entity.sensor_type is None and not is_lane(entity)]
    ports_of = {index: own for index in holders if (own := finder.of_module(index))}
    sensors = []
    for index in sorted(entities, key=lambda index: (natural_uncached(entities[index].description), index)):
        if quantity := _quantity(entities[index]):
            above = list(finder.above(index))[1:]
            holder = next((i for i in above if i in ports_of), 0)
            if own := ports_of.get(holder) or finder.of_sensor(index):
                if not holder and above and _TRANSCEIVER.search(entities[above[0]].description):
                    ports_of[above[0]] = own
                sensors.append((tuple(finder.with_siblings(own).items()), (quantity, index)))
    # Of the entities that name one cage, the module is the one with a serial number.
    by_serial = sorted(ports_of, key=lambda index: bool(entities[index].serial))
    module_in = {tuple(finder.with_siblings(ports_of[index]).items()): index for index in by_serial}
    sensors_in = grouped(sensors)
    found = []
    for own_ports in dict.fromkeys((*module_in, *sensors_in)):
        entity = entities.get(module_in.get(own_ports, 0), Entity())
        medium = optics.medium(f"{entity.description} {entity.name} {entity.part}")
        identity = Module(
            vendor=sys.intern(entity.vendor), part=sys.intern(entity.part), serial=entity.serial, medium=medium
        )
        by_quantity = {quantity: tuple(lanes) for quantity, lanes in grouped(sensors_in[own_ports]).items()}
        found.append(Cage(dict(own_ports), module_in.get(own_ports, 0), identity, by_quantity))
    # Where two cages claim a port, the later one counts.
    return sorted(found, key=lambda cage: len(cage.sensors))


def arista_limits(unit: Unit, values: Sequence[object]) -> Limits:
    """The columns of aristaEntSensorThresholdTable are low warning, low critical, high warning and high critical."""
    return optics.limits(*(unit.convert(values[column]) for column in (1, 0, 2, 3)))


def cisco_limits(unit: Unit, rows: Iterable[Sequence[object]]) -> Limits:
    """Each row has a severity (10 minor, 20 major, 30 critical), a relation (1, 2 below; 3, 4 above) and a value."""
    found: dict[tuple[bool, bool], float | None] = {}
    for severity, relation, value in rows:
        if severity in (10, 20, 30) and relation in (1, 2, 3, 4):
            found.setdefault((relation in (3, 4), severity != 10), unit.convert(value))
    return optics.limits(*map(found.get, ((False, True), (False, False), (True, False), (True, True))))


def modules(
    found: Iterable[Cage], readings: Mapping[int, float | None], limits: Mapping[int, Limits], links: Links
) -> dict[str, Module]:
    """Both readings and limits are by sensor. The limits of a module's first lane stand for all of them."""
    by_port: dict[str, Module] = {}
    for cage in found:
        read = {q: tuple(map(readings.get, lanes[: optics.MAX_LANES])) for q, lanes in cage.sensors.items()}
        limit = {q: limits.get(lanes[0], NO_LIMITS) for q, lanes in cage.sensors.items()}
        module = Module(
            vendor=cage.identity.vendor,
            part=cage.identity.part,
            serial=cage.identity.serial,
            medium=cage.identity.medium,
            temperature_celsius=max((t for t in read.get(Quantity.TEMPERATURE, ()) if t is not None), default=None),
            receive_dbm=read.get(Quantity.RECEIVE, ()),
            transmit_dbm=read.get(Quantity.TRANSMIT, ()),
            bias_milliamps=read.get(Quantity.BIAS, ()),
            temperature_limits=limit.get(Quantity.TEMPERATURE, NO_LIMITS),
            receive_limits=limit.get(Quantity.RECEIVE, NO_LIMITS),
            transmit_limits=limit.get(Quantity.TRANSMIT, NO_LIMITS),
            bias_limits=limit.get(Quantity.BIAS, NO_LIMITS),
        )
        by_port |= optics.share(optics.tidy(module), cage.ports, links)
    return by_port
