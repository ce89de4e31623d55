"""This module filters /api/v1/findings. It refuses a name that it does not know, or a slip would be an all-clear."""

import asyncio
import difflib
from collections.abc import Callable, Collection, Mapping

from raild.api.documents import findings
from raild.api.locate import find_job, no_job
from raild.api.state import AppState
from raild.detect.evidence import scope
from raild.detect.registry import Class, is_a
from raild.engine.report import Report
from raild.model.answers.findings import Findings
from raild.model.errors import FormatError, NotFound
from raild.model.finding import Finding, Severity
from raild.model.kinds import Kind
from raild.model.names import HostNames
from raild.topology.lookup import split_name

_Test = Callable[[Finding], bool]


async def answer(state: AppState, query: Mapping[str, str]) -> Findings:
    if empty := [key for key, value in query.items() if not value.strip()]:
        raise FormatError(f"{empty[0]} is empty; give it a value, or leave it out")
    return await asyncio.to_thread(_filtered, state, query)


def _filtered(state: AppState, query: Mapping[str, str]) -> Findings:
    tests = [FILTERS[key](state.report, value.strip()) for key, value in query.items()]
    return findings(state, lambda finding: all(test(finding) for test in tests))


def _blinding(finding: Finding) -> bool:
    """A loss of sight that has no one place may hide a fault of whatever is asked about."""
    return is_a(finding.kind, Class.SIGHT) and not finding.where.known()


def _devices(report: Report, finding: Finding) -> set[str | None]:
    """Return the devices that it is on, and the nodes that it hits."""
    links = () if is_a(finding.kind, Class.SIGHT) else scope.links_of(report.snapshot.fabric, finding)
    ends = (*finding.members, *(end for link in links for end in link.ends))
    return {finding.where.node, finding.where.switch, *finding.impact.nodes, *(end.device for end in ends)}


def _device(report: Report, spelling: str, noun: str, mapped: Collection[str]) -> _Test:
    # A device that has never answered is a target, but may be missing from the map.
    known = {*mapped, *(target.name for target in report.snapshot.targets_of(noun))}
    name = HostNames((name, name) for name in known).find(spelling) if ":" not in spelling else None
    if name is None:
        name, part = split_name(report.snapshot.fabric, spelling)
        name = None if part else name
    if name not in known:
        close = difflib.get_close_matches(spelling, known, 1)
        raise NotFound(f"raild knows no {noun} {spelling}" + (f"; did you mean {close[0]}?" if close else ""))
    return lambda finding: _blinding(finding) or name in _devices(report, finding)


def _job(report: Report, spelling: str) -> _Test:
    job = find_job(report, spelling)
    job_id = job.job_id if job else spelling

    def names_it(finding: Finding) -> bool:
        return job_id == finding.where.job_id or job_id in finding.impact.job_ids

    if not job and not any(map(names_it, report.findings)):
        raise no_job(report, f"job {spelling} is not running; /api/v1/history has the findings of one that has ended")
    return lambda finding: _blinding(finding) or names_it(finding)


def _word(field: str, spelling: str, known: Collection[str]) -> _Test:
    if (word := spelling.lower()) not in known:
        raise FormatError(f"there is no {field} {spelling[:40]!r}; it should be one of {', '.join(known)}")
    return lambda finding: getattr(finding, field) == word


FILTERS: Mapping[str, Callable[[Report, str], _Test]] = {
    "node": lambda report, text: _device(report, text, "node", report.snapshot.fabric.nodes),
    "switch": lambda report, text: _device(report, text, "switch", report.snapshot.fabric.switches),
    "job_id": _job,
    "kind": lambda report, text: _word("kind", text, sorted(Kind)),
    "severity": lambda _, text: _word("severity", text, list(Severity)),
}
