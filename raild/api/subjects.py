"""This module finds the hardware that a name stands for: on the map, or else in the history."""

import asyncio
import math
from collections.abc import Iterator

from raild.api import locate
from raild.api.state import AppState
from raild.engine.report import Report
from raild.model.errors import FormatError, NotFound
from raild.model.fabric import ends_of
from raild.model.history import KINDS, Entry, Episode, Run, Sieve
from raild.model.maintenance import Window
from raild.model.names import HostNames, names_port
from raild.topology.lookup import names_wire, split_name
from raild.triage.hardware import Part, Subject, Wire, parts_of


async def find(state: AppState, name: str) -> Subject:
    """The name has any form that `raild locate` takes. One that raild has never known is an error."""
    if not (name := name.strip()):
        raise FormatError("name is empty; give a node, NIC, switch or port, or leave it out")
    try:
        return await asyncio.to_thread(_on_map, state.report, name)
    except NotFound:
        if subject := await _in_history(state, name):
            return subject
        raise


def _on_map(report: Report, name: str) -> Subject:
    fabric, name = report.snapshot.fabric, locate.without_tcp_port(name)
    device, part = split_name(fabric, name)
    if not device and ":" not in name:
        # A device that has never answered is a target, but may be missing from the map.
        device = HostNames((t.name, t.name) for t in report.snapshot.targets_of("node", "switch")).find(name)
    if device and not part:
        return Subject(device, fabric, frozenset([Part(device)]))
    rows = locate.by_name(report, name)
    if device and device in fabric.switches:
        ends = ends_of(fabric.links_of(device))
        parts = {Part.at(end) for end in ends if end.device == device and names_port(part, end.name)}
    else:
        nics = [fabric.nics[row["node"] or "", row["hca"] or ""] for row in rows]
        parts = {Part(nic.node, nic.hca) for nic in nics if not device or nic.hca.lower() == part.lower()}
        parts = parts or {Part.at(x.lower) for nic in nics for x in nic.links if names_wire(part, nic, x)}
    wires = frozenset(Wire(row["node"], row["switch"], row["rail"]) for row in rows if row["node"])
    return Subject(min(parts).label if len(parts) == 1 else name, fabric, frozenset(parts), wires)


async def _in_history(state: AppState, name: str) -> Subject | None:
    """Only names are kept, so hardware that has left the map is not found by an address."""
    sieve = Sieve([name.partition(":")[0].partition(".")[0]], lambda entry: any(_named(name, entry)))
    entries: list[Entry] = []
    for kind in (Episode, Window, Run):
        if state.archive and not (kind is Run and entries):
            entries += await state.archive.between(KINDS[kind], 0, math.inf, sieve=sieve)
    parts = frozenset(part for entry in entries for part in _named(name, entry))
    if len({part.device for part in parts}) != 1:
        return None
    subject = Subject(min(parts).label, state.report.snapshot.fabric, parts)
    cables = (cable for entry in entries if isinstance(entry, Episode) and min(parts).port for cable in entry.cables)
    wires = frozenset(
        Wire(cable.lower.device, cable.upper.device, cable.rail)
        for cable in cables
        if cable.lower.nic_port and cable.upper and any(subject.has(Part.at(end)) for end in (cable.lower, cable.upper))
    )
    return Subject(subject.name, subject.fabric, parts, wires)


def _named(name: str, entry: Entry) -> Iterator[Part]:
    """Yield the hardware in a record that goes by this name."""
    known = {*parts_of(entry), *map(Part, entry.finding.impact.nodes if isinstance(entry, Episode) else ())}
    devices = HostNames((part.device, part.device) for part in known)
    for at in (at for at, character in enumerate(f"{name}:") if character == ":"):
        head, rest = name[:at], name[at + 1 :]
        # The lookup drops a domain, and with it any port that follows.
        if not (device := devices.find(head)) or head.count(":") > device.count(":"):
            continue
        for part in (part for part in known if part.device == device):
            if not rest:
                yield Part(device)
            elif part.port and names_port(rest, part.port):
                yield Part(device, part.port)
            elif rest.lower() == part.nic_port.lower():
                yield part
