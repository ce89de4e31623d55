"""These things can go wrong in the simulator. A fault changes the hardware or a job, and traffic gives the symptoms."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from raild.sim.cluster import Cluster
from raild.sim.hardware import LAYOUTS, Device, Hca, Port, connect
from raild.sim.workload import Job, Phase

WITH_SPINES = ("rail", "top_of_rack", "dual_leaf")
_WITH_RAILS = ("rail", "rail_only")


class Fault(NamedTuple):
    """This tells what was done, and so what a monitor should say."""

    story: str
    # The finding should name each of these, under the same keys, or one of several sets.
    places: tuple[dict[str, str], ...]


class Spot(NamedTuple):
    """A fault strikes at or above this NIC."""

    cluster: Cluster
    hca: Hca

    @property
    def node(self) -> Device:
        return self.hca.node

    @property
    def unit(self) -> list[Device]:
        return [node for node in self.cluster.nodes.values() if node.unit == self.node.unit]

    @property
    def wire(self) -> Port:
        return self.hca.ports[0]

    @property
    def leaf(self) -> Device:
        return self.wire.far.device

    @property
    def uplink(self) -> Port:
        """Return the leaf's busiest uplink."""
        loads = [routed.load for routed in self.cluster.traffic.routed.values()]
        return max(self.leaf.uplinks, key=lambda port: sum(load[port.row] for load in loads))

    @property
    def job(self) -> Job:
        job = self.cluster.job_on(self.node)
        assert job
        return job

    @property
    def next_wire(self) -> Port:
        """Return the wire of the same node's next GPU."""
        return self.node.hcas[((self.hca.gpu or 0) + 1) % self.cluster.shape.gpus].ports[0]

    @property
    def nic_name(self) -> str:
        return f"{self.node.name} {self.hca.name}"

    @property
    def nic_place(self) -> dict[str, str]:
        return {"node": self.node.name, "hca": self.hca.name}

    def link(self, *, uplink: bool) -> tuple[Port, str, dict[str, str]]:
        """Return the lower port, the name and the place of the NIC's cable, or of its leaf's busiest uplink."""
        if uplink:
            port = self.uplink
            return port, f"the uplink {self.leaf.name}:{port.name}", {"switch": self.leaf.name, "port": port.name}
        return self.wire, f"the cable of {self.nic_name}", self.nic_place


class Scenario(NamedTuple):
    # It should cause a finding of this kind, or with None no finding above info.
    kind: str | None
    inject: Callable[[Spot], Fault]
    layouts: tuple[str, ...] = LAYOUTS
    # The job at the spot must span units ("wide"), or stay inside one ("local").
    job: str = ""
    # It shows only under a job that communicates.
    needs_traffic: bool = False
    bonded: bool = False
    # It is there before the monitor first looks.
    from_the_start: bool = False
    virtual_rails: int = 0
    racked: bool = False


def _power_off(spot: Spot, device: Device) -> Fault:
    spot.cluster.power(device, False)
    return Fault(f"Cutting the power of {device.name}.", ({"node" if device.hcas else "switch": device.name},))


def set_dark(ports: list[Port], dark: bool) -> None:
    for port in ports:
        port.dark = dark


def _uplinks_cut(spot: Spot) -> Fault:
    set_dark(spot.leaf.uplinks, True)
    return Fault(f"Cutting the trunk that holds every uplink of {spot.leaf.name}.", ({"switch": spot.leaf.name},))


def _black_hole(spot: Spot) -> Fault:
    spot.leaf.forwards = False
    return Fault(f"Wiping the routes between {spot.leaf.name} and the spines.", ({"switch": spot.leaf.name},))


def _link_down(spot: Spot, *, uplink: bool = False) -> Fault:
    port, name, place = spot.link(uplink=uplink)
    port.dark = True
    return Fault(f"Pulling {name}.", (place,))


def _link_degraded(spot: Spot, *, uplink: bool = False) -> Fault:
    port, name, place = spot.link(uplink=uplink)
    port.speed_bps = port.far.speed_bps = port.speed_bps // spot.cluster.chance.choice((2, 4))
    return Fault(f"Making {name} retrain at {port.speed_bps // 10**9} Gb/s.", (place,))


def _link_flapping(spot: Spot, *, uplink: bool = False) -> Fault:
    port, name, place = spot.link(uplink=uplink)
    cluster = spot.cluster
    period, outage = cluster.chance.uniform(15, 60), cluster.chance.uniform(0.5, 6)

    def flip() -> None:
        port.dark = not port.dark
        cluster.later(outage if port.dark else period * cluster.chance.uniform(0.7, 1.3), flip)

    flip()
    return Fault(f"Loosening {name}, so that it drops for a moment again and again.", (place,))


def _link_errors(spot: Spot, *, uplink: bool = False) -> Fault:
    port, name, place = spot.link(uplink=uplink)
    rate = 10 ** spot.cluster.chance.uniform(-10.5, -8)
    # A ring may use a link in one direction only.
    (port.far if uplink else spot.cluster.chance.choice((port, port.far))).bit_error_rate = rate
    return Fault(f"Dirtying a connector of {name}.", (place,))


def _error_bursts(spot: Spot) -> Fault:
    port, name, place = spot.link(uplink=False)
    cluster = spot.cluster
    period, rate = cluster.chance.uniform(40, 100), 10 ** cluster.chance.uniform(-9, -7)

    def flip() -> None:
        port.far.bit_error_rate = 0.0 if port.far.bit_error_rate else rate
        cluster.later(5 if port.far.bit_error_rate else period * cluster.chance.uniform(0.8, 1.2), flip)

    flip()
    return Fault(f"Making {name} damage frames for five seconds now and then.", (place,))


def _discards(spot: Spot) -> Fault:
    port, _, place = spot.link(uplink=False)
    port.far.discarding = 10 ** spot.cluster.chance.uniform(-4, -3)
    return Fault(f"Leaving {spot.leaf.name}:{port.far.name} too little headroom for what arrives.", (place,))


def _management_lost(spot: Spot) -> Fault:
    spot.leaf.managed = False
    return Fault(f"Unplugging only the management port of {spot.leaf.name}.", ({"switch": spot.leaf.name},))


def _monitor_cut_off(spot: Spot) -> Fault:
    for device in (spot.cluster.switches | spot.cluster.nodes).values():
        device.managed = False
    return Fault("Cutting raild off from every switch and node.", ({},))


def _polarised(spot: Spot) -> Fault:
    spot.leaf.hash_spread = 1
    return Fault(f"Making {spot.leaf.name} hash every flow onto one uplink.", ({"switch": spot.leaf.name},))


def _crowded_port(spot: Spot) -> Fault:
    spot.hca.placement = [0] * 3 + [1] * 5
    return Fault(f"Splitting the queue pairs of {spot.nic_name} 3:5.", (spot.nic_place,))


def _incast(spot: Spot) -> Fault:
    job = spot.job
    job.pattern = "incast"
    return Fault(f"Making every node of job {job.job_id} send to its first.", ({"node": job.nodes[0].name},))


def _stuck_receiver(spot: Spot) -> Fault:
    for port in spot.hca.ports:
        port.drain = spot.cluster.chance.uniform(0.01, 0.2)
    return Fault(f"Making {spot.nic_name} all but stop taking what arrives.", (spot.nic_place,))


def _off_the_rails(spot: Spot, *, rings: bool) -> Fault:
    job = spot.job
    job.pattern, job.cross_nic, job.pxn = "ring" if rings else "all-to-all", rings, False
    what = "cross NICs in its rings" if rings else "run all-to-all with PXN off"
    return Fault(f"Making job {job.job_id} {what}.", ({"job_id": job.job_id},))


def _hang(spot: Spot) -> Fault:
    spot.job.enter(Phase.HUNG)
    return Fault(f"Making one rank of job {spot.job.job_id} hang.", ({"job_id": spot.job.job_id},))


def unplug_for_a_moment(cluster: Cluster, ports: list[Port]) -> None:
    set_dark(ports, True)
    cluster.later(8, set_dark, ports, False)


def _replug(spot: Spot, moves: list[tuple[Port, Port]]) -> None:
    for wire, port in moves:
        connect(wire, port)
    unplug_for_a_moment(spot.cluster, [wire for wire, _ in moves])


def _swap(spot: Spot) -> Fault:
    one, other = spot.wire, spot.next_wire
    _replug(spot, [(one, other.far), (other, one.far)])
    return Fault(f"Swapping two cables of {spot.node.name}.", ({"node": spot.node.name},))


def _move(spot: Spot, *, other_unit: bool) -> Fault:
    leaves = spot.cluster.hardware.leaves
    further = leaves[(leaves.index(spot.leaf) + len(leaves) // spot.cluster.shape.units) % len(leaves)]
    leaf = further if other_unit else spot.next_wire.far.device
    _replug(spot, [(spot.wire, leaf.ports[-1])])
    return Fault(f"Moving the cable of {spot.nic_name} to {leaf.name}.", (spot.nic_place,))


def _never_cabled(spot: Spot, *, uplink: bool) -> Fault:
    port, name, place = spot.link(uplink=uplink)
    port.dark = True
    return Fault(f"Leaving out {name}.", ({key: value for key, value in place.items() if key in ("node", "switch")},))


def reboot(cluster: Cluster, node: Device) -> None:
    """Management goes first and returns last, and the links come up one by one."""
    off, on = cluster.chance.uniform(2, 15), cluster.chance.uniform(90, 300)
    node.managed = False
    cluster.later(off, cluster.power, node, False)
    cluster.later(on, cluster.power, node, True)
    cluster.later(on + cluster.chance.uniform(5, 60), setattr, node, "managed", True)
    for port in node.ports:
        cluster.later(off + 1, set_dark, [port], True)
        cluster.later(on + cluster.chance.uniform(10, 40), set_dark, [port], False)


def _reboot_wave(spot: Spot) -> Fault:
    cluster, nodes = spot.cluster, spot.unit
    ended = [job for job in cluster.jobs if not set(job.nodes).isdisjoint(nodes)]
    cluster.jobs = [job for job in cluster.jobs if job not in ended]
    gap = cluster.chance.choice((1, 20, 60))
    for position, node in enumerate(nodes):
        cluster.later(15 + position * gap, reboot, cluster, node)
    for job in ended:
        cluster.later(15 + len(nodes) * gap + 380, cluster.follow, job)
    return Fault(f"Ending the jobs on the unit of {spot.node.name}, and rebooting its nodes.", ())


SCENARIOS = {
    "leaf-down": Scenario("leaf_down", lambda spot: _power_off(spot, spot.leaf)),
    "leaf-isolated": Scenario("leaf_isolated", _uplinks_cut, WITH_SPINES),
    "black-hole": Scenario("leaf_isolated", _black_hole, WITH_SPINES, "wide", needs_traffic=True),
    "spine-down": Scenario("spine_down", lambda spot: _power_off(spot, spot.uplink.far.device), WITH_SPINES),
    "node-down": Scenario("node_down", lambda spot: _power_off(spot, spot.node)),
    "link-down": Scenario("link_down", _link_down),
    "bond-member-down": Scenario("link_down", _link_down, bonded=True),
    "uplink-down": Scenario("link_down", partial(_link_down, uplink=True), WITH_SPINES),
    "link-degraded": Scenario("link_degraded", _link_degraded),
    "uplink-degraded": Scenario("link_degraded", partial(_link_degraded, uplink=True), WITH_SPINES),
    "link-flapping": Scenario("link_flapping", _link_flapping),
    "uplink-flapping": Scenario("link_flapping", partial(_link_flapping, uplink=True), WITH_SPINES),
    "link-errors": Scenario("link_errors", _link_errors, needs_traffic=True),
    "uplink-errors": Scenario(
        "link_errors", partial(_link_errors, uplink=True), WITH_SPINES, "wide", needs_traffic=True
    ),
    "error-bursts": Scenario("link_errors", _error_bursts, needs_traffic=True),
    "packet-drops": Scenario("packet_drops", _discards, needs_traffic=True),
    "target-unreachable": Scenario("target_unreachable", _management_lost),
    "monitor-blind": Scenario("monitor_blind", _monitor_cut_off),
    "ecmp-imbalance": Scenario("ecmp_imbalance", _polarised, WITH_SPINES, "wide", needs_traffic=True),
    "qp-skew": Scenario("qp_skew", _crowded_port, needs_traffic=True, bonded=True),
    "congestion": Scenario("congestion", _incast, LAYOUTS, "wide", needs_traffic=True),
    "pause-storm": Scenario("pause_storm", _stuck_receiver, needs_traffic=True),
    "cross-nic-rings": Scenario("cross_rail_traffic", partial(_off_the_rails, rings=True), ("rail",), "local", True),
    "pxn-off": Scenario("cross_rail_traffic", partial(_off_the_rails, rings=False), ("rail",), "local", True),
    "job-stalled": Scenario("job_stalled", _hang, needs_traffic=True),
    "cable-swap": Scenario("cable_swap", _swap, _WITH_RAILS),
    "wrong-rail": Scenario("wrong_rail", partial(_move, other_unit=False), _WITH_RAILS),
    "wrong-unit": Scenario("wrong_unit", partial(_move, other_unit=True)),
    "nic-missing": Scenario("nic_missing", partial(_never_cabled, uplink=False), from_the_start=True),
    "uplink-missing": Scenario("uplink_missing", partial(_never_cabled, uplink=True), WITH_SPINES, from_the_start=True),
    "reboot-wave": Scenario(None, _reboot_wave),
    "healthy": Scenario(None, lambda _: Fault("Leaving the fabric alone.", ())),
}


def start_jobs(cluster: Cluster, start: Callable[[list[Device]], Job]) -> dict[str, Job]:
    """Start a job on the last two nodes, and one on the rest that crosses twice between units, if they are joined."""
    nodes, size = cluster.hardware.nodes, cluster.shape.nodes_per_unit
    wide = nodes[:-2]
    if not cluster.hardware.spines:
        wide = wide[:size]
    elif len(wide) > size + 1:
        wide = [*wide[:2], wide[size], *wide[2 : size - 1], *wide[size + 1 :], wide[size - 1]]
    return {"wide": start(wide), "local": start(nodes[-2:])}


def inject(cluster: Cluster, scenario: Scenario, hca: Hca) -> Fault:
    fault = scenario.inject(Spot(cluster, hca))
    cluster.changed()
    return fault
