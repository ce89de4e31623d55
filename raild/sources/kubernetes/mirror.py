"""A copy of one kind of object, kept current by a list and then a watch.

Whatever breaks the watch, 410 Gone included, the cure is a new list. So nothing stale passes for current.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing
from typing import Generic, TypeVar
from urllib.parse import urlencode

import aiohttp

from raild.formats.schedulers.kubernetes import UNREADABLE, Object
from raild.model.errors import SourceError
from raild.model.names import printable
from raild.sources import surprises
from raild.sources.http import HttpClient, Reply

PAGE_SIZE, PAGE_SECONDS, LIST_ATTEMPTS = 250, 60, 3
# The server ends each watch when it was asked to. One that is this many seconds overdue has died on the way.
OVERDUE_SECONDS = 5.0
MAX_EVENT_BYTES = 16 << 20
"""The size of one Kubernetes event. etcd takes no object above 1.5 MB, and JSON is a few times larger."""
_GONE = 410

_T = TypeVar("_T")


class Mirror(Generic[_T]):
    def __init__(
        self,
        connect: Callable[[], HttpClient],
        path: str,
        read: Callable[[Object], _T | None],
        watch_seconds: int,
        selector: str = "",
        older_paths: Sequence[str] = (),
    ) -> None:
        """`older_paths` are tried in turn where the server does not have `path`."""
        self._paths = (path, *older_paths)
        # These are by uid. None stands for one that could not be read.
        self._items: dict[str, _T | None] = {}
        self._connect, self._path, self._read, self._watch_seconds = connect, path, read, watch_seconds
        self._query = {"fieldSelector": selector} if selector else {}
        self._task: asyncio.Task[str] | None = None
        self._settled = asyncio.Event()

    @property
    def items(self) -> list[_T]:
        return [item for item in self._items.values() if item is not None]

    @property
    def unreadable(self) -> int:
        return sum(item is None for item in self._items.values())

    async def problem(self) -> str:
        """Say why the copy is not current, if it is not. A long list goes on after the caller has given up."""
        if self._task is None or self._task.done():
            self._settled.clear()
            self._task = asyncio.create_task(self._follow())
        await self._settled.wait()
        return self._task.result() if self._task.done() else ""

    async def list_once(self, labels: str) -> None:
        """Fill the copy with the objects that a label selector picks, and do not keep it current."""
        self._query |= {"labelSelector": labels} if labels else {}
        try:
            async with aclosing(self._connect()) as client:
                await self._list(client)
        except UNREADABLE:
            raise SourceError(f"the answer for {self._path} is not Kubernetes'; check the cluster's server") from None

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _follow(self) -> str:
        """Return why it had to stop."""
        try:
            async with aclosing(self._connect()) as client:
                await self._choose_path(client)
                version = await self._list(client)
                while True:
                    began = time.monotonic()
                    async with asyncio.timeout(self._watch_seconds + OVERDUE_SECONDS):
                        version = await self._watch(client, version)
                    # A server that is shutting down ends each watch at once.
                    await asyncio.sleep(began + 1 - time.monotonic())
        except SourceError as error:
            return str(error)
        except TimeoutError:
            return f"the API server has stopped answering for {self._path}"
        except UNREADABLE:
            return f"the answer for {self._path} is not Kubernetes'; check the cluster's server"
        except Exception as error:
            # It may come between two sweeps, and the next starts anew without a look at this task.
            return f"raild could not follow {self._path} {surprises.report('kubernetes: a watch', error)}"
        finally:
            self._settled.set()

    async def _choose_path(self, client: HttpClient) -> None:
        for path in self._paths if len(self._paths) > 1 else ():
            self._path = path
            async with asyncio.timeout(PAGE_SECONDS):
                if (await client.request(self._url({"limit": "1"}))).status != 404:
                    return

    async def _list(self, client: HttpClient) -> str:
        """Return the version to watch from."""
        for _ in range(LIST_ATTEMPTS):
            items: dict[str, _T | None] = {}
            query = {"limit": str(PAGE_SIZE)}
            while True:
                async with asyncio.timeout(PAGE_SECONDS):
                    reply = await client.request(self._url(query))
                if reply.status == _GONE:
                    break
                self._check(reply, "list")
                page = reply.json()
                for item in page["items"] or ():
                    self._keep(items, item)
                if not (token := page["metadata"].get("continue")):
                    self._items = items
                    return str(page["metadata"]["resourceVersion"])
                if token == query.get("continue"):
                    raise SourceError(f"the same page of {self._path} comes again and again; check for a proxy")
                query["continue"] = token
        raise SourceError(f"the list of {self._path} expired {LIST_ATTEMPTS} times before its end; set namespaces")

    async def _watch(self, client: HttpClient, version: str) -> str:
        """Return the version to go on from. Bookmarks keep it recent where nothing happens."""
        query = {"watch": "1", "allowWatchBookmarks": "true", "timeoutSeconds": str(self._watch_seconds)}
        async with client.stream(self._url(query | {"resourceVersion": version})) as response:
            if response.status != 200:
                self._check(Reply(response.status, await response.content.read(4096)), "watch")
            self._settled.set()
            async for line in _lines(response):
                event = Reply(200, line).json()
                kind, item = event["type"], event["object"]
                if kind == "ERROR":
                    raise SourceError(f"the watch of {self._path} ended: {printable(str(item.get('message'))[:200])}")
                if kind == "DELETED":
                    self._items.pop(item["metadata"]["uid"], None)
                elif kind != "BOOKMARK":
                    self._keep(self._items, item)
                version = item["metadata"]["resourceVersion"]
        return version

    def _url(self, query: dict[str, str]) -> str:
        return f"{self._path}?{urlencode(self._query | query)}"

    def _keep(self, items: dict[str, _T | None], item: Object) -> None:
        uid = item["metadata"]["uid"]
        try:
            items[uid] = self._read(item)
            if items[uid] is None:
                del items[uid]
        except UNREADABLE:
            items[uid] = None

    def _check(self, reply: Reply, verb: str) -> None:
        if reply.status == 401:
            raise SourceError("the API server refused the login (HTTP 401); the token or certificate may have expired")
        if reply.status == 403:
            advice = "apply kubernetes-rbac.yml, and use its account"
            raise SourceError(f"this account may not {verb} {self._path} (HTTP 403); {advice}")
        if reply.status == 400 and "labelSelector" in self._query:
            raise SourceError("the API server refuses the selector (HTTP 400); try it with `kubectl get nodes -l`")
        if reply.status != 200:
            raise SourceError(
                f"the API server answered HTTP {reply.status} for {self._path}; check it, and its address"
            )


async def _lines(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """aiohttp's own reader refuses a line as long as a large pod."""
    rest = b""
    async for chunk in response.content.iter_any():
        *lines, rest = (rest + chunk).split(b"\n")
        for line in filter(bytes.strip, lines):
            yield line
        if len(rest) > MAX_EVENT_BYTES:
            raise SourceError(f"an event is larger than {MAX_EVENT_BYTES >> 20} MB")
