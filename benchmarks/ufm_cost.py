"""What a large reply from UFM costs the source and the engine, and for how long it holds up the event loop.

Run with: .venv/bin/python -m benchmarks.ufm_cost
"""

import asyncio
import gc
import multiprocessing
import time

from raild.collect.poller import Outlet, Poller
from raild.config.targets import TargetSpec
from raild.engine.engine import Engine
from raild.formats.infiniband.perfquery import COUNTERS
from raild.model.events import Configured, Discovered
from raild.model.inventory import Declarations, Subnet
from raild.model.observation import Target
from raild.model.subnet import End, Member, Survey, Wire
from raild.sources.infiniband.settings import UfmSettings
from raild.sources.infiniband.ufm import UfmSource
from tests.ufm import Ufm, as_csv, as_prometheus

SWITCHES = [f"{0x2C90300000000 + n:016x}" for n in range(625)]
ADAPTERS = [f"{0x2C90400000000 + n:016x}" for n in range(8192)]
COLUMNS = [f"{name}Extended" for name in COUNTERS] + [f"UnusedCounter{n}" for n in range(20)]
POLLS = 8


def serve(write, pipe):
    ports = [(guid, port) for guid in SWITCHES for port in range(1, 65)] + [(guid, 1) for guid in ADAPTERS]
    with Ufm() as ufm:
        while True:
            now = time.time()
            values = {name: int(now * 1e5) if "Data" in name else 1000 for name in COLUMNS}
            text = write([(now, guid, port, values) for guid, port in ports])
            ufm.answer = lambda text=text: text
            pipe.send((ufm.url, len(text)))
            pipe.recv()


async def measure(name, pipe):
    engine, target = Engine(), Target("ib", "ufm", "subnet")
    engine.apply(Configured(Declarations(subnets=(Subnet("ib"),)), (target,), 10))
    wires = tuple(Wire(End(SWITCHES[0], n), End(guid, 1), None) for n, guid in enumerate(SWITCHES[1:]))
    engine.apply(
        Discovered(Survey("ib", {guid: Member(guid, True, f"switch{n}") for n, guid in enumerate(SWITCHES)}, wires))
    )
    url, size = pipe.recv()
    collections = []
    gc.collect()
    gc.callbacks[:] = [lambda *_: collections.append(time.thread_time())]
    async with Poller(
        TargetSpec(lambda: UfmSource("ib", UfmSettings(url=url), 600, 10), (), 10, 300), Outlet.to(engine)
    ) as poller:
        for number in range(POLLS):
            poll, started, longest, own = asyncio.create_task(poller.poll()), time.thread_time(), 0, 0
            while not poll.done():
                before = time.thread_time()
                collections.clear()
                await asyncio.sleep(0.001)
                turn = time.thread_time() - before
                longest = max(longest, turn)
                own = max(own, turn - sum(collections[1::2]) + sum(collections[::2]))
            assert not poller.error, poller.error
            print(
                f"{name}, {size / 1e6:.0f} MB, poll {number + 1}: {time.thread_time() - started:.1f} s of CPU; "
                f"longest turn {longest * 1e3:.0f} ms, or {own * 1e3:.0f} ms without garbage collection"
            )
            pipe.send(None)
            pipe.recv()


if __name__ == "__main__":
    for name, write in (("CSV", as_csv), ("Prometheus", as_prometheus)):
        near, far = multiprocessing.Pipe()
        server = multiprocessing.Process(target=serve, args=(write, far), daemon=True)
        server.start()
        asyncio.run(measure(name, near))
        server.terminate()
