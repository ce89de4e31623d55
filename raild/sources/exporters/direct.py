"""Scrapes one node's exporters. Each scrape makes the node read its counters, so it asks for little."""

import asyncio
import re
import time
from urllib.parse import urlencode

from raild.formats.hosts import exposition
from raild.formats.hosts.exposition import Sample
from raild.model.errors import SourceError
from raild.sources.exporters.series import DCGM, DISCOVERED, NODE, PCI_INFO, RDMA, SUCCESS, SWEPT
from raild.sources.exporters.settings import ExporterSettings
from raild.sources.exporters.source import OFFERS, ExportedNode, Scraped, collector_failed
from raild.sources.http import MAX_SWITCH_REPLY_BYTES, RETRY_LACKING_SECONDS, HttpClient
from raild.sources.settings import join_address, split_address
from raild.sources.spec import SourceSpec
from raild.sources.tls import TlsSettings

_NAMES = f"{SWEPT}|{DISCOVERED}|{PCI_INFO}|{SUCCESS}"
# node_exporter refuses the whole request if it names a collector that is off, or newer than itself.
_REFUSED = re.compile(r"(?:disabled|missing) collector: (\w+)")
_MARKS = {NODE: "node_scrape_collector_", RDMA: "rdma_", DCGM: "DCGM_"}
# An exporter that only adds to another is given this long, which is within the shortest deadline of a sweep.
SECOND_SECONDS = 4


class DirectNode(ExportedNode):
    def __init__(self, name: str, address: str, settings: ExporterSettings, interval: float) -> None:
        super().__init__(name, "exporters", settings.interfaces)
        host, port = split_address(address, 0)
        ports = {RDMA: settings.rdma_port, NODE: port if settings.node_exporter else None, DCGM: settings.dcgm_port}
        scheme, tls = ("https", settings.tls) if settings.tls else ("http", TlsSettings())
        # The first of them gives the links' state.
        self._clients = {
            exporter: HttpClient(
                f"{scheme}://{join_address(host, port)}",
                tls,
                settings.headers,
                tls.name_for(name),
                max_bytes=MAX_SWITCH_REPLY_BYTES,
            )
            for exporter, port in ports.items()
            if port
        }
        self._refused: set[str] = set()
        self._interval = interval
        # After a failure of the infiniband collector, these are its rest, when that ends, and the failure's series.
        self._rest_seconds, self._rest_until, self._failure = 0.0, 0.0, list[Sample]()

    async def scrape(self, *, whole: bool) -> Scraped:
        started = time.monotonic()
        main, *others = (exporter for exporter in self._clients if whole or exporter != DCGM)

        async def second(exporter: str) -> list[Sample] | str:
            try:
                async with asyncio.timeout(None if whole else SECOND_SECONDS):
                    return await self._read(exporter, whole)
            except (SourceError, TimeoutError) as error:
                return f"{exporter} was not read: {str(error) or f'no answer within {SECOND_SECONDS} s'}"

        samples = await self._read(main, whole)
        times, gaps = {main: started}, []
        for exporter in others:
            if isinstance(found := await second(exporter), str):
                gaps.append(found)
            else:
                samples += found
        return Scraped(samples, times, tuple(gaps))

    def _collectors(self, whole: bool) -> list[str]:
        hcas = self._inventory.hcas if self._inventory else ()
        ethernet = any(not wire.name.isdigit() for hca in hcas for wire in hca.ports)
        wanted = ["stat", *(["netclass", "ethtool"] if whole or ethernet else [])]
        wanted += ["bonding", "pcidevice", "uname"] if whole else []
        wanted += ["infiniband"] if RDMA not in self._clients and time.monotonic() >= self._rest_until else []
        return [collector for collector in wanted if collector not in self._refused]

    async def _read(self, exporter: str, whole: bool) -> list[Sample]:
        client, path, collectors = self._clients[exporter], "/metrics", []
        if whole and exporter == NODE:
            self._refused = set()
        while True:
            if exporter == NODE:
                # A request that names no collector would run them all.
                if not (collectors := self._collectors(whole)):
                    return list(self._failure)
                path = "/metrics?" + urlencode([("collect[]", collector) for collector in collectors])
            reply = await client.request(path)
            text = reply.body.decode(errors="replace")
            if reply.status != 400 or not (refused := _REFUSED.search(text)) or refused[1] not in collectors:
                break
            self._refused = self._refused | {refused[1]}
        if reply.status != 200:
            raise client.refused(reply.status, f"that it is {exporter}'s")
        if _MARKS[exporter] not in text:
            raise SourceError(f"{client.url} has none of {exporter}'s series; check the port")
        samples = exposition.parse(text, _NAMES)
        if "infiniband" in collectors:
            self._note(samples)
        return samples + self._failure

    def _note(self, samples: list[Sample]) -> None:
        """Each failed read of a B200's counters writes to the kernel's log, so a failing collector is rested."""
        if collector_failed(samples):
            self._rest_until = time.monotonic() + self._rest_seconds
            self._rest_seconds = min(2 * self._rest_seconds or self._interval, RETRY_LACKING_SECONDS)
            self._failure = [Sample(SUCCESS, {"collector": "infiniband"}, 0)]
        else:
            self._rest_seconds, self._failure = 0.0, []

    async def close(self) -> None:
        for client in self._clients.values():
            await client.aclose()


SPEC = SourceSpec(
    name="exporters",
    summary="Scrapes a node's node_exporter, rdma_exporter and dcgm-exporter.",
    under="nodes",
    make=DirectNode,
    default_port=9100,
    first_aid="check its address, that the exporters run and listen on it, and their ports",
    offers=OFFERS,
    open_files=3,
)
