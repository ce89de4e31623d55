"""plan_mismatch: the fabric differs from the intended cabling. A plan may cover only part of the fabric."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from raild.detect.cabling.actual import ActualCables, Pair, pair_of
from raild.detect.cabling.wiring import Flaw, flaw
from raild.detect.registry import Class, Spec
from raild.formats.wording import count
from raild.model.fabric import Fabric
from raild.model.finding import Action, Where
from raild.model.inventory import PlannedCable, PlannedEnd
from raild.model.kinds import Kind
from raild.model.port_labels import port_numbers

KIND = Spec(
    alert="A cable is not where the plan has it.",
    remedies={"not_as_planned": Action.MOVE_CABLE},
    classes=Class.CABLING | Class.UNFIT,
).declare(Kind.PLAN_MISMATCH)
"""
- A planned cable is absent or goes elsewhere. Two that are exchanged are one finding, and so is a device that is
  absent.
- Another port between the right two devices is info. So is a cable that the plan lacks, between devices that it names.
- Of NetBox's cables, those of other networks are not judged. One is absent only if raild reads both its devices and
  knows it to be for RDMA, or if it is on a numbered port of an InfiniBand switch.
"""


class Comparison(NamedTuple):
    flaws: tuple[Flaw, ...]
    # This counts the planned cables that are where raild can see.
    checked: int


def _with_map_name(fabric: Fabric, end: PlannedEnd) -> PlannedEnd:
    return end._replace(device=fabric.device_names.find(end.device) or end.device)


def labelled_ports(fabric: Fabric, plan: tuple[PlannedCable, ...]) -> dict[tuple[str, str], str]:
    """Return the number of each InfiniBand port that the plan gives by its label, or "" where that is unclear."""
    port_counts = {name: len(switch.ports or ()) for name, switch in fabric.switches.items() if switch.guid}
    ends = (_with_map_name(fabric, end) for cable in plan for end in (cable.one, cable.other))
    return port_numbers(ends, port_counts)


def compare(fabric: Fabric, plan: tuple[PlannedCable, ...]) -> Comparison:
    if not plan:
        return Comparison((), 0)
    found = ActualCables(fabric)
    numbers = labelled_ports(fabric, plan)
    # A label that is unclear stands for any port of its switch, so nothing there is known to be absent or unplanned.
    vague = {switch for (switch, _), number in numbers.items() if not number}

    def resolved(end: PlannedEnd) -> PlannedEnd:
        end = _with_map_name(fabric, end)
        return end._replace(port=numbers.get(end, end.port))

    wanted = {cable: (resolved(cable.one), resolved(cable.other)) for cable in plan}
    matched: set[frozenset[PlannedEnd]] = set()
    unmet = []
    # A cable that fits any port must not take the one of a cable that names its own.
    for cable, ends in sorted(wanted.items(), key=lambda item: not all(end.port for end in item[1])):
        possible = (*_candidates(found, ends), *_between(found, ends))
        fitting = (c for c in possible if _fits(found, c, ends) and frozenset(c) not in matched)
        if match := next(fitting, None):
            matched.add(frozenset(match))
        else:
            unmet.append(cable)
    wrong: dict[PlannedCable, list[Pair]] = {}
    claimed = matched | {frozenset(c) for cable in unmet for c in _candidates(found, wanted[cable])}
    for cable in unmet:
        one, other = ends = wanted[cable]
        there = [c for c in _candidates(found, ends) if frozenset(c) not in matched]
        # A device of another network may go by any name in LLDP or in its node description.
        stranger = not {one.device, other.device} <= found.devices
        if cable.site_wide and there and stranger and found.compute.isdisjoint(there):
            continue
        if there:
            there += [c for c in _displaced(found, ends, matched) if c not in there]
        else:
            there = [c for c in _between(found, ends) if frozenset(c) not in claimed][:1]
            claimed.update(map(frozenset, there))
        visible = found.surely_visible if cable.site_wide else found.visible
        precise = all(end.port or end.device not in vague for end in ends) and not any(map(found.is_unseen, ends))
        if there or (precise and (visible(one, other) or visible(other, one))):
            wrong[cable] = there
    if not any(end.device in found.devices for ends in wanted.values() for end in ends):
        return Comparison((), 0)
    flaws = list(_mismatches(found, wanted, wrong))
    accounted = matched | {frozenset(actual) for there in wrong.values() for actual in there}
    accounted |= {frozenset(cable) for cable in found.cables if any(end.device in vague for end in cable)}
    flaws += _unplanned(found, list(wanted.values()), accounted)
    return Comparison(tuple(flaws), len(plan) - len(unmet) + len(wrong))


def _candidates(found: ActualCables, ends: Pair) -> list[Pair]:
    """Return the cables at either planned end, turned the way that the plan has them."""
    from_other = [cable[::-1] for cable in found.at.get(found.key(ends[1]), ())]
    return list(dict.fromkeys([*found.at.get(found.key(ends[0]), ()), *from_other]))


def _between(found: ActualCables, ends: Pair) -> list[Pair]:
    """Where the plan gives a NIC no name that its node uses, any cable between the same two devices may be meant."""
    return found.between.get((ends[0].device, ends[1].device), []) if any(map(found.is_foreign, ends)) else []


def _displaced(found: ActualCables, ends: Pair, matched: set[frozenset[PlannedEnd]]) -> list[Pair]:
    """Another cable has the port of a NIC that the plan labels. If its node has one cable astray, that is the NIC's."""
    for side, end in enumerate(ends):
        if found.is_foreign(end):
            links = (link for link in found.fabric.links_of(end.device) if link.switch and not link.missing)
            own = [cable[::-1] if side else cable for cable in map(pair_of, links) if frozenset(cable) not in matched]
            return own if len(own) == 1 else []
    return []


def _fits(found: ActualCables, actual: Pair, ends: Pair) -> bool:
    def same(have: PlannedEnd, want: PlannedEnd, cable: Pair) -> bool:
        node = found.fabric.nodes.get(have.device)
        if node and node.unidentified:
            return want.device not in found.fabric.switches
        if have.device.lower() != want.device.lower():
            return False
        foreign = found.is_foreign(want._replace(device=have.device))
        return not want.port or not have.port or foreign or cable in found.at.get(found.key(want), ())

    return same(actual[0], ends[0], actual) and same(actual[1], ends[1], actual[::-1])


def _where(fabric: Fabric, ends: Pair) -> Where:
    host = next((end for end in ends if end.device in fabric.nodes), None)
    near = next((end for end in ends if end.device in fabric.switches), None)
    nic = fabric.nics.get(host) if host else None
    switch = fabric.switches[near.device] if near else None
    return Where(
        host.device if host else None,
        host.port if host else None,
        near.device if near else None,
        (near.port or None) if near else None,
        nic.rail if nic else switch.rail if switch else None,
        fabric.nodes[host.device].unit if host else switch.unit if switch else None,
    )


def _mismatches(
    found: ActualCables, wanted: dict[PlannedCable, Pair], wrong: dict[PlannedCable, list[Pair]]
) -> Iterator[Flaw]:
    absent: defaultdict[str, list[PlannedCable]] = defaultdict(list)
    # Two planned cables that meet the same two actual ones are exchanged.
    groups: defaultdict[object, list[PlannedCable]] = defaultdict(list)
    mentions = Counter(end.device for cable in wrong for end in wanted[cable])
    for cable, there in wrong.items():
        gone = [end.device for end in wanted[cable] if end.device not in found.devices]
        if gone and not there:
            absent[max(reversed(gone), key=mentions.__getitem__)].append(cable)
        else:
            groups[_swap_key(wanted[cable], there) or cable].append(cable)
    for device, cables in absent.items():
        evidence = [f"{cable.place}: {cable.one} to {cable.other}" for cable in cables[:8]]
        summary = f"{device} is in the plan with {count(len(cables), 'cable')}, but not in the fabric"
        action = "Check its power and cables, and that the plan spells its name as the fabric does."
        yield flaw(KIND, [device], summary, Where(), evidence, action)
    for group in groups.values():
        for cables in [group] if len(group) == 2 else [[cable] for cable in group]:
            yield _mismatch(found, [(cable, wanted[cable], wrong[cable]) for cable in cables])


def _swap_key(ends: Pair, there: list[Pair]) -> frozenset[object] | None:
    if len(there) == 2:
        return frozenset(map(frozenset, there))
    # A plan without ports shows only where the NIC is.
    return frozenset((ends[0].device, ends[1].device, there[0][1].device)) if there and not ends[1].port else None


def _as_planned(written: PlannedEnd, end: PlannedEnd) -> str:
    return str(end) if written.port == end.port else f"{end} (labelled {written.port})"


def _only_port_differs(found: ActualCables, actual: Pair, planned: Pair) -> bool:
    same_devices = (actual[0].device, actual[1].device) == (planned[0].device, planned[1].device)
    one, other = (end if end.device in found.fabric.nodes else end._replace(port="") for end in planned)
    return same_devices and _fits(found, actual, (one, other))


def _mismatch(found: ActualCables, cases: list[tuple[PlannedCable, Pair, list[Pair]]]) -> Flaw:
    fabric, (_, (one, other), there) = found.fabric, cases[0]
    evidence = [
        f"planned, at {cable.place}: {_as_planned(cable.one, ends[0])} to {_as_planned(cable.other, ends[1])}"
        for cable, ends, _ in cases
    ]
    evidence += dict.fromkeys(f"found: {min(c)} to {max(c)}" for _, _, actual in cases for c in actual)
    # Between the right two devices, the port does no harm.
    harmless = all(any(_only_port_differs(found, c, ends) for c in actual) for _, ends, actual in cases)
    if len(cases) == 2:
        second = cases[1][1]
        summary = f"the cables of {one} and {second[0]} are exchanged, against the plan"
        action = f"Exchange them, so that {one} goes to {other} and {second[0]} to {second[1]}; or correct the plan."
    elif there:
        near, far = there[0] if there[0][0].device == one.device else there[0][::-1]
        summary = f"{near} goes to {far}, where the plan joins {one} and {other}"
        action = f"Cable {one} to {other}, or correct the plan."
    else:
        summary = f"the planned cable from {one} to {other} is absent"
        action = "Fit or reseat it, or correct the plan."
    subject = sorted(str(end) for _, ends, _ in cases for end in ends)
    nics = [nic for _, ends, _ in cases for end in ends if (nic := fabric.nics.get(end))]
    return flaw(KIND, subject, summary, _where(fabric, (one, other)), evidence, action, nics=nics, harmless=harmless)


def _unplanned(found: ActualCables, wanted: list[Pair], accounted: set[frozenset[PlannedEnd]]) -> Iterator[Flaw]:
    """A cable counts only if the plan names both devices and lists its kind: to hosts, or between switches."""
    named = {end.device for ends in wanted for end in ends}
    kinds = {any(end.device in found.fabric.nodes for end in ends) for ends in wanted}
    for one, other in found.cables:
        covered = {one.device, other.device} <= named and (one.device in found.fabric.nodes) in kinds
        if covered and frozenset((one, other)) not in accounted:
            summary = f"the cable from {one} to {other} is not in the plan"
            evidence, action = ["the plan names both devices"], "Remove it, or add it to the plan."
            where = _where(found.fabric, (one, other))
            yield flaw(KIND, (str(one), str(other)), summary, where, evidence, action, harmless=True)
