"""A subnet is polled as one target, by GUID. This gives its switches their names, and makes each a target."""

from collections.abc import Mapping
from dataclasses import replace

from raild.model.inventory import Subnet
from raild.model.observation import Key, Observation, Target
from raild.model.subnet import Survey
from raild.topology.descriptions import switch_names


def counters_target(subnet: str) -> Target:
    return Target(subnet, "perfquery", "subnet")


class Subnets:
    def __init__(self, surveys: Mapping[str, Survey], declared: tuple[Subnet, ...]) -> None:
        self.names = switch_names(surveys, declared)
        # By subnet, then by GUID.
        self.switches = {
            subnet.name: {
                guid: Target(self.names[guid], "infiniband", "switch")
                for guid in sorted(surveys[subnet.name].switches if subnet.name in surveys else ())
            }
            for subnet in declared
        }
        self._keys: dict[Target, tuple[tuple[Key, ...], tuple[Key, ...]]] = {}

    def parts(self, subnet: str) -> list[Target]:
        """The targets that fail when the subnet cannot be read."""
        return [counters_target(subnet), *self.switches[subnet].values()]

    def named(self, seen: Observation) -> Observation | None:
        name = self.names.get(seen.target.name)
        if name is None:
            return None
        if seen.target not in self._keys or self._keys[seen.target][0] is not seen.keys:
            ends = {end: end._replace(device=name) for end in {key.endpoint for key in seen.keys}}
            self._keys[seen.target] = seen.keys, tuple(Key(ends[key[0]], *key[1:]) for key in seen.keys)
        # A switch that replaces another under its name has counters of its own.
        return replace(
            seen, target=seen.target._replace(name=name), keys=self._keys[seen.target][1], boot=seen.target.name
        )
