"""These say where in which rack a device is mounted, and what of a rack has gone dark."""

from dataclasses import dataclass
from enum import StrEnum, auto


@dataclass(frozen=True)
class Mount:
    device: str
    rack: str
    # This is the lowest rack unit that the device takes, which may be a half.
    position: float | None = None


class Lost(StrEnum):
    """This says what of a rack is dark."""

    EVERYTHING = auto()
    NODES = auto()
    SWITCHES = auto()
    # It was dark, and some of it is back.
    SOME = auto()


@dataclass(frozen=True)
class DarkRack:
    rack: str
    lost: Lost
    devices: tuple[str, ...]
