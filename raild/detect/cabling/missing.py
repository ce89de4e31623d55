"""nic_missing and leaf_missing: a node or a whole unit was never seen to have a rail that its peers have.

What was seen and has since gone down is remembered, and is a failure, not a matter of cabling.
"""

from collections import Counter
from collections.abc import Iterator

from raild.detect.cabling.wiring import Flaw, Wiring, flaw
from raild.detect.evidence import recovery
from raild.detect.registry import RETURNING, Class, Fold, Spec
from raild.detect.relations import Case, diverted
from raild.formats.wording import count, hosts
from raild.model.fabric import Basis, Layout, Node
from raild.model.finding import Action, Where, finding_id
from raild.model.kinds import Kind, Need
from raild.model.votes import majority


def _never_seen(effect: Case, cause: Case) -> bool:
    """Its nodes are those of a cause that was dead before raild started, and is still away or coming back."""
    found, own = cause.finding, set(effect.finding.impact.nodes)
    away = recovery.ABSENT in found.traits and (found.kind == Kind.NODE_DOWN or found.reason == RETURNING)
    return away and effect.finding.id != found.id and bool(own) and own.issubset(found.impact.nodes)


_WHILE_AWAY = (Fold(_never_seen, Kind.NODE_DOWN, Kind.LEAF_MISSING),)
Spec(
    alert="A node lacks a link that its peers have.",
    remedies={"never_seen": Action.CHECK_DEVICE},
    classes=Class.CABLING | Class.GAP | Class.OUTAGE | Class.UNFIT,
    needs=Need.PORT_LLDP,
    folds_into=_WHILE_AWAY,
    explains=[Fold(diverted, Class.LOAD)],
).declare(Kind.NIC_MISSING)
"""
- A node lacks a link that most of its peers have.
- It is not raised if a spare unidentified adapter on the right leaf may be that NIC.
- Three or more nodes that lack the same half of their NICs are taken for a smaller kind of node.
"""

LEAF_MISSING = Spec(
    alert="A unit lacks the leaf of one rail.",
    remedies={"never_seen": Action.CHECK_POWER},
    classes=Class.CABLING | Class.GAP | Class.OUTAGE | Class.UNIT_UNFIT,
    needs=Need.PORT_LLDP,
    folds_into=_WHILE_AWAY,
).declare(Kind.LEAF_MISSING)
"""
- Most nodes of a unit lack a rail that the other units have, or for which they have an unconnected NIC. A gap in the
  rails' numbers counts too, and so does one leaf of a pair.
- A unit with 3, 7 or 15 assumed rails is reported without a rail's number.
- A unit with half the rails or fewer is undecided, until a cabling table or its nodes show that they have fewer GPUs.
"""

# This counts the wires of each rail.
_Rails = Counter[int]


def leaf_missing_id(unit: str | None, rail: int | None) -> str:
    return finding_id(Kind.LEAF_MISSING, str(unit), str(rail))


def doubtful(wiring: Wiring) -> Iterator[Flaw]:
    """Return what would be missing if the switches that have never answered were dead, and not merely out of sight."""
    assumed = any(node.basis is Basis.ASSUMED for node in wiring.fabric.gpu_nodes)
    return find(wiring, as_if_read=True) if assumed and not _all_read(wiring) else iter(())


def _all_read(wiring: Wiring) -> bool:
    """A node that only the switches see has NICs out of sight unless every switch has been read."""
    return all(switch.ports is not None for switch in wiring.fabric.switches.values())


def find(wiring: Wiring, *, as_if_read: bool = False) -> Iterator[Flaw]:
    all_read = as_if_read or _all_read(wiring)
    have = {node.name: _rails(node) for node in wiring.fabric.gpu_nodes if all_read or node.basis is not Basis.ASSUMED}
    units = {unit: seen for unit, nodes in wiring.units.items() if (seen := [n for n in nodes if n.name in have])}
    of_unit = {unit: _most_have([have[node.name] for node in nodes]) for unit, nodes in units.items()}
    everywhere = _most_have(list(have.values()))
    for unit, nodes in units.items():
        present = of_unit[unit]
        others = [rails for other, rails in of_unit.items() if other not in (unit, None)]
        if wiring.has_rails and unit is not None and len(nodes) > 1:
            # A rail that has its leaf is expected of every node, however few are on it.
            present |= Counter({w.rail for n in nodes for w in wiring.wires[n.name] if wiring.homes(unit, w.rail)})
            fitted = _most_have([Counter({nic.rail for nic in n.nics if nic.rail is not None}) for n in nodes])
            # Seven rails numbered up to 7 have a gap; four that are numbered 0, 2, 4 and 6 do not.
            numbered = Counter(range(max(present, default=0) + 1)) if len(present).bit_count() > 1 else Counter()
            yield from _missing_leaves(wiring, unit, nodes, present, (_most_have(others) | fitted | numbered) - present)
        elif wiring.fabric.layout is Layout.DUAL_LEAF and unit and _lacks_partner(wiring, unit, present, others):
            line = f"{hosts(n.name for n in nodes)} each have {present.total()} of {2 * present.total()} NIC links"
            yield _leaf_flaw(unit, nodes, f"unit {unit} lacks one leaf of its pair", [line])
        else:
            present |= everywhere
        yield from _missing_nics(wiring, nodes, have, present)


def _lacks_partner(wiring: Wiring, unit: str, present: _Rails, others: list[_Rails]) -> bool:
    leaves = {wire.switch for node in wiring.units[unit] for wire in wiring.wires[node.name]}
    return len(leaves) == 1 and 2 * present.total() == _most_have(others).total()


def _rails(node: Node) -> _Rails:
    return Counter(nic.rail for nic in node.nics if nic.rail is not None for link in nic.links if not link.missing)


def _most_have(peers: list[_Rails]) -> _Rails:
    """Return the wires that at least half of the peers have."""
    rails = {rail for peer in peers for rail in peer}
    return +Counter({rail: sorted(peer[rail] for peer in peers)[len(peers) // 2] for rail in rails})


def _missing_leaves(wiring: Wiring, unit: str, nodes: list[Node], present: _Rails, absent: _Rails) -> Iterator[Flaw]:
    assumed = all(nic.rail_basis is Basis.ASSUMED for node in nodes for nic in node.nics if nic.rail is not None)
    nameless = [leaf.name for leaf in wiring.fabric.leaves if leaf.unit is None]
    has, should = present.total(), present.total() + absent.total()
    evidence = [f"{hosts(node.name for node in nodes)} each have {has} of {count(should, 'NIC link')}"]
    if absent and 2 * has <= should:
        # GPUs that are declared or observed, and numbered from 0, are all that these nodes have.
        if assumed or min(absent) < max(present, default=0) or any(node.gpu_count > has for node in nodes):
            either = f"has nodes with fewer NICs than the others, or lacks {count(should - has, 'leaf', 'leaves')}"
            yield _leaf_flaw(unit, nodes, f"undecided: unit {unit} {either}", evidence, lacking=should - has)
    elif absent:
        evidence += ["the rail's number is assumed from the order of the NICs' names"] if assumed else []
        if unsure := bool(len(nameless) % should):
            evidence.append(f"it may be one of these, whose adapters are all unidentified: {hosts(nameless)}")
        for rail in sorted(absent):
            summary = f"{'undecided: ' if unsure else ''}unit {unit} lacks a leaf for rail {rail}"
            yield _leaf_flaw(unit, nodes, summary, evidence, rail=rail, harmless=unsure)
    elif assumed and not nameless and has in (3, 7, 15):
        summary = f"unit {unit} has {has} rails, so it probably lacks the leaf of one more"
        evidence = [f"nodes are built with {has + 1} NICs, not {has}; no other unit shows which rail is absent"]
        yield _leaf_flaw(unit, nodes, summary, evidence)


def _leaf_flaw(
    unit: str,
    nodes: list[Node],
    summary: str,
    evidence: list[str],
    *,
    rail: int | None = None,
    harmless: bool = False,
    lacking: int = 0,
) -> Flaw:
    action = "Check the power and the uplinks of the leaf that these nodes' unconnected NICs are cabled to."
    subject, where = (unit, str(rail)), Where(rail=rail, unit=unit)
    found = flaw(LEAF_MISSING, subject, summary, where, evidence, action, harmless=harmless, lacking=range(lacking))
    return found.on_nodes(nodes, rail)


def _missing_nics(wiring: Wiring, nodes: list[Node], have: dict[str, _Rails], expected: _Rails) -> Iterator[Flaw]:
    lacking = {node.name: lack for node in nodes if (lack := expected - have[node.name])}
    alike = Counter(frozenset(lack.items()) for lack in lacking.values())
    spare = _unclaimed(wiring, nodes, expected.total()) if lacking else Counter()
    for node in (node for node in nodes if node.name in lacking):
        lack = lacking[node.name]
        # Several nodes that lack the same half are a smaller kind of node.
        if have[node.name] and 2 * lack.total() >= expected.total() and alike[frozenset(lack.items())] > 2:
            continue
        rails = []
        for rail in sorted(lack):
            if leaf := next((leaf for leaf in wiring.homes(node.unit, rail) if spare[leaf] > 0), None):
                spare[leaf] -= 1
            else:
                rails.append(rail)
        if rails:
            yield _nic_flaw(wiring, node, rails, have[node.name].total(), expected.total())


def _unclaimed(wiring: Wiring, nodes: list[Node], per_node: int) -> Counter[str]:
    """Count each leaf's unidentified adapters that make up no whole node. Each may be a NIC that seems missing."""
    fabric = wiring.fabric
    leaves = [leaf for leaf in fabric.leaves if leaf.unit == nodes[0].unit]
    counts = {leaf.name: sum(fabric.nic_of(link).rail is None for link in leaf.downlinks) for leaf in leaves}
    whole = (2 * sum(counts.values()) + per_node - 1) // (2 * per_node)
    return Counter({leaf: number - whole * per_node // len(leaves) for leaf, number in counts.items()})


def _nic_flaw(wiring: Wiring, node: Node, rails: list[int], present: int, expected: int) -> Flaw:
    cabled = {nic.hca for nic in node.nics if nic.links and not any(link.missing for link in nic.links)}
    own = [nic.hca for nic in node.nics if nic.rail in rails and nic.hca not in cabled]
    # A NIC that no one has seen has the name that it has on the nodes that name their others alike.
    peers = (peer for peer in wiring.fabric.gpu_nodes if cabled and cabled < {nic.hca for nic in peer.nics})
    names = Counter(tuple(n.hca for n in peer.nics if n.rail in rails and n.hca not in cabled) for peer in peers)
    hcas = own or list(majority(Counter({name: n for name, n in names.items() if name})) or ())
    which = f"{'rails' if len(rails) > 1 else 'rail'} {', '.join(map(str, rails))}"
    which += f" ({', '.join(hcas)})" if hcas else ""
    homes = sorted({leaf for rail in rails for leaf in wiring.homes(node.unit, rail)})
    hca, rail = hcas[0] if len(hcas) == 1 else None, rails[0] if len(rails) == 1 else None
    action = "Check with ibstat or rdma link that the node has the NIC and its port is up, then check its cable"
    if node.basis is Basis.DECLARED:
        action = "Add its row to the cabling table, or fit its cable"
    return flaw(
        kind=Kind.NIC_MISSING,
        subject=[node.name],
        summary=f"{node.name} lacks a link on {which}",
        where=Where(node.name, hca, rail=rail, unit=node.unit),
        evidence=[f"it has {present} of the {count(expected, 'NIC link')} that its peers have"],
        action=action + (f" to {hosts(homes)}." if homes else "."),
        lacking=rails,
    ).on_nodes([node], *rails)
