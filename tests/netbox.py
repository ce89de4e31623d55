"""A stand-in for NetBox. Its fields, statuses and paging are those that NetBox 4.6.8 was seen to send."""

import contextlib

from aiohttp import web

TOKEN = "nbt_0123456789ab.secret"


class NetBox:
    def __init__(self):
        self.devices, self.interfaces, self.requests = {}, [], []
        self.max_page_size, self.racks = 3, {}
        # It may change or replace the answer to a request.
        self.tamper = lambda kind, query, page: web.json_response(page)

    def device(self, name, rack=None, position=None, *, site="ams", location=None, status="active", key=None):
        rack_id = self.racks.setdefault((site, location, rack), len(self.racks) + 1)
        found = {
            "id": len(self.devices) + 1,
            "name": name,
            "site": {"id": 1, "name": site.upper(), "slug": site},
            "location": location and {"id": 1, "name": location},
            "rack": rack and {"id": rack_id, "name": rack},
            "position": position,
            "status": {"value": status, "label": status.title()},
        }
        return self.devices.setdefault(key or name, found)

    def cable(self, ones, others, *, reachable=True, **first_fields):
        """Each side has one or more DEVICE:PORT."""
        sides = [[self._interface(*end.split(":")) for end in side.split()] for side in (ones, others)]
        for own, far in (sides, sides[::-1]):
            for port in own:
                port["cable"] = {"id": sides[0][0]["id"]}
                port["connected_endpoints"] = [{key: end[key] for key in ("id", "device", "name")} for end in far]
                port["connected_endpoints_type"], port["connected_endpoints_reachable"] = "dcim.interface", reachable
        sides[0][0].update(first_fields)
        return self

    def _interface(self, device, name):
        owner = {key: self.device(device)[key] for key in ("id", "name")}
        port = {"id": len(self.interfaces) + 1, "device": owner, "name": name, "enabled": True, "mgmt_only": False}
        self.interfaces.append(port)
        return port

    async def _list(self, request):
        kind, query = request.match_info["kind"], request.query
        self.requests.append(request.headers.get("Authorization"))
        if self.requests[-1] not in (f"Bearer {TOKEN}", "Token 0123abcd"):
            return web.json_response({"detail": "refused"}, status=403)
        items, sites = list(self.devices.values()), query.getall("site", [])
        if kind == "interfaces":
            items = [port for port in self.interfaces if str(port["device"]["id"]) in query.getall("device_id")]
        elif set(sites) - {device["site"]["slug"] for device in items}:
            return web.json_response({"site": ["unknown"]}, status=400)
        items = [i for i in items if i["id"] > int(query["id__gt"]) and (not sites or i["site"]["slug"] in sites)]
        size = min(int(query["limit"]), self.max_page_size)
        # It is as wrong as a proxy can make it, and still leads only to this server.
        following = f"https://{request.host}/elsewhere/?offset={size}" if len(items) > size else None
        return self.tamper(kind, query, {"count": len(items), "next": following, "results": items[:size]})

    @contextlib.asynccontextmanager
    async def serving(self):
        app = web.Application()
        app.router.add_get("/netbox/api/dcim/{kind}/", self._list)
        runner = web.AppRunner(app)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield {"url": f"http://127.0.0.1:{runner.addresses[0][1]}/netbox/", "token": TOKEN}
        finally:
            await runner.cleanup()
