"""The nodes that Slurm would give a job, by their states, partitions and reservations."""

import json

import pytest

from raild.advise.offered import default_partition, withheld
from raild.formats.schedulers import slurm_offer
from raild.model.errors import RaildError
from tests.rig import Rig

SINFO = """gpu1|train*|up|idle
gpu1|debug|up|idle
gpu2|train*|up|down*
gpu3|train*|up|reserved
gpu4|debug|up|idle
gpu5|old|down|idle
gpu6|train*|up|idle
gpu7|train*|up|idle
"""
RESERVATIONS = "".join(
    f"ReservationName={name} StartTime={start} EndTime=9999999 Duration=01:00:00 Nodes={nodes} NodeCnt=1\n"
    for name, start, nodes in (
        ("now", 0, "gpu3"),
        ("soon", 3600, "gpu6"),
        ("far", 900000, "gpu7"),
        ("lic", 0, "(null)"),
    )
)
OFFER = slurm_offer.parse(SINFO, RESERVATIONS)


@pytest.fixture(scope="module")
def fabric():
    return Rig(nodes=8, gpus=2).run(1).fabric


@pytest.mark.parametrize(
    ("partition", "reservation", "free"),
    [("train", None, "17"), ("debug", None, "14"), ("old", None, ""), (None, None, "147"), ("train", "now", "3")],
)
def test_free_nodes(fabric, partition, reservation, free):
    assert fabric.nodes.keys() - withheld(fabric, OFFER, partition, reservation, 100) == {f"gpu{n}" for n in free}
    assert default_partition(OFFER) == "train"


@pytest.mark.parametrize(
    ("partition", "reservation", "message"),
    [("trian", None, "no partition 'trian'"), (None, "", "no reservation"), (None, "soon", "has not begun")],
)
def test_refusals(fabric, partition, reservation, message):
    with pytest.raises(RaildError, match=message):
        withheld(fabric, OFFER, partition, reservation, 100)


def test_slurmrestd_in_either_schema(fabric):
    states = [{"state": "idle", "state_flags": []}, {"state": ["IDLE", "CLOUD"]}, {"state": ["IDLE", "RESERVED"]}]
    nodes = [{"name": f"gpu{n}", "partitions": ["train"], **state} for n, state in enumerate(states, 1)]
    nodes.append(nodes[0] | {"name": "gpu4"})
    reserved = [
        {"name": "now", "node_list": "gpu3", "start_time": 0},
        {"name": "soon", "node_list": "gpu[4-5]", "start_time": {"set": True, "infinite": False, "number": 3600}},
        {"name": "lic", "node_list": None, "start_time": 0},
    ]
    offer = slurm_offer.parse_json(json.dumps({"nodes": nodes}), json.dumps({"reservations": reserved}))
    assert fabric.nodes.keys() - withheld(fabric, offer, "train", None, 0) == {"gpu1", "gpu2"}
    assert fabric.nodes.keys() - withheld(fabric, offer, "train", "now", 0) == {"gpu3"}
