"""What is read from the exporters' series, and the settings that lead to them."""

import contextlib
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from raild.config.main import load
from raild.formats.hosts import exposition
from raild.model.errors import ConfigError
from raild.model.inventory import Distance
from raild.sources.exporters.direct import DirectNode
from raild.sources.exporters.settings import ExporterSettings
from raild.sources.exporters.source import FAILED_COLLECTOR
from tests.exporters import Page, line, now, pci_line

PORT = {"device": "mlx5_0", "port": 1}
ACTIVE = line("node_infiniband_state_id", 4, **PORT) + line("node_infiniband_rate_bytes_per_second", 5e10, **PORT)


def info(device="mlx5_0", netdev="ens1", **labels):
    usual = {"link_layer": "Ethernet", "state": "ACTIVE", "link_speed": "400 Gb/sec (4X NDR)"}
    return line("rdma_port_info", device=device, port=1, netdev=netdev, **usual | labels)


def interface(name, mac=1, gigabits=400, state="up"):
    text = line("node_network_info", device=name, address=f"02:00:00:00:00:{mac:02x}", operstate=state)
    return text + line("node_network_speed_bytes", gigabits * 1.25e8, device=name)


def values(page):
    seen = now(page.sweep())
    rows = zip(seen.keys, seen.values.tolist(), seen.valid, strict=True)
    return [(key.endpoint.nic_port, key.signal.name, key.lane, value) for key, value, valid in rows if valid]


def discovered(text, **options):
    now((page := Page(text, **options)).discover())
    return page


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (ACTIVE, ("1", "speed_bytes_per_second", "", 5 * 10**10)),
        (
            ACTIVE + line("node_infiniband_port_data_received_bytes_total", 4e12, **PORT),
            ("", "receive_bytes", "", 4e12),
        ),
        (ACTIVE + line("node_infiniband_local_ack_timeout_errors_total", 7, **PORT), ("", "ack_timeouts", "", 7)),
        (ACTIVE + line("node_infiniband_link_downed_total", 255, **PORT), ("1", "saturated_counters", "link_downs", 1)),
        (ACTIVE.replace("} 4.0", "} 2"), ("1", "up", "", 0)),
        (info() + line("rdma_port_xmit_data_total", 1e12, **PORT), ("", "transmit_bytes", "", 4e12)),
        (info() + line("rdma_rp_cnp_handled_total", 5, **PORT), ("", "cnp_handled", "", 5)),
        (info() + line("rdma_to_retransmits_total", 5, **PORT), ("", "ack_timeouts", "", 5)),
        (info(link_layer="InfiniBand", netdev="ib0"), ("1", "up", "", 1)),
        (
            info() + line("rdma_roce_pfc_pause_duration_total", 9, netdev="ens1", direction="rx", priority=3, **PORT),
            ("ens1", "receive_pause_seconds", "3", 9),
        ),
        (info() + line("rdma_phy_rx_crc_errors_total", 2, netdev="ens1", **PORT), ("ens1", "receive_errors", "", 2)),
        (
            ACTIVE + interface("ens1") + line("node_ethtool_transmitted_prio3_pause", 8, device="ens1"),
            ("ens1", "transmit_pauses", "3", 8),
        ),
    ],
)
def test_units_and_names(text, wanted):
    assert wanted in values(discovered(text))


@pytest.mark.parametrize("value", ["NaN", "+Inf", "-1", "1e30", "many", str(4 * (2**32 - 1))])
def test_a_value_that_cannot_be_true_loses_only_itself(value):
    text = f'{ACTIVE}node_infiniband_port_data_received_bytes_total{{device="mlx5_0",port="1"}} {value}\n'
    assert {row[1] for row in values(discovered(text))} == {"up", "speed_bytes_per_second"}


def test_only_wanted_lines_are_parsed_whatever_their_labels_hold():
    text = '# HELP a x\na{b="}\\" c=\\"",c="d"} 1e3 1700000000000\r\nab 2\na 3'
    assert exposition.parse(text, "a") == [("a", {"b": '}\\" c=\\"', "c": "d"}, 1000), ("a", {}, 3)]


def test_lines_of_an_unwanted_name_hide_no_wanted_one():
    text = 'a{x="1"} 1\na{x="2"} 2\nab{x="1"} 3\na{x="3"} 4\nab 5\nabc{} 6\nab{} 7'
    assert [sample.value for sample in exposition.parse(text, "ab")] == [3, 5, 7]


def test_a_failed_collector_leaves_the_nics_unknown_and_on_the_map():
    page = discovered(ACTIVE)
    page.text = line("node_scrape_collector_success", 0, collector="infiniband")
    assert (now(page.discover()), values(page), now(page.sweep()).gaps) == (None, [], (FAILED_COLLECTOR,))


def test_a_clock_that_is_set_is_no_restart():
    page, boots = discovered(ACTIVE), []
    for booted in (None, 1000, 1001, 2000):
        page.text = ACTIVE + (line("node_boot_time_seconds", booted) if booted else "")
        boots.append(now(page.sweep()).boot)
    assert boots[0] == boots[1] == boots[2] != boots[3]


BOND = interface("bond0", 1, 400) + interface("ens1f0", 1, 200) + interface("ens1f1", 1, 200) + interface("eno1", 2, 1)
BOND += line("node_bonding_slaves", 2, master="bond0") + interface("bond0.7", 1)
BOND += line("node_network_iface_id", 9, device="bond0.7") + line("node_network_iface_link", 4, device="bond0.7")
THREE = "".join(ACTIVE.replace("mlx5_0", f"mlx5_{n}") for n in range(3))


@pytest.mark.parametrize(
    ("text", "interfaces", "wanted"),
    [
        (ACTIVE + interface("eno1", 2, 1), {}, {"mlx5_0": ["1"]}),
        (ACTIVE + interface("eno1", 2, 1) + interface("ens1"), {}, {"ens1": ["ens1"]}),
        (ACTIVE + interface("ens1"), {"mlx5_0": "ens1"}, {"mlx5_0": ["ens1"]}),
        (THREE + interface("storage0"), {}, {"mlx5_0": ["1"], "mlx5_1": ["1"], "mlx5_2": ["1"]}),
        (info("mlx5_bond_0", "bond0") + BOND, {}, {"mlx5_bond_0": ["ens1f0", "ens1f1"]}),
        (ACTIVE + BOND, {}, {"ens1f0": ["ens1f0"], "ens1f1": ["ens1f1"]}),
        (info() + info("mlx5_8", "ens1v0", pf_device="mlx5_0") + info("smi0", ""), {}, {"mlx5_0": ["ens1"]}),
    ],
)
def test_nics_and_their_wires(text, interfaces, wanted):
    hcas = now(Page(text, interfaces=interfaces).discover()).hcas
    assert {hca.name: [port.name for port in hca.ports] for hca in hcas} == wanted


def test_a_nic_that_is_known_by_its_interface_stays_while_it_is_down():
    page = discovered(ACTIVE + interface("ens1"))
    page.text = ACTIVE.replace("} 4.0", "} 1") + interface("ens1", gigabits=-1, state="down")
    assert [hca.name for hca in now(page.discover()).hcas] == ["ens1"]
    assert ("ens1", "up", "", 0) in values(page)


def test_gpus_from_dcgm_and_their_distances_from_the_pci_tree():
    text = info(pci_addr="0000:1a:00.0")
    text += "".join(line("DCGM_FI_DEV_GPU_TEMP", pci_bus_id=f"00000000:{bus}:00.0") for bus in ("9B", "1B", "1B"))
    node = now(Page(text).discover())
    assert (node.gpus, node.hcas[0].gpu_distances) == (("0000:1b:00.0", "0000:9b:00.0"), ())
    text += pci_line("0000:17:00.0", "0x060400", "0x1000", "0000:16:01.0")
    text += pci_line("0000:1a:00.0", "0x020700", "0x15b3", "0000:17:00.0") + pci_line(
        "0000:02:00.0", "0x030000", "0x1a03"
    )
    text += pci_line("0000:1b:00.0", "0x030200", "0x10de", "0000:17:00.0") + pci_line(
        "0000:9b:00.0", "0x030200", "0x10de"
    )
    near, far = now(Page(text).discover()).hcas[0].gpu_distances
    assert near < Distance.PHB < far


@pytest.mark.parametrize(
    ("group", "message"),
    [
        ({"exporters": {}, "ssh": {}}, "ssh: does not go with exporters"),
        ({"exporters": {}, "prometheus": {"url": "http://127.0.0.1"}}, "prometheus: does not go with exporters"),
        ({"exporters": {"node_exporter": False}}, "rdma_port: is missing"),
        ({"prometheus": {"url": "127.0.0.1:9090"}}, "url: should be like"),
        ({"prometheus": {"url": "http://127.0.0.1", "selector": "cluster=a"}}, "selector: should be PromQL"),
        ({"prometheus": {"url": "http://127.0.0.1", "node_label": "a b"}}, "node_label: should be the name"),
        ({"prometheus": {"url": "http://127.0.0.1", "token": "a", "user": "b", "password": "c"}}, "keep one"),
    ],
)
def test_bad_settings(tmp_path, monkeypatch, group, message):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "raild.yml").write_text(json.dumps({"nodes": [{"names": "gpu1"} | group]}))
    with pytest.raises(ConfigError, match=message):
        load(tmp_path / "raild.yml")


async def test_three_exporters_make_one_node_and_a_lesser_one_loses_only_its_part():
    pages = {
        "port": line("node_scrape_collector_success", collector="netclass") + interface("ens1"),
        "rdma_port": info(),
        "dcgm_port": line("DCGM_FI_DEV_GPU_UTIL", pci_bus_id="00000000:1B:00.0"),
    }
    asked, ports = [], {}
    async with contextlib.AsyncExitStack() as stack:
        for key in pages:

            async def answer(request, key=key):
                asked.append((key, request.headers["Authorization"], request.query.getall("collect[]", [])))
                return web.Response(text=pages[key])

            (app := web.Application()).router.add_get("/metrics", answer)
            ports[key] = (await stack.enter_async_context(TestServer(app, host="127.0.0.1"))).port
        source = DirectNode("gpu1", f"127.0.0.1:{ports['port']}", ExporterSettings(**ports, token="secret"), 10)
        stack.push_async_callback(source.close)
        node = await source.discover()
        assert (node.gpus, node.hcas[0].ports[0].mac) == (("0000:1b:00.0",), "02:00:00:00:00:01")
        asked.clear()
        pages["port"] = "<html>"
        seen = await source.sweep()
        assert asked == [("rdma_port", "Bearer secret", []), ("port", "Bearer secret", ["stat", "netclass", "ethtool"])]
        assert seen.valid.all() and "none of node_exporter's series" in seen.gaps[0]
        assert await source.discover() is None
