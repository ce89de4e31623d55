"""Find the racks that have gone dark.

Only links are evidence. Silence alone is a dead management switch, and one dead device is no rack.
"""

import math
from collections.abc import Collection, Iterator

from raild.detect.evidence.dark_nodes import fitted_links
from raild.detect.evidence.witnesses import witnesses_of
from raild.detect.snapshot import Snapshot
from raild.model.fabric import Switch, ends_of
from raild.model.racks import DarkRack, Lost

# A rack is named only if two of its devices went within this many intervals of each other, by our own choice.
TOGETHER_INTERVALS = 12


def find(snapshot: Snapshot, dead: Collection[str]) -> Iterator[DarkRack]:
    """`dead` has the devices that a rule finds to be down."""
    fabric = snapshot.fabric
    for rack in dict.fromkeys(fabric.mounts[name].rack for name in dead if name in fabric.mounts):
        if found := _judge(snapshot, rack, dead):
            yield found


def _judge(snapshot: Snapshot, rack: str, dead: Collection[str]) -> DarkRack | None:
    fabric, witnesses = snapshot.fabric, witnesses_of(snapshot)
    linked = [name for name in fabric.racks[rack] if fitted_links(snapshot, name)]
    switches = {n: _switch_fell(snapshot, fabric.switches[n], n in dead) for n in linked if n in fabric.switches}
    gone = {name for name, fell in switches.items() if fell is not None}
    nodes = {name: _node_fell(snapshot, name, name in dead, gone) for name in linked if name not in switches}
    # A storage host or a management switch that answers shows that the rack has some power.
    powered = any(witnesses.answering(name) for name in fabric.racks[rack] if name not in linked)
    everything = {} if powered else nodes | switches
    for lost, falls in ((Lost.EVERYTHING, everything), (Lost.SWITCHES, switches), (Lost.NODES, nodes)):
        times = sorted(fell for fell in falls.values() if fell is not None)
        if len(times) == len(falls) > 1 and times[-2] >= times[-1] - TOGETHER_INTERVALS * snapshot.interval:
            return DarkRack(rack, lost, tuple(falls))
    return None


def _switch_fell(snapshot: Snapshot, switch: Switch, dead: bool) -> float | None:
    """Return when a switch that is dark last had a link up, or None if it may have power.

    The witnesses of a rack's switches are polled in turn. So one whose trunks have fallen counts before its own rule
    is sure, until something is heard that speaks for it.
    """
    witnesses = witnesses_of(snapshot)
    above = witnesses.side([(link.lower, link.upper) for link in switch.uplinks])
    below = witnesses.side([(link.upper, link.lower) for link in switch.downlinks])
    if witnesses.answering(switch.name) and any(side.lost and side.foreseen for side in (above, below)):
        return None
    if not dead:
        trunks = above if above.up or above.down else below
        fell = witnesses.first_seen_down(trunks.fallen)
        if not trunks.lost or any(witnesses.latest({end.device}) > fell for end in (*above.up, *below.up)):
            return None
    return witnesses.last_up(*ends_of(fitted_links(snapshot, switch.name)))


def _node_fell(snapshot: Snapshot, name: str, dead: bool, dark_switches: Collection[str]) -> float | None:
    """Return when a node that is dark last showed life, or None if it may have power."""
    witnesses, links = witnesses_of(snapshot), fitted_links(snapshot, name)
    if witnesses.answering(name) and not any(witnesses.says_up(link.lower) for link in links):
        return None
    if dead:
        return witnesses.last_up(*ends_of(links))
    # Nothing sees the links of a node whose leaves went with it.
    if witnesses.silent(name) and not any(map(witnesses.link_up, links)):
        behind = any(link.switch in dark_switches for link in links)
        reading = snapshot.readings.links.get(name)
        return (reading.received if reading else -math.inf) if behind else None
    return None
