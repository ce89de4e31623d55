"""Every parser of raild's own, as a function of bytes, with samples to start from. benchmarks/fuzz.py uses it."""

import contextlib
import functools
import io
import json
import sqlite3
import time
from pathlib import Path

import openpyxl
from google.protobuf.message import DecodeError
from pygnmi.spec.v080 import gnmi_pb2 as pb
from pysnmp.proto.api import v2c

from raild.config.settings import Settings
from raild.config.web_config import WebSettings
from raild.formats import drain_ledger, fabric_document, fabric_files, health_files, quantities, when, yaml_document
from raild.formats.hosts import ethtool, exposition, gpu_matrix, lldpctl, nvidia_smi, rdma
from raild.formats.infiniband import iblinkinfo, node_name_map, perfquery, ufm_telemetry
from raild.formats.inventories import parse_sinfo, parse_slurm_nodes, parse_target_groups
from raild.formats.logs import nccl_log
from raild.formats.nccl import baseline, nccl_files, nccl_ras, nccl_tests
from raild.formats.schedulers import (
    hostlist,
    jobs_file,
    kubeconfig,
    kubernetes,
    kubernetes_jobs,
    slurm,
    slurm_offer,
    slurm_steps,
    slurm_topology,
)
from raild.formats.switches import bgp_ports, eos_replies, eos_routes, gnmi, nvue_replies
from raild.formats.switches.switch_json import elements
from raild.formats.tables import cabling_table, netbox, plan
from raild.model.observation import Observation, Target
from raild.sim import eapi, node, nvue
from raild.sim.cluster import Cluster
from raild.sources.exporters import discovery as exported
from raild.sources.exporters.series import Scrape
from raild.sources.gnmi.client import read_leaves
from raild.sources.gnmi.mirror import Mirror, Notification
from raild.sources.gnmi.tables import OPENCONFIG, SONIC
from raild.sources.http import Reply
from raild.sources.node import counters, nvlink
from raild.sources.node.discovery import Discovery
from raild.sources.node.report import Report
from raild.sources.snmp import codec
from raild.sources.snmp.notifications import Receiver
from raild.sources.snmp.security import Community
from raild.store import sqlite_pages
from raild.triage.log import explain
from tests import gnmi_switches, ib_health, log_examples, nvlinks, pods
from tests import test_snmp_wire as wire
from tests.corpus import SHARED
from tests.fabrics import Plant, fabric_of, findings_in
from tests.lab.snmpd import login
from tests.netbox import NetBox
from tests.test_log_verdicts import dump, watchdog


def files(*patterns):
    return [path.read_bytes() for p in patterns for path in sorted(SHARED.glob(p)) if path.is_file()]


def text(*parsers):
    return lambda data: [parser(data.decode(errors="replace")) for parser in parsers]


def tree(*parsers):
    """Each gets the decoded JSON. What it yields is drawn out."""

    def parse(data):
        document = Reply(200, data).json()
        return [list(found) if hasattr(found := parser(document), "__next__") else found for parser in parsers]

    return parse


def _netbox():
    box = NetBox()
    box.device("a", "R1", 1.5)
    return [*box.cable("a:1 a:2", "b:1").devices.values(), *box.interfaces]


def _workbook():
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for line in Plant(units=1, nodes=1).table().splitlines():
        book.active.append(line.split(","))
    book.active.merge_cells("A2:A3")
    book.save(saved)
    return saved.getvalue()


def _ufm(data):
    reply = ufm_telemetry.Reply({"0x0002c90300a1b2c3"}, {}, None)
    reply.feed(data)
    reply.end()
    return reply.sample("0x0002c90300a1b2c3")


def _node(data):
    report = Report(data.decode(errors="replace"))
    found = Discovery(report)
    values = {key: value for device in found.devices for key, value, _ in counters.read(device, report)}
    Observation.of(_TARGET, tuple(values), list(values.values()), 0, 0)
    return found.inventory("a"), nvlink.read(_TARGET, report)


def _pods(objects):
    kept = []
    for kind, reader in (("pods", kubernetes.read_pod), ("jobs", kubernetes.read_job), ("nodes", kubernetes.read_node)):
        kept.append([])
        for item in elements(objects, kind):
            # As the mirror does.
            with contextlib.suppress(*kubernetes.UNREADABLE):
                kept[-1] += filter(None, [reader(item)])
    return kubernetes_jobs.assemble(*kept)


def _stream(data):
    """A gNMI notification, after protobuf has taken it."""
    with contextlib.suppress(DecodeError):
        for model in (OPENCONFIG, SONIC):
            mirror, said = Mirror(_TARGET, model, 10), pb.Notification.FromString(data)
            mirror.apply(Notification(said.timestamp, 0, read_leaves(said, model.flatten)))
            mirror.discover()
            mirror.observe(0)


def _notifications():
    lldp = {"lldp/interfaces/interface[name=Et1]/neighbors/neighbor[id=1]/state": {"system-name": "a", "port-id": "b"}}
    sonic = {"PORT_TABLE/Ethernet0": {"oper_status": "up", "speed": "400000", "alias": "etp1"}}
    for leaves in (gnmi_switches.port("Et1") | lldp, sonic):
        said = pb.Notification(timestamp=10**18, delete=[gnmi_switches.message(gnmi_switches.at("Et2", "state"))])
        for path, value in leaves.items():
            said.update.add(path=gnmi_switches.message(path), val=pb.TypedValue(json_val=json.dumps(value).encode()))
        yield said.SerializeToString()


def _exports(data):
    fabric = fabric_document.parse(data)
    return cabling_table.write(fabric), slurm_topology.write(fabric)


def _job_log(data):
    log = nccl_log.Log()
    log.read("rank_0", io.BufferedReader(io.BytesIO(data)))
    return explain(log)


def _small():
    return Plant(units=1, nodes=2, gpus=2)


@functools.cache
def _session(name):
    return wire.session(name)


def _snmp(data):
    for security in (Community(login("v2c")), _session(wire.USER)):
        wire.rows(security, data)
    with contextlib.suppress(codec.Garbled):
        wire.rows_of(codec.Request(tuple(wire.OIDS)), data)


@functools.cache
def _receiver(name):
    return Receiver(login(name), b"\x80\x00\x1f\x88\x04raild")


def _trap(data):
    return [_receiver(name).read(data, "127.0.0.1", len) for name in ("v2c", wire.USER)]


def _traps():
    rows = [
        ((1, 3, 6, 1, 2, 1, 1, 3, 0), v2c.TimeTicks(1)),
        ((1, 3, 6, 1, 6, 3, 1, 1, 4, 1, 0), v2c.ObjectIdentifier("1.3.6.1.6.3.1.1.5.3")),
        ((1, 3, 6, 1, 2, 1, 2, 2, 1, 1, 7), v2c.Integer(7)),
    ]
    kinds = v2c.SNMPv2TrapPDU, v2c.InformRequestPDU
    return [make(kind=kind, rows=rows) for make in (wire.v2c_reply, wire.v3_reply) for kind in kinds]


_EXPORTED = """\
rdma_port_info{device="mlx5_0",port="1",netdev="ens1",state="ACTIVE",link_speed="400 Gb/sec",pci_addr="0000:1a:00.0"} 1
rdma_port_xmit_data_total{device="mlx5_0",port="1"} 1e+12
node_infiniband_state_id{device="mlx5_0",port="1"} 4
node_network_info{address="02:00:00:00:00:01",device="ens1",operstate="up"} 1
node_network_speed_bytes{device="ens1"} 5e+10
node_pcidevice_info{segment="0000",bus="1b",device="00",function="0",class_id="0x030200",vendor_id="0x10de"} 1
"""


def _exported(page):
    return exported.Discovery(Scrape(exposition.parse(page, r"\w+")), {}, None).inventory("gpu1")


def _simulated(kind):
    cluster = Cluster()
    switch, host = cluster.hardware.leaves[0], cluster.hardware.nodes[0]
    if kind == "node":
        return [node.report(cluster, host, command) for command in ("discover lldp ethtool", "nvlink")]
    if kind == "nvue":
        return [nvue.reply_to(cluster, switch, "/nvue_v1/interface")]
    return [eapi._each_port("interfaces", eapi._interface)(cluster, switch) | eapi._sessions(cluster, switch)]


_UFM = (
    "timestamp,node_guid,port_num,PortXmitDataExtended\n1700000000000000,0x0002c90300a1b2c3,1,5\n",
    'PortXmitDataExtended{node_guid="0x0002c90300a1b2c3",port_num="1"} 5 1700000000000\n',
)
_KUBECONFIG = """current-context: a
clusters: [{name: a, cluster: {server: "https://127.0.0.1", certificate-authority: ca.pem}}]
users: [{name: a, user: &u {token: t}}, {name: b, user: {<<: *u}}]
contexts: [{name: a, context: {cluster: a, user: a}}]
"""
_BASELINE = {
    "format": baseline.FORMAT,
    "format_version": 1,
    "saved": "",
    "runs": [
        dict.fromkeys(("label", "unit", "rail", "collective", "rank_count"))
        | {
            "name": "a",
            "leaves": [],
            "group_count": 1,
            "nodes": ["a"],
            "points": [{"size_bytes": 8, "busbw_bytes_per_second": 1}],
        }
    ],
}
_ROUTES = {
    "vrf": {"vrfs": {"a": {"interfaces": ["Ethernet1"]}}},
    "routes": {
        "vrfs": {
            "a": {
                "routes": {
                    "10.0.0.1/32": {"vias": [{"interface": "Ethernet1", "nexthopAddr": "10.1.0.1"}]},
                    "10.1.0.0/31": {"directlyConnected": True, "vias": [{"interface": "Ethernet1"}]},
                }
            }
        }
    },
    "summary": {"vrfs": {"a": {"peers": {"10.1.0.1": {"peerState": "Established", "prefixReceived": 1}}}}},
    "bgp": {
        "vrfs": {
            "a": {
                "bgpRouteEntries": {
                    "10.0.0.1/32": {"bgpRoutePaths": [{"nextHop": "10.1.0.1", "routeType": {"valid": True}}]}
                }
            }
        }
    },
}
_PLACE = gnmi.Place("interfaces/interface", ("Ethernet1",))

_TARGET = Target("a", "fuzz", "switch")
_CONFIGURATION = """listen: 127.0.0.1:1
interval: 10s
external_url: https://raild.example
switches:
  - {names: "leaf[1-2]", address: "{name}.example:161", snmp: {version: 2c, community: a}}
  - {names: [spine1], gnmi: {user: a, password: b, port: 6030}, eapi: {user: a, password: b}}
nodes: [{names: "gpu[1-4]", sysfs: /sys}]
infiniband: {}
units: {a: "leaf[1-2]"}
jobs: {slurm: {url: "https://slurm.example:6820", token: a}}
"""
_WEB = f"""basic_auth_users: {{a: "$2y$04${"a" * 21}.{"a" * 31}"}}
rate_limit: {{interval: 1s, burst: 5}}
http_server_config: {{headers: {{X-Frame-Options: deny}}}}
"""


# By name: the parser, and its samples.
def rows_in(data):
    pages = sqlite_pages.Pages(lambda size, at: data[at : at + size], len(data))
    return [row for number in pages.numbers for row in (*pages.rows(number), *pages.leftovers(number))]


def _database():
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.executescript("PRAGMA page_size = 512; CREATE TABLE history (name TEXT PRIMARY KEY, body TEXT)")
        database.executemany("INSERT INTO history VALUES (?, ?)", ((str(n), "x" * 40 * n) for n in range(20)))
        database.commit()
        return database.serialize()


PARSERS = {
    "fabric": (
        lambda data: fabric_files.parse([("f", data)]),
        lambda: [
            *files("corpus/switch/ibnetdiscover/*", "corpus/switch/iblinkinfo/*", "lab/samples/ib/iblinkinfo*"),
            Plant().ibnetdiscover(),
        ],
    ),
    "audit": (findings_in, lambda: [_small().ibnetdiscover(), _small().table()]),
    "configuration": (lambda data: yaml_document.parse(data, Settings), lambda: [_CONFIGURATION]),
    "web configuration": (lambda data: yaml_document.parse(data, WebSettings), lambda: [_WEB]),
    "state file pages": (rows_in, lambda: [_database()]),
    "size": (text(quantities.size_bytes), lambda: ["1.5e3 MiB"]),
    "nvidia-smi": (
        text(lambda t: nvidia_smi.parse(t, t, t)),
        lambda: ["\n".join(nvlinks.printed(nvlinks.gpus_of(model, 1))) for model in ("a100", "gb200")],
    ),
    "gpu matrix": (text(gpu_matrix.parse), lambda: files("corpus/host/nvidia-smi-topo/*")),
    "gnmi stream": (_stream, _notifications),
    "table": (cabling_table.parse, lambda: [Plant().table(), _workbook()]),
    "plan": (
        plan.parse,
        lambda: [*files("corpus/switch/topology/*.dot", "corpus/switch/ufm/*.csv"), Plant().dot()],
    ),
    "saved fabric": (
        _exports,
        lambda: [fabric_document.dump(fabric_of(_small().ibnetdiscover()), lambda _: True)],
    ),
    "iblinkinfo": (
        text(iblinkinfo.parse_switches),
        lambda: files("lab/samples/ib/iblinkinfo*", "corpus/switch/iblinkinfo/*"),
    ),
    "perfquery": (
        text(lambda t: perfquery.parse(t, 1)),
        lambda: files("corpus/switch/perfquery/*", "lab/samples/ib/perfquery*"),
    ),
    "name map": (node_name_map.parse, lambda: ['# a\n0x0002c90300a1b2c3 "leaf01" # b\n0x2 leaf 2\n']),
    "ufm": (_ufm, lambda: _UFM),
    "link health file": (
        lambda data: health_files.read("saved", data),
        lambda: [
            *files("corpus/optics/ethtool/*", "corpus/optics/mlxlink/*", "corpus/optics/nvue/*"),
            ib_health.DB_CSV,
            ib_health.ufm_csv(ib_health.ufm_row(), ib_health.ufm_row(ib_health.HCA)),
        ],
    ),
    "host list": (text(hostlist.expand), lambda: ["rack[1-2]-gpu[01-04,09],a b"]),
    "time": (
        text(lambda t: when.moment(t, time.time())),
        lambda: ["1h30m ago", "3:10", "2026-01-05T03:10:00 UTC"],
    ),
    "jobs file": (
        jobs_file.parse,
        lambda: [
            "jobs:\n- &a {job_id: 1, nodes: 'gpu[1-4]', gpu_indices: [0, 1-3]}\n- <<: *a\n  job_id: b\n  name: |\n   c"
        ],
    ),
    "kubeconfig": (
        lambda data: kubeconfig.choose([kubeconfig.parse(data, Path())], None),
        lambda: [_KUBECONFIG],
    ),
    "pods": (
        tree(_pods),
        lambda: [{"pods": pods.pytorch("a", "b"), "jobs": [pods.batch("a", 2)], "nodes": [pods.node("a")]}],
    ),
    "scontrol": (
        text(slurm.parse_scontrol, slurm_steps.parse_steps, slurm_steps.parse_layout),
        lambda: [
            *files("corpus/host/slurm/*.txt"),
            "StepId=1.0 NodeList=a[1-2] Tasks=2 Name=x Network=(null) Dist=Block TresPerNode=gres/gpu:8\n",
            "\t2 tasks, 1 nodes (a)\n\tNode 0 (a), 2 task(s): 0 1\n",
        ],
    ),
    "squeue": (
        text(slurm.parse_sinfo, lambda t: slurm.parse_squeue(t, ("%i", "%T", "%N", "%S"))),
        lambda: ["1|RUNNING|gpu[1-4]|2026-01-05T03:10:00\n"],
    ),
    "sinfo": (
        text(lambda t: slurm_offer.parse(t, t), slurm_offer.parse_json),
        lambda: ["a1|p*|up|idle\nReservationName=r StartTime=1 EndTime=2 Duration=00:01:00 Nodes=a[1-2]\n"],
    ),
    "target groups": (
        lambda data: [parse_target_groups(data, is_json=j, name_label="n") for j in (False, True)],
        lambda: ['[{"targets": ["a:9100", "[2001:db8::1]:1"], "labels": {"n": "b"}}]'],
    ),
    "slurm nodes": (
        text(*(functools.partial(p, partitions=["p"], gpus_only=True) for p in (parse_sinfo, parse_slurm_nodes))),
        lambda: ["a|b|p|gpu:8\n", '{"nodes": [{"name": "a", "address": "b", "partitions": ["p"], "gres": "gpu:8"}]}'],
    ),
    "netbox": (
        tree(lambda d: isinstance(d, list) and netbox.plan(d, d, ["active"])),
        lambda: [_netbox()],
    ),
    "drain ledger": (
        text(drain_ledger.load),
        lambda: ['{"accepted": ["a"], "deeds": [{"id": "1", "time": 1, "action": "trip", "user": "b", "reason": ""}]}'],
    ),
    "slurmrestd jobs": (text(slurm.parse_json), lambda: files("corpus/host/slurm/*.json")),
    "slurmrestd nodes": (
        text(slurm.parse_nodes_json),
        lambda: [{"nodes": [{"name": "a", "state": ["DRAIN"]}]}],
    ),
    "ethtool": (text(ethtool.parse), lambda: files("corpus/host/ethtool/*")),
    "exporters": (text(_exported), lambda: [_EXPORTED]),
    "lldpctl": (text(lldpctl.parse), lambda: files("corpus/host/lldp/*")),
    "rdma": (text(rdma.count_queue_pairs), lambda: files("corpus/host/rdma/res*")),
    "ras": (text(nccl_ras.parse), lambda: files("corpus/host/nccl-ras/*.json")),
    "node report": (_node, lambda: _simulated("node")),
    "nccl log": (
        lambda data: nccl_files.Files().read("f", io.BufferedReader(io.BytesIO(data))),
        lambda: files("corpus/host/nccl-logs/*"),
    ),
    "job log": (
        _job_log,
        lambda: [*(line for *_, line in log_examples.EXAMPLES), "\n".join(watchdog(1, 9, 8, "ALLREDUCE"))],
    ),
    "flight recorder": (_job_log, lambda: [dump(1, 3)]),
    "gpu topology": (
        lambda data: nccl_files.Files().read("f", io.BufferedReader(io.BytesIO(data))),
        lambda: files("corpus/host/nccl-topo-xml/*", "corpus/host/nvidia-smi-topo/*"),
    ),
    "nccl-tests": (
        lambda data: list(map(nccl_tests.guess_collective, nccl_tests.parse(data).runs)),
        lambda: files("corpus/host/nccl-tests/*"),
    ),
    "baseline": (baseline.parse, lambda: [_BASELINE]),
    "eos": (
        tree(
            lambda d: eos_replies.inventory("a", d, d, d, d),
            eos_replies.links,
            eos_replies.pauses,
            eos_replies.marks,
            eos_replies.queue_drops,
            eos_replies.codewords,
            lambda d: bgp_ports.sessions_up(eos_replies.sessions(d), eos_replies.routable(d, d)),
        ),
        lambda: files("corpus/switch/eapi/**/*.json") + _simulated("eapi"),
    ),
    "eos routes": (
        tree(
            lambda d: (
                isinstance(d, dict)
                and eos_routes.parse(*(part if isinstance(part := d.get(name), dict) else {} for name in _ROUTES))
            )
        ),
        lambda: [_ROUTES],
    ),
    "nvue": (
        tree(
            lambda d: nvue_replies.inventory("a", d, d),
            nvue_replies.links,
            nvue_replies.front_panel,
            nvue_replies.routable,
            *(
                functools.partial(f, "a")
                for f in (nvue_replies.port_counters, nvue_replies.phy_counters, nvue_replies.sessions)
            ),
        ),
        lambda: files("corpus/switch/nvue/*") + _simulated("nvue"),
    ),
    "gnmi": (
        tree(*(functools.partial(f, _PLACE) for f in (gnmi.openconfig_leaves, gnmi.sonic_leaves))),
        lambda: files("corpus/switch/gnmi/*.json"),
    ),
    "snmp": (
        _snmp,
        lambda: [
            wire.v2c_reply(rows=[(wire.NAME, value) for value, _ in wire.VALUES]),
            wire.v3_reply(),
            wire.report(4, level=0),
            wire.BINDINGS_OF_ROWS,
        ],
    ),
    "trap": (_trap, _traps),
}


def samples(name):
    made = (sample if isinstance(sample, str | bytes) else json.dumps(sample) for sample in PARSERS[name][1]())
    return [sample.encode() if isinstance(sample, str) else sample for sample in made]
