"""This module says whether each node is fit for a job.

A scheduler acts on the answer, so unfit takes a fault that is seen now, and fit takes every link seen up. All else,
such as a held finding or a node that merely does not answer, is unknown.
"""

from collections.abc import Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary

from raild.counters.readings import STALE_INTERVALS
from raild.detect import fitness
from raild.detect.registry import Class, is_a
from raild.engine.report import Report
from raild.model.drain import PLANNED
from raild.model.finding import Finding
from raild.model.kinds import Kind
from raild.model.names import printable

FIT, UNFIT, UNKNOWN = "fit", "unfit", "unknown"


class Fitness(NamedTuple):
    state: str
    reason: str
    finding_id: str | None = None


_judged: WeakKeyDictionary[Report, Mapping[str, Fitness]] = WeakKeyDictionary()


def doubt(report: Report) -> str:
    """Say why no node can be judged, if that is so."""
    if not report.ready:
        return "raild is starting, and has not yet tried every target"
    # One restart of a worker leaves only its own targets unknown, though it is suspected for long after.
    suspected = (found for found in report.suspected if found.reason != "worker")
    known = (*report.findings, *report.elsewhere, *suspected)
    blind = (printable(found.summary) for found in known if found.kind == Kind.MONITOR_BLIND)
    return next((text if text.startswith("raild is blind") else f"raild is blind: {text}" for text in blind), "")


def judge(report: Report) -> Mapping[str, Fitness]:
    """Return the fitness of each GPU node."""
    if report not in _judged:
        _judged[report] = _judge(report)
    return _judged[report]


def _judge(report: Report) -> dict[str, Fitness]:
    snapshot, fabric = report.snapshot, report.snapshot.fabric
    names = [node.name for node in fabric.gpu_nodes]
    if why := doubt(report):
        return dict.fromkeys(names, Fitness(UNKNOWN, why))
    links = {name: set(map(snapshot.readings.link_up, fabric.links_up_from[name])) for name in names}
    faults: dict[str, Fitness] = {}
    doubts: dict[str, str] = {}
    for found in (*report.findings, *report.elsewhere):
        reason = printable(f"{found.kind}: {found.summary}")
        for name in fitness.nodes_of(fabric, found) & links.keys():
            if _shows(found, links[name]):
                faults.setdefault(name, Fitness(UNFIT, reason, found.id))
            else:
                doubts.setdefault(name, reason if is_a(found.kind, Class.SIGHT) else f"not seen at present: {reason}")
    for found in report.suspected:
        for name in fitness.nodes_of(fabric, found):
            doubts.setdefault(name, printable(f"suspected {found.kind}: {found.summary}"))
    for name in fitness.unfit(fabric, (), report.windows):
        own = faults.get(name)
        faults[name] = own._replace(reason=f"{PLANNED}; {own.reason}") if own else Fitness(UNFIT, PLANNED)
    for target, status in snapshot.targets_of("node").items():
        if not status.up:
            doubts.setdefault(
                target.name, "raild cannot see it" if status.pending else "the node does not answer raild"
            )

    def of(name: str) -> Fitness:
        if name not in snapshot.share:
            return Fitness(UNKNOWN, "another shard watches it")
        if name in faults or name in doubts:
            return faults.get(name) or Fitness(UNKNOWN, doubts[name])
        if links[name] == {True}:
            return Fitness(FIT, "every link is up, and no finding counts against it")
        return Fitness(UNKNOWN, "a link is down, with no finding yet" if False in links[name] else "a link is unseen")

    return {name: of(name) for name in names}


def _shows(found: Finding, links: set[bool | None]) -> bool:
    """A finding stays open for a while after its fault, and a node can be taken for dead from its silence alone."""
    if found.held or is_a(found.kind, Class.SIGHT):
        return False
    if found.kind == Kind.NODE_DOWN:
        return False in links
    return found.kind != Kind.LINK_DOWN or links != {True}


class WellTimes:
    """This knows since when each node has been fit. A restart or a gap in the evaluations begins the count anew."""

    def __init__(self) -> None:
        self._since: dict[str, float] = {}
        self._last = float("-inf")

    def follow(self, report: Report) -> None:
        now = report.snapshot.now
        before = self._since if now - self._last <= STALE_INTERVALS * report.snapshot.interval else {}
        self._since = {name: before.get(name, now) for name, own in judge(report).items() if own.state == FIT}
        self._last = now

    def seconds(self, report: Report, name: str) -> float:
        snapshot = report.snapshot
        # A link can fall and rise between two polls.
        ends = (end for link in snapshot.fabric.links_up_from[name] for end in link.ends)
        falls = (time for end in ends for time in snapshot.readings.falls(end))
        return max(snapshot.now - max([self._since.get(name, snapshot.now), *falls]), 0.0)
