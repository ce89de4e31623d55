"""This puts a simulated cluster on loopback: agents for each switch, an SSH server for each node, and a jobs file."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import asyncssh

from raild.sim import eapi, gnmi, node, nvue, racks, switch
from raild.sim.cluster import Cluster
from raild.sim.hardware import Device
from raild.sim.venue import HOST, Service, Venue

_LOOK_SECONDS = 0.1

# Each protocol has the name of its section in raild's configuration.
PROTOCOLS: dict[str, Service] = {
    "snmp": switch.serve,
    "eapi": eapi.serve,
    "nvue": nvue.serve,
    "gnmi": gnmi.serve,
}


class Servers(Venue):
    def __init__(self, cluster: Cluster, folder: Path, protocols: Sequence[str] = ("snmp",)) -> None:
        super().__init__(cluster, folder)
        self._protocols = ("eapi",) if cluster.shape.virtual_rails else protocols
        # This part of raild's configuration names the devices. Its files are in the folder.
        self.targets: dict[str, Any] = {}

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        cluster = self.cluster
        host_key, client_key = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(2))
        allowed = asyncssh.import_authorized_keys(client_key.export_public_key().decode())
        ports = {}
        async with contextlib.AsyncExitStack() as servers:
            sections = {
                protocol: await servers.enter_async_context(PROTOCOLS[protocol](self, list(cluster.switches.values())))
                for protocol in self._protocols
            }
            for name, device in cluster.nodes.items():
                server = await asyncssh.listen(
                    HOST,
                    0,
                    server_host_keys=[host_key],
                    authorized_client_keys=allowed,
                    process_factory=partial(self._answer, device),
                    gss_host=None,
                )
                servers.callback(server.close)
                ports[name] = server.get_port()
            public = host_key.export_public_key().decode()
            (self.folder / "known_hosts").write_text("".join(f"[{HOST}]:{ports[n]} {public}" for n in cluster.nodes))
            client_key.write_private_key(self.folder / "id_ed25519")
            ssh = {"user": "raild", "key_file": "id_ed25519", "known_hosts": "known_hosts"}
            self.targets = {
                "switches": [
                    {"names": n, "address": self.host(switch)} | {p: of[n] for p, of in sections.items()}
                    for n, switch in cluster.switches.items()
                ],
                "nodes": [{"names": n, "address": f"{HOST}:{ports[n]}", "ssh": ssh} for n in cluster.nodes],
                "jobs": {"file": "jobs.yml"},
            }
            if cluster.shape.racked:
                (self.folder / "plan.csv").write_text(racks.plan(cluster))
                self.targets["plan"] = "plan.csv"
            self.catch_up()
            yield

    async def _answer(self, device: Device, process: asyncssh.SSHServerProcess[str]) -> None:
        async def report(command: str) -> str:
            self.catch_up()
            # Like a host that has been cut off, it says nothing until it is back.
            while not device.answers:
                if process.is_closing():
                    raise ConnectionResetError
                await asyncio.sleep(_LOOK_SECONDS)
            return node.report(self.cluster, device, command)

        await run_script(report, process)


async def run_script(report: Callable[[str], Awaitable[str]], process: asyncssh.SSHServerProcess[str]) -> None:
    """Answer one command as the node script does, or with `serve` each that is sent."""
    with contextlib.suppress(asyncssh.Error, ConnectionError):
        with contextlib.suppress(asyncssh.SignalReceived):
            if (command := process.command or "").startswith("sh -s -- serve "):
                served = itertools.count()
                process.stdout.write(f"\n@@ ready {next(served)}\n")
                async for line in process.stdin:
                    if line.startswith("#? "):
                        process.stdout.write(f"{await report(line[3:-1])}\n@@ ready {next(served)}\n")
            else:
                await process.stdin.read()
                process.stdout.write(await report(command))
        process.exit(0)
