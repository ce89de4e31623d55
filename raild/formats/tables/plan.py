"""An intended cabling: the cabling table, PTM's topology.dot, or UFM's NDT. They are told apart by content."""

import re

from raild.formats.tables import cabling_table, table
from raild.formats.text import decode, decompress
from raild.model.errors import FormatError
from raild.model.inventory import PlannedCable, PlannedEnd
from raild.model.names import port_key, printable

_NDT_COLUMNS = ("startdevice", "startport", "enddevice", "endport")
# What is never closed takes the rest with it, and so is looked through only once.
_DOT_NOISE = re.compile(
    r'("(?:[^"\\\n]|\\.)*+"?)|/\*.*?(?:\*/|\Z)|(?://|#)[^\n]*|\[(?:"[^"]*+"?|[^]"])*+\]?', re.DOTALL
)
_DOT_NAME = r'(?:"([^"\n]*+)"|((?:[\w./]|-(?![->]))++))'
_DOT_EDGE = re.compile(rf"(?<![\w./-]){_DOT_NAME}\s*:\s*{_DOT_NAME}\s*-[->]\s*{_DOT_NAME}\s*:\s*{_DOT_NAME}")


def parse(data: bytes) -> tuple[PlannedCable, ...]:
    data = decompress(data)
    if not table.is_workbook(data) and (text := _dot_text(decode(data))):
        cables = _parse_dot(text)
    else:
        try:
            cables = _parse_ndt(data)
        except table.NoHeader:
            return _parse_table(data)
    if not cables:
        raise FormatError("the plan has no cables")
    ends: dict[tuple[str, str], tuple[PlannedCable, tuple[str, str]]] = {}
    for cable in cables:
        for near, far in ((cable.one, cable.other), (cable.other, cable.one)):
            first, far_key = ends.setdefault(_key(near), (cable, _key(far)))
            if far_key != _key(far):
                raise FormatError(f"{cable.place}: {near} already has another cable at {first.place}; keep one")
    return tuple(dict.fromkeys(cable for cable, _ in ends.values()))


def _key(end: PlannedEnd) -> tuple[str, str]:
    return end.device.lower(), port_key(end.port)


def _parse_table(data: bytes) -> tuple[PlannedCable, ...]:
    try:
        rows = cabling_table.parse(data)
    except table.NoHeader:
        raise FormatError(
            "this is not a plan: give a table with the columns node, hca, gpu_index and switch, "
            "a topology.dot, or a UFM NDT file"
        ) from None
    cables = (PlannedCable(PlannedEnd(r.node, r.hca), PlannedEnd(r.switch, r.port), r.place, r.mounts) for r in rows)
    return tuple(dict.fromkeys(cables))


def _parse_ndt(data: bytes) -> list[PlannedCable]:
    cables = []
    for place, cells in table.read(data, _NDT_COLUMNS):
        if not all(cells.values()):
            raise FormatError(f"{place}: a device or a port is empty; fill it in, or remove the row")
        start, end = (_ndt_end(cells[f"{side}device"], cells[f"{side}port"]) for side in ("start", "end"))
        cables.append(PlannedCable(start, end, place))
    return cables


def _ndt_end(device: str, port: str) -> PlannedEnd:
    # Each chip of a director is a switch of its own.
    if blade := re.fullmatch(r"Blade (\d{1,3})_Port (\d{1,3})/(\d{1,3})", port, re.IGNORECASE):
        return PlannedEnd(f"{device}/L{int(blade[1]):02}/U{blade[2]}", blade[3])
    # A host's port is its adapter's whole description.
    return PlannedEnd(device, re.sub(rf"^(port|{re.escape(device)})\s+", "", port, flags=re.IGNORECASE))


def _dot_text(text: str) -> str | None:
    """Drop comments and attributes, but leave every line where it was. Return None if it is not a graph."""
    if not re.search(r"^[^\S\n]*+(strict\s+)?(di)?graph\b[^,;\t{]{0,500}+\{", text, re.MULTILINE | re.IGNORECASE):
        return None
    return _DOT_NOISE.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)


def _parse_dot(text: str) -> list[PlannedCable]:
    cables = []
    lines = text.rstrip().split("\n")
    for number, line in enumerate(lines, 1):
        for edge in _DOT_EDGE.finditer(line):
            names = [printable((edge[group] or edge[group + 1] or "").strip()) for group in (1, 3, 5, 7)]
            cables.append(PlannedCable(PlannedEnd(*names[:2]), PlannedEnd(*names[2:]), f"line {number}"))
        if re.search("-[->]", re.sub(r'"[^"]*"', "", _DOT_EDGE.sub("", line))):
            raise FormatError(f'line {number}: write each cable as "leaf01":"swp1" -- "spine01":"swp2"')
    if not lines[-1].rstrip("; ").endswith("}"):
        raise FormatError(f"line {len(lines)}: the graph has no closing brace, so the file is cut short")
    return cables
