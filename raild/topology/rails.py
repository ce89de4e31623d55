"""Gives each NIC a role and a rail. A rail follows the GPU; the digits in mlx5_N never count."""

from collections import Counter
from collections.abc import Mapping
from fnmatch import fnmatchcase

from raild.model.fabric import Basis, Nic, Node
from raild.model.inventory import Hca, Role
from raild.model.observation import nic_port
from raild.topology.affinity import Affinity, Card, by_distance, cards, fastest, pair_off
from raild.topology.hosts import Host

# A NIC without a GPU is taken for storage from this speed up.
_STORAGE_BPS = 100 * 10**9

# The GPUs of each hca and interface name of one kind of node.
_Pattern = frozenset[tuple[str, tuple[int, ...]]]


def assign(hosts: list[Host], roles: Mapping[str, Mapping[str, Role]]) -> list[Node]:
    declared = {h.inventory.name: _declared_roles(h, roles.get(h.inventory.name, {})) for h in hosts}
    candidates = {
        host.inventory.name: cards(
            hca
            for hca in host.inventory.hcas
            if declared[host.inventory.name].get(hca.name, Role.COMPUTE) is Role.COMPUTE
        )
        for host in hosts
    }
    known = {h.inventory.name: _known(h, candidates[h.inventory.name]) for h in hosts}
    patterns = Counter(_pattern(h, known[h.inventory.name]) for h in hosts if known[h.inventory.name])
    # Among GPU nodes, one whose PCI tree shows no GPU is a service host.
    gpus_seen = any(host.inventory.gpus for host in hosts)
    rest = [h for h in hosts if not known[h.inventory.name] and not (gpus_seen and h.inventory.gpus == ())]
    ordered = {h.inventory.name: _in_order(h, candidates[h.inventory.name], declared[h.inventory.name]) for h in rest}
    guesses = Counter(_pattern(host, ordered[host.inventory.name]) for host in rest)
    for host in rest:
        own = ordered[host.inventory.name]
        peers = [p for p, count in guesses.most_common() if count >= guesses[_pattern(host, own)]]
        peers.sort(key=len, reverse=True)
        copied = _like_peers(candidates[host.inventory.name], own, [p for p, _ in patterns.most_common()] + peers)
        known[host.inventory.name] = copied
    return [_node(host, known[host.inventory.name], declared[host.inventory.name]) for host in hosts]


def _declared_roles(host: Host, patterns: Mapping[str, Role]) -> dict[str, Role]:
    """The first pattern that matches an hca, one of its interfaces or its PCI address."""
    return {
        hca.name: role
        for pattern, role in reversed(list(patterns.items()))
        for hca in host.inventory.hcas
        if any(fnmatchcase(name, pattern) for name in (*_names(hca), hca.pci))
    }


def _names(hca: Hca) -> list[str]:
    return [hca.name, *(port.name for port in hca.ports if not port.name.isdigit())]


def _known(host: Host, candidates: list[Card]) -> dict[str, Affinity]:
    """What was observed, then what the cabling table declares, then what distance suggests."""
    near = by_distance(candidates, len(host.inventory.gpus or ()))
    names = {hca.name for card in candidates for hca in card}
    tabled = {n: Affinity(tuple(sorted(g)), Basis.DECLARED) for n, g in host.declared_gpus.items() if n in names}
    served = {gpu for affinity in tabled.values() for gpu in affinity.gpus}
    return (
        {name: affinity for name, affinity in near.items() if served.isdisjoint(affinity.gpus)}
        | tabled
        | {name: affinity for name, affinity in near.items() if affinity.basis is Basis.OBSERVED}
    )


def _in_order(host: Host, candidates: list[Card], declared: Mapping[str, Role]) -> dict[str, Affinity]:
    count = len(host.inventory.gpus or ())
    fast = fastest(candidates, count)
    chosen = [card for card in candidates if card in fast or card[0].name in declared]
    return pair_off(chosen, list(range(count or len(chosen))), Basis.ASSUMED)


def _pattern(host: Host, affinity: Mapping[str, Affinity]) -> _Pattern:
    hcas = (hca for hca in host.inventory.hcas if hca.name in affinity)
    return frozenset((name, affinity[hca.name].gpus) for hca in hcas for name in _names(hca))


def _like_peers(candidates: list[Card], own: dict[str, Affinity], peers: list[_Pattern]) -> dict[str, Affinity]:
    """Counting a node's NICs goes wrong if one is missing, so a node follows a peer that has all its names."""
    for gpus in map(dict, peers):
        if own and own.keys() <= gpus.keys():
            names = (hca.name for card in candidates for hca in card if hca.name in gpus)
            return {name: Affinity(gpus[name], Basis.ASSUMED) for name in names}
    return own


def _node(host: Host, affinity: dict[str, Affinity], declared: Mapping[str, Role]) -> Node:
    inventory = host.inventory
    # Where two GPUs share each NIC, GPUs 2 and 3 are on rail 1.
    shares = Counter(sorted(len(found.gpus) for found in affinity.values()))
    share = shares.most_common(1)[0][0] if shares else 1
    nics = []
    for card in cards(inventory.hcas):
        for hca in card:
            found = affinity.get(hca.name)
            if not found and declared.get(hca.name) is Role.COMPUTE and hca.gpu_distances:
                found = Affinity((hca.gpu_distances.index(min(hca.gpu_distances)),), Basis.ASSUMED)
            wires = (nic_port(inventory.name, hca.name, port.name) for port in hca.ports)
            role, role_basis = _role(hca, found, inventory.login_address)
            nics.append(
                Nic(
                    node=inventory.name,
                    hca=hca.name,
                    role=declared.get(hca.name, role),
                    role_basis=Basis.DECLARED if hca.name in declared else role_basis,
                    card=card[0].pci or card[0].name,
                    links=tuple(host.links[wire] for wire in wires if wire in host.links),
                    gpus=found.gpus if found else (),
                    rail=found.gpus[0] // share if found else None,
                    rail_basis=found.basis if found else None,
                    bond_mode=hca.bond_mode,
                    guid=hca.guid,
                    addresses=hca.addresses,
                    gids=hca.gids,
                )
            )
    gpu_count = max([len(inventory.gpus or ()), *(nic.gpus[-1] + 1 for nic in nics if nic.gpus)])
    return Node(inventory.name, tuple(nics), gpu_count)


def _role(hca: Hca, affinity: Affinity | None, login_address: str) -> tuple[Role, Basis]:
    if affinity:
        return Role.COMPUTE, affinity.basis
    managed = login_address in hca.addresses or 0 < hca.speed_bps < _STORAGE_BPS
    return Role.MANAGEMENT if managed else Role.STORAGE, Basis.ASSUMED
