"""Captures of real devices and tools. They are other people's data, so they live beside the repository."""

import re
from pathlib import Path

import pytest

from raild.sim.snmp_agent import COUNTER32, COUNTER64, GAUGE32, INTEGER, STRING, TICKS

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"

_TAGS = {"INTEGER": INTEGER, "Counter32": COUNTER32, "Gauge32": GAUGE32, "Timeticks": TICKS, "Counter64": COUNTER64}


def shared(relative):
    if not (SHARED / "corpus").is_dir():
        pytest.skip("the corpus is absent from ../shared/corpus")
    return SHARED / relative


def host_sample(relative):
    return shared(f"corpus/host/{relative}").read_text()


def lab_sample(relative):
    return shared(f"lab/samples/{relative}").read_text()


def recorded_mib(*paths):
    """From snmprec files and from net-snmp's text, for the simulator's agent to serve."""
    mib = {}
    for line in (line for path in paths for line in shared(path).read_text().splitlines()):
        if match := re.fullmatch(r"([\d.]+)\|(\d+)(x?)\|(.*)", line):
            name, tag, in_hex, text = match.groups()
            if tag == "4":
                value = (STRING, bytes.fromhex(text) if in_hex else text.encode())
            elif text.lstrip("-").isdigit():
                value = (int(tag), int(text))
            else:
                continue
        elif match := re.fullmatch(r"\.([\d.]+) = ([\w-]+): ?(.*)", line):
            name, kind, text = match.groups()
            if kind in _TAGS:
                value = (_TAGS[kind], int(re.search(r"\d+(?=\)|$| )", text)[0]))
            else:
                value = (STRING, bytes.fromhex(text) if kind == "Hex-STRING" else text.strip('"').encode())
        else:
            continue
        mib[tuple(map(int, name.split(".")))] = value
    return mib
