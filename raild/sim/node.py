"""This shows a simulated node as the node script would report it."""

import json
from collections.abc import Iterator

from raild.model import signals
from raild.sim import node_health, nvlink, readout
from raild.sim.cluster import Cluster
from raild.sim.hardware import Device, Hca, Port

_FILES = {
    signals.RECEIVE_BYTES: "counters/port_rcv_data",
    signals.TRANSMIT_BYTES: "counters/port_xmit_data",
    signals.RECEIVE_PACKETS: "counters/port_rcv_packets",
    signals.ECN_RECEIVED: "hw_counters/np_ecn_marked_roce_packets",
    signals.CNP_SENT: "hw_counters/np_cnp_sent",
    signals.CNP_HANDLED: "hw_counters/rp_cnp_handled",
    signals.ACK_TIMEOUTS: "hw_counters/local_ack_timeout_err",
}
_STATISTICS = {
    signals.RECEIVE_BYTES: "rx_bytes_phy",
    signals.TRANSMIT_BYTES: "tx_bytes_phy",
    signals.RECEIVE_ERRORS: "rx_crc_errors_phy",
    signals.RECEIVE_DISCARDS: "rx_discards_phy",
    signals.LINK_DOWNS: "link_down_events_phy",
    signals.RECEIVE_PAUSES: "rx_prio3_pause",
    signals.TRANSMIT_PAUSES: "tx_prio3_pause",
    signals.RECEIVE_PAUSE_TIME: "rx_prio3_pause_duration",
    signals.TRANSMIT_PAUSE_TIME: "tx_prio3_pause_duration",
}


def address(node: Device) -> str:
    """Return the node's address on the management network."""
    return f"198.19.{node.number >> 8}.{node.number & 255}"


def report(cluster: Cluster, node: Device, command: str) -> str:
    words = command.split()
    if "nvlink" in words:
        return _in_parts(cluster, node, [(name, "", text) for name, text in nvlink.parts(node)])
    if "health" in words:
        return _in_parts(cluster, node, list(node_health.parts(cluster, node, words)))
    if "minors" in words:
        return _in_parts(cluster, node, [("minors", "", _minors(node))])
    files = _files(cluster, node, "discover" in words)
    parts = [("sysfs", "", "\n".join(f"{path}\t{value}" for path, value in files))]
    if "discover" in words:
        parts.append(("addresses", "", f"2: eno1    inet {address(node)}/16 scope global eno1"))
    if "lldp" in words:
        parts.append(("lldp", "", _lldp(node)))
    if "ethtool" in words:
        parts += [("ethtool", port.name, _ethtool(cluster, port)) for port in node.ports]
    if "queue_pairs" in words:
        parts += [("queue_pairs", f"{hca.name}@1", _queue_pairs(cluster, hca)) for hca in node.hcas]
    return _in_parts(cluster, node, parts)


def _in_parts(cluster: Cluster, node: Device, parts: list[tuple[str, str, str]]) -> str:
    uptime = f"{cluster.now - node.booted_at:.2f}"
    return "".join(f"@@ {name} {uptime} {subject}\n{text}\n" for name, subject, text in [*parts, ("end", "2", "")])


def _queue_pairs(cluster: Cluster, hca: Hca) -> str:
    # The kernel always has two of its own: one for management, and one with which mlx5 registers memory.
    pairs: list[dict[str, object]] = [
        {"type": "GSI", "state": "RTS", "comm": "ib_core"},
        {"type": "UNKNOWN", "state": "RTS", "comm": "mlx5_ib"},
    ]
    for state, count in cluster.queue_pairs(hca).items():
        pairs += [{"type": "RC", "state": state, "pid": 4000, "comm": "python"}] * count
    return json.dumps([{"ifname": hca.name, "port": 1, **pair} for pair in pairs])


def _minors(node: Device) -> str:
    return "\n".join(
        f"../proc/driver/nvidia/gpus/{nvlink.gpu_address(position)}/information:Device Minor: \t {hca.gpu}"
        for position, hca in enumerate(node.hcas)
        if hca.gpu is not None
    )


def _ethtool(cluster: Cluster, port: Port) -> str:
    values = readout.nic_port(cluster.counters[port.row].tolist())
    return "\n".join(f"{_STATISTICS[meter.signal]}: {value}" for meter, value in values)


def _files(cluster: Cluster, node: Device, discovering: bool) -> Iterator[tuple[str, object]]:
    yield "/proc/sys/kernel/random/boot_id", f"{node.name}-{node.boots}"
    if discovering:
        yield "serves", "-"
    for position, hca in enumerate(node.hcas):
        base = f"class/infiniband/{hca.name}"
        yield base, "-"
        up = any(port.up for port in hca.ports)
        yield f"{base}/ports/1/state", "4: ACTIVE" if up else "1: DOWN"
        yield f"{base}/ports/1/phys_state", "5: LinkUp" if up else "3: Disabled"
        yield f"{base}/ports/1/rate", f"{hca.ports[0].speed_bps // 10**9} Gb/sec (4X NDR)"
        for meter, value in readout.hca([cluster.counters[port.row].tolist() for port in hca.ports]):
            path = _FILES[meter.signal]
            yield f"{base}/ports/1/{path}", value // (4 if path.endswith("_data") else 1)
        for port in hca.ports:
            yield f"class/net/{port.name}/operstate", "up" if port.up else "down"
            yield f"class/net/{port.name}/speed", port.speed_bps // 10**6
            yield f"class/net/{port.name}/address", port.mac.hex(":")
        if discovering:
            yield from _hardware(hca, position, base)


def _hardware(hca: Hca, position: int, base: str) -> Iterator[tuple[str, object]]:
    bus = 0x10 * (position + 1)
    bridge = f"/sys/devices/pci0000:{bus:02x}/0000:{bus:02x}:01.0/0000:{bus + 1:02x}:00.0"
    if hca.gpu is not None:
        gpu = nvlink.gpu_address(position)
        yield f"bus/pci/devices/{gpu}", f"{bridge}/0000:{bus + 2:02x}:00.0/{gpu}"
        yield f"bus/pci/devices/{gpu}/vendor", "0x10de"
    yield f"{base}/device", f"{bridge}/0000:{bus + 2:02x}:01.0/0000:{bus + 4:02x}:00.0"
    yield f"{base}/device/net/{hca.ports[0].name}", "-"
    yield f"{base}/ports/1/link_layer", "Ethernet"
    yield f"{base}/ports/1/gids/3", f"0000:0000:0000:0000:0000:ffff:c612:{(position << 12) + hca.node.number:04x}"
    if len(hca.ports) > 1:
        yield f"class/net/bond{position}/bonding/mode", "802.3ad 4"
        yield f"class/net/bond{position}/bonding/slaves", " ".join(port.name for port in hca.ports)


def _lldp(node: Device) -> str:
    def neighbor(far: Port) -> dict[str, object]:
        chassis = {far.device.name: {"id": {"type": "mac", "value": far.device.chassis_id.hex(":")}}}
        return {"chassis": chassis, "port": {"id": {"type": "ifname", "value": far.name}}}

    return json.dumps({"lldp": {"interface": [{port.name: neighbor(port.far)} for port in node.ports if port.up]}})
