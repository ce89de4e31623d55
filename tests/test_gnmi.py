"""The gNMI source against servers on loopback."""

import asyncio
import base64
import socket
import sys
import time

import grpc
import pytest
from pygnmi.client import gNMIclient, telemetryParser
from pygnmi.spec.v080 import gnmi_pb2 as pb

from raild.collect.poller import Outlet, Poller
from raild.config import main
from raild.config.targets import TargetSpec, target_specs
from raild.engine.engine import Engine
from raild.model import signals
from raild.model.errors import ConfigError, SourceError
from raild.model.events import Configured
from raild.model.inventory import Declarations
from raild.model.signals import RECEIVE_BYTES, TRANSMIT_BYTES, UP
from raild.sim.certificates import Authority
from raild.sim.cluster import Cluster
from raild.sim.hardware import Shape
from raild.sim.servers import Servers
from raild.sim.traffic import Column
from raild.sim.venue import HOST
from raild.sources.base import DeviceChanged
from raild.sources.gnmi import session
from raild.sources.gnmi import source as gnmi
from tests.gnmi_switches import INTERVAL, PASSWORD, USER, Switch, at, port, reading, serving, until, values
from tests.lab.programs import run

STATE = at("swp1", "state/oper-status")
SOUND = {
    (name, signal): value
    for name in ("swp1", "swp2")
    for signal, value in ((UP, 1), (RECEIVE_BYTES, 2**63 + 1), (TRANSMIT_BYTES, 1000))
}


async def first_sweep(source):
    await source.discover()
    return values(await source.sweep())


def states(source):
    return [values(seen).get(("swp1", UP)) for seen in source.published]


# What the switch offers; the setting; what is asked for.
ENCODINGS = {
    "all": ((pb.JSON, pb.JSON_IETF, pb.PROTO), None, pb.PROTO),
    "as EOS": ((pb.JSON, pb.JSON_IETF, pb.ASCII), None, pb.JSON_IETF),
    "JSON alone": ((pb.JSON,), None, pb.JSON),
    "overridden": ((pb.JSON, pb.PROTO), "json", pb.JSON),
}


@pytest.mark.parametrize(("offered", "setting", "asked"), ENCODINGS.values(), ids=ENCODINGS)
async def test_encodings(offered, setting, asked):
    switch = Switch()
    switch.encodings = offered
    async with reading(switch, encoding=setting) as source:
        assert await first_sweep(source) == SOUND
    assert {request.encoding for request in switch.requests} == {asked}


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    authority, _ = Authority(folder), Authority(folder, "other")
    authority.issue("switch", HOST), authority.issue("named", "leaf1.example"), authority.issue("client")
    (folder / "both.pem").write_text((folder / "client.key").read_text() + (folder / "client.crt").read_text())
    return folder


CA, CLIENT = {"ca_file": "ca.crt"}, {"cert_file": "client.crt", "key_file": "client.key"}
# The server's certificate; whether it wants one of the client; tls:; other settings; the error.
LOGINS = {
    "TLS": ("switch", False, CA, {}, None),
    "mutual TLS": ("switch", True, CA | CLIENT, {}, None),
    "key and certificate in one file": ("switch", True, CA | {"cert_file": "both.pem"}, {}, None),
    "another name": ("named", False, CA | {"server_name": "{name}.example"}, {}, None),
    "its own certificate is trusted": ("switch", False, {"ca_file": "switch.crt"}, {}, None),
    "wrong password": ("switch", False, CA, {"password": "guess"}, "refused the login"),
    "wrong authority": ("switch", False, {"ca_file": "other.crt"}, {}, "not trusted; check tls.ca_file"),
    "the system's authorities": ("switch", False, {}, {}, "not trusted"),
    "wrong name": ("named", False, CA, {}, "another name; set tls.server_name"),
    "no client certificate": ("switch", True, CA, {}, "client certificate"),
    "no TLS on the switch": (None, False, CA, {}, "TLS"),
    "no TLS in raild": ("switch", False, {}, {"plaintext": True}, "whether it wants TLS"),
}


@pytest.mark.parametrize(("name", "mutual", "tls", "more", "error"), LOGINS.values(), ids=LOGINS)
async def test_logins(keys, name, mutual, tls, more, error):
    pair = name and [((keys / f"{name}.key").read_bytes(), (keys / f"{name}.crt").read_bytes())]
    credentials = name and grpc.ssl_server_credentials(pair, (keys / "ca.crt").read_bytes() if mutual else None, mutual)
    tls = {key: str(keys / value) if key.endswith("_file") else value for key, value in tls.items()}
    async with reading(Switch(), credentials, tls=tls, **more) as source:
        if error:
            with pytest.raises(SourceError, match=error):
                await source.discover()
        else:
            assert await first_sweep(source) == SOUND


async def test_no_proxy_is_used(monkeypatch):
    with socket.create_server((HOST, 0)) as proxy:
        for name in ("grpc_proxy", "https_proxy", "http_proxy"):
            monkeypatch.setenv(name, f"http://{HOST}:{proxy.getsockname()[1]}")
        for name in ("no_proxy", "no_grpc_proxy"):
            monkeypatch.delenv(name, raising=False)
        async with reading(Switch()) as source:
            assert await first_sweep(source) == SOUND


BAD_SETTINGS = {
    "tls: {insecure_skip_verify: true}": "cannot skip verification",
    "plaintext: true, tls: {server_name: x}": "keep one",
    "user: a, password: pässword": "password: gRPC carries only printable ASCII",
    "encoding: ascii": "json_ietf",
}


@pytest.mark.parametrize(("text", "error"), BAD_SETTINGS.items(), ids=BAD_SETTINGS)
def test_settings_that_cannot_work(tmp_path, text, error):
    (tmp_path / "raild.yml").write_text(f"switches:\n- names: leaf1\n  gnmi: {{{text}}}\n")
    with pytest.raises(ConfigError, match=error) as raised:
        main.load(tmp_path / "raild.yml")
    assert "pässword" not in str(raised.value)


def test_grpc_is_not_loaded_until_it_is_needed():
    run(sys.executable, "-c", "import sys, raild.daemon.daemon, raild.sim.servers; assert 'grpc' not in sys.modules")


async def test_a_refused_path_loses_that_path_alone():
    switch = Switch(refuses=lambda path, _: "qos" in path or path.endswith("out-octets"))
    async with reading(switch) as source:
        (gap, _) = (await source.discover()).gaps
        assert gap.startswith("bytes: the switch refused interfaces/interface[name=*]/state/counters/out-octets (")
        assert PASSWORD not in gap and gap.isprintable()
        assert values(await source.sweep()) == {key: v for key, v in SOUND.items() if key[1] is not TRANSMIT_BYTES}
        switch.refuses = lambda *_: False
        assert await first_sweep(source) == SOUND


async def test_a_path_that_hangs_loses_that_path_alone(monkeypatch):
    class Hanging(Switch):
        async def send(self, wanted, context):
            if "corrected-bits" in str(wanted):
                await asyncio.Event().wait()
            await super().send(wanted, context)

    monkeypatch.setattr(session, "SYNC_SECONDS", 0.5)
    monkeypatch.setattr(session, "QUICK_SECONDS", INTERVAL)
    async with reading(Hanging()) as source:
        assert await first_sweep(source) == SOUND


async def test_a_switch_that_wants_one_mode_in_a_request():
    switch = Switch(refuses=lambda _, one: one.mode != switch.requests[-1].subscription[0].mode)
    async with reading(switch) as source:
        assert await first_sweep(source) == SOUND
        assert len((await source.discover()).gaps) == 1


async def test_a_switch_with_no_link_state_says_why():
    async with reading(Switch(refuses=lambda *_: True)) as source:
        with pytest.raises(SourceError, match=r"no link state as openconfig \(invalid argument.* or as sonic \(not f"):
            await source.discover()


async def test_as_cumulus_it_reads_the_basic_header_and_syncs_before_its_values():
    class Cumulus(Switch):
        async def send(self, wanted, context):
            await context.write(pb.SubscribeResponse(sync_response=True))
            await asyncio.sleep(INTERVAL)
            await super().send(wanted, context)

    switch = Cumulus()
    switch._login = {"authorization": "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()}
    async with reading(switch) as source:
        assert await first_sweep(source) == SOUND


async def test_links_that_fall_together_are_published_at_once_and_whole():
    switch = Switch()
    async with reading(switch, interval=60) as source:
        await source.discover()
        switch.leaves |= port("swp1", "DOWN") | port("swp2", "LOWER_LAYER_DOWN")
        await until(lambda: source.published)
        assert values(source.published[0]) == SOUND | {("swp1", UP): 0, ("swp2", UP): 0}
        await source.sweep()
        assert not source.wants_discovery
        await switch.say((STATE, "UP"), (STATE, "DOWN"), (STATE, "UP"))
        await until(lambda: len(source.published) > 3)
        assert states(source) == [0, 1, 0, 1]
        await source.sweep()
        assert source.wants_discovery


async def test_link_state_is_sampled_quickly_where_on_change_is_refused(monkeypatch):
    monkeypatch.setattr(session, "QUICK_SECONDS", 0.1)
    switch = Switch(refuses=lambda _, one: one.mode == pb.ON_CHANGE)
    async with reading(switch, interval=60) as source:
        assert "sampled every 0.1 s" in (await source.discover()).gaps[0]
        switch.leaves[STATE] = "DOWN"
        await until(lambda: 0 in states(source))


async def test_a_deleted_port_is_unknown_and_leaves_the_inventory():
    switch = Switch()
    async with reading(switch) as source:
        await source.discover()
        switch.leaves = port("swp2") | port("swp3")
        await until(lambda: any(("swp1", RECEIVE_BYTES) not in values(seen) for seen in source.published))
        assert {name for name, _ in values(await source.sweep())} == {"swp2"}
        assert source.wants_discovery
        assert [found.name for found in (await source.discover()).ports] == ["swp2", "swp3"]


async def test_a_dead_switch_is_not_heard_and_a_quiet_one_is(monkeypatch):
    switch = Switch()
    async with reading(switch, interval=60) as source:
        await source.discover()
        # What it sent a moment before it was asked is no answer.
        source._session.mirror.heard = time.monotonic()
        asked = time.monotonic()
        seen = await source.sweep()
        assert seen.time < asked < seen.received
        switch.alive = False
        monkeypatch.setattr(gnmi, "PROBE_SECONDS", 0.2)
        with pytest.raises(SourceError, match="has stopped answering"):
            await source.sweep()
        assert not source.published


async def test_a_stream_that_dies_on_a_live_connection_is_noticed_and_replaced():
    class Wedged(Switch):
        async def send(self, wanted, context):
            wanted.mode = pb.SubscriptionList.ONCE
            await super().send(wanted, context)
            await asyncio.Event().wait()

    async with reading(Wedged()) as source:
        await source.discover()
        await until(source.prompted.is_set)
        with pytest.raises(SourceError, match="stopped sending its samples"):
            await source.sweep()
        with pytest.raises(DeviceChanged):
            await source.sweep()
        assert await first_sweep(source) == SOUND


async def test_the_poller_sees_a_broken_stream_and_connects_again():
    switch, engine = Switch(), Engine()
    async with (
        reading(switch) as source,
        Poller(TargetSpec(lambda: source, (), INTERVAL, 300), Outlet.to(engine)) as poller,
    ):
        engine.apply(Configured(Declarations(("leaf1",)), (source.target,), INTERVAL))
        source.prompt, errors = source.prompted.set, []
        await poller.poll()
        await switch.stop()
        await until(source.prompted.is_set)
        for _ in range(2):
            await poller.poll()
            errors.append(poller.error)
        async with serving(Switch(), number=switch.port):
            await poller.poll()
        assert errors[0].startswith("the stream broke: ") and errors[1].endswith("Connection refused")
        assert poller.error is None


async def test_closing_under_a_sweep_fails_it_and_does_not_cancel_it():
    switch = Switch()
    async with reading(switch) as source:
        await source.discover()
        switch.alive = False
        sweep = asyncio.create_task(source.sweep())
        await asyncio.sleep(0)
        await source.close()
        with pytest.raises(SourceError):
            await sweep


@pytest.fixture
async def simulation(tmp_path):
    cluster = Cluster(Shape(units=1, nodes_per_unit=2, gpus=2, spines=1))
    cluster.start_job(cluster.hardware.nodes)
    cluster.advance(5)
    cluster.jobs.clear()
    cluster.changed()
    servers = Servers(cluster, tmp_path, ("snmp", "gnmi"))
    async with servers.running():
        yield servers


async def test_the_simulator_is_the_same_by_gnmi_and_by_snmp(simulation):
    group = {"switches": simulation.targets["switches"][:1]}
    found = {}
    for target_spec in target_specs(main.Settings.model_validate(group, context=simulation.folder)):
        source = target_spec.make()
        inventory, seen = await source.discover(), values(await source.sweep())
        # A counter's first zero is not yet a reading by gNMI.
        known = {k: v for k, v in seen.items() if k[1] is not signals.LAST_CHANGE and (v or not k[1].counter)}
        found[source.target.source] = inventory, known
        await source.close()
    assert found["gnmi"] == found["snmp"]
    assert found["gnmi"][1]["swp1", TRANSMIT_BYTES] > 0 and found["gnmi"][0].ports[0].neighbors


async def test_pygnmi_reads_the_simulator(simulation):
    def read():
        target = (HOST, simulation.targets["switches"][0]["gnmi"]["port"])
        login = {"username": simulation.user, "password": simulation.password}
        root = {"path_root": str(simulation.authority.certificate), "grpc_options": [("grpc.enable_http_proxy", 0)]}
        with gNMIclient(target, **login, **root) as client:
            wanted = {"subscription": [{"path": STATE}], "mode": "once", "encoding": "proto"}
            got = client.get(path=[at("swp1", "state/counters")])
            return client.capabilities(), got, list(map(telemetryParser, client.subscribe(wanted)))

    capabilities, got, (streamed, synced) = await asyncio.to_thread(read)
    assert capabilities["supported_encodings"] == ["json", "json_ietf", "proto"]
    counters = {update["path"]: int(update["val"]) for update in got["notification"][0]["update"]}
    sent = simulation.cluster.count(simulation.cluster.hardware.leaves[0].ports[0], Column.SENT)
    assert counters["state/counters/out-octets"] == int(sent) > 0
    assert streamed["update"]["update"] == [{"path": "state/oper-status", "val": "UP"}]
    assert synced == {"sync_response": True}
