"""The map and its audit."""

from collections.abc import Sequence
from typing import NotRequired, TypedDict

from raild.model.answers.findings import BriefFinding, FindingJson, Place
from raild.model.answers.status import Outline


class MapLink(TypedDict):
    """Every link of the map has these fields."""

    speed_bps: int | None
    """Its speed."""
    up: bool | None
    """Whether it is up."""
    findings: list[BriefFinding]
    """The open findings on it."""
    basis: str
    """Whether it is `observed`, `declared` or `assumed`."""
    absent: bool
    """The cabling table has it, but a survey of the fabric did not show it."""


class NicLink(MapLink):
    """A link from a NIC."""

    nic_port: str
    """The NIC's port."""
    switch: str | None
    """The switch at its other end."""
    port: str | None
    """That switch's port."""


class Uplink(MapLink):
    """A link from a switch to the tier above."""

    port: str
    """The lower switch's port."""
    far_switch: str | None
    """The upper switch."""
    far_port: str | None
    """The upper switch's port."""


class OtherLink(MapLink):
    """A link within a tier, or to a service switch or another host."""

    device: str
    """The device at one end."""
    port: str
    """Its port."""
    far_device: str | None
    """The device at the other end."""
    far_port: str | None
    """Its port."""


class PcieLinkJson(TypedDict):
    """The PCI Express link above one device."""

    address: str
    """The device's PCI address."""
    width: int | None
    """How many lanes it runs on."""
    speed_gts: float | None
    """Its speed in GT/s."""
    max_width: int | None
    """The most lanes that both its ends can use."""
    max_speed_gts: float | None
    """The highest speed that both its ends can use."""


class MapNic(TypedDict):
    """A NIC on the map."""

    hca: str
    """Its RDMA device name."""
    nic: str
    """Its card."""
    role: str
    """`compute`, `storage` or `management`."""
    role_basis: str
    """Whether the role is `observed`, `declared` or `assumed`."""
    rail: int | None
    """Its rail."""
    rail_basis: str | None
    """Whether the rail is `observed`, `declared` or `assumed`."""
    plane: str | None
    """Its plane, on a fabric that has several."""
    gpus: Sequence[int]
    """The GPUs that it serves."""
    addresses: Sequence[str]
    """Its IP addresses."""
    gids: Sequence[str]
    """Its GIDs."""
    lids: Sequence[int]
    """Its InfiniBand LIDs."""
    guid: str | None
    """Its GUID."""
    bond_mode: str | None
    """The mode of its bond, if it is one."""
    pcie: list[PcieLinkJson]
    """Its PCI Express links."""
    links: list[NicLink]
    """Its wires."""


class MapNode(TypedDict):
    """A node on the map."""

    node: str
    """Its name."""
    unit: str | None
    """Its unit."""
    gpu_count: int | None
    """How many GPUs it has."""
    basis: str
    """How its list of NICs is known. It is `assumed` if only the switches' LLDP shows them."""
    unidentified: str | None
    """If an InfiniBand adapter stands in for its unknown host, this says why the host is unknown."""
    addresses: Sequence[str]
    """Its IP addresses."""
    rack: str | None
    """Its rack, by NetBox or the plan."""
    position: float | None
    """The lowest rack unit that it takes."""
    nvlink_domain: str | None
    """The NVLink domain that it shares with other nodes."""
    nvlink_reach: str | None
    """Which of its GPUs NVLink joins: `full`, `bridged` or `none`."""
    nics: list[MapNic]
    """Its NICs."""


class MapSwitch(TypedDict):
    """A switch on the map."""

    switch: str
    """Its name."""
    tier: str
    """`leaf`, `spine`, `core` or `other`."""
    rail: int | None
    """The rail of a leaf that serves only one."""
    plane: str | None
    """Its plane, on a fabric that has several."""
    unit: str | None
    """A leaf's unit."""
    rack: str | None
    """Its rack, by NetBox or the plan."""
    position: float | None
    """The lowest rack unit that it takes."""
    partner: str | None
    """The other leaf of its pair."""
    ports: Sequence[str] | None
    """Its ports, or null if it has not been read."""
    guid: str | None
    """Its GUID."""
    subnet: str | None
    """Its InfiniBand fabric."""
    uplinks: list[Uplink]
    """Its links to the tier above."""


class Map(TypedDict):
    """The whole map. Save it to a file, and commands take that as `--fabric`."""

    format_version: int
    """It is 1. A newer one is refused."""
    fabric: Outline
    """The fabric's shape."""
    nodes: list[MapNode]
    """The nodes."""
    switches: list[MapSwitch]
    """The switches."""
    other_links: list[OtherLink]
    """The links that are neither a NIC's nor an uplink."""


class UnitJson(TypedDict):
    """The nodes that share a set of leaves."""

    unit: str
    """Its name."""
    nodes: list[str]
    """Its nodes."""


class LeafCapacity(TypedDict):
    """What goes into a leaf, and what can leave it."""

    switch: str
    """Its name."""
    unit: str | None
    """Its unit."""
    rail: int | None
    """Its rail."""
    plane: str | None
    """Its plane."""
    nic_count: int
    """How many NICs are cabled to it."""
    uplink_count: int | None
    """How many uplinks it has, or null if it has not been read."""
    uplinks_expected: int | None
    """How many it should have."""
    downlink_bps: int | None
    """The summed speed of its NICs' links."""
    uplink_bps: int | None
    """The summed speed of its uplinks."""
    subscription_ratio: float | None
    """The ratio of NICs to uplinks. Above 1, the leaf is oversubscribed."""


class AuditedFabric(TypedDict):
    """One fabric, as the audit sees it."""

    fabric: Outline
    """Its shape."""
    units: list[UnitJson]
    """Its units."""
    leaves: list[LeafCapacity]
    """Its leaves."""


class OtherFabric(AuditedFabric):
    """A further fabric in the same input, which is audited by itself."""

    name: str
    """Its name."""
    places: dict[str, Place]
    """By the id of each of its findings, the place in terms of its own rails and units."""


class PlanCheck(TypedDict):
    """How much of a cabling plan was compared."""

    cables: int
    """How many cables the plan has."""
    checked: int
    """How many of them were in sight."""


class Audit(AuditedFabric):
    """The cabling audit."""

    findings: list[FindingJson]
    """What is wrong now. The daemon does not wait here for a fault to last."""
    other_fabrics: list[OtherFabric]
    """The further fabrics."""
    service_hosts: list[str]
    """The hosts that are not GPU nodes, and are not judged."""
    unjudged_switches: list[str]
    """The switches that are not judged."""
    notes: list[str]
    """Sentences that say what could not be checked."""
    plan: NotRequired[PlanCheck]
    """It is there with `--plan`."""


class VirtualRailLink(TypedDict):
    """A spine's link in a virtual rail."""

    rack: str
    """The rack, by its pair of leaves."""
    port: str | None
    """The spine's port, or null if the link is lacking."""
    leaf: str
    """The leaf."""
    leaf_port: str | None
    """The leaf's port."""


class VirtualRail(TypedDict):
    """One VRF of a spine."""

    virtual_rail: int
    """Its number."""
    leak_from: int | None
    """The virtual rail whose routes it keeps in reserve."""
    links: list[VirtualRailLink]
    """The links that should be in it."""


class SpinePlan(TypedDict):
    """The virtual rails of one spine."""

    switch: str
    """The spine."""
    virtual_rails: list[VirtualRail]
    """Its virtual rails."""


class VirtualRailPlan(TypedDict):
    """The intended assignment of links to virtual rails."""

    spines: list[SpinePlan]
    """Each spine's."""
