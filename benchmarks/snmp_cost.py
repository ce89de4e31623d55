"""The CPU that raild spends on each SNMP value, with pysnmp and without it.

Run with: .venv/bin/python benchmarks/snmp_cost.py
"""

import asyncio
import time

from raild.counters.history import History
from raild.sim import switch
from raild.sim.cluster import Cluster
from raild.sim.snmp_agent import Agent
from raild.sources.snmp.client import Client
from raild.sources.snmp.settings import SnmpSettings
from raild.sources.snmp.source import SnmpSource, snmp_source

SWEEPS = 50
MIB = switch.mib(Cluster().switches["spine1"], 1000)


class TimedAgent(Agent):
    """It shares the process, so its time is taken out."""

    seconds = 0.0

    def answer(self, data):
        started = time.process_time()
        reply = super().answer(data)
        TimedAgent.seconds += time.process_time() - started
        return reply


class NoWire:
    async def get(self, oids):
        return [(oid, MIB[oid][1]) for oid in oids if oid in MIB]

    async def get_bulk(self, after, count):
        return [(oid, MIB[oid][1]) for oid in sorted(MIB) if oid > after][:count]


async def microseconds_per_value(source):
    await source.discover()
    history, values = History(10), 0
    started = time.process_time() - TimedAgent.seconds
    for _ in range(SWEEPS):
        values += len(history.add(await source.sweep()).layout.keys)
    return (time.process_time() - TimedAgent.seconds - started) / values * 1e6


async def main():
    loop = asyncio.get_running_loop()
    transport, _ = await loop.create_datagram_endpoint(lambda: TimedAgent("c", lambda: MIB), ("127.0.0.1", 0))
    address = f"127.0.0.1:{transport.get_extra_info('sockname')[1]}"
    whole = await microseconds_per_value(snmp_source("s", address, SnmpSettings(community="c"), 10))
    own = await microseconds_per_value(SnmpSource("s", Client(NoWire(), 40), 10))
    print(f"{whole:.0f} µs of CPU a value, {whole / own:.0f} times the {own:.1f} µs without pysnmp")


asyncio.run(main())
