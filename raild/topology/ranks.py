"""Places the ranks of jobs on GPUs, and so on NICs."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from raild.model.fabric import Fabric, Nic
from raild.model.finding import Impact, JobImpact
from raild.model.job import Job, Rank
from raild.model.names import HostNames, natural
from raild.model.observation import Endpoint


class Placement:
    """One rank for each allocated GPU, numbered node by node in the scheduler's order. This is assumed."""

    def __init__(self, fabric: Fabric, jobs: Iterable[Job]) -> None:
        self.jobs = {job.job_id: job for job in jobs}
        self.ranks: dict[str, list[Rank]] = {}
        self._on_nic: defaultdict[Endpoint, list[Rank]] = defaultdict(list)
        self._on_gpu: defaultdict[tuple[str, int], list[Rank]] = defaultdict(list)
        names = HostNames((name, name) for name in fabric.nodes)
        counts = Counter(node.gpu_count for node in fabric.nodes.values() if node.gpu_count)
        # A node that raild has not seen still takes its share of the rank numbers.
        usual = counts.most_common(1)[0][0] if counts else 0
        for job in self.jobs.values():
            ranks = self.ranks[job.job_id] = []
            for allocation in job.allocations:
                name = names.find(allocation.node) or allocation.node
                node = fabric.nodes.get(name)
                nics = node.nics if node else ()
                whole = range(node.gpu_count if node and nics else usual)
                for gpu in whole if allocation.gpus is None else allocation.gpus:
                    rank = Rank(job.job_id, len(ranks), name, gpu, tuple(n for n in nics if gpu in n.gpus))
                    ranks.append(rank)
                    self._on_gpu[name, gpu].append(rank)
                    for nic in rank.nics:
                        self._on_nic[nic.endpoint].append(rank)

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
        ranks: defaultdict[str, set[int]] = defaultdict(set)
        for rank in (rank for gpu in gpus for rank in self._on_gpu.get(gpu, ())):
            ranks[rank.job_id].add(rank.rank)
        return tuple(JobImpact(job_id, tuple(sorted(ranks[job_id]))) for job_id in sorted(ranks, key=natural))
