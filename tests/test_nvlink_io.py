"""Reading NVLinks: the real script with a stand-in for nvidia-smi, and the daemon on the simulator."""

import asyncio
import json
import os
import signal

import pytest

from raild.api import past
from raild.check import connection
from raild.config.main import load
from raild.model.errors import ConfigError
from raild.sim.hardware import Shape
from raild.sim.servers import Servers
from raild.sim.staging import Stage
from raild.sources.node import source
from raild.sources.node.source import NodeSource, Parts
from raild.sources.shell import LocalShell, Reply
from tests.nvlinks import RACK, gpus_of, printed
from tests.sysfs import Tree
from tests.watching import eventually, until, watching


@pytest.fixture
def tree(tmp_path, monkeypatch):
    tree = Tree(tmp_path)
    monkeypatch.setenv("PATH", f"{tree.bin}:{os.environ['PATH']}")
    tree.gpu(0)
    tree.hca("mlx5_0", "eth0", 0)
    return tree


def install(tree, gpus, ending="exit 0"):
    for name, text in zip(("-q", "nvlink-s", "nvlink-e"), printed(gpus), strict=True):
        (tree.bin / f"said{name}").write_text(text)
    tree.script("nvidia-smi", f'echo "$*" >>{tree.bin}/ran; cat {tree.bin}/said$1$2; {ending}')


def runs(tree):
    return (tree.bin / "ran").read_text().splitlines() if (tree.bin / "ran").exists() else []


async def node(tree, shell=None, **parts):
    tools = Parts(ethtool=False, queue_pairs=False, lldp=False, **parts)
    found = NodeSource("n", shell or LocalShell(), str(tree.root), tools)
    await found.discover()
    return found


async def test_script_keeps_what_the_parser_needs(tree):
    gpus = [*gpus_of("gb200", 3), *gpus_of("h100", 1)]
    gpus[0].down, gpus[0].errors, gpus[1].mig, gpus[2].lost = {3}, {0: {"Symbol Errors": 6}}, True, True
    install(tree, gpus, "exit 15")
    report = await (await node(tree)).read_nvlinks()
    assert [(g.index, g.address, g.live, g.mig, g.domain) for g in report.gpus] == [
        (0, "0000:13:00.0", 17, False, f"{RACK}.32766"),
        (1, "0000:23:00.0", 0, True, f"{RACK}.32766"),
        (3, "0000:43:00.0", 18, False, None),
    ]
    assert [len(gpu.errors) for gpu in report.gpus] == [4, 0, 3]
    assert (report.gpus[0].errors["symbol"][0], report.lost) == (6, True)
    assert (len(report.part_seconds), report.gaps) == (3, ("nvidia-smi failed with status 15",))


@pytest.mark.parametrize(
    ("ending", "lives", "ran"),
    [("exit 0", [0], 3), ("exit 15", [None], 3), ("kill -SEGV $$", [], 3), ("kill -KILL $$", [], 1)],
)
async def test_no_lines_mean_no_links_only_if_nvidia_smi_ended_well(tree, ending, lives, ran):
    install(tree, gpus_of("l40s", 1), ending)
    report = await (await node(tree)).read_nvlinks()
    assert ([gpu.live for gpu in report.gpus], len(runs(tree))) == (lives, ran)


async def test_stuck_nvidia_smi_delays_no_sweep_and_gets_no_company(tree, monkeypatch):
    # Like a process in the driver, this one outlives the kill and keeps its descriptors.
    install(tree, [], f"setsid sh -c 'echo $$ >{tree.bin}/pid; exec sleep 60' & exit 137")
    first, second = await node(tree), await node(tree)
    try:
        with monkeypatch.context() as patch:
            patch.setattr(source, "NVLINK_SECONDS", 0.05)
            assert "hangs" in (await first.read_nvlinks()).gaps[0]
            await eventually(lambda: (tree.bin / "pid").exists() and (tree.bin / "pid").read_text())
            assert "hangs" in (await first.read_nvlinks()).gaps[0]
        assert (await first.sweep()).valid.any()
        assert (await second.read_nvlinks()).gaps == ("an earlier nvidia-smi has not ended",)
        assert runs(tree) == ["-q"]
    finally:
        os.kill(int((tree.bin / "pid").read_text()), signal.SIGKILL)
    await eventually(first._nvlink_command.done)
    install(tree, gpus_of("h100", 1))
    assert (await second.read_nvlinks()).gpus[0].live == 18


async def test_it_runs_once_in_six_sweeps(tree):
    install(tree, gpus_of("h100", 1))
    found, reports = await node(tree), []
    found.publish = reports.append
    task = asyncio.create_task(found.beside_sweeps())
    for _ in range(12):
        await found.sweep()
        await eventually(lambda: not found._swept.is_set())
    task.cancel()
    assert (len(reports), runs(tree)) == (2, ["-q", "nvlink -s", "nvlink -e"] * 2)


async def test_lock_that_is_taken_is_tried_again_at_the_next_sweep_before_it_is_reported(tree):
    tree.script("flock", '[ "$1" != 9 ]')
    found, reports, told = await node(tree), [], []
    found.publish = reports.append
    task = asyncio.create_task(found.beside_sweeps())
    for _ in range(3):
        await found.sweep()
        await eventually(lambda: not found._swept.is_set())
        told.append(len(reports))
    task.cancel()
    assert told == [0, 1, 1]


@pytest.mark.parametrize("off", ["nvlink", "nvidia_smi", "another vendor"])
async def test_it_is_not_run(tree, off):
    install(tree, gpus_of("h100", 1))
    if off not in Parts.model_fields:
        tree.write("bus/pci/devices/0000:13:00.0/vendor", "0x1002")
    found = await node(tree, **{off: False} if off in Parts.model_fields else {})
    assert (await found.read_nvlinks(), runs(tree)) == (None, [])


async def test_old_copy_of_the_script_is_named(tree):
    class Old(LocalShell):
        async def run(self, command, stdin=""):
            refusal = Reply(2, "", "raild-node: usage: discover|sweep SYSFS [WORD]...")
            return refusal if " nvlink " in command else await super().run(command, stdin)

    assert "raild-node.sh is too old" in (await (await node(tree, Old())).read_nvlinks()).gaps[0]


def test_node_in_two_domains_is_refused(tmp_path):
    (tmp_path / "raild.yml").write_text("nvlink_domains: {a: 'gpu[1-2]', b: gpu2}")
    with pytest.raises(ConfigError, match="gpu2 is listed twice"):
        load(tmp_path / "raild.yml")


async def test_check_says_where_nvlink_cannot_be_read(tmp_path, monkeypatch):
    servers = Servers(Stage("healthy", Shape(units=1, nodes_per_unit=3, gpus=2), 1).cluster, tmp_path)
    ask = NodeSource._ask

    async def without_tool(self, verb, words):
        if (verb, self.target.name) == ("nvlink", "gpu002"):
            return source.Report("@@ nvlink_query 1 \n@! nvidia-smi is not installed\n@@ end 1 \n")
        return await ask(self, verb, words)

    monkeypatch.setattr(NodeSource, "_ask", without_tool)
    async with servers.running():
        servers.targets["nodes"][2]["collect"] = {"nvlink": False}
        (tmp_path / "raild.yml").write_text(json.dumps({"nodes": servers.targets["nodes"]}))
        targets = (await connection.connect(load(tmp_path / "raild.yml"), lambda *_: None))["targets"]
    told = [("NVLink" in target["gives"], "NVLink" in target["lacks"], target["gaps"]) for target in targets]
    assert told == [(True, False, ()), (False, True, ("NVLink: nvidia-smi is not installed",)), (False, False, ())]


async def test_daemon_finds_it_and_why_clears_the_network(tmp_path):
    stage = Stage("nvlink-degraded", Shape(units=1, gpus=2), 0.2)
    servers = Servers(stage.cluster, tmp_path)
    async with servers.running(), watching(tmp_path, {"interval": 0.2} | servers.targets) as daemon:
        stage.strike()
        # A pause of a busy machine would be a gap in the whole run, so the question is about the present.
        answer = {}
        while answer.get("verdict") != "not_network" or not answer["exclude"]:
            await daemon.site.changed.wait()
            await until(daemon, lambda report: any(f.kind == "nvlink_degraded" for f in report.findings))
            answer = await past.why(daemon.site, {"job_id": "4242", "at": "now"})
    assert answer["summary"] == "job 4242 is hit by an NVLink fault: GPU 1 of gpu002 is short of NVLinks"
    assert (answer["exclude"], answer["findings"][0]["impact"]["jobs"][0]["ranks"]) == ("gpu002", (3,))
