"""These tests tell whether one finding is only an effect of another. Each takes the effect first."""

from functools import cached_property

from raild.detect.evidence import scope, victims
from raild.detect.snapshot import Snapshot
from raild.model.fabric import Link
from raild.model.finding import Finding, Severity
from raild.model.kinds import Kind

# This trait says that a fault has taken traffic off its virtual rail.
DIVERTED = "diverted"


class Case:
    """A case is a finding, with the hardware and the jobs that it is about."""

    def __init__(self, snapshot: Snapshot, finding: Finding, dead_switches: set[str | None]) -> None:
        self.dead_switches, self.jobs = dead_switches, finding.impact.job_ids
        self.snapshot, self._fabric, self.finding = snapshot, snapshot.fabric, finding

    @cached_property
    def links(self) -> set[Link]:
        return set(scope.links_of(self._fabric, self.finding))

    @cached_property
    def groups(self) -> set[tuple[str, str]]:
        """Return its groups of links that share a load: a switch's uplinks, and a card's ports."""
        return {(x.lower.device, "" if x.is_uplink else self._fabric.nic_of(x).card) for x in self.links}

    @cached_property
    def rails(self) -> set[int | None]:
        """Return the rails of its NICs, and of the leaves that they are on."""
        leaves = (self._fabric.switches.get(link.switch or "") for link in self.links if not link.is_uplink)
        own = {self._fabric.nic_of(link).rail for link in self.links if not link.is_uplink}
        return (own | {self.finding.where.rail} | {leaf.rail for leaf in leaves if leaf}) - {None}


def within(effect: Case, cause: Case) -> bool:
    """All the links of the effect are links of the cause."""
    return bool(effect.links) and effect.links <= cause.links


def to_dead_switches(effect: Case, cause: Case) -> bool:
    """The effect's links are uplinks that each end at a dead switch, and the cause is one of those."""
    dead = (
        link.is_uplink and not effect.dead_switches.isdisjoint((link.lower.device, link.switch))
        for link in effect.links
    )
    return not effect.links.isdisjoint(cause.links) and all(dead)


def beside(effect: Case, cause: Case) -> bool:
    """Both are in one group of links: a switch's uplinks, or a card's ports."""
    return not effect.groups.isdisjoint(cause.groups)


def diverted(effect: Case, cause: Case) -> bool:
    """The cause has moved the same job's traffic off its usual path, on the same rail."""
    where, rail = cause.finding.where, effect.finding.where.rail
    on_nics = bool(where.node or where.job_id) or cause.finding.kind == Kind.LEAF_DOWN
    on_rail = rail is None or not cause.rails or rail in cause.rails
    return on_nics and on_rail and not effect.jobs.isdisjoint(cause.jobs)


def rerouted(effect: Case, cause: Case) -> bool:
    """The cause has moved traffic off its virtual rail, in the same group of links or the same job."""
    return DIVERTED in cause.finding.traits and (beside(effect, cause) or not effect.jobs.isdisjoint(cause.jobs))


def stops(effect: Case, cause: Case) -> bool:
    """The cause hits the same job, and pages or is a dead node. With ACK timeouts, a warning is enough."""
    grave = cause.finding.severity is Severity.CRITICAL or cause.finding.kind == Kind.NODE_DOWN
    lossy = bool(effect.finding.signs) and cause.finding.severity is Severity.WARNING
    return (grave or lossy) and not effect.jobs.isdisjoint(cause.jobs)


def paged_for_job(effect: Case, cause: Case) -> bool:
    """The cause pages for the same job."""
    return victims.paged(cause.finding) and not effect.jobs.isdisjoint(cause.jobs)


def paged_for_link(effect: Case, cause: Case) -> bool:
    """The cause pages for one of the same links."""
    return victims.paged(cause.finding) and not effect.links.isdisjoint(cause.links)
