"""Pods and Jobs, labelled and owned as their operators do it."""

import pytest

from raild.formats.schedulers import kubernetes
from raild.formats.schedulers.kubernetes_jobs import assemble
from raild.sources.kubernetes import settings

KUBEFLOW, JOBSET = "training.kubeflow.org/", "jobset.sigs.k8s.io/"
INDEX = "batch.kubernetes.io/job-completion-index"
START = "2026-01-05T10:00:00Z"


@pytest.fixture(autouse=True)
def no_cluster_of_this_machine(monkeypatch, tmp_path):
    """To be imported by every test file that configures Kubernetes. Child processes inherit it."""
    for name in ("KUBECONFIG", "KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT", "CREDENTIALS_DIRECTORY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(settings, "SERVICE_ACCOUNT", tmp_path / "serviceaccount")


def owner(kind, name, uid=None):
    group = {"Job": "batch/v1", "JobSet": "jobset.x-k8s.io/v1alpha2", "ReplicaSet": "apps/v1"}
    version = group.get(kind, "kubeflow.org/v1")
    return [{"apiVersion": version, "kind": kind, "name": name, "uid": uid or f"uid-{name}", "controller": True}]


def template(gpus=4, env=None, resource="nvidia.com/gpu", args=(), **spec):
    container = {"name": "c", "image": "none", "resources": {"limits": {resource: str(gpus)} if gpus else {}}}
    container |= {"env": [{"name": name, "value": value} for name, value in (env or {}).items()], "args": list(args)}
    return {"containers": [container], "restartPolicy": "Never", **spec}


def pod(name, node, owners=(), labels=None, *, phase="Running", started=START, metadata=None, **spec):
    about = {"name": name, "namespace": "ml", "uid": f"{name}@{node}", "creationTimestamp": started}
    return {
        "kind": "Pod",
        "metadata": about | {"labels": labels or {}, "ownerReferences": list(owners)} | (metadata or {}),
        "spec": template(**spec) | ({"nodeName": node} if node else {}),
        "status": {"phase": phase if node else "Pending", "startTime": started},
    }


def replica(kind, role, index, node, name="a", uid=None, **options):
    """Of the training operator. An MPIJob's launcher has no index."""
    labels = {"job-name": name, "operator-name": f"{kind.lower()}-controller", "replica-type": role}
    labels |= {} if index is None else {"replica-index": str(index)}
    full = f"{name}-{role}" + ("" if index is None else f"-{index}")
    return pod(full, node, owner(kind, name, uid), {KUBEFLOW + key: v for key, v in labels.items()}, **options)


def pytorch(*nodes, env=None, **options):
    roles = [("master", 0), *(("worker", index) for index in range(len(nodes)))]
    env = {"PET_NNODES": str(len(nodes))} | (env or {})
    return [replica("PyTorchJob", *role, node, env=env, **options) for role, node in zip(roles, nodes, strict=False)]


def mpi_v1(launcher, *nodes, gpus=0, name="a"):
    workers = (replica("MPIJob", "worker", index, node, name) for index, node in enumerate(nodes))
    return [replica("MPIJob", "launcher", None, launcher, name, gpus=gpus), *workers]


def mpi_v2(launcher, *nodes, gpus=0, as_worker=False, name="a"):
    """Of the MPI operator: the launcher is a Job's, and as a worker it takes the index 0."""

    def labels(role):
        return {f"{KUBEFLOW}operator-name": "mpi-operator", f"{KUBEFLOW}job-name": name, f"{KUBEFLOW}job-role": role}

    env = {} if as_worker else {"NVIDIA_VISIBLE_DEVICES": ""}
    first = pod(
        f"{name}-launcher-x7k2p", launcher, owner("Job", f"{name}-launcher"), labels("launcher"), gpus=gpus, env=env
    )
    indexed = (labels("worker") | {f"{KUBEFLOW}replica-index": str(n + as_worker)} for n in range(len(nodes)))
    return [first, *(pod(f"{name}-worker-{n}", nodes[n], owner("MPIJob", name), x) for n, x in enumerate(indexed))]


def leader_worker(*nodes, group=0, **options):
    """The leader belongs to the set's StatefulSet, and the workers to one that has the leader's name."""
    prefix, leader = "leaderworkerset.sigs.k8s.io/", f"a-{group}"
    size = {"annotations": {f"{prefix}size": str(len(nodes))}}

    def member(index):
        labels = {f"{prefix}name": "a", f"{prefix}group-index": str(group), f"{prefix}worker-index": str(index)}
        name, parent = (f"{leader}-{index}", leader) if index else (leader, "a")
        return pod(name, nodes[index], owner("StatefulSet", parent), labels, metadata=size, **options)

    return list(map(member, range(len(nodes))))


def volcano(task, *nodes, first_rank=0, world=0, env=None, **options):
    """The pods of one task. With `world`, they have what the pytorch plugin sets."""
    owners = [owner("Job", "a")[0] | {"apiVersion": "batch.volcano.sh/v1alpha1"}]

    def member(index):
        labels = {"volcano.sh/job-name": "a", "volcano.sh/task-spec": task, "volcano.sh/task-index": str(index)}
        plugin = {"RANK": str(first_rank + index), "WORLD_SIZE": str(world), "MASTER_ADDR": "a-master-0.a"}
        return pod(f"a-{task}-{index}", nodes[index], owners, labels, env=plugin if world else env, **options)

    return list(map(member, range(len(nodes))))


def batch(name, size, labels=None, owners=(), spec=None, **options):
    about = {"name": name, "namespace": "ml", "uid": f"uid-{name}", "labels": labels or {}, "ownerReferences": owners}
    pods = {"metadata": {"labels": labels or {}}, "spec": template(**options)}
    indexed = {"completionMode": "Indexed", "completions": size, "parallelism": size, "template": pods}
    return {"kind": "Job", "metadata": about, "spec": indexed | (spec or {})}


def indexed(*nodes, name="a", labels=None, owners=(), spec=None, **options):
    """The Job, then its pods."""
    marks = ({"annotations": {INDEX: str(index)}} for index in range(len(nodes)))
    pods = (
        pod(f"{name}-{n}", nodes[n], owner("Job", name), labels, metadata=m, **options) for n, m in enumerate(marks)
    )
    return [batch(name, len(nodes), labels, owners, spec, **options), *pods]


def child(replicated, index, place, jobset="a"):
    """The arguments that make a Job one of a JobSet."""
    labels = {"jobset-name": jobset, "replicatedjob-name": replicated, "job-index": str(index)}
    labels |= {} if place is None else {"job-global-index": str(place)}
    name = f"{jobset}-{replicated}-{index}"
    return {"name": name, "labels": {JOBSET + key: v for key, v in labels.items()}, "owners": owner("JobSet", jobset)}


def node(name, gpus=4, **spec):
    capacity = {"nvidia.com/gpu": str(gpus)}
    return {"kind": "Node", "metadata": {"name": name, "uid": name}, "spec": spec, "status": {"capacity": capacity}}


def claim(name, *devices, driver="gpu.nvidia.com", **result):
    results = [{"request": "r", "driver": driver, "pool": "p", "device": device, **result} for device in devices]
    request = {"name": "r", "exactly": {"deviceClassName": driver, "count": len(devices)}}
    return {
        "kind": "ResourceClaim",
        "metadata": {"name": name, "namespace": "ml", "uid": f"uid-{name}"},
        "spec": {"devices": {"requests": [request]}},
        "status": {"allocation": {"devices": {"results": results}}},
    }


def claiming(*names, gpus=0):
    """The arguments that give a pod these claims."""
    return {"gpus": gpus, "resourceClaims": [{"name": name, "resourceClaimName": name} for name in names]}


def jobs_of(objects):
    """Read backwards, so that the order of a list tells nothing."""
    readers = {"Pod": kubernetes.read_pod, "Job": kubernetes.read_job, "Node": kubernetes.read_node}
    readers["ResourceClaim"] = kubernetes.read_claim
    return assemble(*([x for o in objects[::-1] if o["kind"] == k and (x := read(o))] for k, read in readers.items()))
