"""The cabling table: one row for each cable from a NIC to a switch."""

import re
from collections import Counter
from collections.abc import Sequence

from raild.formats.tables import table
from raild.model.errors import FormatError
from raild.model.fabric import Fabric
from raild.model.inventory import CablingRow
from raild.model.names import port_key
from raild.model.racks import Mount

_REQUIRED = ("node", "hca", "gpu_index", "switch")
_OPTIONAL = ("port", "nic_port")
_MOUNTED = ("node", "switch")
_RACK_COLUMNS = tuple(f"{end}_{what}" for end in _MOUNTED for what in ("rack", "position"))


def parse(data: bytes) -> tuple[CablingRow, ...]:
    rows: dict[CablingRow, None] = {}
    records = table.read(data, _REQUIRED, (*_OPTIONAL, *_RACK_COLUMNS))
    mounts = _mounts(records)
    for place, cells in records:
        for column in ("node", "hca", "switch"):
            if not cells[column]:
                raise FormatError(f"{place}: {column} is empty; fill it in, or remove the row")
        gpu = cells["gpu_index"]
        if gpu and not re.fullmatch(r"[0-9]{1,3}", gpu):
            raise FormatError(f"{place}: gpu_index is {gpu!r}; give a number from 0, or leave it empty")
        ends = (cells["switch"], cells.get("port", ""), cells.get("nic_port", ""))
        own = tuple(filter(None, (mounts.get(cells[end].lower()) for end in _MOUNTED)))
        rows.setdefault(CablingRow(cells["node"], cells["hca"], int(gpu) if gpu else None, *ends, place, own))
    if not rows:
        raise FormatError("the table has a header but no cables; add a row for each")
    check_consistent(list(rows))
    return tuple(rows)


def _mounts(records: Sequence[table.Record]) -> dict[str, Mount]:
    """Return them by the device's name in lower case. One of a device's rows is enough to give its rack."""
    given: dict[tuple[str, str], tuple[str, str]] = {}
    for place, cells in records:
        for end, _, what in (column.partition("_") for column in _RACK_COLUMNS if cells.get(column)):
            if not cells[end]:
                raise FormatError(f"{place}: {end} is empty; fill it in, or remove the row")
            text = cells[f"{end}_{what}"]
            text = _position(text, f"{place}: {end}_{what}") if what == "position" else text
            first, first_place = given.setdefault((cells[end].lower(), what), (text, place))
            if first.lower() != text.lower():
                raise FormatError(
                    f"{place}: the {what} of {cells[end]} is {text}, but {first} at {first_place}; correct one of them"
                )
    mounts, spellings = {}, dict[str, str]()
    for (device, what), (text, place) in given.items():
        if what == "rack":
            position = given.get((device, "position"))
            mounts[device] = Mount(device, spellings.setdefault(text.lower(), text), position and float(position[0]))
        elif (device, "rack") not in given:
            raise FormatError(f"{place}: {device} has a position but no rack; give its node_rack or switch_rack")
    return mounts


def _position(text: str, cell: str) -> str:
    if not (found := re.fullmatch(r"(?:r?u\s*)?([0-9]{1,3}(?:[.,][05]0*)?)\s*u?", text, re.IGNORECASE)):
        raise FormatError(f"{cell} is {text!r}; give the device's lowest rack unit, such as 12, U12 or 12.5")
    return f"{float(found[1].replace(',', '.')):g}"


def check_consistent(rows: Sequence[CablingRow]) -> None:
    on_port: dict[tuple[str, str], CablingRow] = {}
    cables: dict[tuple[str, str, str], dict[tuple[str, str], CablingRow]] = {}
    for row in rows:
        nic, end = (row.node.lower(), row.hca.lower(), row.nic_port), (row.switch.lower(), port_key(row.port))
        other = on_port.setdefault(end, row) if row.port else row
        if (other.node.lower(), other.hca.lower(), other.nic_port) != nic:
            raise FormatError(
                f"{row.place}: {row.switch} port {row.port} already goes to {other.node} {other.hca} "
                f"at {other.place}; correct one of them"
            )
        cables.setdefault(nic, {}).setdefault(end, row)
    # Two rows for one hca are its two ports if that is the rule for hcas of its name, and else a mistake.
    counts = Counter((hca, len(ends) > 1) for (_, hca, _), ends in cables.items())
    several = sum(len(ends) > 1 for ends in cables.values()) > 1
    for (_, hca, nic_port), ends in cables.items():
        first, *others = ends.values()
        dual_port = not nic_port and ("bond" in hca or (several and counts[hca, True] > counts[hca, False]))
        if len(others) > 1:
            raise FormatError(f"{others[1].place}: {first.node} {first.hca} has more than two cables; correct its rows")
        if others and not dual_port:
            raise FormatError(
                f"{others[0].place}: {first.node} {first.hca} goes to {_far_end(others[0])}, but to {_far_end(first)} "
                f"at {first.place}; correct one of them, or tell its two ports apart in a nic_port column"
            )


def _far_end(row: CablingRow) -> str:
    return f"{row.switch} port {row.port}" if row.port else row.switch


def write(fabric: Fabric) -> str:
    """Return the cables of every named host. nic_port is a column only if some hca has two, and racks are if known."""
    nics = [nic for node in fabric.nodes.values() if not node.unidentified for nic in node.nics]
    columns = (*_REQUIRED, *_OPTIONAL)[: 5 + any(len(nic.links) > 1 for nic in nics)]

    def mounted(name: str) -> tuple[str, ...]:
        if not (mount := fabric.mounts.get(name)):
            return ("", "") if fabric.mounts else ()
        return mount.rack, "" if mount.position is None else f"{mount.position:g}"

    rows = (
        (nic.node, nic.hca, gpu, link.switch, link.port, link.lower.nic_port)[: len(columns)]
        + mounted(nic.node)
        + mounted(link.switch)
        for nic in nics
        for gpu in nic.gpus or (None,)
        for link in nic.links
        if link.switch and not link.missing
    )
    return table.write([columns + (_RACK_COLUMNS if fabric.mounts else ()), *rows])
