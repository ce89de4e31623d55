"""The engine: events go in, and reports come out. The same events in the same order give the same reports."""

from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, TypeVar

from raild.engine import orders, silences
from raild.engine.evaluator import Evaluator, Facts
from raild.engine.intake import Intake
from raild.engine.job_table import JobTable
from raild.engine.plan import PollPlan
from raild.engine.report import Report
from raild.model.errors import RaildError
from raild.model.events import Adopted, Divided, Event, Order, Stepped
from raild.model.finding import Finding, worst_first
from raild.model.history import Entry
from raild.model.job import Job
from raild.model.shard import Shard
from raild.topology.memory import KnownTopology

_T = TypeVar("_T")


@dataclass(frozen=True)
class Saved:
    """This is what survives a restart."""

    memory: KnownTopology = field(default_factory=KnownTopology)
    findings: tuple[Finding, ...] = ()
    # These are kept by the name of the target that listed them.
    jobs: Mapping[str, tuple[Job, ...]] = field(default_factory=dict)
    drained: Mapping[str, frozenset[str]] = field(default_factory=dict)
    # This holds, by id, what the gaps that forgotten hardware left were lacking.
    accepted: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # This holds what is not over, and what ended of late.
    history: tuple[Entry, ...] = ()


class Next(Enum):
    """The next step of an order is quick, or else it is slow and touches nothing that a poll does."""

    QUICK = auto()
    SLOW = auto()


class Engine:
    def __init__(
        self,
        saved: Saved | None = None,
        shard: Shard | None = None,
        *,
        listener: Callable[[Event], None] = lambda _: None,
        divides: bool = True,
    ) -> None:
        """`listener` is told each event before it is applied. Without `divides`, a shard waits to be told its share."""
        saved = saved or Saved()
        self._listener, self._divides = listener, divides
        self._intake = Intake(saved.memory, JobTable(saved.jobs, saved.drained), shard or Shard())
        self._evaluator = Evaluator(saved.findings, saved.history, saved.accepted, self._intake.job_table.running)
        self.plan: PollPlan = self._intake

    def apply(self, event: Event) -> Any:
        """Return the readings that a poll has made, or the answer to an order."""
        if isinstance(event, Order):
            *_, answer = self.steps(event)
            return answer
        self._listener(event)
        if isinstance(event, Adopted):
            self._evaluator.alerts.open = {finding.id: finding for finding in event.findings}
            return []
        return self._intake.take(event)

    def evaluate(self, now: float, unix_time: float) -> Report:
        report: Report = self.apply(Order(now, unix_time))
        return report

    def steps(self, order: Order) -> Iterator[Any]:
        """Apply an order step by step. Yield a `Next` before each further step, and the answer last.

        Polls may be applied between the steps, and while a slow one runs in another thread. Nothing else may.
        """
        self._listener(order)
        evaluator, window, name = self._evaluator, order.open_window, order.end_windows
        if (window, name, order.forget) == (None, None, None):
            yield (yield from self._look(order, evaluator.assess))
            return
        if not self.plan.all_tried:
            raise RaildError("the daemon has not yet tried every target; ask again shortly")
        snapshot = yield from self._look(order, evaluator.snapshot)
        yield Next.SLOW
        if window:
            window = evaluator.silences.windows[window.id] = silences.plan(snapshot, window)
            yield snapshot, window
        elif name is not None:
            yield orders.end_windows(evaluator, snapshot, order.unix_time, name)
        elif finding := snapshot.open.get(order.forget or ""):
            orders.dismiss(evaluator, finding)
            yield orders.Forgotten([], [], finding)
        else:
            retirement, links = orders.retirement(snapshot, order.forget or "")
            yield Next.QUICK
            self._listener(Stepped())
            self._intake.forget(retirement.apply)
            after = yield from self._look(order, evaluator.snapshot)
            yield Next.SLOW
            orders.accept_gaps(evaluator, snapshot, after)
            yield orders.Forgotten(links, sorted(retirement.devices & {target.name for target in after.targets}))

    def _look(self, order: Order, judge: Callable[[Facts], _T]) -> Generator[Next, None, _T]:
        facts = self._intake.facts(order.now, order.unix_time)
        yield Next.SLOW
        judged = judge(facts)
        yield Next.QUICK
        self._intake.settle(self._evaluator.fabric, self._evaluator.traced)
        if self._divides and (share := self._intake.new_share()):
            self.apply(Divided(share))
        self._listener(Stepped())
        return judged

    def history(self) -> tuple[Entry, ...]:
        """Return what is not over, and what ended of late."""
        return (*self._evaluator.history_recorder.entries(), *self._evaluator.silences.unsettled())

    def saved(self) -> Saved:
        evaluator, job_table = self._evaluator, self._intake.job_table
        return Saved(
            memory=self._intake.ordered_memory(),
            findings=worst_first(evaluator.alerts.open.values()),
            jobs=dict(job_table.jobs),
            drained=dict(job_table.drained),
            accepted=dict(evaluator.silences.accepted),
            history=(*evaluator.history_recorder.to_save(), *evaluator.silences.unsettled()),
        )
