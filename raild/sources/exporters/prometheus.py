"""Reads one node's exporters from the site's Prometheus.

Only `up` at 0 says that a node does not answer. A Prometheus that fails, has stopped scraping or has no clear series
of the node puts it out of sight, which is no evidence against it.
"""

import asyncio
import time
from collections import deque
from collections.abc import Iterable, Mapping

from raild.formats.hosts.exposition import Sample
from raild.formats.wording import duration
from raild.model.errors import OutOfSight, SourceError
from raild.model.observation import PROMETHEUS
from raild.sources.exporters.queries import QUERY_SECONDS, SCRAPED, Answer, server_of
from raild.sources.exporters.series import DCGM, NODE, RDMA, exporter_of
from raild.sources.exporters.settings import PrometheusSettings
from raild.sources.exporters.source import OFFERS, ExportedNode, Scraped
from raild.sources.settings import split_address
from raild.sources.spec import SourceSpec

# A sample is stale after this many scrape intervals, and this many seconds for the scrape to end and be stored.
STALE_SCRAPES, LAG_SECONDS = 2.5, 15

# These are the labels that Prometheus gives to every series of one scraped target.
_Labels = Mapping[str, str]


def _has(sample: Sample, labels: _Labels) -> bool:
    return labels.items() <= sample.labels.items()


class _Scrapes:
    """This follows the scrapes of one exporter, by one Prometheus of a pair for as long as that keeps up."""

    def __init__(self) -> None:
        self.labels: _Labels = {}
        self.stamp = self.time = 0.0
        self._steps: deque[float] = deque(maxlen=3)

    def patience(self, max_age: float) -> float:
        return min(max_age, STALE_SCRAPES * max(self._steps) + LAG_SECONDS) if self._steps else max_age

    def take(self, copies: list[Sample], offset: float) -> None:
        newest = max(copies, key=lambda copy: copy.value)
        lag = 1.5 * max(self._steps, default=float("inf"))
        same = (copy for copy in copies if _has(copy, self.labels) and newest.value - copy.value <= lag)
        chosen = next(same, newest) if self.labels else newest
        labels = {name: value for name, value in chosen.labels.items() if name != SCRAPED}
        if chosen.value != self.stamp:
            if labels == self.labels and chosen.value > self.stamp:
                self._steps.append(chosen.value - self.stamp)
            self.stamp, self.time = chosen.value, min(chosen.value + offset, time.monotonic())
        self.labels = labels


class PrometheusNode(ExportedNode):
    # A slow Prometheus must fail by its own limit, since the poller would blame the node.
    deadline = QUERY_SECONDS + 5

    def __init__(self, name: str, address: str, settings: PrometheusSettings, interval: float) -> None:
        super().__init__(name, PROMETHEUS, settings.interfaces)
        self.spellings: tuple[str, ...] = name, split_address(address, 0)[0]
        self._settings = settings
        self._scrapes: dict[str, _Scrapes] = {}
        self._server = server_of(settings, interval)
        self._server.members.add(self)

    async def scrape(self, *, whole: bool) -> Scraped:
        asked = (self._server.series(self, whole=rest) for rest in dict.fromkeys((False, whole)))
        answer, *rest = await asyncio.gather(*asked)
        samples = [sample for found in (answer, *rest) for sample in found.series[self.target.name]]
        problems = {exporter: self._follow(exporter, samples, answer) for exporter in (RDMA, NODE)}
        read = {exporter: own for exporter, own in self._scrapes.items() if not problems[exporter]}
        if not read:
            raise self._explain(samples, [problem for problem in problems.values() if problem])
        gpus = [sample for sample in samples if exporter_of(sample.name) == DCGM]
        kept = [s for s in samples if (own := read.get(exporter_of(s.name))) and _has(s, own.labels)]
        return Scraped(
            kept + gpus,
            {exporter: own.time for exporter, own in read.items()},
            tuple(f"{exporter} was not read: {problem}" for exporter, problem in problems.items() if problem),
        )

    def _follow(self, exporter: str, samples: list[Sample], answer: Answer) -> str:
        """Return why an exporter that the node has cannot be read, if it cannot."""
        copies = [sample for sample in samples if sample.labels.get(SCRAPED) == exporter]
        if not copies:
            return "Prometheus no longer has its series" if exporter in self._scrapes else ""
        if differing := self._differing(copies):
            raise OutOfSight(
                f"Prometheus has several sets of {exporter}'s series for it, which differ in {', '.join(differing)}; "
                "choose one with selector, or name the label in replica_labels if they are copies"
            )
        own = self._scrapes.setdefault(exporter, _Scrapes())
        own.take(copies, answer.offset)
        patience = own.patience(self._settings.max_age)
        if answer.asked - own.time > patience:
            return f"Prometheus's last sample of it is more than {duration(patience)} old; check that it still scrapes"
        return ""

    def _differing(self, copies: Iterable[Sample]) -> list[str]:
        labels = [set(copy.labels.items()) for copy in copies]
        names = {name for name, _ in set.union(*labels) - set.intersection(*labels)}
        return sorted(names.difference(self._settings.replica_labels))

    def _explain(self, samples: list[Sample], problems: list[str]) -> SourceError:
        ups = [sample for sample in samples if sample.name == "up"]
        # Before any scrape has worked, which of the node's targets are its exporters is not known.
        targets = [Sample("up", dict(scrapes.labels), 0) for scrapes in self._scrapes.values()]
        own = [up for up in ups if any(not self._differing([up, target]) for target in targets)]
        if (judged := own if self._scrapes else ups) and not any(up.value for up in judged):
            return SourceError("Prometheus cannot scrape its exporter; the page of its targets says why")
        settings = self._settings
        return OutOfSight(
            problems[0]
            if problems
            else f"Prometheus has no series of node_exporter or rdma_exporter whose {settings.node_label} names it; "
            "check node_label and selector"
        )

    async def close(self) -> None:
        await self._server.leave(self)


SPEC = SourceSpec(
    name=PROMETHEUS,
    summary="Reads the series of a node's exporters from a Prometheus.",
    under="nodes",
    make=PrometheusNode,
    first_aid="check url, node_label and selector, and that Prometheus scrapes the node's exporters",
    offers=OFFERS,
    open_files=0,
)
