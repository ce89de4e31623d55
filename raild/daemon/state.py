"""The state file: SQLite, with a table of JSON records and one of history, and its format version in user_version."""

import fcntl
import logging
import sqlite3
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter

from raild.daemon import archive
from raild.engine.engine import Saved
from raild.model.errors import RaildError
from raild.model.finding import Finding
from raild.model.history import Entry, entry_key
from raild.model.inventory import NodeInventory, SwitchInventory
from raild.model.job import Job
from raild.model.subnet import Survey
from raild.topology.memory import Cable, Memory

log = logging.getLogger("raild")

FORMAT_VERSION = 1
FILE_NAME = "raild.db"

_KINDS: dict[str, TypeAdapter[Any]] = {
    "switch": TypeAdapter(SwitchInventory),
    "node": TypeAdapter(NodeInventory),
    "subnet": TypeAdapter(Survey),
    "order": TypeAdapter(tuple[str, ...]),
    "cables": TypeAdapter(tuple[Cable, ...]),
    "units": TypeAdapter(dict[str, str]),
    "finding": TypeAdapter(Finding),
    "jobs": TypeAdapter(tuple[Job, ...]),
    "drained": TypeAdapter(frozenset[str]),
    "accepted": TypeAdapter(str),
}

_Records = dict[tuple[str, str], Any]


class StateFile:
    """Locked for as long as it is open: the daemon is its only writer."""

    def __init__(self, directory: Path) -> None:
        self.path = directory / FILE_NAME
        self._written: _Records = {}
        self._archived: dict[tuple[str, str, float], Entry] = {}
        try:
            directory.mkdir(parents=True, exist_ok=True)
            self._lock = (directory / "lock").open("w")
        except OSError as error:
            raise RaildError(f"cannot write in {directory}: {error.strerror}; set state_dir") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            self._lock.close()
            raise RaildError(f"another raild is using {directory}; stop it, or set another state_dir") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.close()

    def load(self) -> Saved:
        if not self.path.exists():
            return Saved()
        try:
            with closing(sqlite3.connect(self.path)) as database:
                (version,) = database.execute("PRAGMA user_version").fetchone()
                if version > FORMAT_VERSION:
                    raise RaildError(
                        f"{self.path} has format {version}, from a newer raild; this one reads up to "
                        f"{FORMAT_VERSION}. Upgrade raild, or set another state_dir"
                    )
                rows = database.execute("SELECT kind, key, body FROM records").fetchall() if version else []
                history = tuple(archive.read(database, "NOT over"))
            records = {(kind, key): _KINDS[kind].validate_json(body) for kind, key, body in rows}
            saved = replace(_from_records(records), history=history)
        except (sqlite3.DatabaseError, ValueError, KeyError) as error:
            if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CANTOPEN", "SQLITE_BUSY", "SQLITE_IOERR")):
                raise RaildError(f"cannot read {self.path}: {error}; check its owner and its disk") from None
            aside = self.path.with_name(f"{FILE_NAME}.damaged-{time.time_ns()}")
            self.path.rename(aside)
            log.error("%s is damaged; moved it to %s and starting with no memory of the fabric", self.path, aside)
            return Saved()
        self._written = records
        return saved

    def save(self, saved: Saved, oldest: float = 0.0) -> None:
        """Writes what has changed, in one transaction, and drops the history that ended before `oldest`."""
        records = _to_records(saved)
        written = self._written if self.path.exists() else {}
        changed = [key for key, value in records.items() if written.get(key) is not value and written.get(key) != value]
        gone = written.keys() - records.keys()
        history = {entry_key(entry): entry for entry in saved.history}
        news = [entry for key, entry in history.items() if not written or self._archived.get(key) is not entry]
        if not changed and not gone and not news:
            return
        try:
            with closing(sqlite3.connect(self.path)) as database, database:
                database.execute("BEGIN")
                database.execute(
                    "CREATE TABLE IF NOT EXISTS records (kind TEXT, key TEXT, body TEXT, PRIMARY KEY (kind, key))"
                )
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
                database.executemany("DELETE FROM records WHERE kind = ? AND key = ?", gone)
                database.executemany(
                    "INSERT OR REPLACE INTO records VALUES (?, ?, ?)",
                    [(*key, _KINDS[key[0]].dump_json(records[key]).decode()) for key in changed],
                )
                archive.write(database, news, oldest)
        except sqlite3.Error as error:
            raise RaildError(f"cannot write {self.path}: {error}") from None
        self._written, self._archived = records, history


def _to_records(saved: Saved) -> _Records:
    memory = saved.memory
    return {
        **{("node" if isinstance(i, NodeInventory) else "switch", name): i for name, i in memory.inventories.items()},
        **{("subnet", name): survey for name, survey in memory.surveys.items()},
        ("order", ""): tuple(memory.inventories),
        ("cables", ""): memory.cables,
        ("units", ""): dict(memory.unit_names),
        **{("finding", finding.id): finding for finding in saved.findings},
        **{("jobs", name): jobs for name, jobs in saved.jobs.items()},
        **{("drained", name): nodes for name, nodes in saved.drained.items()},
        **{("accepted", id): summary for id, summary in saved.accepted.items()},
    }


def _from_records(records: _Records) -> Saved:
    def of(*kinds: str) -> dict[str, Any]:
        return {key: value for (kind, key), value in records.items() if kind in kinds}

    inventories = of("switch", "node")
    memory = Memory(
        {name: inventories[name] for name in records.get(("order", ""), ())},
        records.get(("cables", ""), ()),
        records.get(("units", ""), {}),
        of("subnet"),
    )
    return Saved(memory, tuple(of("finding").values()), of("jobs"), of("drained"), of("accepted"))
