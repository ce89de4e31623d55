"""A fault need not page if its hardware is in maintenance, its node is drained, or it is a gap left on purpose.

An excused finding stays open and visible as info, and has its own severity again as soon as the excuse ends.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

from raild.detect import judge, sharing
from raild.detect.evidence import scope
from raild.detect.registry import Class, is_a
from raild.detect.snapshot import Snapshot
from raild.detect.verdict import State
from raild.engine import repairs
from raild.engine.alert_state import AlertState
from raild.engine.link_trials import LinkTrials
from raild.formats.wording import hosts, timestamp
from raild.model.errors import NotFound
from raild.model.finding import Finding, finding_id
from raild.model.kinds import Kind
from raild.model.maintenance import Baseline, Outcome, Window
from raild.topology.lookup import find_hardware, links_at

# After a window has ended, raild waits this long for its hardware to be seen well. This is our own choice.
WATCH_SECONDS = 86400


def plan(snapshot: Snapshot, window: Window) -> Window:
    """Fill in what a window's target stands for, and the state to which it should return."""
    fabric, flaws = snapshot.fabric, [flaw.finding for flaw in snapshot.audit.flaws]
    if found := snapshot.open.get(window.target):
        window = replace(window, finding_id=found.id, members=found.members)
        links = [] if found.kind == Kind.TARGET_UNREACHABLE else list(scope.links_of(fabric, found))
    else:
        window = replace(window, hardware=find_hardware(fabric, window.target))
        links = links_at(fabric, window.hardware)
    cabling = (f for f in flaws if (f.where.port or f.members) and f.kind != Kind.LINK_DEGRADED)
    misplaced = {link for flaw in cabling for link in scope.links_of(fabric, flaw)}
    baseline = tuple(
        Baseline(link.lower, None if link in misplaced else link.upper, snapshot.readings.link_speed(link))
        for link in links
        if not link.missing
    )
    return replace(window, baseline=baseline, flaws=tuple(flaw.id for flaw in flaws))


def covers(snapshot: Snapshot, window: Window, finding: Finding) -> bool:
    where, devices = finding.where, window.hardware.devices
    if finding.id == window.finding_id:
        return set(finding.members) <= set(window.members)
    if where.node in devices or where.switch in devices:
        return True
    blind = finding.id == finding_id(Kind.MONITOR_BLIND)
    nodes = sharing.lone_nodes(snapshot) if blind else finding.impact.nodes
    of_nodes = blind or finding.kind in (Kind.NODE_DOWN, Kind.NVLINK_DEGRADED)
    if of_nodes and nodes and all(node in devices or node in snapshot.drained for node in nodes):
        return any(node in devices for node in nodes)
    # Work on one link does not excuse what concerns a device as a whole.
    if is_a(finding.kind, Class.DEAD, Kind.TARGET_UNREACHABLE):
        return False
    links = scope.links_of(snapshot.fabric, finding)
    return bool(links) and all(any(map(window.hardware.has, link.ends)) for link in links)


class Silences:
    def __init__(self, windows: Sequence[Window], accepted: Mapping[str, tuple[str, ...]], alerts: AlertState) -> None:
        # The first are open. The second have ended of late, and mute nothing.
        self.windows = {window.id: window for window in windows if not window.ended}
        self._ended = {window.id: window for window in windows if window.ended}
        # By id, this has what each gap lacked when forgetting some hardware left it. One that grows is news.
        self.accepted = dict(accepted)
        self._alerts = alerts
        self._trials = LinkTrials()
        self._sampled = -math.inf

    def unsettled(self) -> tuple[Window, ...]:
        """Return the windows that are open, and those whose outcome may yet change."""
        return (*self.windows.values(), *(window for window in self._ended.values() if not window.over))

    def named(self, name: str) -> list[Window]:
        """Return the open windows of this name, or else the last that has ended."""
        if found := [window for window in self.windows.values() if name in (window.id, window.target)]:
            return found
        if found := [window for window in self._ended.values() if name in (window.id, window.target)]:
            return [max(found, key=lambda window: window.end)]
        others = ", ".join(f"{window.id} ({window.target})" for window in self.windows.values())
        raise NotFound(f"no open maintenance window is called {name}" + (f"; open are {others}" if others else ""))

    def redate(self, step: float) -> None:
        self.windows = {id: replace(w, start=w.start + step, end=w.end + step) for id, w in self.windows.items()}
        for id, w in self._ended.items():
            if not w.over:
                self._ended[id] = replace(w, start=w.start + step, end=w.end + step, judged=w.judged + step)

    def end(self, snapshot: Snapshot, windows: Sequence[Window], unix_time: float) -> list[Window]:
        """End these windows, or judge them anew if they have ended."""
        known = (*self.windows.values(), *self._ended.values())
        self._trials.watch(snapshot, (link for window in known for link in repairs.links_of(snapshot, window)))
        # The alert state does not say whether an open finding still shows, or is only waiting to be resolved.
        showing = cache(lambda: {verdict.id for verdict in judge(snapshot) if verdict.state is State.FAULT})
        judged = []
        for before in windows:
            window = repairs.assess(
                snapshot,
                replace(before, end=min(before.end, unix_time)),
                trials=self._trials,
                opened=self._alerts.open,
                suspected=self._alerts.suspected,
                accepted=self.accepted,
                showing=showing,
            )
            window = window if window.outcome is before.outcome else replace(window, judged=unix_time)
            too_long = unix_time - window.end >= WATCH_SECONDS
            window = replace(window, over=window.outcome is Outcome.WELL or too_long)
            self.windows.pop(window.id, None)
            self._ended[window.id] = window
            judged.append(window)
        return judged

    def expire(self, snapshot: Snapshot, unix_time: float) -> list[Window]:
        """End the windows that have run out, judge those that ended before, and return those that are now final."""
        if self.accepted:
            present = {flaw.finding.id for flaw in snapshot.audit.flaws}.union(snapshot.open)
            self.accepted = {id: parts for id, parts in self.accepted.items() if id in present}
        due = [window for window in self.windows.values() if window.end <= unix_time]
        # A rate spans several intervals, so one sample in each misses nothing.
        if not due and snapshot.now - self._sampled < snapshot.interval:
            return []
        self._sampled = snapshot.now
        self._ended = {id: w for id, w in self._ended.items() if not w.over or unix_time - w.end < WATCH_SECONDS}
        due += [window for window in self._ended.values() if not window.over]
        return [window for window in self.end(snapshot, due, unix_time) if window.over]

    def apply(self, snapshot: Snapshot, finding: Finding) -> Finding:
        for window in self.windows.values():
            if covers(snapshot, window, finding):
                return finding.mute(f"maintenance until {timestamp(window.end)}: {window.reason}")
        if repairs.is_accepted(finding, self.accepted):
            return finding.mute("the hardware was retired on purpose")
        nodes = {finding.where.node} if finding.where.node else {end.device for end in finding.members}
        if nodes and nodes <= snapshot.drained and all(map(nodes.isdisjoint, snapshot.placement.nodes.values())):
            return finding.mute(f"{hosts(nodes)} {'is' if len(nodes) == 1 else 'are'} drained")
        return finding
