"""From what an operator types to hardware."""

import difflib

from raild.formats import hostlist
from raild.model.errors import FormatError, NotFound
from raild.model.fabric import Fabric, Link
from raild.model.maintenance import Hardware
from raild.model.names import names_port


def find_hardware(fabric: Fabric, text: str) -> Hardware:
    """NODE, SWITCH, NODE:HCA or SWITCH:PORT, or a host list of them."""
    names = fabric.device_names
    try:
        # An InfiniBand switch's name may hold any character.
        entries = (
            [text]
            if names.find(text) or (names.find(text.rpartition(":")[0]) and "[" not in text)
            else hostlist.expand(text)
        )
    except FormatError as error:
        raise NotFound(f"{text}: {error}") from None
    devices, ports = [], []
    for entry in entries:
        head, _, part = entry.rpartition(":")
        if part and (device := names.find(head)):
            ports.append((device, _port(fabric, device, part)))
        elif device := names.find(entry):
            devices.append(device)
        else:
            close = difflib.get_close_matches(head or entry, [*fabric.nodes, *fabric.switches], 1)
            hint = f"did you mean {close[0]}?" if close else "give NODE, NODE:HCA, SWITCH or SWITCH:PORT"
            raise NotFound(f"raild does not know {head or entry}; {hint}")
    if not devices and not ports:
        raise NotFound("give NODE, NODE:HCA, SWITCH or SWITCH:PORT")
    return Hardware(tuple(devices), tuple(ports))


def _port(fabric: Fabric, device: str, spelling: str) -> str:
    if node := fabric.nodes.get(device):
        for nic in node.nics:
            if spelling.lower() in (name.lower() for name in (nic.hca, *(link.lower.nic_port for link in nic.links))):
                return nic.hca
        raise NotFound(f"{device} has {', '.join(nic.hca for nic in node.nics) or 'no known hca'}")
    for end in (end for link in fabric.links_of(device) for end in link.ends if end.device == device):
        if names_port(spelling, end.name):
            return end.name
    raise NotFound(f"no link of the compute fabric is cabled to {device}:{spelling}")


def links_at(fabric: Fabric, hardware: Hardware) -> list[Link]:
    devices = (*hardware.devices, *(device for device, _ in hardware.ports))
    links = (link for device in devices for link in fabric.links_of(device))
    return list(dict.fromkeys(link for link in links if any(map(hardware.has, link.ends))))
