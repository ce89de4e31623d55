"""A sweep that is read from where its counters lay before says the same as one that is read afresh."""

import random

import pytest

from raild.model.observation import Target
from raild.sources.node import counters
from raild.sources.node.adapters import Device, Wire
from raild.sources.node.report import Report
from raild.sources.node.sweeps import SweepReader

TARGET = Target("n", "ssh", "node")
PORT = "class/infiniband/mlx5_0/ports/1"
DEVICES = [Device("mlx5_0", "0000:18:00.0", (Wire("eth0", PORT, "eth0"),), (("mlx5_0", "1"),))]
FILES = {
    "class/infiniband/mlx5_0": "-",
    f"{PORT}/hw_counters/zähler1": "7",
    f"{PORT}/state": "4: ACTIVE",
    "class/net/eth0/operstate": "up",
    "class/net/eth0/speed": "400000",
    **{f"{PORT}/{name}": "7" for name in counters.PORT_FILES if "counters_ext" not in name},
}
STATISTICS = dict.fromkeys(["rx_bytes_phy", "rx_prio3_pause", "rx_3_pause", "rx_packets_phy", "tx_errors_phy"], "7")
EDGES = [str(2**bits + by) for bits in (4, 8, 16, 32, 62, 64) for by in (-2, -1, 0, 1)]
EDGES += [str(10**digits + by) for digits in (1, 9, 18, 19) for by in (-1, 0)] + ["007"]
ODD = ["", "N/A (no PMA)", "-1", " 5", "5 ", "²", "1: DOWN", "down", "100000", "1\t2", None]


def report(files, statistics, now=0):
    lines = [f"@@ sysfs {now}", *(f"{path}\t{value}" for path, value in files.items() if value is not None)]
    lines += [f"@@ ethtool {now} eth0", *(f"  {name}: {v}" for name, v in statistics.items() if v is not None)]
    return Report("\n".join([*lines, f"@@ end {now} 2"]))


def said(reader, *texts):
    seen, swept = reader.read(report(*texts), 0)
    return seen.keys, seen.values.tolist(), seen.valid.tolist(), swept


@pytest.mark.parametrize("seed", range(4))
def test_any_run_of_changes_reads_as_it_would_afresh(seed):
    choose, reader, tables = random.Random(seed).choice, SweepReader(TARGET, DEVICES), (dict(FILES), dict(STATISTICS))
    for now in range(1500):
        table = choose(tables)
        name = choose(list(table))
        grown = str(int(table[name]) + 1) if (table[name] or "").isdecimal() else (FILES | STATISTICS)[name]
        table[name] = choose([grown, grown, grown, choose(EDGES), choose(ODD)])
        assert said(reader, *tables, now) == said(SweepReader(TARGET, DEVICES), *tables, now)


def test_counters_that_only_grow_are_not_looked_for_again(monkeypatch):
    reader = SweepReader(TARGET, DEVICES)
    said(reader, FILES, STATISTICS)
    monkeypatch.delattr(counters, "read")
    _, values, *_ = said(reader, FILES | {f"{PORT}/counters/port_rcv_data": "11"}, STATISTICS | {"rx_bytes_phy": "13"})
    assert {44, 13} <= set(values)


@pytest.mark.parametrize("value", ["0", "9", "1" + "0" * 17, "9" * 19])
def test_a_counter_of_any_length_is_exact(value):
    reader = SweepReader(TARGET, DEVICES)
    for _ in range(2):
        _, values, *_ = said(reader, FILES, STATISTICS | {"rx_bytes_phy": value})
        assert int(value) in values


def test_a_report_that_loses_all_its_counters_and_regains_them_reads_as_it_would_afresh():
    reader, bare = SweepReader(TARGET, DEVICES), {path: v for path, v in FILES.items() if "counters" not in path}
    for tables in ((FILES, STATISTICS), (bare, {}), (bare, {}), (FILES, STATISTICS)):
        assert said(reader, *tables) == said(SweepReader(TARGET, DEVICES), *tables)
