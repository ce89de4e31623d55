"""This turns NetBox's lists of devices and interfaces into a plan.

It reads interfaces and not cables, since NetBox itself traces each interface's path through patch panels, trunks and
breakouts. Power and console cables end on other kinds of port, and so never appear.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ValidationError

from raild.formats.wording import count, hosts
from raild.model.grouping import grouped
from raild.model.inventory import Plan, PlannedCable, PlannedEnd
from raild.model.names import management_ports, natural, printable
from raild.model.racks import Mount

_Text = Annotated[str, AfterValidator(lambda text: printable(text.strip()))]


class _Named(BaseModel):
    id: int
    name: _Text | None = None


class _Choice(BaseModel):
    value: _Text


class _Device(_Named):
    status: _Choice
    site: _Named | None = None
    location: _Named | None = None
    rack: _Named | None = None
    position: float | None = None


class _Port(BaseModel):
    id: int
    name: _Text
    device: _Named


class _Cable(BaseModel):
    id: int


class _Interface(_Port):
    enabled: bool = True
    mgmt_only: bool = False
    cable: _Cable | None = None
    connected_endpoints_type: str | None = None
    # These are of that type, which may be a circuit's end or a provider's network.
    connected_endpoints: list[dict[str, Any]] | None = None
    # The path is complete, and none of its cables is planned or being decommissioned.
    connected_endpoints_reachable: bool | None = None


DEVICE_FIELDS, INTERFACE_FIELDS = tuple(_Device.model_fields), tuple(_Interface.model_fields)
_M = TypeVar("_M", bound=BaseModel)


def _read(model: type[_M], items: Sequence[object], noun: str, notes: list[str]) -> list[_M]:
    found = []
    for item in items:
        try:
            found.append(model.model_validate(item))
        except ValidationError:
            continue
    if lost := len(items) - len(found):
        notes.append(f"{count(lost, noun)} could not be read")
    return found


def plan(devices: Sequence[object], interfaces: Sequence[object], statuses: Collection[str]) -> Plan:
    """Every device has its rack, but only those with one of these statuses are expected to be cabled."""
    notes: list[str] = []
    named = _by_name(_read(_Device, devices, "device", notes), statuses, notes)
    in_use = {device.id: device.name or "" for device in named if device.status.value in statuses}
    if named and not in_use:
        notes.append(f"no device has the status {' or '.join(statuses)}")
    cables = tuple(_cables(_read(_Interface, interfaces, "interface", notes), in_use, notes))
    return Plan(cables, tuple(_mounts(named)), tuple(notes))


def _by_name(devices: list[_Device], statuses: Collection[str], notes: list[str]) -> list[_Device]:
    """A name is unique only within a site and a tenant. A device that was replaced often keeps its own."""
    found, ambiguous = list[_Device](), list[str]()
    for name, alike in grouped((device.name.lower(), device) for device in devices if device.name).items():
        in_use = [device for device in alike if device.status.value in statuses] or alike
        found += in_use if len(in_use) == 1 else ()
        ambiguous += [name] if len(in_use) > 1 else ()
    if ambiguous:
        notes.append(f"several devices have each of these names, so they are left out: {hosts(ambiguous)}")
    return sorted(found, key=lambda device: natural(device.name or ""))


def _mounts(devices: list[_Device]) -> Iterator[Mount]:
    """Racks of one name are told apart by their site, else by their location too, and else by their id."""
    spellings = {}
    for device in devices:
        if rack := device.rack:
            site, location = (part.name if part else None for part in (device.site, device.location))
            forms = ([rack.name], [site, rack.name], [site, location, rack.name], [site, f"{rack.name}#{rack.id}"])
            spellings[rack.id] = ["/".join(filter(None, form)) for form in forms]
    uses = Counter(name for names in spellings.values() for name in set(names))
    for device in devices:
        if device.rack:
            names = spellings[device.rack.id]
            position = device.position if device.position is not None and math.isfinite(device.position) else None
            yield Mount(device.name or "", next((n for n in names if n and uses[n] == 1), names[-1]), position)


def _cables(interfaces: list[_Interface], devices: Mapping[int, str], notes: list[str]) -> Iterator[PlannedCable]:
    ports = {port.id: port for port in interfaces if _carries_traffic(port) and port.device.id in devices}
    peers = {id: [end.get("id") for end in port.connected_endpoints or ()] for id, port in ports.items()}
    done, tangled = set[frozenset[int]](), set[str]()

    def end(port: _Interface) -> PlannedEnd:
        # The device has a port of its own for each leg of a breakout, and NetBox does not say which is which.
        return PlannedEnd(devices[port.device.id], port.name if len(peers[port.id]) == 1 else "")

    for near in sorted(ports.values(), key=lambda port: (natural(devices[port.device.id]), natural(port.name))):
        for far in (ports[id] for id in peers[near.id] if isinstance(id, int) and id in ports):
            # The two ends were read at different times, and the cable may have been moved in between.
            if (pair := frozenset((near.id, far.id))) in done or near.id not in peers[far.id]:
                continue
            done.add(pair)
            one, other = end(near), end(far)
            if one.port or other.port:
                yield PlannedCable(one, other, f"NetBox cable {near.cable.id if near.cable else ''}", site_wide=True)
            else:
                tangled |= {one.device, other.device}
    if tangled:
        notes.append(f"cables with several ports at both ends need a profile, and are left out: {hosts(tangled)}")


def _carries_traffic(port: _Interface) -> bool:
    connected = port.connected_endpoints_reachable and port.connected_endpoints_type == "dcim.interface"
    return bool(connected) and port.enabled and not port.mgmt_only and not management_ports([port.name])
