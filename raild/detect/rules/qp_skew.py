"""qp_skew: the queue pairs of a dual-port NIC crowd onto one port, which fills while the other has room.

The sender picks the outgoing port and the network picks the incoming one, so the two directions are judged
apart. Bytes on the wires are the measure: a bond reports one member's rate, and hides where its queue pairs are.
"""

from collections.abc import Container, Iterator
from functools import lru_cache
from typing import NamedTuple

from raild.counters.readings import Readings
from raild.detect.evidence import pods
from raild.detect.evidence.balance import CLEAR_HOLD, FAULT_HOLD, NEAR_LINE_RATE, Balance, Harm, Member, harm, measure
from raild.detect.evidence.lost_time import LEAK
from raild.detect.evidence.pressure import OVERLOAD_SIGNS, Pressure
from raild.detect.registry import Class, Fold, Spec
from raild.detect.relations import Case
from raild.detect.snapshot import Snapshot
from raild.detect.verdict import Verdict, fault, healthy
from raild.formats.wording import count
from raild.model import signals
from raild.model.fabric import Fabric, Nic
from raild.model.finding import Action, Finding, Severity, Where, finding_id
from raild.model.grouping import grouped
from raild.model.kinds import Kind, Need
from raild.model.signals import Scope, Signal
from raild.topology.paths import Hop


def _on_one_leaf_of_two(effect: Case, cause: Case) -> bool:
    """The skewed NIC's ports go to two leaves, and the uneven links are those of one of them."""
    leaves = {link.switch for link in cause.links}
    return len(leaves) > 1 and any(device in leaves for device, _ in effect.groups)


_AT_NIC = Need.RDMA_BYTES | Need.WIRE_BYTES | Need.CNP | Need.NIC_PAUSES | Need.QUEUE_PAIRS | Need.NODES
KIND = Spec(
    alert="One port of a dual-port NIC is congested while the other has room.",
    remedies=dict.fromkeys(("bond_hash", "switch_hash", "two_functions", "one_queue_pair"), Action.CHANGE_SETTING)
    | {"slow_link": Action.REPLACE_CABLE},
    classes=Class.LOAD,
    uses=_AT_NIC | OVERLOAD_SIGNS | Need.TRANSMIT_WAITS,
    explains=[Fold(_on_one_leaf_of_two, Kind.ECMP_IMBALANCE)],
).declare(Kind.QP_SKEW)
"""
The ratio is the busier port's rate over the mean of the two, so queue pairs that are split 3:5 give 1.25. It comes from
the wires' bytes and speeds; failing that, from each function's RDMA bytes with those of its virtual functions, or from
the switch ports. Transmit and receive are separate findings. For {FAULT_HOLD:s}, the ratio is at least {UNEVEN_RATIO},
and the busier port does one of these:

- It is at {NEAR_LINE_RATE:.0%} of line rate, or {SURELY_LOST:.0%} of line rate above the mean of the two.
- It marks {pressure.MARKED:.0%} of its packets, or drops {pressure.DROPS_PER_SECOND} a second.
- It is at {BUSY_UTILISATION:.0%} of line rate, with a sign of congestion. One sign is being stopped
  {pressure.HELD_UP:.0%} of the time. On transmit, another is CNPs obeyed. On receive, the others are CNPs sent, marked
  packets received, and marks or drops on the switch port.

A node's last interval counts as well as its mean. An active-backup bond is not judged. It ends after {CLEAR_HOLD:s}.
"""

# Three queue pairs against five is 1.25.
UNEVEN_RATIO = 1.15
# This is high, because congestion anywhere on the path draws CNPs, and most NICs are a little uneven.
BUSY_UTILISATION = 0.6
# No counter shows a sender that waits for its own port. But from here, that alone makes a step 1.25 times as long.
SURELY_LOST = 0.2


class Direction(NamedTuple):
    name: str
    bytes: Signal
    # Congestion in this direction shows in these counters of the hca and of the switch port.
    hca_signs: tuple[Signal, ...]
    switch_signs: tuple[Signal, ...]


TRANSMIT = Direction("transmit", signals.TRANSMIT_BYTES, (signals.CNP_HANDLED,), ())
RECEIVE = Direction(
    "receive",
    signals.RECEIVE_BYTES,
    (signals.CNP_SENT, signals.ECN_RECEIVED),
    (signals.ECN_MARKED, signals.QUEUE_DROPS),
)


class Split(NamedTuple):
    # These are one bond, or the two functions of a card.
    nics: tuple[Nic, ...]
    direction: Direction
    balance: Balance


def splits(snapshot: Snapshot, only: Container[str] | None = None) -> Iterator[Split]:
    for nics in (nics for nics in _dual_ported(snapshot.fabric) if only is None or nics[0].node in only):
        for direction in (TRANSMIT, RECEIVE):
            members = _members(snapshot.readings, nics, direction)
            yield Split(tuple(nics), direction, measure(snapshot.readings, members))


@lru_cache(maxsize=1)
def _dual_ported(fabric: Fabric) -> list[list[Nic]]:
    cards = grouped(((nic.node, nic.card, nic.rail), nic) for nic in fabric.compute_nics).values()
    return [nics for nics in cards if sum(len(nic.links) for nic in nics) > 1]


def _members(readings: Readings, nics: list[Nic], direction: Direction) -> list[Member]:
    members = []
    for nic in nics:
        for link in nic.links:
            meter = readings.meter(link.lower, None, direction.bytes)
            if len(nic.links) == 1:
                meter = meter or readings.meter(nic.endpoint, None, direction.bytes)
            meter = meter or readings.meter(None, link.upper, direction.bytes)
            signs = (nic.endpoint, direction.hca_signs), (link.upper, direction.switch_signs)
            name = nic.hca if len(nic.links) == 1 else link.lower.nic_port
            members.append(Member(name, Hop(link, direction is TRANSMIT), meter, signs))
    return members


def _hurts(snapshot: Snapshot, balance: Balance, felt: Pressure, congested: bool) -> bool:
    hot, ratio = balance.busiest, balance.ratio or 1
    load = peak = hot.utilisation or 0
    # A node has no cache, so its last interval can show a burst that the mean hides.
    if hot.speed and (meter := hot.member.meter) and meter.endpoint.scope is not Scope.SWITCH_PORT:
        peak = max(load, (snapshot.readings.rate(*meter, last=True) or 0) / hot.speed)
    if peak >= NEAR_LINE_RATE or felt.overloaded or (congested and peak >= BUSY_UTILISATION):
        return True
    return load - load / ratio >= SURELY_LOST


def detect(snapshot: Snapshot) -> Iterator[Verdict]:
    for split in splits(snapshot):
        first = split.nics[0]
        id = _id(first, split.direction)
        suffering = harm(id, snapshot, split.balance, UNEVEN_RATIO, _hurts)
        if first.bond_mode == "active-backup":
            # One idle port is what this mode is for.
            yield healthy(id, snapshot.now, CLEAR_HOLD)
        elif isinstance(suffering, Verdict):
            yield suffering
        else:
            finding = _finding(snapshot, id, split, suffering)
            # Where each port has a leaf of its own, what leaves unevenly arrives unevenly.
            peers = (nic for job in finding.impact.job_ids for nic in snapshot.placement.nics[job])
            arrivals = (_id(nic, RECEIVE) for nic in peers if nic.rail == first.rail and nic.node != first.node)
            explains = tuple(arrivals) if split.direction is TRANSMIT else ()
            yield fault(finding, split.balance.as_of, FAULT_HOLD, explains, leak=LEAK, counted=suffering.counted)


def _id(nic: Nic, direction: Direction) -> str:
    return finding_id(Kind.QP_SKEW, nic.node, nic.card, str(nic.rail), direction.name)


def _finding(snapshot: Snapshot, id: str, split: Split, suffering: Harm) -> Finding:
    first, balance = split.nics[0], split.balance
    active = [pods.queue_pairs(snapshot, nic) for nic in split.nics]
    evidence = [*balance.evidence(UNEVEN_RATIO), suffering.evidence]
    for nic, pairs in zip(split.nics, active, strict=True):
        if pairs is not None:
            evidence.append(f"{nic.hca} has {count(pairs, 'active queue pair')}")
    card = f"{first.node} {'+'.join(nic.hca for nic in split.nics)}"
    verb = "sends" if split.direction is TRANSMIT else "receives"
    severity, summary = Severity.WARNING, f"{card} {verb} unevenly on its two ports, and the busier is congested"
    if None not in active and sum(filter(None, active)) == 1:
        reason = "one_queue_pair"
        severity, summary = Severity.INFO, f"{card} {verb} on one port because it has a single queue pair"
        action = (
            "The network is not at fault: a queue pair takes one port. Set NCCL_IB_QPS_PER_CONNECTION to 2 or more."
        )
    elif balance.busiest in balance.slow:
        reason = "slow_link"
        action = f"{balance.busiest.member.name} is slower than the other port. Repair its cable or speed setting."
    elif split.direction is RECEIVE and first.bond_mode:
        reason = "switch_hash"
        action = (
            "The network picks the arrival port. Check that the switches hash on UDP ports toward this NIC, "
            "and raise NCCL_IB_QPS_PER_CONNECTION on the senders."
        )
    elif first.bond_mode:
        reason = "bond_hash"
        action = (
            "Raise NCCL_IB_QPS_PER_CONNECTION, and check that the bond's xmit_hash_policy is layer3+4; "
            "or set the card's lag_port_select_mode to queue_affinity, which deals queue pairs out in turn."
        )
    else:
        reason = "two_functions"
        action = (
            "Check that NCCL_IB_HCA names both devices and that NCCL_IB_MERGE_NICS is not 0, on this node "
            "and its peers, and that NCCL_IB_QPS_PER_CONNECTION is even."
        )
    return Finding(
        id=id,
        kind=Kind.QP_SKEW,
        severity=severity,
        summary=summary,
        where=Where(node=first.node, hca=first.hca, rail=first.rail, unit=snapshot.fabric.nodes[first.node].unit),
        evidence=tuple(evidence),
        action=action,
        impact=snapshot.placement.impact(split.nics),
        signs=suffering.signs,
        reason=reason,
    )
