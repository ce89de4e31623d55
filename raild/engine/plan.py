"""What those who poll may ask of the engine. It is a live view, since a poll out of turn cannot wait for a report."""

from collections.abc import Mapping
from dataclasses import replace

from raild.counters.history import Reading
from raild.engine.port_names import PortNameMerger
from raild.engine.subnets import Subnets
from raild.model.fabric import Fabric
from raild.model.inventory import Inventory
from raild.model.link_health import HealthReport
from raild.model.observation import Endpoint, Target, TargetStatus
from raild.model.shard import Shard, Share
from raild.model.subnet import Survey
from raild.topology.memory import KnownTopology


class PollPlan:
    """Nothing here changes anything. `Intake` adds the methods that do, and only the engine has those."""

    def __init__(self, memory: KnownTopology, shard: Shard) -> None:
        self.memory, self.share = memory, Share(shard)
        # The last evaluation made this.
        self.fabric = Fabric()
        self._subnets = Subnets({}, ())
        self._port_names = PortNameMerger()
        self._targets: dict[Target, TargetStatus] = {}
        self._readings: dict[Target, Reading] = {}

    def last_heard(self, device: str) -> float:
        reading = self._links(device)
        return reading.received if reading else float("-inf")

    def last_said_up(self, end: Endpoint) -> bool | None:
        reading = self._links(end.device)
        state = reading.link_state(end) if reading else None
        return state.up if state else None

    def _links(self, device: str) -> Reading | None:
        readings = filter(None, map(self._readings.get, self._port_names.targets.get(device, ())))
        return max((r for r in readings if r.layout.has_link_state), key=lambda r: r.received, default=None)

    def counts(self, switch: str) -> bool:
        """Tell whether the counters of a switch are wanted, by its name or its GUID."""
        return self._subnets.names.get(switch, switch) in self.share

    @property
    def names_by_guid(self) -> Mapping[str, str]:
        return self._subnets.names

    def remembered(self, target: Target) -> Inventory | Survey | None:
        """Return what is known of a node or a subnet, whose sources build on that."""
        if target.kind == "subnet":
            return self.memory.surveys.get(target.name)
        return self.memory.inventories.get(target.name) if target.kind == "node" else None

    def port_name(self, target: Target, port: str) -> str:
        """Return what the map calls a port that this source calls so."""
        return self._port_names.port_name(target, port)

    def named(self, report: HealthReport) -> HealthReport:
        """Give the ports of a report the names that the map has for them."""

        def place(end: Endpoint) -> Endpoint:
            device = self._subnets.names.get(end.device) or end.device or report.target.name
            return Endpoint(end.scope, device, self.port_name(report.target, end.name), end.nic_port)

        named = ((port, place(port.end), port.far and place(port.far)) for port in report.ports)
        ports = (p if (p.end, p.far) == (end, far) else replace(p, end=end, far=far) for p, end, far in named)
        return replace(report, ports=tuple(ports))

    @property
    def all_tried(self) -> bool:
        return all(status.last_attempt is not None for status in self._targets.values())
