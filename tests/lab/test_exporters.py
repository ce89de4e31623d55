"""Real node_exporter on made-up sysfs trees, read directly and through a real Prometheus."""

import asyncio
import contextlib
import json
import urllib.request
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest

from raild.check.connection import connect
from raild.config.main import load
from raild.config.targets import target_specs
from raild.model.errors import OutOfSight, SourceError
from raild.sources.exporters.source import FAILED_COLLECTOR
from raild.sources.http import HttpClient
from tests.lab.programs import Process, need, spare_port, wait_for
from tests.sysfs import Tree

SENT = "class/infiniband/mlx5_0/ports/1/counters/port_xmit_data"


def start_exporter(folder, port, words, *, ethernet):
    tree = Tree(folder)
    tree.hca("mlx5_0", "ens1", files={"phys_state": "5: LinkUp", "counters/port_xmit_data": words})
    for name in ("board_id", "fw_ver", "hca_type"):
        tree.write(f"class/infiniband/mlx5_0/{name}", "made up")
    tree.net("eno1", address="02:00:00:00:00:01", speed=1000)
    if ethernet:
        tree.net("ens1", address="02:00:00:00:00:02", speed=400_000)
    tree.write("../proc/stat", "btime 1700000000")
    flags = [f"--collector.{name}" for name in ("disable-defaults", "infiniband", "netclass", "stat")]
    paths = f"--path.sysfs={tree.root}", f"--path.procfs={folder}/proc", f"--web.listen-address=127.0.0.1:{port}"
    return tree, Process([*need("prometheus-node-exporter"), *flags, *paths], folder / "log")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Cluster a is scraped by a pair. Cluster b has a gpu1 of its own, and nothing listens for gpu3."""
    folder, ports = (
        tmp_path_factory.mktemp("exporters"),
        {name: spare_port() for name in ("gpu1", "gpu2", "gpu3", "api")},
    )
    targets = [(name, name, "a", replica) for name in ("gpu1", "gpu2", "gpu3") for replica in "01"]
    groups = [
        {
            "targets": [f"127.0.0.1:{ports[behind]}"],
            "labels": {"instance": f"{name}.example:9100", "cluster": cluster, "replica": replica},
        }
        for name, behind, cluster, replica in [*targets, ("gpu1", "gpu2", "b", "0")]
    ]
    jobs = [{"job_name": "node", "scrape_interval": "1s", "static_configs": groups}]
    (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": jobs}))
    with contextlib.ExitStack() as stack:
        paths = f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"
        server = Process(
            [*need("prometheus"), *paths, f"--web.listen-address=127.0.0.1:{ports['api']}"], folder / "log"
        )
        stack.callback(server.stop)
        trees = {}
        for name, words in (("gpu1", 1000), ("gpu2", 2000)):
            trees[name], exporter = start_exporter(folder / name, ports[name], words, ethernet=name == "gpu2")
            stack.callback(exporter.stop)
            wait_for(lambda exporter=exporter: "Listening on" in exporter.output, "node_exporter")
        yield SimpleNamespace(folder=folder, ports=ports, trees=trees, server=server, scraped=len(groups))


def configured(site, *groups, interval=0.2):
    (site.folder / "raild.yml").write_text(json.dumps({"interval": interval, "nodes": groups}))
    return load(site.folder / "raild.yml")


@contextlib.asynccontextmanager
async def sources(config):
    made = [spec.make() for spec in target_specs(config.settings)]
    try:
        yield made
    finally:
        for source in made:
            await source.close()


@pytest.fixture
def requests(monkeypatch):
    paths, request = [], HttpClient.request
    monkeypatch.setattr(
        HttpClient, "request", lambda self, path, *more: paths.append(path) or request(self, path, *more)
    )
    return paths


def values(seen):
    return {key.signal.name: int(v) for key, v, valid in zip(seen.keys, seen.values, seen.valid, strict=True) if valid}


def direct(site, name):
    return {"names": name, "address": f"127.0.0.1:{site.ports[name]}", "exporters": {}}


def through_prometheus(site, names, **settings):
    url = f"http://127.0.0.1:{site.ports['api']}"

    def scraped():
        with urllib.request.urlopen(f"{url}/api/v1/query?{urlencode({'query': 'up'})}") as reply:
            return len(json.load(reply)["data"]["result"]) == site.scraped

    if site.server.popen.poll() is None:
        wait_for(scraped, "the first scrapes")
    return {"names": names, "prometheus": {"url": url} | settings}


async def test_check_says_what_is_lost_and_which_flag_brings_it_back(site):
    result = await connect(configured(site, direct(site, "gpu1"), direct(site, "gpu2")), lambda *_: None)
    infiniband, ethernet = result["targets"]
    assert (infiniband["gives"], ethernet["gives"]) == (["link state", "RDMA bytes"], ["link state"])
    fixes = {missing["what"]: missing["fix"] for missing in ethernet["missing"]}
    assert "--collector.ethtool" in fixes["PFC"] and "--collector.pcidevice" in fixes["GPU affinity"]
    assert "rdma_exporter" in fixes["RDMA bytes"] and "SSH" in fixes["queue pairs"]


async def test_a_sweep_asks_for_little_and_rests_a_collector_that_fails(site, requests):
    tree = site.trees["gpu1"]
    async with sources(configured(site, direct(site, "gpu1"), interval=60)) as (source,):
        await source.discover()
        assert values(await source.sweep()) == {"up": 1, "speed_bytes_per_second": 5e10, "transmit_bytes": 4000}
        assert requests[-1] == "/metrics?collect%5B%5D=stat&collect%5B%5D=infiniband"
        requests.clear()
        tree.write(SENT, "unreadable")
        try:
            for _ in range(3):
                seen = await source.sweep()
                assert (values(seen), seen.gaps) == ({}, (FAILED_COLLECTOR,))
        finally:
            tree.write(SENT, 1000)
        assert ["infiniband" in path for path in requests] == [True, True, False]


async def test_one_query_reads_the_group_and_dates_each_node_by_its_scrape(site, requests):
    group = through_prometheus(site, "gpu[1-4]", selector='cluster="a"')
    async with sources(configured(site, group)) as (gpu1, gpu2, gpu3, gpu4):
        async with asyncio.timeout(30):
            while not await gpu1.discover():
                await asyncio.sleep(0.2)
        assert [hca.ports[0].mac for hca in (await gpu2.discover()).hcas] == ["02:00:00:00:00:02"]
        times = set()
        while len(times) < 2:
            await asyncio.sleep(0.2)
            requests.clear()
            one, _, dead, unknown = await asyncio.gather(
                *(node.sweep() for node in (gpu1, gpu2, gpu3, gpu4)), return_exceptions=True
            )
            assert (len(requests), values(one)["transmit_bytes"]) == (1, 4000)
            times.add(one.time)
        step = max(times) - min(times)
        assert step == pytest.approx(max(round(step), 1), abs=0.1)
        assert (type(dead), type(unknown)) == (SourceError, OutOfSight)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "which differ in cluster"),
        ({"selector": 'cluster="a"', "replica_labels": []}, "which differ in replica"),
        ({"selector": 'cluster="a"', "max_age": "1ms"}, "last sample of it is more than"),
        ({"selector": 'cluster=~"("'}, "it refused the query"),
        ({"node_label": "node"}, "whose node names it"),
    ],
)
async def test_series_that_cannot_be_trusted_put_the_node_out_of_sight(site, settings, message):
    async with sources(configured(site, through_prometheus(site, "gpu1", **settings))) as (source,):
        with pytest.raises(OutOfSight, match=message):
            await source.sweep()


async def test_a_prometheus_that_is_down_is_no_silence_of_the_nodes(site):
    site.server.stop()
    async with sources(configured(site, through_prometheus(site, "gpu1"))) as (source,):
        with pytest.raises(OutOfSight, match="Prometheus failed: cannot reach"):
            await source.discover()
