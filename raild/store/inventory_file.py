"""The last good list of each inventory, with which raild can start while that inventory is down."""

import logging
import os
from pathlib import Path

from pydantic import BaseModel, ValidationError

from raild.formats.inventories import Entry
from raild.model.errors import RaildError

log = logging.getLogger("raild")

NAME = "inventories.json"


class StoredInventories(BaseModel):
    # Under each inventory's key, each device has its name, its host, and the file or partition that listed it.
    devices: dict[str, list[Entry]] = {}
    # These devices are in no list and stay on the map, under `switches` or `nodes`.
    spared: dict[str, str] = {}


def load(folder: Path) -> StoredInventories:
    try:
        return StoredInventories.model_validate_json((folder / NAME).read_bytes())
    except FileNotFoundError:
        pass
    except (OSError, ValidationError) as error:
        reason = getattr(error, "strerror", "it is damaged")
        log.error("cannot read %s: %s; the inventories' next answers replace it", folder / NAME, reason)
    return StoredInventories()


def save(folder: Path, stored: StoredInventories) -> None:
    write(folder / NAME, stored.model_dump_json())


def write(path: Path, text: str) -> None:
    """A crash leaves the old file or the new one, and never a part of either."""
    draft = path.with_name(f"{path.name}.new")
    try:
        with draft.open("wb") as file:
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise RaildError(f"cannot write {path}: {error.strerror}") from None
