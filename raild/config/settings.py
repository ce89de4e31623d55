"""The keys of the configuration file."""

import re
from collections.abc import Iterable
from itertools import chain
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, ValidationError, model_validator

from raild.config.groups import JobSources, NodeGroup, SwitchGroup
from raild.formats.yaml_document import Names, Section, refusal
from raild.sources.infiniband.settings import InfinibandSettings
from raild.sources.kubernetes.settings import KubernetesSettings
from raild.sources.netbox import NetboxSettings
from raild.sources.settings import Duration, Listen, RelativePath
from raild.sources.snmp.settings import TrapSettings

DEFAULT_PORT = 17245
DEFAULT_LISTEN = f"127.0.0.1:{DEFAULT_PORT}"
MIN_INTERVAL = 0.2
MAX_SHARDS = 64
MAX_WORKERS = 64


def _check_url(text: str) -> str:
    if not re.fullmatch(r"https?://([^\s@?#/\[\]]+|\[[0-9a-fA-F:.]+\](:\d+)?)(/[^\s@?#]*)?", text):
        raise refusal("should be like https://raild.example, with no login and no query")
    return text.rstrip("/")


def _one_or_several(value: object) -> object:
    return [value] if isinstance(value, dict) else value


def _nothing_or_list(value: object) -> object:
    """A key whose every entry is commented out has no entries."""
    return () if value == {} else value


class MetricOptions(Section):
    queue_detail: bool = False
    """Adds the `_by_priority` and `_by_queue` families."""
    lean: bool = False
    """Leaves out the series of healthy spines and cores."""
    lane_detail: bool = False
    """Adds the light of every lane, numbered from 1, and every bin of the FEC histogram."""


class LinkHealthSettings(Section):
    enabled: bool = True
    """Whether raild reads modules and bit errors."""
    interval: Duration = 300.0
    """The time between those readings."""
    retention: Duration = 400 * 86400.0
    """How long each cable's record is kept."""


def _check_size(size: int) -> int:
    if not 10**6 <= size <= 2 << 30:
        raise refusal("should be a size from 1MB to 2GiB, such as 256MB")
    return size


class RecordingSettings(Section):
    enabled: bool = True
    """Whether raild records its events in `state_dir`."""
    keep: Duration = 900.0
    """How far back the recording reaches."""
    max_size: Annotated[ByteSize, AfterValidator(_check_size)] = ByteSize(256 * 10**6)
    """The most disk space that the recording takes, from 1MB to 2GiB."""


class ShardSettings(Section):
    index: int = Field(ge=0)
    """This instance's shard, counted from 0. Two instances with the same index are a pair."""
    count: int = Field(ge=1, le=MAX_SHARDS)
    """The number of shards."""

    @model_validator(mode="after")
    def _check_index(self) -> Self:
        if self.index >= self.count:
            raise refusal(f"counts from 0, so it should be at most {self.count - 1}", "index")
        return self


class Settings(Section):
    version: Literal["1"] = "1"
    """The format of this file."""
    listen: Listen = DEFAULT_LISTEN
    """The address of the page, the API and the metrics. `:17245` listens on every address."""
    web_config_file: RelativePath | None = None
    """The file that turns on TLS, client certificates and passwords."""
    interval: Duration = 10.0
    """The time between polls. Most waiting times are multiples of it. SNMP agents cache values for 3 to 5 s, so a
    shorter interval gains little."""
    discovery_interval: Duration = 300.0
    """The time between readings of names, LLDP neighbours and GPU affinity."""
    cluster: str = ""
    """Names this fabric in alerts. Set it if one Prometheus watches several fabrics, a pair or shards."""
    external_url: Annotated[str, AfterValidator(_check_url)] | None = None
    """The base of the links in alerts. The default is the listening address. On every address, it is the host's full
    name, or else the address of its default route; with TLS, it is a name in the certificate."""
    drill: bool = False
    """Marks the fabric as simulated, as `raild sim --drill` does. Alerts and the page say so, and no node is fit or
    unfit, so none is drained."""
    state_dir: RelativePath | None = None
    """Holds the state file; each daemon needs its own. The default is the one that systemd gives, or else
    `~/.local/state/raild`."""
    history_retention: Duration = 30 * 86400.0
    """How long ended findings and jobs stay in the history."""
    link_health: LinkHealthSettings = LinkHealthSettings()
    """The reading of light and bit errors."""
    recording: RecordingSettings = RecordingSettings()
    """The recording that `raild record` saves."""
    switches: Annotated[tuple[SwitchGroup, ...], BeforeValidator(_nothing_or_list)] = ()
    """A list of groups of Ethernet switches."""
    traps: TrapSettings | None = None
    """Listens for SNMP traps."""
    infiniband: Annotated[tuple[InfinibandSettings, ...], BeforeValidator(_one_or_several)] = ()
    """One InfiniBand fabric, or a list of them."""
    nodes: Annotated[tuple[NodeGroup, ...], BeforeValidator(_nothing_or_list)] = ()
    """A list of groups of nodes."""
    cabling: RelativePath | None = None
    """A cabling table, which supplies the cables that discovery cannot see."""
    plan: RelativePath | None = None
    """The intended cabling, which `raild audit` compares with the real one."""
    netbox: NetboxSettings | None = None
    """Takes the intended cabling, and each device's rack and position, from NetBox."""
    units: dict[str, Names] = {}  # noqa: RUF012
    """Names units by their leaves, as in `{su1: "leaf[01-08]"}`. One leaf is enough to name its unit."""
    nvlink_domains: dict[str, Names] = {}  # noqa: RUF012
    """Names NVLink domains by their nodes, as in `{rack1: "gpu[001-018]"}`. By default they come from `nvidia-smi`."""
    jobs: JobSources = JobSources()
    """Where raild learns which jobs run. Several sources may be given."""
    metrics: MetricOptions = MetricOptions()
    """Adds or leaves out series."""
    workers: Annotated[int, Field(ge=0, le=MAX_WORKERS)] | None = None
    """The number of processes that poll, beside the daemon's own. With 0, the daemon polls by itself. By default it
    does so for up to 500 targets; beyond that it starts a worker for each 1,000, but leaves one core to itself."""
    shard: ShardSettings = ShardSettings(index=0, count=1)
    """This instance's part of the fabric. By default it watches all of it."""

    @model_validator(mode="after")
    def _check_whole(self) -> Self:
        if self.interval < MIN_INTERVAL:
            raise refusal(f"should be at least {MIN_INTERVAL}s; the default is 10s", "interval")
        if self.traps and not any(self.traps.snmp or group.snmp for group in self.switches):
            raise refusal("would accept nothing; it needs switches, and their snmp: or its own", "traps")
        if not self.jobs.kubernetes and any(g.names_from and g.names_from.kubernetes for g in self.nodes):
            try:
                KubernetesSettings()
            except ValidationError as error:
                raise refusal(
                    f"names_from logs in as jobs.kubernetes says: {error.errors()[0]['msg']}", "nodes"
                ) from None
        _once(switches=(group.names for group in self.switches), nodes=(group.names for group in self.nodes))
        _once(units=self.units.values())
        _once(nvlink_domains=self.nvlink_domains.values())
        if len(self.subnets) < len(self.infiniband):
            raise refusal("two fabrics have the same name; give each a name of its own", "infiniband")
        return self

    @property
    def is_empty(self) -> bool:
        return not (self.switches or self.nodes or self.infiniband or self.jobs.sources)

    @property
    def fixed(self) -> dict[str, object]:
        """Return what a reload cannot change."""
        traps = self.traps and (self.traps.listen, self.traps.engine_id)
        return {
            "listen": self.listen,
            "state_dir": self.state_dir,
            "traps": traps,
            "shard": self.shard,
            "workers": self.workers,
            "drill": self.drill,
        }

    @property
    def subnets(self) -> dict[str, InfinibandSettings]:
        """Return them by name. Of several, one that has none is named after its plane, or else after its way in."""

        def name(subnet: InfinibandSettings) -> str:
            marks = [subnet.plane] if subnet.plane else [*subnet.via[:1], *subnet.hca[:1], subnet.port]
            return "-".join(["infiniband", *(str(mark) for mark in marks if mark and len(self.infiniband) > 1)])

        return {subnet.name or name(subnet): subnet for subnet in self.infiniband}


def _once(**sections: Iterable[Names]) -> None:
    seen = set()
    for key, lists in sections.items():
        for name in chain.from_iterable(lists):
            if name.lower() in seen:
                raise refusal(f"{name} is listed twice; keep it in one place", key)
            seen.add(name.lower())
