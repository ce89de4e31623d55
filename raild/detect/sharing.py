"""Decide which findings a shard reports, and which of them rest on only a part of the evidence.

A shard judges all that it can see, also the leaves of other shards on the word of the spines, since a fault there
explains trouble here. It reports what concerns its own devices. Where two shards report one fault, it has one id.
"""

from dataclasses import replace

from raild.detect.evidence import scope
from raild.detect.evidence.witnesses import CONNECT_INTERVALS, witnesses_of
from raild.detect.snapshot import Snapshot
from raild.model.fabric import ends_of
from raild.model.finding import Finding
from raild.model.kinds import Kind
from raild.model.shard import Depth

# These come only from what this shard has read itself, wherever they are.
_OF_WITNESSES = (Kind.SPINE_DOWN, Kind.MONITOR_BLIND, Kind.VIRTUAL_RAIL_FAULT)
# The counters that show these may be at either end of a link.
_OF_EITHER_END = (Kind.CONGESTION, Kind.PAUSE_STORM, Kind.LINK_ERRORS, Kind.LINK_AT_RISK)
# A fault anywhere under a job can bring these about.
_OF_EFFECTS = (Kind.JOB_STALLED, Kind.JOB_SLOWED, Kind.ECMP_IMBALANCE, Kind.QP_SKEW)


def _devices(snapshot: Snapshot, finding: Finding) -> set[str]:
    where = finding.where
    devices = {*filter(None, (where.node, where.switch)), *(end.device for end in finding.members)}
    if finding.kind in _OF_EITHER_END:
        devices.update(end.device for end in ends_of(scope.links_of(snapshot.fabric, finding)))
    return devices or set(snapshot.placement.nodes.get(where.job_id or "", finding.impact.nodes))


def left_to_others(snapshot: Snapshot, switch: str | None) -> bool:
    """Only the switches below a silent spine can tell whether it is dead, and other shards read all of those."""
    share, switches = snapshot.share, snapshot.fabric.switches
    if switch not in share.upper or switch not in switches or switches[switch].guid:
        return False
    below = {link.lower.device for link in switches[switch].downlinks}
    read = [name for name in below if name in switches and switches[name].ports is not None]
    return bool(read) and not any(name in share or name in share.upper for name in read)


def _may_show_death(snapshot: Snapshot, finding: Finding) -> bool:
    """Without the word of the switches below it, a dead spine looks like a silent one whose links are down."""
    if finding.kind != Kind.LINK_DOWN:
        return finding.kind == Kind.TARGET_UNREACHABLE
    witnesses, spine = witnesses_of(snapshot), snapshot.fabric.switches.get(finding.where.switch or "")
    if spine is None:
        return False
    every_uplink = bool(spine.uplinks) and set(spine.uplinks) <= set(scope.links_of(snapshot.fabric, finding))
    returning = witnesses.rebooted(spine.name, CONNECT_INTERVALS) or witnesses.booting(spine.name)
    return every_uplink or returning or not any(map(witnesses.link_up, spine.downlinks))


def lone_nodes(snapshot: Snapshot) -> list[str]:
    """Return a shard's nodes, if they are all that it reads and other shards have more.

    Their reboot silences all that the shard hears, though one daemon would still hear the rest.
    """
    share = snapshot.share
    own = [t for t in snapshot.targets_of("node", "switch", "subnet") if share.depth(t) > Depth.MAP]
    if any(target.kind != "node" for target in own) or all(node.name in share for node in snapshot.fabric.gpu_nodes):
        return []
    return [target.name for target in own]


def is_own(snapshot: Snapshot, finding: Finding) -> bool:
    share, where = snapshot.share, finding.where
    if not share.partial or finding.kind in _OF_WITNESSES:
        return True
    if where.switch in share.upper and _may_show_death(snapshot, finding):
        return not left_to_others(snapshot, where.switch)
    if devices := _devices(snapshot, finding):
        return any(device in share for device in devices)
    return where.unit is None or where.unit in share.units


def _doubt(snapshot: Snapshot, finding: Finding) -> str | None:
    if not is_own(snapshot, finding):
        return "sees this only from afar, and the shard that has it reports it"
    if finding.kind in (Kind.CONGESTION, Kind.PAUSE_STORM):
        return "follows pauses only over its own devices, so they may start or end in another"
    if finding.kind == Kind.LINK_ERRORS and any(device not in snapshot.share for device in _devices(snapshot, finding)):
        return "reads one end of this link, so damaged frames may have come from farther away"
    nodes = (node for job_id in finding.impact.job_ids for node in snapshot.placement.nodes.get(job_id, ()))
    if finding.kind in _OF_EFFECTS and any(node not in snapshot.share for node in nodes):
        return "reads only some nodes of the jobs, so the cause may be in another"
    if finding.kind in _OF_WITNESSES or (finding.kind == Kind.NODE_DOWN and not finding.where.node):
        return "reads only its own units, and others may see more"
    return None


def with_doubt(snapshot: Snapshot, finding: Finding) -> Finding:
    if not snapshot.share.partial or not (doubt := _doubt(snapshot, finding)):
        return finding
    return replace(finding, partial=True, action=f"Partial: {snapshot.share.shard} {doubt}. {finding.action}")
