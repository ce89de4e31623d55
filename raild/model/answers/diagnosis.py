"""Checks and replays."""

from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

from raild.model.answers.findings import FindingJson
from raild.model.answers.status import InventoryJson, Outline


class Missing(TypedDict):
    """Evidence that raild lacks."""

    what: str
    """What is missing."""
    blinds: Sequence[str]
    """The kinds of finding that cannot be raised without it."""
    weakens: Sequence[str]
    """The kinds that have less evidence without it."""
    fix: str
    """How to get it."""


class PollResult(TypedDict):
    """What one poll gave."""

    source: str
    """How the target is polled, such as `snmp`."""
    up: bool
    """Whether it answered."""
    error: str | None
    """Why not."""
    gives: list[str]
    """The evidence that it gives."""
    lacks: list[str]
    """The evidence that it lacks."""
    missing: list[Missing]
    """What that costs, and the fix."""
    gaps: Sequence[str]
    """Sentences that say what could not be read."""


class CheckedTarget(PollResult):
    """One target."""

    target: str
    """Its name."""


class CheckedGroup(PollResult):
    """Targets that gave the same result."""

    targets: list[str]
    """Their names."""


class DataUnit(TypedDict):
    """Whether UFM's data counters are in the unit that is configured."""

    target: str
    """The UFM."""
    verdict: str
    """It is `wrong` if they are not, and `unknown` if that could not be told."""
    message: str
    """The same in words."""


class Check(TypedDict):
    """The check of a configuration. The fields from `targets` on are there with `--connect`."""

    configured: dict[str, int]
    """The number of `switches`, `nodes`, `cabling_rows` and `infiniband_fabrics`."""
    notes: list[str]
    """Remarks on the configuration."""
    inventories: list[InventoryJson]
    """The inventories that were read: files always, and the others with `--connect`."""
    service_notes: list[str]
    """What the systemd service may be unable to read."""
    link: str
    """The address with which the links in alerts begin."""
    link_problem: str | None
    """Why those links may not open on another machine."""
    targets: NotRequired[list[CheckedTarget]]
    """Each target."""
    groups: NotRequired[list[CheckedGroup]]
    """The same, in groups of those that are alike."""
    missing: NotRequired[list[Missing]]
    """What is lacking because a section is not configured."""
    fabric: NotRequired[Outline]
    """The fabric that was found."""
    blind_spots: NotRequired[list[str]]
    """Sentences that say where the absence of findings would mean nothing."""
    data_units: NotRequired[list[DataUnit]]
    """One entry for each UFM."""


class ReplayChange(TypedDict):
    """A finding opened, changed its severity or closed."""

    time: str
    """When."""
    change: str
    """Which of those it did."""
    lead_in: bool
    """It was in the lead-in, which is not compared."""
    finding: FindingJson
    """The finding."""


class ReplayDifference(TypedDict):
    """A finding on which the replay and the daemon differ."""

    only_in: str
    """Which of the two had it."""
    start: str
    """When they began to differ."""
    end: str
    """When they last differed."""
    finding: FindingJson
    """The finding."""


class Replay(TypedDict):
    """The replay of a recording."""

    recorded_by: str
    """The release that made the recording."""
    replayed_by: str
    """The release that replayed it."""
    anonymised: bool
    """Its names are pseudonyms."""
    start: str
    """When the recording begins."""
    end: str
    """When the replay ends."""
    restarts: list[str]
    """When the daemon restarted."""
    gaps: list[str]
    """When the recording was interrupted."""
    settings: dict[str, Any]
    """The daemon's settings that differ from the defaults."""
    fabric: Outline
    """The fabric's shape."""
    changes: list[ReplayChange]
    """Each change of a finding."""
    findings: list[FindingJson]
    """The findings that are open at the end."""
    agrees: bool | None
    """Each evaluation gave the same findings at the same severities as the daemon's."""
    compared: int
    """How many evaluations were compared."""
    compared_from: str | None
    """The time of the first."""
    differences: list[ReplayDifference]
    """Where the two differ."""
    failures: int
    """At how many events the engine failed."""
