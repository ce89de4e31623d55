"""Weigh what the two ends of each link say of it."""

import math
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar, cast

from raild.counters.link_view import LinkView
from raild.counters.links import LinkState
from raild.counters.readings import OVERDUE_INTERVALS, STALE_INTERVALS
from raild.detect.evidence import outdated
from raild.detect.snapshot import Snapshot, of_latest
from raild.model.fabric import Link, ends_of
from raild.model.finding import Finding
from raild.model.grouping import grouped
from raild.model.observation import Endpoint
from raild.model.signals import BGP_UP, ENABLED, Scope

# Links that fail together were last seen up within this many intervals of each other.
TOGETHER_INTERVALS = 1.5
# The links of a node that boots come up one by one, over at most this many intervals.
BOOT_INTERVALS = 6
# Firmware, the boot loader and the driver each bounce them, up to this many times in all.
BOOT_FALLS = 5
# Routes may follow a link this late. RFC 4271 suggests 120 s between attempts to connect.
CONNECT_INTERVALS = 12

_P = ParamSpec("_P")
_T = TypeVar("_T")


class Side(NamedTuple):
    """A side is all the links from a switch to one tier."""

    # These far ends see their link up, and down.
    up: list[Endpoint]
    down: list[Endpoint]
    # These are down, but still worked when this side was last known to.
    fallen: list[Endpoint]
    # None is up, and at least half of those that still worked have fallen.
    lost: bool
    # The switch itself, if it is not overdue, sees one of them up.
    denied: bool
    # The switch had reported every one of them down by the time it last spoke.
    foreseen: bool


def _cached(ask: Callable[Concatenate["Witnesses", _P], _T]) -> Callable[Concatenate["Witnesses", _P], _T]:
    """Cache a method, since in a large outage each is asked about the same links many times.

    A cache of the bound method would make a cycle, and keep a whole snapshot until the next garbage collection.
    """

    def answer(self: "Witnesses", /, *arguments: _P.args, **named: _P.kwargs) -> _T:
        key = ask, *arguments, *named.items()
        if key not in self.memo:
            self.memo[key] = ask(self, *arguments, **named)
        return cast(_T, self.memo[key])

    return answer


class Witnesses(LinkView):
    """This view takes only the devices that are not overdue, and no scraped state that events have overtaken."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.targets = grouped((target.name, target) for target in snapshot.targets)
        super().__init__(reading for device, reading in snapshot.readings.links.items() if self.answering(device))
        self.memo: dict[tuple[object, ...], Any] = {}
        self.disregard(outdated.ends(snapshot, self.says_up, self.answering))

    def answering(self, device: str) -> bool:
        reading = self._snapshot.readings.links.get(device)
        switch = self._snapshot.fabric.switches.get(device)
        # A subnet's switches are read at one moment, and one that is lost has no reading.
        intervals = STALE_INTERVALS if switch and switch.guid else OVERDUE_INTERVALS
        return reading is not None and self._snapshot.now - reading.received <= intervals * self._snapshot.interval

    def silent(self, device: str) -> bool:
        statuses = (self._snapshot.targets[target] for target in self.targets[device])
        return not self.answering(device) and any(s.last_attempt is not None and not s.pending for s in statuses)

    def awaited(self, device: str) -> bool:
        """raild has neither heard from the device nor given up on it."""
        statuses = (self._snapshot.targets[target] for target in self.targets[device])
        return not self.answering(device) and any(not status.failed for status in statuses)

    def untried(self, device: str) -> bool:
        return any(self._snapshot.targets[target].last_attempt is None for target in self.targets[device])

    def latest(self, devices: set[str]) -> float:
        return max(self._snapshot.readings.links[device].time for device in devices)

    def routed(self, link: Link) -> bool | None:
        """Tell whether a link is up, with no BGP session that either end knows to be down."""
        return self.link_up(link) and all(self._snapshot.readings.value(end, BGP_UP) != 0 for end in link.ends)

    def node_links(self, node: str) -> tuple[Link, ...]:
        return self._snapshot.fabric.links_up_from[node]

    def second_path(self, link: Link, lost: Container[str | None] = ()) -> bool | None:
        """Tell whether the GPUs behind a NIC's link have another wire that is up, to a leaf that is not lost."""
        nic = self._snapshot.fabric.nic_of(link)
        siblings = (n for n in self._snapshot.fabric.nodes[nic.node].nics if n is nic or set(n.gpus) & set(nic.gpus))
        states = {self.link_up(other) for n in siblings for other in n.links if other.switch not in lost}
        return True if True in states else None if None in states else False

    @_cached
    def fell(self, link: Link, intervals: float = BOOT_INTERVALS) -> bool:
        """Tell whether a link has been down within that time, if only between two polls."""
        since = self._snapshot.now - intervals * self._snapshot.interval
        seen = [state.last_down for end in link.ends if (state := self._last_state(end))]
        return any(time > since for time in (*seen, *self.falls(link)[-1:]))

    @_cached
    def falls(self, link: Link) -> tuple[float, ...]:
        return max(map(self._snapshot.readings.falls, link.ends), key=len)

    def first_seen_down(self, ends: Iterable[Endpoint]) -> float:
        """Return when the first of these showed its last fall. Only what was read after that speaks of the fault."""
        return min((falls[-1] for falls in map(self._snapshot.readings.falls, ends) if falls), default=-math.inf)

    def disputed(self, link: Link) -> bool:
        """One end says that it is up, or last said so after it had seen the fall, or long after the other had."""
        states = {end: state for end in link.ends if (state := self._last_state(end))}
        fell = min((state.last_up for state in states.values() if not state.up), default=math.inf)
        late = fell + 2 * TOGETHER_INTERVALS * self._snapshot.interval
        return any(map(self.says_up, link.ends)) or any(
            state.up and (state.last_up > late or max(self._snapshot.readings.falls(end), default=fell) > fell)
            for end, state in states.items()
        )

    def up_for(self, end: Endpoint) -> float:
        """Return the seconds for which an end has been watched and up."""
        state = self._last_state(end)
        return self._snapshot.now - state.up_since if state and self.says_up(end) else 0.0

    @_cached
    def unmapped(self, up: bool) -> list[Endpoint]:
        """Return the switch ports that are up, or down, and have no link on the map."""
        fabric, readings = self._snapshot.fabric, self._snapshot.readings.links
        trunks = {own for pairs in fabric.sideways.values() for own, _ in pairs}
        states = (state for name in fabric.switches if self.answering(name) for state in readings[name].states.items())
        return [end for end, state in states if state == up and end not in fabric.link_at and end not in trunks]

    @_cached
    def unmapped_since(self) -> list[float]:
        """Return when each such port came up, if raild saw it do so."""
        states = filter(None, map(self._last_state, self.unmapped(True)))
        return [state.up_since for state in states if math.isfinite(state.last_down)]

    @_cached
    def booting(self, device: str, intervals: float = BOOT_INTERVALS) -> bool:
        """Most of the device's live links have only just come up, and have not been doing so again and again."""
        up = [link for link in self._snapshot.fabric.links_of(device) if self.link_up(link)]
        return 2 * sum(self.fell(link, intervals) and len(self.falls(link)) <= BOOT_FALLS for link in up) > len(up)

    def rebooted(self, device: str, intervals: float) -> bool:
        """Go by the device's boot id or its uptime."""
        reading = self._snapshot.readings.links.get(device)
        return reading is not None and reading.rebooted > self._snapshot.now - intervals * self._snapshot.interval

    def unless_shut(self, finding: Finding, links: Iterable[Link]) -> Finding:
        """Mute the finding if each of these links has a port that was shut on purpose."""
        readings, before = self._snapshot.readings.links, self._snapshot.open.get(finding.id)
        for link in links:
            ports = [end for end in link.ends if end.scope is Scope.SWITCH_PORT]
            states = [r.value(end, ENABLED) if (r := readings.get(end.device)) else None for end in ports]
            if 0 not in states and not (None in states and before and before.muted):
                return finding
        return finding.mute("administratively down")

    def stranded(self, link: Link) -> bool:
        """Tell whether a NIC's link is down on a node that is running: not off, and not still booting."""
        if self.link_up(link) is not False:
            return False
        node, last_up = link.lower.device, self.last_up(*link.ends)
        settled = self._snapshot.now - BOOT_INTERVALS * self._snapshot.interval
        # With no other leaf to show that it runs, it must have gone on answering for longer than a driver's restart.
        # Under a job there is no such wait, but the word must be its own.
        waited = last_up < settled or (self.says_up(link.lower) is False and self._in_use(node))
        if waited and self.answering(node) and self.one_leaf(node):
            return not self.rebooted(node, 2 * BOOT_INTERVALS)
        since = max(last_up, settled)
        # It fell before raild started, so links that raild has never seen down are as good as older.
        unwatched = math.isinf(last_up) and self._in_use(node)
        return any(
            state.up_since <= since or (unwatched and math.isinf(state.last_down))
            for other in self.node_links(link.lower.device)
            if self.link_up(other)
            for end in (other.lower, other.upper)
            if self.says_up(end) and (state := self._last_state(end))
        )

    @_cached
    def one_leaf(self, node: str) -> bool:
        return len({link.switch for link in self.node_links(node)}) == 1

    @_cached
    def _in_use(self, node: str) -> bool:
        since = self.last_up(*ends_of(self.node_links(node)))
        placements = (self._snapshot.placement, *(d.placement for d in self._snapshot.departed if d.time > since))
        return any(placement.at_nodes([node]).jobs for placement in placements)

    def side(self, links: Sequence[tuple[Endpoint | None, Endpoint | None]]) -> Side:
        """Each link is a pair of the switch's own end and the far end."""
        watched = {far: own for own, far in links if far and self.targets[far.device]}
        up = [far for far in watched if self.says_up(far)]
        down = [far for far in watched if self.says_up(far) is False]
        denied = any(self.says_up(own) for own, _ in links)
        if not down:
            return Side(up, down, [], False, denied, False)
        # Cables that were dead already, and devices that were off or out of sight, have no vote.
        working = {far: self.last_up(far) for far, own in watched.items() if not self._was_down(own)}
        cutoff = max(working.values(), default=0) - TOGETHER_INTERVALS * self._snapshot.interval
        voters = {far for far, last_up in working.items() if up or last_up >= cutoff} or set(watched)
        fallen = [far for far in down if far in voters]
        return Side(up, down, fallen, not up and 2 * len(fallen) >= len(voters), denied, not working)

    @_cached
    def _last_state(self, end: Endpoint | None) -> LinkState | None:
        reading = self._snapshot.readings.links.get(end.device) if end else None
        return reading.link_state(end) if end and reading else None

    def _was_down(self, end: Endpoint | None) -> bool:
        state = self._last_state(end)
        return state is not None and not state.up

    def last_up(self, *ends: Endpoint | None) -> float:
        return max((state.last_up for end in ends if (state := self._last_state(end))), default=float("-inf"))


witnesses_of = of_latest(Witnesses)
