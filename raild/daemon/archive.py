"""The history table of the state file: one row for each run, episode, maintenance window and stretch of watching."""

import asyncio
import sqlite3
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from raild.model.errors import RaildError
from raild.model.history import KINDS, Entry, Run, entry_key

# One answer has at most this many entries, the newest.
MAX_ENTRIES = 5000

_ADAPTERS: dict[str, TypeAdapter[Any]] = {name: TypeAdapter(kind) for kind, name in KINDS.items()}


def _alias(entry: Entry) -> str:
    return entry.job.alias if isinstance(entry, Run) else ""


def write(database: sqlite3.Connection, entries: Iterable[Entry], oldest: float) -> None:
    """Also drops what ended before `oldest`."""
    database.execute(
        "CREATE TABLE IF NOT EXISTS history (kind TEXT, name TEXT, start REAL, alias TEXT, until REAL, over INTEGER,"
        " body TEXT, PRIMARY KEY (kind, name, start))"
    )
    database.execute("CREATE INDEX IF NOT EXISTS history_by_end ON history (until)")
    keyed = ((entry_key(entry), entry) for entry in entries)
    database.executemany(
        "INSERT OR REPLACE INTO history VALUES (?, ?, ?, ?, ?, ?, ?)",
        [(*key, _alias(e), e.end, e.over, _ADAPTERS[key[0]].dump_json(e).decode()) for key, e in keyed],
    )
    database.execute("DELETE FROM history WHERE until < ? AND over", (oldest,))


def read(database: sqlite3.Connection, condition: str, *values: object) -> list[Entry]:
    if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'history'").fetchone():
        return []
    rows = database.execute(f"SELECT kind, body FROM history WHERE {condition}", values)
    return [_ADAPTERS[kind].validate_json(body) for kind, body in rows]


class StoredArchive:
    """What is on disk, brought up to date with what the engine holds."""

    def __init__(self, path: Path, current: Callable[[], Iterable[Entry]]) -> None:
        self._path, self._current = path, current

    async def between(self, kind: str, start: float, end: float, job_id: str | None = None) -> list[Entry]:
        found = {entry_key(entry): entry for entry in await asyncio.to_thread(self._read, kind, start, end, job_id)}
        for entry in self._current():
            key = entry_key(entry)
            if key[0] == kind and job_id in (None, key[1], _alias(entry)):
                found[key] = entry
        overlapping = (
            entry for entry in found.values() if entry.start <= end and (entry.end >= start or not entry.over)
        )
        return sorted(overlapping, key=lambda entry: entry.start)[-MAX_ENTRIES:]

    def _read(self, kind: str, start: float, end: float, job_id: str | None) -> list[Entry]:
        if not self._path.exists():
            return []
        condition = "kind = ?1 AND until >= ?2 AND start <= ?3 AND (?4 IS NULL OR ?4 IN (name, alias))"
        try:
            with closing(sqlite3.connect(f"{self._path.absolute().as_uri()}?mode=ro", uri=True)) as database:
                return read(database, f"{condition} ORDER BY start DESC LIMIT {MAX_ENTRIES}", kind, start, end, job_id)
        except (sqlite3.Error, ValueError) as error:
            raise RaildError(f"cannot read the history in {self._path}: {error}") from None
