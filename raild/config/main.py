"""The configuration file, and the files that it names."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, ValidationError, create_model, model_validator

from raild.config.web_config import WebConfig
from raild.formats import yaml_document
from raild.formats.infiniband import node_name_map
from raild.formats.tables import cabling_table, plan
from raild.formats.yaml_document import Names, Section, refusal
from raild.model.errors import ConfigError, FormatError, RaildError
from raild.model.inventory import Declarations, Role, Subnet
from raild.sources import registry, surprises
from raild.sources.exporters.settings import ExporterSettings, PrometheusSettings
from raild.sources.files import read_file
from raild.sources.infiniband.settings import InfinibandSettings
from raild.sources.inventories import InventorySettings
from raild.sources.kubernetes.settings import KubernetesSettings
from raild.sources.netbox import NetboxSettings
from raild.sources.node.source import Parts
from raild.sources.settings import Duration, Listen, RelativePath, credential_path, fill, split_address
from raild.sources.snmp.settings import TrapSettings
from raild.sources.ssh import SshSettings

DEFAULT_PORT = 17245
DEFAULT_LISTEN = f"127.0.0.1:{DEFAULT_PORT}"
MIN_INTERVAL = 0.2
MAX_SHARDS = 64
MAX_WORKERS = 64

_T = TypeVar("_T")


def _check_url(text: str) -> str:
    if not re.fullmatch(r"https?://([^\s@?#/\[\]]+|\[[0-9a-fA-F:.]+\](:\d+)?)(/[^\s@?#]*)?", text):
        raise refusal("should be like https://raild.example, with no login and no query")
    return text.rstrip("/")


def _one_or_several(value: object) -> object:
    return [value] if isinstance(value, dict) else value


def _nothing_or_list(value: object) -> object:
    """A key whose every entry is commented out has no entries."""
    return () if value == {} else value


def _sections_under(key: str) -> Any:
    """Return a base class that has a key for each source that declares a section there."""
    fields: dict[str, Any] = {spec.name: (spec.settings | None, None) for spec in registry.under(key) if spec.settings}
    return create_model(key, __base__=Section, **fields)


class _Group(Section):
    names: Names = ()
    """The names that appear in metrics and findings. For nodes, use the scheduler's names; short and full forms
    match."""
    names_from: InventorySettings | None = None
    """Takes the names from an inventory in place of `names`, and follows its changes."""
    address: str = "{name}"
    """Where to reach each device: `host`, `host:port` or `[IPv6]:port`. `{name}` stands for the device's name. With
    `names_from`, `{address}` stands for the host that the inventory gives, and is the default."""

    @property
    def sample_names(self) -> tuple[str, ...]:
        """Return the names with which to try a template."""
        return self.names or ("a",)

    @model_validator(mode="after")
    def _check_addresses(self) -> Self:
        if bool(self.names) == bool(self.names_from):
            raise refusal("does not go with names_from" if self.names else "is missing; add it, or names_from", "names")
        template = self.address.replace("{address}", "{name}") if self.names_from else self.address
        if len(self.names) != 1 and "{name}" not in template:
            raise refusal('is the same for every name; put {name} in it, as in "{name}.mgmt"', "address")
        for name in self.sample_names:
            if not re.fullmatch(r"[\w.:-]+", name):
                raise refusal(f"{name!r} is not a host name; use letters, digits, '.', '-' and '_'", "names")
            try:
                if not split_address(fill(template, name), 0)[0]:
                    raise FormatError("names no host; give host or host:port")
            except FormatError as error:
                raise refusal(
                    f"{error}; {{name}} is the only placeholder, and with names_from {{address}}", "address"
                ) from None
        return self


class SwitchGroup(_sections_under("switches"), _Group):  # type: ignore[misc]
    @property
    def sources(self) -> dict[str, Any]:
        """Return the sections that are given, in the order in which their values are preferred."""
        return {key: value for key, value in self if key not in _Group.model_fields and value is not None}

    @model_validator(mode="after")
    def _check_sources(self) -> Self:
        if not self.sources:
            ways = ", ".join(f"{key}:" for key in type(self).model_fields if key not in _Group.model_fields)
            raise refusal(f"says no way to read these switches; add one of {ways}")
        if self.names_from and self.names_from.kind in ("slurm", "kubernetes"):
            raise refusal(f"{self.names_from.kind} lists only nodes; use file_sd or http_sd", "names_from")
        portless = [key for key, section in self.sources.items() if section.port is None]
        if len(portless) > 1 and split_address(fill(self.address.replace("{address}", "x"), "x"), 0)[1]:
            raise refusal(f"has one port for {' and '.join(portless)}; give port in those sections instead", "address")
        return self


class NodeGroup(_Group):
    ssh: SshSettings | None = None
    """The login. raild uses neither `~/.ssh/config` nor an SSH agent."""
    exporters: ExporterSettings | None = None
    """Reads the nodes' exporters in place of SSH. `exporters: {}` reads node_exporter alone."""
    prometheus: PrometheusSettings | None = None
    """Reads the exporters' series from a Prometheus in place of SSH."""
    sysfs: str = "/sys"
    """Where sysfs is on the node. The path may contain `{name}`."""
    roles: dict[str, Role] = {}  # noqa: RUF012
    """Maps a pattern to `compute`, `storage` or `management`, as in `{"mlx5_bond_*": storage}`. A pattern matches an
    hca, its interface or its PCI address, and the first match counts."""
    collect: Parts = Parts()
    """Which tools raild may run on these nodes."""

    @property
    def over_ssh(self) -> bool:
        return not (self.exporters or self.prometheus)

    @property
    def reads_nvlink(self) -> bool:
        return self.over_ssh and self.collect.reads_nvlink

    @model_validator(mode="after")
    def _check_one_way(self) -> Self:
        ways = [key for key in ("exporters", "prometheus") if getattr(self, key)]
        if ways and (others := [*ways[1:], *sorted(self.model_fields_set & {"ssh", "sysfs", "collect"})]):
            raise refusal(f"does not go with {ways[0]}; a group of nodes is read in one way", others[0])
        return self

    @model_validator(mode="after")
    def _check_sysfs(self) -> Self:
        if not all(re.fullmatch(r"(?!.*\.\.)/[A-Za-z0-9_./:@+-]*", fill(self.sysfs, n)) for n in self.sample_names):
            raise refusal("should be an absolute path on the node, of letters, digits and _ . / : @ + -", "sysfs")
        return self


class JobSources(_sections_under("jobs")):  # type: ignore[misc]
    stall_after: Duration | None = None
    """How long a job must be quiet before it counts as stalled. The default is 30 intervals."""
    retention: Duration = 400 * 86400.0
    """How long each job's record is kept."""

    @property
    def sources(self) -> list[str]:
        return [spec.name for spec in registry.under("jobs") if spec.settings_in(self)]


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


@dataclass(frozen=True)
class Config:
    path: Path
    settings: Settings
    declared: Declarations
    web: WebConfig = field(default_factory=WebConfig)
    # These are the file's own settings, once the names from inventories have been written out in `settings`.
    written: Settings | None = None

    @property
    def as_written(self) -> Settings:
        return self.written or self.settings

    @property
    def state_dir(self) -> Path:
        if self.settings.state_dir:
            return self.settings.state_dir
        if directories := os.environ.get("STATE_DIRECTORY"):
            return Path(directories.split(":")[0])
        return Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "raild")


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Whatever goes wrong with a configuration is an error about that file."""
    try:
        yield
    except RaildError:
        raise
    except Exception as error:
        cause = surprises.report(f"the use of {path}", error)
        raise ConfigError(f"{path}: raild cannot use this configuration {cause}") from None


def load(path: Path) -> Config:
    with explained(path):
        return _load(path)


def _load(path: Path) -> Config:
    try:
        settings = yaml_document.parse(read_file(path), Settings, context=path.absolute().parent, allow_nul=False)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}; `raild init DIR` writes a first one") from None
    except FormatError as error:
        raise ConfigError(f"{path}: {error}") from None
    declared = Declarations(
        **of_groups(settings),
        cabling=_read(path, "cabling", settings.cabling, cabling_table.parse) or (),
        units={leaf: unit for unit, leaves in settings.units.items() for leaf in leaves},
        subnets=tuple(
            Subnet(name, subnet.plane, _read(path, "node_name_map", subnet.node_name_map, node_name_map.parse) or {})
            for name, subnet in settings.subnets.items()
        ),
        plan=_read(path, "plan", settings.plan, plan.parse) or (),
        nvlink_domains={node: domain for domain, nodes in settings.nvlink_domains.items() for node in nodes},
    )
    return Config(path, settings, declared, _web(path, settings.web_config_file))


def of_groups(settings: Settings) -> dict[str, Any]:
    """Return the declarations that follow from the groups' names, which an inventory may change."""
    return {
        "switches": tuple(name for group in settings.switches for name in group.names),
        "nodes": tuple(name for group in settings.nodes for name in group.names),
        "roles": {name: group.roles for group in settings.nodes if group.roles for name in group.names},
        "nvlink_off": frozenset(n for group in settings.nodes if not group.reads_nvlink for n in group.names),
    }


def _web(config: Path, file: Path | None) -> WebConfig:
    if file is None:
        return WebConfig()
    folder = config.absolute().parent
    text = _read(config, "web_config_file", credential_path(file, folder), bytes) or b""
    return WebConfig(path=file, folder=folder, text=text).with_current_files()


def _read(config: Path, key: str, file: Path | None, parse: Callable[[bytes], _T]) -> _T | None:
    try:
        return parse(read_file(file)) if file else None
    except OSError as error:
        raise ConfigError(
            f"{config}: {key}: cannot read {file}: {error.strerror}; paths are relative to this file"
        ) from None
    except FormatError as error:
        raise ConfigError(f"{file}: {error}") from None
