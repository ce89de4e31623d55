"""This module writes the cabling audit as JSON, alike from the daemon and from files. Its fields are public."""

from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import replace

from raild.detect.cabling import Audit, OtherFabric, audit, on_map
from raild.detect.cabling.capacity import Capacity
from raild.detect.cabling.plan import compare, labelled_ports
from raild.detect.racks import with_mounts
from raild.formats import fabric_document, finding_document
from raild.formats.fabric_document import Document
from raild.formats.wording import count, hosts
from raild.model.errors import FormatError
from raild.model.fabric import Basis, Fabric
from raild.model.finding import Finding, Severity, worst_first
from raild.model.grouping import grouped
from raild.model.inventory import PlannedCable
from raild.model.kinds import Kind
from raild.model.names import natural
from raild.model.port_labels import unclear


def dump(fabric: Fabric, result: Audit, findings: Iterable[Finding]) -> Document:
    findings = worst_first(findings)
    ids = {found.id for found in findings}
    judged = {node.name for part in (fabric, *(other.fabric for other in result.others)) for node in part.gpu_nodes}
    return {
        **_layout(fabric, result),
        "findings": [finding_document.dump(with_mounts(fabric, found)) for found in findings],
        "other_fabrics": [_other(other, ids) for other in result.others],
        "service_hosts": [
            n.name for n in fabric.nodes.values() if n.nics and n.name not in judged and not n.unidentified
        ],
        "unjudged_switches": sorted(result.unjudged_switches, key=natural),
        "notes": list(_notes(fabric, result)),
    }


def _layout(fabric: Fabric, result: Audit) -> Document:
    units = grouped((node.unit, node.name) for node in fabric.gpu_nodes if node.unit is not None)
    return {
        "fabric": fabric_document.outline(fabric),
        "units": [{"unit": unit, "nodes": nodes} for unit, nodes in units.items()],
        "leaves": list(map(_leaf, result.capacities)),
    }


def _other(other: OtherFabric, ids: Container[str]) -> Document:
    """`places` has the place of each of its findings, by id, in terms of its own rails and units."""
    places = {on_map(other, f).id: finding_document.dump(f)["where"] for f, _ in other.audit.flaws}
    return {
        "name": other.name,
        **_layout(other.fabric, other.audit),
        "places": {id: place for id, place in places.items() if id in ids},
    }


def of_files(fabric: Fabric, now: float) -> Document:
    result = audit(fabric, lambda link: link.speed_bps)
    elsewhere = {on_map(other, found).id for other in result.others for found, _ in other.audit.flaws}
    findings = _proven(fabric, [found for found, _ in result.flaws if found.id not in elsewhere])
    for other in result.others:
        findings += (on_map(other, found) for found in _proven(other.fabric, [f for f, _ in other.audit.flaws]))
    return dump(fabric, result, (replace(found, since=now) for found in findings))


def _proven(fabric: Fabric, findings: list[Finding]) -> list[Finding]:
    """Leave out the absence of a cable that may be on a port whose far end the capture does not show."""
    unseen = [fabric.switches[end.device] for end in fabric.unseen_ports]
    names = {switch.name for switch in unseen}
    lacking = Counter((found.where.unit, found.where.rail) for found in findings if found.kind == Kind.NIC_MISSING)

    def explained(found: Finding) -> bool:
        unit, rail = found.where.unit, found.where.rail
        if found.kind == Kind.NIC_MISSING:
            ports = sum(leaf.unit == unit and (rail is None or leaf.rail in (None, rail)) for leaf in unseen)
            return ports >= lacking[unit, rail]
        return found.kind in (Kind.UPLINK_MISSING, Kind.OVERSUBSCRIBED) and found.where.switch in names

    return [found for found in findings if not explained(found)]


def against(document: Document, fabric: Fabric, planned: tuple[PlannedCable, ...], now: float) -> Document:
    """Return the fields of an audit that a plan changes."""
    flaws, checked = compare(fabric, planned)
    labels = unclear(labelled_ports(fabric, planned), "the plan")
    if labels and not checked:
        raise FormatError(labels[0])
    if not checked:
        raise FormatError(
            f"{planned[0].place}: neither {planned[0].one} nor any other end in the plan is in this fabric; "
            "check that the two belong together, and spell their names alike"
        )
    # The daemon may have a plan of its own.
    findings = [finding for finding in document["findings"] if finding["kind"] != Kind.PLAN_MISMATCH]
    findings += map(
        finding_document.dump, worst_first(with_mounts(fabric, replace(flaw.finding, since=now)) for flaw in flaws)
    )
    unchecked = f"{count(len(planned) - checked, 'planned cable')} out of sight went unchecked"
    return {
        "findings": sorted(findings, key=lambda finding: list(Severity).index(finding["severity"])),
        "plan": {"cables": len(planned), "checked": checked},
        "notes": list(dict.fromkeys(document["notes"] + labels + ([unchecked] if checked < len(planned) else []))),
    }


def _leaf(capacity: Capacity) -> Document:
    leaf = capacity.leaf
    return {
        "switch": leaf.name,
        "unit": leaf.unit,
        "rail": leaf.rail,
        "plane": leaf.plane,
        "nic_count": capacity.nics,
        "uplink_count": None if capacity.uplinks_expected is None else len(leaf.uplinks),
        "uplinks_expected": capacity.uplinks_expected,
        "downlink_bps": capacity.down_bps or None,
        "uplink_bps": capacity.up_bps or None,
        "subscription_ratio": capacity.ratio and round(capacity.ratio, 4),
    }


def _notes(fabric: Fabric, result: Audit) -> Iterable[str]:
    """Say what the audit could not check."""
    yield from fabric.gaps
    if not fabric.gpu_nodes:
        yield "no host is named, so no NIC's cable was checked"
    elif any(nic.rail_basis is Basis.ASSUMED for nic in fabric.compute_nics):
        yield "rail numbers are assumed from the order of the NICs; gpu_index in a cabling table declares them"
    if unread := sum(capacity.uplinks_expected is None for capacity in result.capacities):
        yield f"uplinks were not checked on {unread} of {len(result.capacities)} leaves, which have not been read"
    uplinks = (link for link in fabric.links if link.is_uplink and link.switch in fabric.switches)
    if fabric.saved_states and (unknown := sum(not link.speed_bps for link in uplinks)):
        yield f"the saved map lacks the speed of {count(unknown, 'link')} between switches, so that was not checked"
    if fabric.saved_states and any(nic.rail_basis is Basis.OBSERVED for nic in fabric.compute_nics):
        yield "the saved map lacks the nodes' PCI trees, so gpu_affinity was not checked"
    if down := [link.lower.label for link, up in fabric.saved_states.items() if up is False]:
        yield f"this is the cabling as last seen; {count(len(down), 'link was', 'links were')} down: {hosts(down)}"
