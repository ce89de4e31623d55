"""raild remembers the fabric, because a dead link vanishes from LLDP just when it matters most."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from raild.model.interning import interned
from raild.model.inventory import Declarations, Hca, Inventory, NicPort, NodeInventory, SwitchInventory
from raild.model.observation import Endpoint, nic_port, switch_port
from raild.model.subnet import Survey
from raild.topology.surveys import remember

# The ends are in no particular order.
Cable = tuple[Endpoint, Endpoint]


@dataclass(frozen=True)
class KnownTopology:
    # This has the last inventory of each device, least recent first.
    inventories: Mapping[str, Inventory] = field(default_factory=dict)
    cables: tuple[Cable, ...] = ()
    # This maps each leaf to the name of its unit.
    unit_names: Mapping[str, str] = field(default_factory=dict)
    # The key is the subnet's name.
    surveys: Mapping[str, Survey] = field(default_factory=dict)

    def learn(self, inventory: Inventory | Survey) -> "KnownTopology":
        if isinstance(inventory, Survey):
            survey = remember(self.surveys.get(inventory.name), inventory)
            return replace(self, surveys={**self.surveys, survey.name: survey})
        inventories = dict(self.inventories)
        inventories.pop(inventory.name, None)
        inventories[inventory.name] = interned(self._merged(inventory))
        return replace(self, inventories=inventories)

    def knows(self, inventory: Inventory) -> bool:
        """Tell whether to learn this would only make its device the most recent."""
        return self._merged(inventory) == self.inventories.get(inventory.name)

    def confirm(self, devices: Sequence[str]) -> "KnownTopology":
        """Make these the most recent, in this order. It copies the whole table, so give it many at a time."""
        if not devices:
            return self
        inventories = dict(self.inventories)
        for name in filter(inventories.__contains__, devices):
            inventories[name] = inventories.pop(name)
        return replace(self, inventories=inventories)

    def _merged(self, inventory: Inventory) -> Inventory:
        before = self.inventories.get(inventory.name)
        if isinstance(inventory, NodeInventory) and isinstance(before, NodeInventory):
            return replace(_merge(before, inventory), nvlink=before.nvlink)
        return inventory

    def retire(self, declared: Declarations, up: Callable[[Endpoint], object] = lambda _: False) -> "KnownTopology":
        """Forget the devices that were taken out of the configuration, and their cables, unless those are `up`."""
        switches, nodes = set(declared.switches), set(declared.nodes)
        kept = {
            name: inventory
            for name, inventory in self.inventories.items()
            if name in (nodes if isinstance(inventory, NodeInventory) else switches)
        }
        gone = self.inventories.keys() - kept.keys()
        cables = tuple(cable for cable in self.cables if gone.isdisjoint(end.device for end in cable))
        cut = set(self.cables).difference(cables)
        loose = {end for cable in cut for end in cable if end.device not in gone and not up(end)}
        units = {leaf: unit for leaf, unit in self.unit_names.items() if leaf not in gone}
        surveys = {s.name: self.surveys[s.name] for s in declared.subnets if s.name in self.surveys}
        return KnownTopology(uncabled(kept, loose), cables, units, surveys)


def uncabled(inventories: Mapping[str, Inventory], ends: Collection[Endpoint]) -> dict[str, Inventory]:
    """Forget all that was seen at these ends. The other devices' inventories stay the same objects."""
    touched = {end.device for end in ends}
    return {name: _uncabled(found, ends) if name in touched else found for name, found in inventories.items()}


def _uncabled(inventory: Inventory, ends: Collection[Endpoint]) -> Inventory:
    name = inventory.name
    if isinstance(inventory, SwitchInventory):
        ports = (replace(p, neighbors=()) if switch_port(name, p.name) in ends else p for p in inventory.ports)
        return replace(inventory, ports=tuple(ports))

    def wire(hca: Hca, port: NicPort) -> NicPort:
        return replace(port, neighbors=(), seen_up=False) if nic_port(name, hca.name, port.name) in ends else port

    return replace(inventory, hcas=tuple(replace(h, ports=tuple(wire(h, p) for p in h.ports)) for h in inventory.hcas))


def _merge(before: NodeInventory, now: NodeInventory) -> NodeInventory:
    """Keep what a fault hides: the speed of a link that is down, a GPU or an hca that fell off the bus."""
    old = {hca.pci or hca.name: hca for hca in before.hcas if hca.pci not in now.management_functions}
    new = {hca.pci or hca.name: hca for hca in now.hcas}
    # If there are new addresses, the hardware was changed, and the old is gone for good.
    lost_gpus = new.keys() <= old.keys() and len(now.gpus or ()) < len(before.gpus or ())
    hcas = [_merge_hca(old[key], hca, lost_gpus) if key in old else hca for key, hca in new.items()]
    if new.keys() < old.keys():
        names = {hca.name for hca in hcas}
        hcas += [replace(h, name=key) if h.name in names else h for key, h in old.items() if key not in new]
    if lost_gpus:
        # A reboot without that GPU hands out the minors anew.
        minors = before.gpu_minors if before.boot == now.boot else ()
        now = replace(now, gpus=before.gpus, gpu_addresses=before.gpu_addresses, gpu_minors=minors)
    return replace(now, hcas=tuple(hcas))


def _merge_port(before: NicPort, now: NicPort) -> NicPort:
    speed = max(now.speed_bps or 0, before.speed_bps or 0) or None
    return replace(now, speed_bps=speed, seen_up=now.seen_up or before.seen_up)


def _merge_hca(before: Hca, now: Hca, keep_distances: bool) -> Hca:
    if before.away or now.away:
        return now if before.away else replace(before, pcie=now.pcie)
    old = {port.name: port for port in before.ports}
    if all(port.name.isdigit() for port in now.ports) and now.link_layer == before.link_layer != "InfiniBand":
        # While a driver loads, the hca is there before the interfaces that name its wires.
        now = now if all(map(str.isdigit, old)) else replace(now, ports=before.ports, bond_mode=before.bond_mode)
    ports = tuple(_merge_port(old[port.name], port) if port.name in old else port for port in now.ports)
    if now.name == before.name and not before.bond_mode and {port.name for port in ports} < old.keys():
        # A dead port of an adapter with many can look like one of those that are never used.
        ports += tuple(port for port in before.ports if port.seen_up and all(port.name != p.name for p in ports))
    return replace(now, ports=ports, gpu_distances=(before if keep_distances else now).gpu_distances)
