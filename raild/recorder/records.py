"""What a recording holds beside events, and the names under which all of it is stored.

These names are the format, as those in `store/schema.py` are. A new field needs a default, and any other change needs
a new FORMAT.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from raild.engine.engine import Saved
from raild.model import cable_record, events, inventory, job, nvlink, observation, routes, shard
from raild.model.finding import Finding
from raild.model.signals import Scope
from raild.model.subnet import Survey
from raild.store import schema
from raild.topology.memory import KnownTopology

FORMAT = 1


@dataclass(frozen=True)
class Header:
    format: int
    # This is the version of the raild that was recorded.
    version: str
    anonymised: bool = False


class Start(StrEnum):
    # The daemon started here, so the checkpoint has all that its engine knew.
    FRESH = "fresh"
    # The records before this lead up to it.
    FOLLOWS = "follows"
    # The daemon was running, but what it heard before this is lost. A replay needs a lead-in to learn as much.
    COLD = "cold"


@dataclass(frozen=True)
class Checkpoint:
    start: Start
    saved: Saved
    shard: shard.Shard
    now: float = 0.0
    interval: float = 0.0
    # So many records after this one repeat what still stands, such as the settings and each target's last answer.
    standing: int = 0


@dataclass(frozen=True)
class Settings:
    """These are for the reader. The engine needs only the event `Configured`."""

    values: Mapping[str, Any]


@dataclass(frozen=True)
class Judged:
    """The daemon's last evaluation gave these findings. None stands for the same ids and severities as before."""

    findings: tuple[Finding, ...] | None


@dataclass(frozen=True)
class End:
    """A file without this was cut short."""


Record = events.Event | Header | Checkpoint | Settings | Judged | End


@dataclass(frozen=True)
class Keys:
    """Devices that are alike share one list of keys. Observations name each list by its place among them, from 0."""

    # Each has the scope, the port or hca, the NIC's port, the signal's name, the lane, the part and the bits.
    keys: tuple[tuple[Scope, str, str, str, str, str, int], ...]


@dataclass(frozen=True)
class Counters:
    """This is an observation whose arrays are packed, as differences from its target's last one with these keys."""

    target: observation.Target
    keys: int
    valid: str
    values: str
    times: str | None
    time: float
    received: float
    boot: str
    part_seconds: Mapping[str, float]
    gaps: tuple[str, ...]
    zero_at: float | None = None


@dataclass(frozen=True)
class SubnetPoll:
    target: observation.Target
    received: float
    observations: tuple[Counters, ...]
    # True stands for this target's last survey.
    survey: Survey | bool | None
    unread: Mapping[str, str] | None
    gaps: tuple[str, ...]
    sample_interval: float | None


@dataclass(frozen=True)
class RoutePoll:
    target: observation.Target
    # True stands for this target's last tables.
    tables: routes.RouteTables | bool
    time: float
    received: float
    gaps: tuple[str, ...]


@dataclass(frozen=True)
class Poll:
    """This is the event `Polled`. It has exactly one of the answers."""

    duration_seconds: float
    counters: Counters | None = None
    subnet: SubnetPoll | None = None
    routes: RoutePoll | None = None
    jobs: job.JobList | None = None
    nvlinks: nvlink.NvlinkReport | None = None


@dataclass(frozen=True)
class Known:
    """This is one inventory of the next checkpoint. A line with all of them would be too long."""

    inventory: inventory.Inventory


# Each line of a file is an object with one of these names as its only key.
LINES: Mapping[type, str] = {
    Header: "raild_recording",
    Known: "known",
    Checkpoint: "checkpoint",
    Settings: "settings",
    Keys: "keys",
    Poll: "polled",
    Judged: "judged",
    End: "end",
    events.Configured: "configured",
    events.Discovered: "discovered",
    events.Failed: "failed",
    events.Mishap: "mishap",
    events.Asked: "asked",
    events.RanksObserved: "ranks_observed",
    events.Assessed: "assessed",
    events.Divided: "divided",
    events.Adopted: "adopted",
    events.Order: "order",
    events.Stepped: "stepped",
}

FIELDS: Mapping[type, str] = {
    **schema.FIELDS,
    Header: "format version anonymised",
    Known: "inventory",
    Start: "fresh follows cold",
    Checkpoint: "start saved shard now interval standing",
    Saved: "memory findings jobs drained accepted history",
    KnownTopology: "inventories cables unit_names surveys",
    Settings: "values",
    Judged: "findings",
    End: "",
    Keys: "keys",
    Poll: "duration_seconds counters subnet routes jobs nvlinks",
    Counters: "target keys valid values times time received boot part_seconds gaps zero_at",
    SubnetPoll: "target received observations survey unread gaps sample_interval",
    RoutePoll: "target tables time received gaps",
    events.Configured: "declared targets interval by_lane stall_after",
    events.Discovered: "found source",
    events.Failed: "target time error duration_seconds pending unpolled no_worker hidden",
    events.Mishap: "target what until",
    events.Asked: "device time patience",
    events.RanksObserved: "job ranks",
    events.Assessed: "risks",
    cable_record.Risk: "lower name reason evidence remedy advice specific stale",
    events.Divided: "share",
    events.Adopted: "findings",
    events.Order: "now unix_time open_window end_windows forget",
    events.Stepped: "",
    observation.Target: "name source kind",
    inventory.Declarations: "switches nodes cabling roles units subnets plan nvlink_domains nvlink_off mounts",
    inventory.CablingRow: "node hca gpu_index switch port nic_port place mounts",
    inventory.Role: "compute storage management",
    inventory.Subnet: "name plane descriptions",
    inventory.PlannedCable: "one other place mounts site_wide",
    inventory.PlannedEnd: "device port",
    job.JobList: "target jobs received drained gaps drained_gap",
    nvlink.NvlinkReport: "target received gpus lost uptime_seconds part_seconds gaps",
    nvlink.Gpu: "index model address live inactive mig registration domain errors",
    nvlink.Registration: "none pending failed done",
    routes.RouteTables: "vrfs",
    routes.Vrf: "interfaces routes paths sessions",
    shard.Shard: "number of",
    shard.Share: "shard devices units upper",
}
