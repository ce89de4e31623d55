"""What `raild init` finds on this host, as sections of a configuration.

It reads files, and runs ibstat, which sends nothing. It runs sinfo only with a slurm.conf: with none, sinfo asks DNS.
"""

import asyncio
import json
import os
import re
import shlex
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from raild.formats import inventories
from raild.formats.wording import count, hosts, listed
from raild.model.errors import SourceError
from raild.sources.kubernetes.settings import KubernetesSettings
from raild.sources.shell import LocalShell

COMMAND_SECONDS = 5.0
SLURM_FILES = ("/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf/slurm.conf")
ADAPTERS = Path("/sys/class/infiniband")
SYSTEM_KNOWN_HOSTS = Path("/etc/ssh/ssh_known_hosts")
# This is the path that systemd gives a service.
_SERVICE_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"
_UMAD = "Let the service open /dev/infiniband/umad*, as docs/infiniband.md shows."


@dataclass
class Host:
    # Each key of the configuration has its value in YAML, as it follows the colon.
    sections: dict[str, str] = field(default_factory=dict)
    found: list[str] = field(default_factory=list)
    to_do: list[str] = field(default_factory=list)

    def written_into(self, starter: str) -> str:
        """Put each section in the place of the starter's example of it."""
        paragraphs = starter.split("\n\n")
        for key, value in self.sections.items():
            place = next(n for n, text in enumerate(paragraphs) if text.startswith(f"# {key}:"))
            paragraphs[place] = f"{key}:{value}"
        return "\n\n".join(paragraphs).rstrip("\n") + "\n"


def survey(folder: Path) -> Host:
    """`folder` is where the configuration will be."""
    host = Host()
    _slurm(host)
    _kubernetes(host, folder)
    if "nodes" in host.sections:
        known = SYSTEM_KNOWN_HOSTS if SYSTEM_KNOWN_HOSTS.is_file() else "known_hosts"
        host.sections["nodes"] += f"\n    ssh: {{user: raild, key_file: secrets/id_ed25519, known_hosts: {known}}}"
        host.to_do.append(f"Make raild's account on the nodes from the files in {folder / 'node'}; see docs/deploy.md.")
        host.to_do.append(f"See that {folder / known} has the nodes' host keys, under the addresses that they have.")
    _infiniband(host)
    if host.sections and "infiniband" not in host.sections:
        host.to_do.append(
            f"Name your switches in {folder / 'raild.yml'}, and put their secrets in {folder / 'secrets'}."
        )
    elif host.sections and "nodes" not in host.sections:
        host.to_do.append(f"Name your nodes and your scheduler in {folder / 'raild.yml'}, so that findings have ranks.")
    return host


def _slurm(host: Host) -> None:
    if not (program := shutil.which("sinfo")):
        return
    sinfo, given = Path(program).absolute(), os.environ.get("SLURM_CONF")
    # Slurm that was built from source keeps the file under its own prefix.
    files = [given] if given else [*SLURM_FILES, str(sinfo.resolve().parent.parent / "etc/slurm.conf")]
    file = next((f for f in files if re.search(r"(?im)^\s*(SlurmctldHost=|ControlMachine=|Include\s)", _text(f))), None)
    if file is None:
        host.found.append("Slurm's commands, but no slurm.conf that names a controller; Slurm is left out")
        return
    jobs = {} if shutil.which("sinfo", path=_SERVICE_PATH) == str(sinfo) else {"bin_dir": str(sinfo.parent)}
    nodes = "{}"
    try:
        text = _run(str(sinfo), "-a", "-h", "-N", "-o", inventories.SINFO_FORMAT, variables=[f"SLURM_CONF={file}"])
    except SourceError as error:
        host.found.append(f"Slurm in {file}, which does not answer: {error}")
        host.to_do.append("See that `sinfo` works on this host.")
    else:
        everyone, with_gpus = ({e.name for e in inventories.parse_sinfo(text, (), gpus_only=g)} for g in (False, True))
        if with_gpus:
            host.found.append(f"Slurm in {file}, with GPUs on {count(len(with_gpus), 'node')}: {hosts(with_gpus)}")
        else:
            nodes = "{gpus_only: false}"
            host.found.append(f"Slurm in {file}, with {count(len(everyone), 'node')} and no GPU in their Gres")
            host.to_do.append("Name the GPU nodes' partitions under names_from, and set jobs.slurm.whole_nodes.")
    if given and given not in SLURM_FILES:
        host.to_do.append(f"Give the service Environment=SLURM_CONF={given}, with `systemctl edit raild`.")
    host.sections["nodes"] = f"\n  - names_from:\n      slurm: {nodes}"
    host.sections["jobs"] = f"\n  slurm: {_flow(jobs)}"


def _kubernetes(host: Host, folder: Path) -> None:
    """A person's kubeconfig often has every right, so raild names it and makes no copy."""
    own = folder.absolute() / "secrets/kubeconfig"
    usual = (os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")).split(os.pathsep)
    files = [str(own)] if os.path.isfile(own) else [os.path.abspath(path) for path in usual if os.path.isfile(path)]
    if not files and not os.environ.get("KUBERNETES_SERVICE_HOST"):
        return
    where = f"Kubernetes in {listed(files)}" if files else "the service account of a Kubernetes pod"
    section = {"kubeconfig": files[0]} if len(files) == 1 else {}
    try:
        server = KubernetesSettings.model_validate(section).client().url
    except ValidationError as error:
        host.found.append(f"{where}, which raild cannot use: {error.errors()[0]['msg']}")
        return
    if "jobs" in host.sections:
        host.found.append(f"{where}, which is left out in favour of Slurm; docs/kubernetes.md shows how to add it")
        return
    host.found.append(f"{where}, for {server}")
    if files == [str(own)]:
        section["kubeconfig"] = "secrets/kubeconfig"
    elif files:
        host.to_do.append(
            f"The service cannot read your kubeconfig. Apply {folder / 'kubernetes-rbac.yml'}, save that account's as "
            f"{folder / 'secrets/kubeconfig'}, and name it in jobs.kubernetes; see docs/kubernetes.md."
        )
    else:
        host.to_do.append(f"Give this pod's account the roles in {folder / 'kubernetes-rbac.yml'}.")
    host.sections["nodes"] = "\n  - names_from:\n      kubernetes: {}"
    host.sections["jobs"] = f"\n  kubernetes: {_flow(section)}"


def _infiniband(host: Host) -> None:
    if not (ibstat := shutil.which("ibstat", path=f"{os.environ.get('PATH', '')}:/usr/sbin")):
        if any(_text(file) == "InfiniBand" for file in ADAPTERS.glob("*/ports/*/link_layer")):
            host.found.append("an InfiniBand port")
            host.sections["infiniband"] = " {}"
            host.to_do += ["Install infiniband-diags.", _UMAD]
        return
    try:
        ports = _ports(_run(ibstat))
    except SourceError as error:
        # It fails on a host with no adapter.
        host.found += [f"an RDMA adapter, but ibstat failed: {error}"] if any(ADAPTERS.glob("*")) else []
        return
    if not (active := [port for port in ports if port.active]):
        host.found += [f"InfiniBand, but no active port among {listed(list(map(str, ports)))}"] if ports else []
        return
    # Of several fabrics, the fastest is most likely the GPUs'.
    port = max(active, key=lambda port: port.gigabits)
    host.found.append(f"InfiniBand on {listed(list(map(str, active)))}")
    host.sections["infiniband"] = " " + _flow({"hca": port.hca, "port": port.number})
    if len(active) > 1:
        host.to_do.append(f"Check that {port} is on the GPUs' fabric; see docs/infiniband.md for several.")
    host.to_do.append(_UMAD)


class _Port(NamedTuple):
    hca: str
    number: str
    active: bool
    gigabits: int

    def __str__(self) -> str:
        return f"{self.hca} port {self.number}"


def _ports(ibstat: str) -> list[_Port]:
    """Return the InfiniBand ports. The link layer is IB where the driver names none."""
    ports = []
    for hca, lines in re.findall(r"(?m)^CA '(\w[\w.-]*)'\n((?:[ \t].*\n?)*)", ibstat):
        for number, text in re.findall(
            r"(?s)Port ([1-9]\d*):((?:(?!Link layer).)*)Link layer: (?:InfiniBand|IB)\b", lines
        ):
            rate = re.search(r"Rate: (\d+)", text)
            ports.append(_Port(hca, number, "State: Active" in text, int(rate[1]) if rate else 0))
    return ports


def _run(program: str, *arguments: str, variables: Sequence[str] = ()) -> str:
    command = shlex.join(("env", *variables, program, *arguments))
    try:
        reply = asyncio.run(asyncio.wait_for(LocalShell().run(command), COMMAND_SECONDS))
    except TimeoutError:
        raise SourceError(f"{os.path.basename(program)} took more than {COMMAND_SECONDS:g} s") from None
    if reply.status != 0:
        raise SourceError(reply.complaint())
    return reply.output


def _flow(section: dict[str, str]) -> str:
    quoted = {
        key: v if re.fullmatch(r"[\w/][\w./-]*", v) else json.dumps(v, ensure_ascii=False) for key, v in section.items()
    }
    return "{" + ", ".join(f"{key}: {value}" for key, value in quoted.items()) + "}"


def _text(path: Path | str) -> str:
    with suppress(OSError):
        if os.path.isfile(path):
            return Path(path).read_text(errors="replace").strip()
    return ""
