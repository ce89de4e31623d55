"""`raild check --connect`: one poll of every target, and what each gives and lacks."""

import asyncio
import time
from collections.abc import Iterator

from raild.daemon.config import Config
from raild.daemon.poller import Poller
from raild.daemon.targets import recipes
from raild.engine.engine import Engine
from raild.formats.wording import count, hosts
from raild.model import signals
from raild.model.inventory import Declarations, Inventory, NodeInventory
from raild.model.job import JobList
from raild.model.names import HostNames
from raild.model.observation import Observation
from raild.model.signals import Scope
from raild.serve.documents import Document, blind_spots, outline
from raild.sources.node.discovery import shows_affinity

AT_ONCE = 64
MAX_WAIT_SECONDS = 60

_EVIDENCE = {
    "switch": {
        "link state": (Scope.SWITCH_PORT, signals.UP),
        "speed": (Scope.SWITCH_PORT, signals.SPEED),
        "64-bit bytes": (Scope.SWITCH_PORT, signals.TRANSMIT_BYTES),
        "errors": (Scope.SWITCH_PORT, signals.RECEIVE_ERRORS),
        "discards": (Scope.SWITCH_PORT, signals.TRANSMIT_DISCARDS),
        "PFC": (Scope.SWITCH_PORT, signals.RECEIVE_PAUSES),
        "ECN": (Scope.SWITCH_PORT, signals.ECN_MARKED),
        "queue drops": (Scope.SWITCH_PORT, signals.QUEUE_DROPS),
    },
    "node": {
        "link state": (Scope.NIC_PORT, signals.UP),
        "RDMA bytes": (Scope.NIC, signals.TRANSMIT_BYTES),
        "physical bytes": (Scope.NIC_PORT, signals.TRANSMIT_BYTES),
        "CNP": (Scope.NIC, signals.CNP_HANDLED),
        "ACK timeouts": (Scope.NIC, signals.ACK_TIMEOUTS),
        "PFC": (Scope.NIC_PORT, signals.RECEIVE_PAUSES),
        "queue pairs": (Scope.NIC, signals.QUEUE_PAIRS),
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
        if known and (unknown := [name for name in names if not directory.find(name)]):
            yield f"{key} names devices that are not polled; check their spelling: {hosts(unknown)}"


async def connect(config: Config) -> Document:
    engine = Engine()
    pollers = [Poller(recipe, engine, patience=MAX_WAIT_SECONDS) for recipe in recipes(config.settings)]
    # Answers of any age count here: the first came long before the last target timed out.
    engine.configure(config.declared, [poller.target for poller in pollers], interval=3600)
    turns = asyncio.Semaphore(AT_ONCE)

    async def try_once(poller: Poller) -> Observation | JobList | None:
        async with turns, poller:
            return await poller.poll()

    answers = await asyncio.gather(*map(try_once, pollers))
    report = engine.evaluate(time.monotonic(), time.time())
    inventories = engine.saved().memory.inventories
    targets = []
    for poller, answer in zip(pollers, answers, strict=True):
        target = poller.target
        has = _has(answer, inventories.get(target.name)) if answer else {}
        targets.append(
            {
                "target": target.name,
                "source": target.source,
                "up": answer is not None,
                "error": poller.error,
                "gives": [name for name, given in has.items() if given],
                "lacks": [name for name, given in has.items() if not given],
                "gaps": report.gaps[target],
            }
        )
    return {"targets": targets, "fabric": outline(report.snapshot.fabric), "blind_spots": blind_spots(report)}


def _has(answer: Observation | JobList, inventory: Inventory | None) -> dict[str, bool]:
    if isinstance(answer, JobList):
        return {count(len(answer.jobs), "running job"): True}
    seen = {(key.endpoint.scope, key.signal) for key, ok in zip(answer.keys, answer.valid, strict=True) if ok}
    has = {name: needed in seen for name, needed in _EVIDENCE[answer.target.kind].items()}
    if isinstance(inventory, NodeInventory):
        has["LLDP"] = any(port.neighbors for hca in inventory.hcas for port in hca.ports)
        has["GPU affinity"] = shows_affinity(inventory)
    elif inventory:
        has["LLDP"] = any(port.neighbors for port in inventory.ports)
    return has
