"""This module has the names under which values are stored, and the codec that uses them.

These names are the format, and never change. A class whose field is renamed gets `stored=attribute` here. A new
field needs a default; any other change needs a step in `migrations.py`. A class that differs from its line is refused
when raild starts.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any, Generic, TypeVar, cast

from pydantic import TypeAdapter
from pydantic_core import SchemaSerializer, SchemaValidator

from raild.model import (
    fabric,
    finding,
    history,
    inventory,
    job,
    job_record,
    maintenance,
    observation,
    racks,
    signals,
    subnet,
)

_T = TypeVar("_T")
_SLICE = 500

# A dataclass is an object with these keys, a named tuple is a list in this order, and an enum is one of these words.
FIELDS: Mapping[type, str] = {
    signals.Scope: "switch_port nic nic_port gpu",
    observation.Endpoint: "scope device name nic_port",
    fabric.Basis: "observed declared assumed unknown",
    inventory.SwitchInventory: "name ports system_name chassis_id description gaps",
    inventory.SwitchPort: "name aliases neighbors management",
    inventory.Neighbor: "chassis_id system_name port_id port_description",
    inventory.NodeInventory: "name hcas system_name gpus login_address gaps addresses nvlink gpu_addresses gpu_minors"
    " boot management_functions refused exported",
    inventory.Hca: "name ports pci guid link_layer bond_mode addresses gids gpu_distances away pcie",
    inventory.PcieLink: "address width speed_gts max_width max_speed_gts",
    inventory.NicPort: "name mac speed_bps seen_up neighbors",
    inventory.Nvlink: "gpus reach domain",
    inventory.KnownGpu: "address model links",
    inventory.NvlinkReach: "none bridged full",
    subnet.Survey: "name members wires",
    subnet.Member: "guid is_switch description node_guid port_count lid",
    subnet.Wire: "one other speed_bps",
    subnet.End: "guid port",
    finding.Finding: "id kind severity summary where evidence action impact since held signs traits muted"
    " unmuted_severity members restart partial reason remedy caused_by effects more_effects mounts dark_racks",
    racks.Mount: "device rack position",
    racks.DarkRack: "rack lost devices",
    racks.Lost: "everything nodes switches some",
    finding.Remedy: "action target",
    finding.Action: "clean reseat replace_cable move_cable add_cable check_power check_device check_access"
    " change_setting check_job restart_job move_job wait report_bug replace_fibre replace_module reset_port"
    " check_breakout",
    finding.Effect: "id kind reason summary where",
    finding.Severity: "critical warning info",
    finding.Where: "node hca switch port rail unit job_id rack",
    finding.Impact: "nodes jobs",
    finding.JobImpact: "job_id ranks rank_basis",
    job.Job: "job_id allocations name user started alias ordered observed pods step disorder",
    job.Allocation: "node gpus count shared numbering",
    job.Numbering: "pci minor either",
    job.Pods: "uid isolated service disorder incomplete",
    job.Step: "tasks declared gpus_per_node bound",
    history.Run: "job start end over activity turns lacking left turns_dropped recorded rises gaps unread"
    " gpus units sizes throughput rails setbacks measured usual",
    job_record.Pace: "nic_bytes_per_second seconds uneven_seconds",
    job_record.Throughput: "start step_seconds bytes_per_second",
    job_record.RailTotals: "rail plane nics counts",
    job_record.Setback: "start end hindrance lost_seconds estimate cause ongoing nic_bytes busy_seconds margin_seconds",
    job_record.Hindrance: "cut stalled slowed",
    job_record.Estimate: "measured bound unknown",
    job_record.Cause: "kind summary finding_id where counters network",
    history.Activity: "doing talked_seconds quiet_seconds longest_pause_seconds retrying",
    history.Doing: "communicating storage retrying quiet unseen",
    history.Turn: "time doing retrying",
    history.Rise: "signal start end seconds count grave shared places",
    history.Gap: "start end what",
    history.Episode: "finding start end over cables",
    history.Cable: "lower upper up rail unit ranks",
    history.Side: "device port nic_port values",
    history.Loss: "cause start end over",
    history.Watch: "start end over",
    maintenance.Window: "id target reason user start end hardware finding_id members over baseline flaws problems"
    " outcome judged next_step wait_seconds notes",
    maintenance.Hardware: "devices ports",
    maintenance.Baseline: "lower upper speed_bytes_per_second",
    maintenance.Outcome: "well not_back unproven",
}


class Codec(Generic[_T]):
    """A codec turns values of one type into JSON and back. JSON that does not fit raises ValueError."""

    def __init__(self, kind: Any, fields: Mapping[type, str] = FIELDS) -> None:
        schema = _with_stored_names(TypeAdapter(kind).core_schema, fields)
        self._validator, self._serializer = SchemaValidator(schema), SchemaSerializer(schema)

    def dump(self, value: _T) -> str:
        return self._serializer.to_json(value, by_alias=True).decode()

    def dump_long(self, items: Sequence[Any]) -> str:
        """Dump a long tuple in slices, since no other thread runs while one is dumped."""
        slices = (self.dump(cast(_T, items[at : at + _SLICE]))[1:-1] for at in range(0, len(items), _SLICE))
        return f"[{','.join(slices)}]"

    def load(self, text: str | bytes) -> _T:
        value: _T = self._validator.validate_json(text)
        return value


def _stored_names(kind: type, fields: Mapping[type, str]) -> dict[str, str]:
    """Return the stored name of each attribute."""
    names = {word.rpartition("=")[2]: word.partition("=")[0] for word in fields.get(kind, "").split()}
    if dataclasses.is_dataclass(kind):
        fits = names.keys() == {field.name for field in dataclasses.fields(kind)}
    elif issubclass(kind, Enum):
        fits = names.keys() == {str(member.value) for member in kind}
    else:
        fits = tuple(names) == getattr(kind, "_fields", None)
    if not fits:
        raise TypeError(f"{kind.__module__}.{kind.__name__} differs from its stored form; see raild/store/schema.py")
    return names


def _with_stored_names(schema: Any, fields: Mapping[type, str]) -> Any:
    """Copy a pydantic core schema, giving each field of a dataclass its stored name as its alias."""
    if isinstance(schema, list):
        return [_with_stored_names(part, fields) for part in schema]
    if not isinstance(schema, dict):
        return schema
    schema = {key: _with_stored_names(part, fields) for key, part in schema.items()}
    if schema.get("type") in ("dataclass", "enum", "named-tuple"):
        names = _stored_names(schema["cls"], fields)
        for field in schema["schema"]["fields"] if schema["type"] == "dataclass" else ():
            field["validation_alias"] = field["serialization_alias"] = names[field["name"]]
    return schema
