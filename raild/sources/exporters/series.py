"""The exporters' series, turned back into the files of sysfs and the output of ethtool that they were made from.

From there on a node is read as it is over SSH, with the same units and limits.
"""

import re
from collections.abc import Iterable

from raild.formats.hosts import ethtool
from raild.formats.hosts.exposition import Sample
from raild.sources.node.adapters import folder
from raild.sources.node.counters import PORT_FILES
from raild.sources.node.report import FORMAT_VERSION, Report

NODE, RDMA, DCGM = "node_exporter", "rdma_exporter", "dcgm-exporter"

# node_exporter renames the files, and gives data in bytes where the file counts words of four.
_NODE_FILES = {
    f"node_infiniband_{name}_total": file
    for name, file in {
        "port_data_received_bytes": ("counters/port_rcv_data", 4),
        "port_data_transmitted_bytes": ("counters/port_xmit_data", 4),
        "legacy_data_received_bytes": ("counters_ext/port_rcv_data_64", 4),
        "legacy_data_transmitted_bytes": ("counters_ext/port_xmit_data_64", 4),
        "port_packets_received": ("counters/port_rcv_packets", 1),
        "port_transmit_wait": ("counters/port_xmit_wait", 1),
        "symbol_error": ("counters/symbol_error", 1),
        "port_errors_received": ("counters/port_rcv_errors", 1),
        "port_discards_transmitted": ("counters/port_xmit_discards", 1),
        "link_error_recovery": ("counters/link_error_recovery", 1),
        "link_downed": ("counters/link_downed", 1),
        "local_link_integrity_errors": ("counters/local_link_integrity_errors", 1),
        "np_cnp_packets_sent": ("hw_counters/np_cnp_sent", 1),
        "rp_cnp_packets_handled": ("hw_counters/rp_cnp_handled", 1),
        "np_ecn_marked_roce_packets_received": ("hw_counters/np_ecn_marked_roce_packets", 1),
        "roce_adp_retransmits": ("hw_counters/roce_adp_retrans", 1),
        "local_ack_timeout_errors": ("hw_counters/local_ack_timeout_err", 1),
        "packet_sequence_errors": ("hw_counters/packet_seq_err", 1),
        "out_of_sequence_packets_received": ("hw_counters/out_of_sequence", 1),
    }.items()
}
# rdma_exporter keeps each file's name and unit.
_RDMA_FILES = {f"rdma_{path.partition('/')[2]}_total": (path, 1) for path in PORT_FILES if "_ext/" not in path}
_FILES = _NODE_FILES | _RDMA_FILES
# These are mlx5's names in ethtool for rdma_exporter's series, whose labels fill them in.
_RDMA_ETHTOOL = {
    "rdma_roce_pfc_pause_frames_total": "{direction}_prio{priority}_pause",
    "rdma_roce_pfc_pause_duration_total": "{direction}_prio{priority}_pause_duration",
    "rdma_netdev_global_pause_frames_total": "{direction}_global_pause",
    "rdma_netdev_global_pause_duration_total": "{direction}_global_pause_duration",
    "rdma_netdev_rx_discards_phy_total": "rx_discards_phy",
    "rdma_phy_rx_corrected_bits_total": "rx_corrected_bits_phy",
    "rdma_phy_rx_pcs_symbol_err_total": "rx_pcs_symbol_err_phy",
    "rdma_phy_rx_crc_errors_total": "rx_crc_errors_phy",
    "rdma_phy_link_down_events_total": "link_down_events_phy",
}
_ETHTOOL = "node_ethtool_"
_SPELT = {"rx": "received", "tx": "transmitted"}
_STATES = {1: "DOWN", 2: "INIT", 3: "ARMED", 4: "ACTIVE", 5: "ACTIVE_DEFER"}
# On four lanes, only HDR and later reach this many bytes a second.
_HDR = 25e9

STATE, PORT_INFO, NETWORK_INFO = "node_infiniband_state_id", "rdma_port_info", "node_network_info"
BOOT, SUCCESS, PCI_INFO = "node_boot_time_seconds", "node_scrape_collector_success", "node_pcidevice_info"
_RATE, SPEED = "node_infiniband_rate_bytes_per_second", "node_network_speed_bytes"
_NODE_ETHTOOL = "|".join(re.sub("rx|tx", lambda short: _SPELT[short[0]], name) for name in ethtool.NAMES)

# These patterns match the names of the series that a sweep reads, and of those that only a discovery does.
SWEPT = "|".join(
    [*_FILES, *_RDMA_ETHTOOL, STATE, _RATE, SPEED, PORT_INFO, NETWORK_INFO, BOOT, f"{_ETHTOOL}(?:{_NODE_ETHTOOL})"]
)
DISCOVERED = (
    "node_network_iface_(?:id|link)|node_bonding_slaves|node_ethtool_info|node_uname_info"
    "|node_pcidevice_numa_node|DCGM_FI_DEV_(?:GPU_TEMP|GPU_UTIL|SM_CLOCK)"
)


def exporter_of(name: str) -> str:
    return DCGM if name.startswith("DCGM_") else RDMA if name.startswith("rdma_") else NODE


def port_folder(sample: Sample) -> str:
    return f"{folder(sample.label('device'))}/ports/{sample.label('port')}"


class Scrape(Report):
    """This holds one node's series. Where both exporters give a value, it is rdma_exporter's."""

    def __init__(self, samples: Iterable[Sample]) -> None:
        self.version, self.gaps, self.files = FORMAT_VERSION, [], {}
        self.series: dict[str, list[Sample]] = {}
        for sample in samples:
            # The comparison also leaves out NaN.
            if 0 <= sample.value < 2**64:
                self.series.setdefault(sample.name, []).append(sample)
        statistics: dict[str, dict[str, int]] = {}
        from_rdma = PORT_INFO in self.series
        for name, own in sorted(self.series.items()):
            if from_rdma and name.startswith("node_infiniband_"):
                continue
            if name in _FILES:
                path, factor = _FILES[name]
                self.files |= {f"{port_folder(s)}/{path}": str(int(s.value) // factor) for s in own}
            elif name in _RDMA_ETHTOOL:
                for s in own:
                    counter = _RDMA_ETHTOOL[name].format(direction=s.label("direction"), priority=s.label("priority"))
                    statistics.setdefault(s.label("netdev"), {})[counter] = int(s.value)
            elif name.startswith(_ETHTOOL):
                counter = name.removeprefix(_ETHTOOL).replace("received", "rx").replace("transmitted", "tx")
                for s in own:
                    statistics.setdefault(s.label("device"), {})[counter] = int(s.value)
        self._parts = {
            ("ethtool", interface): "".join(f"{counter}: {value}\n" for counter, value in counters.items())
            for interface, counters in statistics.items()
        }
        # These are the RDMA ports, each as a series that has its labels.
        self.ports = self.of(PORT_INFO) or self.of(STATE)
        for port in self.ports:
            state = port.label("state") if from_rdma else _STATES.get(int(port.value), "")
            self.files[f"{port_folder(port)}/state"] = state
            self.files[f"{port_folder(port)}/rate"] = port.label("link_speed")
        for rate in () if from_rdma else self.of(_RATE):
            generation = " (4X HDR)" if rate.value >= _HDR else ""
            self.files[f"{port_folder(rate)}/rate"] = f"{rate.value * 8 / 1e9:g} Gb/sec{generation}"

    def of(self, name: str) -> list[Sample]:
        return self.series.get(name, [])

    def by(self, name: str, label: str = "device") -> dict[str, Sample]:
        return {sample.label(label): sample for sample in self.of(name)}
