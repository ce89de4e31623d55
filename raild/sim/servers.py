"""Puts a simulated cluster on loopback: an SNMP agent for each switch, an SSH server for each node, a jobs file."""

import asyncio
import contextlib
import json
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

import asyncssh

from raild.sim import node, switch
from raild.sim.cluster import Cluster
from raild.sim.hardware import Device
from raild.sim.snmp_agent import Agent, Oid, Value

_HOST = "127.0.0.1"
_RAS_PORT = 28028
# An agent answers from a copy of its counters this old at most, so that one sweep sees one instant.
_CACHE_SECONDS = 0.05


class Servers:
    def __init__(self, cluster: Cluster, folder: Path) -> None:
        self.cluster, self._folder = cluster, folder
        self._started = time.monotonic()
        self._listed = ""
        # The part of raild's configuration that names the devices. Its files are in the folder.
        self.targets: dict[str, Any] = {}

    def catch_up(self) -> None:
        """Bring the cluster to the present."""
        self.cluster.advance((time.monotonic() - self._started) / self.cluster.pace)
        listed = json.dumps([{"job_id": j.job_id, "nodes": [n.name for n in j.nodes]} for j in self.cluster.jobs])
        if listed != self._listed:
            (self._folder / "jobs.new").write_text(listed)
            (self._folder / "jobs.new").replace(self._folder / "jobs.yml")
            self._listed = listed

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        cluster, community = self.cluster, secrets.token_hex(8)
        host_key, client_key = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(2))
        allowed = asyncssh.import_authorized_keys(client_key.export_public_key().decode())
        ports = {}
        with contextlib.ExitStack() as servers:
            for name, device in cluster.switches.items():
                agent = partial(Agent, community, self._view(device))
                transport, _ = await asyncio.get_running_loop().create_datagram_endpoint(agent, (_HOST, 0))
                servers.callback(transport.close)
                ports[name] = transport.get_extra_info("sockname")[1]
            for name, device in cluster.nodes.items():
                server = await asyncssh.listen(
                    _HOST,
                    0,
                    server_factory=partial(_RasServer, cluster, device),
                    server_host_keys=[host_key],
                    authorized_client_keys=allowed,
                    process_factory=partial(self._answer, device),
                    gss_host=None,
                )
                servers.callback(server.close)
                ports[name] = server.get_port()
            public = host_key.export_public_key().decode()
            (self._folder / "known_hosts").write_text("".join(f"[{_HOST}]:{ports[n]} {public}" for n in cluster.nodes))
            client_key.write_private_key(self._folder / "id_ed25519")
            snmp = {"version": "2c", "community": community}
            ssh = {"user": "raild", "key_file": "id_ed25519", "known_hosts": "known_hosts"}
            self.targets = {
                "switches": [{"names": n, "address": f"{_HOST}:{ports[n]}", "snmp": snmp} for n in cluster.switches],
                "nodes": [{"names": n, "address": f"{_HOST}:{ports[n]}", "ssh": ssh} for n in cluster.nodes],
                "jobs": {"file": "jobs.yml"},
            }
            self.catch_up()
            yield

    def _view(self, device: Device) -> Callable[[], dict[Oid, Value] | None]:
        cached: tuple[float, dict[Oid, Value]] = (float("-inf"), {})

        def view() -> dict[Oid, Value] | None:
            nonlocal cached
            if (now := time.monotonic()) - cached[0] > _CACHE_SECONDS:
                self.catch_up()
                cached = now, switch.mib(self.cluster, device)
            return cached[1] if device.answers else None

        return view

    async def _answer(self, device: Device, process: asyncssh.SSHServerProcess[str]) -> None:
        with contextlib.suppress(asyncssh.Error, ConnectionError):
            await process.stdin.read()
            self.catch_up()
            if device.answers:
                process.stdout.write(node.report(self.cluster, device, process.command or ""))
                process.exit(0)
            else:
                # Like a host that has been cut off, it says nothing until the client gives up.
                await process.wait_closed()


class _RasServer(asyncssh.SSHServer):
    """Answers for the RAS port itself, and forwards nothing anywhere."""

    def __init__(self, cluster: Cluster, device: Device) -> None:
        self._cluster, self._device = cluster, device

    def connection_requested(
        self, dest_host: str, dest_port: int, orig_host: str, orig_port: int
    ) -> Callable[[asyncssh.SSHReader[bytes], asyncssh.SSHWriter[bytes]], Awaitable[None]] | bool:
        job = self._cluster.job_on(self._device)
        if job is None or not self._device.answers or (dest_host, dest_port) != ("localhost", _RAS_PORT):
            return False

        async def talk(reader: asyncssh.SSHReader[bytes], writer: asyncssh.SSHWriter[bytes]) -> None:
            with contextlib.suppress(asyncssh.Error, ConnectionError):
                while (line := await reader.readline()) and not line.startswith(b"STATUS"):
                    writer.write(b"SERVER PROTOCOL 2\n" if line.startswith(b"CLIENT") else b"OK\n")
                writer.write(node.ras_status(self._cluster, job).encode())
            writer.close()

        return talk
