"""Groups that take their names from an inventory: the formats, the configuration and `raild check`."""

import json
import threading

import pytest
from aiohttp import web
from typer.testing import CliRunner

from raild.cli import app
from raild.config import inventory
from raild.config.inventory import Roll, expand, first_rolls, inventories_of
from raild.config.main import load
from raild.config.targets import targets_of
from raild.formats import inventories
from raild.formats.inventories import Entry
from raild.model.errors import ConfigError, FormatError
from raild.sources import inventories as asking
from raild.sources.inventories import Answer
from tests.pods import no_cluster_of_this_machine  # noqa: F401

FILES = {"file_sd": {"files": "sd/*.yml"}}
SNMP = {"snmp": {"version": "2c", "community": "c"}}


@pytest.fixture(autouse=True)
def no_wait(monkeypatch):
    monkeypatch.setattr(asking, "SETTLE_SECONDS", 0)


def configured(folder, files=None, **settings):
    (folder / "sd").mkdir(exist_ok=True)
    for name, text in (files or {}).items():
        (folder / "sd" / name).write_text(text)
    (folder / "raild.yml").write_text(json.dumps(settings))
    return load(folder / "raild.yml")


def addresses(config):
    rolls = first_rolls(config.settings, inventories_of(config.settings))
    return {target.name: spec.identity[2] for spec, target in targets_of(expand(config, rolls)).items()}


GROUPS = [
    {"targets": ["gpu1:9100", "gpu2.example.:9400", "[2001:db8::7]:9100", "192.0.2.7"], "labels": {"role": "gpu"}},
    {"targets": ["192.0.2.9:9116"], "labels": {"role": "leaf", "device": "leaf1:161", "rack": 7}},
    {"targets": ["login"]},
    {"targets": None, "labels": None},
]


@pytest.mark.parametrize("is_json", [True, False])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"labels": {"role": "gpu"}}, [(n, n) for n in ("gpu1", "gpu2.example", "2001:db8::7", "192.0.2.7")]),
        ({"labels": {"role": "leaf|spine", "rack": "7"}, "name_label": "device"}, [("leaf1", "192.0.2.9")]),
        ({"labels": {"role": "gp"}}, []),
        ({"labels": {"role": ""}}, [("login", "login")]),
        ({"labels": {"role": ""}, "name_label": "device"}, [("", "login")]),
    ],
)
def test_target_groups(is_json, options, expected):
    found = inventories.parse_target_groups(json.dumps(GROUPS).encode(), is_json=is_json, **options)
    assert [entry[:2] for entry in found] == expected


@pytest.mark.parametrize("is_json", [True, False])
@pytest.mark.parametrize(
    "text", ['[{"targets": ["a", "b', '{"targets": ["a"]}', "[null]", '[{"target": ["a"]}]', '[{"targets": "a"}]', "7"]
)
def test_what_prometheus_refuses_is_refused(text, is_json):
    with pytest.raises(FormatError):
        inventories.parse_target_groups(text.encode(), is_json=is_json)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "-oProxy=x",
        "a b",
        "a\n",
        "../x",
        "a..b",
        "$(id)",
        "{name}",
        "gpu[1-2]",
        "é",
        "a" * 64,
        "1.2.3",
        "0x7f.1",
        "224.0.0.9",
    ],
)
def test_bad_name_or_address_loses_only_itself(tmp_path, text):
    (own,) = inventories_of(configured(tmp_path, nodes=[{"names_from": FILES}]).settings)
    roll = Roll().after(Answer([Entry(text, "a"), Entry("b", text or "?"), Entry("good")]), own, 0)
    assert (list(roll.devices), roll.problem) == (["good"], "")
    assert "left out 2 entries" in roll.notes[0] and roll.notes[0].isprintable()


SLURM = [
    ("g1", "192.0.2.1", ["train", "debug"], "gpu:h100:8(S:0-1)"),
    ("g2", "g2", ["debug"], "nic:4,gpu:2"),
    ("c1", "c1", ["train"], "gpumem:4"),
]


@pytest.mark.parametrize(
    ("partitions", "gpus_only", "expected"),
    [((), True, {"g1", "g2"}), (("train",), True, {"g1"}), (("train",), False, {"g1", "c1"}), (("rain",), True, set())],
)
def test_slurm_gives_the_same_either_way(partitions, gpus_only, expected):
    text = "".join(f"{name}|{host}|{part}|{gres}\n" for name, host, parts, gres in SLURM for part in parts)
    nodes = [dict(zip(("name", "address", "partitions", "gres"), row, strict=True)) for row in SLURM]
    nodes += [nodes[0] | {"name": "planned", "state": ["FUTURE"]}, None]
    by_rest = inventories.parse_slurm_nodes(json.dumps({"nodes": nodes}), partitions, gpus_only=gpus_only)
    assert set(by_rest) == set(inventories.parse_sinfo(f"banner\n{text}", partitions, gpus_only=gpus_only))
    assert {entry[:2] for entry in by_rest} == {row[:2] for row in SLURM if row[0] in expected}


@pytest.mark.parametrize(
    ("capacity", "labels", "taken"),
    [
        ({"nvidia.com/gpu": "0"}, {}, True),
        ({"nvidia.com/mig-1g.10gb": "7"}, {}, True),
        ({"cpu": "8"}, {"nvidia.com/gpu.present": "true"}, True),
        ({"cpu": "8", "nvidia.com/hostdev": "8"}, {}, False),
    ],
)
def test_which_kubernetes_nodes_have_gpus(capacity, labels, taken):
    own = [{"type": "ExternalIP", "address": "198.51.100.1"}, {"type": "InternalIP", "address": "192.0.2.1"}]
    found = {"metadata": {"name": "n", "labels": labels}, "status": {"capacity": capacity, "addresses": own}}
    assert inventories.read_kubernetes_node(found, gpus_only=True) == (Entry("n", "192.0.2.1") if taken else None)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"nodes": [{}]}, "names: is missing; add it, or names_from"),
        ({"nodes": [{"names": "a", "names_from": FILES}]}, "does not go with names_from"),
        ({"nodes": [{"names_from": FILES | {"slurm": {}}}]}, "should have one of"),
        ({"nodes": [{"names_from": FILES, "address": "host"}]}, "is the same for every name"),
        ({"nodes": [{"names_from": FILES, "sysfs": "sys"}]}, "absolute path"),
        ({"nodes": [{"names": "a", "address": "{address}"}]}, "only placeholder"),
        ({"nodes": [{"names_from": {"file_sd": {"files": "a.txt"}}}]}, "end in .json"),
        ({"nodes": [{"names_from": {"file_sd": {"files": "a.yml", "labels": {"a": "*"}}}}]}, "regular expression"),
        ({"nodes": [{"names_from": {"http_sd": {"url": "http://a:b@c"}}}]}, "any login in token"),
        ({"nodes": [{"names_from": {"kubernetes": {}}}]}, "there is no kubeconfig"),
        ({"switches": [{"names_from": {"slurm": {}}} | SNMP]}, "lists only nodes"),
    ],
)
def test_wrong_configuration_is_explained(tmp_path, settings, message):
    with pytest.raises(ConfigError, match=message):
        configured(tmp_path, **settings)


def test_each_device_is_in_one_group_at_its_own_protocols_port(tmp_path):
    files = {
        "a.yml": "- targets: [gpu1.example:9100, GPU2:9100, gpu2.example:9400, gpu2:9400, '[2001:db8::7]:9100']",
        "b.yml": "- {targets: [192.0.2.9:9116], labels: {role: leaf, device: leaf1}}",
        "c.yml": "- {targets: [gpu3.east, gpu3.west], labels: {role: odd}}",
    }

    def source(**keys):
        return {"names_from": {"file_sd": FILES["file_sd"] | keys}}

    config = configured(
        tmp_path,
        files,
        switches=[source(labels={"role": "leaf"}, name_label="device") | SNMP],
        nodes=[
            source(labels={"role": ""}) | {"address": "{address}:2222"},
            source(labels={"role": "|odd"}),
            {"names": "gpu1", "address": "written:22"},
        ],
    )
    assert addresses(config) == {
        "leaf1": "192.0.2.9:161",
        "gpu1": "written:22",
        "GPU2": "GPU2:2222",
        "2001:db8::7": "[2001:db8::7]:2222",
        "gpu3.east": "gpu3.east",
        "gpu3.west": "gpu3.west",
    }


@pytest.mark.parametrize(
    ("text", "unlisted", "problem"),
    [
        ("", set(), "b.yml lists no target"),
        ("[]", set(), "b.yml lists no target"),
        ("- targets: [c, d", set(), "b.yml: line 1: not valid YAML"),
        ("- targets:\n  - c\n", {"d"}, ""),
        ("- targets: [c.example, D]", set(), ""),
        (None, {"c", "d"}, ""),
    ],
)
async def test_one_file_of_a_glob_changes(tmp_path, text, unlisted, problem):
    files = {"a.yml": "- targets: [a, b]", "b.yml": "- targets: [c, d]", "unused.yml": "[]"}
    settings = configured(tmp_path, files, nodes=[{"names_from": FILES}]).settings
    (own,), file = inventories_of(settings), tmp_path / "sd/b.yml"
    roll = Roll().after(await own.ask(settings), own, 0)
    file.unlink() if text is None else file.write_text(text)
    (tmp_path / "sd/a.yml").write_text("- targets: [a, b, new]")
    roll = roll.after(await own.ask(settings), own, 1)
    assert (set(roll.devices), set(roll.unlisted)) == ({"a", "b", "c", "d", "new"}, unlisted)
    assert problem in roll.problem and bool(problem) == bool(roll.problem)


async def test_file_that_grows_while_it_is_read_is_not_believed(tmp_path, monkeypatch):
    settings = configured(tmp_path, {"a.yml": "- targets:\n  - 192.0.2.1"}, nodes=[{"names_from": FILES}]).settings
    monkeypatch.setattr(asking, "SETTLE_SECONDS", 60)
    monkeypatch.setattr(
        asking.time, "sleep", lambda _: (tmp_path / "sd/a.yml").write_text("- targets:\n  - 192.0.2.17")
    )
    answer = await inventories_of(settings)[0].ask(settings)
    assert answer.entries == [] and "being written" in str(answer.failed)


def test_endless_inventory_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(inventory, "MAX_DEVICES", 2)
    (own,) = inventories_of(configured(tmp_path, nodes=[{"names_from": FILES}]).settings)
    roll = Roll.of([Entry("a")], own).after(Answer([Entry("b"), Entry("c")]), own, 0)
    assert (list(roll.devices), roll.unlisted, "more than 2" in roll.problem) == (["a"], {}, True)


async def test_http_sd(tmp_path, unused_tcp_port):
    replies = [web.json_response(GROUPS), web.Response(status=401), web.Response(text="<html>"), web.json_response([])]
    seen = set()

    async def answer(request):
        headers = (request.headers[key] for key in ("Authorization", "X-Prometheus-Refresh-Interval-Seconds"))
        seen.add((request.path_qs, *headers))
        return replies.pop(0)

    await (runner := web.ServerRunner(web.Server(answer))).setup()
    await web.TCPSite(runner, "127.0.0.1", unused_tcp_port).start()
    section = {"url": f"http://127.0.0.1:{unused_tcp_port}/sd/?key=secret", "token": "t", "labels": {"role": ""}}
    settings = configured(tmp_path, nodes=[{"names_from": {"http_sd": section}}]).settings
    (own,), roll = inventories_of(settings), Roll()
    try:
        for problem in ("", "check token", "not JSON", "lists no device"):
            roll = roll.after(await own.ask(settings), own, 0)
            assert (list(roll.devices), roll.unlisted) == (["login"], {})
            assert problem in roll.problem and "secret" not in roll.problem
    finally:
        await runner.cleanup()
    assert seen == {("/sd/?key=secret", "Bearer t", "60")}


async def test_inventory_that_hangs_is_a_failure(tmp_path, monkeypatch):
    settings, over = configured(tmp_path, nodes=[{"names_from": FILES}]).settings, threading.Event()
    monkeypatch.setattr(asking, "ANSWER_SECONDS", 0.01)
    monkeypatch.setattr(asking, "_read_files", lambda _: over.wait())
    assert await inventories_of(settings)[0].ask(settings) == Answer([], {"": "it gave no answer in 0.01 s"})
    over.set()


def test_check_reads_files_and_asks_nothing_else(tmp_path):
    groups = [{"names_from": FILES}, {"names_from": {"slurm": {}}}]
    jobs = {"slurm": {"bin_dir": str(tmp_path)}}
    command = ["check", "-c", str(configured(tmp_path, nodes=groups, jobs=jobs).path), "--no-service"]
    failed = CliRunner().invoke(app, command)
    assert (failed.exit_code, "FAILED  nodes[0].file_sd" in failed.output) == (1, True)
    (tmp_path / "sd/a.yml").write_text("- targets: [a, b]")
    result = CliRunner().invoke(app, [*command, "--json"])
    document = json.loads(result.output)
    assert (result.exit_code, document["configured"]["nodes"]) == (0, 2)
    assert document["notes"] == ["the devices of nodes[1].slurm are not counted; --connect asks it"]
