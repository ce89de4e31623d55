"""What can go wrong in the simulator. A fault changes the hardware; the symptoms follow from the traffic."""

from collections.abc import Callable
from typing import NamedTuple

from raild.sim.cluster import Cluster


class Scenario(NamedTuple):
    story: str
    inject: Callable[[Cluster], None]
    bonded: bool = False
    finds_something: bool = True


def _cut_power(cluster: Cluster) -> None:
    cluster.switches["leaf04"].powered = False


def _cut_management(cluster: Cluster) -> None:
    cluster.switches["leaf04"].managed = False


def _cut_off_raild(cluster: Cluster) -> None:
    for device in (cluster.switches | cluster.nodes).values():
        device.managed = False


def _polarise_hash(cluster: Cluster) -> None:
    cluster.switches["leaf04"].hashing = [1] * 10 + [3] * 5 + [0]


def _crowd_one_port(cluster: Cluster) -> None:
    cluster.nodes["gpu002"].hcas[3].placement = [0] * 3 + [1] * 5


SCENARIOS = {
    "leaf-down": Scenario("Cutting the power of leaf04, the rail-3 leaf of the first unit.", _cut_power),
    "ecmp-imbalance": Scenario("Making leaf04 hash most flows onto one uplink.", _polarise_hash),
    "qp-skew": Scenario("Splitting the queue pairs of gpu002's rail-3 bond 3:5.", _crowd_one_port, bonded=True),
    "target-unreachable": Scenario("Unplugging only the management port of leaf04.", _cut_management),
    "monitor-blind": Scenario("Cutting raild off from every switch and node.", _cut_off_raild),
    "healthy": Scenario("Leaving the fabric alone.", lambda _: None, finds_something=False),
}
