"""Past each limit of docs/reference/limits.md comes a refusal that names it; what the fuzzer has found stays fixed."""

import asyncio
import gzip
import io
import json
import os
import shlex
import sys
import zipfile
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from benchmarks import fuzz, parsers
from raild.cli import client, fabric_input
from raild.config import main
from raild.daemon import inbox
from raild.formats import fabric_document, fabric_files, text, yaml_document
from raild.formats.hosts import ethtool
from raild.formats.infiniband import node_name_map, perfquery
from raild.formats.nccl import nccl_xml
from raild.formats.schedulers import hostlist, jobs_file, slurm
from raild.formats.switches import switch_json
from raild.formats.tables import cabling_table, plan, table
from raild.model import signals
from raild.model.errors import FormatError, RaildError, SourceError
from raild.sources import files, shell
from raild.sources.infiniband import local
from raild.sources.jobs_file import read_jobs
from tests.corpus import ROOT, shared
from tests.fabrics import Plant, fabric_of
from tests.test_audit_files import workbook
from tests.test_slurm import record
from tests.watching import eventually

SMALL = Plant(units=1, nodes=2, gpus=2)
HEADER = ["node", "hca", "gpu_index", "switch"]


def fabric(data):
    return fabric_files.parse([("f", data)])


def laughs(first, form):
    """Each line stands for nine of the one before."""
    lines = [f"a{n + 1}: &a{n + 1} " + form.format(", ".join([f"*a{n}"] * 9)) for n in range(12)]
    return "\n".join([f"a0: &a0 {first}", *lines])


def sheet_with(old, new):
    source, changed = zipfile.ZipFile(io.BytesIO(workbook([HEADER, ["a", "b", 0, "c"]]))), io.BytesIO()
    with zipfile.ZipFile(changed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name in source.namelist():
            archive.writestr(name, source.read(name).replace(old, new) if "sheet2" in name else source.read(name))
    return changed.getvalue()


def topology(data):
    return nccl_xml.parse("f", data.decode())


def host_list(data):
    return hostlist.expand(data.decode())


ENTITIES = '<!DOCTYPE a [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;&a;&a;">]>'
MERGE = b'</sheetData><mergeCells><mergeCell ref="A3:XFD1048576"/></mergeCells>'
# The reader, its input, and the refusal.
PAST_A_LIMIT = {
    "gzip": (plan.parse, lambda: gzip.compress(b" " * 2**20) * 10_000, "expands to more than 256 MiB"),
    "lines": (fabric, lambda: "\n" * 2_000_001, "more than 2,000,000 lines"),
    "lines of an old Mac": (fabric, lambda: "\r" * 2_000_001, "more than 2,000,000 lines"),
    "a listing's line": (fabric, lambda: "x" * 4097 + "\n" + SMALL.ibnetdiscover(), "line 1 is longer than 4,096"),
    "a name map's line": (node_name_map.parse, lambda: "0x1 " + "x" * 4096, "line 1 is longer than 4,096"),
    "CSV cells": (fabric, lambda: "," * 2_000_001, "more than 2,000,000 cells"),
    "merged cells": (fabric, lambda: sheet_with(b"</sheetData>", MERGE), "more than 2,000,000 cells"),
    "workbook": (fabric, lambda: sheet_with(b"</sheetData>", b" " * 2**26), "expands to more than 64 MiB"),
    "workbook entities": (fabric, lambda: sheet_with(b"<worksheet", ENTITIES.encode() + b"<worksheet"), "damaged"),
    "YAML size": (jobs_file.parse, lambda: "#" * (2**23 + 1), "larger than 8 MiB"),
    "YAML aliases": (jobs_file.parse, lambda: laughs("[]", "[{}]"), "line 7: more than 250,000 values"),
    "YAML merges": (jobs_file.parse, lambda: laughs("{a: b}", "{{<<: [{}]}}"), "more than 250,000 values"),
    "YAML aliases of text": (jobs_file.parse, lambda: laughs("a" * 10**6, "[{}]"), "line 2: more .* or 8 MiB"),
    "YAML loop": (jobs_file.parse, lambda: "jobs: &a [*a]", "inside its own anchor"),
    "YAML depth": (jobs_file.parse, lambda: "[" * 33 + "]" * 33, "nested more than 32 deep"),
    "YAML depth without end": (jobs_file.parse, lambda: "[" * 100_000, "nest"),
    "XML size": (topology, lambda: "<system>" + " " * 2**20, "over 1 MiB"),
    "XML entities": (topology, lambda: f"{ENTITIES}<system>&b;</system>", "has a DOCTYPE"),
    "XML depth": (topology, lambda: f"<system><cpu>{'<pci>' * 5000}{'</pci>' * 5000}</cpu></system>", "32 levels"),
    "JSON depth": (fabric_document.parse, lambda: "[" * 100_000, "not a whole answer"),
    "range": (host_list, lambda: "gpu[1-999999999]", "more than 200,000 names"),
    "product of ranges": (host_list, lambda: "a[1-999]b[1-999]c[1-999]", "more than 200,000 names"),
    "sum of ranges": (host_list, lambda: "a,gpu[1-200000]", "more than 200,000 names"),
    "name": (host_list, lambda: "a" * 250 + "[1-100000]", "longer than 255 characters"),
    "range in YAML": (jobs_file.parse, lambda: "- job_id: 1\n  nodes: gpu[1-999999999]", "line 2: .*200,000 names"),
    "GPUs": (jobs_file.parse, lambda: "- {job_id: 1, nodes: a, gpu_indices: 0-999999999}", "more than 200,000"),
    "ranges of a file": (
        jobs_file.parse,
        lambda: "- {job_id: 1, nodes: a, gpu_indices: 1-200000}\n" * 100,
        "line 5: .*more than 1,000,000 names",
    ),
}


def as_bytes(data):
    return data.encode() if isinstance(data, str) else data


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_past_a_limit(case):
    read, make, refusal = PAST_A_LIMIT[case]
    with pytest.raises(FormatError, match=refusal):
        read(as_bytes(make()))


def test_the_files_of_8192_gpus_are_well_within_the_limits(monkeypatch):
    """An eighth of that fabric, against a sixteenth of each limit."""
    for module, names in (
        (text, ["MAX_LINES", "MAX_LINE_CHARACTERS", "MAX_EXPANDED_BYTES"]),
        (table, ["MAX_CELLS", "MAX_WORKBOOK_BYTES"]),
        (yaml_document, ["MAX_CHARACTERS", "MAX_VALUES"]),
        (hostlist, ["MAX_NAMES", "MAX_NAMES_IN_ALL"]),
    ):
        for name in names:
            monkeypatch.setattr(module, name, getattr(module, name) // 16)
    plant = Plant(units=4, nodes=32, gpus=8, spines=16)
    assert len(fabric(gzip.compress(plant.ibnetdiscover().encode()))[0].survey().wires) == 2048
    for saved in (plant.table().encode(), workbook([line.split(",") for line in plant.table().splitlines()])):
        assert len(cabling_table.parse(saved)) == 1024
    jobs = [
        {"job_id": n, "nodes": f"gpu{n // 8}", "gpu_indices": [n % 8], "name": "a", "user": "b"} for n in range(1024)
    ]
    assert len(jobs_file.parse(json.dumps(jobs).encode())) == 1024


def test_a_file_may_fill_its_limit(tmp_path):
    (tmp_path / "f").write_bytes(b"a" * 100_000)
    assert len(files.read_file(tmp_path / "f", 100_000)) == 100_000
    with pytest.raises(OSError, match="larger than"):
        files.read_file(tmp_path / "f", 99_999)


@pytest.mark.parametrize("read", [main.load, read_jobs, lambda path: fabric_input.parsed(path, plan.parse)])
def test_file_that_never_ends(read):
    with pytest.raises(RaildError, match="cannot read /dev/zero: it is larger than 256 MiB"):
        read(Path("/dev/zero"))


async def test_answer_that_never_ends():
    async def answer(request):
        response = web.StreamResponse()
        await response.prepare(request)
        while request.transport and not request.transport.is_closing():
            await response.write(b" " * 2**20)
        return response

    app = web.Application()
    app.router.add_get("/api/v1/status", answer)
    async with Server(app, host="127.0.0.1") as server:
        with pytest.raises(RaildError, match=r"cannot read the answer .* larger than 256 MiB"):
            await asyncio.to_thread(client.ask, str(server.make_url("")), "status")


async def test_request_that_is_too_large_is_answered_and_removed(tmp_path):
    box = inbox.Inbox(tmp_path, None, None, None)
    box.folder.mkdir()
    request = {"version": 0, "daemon": "", "action": "forget", "target": "a" * inbox.MAX_REQUEST_BYTES}
    (box.folder / "a.request").write_text(json.dumps(request))
    serving = asyncio.create_task(box.serve_forever())
    await eventually((box.folder / "a.answer").exists)
    serving.cancel()
    assert "below 1 MiB" in (box.folder / "a.answer").read_text() and not (box.folder / "a.request").exists()


@pytest.mark.parametrize("run", [lambda words: shell.LocalShell().run(shlex.join(words)), local.run], ids=["any", "ib"])
@pytest.mark.parametrize(
    "does", ["exec yes", "exec yes >&2", "yes & wait", "exec sleep 600", "exec sleep 600 >&- 2>&-"]
)
async def test_command_that_floods_or_hangs_leaves_no_process_and_no_pipe(tmp_path, does, run):
    def pipes():
        return {link for fd in Path("/proc/self/fd").iterdir() if "pipe:" in (link := os.path.realpath(fd))}

    before, pid = pipes(), tmp_path / "pid"
    running = asyncio.create_task(run(["sh", "-c", f"echo $$ > {pid}; {does}"]))
    await eventually(lambda: pid.exists() and pid.read_text())
    if "sleep" in does:
        running.cancel()
    with pytest.raises(asyncio.CancelledError) if "sleep" in does else pytest.raises(SourceError, match="than 64 MiB"):
        await running
    await eventually(lambda: pipes() <= before and not Path("/proc", pid.read_text().strip()).exists(), 10)


async def test_command_gets_more_than_a_pipe_holds_or_need_not_read_it():
    run, much = shell.LocalShell().run, "a" * 2**20
    assert await run("sh -c 'cat; echo b >&2; exit 3'", much) == (3, much, "b\n")
    assert await run("true", much) == (0, "", "")


def test_ranges_that_are_forged_in_a_comment_cost_no_real_job(monkeypatch):
    monkeypatch.setattr(hostlist, "MAX_NAMES_IN_ALL", 250)
    listing = record(1, "gpu:8") + record(9, "", nodes="a[1-100]") * 3 + record(2, "gpu:8")
    assert [job.job_id for job in slurm.parse_scontrol(listing)] == ["1", "9", "2"]


def test_counter_that_fits_no_64_bits_is_unknown():
    assert ethtool.parse(f"rx_bytes_phy: {2**64}\ntx_bytes_phy: {2**64 - 1}") == {
        (signals.TRANSMIT_BYTES, ""): (2**64 - 1, 1)
    }
    values = (str(2**64), 2**64, float("inf"), float("nan"), -0.5, True, "²", "7", 4e11)
    assert list(map(switch_json.number, values)) == [None] * 7 + [7, 400_000_000_000]


def test_block_of_no_real_port_is_not_added_to_the_one_before():
    blocks = (f"# Port counters: Lid 1 port {port}\nPortXmitWait:...{n}\n" for n, port in enumerate(["1", "9" * 5000]))
    assert perfquery.parse("".join(blocks), 1) == {1: {signals.TRANSMIT_WAIT: 0}}


def test_yaml_tag_leaves_a_value_as_it_was_written():
    assert jobs_file.parse(b"- {job_id: !!int 1:30, nodes: !!bool a}")[0].job_id == "1:30"


@pytest.mark.parametrize(("key", "value"), [("node", 1.5), ("unit", 1.5), ("node", None)])
def test_saved_fabric_with_a_value_of_the_wrong_type(key, value):
    document = fabric_document.dump(fabric_of(SMALL.ibnetdiscover()), lambda _: True)
    document["nodes"][0][key] = value
    with pytest.raises(FormatError, match="not a whole answer"):
        fabric_document.parse(json.dumps(document).encode())


# Each once took a pattern the square or the cube of its length: minutes, or hours.
N = 200_000
STALLS = [
    ("fabric", "\n" * N + "a"),
    ("iblinkinfo", "1 1[ ] ==(" + " " * 2000 + "a" * 2000),
    ("iblinkinfo", "1 1[ ] ==(" + "a" * N),
    ("name map", "0x1 a" + " " * N + '"'),
    ("plan", "\n" * N + "a"),
    ("plan", "graph\n" * (N // 3)),
    *(("plan", "graph {" + piece * N) for piece in ("a", "a-", "[", "/* ", '\\"')),
    ("ufm", "PortXmitData{" + "a" * N + "} 1\n"),
    ("time", "a" + " " * N + "a"),
    ("size", "1" * N + " a b"),
    ("scontrol", "JobId=1 JobName=a" + " " * N),
    ("scontrol", "JobId=1" + " JobName=a" * N),
]


@pytest.mark.parametrize(("parser", "data"), STALLS, ids=lambda value: value[:12])
def test_no_pattern_stalls(parser, data):
    assert fuzz.attempt(parser, data.encode(), seconds=20) is None


def test_the_fuzzer_reaches_every_parser():
    shared("corpus")
    reached = set()
    # That of traps is in raild/sources, and would leave pysnmp's timer behind.
    for name in parsers.PARSERS.keys() - {"trap"}:
        for sample in sorted(parsers.samples(name), key=len)[:12]:
            sys.setprofile(lambda frame, *_: reached.add(frame.f_code.co_filename))
            try:
                assert fuzz.attempt(name, sample[:20_000], seconds=60) is None
            finally:
                sys.setprofile(None)
    left = {path.stem for path in (ROOT / "raild/formats").rglob("*.py") if str(path) not in reached}
    writers = {"acceptance_html", "acceptance_table", "finding_document", "history_document", "slurm_hostfile"}
    writers |= {"charts", *(path.stem for path in (ROOT / "raild/formats/reports").glob("*.py"))}
    # The fuzzer has no samples for these.
    of_modules = {"entity_sensors", "eos_health", "gnmi_health", "junos_dom"}
    assert left <= {"__init__", "wording", *writers, *of_modules}
