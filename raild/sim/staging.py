"""A stage is a cluster that is set up to show one scenario in real time."""

from dataclasses import replace

from raild.model.errors import RaildError
from raild.sim.cluster import Cluster
from raild.sim.hardware import LAYOUTS, Shape
from raild.sim.nvlink import NVLINK_SCENARIOS
from raild.sim.outage_scenarios import OUTAGE_SCENARIOS
from raild.sim.racks import RACK_SCENARIOS
from raild.sim.scenarios import SCENARIOS, Fault, inject, start_jobs, unplug_for_a_moment
from raild.sim.slowdown_scenarios import SLOWDOWN_SCENARIOS
from raild.sim.vrf_scenarios import VRF_SCENARIOS
from raild.sim.wear_scenarios import WEAR_SCENARIOS

EVERY_SCENARIO = SCENARIOS | OUTAGE_SCENARIOS | VRF_SCENARIOS | NVLINK_SCENARIOS | WEAR_SCENARIOS | SLOWDOWN_SCENARIOS
EVERY_SCENARIO |= RACK_SCENARIOS
# The simulated cluster's times suit this interval, and shrink with a shorter one.
USUAL_INTERVAL = 10.0
RAIL = 3
# The demo goes through these, as far as its layout has them.
TOUR = (
    "leaf-down",
    "ecmp-imbalance",
    "pause-storm",
    "cable-swap",
    "link-errors",
    "spine-down",
    "congestion",
    "node-down",
)


class Repair:
    """It remembers the hardware and the jobs as they are when it is made, and can put them back so."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, hardware = cluster, cluster.hardware
        parts = [*hardware.ports, *hardware.leaves, *hardware.spines, *(hca for n in hardware.nodes for hca in n.hcas)]
        self._sound = [(part, dict(vars(part))) for part in (*parts, *hardware.nodes, *cluster.jobs)]

    def carry_out(self) -> None:
        cluster = self._cluster
        cluster.cancel_events()
        for device in (cluster.switches | cluster.nodes).values():
            cluster.power(device, True)
        plugged = {port: port.peer for port in cluster.hardware.ports}
        for part, values in self._sound:
            vars(part).update({key: value for key, value in values.items() if key not in ("boots", "booted_at")})
        unplug_for_a_moment(cluster, [port for port, peer in plugged.items() if port.peer is not peer])
        cluster.changed()


class Stage:
    """The fault strikes rail 3 of a job's second node."""

    def __init__(self, name: str, shape: Shape, interval: float, seed: int = 0) -> None:
        scenario = EVERY_SCENARIO.get(name.replace("_", "-"))
        if scenario is None:
            raise RaildError(f"there is no scenario {name!r}; choose one of {', '.join(EVERY_SCENARIO)}")
        if shape.layout not in scenario.layouts:
            reason = f"{name} needs" if shape.layout in LAYOUTS else "choose"
            raise RaildError(f"{reason} one of the layouts {', '.join(scenario.layouts)}")
        if scenario.virtual_rails:
            shape = replace(shape, virtual_rails=scenario.virtual_rails, balanced=True)
        shape = replace(shape, bonded=shape.bonded or scenario.bonded, racked=shape.racked or scenario.racked)
        self.cluster = Cluster(shape, seed, interval / USUAL_INTERVAL)
        self._jobs = start_jobs(self.cluster, self.cluster.start_job)
        self.cluster.spread_evenly()
        self._repair = Repair(self.cluster)
        self.scenario = scenario
        self.fault: Fault | None = None
        if scenario.from_the_start:
            self.strike()

    def protocol(self, asked: str = "snmp") -> str:
        """Choose the switches' protocol. Only their own APIs show BGP."""
        return "eapi" if self.scenario.kind == "bgp_down" and asked != "nvue" else asked

    def mend(self, following: str) -> None:
        """Put everything back as it was, ready for another scenario."""
        self._repair.carry_out()
        self.scenario, self.fault = EVERY_SCENARIO[following], None

    def strike(self) -> Fault:
        hca = self._jobs[self.scenario.job or "wide"].nodes[1].hcas[min(RAIL, self.cluster.shape.gpus - 1)]
        self.fault = self.fault or inject(self.cluster, self.scenario, hca)
        return self.fault
