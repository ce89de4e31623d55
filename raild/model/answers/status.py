"""The fabric's state."""

from collections.abc import Sequence
from typing import Annotated, Any, TypedDict

from raild.model.answers.findings import BriefFinding, Findings, Freshness, LinkPlace, MountJson, WindowJson


class Outline(TypedDict):
    """The fabric's shape in numbers."""

    layout: str
    """`rail`, `rail_only`, `top_of_rack`, `dual_leaf` or `unknown`."""
    rails: int
    """How many rails it has."""
    units: int
    """How many units."""
    nodes: int
    """How many GPU nodes."""
    leaves: int
    """How many leaves."""
    switches: int
    """How many switches, with the leaves."""


class LeafState(TypedDict):
    """A leaf of a rail."""

    switch: str
    """Its name."""
    up: bool | None
    """Whether it is up."""


class RailJson(TypedDict):
    """One rail of one unit. Rates are the sums over its NICs."""

    unit: str | None
    """The unit."""
    rail: int
    """The rail, counted from 0."""
    plane: str | None
    """Its plane, on a fabric that has several."""
    leaves: list[LeafState]
    """The leaves that its NICs are cabled to."""
    links_expected: int
    """How many links its NICs have."""
    links_up: int
    """How many of them are seen up."""
    links_down: int
    """How many are seen down."""
    findings: list[BriefFinding]
    """The open findings on those links."""
    receive_bytes_per_second: float | None
    """What the NICs receive."""
    transmit_bytes_per_second: float | None
    """What the NICs send."""
    cnp_handled_per_second: float | None
    """The congestion notifications that slow their sending."""
    ack_timeouts_per_second: float | None
    """Their packets that went unanswered."""
    receive_wait_ticks_per_second: float | None
    """On InfiniBand, the ticks for which the leaves wait to send to them."""


class TargetJson(TypedDict):
    """Something that raild polls."""

    target: str
    """Its name."""
    source: str
    """How it is polled, such as `snmp`."""
    kind: str
    """What it is: `switch`, `node`, `subnet` or `jobs`."""
    up: bool | None
    """Whether it answers, or null if it has not been tried."""
    error: str | None
    """Why the last poll failed."""
    last_success: str | None
    """When it last answered."""
    gaps: Sequence[str]
    """Sentences that say what could not be read from it."""


class InventoryJson(TypedDict):
    """The inventory from which one group takes its names."""

    inventory: str
    """Its place in the configuration, such as `nodes[0].slurm`."""
    known: bool
    """raild has a list from it, now or from earlier."""
    devices: int
    """The number of devices in the group."""
    problem: str | None
    """Why its last answer was not good. raild retires nothing meanwhile."""
    unlisted: list[str]
    """The devices that it no longer lists, and that raild has not retired."""
    in_other_groups: list[str]
    """The devices that it lists, and that another group has."""
    notes: list[str]
    """Sentences about entries that raild could not use."""


class Status(Findings):
    """The state of the fabric and of raild."""

    version: str
    """The daemon's release."""
    cluster: str | None
    """The cluster's name in the configuration."""
    fabric: Annotated[dict[str, Any], Outline]
    """The fabric's shape."""
    rails: list[RailJson]
    """Each rail of each unit."""
    targets: list[TargetJson]
    """What raild polls."""
    blind_spots: list[str]
    """Sentences that say where the absence of findings means nothing."""
    troubles: list[str]
    """Sentences about raild's own problems, such as a state file that cannot be written."""
    inventories: list[InventoryJson]
    """Each group's inventory."""
    maintenance: list[WindowJson]
    """The maintenance windows."""
    jobs_stale: bool
    """The list of jobs is out of date."""


class LocatedLink(LinkPlace):
    """One wire on the way from a rank to a switch port."""

    mounts: list[MountJson]
    """The rack and position of the device at each end, where it has one."""
    job_id: str | None
    """The job that uses it."""
    rank: int | None
    """The rank that uses it."""
    gpu: int | None
    """That rank's GPU on the node."""
    findings: list[BriefFinding]
    """The open findings on it, worst first, with those of several links or a whole device. A link can be up and have
    some.
    """
    rank_basis: str | None
    """Whether the rank is `observed`, `declared`, `assumed` or `unknown`."""
    rail_basis: str | None
    """Whether the rail is `observed`, `declared` or `assumed`."""
    link_basis: str | None
    """Whether the cable's far end is `observed`, `declared` or `assumed`."""


class Located(Freshness):
    """The chains of a job, a rank or a piece of hardware."""

    links: list[LocatedLink]
    """A row for each wire."""
    jobs_stale: bool
    """The list of jobs is out of date."""
