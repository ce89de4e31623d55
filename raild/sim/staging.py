"""A cluster set up to show one scenario in real time."""

from dataclasses import replace

from raild.model.errors import RaildError
from raild.sim.cluster import Cluster
from raild.sim.hardware import LAYOUTS, Shape
from raild.sim.scenarios import SCENARIOS, Fault, inject, start_jobs

# The simulated cluster's times suit this interval, and shrink with a shorter one.
USUAL_INTERVAL = 10.0
RAIL = 3


class Stage:
    """The fault strikes rail 3 of a job's second node."""

    def __init__(self, name: str, shape: Shape, interval: float, seed: int = 0) -> None:
        scenario = SCENARIOS.get(name.replace("_", "-"))
        if scenario is None:
            raise RaildError(f"there is no scenario {name!r}; choose one of {', '.join(SCENARIOS)}")
        if shape.layout not in scenario.layouts:
            reason = f"{name} needs" if shape.layout in LAYOUTS else "choose"
            raise RaildError(f"{reason} one of the layouts {', '.join(scenario.layouts)}")
        self.scenario = scenario
        self.cluster = Cluster(replace(shape, bonded=shape.bonded or scenario.bonded), seed, interval / USUAL_INTERVAL)
        job = start_jobs(self.cluster, self.cluster.start_job)[scenario.job or "wide"]
        self.cluster.spread_evenly()
        self._hca = job.nodes[1].hcas[min(RAIL, shape.gpus - 1)]
        self.fault: Fault | None = None
        if scenario.from_the_start:
            self.strike()

    def strike(self) -> Fault:
        self.fault = self.fault or inject(self.cluster, self.scenario, self._hca)
        return self.fault
