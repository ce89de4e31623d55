"""Findings, and what every answer of the daemon has."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypedDict


class ShardJson(TypedDict):
    """One of several daemons that share a fabric."""

    index: int
    """Its number."""
    count: int
    """How many shards there are."""
    units: list[str]
    """The units that it watches."""


class Freshness(TypedDict):
    """Every answer of the daemon has these fields too, unless it is an error. An empty list of findings is good news
    only if `ready` is true and `stale` is false.
    """

    ready: bool
    """Every target has been tried."""
    stale: bool
    """The last evaluation is more than three intervals old."""
    updated: str
    """The time of the last evaluation."""
    partial: bool
    """The daemon is a shard, and sees only a part of the fabric."""
    shard: ShardJson | None
    """Which shard it is, or null if it watches the whole fabric."""


class Span(TypedDict):
    """A stretch of time."""

    since: str
    """When it began."""
    until: str
    """When it ended."""


class Place(TypedDict, total=False):
    """Where something is. A key that does not apply is left out."""

    node: str
    """The node."""
    hca: str
    """The NIC, by its RDMA device name."""
    switch: str
    """The switch."""
    port: str
    """The switch's port."""
    rail: int
    """The rail, counted from 0."""
    unit: str
    """The unit."""
    job_id: str
    """The job."""
    rack: str
    """The rack, if the finding speaks for one that has gone dark."""


class MountJson(TypedDict):
    """Where a device is mounted, by NetBox or the plan."""

    device: str
    """The node or switch."""
    rack: str
    """Its rack. If several have that name, their site or location comes first, as in `ams1/A12`."""
    position: float | None
    """The lowest rack unit that it takes, which may be a half."""


class JobRanks(TypedDict):
    """Some of a job's ranks."""

    job_id: str
    """The scheduler's id of the job."""
    ranks: Sequence[int]
    """The ranks' numbers."""


class ImpactJson(TypedDict):
    """The nodes and jobs that something hits."""

    nodes: Sequence[str]
    """The nodes."""
    jobs: list[JobRanks]
    """The jobs, each with the ranks that are hit."""


class WithImpact(TypedDict):
    """A finding and a maintenance window both say whom they hit."""

    impact: ImpactJson
    """The nodes and jobs that it hits."""
    rank_basis_by_job: Mapping[str, str]
    """For each job's id, whether its ranks are `observed`, `declared`, `assumed` or `unknown`."""


class RemedyJson(TypedDict):
    """The first thing to do about a fault, for programs."""

    action: str
    """A word from a fixed list, such as `clean`, `reseat`, `check_power` or `wait`."""
    target: str | None
    """`NODE:HCA`, `SWITCH:PORT`, a device, a rack or a job; or null if the fault has no one place."""


class EffectJson(TypedDict):
    """A finding that has folded into its cause."""

    id: str
    """Its id."""
    kind: str
    """Its kind."""
    reason: str
    """Which form of its kind it is."""
    summary: str
    """A sentence that says what is wrong."""
    where: Annotated[dict[str, Any], Place]
    """Where it is."""
    caused_by: str
    """The id of the finding that speaks for it."""


class BriefFinding(TypedDict):
    """A finding, as a link or a rail lists it."""

    id: str
    """It depends only on the kind and the hardware, so it is the same after a restart."""
    kind: str
    """Its kind, such as `leaf_down`."""
    severity: str
    """`critical`, `warning` or `info`."""
    held: bool
    """raild cannot see whether the fault is still there, and keeps the finding open."""
    summary: str
    """A sentence that says what is wrong. Sentences may be reworded in any release."""
    muted: str | None
    """Why it has been lowered to `info`, such as maintenance."""


class FindingJson(BriefFinding, WithImpact):
    """One fault, with its evidence and its remedy."""

    since: str
    """When the fault began."""
    partial: bool
    """A shard found it, and lacks evidence that another shard has. `action` says which."""
    where: Annotated[dict[str, Any], Place]
    """Where the fault is."""
    mounts: list[MountJson]
    """The rack and position of each of its devices that has one."""
    dark_racks: list[str]
    """The racks that its devices went dark with."""
    evidence: Sequence[str]
    """Sentences that give the measurements."""
    action: str
    """What to do, in words."""
    reason: str | None
    """Which form of its kind it is; or `returning` while a device is back and its links are still coming up. It is null
    in history that an earlier release stored.
    """
    remedy: Annotated[dict[str, Any], RemedyJson] | None
    """The first thing to do."""
    caused_by: str | None
    """The id of the finding that speaks for it."""
    effects: list[Annotated[dict[str, Any], EffectJson]]
    """Up to 64 findings that have folded into it."""
    more_effects: int
    """How many more there are."""


class Findings(Freshness):
    """The findings that are open."""

    findings: list[FindingJson]
    """The worst comes first."""


class LinkPlace(TypedDict):
    """Where a link is. A link between switches has no node, and a NIC's link has no far switch."""

    node: str | None
    """The node."""
    hca: str | None
    """The NIC, by its RDMA device name."""
    nic_port: str | None
    """The NIC's port."""
    rail: int | None
    """The rail, counted from 0."""
    unit: str | None
    """The unit."""
    switch: str | None
    """The NIC's leaf, or the lower of two switches."""
    port: str | None
    """The port of that switch."""
    far_switch: str | None
    """The upper of two switches."""
    far_port: str | None
    """The port of the upper switch."""
    up: bool | None
    """Whether the link is up."""


class RankOnLink(TypedDict):
    """A rank that used a link."""

    job_id: str
    """Its job."""
    rank: int | None
    """Its number."""
    gpu: int | None
    """Its GPU on the node."""


class PastLink(LinkPlace):
    """A link as it was when its finding opened or last got worse."""

    rank_map: list[RankOnLink]
    """The ranks that used it."""
    nic_readings: dict[str, float | bool] | None
    """The NIC's state and its rising counters, named as in the metrics."""
    port_readings: dict[str, float | bool] | None
    """The same for the switch's port."""
    far_port_readings: dict[str, float | bool] | None
    """The same for the upper switch's port."""


class PastFinding(FindingJson):
    """A finding as the history keeps it: at its worst, and with every job that it named."""

    ended: str | None
    """When it ended, or null while it is open."""
    links: list[PastLink]
    """Up to 128 of its links."""


class WindowJson(TypedDict):
    """A maintenance window."""

    id: str
    """Its id."""
    target: str
    """The hardware that it is for, as it was given."""
    reason: str
    """The reason that was given."""
    user: str
    """Who opened it."""
    since: str
    """When it began."""
    until: str
    """When it ends or ended."""
    ended: str | None
    """When it ended, or null while it is open."""
    link_count: int
    """How many links it covers."""
    problems: Sequence[str]
    """A sentence for each thing that is not back or not yet proven. It is empty only while the window is open, or if
    the outcome is `well`.
    """
    outcome: str | None
    """`well`, `not_back` or `unproven`; or null while the window is open."""
    judged: str | None
    """When the outcome became that."""
    final: bool
    """raild has stopped judging it."""
    next_step: str | None
    """What to do."""
    wait_seconds: int | None
    """The least time for which its links must still stay well."""
    notes: Sequence[str]
    """What limits the verdict, but does not stand in its way."""


class Windows(TypedDict):
    """A list of maintenance windows."""

    windows: list[WindowJson]
    """Those that are open and those of the last week, or the one that was asked about."""


class WindowPreview(WithImpact):
    """What a maintenance window hits, or would hit."""

    window: WindowJson
    """The window."""
    findings: list[FindingJson]
    """The findings that it mutes."""


class DrainAction(TypedDict):
    """Something that `raild drain` did."""

    time: str
    """When."""
    scheduler: str
    """`slurm` or `kubernetes`."""
    action: str
    """`drain` or `resume`, or the breaker's `trip` or `reset`."""
    node: str | None
    """The scheduler's name for the node."""
    finding_id: str | None
    """The finding that the node is, or was, drained for."""
    reason: str
    """Why."""
    user: str
    """Who ran the command."""
    outcome: str
    """`done`, `skipped` or `failed`; or `unconfirmed`, if the run has not said how it went."""
    detail: str | None
    """Why it was skipped, or failed."""


class History(Span):
    """The findings of a past period."""

    name: str | None
    """The hardware that was asked about."""
    findings: list[PastFinding]
    """At most 5,000: those that are open, and then the newest. A name or a job picks before that limit."""
    maintenance: list[WindowJson]
    """The maintenance windows of that time."""
    actions: list[DrainAction]
    """What `raild drain` did in that time. A name or a job keeps the actions on that node or for those findings."""
    unwatched: list[Span]
    """The times of which raild has no record, because it was not running or the record is lost."""
    truncated: bool
    """The list of findings was cut short."""


class Forgotten(TypedDict):
    """What `raild forget` did."""

    retired: list[str]
    """The links that were retired, in words."""
    polled: list[str]
    """The devices that are still polled, and must also leave the configuration."""
    finding: FindingJson | None
    """The held finding that was closed."""
