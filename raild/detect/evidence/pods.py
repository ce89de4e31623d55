"""Say what cannot be known of a Kubernetes job, and how advice differs for one."""

import shlex
from collections.abc import Iterable, Iterator

from raild.detect.snapshot import Snapshot
from raild.formats.schedulers import hostlist
from raild.formats.wording import hosts
from raild.model import signals
from raild.model.fabric import Nic
from raild.model.finding import Finding, Severity
from raild.model.names import natural_uncached

_MAX_NAMED = 8


def queue_pairs(snapshot: Snapshot, nic: Nic) -> int | None:
    """Count the queue pairs that are ready to send.

    A node does not see a virtual function in a pod's namespace, so under such a pod a count of none means unknown.
    """
    pairs = snapshot.readings.value(nic.endpoint, signals.QUEUE_PAIRS, signals.READY_TO_SEND)
    jobs = (snapshot.placement.jobs[rank.job_id] for rank in snapshot.placement.ranks_on(nic))
    isolated = any(job.isolated for job in jobs) or snapshot.placement.sharing(nic.node)
    return None if isolated and not pairs else pairs


def as_scheduled(snapshot: Snapshot, nodes: Iterable[str]) -> list[str]:
    """A scheduler takes only its own spelling of a node's name, and Kubernetes often has the full one."""
    listed = (node for job in snapshot.placement.jobs.values() for node in job.nodes)
    return hostlist.as_scheduled(nodes, listed, shorten=_verb(snapshot) == "exclude")


def keep_off(snapshot: Snapshot, nodes: Iterable[str]) -> str:
    return f"{_verb(snapshot)} {hosts(as_scheduled(snapshot, nodes), 2000)}"


def _verb(snapshot: Snapshot) -> str:
    """Return the verb for keeping jobs off some nodes, under the schedulers that there are."""
    sources = {target.source for target in snapshot.targets_of("jobs")}
    return "exclude" if "kubernetes" not in sources else "exclude or cordon" if len(sources) > 1 else "cordon"


def after_node_loss(snapshot: Snapshot, node: str) -> str:
    placement = snapshot.placement
    has_pods = any(job.pods and node in placement.nodes[job_id] for job_id, job in placement.jobs.items())
    (node,) = as_scheduled(snapshot, [node])
    if has_pods or _verb(snapshot) == "cordon":
        return f" Cordon {node}, and delete its pods so that they start elsewhere; if it is off, that needs --force."
    return f" Restart its jobs with {node} excluded, and drain it."


def with_doubt(snapshot: Snapshot, finding: Finding) -> Finding:
    """Name the jobs that a finding may or may not hit."""
    sharing = {job_id for node in finding.impact.nodes for job_id in snapshot.placement.sharing(node)}
    if finding.where.job_id or not (job_ids := sorted(sharing - finding.impact.job_ids, key=natural_uncached)):
        return finding
    more = f" and {len(job_ids) - _MAX_NAMED} more" if len(job_ids) > _MAX_NAMED else ""
    hit = f"{'also hit' if finding.impact.jobs else 'hit'} {', '.join(job_ids[:_MAX_NAMED])}{more}"
    return finding.with_evidence(f"it may {hit}: Kubernetes does not say which GPUs of a shared node a pod has")


def lacking(snapshot: Snapshot, job_id: str) -> Iterator[str]:
    placement = snapshot.placement
    if not (pods := placement.jobs[job_id].pods):
        return
    if pods.incomplete:
        yield f"its pods that are pending or missing; see `kubectl get pods -n {shlex.quote(job_id.partition('/')[0])}`"
    if shared := set(placement.shared[job_id]):
        near = (f for f in snapshot.open.values() if f.own_severity is not Severity.INFO and not f.where.job_id)
        fault = next((f"; it may be hit, since {f.summary}" for f in near if not shared.isdisjoint(f.impact.nodes)), "")
        yield f"which GPUs its pods have on {hosts(shared)}, and so which NICs{fault}"
    seen = {nic.node for nic in placement.nics[job_id] if queue_pairs(snapshot, nic)}
    if pods.isolated and (hidden := {nic.node for nic in placement.nics[job_id]} - seen):
        yield f"the queue pairs and ACK timeouts of its pods on {hosts(hidden)}, which their own namespaces may hide"
