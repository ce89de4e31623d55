"""The cables that are there, in the words of a plan, and where one that is planned would have been seen."""

from collections import defaultdict

from raild.model.fabric import Fabric, Link, Tier, wires_of
from raild.model.inventory import PlannedEnd, Role
from raild.model.names import port_key, port_number

Pair = tuple[PlannedEnd, PlannedEnd]


def pair_of(link: Link) -> Pair:
    return PlannedEnd(link.lower.device, link.lower.name), PlannedEnd(link.switch or "", link.port or "")


class ActualCables:
    def __init__(self, fabric: Fabric) -> None:
        self.fabric = fabric
        self.at: defaultdict[tuple[str, str], list[Pair]] = defaultdict(list)
        # A survey shows everything, so a node with the usual hcas that it lacks is absent, not merely out of sight.
        self._whole = all(switch.guid for switch in fabric.switches.values())
        self._hcas = {nic.hca.lower() for nic in fabric.compute_nics}
        self._wires = self._hcas | {link.lower.nic_port.lower() for link in wires_of(fabric.compute_nics)}
        self.cables: list[Pair] = []
        self.between: defaultdict[tuple[str, str], list[Pair]] = defaultdict(list)
        self.compute: set[Pair] = set()
        for link in fabric.links:
            if link.switch and not link.missing:
                self._add(link)
        self.devices = {end.device for cable in self.cables for end in cable}

    def _add(self, link: Link) -> None:
        cable = pair_of(link)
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
