"""The `names_from:` section, and the asking of the inventory that it names."""

import asyncio
import glob
import json
import os
import re
import time
from collections.abc import Mapping
from contextlib import aclosing
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, SecretStr, model_validator

from raild.formats import inventories
from raild.formats.inventories import Entry
from raild.formats.yaml_document import Names, Section, refusal
from raild.model.errors import FormatError, RaildError, SourceError
from raild.model.names import printable
from raild.sources import surprises
from raild.sources.files import in_thread, read_file
from raild.sources.http import HttpClient, LoginSettings, check_url
from raild.sources.kubernetes.mirror import Mirror
from raild.sources.kubernetes.settings import KubernetesSettings
from raild.sources.settings import Duration, RelativePath
from raild.sources.slurm import SlurmCommands, SlurmRest, SlurmSettings

ANSWER_SECONDS = 30.0
MAX_BYTES = 32 << 20
"""The size of a `file_sd` file, or of a reply from `http_sd`."""
# A file that changed this lately is read again after this time, in case it is still being written.
SETTLE_SECONDS = 0.2


class SlurmNodes(Section):
    partitions: Names = ()
    """Takes only the nodes of these partitions. The default is all."""
    gpus_only: bool = True
    """Takes only the nodes that have a `gpu` in their `Gres`."""


class KubernetesNodes(Section):
    selector: str = ""
    """Takes only the nodes with these labels, written as for `kubectl get nodes -l`."""
    gpus_only: bool = True
    """Takes only the nodes that have NVIDIA or AMD GPUs in their capacity, or the label `nvidia.com/gpu.present`."""


class _TargetGroups(Section):
    labels: dict[str, str] = {}  # noqa: RUF012
    """Takes only the targets whose labels match, as in `{role: "leaf|spine"}`. Each value is a regular expression for
    the whole label, and a missing label is empty."""
    name_label: str = ""
    """The label that has the device's name. By default the name is the target's host."""

    @model_validator(mode="after")
    def _check_patterns(self) -> Self:
        for key, pattern in self.labels.items():
            try:
                re.compile(pattern)
            except (re.error, OverflowError, RecursionError):
                raise refusal(f"{printable(key)} should have a regular expression, such as gpu.*", "labels") from None
        return self

    def parse(self, data: bytes, *, is_json: bool) -> list[Entry]:
        return inventories.parse_target_groups(data, is_json=is_json, name_label=self.name_label, labels=self.labels)


class FileSd(_TargetGroups):
    files: Annotated[tuple[RelativePath, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
    """Files that end in `.json`, `.yml` or `.yaml`. The last part of a path may have `*`, `?` and `[ ]`."""

    @model_validator(mode="after")
    def _check_files(self) -> Self:
        if not self.files or any(file.suffix.lower() not in (".json", ".yml", ".yaml") for file in self.files):
            raise refusal("should be files that end in .json, .yml or .yaml, as in targets/*.json", "files")
        return self

    def matches(self) -> list[Path]:
        """As in Prometheus, `*` also matches a leading dot. A pattern with no match stands for itself."""
        found = ((file, glob.glob(file.name, root_dir=file.parent, include_hidden=True)) for file in self.files)
        return list(dict.fromkeys(file.parent / name for file, names in found for name in sorted(names or [file.name])))


class HttpSd(_TargetGroups, LoginSettings):
    secrets = ("password", "token")

    url: str
    """The endpoint, with any query. raild follows no redirect."""
    token: SecretStr | None = None
    """Sent as `Authorization: Bearer`, unless it begins with a scheme of its own, as `Token abc` does."""

    @classmethod
    def known_keys(cls) -> list[str]:
        """The port is in the url."""
        return [key for key in super().known_keys() if key != "port"]

    @model_validator(mode="after")
    def _usable(self) -> Self:
        advice = "should be like https://cmdb.example/targets, with any login in token, or in user and password"
        check_url(self.url, advice, with_tls="tls" in self.model_fields_set)
        if self.token and (self.user or not re.fullmatch(r"[ -~]+", self.token.get_secret_value())):
            raise refusal("should be one line, and does not go with user", "token")
        return self

    def headers(self) -> dict[str, str]:
        token = self.token.get_secret_value() if self.token else ""
        login = {"Authorization": token if " " in token else f"Bearer {token}"} if token else super().headers()
        return login | {"Accept": "application/json"}


class InventorySettings(Section):
    slurm: SlurmNodes | None = None
    """Takes nodes from Slurm, at their `NodeAddr`. raild asks it as `jobs.slurm` says, or else with `sinfo` here."""
    kubernetes: KubernetesNodes | None = None
    """Takes nodes from Kubernetes, at their `InternalIP`. raild logs in as `jobs.kubernetes` says, or else by that
    section's defaults."""
    file_sd: FileSd | None = None
    """Takes devices from files in Prometheus's format. A target's port is not used."""
    http_sd: HttpSd | None = None
    """Takes devices from an endpoint in Prometheus's format. A target's port is not used."""
    interval: Duration = 60.0
    """The time between readings."""
    retire_after: Duration = 600.0
    """How long a device must be missing from good answers before raild retires it. One that is silent, has a
    finding or runs a job stays longer."""

    @model_validator(mode="after")
    def _one_inventory(self) -> Self:
        if sum(isinstance(value, Section) for _, value in self) != 1:
            raise refusal("should have one of slurm:, kubernetes:, file_sd: and http_sd:")
        return self

    @property
    def kind(self) -> str:
        return next(key for key, value in self if isinstance(value, Section))

    @property
    def question(self) -> str:
        """Return what decides the answer. A new login or interval leaves that, and so the last list, as it was."""
        asked = getattr(self, self.kind).model_dump(mode="json", exclude_defaults=True)
        return json.dumps(
            [self.kind, {k: v for k, v in asked.items() if k not in {*LoginSettings.model_fields, "token"}}]
        )


class Answer(NamedTuple):
    entries: list[Entry]
    # These files or partitions gave nothing, each with the reason. The key "" stands for the whole inventory.
    failed: Mapping[str, str] = {}
    # These files were read well and list no target for the group.
    empty: frozenset[str] = frozenset()


async def ask(settings: InventorySettings, slurm: SlurmSettings | None, kube: KubernetesSettings | None) -> Answer:
    """A failure is part of the answer."""
    try:
        async with asyncio.timeout(ANSWER_SECONDS):
            if settings.slurm:
                return await _ask_slurm(settings.slurm, slurm or SlurmSettings())
            if settings.kubernetes:
                return await _ask_kubernetes(settings.kubernetes, kube or KubernetesSettings())
            if settings.file_sd:
                return await asyncio.wrap_future(in_thread(partial(_read_files, settings.file_sd)))
            assert settings.http_sd
            return await _ask_http(settings.http_sd, settings.interval)
    except TimeoutError:
        return Answer([], {"": f"it gave no answer in {ANSWER_SECONDS:g} s"})
    except Exception as error:
        return Answer([], {"": surprises.explain(f"the inventory in {settings.kind}", error)})


async def _ask_slurm(wanted: SlurmNodes, way_in: SlurmSettings) -> Answer:
    source = SlurmRest(way_in) if way_in.url else SlurmCommands(way_in)
    try:
        entries = await source.nodes(wanted.partitions, gpus_only=wanted.gpus_only)
    finally:
        await source.close()
    what = "node with GPUs" if wanted.gpus_only else "node"
    lacking = set(wanted.partitions) - {entry.part for entry in entries}
    return Answer(entries, {part: f"Slurm lists no {what} in the partition {part}" for part in sorted(lacking)})


async def _ask_kubernetes(wanted: KubernetesNodes, way_in: KubernetesSettings) -> Answer:
    read = partial(inventories.read_kubernetes_node, gpus_only=wanted.gpus_only)
    nodes = Mirror(way_in.client, "/api/v1/nodes", read, 0)
    await nodes.list_once(wanted.selector)
    return Answer(nodes.items + [Entry("")] * nodes.unreadable)


async def _ask_http(wanted: HttpSd, interval: float) -> Answer:
    def headers() -> dict[str, Any]:
        return wanted.headers() | {"X-Prometheus-Refresh-Interval-Seconds": f"{interval:g}"}

    # Messages show the client's address, and a query may hold a secret.
    url = urlsplit(wanted.url)
    client = HttpClient(
        f"{url.scheme}://{url.netloc}", wanted.tls, headers, wanted.tls.server_name, max_bytes=MAX_BYTES
    )
    async with aclosing(client):
        reply = await client.request(url.path + (f"?{url.query}" if url.query else ""))
    if reply.status == 401:
        raise SourceError(f"{client.url} answered HTTP 401: the login was refused; check token, or user and password")
    if reply.status != 200:
        raise client.refused(reply.status, "the path in url")
    try:
        return Answer(await asyncio.to_thread(wanted.parse, reply.body, is_json=True))
    except FormatError as error:
        raise SourceError(f"the answer of {client.url}: {error}") from None


def _read_files(wanted: FileSd) -> Answer:
    entries, failed, empty = [], {}, set()
    for path in wanted.matches():
        try:
            found = wanted.parse(_read_settled(path), is_json=path.suffix.lower() == ".json")
        except (OSError, RaildError) as error:
            failed[str(path)] = f"cannot read {path}: {getattr(error, 'strerror', error)}"
            continue
        entries += [entry._replace(part=str(path)) for entry in found]
        empty |= set() if found else {str(path)}
    return Answer(entries, failed, frozenset(empty))


def _read_settled(path: Path) -> bytes:
    """Half a YAML file is often valid, and may end in half an address."""
    if path.exists() and not path.is_file():
        raise SourceError("it is not a regular file")
    data = read_file(path, MAX_BYTES)
    if 0 <= (age := time.time() - os.path.getmtime(path)) < SETTLE_SECONDS:
        time.sleep(SETTLE_SECONDS - age)
    if read_file(path, MAX_BYTES) != data:
        raise SourceError("it is being written; replace it by renaming")
    return data
