"""What the two ways to a node's exporters share: the discovery, the sweep, and what `raild check` says of them."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from raild.formats.hosts.exposition import Sample
from raild.model import signals
from raild.model.grouping import grouped
from raild.model.inventory import Hca, NodeInventory
from raild.model.kinds import Need
from raild.model.observation import Observation, Target
from raild.model.signals import Scope
from raild.sources.base import Source
from raild.sources.exporters.discovery import Discovery, interface_of
from raild.sources.exporters.series import (
    BOOT,
    NETWORK_INFO,
    NODE,
    PORT_INFO,
    RDMA,
    SPEED,
    SUCCESS,
    Scrape,
    port_folder,
)
from raild.sources.node import counters
from raild.sources.node.adapters import Device, Wire, folder
from raild.sources.node.offers import OFFERS as OVER_SSH
from raild.sources.spec import Offer

# The time of the boot moves when the clock is set. No node restarts within this many seconds of its last start.
_BOOT_JITTER_SECONDS = 30

FAILED_COLLECTOR = (
    "node_exporter's infiniband collector fails, so the state of the RDMA devices is unknown; one unreadable file "
    "does that, as on a B200; see its log, or run rdma_exporter with --exclude-devices"
)
_NO_DEVICE = "the exporters list no RDMA device; check the driver, and node_exporter's --collector.infiniband"


class Scraped(NamedTuple):
    samples: list[Sample]
    # This says when each exporter was scraped, on the monotonic clock.
    times: Mapping[str, float]
    # These say which exporters should have been read and were not.
    gaps: tuple[str, ...] = ()


class ExportedNode(Source):
    def __init__(self, name: str, source: str, interfaces: Mapping[str, str]) -> None:
        self.target = Target(name, source, "node")
        self._interfaces = interfaces
        self._inventory: NodeInventory | None = None
        self._devices: set[str] = set()
        # This is when the node started, and how often it has been seen to start again.
        self._booted, self._restarts = 0.0, 0

    @abstractmethod
    async def scrape(self, *, whole: bool) -> Scraped:
        """Return the series of a sweep, or with `whole` also those of a discovery."""

    async def discover(self) -> NodeInventory | None:
        scraped = await self.scrape(whole=True)
        scrape, last = Scrape(scraped.samples), self.last_inventory
        before = last if isinstance(last, NodeInventory) and last.exported else self._inventory
        self._inventory = before
        self._devices = {port.label("device") for port in scrape.ports}
        # A part of the exporters would give the NICs other names, and none would give the node no NIC.
        if not scrape.ports or (before and scraped.gaps and not before.gaps):
            return None
        found = Discovery(scrape, self._interfaces, before).inventory(self.target.name)
        self._inventory = found = replace(found, gaps=tuple(f"at discovery, {gap}" for gap in scraped.gaps))
        return found

    async def sweep(self) -> Observation:
        scraped = await self.scrape(whole=False)
        scrape, hcas = Scrape(scraped.samples), self._inventory.hcas if self._inventory else ()
        self.wants_discovery = any(port.label("device") not in self._devices for port in scrape.ports)
        values = counters.without_repeats(v for hca in hcas for v in counters.read(self._device(hca, scrape), scrape))
        for boot in scrape.of(BOOT):
            self._restarts += bool(self._booted and abs(boot.value - self._booted) > _BOOT_JITTER_SECONDS)
            self._booted = boot.value
        # The exporter that gives the links' state dates the whole.
        main = RDMA if scrape.of(PORT_INFO) else NODE
        at = scraped.times.get(main) or max(scraped.times.values())
        observation = counters.observation(self.target, values, at)
        if (other := scraped.times.get(NODE, at)) != at:
            from_node = [key.endpoint.scope is Scope.NIC_PORT and key.signal in _ONLY_NODE for key in observation.keys]
            observation = replace(observation, times=np.where(from_node, other, at))
        gaps = (*scraped.gaps, *_gaps(scrape, values))
        return replace(observation, boot=str(self._restarts or ""), gaps=gaps)

    def _device(self, hca: Hca, scrape: Scrape) -> Device:
        """Find the hca's ports in this scrape. One that is not there is unknown, since a pod may have taken it."""
        own = [port for port in scrape.ports if port.label("device") == hca.name]
        named = {interface_of(port, self._interfaces) or port.label("port"): port for port in own}
        interfaces, speeds, wires = scrape.by(NETWORK_INFO), scrape.by(SPEED), []
        scrape.files[folder(hca.name)] = ""
        for wire in hca.ports:
            net, port = f"class/net/{wire.name}", named.get(wire.name)
            if wire.name in interfaces:
                # Where the RDMA port speaks, the interface's word from another scrape would only confuse it.
                scrape.files[f"{net}/operstate"] = "unknown" if port else interfaces[wire.name].label("operstate")
            if wire.name in speeds:
                scrape.files[f"{net}/speed"] = str(int(speeds[wire.name].value) * 8 // 10**6)
            wires.append(Wire(wire.name, port and port_folder(port), None if wire.name.isdigit() else wire.name))
        own += [port for port in scrape.ports if port.label("pf_device") == hca.name]
        ports = tuple((port.label("device"), port.label("port")) for port in own)
        listed = frozenset(wire.name for wire in hca.ports if wire.mac and interfaces)
        return Device(hca.name, hca.pci, tuple(wires), ports, listed=listed)


def collector_failed(samples: list[Sample]) -> bool:
    return any(s.name == SUCCESS and s.label("collector") == "infiniband" and not s.value for s in samples)


def _gaps(scrape: Scrape, values: counters.Values) -> list[str]:
    if not scrape.ports:
        return [FAILED_COLLECTOR if collector_failed(scrape.of(SUCCESS)) else _NO_DEVICE]
    states = grouped((value, key.endpoint) for key, value, _ in values if key.signal == signals.UP)
    unknown = [end.name for end in states.get(None, ()) if end.scope is Scope.NIC]
    return [f"the state of {', '.join(unknown)} is unknown: the exporters no longer give it"] if unknown else []


# Of a wire's counters, rdma_exporter has all but these.
_ONLY_NODE = (signals.RECEIVE_BYTES, signals.TRANSMIT_BYTES, signals.TRANSMIT_ERRORS, signals.FEC_FAILED)
_JOIN = "on Ethernet, run rdma_exporter, or name each RDMA device's interface under `interfaces`"
_HW_COUNTERS = f"run rdma_exporter, or node_exporter 1.11 or later, which reads hw_counters; {_JOIN}"
_ETHTOOL = "start node_exporter with --collector.ethtool"
_FIXES = {
    "link state": "keep node_exporter's infiniband and netclass collectors on, or run rdma_exporter",
    "RDMA bytes": f"keep node_exporter's infiniband collector on; {_JOIN}",
    "physical bytes": _ETHTOOL,
    "errors": f"on Ethernet, {_ETHTOOL}, or run rdma_exporter",
    "discards": f"on Ethernet, {_ETHTOOL}, or run rdma_exporter",
    "CNP": _HW_COUNTERS,
    "ACK timeouts": _HW_COUNTERS,
    "PFC": f"{_ETHTOOL}, or run rdma_exporter",
    "LLDP": "no exporter gives neighbours; poll switches that see these NICs, or give a cabling table",
    "GPU affinity": "rail numbers are assumed: start node_exporter with --collector.pcidevice, and run rdma_exporter "
    "for the NICs' PCI addresses (on Ethernet, --collector.ethtool will do); or give gpu_index in a cabling table",
}
_NEVER = {"queue pairs": Need.QUEUE_PAIRS, "NVLink": Need.NVLINK, "light and bit errors": Need.LIGHT | Need.BIT_ERRORS}
OFFERS = {name: OVER_SSH[name]._replace(fix=fix) for name, fix in _FIXES.items()} | {
    name: Offer(need, "raild reads this from no exporter; it takes SSH", shown=lambda _: False)
    for name, need in _NEVER.items()
}
# Only the map shows this one.
JOINED = "its NICs' place on the map"
OFFERS[JOINED] = Offer(
    Need.NIC_STATE | Need.RDMA_BYTES | Need.CNP | Need.ACK_TIMEOUTS,
    "the switches know its NICs by other names than the exporters do, so what is read of them is not used; on "
    f"InfiniBand, let rdma-ndd set node descriptions such as `gpu001 mlx5_0`; {_JOIN}",
)
