"""plan_mismatch: the fabric differs from the intended cabling. A plan may cover only part of the fabric."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from raild.detect.cabling.wiring import Flaw, flaw
from raild.detect.registry import Class, Spec
from raild.formats.wording import count
from raild.model.fabric import Fabric, Link, Tier, wires_of
from raild.model.finding import Action, Where
from raild.model.inventory import PlannedCable, PlannedEnd, Role
from raild.model.kinds import Kind
from raild.model.names import port_key, port_number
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

_Pair = tuple[PlannedEnd, PlannedEnd]


class Comparison(NamedTuple):
    flaws: tuple[Flaw, ...]
    # This counts the planned cables that are where raild can see.
    checked: int


class _ActualCables:
    def __init__(self, fabric: Fabric) -> None:
        self.fabric = fabric
        self.at: defaultdict[tuple[str, str], list[_Pair]] = defaultdict(list)
        # A survey shows everything, so a node with the usual hcas that it lacks is absent, not merely out of sight.
        self._whole = all(switch.guid for switch in fabric.switches.values())
        self._hcas = {nic.hca.lower() for nic in fabric.compute_nics}
        self._wires = self._hcas | {link.lower.nic_port.lower() for link in wires_of(fabric.compute_nics)}
        self.cables: list[_Pair] = []
        self.between: defaultdict[tuple[str, str], list[_Pair]] = defaultdict(list)
        self.compute: set[_Pair] = set()
        for link in fabric.links:
            if link.switch and not link.missing:
                self._add(link)
        self.devices = {end.device for cable in self.cables for end in cable}

    def _add(self, link: Link) -> None:
        cable = (PlannedEnd(link.lower.device, link.lower.name), PlannedEnd(link.switch or "", link.port or ""))
        self.cables.append(cable)
        for turned in (cable, cable[::-1]):
            self.between[turned[0].device, turned[1].device].append(turned)
            if link.lower in self.fabric.link_at:
                self.compute.add(turned)
        # A plan may name a NIC's wire by its interface.
        interface = "" if link.lower.nic_port.isdigit() else link.lower.nic_port
        for name in {link.lower.name, interface} - {""}:
            self.at[self.key(PlannedEnd(link.lower.device, name))].append(cable)
        if link.port:
            self.at[self.key(cable[1])].append(cable[::-1])

    def key(self, end: PlannedEnd) -> tuple[str, str]:
        return end.device.lower(), port_key(port_number(end.port))

    def visible(self, near: PlannedEnd, far: PlannedEnd) -> bool:
        """Tell whether a cable at this end would have been seen."""
        switch, node = self.fabric.switches.get(near.device), self.fabric.nodes.get(near.device)
        if node:
            return any(port_key(near.port) == port_key(nic.hca) for nic in node.nics)
        if not switch and self._whole and self._is_hca(near):
            return True
        if not switch or switch.ports is None:
            # A table shows no more of a switch than the NICs that it lists.
            return bool(switch and switch.tier is Tier.LEAF and far.device in self.fabric.nodes and self._is_hca(far))
        if switch.guid:
            return True
        # The management network and a node's other interfaces are out of sight.
        listed = not near.port or port_key(near.port) in map(port_key, switch.ports)
        return listed and (switch.tier is Tier.LEAF or far.device in self.fabric.switches)

    def surely_visible(self, near: PlannedEnd, far: PlannedEnd) -> bool:
        """Tell the same of a cable that may be for management, for storage or for another cluster."""
        switches, nic = self.fabric.switches, self.fabric.nics.get(near)
        if not self.visible(near, far):
            return False
        if near.device not in switches:
            return nic is not None and nic.role is Role.COMPUTE and far.device in switches
        if switches[near.device].guid:
            return not near.port or port_number(near.port).isdigit()
        if other := switches.get(far.device):
            return other.ports is None or not far.port or port_key(far.port) in map(port_key, other.ports)
        return far.device in self.fabric.nodes and far.port.lower() in self._wires - {""}

    def is_foreign(self, end: PlannedEnd) -> bool:
        """A name that the node does not use, such as mlx5_0 for HCA-1 or a label, cannot be held against it."""
        return end.device in self.fabric.nodes and self.key(end) not in self.at and not self.visible(end, end)

    def is_unseen(self, end: PlannedEnd) -> bool:
        """Tell whether something may be cabled to this port that the capture does not show."""
        unseen = self.fabric.unseen_ports
        return any(port.device == end.device and port_number(end.port) in ("", port.name) for port in unseen)

    def _is_hca(self, end: PlannedEnd) -> bool:
        return end.port.lower() in self._hcas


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
    found = _ActualCables(fabric)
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
        fitting = (c for c in _candidates(found, ends) if _fits(found, c, ends) and frozenset(c) not in matched)
        if match := next(fitting, None):
            matched.add(frozenset(match))
        else:
            unmet.append(cable)
    wrong: dict[PlannedCable, list[_Pair]] = {}
    for cable in unmet:
        one, other = ends = wanted[cable]
        there = [c for c in _candidates(found, ends) if frozenset(c) not in matched]
        # A device of another network may go by any name in LLDP or in its node description.
        stranger = not {one.device, other.device} <= found.devices
        if cable.site_wide and there and stranger and found.compute.isdisjoint(there):
            continue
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


def _candidates(found: _ActualCables, ends: _Pair) -> list[_Pair]:
    """Return the cables at either planned end, turned the way that the plan has them."""
    from_other = [cable[::-1] for cable in found.at.get(found.key(ends[1]), ())]
    at_ends = list(dict.fromkeys([*found.at.get(found.key(ends[0]), ()), *from_other]))
    # Where neither port leads to a cable, one between the same two devices may be meant.
    vague = any(map(found.is_foreign, ends))
    return at_ends or (found.between.get((ends[0].device, ends[1].device), []) if vague else [])


def _fits(found: _ActualCables, actual: _Pair, ends: _Pair) -> bool:
    def same(have: PlannedEnd, want: PlannedEnd, cable: _Pair) -> bool:
        node = found.fabric.nodes.get(have.device)
        if node and node.unidentified:
            return want.device not in found.fabric.switches
        if have.device.lower() != want.device.lower():
            return False
        foreign = found.is_foreign(want._replace(device=have.device))
        return not want.port or not have.port or foreign or cable in found.at.get(found.key(want), ())

    return same(actual[0], ends[0], actual) and same(actual[1], ends[1], actual[::-1])


def _where(fabric: Fabric, ends: _Pair) -> Where:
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
    found: _ActualCables, wanted: dict[PlannedCable, _Pair], wrong: dict[PlannedCable, list[_Pair]]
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


def _swap_key(ends: _Pair, there: list[_Pair]) -> frozenset[object] | None:
    if len(there) == 2:
        return frozenset(map(frozenset, there))
    # A plan without ports shows only where the NIC is.
    return frozenset((ends[0].device, ends[1].device, there[0][1].device)) if there and not ends[1].port else None


def _as_planned(written: PlannedEnd, end: PlannedEnd) -> str:
    return str(end) if written.port == end.port else f"{end} (labelled {written.port})"


def _only_port_differs(found: _ActualCables, actual: _Pair, planned: _Pair) -> bool:
    same_devices = (actual[0].device, actual[1].device) == (planned[0].device, planned[1].device)
    one, other = (end if end.device in found.fabric.nodes else end._replace(port="") for end in planned)
    return same_devices and _fits(found, actual, (one, other))


def _mismatch(found: _ActualCables, cases: list[tuple[PlannedCable, _Pair, list[_Pair]]]) -> Flaw:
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


def _unplanned(found: _ActualCables, wanted: list[_Pair], accounted: set[frozenset[PlannedEnd]]) -> Iterator[Flaw]:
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
