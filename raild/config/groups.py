"""The sections that say what raild reads: groups of switches and of nodes, and the sources of jobs."""

import re
from typing import Any, Self

from pydantic import create_model, model_validator

from raild.formats.yaml_document import Names, Section, refusal
from raild.model.errors import FormatError
from raild.model.inventory import Role
from raild.sources import registry
from raild.sources.exporters.settings import ExporterSettings, PrometheusSettings
from raild.sources.inventories import InventorySettings
from raild.sources.node.source import Parts
from raild.sources.settings import Duration, fill, split_address
from raild.sources.ssh import SshSettings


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
