"""Sweeps one node: one command, which a loop on the node usually takes. Others read its NVLinks and its link health."""

import asyncio
import contextlib
import time
from dataclasses import replace
from importlib import resources
from typing import NamedTuple

from raild.formats.nccl import nccl_ras
from raild.formats.yaml_document import Section
from raild.model.errors import SourceError
from raild.model.interning import interned
from raild.model.inventory import NodeInventory
from raild.model.link_health import HealthReport
from raild.model.nvlink import SWEEPS_PER_READING, NvlinkReport
from raild.model.observation import Observation, Target
from raild.sources import surprises
from raild.sources.base import DeviceChanged, Source
from raild.sources.node import health, nvlink
from raild.sources.node.adapters import Device
from raild.sources.node.discovery import Discovery, beside_gpu, gpu_minors, shows_affinity
from raild.sources.node.offers import NVLINK, OFFERS, RAS
from raild.sources.node.queue_pairs import QueuePairs
from raild.sources.node.refusals import Refusals
from raild.sources.node.report import Report
from raild.sources.node.sweeps import SweepReader
from raild.sources.settings import fill
from raild.sources.shell import Shell
from raild.sources.spec import SourceSpec
from raild.sources.ssh import SshSettings, SshShell

SCRIPT = resources.files(__package__).joinpath("raild-node.sh").read_text()
RAS_PORT, RAS_SECONDS = 28028, 15
# This is longer than the script allows its three runs of nvidia-smi.
NVLINK_SECONDS = 50
# This is longer than the script allows for reading the GPUs' minors.
MINORS_SECONDS = 8
# This is longer than the script allows for its lock, for ethtool and for the modules.
HEALTH_SECONDS = 110
OUTDATED = (
    "the node's copy of raild-node.sh is too old to read queue pairs and every counter safely, or to tell a lost NIC "
    "from one in a pod; replace it with the one that `raild init` writes"
)


class Parts(Section):
    """The tools that may be run on a node."""

    ethtool: bool = True
    """Runs `ethtool -S` for the wire's bytes, errors and pauses."""
    queue_pairs: bool = True
    """Runs `rdma` to count queue pairs."""
    lldp: bool = True
    """Runs `lldpctl` for the NICs' neighbours."""
    nvidia_smi: bool = True
    """Runs `nvidia-smi`, and reads the GPUs' device numbers."""
    nvlink: bool = True
    """Reads NVLink, which also needs `nvidia_smi`."""
    link_health: bool = True
    """Reads bit errors. Modules are read too on a node that has `raild-modules`."""
    nccl_ras: bool = False
    """Asks NCCL's RAS where the ranks are. Such a query can crash the job on every release of NCCL up to 2.30.7."""

    @property
    def reads_nvlink(self) -> bool:
        return self.nvlink and self.nvidia_smi


class _Found(NamedTuple):
    """What the sweeps need of a discovery, whose report is large."""

    names: frozenset[str]
    devices: list[Device]
    may_have_nvidia: bool
    outdated: bool
    reader: SweepReader


class NodeSource(Source):
    def __init__(self, name: str, shell: Shell, sysfs: str, parts: Parts) -> None:
        self.target = Target(name, "ssh", "node")
        self._shell = shell
        self._sysfs = sysfs
        self._parts = parts
        self._found: _Found | None = None
        self._part_seconds: dict[str, float] = {}
        self._boot = ""
        # These are those of the last discovery, and those that have left since an earlier one.
        self._devices: list[Device] = []
        self._inventory: NodeInventory | None = None
        self._refusals = Refusals()
        self._queue_pairs = QueuePairs()
        # This is set by each sweep that works.
        self._swept = asyncio.Event()
        self._nvlink_command: asyncio.Task[NvlinkReport] | None = None
        self._nvlink_memo: nvlink.Memo = {}
        self._health = health.HealthReader(self.target, use_ethtool=parts.ethtool)
        self._health_command: asyncio.Task[HealthReport | None] | None = None

    async def discover(self) -> NodeInventory:
        words = ["lldp"] if self._parts.lldp else []
        for extra in ([], ["nvidia_smi"]):
            report = await self._ask("discover", words + extra)
            found = await self._without_management_functions(report)
            inventory = found.inventory(self.target.name)
            # nvidia-smi is slow and can hang on a sick GPU, so it runs only where sysfs does not tell.
            if shows_affinity(inventory) or not self._parts.nvidia_smi:
                break
        if "serves" in report.files and not self.read_once:
            await self._shell.keep(f"sh -s -- serve {self._sysfs}", SCRIPT)
        if self._parts.nvidia_smi and found.may_have_nvidia and inventory.gpus and not report.outdated:
            inventory = await self._with_minors(inventory)
        self._refusals.compute = {hca.name for hca in inventory.hcas if beside_gpu(hca)}
        devices, before = found.devices + found.adapters.departed, self._found
        if before and (before.devices, before.outdated) == (devices, report.outdated):
            reader = before.reader
        else:
            self._devices, reader = devices, SweepReader(self.target, devices)
        names = frozenset(found.adapters.names)
        self._found = _Found(names, self._devices, found.may_have_nvidia, report.outdated, reader)
        self._part_seconds = self._part_seconds | report.part_seconds
        self._inventory = interned(self._refusals.kept_in(inventory))
        return self._inventory

    def _known_this_boot(self, boot: str) -> NodeInventory | None:
        known = self._inventory or self.last_inventory
        return known if isinstance(known, NodeInventory) and known.boot == boot else None

    async def _without_management_functions(self, report: Report) -> Discovery:
        if self._refusals.boot != report.boot:
            self._refusals = Refusals(report.boot, self._known_this_boot(report.boot))
        refusals = self._refusals
        found = Discovery(report, self._devices, refusals.management)
        cards = [card for card in found.adapters.crowded_cards() if not refusals.cleared.issuperset(card)]
        for card in cards:
            if report.outdated:
                refusals.avoided.update(card)
            elif refusals.holds_any(card) or (await self._ask("probe", [f"hca={n}" for n in card])).children("refused"):
                refusals.management.update(card.values())
            else:
                refusals.cleared.update(card)
        return Discovery(report, self._devices, refusals.management) if cards else found

    async def _with_minors(self, inventory: NodeInventory) -> NodeInventory:
        """Reading them wakes the GPUs, so it is done once for each boot."""
        known = self._known_this_boot(inventory.boot)
        minors = dict(zip(known.gpu_addresses, known.gpu_minors, strict=False)) if known else {}
        if not minors or not minors.keys() >= set(inventory.gpu_addresses):
            with contextlib.suppress(SourceError, TimeoutError):
                async with asyncio.timeout(MINORS_SECONDS):
                    minors = (await self._ask("minors", [])).parse("minors", gpu_minors) or {}
        # Where the PCI tree is hidden, the driver's own list gives the addresses.
        addresses = inventory.gpu_addresses or tuple(sorted(minors))
        if len(addresses) != len(inventory.gpus or ()) or not minors.keys() >= set(addresses):
            return inventory
        return replace(inventory, gpu_addresses=addresses, gpu_minors=tuple(minors[address] for address in addresses))

    def _sweep_words(self, found: _Found) -> list[str]:
        devices = found.devices
        if found.outdated:
            # An old copy cannot skip a counter, so it is not told of an hca that may refuse one.
            words = [f"hca={name}" for d in devices for name in d.functions if not self._refusals.avoids(name)]
        else:
            words = [f"hca={function}@{number}" for device in devices for function, number in device.ports]
            words += [f"skip={counter}" for counter in self._refusals.skipped()]
            words += [f"pci={device.pci}" for device in devices if device.pci]
            words += ["queue_pairs"] if self._parts.queue_pairs and self._queue_pairs.due else []
        words += [f"net={wire.interface}" for device in devices for wire in device.wires if wire.interface]
        return [*words, "ethtool"] if self._parts.ethtool else words

    async def sweep(self) -> Observation:
        found = self._found
        if found is None:
            raise DeviceChanged("the node has not been discovered")
        words, started = self._sweep_words(found), time.monotonic()
        self._queue_pairs.start_sweep(listing="queue_pairs" in words)
        report = await self._ask("sweep", words)
        before, self._boot = self._boot, report.boot
        if before and report.boot != before:
            self._found, self._queue_pairs = None, QueuePairs()
            self._health = health.HealthReader(self.target, use_ethtool=self._parts.ethtool)
            raise DeviceChanged("the node has rebooted, which can rename its hcas")
        if report.outdated != found.outdated:
            self._found = None
            raise DeviceChanged("the node's copy of raild-node.sh was replaced")
        if "queue_pairs" in words:
            self._queue_pairs.note(report, found.devices)
        observation, swept = found.reader.read(report, started)
        # A discovery also puts a new refusal into the inventory, where it outlasts this source.
        self.wants_discovery = self._refusals.note(swept.refused, found.devices) or not swept.listed <= found.names
        self._part_seconds = self._part_seconds | report.part_seconds
        gaps = []
        if report.outdated:
            gaps.append(OUTDATED)
        elif away := ", ".join(swept.away):
            gaps.append(f"the state of {away} is unknown: it seems to be in another network namespace")
        gaps += [*self._refusals.gaps(), *self._queue_pairs.gaps, *swept.gaps]
        self._swept.set()
        observation = self._queue_pairs.added_to(observation)
        return replace(observation, boot=report.boot, part_seconds=self._part_seconds, gaps=tuple(dict.fromkeys(gaps)))

    async def beside_sweeps(self) -> None:
        """Counting sweeps that worked leaves a failing node alone, and puts a rest after a slow reading."""
        due, boot, retried = 0, "", False
        while True:
            await self._swept.wait()
            due -= 1
            if (due <= 0 or boot != self._boot) and (report := await self.read_nvlinks()):
                # Another raild may hold the node's lock, and would hold it again a whole period later.
                retried = not retried and nvlink.BUSY in report.gaps
                due, boot = 1 if retried else SWEEPS_PER_READING, self._boot
                if not retried:
                    self.publish(report)
            self._swept.clear()

    async def read_nvlinks(self) -> NvlinkReport | None:
        """Return None if raild is not meant to, or the node has no GPU of NVIDIA's."""
        if not (self._parts.reads_nvlink and self._found and self._found.may_have_nvidia):
            return None
        # One that hangs is left to end by itself, and no other is started beside it.
        if self._nvlink_command is None or self._nvlink_command.done():
            command = self._nvlink_command = asyncio.create_task(self._ask_nvlinks())
            if (await asyncio.wait([command], timeout=NVLINK_SECONDS))[0]:
                return command.result()
        return nvlink.unread(self.target, "nvidia-smi hangs; look for Xid errors in the node's kernel log")

    async def _ask_nvlinks(self) -> NvlinkReport:
        try:
            return nvlink.read(self.target, await self._ask("nvlink", []), self._nvlink_memo)
        except Exception as error:
            # Whatever it is, it must not end the sweeps.
            return nvlink.unread(
                self.target, surprises.explain(f"{self.target.name} (ssh): reading its NVLinks", error)
            )

    async def read_health(self) -> HealthReport | None:
        # Only a sweep shows which devices refuse to be read.
        if not (self._parts.link_health and self._found and self._refusals.swept):
            return None
        # One that hangs is left to end by itself. To cancel it would count it among the commands that stop the sweeps.
        if self._health_command is None or self._health_command.done():
            command = self._health_command = asyncio.create_task(self._ask_health(self._found))
            if (await asyncio.wait([command], timeout=HEALTH_SECONDS))[0]:
                # The task would keep its report, which is large. Another may have begun since it ended.
                if self._health_command is command:
                    self._health_command = None
                return command.result()
        return health.unread(self.target, "the reading of link health hangs; look for a stuck driver on the node")

    async def _ask_health(self, found: _Found) -> HealthReport | None:
        devices = [device for device in found.devices if not self._refusals.avoids(device.name)]
        reader, ports = self._health, health.ports(self.target.name, devices)
        try:
            report = await self._ask("health", reader.words(ports))
            # A reboot can give the ports' names to other devices.
            return reader.read(report, ports) if report.has("health") and report.boot in ("", self._boot) else None
        except Exception as error:
            return health.unread(
                self.target, surprises.explain(f"{self.target.name} (ssh): reading link health", error)
            )

    async def nccl_ranks(self) -> tuple[nccl_ras.Process, ...]:
        if not self._parts.nccl_ras or not isinstance(self._shell, SshShell):
            return ()
        return nccl_ras.parse(await self._shell.converse(RAS_PORT, nccl_ras.REQUEST, RAS_SECONDS))

    async def try_extras(self) -> dict[str, bool]:
        given = {}
        if report := await self.read_nvlinks():
            self.publish(report)
            given[NVLINK] = any(gpu.address and gpu.live is not None for gpu in report.gpus)
        if self._parts.nccl_ras and isinstance(self._shell, SshShell):
            given[RAS] = await self._shell.may_forward(RAS_PORT)
        return given

    async def close(self) -> None:
        commands = [command for command in (self._nvlink_command, self._health_command) if command]
        for command in commands:
            command.cancel()
        await asyncio.gather(*commands, return_exceptions=True)
        self._shell.close()

    async def _ask(self, verb: str, words: list[str]) -> Report:
        reply = await self._shell.run(" ".join(["sh -s --", verb, self._sysfs, *words]), SCRIPT)
        if reply.status:
            raise SourceError(f"the node's command failed: {reply.complaint()}")
        return Report(reply.output)


def _node_source(name: str, address: str, settings: tuple[SshSettings, str, Parts], _: float) -> Source:
    ssh, sysfs, parts = settings
    return NodeSource(name, SshShell(address, ssh), fill(sysfs, name), parts)


SPEC = SourceSpec(
    name="ssh",
    summary="Runs one fixed shell script on a node.",
    under="nodes",
    select=lambda group: (group.ssh or SshSettings(), group.sysfs, group.collect) if group.over_ssh else None,
    make=_node_source,
    first_aid="check its address, that sshd runs, and the account, the key and known_hosts",
    offers=OFFERS,
    open_files=1,
)
