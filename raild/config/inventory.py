"""Turns the groups that take their names from an inventory into ordinary groups."""

import asyncio
import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from raild.config.groups import NodeGroup, SwitchGroup
from raild.config.main import Config, of_groups
from raild.config.settings import Settings
from raild.formats.inventories import Entry, is_host
from raild.formats.wording import count, hosts
from raild.model.answers.status import InventoryJson
from raild.model.errors import FormatError
from raild.model.names import HostNames, natural, printable
from raild.sources import inventories
from raild.sources.files import in_thread
from raild.sources.inventories import Answer, InventorySettings
from raild.sources.settings import fill, split_address

SECTIONS = ("switches", "nodes")
# If more than this share of a group is missing, the answer is taken to be cut short.
MOST = 0.5
MAX_DEVICES = 20_000
"""The devices of one group that takes its names from an inventory."""


class Inventory(NamedTuple):
    """This is one group's `names_from`."""

    # The label is its place in the file, such as nodes[0].slurm. The key outlasts a change of that place.
    label: str
    key: str
    section: str
    group: SwitchGroup | NodeGroup
    settings: InventorySettings

    async def ask(self, whole: Settings) -> Answer:
        return await inventories.ask(self.settings, whole.jobs.slurm, whole.jobs.kubernetes)


def inventories_of(settings: Settings) -> list[Inventory]:
    found = []
    for section in SECTIONS:
        for place, group in enumerate(getattr(settings, section)):
            if own := group.names_from:
                key = hashlib.sha256(f"{section} {own.question}".encode()).hexdigest()[:16]
                found.append(Inventory(f"{section}[{place}].{own.kind}", key, section, group, own))
    return found


@dataclass(frozen=True)
class Roll:
    """A roll has the devices that raild watches for one inventory. An answer only ever adds to it."""

    devices: Mapping[str, Entry] = field(default_factory=dict)
    # These were in the last answer that came from their file or partition.
    listed: frozenset[str] = frozenset()
    # Good answers have lacked each of these since this time.
    unlisted: Mapping[str, float] = field(default_factory=dict)
    # This says why the last answer was not whole, and the notes say which names it lost.
    problem: str = ""
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, entries: Iterable[Entry], inventory: Inventory) -> "Roll":
        devices = {entry.name: entry for entry in entries if _is_usable(entry, inventory)}
        return cls(devices, frozenset(devices))

    def after(self, answer: Answer, inventory: Inventory, now: float) -> "Roll":
        listed, notes = self._usable(answer.entries, inventory)
        parts = {entry.part for name, entry in self.devices.items() if name not in listed}
        failed = {**{part: f"{part} lists no target" for part in sorted(answer.empty & parts)}, **answer.failed}
        if len(self.devices.keys() | listed.keys()) > MAX_DEVICES:
            listed, failed = {}, {"": f"it lists more than {MAX_DEVICES:,} devices; narrow its filter"}
        if not listed:
            failed = {"": "", **failed} if failed else {"": "it lists no device for this group; check its filter"}
        unlisted = {
            name: self.unlisted.get(name, now)
            for name, entry in self.devices.items()
            if name not in listed and (name in self.unlisted or failed.keys().isdisjoint(("", entry.part)))
        }
        reasons = list(filter(None, failed.values()))
        more = f" (and {len(reasons) - 3} more)" if len(reasons) > 3 else ""
        unheard = (name for name in self.listed if not answer.failed.keys().isdisjoint(("", self.devices[name].part)))
        names = frozenset((*listed, *unheard))
        return Roll({**self.devices, **listed}, names, unlisted, printable("; ".join(reasons[:3]) + more), notes)

    def describe(self, label: str, owned: list[str]) -> InventoryJson:
        """`owned` are those of its devices that no other group has."""
        problem = self.problem or cut_short(sum(name in self.unlisted for name in owned), len(owned))
        return {
            "inventory": label,
            "known": bool(self.devices),
            "devices": len(owned),
            "problem": problem or None,
            "unlisted": sorted(set(owned) - self.listed, key=natural),
            "in_other_groups": sorted(self.listed.difference(owned), key=natural),
            "notes": list(self.notes),
        }

    def without(self, names: Iterable[str]) -> "Roll":
        gone = set(names)
        devices = {name: entry for name, entry in self.devices.items() if name not in gone}
        return replace(
            self,
            devices=devices,
            listed=self.listed - gone,
            unlisted={n: t for n, t in self.unlisted.items() if n not in gone},
        )

    def _usable(self, entries: list[Entry], inventory: Inventory) -> tuple[dict[str, Entry], tuple[str, ...]]:
        """A device keeps the spelling that it first had, since its findings and its place on the map go by that."""
        listed: dict[str, Entry] = {}
        bad, doubled = [], set()
        known = HostNames((name, name) for name in self.devices)
        # A host that has several exporters is listed once for each, in any spelling.
        spellings: dict[str, str] = {}
        for entry in sorted(entries, key=lambda entry: "." in entry.name):
            if not _is_usable(entry, inventory):
                bad.append(entry)
                continue
            lower = entry.name.lower()
            name = spellings.get(lower) or spellings.get(lower.partition(".")[0])
            if name is None:
                name = known.find(lower)
                # Two full names that shorten alike are two devices.
                name = spellings[lower] = entry.name if name is None or name in listed else name
            host = entry.host or self.devices.get(name, entry).host
            if listed.setdefault(name, Entry(name, host, entry.part)).host != host and entry.name != host:
                doubled.add(name)
        notes = []
        if bad:
            example = ascii(" at ".join(dict.fromkeys(filter(None, bad[0][:2])))[:80])
            notes.append(f"left out {count(len(bad), 'entry', 'entries')} with no usable name or address, as {example}")
        if doubled:
            notes.append(f"it gives several addresses for {hosts(doubled)}; raild uses the first")
        return listed, tuple(notes)


def cut_short(missing: int, of: int) -> str:
    return f"it lacks {missing:,} of its {of:,} devices, so its answer may be cut short" if missing > MOST * of else ""


def _is_usable(entry: Entry, inventory: Inventory) -> bool:
    try:
        split_address(_address(inventory, entry), 0)
    except FormatError:
        return False
    return is_host(entry.name) and is_host(entry.host or entry.name)


def _address(inventory: Inventory, entry: Entry) -> str:
    host, template = entry.host or entry.name, inventory.group.address
    if "address" not in inventory.group.model_fields_set:
        template = "{address}"
    return fill(template.replace("{address}", f"[{host}]" if ":" in host else host), entry.name)


def owners(settings: Settings, rolls: Mapping[str, Roll]) -> dict[str, list[str]]:
    """Return the names of each inventory, by its label.

    A name that is written in the file is that group's. Any other is the first's that lists it, or else that had it.
    """
    if not (wanted := inventories_of(settings)):
        return {}
    taken = [name for group in (*settings.switches, *settings.nodes) for name in group.names]
    found: dict[str, list[str]] = {}
    for unlisted in (False, True):
        for inventory in wanted:
            roll, others = rolls.get(inventory.key, Roll()), HostNames((name, name) for name in taken)
            own = [name for name in roll.devices if (name in roll.unlisted) == unlisted and not others.find(name)]
            found.setdefault(inventory.label, []).extend(own)
            taken += own
    return found


def expand(config: Config, rolls: Mapping[str, Roll]) -> Config:
    """Return the configuration as if the names and the addresses had been written in it."""
    settings = config.settings
    if not (by_group := {id(own.group): own for own in inventories_of(settings)}):
        return config
    names = owners(settings, rolls)

    def written_out(group: SwitchGroup | NodeGroup) -> Iterator[Any]:
        if (inventory := by_group.get(id(group))) is None:
            yield group
            return
        # Those that are reached by their names stay together.
        by_address: dict[str, list[str]] = {}
        for name in sorted(names[inventory.label], key=natural):
            address = _address(inventory, rolls[inventory.key].devices[name])
            by_address.setdefault(address.replace(name, "{name}", 1), []).append(name)
        for address, own in (by_address or {"{name}": []}).items():
            yield group.model_copy(update={"names": tuple(own), "address": address, "names_from": None})

    sections = {key: tuple(g for group in getattr(settings, key) for g in written_out(group)) for key in SECTIONS}
    whole = settings.model_copy(update=sections)
    return replace(config, settings=whole, declared=replace(config.declared, **of_groups(whole)), written=settings)


def first_rolls(settings: Settings, wanted: Iterable[Inventory]) -> dict[str, Roll]:
    """Ask them all at once, by their keys. This blocks, so it works whether or not an event loop is running."""

    async def first(inventory: Inventory) -> tuple[str, Roll]:
        return inventory.key, Roll().after(await inventory.ask(settings), inventory, 0.0)

    async def gather() -> dict[str, Roll]:
        return dict(await asyncio.gather(*map(first, wanted)))

    return in_thread(lambda: asyncio.run(gather())).result()
