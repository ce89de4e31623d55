"""From pods to ranks, and what findings and answers say of a job of Kubernetes."""

import json
from dataclasses import replace

import pytest
import yaml

from raild.api import locate, past, search
from raild.api.state import AppState
from raild.model import signals
from raild.model.errors import NotFound
from raild.model.job import Allocation
from raild.model.observation import Target, nic
from raild.store.archive import StoredArchive
from raild.store.state import StateFile
from tests import corpus, rig
from tests.pods import (
    child,
    claim,
    claiming,
    indexed,
    jobs_of,
    leader_worker,
    mpi_v1,
    mpi_v2,
    node,
    owner,
    pod,
    pytorch,
    replica,
    volcano,
)

JOB = "ml/PyTorchJob/a"
MANY = [f"n{n}" for n in range(12, 0, -1)]
GOING = {"metadata": {"deletionTimestamp": "2026-01-05T11:00:00Z"}}
LATER = "2026-01-05T12:00:00Z"


def jobset(place=lambda n: n):
    return [
        *indexed(gpus=0, spec={"completions": 1}, **child("setup", 0, place(0))),
        *indexed("n5", "n4", **child("zeta", 0, place(1))),
        *indexed("n3", "n1", **child("alpha", 0, place(2))),
        *indexed("n2", "n6", **child("alpha", 1, place(3))),
    ]


def without(objects, *starts):
    return [found for found in objects if not found["metadata"]["name"].startswith(starts)]


ORDERS = {
    "PyTorchJob": (pytorch(*MANY), "PyTorchJob", MANY),
    "PyTorchJob of one worker": (
        [replica("PyTorchJob", "worker", 0, "n1", env={"PET_NNODES": "1"})],
        "PyTorchJob",
        ["n1"],
    ),
    "a pod lingers beside its successor": (
        [*pytorch("n2", "n1"), replica("PyTorchJob", "worker", 0, "n9", **GOING)],
        "PyTorchJob",
        ["n2", "n1"],
    ),
    "a namesake's pod lingers": (
        [*pytorch("n2", "n1"), replica("PyTorchJob", "worker", 5, "n9", uid="old", **GOING)],
        "PyTorchJob",
        ["n2", "n1"],
    ),
    "MPIJob v1": (mpi_v1("cpu", *MANY), "MPIJob", MANY),
    "MPIJob v1, launcher with GPUs": (mpi_v1("n3", "n2", "n1", gpus=4), "MPIJob", ["n3", "n2", "n1"]),
    "MPIJob v2beta1": (mpi_v2("cpu", *MANY), "MPIJob", MANY),
    "MPIJob v2beta1, launcher as worker": (mpi_v2("n3", "n1", gpus=4, as_worker=True), "MPIJob", ["n3", "n1"]),
    "MPIJob v2beta1, launcher with idle GPUs": (mpi_v2("n3", "n2", "n1", gpus=4), "MPIJob", ["n2", "n1"]),
    "indexed Job": (indexed(*MANY, resource="amd.com/gpu"), "Job", MANY),
    "static rendezvous": (indexed("n2", "n1", args=["--rdzv-backend", "static"]), "Job", ["n2", "n1"]),
    "torchrun's flags outweigh its environment": (
        indexed("n2", "n1", args=["torchrun --nnodes=2 --nproc_per_node=4 x.py"], env={"PET_NPROC_PER_NODE": "1"}),
        "Job",
        ["n2", "n1"],
    ),
    "torchrun's flags are no numbers": (
        indexed("n2", "n1", args=["torchrun --nnodes=1:2 --nproc_per_node=$GPUS x.py"]),
        "Job",
        ["n2", "n1"],
    ),
    "JobSet": (jobset(), "JobSet", ["n5", "n4", "n3", "n1", "n2", "n6"]),
    "old JobSet of one replicated job": (
        [*indexed("n2", **child("w", 0, None)), *indexed("n1", **child("w", 1, None))],
        "JobSet",
        ["n2", "n1"],
    ),
    "Volcano's pytorch plugin, with tasks of any name": (
        [*volcano("z", "n13", world=13), *volcano("b", *MANY, first_rank=1, world=13)],
        "VolcanoJob",
        ["n13", *MANY],
    ),
    "Volcano's master and workers": (
        [*volcano("master", "n3"), *volcano("worker", "n1", "n2")],
        "VolcanoJob",
        ["n3", "n1", "n2"],
    ),
    "Volcano's mpi plugin": (
        [*volcano("master", "n3", env={"MPI_HOST": "a-worker-0.a"}), *volcano("worker", "n2", "n1")],
        "VolcanoJob",
        ["n2", "n1"],
    ),
    "one Volcano task has GPUs": ([*volcano("ps", "cpu", gpus=0), *volcano("train", *MANY)], "VolcanoJob", MANY),
    "bare pod": ([pod("a", "n1")], "Pod", ["n1"]),
}


@pytest.mark.parametrize("case", ORDERS)
def test_order_of_each_kind(case):
    objects, kind, nodes = ORDERS[case]
    (job,) = jobs_of(objects)
    assert (job.job_id, job.nodes, job.rank_basis) == (f"ml/{kind}/a", nodes, "assumed")


DISORDERS = {
    "a worker is pending": (pytorch("n1", None, "n3"), "pending or missing"),
    "a worker has failed": ([*pytorch("n1", "n2")[:1], pytorch("n1", "n2", phase="Failed")[1]], "pending or missing"),
    "a worker is missing": (without(mpi_v2("cpu", "n1", "n2", "n3"), "a-worker-1"), "pending or missing"),
    "the master is missing": (pytorch("n1", "n2", "n3")[1:], "pending or missing"),
    "workers alone": (pytorch("n1", "n2", "n3", env={"PET_NNODES": "2"})[1:], "no master"),
    "a master with no GPU": ([pytorch("cpu", "n1", gpus=0)[0], pytorch("cpu", "n1")[1]], "no master"),
    "the launcher is missing": (mpi_v2("n1", "n2", gpus=4, as_worker=True)[1:], "launcher"),
    "elastic": (pytorch("n1", "n2", env={"PET_RDZV_BACKEND": "c10d"}), "rendezvous"),
    "rendezvous in the command": (indexed("n1", "n2", args=["torchrun --rdzv_backend=c10d x.py"]), "rendezvous"),
    "fewer processes than GPUs": (pytorch("n1", "n2", env={"PET_NPROC_PER_NODE": "1"}), "one for each GPU"),
    "the same in the command": (indexed("n1", "n2", args=["torchrun", "--nproc-per-node", "2"]), "one for each GPU"),
    "one of several bare pods": ([pod("a", "n1", env={"PET_NNODES": "2"})], "expects 2 pods"),
    "pods that each train alone": (indexed("n1", "n2", args=["torchrun --nnodes '1' x.py"]), "expects 1 pod"),
    "the last pod of an early Job is missing": (without(jobset(), "a-zeta-0-1"), "pending or missing"),
    "the pods of a Job are missing": (without(jobset(), "a-alpha-0-"), "pending or missing"),
    "a Job is missing": (without(jobset(), "a-zeta"), "pending or missing"),
    "old JobSet of several replicated jobs": (jobset(lambda _: None), "job-global-index"),
    "a work queue": (indexed("n1", "n2", spec={"completions": 50}), "all run at once"),
    "not indexed": (indexed("n1", "n2", spec={"completionMode": "NonIndexed"}), "not indexed"),
    "the Job cannot be read": (indexed("n1", "n2")[1:], "has not read"),
    "a group lacks its last worker": (leader_worker("n1", "n2", "n3")[:2], "pending or missing"),
    "a group lacks its leader": (leader_worker("n1", "n2", "n3")[1:], "pending or missing"),
    "a leader with no GPU": ([leader_worker("cpu", "n1", gpus=0)[0], leader_worker("cpu", "n1")[1]], "no GPUs"),
    "Volcano's master is missing": (volcano("worker", "n1", "n2", first_rank=1, world=3), "pending or missing"),
    "Volcano's last worker is missing": (volcano("master", "n1", world=2), "pending or missing"),
    "a Volcano task has a gap": (volcano("w", "n1", "n2", "n3")[::2], "pending or missing"),
    "Volcano's tasks have no order": ([*volcano("actor", "n1"), *volcano("critic", "n2")], "among its tasks"),
    "one RANK for all": (volcano("w", "n1", "n2", env={"RANK": "0", "MASTER_ADDR": "a"}), "of their own"),
    "another kind": ([pod(n, n, owner("RayCluster", "a")) for n in ("n1", "n2")], "RayCluster"),
    "resource claims": (pytorch("n1", "n2", gpus=0, resourceClaims=[{"name": "gpus"}]), "resource claims"),
}


@pytest.mark.parametrize("case", DISORDERS)
def test_no_order_is_guessed(case):
    objects, reason = DISORDERS[case]
    (job,) = jobs_of(objects)
    assert job.rank_basis == "unknown" and reason in job.pods.disorder


def test_each_group_of_a_leader_worker_set_is_a_job_that_may_be_idle():
    jobs = jobs_of([*leader_worker(*MANY), *leader_worker("n21", "n20", group=1)])
    assert [(job.job_id, job.nodes, job.rank_basis, job.pods.service) for job in jobs] == [
        ("ml/LeaderWorkerSet/a-0", MANY, "assumed", True),
        ("ml/LeaderWorkerSet/a-1", ["n21", "n20"], "assumed", True),
    ]


def test_job_with_no_completions_lacks_no_pod():
    objects = indexed("n1", "n2", spec={"completionMode": "NonIndexed"})
    del objects[0]["spec"]["completions"]
    (job,) = jobs_of(objects)
    assert "not indexed" in job.pods.disorder and not job.pods.incomplete


def test_what_runs_on_no_gpu_is_no_job():
    assert jobs_of([pod("web", "n1", gpus=0), *pytorch(None, None), *mpi_v2("cpu", name="b"), node("n1")]) == ()


CHANNEL = claim("channel", "channel-0", driver="compute-domain.nvidia.com")
CLAIMS = {
    "an NVLink domain": ([CHANNEL], 0, []),
    "a NIC": ([claim("nic", "gpu-0", driver="dra.net")], 0, []),
    "a monitor's access": ([claim("all", "gpu-0", adminAccess=True)], 0, []),
    "a domain beside a limit": ([CHANNEL], 4, [(4, None, False)]),
    "GPUs and a domain": ([claim("gpus", "gpu-3", "gpu-1"), CHANNEL], 0, [(2, (1, 3), False)]),
    "a MIG slice": ([claim("mig", "gpu-1-mig-1g10gb-19-0")], 0, [(1, None, True)]),
    "AMD's": ([claim("gpus", "gpu-0-128", "gpu-8-136", driver="gpu.amd.com")], 0, [(2, None, False)]),
}


@pytest.mark.parametrize("case", CLAIMS)
def test_only_a_gpu_drivers_claim_is_a_gpu(case):
    claims, limit, expected = CLAIMS[case]
    jobs = jobs_of([pod("a", "n1", **claiming(*(c["metadata"]["name"] for c in claims), gpus=limit)), *claims])
    assert [(a.count, a.gpus, a.shared) for job in jobs for a in job.allocations] == expected
    assert all(job.rank_basis == "assumed" for job in jobs)


def test_claim_from_a_template_is_found_by_the_pods_status():
    made = pod("a", "n1", gpus=0, resourceClaims=[{"name": "gpus", "resourceClaimTemplateName": "t"}])
    made["status"]["resourceClaimStatuses"] = [{"name": "gpus", "resourceClaimName": "a-gpus-x7k2p"}]
    assert jobs_of([made, claim("a-gpus-x7k2p", "gpu-2")])[0].allocations[0].gpus == (2,)


def test_daemon_with_a_claim_that_cannot_be_read_is_no_job():
    assert jobs_of([pod("imex", "n1", owner("DaemonSet", "imex"), **claiming("channel"))]) == ()


def test_captures():
    (plain,) = jobs_of(json.loads(corpus.lab_sample("k8s/pods.json"))["items"])
    assert (plain.job_id, plain.allocations) == ("default/Pod/train-0", (Allocation("gpu001", count=8),))
    worker = yaml.safe_load(corpus.host_sample("kubernetes/pytorchjob-worker-pod.yaml"))
    assert jobs_of([worker]) == ()
    (job,) = jobs_of([worker | {"status": worker["status"] | {"phase": "Running"}}])
    assert job.job_id == "default/PyTorchJob/user1-tensorboard-job-test-202404181843-skxivllb"
    assert (job.allocations, job.started) == ((Allocation("worker-a800-1", count=1, shared=True),), 1713437016)


class Cluster(rig.Rig):
    """Four nodes of four GPUs, whose ACK timeouts can be read."""

    def __init__(self, folder):
        super().__init__()
        self._folder = folder
        self.nics = [(name, self.hca(gpu)) for name in self.nodes for gpu in range(self.gpus)]
        self.rates |= {(nic(*at), signals.ACK_TIMEOUTS): 0 for at in self.nics}

    def has(self, objects, intervals=2):
        self.jobs = jobs_of(objects)
        return self.run(intervals)

    def talk(self, gigabits, queue_pairs):
        self.queue_pairs = dict.fromkeys(self.nics, queue_pairs)
        for end in (end for name in self.nodes for end in self.ports[name]):
            self.send(end, gigabits)
            self.send(self.peer[end], gigabits)
        return self

    def restart(self):
        with StateFile(self._folder) as state:
            state.load()
            state.save(self.engine.saved(), 0)
            self.start(state.load())
        return self

    @property
    def site(self):
        return AppState(self.report, archive=StoredArchive(self._folder / "raild.db", self.engine.history))

    async def why(self, job_id=JOB):
        return await past.why(self.site, {"job_id": job_id})

    async def verdict_now(self):
        return (await past.why(self.site, {"job_id": JOB, "at": "now"}))["verdict"]

    def places(self, rank=None):
        return [(r["rank"], r["node"], r["gpu"], r["switch"]) for r in locate.by_rank(self.report, JOB, rank)]

    @property
    def hit(self):
        return {job.job_id: job.ranks for job in self.finding.impact.jobs}


@pytest.fixture
def cluster(monkeypatch, tmp_path):
    monkeypatch.setattr(rig, "JOBS", Target("kubernetes", "kubernetes", "jobs"))
    # The pods' dates are long past, so only a listing without them shows that their jobs are new.
    return Cluster(tmp_path).restart().has([], 0.125)


async def test_fault_names_the_ranks_and_advises_in_kubectls_words(cluster):
    cluster.talk(100, 4).has(pytorch("gpu3.example", "gpu1.example"), 10)
    assert cluster.places(5) == [(5, "gpu1", 1, "leaf2")]
    assert (await cluster.why())["verdict"] == "not_network"
    cluster.cut.add(cluster.wire("gpu1", 1))
    assert cluster.run(4).hit == {JOB: (5,)} and cluster.finding.action.endswith("cordon gpu1.example.")
    for spelling in (JOB, JOB.lower()):
        assert (await cluster.why(spelling))["next_step"].endswith(": kubectl cordon gpu1.example")
        assert len((await past.history(cluster.site, {"job_id": spelling}))["findings"]) == 1
        for text in (f"{spelling} rank 5", f"{spelling}:5"):
            found = await search.find(cluster.site, text)
            assert (found["cells"], found["why"]["verdict"]) == ([("gpu1", 1)], "network")


def test_pending_pod_takes_the_numbers_away_but_not_the_nodes(cluster):
    cluster.has(pytorch("gpu1", None, "gpu3")).cut.add(cluster.wire("gpu3", 0))
    assert cluster.run(4).hit == {JOB: ()} and cluster.finding.severity == "critical"
    with pytest.raises(NotFound, match="pending or missing"):
        cluster.places(4)


SHARES = {
    "half of the GPUs": pytorch("gpu1", "gpu2", gpus=2),
    "four time slices": [*pytorch("gpu1", "gpu2"), node("gpu1", 16), node("gpu2", 16)],
    "four MIG slices": pytorch("gpu1", "gpu2", resource="nvidia.com/mig-1g.10gb"),
}


@pytest.mark.parametrize("case", SHARES)
async def test_gpus_of_a_shared_node_are_not_guessed(cluster, case):
    last = len(cluster.talk(100, 4).has(SHARES[case], 10).places()) - 1
    assert cluster.places(last) == [(last, "gpu2", None, None)]
    assert not [group for group, _ in cluster.report.sums.rates if hasattr(group, "job_id")]
    cluster.cut.add(cluster.wire("gpu2", 0))
    assert cluster.run(4).hit == {} and f"it may hit {JOB}" in cluster.finding.evidence[-1]
    assert [(row["job_id"], row["gpu"]) for row in locate.by_name(cluster.report, "gpu2:mlx5_9")] == [(JOB, None)]
    answer = await cluster.why()
    assert answer["verdict"] == "cannot_tell" and cluster.finding.summary in answer["lacking"][0]
    cluster.cut.clear()
    cluster.run(3).off.add("gpu2")
    assert cluster.run(8).hit == {JOB: tuple(range((last + 1) // 2, last + 1))}
    assert "Cordon gpu2" in cluster.finding.action


@pytest.mark.parametrize(("gigabits", "severity"), [(0, "warning"), (100, "critical")])
def test_dead_link_of_a_shared_node_pages_if_it_was_in_use(cluster, gigabits, severity):
    wire = cluster.wire("gpu2", 0)
    cluster.send(wire, gigabits)
    cluster.has(pytorch("gpu1", "gpu2", gpus=2))
    cluster.run(3).send(wire, 0)
    cluster.cut.add(wire)
    assert cluster.run(8).finding.severity == severity


@pytest.mark.parametrize(("minors", "hit"), [((2, 3, 0, 1), {"ml/Pod/a": (1,)}), ((0, 1, 2, 3), {}), ((), {})])
def test_claimed_gpu_is_found_by_its_minor(cluster, monkeypatch, minors, hit):
    plain = cluster.inventory
    monkeypatch.setattr(
        cluster, "inventory", lambda n: replace(plain(n), gpu_minors=minors) if "gpu" in n else plain(n)
    )
    cluster.has([pod("a", "gpu1", **claiming("gpus")), claim("gpus", "gpu-0", "gpu-1")], 1)
    cluster.cut.add(cluster.wire("gpu1", 3))
    assert cluster.run(2).hit == hit
    assert ("it may hit" in cluster.finding.evidence[-1]) == (not minors)


def test_pods_that_fill_a_node_have_its_nics_but_no_rank_on_any(cluster):
    cluster.has(pytorch("gpu1", "gpu2", "gpu2", "gpu1", gpus=2))
    assert cluster.places(6) == [(6, "gpu1", None, None)]
    cluster.cut.add(cluster.wire("gpu1", 3))
    assert cluster.run(4).hit == {JOB: ()} and cluster.finding.severity == "critical"
    cluster.cut.clear()
    cluster.run(3).off.add("gpu1")
    assert cluster.run(8).hit == {JOB: (0, 1, 6, 7)}


@pytest.mark.parametrize(
    ("objects", "queue_pairs", "kinds", "verdict"),
    [
        (pytorch("gpu1", "gpu2"), 4, ["job_stalled"], "not_network"),
        (pytorch("gpu1", "gpu2"), 0, [], "cannot_tell"),
        (pytorch("gpu1", "gpu2", hostNetwork=True), 0, [], "not_network"),
        ([pod("a-1", "gpu1", owner("ReplicaSet", "a"))], 4, [], "not_network"),
    ],
    ids=["in sight", "perhaps hidden", "closed", "an idle server"],
)
async def test_quiet_job_and_its_queue_pairs(cluster, objects, queue_pairs, kinds, verdict):
    cluster.configure(stall_after=30)
    cluster.talk(100, queue_pairs).has(objects, 9).talk(0, queue_pairs).run(8)
    assert (cluster.kinds, (await cluster.why(cluster.jobs[0].job_id))["verdict"]) == (kinds, verdict)


def test_traffic_of_a_hidden_function_is_taken_from_the_wire(cluster):
    cluster.rates |= {(nic(*at), s): 0 for at in cluster.nics for s in (signals.TRANSMIT_BYTES, signals.RECEIVE_BYTES)}
    report = cluster.talk(80, 0).has(pytorch("gpu1", "gpu2"), 4).report
    assert report.snapshot.activity[JOB].doing == "communicating"
    sent = [rate for (g, s), rate in report.sums.rates.items() if hasattr(g, "job_id") and s is signals.TRANSMIT_BYTES]
    assert sent == pytest.approx([2 * 80 * rig.GIGABIT] * 4)


def test_start_outlives_the_pods_and_the_daemon_but_not_the_job(cluster):
    def start(objects):
        return cluster.has(objects, 0.25).report.snapshot.placement.jobs[JOB].started

    first = start(pytorch("gpu1", "gpu2"))
    cluster.restart()
    assert start(pytorch("gpu3", "gpu2", started=LATER)) == first
    cluster.has([], 0.25)
    assert start(pytorch("gpu1", "gpu4", started=LATER)) == first
    assert start(pytorch("gpu1", "gpu4", started=LATER, uid="another")) == first + 7200


@pytest.mark.parametrize("evicted_after", [0.25, 4], ids=["before the finding opens", "after it"])
async def test_fault_stays_the_cause_when_its_pod_is_gone_until_the_job_has_recovered(cluster, evicted_after):
    cluster.talk(100, 4).has(pytorch("gpu1", "gpu2"), 10).cut.add(cluster.wire("gpu2", 0))
    cluster.talk(0, 4).run(evicted_after).has(pytorch("gpu1", None), 4).restart().run(1)
    answer = await cluster.why()
    assert (answer["verdict"], answer["exclude"], answer["job"]["nodes"]) == ("network", "gpu2", ["gpu1", "gpu2"])
    cluster.talk(100, 4).has(pytorch("gpu1", "gpu3"), 12)
    answer = await cluster.why()
    assert (cluster.kinds, answer["verdict"], answer["hurt"]["ongoing"]) == (["link_down"], "network", False)
    assert "It is well now" in answer["summary"] and await cluster.verdict_now() == "not_network"
