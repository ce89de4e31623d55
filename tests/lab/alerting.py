"""Real Prometheus and Alertmanager on the shipped configuration, with only its waits shortened."""

import json
import re
import shutil
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode

from tests.corpus import ROOT
from tests.lab.programs import need, wait_for


class Alerting:
    def __init__(self, lab, targets=("127.0.0.1:17245",), drill=()):
        prometheus, alertmanager = need("prometheus", "prometheus-alertmanager")
        self._host = lab.host
        folder = shutil.copytree(ROOT / "config", lab.host.folder / "config")
        for name, key in (("prometheus", r"\w+_interval"), ("alertmanager", "group_wait|group_interval")):
            path = folder / f"{name}.yml"
            path.write_text(
                re.sub(rf"({key}): \w+", r"\1: 1s", path.read_text()).replace(
                    '["127.0.0.1:17245"]', json.dumps(targets)
                )
            )
        (folder / "drill.yml").write_text(json.dumps([{"targets": drill}]))
        self._folder = folder
        self._received = received = []

        class Hook(BaseHTTPRequestHandler):
            def do_POST(self):
                received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                self.send_response(200)
                self.end_headers()

            def log_message(self, *_):
                pass

        server = lab.host.call(ThreadingHTTPServer, ("127.0.0.1", 5001), Hook)
        threading.Thread(target=server.serve_forever).start()
        lab.stack.callback(server.server_close)
        lab.stack.callback(server.shutdown)
        lab.host.start(
            alertmanager,
            f"--config.file={folder}/alertmanager.yml",
            f"--storage.path={folder}/alertmanager",
            "--web.listen-address=127.0.0.1:9093",
            "--cluster.listen-address=",
        )
        lab.host.start(
            prometheus,
            f"--config.file={folder}/prometheus.yml",
            f"--storage.tsdb.path={folder}/data",
            "--web.listen-address=127.0.0.1:9090",
            "--web.enable-remote-write-receiver",
            "--rules.alert.resend-delay=2s",
        )
        wait_for(lambda: self.delivered("heartbeat"), "the heartbeat")

    def start_agent(self, target):
        """A second Prometheus, which scrapes that raild and writes to the first."""
        path = self._folder / "prometheus-agent.yml"
        text = path.read_text().replace("prometheus.example", "127.0.0.1").replace("127.0.0.1:17245", target)
        path.write_text(text.replace("10s", "1s"))
        flags = ("--enable-feature=agent", f"--storage.agent.path={self._folder}/agent", f"--config.file={path}")
        self._host.start(*need("prometheus"), *flags, "--web.listen-address=127.0.0.1:9091", log="agent")

    def messages(self, receiver):
        return [message for message in list(self._received) if message["receiver"] == receiver]

    def delivered(self, receiver, name=None):
        """One entry for each alert of each notification."""
        alerts = [alert for message in self.messages(receiver) for alert in message["alerts"]]
        return [alert for alert in alerts if name in (None, alert["labels"]["alertname"])]

    def grouped(self, alerts):
        """Hand Alertmanager alerts by their labels. Return the groups of those that it does not inhibit."""
        url = "http://127.0.0.1:9093/api/v2/alerts"
        body = json.dumps([{"labels": labels | {"made": "up"}} for labels in alerts]).encode()
        connection = HTTPConnection("127.0.0.1", 9093)
        self._host.call(connection.request, "POST", url, body, {"Content-Type": "application/json"})
        assert connection.getresponse().status == 200
        connection.close()
        groups = json.loads(self._host.fetch(f"{url}/groups?inhibited=false&filter=made%3Dup")[1])
        return [[alert["labels"] for alert in group["alerts"]] for group in groups]

    def api(self, route, **query):
        status, text = self._host.fetch(f"http://127.0.0.1:9090/api/v1/{route}?{urlencode(query)}")
        assert status == 200, text
        return json.loads(text)["data"]

    def query(self, expression):
        return [(row["metric"], float(row["value"][1])) for row in self.api("query", query=expression)["result"]]
