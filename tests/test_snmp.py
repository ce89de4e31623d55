"""The SNMP source over real UDP, against recorded walks and against agents that misbehave."""

import asyncio
import logging

import pytest

from raild.counters.history import CounterTracker
from raild.model import signals
from raild.model.errors import SourceError
from raild.model.inventory import Neighbor
from raild.model.observation import switch_port
from raild.sim.snmp_agent import COUNTER32, COUNTER64, GAUGE32, INTEGER, STRING, TICKS, Agent
from raild.sources.base import DeviceChanged
from raild.sources.snmp import discovery
from raild.sources.snmp.codec import oid
from raild.sources.snmp.settings import SnmpSettings
from raild.sources.snmp.source import SnmpSource
from tests.corpus import recorded_mib, shared

COMMUNITY = "hunter2-community"
UPTIME = oid("1.3.6.1.2.1.1.3.0")


@pytest.fixture
async def switch():
    """Makes a source for an agent that serves a MIB."""
    closers = []

    async def start(mib, kind=Agent, timeout="5s", **options):
        loop = asyncio.get_running_loop()
        transport, _ = await loop.create_datagram_endpoint(
            lambda: kind(COMMUNITY, mib.copy, **options), ("127.0.0.1", 0)
        )
        address = f"127.0.0.1:{transport.get_extra_info('sockname')[1]}"
        source = SnmpSource("sw", address, SnmpSettings(community=COMMUNITY, timeout=timeout, retries=0), 60)
        closers.append((transport, source))
        return source

    yield start
    for transport, source in closers:
        await source.close()
        transport.close()


async def read(source):
    inventory = await source.discover()
    reading = CounterTracker(10, by_lane=True).add(await source.sweep())
    return inventory, lambda port, signal, lane="": reading.value(switch_port("sw", port), signal, lane)


# Ethernet ports and how many are up; then one port's state, Mb/s, bytes in and out, errors in and discards out.
WALKS = {
    "arista-dcs-7150s-52-cl.snmprec": (53, 36, "Ethernet52", 1, 10_000, 0, 3192238914467, 1, 0),
    "arista_eos.snmprec": (53, 8, "Ethernet43", 1, 10_000, 7485271484399, 4523683215187, 0, 23729),
    "arista_eos_7280r.snmprec": (55, 5, "Ethernet53/1", 1, None, None, None, 0, 0),
    "cumulus_bgp.snmprec": (81, 33, "swp2", 1, 200_000, 5661704699848, 10889123313934, 0, 0),
    "cumulus_cumulus.snmprec": (8, 2, "swp1", 1, 1000, 46613202, 96262192, 0, 0),
    "cumulus_mellanox.snmprec": (68, 52, "uplink", 1, None, None, None, None, None),
    "dell-os10.snmprec": (31, 5, "ethernet1/1/26", 1, 100_000, 639642, 743953, 0, 0),
    "dell-sonic.snmprec": (55, 36, "Eth1/53", 1, 100_000, 55449979539, 60547033030, 0, 585),
    "junos_qfx5100.snmprec": (14, 12, "xe-0/0/5", 1, 10_000, 37997025992, 1734382959329, 0, 0),
    "nxos_n3k-3064pq.snmprec": (53, 4, "Ethernet1/5", 0, 1000, 1213479482, 20366329789, 36, 5461),
    "nxos_n9k-c93180yc-fx3.snmprec": (55, 3, "mgmt0", 1, 1000, 10140826047, 16671974821, 0, 0),
    "onyx_sn2100m.snmpwalk": (48, 21, "Eth1/16", 1, 100_000, 1507874195301368, 1585396050137364, 0, 0),
}
# A port and its neighbour.
NEIGHBORS = {
    "arista-dcs-7150s-52-cl.snmprec": ("Ethernet48", Neighbor("44:4c:a8:31:3e:df", "ZJ-BP-Bak-Arista", "Ethernet24")),
    "arista_eos.snmprec": ("Ethernet3", Neighbor("00:1b:21:bb:e6:ea", "", "00:1b:21:bb:e6:ea")),
    "dell-os10.snmprec": ("ethernet1/1/25", Neighbor("4c:d9:8f:fb:1e:fe", "1007-lan-2", "ethernet1/1/25", "VLT")),
    "dell-sonic.snmprec": ("Eth1/20", Neighbor("00:26:fd:a0:54:cf", "", "00:26:fd:a0:54:cf")),
    "junos_qfx5100.snmprec": ("xe-0/0/1", Neighbor("80:71:1f:12:34:56", "deviceb", "2447", "ifb")),
    "nxos_n3k-3064pq.snmprec": ("Ethernet1/49", Neighbor("18:e7:28:92:28:78", "<private>", "Ethernet1/49", "Uplink")),
}
MANAGEMENT = {"arista": {"Management1"}, "cumulus_bgp": {"eth0"}, "dell-os10": {"mgmt1/1/1"}, "nxos": {"mgmt0"}}
# Pauses received, queue drops and ECN marks of a port. The 7280R has the ECN table, with counting disabled.
CONGESTION = {
    "arista-dcs-7150s-52-cl.snmprec": ("Ethernet1", 0, None, None),
    "arista_eos_7280r.snmprec": ("Ethernet1", 0, 0, None),
    "cumulus_bgp.snmprec": ("swp2", 0, 0, None),
}


def test_every_walk_of_the_corpus_is_listed():
    assert {path.name for path in shared("corpus/switch/snmp").iterdir()} == WALKS.keys()


@pytest.mark.parametrize("name", WALKS)
async def test_recorded_walk(switch, name):
    inventory, value = await read(await switch(recorded_mib(f"corpus/switch/snmp/{name}")))
    ports, up, port, state, megabits, *counters = WALKS[name]
    assert (len(inventory.ports), sum(value(p.name, signals.UP) for p in inventory.ports)) == (ports, up)
    assert (value(port, signals.UP), value(port, signals.SPEED)) == (state, megabits and megabits * 125_000)
    wanted = (signals.RECEIVE_BYTES, signals.TRANSMIT_BYTES, signals.RECEIVE_ERRORS, signals.TRANSMIT_DISCARDS)
    assert [value(port, signal) for signal in wanted] == counters

    neighbors = {p.name: p.neighbors for p in inventory.ports if p.neighbors}
    if name in NEIGHBORS:
        assert neighbors[NEIGHBORS[name][0]] == (NEIGHBORS[name][1],)
    else:
        assert not neighbors
        assert "no LLDP neighbours" in inventory.gaps[0]
    for vendor, expected in MANAGEMENT.items():
        if name.startswith(vendor):
            assert {p.name for p in inventory.ports if p.management} == expected
    port, *congestion = CONGESTION.get(name, (port, None, None, None))
    assert [value(port, s) for s in (signals.RECEIVE_PAUSES, signals.QUEUE_DROPS, signals.ECN_MARKED)] == congestion


async def test_recorded_net_snmp_with_lldpd(switch):
    mib = recorded_mib(*(f"lab/samples/snmp/{name}.walk" for name in ("iftable", "ifxtable", "lldp-mib")))
    inventory, value = await read(await switch(mib))
    assert inventory.chassis_id == "d2:f0:5e:4c:5f:03"
    assert [(p.name, p.neighbors[0].system_name, p.neighbors[0].port_id) for p in inventory.ports] == [
        ("swp1", "h1", "eth0"),
        *((f"swp3{n}", "spine", f"swp1{n}") for n in range(1, 5)),
    ]
    assert [value(f"swp3{n}", signals.TRANSMIT_BYTES) for n in range(1, 5)] == [65469276, 39353270, 47939350, 31954664]
    assert (value("swp34", signals.UP), value("swp34", signals.TRANSMIT_DISCARDS)) == (0, 1)


def plain_switch(ports=1, first_index=7):
    mib = {UPTIME: (TICKS, 100_000)}
    for number in range(ports):
        index = first_index + number
        mib |= {
            oid(f"1.3.6.1.2.1.2.2.1.3.{index}"): (INTEGER, 6),
            oid(f"1.3.6.1.2.1.2.2.1.8.{index}"): (INTEGER, 1),
            oid(f"1.3.6.1.2.1.31.1.1.1.1.{index}"): (STRING, f"p{number}".encode()),
            oid(f"1.3.6.1.2.1.31.1.1.1.10.{index}"): (COUNTER64, 2**63 + number),
            oid(f"1.3.6.1.2.1.31.1.1.1.15.{index}"): (GAUGE32, 400_000),
        }
    return mib


def vendor(rows):
    return {oid(f"1.3.6.1.4.1.{name}"): (COUNTER64, value) for name, value in rows.items()}


# No capture has these values, so the rows follow the MIBs. ifIndex is 7, and each case puts on priority or queue 3:
# 11 pauses sent, 22 received, 33 drops and 44 marks. A value of 1000 must be left out.
VENDORS = {
    "Arista": (
        {"30065.3.11.1.1.1.3.7.3": 11, "30065.3.11.1.1.1.4.7.3": 22}
        | {"30065.3.6.1.2.1.6.7.3.0": 33, "30065.3.6.1.2.1.6.7.3.1": 1000}
        | {"30065.3.13.1.9.1.3.7.3": 1, "30065.3.13.1.9.1.4.7.3": 44}
        | {"30065.3.13.1.9.1.3.7.4": 2, "30065.3.13.1.9.1.4.7.4": 1000},
        44,
    ),
    "Cumulus 5.10": (
        {"40310.2.2.3.1.5.7": 0, "40310.2.2.3.1.11.7": 11, "40310.2.2.3.1.10.7": 22}
        | {"40310.2.2.6.1.5.7.3": 30, "40310.2.2.6.1.6.7.3": 3, "40310.2.2.6.1.7.7.3": 44}
        | {"40310.2.2.4.1.3.7": 1000, "40310.2.2.4.1.12.7": 1000},
        44,
    ),
    "Cumulus 5.9": (
        {"40310.2.2.3.1.5.7": 0, "40310.2.2.3.1.11.7": 11, "40310.2.2.3.1.10.7": 22}
        | {"40310.2.2.4.1.3.7": 0, "40310.2.2.4.1.11.7": 1000, "40310.2.2.4.1.12.7": 30, "40310.2.2.4.1.13.7": 3},
        None,
    ),
    "SONiC and Cisco": (
        {"9.9.813.1.1.1.1.7": 1000, "9.9.813.1.2.1.2.7.3": 11, "9.9.813.1.2.1.3.7.3": 22}
        | {"9.9.580.1.5.5.1.4.7.2.4.5": 33, "9.9.580.1.5.5.1.4.7.2.4.6": 1000, "9.9.580.1.5.5.1.4.7.1.4.5": 1000},
        None,
    ),
    "Onyx": (
        {"33049.15.1.2.1.5.7.3": 11, "33049.15.1.2.1.3.7.3": 22, "33049.15.1.2.1.4.7.3": 1000}
        | {"33049.15.1.4.1.8.7.3": 30, "33049.15.1.4.1.9.7.3": 3},
        None,
    ),
    "Junos": ({"2636.3.15.11.1.3.7.3": 11, "2636.3.15.11.1.4.7.3": 22, "2636.3.15.4.1.53.7.3": 33}, None),
}


@pytest.mark.parametrize(("rows", "marks"), VENDORS.values(), ids=VENDORS)
async def test_vendor_tables_are_chosen_by_what_the_agent_has(switch, rows, marks):
    ieee = {oid(f"1.3.111.2.802.1.1.21.1.1.1.{column}.7"): (COUNTER32, 1000) for column in (2, 3)}
    _, value = await read(await switch(plain_switch() | vendor(rows) | ieee))
    wanted = (signals.TRANSMIT_PAUSES, signals.RECEIVE_PAUSES, signals.QUEUE_DROPS, signals.ECN_MARKED)
    for lane in ("", "3"):
        assert [value("p0", signal, lane) for signal in wanted] == [11, 22, 33, marks]


@pytest.mark.parametrize(("rows", "marks"), VENDORS.values(), ids=VENDORS)
async def test_packets_are_read_right_after_the_marks_and_only_where_marks_are_counted(switch, rows, marks):
    packets = {oid(f"1.3.6.1.2.1.31.1.1.1.11.{index}"): (COUNTER64, 2**40 + index) for index in (7, 8)}
    source = await switch(plain_switch(2) | vendor(rows) | packets)
    _, value = await read(source)
    assert [value(port, signals.TRANSMIT_PACKETS) for port in ("p0", "p1")] == [marks and 2**40 + 7, None]
    order = [key.signal for key in (await source.sweep()).keys]
    before = [order[at - 1] for at, signal in enumerate(order) if signal is signals.TRANSMIT_PACKETS]
    assert before == ([signals.ECN_MARKED] if marks else [])


@pytest.mark.parametrize(("state", "up"), [(0, None), (1, 1), (2, 0), (4, None), (7, 0), (8, None)])
async def test_a_state_that_is_not_known_to_mean_up_or_down_is_unknown(switch, state, up):
    _, value = await read(await switch(plain_switch(2) | {oid("1.3.6.1.2.1.2.2.1.8.7"): (INTEGER, state)}))
    assert value("p0", signals.UP) == up


@pytest.mark.parametrize(
    ("system", "ticks", "expected"),
    [(b"SONiC Software Version: SONiC.202411", 0, None), (b"Enterprise SONiC", 500, 500), (b"Linux", 0, 0)],
)
async def test_a_time_of_last_change_that_sonic_never_sets_is_unknown(switch, system, ticks, expected):
    more = {oid("1.3.6.1.2.1.1.1.0"): (STRING, system), oid("1.3.6.1.2.1.2.2.1.9.7"): (TICKS, ticks)}
    inventory, value = await read(await switch(plain_switch() | more))
    assert value("p0", signals.LAST_CHANGE) == expected
    assert any("a flap between polls is missed" in gap for gap in inventory.gaps) == (expected is None)


async def test_too_big_splits_the_request(switch):
    _, value = await read(await switch(plain_switch(30), max_size=150))
    assert [value(f"p{n}", signals.TRANSMIT_BYTES) for n in range(30)] == [2**63 + n for n in range(30)]


PFC = oid("1.3.6.1.4.1.30065.3.11.1.1.1.3")


class Repeating(Agent):
    def following(self, name, step):
        return ((*PFC, 7, 3), (COUNTER64, 5)) if name[: len(PFC)] == PFC else super().following(name, step)


class Endless(Agent):
    def following(self, name, step):
        if name[: len(PFC)] == PFC:
            return (*PFC, 9, name[-1] + step + 1), (COUNTER64, 5)
        return super().following(name, step)


class HangsOnOneTable(Agent):
    def following(self, name, step):
        if name[: len(PFC)] == PFC:
            raise ValueError
        return super().following(name, step)


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        (Repeating, "repeats itself"),
        (Endless, f"goes on past {discovery.MAX_ROWS_PER_INTERFACE} rows"),
        (HangsOnOneTable, "Arista PFC: no SNMP reply"),
    ],
)
async def test_broken_walk_costs_only_its_table(switch, kind, reason):
    inventory, value = await read(await switch(plain_switch() | vendor(VENDORS["Junos"][0]), kind, timeout="2s"))
    assert reason in inventory.gaps[0]
    assert (value("p0", signals.UP), value("p0", signals.QUEUE_DROPS)) == (1, 33)


async def test_value_of_the_wrong_type_is_unknown(switch):
    mib = plain_switch(2)
    source = await switch(mib)
    await source.discover()
    mib[oid("1.3.6.1.2.1.31.1.1.1.10.7")] = (STRING, b"n/a")
    reading = CounterTracker(10).add(await source.sweep())
    assert [reading.value(switch_port("sw", p), signals.TRANSMIT_BYTES) for p in ("p0", "p1")] == [None, 2**63 + 1]


async def test_restarted_agent_is_discovered_again_but_a_wrapped_uptime_is_no_restart(switch):
    mib = plain_switch() | {UPTIME: (TICKS, 2**32 - 5)}
    source = await switch(mib)
    await source.discover()
    boot = (await source.sweep()).boot
    mib[UPTIME] = (TICKS, 900)
    assert (await source.sweep()).boot == boot
    mib[UPTIME] = (TICKS, 100)
    with pytest.raises(DeviceChanged):
        await source.sweep()
    await source.discover()
    assert (await source.sweep()).boot != boot


async def test_a_sweep_does_not_undo_a_poll_of_the_links_that_overtook_it(switch):
    mib, asked = plain_switch(30), asyncio.Event()

    class Telling(Agent):
        def answer(self, data):
            asked.set()
            return super().answer(data)

    source = await switch(mib, Telling)
    await read(source)
    asked.clear()
    sweep = asyncio.create_task(source.sweep())
    await asked.wait()
    mib[oid("1.3.6.1.2.1.2.2.1.8.7")] = INTEGER, 2
    checked = await source.links()
    assert not sweep.done()
    history = CounterTracker(10)
    assert [history.add(seen).value(switch_port("sw", "p0"), signals.UP) for seen in (checked, await sweep)] == [0, 0]


@pytest.mark.parametrize(
    "damage", [lambda reply: reply[:-9], lambda reply: reply[:25] + b"\xff" * 40, lambda reply: b"\x30\x80" + reply]
)
async def test_garbled_reply_is_a_failed_poll_and_logs_no_community(switch, caplog, damage):
    class Garbling(Agent):
        def answer(self, data):
            return damage(super().answer(data))

    caplog.set_level(logging.DEBUG)
    with pytest.raises(SourceError) as raised:
        await (await switch(plain_switch(), Garbling, timeout="300ms")).discover()
    assert COMMUNITY not in caplog.text + str(raised.value)
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]


@pytest.mark.parametrize("cause", ["a link changed", "a value is gone", "an hour has passed"])
async def test_counter_tables_are_walked_again_only_for_a_cause(switch, monkeypatch, cause):
    mib = plain_switch(2) | {(*PFC, 8, 3): (COUNTER64, 1)}
    source = await switch(mib)
    await read(source)
    mib[*PFC, 7, 3] = COUNTER64, 5
    assert (await read(source))[1]("p0", signals.TRANSMIT_PAUSES) is None
    if cause == "a link changed":
        mib[oid("1.3.6.1.2.1.2.2.1.8.8")] = INTEGER, 2
    elif cause == "a value is gone":
        del mib[*PFC, 8, 3]
        await source.sweep()
    else:
        monkeypatch.setattr(discovery, "TABLES_SECONDS", 0)
    assert (await read(source))[1]("p0", signals.TRANSMIT_PAUSES) == 5
