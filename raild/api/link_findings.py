"""This module gives each link its open findings. A link that is up may still be flapping, slow or corrupting data."""

from collections.abc import Iterable, Mapping, Sequence

from raild.detect.evidence import scope
from raild.detect.snapshot import of_latest
from raild.engine.report import Report
from raild.formats import finding_document
from raild.model.answers.findings import BriefFinding
from raild.model.fabric import Link
from raild.model.finding import Finding, worst_first
from raild.model.grouping import grouped


def on(report: Report, links: Iterable[Link]) -> list[BriefFinding]:
    """Return each finding that is on any of these links, in brief and worst first."""
    by_link = _by_link(report)
    found = {finding.id: finding for link in links for finding in by_link.get(link, ())}
    return list(map(finding_document.brief, worst_first(found.values()))) if found else []


@of_latest
def _by_link(report: Report) -> Mapping[Link, Sequence[Finding]]:
    # A shard shows the links of other shards too, so it must not keep back what it knows of them.
    findings = (*report.findings, *report.elsewhere)
    return grouped((link, found) for found in findings for link in scope.links_of(report.snapshot.fabric, found))
