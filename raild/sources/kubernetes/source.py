"""Pods say what runs where. Jobs add how many pods there should be, nodes their cordons, and claims their GPUs."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from raild.formats.schedulers import kubernetes
from raild.formats.schedulers.kubernetes_jobs import assemble
from raild.formats.wording import count
from raild.model.errors import SourceError
from raild.model.job import JobList
from raild.model.kinds import Need
from raild.model.observation import Target
from raild.model.offer import Offer
from raild.sources.base import Source
from raild.sources.kubernetes.mirror import Mirror
from raild.sources.kubernetes.namespaces import Namespaces
from raild.sources.kubernetes.settings import KubernetesSettings
from raild.sources.spec import SourceSpec

TARGET = Target("kubernetes", "kubernetes", "jobs")
# A watch is asked to last this many intervals, within these seconds. Its last bookmark comes 2 s before its end.
WATCH_INTERVALS, SHORTEST_WATCH, LONGEST_WATCH = 3, 5, 60
# This is how long after the pods a sweep waits for the others.
OTHERS_SECONDS = 10.0
_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
# These are those of Kubernetes 1.34, 1.33 and 1.32, whose allocations are alike.
_CLAIM_VERSIONS = ("v1", "v1beta2", "v1beta1")


class KubernetesSource(Source):
    def __init__(self, settings: KubernetesSettings, interval: float) -> None:
        self.target = TARGET
        seconds = min(max(round(WATCH_INTERVALS * interval), SHORTEST_WATCH), LONGEST_WATCH)
        self._names = list(dict.fromkeys(settings.namespaces))
        scopes = [f"/namespaces/{name}" for name in self._names] or [""]
        connect = settings.client
        self._pods = [Mirror(connect, f"/api/v1{s}/pods", kubernetes.read_pod, seconds, _UNFINISHED) for s in scopes]
        self._jobs = [Mirror(connect, f"/apis/batch/v1{s}/jobs", kubernetes.read_job, seconds) for s in scopes]
        self._nodes = Mirror(connect, "/api/v1/nodes", kubernetes.read_node, seconds)
        paths = ([f"/apis/resource.k8s.io/{v}{s}/resourceclaims" for v in _CLAIM_VERSIONS] for s in scopes)
        self._claims = [Mirror(connect, new, kubernetes.read_claim, seconds, older_paths=old) for new, *old in paths]
        self._mirrors: list[Mirror[Any]] = [*self._pods, *self._jobs, self._nodes, *self._claims]
        self._namespaces = Namespaces(connect, self._names)
        self.publish = lambda _: None

    async def sweep(self) -> JobList:
        if problem := await _problem(self._pods):
            raise SourceError(problem)
        # Claims are read only where a pod has one, so a cluster without them needs no right to.
        claimed = [c for c, pods in zip(self._claims, self._pods, strict=True) if any(p.claims for p in pods.items)]
        no_jobs, no_nodes, no_claims, _ = await asyncio.gather(
            _problem(self._jobs, OTHERS_SECONDS),
            _problem([self._nodes], OTHERS_SECONDS),
            _problem(claimed, OTHERS_SECONDS),
            self._namespaces.check(name for name, pods in zip(self._names, self._pods, strict=False) if pods.items),
        )
        nodes = self._nodes.items
        jobs = assemble(
            (pod for mirror in self._pods for pod in mirror.items),
            (job for mirror in self._jobs for job in mirror.items),
            nodes,
            (claim for mirror in claimed for claim in mirror.items),
        )
        unknown = {
            "the cordoned nodes": no_nodes,
            "the ranks of new Jobs and JobSets": no_jobs,
            "the GPUs of resource claims": no_claims,
        }
        gaps = [f"{what} are unknown: {why}" for what, why in unknown.items() if why]
        if unreadable := sum(mirror.unreadable for mirror in self._mirrors):
            gaps.append(f"{count(unreadable, 'object')} could not be read; please report this")
        if nodes and not jobs and not any(node.gpus for node in nodes):
            gaps.append("no node offers nvidia.com/gpu or amd.com/gpu; check the cluster and its device plug-in")
        doubts = self._namespaces.in_doubt
        gaps += [_doubt(name, exists) for name, exists in doubts.items()]
        cordoned = frozenset(node.name for node in nodes if node.cordoned and not (node.cordoned_by_raild or no_nodes))
        listed = JobList(self.target, jobs, time.monotonic(), cordoned, tuple(gaps))
        none_sure = len(doubts) == len(self._names)
        if doubts and (none_sure or False in doubts.values()):
            if not none_sure:
                # The jobs of the other namespaces stay current, while the target is down for someone to notice.
                self.publish(listed)
            raise SourceError("; ".join(gaps[-len(doubts) :]))
        return listed

    async def offer(self) -> Offer:
        if problem := await self._nodes.problem():
            raise SourceError(problem)
        states = {n.name: "cordoned" if n.cordoned else "idle" if n.ready else "not ready" for n in self._nodes.items}
        return Offer(states, {}, {}, "Kubernetes")

    async def close(self) -> None:
        await asyncio.gather(*(mirror.close() for mirror in self._mirrors))


def _doubt(namespace: str, exists: bool | None) -> str:
    if exists is False:
        return f"there is no namespace {namespace}, so its jobs are unknown; correct jobs.kubernetes.namespaces"
    return (
        f"the namespace {namespace} has no pods, and raild cannot tell whether it exists; check its spelling, "
        "and apply kubernetes-rbac.yml, which lets raild get namespaces"
    )


async def _problem(mirrors: Sequence[Mirror[Any]], seconds: float | None = None) -> str:
    try:
        async with asyncio.timeout(seconds):
            return next(filter(None, await asyncio.gather(*(mirror.problem() for mirror in mirrors))), "")
    except TimeoutError:
        return "their list has not come yet"


SPEC = SourceSpec(
    name="kubernetes",
    summary="Makes jobs of the pods that hold GPUs.",
    under="jobs",
    settings=KubernetesSettings,
    make=KubernetesSource,
    first_aid="check that `kubectl get pods -A` works with raild's kubeconfig; see docs/kubernetes.md",
    meets=Need.JOBS,
)
