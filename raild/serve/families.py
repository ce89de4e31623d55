"""This module declares every metric family, with its labels. The reference page in docs/ is generated from it."""

from collections.abc import Iterator
from typing import NamedTuple

from raild.counters import nics
from raild.model import signals
from raild.model.signals import Scope, Signal


class Family(NamedTuple):
    name: str
    labels: tuple[str, ...]
    help: str

    @property
    def type(self) -> str:
        return "counter" if self.name.endswith("_total") else "gauge"


def _family(name: str, labels: str, help: str) -> Family:
    return Family(f"raild_{name}", tuple(labels.split()), help)


_SCOPE_LABELS = {
    Scope.SWITCH_PORT: ("switch", "port", "rail", "plane"),
    Scope.NIC: ("node", "hca", "rail", "plane"),
    Scope.NIC_PORT: ("node", "hca", "nic_port", "rail", "plane"),
}


def _port_families() -> Iterator[tuple[tuple[Scope, Signal, bool], Family]]:
    for scope, labels in _SCOPE_LABELS.items():
        for signal in (signal for signal in signals.CATALOGUE if scope in signal.scopes):
            if signal.counter or not signal.lane:
                yield (scope, signal, False), Family(signal.metric(scope), labels, signal.help)
            if signal.lane:
                name = signal.metric(scope, by_lane=True)
                yield (scope, signal, True), Family(name, (*labels, signal.lane), signal.help)


# The key is the scope, the signal, and whether the series is of one lane.
PORTS = dict(_port_families())

_GROUP_LABELS = {"rail": ("rail", "unit", "plane"), "job": ("job_id", "rail", "plane")}
GROUP_TOTALS = {
    (group, signal): Family(signal.metric(group), labels, f"{signal.help} Summed over the {group}'s NICs.")
    for group, labels in _GROUP_LABELS.items()
    for signal in nics.SIGNALS
}
GROUP_RATES = {
    (group, signal): Family(
        f"raild_{group}_{signal.name}_per_second",
        labels,
        f"The rate of {signal.metric(group)} over the last three intervals.",
    )
    for group, labels in _GROUP_LABELS.items()
    for signal in (
        signals.RECEIVE_BYTES,
        signals.TRANSMIT_BYTES,
        signals.CNP_SENT,
        signals.CNP_HANDLED,
        signals.ACK_TIMEOUTS,
        signals.TRANSMIT_WAIT,
        signals.RECEIVE_WAIT,
    )
}

_WIRE = "node hca nic_port rail unit switch port plane"
SWITCH_INFO = _family("switch_info", "switch tier rail unit plane guid", "1 for each switch.")
NIC_INFO = _family(
    "nic_info",
    "node hca nic rail unit role rail_basis bond_mode plane",
    "1 for each hca. rail_basis is observed, declared or assumed.",
)
NIC_PCIE_LANES = _family("nic_pcie_lanes", "node hca rail unit", "The width of the NIC's own PCIe link.")
NIC_PCIE_SPEED = _family(
    "nic_pcie_transfers_per_second", "node hca rail unit", "The speed of each lane of the NIC's own PCIe link."
)
LINK_INFO = _family("link_info", _WIRE, "1 for each wire from a NIC that is expected to be up.")
LINK_UP = _family("link_up", _WIRE, "0 if either end of the wire sees it down, else 1.")
UPLINK_INFO = _family(
    "uplink_info", "switch port rail unit far_switch far_port plane", "1 for each link to the tier above."
)
LEAF_UP = _family(
    "leaf_up", "switch rail unit plane", "0 while leaf_down is open, 1 if the leaf is seen to work, else absent."
)
NODE_FIT = _family("node_fit", "node unit", "1 if the node is fit for a job, 0 if it is unfit, absent if unknown.")
LEAF_SUBSCRIPTION = _family(
    "leaf_subscription_ratio", "switch rail unit plane", "What a leaf's NICs can send, over what its uplinks carry."
)
RAIL_LINKS_EXPECTED = _family("rail_links_expected", "rail unit plane", "NIC wires that were seen up or are declared.")
RAIL_LINKS_UP = _family("rail_links_up", "rail unit plane", "NIC wires seen up.")
RAIL_LINKS_DOWN = _family(
    "rail_links_down", "rail unit plane", "NIC wires seen down. The rest of those expected are unseen."
)
JOB_INFO = _family("job_info", "job_id name user", "1 for each running job that has GPUs.")
JOB_UNITS = _family("job_units", "job_id", "The units that the job spans. Absent if that of any node is unknown.")
GPU_SECONDS = _family("job_gpu_seconds_total", "", "GPU time that all jobs have held while raild watched.")
LOST_GPU_SECONDS = _family(
    "job_lost_gpu_seconds_total", "cause", "GPU time that all jobs were measured to lose to the network, by its kind."
)
JOB_RANKS = _family("job_ranks", "job_id rail", "Ranks of the job on this rail.")
JOB_RANKS_AFFECTED = _family(
    "job_ranks_affected", "job_id rail", "Of those, the ranks named by a warning or critical finding."
)
RANK_INFO = _family(
    "rank_info",
    f"job_id rank gpu {_WIRE}",
    "1 for each rank and wire. Ranks are node-major unless NCCL has told where each is.",
)
ECMP_RATIO = _family(
    "ecmp_imbalance_ratio", "switch group rail unit plane", "The busiest link of an equal-cost group over its mean."
)
SKEW_RATIOS = {
    direction: _family(
        f"nic_{direction}_skew_ratio", "node nic rail", "The busier port of a dual-port card over the mean."
    )
    for direction in ("receive", "transmit")
}
WAIT_RATIOS = {
    scope: Family(
        f"raild_{scope}_transmit_wait_ratio",
        _SCOPE_LABELS[scope],
        "InfiniBand: the share of the last three intervals with data queued and none sent.",
    )
    for scope in signals.WAIT_TICK_BITS.scopes
}
_VIRTUAL_RAIL = "switch virtual_rail vrf unit"
VIRTUAL_RAIL_LINK_INFO = _family(
    "virtual_rail_link_info", f"{_VIRTUAL_RAIL} port leaf", "1 for each link of a spine that is in a virtual rail."
)
VIRTUAL_RAIL_LEAKED = _family(
    "virtual_rail_leaked_routes", _VIRTUAL_RAIL, "NICs of the unit that this rail reaches over a leak at present."
)
VIRTUAL_RAIL_RATES = {
    signal: _family(f"virtual_rail_{signal.name}_per_second", _VIRTUAL_RAIL, f"What the spine {what} on this rail.")
    for signal, what in ((signals.RECEIVE_BYTES, "gets from the unit"), (signals.TRANSMIT_BYTES, "sends to the unit"))
}
VIRTUAL_RAIL_TOTALS = {
    signal: _family(f"virtual_rail_{signal.name}_total", _VIRTUAL_RAIL, rate.help)
    for signal, rate in VIRTUAL_RAIL_RATES.items()
}
NVLINK_DOMAIN_INFO = _family(
    "nvlink_domain_info", "node nvlink_domain", "1 for each node whose NVLink leaves the server."
)
NVLINKS_UP = _family("gpu_nvlinks_up", "node gpu", "NVLinks of the GPU that are live.")
NVLINKS_EXPECTED = _family(
    "gpu_nvlinks_expected", "node gpu", "NVLinks that it should have, by its peers and its past. Absent if unknown."
)
NVLINK_ERRORS = _family("gpu_nvlink_errors_total", "node gpu type", "Errors on all NVLinks of the GPU.")
FINDING = _family(
    "finding",
    "id kind severity cluster node hca switch port rail unit job_id",
    "1 for each open finding. Labels that do not apply are left out.",
)
FINDING_INFO = _family(
    "finding_info", "id cluster summary action jobs mounts url", "1 for each open finding, with the text for its page."
)
FINDING_IN_MAINTENANCE = _family(
    "finding_in_maintenance", "id cluster shard", "1 for each finding that a maintenance window of this instance mutes."
)
MAINTENANCE_WINDOWS = _family("maintenance_windows", "", "Maintenance windows that are open on this instance.")
FINDING_RANK_INFO = _family(
    "finding_rank_info", "id kind severity job_id rank", "1 for each rank that a finding names."
)
# Each has the labels that it adds to those of its port, and its meaning.
_HEALTH = {
    "module_info": ("vendor part serial medium", "1 for each module, or plug of a cable."),
    "module_temperature_celsius": ("", "The temperature of the module."),
    "receive_power_dbm": ("", "The light that arrives on the weakest lane that has any."),
    "transmit_power_dbm": ("", "The light that leaves on the weakest lane that has any."),
    "laser_bias_amperes": ("", "The current of the laser that draws the most."),
    "receive_power_low_limit_dbm": ("level", "The module's low alarm limit, or its warning limit if it has no other."),
    "transmit_power_low_limit_dbm": ("level", "The module's low alarm limit, or its warning limit if it has no other."),
    "phy_raw_errors_total": ("", "Bit errors before FEC."),
    "phy_effective_errors_total": ("", "Errors that FEC did not repair."),
    "phy_symbol_errors_total": ("", "Errors that neither FEC nor retransmission on the link repaired."),
    "phy_raw_error_ratio": ("", "The device's own raw BER, where it gives no count."),
    "phy_effective_error_ratio": ("", "The device's own effective BER, where it gives no count."),
    "phy_symbol_error_ratio": ("", "The device's own symbol BER, where it gives no count."),
    "phy_recoveries_total": ("", "Times that the link retrained without going down."),
    "fec_highest_bin": ("", "The most bad symbols in one codeword since the counters were cleared. FEC repairs 15."),
    "health_timestamp_seconds": ("", "When the module or the bit errors were read, whichever is older."),
    "lane_receive_power_dbm": ("lane", "The light that arrives on each lane that has any. It needs lane_detail."),
    "lane_transmit_power_dbm": ("lane", "The light that leaves on each lane that has any. It needs lane_detail."),
    "lane_laser_bias_amperes": ("lane", "The current of each laser that is on. It needs lane_detail."),
    "fec_bin_codewords_total": ("bin", "Codewords with so many bad symbols. It needs lane_detail."),
    "pcie_errors_total": ("severity", "AER errors since the node booted: correctable, nonfatal or fatal."),
}
# The key is the scope of a cable's end, and the last part of the name.
HEALTH = {
    (scope, name): Family(f"raild_{scope}_{name}", (*_SCOPE_LABELS[scope], *more.split()), help)
    for scope in (Scope.SWITCH_PORT, Scope.NIC_PORT)
    for name, (more, help) in _HEALTH.items()
    if scope is Scope.NIC_PORT or name != "pcie_errors_total"
}
CABLE_ENDS = _family("cable_ends", "", "Ends of cables that have a record.")
CABLE_ENDS_READ = _family("cable_ends_read", "reading", "Of those, the ones whose light, or errors, were read of late.")
CABLES_IN_TROUBLE = _family("cables_in_trouble", "reason", "Cables that `raild links` lists, by their gravest reason.")
CABLE_TROUBLE_INFO = _family(
    "cable_trouble_info",
    "node hca nic_port rail unit switch port far_switch far_port reason remedy remedy_at",
    "1 for each of those cables. Labels that do not apply are left out.",
)
CABLES_OK = _family("cables_last_judgement_successful", "", "0 if raild failed in judging the cables.")
WORKERS = _family("workers", "", "Processes that poll for the daemon. With 0, it polls by itself.")
WORKER_RESTARTS = _family("worker_restarts_total", "", "Times that a worker died or hung, and was started again.")
_TARGET = "target source kind"
TARGET_UP = _family("target_up", _TARGET, "1 if the last poll worked. Absent until the first has ended.")
TARGET_SUCCESS = _family("target_last_success_timestamp_seconds", _TARGET, "When a poll last worked.")
TARGET_DURATION = _family("target_poll_duration_seconds", _TARGET, "How long the last poll took.")
TARGET_FAILURES = _family("target_poll_failures_total", _TARGET, "Polls that failed.")
TARGET_PART = _family(
    "target_part_duration_seconds", f"{_TARGET} part", "What each part of its last run took on a node."
)
BUILD_INFO = _family("build_info", "version", "1, with raild's version.")
URL_INFO = _family("url_info", "cluster url", "1, with the address at which people reach this instance.")
SHARD_INFO = _family("shard_info", "cluster shard", "1, with this instance's shard. Without shards that is 0.")
SHARDS = _family("shards", "cluster", "How many shards the configuration says there are.")
FABRIC_DEVICES = _family("fabric_devices", "cluster", "Nodes and switches on the map.")
SHARD_DEVICES = _family("shard_devices", "cluster shard", "Of those, the ones that this shard has taken.")
READY = _family("ready", "", "1 once every target has been tried.")
INTERVAL = _family("interval_seconds", "", "The configured interval.")
SNAPSHOT_AGE = _family("snapshot_age_seconds", "", "The age of the evaluation that this scrape shows.")
RELOAD_OK = _family("config_last_reload_successful", "", "0 if the last reload was refused.")
INVENTORY_OK = _family(
    "inventory_up", "inventory", "0 if an inventory's last answer failed, was empty or was cut short."
)
INVENTORY_UNLISTED = _family(
    "inventory_unlisted_devices", "inventory", "The devices that an inventory no longer lists, and that raild keeps."
)
STATE_OK = _family(
    "state_last_write_successful", "", "0 if the state file or the cables' records could not be written."
)
DRAIN_BREAKER = _family("drain_breaker_tripped", "", "1 from when `raild drain` trips its breaker until it is reset.")
TRAPS = _family("traps_total", "outcome", "SNMP traps and informs: link, other, refused, unknown_sender or over_limit.")

ALL: tuple[Family, ...] = (
    *PORTS.values(),
    *HEALTH.values(),
    *GROUP_TOTALS.values(),
    *GROUP_RATES.values(),
    *SKEW_RATIOS.values(),
    *WAIT_RATIOS.values(),
    *VIRTUAL_RAIL_TOTALS.values(),
    *VIRTUAL_RAIL_RATES.values(),
    *(value for value in list(vars().values()) if isinstance(value, Family)),
)
