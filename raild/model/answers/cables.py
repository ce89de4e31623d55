"""The records of cables."""

from collections.abc import Sequence
from typing import Annotated, Any, NotRequired, TypedDict

from raild.model.answers.findings import BriefFinding, JobRanks, LinkPlace, MountJson, RemedyJson, Span


class ModuleJson(TypedDict):
    """The module in a port, as it was last read."""

    vendor: str
    """Its vendor."""
    part: str
    """Its part number."""
    serial: str
    """Its serial number."""
    medium: str
    """`optical`, `active_optical`, `copper` or `unknown`."""
    temperature_celsius: float | None
    """Its temperature."""
    receive_dbm: Sequence[float | None]
    """The light that each lane receives."""
    transmit_dbm: Sequence[float | None]
    """The light that each lane sends."""
    bias_milliamps: Sequence[float | None]
    """The current of each lane's laser."""
    limits: dict[str, dict[str, float | None]]
    """By the name of each of those four readings, the module's own `low_alarm`, `low_warning`, `high_warning` and
    `high_alarm`.
    """


class PortErrors(TypedDict):
    """What a port has counted on what it receives, since its counters were last cleared."""

    raw_errors: int | None
    """Errors before FEC."""
    raw_errors_by_lane: Sequence[int]
    """The same for each lane."""
    effective_errors: int | None
    """Errors after FEC."""
    symbol_errors: int | None
    """Errors after link-level retransmission too."""
    fec_bins: Sequence[int | None]
    """Entry n counts the codewords that had n bad symbols."""
    recoveries: int | None
    """How often the link recovered from an error."""
    link_downs: int | None
    """How often the link fell."""
    seconds_since_clear: float | None
    """The time since the counters were cleared."""
    raw_ber: float | None
    """The device's own average of the bit error ratio before FEC."""
    effective_ber: float | None
    """The same after FEC."""
    symbol_ber: float | None
    """The same after link-level retransmission."""


class TrendJson(TypedDict):
    """The worst readings of one end in an hour or a day. Errors are summed."""

    time: str
    """When the hour or day began."""
    receive_dbm: float | None
    """The least light received."""
    transmit_dbm: float | None
    """The least light sent."""
    bias_milliamps: float | None
    """The highest current of a laser."""
    temperature_celsius: float | None
    """The highest temperature."""
    raw_ber: float | None
    """The highest bit error ratio before FEC."""
    highest_bin: int | None
    """The most bad symbols in one codeword."""
    effective_errors: int | None
    """The errors after FEC."""
    symbol_errors: int | None
    """The errors after link-level retransmission too."""
    recoveries: int | None
    """How often the link recovered from an error."""


class EndJson(TypedDict):
    """One end of a cable."""

    name: str
    """`NODE:HCA` or `SWITCH:PORT`."""
    module: ModuleJson | None
    """Its module."""
    fitted: str | None
    """When raild first saw this module."""
    read: str | None
    """When raild last read this end."""
    errors: Annotated[dict[str, Any], PortErrors] | None
    """Its counts of errors, as the port last gave them."""
    pcie_errors: dict[str, int | None] | None
    """A NIC's `correctable`, `nonfatal` and `fatal` PCI Express errors since its node booted."""
    hours: NotRequired[list[Annotated[dict[str, Any], TrendJson]]]
    """Its past by the hour. Only the answer about one cable has it."""
    days: NotRequired[list[Annotated[dict[str, Any], TrendJson]]]
    """Its past by the day. Only the answer about one cable has it."""


class RepairJson(TypedDict):
    """Work that was done on a cable."""

    time: str
    """When it was done."""
    steps: list[str]
    """What was done, in words."""
    held: bool | None
    """Whether it held, or null while it is too early to say."""
    failed: str | None
    """When the trouble came back."""


class IncidentJson(Span):
    """Something that happened to a cable."""

    kind: str
    """The kind of a finding, or `fall`, `maintenance`, `moved` or `replaced`."""
    ongoing: bool
    """It is still open, so `until` is now."""
    text: str
    """What happened, in words."""
    jobs: Sequence[str]
    """The ids of the jobs that it hit."""


class CableJson(LinkPlace):
    """One cable."""

    name: str
    """The name of its first end."""
    mounts: list[MountJson]
    """The rack and position of the device at each end, where it has one."""
    in_trouble: bool
    """It is in trouble now. If not, the next five fields are of when it last was, if that was asked for."""
    reasons: list[str]
    """The kinds of trouble that it shows."""
    evidence: list[str]
    """Sentences that give the measurements."""
    remedy: Annotated[dict[str, Any], RemedyJson] | None
    """The first thing to do."""
    action: str | None
    """The same in words."""
    basis: str | None
    """The evidence on which that advice rests."""
    last_trouble: str | None
    """When it was last in trouble."""
    jobs: list[JobRanks]
    """The jobs that use it now."""
    findings: list[BriefFinding]
    """The open findings on it."""
    ends: list[EndJson]
    """Its ends."""
    repairs: list[RepairJson]
    """The work that was done on it."""
    first_seen: NotRequired[str]
    """When raild first saw it. Only the answer about one cable has it."""
    history: NotRequired[list[IncidentJson]]
    """What has happened to it. Only the answer about one cable has it."""


class Links(TypedDict):
    """A list of cables."""

    links: list[CableJson]
    """The worst comes first."""
    matched: int
    """How many matched, before any cut."""
    truncated: bool
    """The list was cut short."""
    seen: dict[str, int]
    """The number of `cables`, of `copper` ones, and of those whose `light` and whose `errors` are read at either end.
    """
    notes: list[str]
    """Sentences that say what could not be read or saved."""
