"""The simulated hardware and its traffic: rings of queue pairs, hashed over links, moving in lockstep."""

import itertools
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

RAILS = 8
UNITS = 2
NODES_PER_UNIT = 4
SPINES = 2
LINKS_PER_SPINE = 2
QUEUE_PAIRS = 8
# Of a NIC's line rate, what a job sends when nothing holds it back.
DEMAND = 0.85
# Under overload, about one packet in this many bytes is marked.
BYTES_PER_MARK = 4096 * 200
# GPU order is not the order in which the driver numbers the NICs.
HCA_NUMBERS = (4, 1, 0, 3, 6, 7, 5, 2)


@dataclass(eq=False)
class Port:
    device: "Device"
    name: str
    speed_bps: int
    mac: bytes
    peer: "Port" = field(init=False)
    sent: float = 0.0
    marked: float = 0.0

    @property
    def up(self) -> bool:
        return self.device.powered and self.peer.device.powered


@dataclass(eq=False)
class Hca:
    name: str
    gpu: int
    ports: list[Port]
    # The wire of each queue pair that it sends on.
    placement: list[int]
    queue_pairs: int = 0
    counters: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))


@dataclass(eq=False)
class Device:
    name: str
    number: int
    ports: list[Port] = field(default_factory=list)
    hcas: list[Hca] = field(default_factory=list)
    powered: bool = True
    managed: bool = True
    # On a leaf, its uplinks, and the one that the hash gives each flow in turn.
    uplinks: list[Port] = field(default_factory=list)
    hashing: list[int] = field(default_factory=lambda: list(range(SPINES * LINKS_PER_SPINE)))

    @property
    def answers(self) -> bool:
        return self.powered and self.managed

    def add_port(self, speed_bps: int, name: str = "") -> Port:
        number = len(self.ports) + 1
        self.ports.append(Port(self, name or f"swp{number}", speed_bps, bytes([2, 0, 0, 0, self.number, number])))
        return self.ports[-1]


@dataclass(frozen=True)
class Flow:
    sender: Hca
    receiver: Hca
    # The ports that it leaves by.
    path: list[Port]


def _connect(one: Port, other: Port) -> None:
    one.peer, other.peer = other, one


class Cluster:
    def __init__(self, *, bonded: bool = False) -> None:
        numbers = itertools.count(1)
        leaves = [Device(f"leaf{i + 1:02}", next(numbers)) for i in range(UNITS * RAILS)]
        spines = [Device(f"spine{i + 1}", next(numbers)) for i in range(SPINES)]
        nodes = [Device(f"gpu{i + 1:03}", next(numbers)) for i in range(UNITS * NODES_PER_UNIT)]
        wires = 2 if bonded else 1
        speed = 400 * 10**9
        for (position, node), gpu in itertools.product(enumerate(nodes), range(RAILS)):
            leaf = leaves[position // NODES_PER_UNIT * RAILS + gpu]
            ports = [node.add_port(speed // wires, f"ens{gpu + 1}f{wire}np{wire}") for wire in range(wires)]
            for port in ports:
                _connect(port, leaf.add_port(port.speed_bps))
            name = f"mlx5_{'bond_' * bonded}{HCA_NUMBERS[gpu]}"
            node.hcas.append(Hca(name, gpu, ports, [qp % wires for qp in range(QUEUE_PAIRS)]))
        for leaf, spine, _ in itertools.product(leaves, spines, range(LINKS_PER_SPINE)):
            leaf.uplinks.append(leaf.add_port(speed))
            _connect(leaf.uplinks[-1], spine.add_port(speed))
        self.switches = {device.name: device for device in leaves + spines}
        self.nodes = {device.name: device for device in nodes}
        # The first job alternates between the units, so its rings cross the spines.
        self.jobs = {"4242": [nodes[i] for i in (0, 1, 4, 2, 5, 3)], "4243": nodes[6:]}
        self.booted = self._time = time.monotonic()

    def advance(self) -> None:
        """Bring the counters up to the present."""
        now = time.monotonic()
        seconds, self._time = now - self._time, now
        for members in self.jobs.values():
            self._run(list(self._flows(members)), seconds)

    def _flows(self, members: list[Device]) -> Iterator[Flow]:
        turns: Counter[Device] = Counter()
        for node, following in zip(members, members[1:] + members[:1], strict=True):
            for sender, receiver in zip(node.hcas, following.hcas, strict=True):
                sender.queue_pairs = QUEUE_PAIRS
                for number, wire in enumerate(sender.placement):
                    first, last = sender.ports[wire], receiver.ports[number % len(receiver.ports)].peer
                    path, leaf = [first, last], first.peer.device
                    if last.device is not leaf:
                        up = leaf.uplinks[leaf.hashing[turns[leaf] % len(leaf.hashing)]]
                        down = [port.peer for port in last.device.uplinks if port.peer.device is up.peer.device]
                        path[1:1] = [up, down[turns[up.peer.device] % len(down)]]
                        turns.update([leaf, up.peer.device])
                    yield Flow(sender, receiver, path)

    def _run(self, flows: list[Flow], seconds: float) -> None:
        broken = [flow for flow in flows if not all(port.up for port in flow.path)]
        for flow in broken:
            flow.sender.counters["ack_timeouts"] += seconds / 4
        if broken:
            # A collective waits for every rail, so the whole job goes quiet.
            return
        wanted = DEMAND * sum(port.speed_bps for port in flows[0].sender.ports) / 8 / QUEUE_PAIRS
        shares = {port: port.speed_bps / 8 / n for port, n in Counter(p for f in flows for p in f.path).items()}
        rate = min(wanted, *shares.values())
        for flow in flows:
            amount = rate * seconds
            flow.sender.counters["sent"] += amount
            flow.receiver.counters["received"] += amount
            for port in flow.path:
                port.sent += amount
                if shares[port] == rate < wanted:
                    marks = amount / BYTES_PER_MARK
                    port.marked += marks
                    flow.receiver.counters["marked"] += marks
                    flow.sender.counters["throttled"] += marks
