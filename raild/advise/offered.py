"""This module finds the nodes that the scheduler would not give to a job in some partition or reservation."""

from collections.abc import Iterable

from raild.formats.wording import listed
from raild.model.errors import FormatError, NotFound
from raild.model.fabric import Fabric
from raild.model.offer import Offer

# Slurm starts no job that could run into a reservation. raild does not know the time limit, and takes it for this.
JOB_SECONDS = 86400


def default_partition(offer: Offer) -> str | None:
    return next((name for name, partition in offer.partitions.items() if partition.default), None)


def withheld(
    fabric: Fabric, offer: Offer, partition: str | None, reservation: str | None, now: float
) -> dict[str, str]:
    """Return the reason for each GPU node that cannot be had."""
    reservations, scheduler = offer.reservations, offer.scheduler
    for word, name, known in (("partition", partition, offer.partitions), ("reservation", reservation, reservations)):
        if name is not None and name not in known:
            raise NotFound(f"{scheduler} has no {word} {name[:60]!r}; it has {listed(sorted(known)[:20] or ['none'])}")
    if reservation and reservations[reservation].start > now:
        raise FormatError(f"the reservation {reservation} has not begun")
    usable = {n for name, p in offer.partitions.items() if p.up and partition in (None, name) for n in p.nodes}
    others = (
        (name, own) for name, own in reservations.items() if name != reservation and own.start < now + JOB_SECONDS
    )
    reserved = {node: name for name, own in others for node in own.nodes}

    def obstacles(node: str) -> Iterable[str]:
        if partition and node not in offer.partitions[partition].nodes:
            yield f"not in partition {partition}"
        if offer.partitions and node not in usable:
            yield "in no partition that is up"
        if reservation and node not in reservations[reservation].nodes:
            yield f"not in reservation {reservation}"
        if node in reserved:
            yield f"reserved for {reserved[node]}"
        if offer.states[node] not in (("idle", "reserved", "idle+reserved") if reservation else ("idle",)):
            yield f"{offer.states[node]} in {scheduler}"

    reasons = {fabric.node_names.find(node): next(iter(obstacles(node)), "") for node in offer.states}
    stranger = f"not known to {scheduler}"
    return {node.name: why for node in fabric.gpu_nodes if (why := reasons.get(node.name, stranger))}
