"""Makes one switch of what several sources say of it. They may name its ports differently, as SONiC's do."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from raild.model.grouping import grouped
from raild.model.inventory import Inventory, SwitchInventory, SwitchPort
from raild.model.names import port_key
from raild.model.observation import Key, Observation, Target


class PortNameMerger:
    def __init__(self) -> None:
        # Each switch's targets are in order of preference.
        self.targets: dict[str, list[Target]] = {}
        # The least recent comes first.
        self.inventories: dict[Target, SwitchInventory] = {}
        self._names: dict[Target, Mapping[str, str]] = {}
        # These are the keys of each target's last observation, as given and as renamed.
        self._keys: dict[Target, tuple[tuple[Key, ...], tuple[Key, ...]]] = {}

    def configure(self, targets: Iterable[Target]) -> None:
        self.targets = grouped((target.name, target) for target in targets)
        self.inventories = {t: found for t, found in self.inventories.items() if t in self.targets.get(t.name, ())}
        self._names = {target: names for target, names in self._names.items() if target in self.inventories}
        self._keys = {}

    def learn(self, target: Target, found: SwitchInventory, remembered: Inventory | None) -> SwitchInventory:
        self.inventories.pop(target, None)
        # An equal copy would only take room.
        found = remembered if isinstance(remembered, SwitchInventory) and remembered == found else found
        self.inventories[target] = found
        ports: dict[str, SwitchPort] = {}
        targets = [one for one in self.targets.get(target.name, [target]) if one.kind == "switch"]
        if targets == [target]:
            self._names.pop(target, None)
            return found
        for one in targets:
            self._keys.pop(one, None)
            if one in self.inventories:
                self._names[one] = _add(ports, self.inventories[one].ports)
            elif isinstance(remembered, SwitchInventory) and not ports:
                # Until that source answers, the ports keep the names that it gave them.
                _add(ports, [replace(port, neighbors=()) for port in remembered.ports])
        latest_first = [(t, seen) for t, seen in reversed(self.inventories.items()) if t in targets]
        for one, seen in latest_first:
            if any(port.neighbors for port in seen.ports):
                neighbors = {self.port_name(one, port.name): port.neighbors for port in seen.ports}
                ports = {name: replace(p, neighbors=neighbors.get(name, p.neighbors)) for name, p in ports.items()}
                break
        known = [self.inventories[one] for one in targets if one in self.inventories]
        texts = {
            field: next(filter(None, (getattr(seen, field) for seen in known)), "")
            for field in ("system_name", "chassis_id", "description")
        }
        return replace(known[0], ports=tuple(ports.values()), **texts)  # type: ignore[arg-type]

    def port_name(self, target: Target, port: str) -> str:
        return self._names.get(target, {}).get(port, port)

    def rename(self, seen: Observation) -> Observation:
        names = self._names.get(seen.target)
        if not names or all(own == joined for own, joined in names.items()):
            return seen
        given, renamed = self._keys.get(seen.target, ((), ()))
        if given is not seen.keys:
            ends = {end: end._replace(name=names.get(end.name, end.name)) for end in {k.endpoint for k in seen.keys}}
            renamed = tuple(key._replace(endpoint=ends[key.endpoint]) for key in seen.keys)
            self._keys[seen.target] = seen.keys, renamed
        return replace(seen, keys=renamed)


def _add(joined: dict[str, SwitchPort], ports: Sequence[SwitchPort]) -> dict[str, str]:
    """Return each port's name among the joined ones.

    One port's alias can be another's name, so the whole switch is matched in one way: the one that fits most ports.
    """
    by_name = {port_key(name): name for name in joined}
    by_alias = {port_key(alias): p.name for p in joined.values() for alias in p.aliases if not alias.isdigit()}
    ways = [
        {p.name: by_name[key] for p in ports if (key := port_key(p.name)) in by_name},
        {p.name: by_name[key] for p in ports for key in map(port_key, p.aliases) if key in by_name},
        {p.name: by_alias[key] for p in ports if (key := port_key(p.name)) in by_alias},
    ]
    names = max(ways, key=lambda way: len(set(way.values())))
    for port in ports:
        if port.name in names:
            known = joined[names[port.name]]
            aliases = dict.fromkeys((*known.aliases, *(a for a in (port.name, *port.aliases) if a != known.name)))
            joined[known.name] = replace(known, aliases=tuple(aliases), neighbors=known.neighbors or port.neighbors)
        else:
            name = names[port.name] = f"{port.name} (2)" if port.name in joined else port.name
            joined[name] = replace(port, name=name)
    return names
