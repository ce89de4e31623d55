"""Loads the configuration file, and the files that it names."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from raild.config.settings import Settings
from raild.config.web_config import WebConfig
from raild.formats import yaml_document
from raild.formats.infiniband import node_name_map
from raild.formats.tables import cabling_table, plan
from raild.model.errors import ConfigError, FormatError, RaildError
from raild.model.inventory import Declarations, Subnet
from raild.sources import surprises
from raild.sources.files import read_file
from raild.sources.settings import credential_path

_T = TypeVar("_T")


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
