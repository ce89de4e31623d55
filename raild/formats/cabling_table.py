"""The cabling table: one row for each cable from a NIC to a switch, as CSV or TSV."""

import csv
import io
import re
from collections.abc import Iterator

from raild.formats.text import decode
from raild.model.errors import FormatError
from raild.model.inventory import CablingRow
from raild.model.names import port_key, printable

_REQUIRED = ("node", "hca", "gpu_index", "switch")
_COLUMNS = (*_REQUIRED, "port")
# A bond has two cables. More rows than that for one hca is a mistake.
_MAX_CABLES = 2


def parse(data: bytes) -> tuple[CablingRow, ...]:
    rows: dict[CablingRow, int] = {}
    for line, cells in _records(decode(data)):
        for column in ("node", "hca", "switch"):
            if not cells[column]:
                raise FormatError(f"line {line}: {column} is empty; fill it in, or remove the row")
        gpu = _without_decimals(cells["gpu_index"])
        if gpu and not re.fullmatch(r"[0-9]{1,3}", gpu):
            raise FormatError(f"line {line}: gpu_index is {gpu!r}; give a number from 0, or leave it empty")
        port = _without_decimals(cells.get("port", ""))
        row = CablingRow(cells["node"], cells["hca"], int(gpu) if gpu else None, cells["switch"], port)
        rows.setdefault(row, line)
    if not rows:
        raise FormatError("the table has a header but no cables; add a row for each")
    _check_consistent(rows)
    return tuple(rows)


def _without_decimals(cell: str) -> str:
    return re.sub(r"^([0-9]+)[.,]0+$", r"\1", cell)


def _column_name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.strip().lower())


def _records(text: str) -> Iterator[tuple[int, dict[str, str]]]:
    """The rows below the header, wherever that is and whatever separates its cells."""
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            names = (list(map(_column_name, cells)) for cells in reader)
            header = next((row for row in names if set(_REQUIRED) <= set(row)), None)
            if header is None:
                continue
            if twice := [column for column in _COLUMNS if header.count(column) > 1]:
                raise FormatError(f"line {reader.line_num}: two columns are named {twice[0]}; rename one")
            for cells in reader:
                cells = [printable(cell.strip()) for cell in cells]
                if not any(cells) or cells[0].startswith("#") or list(map(_column_name, cells)) == header:
                    continue
                if any(cells[len(header) :]):
                    raise FormatError(f"line {reader.line_num}: more cells than the header has columns")
                yield reader.line_num, dict(zip(header, cells + [""] * len(header), strict=False))
            return
        except csv.Error as error:
            raise FormatError(f"line {reader.line_num}: {error}") from None
    raise FormatError(f"no header row with the columns {', '.join(_REQUIRED)}; add one")


def _check_consistent(rows: dict[CablingRow, int]) -> None:
    on_port: dict[tuple[str, str], CablingRow] = {}
    cables: dict[tuple[str, str], set[tuple[str, str]]] = {}
    for row, line in rows.items():
        end = (row.switch.lower(), port_key(row.port))
        other = on_port.setdefault(end, row) if row.port else row
        if (other.node.lower(), other.hca) != (row.node.lower(), row.hca):
            raise FormatError(
                f"line {line}: {row.switch} port {row.port} already goes to {other.node} {other.hca} "
                f"on line {rows[other]}; correct one of them"
            )
        ends = cables.setdefault((row.node.lower(), row.hca), set())
        ends.add(end)
        if len(ends) > _MAX_CABLES:
            raise FormatError(f"line {line}: {row.node} {row.hca} has more than two cables; correct its rows")
