"""Cordons and uncordons nodes. No pod is evicted, and no taint is set."""

from collections.abc import Mapping
from urllib.parse import quote, urlencode

from raild.act.plan import Standing
from raild.formats import drain_ledger
from raild.formats.schedulers.kubernetes import Object, own_cordon
from raild.model.drain import ANNOTATION, KUBERNETES, MANAGER, Ledger, Versioned
from raild.sources.http import HttpClient
from raild.sources.kubernetes import ledger

PAGE_SIZE = 250


def standing(node: Object) -> Standing:
    if not node.get("spec", {}).get("unschedulable"):
        return Standing()
    reason, recorded = own_cordon(node)
    if reason:
        return Standing(reason, "" if recorded else "nothing records who cordoned it, so uncordon it by hand")
    return Standing(hands_off="another has cordoned it")


class Kubernetes:
    name = KUBERNETES

    def __init__(self, client: HttpClient, config_map: str) -> None:
        self._client, self._config_map = client, config_map

    async def standings(self) -> Mapping[str, Standing]:
        found: dict[str, Standing] = {}
        query: dict[str, object] = {"limit": PAGE_SIZE}
        while query.get("continue") != "":
            page = await ledger.ask(self._client, f"/api/v1/nodes?{urlencode(query)}")
            found |= {node["metadata"]["name"]: standing(node) for node in page.get("items") or ()}
            query["continue"] = page["metadata"].get("continue", "")
        return found

    async def change(self, node: str, expected: Standing, reason: str | None) -> bool:
        path = f"/api/v1/nodes/{quote(node, safe='')}"
        found = await ledger.ask(self._client, path)
        if standing(found) != expected:
            return False
        patch = {
            "metadata": {"resourceVersion": found["metadata"]["resourceVersion"], "annotations": {ANNOTATION: reason}},
            "spec": {"unschedulable": True if reason else None},
        }
        return await ledger.ask(self._client, f"{path}?fieldManager={MANAGER}", patch) is not None

    async def ledger(self) -> Versioned:
        return await ledger.read(self._client, self._config_map)

    async def swap(self, new: Ledger, version: str) -> str | None:
        patch = {"metadata": {"resourceVersion": version}, "data": {ledger.KEY: drain_ledger.dump(new)}}
        stored = await ledger.ask(self._client, ledger.path_of(self._config_map), patch)
        return str(stored["metadata"]["resourceVersion"]) if stored else None
