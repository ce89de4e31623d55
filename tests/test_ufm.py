"""UFM Telemetry: its formats, and a stand-in for it behind the real source and engine. tests/lab has the daemon."""

import json
import re
from types import SimpleNamespace

import pytest
from pydantic import ValidationError

from raild.check import data_unit
from raild.collect import poller
from raild.config.targets import TargetSpec
from raild.engine.engine import Engine
from raild.formats.infiniband import ibnetdiscover, perfquery
from raild.formats.infiniband.ufm_telemetry import Reply
from raild.model import signals
from raild.model.errors import FormatError
from raild.model.events import Configured, Polled
from raild.model.inventory import Declarations, Subnet
from raild.model.observation import Key, Observation, Target, nic, switch_port
from raild.model.subnet import SubnetReport
from raild.sources.base import Source
from raild.sources.infiniband import counters, ufm
from raild.sources.infiniband.settings import UfmSettings
from tests.corpus import shared
from tests.fabrics import Plant, guid
from tests.ufm import Ufm, as_csv, as_prometheus

EPOCH = 1_700_000_000
SWITCH = "0002c90300f172a0"
SENT, RECEIVED, SYMBOLS = signals.TRANSMIT_BYTES, signals.RECEIVE_BYTES, signals.SYMBOL_ERRORS
HEADER = "timestamp,node_guid,port_num,PortXmitDataExtended,PortRcvDataExtended\n"
ROW = f"{EPOCH}000000,0x{SWITCH}"
FORMATS = pytest.mark.parametrize("write", [as_csv, as_prometheus])


def read(text, switches=(SWITCH,), columns=None, unit=None, part=37):
    reply, data = Reply(switches, columns or {}, unit), text.encode()
    for at in range(0, len(data), part):
        reply.feed(data[at : at + part])
    reply.end()
    return reply


def test_records_of_a_real_ufm():
    """The SDK's streaming plugin made each of them from a row of the CSV."""
    records = json.loads(shared("corpus/switch/ufm/fluentd_small_telemetry.json").read_text())["values"]
    text = "".join(",".join(map(str, row)) + "\n" for row in [records[0], *(r.values() for r in records)])
    reply = read(text, ["248a070300ef19a0"])
    at, ports = reply.sample("248a070300ef19a0")
    assert (at, list(ports), reply.skipped) == (1709652347.161873, [1, 23, 36], 0)
    assert {s.name: value for s, value in ports[23].items() if value} == {
        # 244,479 management packets of 288 bytes.
        "transmit_bytes": 244479 * 288,
        "receive_bytes": 70412328,
        "link_downs": 3,
        "receive_discards": 18,
    }
    assert len(ports[23]) == len(perfquery.COUNTERS)


@FORMATS
def test_same_values_as_perfquery(write):
    text = shared("corpus/switch/perfquery/perfquery_0x506b4b03005c2740.txt").read_text()
    fields = re.findall(r"(?m)^(\w+):\.*(\d+)$", re.split("# Port.*", text)[1])
    row = {f"{name}Extended": value for name, value in fields}
    others = [(EPOCH, "00000000000000aa", 1, row), (EPOCH, SWITCH, 0, row), (EPOCH, SWITCH, 255, row)]
    reply = read(write([(EPOCH, SWITCH, 1, row), *others]))
    assert (reply.sample(SWITCH), reply.skipped) == ((EPOCH, {1: perfquery.parse(text, 2052)[1]}), 0)


@FORMATS
@pytest.mark.parametrize(
    ("row", "settings", "expected"),
    [
        ({"SymbolErrorCounter": 65535, "PortXmitData": 2**32 - 1}, {}, {SYMBOLS: None, SENT: None}),
        ({"SymbolErrorCounterExtended": 65535, "Symbol_Errors": 1}, {}, {SYMBOLS: 65535}),
        ({"Symbol_Errors": 65536, "PortXmitDataExtended": 2**64 - 1}, {}, {SYMBOLS: 65536, SENT: None}),
        ({"PortXmitData": 5, "PortXmitDataExtended": "N/A"}, {}, {SENT: 20}),
        ({"PortXmitDataExtended": 2**61 + 1}, {}, {SENT: 2**63 + 4}),
        ({"PortXmitDataExtended": 5, "Symbol_Errors": 5}, {"unit": 1}, {SENT: 5, SYMBOLS: 5}),
        ({"Infiniband_MBOut_u_Gb": 5, "Infiniband_MBOutRate": 9}, {"unit": 4}, {SENT: 20}),
        ({"tx": 5, "PortXmitDataExtended": 9}, {"columns": {"transmit_bytes": "tx"}}, {SENT: 20}),
    ],
)
def test_columns_units_and_saturation(write, row, settings, expected):
    assert read(write([(EPOCH, SWITCH, 1, row)]), **settings).sample(SWITCH).ports == {1: expected}


@pytest.mark.parametrize(
    ("text", "expected", "skipped"),
    [
        (f"\ufeff{HEADER}{ROW},1,1,2\n".replace("\n", "\r\n"), {1: [8, 4]}, 0),
        (f'timestamp,Node_GUID,about,Port_Number,PortXmitData\n{EPOCH},{SWITCH[3:].upper()},"a, b",1,1\n', {1: [4]}, 0),
        (f"{HEADER}{ROW},1,-1,2\n{ROW},2,,2\n{ROW},3,1e9,2.0\n", {1: [8], 2: [8], 3: [8]}, 2),
        (f"{HEADER}{ROW},1,1,2\n{ROW},x,1,2\n{ROW},3,1\n0,{SWITCH},4,1,2\n{ROW},5,1,2", {1: [8, 4]}, 4),
        (f"{HEADER}{ROW},1,1,2\n{ROW},1,7,2\n{ROW},1,1,2\n", {1: [8]}, 2),
        (f"{HEADER}{ROW},1,1,2\n{EPOCH - 30}000000,{SWITCH},2,1,2\n", {1: [8, 4]}, 0),
        (f"timestamp,fan\n1,2\n{HEADER}{ROW},1,1,2\n", {1: [8, 4]}, 0),
        (f'up 1\nPortRcvData{{host="a }} \\"b",port_num="1",node_guid="{SWITCH}"}} 2 {EPOCH}000\n', {1: [8]}, 0),
    ],
    ids=["bom", "other names", "bad values", "bad rows", "rows that disagree", "left over", "two tables", "labels"],
)
def test_one_flaw_costs_only_itself(text, expected, skipped):
    reply = read(text)
    assert {port: list(values.values()) for port, values in reply.sample(SWITCH).ports.items()} == expected
    assert reply.skipped == skipped


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "is empty"),
        ("<html>\n<p>a, b\n", "neither CSV nor Prometheus"),
        ('{"a": 1, "b": 2}', "neither CSV nor Prometheus"),
        ("timestamp,node_guid,port_num,Chip_Temp\n", "none of the counters"),
        (HEADER.replace("node_guid", "guid"), "set columns.node_guid"),
        (f'PortRcvData{{node_guid="{SWITCH}"}} 1 {EPOCH}000\n', "set columns.port_num"),
        (f'PortRcvData{{node_guid="{SWITCH}",port_num="1"}} 1\n', "no timestamps"),
    ],
)
def test_useless_answer_names_its_fix(text, message):
    with pytest.raises(FormatError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"url": "ufm:9001"}, "should be like"),
        ({"url": "http://me:secret@ufm"}, "should be like"),
        ({"url": "http://ufm:port"}, "should be like"),
        ({"port": 9001}, "unknown key"),
        ({"tls": {"insecure_skip_verify": True}}, "starts with https"),
        ({"columns": {"transmit_byte": "x"}}, "did you mean transmit_bytes"),
    ],
)
def test_refused_settings(settings, message):
    with pytest.raises(ValidationError, match=message):
        UfmSettings(**{"url": "http://ufm"} | settings)


class Site:
    """A subnet in simulated time. Link state is read every 10 s, and UFM samples every `period`."""

    PORT = switch_port("leaf1", "1")
    SUBNET, UFM, NODE = (
        Target("ib", "infiniband", "subnet"),
        Target("ib", "ufm", "subnet"),
        Target("gpu1", "ssh", "node"),
    )

    def __init__(self, server, monkeypatch):
        self.server, self.plant = server, Plant(units=1)
        self.now, self.period, self.skew, self.write = 1000, 30, 0, as_csv
        # From a time to the total, on PORT.
        self.bytes, self.errors = (lambda at: 10**9 * at), (lambda at: 0)
        self.stopped_at = self.values_stopped_at = float("inf")
        self.hidden, self.ever = set(), set()
        server.answer = self._answer
        clock = SimpleNamespace(monotonic=lambda: self.now, time=lambda: EPOCH + self.now)
        for module in (ufm, counters, poller, data_unit):
            monkeypatch.setattr(module, "time", clock)
        self.survey = ibnetdiscover.parse_plain(self.plant.ibnetdiscover()).survey("ib")
        self.ports = [end for ends in self.plant.cables.items() for end in ends if len(end) == 2]
        self.engine = Engine()
        self.engine.apply(Configured(Declarations(subnets=(Subnet("ib"),)), (self.SUBNET, self.UFM), 10))
        self.pollers = []
        self.configure()

    def configure(self, **settings):
        section = UfmSettings(url=self.server.url, **settings)
        self.target_spec = TargetSpec(lambda: ufm.UfmSource("ib", section, 30, 10), (), 10, 300)
        self.pollers.append(poller.Poller(self.target_spec, poller.Outlet.to(self.engine)))

    def _answer(self):
        at = int(min(self.now, self.stopped_at) // self.period * self.period)
        of = min(at, self.values_stopped_at)
        idle = {"PortXmitDataExtended": of, "PortRcvDataExtended": of, "SymbolErrorCounterExtended": 0}
        busy = idle | {"PortRcvDataExtended": int(self.bytes(of)) // 4, "SymbolErrorCounterExtended": self.errors(of)}
        ports = (end for end in self.ports if end[0] not in self.hidden)
        return self.write(
            [(EPOCH + at + self.skew, guid(s), p, busy if (s, p) == ("leaf1", 1) else idle) for s, p in ports]
        )

    async def run(self, intervals):
        """Returns the rate into PORT after each."""
        rates = []
        for _ in range(intervals):
            self.now += 10
            states = []
            for name in {name for name, _ in self.ports}:
                ends = [switch_port(guid(name), str(port)) for own, port in self.ports if own == name]
                values = {Key(e, s): v for e in ends for s, v in ((signals.UP, 1), (signals.SPEED, 25 * 10**9))}
                own = Target(guid(name), "infiniband", "switch")
                states.append(Observation.of(own, tuple(values), list(values.values()), self.now, self.now))
            self.engine.apply(Polled(SubnetReport(self.SUBNET, self.now, tuple(states), self.survey, {})))
            await self.pollers[-1].poll()
            self.report = self.engine.evaluate(self.now, EPOCH + self.now)
            self.ever |= {finding.kind for finding in self.report.findings}
            self.readings = self.report.snapshot.readings
            rates.append(self.readings.rate(self.PORT, RECEIVED))
        return rates


@pytest.fixture
async def site(monkeypatch):
    with Ufm() as server:
        made = Site(server, monkeypatch)
        yield made
        for each in made.pollers:
            await each.source.close()


@pytest.mark.parametrize(
    ("period", "skew", "write"), [(4, 0, as_csv), (25, 7200, as_prometheus), (30, -7200, as_csv), (300, 0, as_csv)]
)
async def test_rate_is_exact_and_steady_whatever_the_pace_and_the_clock(site, period, skew, write):
    site.period, site.skew, site.write = period, skew, write
    site.configure(sample_interval=max(period, 30))
    assert set(await site.run(period // 5 + 1)) <= {None, 1e9}
    assert set(await site.run(period // 8 + 6)) == {1e9}
    assert site.readings.value(site.PORT, RECEIVED) == site.bytes(site.now // period * period)
    assert (site.report.findings, any(site.report.snapshot.gaps.values())) == ((), False)
    assert "perfquery" not in {target.source for target in site.report.snapshot.targets}


async def test_clock_set_back_and_reloads_falsify_no_rate(site):
    rates = await site.run(6)
    site.configure()
    rates += await site.run(2)
    site.skew = -3600
    rates += await site.run(9)
    assert (set(rates), rates[-1]) == ({None, 1e9}, 1e9)
    site.configure(data_unit="bytes")
    rates = await site.run(12)
    assert set(rates) <= {None, 1e9, 0.25e9}
    assert rates[-1] == 0.25e9


@pytest.mark.parametrize("what", ["stopped_at", "values_stopped_at"])
async def test_frozen_ufm_is_a_finding_and_never_a_flat_line(site, what):
    await site.run(5)
    setattr(site, what, site.now)
    assert set(await site.run(14)) == {1e9, None}
    (finding,) = site.report.findings
    assert finding.summary == "raild cannot read the counters of ib from UFM"
    assert "old sample" in finding.evidence[0] and "perfquery" not in repr(finding)
    assert (site.readings.value(site.PORT, RECEIVED), site.readings.value(site.PORT, signals.UP)) == (None, 1)
    setattr(site, what, float("inf"))
    assert ((await site.run(6))[-1], site.report.findings) == (1e9, ())


async def test_one_switch_with_old_values_under_new_timestamps_is_unknown_and_not_idle(site):
    await site.run(5)
    kept = {}

    def write(rows):
        return as_csv([(at, g, p, kept.setdefault(p, row) if g == guid("leaf1") else row) for at, g, p, row in rows])

    site.write = write
    assert set(await site.run(14)) == {1e9, None}
    assert site.report.snapshot.gaps[site.UFM] == ("counters are lacking from leaf1: UFM has no recent sample",)


async def test_saturated_data_counters_are_no_frozen_ufm(site):
    full = {"PortXmitData": 2**32 - 1, "SymbolErrorCounter": 7}
    site.write = lambda rows: as_csv([(*row[:3], full) for row in rows])
    await site.run(13)
    assert site.readings.value(site.PORT, SYMBOLS) == 7
    assert "saturated" in site.report.snapshot.gaps[site.UFM][0]


@FORMATS
async def test_misspelt_column_is_named(site, write):
    site.write = write
    site.configure(columns={"receive_bytes": "PortRecvData", "transmit_bytes": "PortXmitDataExtended"})
    await site.run(1)
    assert site.report.snapshot.gaps[site.UFM] == ("UFM's answer has no PortRecvData; check columns.receive_bytes",)


async def test_ufm_that_froze_long_before_the_start_gives_no_series(site):
    site.stopped_at = 500
    await site.run(1)
    assert "old sample" in site.report.snapshot.targets[site.UFM].error
    assert site.readings.value(site.PORT, RECEIVED) is None


async def test_gaps_name_a_missing_switch_and_a_slower_pace(site):
    site.hidden, site.period = {"leaf2"}, 80
    assert set(await site.run(10)) == {None}
    lacking, pace = site.report.snapshot.gaps[site.UFM]
    assert (lacking, "80 s apart" in pace) == ("counters are lacking from leaf2: UFM has no recent sample", True)


@pytest.mark.parametrize(("lasting", "kinds"), [(1, set()), (1000, {"link_errors"})], ids=["burst", "lasting"])
async def test_one_sample_cannot_run_out_a_hold(site, lasting, kinds):
    site.period, site.errors = 100, lambda at: 10**6 * min(max(at - 1100, 0), lasting)
    site.configure(sample_interval=100)
    await site.run(31)
    assert site.ever == kinds


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (401, "UFM: HTTP 401; check user and password"),
        ("Endpoint not found", "UFM: the answer is neither"),
        (f"{HEADER}{ROW},1,1,2\n", "none of this fabric's switches"),
    ],
)
async def test_failure_is_ufms_alone(site, answer, message):
    site.server.answer = lambda: answer
    site.configure(user="a", password="b")
    await site.run(1)
    assert site.server.requests == [("/csv/metrics", "Basic YTpi")]
    errors = {target: status.error for target, status in site.report.snapshot.targets.items() if status.error}
    assert list(errors) == [site.UFM] and message in errors[site.UFM]


class Node(Source):
    target = Site.NODE

    def __init__(self, site, sent):
        self.site, self.sent = site, sent

    async def sweep(self):
        key, now = Key(nic("gpu1", "mlx5_0"), SENT), self.site.now
        return Observation.of(self.target, (key,), [int(self.sent(now))], now, now)


def steady(at):
    return 1e10 * at


def pulsing(at):
    return 2e10 * (at // 6 * 3 + min(at % 6, 3))


def ending(at):
    return steady(min(at, 1021))


@pytest.mark.parametrize(
    ("sent", "ratio", "verdict", "message"),
    [
        (steady, 1, "right", "from gpu1:mlx5_0 to leaf1:1, UFM gave 80 Gb/s and the NIC 80 Gb/s"),
        (pulsing, 4, "wrong", "four times too high; set ufm.data_unit to bytes"),
        (steady, 0.25, "wrong", "four times too low; set ufm.data_unit to words"),
        (steady, 2, "unknown", "no unit explains"),
        (ending, 1, "unknown", "too uneven"),
        (lambda at: 288 * at, 4, "unknown", "idle"),
        (None, 1, "unknown", "add nodes:"),
    ],
    ids=["right", "high", "low", "neither", "job ends", "idle", "no nodes"],
)
async def test_unit_is_told_from_a_busy_link(site, monkeypatch, sent, ratio, verdict, message):
    async def sleep(seconds):
        site.now += seconds

    monkeypatch.setattr(data_unit, "asyncio", SimpleNamespace(sleep=sleep, gather=data_unit.asyncio.gather))
    target_specs = {site.UFM: site.target_spec}
    if sent:
        # The switch has been up for longer than the node.
        site.bytes = lambda at: ratio * sent(at) + 3e13
        target_specs[site.NODE] = TargetSpec(lambda: Node(site, sent), (), 10, 300)
        declared = Declarations(nodes=("gpu1",), subnets=(Subnet("ib"),))
        site.engine.apply(Configured(declared, (site.SUBNET, *target_specs), 3600))
        site.engine.apply(Polled(await Node(site, sent).sweep()))
    await site.run(1)
    result = await data_unit.compare(site.engine, site.UFM, 30, target_specs)
    assert result["verdict"] == verdict and message in result["message"], result
