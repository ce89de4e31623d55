"""The cabling audit as JSON, the same from the daemon and from files. Its fields are public."""

from collections.abc import Iterable

from raild.detect.cabling import Audit
from raild.detect.cabling.capacity import Capacity
from raild.formats import fabric_document, finding_document
from raild.formats.fabric_document import Document
from raild.model.fabric import Basis, Fabric
from raild.model.finding import Finding, worst_first


def dump(fabric: Fabric, audit: Audit, findings: Iterable[Finding]) -> Document:
    gpu_nodes = {node.name for node in fabric.gpu_nodes}
    units: dict[str, list[str]] = {}
    for node in fabric.gpu_nodes:
        if node.unit is not None:
            units.setdefault(node.unit, []).append(node.name)
    return {
        "fabric": fabric_document.outline(fabric),
        "findings": list(map(finding_document.dump, worst_first(findings))),
        "units": [{"unit": unit, "nodes": nodes} for unit, nodes in units.items()],
        "leaves": list(map(_leaf, audit.capacities)),
        "service_hosts": [
            n.name for n in fabric.nodes.values() if n.nics and n.name not in gpu_nodes and not n.unidentified
        ],
        "notes": list(_notes(fabric, audit)),
    }


def _leaf(capacity: Capacity) -> Document:
    leaf = capacity.leaf
    return {
        "switch": leaf.name,
        "unit": leaf.unit,
        "rail": leaf.rail,
        "plane": leaf.plane,
        "nics": capacity.nics,
        "uplinks": None if capacity.uplinks_expected is None else len(leaf.uplinks),
        "uplinks_expected": capacity.uplinks_expected,
        "downlink_bps": capacity.down_bps or None,
        "uplink_bps": capacity.up_bps or None,
        "subscription_ratio": capacity.ratio and round(capacity.ratio, 4),
    }


def _notes(fabric: Fabric, audit: Audit) -> Iterable[str]:
    """What the audit could not check."""
    if not fabric.gpu_nodes:
        yield "no host is named, so no NIC's cable was checked"
    elif any(nic.rail_basis is Basis.ASSUMED for nic in fabric.compute_nics):
        yield "rail numbers are assumed from the order of the NICs; gpu_index in a cabling table declares them"
    if unread := sum(capacity.uplinks_expected is None for capacity in audit.capacities):
        yield f"uplinks were not checked on {unread} of {len(audit.capacities)} leaves, which have not been read"
