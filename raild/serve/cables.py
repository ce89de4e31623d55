"""This module writes the series of cables: light, bit errors, and which cables are in trouble.

A device is read once in minutes, so its blocks are kept until one of its readings changes or grows too old.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

from raild.api import cable_document
from raild.api.state import AppState
from raild.detect.evidence import scope
from raild.engine.report import Report
from raild.model.cable_record import Reason
from raild.model.fabric import Fabric
from raild.model.grouping import grouped
from raild.model.link_health import Medium, Module, PcieErrors, Phy
from raild.model.observation import Endpoint
from raild.model.signals import Scope
from raild.serve import exposition, families, ports
from raild.serve.blocks import Block, pack
from raild.serve.exposition import Label, Sample, header_block, pairs_text
from raild.serve.families import Family
from raild.wear import light, verdicts
from raild.wear.cable_log import STALE_PERIODS, CableLog

# A value has the last part of its family's name, and the labels that it adds to those of its port.
_Values = Iterator[tuple[str, tuple[Label, ...], float | None]]


# This is all that a port's lines depend on: its labels, its readings that are fresh, and the time of the older.
_Read = tuple[Endpoint, tuple[Label, Label], Module | None, Phy | None, PcieErrors | None, float | None]


class _Device(NamedTuple):
    # All else holds while the log gives this version, and the time of the oldest fresh reading is within this span.
    version: tuple[int, int]
    span: tuple[float, float]
    # These count its ends, and those whose light and whose errors are read.
    counts: tuple[int, int, int]
    # The fields of its ports' readings are in one row, since a tuple for each port would take more room than its lines.
    read: tuple[object, ...]
    blocks: dict[Family, Block]


class _Kept(NamedTuple):
    fabric: Fabric
    detail: bool
    devices: dict[str, _Device]


_kept: WeakKeyDictionary[CableLog, _Kept] = WeakKeyDictionary()


@lru_cache(maxsize=1)
def _ends(fabric: Fabric) -> dict[str, list[Endpoint]]:
    return grouped((end.device, end) for end in fabric.link_at)


def render(report: Report, state: AppState, left_out: Container[str]) -> Iterator[Block]:
    """The devices that are left out are still counted."""
    log, snapshot, detail = state.cables.log, report.snapshot, state.lane_detail
    if log.started is None:
        return
    fabric, oldest, kept = snapshot.fabric, report.unix_time - STALE_PERIODS * log.period, _kept.get(log)
    before, same_map = kept.devices if kept and kept.detail == detail else {}, kept and kept.fabric is fabric
    devices: dict[str, _Device] = {}
    blocks: defaultdict[Family, list[Block]] = defaultdict(list)
    for name in filter(snapshot.share.__contains__, _ends(fabric)):
        own = before.get(name)
        if not (own and same_map and own.version == log.version(name) and own.span[0] < oldest <= own.span[1]):
            own = _look(fabric, log, name, oldest, own, detail=detail)
        devices[name] = own
        for family, block in own.blocks.items() if name not in left_out else ():
            blocks[family].append(block)
    _kept[log] = _Kept(fabric, detail, devices)
    for family in filter(blocks.__contains__, families.HEALTH.values()):
        yield header_block(family)
        yield from blocks[family]
    ends, with_light, with_errors = (sum(own.counts[n] for own in devices.values()) for n in range(3))
    counts: list[Sample] = [
        (families.CABLE_ENDS, (), ends),
        (families.CABLE_ENDS_READ, ("light",), with_light),
        (families.CABLE_ENDS_READ, ("errors",), with_errors),
    ]
    yield from exposition.packed(counts)
    if "judging" not in state.cables.problems:
        yield from exposition.packed(_troubles(fabric, log))


def _look(fabric: Fabric, log: CableLog, name: str, oldest: float, before: _Device | None, *, detail: bool) -> _Device:
    # Another thread may be changing the records. It changes the version last, so that is read first.
    version, records = log.version(name), log.places.records
    read: list[_Read] = []
    times: set[float] = set()
    with_light = with_errors = 0
    for port in _ends(fabric)[name]:
        lower = fabric.link_at[port].lower
        # After a cable has moved, its record has the old port until both ends have been read again.
        if (record := records.get(lower)) and (end := record.ends[port != lower]).end == port:
            module = end.module if end.module_time >= oldest else None
            phy = end.phy if end.phy_time >= oldest else None
            pcie = end.pcie_errors if end.pcie_time >= oldest else None
            time = min(end.module_time if module else end.phy_time, end.phy_time if phy else end.module_time)
            read.append((port, ports.place(fabric, name, port), module, phy, pcie, time if module or phy else None))
            times.update((end.module_time, end.phy_time, end.pcie_time, end.counted))
            with_light += bool(module and module.receive_dbm and module.medium is not Medium.COPPER)
            with_errors += end.counted >= oldest
    span = (
        max((time for time in times if time < oldest), default=-math.inf),
        min((time for time in times if time >= oldest), default=math.inf),
    )
    row = tuple(field for port, place, *readings in read for field in (port, *place, *readings))
    blocks = before.blocks if before and before.read == row else _lines(read, detail=detail)
    return _Device(version, span, (len(read), with_light, with_errors), row, blocks)


def _lines(read: Sequence[_Read], *, detail: bool) -> dict[Family, Block]:
    lines: defaultdict[str, list[str]] = defaultdict(list)
    for port, place, module, phy, pcie, time in read:
        names = families.HEALTH[port.scope, "health_timestamp_seconds"].labels
        own = pairs_text(names, ports.labels(port.device, port, place))
        for name, more, value in itertools.chain(
            [("health_timestamp_seconds", (), time and round(time))],
            _of_module(module, detail=detail) if module else (),
            _of_phy(phy, detail=detail) if phy else (),
            _of_pcie(pcie) if pcie and port.scope is Scope.NIC_PORT else (),
        ):
            if value is not None:
                added = f",{pairs_text(families.HEALTH[port.scope, name].labels[len(names) :], more)}" if more else ""
                lines[name].append(f"{{{own}{added}}} {value!r}\n")
    of_device = {families.HEALTH[read[0][0].scope, name]: own for name, own in lines.items()}
    return {family: pack(family.name.join(["", *own]).encode()) for family, own in of_device.items()}


def _of_module(module: Module, *, detail: bool) -> _Values:
    yield "module_info", (module.vendor, module.part, module.serial, module.medium), 1
    yield "module_temperature_celsius", (), _rounded(module.temperature_celsius)
    if module.medium is Medium.COPPER:
        return
    for name, lanes, limits in (
        ("receive_power", light.lit(module.receive_dbm), module.receive_limits),
        ("transmit_power", light.lit(module.transmit_dbm), module.transmit_limits),
    ):
        if lanes:
            level, limit = ("warning", limits.low_warning) if limits.low_alarm is None else ("alarm", limits.low_alarm)
            yield f"{name}_dbm", (), _rounded(min(lanes.values()))
            yield f"{name}_low_limit_dbm", (level,), _rounded(limit)
            yield from ((f"lane_{name}_dbm", (n,), _rounded(dbm)) for n, dbm in lanes.items() if detail)
    amperes = {lane: round(bias / 1000, 6) for lane, bias in enumerate(module.bias_milliamps, 1) if bias}
    yield "laser_bias_amperes", (), max(amperes.values(), default=None)
    yield from (("lane_laser_bias_amperes", (lane,), bias) for lane, bias in amperes.items() if detail)


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 2)


def _of_phy(phy: Phy, *, detail: bool) -> _Values:
    for name, errors, ber in (
        ("raw", phy.raw_total, phy.raw_ber),
        ("effective", phy.effective_errors, phy.effective_ber),
        ("symbol", phy.symbol_errors, phy.symbol_ber),
    ):
        yield (f"phy_{name}_error_ratio", (), ber) if errors is None else (f"phy_{name}_errors_total", (), errors)
    yield "phy_recoveries_total", (), phy.recoveries
    if bins := {n: codewords for n, codewords in enumerate(phy.fec_bins) if codewords is not None}:
        yield "fec_highest_bin", (), max([n for n, codewords in bins.items() if codewords], default=0)
        yield from (("fec_bin_codewords_total", (n,), codewords) for n, codewords in bins.items() if detail)


def _of_pcie(errors: PcieErrors) -> _Values:
    return (("pcie_errors_total", (severity,), number) for severity, number in errors._asdict().items())


def _troubles(fabric: Fabric, log: CableLog) -> Iterator[Sample]:
    reasons = Counter[str]()
    for lower, trouble in log.troubled.copy().items():
        if link := fabric.link_at.get(lower):
            where, reason, remedy = scope.where_link(fabric, link), trouble.reasons[0][0], trouble.remedy
            labels = {**cable_document.place(link.lower, link.upper, None), "rail": where.rail, "unit": where.unit}
            labels |= {"reason": reason, "remedy": remedy.action, "remedy_at": remedy.target or None}
            reasons[reason] += 1
            yield families.CABLE_TROUBLE_INFO, tuple(map(labels.get, families.CABLE_TROUBLE_INFO.labels)), 1  # type: ignore[arg-type]
    yield from ((families.CABLES_IN_TROUBLE, (reason,), reasons[reason]) for reason in (*verdicts.FAULTS, *Reason))
