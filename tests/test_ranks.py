"""The true order of a job's ranks, and when there is none to assume."""

import json
from dataclasses import replace

import pytest

from raild.formats import nccl_ras, slurm
from raild.model.errors import FormatError, NotFound
from raild.model.fabric import Fabric, Node
from raild.serve import locate
from raild.topology.ranks import observed_order
from tests import corpus
from tests.rig import Rig


def test_ras_sample_places_a_rank_that_no_longer_answers():
    text = "SERVER PROTOCOL 2\nOK\n" + corpus.host_sample("nccl-ras/status.json")
    assert nccl_ras.parse(text) == (("172.16.64.245", 0), ("172.16.64.245", 1))


def status(*orders):
    groups = ([{"rank": n, "host": "h", "nvml_dev": gpu} for n, gpu in enumerate(order)] for order in orders)
    return json.dumps({"communicators": [{"size": len(ranks), "ranks": ranks} for ranks in groups]})


def test_the_largest_communicator_is_the_jobs_own():
    assert [process.gpu for process in nccl_ras.parse(status([0, 1], [2, 0, 1], [2, 0, 1]))] == [2, 0, 1]


@pytest.mark.parametrize(
    "text", ["", "ERROR: Unknown command\n", status(), status([0, 1], [1, 0]), status([0, 1])[:-9]]
)
def test_answer_that_gives_no_order(text):
    with pytest.raises(FormatError):
        nccl_ras.parse(text)


@pytest.mark.parametrize(
    ("processes", "order"),
    [
        ([("10.0.0.2", 4), ("10.0.0.1", 4)], (("b", 4), ("a", 4))),
        ([("10.0.0.2", 0), ("10.0.0.1", 0)], None),
        ([("10.0.0.1", 4)], None),
        ([("172.17.0.1", 4), ("10.0.0.1", 4)], None),
    ],
    ids=["its own", "another job's on the same nodes", "part of it", "an address that all nodes have"],
)
def test_order_is_taken_only_if_it_is_this_jobs(processes, order):
    nodes = {name: Node(name, (), 8, addresses=(f"10.0.0.{n}", "172.17.0.1")) for n, name in enumerate("ab", 1)}
    assert observed_order(Fabric(nodes), [("a", 4), ("b", 4)], processes) == order


def test_arbitrary_order_names_no_rank_until_nccl_tells_and_that_is_kept():
    rig = Rig(nodes=2, gpus=2)
    rig.jobs = (replace(rig.jobs[0], ordered=False),)
    rig.run(2).cut.add(rig.wire("gpu2", 1))
    assert [(job.ranks, job.rank_basis) for job in rig.run(4).finding.impact.jobs] == [((), "unknown")]
    with pytest.raises(NotFound, match="arbitrary"):
        locate.by_rank(rig.report, "42", 0)
    rig.engine.roster.observe(("42", None), (("gpu2", 1), ("gpu1", 0), ("gpu1", 1), ("gpu2", 0)))
    assert [(job.ranks, job.rank_basis) for job in rig.restart().run(2).finding.impact.jobs] == [((0,), "observed")]


def test_states_that_are_meant():
    text = (
        "drained*|n[1-2]\ndraining|n3\ndown*|n4\nidle~|n5\nmaint|n6\nreboot^|n7\nmixed|n8\nidle*|n9\nallocated@|n10\n"
    )
    assert slurm.parse_sinfo(text) == {"n1", "n2", "n3", "n5", "n6", "n7"}
    nodes = [{"name": "a", "state": ["IDLE", "DRAIN"]}, {"name": "b", "state": ["DOWN", "NOT_RESPONDING"]}]
    assert slurm.parse_nodes_json(json.dumps({"nodes": nodes})) == {"a"}
