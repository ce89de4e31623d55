"""This module answers `raild nccl` for one node, so that a job's prolog need not fetch the whole fabric."""

from collections.abc import Mapping

from raild.advise import nccl_env
from raild.api.state import AppState, flag
from raild.detect.snapshot import of_latest
from raild.engine.report import Report
from raild.formats.fabric_document import Document
from raild.formats.hosts import gpu_topology
from raild.model.errors import FormatError


async def answer(state: AppState, query: Mapping[str, str]) -> Document:
    if not query.get("node"):
        raise FormatError("give node, and optionally rails=1")
    fabric, rails = state.report.snapshot.fabric, flag(query, "rails", default=False)
    document = nccl_env.advise(fabric, query["node"], _asymmetric(state.report), rails=rails)
    topology = gpu_topology.of_node(fabric.nodes[document["node"]])
    return document | {"topology": topology and gpu_topology.dump(topology)}


@of_latest
def _asymmetric(report: Report) -> Mapping[str, str]:
    """This looks at every link, so it runs once for each report, however many nodes ask."""
    return nccl_env.asymmetric(report.snapshot.fabric, report.snapshot.readings.link_up)
