"""Keep each record with its cable. The serial numbers of its modules follow a cable that is moved.

A link's two ends and its neighbours are read minutes apart, so a change is settled only once all have been read again.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from raild.model.cable_record import CableRecord, Changes, EndRecord, Incident, Step
from raild.model.fabric import Fabric, Link
from raild.model.finding import Action
from raild.model.link_health import Medium, Module
from raild.model.observation import Endpoint
from raild.wear import clock, remedy, repairs

# A breakout cable has at most eight links. A serial number at more ends than theirs is a maker's placeholder.
MAX_ENDS = 16
"""A serial number that more than {MAX_ENDS} ports give is taken for a maker's placeholder, and is ignored."""


@dataclass
class _Change:
    since: float
    # These are the modules that have been read since, by side.
    modules: dict[int, Module] = field(default_factory=dict)

    @property
    def serials(self) -> tuple[str, ...]:
        return tuple(self.modules[side].serial if side in self.modules else "" for side in (0, 1))


class Places:
    def __init__(self, records: Iterable[CableRecord], changes: Callable[[], Changes]) -> None:
        self._changes, records = changes, sorted(records, key=lambda record: record.last_seen)
        # Each record is kept under its lower end, also when that has left the map.
        self.records = {end: record for record in records if (end := record.ends[0].end)}
        self._ids = itertools.count(max((record.id for record in records), default=0) + 1)
        self._began = min((record.first_seen for record in records), default=math.inf)
        self._unsettled: dict[Endpoint, _Change] = {}
        self._serials = {end.serial for record in records for end in record.ends}
        self._holders: dict[str, tuple[Endpoint, ...]] = {}
        # This rises after records have been added, moved or redated.
        self.version = 0

    def follow(self, fabric: Fabric, watched: Callable[[Link], bool], now: float) -> set[Endpoint]:
        """Return the lower ends that have taken over a record."""
        self._began, renamed = min(self._began, now), set()
        left = {record.ends[1].end: lower for lower, record in self.records.items() if lower not in fabric.link_at}
        for link in filter(watched, itertools.chain.from_iterable(fabric.links_up_from.values())):
            if record := self.records.get(link.lower):
                if link.port and record.ends[1].end != link.upper:
                    if (known := record.ends[1].end) and known.name:
                        self._unsettled.setdefault(link.lower, _Change(now))
                    else:
                        record.ends[1].end = link.upper
            elif link.port and (old := left.get(link.upper)):
                # The cable is still in its switch port, and its NIC has been replaced or has a new name.
                self._put(self.records.pop(old), link.lower, link.upper, now)
                self._unsettled.pop(old, None)
                renamed.add(link.lower)
            else:
                record = CableRecord(next(self._ids), (EndRecord(link.lower), EndRecord(link.upper)), now, now)
                self.records[link.lower] = self._changes().records[record.id] = record
            self.records[link.lower].ends[0].bonded = not link.is_uplink and len(fabric.nic_of(link).links) > 1
        self.version += 1
        return renamed

    def redate(self, step: float) -> None:
        self._began += step
        for change in self._unsettled.values():
            change.since += step
        for record in self.records.values():
            clock.redate(record, step)
            self._changes().records[record.id] = record
        self.version += 1

    def identified(self, place: Endpoint, module: Module, before: EndRecord | None) -> Module:
        """Mend a serial number that is missing, or that names nothing. `before` has that source's last reading."""
        serial = module.serial
        if not serial and before and before.module and module.part in ("", before.module.part):
            serial = before.serial
        if serial and len(holders := self._holders.get(serial, ())) <= MAX_ENDS and place not in holders:
            self._holders[serial] = (*holders, place)
        if len(self._holders.get(serial, ())) > MAX_ENDS:
            serial = ""
        return module if serial == module.serial else replace(module, serial=serial)

    def is_settled(self, link: Link) -> bool:
        return link.lower not in self._unsettled

    def sees(self, link: Link, side: int, module: Module, now: float) -> None:
        record, serial = self.records[link.lower], module.serial
        known = record.ends[side].serial
        # On a link that is new to the map, a serial number that raild has seen before may be a cable that has moved.
        moved = serial in self._serials and record.first_seen > self._began
        if serial and serial != known and (known or moved):
            self._unsettled.setdefault(link.lower, _Change(now))
        elif serial != known:
            self._serials.add(serial)
        if change := self._unsettled.get(link.lower):
            change.modules[side] = module

    def settle(self, fabric: Fabric, is_up: Callable[[Link], bool | None], before: float) -> set[Endpoint]:
        """Settle the changes that were noticed before that time, and return the lower ends that they touch."""
        due = [lower for lower, change in self._unsettled.items() if change.since <= before]
        # Moves come first, even those not yet due, or a cable that has made way for a new one would count as replaced.
        moved = self._follow_cables(fabric, is_up) if due else set()
        for lower in due:
            change = self._unsettled.pop(lower)
            if link := fabric.link_at.get(lower):
                self._put(self.records[lower], lower, link.upper, change.since)
                self._replace(self.records[lower], change)
        self.version += bool(due)
        return moved.union(due)

    def _follow_cables(self, fabric: Fabric, is_up: Callable[[Link], bool | None]) -> set[Endpoint]:
        """Take each record to where its serial numbers now are. Those that it displaces go to the places left empty."""
        old, links, loose = dict(self.records), fabric.link_at, defaultdict(list)
        wanted = {lower: c.serials for lower, c in self._unsettled.items() if c.serials != _serials(old[lower])}
        for lower, record in old.items():
            if lower in wanted or lower not in links or is_up(links[lower]) is False:
                # The legs of a breakout cable may all have the same serial numbers.
                loose[_serials(record)].append(lower)
        origins = {to: loose[s].pop(0) for to, s in wanted.items() if to in links and any(s) and loose[s]}
        taken = set(origins.values())
        displaced = [to for to in origins if to not in taken]
        vacated = [origin for origin in origins.values() if origin not in origins]
        uppers = {origin: old[origin].ends[1].end for origin in vacated}
        for to, origin in origins.items():
            self._put(old[origin], to, links[to].upper, self._unsettled[to].since)
        for empty, lower in zip(vacated, displaced, strict=True):
            self._put(old[lower], empty, uppers[empty], self._unsettled[lower].since)
        return taken.union(origins)

    def _put(self, record: CableRecord, lower: Endpoint, upper: Endpoint | None, time: float) -> None:
        self.records[lower] = record
        before = [end.name for end in record.ends]
        moved = [(end, to) for end, to in zip(record.ends, (lower, upper), strict=True) if to and end.end != to]
        for end, to in moved:
            # The counters belong to the port.
            end.end, end.phy, end.pcie_errors = to, None, None
        if moved:
            self._changes().note(Incident(record.id, "moved", time, time, f"it was between {' and '.join(before)}"))
        self._changes().records[record.id] = record

    def _replace(self, record: CableRecord, change: _Change) -> None:
        steps, texts = [], []
        for side, module in change.modules.items():
            end = record.ends[side]
            if module.serial and end.serial and module.serial != end.serial:
                steps.append(Step(Action.REPLACE_MODULE, side))
                texts.append(f"{module.serial} took the place of {end.serial} at {end.name}")
                repairs.renew(record, side, change.since)
            if module.serial:
                end.module = module
                self._serials.add(module.serial)
        if steps:
            whole = remedy.medium(record) is not Medium.OPTICAL
            # New modules in sound cables, as when a switch is replaced, mend nothing.
            if repairs.was_troubled(record, change.since - repairs.HOLD_SECONDS):
                repairs.note_repair(record, change.since, [Step(Action.REPLACE_CABLE)] if whole else steps)
            self._changes().note(Incident(record.id, "replaced", change.since, change.since, "; ".join(texts)))


def _serials(record: CableRecord) -> tuple[str, ...]:
    return tuple(end.serial for end in record.ends)
