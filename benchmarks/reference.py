"""The reference fabric, served over real SNMP and SSH at little cost: `python -m benchmarks.reference DIR UNITS KIND`.

A unit has 32 nodes with 8 NICs. Each rail has a leaf and a spine for each unit, and half as many cores, all with 64
ports; so 32 units have 8,192 GPUs and 640 switches. Every device of a kind shows the same counters, which grow at a
different pace on each port, so that one encoded reply serves them all.
"""

import asyncio
import functools
import itertools
import json
import re
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import asyncssh
import numpy as np

from raild.sim import entity_sensors
from raild.sim import node as node_reports
from raild.sim import switch as switch_mibs
from raild.sim.fec import BINS
from raild.sim.hardware import NIC_BPS, Device, Hca, Port, connect
from raild.sim.modules import DR4, LANES
from raild.sim.servers import run_script
from raild.sim.snmp_agent import COUNTER32, COUNTER64, INTEGER, SEQUENCE, Agent, _decode, _encode
from raild.sim.traffic import Column
from raild.sources.node.source import SCRIPT

HOST, COMMUNITY = "127.0.0.1", "reference"
GPUS, NODES, PORTS = 8, 32, 64
QUEUE_PAIRS, CHANNELS = 16, 63
_ARISTA = (1, 3, 6, 1, 4, 1, 30065, 3)
_OWN = (1, 3, 6, 1, 2, 1, 2)
_SERIAL = "SERIAL"
_STARTED = time.monotonic()


def wire(units):
    numbers = itertools.count(1)

    def port(device):
        name = f"ens{len(device.ports) + 1}np0" if device.unit is not None else f"Ethernet{len(device.ports) + 1}/1"
        mac = bytes([2, 0]) + device.number.to_bytes(2) + (len(device.ports) + 1).to_bytes(2)
        device.ports.append(Port(device, name, len(device.ports), NIC_BPS, mac))
        return device.ports[-1]

    def tier(name, size):
        return [Device(f"{name}{n + 1:03}", next(numbers)) for n in range(size)]

    nodes = [Device(f"gpu{n + 1:04}", next(numbers), unit=n // NODES) for n in range(units * NODES)]
    switches = []
    for rail in range(GPUS):
        tiers = [
            tier(f"r{rail}{name}", size) for name, size in (("leaf", units), ("spine", units), ("core", -(-units // 2)))
        ]
        for node in nodes:
            connect(port(node), port(tiers[0][node.unit]))
            node.hcas.append(Hca(node, f"mlx5_{rail}", rail, node.ports[-1:], []))
        for lower, upper in itertools.pairwise(tiers):
            for number in range(len(lower) * PORTS // 2):
                connect(port(lower[number * 2 // PORTS]), port(upper[number % len(upper)]))
        switches += itertools.chain(*tiers)
    for switch in switches:
        while len(switch.ports) < PORTS:
            port(switch)
    return nodes, switches


@functools.lru_cache(maxsize=1)
def cluster_at(second):
    """All that the simulator's encoders ask of a cluster. Each port has been at 20 to 26% of line rate for a day,
    with a thousand ECN marks a second.
    """
    counters = np.zeros((PORTS, len(Column)))
    sent = (1e10 + 5e7 * np.arange(PORTS)) * (86400 + second)
    for column in (Column.SENT, Column.RECEIVED, Column.RDMA_SENT, Column.RDMA_RECEIVED):
        counters[:, column] = sent
    for column in (Column.MARKED, Column.MARKS_RECEIVED, Column.THROTTLED):
        counters[:, column] = sent / 1e7
    changed = np.full(PORTS, -3600.0)
    return SimpleNamespace(
        now=second,
        pace=1,
        counters=counters,
        changed_at=changed,
        queue_pairs=lambda _: {"RTS": QUEUE_PAIRS},
        uptime=lambda _: 86400 + second,
        count=lambda *_: 0,
        fresh_optics=lambda: optics_at(second),
    )


def optics_at(second):
    """Every port has a healthy module with four lanes, whose raw BER is 1e-9."""
    lanes = np.arange(PORTS * LANES).reshape(PORTS, LANES)
    ripple = np.sin(lanes + second // 60) / 20
    return SimpleNamespace(
        now=second,
        parts=[DR4] * PORTS,
        serials=[f"{_SERIAL}{row:02}" for row in range(PORTS)],
        celsius=45 + ripple[:, 0],
        receive_dbm=ripple - 0.5,
        transmit_dbm=ripple + 0.5,
        bias_milliamps=70 + ripple,
        raw_errors=(100 + lanes % 7) * (86400 + second),
        codewords=np.zeros((PORTS, BINS + 1), dtype=int),
        cleared=np.zeros(PORTS),
    )


def with_own_serials(text, device):
    """The length stays, so this works on an encoded reply too."""
    old, new = _SERIAL, f"S{device.number:05}"
    return text.replace(old, new) if isinstance(text, str) else text.replace(old.encode(), new.encode())


def second():
    return int(time.monotonic() - _STARTED)


def full_mib(switch, now):
    """With every priority and queue of Arista's PFC, ECN and queue tables: 42 values a port."""
    mib = switch_mibs.mib(cluster_at(now), switch)
    for index in range(1001, 1001 + PORTS):
        mib[*_OWN, 2, 1, 19, index] = COUNTER32, 0
        for lane in range(8):
            for table in ((11, 1, 1, 1, 3), (11, 1, 1, 1, 4), (13, 1, 9, 1, 4)):
                mib.setdefault((*_ARISTA, *table, index, lane), (COUNTER64, 0))
            mib[*_ARISTA, 13, 1, 9, 1, 3, index, lane] = INTEGER, 1
            mib[*_ARISTA, 6, 1, 2, 1, 6, index, lane, 0] = COUNTER64, 0
    return mib


def module_mib(switch, now):
    return entity_sensors.mib(optics_at(now), switch)


class Alike(Agent):
    """Its own agent answers for LLDP and the switch's name, and one that all share for the rest."""

    def __init__(self, switch, shared):
        own = {oid: value for oid, value in switch_mibs.mib(cluster_at(0), switch).items() if oid < _OWN}
        super().__init__(COMMUNITY, lambda: own)
        self._shared, self._switch = shared, switch

    def answer(self, data):
        ((_, message),) = _decode(data)
        version, community, (kind, pdu) = _decode(message)
        request_id = _encode(*next(_decode(pdu)))
        question = pdu[len(request_id) :]
        # LLDP-MIB, and sysName.
        if b"\x28\xc4\x62\x01" in question or b"\x2b\x06\x01\x02\x01\x01\x05" in question:
            return super().answer(data)
        header = _encode(*version) + _encode(*community)
        # ENTITY-MIB, ENTITY-SENSOR-MIB and Arista's limits.
        if re.search(rb"\x2b\x06\x01\x02\x01[\x2f\x63]|\x81\xea\x71\x03\x0c", question):
            rows = with_own_serials(self._shared["modules"](header, kind, question, second() // 60 * 60), self._switch)
        else:
            rows = self._shared["counters"](header, kind, question, second() // 2 * 2)
        return _encode(SEQUENCE, header + _encode(0xA2, request_id + rows))


async def serve_switches(switches, _):
    # Of each tier and size there is one switch that speaks for all.
    @functools.cache
    def shared_by(ports_up):
        model = next(s for s in switches if sum(p.up for p in s.ports) == ports_up)
        return {
            "counters": cached(functools.partial(full_mib, model)),
            "modules": cached(functools.partial(module_mib, model)),
        }

    def cached(mib):
        mib_at = functools.lru_cache(maxsize=1)(mib)
        agent = Agent(COMMUNITY, None)

        @functools.lru_cache(maxsize=4096)
        def shared(header, kind, question, now):
            agent._view = functools.partial(mib_at, now)
            reply = agent.answer(_encode(SEQUENCE, header + _encode(kind, _encode(INTEGER, 0) + question)))
            return list(_decode(next(_decode(reply))[1]))[2][1][3:]

        return shared

    groups = []
    for switch in switches:
        agent = functools.partial(Alike, switch, shared_by(sum(port.up for port in switch.ports)))
        transport, _ = await asyncio.get_running_loop().create_datagram_endpoint(agent, (HOST, 0))
        address = f"{HOST}:{transport.get_extra_info('sockname')[1]}"
        groups.append({"names": switch.name, "address": address, "snmp": {"community": COMMUNITY}})
    return groups


def statistics():
    """What else an mlx5 NIC lists that the node script lets through."""
    names = [f"rx{channel}_{what}_err" for channel in range(CHANNELS) for what in ("wqe", "buff_alloc")]
    kinds = "packets multicast broadcast mac_control pause_ctrl discards"
    names += [f"{way}_{what}_phy" for way in ("rx", "tx") for what in kinds.split()]
    names += [f"rx_{2**n}_to_{2 ** (n + 1) - 1}_bytes_phy" for n in range(6, 14)]
    names += ["rx_bytes", "tx_bytes", "tx_errors_phy", "rx_pcs_symbol_err_phy", "rx_corrected_bits_phy"]
    wanted, unwanted = re.search(r"done \| grep -E '(.*)' \|\s*grep -vE '(.*)'", SCRIPT).groups()
    lines = (f"     {name}: 0\n" for name in names)
    return "".join(line for line in lines if re.search(wanted, line) and not re.search(unwanted, line))


async def serve_nodes(nodes, folder):
    host_key, client_key = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(2))
    allowed = asyncssh.import_authorized_keys(client_key.export_public_key().decode())
    more = statistics()

    @functools.lru_cache(maxsize=8)
    def swept(command, now):
        report = node_reports.report(cluster_at(now), nodes[0], command)
        report = re.sub(r"(?m)^(.*/hw_counters/)np_cnp_sent.*\n", _MORE_FILES, report)
        return re.sub(r"(?m)^@@ ethtool .*\n", lambda mark: mark[0] + more, report)

    async def answer(node, command):
        if " discover " in command or " health " in command:
            report = with_own_serials(node_reports.report(cluster_at(second()), node, command), node)
            # Sweeps are the first node's, and show its boot.
            report = report.replace(f"boot_id\t{node.name}-", f"boot_id\t{nodes[0].name}-")
        else:
            report = swept(command, second() * (" sweep " in command))
        return report

    ports = {}
    for node in nodes:
        server = await asyncssh.listen(
            HOST,
            0,
            server_host_keys=[host_key],
            authorized_client_keys=allowed,
            process_factory=functools.partial(run_script, functools.partial(answer, node)),
            gss_host=None,
        )
        ports[node.name] = server.get_port()
    public = host_key.export_public_key().decode()
    (folder / "known_hosts").write_text("".join(f"[{HOST}]:{port} {public}" for port in ports.values()))
    client_key.write_private_key(folder / "id_ed25519")
    ssh = {"user": "raild", "key_file": "id_ed25519", "known_hosts": "known_hosts"}
    return [{"names": name, "address": f"{HOST}:{port}", "ssh": ssh} for name, port in ports.items()]


_MORE_FILES = r"\g<0>\1roce_adp_retrans\t0\n\1packet_seq_err\t0\n\1out_of_sequence\t0\n"


async def main(folder, units, kind):
    nodes, switches = wire(int(units))
    groups = await (serve_nodes(nodes, Path(folder)) if kind == "nodes" else serve_switches(switches, folder))
    Path(folder, f"{kind}.json").write_text(json.dumps(groups))
    print("serving", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
