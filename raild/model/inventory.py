"""These types hold what discovery learns from a device, which is stored, and what the configuration declares."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import NamedTuple

from raild.model.racks import Mount


class Role(StrEnum):
    COMPUTE = "compute"
    STORAGE = "storage"
    MANAGEMENT = "management"


class Distance(IntEnum):
    """nvidia-smi gives these distances from a GPU to a NIC. Anything below PHB shares a PCI switch with the GPU."""

    PIX = 10
    PXB = 20
    PHB = 30
    NODE = 40
    SYS = 50


@dataclass(frozen=True, slots=True)
class Neighbor:
    """The far end of a cable announces this by LLDP."""

    chassis_id: str = ""
    system_name: str = ""
    port_id: str = ""
    port_description: str = ""


@dataclass(frozen=True, slots=True)
class SwitchPort:
    name: str
    # Its neighbours may know it by these other ids.
    aliases: tuple[str, ...] = ()
    neighbors: tuple[Neighbor, ...] = ()
    management: bool = False


@dataclass(frozen=True)
class SwitchInventory:
    name: str
    ports: tuple[SwitchPort, ...]
    system_name: str = ""
    chassis_id: str = ""
    description: str = ""
    gaps: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class NicPort:
    """This is one wire of an hca. It is named by its network interface, or else by its port number."""

    name: str
    mac: str = ""
    speed_bps: int | None = None
    seen_up: bool = False
    neighbors: tuple[Neighbor, ...] = ()


@dataclass(frozen=True, slots=True)
class PcieLink:
    """This is the link above one PCI device. Widths are in lanes, speeds in GT/s, and None is unknown."""

    address: str
    width: int | None = None
    speed_gts: float | None = None
    # These are the most that both its ends can do.
    max_width: int | None = None
    max_speed_gts: float | None = None


@dataclass(frozen=True, slots=True)
class Hca:
    name: str
    ports: tuple[NicPort, ...]
    pci: str = ""
    guid: str = ""
    link_layer: str = ""
    bond_mode: str = ""
    addresses: tuple[str, ...] = ()
    gids: tuple[str, ...] = ()
    # These are in GPU order, or empty if they are unknown.
    gpu_distances: tuple[int, ...] = ()
    # It or its interface is in another network namespace, such as a pod's, so little else of it is known.
    away: bool = False
    # Its own link comes first, and then those of the PCIe switches on the way to the CPU.
    pcie: tuple[PcieLink, ...] = ()

    @property
    def speed_bps(self) -> int:
        """Add up the speeds of its wires. One that was never seen up counts as 0."""
        return sum(port.speed_bps or 0 for port in self.ports)


class NvlinkReach(StrEnum):
    """This says which of a node's GPUs NVLink joins."""

    NONE = "none"
    # Bridges join PCIe cards in pairs or fours.
    BRIDGED = "bridged"
    FULL = "full"


@dataclass(frozen=True)
class KnownGpu:
    address: str
    model: str
    # It was seen to have at most this many NVLinks up.
    links: int


@dataclass(frozen=True)
class Nvlink:
    """raild remembers this of a node's NVLinks."""

    gpus: tuple[KnownGpu, ...] = ()
    reach: NvlinkReach | None = None
    domain: str | None = None


@dataclass(frozen=True)
class NodeInventory:
    name: str
    hcas: tuple[Hca, ...]
    system_name: str = ""
    # These are PCI addresses or nvidia-smi's labels, in GPU order; or None if there was no way to look.
    gpus: tuple[str, ...] | None = None
    # raild reached it at this address.
    login_address: str = ""
    gaps: tuple[str, ...] = ()
    addresses: tuple[str, ...] = ()
    # The engine adds this, and discovery does not.
    nvlink: Nvlink | None = None
    # These two follow the order of `gpus`, or are empty if unknown. An address looks like 0000:18:00.0.
    gpu_addresses: tuple[str, ...] = ()
    # A minor is the N of /dev/nvidiaN.
    gpu_minors: tuple[int, ...] = ()
    # This is the kernel's boot id. The minors and the next two fields hold until it changes.
    boot: str = ""
    # The PCI functions at these addresses manage NVLink switches, and are not among `hcas`.
    management_functions: tuple[str, ...] = ()
    # These counters are not to be read again: all of an hca's, or HCA@FOLDER, or HCA@FILE.
    refused: tuple[str, ...] = ()
    # It comes from exporters, which give no GUID, so only names join it to what the switches see.
    exported: bool = False


Inventory = SwitchInventory | NodeInventory


@dataclass(frozen=True)
class CablingRow:
    node: str
    hca: str
    gpu_index: int | None
    switch: str
    port: str = ""
    nic_port: str = ""
    # Messages use this to say where the row is in its file.
    place: str = field(default="", compare=False)
    # These are of its node and its switch, if the table gives their racks.
    mounts: tuple[Mount, ...] = ()


class PlannedEnd(NamedTuple):
    device: str
    # This is a switch's port, or a host's hca or interface. An empty one stands for any port.
    port: str

    def __str__(self) -> str:
        return f"{self.device}:{self.port}" if self.port else self.device


@dataclass(frozen=True)
class PlannedCable:
    one: PlannedEnd
    other: PlannedEnd
    place: str = field(default="", compare=False)
    mounts: tuple[Mount, ...] = ()
    # It is from an inventory of a whole site, and so may belong to a network that raild does not watch.
    site_wide: bool = False


@dataclass(frozen=True)
class Plan:
    cables: tuple[PlannedCable, ...] = ()
    mounts: tuple[Mount, ...] = ()
    # These say what its source has that could not be used.
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Subnet:
    """raild polls this InfiniBand fabric."""

    name: str
    plane: str | None = None
    # These replace the devices' own descriptions, by GUID.
    descriptions: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Declarations:
    """The configuration says this about the fabric."""

    switches: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    cabling: tuple[CablingRow, ...] = ()
    # The roles are by node, and then by a shell pattern for an hca or its interface.
    roles: Mapping[str, Mapping[str, Role]] = field(default_factory=dict)
    # This gives the name of each leaf's unit.
    units: Mapping[str, str] = field(default_factory=dict)
    subnets: tuple[Subnet, ...] = ()
    plan: tuple[PlannedCable, ...] = ()
    # This gives the name of each node's NVLink domain.
    nvlink_domains: Mapping[str, str] = field(default_factory=dict)
    # The NVLinks of these nodes are not to be read.
    nvlink_off: frozenset[str] = frozenset()
    # These come from NetBox. The rows of `cabling` and `plan` may have more, which overrule them.
    mounts: tuple[Mount, ...] = ()
