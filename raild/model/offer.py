"""An offer is what the scheduler would give a new job at present: its nodes' states, partitions and reservations."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple


class Partition(NamedTuple):
    nodes: frozenset[str]
    default: bool = False
    up: bool = True


class Reservation(NamedTuple):
    nodes: frozenset[str]
    # This is in Unix seconds.
    start: float


@dataclass(frozen=True)
class Offer:
    # This has each node's state in Slurm's words, such as idle, down* or reserved.
    states: Mapping[str, str]
    partitions: Mapping[str, Partition]
    # These have not ended.
    reservations: Mapping[str, Reservation]
    # Kubernetes has neither partitions nor reservations.
    scheduler: str = "Slurm"
