"""This module serves the routes. All are read-only, and answer from the last finished report."""

import asyncio
import contextlib
import copy
import socket
from collections.abc import Awaitable, Callable, Mapping

from aiohttp import HttpVersion11, web
from aiohttp.typedefs import Handler
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from raild.api import documents, nodes
from raild.api.state import AppState, flag
from raild.model.errors import FormatError, NotFound, RaildError
from raild.serve import blocks, exposition, json_text, metrics, route_table
from raild.serve.lanes import Lane, Shared
from raild.serve.page import routes as page
from raild.serve.parameters import route

_KEEP_ALIVE_SECONDS = 15
SCRAPE_SECONDS = 120
# A client that takes nothing of what waits for it for this long is dropped.
STALL_SECONDS = 60.0

# These documents depend on nothing but the report, and on whether that is stale.
_OF_REPORT_ALONE = ("fabric", "audit")
# A write of this many bytes takes a moment, even with TLS.
_WRITE_BYTES = 1 << 18

_Json = Mapping[str, object]
_Answer = Callable[[AppState, Mapping[str, str]], Awaitable[_Json]]


class _Routes:
    def __init__(self, state: AppState) -> None:
        self._state = state
        self._process = CollectorRegistry()
        ProcessCollector(registry=self._process)
        self._scrape = Shared(Lane(state), lambda state: list(blocks.runs(metrics.blocks(state.report, state))))
        self._counting, self._documents, urgent = Lane(state, urgent=True), Lane(state), Lane(state, urgent=True)
        # `records` is for what reads the disk, but a report may take seconds. Placement has a queue of its own, and
        # every node of a job that starts may ask for NCCL's settings, which are quick.
        self.records, self.reports, self.urgent = Lane(state), Lane(state), urgent
        self._lanes = {
            "findings": urgent,
            "locate": self._documents,
            "report": self.reports,
            "place": None,
            "nccl": None,
        }
        self._news = Shared(urgent, _news, lambda state: state.stale)
        self._sending = asyncio.Lock()

    async def metrics(self, request: web.Request) -> web.StreamResponse:
        gzip = blocks.Gzip() if "gzip" in request.headers.get("Accept-Encoding", "") else None
        own = blocks.pack(b"".join(exposition.render(metrics.of_daemon(self._state))))
        headers = {"Content-Type": exposition.CONTENT_TYPE, "Vary": "Accept-Encoding"}
        response = web.StreamResponse(headers=headers | ({"Content-Encoding": "gzip"} if gzip else {}))
        if request.method != "GET":
            return response

        async def send(*runs: blocks.Block) -> None:
            for run in runs:
                await self._pace()
                await response.write(gzip.add(run) if gzip else run.text)

        try:
            async with asyncio.timeout(SCRAPE_SECONDS):
                # HTTP/1.0, which proxies speak, has no chunks. Only a length then shows that an answer is cut short.
                if rest := await self._rest_of_scrape() if request.version < HttpVersion11 else []:
                    response.content_length = blocks.length([own, *rest], gzip=bool(gzip))
                await response.prepare(request)
                await send(own)
                await send(*rest or await self._rest_of_scrape())
                await response.write(gzip.end() if gzip else b"")
        except (ConnectionError, TimeoutError):
            # A scraper that has stopped reading must not hold a report for ever, nor take a part for the whole.
            if request.transport:
                request.transport.abort()
        return response

    async def _rest_of_scrape(self) -> list[blocks.Block]:
        runs = await self._scrape.get()
        # This lists every open file, and gives up the interpreter for each.
        async with self._counting.turn():
            return [*runs, blocks.pack(await asyncio.to_thread(generate_latest, self._process))]

    async def _pace(self) -> None:
        """However many large answers are being sent, one piece goes out in each round of the event loop."""
        async with self._sending:
            await asyncio.sleep(0)

    async def _json(self, request: web.Request, body: bytes) -> web.StreamResponse:
        if len(body) <= _WRITE_BYTES or request.method != "GET":
            return web.Response(body=body, content_type="application/json", charset="utf-8")
        response = web.StreamResponse(headers={"Content-Type": "application/json; charset=utf-8"})
        response.content_length = len(body)
        await response.prepare(request)
        with contextlib.suppress(ConnectionError):
            for start in range(0, len(body), _WRITE_BYTES):
                await self._pace()
                await response.write(body[start : start + _WRITE_BYTES])
        return response

    async def healthy(self, _: web.Request) -> web.Response:
        if self._state.stale:
            return web.Response(status=503, text="raild has stopped evaluating; see its log\n")
        return web.Response(text="healthy\n")

    async def ready(self, _: web.Request) -> web.Response:
        if self._state.report.ready:
            return web.Response(text="ready\n")
        return web.Response(status=503, text="not every target has been tried yet\n")

    def small(self, name: str, make: Callable[[AppState], _Json]) -> web.RouteDef:
        async def handle(_: web.Request) -> web.Response:
            return web.json_response({**make(self._state), **documents.freshness(self._state)})

        return route(f"/api/v1/{name}", handle)

    def document(self, name: str, make: Callable[[AppState], _Json]) -> web.RouteDef:
        shared = Shared(
            self._documents,
            lambda state: json_text.encode({**make(state), **documents.freshness(state)}),
            lambda state: state.stale if name in _OF_REPORT_ALONE else object(),
        )

        async def handle(request: web.Request) -> web.StreamResponse:
            return await self._json(request, await shared.get())

        return route(f"/api/v1/{name}", handle)

    def answer(self, name: str, make: _Answer, *keys: str) -> web.RouteDef:
        lane = self._lanes.get(name, self.records)

        async def handle(request: web.Request) -> web.StreamResponse:
            try:
                async with lane.turn_of(request) if lane else contextlib.nullcontext():
                    # Placement must see the report that stands once Slurm has answered.
                    state = copy.copy(self._state) if lane else self._state
                    document = {**await make(state, request.query), **documents.freshness(state)}
                    body = await asyncio.to_thread(json_text.encode, document)
                return await self._json(request, body)
            except RaildError as error:
                status = 404 if isinstance(error, NotFound) else 400 if isinstance(error, FormatError) else 503
                starting = " (raild is still starting)" if status == 404 and not self._state.report.ready else ""
                return web.json_response({"error": f"{error}{starting}"}, status=status)

        return route(f"/api/v1/{name}", handle, *keys)

    async def node(self, request: web.Request) -> web.Response:
        state, as_text = self._state, False
        try:
            as_text = flag(request.query, "text", default=False)
            found = await nodes.one(state, request.match_info)
        except RaildError as error:
            status = 404 if isinstance(error, NotFound) else 400
            if as_text:
                return web.Response(status=status, text=nodes.line(state, "unknown", str(error)))
            return web.json_response({"error": str(error)}, status=status)
        if as_text:
            return web.Response(text=nodes.line(state, found["state"], found["reason"], found["node"]))
        return web.json_response({**found, **documents.freshness(state)})

    async def events(self, request: web.Request) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-cache"})
        await response.prepare(request)
        state, sent = self._state, None
        with contextlib.suppress(ConnectionError):
            async for _ in state.reports(_KEEP_ALIVE_SECONDS):
                news, event = await self._news.get()
                await response.write(event if news != sent else b":\n\n")
                sent = news
        return response


def _news(state: AppState) -> tuple[object, bytes]:
    """Return what a change of which makes an event, and the event."""
    findings = [(f.id, f.since, f.severity, f.muted, f.held, f.impact) for f in state.report.findings]
    event = b"event: findings\ndata: %b\n\n" % json_text.encode(documents.findings(state))
    return (state.report.ready, state.stale, findings), event


async def _limit_stalls(request: web.Request, _: web.StreamResponse) -> None:
    """Drop a client that has stopped reading or lost its network, which would keep its socket and answer for ever."""
    if (channel := request.get_extra_info("socket")) and hasattr(socket, "TCP_USER_TIMEOUT"):
        with contextlib.suppress(OSError):
            channel.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(1000 * STALL_SECONDS))


@web.middleware
async def _let_go(request: web.Request, handler: Handler) -> web.StreamResponse:
    """A client that has gone before its answer begins is no error of raild's."""
    try:
        return await handler(request)
    except ConnectionError:
        if request.transport and not request.transport.is_closing():
            raise
        raise web.HTTPRequestTimeout from None


def application(state: AppState) -> web.Application:
    async def end_streams(_: web.Application) -> None:
        state.closing = True
        state.changed.set()

    routes, app = _Routes(state), web.Application(middlewares=[_let_go])
    app.on_shutdown.append(end_streams)
    app.on_response_prepare.append(_limit_stalls)
    table = [
        *page.routes(state, urgent=routes.urgent, records=routes.records, reports=routes.reports),
        route("/metrics", routes.metrics),
        route("/-/healthy", routes.healthy),
        route("/-/ready", routes.ready),
        *(routes.document(one.name, one.make) for one in route_table.DOCUMENTS),
        *(routes.answer(one.name, one.make, *one.parameters) for one in route_table.QUESTIONS),
        route(f"/api/v1/{route_table.NODE.name}", routes.node, *route_table.NODE.parameters),
        routes.small("ledgers", nodes.ledgers),
        routes.small("inbox", lambda state: state.inbox),
        route("/api/v1/events", routes.events, stream=True),
    ]
    app.add_routes(table)
    return app
