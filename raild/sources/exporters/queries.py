"""Asks a Prometheus about many nodes at once, and shares each answer among their sources."""

import asyncio
import math
import re
import time
from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol
from weakref import WeakSet

import aiohttp

from raild.formats.hosts.exposition import Sample
from raild.model.errors import OutOfSight, SourceError
from raild.model.names import HostNames, printable
from raild.sources.exporters.discovery import GPU_CLASSES
from raild.sources.exporters.series import DISCOVERED, NODE, PCI_INFO, RDMA, STATE, SUCCESS, SWEPT
from raild.sources.exporters.settings import PrometheusSettings
from raild.sources.http import HttpClient

# One query covers this many nodes, so that no answer holds the other pollers up for long.
BATCH = 128
# A sweep's answer serves for this share of an interval, and a discovery's for this many intervals.
SWEEP_INTERVALS, DISCOVERY_INTERVALS = 0.9, 3
QUERY_SECONDS = 20
# This label marks the series that say when an exporter was scraped, and has the exporter's name.
SCRAPED = "raild_scraped"
# The clocks' difference is taken anew only if it moves by more than this, so that slow answers do not bend rates.
_DRIFT_SECONDS = 1.0
# Each scrape of an exporter has at least one of these series.
_WITNESSES = {
    NODE: (f'__name__="{STATE}"', f'__name__="{SUCCESS}",collector=~"infiniband|netclass"'),
    RDMA: ('__name__="rdma_scrape_errors_total"', '__name__="rdma_port_rcv_data_total"'),
}
_PORT = re.compile(r"(\[.*\]|[^:]*):\d+")


class Member(Protocol):
    # These are the node's name and the host in its address.
    spellings: tuple[str, ...]


class Answer(NamedTuple):
    series: dict[str, list[Sample]]
    # This is when it was asked for on the monotonic clock, and what to add to Prometheus's times to get those.
    asked: float
    offset: float


class _Asked(NamedTuple):
    time: float
    answer: asyncio.Task[Answer | str]


def _quoted(pattern: str) -> str:
    return '"' + pattern.replace("\\", "\\\\") + '"'


class Server:
    """The sources of one process share one of these for each Prometheus."""

    def __init__(self, settings: PrometheusSettings, interval: float) -> None:
        self._settings, self._interval = self.identity = settings, interval
        self._client = HttpClient(settings.url, settings.tls, settings.headers, settings.tls.server_name)
        self.members: WeakSet[Member] = WeakSet()
        # These members have asked something, and have not left.
        self._users: WeakSet[Member] = WeakSet()
        self._asked: dict[tuple[str, bool], _Asked] = {}
        self._offset = math.inf

    async def series(self, member: Member, *, whole: bool) -> Answer:
        """Return the latest answer that covers the node: of a sweep, or with `whole` of what only discoveries read."""
        name, now = member.spellings[0], time.monotonic()
        self._users.add(member)
        kept = self._interval * (DISCOVERY_INTERVALS if whole else SWEEP_INTERVALS)

        def serves(node: str) -> bool:
            asked = self._asked.get((node, whole))
            return asked is not None and (now - asked.time < kept or not asked.answer.done())

        if not serves(name):
            others = sorted({other.spellings for other in self.members if not serves(other.spellings[0])})
            batch = [member.spellings, *(spellings for spellings in others if spellings[0] != name)][:BATCH]
            asked = _Asked(now, asyncio.create_task(self._ask(batch, whole)))
            self._asked |= {(spellings[0], whole): asked for spellings in batch}
            asyncio.get_running_loop().call_later(kept + QUERY_SECONDS, self._forget, asked)
        task = self._asked[name, whole].answer
        await asyncio.wait([task])
        if isinstance(answer := "raild has stopped asking" if task.cancelled() else task.result(), str):
            raise OutOfSight(f"Prometheus failed: {answer}")
        return answer

    def _forget(self, old: _Asked) -> None:
        self._asked = {key: asked for key, asked in self._asked.items() if asked is not old}

    async def leave(self, member: Member) -> None:
        self.members.discard(member)
        self._users.discard(member)
        if not self._users:
            tasks, self._asked = {asked.answer for asked in self._asked.values()}, {}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            if not self._users:
                await self._client.aclose()

    def _query(self, spellings: Iterable[str], whole: bool) -> str:
        label, selector = self._settings.node_label, self._settings.selector
        # This only narrows the answer. HostNames then decides whose each series is.
        hosts = (spelling.partition(".")[0] if re.search("[A-Za-z]", spelling) else spelling for spelling in spellings)
        short = sorted({re.sub(r"[^\w-]", ".", host) for host in hosts})
        nodes = _quoted(rf"(?i)\[?(?:{'|'.join(short)})(?:[].:].*)?")
        scope = ",".join(filter(None, [f"{label}=~{nodes}", selector]))
        if whole:
            # These classes are bridges, NICs and GPUs.
            classes = "|".join(["0x0604", "0x02", *GPU_CLASSES])
            parts = [f"__name__=~{_quoted(DISCOVERED)}", f'__name__="{PCI_INFO}",class_id=~"(?:{classes}).*"']
            return " or ".join(f"{{{part},{scope}}}" for part in parts)
        parts = [f"__name__=~{_quoted(SWEPT + '|up')}", f'__name__="{SUCCESS}",collector="infiniband"']
        # Values and times come in one query, so that no scrape can land between them.
        times = [
            _tagged(f"max without (device, port, collector) (timestamp({{{witness},{scope}}}))", SCRAPED, exporter)
            for exporter, witnesses in _WITNESSES.items()
            for witness in witnesses
        ]
        return " or ".join([*(f"{{{part},{scope}}}" for part in parts), *times])

    async def _ask(self, batch: list[tuple[str, ...]], whole: bool) -> Answer | str:
        """Return the answer, or why there is none."""
        asked = time.monotonic()
        form = aiohttp.FormData({"query": self._query((s for spellings in batch for s in spellings), whole)})
        try:
            async with asyncio.timeout(QUERY_SECONDS):
                reply = await self._client.request("/api/v1/query", form)
            if reply.status in (400, 422, 503) and b'"errorType"' in reply.body:
                return f"it refused the query: {printable(str(reply.json().get('error')))[:200]}"
            if reply.status != 200:
                raise self._client.refused(reply.status, "the path in url")
            return self._sorted(reply.json()["data"]["result"], batch, asked)
        except SourceError as error:
            return str(error)
        except TimeoutError:
            return f"no complete answer within {QUERY_SECONDS} s"
        except (LookupError, TypeError, AttributeError):
            return f"{self._client.url} does not answer as Prometheus's API does; check url"

    def _sorted(self, results: list[Any], batch: list[tuple[str, ...]], asked: float) -> Answer:
        names = HostNames((spelling, spellings[0]) for spellings in batch for spelling in spellings)
        series: dict[str, list[Sample]] = {spellings[0]: [] for spellings in batch}
        owners: dict[str, str | None] = {}
        evaluated = None
        for result in results:
            try:
                labels, (stamp, value) = result["metric"], result["value"]
                if (own := labels[self._settings.node_label]) not in owners:
                    owners[own] = names.find((m[1] if (m := _PORT.fullmatch(own)) else own).strip("[]"))
                if owner := owners[own]:
                    series[owner].append(Sample(labels.pop("__name__", SCRAPED), labels, float(value)))
                evaluated = float(stamp)
            except (LookupError, TypeError, ValueError):
                continue
        if evaluated is not None and abs(asked - evaluated - self._offset) > _DRIFT_SECONDS:
            self._offset = asked - evaluated
        return Answer(series, asked, self._offset)


def _tagged(query: str, label: str, value: str) -> str:
    """`or` drops a series whose labels, less its name, are already there. A label of its own keeps it."""
    return f'label_replace({query}, "{label}", "{value}", "", "")'


_servers: WeakSet[Server] = WeakSet()


def server_of(settings: PrometheusSettings, interval: float) -> Server:
    """The settings may be copies of one another, as after a reload."""
    server = next((s for s in _servers if s.identity == (settings, interval)), None) or Server(settings, interval)
    _servers.add(server)
    return server
