"""Estimate how much of a job's time a crowded link costs, and how holds allow for a job that sends in bursts.

A collective sends as fast as it can, so a link's mean load is the share of time that it needs. Where nothing but the
NICs holds a job back, no link needs longer than they do. What one needs beyond that is lost, however short the bursts.
"""

from raild.counters.activity import TALKING
from raild.detect.snapshot import Snapshot, of_latest
from raild.model import signals
from raild.model.finding import Finding
from raild.model.history import Doing
from raild.topology.paths import Hop

LOST = 0.14
"""
Marks and pauses are normal, so load is a finding only where it costs a job {LOST:.0%} of its time. A step that takes
1.25 times as long has lost 20%, and one that takes 1.10 times has lost 9%.

The time lost at a link is the share for which it stops its senders, or its load beyond that of the NICs behind it. A
collective sends as fast as it can, so an uplink at 55% under NICs at 27% holds them up for 28% of the time. All rates
are means over {raild.counters.history.WINDOW_INTERVALS:s}, so a collision in a 10 s collective is found, and one that
costs a job of short steps 5% is not.
"""
LEAK = 0.1
"""
Training traffic comes in bursts. For the findings of load, bursts add up to the time that the rule asks for, less
{LEAK:.0%} of the time between them. A finding of load, errors or drops stays open until it has been away for
{raild.engine.alert_state.GAPS_TO_END} times its longest gap. One of load also stays open while its job computes between
two steps, and while the counters that showed it cannot be read.
"""
# A job is between two steps until it has been quiet for this many times its longest pause.
PAUSES_TO_END = 1.5


class Demand:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._below: dict[tuple[str, bool], float] = {}
        self._speeds: dict[str, int] = {}

    def excess(self, hop: Hop, utilisation: float | None) -> float:
        """Return the share of time that a hop needs beyond what the NICs behind it do."""
        if hop.link.is_uplink:
            return (utilisation or 0) - self._needed_below(hop.link.lower.device, hop.upward)
        # In a collective, a NIC sends as much as it gets.
        nic = self._snapshot.fabric.nic_of(hop.link)
        back = self._snapshot.loads.rate(nic, signals.RECEIVE_BYTES if hop.upward else signals.TRANSMIT_BYTES) or 0
        fastest = self._nic_speed(hop.link.switch or "") or self._snapshot.readings.link_speed(hop.link)
        return (utilisation or 0) - (back / len(nic.links) / fastest if fastest else 0)

    def _nic_speed(self, leaf: str) -> int:
        """Return the speed of the leaf's fastest link to a NIC, since a slow one is itself a bottleneck."""
        if leaf not in self._speeds:
            links = (link for link in self._snapshot.fabric.links_of(leaf) if not link.is_uplink)
            self._speeds[leaf] = max(filter(None, map(self._snapshot.readings.link_speed, links)), default=0)
        return self._speeds[leaf]

    def _needed_below(self, switch: str, upward: bool) -> float:
        """Return the mean load of the NICs below a switch, weighted by that load, so that idle ones do not count."""
        if (switch, upward) not in self._below:
            links = self._snapshot.fabric.switches[switch].downlinks
            loads = [self._needed_below(name, upward) for name in {x.lower.device for x in links if x.is_uplink}]
            loads = loads or self._nic_loads(switch, upward)
            self._below[switch, upward] = sum(load * load for load in loads) / sum(loads) if any(loads) else 0.0
        return self._below[switch, upward]

    def _nic_loads(self, leaf: str, upward: bool) -> list[float]:
        """A job that stays inside its unit has no part in the uplinks' load, unless nothing else sends."""
        snapshot, crossing, local = self._snapshot, list[float](), list[float]()
        links, fastest = snapshot.fabric.switches[leaf].downlinks, self._nic_speed(leaf)
        for nic in map(snapshot.fabric.nic_of, links if fastest else ()):
            rate = snapshot.loads.rate(nic, signals.TRANSMIT_BYTES if upward else signals.RECEIVE_BYTES) or 0
            job = snapshot.placement.sole_job(nic)
            if rate >= TALKING:
                loads = local if job and job.job_id in snapshot.placement.local else crossing
                loads.append(rate / len(nic.links) / fastest)
        return crossing or local


demand_of = of_latest(Demand)


def between_steps(snapshot: Snapshot, finding: Finding) -> bool:
    """Tell whether one of its jobs is only computing, so that quiet counters do not show the fault to be over."""
    activities = filter(None, map(snapshot.activity.get, finding.impact.job_ids))
    return any(a.doing is Doing.QUIET and a.quiet_seconds < PAUSES_TO_END * a.longest_pause_seconds for a in activities)
