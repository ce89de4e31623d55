"""Decide whether the GPUs behind a dead link have another way into the fabric.

A node that raild reads shows its bonds. With switches alone, LLDP suggests which wires are twins, and the job's
traffic decides: a collective stops on every rail when one is cut, so a job that goes on has a second path.
"""

import math
from collections.abc import Container, Iterable
from typing import NamedTuple

from raild.counters.history import WINDOW_INTERVALS
from raild.detect.evidence import victims
from raild.detect.evidence.lost_time import PAUSES_TO_END
from raild.detect.evidence.witnesses import witnesses_of
from raild.detect.snapshot import Snapshot, of_latest
from raild.model.fabric import Basis, Layout, Link, ends_of
from raild.model.finding import Finding
from raild.model.history import Doing
from raild.model.job import Job
from raild.topology.interfaces import GPU_COUNTS, card_name

# This trait says that the finding's jobs were seen to go on without these links.
BYPASSED = "bypassed"
# This one says that they have stopped, but another page says why, so that tells nothing of these links.
MASKED = "masked"
# After this many intervals, no rate and no agent's cache still holds traffic from before a fall.
SETTLED_INTERVALS = 6
"""
A dead leaf or link is only a warning while its GPUs have a second path. A node that raild reads, or that a cabling
table describes, shows which wires serve one GPU. For any other node, LLDP and the job's traffic decide:

- It is a warning if another port of the same card is up, by names such as `ens1f0np0` and `ens1f1np1`, or if the node's
  wires take turns between two leaves.
- It is critical, whatever LLDP shows, if the job's traffic stops for longer than it has paused between collectives,
  unless another page names the job.
- It is a warning once the job's traffic on that node has gone on for {SETTLED_INTERVALS:s}.
- Until the traffic tells, it is critical if the node has four or eight wires, each to its own leaf, or if no job was
  communicating. Otherwise it is a warning.

While the second path cannot be seen, the severity stays as it was.
"""


class Paths(NamedTuple):
    # This says whether each link has a second one, and is None where that cannot be seen, or not yet.
    second: dict[Link, bool | None]
    traits: tuple[str, ...]

    @property
    def evidence(self) -> tuple[str, ...]:
        if BYPASSED in self.traits:
            return ("the jobs' traffic has gone on since, so their GPUs have another link",)
        states = set(self.second.values())
        return ("it is not yet known whether jobs go on over other links",) if states - {True} == {None} else ()


def paths(snapshot: Snapshot, links: Iterable[Link], before: Finding | None, lost: Container[str | None] = ()) -> Paths:
    """Judge NIC links that are down. `before` is their open finding, and `lost` are the leaves that are dead."""
    witnesses = witnesses_of(snapshot)
    second = {link: witnesses.second_path(link, lost) for link in links}
    # This maps each link of a node that is not read to the node's wires that are up.
    guessed = {}
    for link in (link for link in second if snapshot.fabric.nodes[link.lower.device].basis is Basis.ASSUMED):
        if up := [x for x in witnesses.node_links(link.lower.device) if x.switch not in lost and witnesses.link_up(x)]:
            guessed[link] = up
    jobs = {link: job for link in guessed if (job := _working_job(snapshot, link, before))}
    proven = bool(jobs) and all(_goes_on(snapshot, link, guessed[link], job) for link, job in jobs.items())
    if guessed and (proven or (before and BYPASSED in before.traits)):
        return Paths(second | dict.fromkeys(guessed, True), (BYPASSED,))
    if _never_needed(snapshot, second, before):
        return Paths(dict.fromkeys(second, True), (BYPASSED,))
    masked = jobs and _stopped_by_other_fault(snapshot, jobs.values(), before)
    if masked and all(_has_twin(snapshot, link, up) for link, up in guessed.items()):
        return Paths(second | dict.fromkeys(guessed, True), (MASKED,))
    awaited = bool(jobs) and not any(has_stopped(snapshot, job.job_id) for job in jobs.values())
    for link, up in guessed.items():
        if link in jobs and has_stopped(snapshot, jobs[link].job_id):
            second[link] = False
        elif _has_twin(snapshot, link, up):
            second[link] = True
        elif second[link] is False and awaited and not _one_wire_a_rail(witnesses.node_links(link.lower.device)):
            second[link] = None
    return Paths(second, ())


def _stopped_by_other_fault(snapshot: Snapshot, jobs: Iterable[Job], before: Finding | None) -> bool:
    if victims.paged(before):
        return False
    named = {job_id for found in victims.pages(snapshot) for job_id in found.impact.job_ids}
    return bool(before and MASKED in before.traits) or all(job.job_id in named | _cut_jobs(snapshot) for job in jobs)


@of_latest
def _cut_jobs(snapshot: Snapshot) -> set[str]:
    """Return the jobs with a GPU whose every wire is down. Their pages may still be in their holds."""
    fabric, witnesses = snapshot.fabric, witnesses_of(snapshot)
    down = (link for link in fabric.links_with(snapshot.readings.down()) if not link.is_uplink)
    cut = ((link, fabric.links_of(link.lower.device)) for link in down if witnesses.second_path(link) is False)
    alone = (link for link, others in cut if not _has_twin(snapshot, link, list(filter(witnesses.link_up, others))))
    return snapshot.placement.impact(map(fabric.nic_of, alone)).job_ids


def _never_needed(snapshot: Snapshot, second: dict[Link, bool | None], before: Finding | None) -> bool:
    """Tell whether jobs do without links that only the cabling table shows, and that may never have been fitted."""
    if False not in second.values() or any(link.basis is not Basis.DECLARED for link in second):
        return False
    if math.isfinite(witnesses_of(snapshot).last_up(*ends_of(second))):
        return False
    jobs = snapshot.placement.impact(map(snapshot.fabric.nic_of, second)).jobs
    return bool(before and BYPASSED in before.traits) or victims.goes_on(snapshot, jobs)


def _working_job(snapshot: Snapshot, link: Link, before: Finding | None) -> Job | None:
    """Find a job whose traffic can tell. A service needs no collective, and a later job may have skipped the NIC."""
    placement = snapshot.placement
    on_node = {rank.job_id for nic in snapshot.fabric.nodes[link.lower.device].nics for rank in placement.ranks_on(nic)}
    only_job = placement.jobs[min(on_node)] if len(on_node) == 1 else None
    job = placement.sole_job(snapshot.fabric.nic_of(link)) or only_job
    if not job or (job.pods and job.pods.service) or (before and (job.started or 0) > before.since):
        return None
    activity = snapshot.activity.get(job.job_id)
    return job if activity and activity.talked_seconds else None


def _goes_on(snapshot: Snapshot, link: Link, up: list[Link], job: Job) -> bool:
    if snapshot.now - witnesses_of(snapshot).last_up(*link.ends) < SETTLED_INTERVALS * snapshot.interval:
        return False
    nics = (nic for nic in map(snapshot.fabric.nic_of, up) if snapshot.placement.sole_job(nic) is job)
    return any(victims.sending(snapshot, nic) for nic in nics)


def stopped_at(snapshot: Snapshot, job_id: str, time: float) -> bool:
    """Tell whether a job has stopped, with its last traffic at about that time."""
    activity = snapshot.activity[job_id]
    # Its mean rate fell to nothing a window late.
    last = snapshot.now - activity.quiet_seconds - WINDOW_INTERVALS * snapshot.interval
    slack = 2 * snapshot.interval
    near = last >= time - slack - min(activity.longest_pause_seconds, SETTLED_INTERVALS * snapshot.interval)
    quiet = activity.doing is Doing.QUIET and activity.talked_seconds > 0
    return quiet and near and last <= time + slack and has_stopped(snapshot, job_id)


def has_stopped(snapshot: Snapshot, job_id: str) -> bool:
    """Tell whether a job has been quiet for longer than it pauses between its collectives."""
    activity = snapshot.activity[job_id]
    usual = min(PAUSES_TO_END * activity.longest_pause_seconds, SETTLED_INTERVALS * snapshot.interval)
    return activity.doing is not Doing.COMMUNICATING and activity.quiet_seconds >= usual


def _has_twin(snapshot: Snapshot, link: Link, up: list[Link]) -> bool:
    """A second wire that the map does not show is believed only where a job that stops would prove it wrong."""
    if not snapshot.targets_of("jobs"):
        return False
    if snapshot.fabric.layout is Layout.DUAL_LEAF and any(other.switch != link.switch for other in up):
        return True
    return any(card_name(other.lower.name) == card_name(link.lower.name) for other in up)


def _one_wire_a_rail(links: tuple[Link, ...]) -> bool:
    """On the usual rail fabric a second path is so unlikely that the page does not wait."""
    return len(links) in GPU_COUNTS and len({link.switch for link in links}) == len(links)
