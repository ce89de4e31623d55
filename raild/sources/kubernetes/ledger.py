"""This module reads the ConfigMap in which `raild drain` keeps its ledger."""

import asyncio
from typing import Any
from urllib.parse import quote

from raild.formats import drain_ledger
from raild.model.drain import Versioned
from raild.model.errors import SourceError
from raild.sources.http import HttpClient

DEFAULT, KEY = "raild/raild-drain", "ledger"
TIMEOUT_SECONDS = 20


async def ask(client: HttpClient, path: str, patch: object = None) -> Any:
    """Get an object, or merge a patch into it. Return None if it is no longer at the version that the patch names."""
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            reply = await client.request(path, patch, merge=patch is not None)
    except TimeoutError:
        raise SourceError(f"{client.url} has not answered within {TIMEOUT_SECONDS} s") from None
    if reply.status == 409 and patch:
        return None
    if reply.status != 200:
        raise SourceError(
            f"Kubernetes answered HTTP {reply.status} for {path.partition('?')[0]}; "
            "check the account, and that kubernetes-drain.yml is applied or the chart has drain.enabled"
        )
    if not isinstance(found := reply.json(), dict) or "resourceVersion" not in found.get("metadata", ()):
        raise SourceError(f"what answers at {client.url} is not Kubernetes; check the kubeconfig")
    return found


def path_of(config_map: str) -> str:
    namespace, _, name = config_map.partition("/")
    return f"/api/v1/namespaces/{quote(namespace, safe='')}/configmaps/{quote(name, safe='')}"


async def read(client: HttpClient, config_map: str) -> Versioned:
    found = await ask(client, path_of(config_map))
    return Versioned(drain_ledger.load(found.get("data", {}).get(KEY, "")), found["metadata"]["resourceVersion"])
