"""What someone who is paged can open: the runbook, and the address that leads to it."""

import json
import re
import socket
from dataclasses import replace
from urllib.parse import urljoin

import pytest
from aiohttp.test_utils import TestClient, TestServer

from raild.act import plan
from raild.api import nodes
from raild.api.state import AppState
from raild.config import link
from raild.config.main import load
from raild.model.drain import Ledger
from raild.model.errors import RaildError
from raild.serve.app import application
from raild.sim.certificates import Authority
from tests.lab.replay import rules
from tests.rig import Rig


async def test_every_alerts_entry_opens_and_so_does_all_that_it_links_to():
    entries = set()
    for rule in rules("alert"):
        kind = "".join(re.findall(r'kind="(\w+)"', rule["expr"])[:1])
        path = re.search(r'"url" }}(.*?){{ else', rule["annotations"]["runbook_url"])[1]
        assert path.replace("{{ $labels.kind }}", kind) == "/" + rule["annotations"]["runbook"]
        entries.add("/" + rule["annotations"]["runbook"])
    pages, waiting = {}, list(entries)
    async with TestClient(TestServer(application(AppState(Rig().evaluate().report)))) as client:
        while waiting:
            path, _, anchor = waiting.pop().partition("#")
            if path not in pages:
                response = await client.get(path)
                assert response.status == 200, path
                pages[path] = await response.text() if path.endswith(".md") else ""
                waiting += (urljoin(path, to) for to in re.findall(r'<\w+ [^>]*?(?:href|src)="([^:"]*)"', pages[path]))
            assert not anchor or f'id="{anchor}"' in pages[path], (path, anchor)
        assert "<table>" in pages["/docs/reference/rules.md"]
        asked = ("", "page.png", "none.md", "reference", "..%2Fconfig%2Fraild.yml")
        assert [(await client.get(f"/docs/{page}")).status for page in asked] == [200, 200, 404, 404, 404]


EVERY, FULL, ADDRESS = {"listen": ":17245"}, "mgmt1.example.org", "192.0.2.7"
# The settings, the host's canonical name and its addresses, the names in its certificate; the link and its problem.
LINKS = {
    "loopback": ({}, FULL, [ADDRESS], (), "http://127.0.0.1:17245", "only on this host; listen"),
    "every address": (EVERY, FULL, [ADDRESS], (), f"http://{FULL}:17245", None),
    "no domain": ({"listen": "0.0.0.0:80"}, "mgmt1", [ADDRESS], (), f"http://{ADDRESS}:80", None),
    "an installer's domain": (EVERY, "mgmt1.localdomain", [ADDRESS], (), f"http://{ADDRESS}:17245", None),
    "named after loopback": (EVERY, "localhost", [ADDRESS], (), f"http://{ADDRESS}:17245", None),
    "nothing better": (EVERY, "mgmt1", [], (), "http://mgmt1:17245", "no domain"),
    "one address": ({"listen": "[2001:db8::1]:9"}, FULL, [ADDRESS], (), "http://[2001:db8::1]:9", None),
    "a certificate": (EVERY, FULL, [ADDRESS], ("localhost", "r", "r.example"), "https://r.example:17245", None),
    "a wildcard": (EVERY, FULL, [], ("a.example", "*.example.org"), f"https://{FULL}:17245", None),
    "the wrong certificate": (EVERY, FULL, [], ("localhost",), f"https://{FULL}:17245", "does not name"),
    "a proxy": ({"external_url": "https://r.example/a/"}, FULL, [], (), "https://r.example/a", None),
    "no proxy": ({"external_url": "http://r.example:17245"}, FULL, [], (), "http://r.example:17245", "loopback"),
    "a local link": (EVERY | {"external_url": "http://0.0.0.0"}, FULL, [], (), "http://0.0.0.0", "only on this"),
    "a service": (EVERY | {"external_url": "http://r.ns.svc"}, FULL, [], (), "http://r.ns.svc", "Kubernetes"),
    "no TLS": (EVERY | {"external_url": "https://a.b:17245"}, FULL, [], (), "https://a.b:17245", "serves http "),
}


@pytest.mark.parametrize("case", LINKS)
def test_link(case, tmp_path, monkeypatch):
    settings, name, addresses, certified, url, problem = LINKS[case]
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setattr(socket, "gethostname", lambda: "mgmt1")
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: [(0, 0, 0, name, ())])
    monkeypatch.setattr(link, "_addresses", lambda: addresses)
    if certified:
        pair = Authority(tmp_path).issue("raild", *certified)
        tls = {"cert_file": str(pair.certificate), "key_file": str(pair.key)}
        (tmp_path / "web.yml").write_text(json.dumps({"tls_server_config": tls}))
        settings = settings | {"web_config_file": "web.yml"}
    (tmp_path / "raild.yml").write_text(json.dumps(settings))
    found, why = link.judge(load(tmp_path / "raild.yml"))
    assert found == url and (problem in why if problem else why is None)


def test_drill_drains_no_real_node_of_the_same_name():
    rig = Rig().run(2)
    rig.off.add("leaf2")
    real = AppState(rig.run(4).report)
    real.report = replace(real.report, snapshot=replace(real.report.snapshot, interval=1e12))
    assert {node["state"] for node in nodes.every(real)["nodes"]} == {"unfit"}
    seen = nodes.every(replace(real, drill=True))
    assert {node["state"] for node in seen["nodes"]} == {"unknown"}
    with pytest.raises(RaildError, match="drill"):
        plan.make(seen, {}, Ledger(), 10, 1)
