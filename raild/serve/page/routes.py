"""This module serves the page, its files, its stream of views and its search."""

import asyncio
import contextlib
import json
import zlib
from functools import partial
from html import escape
from importlib import resources

from aiohttp import web

from raild.api import board, documents, search
from raild.api.state import AppState
from raild.model.errors import RaildError
from raild.serve import json_text
from raild.serve.lanes import Lane, Shared, aside
from raild.serve.page import cables, devices, history, jobs, manual, plain, views
from raild.serve.parameters import route

_TYPES = {"js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}
# Two views are at least the first of these apart, and at most the second, even if nothing is evaluated.
_PACE_SECONDS, _HEARTBEAT_SECONDS = 0.5, 5
_compact = partial(json.dumps, separators=(",", ":"))


class _Page:
    def __init__(self, state: AppState, urgent: Lane, records: Lane) -> None:
        self._state, self._urgent, self._records = state, urgent, records
        self._files = {
            file.name: file.read_text("utf-8") for file in resources.files(__package__).joinpath("static").iterdir()
        }
        lane = Lane(state)
        self._drawn = Shared(lane, _draw)
        self._status = Shared(lane, _status, lambda state: (state.stale, state.notice, documents.troubles(state)))

    async def index(self, request: web.Request) -> web.Response:
        before, _, after = self._files["index.html"].partition("<!-- plain -->")
        title = escape(f"raild: {self._state.cluster}" if self._state.cluster else "raild")
        async with self._urgent.turn_of(request):
            findings = await aside(self._state, partial(plain.render, wanted=request.query.get("finding", "")))
        text = before.replace("<title>raild", f"<title>{title}") + findings + after
        return web.Response(text=text, content_type="text/html", headers=views.HEADERS)

    async def file(self, request: web.Request) -> web.Response:
        name = request.match_info["name"]
        if name not in self._files or name.rpartition(".")[2] not in _TYPES:
            raise web.HTTPNotFound
        return web.Response(text=self._files[name], content_type=_TYPES[name.rpartition(".")[2]], headers=views.HEADERS)

    async def search(self, request: web.Request) -> web.Response:
        try:
            async with self._records.turn_of(request):
                return web.json_response(await search.find(self._state, request.query.get("q", "")))
        except RaildError as error:
            return web.json_response({"error": str(error)})

    async def events(self, request: web.Request) -> web.StreamResponse:
        # The last header keeps nginx from holding events back.
        headers = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        response = web.StreamResponse(headers=headers)
        await response.prepare(request)
        sent = {"shape": "", "state": ""}
        with contextlib.suppress(ConnectionError):
            await response.write(b"retry: 2000\n\n")
            async for _ in self._state.reports(_HEARTBEAT_SECONDS):
                shape, tiles = await self._drawn.get()
                news = {"shape": shape, "state": tiles}
                events = [(name, data) for name, data in news.items() if data != sent[name] or shape != sent["shape"]]
                events.append(("status", await self._status.get()))
                await response.write("".join(f"event: {name}\ndata: {data}\n\n" for name, data in events).encode())
                sent = news
                await asyncio.sleep(_PACE_SECONDS)
        return response

    async def now(self, request: web.Request) -> web.Response:
        """This stands in for the stream where a proxy refuses that. The shape is left out if the page has it."""
        shape, tiles = await self._drawn.get()
        drawn, status = str(zlib.crc32(shape.encode())), await self._status.get()
        shape = "null" if request.query.get("drawn") == drawn else shape
        text = f'{{"drawn":"{drawn}","shape":{shape},"state":{tiles},"status":{status}}}'
        return web.json_response(text=text, headers={"Cache-Control": "no-store"})


def _draw(state: AppState) -> tuple[str, str]:
    shape, tiles = board.draw(state.report)
    return _compact(shape), _compact(tiles)


def _status(state: AppState) -> str:
    return json_text.encode(board.status(state)).decode()


def routes(state: AppState, *, urgent: Lane, records: Lane, reports: Lane) -> list[web.RouteDef]:
    page = _Page(state, urgent, records)
    return [
        # The page keeps these in its address.
        route("/", page.index, "q", "finding", "view", "only"),
        views.view(records, "cables", cables.view, *cables.KEYS),
        views.view(records, "node", devices.view, "name"),
        views.view(records, "switch", devices.view, "name"),
        views.view(records, "history", history.view, *history.KEYS),
        views.view(records, "jobs", jobs.listing, "since", "user", "limit"),
        views.view(records, "job", jobs.view, "id", "at"),
        views.view(reports, "report", jobs.report, "since", "until"),
        route("/docs/{name:.*}", manual.serve),
        route("/page/events", page.events, stream=True),
        route("/page/now", page.now, "drawn"),
        route("/page/search", page.search, "q"),
        route("/page/{name}", page.file),
    ]
