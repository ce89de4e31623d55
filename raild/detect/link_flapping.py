"""link_flapping: a link keeps falling and coming back, often too briefly for any poll to see it down.

A boot takes a device's links down several times, so falls that most of its links share do not count.
"""

from collections.abc import Iterator

from raild.counters.history import FALLS_INTERVALS
from raild.detect import scope
from raild.detect.snapshot import Snapshot
from raild.detect.verdict import Verdict, fault, healthy, unknown
from raild.detect.witnesses import BOOT_INTERVALS, Witnesses
from raild.formats.wording import duration
from raild.model.fabric import Link
from raild.model.finding import Finding, Severity

KIND = "link_flapping"
FALLS = 3
CALM_INTERVALS = 30
# A link's fall counts as shared if at least this many others, and half of them, fell with it.
SHARED = 2


def detect(snapshot: Snapshot) -> Iterator[Verdict]:
    readings, witnesses = snapshot.readings, Witnesses(snapshot)
    fallen = (e for own in readings.fresh.values() for r in own for e, times in r.falls.items() if len(times) >= FALLS)
    for link in scope.to_judge(snapshot, KIND, fallen):
        id, as_of = scope.link_id(KIND, link), readings.as_of(link.ends)
        falls = _own_falls(snapshot, link)
        recent = bool(falls) and snapshot.now - falls[-1] < CALM_INTERVALS * snapshot.interval
        if recent and (len(falls) >= FALLS or id in snapshot.open):
            # The hold lets the other links of a device that is booting be read.
            yield fault(_finding(snapshot, link, falls), as_of, 1.5)
        elif witnesses.link_up(link):
            watched = max(witnesses.up_for(end) for end in link.ends) >= CALM_INTERVALS * snapshot.interval
            yield healthy(id, as_of) if watched else unknown(id)
        else:
            yield unknown(id)


def _own_falls(snapshot: Snapshot, link: Link) -> list[float]:
    def falls(one: Link) -> tuple[float, ...]:
        return max(map(snapshot.readings.falls, one.ends), key=len)

    own, reach = list(falls(link)), BOOT_INTERVALS * snapshot.interval
    for end in link.ends:
        others = [falls(other) for other in snapshot.fabric.links_of(end.device) if other != link]
        needed = max(SHARED, len(others) / 2)
        own = [t for t in own if sum(any(abs(t - fall) <= reach for fall in times) for times in others) < needed]
    return own


def _finding(snapshot: Snapshot, link: Link, falls: list[float]) -> Finding:
    meanwhile = "shut the port" if link.is_uplink else f"keep jobs off {link.lower.device}"
    return Finding(
        scope.link_id(KIND, link),
        KIND,
        Severity.WARNING,
        f"{scope.describe(snapshot.fabric, link)} is flapping",
        scope.where_link(snapshot.fabric, link),
        (f"falls in the last {duration(FALLS_INTERVALS * snapshot.interval)}: {len(falls)}",),
        f"Clean, reseat or replace the cable and its transceivers. Until then, {meanwhile}: each fall stops traffic.",
        scope.impact(snapshot, [link]),
    )
