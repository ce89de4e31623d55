"""The records table of the state file holds all that is remembered but history, as one JSON row for each part."""

import itertools
import sqlite3
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from raild.engine.engine import Saved
from raild.model.finding import Finding
from raild.model.interning import interned
from raild.model.inventory import NodeInventory, SwitchInventory
from raild.model.job import Job
from raild.model.subnet import Survey
from raild.store.migrations import upgraded, version_of
from raild.store.schema import Codec
from raild.topology.memory import Cable, KnownTopology

_KINDS: dict[str, Codec[Any]] = {
    "switch": Codec(SwitchInventory),
    "node": Codec(NodeInventory),
    "subnet": Codec(Survey),
    "order": Codec(tuple[str, ...]),
    "cables": Codec(tuple[Cable, ...]),
    "units": Codec(dict[str, str]),
    "finding": Codec(Finding),
    "jobs": Codec(tuple[Job, ...]),
    "drained": Codec(frozenset[str]),
    "accepted": Codec(tuple[str, ...]),
}

# Records are found by their kind and their key.
Records = dict[tuple[str, str], Any]

SCHEMA = ("CREATE TABLE records (kind TEXT, key TEXT, body TEXT, PRIMARY KEY (kind, key))",)
# In these kinds a field repeats the key.
_KEY_FIELDS = {"switch": "name", "node": "name", "subnet": "name", "finding": "id"}


def read(database: sqlite3.Connection) -> Records:
    version, rows = version_of(database), database.execute("SELECT kind, key, body FROM records")
    return {(kind, key): _KINDS[kind].load(upgraded(version, kind, body)) for kind, key, body in rows}


def recognise(values: Iterable[object]) -> tuple[tuple[str, str], Any] | None:
    """Return the record, if any, in a row whose columns may be damaged, missing or in any order."""
    texts = [value for value in values if isinstance(value, str)]
    for kind, body in itertools.permutations(texts, 2):
        if kind in _KINDS:
            with suppress(ValueError):
                record = _KINDS[kind].load(upgraded(1, kind, body))
                key = next((text for text in texts if text is not kind and text is not body), "")
                return (kind, getattr(record, _KEY_FIELDS[kind]) if kind in _KEY_FIELDS else key), record
    return None


def write(database: sqlite3.Connection, changed: Records, gone: Iterable[tuple[str, str]]) -> None:
    database.executemany("DELETE FROM records WHERE kind = ? AND key = ?", gone)
    database.executemany(
        "INSERT OR REPLACE INTO records VALUES (?, ?, ?)",
        ((*key, _dump(key[0], value)) for key, value in changed.items()),
    )


def _dump(kind: str, value: Any) -> str:
    return _KINDS[kind].dump_long(value) if isinstance(value, tuple) else _KINDS[kind].dump(value)


def split(saved: Saved) -> Records:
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
        **{("accepted", id): parts for id, parts in saved.accepted.items()},
    }


def join(records: Records) -> Saved:
    def of(*kinds: str) -> dict[str, Any]:
        return {key: value for (kind, key), value in records.items() if kind in kinds}

    inventories = {name: interned(found) for name, found in of("switch", "node").items()}
    memory = KnownTopology(
        {name: inventories[name] for name in records.get(("order", ""), ()) if name in inventories} | inventories,
        records.get(("cables", ""), ()),
        records.get(("units", ""), {}),
        of("subnet"),
    )
    return Saved(memory, tuple(of("finding").values()), of("jobs"), of("drained"), of("accepted"))
