"""What the node script prints, split into its parts."""

import functools
import itertools
import re
from collections.abc import Callable
from typing import TypeVar

from raild.formats.text import whole_number
from raild.model.errors import FormatError, SourceError
from raild.model.names import printable

FORMAT_VERSION = 2
# A copy of the script prints its usage when it is given a verb that is newer than itself.
USAGE = "raild-node: usage"
TOO_OLD = "the node's copy of raild-node.sh is too old; replace it with the one that `raild init` writes"

PCI_ADDRESS = re.compile(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")

_HOST_BRIDGE = re.compile(r"pci[0-9a-f]+:[0-9a-f]+")
_MARK = re.compile(r"\n@@ (\w+) (\d{1,12}(?:\.\d+)?) ?(\S*)$", re.MULTILINE)
_FAILURE = re.compile(r"^@! (.*)$", re.MULTILINE)
_BOOT = re.compile(r"\n/proc/sys/kernel/random/boot_id\t(.*)")
_STATE = re.compile(r"(?:\d: )?(ACTIVE|DOWN|INIT|ARMED)")
_RATE = re.compile(r"(\d{1,5}(?:\.\d+)?) Gb/sec")
_PLAIN = bytes(range(0x20, 0x7F))

_T = TypeVar("_T")


class Report:
    def __init__(self, text: str) -> None:
        # Anything before the first mark is the chatter of the login shell.
        text = f"\n{text}"
        marks = list(_MARK.finditer(text))
        if not marks or marks[-1][1] != "end":
            raise SourceError("the reply is cut short or garbled; check that the account can run /bin/sh")
        self.version = whole_number(marks[-1][3]) or 0
        if self.version > FORMAT_VERSION:
            raise SourceError(
                "the node's copy of raild-node.sh is from a newer raild; upgrade raild, or install its own"
            )
        self.uptime_seconds = float(marks[0][2])
        self._parts: dict[tuple[str, str], str] = {}
        self.part_seconds: dict[str, float] = {}
        self.gaps: list[str] = []
        for mark, following in itertools.pairwise(marks):
            self._parts[mark[1], mark[3]] = text[mark.end() : following.start()]
            spent = self.part_seconds.get(mark[1], 0) + float(following[2]) - float(mark[2])
            self.part_seconds[mark[1]] = round(spent, 2)

    @functools.cached_property
    def files(self) -> dict[str, str]:
        lines = [line.partition("\t") for line in self._parts.get(("sysfs", ""), "").split("\n")]
        files = {path: value.strip() for path, tab, value in lines if tab}
        if "".join([*files, *files.values()]).encode(errors="surrogatepass").translate(None, _PLAIN):
            return {printable(path): printable(value) for path, value in files.items()}
        return files

    @property
    def boot(self) -> str:
        found = _BOOT.search(self._parts.get(("sysfs", ""), ""))
        return printable(found[1].strip()) if found else ""

    @property
    def outdated(self) -> bool:
        """Say whether the node runs an older copy of the script as its forced command."""
        return self.version < FORMAT_VERSION

    def has(self, part: str, subject: str = "") -> bool:
        return (part, subject) in self._parts

    def texts(self, *parts: str) -> list[tuple[str, str, str]]:
        """Return the name, the subject and the text of each of these parts."""
        return [(part, subject, text) for (part, subject), text in self._parts.items() if part in parts]

    def parse(self, part: str, parser: Callable[[str], _T], subject: str = "") -> _T | None:
        """Return what a tool printed; None, with the reason kept in `gaps`, if that is of no use."""
        text = self._parts.get((part, subject))
        if text is None:
            return None
        try:
            if failure := "@!" in text and _FAILURE.search(text):
                raise FormatError(printable(failure[1]))
            return parser(text)
        except FormatError as error:
            if str(error) not in self.gaps:
                self.gaps.append(str(error))
            return None

    def output(self, part: str, subject: str = "") -> tuple[str, str]:
        """Return what a tool printed, even if it then failed; and how it failed, if it did."""
        text = self._parts.get((part, subject), "")
        failure = _FAILURE.search(text)
        return (text[: failure.start()], printable(failure[1])) if failure else (text, "")

    def children(self, directory: str) -> list[str]:
        return list(dict.fromkeys(re.findall(rf"\n{re.escape(directory)}/([^/\n]*)", self._paths)))

    @functools.cached_property
    def _paths(self) -> str:
        return "\n".join(["", *self.files])

    def pci_path(self, link: str) -> tuple[str, ...]:
        """Return the steps from the root of the PCI tree to where a link leads; none if that is no PCI function."""
        steps = self.files.get(link, "").split("/")
        start = next((i for i, step in enumerate(steps) if _HOST_BRIDGE.fullmatch(step)), 0)
        return tuple(steps[start:]) if PCI_ADDRESS.fullmatch(steps[-1]) else ()

    def link(self, port: str | None, interface: str | None) -> tuple[bool | None, int | None]:
        """Say whether a wire is up, and its speed in bits a second, from an RDMA port's folder and its interface."""
        # phys_state is of no use: mlx5 reads Disabled for any Ethernet link that is down, whoever took it down.
        # The states that carry traffic are 4: ACTIVE and 5: ACTIVE_DEFER.
        state = _STATE.match(self.files.get(f"{port}/state", ""))
        operstate = self.files.get(f"class/net/{interface}/operstate", "unknown")
        said = [state[1] == "ACTIVE"] if state else []
        said += [operstate == "up"] if operstate != "unknown" else []
        if not said or not all(said):
            # The rate of a link that is down is the driver's placeholder.
            return (False if said else None), None
        if rate := _RATE.match(self.files.get(f"{port}/rate", "")):
            return True, int(float(rate[1]) * 1e9) or None
        return True, (whole_number(self.files.get(f"class/net/{interface}/speed")) or 0) * 10**6 or None
