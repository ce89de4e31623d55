"""Follows the inventories. A new device is watched at once, and one that is no longer listed is retired with care.

Inventories drop a device when it dies, which is when it matters most. So it is retired only once it is seen well.
"""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from raild.api.documents import inventory_lines
from raild.api.state import AppState
from raild.config.inventory import SECTIONS, Inventory, Roll, cut_short, expand, first_rolls, inventories_of, owners
from raild.config.main import Config
from raild.daemon.saving import noting
from raild.detect.registry import Class, is_a
from raild.engine.plan import PollPlan
from raild.engine.report import Report
from raild.formats.schedulers import hostlist
from raild.formats.wording import hosts
from raild.model.answers.status import InventoryJson
from raild.model.errors import ConfigError, FormatError, RaildError
from raild.model.finding import Severity
from raild.model.grouping import grouped
from raild.model.inventory import NodeInventory
from raild.model.names import HostNames, printable
from raild.sources.files import in_thread
from raild.store import inventory_file
from raild.store.inventory_file import StoredInventories

log = logging.getLogger("raild")

# A disk that hangs holds up the following of the inventories for this long.
SAVE_SECONDS = 10.0


class InventoryKeeper:
    """`add_to` runs in a thread, so what it shares with the event loop is replaced and never altered."""

    def __init__(
        self, folder: Path, plan: PollPlan, site: Callable[[], AppState], in_force: Callable[[], Config]
    ) -> None:
        self._folder, self._plan, self._site, self._in_force = folder, plan, site, in_force
        self._stored = inventory_file.load(folder)
        self._started = False
        # Both are by key. Only `add_to` writes the first, which counts until the keeper has a roll of its own.
        self._first: Mapping[str, Roll] = {}
        self._own: Mapping[str, Roll] = {}
        # These spared devices are to go at the next renewal.
        self._let_go: frozenset[str] = frozenset()
        # Good answers have lacked each of these spared devices since this time.
        self._lacked: Mapping[str, float] = {}
        self._asked: dict[str, float] = {}
        self._wake = asyncio.Event()
        self._said: set[str] = set()
        self._failing: set[str] = set()
        self._refusal = ""
        self._problems: dict[str, str] = {}

    @property
    def _inventories(self) -> list[Inventory]:
        return inventories_of(self._in_force().as_written)

    @property
    def _rolls(self) -> dict[str, Roll]:
        return {own.key: self._own.get(own.key) or self._first[own.key] for own in self._inventories}

    @property
    def _spared(self) -> dict[str, str]:
        """Return the devices that are on the map and in no list, each with its section. They are not polled.

        They date from before a group had its list, or its present filter. They stay until it has had one for a while,
        and their findings and jobs are over.
        """
        config = self._in_force()
        polled = {name for key in SECTIONS for group in getattr(config.settings, key) for name in group.names}
        sections = {own.section for own in self._inventories}
        spared = ((name, key) for key in sections for name in getattr(config.declared, key) if name not in polled)
        return {name: key for name, key in spared if name not in self._let_go}

    def add_to(self, config: Config) -> Config:
        wanted = inventories_of(config.settings)
        if self._started:
            rolls, spared = self._rolls, self._spared
        else:
            stored = ((own, self._stored.devices.get(own.key, ())) for own in wanted)
            rolls = {own.key: Roll.of(rows, own) for own, rows in stored if rows}
            spared = dict(self._stored.spared)
        new = [own for own in wanted if own.key not in rolls]
        rolls |= first_rolls(config.settings, new) if new else {}
        whole = expand(config, rolls)
        polled = {*whole.declared.switches, *whole.declared.nodes}
        mapped = self._plan.memory.inventories.items()
        others = {n: SECTIONS[isinstance(found, NodeInventory)] for n, found in mapped if n not in polled}
        for own in new:
            lost = {name: key for name, key in others.items() if key == own.section}
            if lost and self._started and (problem := rolls[own.key].problem):
                raise ConfigError(f"{config.path}: {own.label}: {problem}; raild would stop polling {hosts(lost)}")
            spared |= lost
        self._first, self._started = rolls, True

        def kept(key: str) -> Iterator[str]:
            yield from getattr(whole.declared, key)
            if any(own.section == key for own in wanted):
                yield from (name for name in spared if spared[name] == key and name not in polled)

        switches, nodes = (tuple(kept(key)) for key in SECTIONS)
        return replace(whole, declared=replace(whole.declared, switches=switches, nodes=nodes))

    def release(self, target: str) -> list[str]:
        """Retire these devices on an operator's word, and return them, if no inventory lists any of them."""
        rolls = self._rolls
        names = (name for own in owners(self._in_force().as_written, rolls).values() for name in own)
        listed = {name for roll in rolls.values() for name in roll.listed}
        unlisted = HostNames((name, name) for name in (*names, *self._spared) if name not in listed)
        try:
            found = list(map(unlisted.find, hostlist.expand(target)))
        except FormatError:
            return []
        if None in found:
            return []
        self._retire(gone := list(filter(None, found)), "`raild forget` asked for it")
        self._wake.set()
        return gone

    def describe(self) -> list[InventoryJson]:
        rolls, spared = self._rolls, self._spared
        names = owners(self._in_force().as_written, rolls)
        described = []
        for own in (inventories := self._inventories):
            entry = rolls[own.key].describe(own.label, names[own.label])
            # Nothing says which group a spared device was of, so the first of its section answers for it.
            lost = [name for name in list(spared) if spared[name] == own.section and spared.pop(name)]
            kept = sum(len(names[other.label]) for other in inventories if other.section == own.section)
            entry["problem"] = entry["problem"] or cut_short(len(lost), len(lost) + kept) or self._refusal or None
            entry["unlisted"] += lost
            described.append(entry)
        return described

    async def follow_forever(self, renew: Callable[[], Awaitable[None]]) -> None:
        while True:
            self._wake.clear()
            await asyncio.gather(*map(self._ask, self._inventories))
            self._review()
            # The list is saved first, so that after a crash the map has no device that the list lacks.
            await self._save()
            try:
                if self._is_behind():
                    await renew()
                self._refusal = ""
            except RaildError as error:
                self._refusal = f"raild cannot put its changes in force: {printable(str(error))}"
            self._publish()
            intervals = [self._in_force().settings.interval, *(own.settings.interval for own in self._inventories)]
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._wake.wait(), min(intervals))

    async def _ask(self, inventory: Inventory) -> None:
        if time.monotonic() < self._asked.get(inventory.key, -math.inf) + inventory.settings.interval:
            return
        self._asked[inventory.key] = time.monotonic()
        answer = await inventory.ask(self._in_force().as_written)
        # A reload may have taken the group away meanwhile.
        if before := (rolls := self._rolls).get(inventory.key):
            after = before.after(answer, inventory, time.monotonic())
            self._own = rolls | {inventory.key: after}
            if new := after.devices.keys() - before.devices.keys():
                log.info("%s now lists %s", inventory.label, hosts(new))

    def _review(self) -> None:
        rolls, report = self._rolls, self._site().report
        self._own, spared, lacked, self._lacked = rolls, self._spared, self._lacked, {}
        if not report.ready or not (spared or any(roll.unlisted for roll in rolls.values())):
            return
        names, troubled = owners(self._in_force().as_written, rolls), _troubled(report)
        # A job with a node that is off the map would be judged on part of its links.
        busy = {node for nodes in report.snapshot.placement.nodes.values() for node in nodes}
        for own, described in zip(self._inventories, self.describe(), strict=True):
            roll, owned = rolls[own.key], names[own.label]
            # Those that another group has taken over go on being watched there.
            self._own = {**self._own, own.key: self._own[own.key].without(roll.unlisted.keys() - owned)}
            if described["problem"]:
                spared = {name: key for name, key in spared.items() if key != own.section}
                continue
            ends = {name: roll.unlisted[name] + own.settings.retire_after for name in owned if name in roll.unlisted}
            well = self._seen_well(report, {name: end for name, end in ends.items() if name not in troubled})
            well = [name for name in well if name not in busy]
            self._retire(well, f"no longer in {own.label}")
        now, waits = time.monotonic(), grouped((own.section, own.settings.retire_after) for own in self._inventories)
        self._lacked = {name: lacked.get(name, now) for name in spared}
        due = {name for name, since in self._lacked.items() if now - since >= max(waits[spared[name]])}
        self._retire(due - troubled - busy, "in no inventory")

    def _seen_well(self, report: Report, since: Mapping[str, float]) -> list[str]:
        """Return those that have answered since their times with no link down, or that raild has never known."""
        snapshot = report.snapshot
        statuses = grouped((t.name, status) for t, status in snapshot.targets.items() if t.kind in ("node", "switch"))

        def is_well(name: str) -> bool:
            if name not in self._plan.memory.inventories:
                return True
            # Shards divide the units by their leaves' names, so none may drop a switch that another keeps.
            if snapshot.share.partial and name in snapshot.fabric.switches:
                return False
            answers = all(s.up and (s.last_success or 0) >= since[name] for s in statuses.get(name, ()))
            return answers and False not in map(snapshot.readings.link_up, snapshot.fabric.links_of(name))

        return [name for name, time in since.items() if snapshot.now >= time and is_well(name)]

    def _retire(self, names: Collection[str], why: str) -> None:
        if names:
            log.warning("retiring %s: %s", hosts(names), why)
            self._let_go |= self._spared.keys() & names
            self._own = {key: roll.without(names) for key, roll in self._rolls.items()}

    def _is_behind(self) -> bool:
        config = self._in_force()
        self._let_go &= {*config.declared.switches, *config.declared.nodes}
        wanted = expand(replace(config, settings=config.as_written), self._rolls).settings
        self._let_go -= {name for key in SECTIONS for group in getattr(config.settings, key) for name in group.names}
        return bool(self._let_go) or wanted != config.settings

    async def _save(self) -> None:
        devices = {key: list(roll.devices.values()) for key, roll in self._rolls.items() if roll.devices}
        stored = StoredInventories(devices=devices, spared=self._spared)
        if stored != self._stored or self._problems:
            with noting(self._problems, "the inventories' lists", "a restart would start from older lists"):
                saving = asyncio.wrap_future(in_thread(partial(inventory_file.save, self._folder, stored)))
                if not (await asyncio.wait([saving], timeout=SAVE_SECONDS))[0]:
                    raise RaildError(f"cannot write {self._folder / inventory_file.NAME}: the disk does not answer")
                saving.result()
                self._stored = stored

    def _publish(self) -> None:
        """Each problem and note is logged once, for as long as it lasts."""
        site = self._site()
        site.inventories, site.inventory_problems = self.describe(), self._problems
        now = {line for own in site.inventories for line in inventory_lines(own)}
        for line in sorted(now - self._said):
            log.warning("%s", line)
        failing = {own["inventory"] for own in site.inventories if own["problem"]}
        for label in sorted(self._failing - failing):
            log.info("the inventory %s is no longer failing", label)
        self._said, self._failing = now, failing


def _troubled(report: Report) -> set[str]:
    """Return the devices that a fault is about or hurts. Silence is judged apart, since a wrong name is silent too."""
    faults = (*report.findings, *report.elsewhere, *report.suspected)
    return {
        name
        for fault in faults
        if fault.own_severity is not Severity.INFO and not is_a(fault.kind, Class.SIGHT)
        for name in (
            *(name for at in (fault.where, *(e.where for e in fault.effects)) for name in (at.node, at.switch)),
            *(end.device for end in fault.members),
            *fault.impact.nodes,
        )
        if name
    }
