"""The GPUs of a node and their NVLinks, from `nvidia-smi -q`, `nvidia-smi nvlink -s` and `nvidia-smi nvlink -e`."""

import functools
import re
from collections.abc import Iterator
from dataclasses import replace

from raild.formats.text import whole_number
from raild.model.names import printable
from raild.model.nvlink import Gpu, Registration

MAX_GPUS, MAX_LINKS = 64, 256

LOST_GPU = re.compile(r"Unable to determine the device handle|GPU is lost", re.IGNORECASE)
_HEADING = re.compile(r"GPU (\d{1,3}): (.{1,80}?) \(UUID: (\S{1,80})\)")
_LINK = re.compile(r"Link (\d{1,3}): (.*)")
# A link that sleeps to save power is in order.
_LIVE = re.compile(r"[\d.]*[1-9][\d.]* GB/s|<?sleep>?", re.IGNORECASE)
_DEAD = re.compile(r"<?inactive>?|0(\.0+)? GB/s", re.IGNORECASE)
_NO_LINKS = re.compile(r"all links are inactive|not (have or )?support\w* nvlink", re.IGNORECASE)
_DEVICE = re.compile(r"^GPU ([0-9A-Fa-f]{4,8}):([0-9A-Fa-f:.]{7})[ \t]*$", re.MULTILINE)
# Hopper's names come before Blackwell's. Its raw errors and FEC counts rise on a sound link, and are left out.
_ERRORS = {
    "Replay Errors": "replay",
    "Recovery Errors": "recovery",
    "CRC Errors": "crc",
    "Total link recovery events": "recovery",
    "Link recovery failed events": "recovery_failed",
    "Rx Errors": "receive",
    "Symbol Errors": "symbol",
    "Local link integrity Errors": "integrity",
}
# This is where a V100's counters stop.
_PEGGED = 2**16 - 1


def parse(query: str, status: str, errors: str) -> tuple[Gpu, ...]:
    """Return the GPUs that `status` lists. The three are joined by UUID."""
    described = {fields.get("GPU UUID"): (address, fields) for address, fields in _devices(query)}
    counted = {heading[3]: _errors(lines) for heading, lines in _blocks(errors)}
    gpus = {}
    for heading, lines in _blocks(status):
        gpu = Gpu(int(heading[1]), printable(heading[2]), errors=counted.get(heading[3], {}))
        gpu = _with_links(gpu, lines)
        gpus[gpu.index] = _described(gpu, *described[heading[3]]) if heading[3] in described else gpu
    return tuple(gpus.values())[:MAX_GPUS]


def _blocks(text: str) -> list[tuple[re.Match[str], list[str]]]:
    blocks: list[tuple[re.Match[str], list[str]]] = []
    for line in filter(None, (line.strip()[:200] for line in text.splitlines())):
        if heading := _HEADING.fullmatch(line):
            blocks.append((heading, []))
        # A GPU that cannot be reached has a complaint in place of its heading.
        elif blocks and not line.startswith(("MIG ", "Unable to determine the device handle")):
            blocks[-1][1].append(line)
    return blocks


def _with_links(gpu: Gpu, lines: list[str]) -> Gpu:
    """A line that is not understood might be about a link that is up, so it leaves the count unknown."""
    links = [_LINK.fullmatch(line) for line in lines if not _NO_LINKS.search(line)]
    states = {int(link[1]): link[2] for link in links if link}
    live = [number for number, state in states.items() if _LIVE.fullmatch(state)]
    dead = [number for number, state in states.items() if _DEAD.fullmatch(state)]
    return replace(gpu, live=len(live), inactive=tuple(dead)) if len(live + dead) == len(links) <= MAX_LINKS else gpu


def _errors(lines: list[str]) -> dict[str, dict[int, int]]:
    counts: dict[str, dict[int, int]] = {}
    unknown = set()
    for link in filter(None, map(_LINK.fullmatch, lines)):
        name, _, text = link[2].rpartition(":")
        if kind := _ERRORS.get(name):
            if (value := whole_number(text)) == _PEGGED:
                unknown.add(kind)
            elif value is not None:
                counts.setdefault(kind, {})[int(link[1])] = value
    return {kind: _shared(tuple(links.items())) for kind, links in counts.items() if kind not in unknown}


@functools.lru_cache(maxsize=1 << 8)
def _shared(counts: tuple[tuple[int, int], ...]) -> dict[int, int]:
    """Most GPUs have no errors on any link, so they keep one table between them."""
    return dict(counts)


def _devices(text: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield each GPU's address as sysfs spells it, and its fields; those of a section are named `section/field`."""
    _, *pieces = _DEVICE.split(text.replace("\r", ""))
    for domain, rest, body in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        fields, section = dict[str, str](), ""
        for line in body.splitlines():
            name, _, value = (part.strip() for part in line.partition(":"))
            if line.startswith(" " * 5):
                fields.setdefault(f"{section}/{name}", value)
            elif name:
                section, fields[name] = name, value
        yield f"{int(domain, 16):04x}:{rest.lower()}", fields


def _described(gpu: Gpu, address: str, fields: dict[str, str]) -> Gpu:
    state, cluster = fields.get("Fabric/State"), fields.get("Fabric/ClusterUUID", "").lower()
    clique, domain = whole_number(fields.get("Fabric/CliqueId")), None
    if state in ("In Progress", "Not Started"):
        registration = Registration.PENDING
    elif state != "Completed":
        registration = Registration.NONE
    elif fields.get("Fabric/Status") != "Success":
        registration = Registration.FAILED
    else:
        registration = Registration.DONE
        # Every server whose NVLink is its own has the UUID of zeros.
        if re.fullmatch(r"[0-9a-f-]{36}", cluster) and cluster.strip("0-") and clique is not None:
            domain = f"{cluster}.{clique}"
    mig = fields.get("MIG Mode/Current") == "Enabled"
    return replace(gpu, address=address, mig=mig, registration=registration, domain=domain)
