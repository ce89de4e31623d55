"""A simulated node as the node script would report it."""

import json
from collections.abc import Iterator

from raild.sim.cluster import Device, Hca
from raild.sim.switch import chassis_id


def report(node: Device, command: str) -> str:
    words = command.split()
    parts = [("sysfs", "", "\n".join(f"{path}\t{value}" for path, value in _files(node, "discover" in words)))]
    if "lldp" in words:
        parts.append(("lldp", "", _lldp(node)))
    if "ethtool" in words:
        parts += [
            (
                "ethtool",
                port.name,
                f"rx_bytes_phy: {int(port.peer.sent)}\ntx_bytes_phy: {int(port.sent)}\n"
                "rx_prio3_pause: 0\ntx_prio3_pause: 0",
            )
            for port in node.ports
        ]
    if "queue_pairs" in words:
        pairs = [
            {"ifname": hca.name, "type": "RC", "state": "RTS"} for hca in node.hcas for _ in range(hca.queue_pairs)
        ]
        parts.append(("queue_pairs", "", json.dumps(pairs)))
    return "".join(f"@@ {name} 0 {subject}\n{text}\n" for name, subject, text in [*parts, ("end", "", "")])


def _files(node: Device, discovering: bool) -> Iterator[tuple[str, object]]:
    for hca in node.hcas:
        base = f"class/infiniband/{hca.name}"
        counters = hca.counters
        yield base, "-"
        yield f"{base}/ports/1/state", "4: ACTIVE" if any(port.up for port in hca.ports) else "1: DOWN"
        yield f"{base}/ports/1/rate", f"{hca.ports[0].speed_bps // 10**9} Gb/sec (4X NDR)"
        for name, value in {
            "counters/port_xmit_data": counters["sent"] / 4,
            "counters/port_rcv_data": counters["received"] / 4,
            "hw_counters/np_ecn_marked_roce_packets": counters["marked"],
            "hw_counters/np_cnp_sent": counters["marked"],
            "hw_counters/rp_cnp_handled": counters["throttled"],
            "hw_counters/local_ack_timeout_err": counters["ack_timeouts"],
        }.items():
            yield f"{base}/ports/1/{name}", int(value)
        for port in hca.ports:
            yield f"class/net/{port.name}/operstate", "up" if port.up else "down"
            yield f"class/net/{port.name}/speed", port.speed_bps // 10**6
            yield f"class/net/{port.name}/address", port.mac.hex(":")
        if discovering:
            yield from _hardware(node, hca, base)


def _hardware(node: Device, hca: Hca, base: str) -> Iterator[tuple[str, object]]:
    bus = 0x10 * (hca.gpu + 1)
    bridge = f"/sys/devices/pci0000:{bus:02x}/0000:{bus:02x}:01.0/0000:{bus + 1:02x}:00.0"
    gpu = f"0000:{bus + 3:02x}:00.0"
    yield f"bus/pci/devices/{gpu}", f"{bridge}/0000:{bus + 2:02x}:00.0/{gpu}"
    yield f"bus/pci/devices/{gpu}/vendor", "0x10de"
    yield f"{base}/device", f"{bridge}/0000:{bus + 2:02x}:01.0/0000:{bus + 4:02x}:00.0"
    yield f"{base}/device/net/{hca.ports[0].name}", "-"
    yield f"{base}/ports/1/link_layer", "Ethernet"
    yield f"{base}/ports/1/gids/3", f"0000:0000:0000:0000:0000:ffff:c612:{hca.gpu:02x}{node.number:02x}"
    if len(hca.ports) > 1:
        yield f"class/net/bond{hca.gpu}/bonding/mode", "802.3ad 4"
        yield f"class/net/bond{hca.gpu}/bonding/slaves", " ".join(port.name for port in hca.ports)


def _lldp(node: Device) -> str:
    interfaces = [
        {
            port.name: {
                "chassis": {
                    port.peer.device.name: {"id": {"type": "mac", "value": chassis_id(port.peer.device).hex(":")}}
                },
                "port": {"id": {"type": "ifname", "value": port.peer.name}},
            }
        }
        for port in node.ports
        if port.up
    ]
    return json.dumps({"lldp": {"interface": interfaces}})
