"""A view is a page that the daemon writes whole from a template. Its address has all that it shows.

Views lie beside `/`, so the same relative links serve them all behind any proxy.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

from aiohttp import web

from raild.api import documents
from raild.api.state import AppState
from raild.formats import wording
from raild.model.errors import FormatError, NotFound, RaildError
from raild.model.names import printable
from raild.serve.lanes import Lane
from raild.serve.parameters import route

if TYPE_CHECKING:
    import jinja2

HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}

# A view returns the name of its template, and the values for it.
View = Callable[[AppState, Mapping[str, str]], Awaitable[tuple[str, dict[str, Any]]]]


def unix_time(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


def address(path: str, **query: object) -> str:
    given = {key: value for key, value in query.items() if value}
    return f"{path}?{urlencode(given)}" if given else path


@cache
def templates() -> "jinja2.Environment":
    # A daemon whose views nobody opens need not load it.
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if hasattr(value, "__html__") else printable(str(value)),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    phrases = (
        wording.count,
        wording.duration,
        wording.hosts,
        wording.ranks_phrase,
        wording.timestamp,
        wording.mounted,
        wording.mounts_phrase,
    )
    environment.globals.update({function.__name__: function for function in (address, unix_time, *phrases)})
    return environment


def view(lane: Lane, path: str, make: View, *keys: str) -> web.RouteDef:
    async def handle(request: web.Request) -> web.Response:
        async with lane.turn_of(request):
            return await write(lane.state, request)

    async def write(state: AppState, request: web.Request) -> web.Response:
        # A form sends its empty fields too.
        query, status = {key: value.strip() for key, value in request.query.items() if value.strip()}, 200
        try:
            name, values = await make(state, query)
        except RaildError as error:
            status = 404 if isinstance(error, NotFound) else 400 if isinstance(error, FormatError) else 503
            name, values = "error.html", {"error": str(error)}
        values |= {"cluster": state.cluster, "notice": state.notice, "path": path, "query": query}
        values |= documents.freshness(state)
        text = await asyncio.to_thread(lambda: templates().get_template(name).render(values))
        return web.Response(text=text, status=status, content_type="text/html", headers=HEADERS)

    return route(f"/{path}", handle, *keys)
