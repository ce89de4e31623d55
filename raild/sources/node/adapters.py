"""Which of a node's RDMA devices are NICs, and which wires each has, from the script's `discover` report."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from raild.model.names import natural
from raild.sources.node.report import PCI_ADDRESS, Report

_REPRESENTOR = re.compile(r"(c\d+)?pf\d+((vf|sf|hpf)\d*)?")
_SMI = re.compile(r"smi\d+")
_UPLINK = re.compile(r"p\d+(s\d+)?")
_IBDEV = re.compile(r"bus/pci/devices/([^/]+)/infiniband_verbs/[^/]+/ibdev")
_NET = re.compile(rf"bus/pci/devices/({PCI_ADDRESS.pattern})/net/([^/]+)")
# This is what the script accepts as an argument.
_SAFE_NAME = re.compile(r"(?!-|.*\.\.)[A-Za-z0-9_.:@+-]+")
# An InfiniBand card for compute has one or two functions. The bridge to a B200's NVLink switches has four.
_MOST_COMPUTE_FUNCTIONS = 2
_OF_WORKING_FUNCTION = ("driver", "infiniband")


class Wire(NamedTuple):
    name: str
    # This is its RDMA port's folder. A bond's member and an uplink have none: only an interface speaks for them.
    port: str | None
    interface: str | None
    # This is the PCI function of its interface, if that is not the hca's own, as for a bond's second member.
    pci: str = ""


@dataclass(frozen=True)
class Device:
    """What a sweep reads for one hca."""

    name: str
    pci: str
    wires: tuple[Wire, ...]
    # The RDMA devices and ports whose counters add to it: its own, then those of its virtual functions.
    ports: tuple[tuple[str, str], ...] = ()
    bond: str = ""
    # This is whether it, or its interface, was in another network namespace.
    away: bool = False
    # This is what sysfs showed while it was here, and whose absence therefore means something: these entries of its PCI
    # function's folder, and these interfaces.
    entries: tuple[str, ...] = _OF_WORKING_FUNCTION
    listed: frozenset[str | None] = frozenset()

    @cached_property
    def functions(self) -> list[str]:
        return list(dict.fromkeys(function for function, _ in self.ports))


def folder(hca: str) -> str:
    return f"class/infiniband/{hca}"


def pci_folder(address: str) -> str:
    return f"bus/pci/devices/{address}"


def _slot(address: str) -> str:
    return address.rpartition(".")[0]


class Adapters:
    def __init__(self, report: Report, before: Sequence[Device], management: Collection[str]) -> None:
        """`before` is what earlier discoveries found, and `management` has the PCI addresses to leave out."""
        self._report, self._files = report, report.files
        self._before = {device.pci or device.name: device for device in before if device.pci not in management}
        self.names = sorted(report.children("class/infiniband"), key=natural)
        self._pci = {name: self._address(name) for name in self.names if _SAFE_NAME.fullmatch(name)}
        # Each PCI address has the RDMA devices that programs can open. This list shows in every namespace.
        self._usable: defaultdict[str, list[str]] = defaultdict(list)
        for path, name in self._files.items():
            if (match := _IBDEV.fullmatch(path)) and _SAFE_NAME.fullmatch(name) and PCI_ADDRESS.fullmatch(match[1]):
                self._usable[match[1]].append(name)
        self._functions = {match[2]: match[1] for match in map(_NET.fullmatch, self._files) if match}
        names = [name for name, pci in self._pci.items() if pci not in management and not self._is_smi(name)]
        parents = self._parents(names)
        self._own = {name: self._interfaces(name) for name in names if parents[name] == name}
        self.devices = [self._device(name, [vf for vf in names if parents[vf] == name != vf]) for name in self._own]
        seen = {self._pci[name] for name in names}
        self.devices += [
            self._away(pci, found[0])
            for pci, found in self._usable.items()
            if pci not in seen and pci not in management and found[0] not in self.names
        ]
        # Those that have left are still swept, unless new ones have taken their place.
        here = {device.pci or device.name for device in self.devices}
        left = [device for key, device in self._before.items() if key not in here and device.name not in self.names]
        self.departed = left if here <= self._before.keys() else []

    def crowded_cards(self) -> list[dict[str, str]]:
        """Return the hcas and addresses of each InfiniBand card with so many functions that it may be no NIC."""
        cards: defaultdict[tuple[str, str], dict[str, str]] = defaultdict(dict)
        for name in self._own:
            if self._pci[name] and self._files.get(f"{folder(name)}/ports/1/link_layer") == "InfiniBand":
                # A virtual machine may put unrelated NICs in one slot, but each has its own system GUID.
                guid = self._files.get(f"{folder(name)}/sys_image_guid", "")
                cards[_slot(self._pci[name]), guid][name] = self._pci[name]
        return [card for card in cards.values() if len(card) > _MOST_COMPUTE_FUNCTIONS]

    def _address(self, hca: str, link: str = "") -> str:
        return "".join(self._report.pci_path(f"{folder(hca)}/device{link}")[-1:])

    def _numbers(self, hca: str) -> list[str]:
        numbers = self._report.children(f"{folder(hca)}/ports")
        return sorted((number for number in numbers if re.fullmatch(r"[0-9]{1,5}", number)), key=int)

    def _is_smi(self, hca: str) -> bool:
        """A sub-device for subnet management shares its parent's PCI function, and no program can open it.

        Where neither its name nor that gives it away, it is told from its parent by having a port for each plane.
        """
        pci = self._pci[hca]
        if _SMI.fullmatch(hca):
            return True
        if pci in self._usable:
            return hca not in self._usable[pci]
        sharing = [name for name, address in self._pci.items() if pci and address == pci and not _SMI.fullmatch(name)]
        return hca != min(sharing, key=lambda name: len(self._numbers(name)), default=hca)

    def _parents(self, names: list[str]) -> dict[str, str]:
        """A virtual function whose parent is out of sight, as in a virtual machine, is an hca of its own."""
        owners = {name: self._address(name, "/physfn") for name in names}
        physical = {self._pci[name]: name for name in names if self._pci[name] and not owners[name]}
        # Where one hca stands for all the functions of a card, it is on the first of them.
        by_slot = {_slot(pci): name for pci, name in sorted(physical.items(), reverse=True)}
        return {name: physical.get(owner) or by_slot.get(_slot(owner), name) for name, owner in owners.items()}

    def _label(self, interface: str | None) -> str:
        return self._files.get(f"class/net/{interface}/phys_port_name", "")

    def _interface_is_away(self, hca: str) -> bool:
        """A function has a `net` folder for as long as it has an interface in any namespace."""
        base = folder(hca)
        empty = f"{base}/device/net" in self._files and not self._report.children(f"{base}/device/net")
        return empty and self._files.get(f"{base}/ports/1/link_layer") != "InfiniBand"

    def _interfaces(self, hca: str) -> dict[str, str | None]:
        """Return the network interface of each RDMA port that is no representor, by port number."""
        base, numbers = folder(hca), self._numbers(hca)
        listed = {
            self._files.get(f"class/net/{name}/dev_port", "0"): name
            for name in sorted(self._report.children(f"{base}/device/net"), key=len, reverse=True)
            if not _REPRESENTOR.fullmatch(self._label(name))
        }
        # Interfaces count off the ports only where these are few, or each has one.
        listed = listed if not self._has_many_ports(hca) or len(listed) == len(numbers) else {}
        found: dict[str, str | None] = {}
        for number in numbers:
            port = f"{base}/ports/{number}"
            name = listed.get(str(int(number) - 1)) or self._files.get(f"{port}/gid_attrs/ndevs/0")
            name = name or self._files.get(f"{base}/parent")
            # An IPoIB interface is not the wire: it can be down while RDMA flows.
            usable = name and _SAFE_NAME.fullmatch(name) and self._files.get(f"{port}/link_layer") != "InfiniBand"
            # In another namespace it has that one's name for it, which may also be that of an interface here.
            usable = usable and not self._interface_is_away(hca)
            if not _REPRESENTOR.fullmatch(self._label(name)):
                found[number] = name if usable and name not in found.values() else None
        return found

    def _has_many_ports(self, hca: str) -> bool:
        return any(int(number) > 2 for number in self._numbers(hca))

    def _uplinks(self, hca: str) -> list[str]:
        """Return the physical ports of its own function, and of those of its card that have no RDMA device."""
        names, own = self._report.children(f"{folder(hca)}/device/net"), self._pci[hca]
        for pci in self._report.children("bus/pci/devices") if own else ():
            if _slot(pci) == _slot(own) and pci not in self._pci.values() and pci not in self._usable:
                names += self._report.children(f"{pci_folder(pci)}/net")
        return [name for name in names if _UPLINK.fullmatch(self._label(name)) and _SAFE_NAME.fullmatch(name)]

    def _wires(self, hca: str) -> list[Wire]:
        base, own = folder(hca), self._own[hca]
        wires = [Wire(name or number, f"{base}/ports/{number}", name) for number, name in own.items()]
        if not self._has_many_ports(hca):
            return wires
        named, uplinks = [wire for wire in wires if wire.interface], self._uplinks(hca)
        # In switchdev mode sysfs does not say which port is which, and representors are up too. The uplinks'
        # interfaces are the wires then, as with the four planes of a ConnectX-8.
        if len(uplinks) > len(named):
            return [Wire(name, None, name) for name in sorted(uplinks, key=natural)]
        if uplinks or "17" in own:
            return named or wires[:1]
        if not named:
            return wires
        before = self._before.get(self._pci[hca] or hca)
        known = {wire.port: wire for wire in before.wires} if before else {}
        wires = [wire if wire.interface else known.get(wire.port, wire) for wire in wires]
        return [wire for wire in wires if wire.interface or wire.port in known or self._report.link(wire.port, None)[0]]

    def _bond(self, hca: str, wires: list[Wire]) -> tuple[str, list[Wire]]:
        """Return the bond that it is in, if any, and its wires in view of that."""
        others = {name for other, ports in self._own.items() if other != hca for name in ports.values()}
        for bond in self._report.children("class/net"):
            members = self._files.get(f"class/net/{bond}/bonding/slaves", "").split()
            if members and {bond, *members} & {wire.interface for wire in wires}:
                # Without RoCE LAG each member of a bond keeps its own hca.
                members = [name for name in members if name not in others and _SAFE_NAME.fullmatch(name)]
                if len(wires) == 1 < len(members):
                    return bond, [Wire(name, None, name) for name in sorted(members, key=natural)]
                return (bond if len(wires) == 1 or not wires[0].port else ""), wires
        return "", wires

    def _device(self, hca: str, virtual_functions: list[str]) -> Device:
        pci, away = self._pci[hca], self._interface_is_away(hca)
        bond, wires = self._bond(hca, self._wires(hca))
        wires = [
            w._replace(pci=own) if (own := self._functions.get(w.interface or "", pci)) != pci else w for w in wires
        ]
        if away and (before := self._before.get(pci or hca)) and before.name == hca:
            wires = list(before.wires)
        # Every port of a switchdev device gives the traffic of the same function, so one alone is counted.
        ports = [(hca, wire.port.rpartition("/")[2]) for wire in wires if wire.port] or [(hca, "1")]
        ports += [(name, number) for name in virtual_functions for number in self._numbers(name)]
        return Device(
            name=hca,
            pci=pci,
            wires=tuple(wires),
            ports=tuple(ports),
            bond=bond,
            away=away,
            entries=tuple(name for name in _OF_WORKING_FUNCTION if f"{folder(hca)}/device/{name}" in self._files),
            listed=frozenset(w.interface for w in wires if f"class/net/{w.interface}/operstate" in self._files),
        )

    def _away(self, pci: str, name: str) -> Device:
        before = self._before.get(pci)
        if before and before.name not in self.names:
            return replace(before, away=True)
        return Device(name, pci, (Wire("1", None, None),), away=True)
