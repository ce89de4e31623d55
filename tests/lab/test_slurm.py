"""raild puts each rank where real Slurm has started its task, as an account with no rights."""

import json

import pytest

from raild.config.inventory import expand, first_rolls, inventories_of
from raild.config.main import load
from raild.sources.settings import fill
from tests.lab.daemon import Raild, init
from tests.lab.network import Lab
from tests.lab.programs import wait_for
from tests.lab.slurm import REST_URL, Slurm
from tests.sysfs import Tree

pytestmark = pytest.mark.xdist_group("slurm")

NODES = [f"gpu00{number}" for number in range(1, 5)]
TELL = "sh -c 'echo $SLURM_PROCID $SLURMD_NODENAME $SLURM_LOCALID $SLURM_STEP_GPUS >>tasks-$SLURM_JOB_ID; sleep 600'"
# By the job's name: its number of nodes and of GPUs on each, its number of tasks, and how they are started.
STEPS = {
    "cyclic": (2, 2, 4, "srun -m cyclic"),
    "plane": (2, 3, 6, "srun -m plane=2"),
    "arbitrary": (2, 2, 4, "SLURM_HOSTFILE=hosts srun -m arbitrary"),
    "subset": (2, 2, 2, "srun -N1 -r1"),
    "launchers": (2, 2, 2, "srun"),
}
PLACES = {"cyclic": "gpu[001-002]", "plane": "gpu[001-002]"}


@pytest.fixture(scope="module")
def running():
    with Lab() as lab:
        more = "NodeName=cpu1 NodeAddr=127.0.0.2 Port=17005\nPartitionName=small Nodes=gpu002,cpu1 Hidden=YES"
        yield lab, Slurm(lab, more)


def test_init_finds_slurm_and_both_ways_in_give_its_gpu_nodes(running, tmp_path, monkeypatch):
    lab, slurm = running
    said, path = init(tmp_path, slurm.env, lab.host.prefix)
    assert "with GPUs on 4 nodes: gpu[001-004]" in said
    monkeypatch.setenv("SLURM_CONF", slurm.env["SLURM_CONF"])

    def listed():
        config = load(path)
        whole = expand(config, lab.host.call(first_rolls, config.settings, inventories_of(config.settings)))
        return {name: fill(group.address, name) for group in whole.settings.nodes for name in group.names}

    assert listed() == dict.fromkeys(NODES, "127.0.0.1")
    for way_in in ({}, {"url": REST_URL, "user": "root", "token": slurm.run("scontrol", "token")}):
        for gpus_only, more in ((True, {}), (False, {"cpu1": "127.0.0.2"})):
            group = {"names_from": {"slurm": {"partitions": "small", "gpus_only": gpus_only}}}
            path.write_text(json.dumps({"nodes": [group], "jobs": {"slurm": way_in}}))
            assert listed() == {"gpu002": "127.0.0.1"} | more


def test_ranks_are_the_steps_tasks(running):
    lab, slurm = running
    folder = lab.host.folder
    (folder / "hosts").write_text("gpu004\ngpu003\ngpu003\ngpu004\n")
    rows = (f"{node},mlx5_{gpu},{gpu},leaf{gpu},swp{node[-1]}" for node in NODES for gpu in range(8))
    (folder / "cabling.csv").write_text("\n".join(("node,hca,gpu_index,switch,port", *rows)))
    part = ("-N1", "--gres=gpu:1", "-w")
    both = slurm.run(
        "sbatch",
        "--parsable",
        "-J",
        "both",
        *part,
        "gpu001",
        ":",
        "-J",
        "both",
        *part,
        "gpu002",
        "--wrap",
        f"srun : {TELL}",
    )
    ids = {}
    for name, (nodes, gpus, tasks, launch) in STEPS.items():
        options = ("-J", name, "-w", PLACES.get(name, "gpu[003-004]"), f"--gres=gpu:{gpus}", f"-n{nodes * gpus}")
        script = f"{launch} -n{tasks} {TELL}"
        ids[name] = slurm.run("sbatch", "--parsable", *options, f"--ntasks-per-node={gpus}", "--wrap", script)

    def told(name):
        path = folder / f"tasks-{ids[name]}"
        lines = [line.split() for line in path.read_text().splitlines()] if path.exists() else []
        placed = [(int(rank), node, int(gpus.split(",")[int(local)])) for rank, node, local, gpus in lines]
        return len(lines) == STEPS[name][2] and sorted(placed)

    truth = {name: wait_for(lambda name=name: told(name), f"the tasks of {name}") for name in STEPS}
    tools = Tree(folder)
    for program in ("squeue", "scontrol", "sinfo", "sattach"):
        tools.script(program, f'exec setpriv --reuid=65534 --regid=65534 --clear-groups {program} "$@"')
    jobs = {"slurm": {"bin_dir": str(tools.bin), "gpu_order": "pci"}}
    with Raild(folder, {"cabling": "cabling.csv", "jobs": jobs, "interval": "200ms"}, lab.host, slurm.env) as raild:

        def bases():
            return {job["job_id"]: (job["name"], job["rank_basis"]) for job in raild.api("jobs")["jobs"]}

        expected = {ids[name]: (name, "assumed" if name == "launchers" else "declared") for name in STEPS}
        expected |= {f"{both}+0": ("both", "declared"), f"{both}+1": ("both", "unknown")}
        wait_for(lambda: bases() == expected, "the layouts")
        truth["launchers"] = [(2 * r + n, node, gpu + n) for r, node, gpu in truth["launchers"] for n in (0, 1)]
        for name, job_id in ids.items():
            links = raild.api(f"locate?job_id={job_id}")["links"]
            assert [(row["rank"], row["node"], row["gpu"]) for row in links] == truth[name], name
