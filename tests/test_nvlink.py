"""nvlink_degraded, domains and metrics: nvidia-smi's text through the real parser and engine, in simulated time."""

from dataclasses import replace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.watcher import Watcher
from raild.api import documents
from raild.api.state import AppState
from raild.cli import status
from raild.formats import fabric_document
from raild.formats.hosts import nvidia_smi
from raild.model.events import Discovered, Polled
from raild.model.history import Episode, Run
from raild.model.job import Allocation, Job
from raild.model.nvlink import SWEEPS_PER_READING
from raild.serve import metrics
from raild.sim import node as sim_node
from raild.sim import reports
from raild.sim.hardware import Shape
from raild.sim.staging import Stage
from raild.sources.node import nvlink as node_nvlink
from raild.sources.node.report import Report
from raild.store.state import StateFile
from raild.triage import job, moment
from raild.triage.job_case import Records
from tests.nvlinks import RACK, STARTING, NvlinkRig, gpus_of, printed


def change(rig, gpus=range(4), node="gpu1", **fields):
    for gpu in gpus:
        rig.cards[node][gpu] = replace(rig.cards[node][gpu], **fields)
    return rig


def series(rig, name, node="gpu1"):
    lines = b"".join(metrics.text(rig.report, AppState(rig.report))).decode().splitlines()
    found = text_string_to_metric_families(
        "\n".join(line for line in lines if line.startswith("raild_") and "nvlink" in line)
    )
    own = (s for family in found for s in family.samples if name in s.name and s.labels.get("node") == node)
    return {tuple(int(v) if k == "gpu" else v for k, v in s.labels.items() if k != "node"): s.value for s in own}


def summaries(rig):
    return [finding.summary.removesuffix(" short of NVLinks") for finding in rig.report.findings]


ALL = range(18)
ONE, EVERY, DOMAIN = "GPU 1 of gpu1 is", "every GPU of gpu1 is", f"the GPUs of NVLink domain {RACK}.32766 are"
TRAYS = ("gpu1", "gpu2", "gpu3", "gpu4")
# The nodes' models, whether raild sees them sound first, the change, and all that is ever found.
CASES = {
    "one link": (["h100"], False, lambda r: r.take({4}, gpus=[1]), [ONE]),
    "every link of one GPU": (["b200"], False, lambda r: r.take(ALL, gpus=[1]), [ONE]),
    "both ends of a direct link": (["a100"], False, lambda r: r.take({0}, gpus=[0, 2]), ["GPUs 0, 2 of gpu1 are"]),
    "NVSwitch, by other nodes": (["h100"] * 2, False, lambda r: r.take({0, 1}), [EVERY]),
    "NVSwitch, by the past": (["a100"], True, lambda r: r.take({0, 1}), [EVERY]),
    "switch tray": (["gb200"] * 4, True, lambda r: r.take({0, 1}, TRAYS), [DOMAIN]),
    "switch tray and a GPU": (
        ["gb200"] * 4,
        True,
        lambda r: r.take({0, 1}, TRAYS).take({0, 1, 9}, gpus=[1]),
        [EVERY, DOMAIN],
    ),
    "one compute tray": (["gb200"] * 4, True, lambda r: r.take({0}), [EVERY]),
    "bridge fails": (["a100-pcie"], True, lambda r: r.take(range(4), gpus=[0, 1]), ["GPUs 0, 1 of gpu1 are"]),
    "fault beside MIG": (["a100"], True, lambda r: change(r.take({3}, gpus=[1]), [0], mig=True), [ONE]),
    "fault beside a lost GPU": (["h100"], True, lambda r: change(r.take({3}, gpus=[1]), [0], lost=True), [ONE]),
    "no NVLink": (["l40s", "h100"], False, lambda r: r, []),
    "one pair bridged": (["a100-pcie"] * 2, False, lambda r: r.take(ALL, gpus=[2, 3]), []),
    "fewer bridges": (["a100-pcie"] * 2, False, lambda r: r.take(range(8), gpus=[2, 3]), []),
    "links that are never wired": (["h100-nvl", "h100"], False, lambda r: r, []),
    "mixed nodes": (["a100", "h100", "h100"], False, lambda r: r, []),
    "mixed GPUs": (["h100"], False, lambda r: change(r, [0], model="NVIDIA A100-SXM4-80GB", links=12), []),
    "MIG": (["h100"], True, lambda r: change(r, [1], mig=True), []),
    "MIG in a mesh": (["a100"], True, lambda r: change(r.take(range(4)), [1], mig=True), []),
    "MIG across a bridge": (["a100-pcie"], True, lambda r: change(r.take(ALL, gpus=[0]), [1], mig=True), []),
    "off the bus": (["h100"], True, lambda r: change(r, [1], lost=True), []),
    "off the bus in a mesh": (["a100"], True, lambda r: change(r.take(range(4)), [1], lost=True), []),
    "booting": (["h100"], True, lambda r: r.take({2}, gpus=[1]).booted.update(gpu1=r.now), []),
    "fabric manager starting": (["b200"], True, lambda r: change(r.take(ALL, gpus=[1]), fabric=STARTING), []),
    "A100 not trained yet": (["a100"], True, lambda r: r.take(ALL), []),
    "seen once": (["h100"], True, lambda r: r.take({4}, gpus=[1]).readings(1).take(()), []),
    "seen once in a rack": (["gb200"] * 4, True, lambda r: r.take({4}, TRAYS).readings(1).take((), TRAYS), []),
}


@pytest.mark.parametrize(("models", "sound_first", "strike", "found"), CASES.values(), ids=CASES)
def test_rule(models, sound_first, strike, found):
    rig = NvlinkRig(*models).readings(1.2 * sound_first)
    strike(rig)
    assert (summaries(rig.readings(3)), len(rig.ever)) == (found, len(found))


@pytest.mark.parametrize(
    ("name", "layout", "found"),
    [("nvlink-degraded", "rail", "GPU 3 of gpu002 is"), ("nvswitch-down", "dual_leaf", "every GPU of gpu002 is")],
)
def test_scenario_is_found_alone_and_ends_when_it_is_mended(name, layout, found):
    stage = Stage(name, Shape(layout=layout, units=1, gpus=4), 10)
    cluster, watcher = stage.cluster, Watcher(stage.cluster, loss=0)

    def after(readings):
        for _ in range(readings):
            watcher.run(SWEEPS_PER_READING)
            for node in cluster.nodes.values():
                report = node_nvlink.read(reports.target(node), Report(sim_node.report(cluster, node, "nvlink")))
                watcher.engine.apply(Polled(replace(report, received=cluster.now)))
            watcher.evaluate()
        return summaries(watcher)

    assert after(1) == []
    stage.strike()
    assert (after(1), after(1)) == ([], [found])
    stage.mend(name)
    assert (after(1), after(1), len(watcher.ever)) == ([found], [], 1)


def test_start_that_never_ends_is_a_fault_unless_no_link_was_ever_up():
    rig = NvlinkRig("a100", "a100", "a100").take(ALL, ["gpu3"]).readings(1.2).take(ALL)
    assert summaries(rig.readings(9)) == []
    assert summaries(rig.readings(4)) == [EVERY]
    assert [node.nvlink for node in rig.fabric.nodes.values()] == ["full", "full", "none"]


def test_finding_names_the_links_and_ranks_and_ends_with_the_repair():
    rig = NvlinkRig("h100", "h100").take({4, 5}, ["gpu2"], [3]).readings(3)
    assert rig.finding.evidence == (
        "GPU 3 has 16 live links, and another GPU of the node has 18; inactive: link 4, link 5",
    )
    assert [(hit.job_id, hit.ranks) for hit in rig.finding.impact.jobs] == [("42", (7,))]
    assert (series(rig, "nvlinks_up", "gpu2")[3,], series(rig, "expected", "gpu2")[3,]) == (16, 18)
    assert summaries(rig.take((), ["gpu2"]).readings(2.2)) == []


BLINDINGS = {
    "nvidia-smi hangs": lambda r: r.hung.add("gpu1"),
    "silent": lambda r: r.silent.add("gpu1"),
    "MIG": lambda r: change(r, [1], mig=True),
    "off the bus": lambda r: change(r, [1], lost=True),
    "reboot": lambda r: r.booted.update(gpu1=r.now),
    "the rest sink to its level": lambda r: change(r.take({4}), [0], mig=True),
}


@pytest.mark.parametrize("blind", BLINDINGS.values(), ids=BLINDINGS)
def test_unknown_does_not_resolve(blind):
    rig = NvlinkRig("a100").take({4}, gpus=[1]).readings(2.2)
    blind(rig)
    assert [found.held for found in rig.readings(3).report.findings if found.kind == "nvlink_degraded"] == [True]


def test_mended_rack_leaves_only_the_tray_that_is_still_short():
    rig = NvlinkRig(*["gb200"] * 4).readings(1.2).take({0}, TRAYS).readings(3)
    assert (summaries(rig.take((), TRAYS[1:]).readings(4)), len(rig.ever)) == ([EVERY], 2)


def test_the_past_outlives_a_restart_and_a_discovery_until_the_part_is_switched_off(tmp_path):
    rig = NvlinkRig("gb200").readings(1.2).take({0}).readings(2.2)
    with StateFile(tmp_path) as state:
        state.save(rig.engine.saved())
        rig.start(state.load())
    rig.engine.apply(Discovered(rig.inventory("gpu1")))
    assert (rig.readings(3).finding.held, rig.finding.evidence[0]) == (
        False,
        "GPU 0 has 17 live links, and it has had 18; inactive: link 0",
    )
    for off in ({"gpu1"}, ()):
        rig.declared = {"nvlink_off": frozenset(off)}
        rig.configure()
        assert summaries(rig.readings(2.2)) == []


def test_domains_and_reach():
    rig = NvlinkRig("gb200", "gb200", "gb200", "h100", "h100-nvl", "l40s")
    change(rig, [0], "gpu3", fabric=("Completed", "Success", 7, RACK))
    rig.declared = {"nvlink_domains": {"gpu2.example": "rack2"}}
    rig.configure()
    change(rig.readings(1.2), fabric=STARTING).readings(1)
    fabric = fabric_document.load(fabric_document.dump(rig.fabric, lambda _: True))
    assert [(node.nvlink_domain, node.nvlink) for node in fabric.nodes.values()] == [
        (f"{RACK}.32766", "full"),
        ("rack2", "full"),
        (None, "full"),
        (None, "full"),
        (None, "bridged"),
        (None, "none"),
    ]


def test_status_blames_no_rail_for_it(capsys):
    rig = NvlinkRig("h100").readings(1.2).take({0}, gpus=[2]).readings(2.2)
    status.show(documents.status(AppState(rig.report)))
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[-1] for line in lines if line.startswith("leaf1")] == ["ok"] * 4
    assert any(line.startswith("WARNING nvlink_degraded") for line in lines)


def test_gpus_keep_their_numbers_when_the_node_boots_without_one():
    rig = NvlinkRig("h100").readings(1.2).take({0}, gpus=[2])
    rig.cards["gpu1"][0] = None
    assert series(rig.readings(2.2), "nvlinks_up") == {(1,): 18, (2,): 17, (3,): 18}
    assert summaries(rig) == ["GPU 2 of gpu1 is"]
    assert any("gpu1: nvidia-smi has lost a GPU" in s for s in documents.status(AppState(rig.report))["blind_spots"])


def test_error_totals_never_fall_and_a_pegged_count_is_absent():
    rig = NvlinkRig("h100", "gb200")
    change(rig, [0], errors={1: {"Replay Errors": 5}, 2: {"Replay Errors": 7, "CRC Errors": 65535}})
    change(rig, [0], "gpu2", errors={3: {"Rx Errors": 2, "Rx remote Errors": 9, "Total link recovery events": 4}})

    def first(node):
        return {kind: total for (gpu, kind), total in series(rig, "errors", node).items() if gpu == 0}

    rig.readings(1.2)
    assert first("gpu1") == {"replay": 12, "recovery": 0}
    assert first("gpu2") == {"receive": 2, "recovery": 4, "recovery_failed": 0, "symbol": 0}
    change(rig, [0], down={2}, errors={1: {"Replay Errors": 1}}).readings(1)
    assert first("gpu1")["replay"] == 13
    rig.hung.add("gpu1")
    assert series(rig.readings(1), "gpu_nvlink") == {}


@pytest.mark.parametrize(
    ("state", "live"), [("<inactive>", 17), ("Sleep", 18), ("0 GB/s", 17), ("<unknown>", None), ("\x1b[2J", None)]
)
def test_link_that_is_not_understood_leaves_only_its_gpu_unread(state, live):
    query, status, errors = printed(gpus_of("h100", 2))
    gpus = nvidia_smi.parse(query.replace("\n", "\r\n"), status.replace("26.562 GB/s", state, 1), errors)
    assert [(gpu.address, gpu.live) for gpu in gpus] == [("0000:13:00.0", live), ("0000:23:00.0", 18)]


def test_fault_that_ends_a_job_before_it_is_read_is_named_with_its_rank():
    rig = NvlinkRig("h100").readings(2.2).take({4}, gpus=[1])
    rig.jobs = (Job("43", (Allocation("gpu1", (3,)),)),)
    history = rig.readings(2.2).engine.history()
    (episode,) = episodes = [entry for entry in history if isinstance(entry, Episode)]
    ended, other = (job.explain(rig.report, run, Records(episodes)) for run in history if isinstance(run, Run))
    assert [(hit.job_id, hit.ranks) for hit in episode.finding.impact.jobs] == [("42", (1,))]
    # This rig has no switches, so the network cannot be cleared.
    assert (ended["verdict"], ended["exclude"], other["exclude"]) == ("cannot_tell", "gpu1", None)
    assert "job 42 is hit by an NVLink fault: GPU 1 of gpu1" in ended["summary"]
    records = Records(episodes, watches=history[-1:])
    assert (
        moment.explain(rig.report, rig.report.unix_time, records, runs=(), blind_spots=())["verdict"] == "not_network"
    )
