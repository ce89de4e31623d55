"""The life of findings: when a verdict opens one, and when it resolves one."""

from collections.abc import Iterable
from dataclasses import replace

from raild.detect.verdict import State, Verdict
from raild.model.finding import Finding


class Ledger:
    def __init__(self, findings: Iterable[Finding] = ()) -> None:
        self.open = {finding.id: replace(finding, held=True) for finding in findings}
        # For each id, the answer that would change its state, and when that answer was first given.
        self._runs: dict[str, tuple[State, float]] = {}
        # The faults that are still in their hold.
        self.suspected: list[Finding] = []
        self._last_fault: dict[str, float] = {}

    def drop(self, id: str) -> None:
        self.open = {other: finding for other, finding in self.open.items() if other != id}

    def record(self, verdicts: list[Verdict], interval: float, unix_offset: float, *, settled: bool) -> None:
        """Until `settled` the fabric may be incomplete, so a finding that nobody answers for is kept."""
        before, runs = self.open, self._runs
        self.open, self._runs = ({} if settled else dict(before)), {}
        self.suspected = []
        for verdict in verdicts:
            id, state = verdict.id, verdict.state
            current = before.get(id)
            self.open.pop(id, None)
            if state is State.HEALTHY and current and verdict.as_of <= self._last_fault.get(id, float("-inf")):
                # Health that was read before the fault is no news.
                state = State.UNKNOWN
            if state is (State.HEALTHY if current else State.FAULT):
                run = runs.get(id)
                began = run[1] if run and run[0] is state else verdict.as_of
                if verdict.as_of - began < verdict.hold * interval:
                    self._runs[id] = (state, began)
                    self.suspected += [replace(verdict.finding, since=began + unix_offset)] if verdict.finding else []
                elif verdict.finding:
                    current = replace(verdict.finding, since=began + unix_offset)
                else:
                    current = None
            if current and verdict.finding:
                self.open[id] = replace(verdict.finding, since=current.since)
                self._last_fault[id] = verdict.as_of
            elif current and state is not State.FOLDED:
                self.open[id] = replace(current, held=state is State.UNKNOWN)
        self._last_fault = {id: time for id, time in self._last_fault.items() if id in self.open}
