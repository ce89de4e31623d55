"""A node's NICs and GPUs, from its exporters' series.

rdma_exporter gives each RDMA device's interface and PCI address. node_exporter lists RDMA devices and interfaces but
joins neither to the other, so with it alone a NIC goes by the one name that the switches know: its interface on
Ethernet, and its RDMA device on InfiniBand.
"""

import re
from collections.abc import Mapping
from dataclasses import replace

from raild.formats.hosts.exposition import Sample
from raild.formats.hosts.pci_path import PciDevice, pci_distance
from raild.model.grouping import grouped
from raild.model.inventory import Hca, NicPort, NodeInventory
from raild.model.names import mac_address, natural
from raild.sources.exporters.series import NETWORK_INFO, PCI_INFO, PORT_INFO, SPEED, Scrape, port_folder
from raild.sources.node.discovery import GPU_VENDORS
from raild.sources.node.report import PCI_ADDRESS

# These PCI classes are display controllers and accelerators.
GPU_CLASSES = ("0x03", "0x12")
_MAX_PCI_DEPTH = 16


def _address(text: str) -> str:
    """dcgm-exporter writes a PCI address in capitals, and its domain with eight digits."""
    text = re.sub(r"^0{4}(?=[0-9a-f]{4}:)", "", text.lower())
    return text if PCI_ADDRESS.fullmatch(text) else ""


def _location(sample: Sample, prefix: str = "") -> str:
    return _address("{}:{}:{}.{}".format(*(sample.label(prefix + p) for p in ("segment", "bus", "device", "function"))))


class Discovery:
    def __init__(self, scrape: Scrape, interfaces: Mapping[str, str], before: NodeInventory | None) -> None:
        """`interfaces` has those that the configuration gives, by RDMA device."""
        self._scrape, self._configured = scrape, interfaces
        self._before = before.hcas if before and before.exported else ()
        infos = scrape.by(NETWORK_INFO)
        self._macs = {name: mac for name, info in infos.items() if (mac := mac_address(info.label("address")))}
        self._up = {name for name, info in infos.items() if info.label("operstate") == "up"}
        self._speeds = {name: int(s.value) * 8 for name, s in scrape.by(SPEED).items()}
        self._buses = {name: _address(s.label("bus_info")) for name, s in scrape.by("node_ethtool_info").items()}
        self._bonds = scrape.by("node_bonding_slaves", "master").keys()
        # A VLAN or a veth is linked to another interface.
        own, linked = scrape.by("node_network_iface_id"), scrape.by("node_network_iface_link")
        stacked = {name for name in own.keys() & linked.keys() if own[name].value != linked[name].value}
        virtual = {name for name, bus in self._buses.items() if not bus}
        self._physical = sorted(self._macs.keys() - stacked - virtual - self._bonds, key=natural)

    def inventory(self, node: str) -> NodeInventory:
        hcas = self._by_interface() if self._known_by_interface() else self._by_device()
        gpus = self._gpus()
        parents = {_location(s): _location(s, "parent_") for s in self._scrape.of(PCI_INFO)}
        numa = {_location(s): str(s.value) for s in self._scrape.of("node_pcidevice_numa_node")}

        def place(address: str) -> PciDevice:
            path = [address]
            while len(path) < _MAX_PCI_DEPTH and (parent := parents.get(path[-1])):
                path.append(parent)
            # The host bridge is no device, but has the bus of those right below it.
            return PciDevice((path[-1].rpartition(":")[0], *reversed(path)), numa.get(address, ""))

        if gpus and parents.keys() >= set(gpus):
            hcas = [
                replace(hca, gpu_distances=tuple(pci_distance(place(gpu), place(hca.pci)) for gpu in gpus))
                if hca.pci in parents
                else hca
                for hca in hcas
            ]
        name = next((sample.label("nodename") for sample in self._scrape.of("node_uname_info")), "")
        # No GPU in sight proves nothing, since a site may keep only some of the series.
        return NodeInventory(node, tuple(hcas), name, gpus=gpus or None, gpu_addresses=gpus, exported=True)

    def _gpus(self) -> tuple[str, ...]:
        listed = (s for name, own in self._scrape.series.items() if name.startswith("DCGM_") for s in own)
        managed = {_address(sample.label("pci_bus_id")) for sample in listed} - {""}
        on_bus = {
            _location(sample)
            for sample in self._scrape.of(PCI_INFO)
            if sample.label("vendor_id") in GPU_VENDORS and sample.label("class_id").startswith(GPU_CLASSES)
        }
        # dcgm-exporter leaves out a GPU that has failed, which would renumber the rest. Other functions are virtual.
        return tuple(sorted(managed | {address for address in on_bus if address.endswith(".0")}))

    def _rates(self) -> list[int]:
        links = (self._scrape.link(port_folder(port), None) for port in self._scrape.ports)
        return [speed_bps or 0 for up, speed_bps in links if up]

    def _as_fast_as_rdma(self) -> list[str]:
        """The RDMA port of a bond may have the rate of both its members."""
        rates = set(self._rates()) - {0}
        speeds = ((name, self._speeds.get(name, 0)) for name in self._physical if name in self._up)
        return [name for name, speed in speeds if speed in rates or (2 * speed in rates and self._bond_of(name))]

    def _known_by_interface(self) -> bool:
        """node_exporter gives no link layer. On Ethernet, most RDMA ports have an interface of their own speed."""
        if self._scrape.of(PORT_INFO) or self._configured:
            return False
        active = len(self._rates())
        # While most links are down, as in a boot, the few that are up say too little.
        if 2 * active <= sum(any(port.seen_up for port in hca.ports) for hca in self._before) > 0:
            return all(hca.name == hca.ports[0].name for hca in self._before)
        return 2 * len(self._as_fast_as_rdma()) > active

    def _by_interface(self) -> list[Hca]:
        """One that is down has no speed to tell it by, so it counts if it ever did."""
        known = {hca.name for hca in self._before} & self._macs.keys()
        return [
            Hca(name, (self._wire(name),), self._buses.get(name, ""), link_layer="Ethernet")
            for name in sorted({*self._as_fast_as_rdma(), *known}, key=natural)
        ]

    def _wire(self, interface: str) -> NicPort:
        up = interface in self._up
        return NicPort(interface, self._macs.get(interface, ""), self._speeds.get(interface) if up else None, up)

    def _bond_of(self, interface: str) -> str:
        """A bond's members take its MAC address."""
        return next((bond for bond in self._bonds if self._macs.get(bond) == self._macs[interface]), "")

    def _by_device(self) -> list[Hca]:
        devices = grouped((port.label("device"), port) for port in self._scrape.ports if port.label("port").isdecimal())
        hcas = []
        for name, ports in sorted(devices.items(), key=lambda device: natural(device[0])):
            # A virtual function adds to its parent, and a device for subnet management is no NIC.
            if not name or ports[0].label("pf_device") in devices or re.fullmatch(r"smi\d+", name):
                continue
            wires = tuple(w for port in sorted(ports, key=lambda p: int(p.label("port"))) for w in self._wires(port))
            pci = _address(ports[0].label("pci_addr")) or self._buses.get(wires[0].name, "")
            layer = ports[0].label("link_layer") or ("" if wires[0].name.isdigit() else "Ethernet")
            hcas.append(Hca(name, tuple(dict.fromkeys(wires)), pci, link_layer=layer))
        return hcas

    def _wires(self, port: Sample) -> list[NicPort]:
        interface = interface_of(port, self._configured)
        if members := [
            name for name in self._physical if interface in self._bonds and self._bond_of(name) == interface
        ]:
            return list(map(self._wire, members))
        up, speed_bps = self._scrape.link(port_folder(port), None)
        return [NicPort(interface or port.label("port"), self._macs.get(interface, ""), speed_bps, bool(up))]


def interface_of(port: Sample, configured: Mapping[str, str]) -> str:
    """An InfiniBand wire goes by its port's number, even where it has an interface for IP."""
    if port.label("link_layer") == "InfiniBand":
        return ""
    return port.label("netdev") or (configured.get(port.label("device"), "") if port.label("port") == "1" else "")
