"""This module serves the installed manual, so that an alert's runbook opens wherever its link does.

Each page keeps the path that it has in the source, as `/docs/findings.md`, so its links work unchanged.
"""

import asyncio
import itertools
import posixpath
import re
from collections import deque
from functools import cache
from importlib import resources
from importlib.resources.abc import Traversable

from aiohttp import web
from markupsafe import Markup

from raild.serve.page import views

RUNBOOK = "findings.md"


@cache
def _files() -> dict[str, Traversable]:
    """List what may be served, so that no request's path ever reaches the disk."""
    top = resources.files("raild") / "shipped" / "docs"
    folders = {"": top, "reference/": top / "reference"}
    found = {prefix + file.name: file for prefix, folder in folders.items() for file in folder.iterdir()}
    return {name: file for name, file in found.items() if name.endswith((".md", ".png"))}


@cache
def _render(name: str) -> str:
    # A daemon whose manual nobody opens need not load it.
    from markdown_it import MarkdownIt

    markdown = MarkdownIt("commonmark").enable("table")
    tokens = markdown.parse(_files()[name].read_text("utf-8"))
    headings, columns = [], deque[str]()
    for token, following in itertools.pairwise(tokens):
        if token.type == "heading_open":
            # These are the anchors that GitHub and GitLab make, which the manual's links use.
            token.attrSet("id", re.sub(r"[^\w -]", "", following.content.lower()).replace(" ", "-"))
            headings.append(following.content)
        elif token.type == "table_open":
            columns.clear()
        elif token.type == "th_open":
            columns.append(following.content.replace("`", ""))
        elif token.type == "td_open":
            # A phone shows a row as lines, each with the name of its column.
            token.attrSet("data-column", columns[0])
            columns.rotate(-1)
        for link in (child for child in following.children or () if child.type == "link_open"):
            # The source files that a few pages link to are not served.
            if posixpath.normpath(posixpath.join(posixpath.dirname(name), str(link.attrs["href"]))).startswith("../"):
                del link.attrs["href"]
    body = Markup(markdown.renderer.render(tokens, markdown.options, {}))
    values = {"title": headings[0], "body": body, "root": "../" * (1 + name.count("/")), "runbook": RUNBOOK}
    return views.templates().get_template("manual.html").render(values)


async def serve(request: web.Request) -> web.Response:
    if not (name := request.match_info["name"]):
        raise web.HTTPFound(RUNBOOK)
    if name not in await asyncio.to_thread(_files):
        raise web.HTTPNotFound(text=f"the manual has no such page; the runbook is /docs/{RUNBOOK}\n")
    if name.endswith(".png"):
        picture = await asyncio.to_thread(_files()[name].read_bytes)
        return web.Response(body=picture, content_type="image/png", headers=views.HEADERS)
    return web.Response(text=await asyncio.to_thread(_render, name), content_type="text/html", headers=views.HEADERS)
