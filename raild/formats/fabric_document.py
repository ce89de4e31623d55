"""This module writes the fabric as JSON for the daemon, and reads it back for the verbs. Its fields are public."""

import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

from raild.formats.text import decode, decompress, whole_number
from raild.model.answers.findings import BriefFinding
from raild.model.errors import FormatError
from raild.model.fabric import Basis, Fabric, Layout, Link, Nic, Node, Switch, Tier
from raild.model.inventory import NvlinkReach, PcieLink, Role
from raild.model.names import natural, printable
from raild.model.observation import Endpoint, nic_port, switch_port
from raild.model.racks import Mount

Document = dict[str, Any]
# People save the document, and give it as --fabric.
FORMAT_VERSION = 1
# These are the keys for the far end of each kind of link.
_FROM_NIC, _UPLINK, _OTHER = ("switch", "port"), ("far_switch", "far_port"), ("far_device", "far_port")


def outline(fabric: Fabric) -> Document:
    return {
        "layout": fabric.layout,
        "rails": len({rail.rail for rail in fabric.rails}),
        "units": len({node.unit for node in fabric.gpu_nodes} - {None}),
        "nodes": len(fabric.gpu_nodes),
        "leaves": len(fabric.leaves),
        "switches": len(fabric.switches),
    }


def dump(
    fabric: Fabric,
    link_up: Callable[[Link], bool | None],
    link_speed: Callable[[Link], int | None] = lambda _: None,
    findings: Callable[[Link], list[BriefFinding]] = lambda _: [],
) -> Document:
    """`link_speed` is in bytes a second."""

    def far_end(link: Link, keys: tuple[str, str] = _FROM_NIC) -> Document:
        state = {"up": link_up(link), "findings": findings(link), "basis": link.basis, "absent": link.missing}
        speed_bps = 8 * (link_speed(link) or 0) or link.speed_bps
        return {keys[0]: link.switch, keys[1]: link.port, "speed_bps": speed_bps, **state}

    def hca(nic: Nic) -> Document:
        fields = ("hca", "role", "role_basis", "rail", "rail_basis", "plane", "gpus", "addresses", "gids", "lids")
        return {
            **{field: getattr(nic, field) for field in fields},
            "nic": nic.card,
            "guid": nic.guid or None,
            "bond_mode": nic.bond_mode or None,
            "pcie": [asdict(link) for link in nic.pcie],
            "links": [{"nic_port": link.lower.nic_port, **far_end(link)} for link in nic.links],
        }

    def mounted(name: str) -> Document:
        mount = fabric.mounts.get(name)
        return {"rack": mount and mount.rack, "position": mount and mount.position}

    def node(found: Node) -> Document:
        return {
            "node": found.name,
            "unit": found.unit,
            **mounted(found.name),
            "gpu_count": found.gpu_count,
            "basis": found.basis,
            "unidentified": found.unidentified or None,
            "addresses": found.addresses,
            "nvlink_domain": found.nvlink_domain,
            "nvlink_reach": found.nvlink,
            "nics": list(map(hca, found.nics)),
        }

    def switch(found: Switch) -> Document:
        return {
            "switch": found.name,
            **{field: getattr(found, field) for field in ("tier", "rail", "plane", "unit", "partner", "ports")},
            **mounted(found.name),
            "guid": found.guid or None,
            "subnet": found.subnet or None,
            "uplinks": [{"port": link.lower.name, **far_end(link, _UPLINK)} for link in found.uplinks],
        }

    return {
        "format_version": FORMAT_VERSION,
        "fabric": outline(fabric),
        "nodes": list(map(node, fabric.nodes.values())),
        "switches": list(map(switch, fabric.switches.values())),
        "other_links": [
            {"device": link.lower.device, "port": link.lower.name, **far_end(link, _OTHER)}
            for link in fabric.other_links
        ],
    }


def _pcie_link(entry: Document) -> PcieLink:
    widths = {key: whole_number(entry[key]) for key in ("width", "max_width")}
    speeds: Document = {key: float(entry[key]) for key in ("speed_gts", "max_speed_gts") if entry[key]}
    return PcieLink(str(entry["address"]), **widths, **speeds)


def load(document: Document) -> Fabric:
    if document["format_version"] > FORMAT_VERSION:
        raise FormatError(f"a newer raild wrote this fabric, in format {document['format_version']}; upgrade this one")
    downlinks: defaultdict[str | None, list[Link]] = defaultdict(list)
    up: dict[Endpoint, bool | None] = {}
    tiers = {entry["switch"]: Tier(entry["tier"]) for entry in document["switches"]}

    def link(lower: Endpoint, entry: Document, keys: tuple[str, str] = _FROM_NIC) -> Link:
        upper = switch_port(far, entry[keys[1]] or "") if (far := entry[keys[0]]) else None
        up[lower] = entry["up"]
        return Link(lower, upper, Basis(entry["basis"]), entry.get("speed_bps"), entry["absent"])

    def hca(node: str, entry: Document) -> Nic:
        links = tuple(link(nic_port(node, entry["hca"], wire["nic_port"]), wire) for wire in entry["links"])
        for wire in links:
            if entry["role"] == Role.COMPUTE and tiers.get(wire.switch) is Tier.LEAF:
                downlinks[wire.switch].append(wire)
        return Nic(
            node,
            entry["hca"],
            role=Role(entry["role"]),
            role_basis=Basis(entry["role_basis"]),
            card=entry["nic"],
            links=links,
            rail=entry["rail"],
            rail_basis=Basis(entry["rail_basis"]) if entry["rail_basis"] else None,
            plane=entry["plane"],
            bond_mode=entry["bond_mode"] or "",
            guid=entry["guid"] or "",
            lids=tuple(entry.get("lids", ())),
            pcie=tuple(map(_pcie_link, entry.get("pcie", ()))),
            **{field: tuple(entry[field]) for field in ("gpus", "addresses", "gids")},
        )

    nodes = {
        (name := entry["node"]): Node(
            name,
            tuple(hca(name, nic) for nic in entry["nics"]),
            gpu_count=entry["gpu_count"],
            unit=entry["unit"],
            basis=Basis(entry["basis"]),
            unidentified=entry["unidentified"] or "",
            addresses=tuple(entry.get("addresses", ())),
            nvlink_domain=entry.get("nvlink_domain"),
            nvlink=NvlinkReach(entry["nvlink_reach"]) if entry.get("nvlink_reach") else None,
        )
        for entry in document["nodes"]
    }
    uplinks = {
        entry["switch"]: tuple(link(switch_port(entry["switch"], e["port"]), e, _UPLINK) for e in entry["uplinks"])
        for entry in document["switches"]
    }
    for uplink in (uplink for links in uplinks.values() for uplink in links):
        downlinks[uplink.switch].append(uplink)
    switches = {
        (name := entry["switch"]): Switch(
            name,
            tiers[name],
            downlinks=tuple(sorted(downlinks[name], key=lambda link: natural(link.port or ""))),
            uplinks=uplinks[name],
            guid=entry["guid"] or "",
            subnet=entry["subnet"] or "",
            ports=None if entry["ports"] is None else tuple(entry["ports"]),
            **{field: entry[field] for field in ("rail", "plane", "unit", "partner")},
        )
        for entry in document["switches"]
    }
    others = tuple(
        link(switch_port(entry["device"], entry["port"]), entry, _OTHER) for entry in document["other_links"]
    )
    devices = (*((e["node"], e) for e in document["nodes"]), *((e["switch"], e) for e in document["switches"]))
    mounts = {name: Mount(name, entry["rack"], entry["position"]) for name, entry in devices if entry.get("rack")}
    fabric = Fabric(nodes, switches, Layout(document["fabric"]["layout"]), others, mounts=mounts)
    return replace(fabric, saved_states={link: up[link.lower] for own in fabric.links_up_from.values() for link in own})


def is_document(data: bytes) -> bool:
    """Tell whether the data begins as a JSON object does, in any encoding."""
    return decompress(data)[:4096].lstrip(b"\xef\xbb\xbf\xfe\xff\0 \t\r\n").startswith(b"{")


def parse(data: bytes) -> Fabric:
    """Read a saved answer of the daemon's. It may have been edited since, so its types and its text are checked."""
    from pydantic import TypeAdapter

    def cleaned(entry: Document) -> Document:
        return {key: printable(value) if isinstance(value, str) else value for key, value in entry.items()}

    try:
        document = json.loads(decode(decompress(data)), object_hook=cleaned)
        fabric = load(document)
        adapter = TypeAdapter(Fabric)
        adapter.validate_python(adapter.dump_python(replace(fabric, saved_states={}), warnings="error"))
        if not all(link.switch in fabric.switches for link in fabric.links if link.upper):
            raise LookupError
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        raise FormatError("this is not a whole answer of the daemon's /api/v1/fabric; save that again") from None
    if not fabric.leaves:
        raise FormatError("the daemon knew no leaf when this was saved; `raild status` says what it lacks")
    doubts = [
        f"the daemon {state} when this map was saved, so the map may be wrong"
        for state, holds in (("was starting", document.get("ready") is False), ("was stuck", document.get("stale")))
        if holds
    ]
    return replace(fabric, gaps=tuple(doubts))
