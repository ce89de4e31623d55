"""Give each NIC a role and a rail. A rail follows the GPU; the digits in mlx5_N never count."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase

from raild.model.fabric import Basis, Nic, Node
from raild.model.inventory import Hca, Role
from raild.model.observation import nic_port
from raild.topology import exported, interfaces
from raild.topology.affinity import Affinity, Card, by_distance, cards
from raild.topology.guesses import Guess, Subject, guess, spellings
from raild.topology.hosts import Host

# A NIC without a GPU is taken for storage from this speed up.
_STORAGE_BPS = 100 * 10**9


def assign(hosts: list[Host], roles: Mapping[str, Mapping[str, Role]], planes: Mapping[str, str]) -> list[Node]:
    """`planes` has the plane of each switch."""
    declared = {h.inventory.name: _declared_roles(h, roles.get(h.inventory.name, {})) for h in hosts}
    # Among GPU nodes, one whose PCI tree shows no GPU is a service host.
    gpus_seen = any(host.inventory.gpus for host in hosts)
    # So is one that the table gives no GPU, where it gives them to others.
    gpus_tabled = any(host.declared_gpus for host in hosts)
    subjects = []
    for host in (host for host in hosts if not host.service and not host.unidentified):
        own = declared[host.inventory.name]
        candidates = _cards(host, (h for h in host.inventory.hcas if own.get(h.name, Role.COMPUTE) is Role.COMPUTE))
        known = _known(host, candidates)
        if not known:
            candidates = [card for card in candidates if card[0].name in own or card[0].name not in host.storage_hcas]
        if known or not ((gpus_seen and host.inventory.gpus == ()) or (gpus_tabled and host.basis is Basis.DECLARED)):
            subjects.append(Subject(host, candidates, frozenset(own), known))
    crowds = Counter(switch for host in hosts for switch in {link.switch for link in host.links.values()} if switch)
    found = {s.host.inventory.name: Guess(s.known, 0) for s in subjects} | guess(subjects, planes, crowds)
    return [_node(h, found.get(h.inventory.name, Guess({}, 0)), declared[h.inventory.name], planes) for h in hosts]


def _cards(host: Host, hcas: Iterable[Hca]) -> list[Card]:
    by_name = host.basis is Basis.ASSUMED or exported.only_interfaces(host.inventory)
    return interfaces.cards(host, hcas) if by_name else cards(hcas)


def _declared_roles(host: Host, patterns: Mapping[str, Role]) -> dict[str, Role]:
    """An hca takes the role of the first pattern that matches it, one of its interfaces or its PCI address."""
    return {
        hca.name: role
        for pattern, role in reversed(list(patterns.items()))
        for hca in host.inventory.hcas
        if any(fnmatchcase(name, pattern) for name in (*spellings(hca), hca.pci))
    }


def _known(host: Host, candidates: list[Card]) -> dict[str, Affinity]:
    """Prefer what was observed, then what the cabling table declares, then what distance suggests."""
    near = by_distance(candidates, len(host.inventory.gpus or ()))
    names = {hca.name for card in candidates for hca in card}
    tabled = {n: Affinity(tuple(sorted(g)), Basis.DECLARED) for n, g in host.declared_gpus.items() if n in names}
    served = {gpu for affinity in tabled.values() for gpu in affinity.gpus}
    return (
        {name: affinity for name, affinity in near.items() if served.isdisjoint(affinity.gpus)}
        | tabled
        | {name: affinity for name, affinity in near.items() if affinity.basis is Basis.OBSERVED}
    )


def _node(host: Host, guessed: Guess, declared: Mapping[str, Role], planes: Mapping[str, str]) -> Node:
    inventory, affinity = host.inventory, guessed.affinity
    # Where two GPUs share each NIC, GPUs 2 and 3 are on rail 1.
    shares = Counter(sorted(len(found.gpus) for found in affinity.values()))
    share = shares.most_common(1)[0][0] if shares else 1
    nics = []
    for card in _cards(host, inventory.hcas):
        for hca in card:
            found = affinity.get(hca.name)
            if not found and declared.get(hca.name) is Role.COMPUTE and hca.gpu_distances:
                found = Affinity((hca.gpu_distances.index(min(hca.gpu_distances)),), Basis.ASSUMED)
            wires = (nic_port(inventory.name, hca.name, port.name) for port in hca.ports)
            links = tuple(host.links[wire] for wire in wires if wire in host.links)
            on_planes = {planes.get(link.switch or "") for link in links}
            role, role_basis = _role(host, hca, found)
            nics.append(
                Nic(
                    node=inventory.name,
                    hca=hca.name,
                    role=declared.get(hca.name, role),
                    role_basis=Basis.DECLARED if hca.name in declared else role_basis,
                    card=card[0].pci or card[0].name,
                    links=links,
                    gpus=found.gpus if found else (),
                    rail=found.gpus[0] // share if found else None,
                    rail_basis=found.basis if found else None,
                    bond_mode=hca.bond_mode,
                    guid=hca.guid,
                    addresses=hca.addresses,
                    gids=hca.gids,
                    plane=on_planes.pop() if len(on_planes) == 1 else None,
                    gpu_distances=hca.gpu_distances,
                    pcie=hca.pcie,
                )
            )
    gpu_count = max([len(inventory.gpus or ()) or guessed.gpu_count, *(nic.gpus[-1] + 1 for nic in nics if nic.gpus)])
    node = Node(inventory.name, tuple(nics), gpu_count, None, host.basis, host.unidentified, inventory.addresses)
    return replace(node, gpu_labels=inventory.gpus or (), gpu_minors=inventory.gpu_minors)


def _role(host: Host, hca: Hca, affinity: Affinity | None) -> tuple[Role, Basis]:
    if affinity:
        return Role.COMPUTE, affinity.basis
    if host.unidentified and not host.service:
        return Role.COMPUTE, Basis.ASSUMED
    managed = host.inventory.login_address in hca.addresses or 0 < hca.speed_bps < _STORAGE_BPS
    return Role.MANAGEMENT if managed else Role.STORAGE, Basis.ASSUMED
