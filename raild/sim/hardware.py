"""These are the simulated devices and cables, and the way that each layout wires them."""

import itertools
from dataclasses import dataclass, field

LAYOUTS = ("rail", "rail_only", "top_of_rack", "dual_leaf")
NIC_BPS = 400 * 10**9
QUEUE_PAIRS = 8
# This is more virtual rails than a spine has links to a rack.
ONE_RAIL_A_LINK = 1 << 16
# GPU order is not the order in which the driver numbers the NICs.
_HCA_NUMBERS = (4, 1, 0, 3, 6, 7, 5, 2)


@dataclass(frozen=True)
class Shape:
    layout: str = "rail"
    units: int = 2
    nodes_per_unit: int = 4
    gpus: int = 8
    spines: int = 2
    # Each NIC is a bond of two wires. On dual_leaf it always is.
    bonded: bool = False
    # Each node has a NIC for storage too, on a network of its own.
    storage: bool = False
    # On dual_leaf, each spine has this many VRFs: 1 is plain ECMP over both leaves of a rack. With 0 there is no BGP,
    # and queue pairs take turns between the leaves.
    virtual_rails: int = 0
    # The leaves put each flow on their least loaded uplink, in place of hashing.
    balanced: bool = False
    # raild is given a plan that says which rack each node and leaf is in.
    racked: bool = False


@dataclass(eq=False)
class Port:
    device: "Device"
    name: str
    # This is its row in the table of counters.
    row: int
    speed_bps: int
    mac: bytes
    peer: "Port | None" = None
    enabled: bool = True
    # The cable at this port has no light.
    dark: bool = False
    # This share of the bits that it receives is damaged.
    bit_error_rate: float = 0.0
    # It discards this share of the packets that it receives, as it would with too little headroom.
    discarding: float = 0.0
    # A NIC takes what arrives at this share of line rate.
    drain: float = 1.0
    # Only a spine's ports use the VRF.
    vrf: str = "default"
    peered: bool = True
    # The NIC's leaf announces it to the spines.
    announced: bool = True

    @property
    def up(self) -> bool:
        return self.peer is not None and all(p.enabled and not p.dark and p.device.powered for p in (self, self.peer))

    @property
    def routes(self) -> bool:
        """Say whether its BGP session is established."""
        return self.up and self.peered and self.far.peered

    @property
    def far(self) -> "Port":
        assert self.peer
        return self.peer


@dataclass(eq=False)
class Hca:
    node: "Device"
    name: str
    # A storage NIC has no GPU.
    gpu: int | None
    ports: list[Port]
    # Each queue pair sends on this one of its wires.
    placement: list[int]


@dataclass(eq=False)
class Device:
    name: str
    number: int
    ports: list[Port] = field(default_factory=list)
    # These are in GPU order, with storage last.
    hcas: list[Hca] = field(default_factory=list)
    unit: int | None = None
    powered: bool = True
    managed: bool = True
    boots: int = 0
    booted_at: float = -86400.0
    # Each pair is a GPU of a node and one of its NVLinks.
    dead_nvlinks: frozenset[tuple[int, int]] = frozenset()
    # Only a leaf has uplinks.
    uplinks: list[Port] = field(default_factory=list)
    hash_seed: int = 0
    # Its hash can reach this many of its uplinks, or with None all of them.
    hash_spread: int | None = None
    # Its forwarding table still leads over the uplinks.
    forwards: bool = True
    balanced: bool = False
    # Each VRF of a spine that runs BGP imports the routes of these others.
    leaks: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def answers(self) -> bool:
        return self.powered and self.managed

    @property
    def full_name(self) -> str:
        return f"{self.name}.demo.invalid"

    @property
    def chassis_id(self) -> bytes:
        return bytes([2, 0]) + self.number.to_bytes(2) + bytes(2)


def connect(one: Port, other: Port) -> None:
    for port in (one, other):
        if port.peer:
            port.peer.peer = None
    one.peer, other.peer = other, one


def _assign_vrfs(spine: Device, links_to_rack: int, rails: int) -> None:
    names = [f"rail{number + 1}" for number in range(min(rails, links_to_rack))]
    for position, port in enumerate(spine.ports):
        port.vrf = names[position % links_to_rack * len(names) // links_to_rack]
    half = len(names) // 2
    spine.leaks = {name: (names[number - half],) if half else () for number, name in enumerate(names)}


class Hardware:
    def __init__(self, shape: Shape) -> None:
        self.ports: list[Port] = []
        numbers = itertools.count(1)
        wires = 2 if shape.bonded or shape.layout == "dual_leaf" else 1
        per_unit = {"top_of_rack": 1, "dual_leaf": 2}.get(shape.layout, shape.gpus)
        self.leaves = [
            Device(f"leaf{i + 1:02}", next(numbers), unit=i // per_unit) for i in range(shape.units * per_unit)
        ]
        self.spines = [
            Device(f"spine{i + 1}", next(numbers)) for i in range(0 if shape.layout == "rail_only" else shape.spines)
        ]
        self.nodes = [
            Device(f"gpu{i + 1:03}", next(numbers), unit=i // shape.nodes_per_unit)
            for i in range(shape.units * shape.nodes_per_unit)
        ]
        storage = Device("storage", next(numbers))
        for position, node in enumerate(self.nodes):
            leaves = self.leaves[position // shape.nodes_per_unit * per_unit :]
            for gpu in range(shape.gpus):
                ports = [self._add_port(node, NIC_BPS // wires, f"ens{gpu + 1}f{w}np{w}") for w in range(wires)]
                for wire, port in enumerate(ports):
                    leaf = leaves[{"top_of_rack": 0, "dual_leaf": wire}.get(shape.layout, gpu)]
                    connect(port, self._add_port(leaf, port.speed_bps))
                name = f"mlx5_{'bond_' if wires > 1 else ''}{_HCA_NUMBERS[gpu]}"
                node.hcas.append(Hca(node, name, gpu, ports, [qp % wires for qp in range(QUEUE_PAIRS)]))
            if shape.storage:
                port = self._add_port(node, NIC_BPS // 2, "ens20np0")
                connect(port, self._add_port(storage, port.speed_bps))
                node.hcas.append(Hca(node, "mlx5_8", None, [port], []))
        for leaf in self.leaves:
            speed = leaf.ports[0].speed_bps
            links = -(-len(leaf.ports) * speed // (NIC_BPS * shape.spines))
            for spine, _ in itertools.product(self.spines, range(links)):
                leaf.uplinks.append(self._add_port(leaf, NIC_BPS))
                connect(leaf.uplinks[-1], self._add_port(spine, NIC_BPS))
            # Each leaf has one spare port, with no cable in it.
            self._add_port(leaf, speed)
            leaf.balanced = shape.balanced
        for spine in self.spines if shape.virtual_rails else ():
            _assign_vrfs(spine, len(spine.ports) // shape.units, shape.virtual_rails)

    def _add_port(self, device: Device, speed_bps: int, name: str = "") -> Port:
        number = len(device.ports) + 1
        mac = bytes([2, 0]) + device.number.to_bytes(2) + number.to_bytes(2)
        device.ports.append(Port(device, name or f"swp{number}", len(self.ports), speed_bps, mac))
        self.ports.append(device.ports[-1])
        return self.ports[-1]
