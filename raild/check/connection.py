"""`raild check --connect`: one poll of every target, and what each gives and lacks."""

import asyncio
import re
import time
from collections.abc import Callable, Iterator, Sequence

from raild.api.documents import blind_spots
from raild.check import data_unit, needs
from raild.collect.poller import Outlet, Poller
from raild.config.main import Config
from raild.config.targets import targets_of
from raild.detect.snapshot import Snapshot
from raild.engine.engine import Engine, Saved
from raild.formats.fabric_document import Document, outline
from raild.formats.wording import count, hosts
from raild.model.events import Configured
from raild.model.inventory import Declarations, NodeInventory
from raild.model.kinds import Need
from raild.model.names import HostNames
from raild.model.observation import Target
from raild.model.subnet import UFM
from raild.sources.exporters.source import JOINED
from raild.sources.registry import SOURCES
from raild.sources.spec import Offer

AT_ONCE = 64
MAX_WAIT_SECONDS = 60


def unknown_names(declared: Declarations) -> Iterator[str]:
    """These may be devices that raild is not meant to poll, or else misspelt."""
    for known, key, names in (
        (declared.switches, "units", declared.units),
        (declared.switches, "cabling", [row.switch for row in declared.cabling]),
        (declared.nodes, "nvlink_domains", declared.nvlink_domains),
        (declared.nodes, "cabling", [row.node for row in declared.cabling]),
    ):
        directory = HostNames((name, name) for name in known)
        if known and not declared.subnets and (unknown := [name for name in names if not directory.find(name)]):
            yield f"{key} names devices that are not polled; check their spelling: {hosts(unknown)}"


async def connect(config: Config, progress: Callable[[int, Sequence[str]], None]) -> Document:
    """`progress` is told how many targets there are, and which have yet to answer or fail."""
    engine, target_specs = Engine(), targets_of(config)
    pollers = [Poller(target_spec, Outlet.to(engine), patience=MAX_WAIT_SECONDS) for target_spec in target_specs]
    # Answers of any age count here: the first came long before the last target timed out.
    engine.apply(Configured(config.declared, tuple(poller.target for poller in pollers), interval=3600))
    turns = asyncio.Semaphore(AT_ONCE)
    waiting = {poller: poller.target.name for poller in pollers}
    extras: dict[Target, dict[str, bool]] = {}
    health_gaps: dict[Target, tuple[str, ...]] = {}
    progress(len(pollers), list(waiting.values()))

    async def try_once(poller: Poller) -> None:
        poller.source.read_once = True
        async with turns, poller:
            await poller.poll()
            extras[poller.target] = {} if poller.error else await poller.source.try_extras()
            if not poller.error and config.settings.link_health.enabled and (health := await poller.read_health()):
                extras[poller.target] |= SOURCES[poller.target.source].given_in(health)
                health_gaps[poller.target] = health.gaps
        del waiting[poller]
        progress(len(pollers), list(waiting.values()))

    for later in (False, True):
        await asyncio.gather(*(try_once(p) for p in pollers if SOURCES[p.target.source].polled_last == later))
    report = engine.evaluate(time.monotonic(), time.time())
    saved, targets = engine.saved(), []
    for target, status in report.snapshot.targets.items():
        spec = SOURCES[target.source]
        # A subnet answers for its switches.
        if (spec.under, target.kind) == ("infiniband", "switch"):
            continue
        has = (_has(target, report.snapshot, saved) if status.up else {}) | extras.get(target, {})
        lacks = [name for name, given in has.items() if not given]
        missing = [needs.missing(name, _need(target, name, report.snapshot)) for name in lacks]
        targets.append(
            {
                "target": target.name,
                "source": target.source,
                "up": status.up,
                "error": status.error,
                "gives": [name for name, given in has.items() if given],
                "lacks": lacks,
                "missing": missing if status.up else [needs.of_silent(spec)],
                "gaps": report.snapshot.gaps[target] + health_gaps.get(target, ()),
            }
        )
    settings = config.settings
    units, by_target = [], {target: target_spec for target_spec, target in target_specs.items()}
    for name, subnet in settings.subnets.items():
        if subnet.ufm and report.snapshot.targets[ufm := Target(name, UFM, "subnet")].up:
            progress(len(pollers), [f"two samples from the UFM of {name}"])
            units.append(await data_unit.compare(engine, ufm, subnet.ufm.sample_interval, by_target))
    configured = {
        "switches": settings.switches or settings.infiniband,
        "nodes": settings.nodes,
        "jobs": settings.jobs.sources,
    }
    return {
        "targets": targets,
        "groups": _groups(targets),
        "missing": [needs.missing(name, need) for name, need in needs.SECTIONS.items() if not configured[name]],
        "fabric": outline(report.snapshot.fabric),
        "blind_spots": blind_spots(report),
        "data_units": units,
    }


def _groups(targets: list[Document]) -> list[Document]:
    """Those that are alike, each with the details of its first. Failures come last, where the eye is."""
    groups: dict[str, Document] = {}
    for target in sorted(targets, key=lambda target: not target["up"]):
        details = {key: value for key, value in target.items() if key != "target"}
        # Errors that differ only in the address have one cause.
        cause = re.sub(r"(Errno \d+)|\d+", r"\1", (target["error"] or "").replace(target["target"], ""))
        group = groups.setdefault(repr(details | {"error": cause}), {"targets": [], **details})
        group["targets"].append(target["target"])
    return list(groups.values())


def _need(target: Target, name: str, snapshot: Snapshot) -> Offer:
    need = SOURCES[target.source].offers[name]
    if need.meets is Need.NIC_LLDP:
        links = snapshot.fabric.links_of(target.name)
        if links and all(link.switch for link in links):
            return Offer(Need.NOTHING, "none is needed: the switches or the cabling table give this node's cables")
    return need


def _has(target: Target, snapshot: Snapshot, saved: Saved) -> dict[str, bool]:
    if target.kind == "jobs":
        return {count(len(saved.jobs[target.name]), "running job"): True}
    if target.kind == "routes":
        return {count(len(snapshot.routes[target.name].tables.vrfs), "VRF"): True}
    devices = [target.name]
    if target.kind == "subnet":
        devices = [switch.name for switch in snapshot.fabric.switches.values() if switch.subnet == target.name]
        if not SOURCES[target.source].offers:
            return {f"cables, link state and speed of {count(len(devices), 'switch', 'switches')}": True}
    seen = {
        (series.endpoint.scope, series.signal)
        for device in devices
        for reading in snapshot.readings.fresh.get(device, ())
        for series, valid in zip(reading.layout.series, reading.valid, strict=True)
        if valid
    }
    inventory = saved.memory.inventories.get(target.name)
    given = SOURCES[target.source].given(seen, inventory)
    if isinstance(inventory, NodeInventory) and inventory.exported and (node := snapshot.fabric.nodes.get(target.name)):
        cabled = {nic.hca for nic in node.nics if nic.gpus and any(link.switch for link in nic.links)}
        given |= {JOINED: cabled <= {hca.name for hca in inventory.hcas}} if cabled else {}
    return given
