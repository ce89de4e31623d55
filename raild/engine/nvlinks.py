"""This keeps each node's last reading of its NVLinks, and says which of its GPUs can be judged, and against what."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field, replace

from raild.counters.readings import STALE_INTERVALS
from raild.formats.wording import count
from raild.model.inventory import Inventory, NodeInventory, Nvlink
from raild.model.nvlink import SWEEPS_PER_READING, Gpu, GpuLinks, NodeLinks, NvlinkReport, Registration
from raild.topology import nvlink
from raild.topology.memory import KnownTopology

# Links get this long to train after a boot, or after the driver or the fabric manager was started.
START_SECONDS = 600


@dataclass
class _Node:
    report: NvlinkReport
    # Since then it has looked as it does before the fabric manager has done its work.
    waiting_since: float | None = None
    # By GPU address and type of error, these hold the last count of each link that has had errors, and the total.
    counts: dict[tuple[str, str], dict[int, int]] = field(default_factory=dict)
    totals: dict[tuple[str, str], int] = field(default_factory=dict)
    known: Nvlink = field(default_factory=Nvlink)
    # The links were compared with this inventory.
    links: NodeLinks | None = None
    inventory: Inventory | None = None
    gaps: tuple[str, ...] = ()

    @property
    def starting(self) -> bool:
        waited = START_SECONDS if self.waiting_since is None else self.report.received - self.waiting_since
        return min(waited, self.report.uptime_seconds) < START_SECONDS

    @property
    def lost(self) -> bool:
        return self.report.lost or len(self.report.gpus) < len(self.known.gpus)


class Nvlinks:
    def __init__(self) -> None:
        self.watched: frozenset[str] = frozenset()
        self._nodes: dict[str, _Node] = {}
        self._builds: dict[nvlink.Build, nvlink.Norm] | None = None

    def configure(self, memory: KnownTopology, watched: frozenset[str]) -> KnownTopology:
        """Forget all about the other nodes, which is also how a deliberate change of links is accepted."""
        self.watched, self._builds = watched, None
        self._nodes = {name: node for name, node in self._nodes.items() if name in watched}
        inventories = {
            name: replace(found, nvlink=None) if isinstance(found, NodeInventory) and name not in watched else found
            for name, found in memory.inventories.items()
        }
        return replace(memory, inventories=inventories)

    def ingest(self, report: NvlinkReport, memory: KnownTopology) -> KnownTopology:
        """Return the same memory unless there is news in the report."""
        name = report.target.name
        inventory = memory.inventories.get(name)
        if name not in self.watched or not isinstance(inventory, NodeInventory):
            return memory
        node = self._nodes.setdefault(name, _Node(report))
        before, was_starting, node.report = node.report, node.starting, report
        if gpus := [gpu for gpu in report.gpus if gpu.address]:
            since = report.received if node.waiting_since is None else node.waiting_since
            node.waiting_since = since if _awaits_fabric_manager(gpus) else None
        # Most readings repeat the one before.
        same = (before.gpus, before.lost, was_starting) == (report.gpus, report.lost, node.starting)
        if same and node.links and node.inventory is inventory:
            node.links, node.gaps = replace(node.links, time=report.received), (*report.gaps, *_doubts(node))
            return memory
        node.links, node.inventory = None, inventory
        for gpu in gpus:
            _add_errors(node, gpu)
        node.known = nvlink.learn(inventory.nvlink or Nvlink(), report.gpus, starting=node.starting)
        node.gaps = (*report.gaps, *_doubts(node))
        if node.known == (inventory.nvlink or Nvlink()):
            return memory
        self._builds = None
        return replace(memory, inventories={**memory.inventories, name: replace(inventory, nvlink=node.known)})

    def view(
        self, memory: KnownTopology, answering: Container[str], now: float, interval: float
    ) -> dict[str, NodeLinks]:
        """Return the links of the nodes whose reading is fresh."""
        if self._builds is None:
            self._builds = nvlink.usual_by_build(memory.inventories)
            for node in self._nodes.values():
                node.links = None
        fresh = {}
        for name, node in self._nodes.items():
            age = now - node.report.received - sum(node.report.part_seconds.values())
            if name in answering and age <= STALE_INTERVALS * SWEEPS_PER_READING * interval:
                node.links = node.links or _compare(node, memory.inventories.get(name), self._builds)
                fresh[name] = node.links
        return fresh

    def part_seconds(self, name: str) -> Mapping[str, float]:
        return self._nodes[name].report.part_seconds if name in self._nodes else {}

    def gaps(self, name: str) -> tuple[str, ...]:
        return self._nodes[name].gaps if name in self._nodes else ()


def _awaits_fabric_manager(gpus: list[Gpu]) -> bool:
    """An A100 does not say so, but has no link until the fabric manager has trained them."""
    mounted = [gpu for gpu in gpus if gpu.on_baseboard and not gpu.mig]
    pending = any(gpu.registration is Registration.PENDING for gpu in mounted)
    return pending or (bool(mounted) and not any(gpu.live or gpu.switched for gpu in mounted))


def _add_errors(node: _Node, gpu: Gpu) -> None:
    """A total must not fall when one link is reset or drops out of the listing."""
    for kind, links in gpu.errors.items():
        last, total = node.counts.pop((gpu.address, kind), {}), node.totals.get((gpu.address, kind), 0)
        for link, value in links.items():
            before = last.pop(link, 0)
            total += value - before if value >= before else value
            if value:
                last[link] = value
        node.totals[gpu.address, kind] = total
        if last:
            node.counts[gpu.address, kind] = last


def _compare(node: _Node, inventory: Inventory | None, builds: Mapping[nvlink.Build, nvlink.Norm]) -> NodeLinks:
    gpus, links = node.report.gpus, {}
    # nvidia-smi numbers the GPUs that are left, so an address is the surer guide.
    order = (inventory.gpus or ()) if isinstance(inventory, NodeInventory) else ()
    if not all(gpu.address in order for gpu in gpus if gpu.address):
        order = tuple(gpu.address for gpu in node.known.gpus) if len(gpus) < len(node.known.gpus) else ()
    for gpu in gpus:
        if gpu.live is not None and gpu.address:
            usual = nvlink.usual(gpu, gpus, node.known, builds)
            errors = {kind: node.totals[gpu.address, kind] for kind in gpu.errors}
            index = order.index(gpu.address) if gpu.address in order else gpu.index
            expected, reason = _expected(node, gpu, usual) or (None, "")
            links[index] = GpuLinks(gpu.live, gpu.inactive, usual.links, expected, reason=reason, errors=errors)
    return NodeLinks(node.report.received, links)


def _expected(node: _Node, gpu: Gpu, usual: nvlink.Norm) -> nvlink.Norm | None:
    """Without an NVSwitch, a GPU that is lost or in MIG mode takes its neighbours' links to it down too."""
    gpus = node.report.gpus
    if gpu.mig:
        return None
    if (gpu.live or 0) >= usual.links:
        return usual
    if node.starting or (not gpu.switched and (node.lost or any(g.live is None or not g.address for g in gpus))):
        return None
    if not gpu.switched and any(other.mig for other in gpus):
        return nvlink.beside(gpu, gpus) if gpu.on_baseboard else None
    return usual


def _doubts(node: _Node) -> Iterator[str]:
    gpus = node.report.gpus
    if gpus and node.lost:
        yield "nvidia-smi has lost a GPU, which may have fallen off the bus; look for Xid 79 in the kernel log"
    if unread := sum(gpu.live is None or not gpu.address for gpu in gpus):
        yield f"cannot read {count(unread, 'GPU')}; see what `nvidia-smi -q` and `nvidia-smi nvlink -s` print"
    if apart := sum(gpu.registration in (Registration.PENDING, Registration.FAILED) for gpu in gpus):
        yield f"the fabric manager has not registered {count(apart, 'GPU')}; if that lasts, read its log"
