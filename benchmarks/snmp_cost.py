"""The CPU that raild and snmp_exporter spend to poll and serve a value, from the same real agents and OIDs.

It needs snmpd and prometheus-snmp-exporter on the PATH, and runs in a network namespace of its own.
Run with: .venv/bin/python -m benchmarks.snmp_cost
"""

import asyncio
import contextlib
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import aiohttp
import yaml

from raild.api.state import AppState
from raild.engine.engine import Engine
from raild.model.events import Configured, Discovered, Polled
from raild.model.inventory import Declarations
from raild.serve import metrics
from raild.sources.snmp.client import Client
from raild.sources.snmp.discovery import Discovery
from raild.sources.snmp.source import SnmpSource
from raild.sources.snmp.transport import UdpTransport
from tests.lab.programs import Process, need, run, wait_for
from tests.lab.snmpd import COMMUNITY, PASSWORD, PRIVACY_PASSWORD, Snmpd, login

AGENTS, PORTS, SWEEPS, ROUNDS = 8, 64, 20, 5
USER = "sha256-aes128"
EXPORTER = "127.0.0.1:9116"
V3 = {"username": USER, "security_level": "authPriv", "auth_protocol": "SHA256", "priv_protocol": "AES"}
LOGINS = {
    "v2c": {"version": 2, "auth": {"community": COMMUNITY}},
    USER: {"version": 3, "auth": V3 | {"password": PASSWORD, "priv_password": PRIVACY_PASSWORD}},
}


def exporter_modules(oids):
    """Each way to read the OIDs."""
    names = [".".join(map(str, oid)) for oid in oids]
    columns = sorted({name.rpartition(".")[0] for name in names})
    index = [{"labelname": "ifIndex", "type": "gauge"}]
    metrics = [{"name": f"value{n}", "oid": oid, "type": "counter", "indexes": index} for n, oid in enumerate(columns)]
    return {
        "get": {"get": names, "metrics": metrics},
        # Two requests cover a column, with the loopback's row, and fetch nothing to spare.
        "walk": {"walk": columns, "metrics": metrics, "max_repetitions": PORTS // 2 + 1},
    }


async def microseconds_per_value(poll, targets, clock):
    """Every target is polled at once. `poll` gives the number of values that it read."""
    started, values = clock(), 0
    for _ in range(SWEEPS):
        values += sum(await asyncio.gather(*map(poll, targets)))
    return (clock() - started) / values * 1e6


async def compare(name, addresses, oids, folder, stack):
    ways = exporter_modules(oids)
    modules = {way: {"max_repetitions": 40} | module | LOGINS[name] for way, module in ways.items()}
    (folder / "snmp.yml").write_text(yaml.safe_dump(modules))
    options = [f"--config.file={folder}/snmp.yml", f"--web.listen-address={EXPORTER}"]
    exporter = Process([*need("prometheus-snmp-exporter"), *options], folder / f"exporter-{name}.log")
    stack.callback(exporter.stop)
    wait_for(lambda: "Listening on" in exporter.output, "snmp_exporter")
    http = await stack.enter_async_context(aiohttp.ClientSession(headers={"Accept-Encoding": "identity"}))
    sources = [SnmpSource(f"s{n}", address, login(name), 10) for n, address in enumerate(addresses)]
    engine = Engine()
    engine.apply(
        Configured(Declarations(tuple(s.target.name for s in sources)), tuple(source.target for source in sources), 10)
    )
    for source in sources:
        stack.push_async_callback(source.close)
        engine.apply(Discovered(await source.discover(), source.target))

    async def sweep(source):
        # These ports are idle, so raild would skip every reply as unchanged.
        digests = source._reader.standard._digests
        digests[:] = [None] * len(digests)
        observation = await source.sweep()
        engine.apply(Polled(observation))
        assert observation.valid.sum() == len(oids)
        return len(oids)

    async def sweep_and_serve(_):
        values = sum(await asyncio.gather(*map(sweep, sources)))
        report = engine.evaluate(time.monotonic(), time.time())
        assert b"".join(metrics.text(report, AppState(report))).count(b"\nraild_switch_port_") == values
        return values

    async def scrape(query):
        async with http.get(f"http://{EXPORTER}/snmp", params=query, raise_for_status=True) as response:
            text = await response.text()
        values = int(text.partition("\nsnmp_scrape_pdus_returned ")[2].partition("\n")[0])
        assert values >= len(oids)
        assert text.count("\nvalue") == values
        return values

    def exporter_clock():
        ticks = Path(f"/proc/{exporter.popen.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")

    own, theirs = [], {way: [] for way in ways}
    for _ in range(ROUNDS):
        own.append(await microseconds_per_value(sweep_and_serve, [None], time.process_time))
        for way, costs in theirs.items():
            queries = [{"module": way, "target": address} for address in addresses]
            costs.append(await microseconds_per_value(scrape, queries, exporter_clock))
    print(f"{name}, {len(oids)} values an agent: raild {median(own):.1f} µs a value")
    for way, costs in theirs.items():
        ratios = [ours / cost for ours, cost in zip(own, costs, strict=True)]
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"  snmp_exporter, {way}: {median(costs):.1f} µs; raild takes {median(ratios):.2f} of that ({spread})")


async def main():
    links = [f"link add swp{n} type veth peer name swp{n + 1}" for n in range(1, PORTS, 2)]
    links += [f"link set {name} up" for name in ("lo", *(f"swp{n + 1}" for n in range(PORTS)))]
    run("ip", "-batch", "-", input="\n".join(links))
    with tempfile.TemporaryDirectory() as temporary, contextlib.ExitStack() as agents:
        folders = [Path(tempfile.mkdtemp(dir=temporary)) for _ in range(AGENTS)]
        addresses = [agents.enter_context(Snmpd(folder, [USER])).address for folder in folders]
        with contextlib.closing(UdpTransport(addresses[0], login("v2c"), 5)) as transport:
            client = Client(transport, 40)
            oids = [probe.oid for probe in (await Discovery("s", client).run())[1].standard[1:]]
        for name in LOGINS:
            async with contextlib.AsyncExitStack() as stack:
                await compare(name, addresses, oids, Path(temporary), stack)


if sys.argv[1:] != ["inside"]:
    os.execvp("unshare", ["unshare", "--net", "--map-root-user", sys.executable, "-m", __spec__.name, "inside"])
asyncio.run(main())
