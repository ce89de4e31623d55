"""The NVUE source, on captures of Cumulus Linux 5.18 and on replies made up after the manuals of earlier releases."""

import asyncio

from aiohttp import web

from raild.counters.history import CounterTracker
from raild.formats.switches import nvue_replies
from raild.model import signals
from raild.model.inventory import Neighbor
from raild.model.observation import switch_port
from tests import switch_apis
from tests.switch_apis import sample, values
from tests.test_eapi import damaged

bench = switch_apis.bench

NEIGHBORS = "/vrf/{}/router/bgp/neighbor"


def port(state="up", **more):
    return {"type": "swp", "link": {"oper-status": state, "speed": "400G", "fec": "rs"}} | more


async def not_found():
    return web.json_response(sample("nvue/not_found_404"), status=404)


async def test_cumulus_5_18(bench):
    listing, counters = sample("nvue/interface_list_excerpt"), sample("nvue/interface_swp63s0_counters")
    replies = {"/interface": listing, "/interface/swp29/counters": counters}
    replies |= dict.fromkeys(("/system", "/interface/swp28/counters"), not_found)
    source = await bench.cumulus(replies)
    inventory, seen = await source.discover(), await source.sweep()
    assert [(port.name, port.aliases, port.neighbors) for port in inventory.ports] == [
        ("swp28", ("0a:1b:2c:00:00:1f",), ()),
        ("swp29", ("0a:1b:2c:00:00:20",), (Neighbor("00:00:00:00:00:00", "server-01", "enp2s1"),)),
        ("swp3s0", ("0a:1b:2c:00:00:2b",), ()),
    ]
    assert (inventory.system_name, inventory.description) == ("", "")
    lanes = {("swp29", str(lane)): 0 for lane in range(8)}
    assert {signal: found for signal in signals.CATALOGUE if (found := values(seen, signal))} == {
        signals.UP: {"swp28": 0, "swp29": 1, "swp3s0": 0},
        signals.ENABLED: {"swp28": 0, "swp29": 1, "swp3s0": 0},
        signals.LINK_DOWNS: {"swp28": 1, "swp29": 11, "swp3s0": 1},
        signals.SPEED: {"swp29": 50 * 10**9},
        signals.RECEIVE_BYTES: {"swp29": 928548},
        signals.TRANSMIT_BYTES: {"swp29": 927558},
        signals.TRANSMIT_PACKETS: {"swp29": 9299},
        signals.RECEIVE_DISCARDS: {"swp29": 14},
        **{s: {"swp29": 0} for s in (signals.TRANSMIT_DISCARDS, signals.RECEIVE_ERRORS, signals.TRANSMIT_ERRORS)},
        **dict.fromkeys((signals.RECEIVE_PAUSES, signals.TRANSMIT_PAUSES, signals.ECN_MARKED), lanes),
        **dict.fromkeys((signals.RECEIVE_PAUSE_TIME, signals.TRANSMIT_PAUSE_TIME, signals.QUEUE_DROPS), lanes),
    }
    assert seen.gaps == (
        "counters: NVUE has no /interface/PORT/counters for 2 ports",
        "FEC: NVUE has no /interface/PORT/link/phy/health for 1 port",
    )


def test_each_lane_counter_goes_to_its_signal_and_a_bad_one_is_lost_alone():
    reply = sample("nvue/interface_swp63s0_counters")
    reply["qos"]["pfc-stats"]["3"] |= {"rx-pause-frames": 1, "tx-pause-frames": "2", "rx-pause-duration": 9}
    reply["qos"]["pfc-stats"]["3"]["tx-pause-duration"] = 8
    reply["qos"]["egress-queue-stats"]["3"] |= {"ecn-marked-frames": 3, "wred-discards": 4, "tx-uc-buffer-discards": 5}
    reply |= {"in-bytes": "n/a", "out-bytes": 2**64 - 1, "in-drops": True}
    assert [(cell[1], value) for cell, value in nvue_replies.port_counters("swp1", reply).items() if value != 0] == [
        (signals.RECEIVE_BYTES, None),
        (signals.TRANSMIT_BYTES, 2**64 - 1),
        (signals.RECEIVE_DISCARDS, None),
        (signals.TRANSMIT_PACKETS, 9299),
        (signals.RECEIVE_PAUSES, 1),
        (signals.TRANSMIT_PAUSES, 2),
        (signals.RECEIVE_PAUSE_TIME, 9),
        (signals.TRANSMIT_PAUSE_TIME, 8),
        (signals.ECN_MARKED, 3),
        (signals.QUEUE_DROPS, 5),
        (signals.QUEUE_DROPS, 4),
    ]


def test_a_pause_time_that_stays_at_zero_after_pause_frames_is_unknown():
    reply = sample("nvue/interface_swp63s0_counters")
    reply["qos"]["pfc-stats"]["3"]["rx-pause-frames"] = 700
    cells = nvue_replies.port_counters("swp1", reply)
    assert {value for cell, value in cells.items() if cell[1] is signals.RECEIVE_PAUSE_TIME} == {None}
    assert {value for cell, value in cells.items() if cell[1] is signals.TRANSMIT_PAUSE_TIME} == {0}


def test_one_bad_part_of_the_listing_loses_no_other_port():
    for bad in damaged(sample("nvue/interface_list_excerpt")["swp29"]):
        listing = {"swp29": bad, "swp30": port()}
        assert nvue_replies.links(listing)["swp30", signals.UP, "", ""] == 1
        assert nvue_replies.inventory("leaf01", bad, listing).ports[-1].name == "swp30"
        assert list(nvue_replies.routable(listing))[-1].ports == ("swp30",)


async def test_earlier_release_with_bytes_in_the_listing(bench):
    link = {"state": {"up": {}}, "speed": "2.5G", "stats": {"in-bytes": 70, "carrier-transitions": 6}}
    phy = {"phy-raw-errors-lane0": 30, "phy-raw-errors-lane1": "12", "symbol-errors": 2, "effective-errors": 9}
    source = await bench.cumulus(
        {
            "/system": {"hostname": "leaf01", "uptime": "2:03:04"},
            "/interface": {"eth0": {"type": "eth", "link": link}, "swp1": port(link=link), "lo": {"type": "loopback"}},
            "/interface/swp1/counters": {"in-bytes": 71, "qos": {"pfc-stats": {"3": {"rx-pause-frames": 5}}}},
            "/interface/swp1/link/phy-detail": phy,
            NEIGHBORS.format("default") + "?view=detail": 400,
            NEIGHBORS.format("default"): {"swp1": {"state": "established"}},
        }
    )
    assert [(port.name, port.management) for port in (await source.discover()).ports] == [("eth0", 1), ("swp1", 0)]
    for _ in range(4):
        seen = await bench.later(source)
        for signal, value in ((signals.RECEIVE_BYTES, 70), (signals.LINK_DOWNS, 2), (signals.SPEED, 312_500_000)):
            assert values(seen, signal) == {"eth0": value, "swp1": value}
        for signal, value in ((signals.FEC_CORRECTED, 42), (signals.SYMBOL_ERRORS, 2), (signals.BGP_UP, 1)):
            assert values(seen, signal) == {"swp1": value}
        assert (values(seen, signals.RECEIVE_PAUSES), seen.gaps) == ({("swp1", "3"): 5}, ())
    asked = [
        bench.asked.count(f"/interface/swp1/{path}") for path in ("counters", "link/phy-detail", "link/phy/health")
    ]
    assert asked == [4, 2, 1]


async def test_sessions_in_several_vrfs(bench):
    subnet = {"address": {"10.0.0.0/31": {}, "fe80::1/64": {}}}
    listing = {f"swp{n}": port() for n in range(1, 7)} | {
        "swp2": port(ipv4=subnet),
        "swp3.10": {"type": "sub", "ip": subnet, "parent": "red"},
        "bond1": {"type": "bond", "bond": {"member": {"swp4": {}, "swp5": {}}}, "vrf": "red"},
        "red": {"type": "vrf"},
        "eth0": {"type": "eth", "vrf": "mgmt"},
    }
    states = {
        "default": {"swp1": "idle", "10.0.0.1": "established", "10.255.0.1": "active", "fe80::2": "idle"},
        "red": {"10.0.0.1": "connect", "bond1": "established"},
    }
    replies = {
        NEIGHBORS.format(vrf) + "?view=detail": {peer: {"session-state": state} for peer, state in peers.items()}
        for vrf, peers in states.items()
    }
    seen = await (await bench.cumulus(replies | {"/interface": listing})).sweep()
    assert values(seen, signals.BGP_UP) == {"swp1": 0, "swp2": 1, "swp3": 0, "swp4": 1, "swp5": 1}
    assert not any("mgmt" in path for path in bench.asked)


async def test_what_is_lacking_is_retried_rarely_and_what_fails_is_dropped_in_time(bench):
    replies = {"/interface": {"swp1": port(), "swp2": port()}, "/interface/swp1/counters": {"in-bytes": 5}}
    source = await bench.cumulus(replies)
    await source.sweep()
    replies["/interface/swp1/counters"] = 500
    seen = [await bench.later(source) for _ in range(5)]
    assert [values(one, signals.RECEIVE_BYTES) for one in seen] == [{"swp1": 5}] * 4 + [{}]
    assert any(gap.startswith("counters: https") and "HTTP 500" in gap for gap in seen[0].gaps)
    assert bench.asked.count("/interface/swp2/counters") == 1
    await bench.later(source, 60)
    assert bench.asked.count("/interface/swp2/counters") == 2


async def test_slow_switch_gives_link_state_first_and_its_ports_in_turn(bench):
    """Six answers fit into the second sweep, and the rest hang."""
    names = [f"swp{n}" for n in range(1, 13)]
    listing = {name: port(link={"oper-status": "up", "fec": "none"}) for name in names}
    left, hanging, early = 99, 0, []

    async def counters():
        nonlocal left, hanging
        early.append(len(bench.published))
        if (left := left - 1) < 0:
            hanging += 1
            await asyncio.Event().wait()
        return {"in-bytes": int(1000 * bench.now())}

    replies = {f"/interface/{name}/counters": counters for name in names}
    source, history = await bench.cumulus(replies | {"/interface": listing}, interval=1.0), CounterTracker(1.0)
    history.add(await source.sweep())
    listing["swp12"]["link"]["oper-status"], left, early = "down", 6, []
    bench.skipped += 1
    seen = await source.sweep()
    assert (hanging, set(early), values(bench.published[0], signals.UP)["swp12"]) == (4, {1}, 0)
    assert seen.gaps == ("not read within the interval: counters of 6 of 12 ports; raise interval",)
    # Handing in early loses no series, and what was not read again has no rate, rather than one of zero.
    assert list(values(bench.published[0], signals.RECEIVE_BYTES)) == list(values(seen, signals.RECEIVE_BYTES))
    history.add(bench.published[0])
    reading = history.add(seen)
    rates = [reading.rate(switch_port("leaf01", name), signals.RECEIVE_BYTES) for name in names]
    assert (len(values(seen, signals.RECEIVE_BYTES)), rates.count(None), rates.count(0)) == (12, 6, 0)
    left, bench.asked = 99, []
    await source.sweep()
    turns = [path.split("/")[2] for path in bench.asked if path.endswith("counters")]
    assert {"swp11", "swp12"} <= set(turns[:6])


async def test_new_port_or_risen_link_asks_for_a_discovery_and_a_restart_is_seen(bench):
    listing, system = {"swp1": port("down")}, {"uptime": 900}
    source, wanted = await bench.cumulus({"/interface": listing, "/system": system}), []
    for change in ({}, {"swp1": port()}, {}, {"swp2": port("down")}, {"swp1": port("down")}):
        listing |= change
        assert (await bench.later(source)).boot == ""
        wanted.append(source.wants_discovery)
    assert wanted == [False, True, False, True, False]
    system["uptime"] = 4
    assert (await bench.later(source)).boot == "1"


async def test_links_beside_a_sweep_keep_its_values_and_its_wish_for_a_discovery(bench):
    listing, asked, go_on = {"swp1": port()}, asyncio.Event(), asyncio.Event()

    async def counters():
        asked.set()
        await go_on.wait()
        return {"in-bytes": 9}

    source = await bench.cumulus(replies := {"/interface": listing, "/interface/swp1/counters": {"in-bytes": 5}})
    await source.sweep()
    replies["/interface/swp1/counters"], listing["swp2"] = counters, port("down")
    sweep = asyncio.create_task(bench.later(source))
    await asked.wait()
    listing["swp1"] = port("down")
    quick = await source.links()
    go_on.set()
    seen = await sweep
    assert values(quick, signals.UP) == values(seen, signals.UP) == {"swp1": 0, "swp2": 0}
    assert [values(one, signals.RECEIVE_BYTES) for one in (quick, seen)] == [{"swp1": 5}, {"swp1": 9}]
    assert seen.time == quick.time and seen.received > quick.received and source.wants_discovery


async def test_switch_that_dies_in_a_sweep_is_not_heard_from_when_the_sweep_ends(bench):
    dead = asyncio.Event()

    async def hang():
        dead.set()
        await asyncio.Event().wait()

    source = await bench.cumulus(replies := {"/interface": {"swp1": port()}, "/system": hang}, interval=1.0)
    source.at_once = 1
    sweep = asyncio.create_task(source.sweep())
    await dead.wait()
    replies["/interface"], died = hang, bench.now()
    asking = asyncio.create_task(source.links())
    assert (await sweep).received < died
    asking.cancel()
    await asyncio.wait([asking])
