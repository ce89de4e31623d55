"""A fabric in simulated time that feeds the real engine inventories and observations, with no socket."""

import itertools
from collections import defaultdict
from dataclasses import replace

from raild.engine.engine import Engine
from raild.model import signals
from raild.model.events import Configured, Discovered, Failed, Polled
from raild.model.inventory import (
    Declarations,
    Distance,
    Hca,
    Neighbor,
    NicPort,
    NodeInventory,
    SwitchInventory,
    SwitchPort,
)
from raild.model.job import Allocation, Job, JobList
from raild.model.observation import Key, Observation, Target, nic, nic_port, switch_port
from raild.model.signals import Scope

INTERVAL = 10.0
EPOCH = 1_800_000_000.0
GIGABIT = 1e9 / 8
JOBS = Target("slurm", "slurm", "jobs")
TICKS = 8


class Rig:
    """Nodes are gpu1..., leaves leaf1..., spines spine1.... GPU g has mlx5_{9-g}; job 42 runs on every node.

    `dual` is None, "bond" or "functions". `polled` holds the prefixes of the devices that raild is told of.
    """

    # Evaluations are most of a test's cost. After a change they come this many ticks apart.
    alert_ticks = 2

    def __init__(
        self,
        layout="rail",
        *,
        units=1,
        nodes=4,
        gpus=4,
        spines=2,
        per_spine=2,
        dual=None,
        polled=("gpu", "leaf", "spine"),
    ):
        self.gpus, self.dual = gpus, dual
        self.nodes = [f"gpu{n + 1}" for n in range(units * nodes)]
        self.ports = defaultdict(list)
        self.peer = {}
        self.bond_mode = "802.3ad"
        # What tests change: devices without power or management, ports unplugged, and what the counters do.
        self.off, self.silent, self.cut = set(), set(), set()
        self.rates, self.gauges, self.speeds, self.queue_pairs = {}, {}, {}, {}
        self.unreadable, self.shut, self.drained, self.boots = set(), set(), frozenset(), {}
        # Whether each poll brings a discovery with it.
        self.learning = True
        self.poll_seconds, self.part_seconds = 0.0, {}
        self.jobs = (Job("42", tuple(map(Allocation, self.nodes))),)
        self.counts = defaultdict(float)
        per_unit = {"rail": gpus, "top_of_rack": 1, "dual_leaf": 2, "dual_rail": 2 * gpus}[layout]
        for (n, node), gpu, wire in itertools.product(enumerate(self.nodes), range(gpus), range(2 if dual else 1)):
            leaf = {"rail": gpu, "top_of_rack": 0, "dual_leaf": wire, "dual_rail": 2 * gpu + wire}[layout]
            end = self.wire(node, gpu, wire)
            self.ports[node].append(end)
            self.connect(end, self.new_port(f"leaf{n // nodes * per_unit + leaf + 1}"))
        for leaf, spine, _ in itertools.product(range(units * per_unit), range(spines), range(per_spine)):
            self.connect(self.new_port(f"leaf{leaf + 1}"), self.new_port(f"spine{spine + 1}"))
        self.polled = [name for name in self.ports if name.startswith(polled)]
        self.declared = {}
        self.now = 0.0
        self._tick = 0
        self.ever = {}
        self.start()

    def hca(self, gpu, wire=0):
        return {"bond": f"mlx5_bond_{gpu}", "functions": f"mlx5_{2 * gpu + wire}", None: f"mlx5_{9 - gpu}"}[self.dual]

    def wire(self, node, gpu, wire=0):
        return nic_port(node, self.hca(gpu, wire), f"ens{gpu}f{wire}")

    def new_port(self, switch):
        self.ports[switch].append(switch_port(switch, f"swp{len(self.ports[switch]) + 1}"))
        return self.ports[switch][-1]

    def connect(self, one, other):
        self.peer[one], self.peer[other] = other, one

    def toward(self, device, prefix):
        return [end for end in self.ports[device] if self.peer[end].device.startswith(prefix)]

    def send(self, end, gigabits):
        self.rates[end, signals.TRANSMIT_BYTES] = gigabits * GIGABIT
        self.rates[self.peer[end], signals.RECEIVE_BYTES] = gigabits * GIGABIT

    def set_speed(self, end, gigabits):
        self.speeds[end] = self.speeds[self.peer[end]] = gigabits

    def speed(self, end):
        to_nic = Scope.NIC_PORT in (end.scope, self.peer[end].scope)
        return self.speeds.get(end, 200 if self.dual and to_nic else 400)

    def up(self, end):
        ends = {end, self.peer[end]}
        return not ends & (self.cut | self.shut) and not {e.device for e in ends} & self.off

    def target(self, name):
        return Target(name, "ssh", "node") if name in self.nodes else Target(name, "snmp", "switch")

    def start(self, saved=None):
        self.engine, self._failing = Engine(saved), set()
        self._alert()
        self.configure()

    def restart(self):
        self.start(self.engine.saved())
        return self.evaluate()

    def configure(self, **options):
        switches = tuple(name for name in self.polled if name not in self.nodes)
        declared = Declarations(switches, tuple(name for name in self.polled if name in self.nodes), **self.declared)
        self.engine.apply(Configured(declared, (*map(self.target, self.polled), JOBS), INTERVAL, **options))

    def run(self, intervals):
        """Each device is polled once an interval, at its own moment.

        As in the daemon, evaluations come four times an interval for a while after a link or a target has changed.
        """
        for left in reversed(range(round(intervals * TICKS))):
            self.now += INTERVAL / TICKS
            self._tick += 1
            for (end, signal), rate in self.rates.items():
                self.counts[end, signal] += rate * INTERVAL / TICKS
            for position, name in enumerate(self.polled):
                if position * 3 % TICKS == self._tick % TICKS:
                    self._poll(name)
            self.between_polls()
            if "slurm" in self.silent:
                self.engine.apply(Failed(JOBS, self.now, "squeue failed"))
            else:
                self.engine.apply(Polled(JobList(JOBS, self.jobs, self.now, self.drained), self.poll_seconds))
            if left % (self.alert_ticks if self.now < self._alert_until else TICKS) == 0:
                self.evaluate()
        return self

    def between_polls(self):
        pass

    def evaluate(self):
        self.report = self.engine.evaluate(self.now, EPOCH + self.now)
        self.ever |= {finding.id: finding for finding in self.report.findings}
        return self

    @property
    def fabric(self):
        return self.report.snapshot.fabric

    @property
    def kinds(self):
        return [finding.kind for finding in self.report.findings]

    @property
    def kinds_ever(self):
        return sorted(finding.kind for finding in self.ever.values())

    @property
    def finding(self):
        (only,) = self.report.findings
        return only

    def _alert(self):
        self._alert_until = self.now + 2 * INTERVAL

    def _poll(self, name):
        if (name in self.off | self.silent) != (name in self._failing):
            self._failing ^= {name}
            self._alert()
        if name in self._failing:
            self.engine.apply(Failed(self.target(name), self.now, "no reply"))
            return
        if self.learning:
            self.engine.apply(Discovered(self.inventory(name)))
        values = {}
        for end in self.ports[name]:
            values[Key(end, signals.UP)] = self.up(end)
            values[Key(end, signals.SPEED)] = int(self.speed(end) * GIGABIT) if self.up(end) else None
            if self.shut and name not in self.nodes:
                values[Key(end, signals.ENABLED)] = end not in self.shut
            for signal in (signals.RECEIVE_BYTES, signals.TRANSMIT_BYTES):
                values[Key(end, signal)] = int(self.counts[end, signal])
        values |= {Key(e, s, "3" if s.lane else ""): int(self.counts[e, s]) for e, s in self.rates if e.device == name}
        values |= {Key(end, signal): value for (end, signal), value in self.gauges.items() if end.device == name}
        for (node, hca), count in self.queue_pairs.items():
            if node == name:
                values[Key(nic(node, hca), signals.QUEUE_PAIRS, "rts")] = count
        shown = [None if (key.endpoint, key.signal) in self.unreadable else value for key, value in values.items()]
        seen = Observation.of(self.target(name), tuple(values), shown, self.now, self.now)
        seen = replace(seen, boot=self.boots.get(name, ""), part_seconds=self.part_seconds)
        if any(
            reading.link_fell or reading.link_rose for reading in self.engine.apply(Polled(seen, self.poll_seconds))
        ):
            self._alert()

    def _neighbors(self, end):
        far = self.peer[end]
        return (Neighbor("", far.device, far.nic_port or far.name),) if self.up(end) else ()

    def inventory(self, name):
        if name not in self.nodes:
            return SwitchInventory(name, tuple(SwitchPort(e.name, (), self._neighbors(e)) for e in self.ports[name]))
        hcas = []
        for hca, group in itertools.groupby(self.ports[name], lambda end: end.name):
            ends = list(group)
            gpu, function = map(int, ends[0].nic_port[3:].split("f"))
            ports = tuple(
                NicPort(e.nic_port, "", self.speed(e) * 10**9 if self.up(e) else None, self.up(e), self._neighbors(e))
                for e in ends
            )
            distances = tuple(int(Distance.PIX if g == gpu else Distance.SYS) for g in range(self.gpus))
            mode = self.bond_mode if self.dual == "bond" else ""
            hcas.append(Hca(hca, ports, f"0000:{gpu + 1}0:00.{function}", bond_mode=mode, gpu_distances=distances))
        return NodeInventory(name, tuple(hcas), gpus=tuple(f"GPU{g}" for g in range(self.gpus)))
