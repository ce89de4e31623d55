"""The last good plan from NetBox, with which raild can start while NetBox is down."""

import logging
from dataclasses import dataclass
from pathlib import Path

from raild.model.inventory import Plan, PlannedCable, PlannedEnd
from raild.store import schema
from raild.store.inventory_file import write

log = logging.getLogger("raild")

NAME = "netbox.json"


@dataclass(frozen=True)
class StoredPlan:
    # This tells which NetBox was asked, and with which filters.
    question: str
    plan: Plan


_CODEC = schema.Codec[StoredPlan](
    StoredPlan,
    {
        **schema.FIELDS,
        StoredPlan: "question plan",
        Plan: "cables mounts notes",
        PlannedCable: "one other place mounts site_wide",
        PlannedEnd: "device port",
    },
)


def load(folder: Path) -> StoredPlan | None:
    try:
        return _CODEC.load((folder / NAME).read_bytes())
    except FileNotFoundError:
        pass
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", "it is damaged")
        log.error("cannot read %s: %s; NetBox's next answer replaces it", folder / NAME, reason)
    return None


def save(folder: Path, stored: StoredPlan) -> None:
    write(folder / NAME, _CODEC.dump(stored))
