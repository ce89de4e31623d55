"""NetBox as the plan: what is taken from it, what is held against the fabric, and what a failure leaves alone."""

import asyncio
import json

import pytest
from aiohttp import web
from typer.testing import CliRunner

from raild.api.documents import troubles
from raild.cli import app
from raild.detect.cabling.plan import compare
from raild.formats.tables import netbox as netbox_format
from raild.model.errors import SourceError
from raild.model.observation import switch_port
from raild.model.racks import Mount
from raild.sources.netbox import NetboxSettings, read
from tests.fabrics import Plant, fabric_of
from tests.netbox import TOKEN, NetBox
from tests.rig import Rig
from tests.watching import until, watching


def plan_of(box):
    return netbox_format.plan(list(box.devices.values()), box.interfaces, ("active",))


def cables(plan):
    return [f"{cable.one} {cable.other}" for cable in plan.cables]


CABLES = {
    "plain": (("n1:a", "s1:1"), {}, ["n1:a s1:1"]),
    "planned": (("n1:a", "s1:1"), {"reachable": False}, []),
    "for management": (("n1:bmc", "s1:1"), {"mgmt_only": True}, []),
    "named for management": (("s2:mgmt0", "s1:1"), {}, []),
    "disabled": (("n1:a", "s1:1"), {"enabled": False}, []),
    "to a circuit": (("n1:a", "s1:1"), {"connected_endpoints_type": "circuits.providernetwork"}, []),
    "moved meanwhile": (("n1:a", "s1:1"), {"connected_endpoints": [{"id": 99}]}, []),
    "breakout": (("n1:a n2:a", "s1:1"), {}, ["n1:a s1", "n2:a s1"]),
    "several at both ends": (("s1:1 s1:2", "s2:1 s2:2"), {}, []),
    "of a planned device": (("new:a", "s1:1"), {}, []),
    "of an unnamed device": (("unnamed:a", "s1:1"), {}, []),
    "unreadable": (("n1:a", "s1:1"), {"name": None}, []),
}


@pytest.mark.parametrize(("ends", "fields", "wanted"), CABLES.values(), ids=CABLES)
def test_which_cables_are_planned(ends, fields, wanted):
    box = NetBox()
    box.device("new", status="planned")
    box.device(None, "A", key="unnamed")
    assert cables(plan_of(box.cable(*ends, **fields).cable("z1:a", "z2:a"))) == [*wanted, "z1:a z2:a"]


def test_racks_of_one_name_are_told_apart_and_devices_of_one_name_are_not_guessed():
    box = NetBox()
    box.device("a", "R1", 10.5)
    box.device("b", "R1", site="fra", location="Hall 1")
    box.device("c", "R1", site="fra", location="Hall 2", status="failed")
    box.device("d", "R\n2", 1)
    box.device("D", "R3", status="decommissioning")
    box.device("e", "R3")
    box.device("E", "R1", site="fra", location="Hall 1")
    plan = plan_of(box)
    wanted = (("a", "AMS/R1", 10.5), ("b", "FRA/Hall 1/R1"), ("c", "FRA/Hall 2/R1"), ("d", "R\ufffd2", 1))
    assert (plan.mounts, [note[-3:] for note in plan.notes]) == (tuple(Mount(*m) for m in wanted), [": e"])


NAMINGS = {"hca": lambda end: end.name, "netdev": lambda end: end.nic_port, "label": lambda end: f"OSFP-{end.name[-1]}"}


def ethernet(naming):
    """Return a fabric, and a NetBox that has it among all else that a site has."""
    rig, box = Rig(nodes=3, gpus=2, spines=1), NetBox()
    for near, far in rig.peer.items():
        if near.device < far.device:
            lower = f"{near.device}.example.org:{naming(near)}" if near.nic_port else near.label
            box.cable(far.label, lower)
    # These ports of a leaf lead to what LLDP does not show.
    for far in ("firewall:wan0", "gpu1.example.org:eno1", "filer:mlx5_9"):
        end = rig.new_port("leaf1")
        rig.connect(end, switch_port("dark", end.name))
        rig.off.add("dark")
        box.cable(f"leaf1:{end.name}", far)
    return rig, box.cable("gpu1.example.org:mlx5_0", "storage1:1").cable("leaf1:eth0", "oob:1")


def flaws(fabric, box):
    return [(flaw.finding.severity, flaw.finding.summary) for flaw in compare(fabric, plan_of(box).cables).flaws]


@pytest.mark.parametrize("naming", NAMINGS.values(), ids=NAMINGS)
def test_only_what_is_wrong_on_the_fabric_is_a_mismatch_however_nics_are_named(naming):
    rig, box = ethernet(naming)
    assert flaws(rig.run(1).fabric, box) == []
    rig, box = ethernet(naming)
    one, other = rig.wire("gpu1", 0), rig.wire("gpu2", 1)
    first, second = rig.peer[one], rig.peer[other]
    rig.connect(one, second), rig.connect(other, first)
    ((severity, summary),) = flaws(rig.run(1).fabric, box)
    assert (severity, "exchanged" in summary) == ("warning", True)
    rig, box = ethernet(naming)
    rig.connect(one, rig.new_port("leaf1"))
    rig.connect(first, switch_port("dark", "1"))
    assert [severity for severity, _ in flaws(rig.run(1).fabric, box)] == ["info"]


def infiniband():
    plant, box = Plant(nodes=3, gpus=2), NetBox()
    for near, far in plant.cables.items():
        box.device(near[0], "A", 4), box.device(far[0], "N")
        box.cable(f"{near[0]}:{near[1]}", f"{far[0]}:{far[1]}")
    box.cable("filer:mlx5_0", "storage1:1").cable("gpu1:mlx5_7", "storage1:2").cable("leaf1:eth0", "oob:1")
    return plant, box


def test_survey_shows_an_absent_spine_and_says_nothing_of_other_networks():
    plant, box = infiniband()
    assert flaws(fabric_of(plant.ibnetdiscover()), box) == []
    plant.remove("spine2")
    wanted = [("warning", "spine2 is in the plan with 8 cables, but not in the fabric")]
    assert flaws(fabric_of(plant.ibnetdiscover()), box) == wanted


@pytest.mark.parametrize("token", [TOKEN, "0123abcd"])
async def test_pages_are_read_whole_whatever_next_says_and_though_a_device_is_deleted_meanwhile(token):
    _, box = infiniband()
    box.device("far", "Z", site="fra")
    wanted = cables(plan_of(box))

    def delete_first(kind, query, page):
        box.devices.pop("gpu1", None)
        return web.json_response(page)

    box.tamper = delete_first
    async with box.serving() as settings:
        plan = await read(NetboxSettings(**settings | {"token": token, "site": "ams"}))
    assert (cables(plan), {mount.rack for mount in plan.mounts}, len(box.requests) > 20) == (wanted, {"A", "N"}, True)


def on_a_later_page(answer):
    return lambda kind, query, page: answer(page) if query["id__gt"] != "0" else web.json_response(page)


FAILURES = {
    "HTTP 502": ({}, on_a_later_page(lambda _: web.Response(status=502))),
    "follows no redirect": ({}, on_a_later_page(lambda _: web.Response(status=302, headers={"Location": "/login"}))),
    "not JSON": ({}, on_a_later_page(lambda _: web.Response(text="<html>"))),
    "did not answer with a list": ({}, on_a_later_page(lambda _: web.json_response([]))),
    "cut short": ({}, on_a_later_page(lambda page: web.json_response(page | {"next": None}))),
    "out of order": ({}, lambda *_: web.json_response({"count": 9, "next": "x", "results": [{"id": 1}]})),
    "lists no device": ({}, lambda *_: web.json_response({"count": 0, "next": None, "results": []})),
    "check netbox.token": ({"token": "wrong"}, None),
    "does not know the site nowhere": ({"site": ["nowhere"]}, None),
}


@pytest.mark.parametrize("message", FAILURES)
async def test_bad_answer_gives_no_plan(message):
    (_, box), (changes, tamper) = infiniband(), FAILURES[message]
    box.tamper = tamper or box.tamper
    async with box.serving() as settings:
        with pytest.raises(SourceError, match=message):
            await read(NetboxSettings(**settings | changes))


async def test_audit_and_check_ask_netbox(tmp_path):
    (plant, box), config, capture = infiniband(), tmp_path / "raild.yml", tmp_path / "fabric.txt"
    plant.exchange(plant.port("gpu1", 0), plant.port("gpu1", 1))
    capture.write_text(plant.ibnetdiscover())
    (tmp_path / "jobs.yml").write_text("[]")

    async def raild(*arguments):
        result = await asyncio.to_thread(CliRunner().invoke, app, [*map(str, arguments), "--json"])
        return result.exit_code, json.loads(result.stdout)

    async with box.serving() as settings:
        config.write_text(json.dumps({"netbox": settings, "jobs": {"file": "jobs.yml"}}))
        status, audit = await raild("audit", capture, "--netbox", config)
        assert (status, {f["kind"]: f["mounts"][0]["rack"] for f in audit["findings"]}["plan_mismatch"]) == (1, "A")
        status, checked = await raild("check", "-c", config, "--connect", "--no-service")
        assert (status, checked["inventories"][0]["devices"]) == (0, len(box.devices))
        box.tamper = lambda *_: web.Response(status=503)
        status, checked = await raild("check", "-c", config, "--connect", "--no-service")
        assert (status, "503" in checked["inventories"][0]["problem"]) == (1, True)


async def test_daemon_follows_netbox_and_keeps_the_last_plan_through_failures_and_a_restart(tmp_path):
    box = NetBox()
    box.device("gpu1", "A", 1)
    box.cable("gpu1:mlx5_0", "leaf1:1")
    (tmp_path / "cables.csv").write_text("node,hca,gpu_index,switch\ngpu1,mlx5_0,0,leaf1\n")

    def rack(report):
        return [mount.rack for mount in report.snapshot.fabric.mounts.values()]

    def failing(daemon, words):
        return until(daemon, lambda _: any(words in line for line in troubles(daemon.site)))

    async with box.serving() as netbox:
        settings = {"interval": 0.2, "cabling": "cables.csv", "netbox": netbox | {"interval": "50ms"}}
        async with watching(tmp_path, settings) as daemon:
            await until(daemon, lambda report: rack(report) == ["A"])
            box.devices["gpu1"]["rack"] = {"id": 7, "name": "B"}
            await until(daemon, lambda report: rack(report) == ["B"])
            box.devices["gpu1"]["rack"], box.interfaces = {"id": 8, "name": "C"}, []
            assert rack(await failing(daemon, "no longer lists any cable")) == ["B"]
        box.tamper = lambda *_: web.Response(status=503)
        async with watching(tmp_path, settings) as daemon:
            assert rack(daemon.site.report) == rack(await failing(daemon, "HTTP 503")) == ["B"]
