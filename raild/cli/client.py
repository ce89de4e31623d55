"""Asks a running daemon."""

import http.client
import json
import urllib.error
import urllib.request
from typing import Any
from urllib.parse import urlencode

from raild.model.errors import RaildError

TIMEOUT_SECONDS = 15


def ask(url: str, route: str, **query: str | int | None) -> dict[str, Any]:
    url = (url if "://" in url else f"http://{url}").rstrip("/")
    if "@" in url or not url.startswith(("http://", "https://")):
        raise RaildError("--url should be like http://127.0.0.1:17245, with no login in it")
    given = {key: value for key, value in query.items() if value is not None}
    # A proxy for the internet, as login shells often set, cannot reach a management host's loopback.
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        try:
            response = opener.open(f"{url}/api/v1/{route}?{urlencode(given)}", timeout=TIMEOUT_SECONDS)
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            document = json.load(response)
    except OSError as error:
        reason = getattr(error, "reason", error)
        raise RaildError(
            f"no raild answers at {url} ({getattr(reason, 'strerror', None) or reason}); "
            "start it with `raild run`, or give --url"
        ) from None
    except (ValueError, http.client.HTTPException):
        document = None
    if isinstance(document, dict) and "ready" in document:
        return document
    if isinstance(document, dict) and response.status in (400, 404, 503) and "error" in document:
        raise RaildError(str(document["error"]))
    raise RaildError(f"what answers at {url} is not raild; check --url")
