"""Find the cards of a node that shows no PCI addresses, from the names of its interfaces."""

import re
from collections.abc import Iterable

from raild.model.grouping import grouped
from raild.model.inventory import Hca
from raild.model.names import natural
from raild.topology.affinity import Card
from raild.topology.hosts import Host

# This matches systemd's ens1f0np0 and enp24s0np1, biosdevname's p1p2, and a plane as in eth_r0_p3.
_PORT_OF_CARD = re.compile(r"(?<=\d)(f\d(np\d)?|np\d|_?p\d)$")
# Nodes are built with these numbers of GPUs.
GPU_COUNTS = (4, 8)


def card_name(interface: str) -> str:
    return _PORT_OF_CARD.sub("", interface)


def cards(host: Host, hcas: Iterable[Hca]) -> list[Card]:
    """The ports of one card serve one GPU, unless the node is cabled as if each had a GPU of its own."""
    reached = [link.switch for link in host.links.values() if link.switch]
    wires, switches = len(reached), len(set(reached))
    apart = wires in GPU_COUNTS and switches in (1, wires)
    named = sorted(((hca.ports[0].name, hca) for hca in hcas), key=lambda pair: natural(pair[0]))
    return list(map(tuple, grouped((name if apart else card_name(name), hca) for name, hca in named).values()))
