"""This module writes the open findings as plain HTML, for a browser that runs no scripts."""

from html import escape

from raild.api.documents import blind_spots, troubles
from raild.api.state import AppState
from raild.formats import finding_document
from raild.formats.wording import count, hosts, mounts_phrase, ranks_phrase, timestamp
from raild.model.finding import Finding


def render(state: AppState, wanted: str) -> str:
    report = state.report
    notes = []
    if state.stale:
        notes.append("raild has stopped evaluating. What follows is out of date.")
    elif not report.ready:
        notes.append("raild is starting, and has not yet tried every target.")
    elif not report.findings:
        notes.append("No open findings.")
    if wanted and all(finding.id != wanted for finding in report.findings):
        notes.append(f"The finding {wanted} is not open now.")
    notes += [f"Note: {spot}." for spot in blind_spots(report) + troubles(state) if report.ready]
    statuses = report.snapshot.targets.values()
    answering = f"{sum(status.up for status in statuses)} of {count(len(statuses), 'target')} answering"
    findings = sorted(report.findings, key=lambda finding: finding.id != wanted)
    return (
        f"<p>{answering} at {timestamp(report.unix_time)}. The live map needs JavaScript.</p>"
        + "".join(f"<p><strong>{escape(note)}</strong></p>" for note in notes)
        + "".join(map(_article, findings))
    )


def _article(finding: Finding) -> str:
    held = "; held open, since raild cannot see it at present" if finding.held else ""
    details = {
        "Muted": [finding.muted] if finding.muted else [],
        "Where": [mounts_phrase(finding_document.mounts(finding.mounts))] if finding.mounts else [],
        "Evidence": finding.evidence,
        "Nodes": [hosts(finding.impact.nodes, 2000)] if finding.impact.nodes else [],
        "Jobs": [f"{job.job_id}: {ranks_phrase(job.ranks, 64)}" for job in finding.impact.jobs],
        "Action": [finding.action],
    }
    items = "".join(
        f"<dt>{title}</dt>" + "".join(f"<dd>{escape(line)}</dd>" for line in lines)
        for title, lines in details.items()
        if lines
    )
    return (
        f'<article class="{finding.severity}"><h2>{escape(finding.summary)}</h2>'
        f"<p>{finding.severity} {finding.kind} since {timestamp(finding.since)}{held}</p><dl>{items}</dl></article>"
    )
