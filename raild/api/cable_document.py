"""This module writes a cable's record as JSON, for the daemon and for saved files alike. Its fields are public."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

from raild.formats.wording import timestamp
from raild.model.answers.cables import CableJson, EndJson, ModuleJson
from raild.model.answers.findings import LinkPlace
from raild.model.cable_record import DAY, HOUR, CableRecord, EndRecord, Incident, Trend, TrendRow, Trouble
from raild.model.link_health import Medium, Module
from raild.model.observation import Endpoint
from raild.model.signals import Scope
from raild.wear import ends, remedy, repairs


def place(lower: Endpoint | None, upper: Endpoint | None, up: bool | None) -> LinkPlace:
    """Place a cable in the words of a row of `raild locate`, as far as its ends alone tell."""
    nic, near, far = (None, lower, upper) if lower and lower.scope is Scope.SWITCH_PORT else (lower, upper, None)
    return {
        "node": nic.device if nic else None,
        "hca": nic.name or None if nic else None,
        "nic_port": nic.nic_port or None if nic else None,
        "rail": None,
        "unit": None,
        "switch": near.device if near else None,
        "port": near.name or None if near else None,
        "far_switch": far.device if far else None,
        "far_port": far.name or None if far else None,
        "up": up,
    }


def cable(record: CableRecord, where: LinkPlace, trouble: Trouble | None, *, now: float, current: bool) -> CableJson:
    reasons = trouble.reasons if trouble else ()
    untils = [*(repair.time for repair in record.repairs[1:]), now]
    return {
        "name": record.ends[0].name,
        **where,  # type: ignore[typeddict-item]
        "mounts": [],
        "in_trouble": current,
        "reasons": list(dict.fromkeys(reason for reason, _ in reasons)),
        "evidence": [text for _, text in reasons],
        "remedy": dataclasses.asdict(trouble.remedy) if trouble else None,
        "action": trouble.advice if trouble else None,
        "basis": trouble.basis if trouble else None,
        "last_trouble": _time(record.troubled),
        "jobs": [],
        "findings": [],
        "ends": [_end(end) for end in record.ends if end.end],
        "repairs": [
            {
                "time": timestamp(repair.time),
                "steps": [remedy.words(record, step) for step in repair.steps],
                "held": repairs.held(repair, until),
                "failed": _time(repair.failed),
            }
            for repair, until in zip(record.repairs, untils, strict=False)
        ],
    }


def add_past(
    row: CableJson,
    record: CableRecord,
    incidents: Iterable[Incident],
    ongoing: Sequence[Incident],
    trends: Sequence[TrendRow],
) -> None:
    row["first_seen"] = timestamp(record.first_seen)
    row["history"] = [
        {
            "kind": i.kind,
            "since": timestamp(i.start),
            "until": timestamp(i.end),
            "ongoing": i in ongoing,
            "text": i.text,
            "jobs": i.jobs,
        }
        for i in {(i.kind, i.start): i for i in (*incidents, *ongoing)}.values()
    ]
    for side, (shown, end) in enumerate(zip(row["ends"], record.ends, strict=False)):
        for key, seconds, latest in (("hours", HOUR, end.hour), ("days", DAY, ends.today(end))):
            stored = (one.trend for one in trends if (one.side, one.seconds) == (side, seconds))
            by_start = {trend.start: trend for trend in (*stored, latest) if trend}
            shown[key] = [_trend(by_start[start]) for start in sorted(by_start)]  # type: ignore[literal-required]


def seen(records: Sequence[CableRecord], since: float = 0.0) -> dict[str, int]:
    """Count the cables, and those of which something has been read since that time."""

    def has_light(end: EndRecord) -> bool:
        return bool(end.module and end.module.receive_dbm) and end.module_time >= since

    def has_errors(end: EndRecord) -> bool:
        return end.counted >= since if since else end.phy is not None

    return {
        "cables": len(records),
        "copper": sum(any(e.module and e.module.medium is Medium.COPPER for e in r.ends) for r in records),
        "light": sum(any(map(has_light, record.ends)) for record in records),
        "errors": sum(any(map(has_errors, record.ends)) for record in records),
    }


def _time(unix_time: float | None) -> str | None:
    return timestamp(unix_time) if unix_time else None


def _trend(trend: Trend) -> dict[str, Any]:
    values = trend._asdict()
    return {"time": timestamp(values.pop("start")), **values}


def _end(end: EndRecord) -> EndJson:
    return {
        "name": end.name,
        "module": _module(end.module) if end.module else None,
        "fitted": _time(end.fitted),
        "read": _time(max(end.module_time, end.phy_time)),
        "errors": dataclasses.asdict(end.phy) if end.phy else None,
        "pcie_errors": end.pcie_errors._asdict() if end.pcie_errors else None,
    }


def _module(module: Module) -> ModuleJson:
    limits = {
        "temperature_celsius": module.temperature_limits,
        "receive_dbm": module.receive_limits,
        "transmit_dbm": module.transmit_limits,
        "bias_milliamps": module.bias_limits,
    }
    return {
        "vendor": module.vendor,
        "part": module.part,
        "serial": module.serial,
        "medium": module.medium,
        "temperature_celsius": module.temperature_celsius,
        "receive_dbm": module.receive_dbm,
        "transmit_dbm": module.transmit_dbm,
        "bias_milliamps": module.bias_milliamps,
        "limits": {name: own._asdict() for name, own in limits.items()},
    }
