"""A real Prometheus that is handed scrapes from simulated time by remote write, and the shipped rules run on them."""

import contextlib
import functools
import json
import re
import struct
from http.client import HTTPConnection
from urllib.parse import urlencode

import yaml

from tests.corpus import ROOT
from tests.lab.programs import Process, need, wait_for

# The NaN that marks the end of a series.
_STALE = struct.pack("<Q", 0x7FF0000000000002)


def rules(name):
    groups = yaml.safe_load((ROOT / f"config/{name}-rules.yml").read_text())["groups"]
    return [rule for group in groups for rule in group["rules"]]


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number, body):
    return bytes([number << 3 | 2]) + _varint(len(body)) + body


@functools.cache
def _label(pair):
    return _field(1, _field(1, pair[0].encode()) + _field(2, pair[1].encode()))


class Replay:
    def __init__(self, port):
        self._connection = HTTPConnection("127.0.0.1", port)
        self._last = {}

    def _send(self, method, route, body=None):
        self._connection.request(method, route, body)
        response = self._connection.getresponse()
        return response.status, response.read()

    def ready(self):
        return self._send("GET", "/-/ready")[0] == 200

    def api(self, route, **query):
        status, text = self._send("GET", f"/api/v1/{route}?{urlencode(query)}")
        assert status == 200, (query, text)
        return json.loads(text)["data"]

    def write(self, source, times, samples):
        """One scrape or rule, the same at each of the times. What the source gave last time and lacks now ends."""
        values = {labels: struct.pack("<d", value) for labels, value in samples}
        assert len(values) == len(samples), f"{source} repeats a series"
        series, self._last[source] = dict.fromkeys(self._last.get(source, ()), _STALE) | values, values
        stamps = [b"\x10" + _varint(1000 * time) for time in times]
        heads = [b"\x12" + _varint(len(stamp) + 9) + stamp + b"\x09" for stamp in stamps]
        message = b"".join(
            _field(1, b"".join(map(_label, sorted(labels))) + value.join(heads) + value)
            for labels, value in series.items()
        )
        if message:
            # Snappy's block format, as one literal.
            body = _varint(len(message)) + b"\xfc" + struct.pack("<I", len(message) - 1) + message
            status, text = self._send("POST", "/api/v1/write", body)
            assert status == 204, text

    def record(self, time):
        """Evaluate the recording rules in their order, as Prometheus would have at that time."""
        for rule in rules("recording"):
            rows = self.api("query", query=rule["expr"], time=time)["result"]
            name = {"__name__": rule["record"]}
            samples = [(tuple((row["metric"] | name).items()), float(row["value"][1])) for row in rows]
            self.write(rule["record"], [time], samples)

    def scrape(self, instance, times, samples, part=0):
        """Store raild's samples, or one part of them. To Prometheus an empty label is no label."""

        def labels(family, values):
            own = ((k, str(v)) for k, v in zip(family.labels, values, strict=True) if v not in (None, ""))
            return ("__name__", family.name), ("job", "raild"), ("instance", instance), *own

        self.write((instance, part), times, [(labels(family, values), value) for family, values, value in samples])


@contextlib.contextmanager
def replay(folder):
    (folder / "prometheus.yml").touch()
    flags = ("--web.listen-address=127.0.0.1:0", "--web.enable-remote-write-receiver")
    process = Process(
        [*need("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data", *flags], folder / "log"
    )
    try:
        listening = wait_for(lambda: re.search(r'"Listening on" address=127.0.0.1:(\d+)', process.output), "its port")
        server = Replay(int(listening[1]))
        wait_for(server.ready, "Prometheus")
        yield server
    finally:
        process.stop()
