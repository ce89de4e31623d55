"""This module reads nodes' states, partitions and reservations from sinfo, scontrol and slurmrestd."""

import json
import re

from raild.formats.schedulers import hostlist
from raild.model.errors import FormatError
from raild.model.grouping import grouped
from raild.model.names import printable
from raild.model.offer import Offer, Partition, Reservation

SINFO_FORMAT = "%N|%P|%a|%T"
_ROW = re.compile(r"^([^\s|]+)\|([^\s|]+)\|(\w+)\|([^\s|]+)[ \t\r]*$", re.MULTILINE)
_RESERVATION = re.compile(r"^ReservationName=(.+?) StartTime=(\d{1,12}) EndTime=\S+ Duration=\S+ +Nodes=(\S*)", re.M)
# These flags of slurmrestd say how a node came to be, and nothing of whether it is free.
_ORIGINS = {"cloud", "dynamic", "dynamic_norm", "dynamic_future"}


@hostlist.limited()
def parse(sinfo: str, reservations: str = "") -> Offer:
    """Read `sinfo -h -N` in SINFO_FORMAT, and `scontrol -o show reservation` with times in Unix seconds."""
    rows = [tuple(map(printable, row)) for row in _ROW.findall(sinfo)]
    if not rows:
        raise FormatError("sinfo lists no node")
    members = grouped(((partition, available), node) for node, partition, available, _ in rows)
    reserved = _RESERVATION.findall(reservations)
    if len(reserved) != reservations.count("ReservationName="):
        raise FormatError("scontrol lists a reservation that raild cannot read")
    return Offer(
        {node: state for node, _, _, state in rows},
        {
            name.removesuffix("*"): Partition(frozenset(nodes), name.endswith("*"), available == "up")
            for (name, available), nodes in members.items()
        },
        {
            printable(name): Reservation(frozenset(() if nodes == "(null)" else hostlist.expand(nodes)), float(start))
            for name, start, nodes in reserved
        },
    )


@hostlist.limited()
def parse_json(text: str, reservations: str = '{"reservations": []}') -> Offer:
    """Read slurmrestd's nodes and reservations. Flags are in state from v0.0.39, and in state_flags before."""
    try:
        nodes = json.loads(text)["nodes"]
        states = {}
        for node in nodes:
            state = node["state"] if isinstance(node["state"], list) else [node["state"]]
            words = [word.lower() for word in (*state, *(node.get("state_flags") or ()))]
            states[printable(node["name"])] = printable("+".join(word for word in words if word not in _ORIGINS))
        members = grouped((printable(p), printable(n["name"])) for n in nodes for p in n.get("partitions") or ())
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise FormatError("the reply is not a slurmrestd node list") from None
    return Offer(
        states, {name: Partition(frozenset(own)) for name, own in members.items()}, _reservations(reservations)
    )


def _reservations(text: str) -> dict[str, Reservation]:
    """Newer versions wrap a time in an object. A reservation of licences alone has no nodes."""
    try:
        return {
            printable(own["name"]): Reservation(
                frozenset(hostlist.expand(own["node_list"]) if own.get("node_list") else ()),
                float(start["number"] if isinstance(start := own["start_time"], dict) else start),
            )
            for own in json.loads(text)["reservations"]
        }
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        raise FormatError("the reply is not a slurmrestd reservation list") from None
