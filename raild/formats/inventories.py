"""The devices that other systems list: Prometheus's target groups, and the nodes of Slurm and Kubernetes."""

import ipaddress
import json
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from pydantic import BaseModel, model_validator

from raild.formats import yaml_document
from raild.formats.schedulers import kubernetes
from raild.formats.text import decode
from raild.model.errors import FormatError

SINFO_FORMAT = "%N|%o|%R|%G"
_SHAPE = "should be a list of groups, each with targets and labels"
_HOST_NAME = re.compile(r"(?=.{1,253}$)\w[\w-]{0,62}(\.\w[\w-]{0,62})*", re.ASCII)
_TARGET = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([^:]+?)\.?)(?::[0-9]{1,5})?")
_GPU_GRES = re.compile(r"(?:^|,)gpu(?:[:(,]|$)")


class Entry(NamedTuple):
    """An entry is as the inventory gave it, so it may hold any text."""

    name: str
    # This is empty if the inventory gives no address.
    host: str = ""
    # This is the file or the partition that lists it, where each can fail by itself.
    part: str = ""


def is_host(text: str) -> bool:
    """Say whether this names one machine. Nothing else may reach a socket, a path on a node or a label."""
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        # A resolver reads 1.2.3 and 0x7f000001 as addresses.
        return bool(_HOST_NAME.fullmatch(text)) and not re.fullmatch(r"(?i)(\.?(\d+|0x[\da-f]+)(?=\.|$))+", text)
    address = getattr(address, "ipv4_mapped", None) or address
    return not (address.is_multicast or address.is_unspecified or address.is_link_local or "%" in text)


class _Groups(BaseModel):
    groups: list[Any] = []

    @model_validator(mode="before")
    @classmethod
    def _bare_list(cls, data: Any) -> Any:
        if data and not (isinstance(data, dict) and data.keys() == {"groups"}):
            raise yaml_document.refusal(_SHAPE)
        return data


def parse_target_groups(
    data: bytes, *, is_json: bool, name_label: str = "", labels: Mapping[str, str] | None = None
) -> list[Entry]:
    """Read file_sd or http_sd. As in Prometheus, a pattern must match a whole value, and a missing label is empty."""
    try:
        groups = json.loads(decode(data)) if is_json else yaml_document.parse(data, _Groups, list_key="groups").groups
    except (ValueError, RecursionError):
        raise FormatError("it is not JSON, or is cut short") from None
    if not isinstance(groups, list):
        raise FormatError(f"it {_SHAPE}")
    entries = []
    for number, group in enumerate(groups, 1):
        # Prometheus refuses these too. They mean a wrong file or half of one, and not one odd device.
        if not isinstance(group, dict) or group.keys() - {"targets", "labels"}:
            raise FormatError(f"group {number} should have only targets and labels")
        targets, own = group.get("targets") or [], group.get("labels") or {}
        if not isinstance(targets, list) or not isinstance(own, dict):
            raise FormatError(f"in group {number}, targets should be a list and labels a mapping")
        if all(re.fullmatch(pattern, _text(own.get(key)), re.DOTALL) for key, pattern in (labels or {}).items()):
            for host in map(_without_port, targets):
                entries.append(Entry(_without_port(own.get(name_label)) if name_label else host, host or "?"))
    return entries


def _text(value: object) -> str:
    return "" if value is None else str(value)


def _without_port(target: object) -> str:
    """The port is an exporter's."""
    match = _TARGET.fullmatch(_text(target))
    return match[1] or match[2] if match else _text(target)


def parse_sinfo(text: str, partitions: Collection[str], *, gpus_only: bool) -> list[Entry]:
    """Read `sinfo -h -N` in SINFO_FORMAT, which has a row for each node in each of its partitions."""
    rows = (cells for line in text.splitlines() if len(cells := line.strip().split("|")) == 4)
    return _of_slurm(((name, host, [part], gres) for name, host, part, gres in rows), partitions, gpus_only)


def parse_slurm_nodes(text: str, partitions: Collection[str], *, gpus_only: bool) -> list[Entry]:
    """Read slurmrestd's list of nodes. Like sinfo, this leaves out those that are only planned for the future."""
    try:
        reply = json.loads(text)
        if reply.get("errors"):
            raise FormatError("slurmrestd reports an error in its list of nodes; check slurmctld")
        rows = [
            (_text(node.get("name")), _text(node.get("address")), node.get("partitions") or (), _text(node.get("gres")))
            for node in reply["nodes"]
            if isinstance(node, dict) and not re.search(r"\bFUTURE", str(node.get("state")).upper())
        ]
        return _of_slurm(rows, partitions, gpus_only)
    except (*kubernetes.UNREADABLE, RecursionError):
        raise FormatError("the reply is not a slurmrestd node list") from None


def _of_slurm(
    rows: Iterable[tuple[str, str, Collection[str], str]], partitions: Collection[str], gpus_only: bool
) -> list[Entry]:
    return [
        Entry(name, "" if host == "(null)" else host, part)
        for name, host, own, gres in rows
        if _GPU_GRES.search(gres) or not gpus_only
        for part in ([part for part in partitions if part in own] if partitions else [""])
    ]


def read_kubernetes_node(node: kubernetes.Object, *, gpus_only: bool) -> Entry | None:
    """A node whose device plug-in has died offers no GPU, but still has the resource's name in its capacity."""
    status, labels = node.get("status", {}), node["metadata"].get("labels", {})
    has_gpus = any(map(kubernetes.is_gpu, status.get("capacity", {}))) or labels.get("nvidia.com/gpu.present") == "true"
    hosts = (_text(own["address"]) for own in status.get("addresses", ()) if own["type"] == "InternalIP")
    return Entry(_text(node["metadata"]["name"]), next(hosts, "")) if has_gpus or not gpus_only else None
