"""A node's hcas, wires, bonds and GPUs, from the script's `discover` report."""

import ipaddress
import re
from collections.abc import Collection, Sequence

from raild.formats.hosts import gpu_matrix, lldpctl
from raild.formats.hosts.pci_path import PciDevice, pci_distance
from raild.model.grouping import grouped
from raild.model.inventory import Distance, Hca, NicPort, NodeInventory
from raild.model.names import mac_address, printable
from raild.sources.node import pcie
from raild.sources.node.adapters import Adapters, Device, folder, pci_folder
from raild.sources.node.report import PCI_ADDRESS, Report

# These are NVIDIA, AMD, and Intel Gaudi. The display controller of a BMC has the same PCI class.
_NVIDIA = "0x10de"
GPU_VENDORS = (_NVIDIA, "0x1002", "0x1da3")
_INFINIBAND_CLASS = "0x0207"
_GID = re.compile(rf"{folder('([^/]+)')}/ports/\d+/gids/\d+")


class Discovery:
    def __init__(self, report: Report, before: Sequence[Device] = (), management: Collection[str] = ()) -> None:
        self._report = report
        self._files = report.files
        self.adapters = Adapters(report, before, management)
        self.devices = self.adapters.devices
        gids = (_GID.fullmatch(path) for path in self._files if "/gids/" in path)
        self._gid_texts = grouped((gid[1], self._files[gid[0]]) for gid in gids if gid)

    @property
    def may_have_nvidia(self) -> bool:
        """This is true too where the PCI tree cannot be seen."""
        vendors = [value for path, value in self._files.items() if path.endswith("/vendor")]
        return _NVIDIA in vendors or not (vendors or "bus/pci/devices" in self._files)

    def inventory(self, node: str) -> NodeInventory:
        gpus, gpu_addresses, distances = self._affinity()
        neighbors = self._report.parse("lldp", lldpctl.parse) or {}
        addresses = self._report.parse("addresses", _addresses) or {}
        hcas = []
        for device in self.devices:
            base, bond, ports = folder(device.name), device.bond, []
            for wire in device.wires:
                up, speed_bps = self._report.link(wire.port, wire.interface)
                net = f"class/net/{wire.interface}"
                mac = self._files.get(f"{net}/bonding_slave/perm_hwaddr") or self._files.get(f"{net}/address", "")
                seen = neighbors.get(wire.name, ())
                # A NIC that a pod was given is taken to have its cable.
                ports.append(NicPort(wire.name, mac_address(mac) or "", speed_bps, bool(up) or device.away, seen))
            gids = [gid for function in device.functions for gid in self._gids(function)]
            own = [a for name in (bond, *(wire.name for wire in device.wires)) for a in addresses.get(name, ())]
            mapped = [str(gid.ipv4_mapped) for gid in gids if gid.ipv4_mapped]
            hcas.append(
                Hca(
                    name=device.name,
                    ports=tuple(ports),
                    pci=device.pci,
                    guid=self._files.get(f"{base}/node_guid", "").replace(":", ""),
                    link_layer=self._link_layer(device),
                    bond_mode=self._files.get(f"class/net/{bond}/bonding/mode", "").partition(" ")[0],
                    addresses=tuple(dict.fromkeys(own + mapped)),
                    # This is as in sysfs. Python's long form of an IPv4-mapped address differs between releases.
                    gids=tuple(dict.fromkeys(gid.packed.hex(":", 2) for gid in gids)),
                    gpu_distances=distances.get(device.name, ()),
                    away=device.away,
                    pcie=pcie.links(self._report, device.pci),
                )
            )
        gaps = list(self._report.gaps)
        if not hcas:
            gaps.append("no RDMA device under class/infiniband; check the driver and the sysfs setting")
        return NodeInventory(
            name=node,
            hcas=tuple(hcas),
            system_name=self._files.get("/proc/sys/kernel/hostname", ""),
            gpus=gpus,
            login_address="".join(self._files.get("login", "").split()[2:3]),
            gaps=tuple(gaps),
            addresses=tuple(address for name, own in addresses.items() if name != "lo" for address in own),
            gpu_addresses=gpu_addresses,
            boot=self._report.boot,
        )

    def _link_layer(self, device: Device) -> str:
        by_class = self._files.get(f"{pci_folder(device.pci)}/class", "").startswith(_INFINIBAND_CLASS)
        return self._files.get(f"{folder(device.name)}/ports/1/link_layer", "InfiniBand" if by_class else "")

    def _gids(self, hca: str) -> list[ipaddress.IPv6Address]:
        texts = self._gid_texts.get(hca, ())
        gids = (ipaddress.IPv6Address(t) for t in texts if re.fullmatch(r"([0-9a-f]{4}:){7}[0-9a-f]{4}", t))
        # Unused entries are zero after the prefix.
        return [gid for gid in gids if int(gid) % 2**64]

    def _gpus(self, vendors: Collection[str]) -> tuple[str, ...]:
        return tuple(
            address
            for address in sorted(self._report.children("bus/pci/devices"))
            if self._files.get(f"{pci_folder(address)}/vendor") in vendors
            and f"{pci_folder(address)}/physfn" not in self._files
        )

    def _place(self, link: str) -> PciDevice:
        return PciDevice(self._report.pci_path(link), self._files.get(f"{link}/numa_node", ""))

    def _affinity(self) -> tuple[tuple[str, ...] | None, tuple[str, ...], dict[str, tuple[int, ...]]]:
        """Return the GPUs' labels, their addresses, and each hca's distances from them."""
        if matrix := self._report.parse("nvidia_smi", gpu_matrix.parse):
            # nvidia-smi numbers GPUs in PCI order, but only those that it can reach.
            addresses = self._gpus([_NVIDIA])
            return matrix.gpus, addresses if len(addresses) == len(matrix.gpus) else (), matrix.distances
        if not (addresses := self._gpus(GPU_VENDORS)):
            return (() if "bus/pci/devices" in self._files else None), (), {}
        gpus, distances = [self._place(pci_folder(address)) for address in addresses], {}
        for device in self.devices:
            link = f"{folder(device.name)}/device"
            link = link if link in self._files else pci_folder(device.pci)
            if (place := self._place(link)).path:
                distances[device.name] = tuple(pci_distance(gpu, place) for gpu in gpus)
        return addresses, addresses, distances


def gpu_minors(text: str) -> dict[str, int]:
    """Return the N of each GPU's /dev/nvidiaN, by PCI address."""
    found = re.findall(rf"/({PCI_ADDRESS.pattern})/information:Device Minor:\s*(\d{{1,4}})\s*$", text, re.MULTILINE)
    return {address: int(minor) for address, minor in found}


def beside_gpu(hca: Hca) -> bool:
    """Say whether it shares a PCI switch with some GPU."""
    return any(distance < Distance.PHB for distance in hca.gpu_distances)


def shows_affinity(inventory: NodeInventory) -> bool:
    return any(map(beside_gpu, inventory.hcas))


def _addresses(text: str) -> dict[str, list[str]]:
    """Read `ip -o addr`, by interface, without link-local addresses."""
    found = re.findall(r"^\d+: (\S+)\s+inet6? ([0-9a-f.:]+)", text, re.MULTILINE)
    return grouped((printable(interface), address) for interface, address in found if not address.startswith("fe80:"))
