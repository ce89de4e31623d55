"""Sorts switches into leaves, spines and cores by their distance from the compute NICs."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from raild.model.fabric import Link, Node, Switch, Tier
from raild.model.inventory import Role
from raild.model.names import natural
from raild.model.signals import Scope
from raild.topology.memory import Cable

_LEVELS = {Tier.LEAF: 0, Tier.SPINE: 1, Tier.CORE: 2}


def arrange(configured: Iterable[str], nodes: list[Node], cables: tuple[Cable, ...]) -> dict[str, Switch]:
    trunks = [cable for cable in cables if cable[0].scope is Scope.SWITCH_PORT]
    adjacent: defaultdict[str, set[str]] = defaultdict(set)
    for one, other in trunks:
        adjacent[one.device].add(other.device)
        adjacent[other.device].add(one.device)
    nic_links: defaultdict[str, list[Link]] = defaultdict(list)
    rails: defaultdict[str, Counter[int | None]] = defaultdict(Counter)
    side_switches = set()
    for node in nodes:
        for nic, link in ((n, wire) for n in node.nics for wire in n.links):
            if link.switch and nic.role is Role.COMPUTE:
                nic_links[link.switch].append(link)
                rails[link.switch][nic.rail] += 1
            elif link.switch and node.gpu_count:
                side_switches.add(link.switch)
    sizes = Counter({name: len(links) for name, links in nic_links.items()})
    # A stray NIC plugged into a spine does not make it a leaf.
    leaves = {name for name in sizes if sum(sizes[other] > sizes[name] for other in adjacent[name]) < 2}
    spines = {other for name in leaves for other in adjacent[name]} - leaves - side_switches
    # Beyond the spines there are also storage and service leaves, which have hosts.
    with_hosts = {port.device for wire, port in cables if wire.scope is Scope.NIC_PORT}
    cores = {other for name in spines for other in adjacent[name]} - leaves - spines - side_switches - with_hosts
    tiers = dict.fromkeys([*configured, *side_switches, *sizes], Tier.OTHER)
    for names, tier in ((leaves, Tier.LEAF), (spines, Tier.SPINE), (cores, Tier.CORE)):
        tiers.update(dict.fromkeys(names, tier))

    uplinks: defaultdict[str, list[Link]] = defaultdict(list)
    downlinks = defaultdict(list, {name: nic_links[name] for name in leaves})
    levels = {name: _LEVELS[tier] for name, tier in tiers.items() if tier in _LEVELS}
    for lower, upper in (ends for cable in trunks for ends in (cable, cable[::-1])):
        # A link within a tier, such as that between the leaves of a pair, is not an uplink.
        if lower.device in levels and levels.get(upper.device) == levels[lower.device] + 1:
            uplinks[lower.device].append(Link(lower, upper))
            downlinks[upper.device].append(Link(lower, upper))
    partners = _partners(nodes, sizes, leaves)
    return {
        name: Switch(
            name,
            tiers[name],
            rail=_majority(rails[name]) if name in leaves else None,
            downlinks=tuple(sorted(downlinks[name], key=lambda link: natural(link.port or ""))),
            uplinks=tuple(sorted(uplinks[name], key=lambda link: natural(link.lower.name))),
            partner=partners.get(name),
        )
        for name in sorted(tiers, key=natural)
    }


def _majority(votes: Counter[int | None]) -> int | None:
    rail, count = votes.most_common(1)[0]
    return rail if 2 * count > votes.total() else None


def _partners(nodes: list[Node], sizes: Counter[str], leaves: set[str]) -> dict[str, str]:
    """Two leaves are a pair if most of their links come from cards that have a port on each."""
    pairs: Counter[tuple[str, str]] = Counter()
    for node in nodes:
        reached: defaultdict[str, set[str]] = defaultdict(set)
        for nic in node.nics:
            reached[nic.card].update(link.switch for link in nic.links if link.switch and link.switch in leaves)
        pairs.update((min(names), max(names)) for names in reached.values() if len(names) == 2)
    chosen = [pair for pair, count in pairs.items() if 2 * count > max(sizes[name] for name in pair)]
    return {one: other for pair in chosen for one, other in (pair, pair[::-1])}
