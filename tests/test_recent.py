"""The recent past of nodes and switches, and the views that the daemon writes of devices, jobs and history."""

import re

import pytest
from aiohttp.test_utils import TestClient, TestServer

from raild.api import board, recent
from raild.model import signals as s
from raild.model.job import Allocation, Job
from raild.model.observation import nic
from raild.serve.app import application
from tests.lab.browser import RecentRig, site_of
from tests.rig import EPOCH


def past(rig, device, series):
    tracks = rig.recent.of(device, rig.now, EPOCH)
    return {track.name: [value for _, value in track.points[series]] for track in tracks}


def last(rig, device, series):
    return {name: pytest.approx(values[-1], rel=0.002) for name, values in past(rig, device, series).items() if values}


@pytest.mark.parametrize("polled", [("gpu", "leaf", "spine"), ("leaf", "spine")])
def test_a_bond_is_summed_and_what_is_not_counted_is_absent(polled):
    rig = RecentRig(nodes=2, gpus=2, dual="bond", polled=polled)
    one, other = (rig.wire("gpu1", 1, wire) for wire in (0, 1))
    rig.send(one, 30)
    rig.send(other, 90)
    rig.send(rig.toward("leaf2", "spine")[0], 70)
    rig.rates |= {(rig.peer[one], s.RECEIVE_ERRORS): 5000, (rig.peer[one], s.FEC_FAILED): 4000}
    rig.rates |= {(nic("gpu1", one.name), s.ACK_TIMEOUTS): 2, (rig.peer[one], s.QUEUE_DROPS): 3}
    rig.run(8)
    assert last(rig, "leaf2", "sent") == {"downlinks": 0, "uplinks": 70}
    assert (last(rig, "leaf2", "errors"), last(rig, "leaf2", "lost")) == ({"downlinks": 300_000}, {"downlinks": 180})
    assert last(rig, "leaf2", "congestion") == {}
    assert sum(values[-1] for values in past(rig, "gpu1", "sent").values()) == pytest.approx(120, rel=0.002)
    assert last(rig, "gpu1", "lost") == ({"rail 1": 120} if "gpu" in polled else {})


@pytest.mark.parametrize(
    ("signal", "rate", "gigabits"),
    [
        (s.RECEIVE_PAUSE_TIME, 3e5, 100),
        (s.RECEIVE_PAUSE_TIME, 3e5, 380),
        (s.RECEIVE_PAUSES, 3e5, 200),
        (s.RECEIVE_PAUSES, 6e3, 0.1),
        (s.TRANSMIT_WAIT, 2e9, 100),
        (s.ECN_MARKED, 1e6, 200),
    ],
)
def test_congestion_is_what_the_map_shows(signal, rate, gigabits):
    rig = RecentRig(nodes=1, gpus=1, spines=0)
    port = rig.peer[rig.wire("gpu1", 0)]
    rig.send(port, gigabits)
    rig.rates[port, signal] = rate
    (shown,) = past(rig.run(5), "gpu1", "congestion").values()
    assert round(shown[-1]) == board.draw(rig.report)[1][0][2] > 0


def test_it_has_gaps_outlives_a_change_of_the_map_and_forgets_what_is_old(monkeypatch):
    monkeypatch.setattr(recent, "STEPS", 6)
    rig = RecentRig(nodes=2, gpus=2, spines=1, per_spine=1).run(10)
    rig.silent.add("gpu1")
    rig.connect(rig.new_port("leaf1"), rig.new_port("spine0"))
    rig.polled.append("spine0")
    rig.configure()
    rig.run(14).silent.clear()

    def minutes(device):
        return [(time - EPOCH) // 60 for time, _ in rig.recent.of(device, rig.now, EPOCH)[0].points["sent"]]

    rig.run(8)
    assert (minutes("gpu1"), minutes("gpu2")) == ([0, 1, 2, 4, 5], [0, 1, 2, 3, 4, 5])
    assert minutes("spine0")[-3:] == [3, 4, 5] and 0 not in minutes("spine0")
    rig.now += 240
    assert minutes("gpu2") == [4, 5]


async def test_views():
    odd = "a+b&c#<i>"
    rig = RecentRig(nodes=2, gpus=3)
    rig.jobs = (Job(odd, (Allocation("gpu1"),), user="ada"), Job("7", (Allocation("gpu2"),)))
    rig.run(4).cut.add(rig.wire("gpu1", 1))
    rig.run(5).cut.clear()
    rig.jobs = rig.jobs[1:]
    link = "job?id=a%2Bb%26c%23%3Ci%3E"
    cases = {
        "node?name=GPU1": (200, "Node gpu1", "readings of it since", "<title>link_down: ", "Not read: Paused", link),
        "node?name=gpu2": (200, "raild recorded none", "3 of 3 links seen up"),
        "switch?name=leaf2": (200, "Leaf leaf2", "<title>link_down: ", "node?name=gpu1"),
        "node?name=spine1": (200, "Spine spine1"),
        "node?name=gpu11": (404, "did you mean gpu1?"),
        "switch": (400, "give the name"),
        "history": (200, "link_down", "lasted", "cables?name=leaf2%3Aswp1"),
        "history?name=leaf3": (200, "Findings of leaf3", "raild recorded none"),
        "history?since=soon": (400, "how long ago"),
        "jobs": (200, link, "running"),
        "jobs?user=bob": (200, "no such job"),
        link: (200, "Job a+b&amp;c#&lt;i&gt;", "<title>link_down: ", "node?name=gpu1"),
        "job?id=7": (200, "Sent by all its NICs", "Show on the map"),
        "job?id=8": (404, "no record of job 8"),
        "report": (200, "GPU-hours", "Faults, by kind"),
    }
    async with TestClient(TestServer(application(site_of(rig.run(12))))) as client:
        links = set()
        for address, (status, *words) in cases.items():
            response = await client.get(f"/{address}")
            text = await response.text()
            assert (response.status, [word for word in words if word not in text]) == (status, []), address
            assert "<i>" not in text
            links.update(re.findall(r'href="((?:job|node|switch|history|report)\b.*?)"', text) if status == 200 else ())
        for address in links:
            assert (await client.get(f"/{address.replace('&amp;', '&')}")).status == 200, address
