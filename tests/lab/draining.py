"""What the tests of `raild drain` on real schedulers share: a simulated fabric with a cable to pull, and its daemon."""

import contextlib
import json

from typer.testing import CliRunner

from raild.cli import app
from raild.sim.hardware import Shape
from tests.lab.daemon import Raild
from tests.lab.programs import wait_for
from tests.lab.simulation import Simulation


class Watched:
    def __init__(self, simulation, raild, env):
        self._simulation, self.raild, self._env = simulation, raild, env

    def until(self, **states):
        def reached():
            return states.items() <= {n["node"]: n["state"] for n in self.raild.api("nodes")["nodes"]}.items()

        wait_for(reached, f"the nodes to be {states}")

    def cable(self, *names, pulled):
        def change():
            # Neighbours lose different rails, or it would be their leaf that is down.
            for name in names:
                self._simulation.cluster.nodes[name].ports[int(name[-1]) % 2].dark = pulled

        self._simulation.change(change)
        self.until(**dict.fromkeys(names, "unfit" if pulled else "fit"))
        if not pulled:
            wait_for(lambda: all(self.raild.api(f"nodes/{name}")["well_seconds"] for name in names), "a time of health")

    def drain(self, *options, status=0):
        def attempt():
            done = CliRunner().invoke(app, ["drain", "--json", "--url", self.raild.url, *options], env=self._env)
            # On a busy machine, a daemon with so short an interval is stale now and then.
            return "stopped evaluating" not in str(done.exception) and done

        done = wait_for(attempt, "a fresh evaluation")
        assert done.exit_code == status and done.stdout, (done.exception, done.output)
        return json.loads(done.stdout)

    def muted(self):
        return sorted(f["where"]["node"] for f in self.raild.api("findings")["findings"] if f["muted"])

    def history(self, query=""):
        return [(a["action"], a["node"], a["outcome"]) for a in self.raild.api(f"history{query}")["actions"]]


@contextlib.contextmanager
def watched(folder, jobs, env):
    """The fabric's nodes are gpu001 to gpu004, in two units."""
    with Simulation(folder, "healthy", Shape(nodes_per_unit=2, gpus=2, spines=1), 0.3) as simulation:
        simulation.change(simulation.cluster.jobs.clear)
        with Raild(folder, simulation.targets | {"jobs": jobs, "interval": "300ms"}, env=env) as raild:
            site = Watched(simulation, raild, env)
            site.until(**dict.fromkeys(simulation.cluster.nodes, "fit"))
            yield site
