"""The few fields that raild needs of Kubernetes' pods, Jobs, nodes and claims. Of one of no interest, None."""

import re
from datetime import datetime
from typing import Any, NamedTuple

from raild.formats.text import whole_number
from raild.model.drain import ANNOTATION, MANAGER, MARK
from raild.model.names import printable

# An object is as JSON gives it. One of another shape raises one of UNREADABLE.
Object = dict[str, Any]
UNREADABLE = (KeyError, IndexError, TypeError, AttributeError, ValueError)
MAX_GPUS = 1024

_WHOLE_GPU = re.compile(r"(nvidia|amd)\.com/gpu")
# MIG, time slicing under its other name, and HAMi.
_GPU_SLICE = re.compile(r"nvidia\.com/(mig-.+|gpu\.shared|vgpu)")
_GPU_FRACTION = re.compile(r"nvidia\.com/gpu(mem|cores).*")
# Other drivers serve NICs, or the NVLink domains of compute-domain.nvidia.com.
_NVIDIA_DRIVER, _AMD_DRIVER = "gpu.nvidia.com", "gpu.amd.com"
_KUBEFLOW, _JOBSET = "training.kubeflow.org/", "jobset.sigs.k8s.io/"
_LWS, _VOLCANO = "leaderworkerset.sigs.k8s.io/", "volcano.sh/"
LEADER_WORKER_SET, VOLCANO_JOB = "LeaderWorkerSet", "VolcanoJob"
_INDEX = "batch.kubernetes.io/job-completion-index"
_OPERATORS = {"pytorchjob-controller": "PyTorchJob", "mpijob-controller": "MPIJob", "mpi-operator": "MPIJob"}
# torchrun heeds a node's own rank only under its static backend.
_RENDEZVOUS = re.compile(r"rdzv[-_]backend[= \"']+(?![= \"']|static)", re.IGNORECASE)


class Pod(NamedTuple):
    job_id: str
    kind: str
    # The uid of the object that job_id names, where the pod tells it; and that of its own controller.
    owner: str
    parent: str
    # This is its index in its Job. Under Kubeflow, 0 for the master or launcher, and the workers from 1.
    place: int | None
    node: str
    gpus: int
    # Its GPUs may be parts of one.
    sliced: bool
    running: bool
    terminating: bool
    started: float
    isolated: bool
    # This is how many pods torchrun waits for.
    peers: int | None
    # This is how many processes torchrun starts in it.
    processes: int | None
    # This is whether torchrun deals out the places among its pods.
    elastic: bool
    # These are its resource claims, as namespace/name. The name is empty until the claim has been made.
    claims: tuple[str, ...] = ()
    # The N of /dev/nvidiaN of each of its GPUs, where its claims tell.
    minors: tuple[int, ...] | None = None
    # This is why it is no use to count its GPUs off as ranks.
    disorder: str = ""
    # In a Volcano job that gives its pods no RANK, this is the task within which `place` counts.
    task: str = ""
    # This is how many pods its LeaderWorkerSet's group has, or its Volcano job's WORLD_SIZE.
    size: int | None = None


class BatchJob(NamedTuple):
    job_id: str
    uid: str
    # This is the uid of the object that job_id names.
    owner: str
    # This is its place among all the Jobs of its JobSet, which follow the order of its replicatedJobs.
    place: int | None
    has_gpus: bool
    # This is its number of pods, if they are indexed and all run at once.
    size: int | None


class Node(NamedTuple):
    name: str
    cordoned: bool
    # Under time slicing, more than there are.
    gpus: int
    # A cordon of raild's own mutes nothing, since the finding must bring someone to repair the node.
    cordoned_by_raild: bool = False
    ready: bool = True


class Claim(NamedTuple):
    # This is written as namespace/name.
    name: str
    # Each of its GPUs has the N of /dev/nvidiaN, if that is known.
    gpus: tuple[int | None, ...]
    # They may be parts of one, or other pods' too.
    sliced: bool


def read_claim(claim: Object) -> Claim | None:
    """Return None until its devices are allocated."""
    metadata, status = claim["metadata"], claim.get("status", {})
    if "allocation" not in status:
        return None
    results = status["allocation"].get("devices", {}).get("results", ())
    # A monitor has admin access to GPUs that are others'.
    gpus = [r for r in results if r["driver"] in (_NVIDIA_DRIVER, _AMD_DRIVER) and not r.get("adminAccess")][:MAX_GPUS]
    # NVIDIA's driver calls a whole GPU gpu-MINOR, and a part of one gpu-MINOR-mig-PROFILE.
    names = [r["driver"] == _NVIDIA_DRIVER and re.fullmatch(r"gpu-(\d{1,4})", r["device"]) for r in gpus]
    sliced = any("-mig-" in r["device"] or "shareID" in r for r in gpus) or len(status.get("reservedFor", ())) > 1
    minors = tuple(int(name[1]) if name else None for name in names)
    return Claim(f"{metadata['namespace']}/{metadata['name']}", minors, sliced)


def is_gpu(resource: str) -> bool:
    return bool(_WHOLE_GPU.fullmatch(resource) or _GPU_SLICE.fullmatch(resource))


def read_node(node: Object) -> Node:
    capacity = node.get("status", {}).get("capacity", {})
    cordoned = node.get("spec", {}).get("unschedulable") is True
    conditions = node.get("status", {}).get("conditions") or ()
    return Node(
        printable(node["metadata"]["name"]),
        cordoned,
        _count([capacity], _WHOLE_GPU),
        cordoned_by_raild=cordoned and bool(own_cordon(node)[0]),
        ready=all(own.get("status") == "True" for own in conditions if own.get("type") == "Ready"),
    )


def own_cordon(node: Object) -> tuple[str, bool]:
    """Return the reason of a cordon that is raild's, and whether the server has a record of who set it.

    The annotation outlasts `kubectl uncordon`, so that record must agree with it.
    """
    reason = node["metadata"].get("annotations", {}).get(ANNOTATION, "")
    entries = node["metadata"].get("managedFields", ())
    setters = {e.get("manager") for e in entries if "f:unschedulable" in e.get("fieldsV1", {}).get("f:spec", ())}
    return printable(reason) if reason.startswith(MARK) and setters <= {MANAGER} else "", bool(setters)


def read_job(job: Object) -> BatchJob | None:
    metadata, spec = job["metadata"], job["spec"]
    labels, (gpus, _, claims) = metadata.get("labels", {}), _gpus(spec["template"]["spec"])
    # A work queue has no completions.
    size = whole_number(spec.get("completions", spec.get("parallelism", 1)))
    together = size == 1 or (spec.get("completionMode") == "Indexed" and spec.get("parallelism", 1) >= (size or 0))
    if jobset := labels.get(f"{_JOBSET}jobset-name"):
        # Before the global index, the Jobs of two replicatedJobs had the same places, which shows.
        place = whole_number(labels.get(f"{_JOBSET}job-global-index", labels.get(f"{_JOBSET}job-index")))
        job_id, owner = _id(metadata, "JobSet", jobset), str(_controller(metadata).get("uid", ""))
    elif gpus or claims:
        job_id, owner, place = _id(metadata, "Job", metadata["name"]), metadata["uid"], 0
    else:
        return None
    return BatchJob(job_id, metadata["uid"], owner, place, bool(gpus or claims), size if together else None)


def read_pod(pod: Object) -> Pod | None:
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status", {})
    kind, name, owner, place = _membership(metadata)
    gpus, sliced, claims = _gpus(spec)
    leader = place == 0 and kind in _OPERATORS.values()
    # A pod with no GPU is kept if it may take a place among the ranks.
    counted = leader or kind in (LEADER_WORKER_SET, VOLCANO_JOB)
    if status.get("phase") in ("Succeeded", "Failed") or not (gpus or claims or counted):
        return None
    containers = [c for c in spec["containers"] if _gpus({"containers": [c]})[0]] or spec["containers"]
    # Of two with one name, the later counts.
    env = {e["name"]: None if "valueFrom" in e else e.get("value", "") for c in containers for e in c.get("env", ())}
    words = [word for c in containers for word in (*c.get("command", ()), *c.get("args", ()))]
    words += [f"rdzv_backend={env['PET_RDZV_BACKEND']}"] if "PET_RDZV_BACKEND" in env else []
    command = " ".join(words)
    if leader and env.get("NVIDIA_VISIBLE_DEVICES") == "":
        # So the operators mark a launcher that is not in the hostfile.
        gpus, claims = 0, False
    task, size = "", whole_number(_mark(metadata, f"{_LWS}size"))
    if kind == VOLCANO_JOB:
        # The pytorch plugin numbers the pods of both tasks. The mpi plugin's hosts leave out the pod that lists them.
        if (rank := whole_number(env.get("RANK"))) is not None and env.get("MASTER_ADDR"):
            place, size = rank, whole_number(env.get("WORLD_SIZE"))
        elif "MPI_HOST" in env or not (gpus or claims):
            return None
        else:
            task = _mark(metadata, f"{_VOLCANO}task-spec") or "default"
    return Pod(
        job_id=_id(metadata, kind, name),
        kind=kind,
        owner=owner,
        parent=str(_controller(metadata).get("uid", "")),
        place=place,
        node=printable(spec.get("nodeName", "")),
        gpus=gpus,
        sliced=sliced,
        running=status.get("phase") in ("Running", "Unknown") and bool(spec.get("nodeName")),
        terminating="deletionTimestamp" in metadata,
        started=datetime.fromisoformat(status.get("startTime") or metadata["creationTimestamp"]).timestamp(),
        isolated=not spec.get("hostNetwork"),
        peers=_torchrun_number("nnodes", command, env),
        processes=_torchrun_number("nproc_per_node", command, env),
        elastic=bool(_RENDEZVOUS.search(command)),
        claims=_claim_names(pod) if claims else (),
        task=task,
        size=size,
    )


def _claim_names(pod: Object) -> tuple[str, ...]:
    """A claim that is made from a template has its name in the pod's status. One with no name there was not needed."""
    made = {s["name"]: s.get("resourceClaimName") for s in pod.get("status", {}).get("resourceClaimStatuses", ())}
    names = (claim.get("resourceClaimName") or made.get(claim["name"], "") for claim in pod["spec"]["resourceClaims"])
    return tuple(dict.fromkeys(f"{pod['metadata']['namespace']}/{name}" for name in names if name is not None))


def _torchrun_number(option: str, command: str, env: dict[str, str | None]) -> int | None:
    """The flag outweighs the variable. A range such as 1:4 is no number."""
    given = re.findall(rf"""--{option.replace("_", "[-_]")}[= "']+(\d+)(?![\w:])""", command)
    return whole_number(given[-1] if given else env.get(f"PET_{option.upper()}"))


def _membership(metadata: Object) -> tuple[str, str, str, int | None]:
    """Return the kind, name and uid of a pod's job, and the pod's place."""
    labels, parent = metadata.get("labels", {}), _controller(metadata)
    kind, name, uid = (str(parent.get(key, "")) for key in ("kind", "name", "uid"))
    index = whole_number(metadata.get("annotations", {}).get(_INDEX, labels.get(_INDEX)))
    if jobset := labels.get(f"{_JOBSET}jobset-name"):
        return "JobSet", jobset, "", index
    if (leaders := labels.get(f"{_LWS}name")) and (group := labels.get(f"{_LWS}group-index")):
        # The leaders' StatefulSet lasts as long as the set does, while the workers' is made anew with each leader.
        index = whole_number(labels.get(f"{_LWS}worker-index"))
        return LEADER_WORKER_SET, f"{leaders}-{group}", uid if index == 0 else "", index
    if kind == "Job" and parent.get("apiVersion", "").startswith("batch.volcano.sh/"):
        # A pod is named JOB-TASK-INDEX, which serves where a release does not mark the index.
        index = whole_number(_mark(metadata, f"{_VOLCANO}task-index") or metadata["name"].rpartition("-")[2])
        return VOLCANO_JOB, name, uid, index
    operator = _OPERATORS.get(labels.get(f"{_KUBEFLOW}operator-name"))
    if kind not in _OPERATORS.values() and operator and f"{_KUBEFLOW}job-name" in labels:
        # The launcher of a v2beta1 MPIJob belongs to a Job of its own.
        kind, name, uid = operator, labels[f"{_KUBEFLOW}job-name"], ""
    if kind in _OPERATORS.values():
        return kind, name, uid, _kubeflow_place(metadata["name"].removeprefix(name), labels)
    return (kind, name, uid, index) if parent else ("Pod", metadata["name"], metadata["uid"], 0)


def _kubeflow_place(suffix: str, labels: dict[str, str]) -> int | None:
    """Go by the name, as the hostfile goes: with runLauncherAsWorker, only some releases add one to the label."""
    role = labels.get(f"{_KUBEFLOW}replica-type") or labels.get(f"{_KUBEFLOW}job-role", "")
    index = labels.get(f"{_KUBEFLOW}replica-index")
    if named := re.match(r"-(master|launcher|worker)(?:-(\d+)$)?", suffix):
        role, index = named[1], named[2] or index
    if role.lower() in ("master", "launcher"):
        return 0
    return number + 1 if role.lower() == "worker" and (number := whole_number(index)) is not None else None


def _mark(metadata: Object, key: str) -> str:
    return str(metadata.get("annotations", {}).get(key) or metadata.get("labels", {}).get(key, ""))


def _controller(metadata: Object) -> Object:
    owners = metadata.get("ownerReferences", ())
    return next((owner for owner in owners if owner.get("controller")), owners[0] if owners else {})


def _id(metadata: Object, kind: str, name: str) -> str:
    return printable(f"{metadata['namespace']}/{kind}/{name}")


def _gpus(spec: Object) -> tuple[int, bool, bool]:
    """Return how many there are, whether they are slices, and whether it claims devices in another way."""
    # The API requires a limit for a device, and a request only if it is the same.
    limits = [container.get("resources", {}).get("limits", {}) for container in spec["containers"]]
    slices = _count(limits, _GPU_SLICE)
    sliced = bool(slices) or any(_GPU_FRACTION.fullmatch(name) for limit in limits for name in limit)
    return _count(limits, _WHOLE_GPU) + slices, sliced, bool(spec.get("resourceClaims"))


def _count(resources: list[dict[str, str]], kind: re.Pattern[str]) -> int:
    amounts = (amount for listed in resources for name, amount in listed.items() if kind.fullmatch(name))
    return min(sum(whole_number(amount) or 0 for amount in amounts), MAX_GPUS)
