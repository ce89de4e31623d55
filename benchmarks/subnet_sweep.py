"""A sweep of Selene under ibsim, against its perfquery commands alone: `python -m benchmarks.subnet_sweep`."""

import asyncio
import gzip
import os
import re
import statistics
import tempfile
import time
from pathlib import Path

from raild.collect.poller import Outlet, Poller
from raild.config.main import load
from raild.config.targets import target_specs
from raild.engine.engine import Engine
from raild.model import signals
from raild.model.events import Configured
from tests.corpus import shared
from tests.lab.programs import need, run
from tests.lab.subnet import Subnet

ROUNDS = 3
SETTINGS = {"no limit on queries": "max_queries_per_second: 1000000", "the default limit": ""}


async def compare(folder, subnet, text):
    (folder / "raild.yml").write_text(f"interval: 10m\ninfiniband: {{concurrency: 4, {text}}}")
    config, engine = load(folder / "raild.yml"), Engine()
    (poller,) = (Poller(target_spec, Outlet.to(engine)) for target_spec in target_specs(config.settings))
    engine.apply(Configured(config.declared, (poller.target,), 600))
    lids = re.findall(r"(?m)^Switch.* lid (\d+)", subnet.run("ibnetdiscover"))
    commands = "".join(f"{flags} {lid}\n" for lid in lids for flags in ("-x -a -l", "-a -l"))
    own, bare, listing, cpu = [], [], [], []
    async with poller:
        await poller.poll()
        for _ in range(ROUNDS):
            began, used = time.monotonic(), time.process_time()
            await poller.poll()
            cpu.append(time.process_time() - used)
            own.append(time.monotonic() - began)
            fresh = engine.evaluate(time.monotonic(), time.time()).snapshot.readings.fresh.values()
            read = [r for readings in fresh for r in readings if signals.TRANSMIT_BYTES in r.layout.of_signal]
            assert [reading.time > began for reading in read] == [True] * len(lids), poller.error
            bare.append(seconds_of(f"xargs -P4 -L1 {need('perfquery')[0]}", commands))
            listing.append(seconds_of(f"{need('iblinkinfo')[0]} -l --switches-only"))
    ratio = statistics.median(a / b for a, b in zip(own, bare, strict=True))
    sweep, commands, links = map(statistics.median, (own, bare, listing))
    parts = f"Its iblinkinfo alone takes {links:.1f} s, and raild's process {statistics.median(cpu):.1f} CPU-seconds."
    return f"{sweep:.1f} s against {commands:.1f} s: {ratio:.2f}. {parts}"


def seconds_of(command, stdin=""):
    began = time.monotonic()
    run("sh", "-c", f"{command} >/dev/null", input=stdin)
    return time.monotonic() - began


def main():
    (capture,) = shared("corpus/switch/ibnetdiscover").glob("selene_compute*")
    net = gzip.decompress(capture.read_bytes()).decode()
    with tempfile.TemporaryDirectory() as temporary:
        folder, manager = Path(temporary), re.search(r'(?m)^Ca\s+\d+ "(H-\w+)"', net)[1]
        with Subnet(folder, net, manager, large=True) as subnet:
            os.chdir(folder)
            os.environ |= subnet.env
            for name, text in SETTINGS.items():
                print(f"With {name}, {asyncio.run(compare(folder, subnet, text))}", flush=True)


if __name__ == "__main__":
    main()
