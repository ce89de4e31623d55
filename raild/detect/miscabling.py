"""The cabling audit's findings, in a running daemon."""

from collections.abc import Iterator
from dataclasses import replace

from raild.detect.snapshot import Snapshot
from raild.detect.verdict import Verdict, fault, unknown
from raild.model.finding import Finding

# Long enough for the discovery that follows a new link, so that a cable being moved is not reported half done.
HOLD = 3.5


def findings(snapshot: Snapshot) -> Iterator[Finding]:
    for finding, gpus in snapshot.audit.flaws:
        yield replace(finding, impact=replace(finding.impact, jobs=snapshot.placement.jobs_on(gpus)))


def detect(snapshot: Snapshot) -> Iterator[Verdict]:
    """The audit reads the remembered fabric, so neither blindness nor a restart makes a flaw vanish."""
    discovering = any(not status.up and not status.failed for status in snapshot.targets.values())
    found = {} if discovering else {finding.id: finding for finding in findings(snapshot)}
    yield from (fault(finding, snapshot.now, HOLD) for finding in found.values())
    kinds = {finding.kind for finding, _ in snapshot.audit.flaws}
    for id, finding in snapshot.open.items():
        if id not in found and (id in snapshot.audit.unjudged or (discovering and finding.kind in kinds)):
            yield unknown(id)
