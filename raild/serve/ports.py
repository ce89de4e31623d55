"""This module writes the series of ports and NICs, which are nearly all.

Alike devices share their templates. Most counters stand still, so a batch of devices keeps a block for each family, and
writes it again only when one of its values has moved.
"""

import zlib
from collections import defaultdict
from collections.abc import Container, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from raild.counters.history import Reading
from raild.counters.layout import Indices, SeriesIndex, move, moves
from raild.detect.snapshot import Snapshot
from raild.model.fabric import Fabric
from raild.model.observation import Endpoint
from raild.model.signals import Scope
from raild.serve import families
from raild.serve.blocks import Block, pack
from raild.serve.exposition import Label, escape, header_block, label_text
from raild.serve.families import Family

# This stands for the device's name. No name holds it, since names are printable.
_DEVICE = "\0"

# A batch has about this many devices.
_BATCH = 32

_Place = tuple[Label, Label]
# This is a reading's device and layout, and which of its series are shown.
_Member = tuple[str, SeriesIndex, bytes]


class _Template(NamedTuple):
    text: bytes
    positions: Indices
    per_unit: int


@lru_cache(maxsize=1 << 11)
def _templates(layout: SeriesIndex, shown: bytes, places: tuple[_Place, ...]) -> dict[Family, _Template]:
    """`places` has the rail and the plane of each of the layout's endpoints."""
    place_of = dict(zip(layout.endpoints, places, strict=True))
    lines: defaultdict[tuple[Family, int], dict[int, str]] = defaultdict(dict)
    for position in np.flatnonzero(np.frombuffer(shown, dtype=np.bool_)).tolist():
        end, signal, lane = layout.series[position]
        family = families.PORTS[end.scope, signal, bool(lane)]
        values = (*labels(_DEVICE, end, place_of[end]), *([lane] if lane else []))
        lines[family, signal.per_unit][position] = family.name + label_text(family.labels, values).replace("%", "%%")
    return {
        family: _Template(
            "".join(f"{line} %{'d' if per_unit == 1 else 'r'}\n" for line in own.values()).encode(),
            np.array(list(own), dtype=np.intp),
            per_unit,
        )
        for (family, per_unit), own in lines.items()
    }


def labels(device: str, end: Endpoint, place: _Place) -> tuple[Label, ...]:
    return (device, end.name, end.nic_port, *place) if end.scope is Scope.NIC_PORT else (device, end.name, *place)


def place(fabric: Fabric, device: str, end: Endpoint) -> _Place:
    owner = fabric.switches.get(device) if end.scope is Scope.SWITCH_PORT else fabric.nics.get((device, end.name))
    return ("" if owner.rail is None else owner.rail, owner.plane) if owner else ("", None)


@lru_cache(maxsize=1 << 8)
def _same_series(layout: SeriesIndex, other: SeriesIndex) -> Indices:
    return moves(other.series, layout.series)


def _shown(reading: Reading, preferred: list[Reading]) -> bytes:
    """Mark the valid series of a reading, less those that a preferred source of the device has."""
    valid = reading.valid
    for other in preferred:
        valid = valid & ~move(other.valid, _same_series(reading.layout, other.layout), False)
    return valid.tobytes()


class _Batch:
    def __init__(self, fabric: Fabric, members: tuple[_Member, ...]) -> None:
        self._names = [escape(device).encode() for device, _, _ in members]
        self._templates = [
            _templates(layout, shown, tuple(place(fabric, device, end) for end in layout.endpoints))
            for device, layout, shown in members
        ]
        self._families = list(dict.fromkeys(family for own in self._templates for family in own))
        numbers = {family: number for number, family in enumerate(self._families)}
        # This numbers the family of each value. Those that are not shown come after the last family.
        numbered = [np.full(len(shown), len(numbers), dtype=np.uint16) for _, _, shown in members]
        for of_member, templates in zip(numbered, self._templates, strict=True):
            for family, template in templates.items():
                of_member[template.positions] = numbers[family]
        self._family_of = np.concatenate(numbered)
        self._values = np.zeros(len(self._family_of), dtype=np.uint64)
        self._blocks: dict[Family, Block] = {}

    def blocks(self, readings: list[Reading]) -> dict[Family, Block]:
        values = np.concatenate([reading.values for reading in readings])
        moved = np.bincount(self._family_of[values != self._values], minlength=len(self._families)).tolist()
        self._blocks = {
            family: pack(self._text(family, readings)) if count or not self._blocks else self._blocks[family]
            for family, count in zip(self._families, moved, strict=False)
        }
        self._values = values
        return self._blocks

    def _text(self, family: Family, readings: list[Reading]) -> bytes:
        parts = []
        for name, templates, reading in zip(self._names, self._templates, readings, strict=True):
            if template := templates.get(family):
                text, positions, per_unit = template
                values = reading.values[positions].tolist()
                values = values if per_unit == 1 else [value / per_unit for value in values]
                parts.append((text % tuple(values)).replace(b"\0", name))
        return b"".join(parts)


@lru_cache(maxsize=1)
def _batches_of(_: Fabric) -> dict[tuple[_Member, ...], _Batch]:
    return {}


def _batched(snapshot: Snapshot, left_out: Container[str]) -> Iterator[tuple[tuple[_Member, ...], list[Reading]]]:
    """A device's name says whether it ends a batch, so one that comes or goes leaves the other batches as they are."""
    members, readings = [], []
    for device, own in snapshot.readings.fresh.items():
        for rank, reading in enumerate(own if device not in left_out else ()):
            members.append((device, reading.layout, _shown(reading, own[:rank])))
            readings.append(reading)
        if members and zlib.crc32(device.encode()) % _BATCH == 0:
            yield tuple(members), readings
            members, readings = [], []
    if members:
        yield tuple(members), readings


def render(snapshot: Snapshot, left_out: Container[str]) -> Iterator[Block]:
    kept, batches = _batches_of(snapshot.fabric), {}
    blocks: defaultdict[Family, list[Block]] = defaultdict(list)
    for members, readings in _batched(snapshot, left_out):
        batch = batches[members] = kept.get(members) or _Batch(snapshot.fabric, members)
        for family, block in batch.blocks(readings).items():
            blocks[family].append(block)
    kept.clear()
    kept.update(batches)
    for family, own in blocks.items():
        yield header_block(family)
        yield from own
