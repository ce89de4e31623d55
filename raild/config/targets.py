"""The sources that a configuration asks for."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

from raild.config.main import Config, explained
from raild.config.settings import Settings
from raild.model.observation import Target
from raild.model.shard import Depth
from raild.sources.base import Source
from raild.sources.map_only import MapOnly
from raild.sources.registry import under
from raild.sources.settings import fill, join_address, split_address


@dataclass(frozen=True)
class TargetSpec:
    """Two are equal if they would make the same source, so that a reload leaves that source running."""

    make: Callable[[], Source] = field(compare=False)
    identity: tuple[object, ...]
    interval: float
    discovery_interval: float
    # This is None if link health is not to be read.
    health_interval: float | None = None
    depth: Depth = Depth.COUNTERS
    by_lane: bool = False

    def source(self) -> Source:
        source = MapOnly(self.make) if self.depth is Depth.MAP else self.make()
        source.by_lane = self.by_lane
        return source


def target_specs(settings: Settings) -> Iterator[TargetSpec]:
    # Each place is the key that it is under, its section, its name and its address.
    places = [
        *(("switches", group, name, group.address) for group in settings.switches for name in group.names),
        *(("nodes", group, name, group.address) for group in settings.nodes for name in group.names),
        *(("infiniband", subnet, name, "") for name, subnet in settings.subnets.items()),
        ("jobs", settings.jobs, "", ""),
    ]
    for key, section, name, template in places:
        for spec in under(key):
            if not spec.make or (own := spec.settings_in(section)) is None:
                continue
            # A section may have an interval of its own.
            address, interval = fill(template, name), getattr(own, "interval", None) or settings.interval
            if spec.default_port:
                host, port = split_address(address, spec.default_port)
                address = join_address(host, own.port or port)
            arguments = (*filter(None, (name, address)), own, interval)
            yield TargetSpec(
                make=partial(spec.make, *arguments),
                identity=(spec.name, *arguments),
                interval=interval,
                discovery_interval=settings.discovery_interval,
                health_interval=settings.link_health.interval if settings.link_health.enabled else None,
                by_lane=settings.metrics.queue_detail,
            )


def targets_of(config: Config, known: Mapping[TargetSpec, Target] | None = None) -> dict[TargetSpec, Target]:
    """Each source that is not known is made once, which shows that it can be. None of them connects to anything."""
    with explained(config.path):
        return {
            target_spec: (known or {}).get(target_spec) or target_spec.make().target
            for target_spec in target_specs(config.settings)
        }
