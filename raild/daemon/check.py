"""`raild check --connect`: one poll of every target, and what each gives and lacks."""

import asyncio
import time
from collections.abc import Iterator

from raild.daemon.config import Config
from raild.daemon.poller import Poller
from raild.daemon.targets import recipes
from raild.detect.snapshot import Snapshot
from raild.engine.engine import Engine, Saved
from raild.formats.fabric_document import Document, outline
from raild.formats.wording import count, hosts
from raild.model import signals
from raild.model.inventory import Declarations, NodeInventory
from raild.model.names import HostNames
from raild.model.observation import Target
from raild.model.signals import Scope
from raild.serve.documents import blind_spots
from raild.sources.node.discovery import shows_affinity

AT_ONCE = 64
MAX_WAIT_SECONDS = 60

_ETHERNET_ONLY = ("physical bytes", "CNP", "PFC", "LLDP")
_EVIDENCE = {
    "snmp": {
        "link state": (Scope.SWITCH_PORT, signals.UP),
        "speed": (Scope.SWITCH_PORT, signals.SPEED),
        "64-bit bytes": (Scope.SWITCH_PORT, signals.TRANSMIT_BYTES),
        "errors": (Scope.SWITCH_PORT, signals.RECEIVE_ERRORS),
        "discards": (Scope.SWITCH_PORT, signals.TRANSMIT_DISCARDS),
        "PFC": (Scope.SWITCH_PORT, signals.RECEIVE_PAUSES),
        "ECN": (Scope.SWITCH_PORT, signals.ECN_MARKED),
        "queue drops": (Scope.SWITCH_PORT, signals.QUEUE_DROPS),
    },
    "ssh": {
        "link state": (Scope.NIC_PORT, signals.UP),
        "RDMA bytes": (Scope.NIC, signals.TRANSMIT_BYTES),
        "physical bytes": (Scope.NIC_PORT, signals.TRANSMIT_BYTES),
        "CNP": (Scope.NIC, signals.CNP_HANDLED),
        "ACK timeouts": (Scope.NIC, signals.ACK_TIMEOUTS),
        "PFC": (Scope.NIC_PORT, signals.RECEIVE_PAUSES),
        "queue pairs": (Scope.NIC, signals.QUEUE_PAIRS),
    },
    "perfquery": {
        "bytes": (Scope.SWITCH_PORT, signals.TRANSMIT_BYTES),
        "errors": (Scope.SWITCH_PORT, signals.SYMBOL_ERRORS),
        "transmit waits": (Scope.SWITCH_PORT, signals.TRANSMIT_WAIT),
    },
}


def unknown_names(declared: Declarations) -> Iterator[str]:
    """These may be devices that raild is not meant to poll, or else misspelt."""
    for known, key, names in (
        (declared.switches, "units", declared.units),
        (declared.switches, "cabling", [row.switch for row in declared.cabling]),
        (declared.nodes, "cabling", [row.node for row in declared.cabling]),
    ):
        directory = HostNames((name, name) for name in known)
        if known and not declared.subnets and (unknown := [name for name in names if not directory.find(name)]):
            yield f"{key} names devices that are not polled; check their spelling: {hosts(unknown)}"


async def connect(config: Config) -> Document:
    engine = Engine()
    pollers = [Poller(recipe, engine, patience=MAX_WAIT_SECONDS) for recipe in recipes(config.settings)]
    # Answers of any age count here: the first came long before the last target timed out.
    engine.configure(config.declared, [poller.target for poller in pollers], interval=3600)
    turns = asyncio.Semaphore(AT_ONCE)

    async def try_once(poller: Poller) -> None:
        async with turns, poller:
            await poller.poll()

    await asyncio.gather(*map(try_once, pollers))
    report = engine.evaluate(time.monotonic(), time.time())
    saved, targets = engine.saved(), []
    for target, status in report.snapshot.targets.items():
        if (target.source, target.kind) == ("infiniband", "switch"):
            continue
        has = _has(target, report.snapshot, saved) if status.up else {}
        targets.append(
            {
                "target": target.name,
                "source": target.source,
                "up": status.up,
                "error": status.error,
                "gives": [name for name, given in has.items() if given],
                "lacks": [name for name, given in has.items() if not given],
                "gaps": report.gaps[target],
            }
        )
    return {"targets": targets, "fabric": outline(report.snapshot.fabric), "blind_spots": blind_spots(report)}


def _has(target: Target, snapshot: Snapshot, saved: Saved) -> dict[str, bool]:
    if target.kind == "jobs":
        return {count(len(saved.jobs[target.name]), "running job"): True}
    devices = [target.name]
    if target.kind == "subnet":
        devices = [switch.name for switch in snapshot.fabric.switches.values() if switch.subnet == target.name]
        if target.source == "infiniband":
            return {f"cables, link state and speed of {count(len(devices), 'switch', 'switches')}": True}
    seen = {
        (series.endpoint.scope, series.signal)
        for device in devices
        for reading in snapshot.readings.fresh.get(device, ())
        for series, valid in zip(reading.layout.series, reading.valid, strict=True)
        if valid
    }
    has = {name: needed in seen for name, needed in _EVIDENCE[target.source].items()}
    inventory = saved.memory.inventories.get(target.name)
    if isinstance(inventory, NodeInventory):
        has["LLDP"] = any(port.neighbors for hca in inventory.hcas for port in hca.ports)
        has["GPU affinity"] = shows_affinity(inventory)
        if inventory.hcas and all(hca.link_layer == "InfiniBand" for hca in inventory.hcas):
            has = {name: given for name, given in has.items() if name not in _ETHERNET_ONLY}
    elif inventory:
        has["LLDP"] = any(port.neighbors for port in inventory.ports)
    return has
