"""Jobs from pods. A job's ranks are given an order only if its kind defines one, and no pod before them is absent."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from raild.formats.schedulers.kubernetes import LEADER_WORKER_SET, VOLCANO_JOB, BatchJob, Claim, Node, Pod
from raild.formats.wording import count
from raild.model.grouping import grouped
from raild.model.job import Allocation, Job, Numbering, Pods
from raild.model.names import natural, natural_uncached

_ABSENT = "some of its pods are pending or missing"
_SERVICES = ("ReplicaSet", "StatefulSet", "DaemonSet", LEADER_WORKER_SET)
_NO_LEADER = {"PyTorchJob": "it has no master with GPUs", "MPIJob": "its launcher is not running"}


def assemble(
    pods: Iterable[Pod], batch_jobs: Iterable[BatchJob], nodes: Iterable[Node], claims: Iterable[Claim] = ()
) -> tuple[Job, ...]:
    """Return the jobs that have a GPU in a running pod."""
    named = {claim.name: claim for claim in claims}
    members = grouped((pod.job_id, _with_claims(pod, named)) for pod in pods)
    children = grouped((child.job_id, child) for child in batch_jobs)
    offered = {node.name: node.gpus for node in nodes}
    jobs = (
        _job(_current(members[job_id]), children[job_id], offered) for job_id in sorted(members, key=natural_uncached)
    )
    return tuple(job for job in jobs if job.allocations)


def _with_claims(pod: Pod, named: Mapping[str, Claim]) -> Pod:
    claims = [named[name] for name in pod.claims if name in named]
    if minors := [minor for claim in claims for minor in claim.gpus]:
        sliced = pod.sliced or any(claim.sliced for claim in claims)
        whole = tuple(sorted({minor for minor in minors if minor is not None}))
        known = len(whole) == len(minors) and not (sliced or pod.gpus)
        pod = pod._replace(gpus=pod.gpus + len(minors), sliced=sliced, minors=whole if known else None)
    # A claim that cannot be read may be a GPU. A DaemonSet's is a driver's or a monitor's own.
    if len(claims) < len(pod.claims) and not pod.gpus and pod.kind != "DaemonSet":
        disorder = "its devices come from resource claims, which raild has not read"
        return pod._replace(gpus=1, sliced=True, disorder=disorder)
    if pod.gpus and pod.processes and pod.processes != pod.gpus:
        disorder = f"torchrun's processes in a pod ({pod.processes}) are not one for each GPU ({pod.gpus})"
        return pod._replace(disorder=disorder)
    return pod


def _allocation(pod: Pod, *, shared: bool) -> Allocation:
    numbering = Numbering.MINOR if pod.minors else Numbering.PCI
    return Allocation(pod.node, pod.minors, count=pod.gpus, shared=shared, numbering=numbering)


def _current(pods: list[Pod]) -> list[Pod]:
    """Leave out those that linger: a pod on a dead node terminates for ever, beside its successor."""
    staying = [pod for pod in pods if not pod.terminating]
    owners, places = {pod.owner for pod in staying} - {""}, {(pod.parent, pod.task, pod.place) for pod in staying}

    def replaced(pod: Pod) -> bool:
        of_a_namesake = bool(owners) and pod.owner not in ("", *owners)
        return of_a_namesake or (pod.place is not None and (pod.parent, pod.task, pod.place) in places)

    return [pod for pod in pods if not (pod.terminating and replaced(pod))]


def _job(pods: list[Pod], children: list[BatchJob], offered: Mapping[str, int]) -> Job:
    places = {child.uid: child.place or 0 for child in children}
    running = [pod for pod in pods if pod.running]
    running.sort(
        key=lambda pod: (places.get(pod.parent, 0), pod.task != "master", pod.place or 0, natural(pod.node), pod.gpus)
    )
    working, together = [pod for pod in running if pod.gpus], Counter[str]()
    for pod in working:
        together[pod.node] += pod.gpus
    shared = {pod.node for pod in working if pod.sliced or together[pod.node] < offered.get(pod.node, 0)}
    first = pods[0]
    disorder = _disorder(pods, running, children) if working else ""
    disorder = disorder or next((pod.disorder for pod in working if pod.disorder), "")
    owners = [pod.owner for pod in pods] + [child.owner for child in children]
    return Job(
        first.job_id,
        tuple(_allocation(pod, shared=pod.node in shared) for pod in working),
        name=first.job_id.rpartition("/")[2],
        started=min((pod.started for pod in working), default=None),
        alias=first.job_id.lower(),
        ordered=not disorder,
        pods=Pods(
            next(filter(None, owners), ""),
            isolated=any(pod.isolated for pod in working),
            service=first.kind in _SERVICES,
            disorder=disorder,
            incomplete=disorder == _ABSENT,
        ),
    )


def _disorder(pods: Sequence[Pod], running: Sequence[Pod], children: Sequence[BatchJob]) -> str:
    """Say why the running pods, in their order, are not the ranks from 0."""
    kind, places = pods[0].kind, [pod.place for pod in running]
    if kind not in (*_NO_LEADER, "Job", "JobSet", "Pod", LEADER_WORKER_SET, VOLCANO_JOB):
        return f"raild knows of no order among the pods of a {kind}"
    if len(running) < len(pods):
        return _ABSENT
    if len(pods) == 1 and pods[0].peers == 1:
        return ""
    if kind in _NO_LEADER:
        first = int(0 not in places)
        if places != list(range(first, first + len(places))) or len(places) < max(p.peers or 0 for p in pods):
            return _ABSENT
        reason = _NO_LEADER[kind] if first or (kind == "PyTorchJob" and not running[0].gpus) else ""
    elif kind in (LEADER_WORKER_SET, VOLCANO_JOB):
        reason = _group_disorder(running) or _other_world(running)
    else:
        reason = ("" if kind == "Pod" else _batch_disorder(running, children)) or _other_world(running)
    if reason != _ABSENT and any(pod.elastic for pod in pods) and (reason or len(pods) > 1):
        return "torchrun's rendezvous deals out its ranks"
    return reason


def _group_disorder(running: Sequence[Pod]) -> str:
    """Each task counts its pods from 0, and a group that has no tasks counts them all."""
    tasks = grouped((pod.task, pod.place) for pod in running)
    if len(tasks) > 1 and set(tasks) != {"master", "worker"}:
        return "raild knows of no order among its tasks"
    if any(None in places or len(set(places)) < len(places) for places in tasks.values()):
        return "its pods do not each have a number of their own"
    if any(places != list(range(len(places))) for places in tasks.values()):
        return _ABSENT
    if len(running) < (running[0].size or 0):
        return _ABSENT
    return "" if all(pod.gpus for pod in running) else "its leader or another of its pods has no GPUs"


def _other_world(running: Sequence[Pod]) -> str:
    """Pods of several owners may train together, and those of one may each train alone."""
    peers = next((pod.peers for pod in running if pod.peers and pod.peers != len(running)), None)
    return f"torchrun expects {count(peers, 'pod')}, and the job has {len(running)}" if peers else ""


def _batch_disorder(running: Sequence[Pod], children: Sequence[BatchJob]) -> str:
    """Only a pod's Job tells how many pods it should have."""
    places = grouped((pod.parent, pod.place or 0) for pod in running)
    if not places.keys() <= {child.uid for child in children}:
        return "raild has not read the Job of each of its pods"
    working = [child for child in children if child.has_gpus or child.uid in places]
    if any(child.size is None for child in working):
        return "its pods are not indexed, or do not all run at once"
    taken = [child.place for child in children]
    if None in taken or len(set(taken)) < len(taken):
        return "its Jobs have no job-global-index label; a later JobSet gives one"
    # A Job that is being made anew may have had GPUs.
    if any(place not in taken for place in range(min(max(child.place or 0 for child in working), len(taken) + 1))):
        return _ABSENT
    whole = (len(own := places[child.uid]) == child.size and own == list(range(len(own))) for child in working)
    return "" if all(whole) else _ABSENT
