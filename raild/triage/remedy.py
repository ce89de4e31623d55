"""This module names the causes of an answer, and says what to do about them."""

from collections.abc import Iterable, Sequence

from raild.detect import fitness
from raild.detect.evidence.pods import as_scheduled
from raild.engine.report import Report
from raild.formats.schedulers.hostlist import can_hold
from raild.formats.wording import count
from raild.model.history import Episode
from raild.model.kinds import Kind
from raild.model.names import HostNames, natural

_MAX_NAMED, _MAX_STEPS = 6, 3


def once_each(episodes: Iterable[Episode]) -> list[Episode]:
    """Return the first episode of each finding. An id recurs with its fault."""
    first: dict[str, Episode] = {}
    for episode in episodes:
        first.setdefault(episode.finding.id, episode)
    return list(first.values())


def speakers(episodes: Sequence[Episode]) -> list[Episode]:
    """Leave out those that another of them speaks for, as one finding does for a rack or a unit."""
    ids = {episode.finding.id for episode in episodes}
    return [episode for episode in episodes if episode.finding.caused_by not in ids]


def named(causes: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(causes))
    more = [f"and {count(len(distinct) - _MAX_NAMED, 'more cause')}"] if len(distinct) > _MAX_NAMED else []
    return "; ".join([*distinct[:_MAX_NAMED], *more])


def steps(causes: Iterable[Episode]) -> str:
    """Give the actions for the faults that remain. Their lists of nodes to exclude are left out, to be given once."""
    findings = (episode.finding for episode in speakers([episode for episode in causes if not episode.over]))
    actions = dict.fromkeys(found.action.removesuffix(found.restart).rstrip(". ") + "." for found in findings)
    return " ".join(list(actions)[:_MAX_STEPS])


def to_exclude(report: Report, own: HostNames, causes: Sequence[Episode]) -> list[str]:
    """Return the nodes of the faults that remain, which for a lost leaf are all the nodes under it."""
    nodes = {
        node
        for episode in causes
        if not episode.over
        for node in fitness.nodes_of(report.snapshot.fabric, episode.finding)
    }
    # Hardware that was forgotten ends its finding, but leaves a gap.
    for found in (flaw.finding for flaw in report.snapshot.audit.flaws if causes):
        if found.kind in (Kind.NIC_MISSING, Kind.LEAF_MISSING) and any(map(own.find, found.impact.nodes)):
            nodes.update(found.impact.nodes)
    # They go into a shell line, and no scheduler has a node of any other name.
    return sorted(set(filter(can_hold, as_scheduled(report.snapshot, filter(can_hold, nodes)))), key=natural)
