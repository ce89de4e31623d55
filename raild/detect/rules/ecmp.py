"""ecmp_imbalance: a switch's hash or routing table sends far more than its share down one link of an equal-cost group.

Only links to the same destinations are compared: a leaf's uplinks, and a spine's links toward one leaf or
one pair of leaves. Comparing all of a spine's ports would flag every fabric that has one busy job.
A link whose BGP session is down has no route over it, so it is not in the group.
"""

import math
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from raild.counters.readings import Meter, Readings
from raild.counters.table import Table
from raild.detect.evidence.balance import FAULT_HOLD, NEAR_LINE_RATE, Balance, Harm, Load, Member, harm, measure
from raild.detect.evidence.lost_time import LEAK, LOST, demand_of
from raild.detect.evidence.pressure import OVERLOAD_SIGNS, Pressure
from raild.detect.registry import Class, Spec
from raild.detect.snapshot import Snapshot, of_latest
from raild.detect.verdict import Verdict, fault
from raild.model import signals
from raild.model.fabric import Fabric, Link, Switch, Tier
from raild.model.finding import Action, Finding, Severity, Where, finding_id
from raild.model.kinds import Kind, Need
from raild.model.names import natural
from raild.model.observation import Endpoint, switch_port
from raild.topology.paths import Hop

KIND = Spec(
    alert="One link of an equal-cost group is congested while others have room.",
    remedies={"hash": Action.CHANGE_SETTING, "routing": Action.CHANGE_SETTING, "slow_link": Action.REPLACE_CABLE},
    classes=Class.LOAD | Class.OF_UPLINKS,
    needs=Need.PORT_BYTES | Need.PORT_LLDP | Need.SWITCHES,
    uses=OVERLOAD_SIGNS | Need.PORT_DISCARDS | Need.PORT_PAUSES | Need.TRANSMIT_WAITS,
).declare(Kind.ECMP_IMBALANCE)
"""
A group is a leaf's uplinks (`group="spines"`), or a spine's links toward one leaf or one pair (`group="leaf01+leaf02"`,
unless its bonds are active-backup). Links that are down, or whose BGP session is, are left out. The ratio is the
busiest link's transmit rate over the mean: 10/50/0/40% gives 2, and no traffic gives 1. Where speeds differ, a link's
fair share follows its speed. All of these must hold for {FAULT_HOLD:s}:

- The ratio is at least {UNEVEN_RATIO}.
- The busiest link's load costs [{LOST:.0%} of the time](#lost-time).
- That link is at {NEAR_LINE_RATE:.0%} of line rate, or is stopped {pressure.HELD_UP:.0%} of the time, or has
  {balance._DISTRESS[signals.ECN_MARKED][0]} ECN marks or {balance._DISTRESS[signals.QUEUE_DROPS][0]} drop a second.

It ends after {balance.CLEAR_HOLD:s} without them.
"""

UNEVEN_RATIO = 1.25

_SIGNS = (signals.ECN_MARKED, signals.QUEUE_DROPS, signals.TRANSMIT_DISCARDS)


class Group(NamedTuple):
    switch: Switch
    # This names the far side: "spines", a leaf, or two leaves joined by "+".
    name: str
    leaves: tuple[Switch, ...]
    balance: Balance


class _Way(NamedTuple):
    """This is one link of a group, with its bytes read at the switch's own port."""

    member: Member
    near: Endpoint
    far: Endpoint | None


@of_latest
def groups(snapshot: Snapshot) -> list[Group]:
    readings = snapshot.readings
    idle = {end for end in readings.zero(signals.BGP_UP) if readings.value(end, signals.BGP_UP) == 0}
    sent, speeds = (table.read(readings) for table in _tables(snapshot.fabric))
    rates, times, speeds_of = sent.rates[:, 0].tolist(), sent.time[:, 0].tolist(), speeds.values[:, 0].tolist()
    unusual = {
        *snapshot.fabric.links_with(
            (*idle, *(end for own in readings.fresh.values() for r in own for end in r.links.down))
        )
    }
    found, start = [], 0
    for group, ways in _groups_in(snapshot.fabric):
        own, start = slice(start, start + len(ways)), start + len(ways)
        members = [way.member for way in ways]
        # Most groups have all their links up, and read at the near end. Those are taken from the tables.
        if (
            math.isnan(sum(rates[own]))
            or 0 in speeds_of[own]
            or (unusual and any(m.hop.link in unusual for m in members))
        ):
            balance = _measure(readings, ways, idle)
        else:
            balance = Balance(tuple(map(Load, members, rates[own], speeds_of[own])), (), max(times[own]))
        found.append(Group(*group, balance))
    return found


@lru_cache(maxsize=1)
def _tables(fabric: Fabric) -> tuple[Table, Table]:
    """They have a row for each link of each group: its bytes at the near end, and its speed at the lower."""
    ways = [way for _, own in _groups_in(fabric) for way in own]
    near, lower = [way.near for way in ways], [way.member.hop.link.lower for way in ways]
    return Table(near, [signals.TRANSMIT_BYTES]), Table(lower, [signals.SPEED])


@lru_cache(maxsize=1)
def _groups_in(fabric: Fabric) -> list[tuple[tuple[Switch, str, tuple[Switch, ...]], list[_Way]]]:
    switches, found = fabric.switches, list[tuple[Switch, str, tuple[Switch, ...], Sequence[Link]]]()
    for switch in switches.values():
        if switch.tier is Tier.LEAF and len(switch.uplinks) > 1:
            found.append((switch, "spines", (switch,), switch.uplinks))
        elif switch.tier is Tier.SPINE:
            toward: defaultdict[str, list[Link]] = defaultdict(list)
            for link in switch.downlinks:
                leaf = switches[link.lower.device]
                # Where bonds use one port at a time, the two leaves do not share a load.
                standby = fabric.nic_of(leaf.downlinks[0]).bond_mode == "active-backup"
                toward[leaf.name if standby else min(leaf.name, leaf.partner or leaf.name)].append(link)
            for links in (links for links in toward.values() if len(links) > 1):
                names = sorted({link.lower.device for link in links}, key=natural)
                found.append((switch, "+".join(names), tuple(switches[name] for name in names), links))
    return [((switch, name, leaves), [_way(switch, x) for x in own]) for switch, name, leaves, own in found]


def _way(switch: Switch, link: Link) -> _Way:
    near, far = (link.lower, link.upper) if link.lower.device == switch.name else (link.upper, link.lower)
    assert near
    meter = Meter(near, signals.TRANSMIT_BYTES)
    return _Way(Member(near.name, Hop(link, near == link.lower), meter, ((near, _SIGNS),)), near, far)


def ids_by_sender(snapshot: Snapshot) -> dict[Endpoint | None, str]:
    """Map each port that sends in a group to the id of the group's finding."""
    return {switch_port(g.switch.name, load.member.name): _id(g) for g in groups(snapshot) for load in g.balance.loads}


def _id(group: Group) -> str:
    return finding_id(Kind.ECMP_IMBALANCE, group.switch.name, group.name)


def _measure(readings: Readings, ways: list[_Way], idle: Container[Endpoint | None]) -> Balance:
    members, unrouted = [], []
    for member, near, far in ways:
        if not readings.source(near, signals.TRANSMIT_BYTES):
            member = member._replace(meter=readings.meter(near, far, signals.TRANSMIT_BYTES))
        if (near in idle or far in idle) and readings.link_up(member.hop.link):
            unrouted.append(member._replace(name=f"{near.name} (link up, BGP session down)"))
        else:
            members.append(member)
    balance = measure(readings, members)
    return replace(balance, down=(*balance.down, *unrouted)) if unrouted else balance


def _hurts(snapshot: Snapshot, balance: Balance, felt: Pressure, congested: bool) -> bool:
    """One flow at line rate fills a link too, and loses nothing by it."""
    hop, load = balance.busiest.member.hop, balance.busiest.utilisation or 0
    return (congested or load >= NEAR_LINE_RATE) and demand_of(snapshot).excess(hop, load) >= LOST


def detect(snapshot: Snapshot) -> Iterator[Verdict]:
    for group in groups(snapshot):
        id = _id(group)
        suffering = harm(id, snapshot, group.balance, UNEVEN_RATIO, _hurts)
        if isinstance(suffering, Verdict):
            yield suffering
        else:
            finding = _finding(snapshot, id, group, suffering)
            yield fault(finding, group.balance.as_of, FAULT_HOLD, leak=LEAK, counted=suffering.counted)


def _finding(snapshot: Snapshot, id: str, group: Group, suffering: Harm) -> Finding:
    switch, balance, leaf = group.switch, group.balance, group.leaves[0]
    links = "its uplinks" if switch.tier is Tier.LEAF else f"its links toward {group.name}"
    if balance.busiest in balance.slow:
        action = (
            f"{balance.busiest.member.name} is slower than its group but is not given less. "
            f"Repair its cable or speed setting, or shut it{'' if switch.guid else ', or weight ECMP by bandwidth'}."
        )
    elif switch.guid:
        action = (
            "Check that the subnet manager's routing engine suits a fat tree and has not fallen back to minhop, "
            "and that it has rerouted since the last cable changed. Turn on adaptive routing if the switches have it."
        )
    else:
        action = (
            f"Check that {switch.name} hashes on UDP ports and routes over every link of the group. If so there are "
            "too few flows: raise NCCL_IB_QPS_PER_CONNECTION, or turn on adaptive routing or dynamic load balancing."
        )
    if any(snapshot.readings.link_up(member.hop.link) for member in balance.down):
        action = f"Bring up the BGP sessions that are down: their links carry nothing. {action}"
    return Finding(
        id=id,
        kind=Kind.ECMP_IMBALANCE,
        severity=Severity.WARNING,
        summary=f"{switch.name} spreads traffic unevenly over {links}, and the busiest is congested",
        # The port is left out, since the busiest link changes and that must not look like a new alert.
        where=Where(switch=switch.name, rail=leaf.rail, unit=leaf.unit),
        evidence=(*balance.evidence(UNEVEN_RATIO), suffering.evidence),
        action=action,
        impact=snapshot.placement.impact(snapshot.fabric.nic_of(link) for x in group.leaves for link in x.downlinks),
        signs=suffering.signs,
        reason="slow_link" if balance.busiest in balance.slow else "routing" if switch.guid else "hash",
    )
