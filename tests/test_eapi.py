"""The eAPI source, on captures of EOS and on made-up replies."""

import re

import pytest

from raild.counters.history import CounterTracker
from raild.engine.engine import Engine
from raild.formats.switches import eos_replies
from raild.formats.switches.eos_replies import Codewords
from raild.model import signals
from raild.model.errors import SourceError
from raild.model.events import Configured, Discovered, Polled
from raild.model.inventory import CablingRow, Declarations, Neighbor
from raild.model.observation import switch_port
from raild.sources.eapi.client import Command
from tests import switch_apis
from tests.corpus import shared
from tests.switch_apis import INTERVAL, sample, values

bench = switch_apis.bench

PFC, ECN = "show priority-flow-control counters", "show qos interfaces ecn counters queue"
QUEUES, PHY = "show interfaces counters queue detail", "show interfaces phy detail"
BGP, IP_BGP = "show bgp summary vrf all", "show ip bgp summary vrf all"


def port(address="", **more):
    ip, _, length = (address or "0.0.0.0/0").partition("/")
    addresses = [{"primaryIp": {"address": ip, "maskLen": int(length)}}]
    return {"hardware": "ethernet", "lineProtocolStatus": "up", "interfaceAddress": addresses} | more


def listing(*names, **ports):
    return {"show interfaces": {"interfaces": {name: port() for name in names} | ports}}


def veos(switch):
    commands = ("show version", "show interfaces", "show lldp neighbors detail", "show vrf")
    return {command: sample(f"eapi/veos-fabric/{switch}/{command.replace(' ', '_')}") for command in commands}


# Its chassis, and Ethernet1's neighbour and bytes in and out.
VEOS = {
    "leaf01": ("44:38:39:e3:19:2e", Neighbor("44:38:39:ba:d2:34", "spine01", "Ethernet1"), 41171213, 38524924),
    "leaf02": ("44:38:39:99:c7:9e", Neighbor("44:38:39:ba:d2:34", "spine01", "Ethernet2"), 41133662, 38534721),
    "spine01": ("44:38:39:ba:d2:34", Neighbor("44:38:39:e3:19:2e", "leaf01", "Ethernet1"), 38524924, 41171213),
}


@pytest.mark.parametrize("name", VEOS)
async def test_veos_switch(bench, name):
    source = await bench.eos(veos(name))
    inventory, seen = await source.discover(), await source.sweep()
    ports = {port.name: port for port in inventory.ports}
    received, sent = (values(seen, s)["Ethernet1"] for s in (signals.RECEIVE_BYTES, signals.TRANSMIT_BYTES))
    assert (inventory.chassis_id, *ports["Ethernet1"].neighbors, received, sent) == VEOS[name]
    assert (inventory.description, inventory.gaps) == ("vEOS 4.23.5M", ())
    assert {n: p.management for n, p in ports.items()} == {f"Ethernet{n}": False for n in range(1, 7)} | {
        "Management1": True
    }
    assert values(seen, signals.UP) == values(seen, signals.ENABLED) == dict.fromkeys(ports, 1)
    assert values(seen, signals.RECEIVE_ERRORS) == values(seen, signals.TRANSMIT_DISCARDS) == dict.fromkeys(ports, 0)
    # Virtual ports give a bandwidth of 0, which is unknown.
    assert values(seen, signals.SPEED) == {"Management1": 125_000_000}


# The switch and the port number at the far end, by port number.
CABLES = {
    "leaf01": {1: ("spine01", 1), 2: ("spine02", 1), 5: ("leaf02", 5), 6: ("leaf02", 6)},
    "leaf02": {1: ("spine01", 2), 2: ("spine02", 2), 5: ("leaf01", 5), 6: ("leaf01", 6)},
    "spine01": {n: (far, 1) for n, far in enumerate(("leaf01", "leaf02", "leaf03", "leaf04", "exit01", "exit02"), 1)},
}


@pytest.mark.parametrize("name", VEOS)
def test_every_veos_port_has_its_neighbour_and_the_bytes_that_another_command_shows(name):
    found = eos_replies.neighbors(veos(name)["show lldp neighbors detail"])
    assert {port: (one.system_name, one.port_id) for port, every in found.items() for one in every} == {
        f"Ethernet{n}": (far, f"Ethernet{m}") for n, (far, m) in CABLES[name].items()
    }
    cells = eos_replies.links(veos(name)["show interfaces"])
    later = sample(f"eapi/veos-fabric/{name}/show_interfaces_counters")["interfaces"]
    for port in (f"Ethernet{n}" for n in range(1, 7)):
        assert 0 <= later[port]["outUcastPkts"] - cells[port, signals.TRANSMIT_PACKETS, "", ""] <= 1
        for key, signal in (("inOctets", signals.RECEIVE_BYTES), ("outOctets", signals.TRANSMIT_BYTES)):
            # At most one frame passed between the two captures.
            assert 0 <= later[port][key] - cells[port, signal, "", ""] <= 128


async def test_peer_links_of_the_veos_mlag_pair_are_not_uplinks(bench):
    sources, engine = [await bench.eos(veos(name), name=name) for name in VEOS], Engine()
    # Its servers ran no LLDP.
    cabling = tuple(
        CablingRow(f"server{n}", "mlx5_bond_0", 0, leaf, f"Ethernet{n}", wire)
        for n in (3, 4)
        for wire, leaf in (("eth1", "leaf01"), ("eth2", "leaf02"))
    )
    engine.apply(
        Configured(Declarations(tuple(VEOS), cabling=cabling), tuple(source.target for source in sources), INTERVAL)
    )
    for source in sources:
        engine.apply(Discovered(await source.discover()))
        engine.apply(Polled(await source.sweep()))
    fabric = engine.evaluate(bench.now(), 0).snapshot.fabric
    for leaf, partner in (("leaf01", "leaf02"), ("leaf02", "leaf01")):
        uplinks = [(link.lower.name, link.switch) for link in fabric.switches[leaf].uplinks]
        assert uplinks == [("Ethernet1", "spine01"), ("Ethernet2", "spine02")]
        assert (fabric.switches[leaf].tier, fabric.switches[leaf].partner) == ("leaf", partner)
    peer_links = {(link.lower.label, link.upper.label) for link in fabric.other_links if link.switch == "leaf02"}
    assert peer_links == {(f"leaf01:Ethernet{n}", f"leaf02:Ethernet{n}") for n in (5, 6)}


async def test_veos_sessions_between_loopbacks_belong_to_no_port(bench):
    text = sample("eapi/veos-fabric/spine01/show_ip_bgp_neighbors_vrf_all.textformat")
    peers = {peer: {"peerState": "Established"} for peer in re.findall(r"BGP neighbor is ([\d.]+)", str(text))}
    source = await bench.eos(veos("spine01") | {BGP: {"vrfs": {"default": {"peers": peers}}}})
    assert (len(peers), values(await source.sweep(), signals.BGP_UP)) == (6, {})


@pytest.mark.parametrize(("file", "more"), [("show_interfaces", {"Ethernet5": 16386}), ("show_interfaces_facts", {})])
async def test_eos_4_15(bench, file, more):
    replies = {f"show {name}": sample(f"eapi/napalm/show_{name}") for name in ("version", "hostname")}
    source = await bench.eos(replies | {"show interfaces": sample(f"eapi/napalm/{file}")})
    inventory, seen = await source.discover(), await source.sweep()
    assert (inventory.system_name, inventory.chassis_id) == ("localhost", "08:00:27:b3:fc:e1")
    assert "`show lldp neighbors detail` failed" in inventory.gaps[0]
    received = {"Management1": 61019875, "Ethernet1": 16386, "Ethernet2": 180591, "Ethernet3": 0, "Ethernet4": 0}
    assert values(seen, signals.RECEIVE_BYTES) == received | more
    assert [values(seen, signals.LINK_DOWNS)[name] for name in ("Management1", "Ethernet2")] == [1, 0]


async def test_switch_with_only_a_loopback_is_an_error(bench):
    source = await bench.eos({"show interfaces": sample("eapi/napalm/show_interfaces_no_mac")})
    with pytest.raises(SourceError, match="lists no Ethernet port"):
        await source.discover()
    with pytest.raises(SourceError, match="the state of no port"):
        await source.sweep()


def test_recorded_neighbours():
    found = eos_replies.neighbors(sample("eapi/napalm/show_lldp_neighbors_detail"))
    assert (len(found), sum(map(len, found.values()))) == (65, 41)
    assert found["Ethernet8"] == (Neighbor("2c:60:0c:ad:30:de", "78m3", "00:0f:53:2e:ce:d1", "eth3"),)
    assert found["Ethernet47"] == (Neighbor("5c:45:27:b4:90:00", "ms01.bru01", "597", "To switch"),)
    odd = eos_replies.neighbors(sample("eapi/napalm/show_lldp_neighbors_detail_903"))
    assert odd == {"Ethernet22": (Neighbor("00c.297b.d2a8", "linux", "00:0c:29:7b:d2:a8", "eth0"),)}


# The command, the signal, and for captures a and b how many values there are and those that are not zero.
COUNTS = {
    "pauses received": (PFC, signals.RECEIVE_PAUSES, (4, {}), (4, {"Ethernet3/1/1": 1, "Ethernet3/3/1": 2})),
    "pauses sent": (PFC, signals.TRANSMIT_PAUSES, (4, {}), (4, {"Ethernet3/2/1": 2, "Ethernet3/4/1": 1})),
    "marks": (ECN, signals.ECN_MARKED, (12, {}), (10, {("Ethernet10/20/1", "1"): 2, ("Ethernet10/3/1", "2"): 2})),
    "drops": (QUEUES, signals.QUEUE_DROPS, (4, {}), (4, {("Ethernet1", "0"): 2, ("Ethernet2", "1"): 2})),
}


@pytest.mark.parametrize(("command", "signal", "a", "b"), COUNTS.values(), ids=COUNTS)
async def test_recorded_counters(bench, command, signal, a, b):
    for which, expected in (("a", a), ("b", b)):
        reply = sample(f"eapi/anta/{command.replace(' ', '_')}.{which}")
        source = await bench.eos(listing(*re.findall(r"Ethernet[\d/]+", str(reply))) | {command: reply})
        found = values(await source.sweep(), signal)
        assert (len(found), {name: value for name, value in found.items() if value}) == expected


def test_recorded_fec_is_that_of_the_phy_that_faces_the_cable():
    a, b = (
        {(port, signal): words for port, signal, words in eos_replies.codewords(sample(f"eapi/anta/{name}"))}
        for name in ("show_interfaces_phy_detail.a", "show_interfaces_phy_detail.b")
    )
    both = (signals.FEC_CORRECTED_BLOCKS, signals.FEC_FAILED)
    assert b == {(port, signal): (0, 0) for port in ("Ethernet1/1", "Ethernet1/2") for signal in both}
    assert a == b | {("Ethernet1/2", signals.FEC_CORRECTED_BLOCKS): (3, 303)}


CODEWORDS = {
    "no change": ((3, 303), (3, 303), 0),
    "of the last poll": ((7, 303), (3, 304), 3),
    "polls in between": ((7, 303), (2, 310), 7),
    "of the last poll, and larger": ((3, 303), (90, 304), 90),
    "perhaps a running sum": ((409686, 2), (409690, 3), 4),
    "cleared": ((409686, 2), (0, 0), 0),
}


@pytest.mark.parametrize(("before", "now", "least"), CODEWORDS.values(), ids=CODEWORDS)
def test_codewords_are_never_overstated(before, now, least):
    assert Codewords(*now).since(Codewords(*before)) == least


async def test_fec_is_read_seldom_and_keeps_its_series_and_its_rate(bench):
    words = {"value": 0, "changes": 0}
    phy = {"interfacePhyStatuses": {"Ethernet1": {"phyStatuses": [{"fec": {"uncorrectedCodewords": words}}]}}}
    source, history, end = (
        await bench.eos(listing("Ethernet1") | {PHY: phy}),
        CounterTracker(INTERVAL),
        ("leaf01", "Ethernet1"),
    )
    totals, rates = [], []
    for _ in range(9):
        words.update(value=words["value"] + 50, changes=words["changes"] + 1)
        reading = history.add(await bench.later(source))
        totals.append(reading.value(switch_port(*end), signals.FEC_FAILED))
        rates.append(reading.rate(switch_port(*end), signals.FEC_FAILED))
    assert (bench.asked.count(PHY), totals) == (3, [0] * 3 + [150] * 3 + [300] * 3)
    assert rates == [None] * 3 + [pytest.approx(5, rel=0.1)] * 6


ROUTED = {
    "Ethernet1": "10.0.0.0/31",
    "Ethernet2": "10.0.0.2/31",
    "Ethernet3": "10.1.255.1/31",
    "Ethernet4": "10.1.0.0/30",
}
SUMMARIES = {
    "napalm/show_ip_bgp_summary_vrf_all": (IP_BGP, {"Ethernet1": 1, "Ethernet2": 0}),
    "napalm/show_ip_bgp_summary_vrf_all_nobgp": (IP_BGP, {}),
    "anta/show_bgp_summary_vrf_all.a": (BGP, {"Ethernet4": 0}),
    "anta/show_bgp_summary_vrf_all.b": (BGP, {"Ethernet3": 1, "Ethernet4": 1}),
}


@pytest.mark.parametrize("file", SUMMARIES)
async def test_recorded_sessions(bench, file):
    command, expected = SUMMARIES[file]
    replies = listing(**{name: port(address) for name, address in ROUTED.items()})
    source = await bench.eos(replies | {command: sample(f"eapi/{file}"), "show vrf": sample("eapi/napalm/show_vrf")})
    await source.discover()
    seen = await source.sweep()
    assert (values(seen, signals.BGP_UP), [gap for gap in seen.gaps if "bgp" in gap]) == (expected, [])


WIRING = {
    "Ethernet1/1": port(),
    "Ethernet2": port(),
    "Ethernet2.10": port("10.0.2.0/31", hardware="subinterface"),
    "Ethernet2.20": port("10.0.2.2/31", hardware="subinterface"),
    "Ethernet3": port("10.9.9.0/31"),
    "Ethernet4": port("10.9.9.0/31", interfaceAddressIp6={"globalUnicastIp6s": [{"subnet": "2001:db8:4::/127"}]}),
    "Ethernet5": port(),
    "Port-Channel5": port(
        "10.0.5.0/31", hardware="portChannel", memberInterfaces={"Ethernet5": {}, "PeerEthernet5": {}}
    ),
    "Vlan10": port("10.0.10.1/24", hardware="vlan"),
}
PEERS = {
    "unnumbered": ({"fe80::1%Et1/1": "Active"}, {"Ethernet1/1": 0}),
    "unnumbered on a subinterface": ({"fe80::1%Et2.10": "Established"}, {"Ethernet2": 1}),
    "one subinterface of two": ({"10.0.2.1": "Established", "10.0.2.3": "Idle"}, {"Ethernet2": 1}),
    "both subinterfaces": ({"10.0.2.1": "Connect", "10.0.2.3": "Idle(Admin)"}, {"Ethernet2": 0}),
    "a subnet that another VRF has too": ({"10.9.9.1": "Idle"}, {"Ethernet4": 0}),
    "IPv6": ({"2001:db8:4::1": "OpenSent"}, {"Ethernet4": 0}),
    "a bundle": ({"10.0.5.1": "Idle"}, {"Ethernet5": 0}),
    "a bundle, unnumbered": ({"fe80::1%Po5": "Established"}, {"Ethernet5": 1}),
    "a VLAN, a loopback and nonsense": ({"10.0.10.2": "Idle", "192.0.2.1": "Idle", "%": "Idle"}, {}),
    "an unknown state": ({"10.0.2.1": "Pondering"}, {}),
}


@pytest.mark.parametrize(("peers", "expected"), PEERS.values(), ids=PEERS)
async def test_port_of_a_session(bench, peers, expected):
    summary = {"vrfs": {"default": {"peers": {peer: {"peerState": state} for peer, state in peers.items()}}}}
    vrfs = {"vrfs": {"default": {"interfaces": ["Ethernet4"]}, "red": {"interfaces": ["Ethernet3"]}}}
    source = await bench.eos(listing(**WIRING) | {BGP: summary, "show vrf": vrfs})
    await source.discover()
    assert values(await source.sweep(), signals.BGP_UP) == expected


async def test_command_that_is_lacking_costs_itself_alone_and_is_retried_rarely(bench):
    replies = listing("Ethernet1") | {ECN: {"intfQueueCounters": {"Ethernet1": {"queueCounters": {"3": "7"}}}}}
    source = await bench.eos(replies | {BGP: {"errors": ["BGP inactive"]}})
    for _ in range(3):
        seen = await bench.later(source)
        assert values(seen, signals.ECN_MARKED) == {("Ethernet1", "3"): 7}
    assert f"`{PFC}` failed: Unavailable command (not supported on this hardware platform)" in seen.gaps
    assert [bench.asked.count(command) for command in (PFC, BGP, IP_BGP)] == [1, 3, 0]
    assert not any("bgp" in gap for gap in seen.gaps)
    await bench.later(source, 60)
    assert bench.asked.count(PFC) == 2


async def test_command_that_has_worked_is_asked_for_again_at_once(bench):
    pauses = {"interfaceCounters": {"Ethernet1": {"rxFrames": 4}}}
    source = await bench.eos(replies := listing("Ethernet1"))
    for reply, expected in ((pauses, {"Ethernet1": 4}), (None, {}), (pauses, {"Ethernet1": 4})):
        replies[PFC] = reply
        assert values(await bench.later(source), signals.RECEIVE_PAUSES) == expected


async def test_login_that_may_not_list_interfaces_works_as_soon_as_it_may(bench):
    source = await bench.eos(replies := {})
    with pytest.raises(SourceError, match=r"`show interfaces` failed: .*check the role"):
        await source.discover()
    replies |= listing("Ethernet1")
    assert [port.name for port in (await source.discover()).ports] == ["Ethernet1"]


async def test_login_that_may_not_read_routes_works_as_soon_as_it_may(bench):
    source = await bench.eos(replies := {}, protocol="routes")
    with pytest.raises(SourceError, match=r"`show vrf` failed: .*role"):
        await source.sweep()
    replies |= veos("spine01") | {"show ip route vrf all": sample("eapi/veos-fabric/spine01/show_ip_route_vrf_all")}
    assert (await source.sweep()).tables.vrfs["default"].routes["10.0.0.11"] == {"Ethernet1"}


@pytest.mark.parametrize("text", ["clear counters", "show version | tee flash:x", "show version\nshow clock"])
async def test_only_show_commands_are_sent(bench, text):
    with pytest.raises(SourceError, match="only show commands"):
        await (await bench.eos({}))._client.run([Command("show version"), Command(text)])
    assert bench.asked == []


@pytest.mark.parametrize("first", [1, 2, 3])
async def test_falls_between_two_polls_are_counted_and_a_restart_is_seen(bench, first):
    counts, version, history = {}, {"uptime": 5000.5}, CounterTracker(INTERVAL)
    one = port(interfaceCounters=counts)
    source, falls = await bench.eos(listing(Ethernet1=one) | {"show version": version}), []
    for state, changes in (("up", 0), ("down", 1), ("up", 2), ("up", 6)):
        one["lineProtocolStatus"], counts["linkStatusChanges"] = state, first + changes
        reading = history.add(seen := await bench.later(source))
        falls.append(len(reading.falls.get(switch_port("leaf01", "Ethernet1"), ())))
    assert (falls, seen.boot) == ([0, 1, 1, 3], "")
    version["uptime"] = 3.0
    assert (await bench.later(source)).boot == "1"


def damaged(tree):
    """Copies, each with one part of another type."""
    yield from (None, [[]], "x", -1, float("nan"), {"": 1})
    if isinstance(tree, dict):
        yield from (tree | {key: bad} for key in tree for bad in damaged(tree[key]))
    elif isinstance(tree, list):
        yield from ([*tree[:i], bad, *tree[i + 1 :]] for i, item in enumerate(tree) for bad in damaged(item))


def test_one_bad_part_of_a_reply_loses_no_other_port():
    every = veos("leaf01")["show interfaces"]["interfaces"]
    for bad in damaged(every["Ethernet1"]):
        reply = {"interfaces": {"Ethernet1": bad, "Ethernet2": every["Ethernet2"]}}
        assert eos_replies.links(reply)["Ethernet2", signals.RECEIVE_BYTES, "", ""] == 41068112
        assert list(eos_replies.routable(reply, bad))[-1].ports == ("Ethernet2",)
    parsers = (eos_replies.pauses, eos_replies.marks, eos_replies.queue_drops, eos_replies.codewords)
    for file in shared("corpus/switch/eapi/anta").glob("*.b.json"):
        for bad in damaged(sample(f"eapi/anta/{file.stem}")):
            for parse in (*parsers, eos_replies.sessions):
                list(parse(bad))
