"""These functions order and match names that devices spell in several ways."""

import functools
import re
from collections.abc import Collection, Iterable

_MAC = re.compile(r"[0-9a-f]{2}([:-][0-9a-f]{2}){5}|[0-9a-f]{4}(\.[0-9a-f]{4}){2}")
_PORT = re.compile(r"([a-z][a-z-]*?)\s*(\d.*)")
_MANAGEMENT = re.compile(r"(re\d:)?(mgmt|management|ma|em|me|fxp|vme|bme|oob|m-?gigabitethernet)[-\d/ .]*", re.I)
_LONG_PORT_PREFIXES = {
    "ethernet": "et",
    "eth": "et",
    "gigabitethernet": "gi",
    "tengigabitethernet": "te",
    "twentyfivegige": "twe",
    "fortygigabitethernet": "fo",
    "fortygige": "fo",
    "hundredgige": "hu",
    "hundredgigabitethernet": "hu",
    "fourhundredgige": "fh",
}


def natural_uncached(name: str) -> tuple[tuple[str | int, ...], str]:
    """Return a sort key that puts leaf2 before leaf10. Use this for job ids and sentences, which would fill a cache."""
    parts = re.split(r"([0-9]{1,18})", name)
    return tuple(int(part) if i % 2 else part for i, part in enumerate(parts)), name


natural = functools.lru_cache(maxsize=1 << 16)(natural_uncached)


def printable(text: str) -> str:
    """Replace the characters that steer a terminal or break an encoder."""
    return text if text.isprintable() else "".join(c if c.isprintable() else "\ufffd" for c in text)


def mac_address(text: str) -> str | None:
    """Return the colon form of a MAC address in any usual spelling, or None for other text and for all zeros."""
    text = text.strip().lower()
    if not _MAC.fullmatch(text):
        return None
    octets = bytes.fromhex(re.sub(r"[:.-]", "", text))
    return octets.hex(":") if any(octets) else None


@functools.lru_cache(maxsize=1 << 12)
def port_key(name: str) -> str:
    """Return one key for all spellings of a switch port: Et1/1, Eth1/1, Ethernet 1/1."""
    name = name.strip().lower()
    match = _PORT.fullmatch(name)
    return _LONG_PORT_PREFIXES.get(match[1], match[1]) + match[2] if match else name


def management_ports(names: Collection[str]) -> set[str]:
    """Pick them from all a switch's ports. eth0 manages a Linux switch, unless all its ports are named like that."""
    front_panel = any(not re.fullmatch(r"eth\d+", name) for name in names)
    return {name for name in names if _MANAGEMENT.fullmatch(name) or (front_panel and name in ("eth0", "eth1"))}


def port_number(name: str) -> str:
    """An InfiniBand port is a number, which people write as 7, 07, P7 or Port 7."""
    return re.sub(r"^(?:port|p)?\s*0*(?=\d+$)", "", name, flags=re.IGNORECASE)


def names_port(spelling: str, port: str) -> bool:
    """Say whether what someone typed is this port of a switch, on Ethernet or InfiniBand."""
    return port_key(port) in (port_key(spelling), port_number(spelling))


def short_name(host: str) -> str:
    return host if re.fullmatch(r"[\d.]+", host) else host.partition(".")[0]


class HostNames:
    """This finds a host by its short or its full name, in any letter case, unless that is ambiguous."""

    def __init__(self, known: Iterable[tuple[str, str]]) -> None:
        """Take pairs of a spelling and the name that it stands for."""
        self._exact: dict[str, set[str]] = {}
        self._shortened: dict[str, set[str]] = {}
        for spelling, name in known:
            if spelling := spelling.lower().rstrip("."):
                self._exact.setdefault(spelling, set()).add(name)
                self._shortened.setdefault(short_name(spelling), set()).add(name)

    def find(self, spelling: str) -> str | None:
        # Two full names in different domains are different hosts, so only one side is ever shortened.
        spelling = spelling.lower().rstrip(".")
        names = self._exact.get(spelling) or self._exact.get(short_name(spelling)) or self._shortened.get(spelling)
        return next(iter(names)) if names and len(names) == 1 else None
