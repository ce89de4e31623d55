"""This module answers /api/v1/nodes, and gives `raild drain` its ledgers."""

from collections import Counter
from collections.abc import Mapping

from raild.api import documents, node_fitness
from raild.api.node_fitness import FIT, UNFIT, UNKNOWN, Fitness
from raild.api.state import AppState
from raild.formats import drain_ledger
from raild.formats.fabric_document import Document
from raild.model.answers.nodes import NodeFitness, Nodes
from raild.model.drain import KUBERNETES, PLANNED, SLURM, default_limit
from raild.model.errors import NotFound
from raild.model.names import printable

_STALE = "raild has stopped evaluating"
_DRILL = "this daemon runs a drill on a simulated fabric"


def _doubt(state: AppState) -> str:
    return _DRILL if state.drill else _STALE if state.stale else ""


def _node(state: AppState, name: str) -> NodeFitness:
    found = node_fitness.judge(state.report).get(name, Fitness(UNKNOWN, "raild knows no compute NIC of this node"))
    found = Fitness(UNKNOWN, doubt) if (doubt := _doubt(state)) else found
    return {
        "node": name,
        "state": found.state,
        "reason": found.reason,
        "finding_id": found.finding_id,
        "well_seconds": round(state.well.seconds(state.report, name), 3) if found.state == FIT else None,
    }


async def one(state: AppState, query: Mapping[str, str]) -> NodeFitness:
    if not (name := state.report.snapshot.fabric.node_names.find(query["NAME"])):
        raise NotFound(f"raild knows no node {printable(query['NAME'][:100])}")
    return _node(state, name)


def line(state: AppState, fitness: str, reason: str, name: str = "") -> str:
    """Write the answer for a shell, which cannot read JSON. The first word shows that raild is what answered."""
    spared = _is_spared(state, name, reason) if fitness == UNFIT else tripped(state)
    return f"raild {fitness} {'tripped' if spared else 'armed'} {reason}\n"


def _is_spared(state: AppState, name: str, reason: str) -> bool:
    """Say whether a prolog or NHC must pass an unfit node. Without `raild drain`, no other limit stops them."""
    snapshot = state.report.snapshot
    # NHC resumes a node whose check passes.
    if name in snapshot.drained:
        return False
    ledgers = state.drains.ledgers.values() if state.drains else ()
    out = snapshot.drained.union(*(own.ledger.accepted for own in ledgers))
    unfit = (own for other, own in node_fitness.judge(state.report).items() if own.state == UNFIT and other not in out)
    alike = sum(own.reason.startswith(PLANNED) == reason.startswith(PLANNED) for own in unfit)
    return tripped(state) or alike > default_limit(len(snapshot.fabric.gpu_nodes), _largest_unit(state))


def _largest_unit(state: AppState) -> int:
    return max(Counter(node.unit for node in state.report.snapshot.fabric.gpu_nodes if node.unit).values(), default=0)


def tripped(state: AppState) -> bool:
    return bool(state.drains and any(own.ledger.tripped for own in state.drains.ledgers.values()))


def every(state: AppState) -> Nodes:
    snapshot = state.report.snapshot
    return {
        "nodes": [_node(state, node.name) for node in snapshot.fabric.gpu_nodes],
        "doubt": _doubt(state) or node_fitness.doubt(state.report) or None,
        "largest_unit": _largest_unit(state),
        "schedulers": sorted({target.source for target in snapshot.targets_of("jobs")} & {SLURM, KUBERNETES}),
        **documents.freshness(state),
    }


def ledgers(state: AppState) -> Document:
    known = state.drains.ledgers if state.drains else {}
    return {
        "ledgers": {name: [drain_ledger.dump(ledger), version] for name, (ledger, version) in known.items()},
        "config_map": state.drains.config_map if state.drains else None,
        "problems": dict(state.drains.problems)
        if state.drains
        else dict.fromkeys((SLURM, KUBERNETES), "it has no state directory"),
    }
