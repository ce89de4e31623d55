"""Groups leaves into units, by the nodes that they share, and tells the layout."""

import itertools
from collections import Counter
from collections.abc import Mapping

from raild.model.fabric import Layout, Node, Switch, Tier
from raild.model.inventory import Role
from raild.model.names import natural


def name_units(leaves: list[Switch], configured: Mapping[str, str], remembered: Mapping[str, str]) -> dict[str, str]:
    """From each leaf to its unit's name."""
    names: dict[str, str] = {}
    for members in _group(leaves):
        declared = Counter(configured[leaf] for leaf in members if leaf in configured)
        used = set(names.values())
        kept = Counter(remembered[leaf] for leaf in members if leaf in remembered and remembered[leaf] not in used)
        fresh = next((leaf for leaf in members if leaf not in used), members[0])
        names.update(dict.fromkeys(members, (declared or kept or Counter([fresh])).most_common(1)[0][0]))
    return names


def _group(leaves: list[Switch]) -> list[list[str]]:
    """Two leaves belong together if they share most of their nodes, so one stray cable joins nothing."""
    nodes = {leaf.name: {link.lower.device for link in leaf.downlinks} for leaf in leaves}
    leaves_of: dict[str, list[str]] = {}
    for leaf, members in nodes.items():
        for node in members:
            leaves_of.setdefault(node, []).append(leaf)
    shared = Counter(pair for names in leaves_of.values() for pair in itertools.combinations(names, 2))
    groups = {leaf: [leaf] for leaf in nodes}
    for (one, other), count in shared.items():
        if groups[one] is not groups[other] and 2 * count > min(len(nodes[one]), len(nodes[other])):
            merged = sorted(groups[one] + groups[other], key=natural)
            groups.update(dict.fromkeys(merged, merged))
    return [members for leaf, members in groups.items() if leaf == members[0]]


def _leaves_of(node: Node) -> list[str]:
    return [link.switch for nic in node.nics if nic.role is Role.COMPUTE for link in nic.links if link.switch]


def unit_of(node: Node, units: Mapping[str, str]) -> str | None:
    votes = Counter(units[leaf] for leaf in _leaves_of(node) if leaf in units)
    return votes.most_common(1)[0][0] if votes else None


def layout(nodes: list[Node], switches: Mapping[str, Switch]) -> Layout:
    has_spines = any(switch.tier is Tier.SPINE for switch in switches.values())
    votes: Counter[Layout] = Counter()
    for node in nodes:
        leaves = set(_leaves_of(node))
        rails = {nic.rail for nic in node.nics if nic.rail is not None and any(link.switch for link in nic.links)}
        if len(leaves) == 1 < len(rails):
            votes[Layout.TOP_OF_RACK] += 1
        elif len(leaves) == 2 and switches[min(leaves)].partner == max(leaves):
            votes[Layout.DUAL_LEAF] += 1
        elif leaves:
            votes[Layout.RAIL if has_spines else Layout.RAIL_ONLY] += 1
    return votes.most_common(1)[0][0] if votes else Layout.UNKNOWN
