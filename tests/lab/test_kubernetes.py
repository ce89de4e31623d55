"""raild against a real API server, as the account that it ships."""

import base64
import json
import signal
from types import SimpleNamespace

import pytest
import yaml

from raild import __version__
from raild.cli.init import init as write_starter
from raild.config.inventory import first_rolls, inventories_of
from raild.config.main import load
from raild.model.errors import SourceError
from raild.sources.kubernetes import mirror, settings
from raild.sources.kubernetes.source import KubernetesSource
from tests.corpus import ROOT
from tests.grafana import BOARDS
from tests.lab.daemon import Raild, init, samples
from tests.lab.draining import watched
from tests.lab.kubernetes import Kubernetes
from tests.lab.programs import need, run, wait_for
from tests.lab.replay import rules
from tests.pods import batch, child, claim, claiming, mpi_v1, mpi_v2, no_cluster_of_this_machine, node, pod, pytorch  # noqa: F401

pytestmark = pytest.mark.xdist_group("kubernetes")

NODES = [f"gpu{n}" for n in range(1, 15)]
TORCH, PODS = "ml/PyTorchJob/a", "/api/v1/namespaces/ml/pods"
ORDERS = {
    TORCH: ["gpu3", "gpu1", "gpu2"],
    "ml/MPIJob/old": ["gpu5", "gpu4"],
    "ml/MPIJob/new": ["gpu7", "gpu6"],
    "ml/Job/indexed": ["gpu9", "gpu8"],
    "ml/JobSet/set": ["gpu12", "gpu13", "gpu10", "gpu11"],
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Kubernetes(tmp_path_factory.mktemp("kubernetes")) as cluster:
        for found in (
            *yaml.safe_load_all((ROOT / "config/kubernetes-rbac.yml").read_text()),
            {"kind": "Namespace", "metadata": {"name": "ml"}},
            *(node(name, unschedulable=name == "gpu14") for name in NODES),
            *pytorch(*ORDERS[TORCH]),
            *mpi_v1("cpu1", "gpu5", "gpu4", name="old"),
            *mpi_v2("gpu7", "gpu6", gpus=4, as_worker=True, name="new"),
            batch("indexed", 2),
            batch(size=2, **child("leaders", 0, 0, "set")),
            batch(size=1, **child("followers", 0, 1, "set")),
            batch(size=1, **child("followers", 1, 2, "set")),
        ):
            cluster.create(found)
        cluster.schedule("indexed", "gpu9", "gpu8")
        cluster.schedule("set-leaders-0", "gpu12", "gpu13")
        cluster.schedule("set-followers-0", "gpu10")
        cluster.schedule("set-followers-1", "gpu11")
        secret = wait_for(
            lambda: cluster.do("GET", "/api/v1/namespaces/raild/secrets/raild-token").get("data"), "a token"
        )
        cluster.token = base64.b64decode(secret["token"]).decode()
        cluster.settings = {"jobs": {"kubernetes": {"kubeconfig": str(cluster.kubeconfig("raild", cluster.token))}}}
        yield cluster


def rights(cluster, token, namespace):
    review = {"spec": {"namespace": namespace}}
    found = cluster.do("POST", "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", review, token)["status"]
    allowed = {(r, v) for rule in found["resourceRules"] for r in rule["resources"] for v in rule["verbs"]}
    # Every account may ask about itself.
    return {(r, v) for r, v in allowed if not r.startswith("selfsubject")}


def token_of(cluster, namespace, account):
    path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
    return cluster.do("POST", path, {"spec": {}})["status"]["token"]


def test_account_can_read_what_it_needs_and_write_nothing(cluster):
    for namespace in ("ml", "raild"):
        assert rights(cluster, cluster.token, namespace) == {
            (resource, verb) for resource in ("pods", "jobs", "nodes", "resourceclaims") for verb in ("list", "watch")
        } | {("namespaces", "get")}
    for request in (
        ("DELETE", f"{PODS}/a-master-0", None),
        ("POST", PODS, pytorch("gpu1", name="b")[0]),
        ("PATCH", "/api/v1/nodes/gpu1", {"spec": {"unschedulable": True}}),
        ("GET", "/api/v1/namespaces/raild/secrets", None),
    ):
        assert cluster.ask(*request, cluster.token)[0] == 403


async def test_pages_of_one_namespace_and_the_cordoned_node(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(mirror, "PAGE_SIZE", 3)
    section = cluster.settings["jobs"]["kubernetes"] | {"namespaces": ["ml", "default"]}
    source = KubernetesSource(load(Raild(tmp_path, {"jobs": {"kubernetes": section}}).path).settings.jobs.kubernetes, 1)
    try:
        listed = await source.sweep()
    finally:
        await source.close()
    assert ({job.job_id: job.nodes for job in listed.jobs}, listed.drained, listed.gaps) == (ORDERS, {"gpu14"}, ())


def test_init_finds_a_kubeconfig_or_a_pods_account_and_so_the_gpu_nodes(cluster, tmp_path, monkeypatch):
    def listed(path):
        settings = load(path).settings
        (roll,) = first_rolls(settings, inventories_of(settings)).values()
        return roll.problem or {name: entry.host for name, entry in roll.devices.items()}

    cluster.create({"kind": "Node", "metadata": {"name": "cpu9", "labels": {"pool": "a"}}})
    addresses = [{"type": "Hostname", "address": "other"}, {"type": "InternalIP", "address": "127.0.0.9"}]
    cluster.do("PATCH", "/api/v1/nodes/gpu1/status", {"status": {"addresses": addresses}})
    cluster.do("PATCH", "/api/v1/nodes/gpu1", {"metadata": {"labels": {"pool": "a"}}})
    monkeypatch.setattr(mirror, "PAGE_SIZE", 4)
    everyone = dict.fromkeys(NODES, "") | {"gpu1": "127.0.0.9"}
    said, path = init(tmp_path, {"KUBECONFIG": cluster.settings["jobs"]["kubernetes"]["kubeconfig"]})
    assert f"for {cluster.url}" in said and listed(path) == everyone
    for section, expected in (
        ({"selector": "pool in (a, b)"}, {"gpu1": "127.0.0.9"}),
        ({"selector": "pool=a", "gpus_only": False}, {"gpu1": "127.0.0.9", "cpu9": ""}),
        ({"selector": "pool in"}, "the API server refuses the selector (HTTP 400); try it with `kubectl get nodes -l`"),
    ):
        path.write_text(json.dumps(cluster.settings | {"nodes": [{"names_from": {"kubernetes": section}}]}))
        assert listed(path) == expected

    (account := tmp_path / "serviceaccount").mkdir()
    (account / "token").write_text(cluster.token)
    (account / "ca.crt").write_bytes(cluster.authority.certificate.read_bytes())
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "none"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", cluster.url.rpartition(":")[2])
    write_starter(tmp_path / "pod")
    assert listed(tmp_path / "pod/raild.yml") == everyone
    cluster.do("DELETE", "/api/v1/nodes/cpu9")


@pytest.fixture(scope="module")
def accounts(cluster):
    """Beside the shipped account: one that may read only pods, Jobs and nodes, and one with those rights in `idle`."""
    rule = {"apiGroups": ["", "batch"], "resources": ["pods", "jobs", "nodes"], "verbs": ["list", "watch"]}
    role = {"roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "earlier"}}
    for found in (
        {"kind": "Namespace", "metadata": {"name": "idle"}},
        {"kind": "ClusterRole", "metadata": {"name": "earlier"}, "rules": [rule]},
        {"kind": "ClusterRoleBinding", "metadata": {"name": "earlier"}, "subjects": [user("earlier")], **role},
        {"kind": "RoleBinding", "metadata": {"name": "a", "namespace": "idle"}, "subjects": [user("confined")], **role},
    ):
        cluster.create(found)
    wait_for(
        lambda: cluster.ask("GET", "/api/v1/namespaces/idle/pods", token=cluster.tokens["confined"])[0] == 200, "RBAC"
    )
    return cluster.tokens | {"shipped": cluster.token}


def user(name):
    return {"kind": "User", "name": name}


async def sweep(cluster, token, folder, *namespaces, published=None):
    section = {"kubeconfig": str(cluster.kubeconfig("some", token)), "namespaces": list(namespaces)}
    source = KubernetesSource(load(Raild(folder, {"jobs": {"kubernetes": section}}).path).settings.jobs.kubernetes, 1)
    source.publish = ([] if published is None else published).append
    try:
        return await source.sweep()
    finally:
        await source.close()


async def test_misspelt_namespace_is_not_an_idle_one(cluster, accounts, tmp_path):
    for account in ("shipped", "confined"):
        assert (await sweep(cluster, accounts[account], tmp_path, "idle")).jobs == ()
    for account, message in (("shipped", "there is no namespace lm"), ("earlier", "cannot tell whether it exists")):
        with pytest.raises(SourceError, match=message):
            await sweep(cluster, accounts[account], tmp_path, "lm")
    published = []
    with pytest.raises(SourceError, match="there is no namespace lm"):
        await sweep(cluster, accounts["shipped"], tmp_path, "ml", "lm", published=published)
    assert {job.job_id for job in published[0].jobs} == set(ORDERS)
    listed = await sweep(cluster, accounts["earlier"], tmp_path, "ml", "idle")
    assert len(listed.jobs) == len(ORDERS) and "namespace idle has no pods" in listed.gaps[0]


async def test_claims_with_and_without_the_right_to_read_them(cluster, accounts, tmp_path):
    claims = {
        "gpus": claim("gpus", "gpu-3", "gpu-1"),
        "link": claim("link", "channel-0", driver="compute-domain.nvidia.com"),
    }
    try:
        for name, found in claims.items():
            cluster.create(found)
            cluster.create(pod(name, "gpu14", **claiming(name)))
        shipped, earlier = [await sweep(cluster, accounts[account], tmp_path) for account in ("shipped", "earlier")]
    finally:
        for name in claims:
            cluster.ask("DELETE", f"{PODS}/{name}?gracePeriodSeconds=0")
    assert {job.name: job.allocations[0].gpus for job in shipped.jobs if job.job_id not in ORDERS} == {"gpus": (1, 3)}
    assert {job.job_id for job in earlier.jobs} == {*ORDERS, "ml/Pod/gpus", "ml/Pod/link"}
    assert shipped.gaps == () and "may not list /apis/resource.k8s.io/v1/resourceclaims" in earlier.gaps[0]


VALUES = {
    "config": {
        "cluster": "prod-a",
        "switches": [
            {
                "names": "leaf1",
                "address": "127.0.0.1",
                "snmp": {"version": "2c", "community_file": "secrets/community"},
            }
        ],
        "cabling": "cabling.csv",
    },
    "files": {"cabling.csv": "node,hca,gpu_index,switch,port\ngpu1,mlx5_0,0,leaf1,swp1\n"},
    "existingSecret": "logins",
    "ingress": {"host": "raild.example", "tlsSecret": "tls"},
    "drain": {"enabled": True},
}


def helm(cluster, verb, *options, check=True):
    (values := cluster.folder / "values.yml").write_text(json.dumps(VALUES))
    env = {"HOME": str(cluster.folder), "KUBECONFIG": str(cluster.folder / "admin.kubeconfig")}
    release = ("east", ROOT / "charts/raild", "--namespace", "net", "--values", values)
    return run(*need("helm"), verb, *release, *options, env=env, check=check)


@pytest.fixture(scope="module")
def release(cluster):
    """It returns the files that the release puts in /etc/raild. The server lacks prometheus-operator's kinds."""
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster.create({"kind": "Namespace", "metadata": {"name": "net", "labels": labels}})
    helm(cluster, "install", "--set", "serviceMonitor.enabled=false,prometheusRule.enabled=false")
    return cluster.do("GET", "/api/v1/namespaces/net/configmaps/raild-east")["data"]


def test_charts_pods_are_restricted_and_its_accounts_have_the_shipped_rights(cluster, release):
    daemon = cluster.do("GET", "/apis/apps/v1/namespaces/net/deployments/raild-east")["spec"]
    drain = cluster.do("GET", "/apis/batch/v1/namespaces/net/cronjobs/raild-east-drain")["spec"]["jobTemplate"]["spec"]
    assert (daemon["replicas"], daemon["strategy"]) == (1, {"type": "Recreate"})
    for spec in (daemon["template"]["spec"], drain["template"]["spec"]):
        (container,) = spec["containers"]
        assert container["securityContext"]["readOnlyRootFilesystem"] and container["image"].endswith(__version__)
        for own, status in ((spec, 201), (spec | {"securityContext": {}}, 403)):
            made = {"metadata": {"name": "a"}, "spec": own}
            assert cluster.ask("POST", "/api/v1/namespaces/net/pods?dryRun=All", made)[0] == status
    for found in yaml.safe_load_all((ROOT / "config/kubernetes-drain.yml").read_text()):
        cluster.create(found)
    for suffix in ("", "-drain"):
        tokens = token_of(cluster, "net", f"raild-east{suffix}"), token_of(cluster, "raild", f"raild{suffix}")
        wait_for(lambda t=tokens: ("configmaps", "get") in rights(cluster, t[1], "raild"), "RBAC")
        assert rights(cluster, tokens[0], "net") == rights(cluster, tokens[1], "raild")
        assert rights(cluster, tokens[0], "ml") == rights(cluster, tokens[1], "ml")


async def test_raild_takes_the_charts_configuration_and_reads_jobs_as_its_pod(cluster, release, tmp_path, monkeypatch):
    account = settings.SERVICE_ACCOUNT
    mounted = {tmp_path / name: text for name, text in (release | {"secrets/community": "c"}).items()}
    mounted[account / "token"] = token_of(cluster, "net", "raild-east")
    mounted[account / "ca.crt"] = cluster.authority.certificate.read_text()
    for path, text in mounted.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", cluster.url.rpartition(":")[2])
    config = load(tmp_path / "raild.yml")
    assert (config.settings.external_url, len(config.declared.cabling)) == ("https://raild.example", 1)
    source = KubernetesSource(config.settings.jobs.kubernetes, 1)
    try:
        assert {job.job_id for job in (await source.sweep()).jobs} == set(ORDERS)
    finally:
        await source.close()


def test_chart_has_the_shipped_rules_and_dashboards_and_restarts_on_a_change(cluster, release):
    options = ("--set", "config.jobs.kubernetes.namespaces={ml},drain.enabled=false")
    made = [found for found in yaml.load_all(helm(cluster, "template", *options).stdout, yaml.CSafeLoader) if found]
    kinds = {found["kind"]: found for found in made}
    groups = kinds["PrometheusRule"]["spec"]["groups"]
    assert [rule for group in groups for rule in group["rules"]] == rules("recording") + rules("alert")
    files = {name: text for found in made for name, text in found.get("data", {}).items() if name.endswith(".json")}
    assert {name: json.loads(text) for name, text in files.items()} == {f"raild-{n}.json": b for n, b in BOARDS.items()}
    assert "CronJob" not in kinds and kinds["RoleBinding"]["metadata"]["namespace"] == "ml"
    assert [f["metadata"]["name"] for f in made if f["kind"] == "ClusterRoleBinding"] == ["raild-east-nodes.net"]
    running = cluster.do("GET", "/apis/apps/v1/namespaces/net/deployments/raild-east")
    before, after = (found["spec"]["template"]["metadata"]["annotations"] for found in (running, kinds["Deployment"]))
    assert before["checksum/config"] != after["checksum/config"]
    refused = helm(cluster, "template", "--set", "config.traps.snmp.community=hunter2", check=False).stderr
    assert "community_file" in refused and "hunter2" not in refused


@pytest.mark.parametrize(
    ("option", "named"),
    [
        ("--set=drain.enable=true", "enable"),
        ("--set-string=drain.enabled=false", "boolean"),
        ("--set-json=image.tag=20261231", "tag"),
        ("--set=ingress.host=https://raild.example", "host"),
        ("--set=existingSecret=", "set existingSecret"),
    ],
)
def test_chart_refuses_a_wrong_value(tmp_path, option, named):
    refused = helm(SimpleNamespace(folder=tmp_path), "template", option, check=False)
    assert refused.returncode and named in refused.stderr.partition("Error")[2]


def test_drain_cordons_so_that_the_next_pod_lands_on_a_good_node(cluster, release, tmp_path):
    """The accounts and the ledger are the chart's, in a namespace of its own."""
    names, pods = [f"gpu00{n}" for n in range(1, 5)], "/api/v1/namespaces/default/pods"
    jobs = yaml.safe_load(release["raild.yml"])["jobs"]
    jobs["kubernetes"]["kubeconfig"] = str(cluster.kubeconfig("east", token_of(cluster, "net", "raild-east")))
    for name in names:
        # The server records who sets each field only for an object that was made with some, as a kubelet's is.
        metadata = {"name": name, "labels": {"kubernetes.io/hostname": name}}
        cluster.create(node(name) | {"metadata": metadata, "status": {"capacity": {"pods": "1"}}})
    token = token_of(cluster, "net", "raild-east-drain")
    env = {"KUBECONFIG": str(cluster.kubeconfig("drain", token))}

    def cordon(name, wanted):
        cluster.do("PATCH", f"/api/v1/nodes/{name}?fieldManager=kubectl", {"spec": {"unschedulable": wanted}})

    def cordoned():
        return [name for name in names if cluster.do("GET", f"/api/v1/nodes/{name}")["spec"].get("unschedulable")]

    try:
        with cluster.scheduling(), watched(tmp_path, jobs, env) as site:
            cordon("gpu003", True)
            site.cable("gpu001", "gpu002", "gpu003", pulled=True)
            site.drain("--apply", "--limit", "1", status=1)
            wait_for(lambda: site.raild.values("raild_drain_breaker_tripped") == [1], "the breaker's alert")
            site.drain("--reset")
            site.drain("--apply")
            assert cordoned() == names[:3]
            unready = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
            cluster.do("PATCH", "/api/v1/nodes/gpu004/status", unready)
            wait_for(lambda: "1 not ready in" in site.raild.api("place?tp=2").get("error", ""), "place to know")
            wait_for(lambda: site.muted() == ["gpu003"], "only the person's cordon to mute a finding")
            # With no kubelet, no node is ever ready.
            spec = {"containers": [{"name": "a", "image": "a"}]}
            spec["tolerations"] = [{"key": "node.kubernetes.io/not-ready", "operator": "Exists"}]
            cluster.do("POST", pods, {"metadata": {"name": "next"}, "spec": spec})
            assert wait_for(lambda: cluster.do("GET", f"{pods}/next")["spec"].get("nodeName"), "a node") == "gpu004"
            assert cluster.ask("DELETE", f"{pods}/next", token=token)[0] == 403

            # A person lifts raild's cordon and later sets one, which leaves raild's annotation in place.
            cordon("gpu002", None)
            cordon("gpu002", True)
            site.cable("gpu001", "gpu002", "gpu003", pulled=False)
            made = site.drain("--apply", "--well-for", "1ms")
            assert cordoned() == ["gpu002", "gpu003"], made
            done = [("trip", None), ("reset", None), ("drain", "gpu001"), ("drain", "gpu002"), ("resume", "gpu001")]
            wait_for(lambda: site.history() == [(*action, "done") for action in done], "the actions in history")
    finally:
        cluster.ask("DELETE", f"{pods}/next?gracePeriodSeconds=0")
        for name in names:
            cluster.ask("DELETE", f"/api/v1/nodes/{name}")


def test_ranks_follow_the_pods_and_outlast_the_server(cluster, tmp_path):
    rows = (f"{name},mlx5_{gpu},{gpu},leaf{gpu},swp{name[3:]}" for name in NODES for gpu in range(4))
    (tmp_path / "cabling.csv").write_text("\n".join(("node,hca,gpu_index,switch,port", *rows)))
    with Raild(tmp_path, cluster.settings | {"cabling": "cabling.csv", "interval": "200ms"}) as raild:

        def torch():
            return next((job for job in raild.api("jobs")["jobs"] if job["job_id"] == TORCH), None)

        started = wait_for(torch, "the jobs")["started"]
        ranks = (sample.labels for sample in samples(raild.get("/metrics")[1], "raild_rank_info"))
        assert {(r["job_id"], int(r["rank"])): (r["node"], r["switch"]) for r in ranks} == {
            (job_id, rank): (nodes[rank // 4], f"leaf{rank % 4}")
            for job_id, nodes in ORDERS.items()
            for rank in range(4 * len(nodes))
        }
        row = raild.command("locate", "--job", TORCH, "--rank", "6").stdout.splitlines()[1]
        assert row.split()[:5] == [TORCH, "6", "gpu1", "2", "mlx5_2"]

        for made in pytorch("gpu2", "gpu3", "gpu1", started="2026-02-01T00:00:00Z"):
            cluster.do("DELETE", f"{PODS}/{made['metadata']['name']}?gracePeriodSeconds=0")
            wait_for(lambda: torch()["rank_basis"] == "unknown", "a pod to be missed")
            cluster.create(made)
            wait_for(lambda: torch()["rank_basis"] == "assumed", "its successor")
        assert (torch()["nodes"], torch()["started"]) == (["gpu2", "gpu3", "gpu1"], started)

        cluster.server.stop(signal.SIGKILL)
        wait_for(lambda: raild.values("raild_target_up", source="kubernetes") == [0], "the target to be down")
        assert raild.api("jobs")["jobs_stale"] and len(raild.api("jobs")["jobs"]) == len(ORDERS)
        assert cluster.token not in raild.process.output
