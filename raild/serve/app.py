"""This module serves the routes. All are read-only, and answer from the last finished report."""

import asyncio
import contextlib
import json
import socket
from collections.abc import Awaitable, Callable, Mapping

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from raild.api import documents, nodes
from raild.api.state import AppState, flag
from raild.engine.report import Report
from raild.model.errors import FormatError, NotFound, RaildError
from raild.serve import exposition, metrics, route_table
from raild.serve.page import routes as page
from raild.serve.parameters import route
from raild.serve.scrape import Scrape

_KEEP_ALIVE_SECONDS = 15
SCRAPE_SECONDS = 120
# A client that takes nothing of what waits for it for this long is dropped.
STALL_SECONDS = 60.0

_Json = Mapping[str, object]
_Answer = Callable[[AppState, Mapping[str, str]], Awaitable[_Json]]


class _Routes:
    def __init__(self, state: AppState) -> None:
        self._state = state
        self._process = CollectorRegistry()
        ProcessCollector(registry=self._process)
        self._scrape: tuple[Report, Scrape] | None = None

    async def metrics(self, request: web.Request) -> web.StreamResponse:
        state, compressed = self._state, "gzip" in request.headers.get("Accept-Encoding", "")
        if self._scrape is None or self._scrape[0] is not state.report:
            self._scrape = state.report, Scrape(metrics.text(state.report, state))
        own = b"".join(exposition.render(metrics.of_daemon(state))) + generate_latest(self._process)
        headers = {"Content-Type": exposition.CONTENT_TYPE, "Vary": "Accept-Encoding"}
        response = web.StreamResponse(headers=headers | ({"Content-Encoding": "gzip"} if compressed else {}))
        body = self._scrape[1].body(own, compressed=compressed)
        await response.prepare(request)
        try:
            async with asyncio.timeout(SCRAPE_SECONDS):
                async for piece in body:
                    await response.write(piece if request.method == "GET" else b"")
        except (ConnectionError, TimeoutError):
            # A scraper that has stopped reading must not hold a report for ever, nor take a part for the whole.
            if request.transport:
                request.transport.abort()
        return response

    async def healthy(self, _: web.Request) -> web.Response:
        if self._state.stale:
            return web.Response(status=503, text="raild has stopped evaluating; see its log\n")
        return web.Response(text="healthy\n")

    async def ready(self, _: web.Request) -> web.Response:
        if self._state.report.ready:
            return web.Response(text="ready\n")
        return web.Response(status=503, text="not every target has been tried yet\n")

    def document(self, name: str, make: Callable[[AppState], _Json]) -> web.RouteDef:
        async def handle(_: web.Request) -> web.Response:
            return web.json_response({**make(self._state), **documents.freshness(self._state)})

        return route(f"/api/v1/{name}", handle)

    def answer(self, name: str, make: _Answer, *keys: str) -> web.RouteDef:
        async def handle(request: web.Request) -> web.Response:
            try:
                return web.json_response({**await make(self._state, request.query), **documents.freshness(self._state)})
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
            async for report in state.reports(_KEEP_ALIVE_SECONDS):
                findings = [(f.id, f.since, f.severity, f.muted, f.held, f.impact) for f in report.findings]
                news = report.ready, state.stale, findings
                event = f"event: findings\ndata: {json.dumps(documents.findings(state))}" if news != sent else ":"
                await response.write(f"{event}\n\n".encode())
                sent = news
        return response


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
        *page.routes(state),
        route("/metrics", routes.metrics),
        route("/-/healthy", routes.healthy),
        route("/-/ready", routes.ready),
        *(routes.document(one.name, one.make) for one in route_table.DOCUMENTS),
        *(routes.answer(one.name, one.make, *one.parameters) for one in route_table.QUESTIONS),
        route(f"/api/v1/{route_table.NODE.name}", routes.node, *route_table.NODE.parameters),
        routes.document("ledgers", nodes.ledgers),
        routes.document("inbox", lambda state: state.inbox),
        route("/api/v1/events", routes.events, stream=True),
    ]
    app.add_routes(table)
    return app
