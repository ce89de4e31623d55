"""Places the ranks of jobs on GPUs, and so on NICs."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from raild.model.fabric import Basis, Fabric, Nic
from raild.model.finding import Impact, JobImpact
from raild.model.job import Job, Rank
from raild.model.names import natural
from raild.model.observation import Endpoint


class Placement:
    """One rank for each allocated GPU, assumed to be numbered node by node, unless NCCL has told otherwise."""

    def __init__(self, fabric: Fabric, jobs: Iterable[Job]) -> None:
        self.jobs = {job.job_id: job for job in jobs}
        self.ranks: dict[str, list[Rank]] = {}
        # By job, as the ranks are.
        self.allocated: dict[str, list[tuple[str, int]]] = {}
        self.nodes: dict[str, list[str]] = {}
        self.nics: dict[str, list[Nic]] = {}
        self._on_nic: defaultdict[Endpoint, list[Rank]] = defaultdict(list)
        self._on_gpu: defaultdict[tuple[str, int], list[Rank]] = defaultdict(list)
        names = fabric.node_names
        counts = Counter(node.gpu_count for node in fabric.nodes.values() if node.gpu_count)
        # A node that raild has not seen still takes its share of the rank numbers.
        usual = counts.most_common(1)[0][0] if counts else 0
        for job in self.jobs.values():
            gpus: list[tuple[str, int]] = []
            for allocation in job.allocations:
                name = names.find(allocation.node) or allocation.node
                node = fabric.nodes.get(name)
                whole = range(node.gpu_count if node and node.nics else usual)
                gpus += [(name, gpu) for gpu in (whole if allocation.gpus is None else allocation.gpus)]
            self.allocated[job.job_id] = gpus
            ranks = self.ranks[job.job_id] = []
            for number, (name, gpu) in enumerate(job.observed or gpus):
                nics = tuple(n for n in fabric.nodes[name].nics if gpu in n.gpus) if name in fabric.nodes else ()
                rank = Rank(job.job_id, None if job.rank_basis is Basis.UNKNOWN else number, name, gpu, nics)
                ranks.append(rank)
                self._on_gpu[name, gpu].append(rank)
                for nic in nics:
                    self._on_nic[nic.endpoint].append(rank)
            self.nics[job.job_id] = list({nic.endpoint: nic for rank in ranks for nic in rank.nics}.values())
            self.nodes[job.job_id] = list(dict.fromkeys(name for name, _ in gpus))
        # The NICs that a job shares with no other, and the jobs that are known to stay inside one unit.
        self.own_nics = {job_id: list(filter(self.sole_job, nics)) for job_id, nics in self.nics.items()}
        units = {name: node.unit for name, node in fabric.nodes.items()}
        spans = {job_id: set(map(units.get, nodes)) for job_id, nodes in self.nodes.items()}
        self.local = {job_id for job_id, span in spans.items() if len(span) == 1 and None not in span}

    def ranks_on(self, nic: Nic) -> list[Rank]:
        return self._on_nic.get(nic.endpoint, [])

    def sole_job(self, nic: Nic) -> Job | None:
        """The job that a NIC's traffic belongs to. There is no telling if two share it."""
        job_ids = {rank.job_id for rank in self.ranks_on(nic)}
        return self.jobs[job_ids.pop()] if len(job_ids) == 1 else None

    def impact(self, nics: Iterable[Nic]) -> Impact:
        """An unidentified adapter has no rail, and no node to name."""
        gpus = [(nic.node, gpu) for nic in nics for gpu in nic.gpus]
        return Impact(tuple(sorted({node for node, _ in gpus}, key=natural)), self.jobs_on(gpus))

    def jobs_on(self, gpus: Iterable[tuple[str, int]]) -> tuple[JobImpact, ...]:
        """From pairs of a node and a GPU's index."""
        ranks: defaultdict[str, set[int | None]] = defaultdict(set)
        for rank in (rank for gpu in gpus for rank in self._on_gpu.get(gpu, ())):
            ranks[rank.job_id].add(rank.rank)
        return tuple(
            JobImpact(job_id, tuple(sorted(n for n in ranks[job_id] if n is not None)), self.jobs[job_id].rank_basis)
            for job_id in sorted(ranks, key=natural)
        )


def observed_order(
    fabric: Fabric, allocated: Collection[tuple[str, int]], processes: Iterable[tuple[str, int]]
) -> tuple[tuple[str, int], ...] | None:
    """The node and GPU of each rank, from its address and GPU; None unless those are exactly this job's.

    On a shared node another job may answer, and the largest communicator may be only a part of the job.
    """
    nodes = {node for node, _ in allocated}
    owners: dict[str, str | None] = {}
    for node in (fabric.nodes[name] for name in nodes if name in fabric.nodes):
        for address in {*node.addresses, *(address for nic in node.nics for address in nic.addresses)}:
            # A container bridge has the same address on every node.
            owners[address] = None if address in owners else node.name
    order = tuple((owners.get(address) or "", gpu) for address, gpu in processes)
    return order if sorted(order) == sorted(allocated) else None
