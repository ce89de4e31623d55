"""Puts a simulated cluster on loopback: an SNMP agent for each switch and an SSH server for each node."""

import asyncio
import contextlib
import json
import secrets
import time
from collections.abc import AsyncIterator, Callable
from functools import partial
from pathlib import Path
from typing import Any

import asyncssh

from raild.sim import node, switch
from raild.sim.cluster import Cluster, Device
from raild.sim.snmp_agent import Agent, Oid, Value

_HOST = "127.0.0.1"
# An agent answers from a copy of its counters this old at most, so that one sweep sees one instant.
_CACHE_SECONDS = 0.05


@contextlib.asynccontextmanager
async def serving(cluster: Cluster, folder: Path) -> AsyncIterator[dict[str, Any]]:
    """Yields the part of raild's configuration that names the devices; its files are put in `folder`."""
    community = secrets.token_hex(8)
    host_key, client_key = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(2))
    allowed = asyncssh.import_authorized_keys(client_key.export_public_key().decode())
    ports = {}
    with contextlib.ExitStack() as servers:
        for name, device in cluster.switches.items():
            agent = partial(Agent, community, _view(cluster, device))
            transport, _ = await asyncio.get_running_loop().create_datagram_endpoint(agent, (_HOST, 0))
            servers.callback(transport.close)
            ports[name] = transport.get_extra_info("sockname")[1]
        for name, device in cluster.nodes.items():
            server = await asyncssh.listen(
                _HOST,
                0,
                server_host_keys=[host_key],
                authorized_client_keys=allowed,
                process_factory=partial(_answer, cluster, device),
                gss_host=None,
            )
            servers.callback(server.close)
            ports[name] = server.get_port()
        public = host_key.export_public_key().decode()
        (folder / "known_hosts").write_text("".join(f"[{_HOST}]:{ports[name]} {public}" for name in cluster.nodes))
        client_key.write_private_key(folder / "id_ed25519")
        jobs = [{"job_id": id, "nodes": [member.name for member in members]} for id, members in cluster.jobs.items()]
        (folder / "jobs.yml").write_text(json.dumps(jobs))
        snmp = {"version": "2c", "community": community}
        ssh = {"user": "raild", "key_file": "id_ed25519", "known_hosts": "known_hosts"}
        yield {
            "switches": [{"names": n, "address": f"{_HOST}:{ports[n]}", "snmp": snmp} for n in cluster.switches],
            "nodes": [{"names": n, "address": f"{_HOST}:{ports[n]}", "ssh": ssh} for n in cluster.nodes],
            "jobs": {"file": "jobs.yml"},
        }


def _view(cluster: Cluster, device: Device) -> Callable[[], dict[Oid, Value] | None]:
    cached: tuple[float, dict[Oid, Value]] = (float("-inf"), {})

    def view() -> dict[Oid, Value] | None:
        nonlocal cached
        if not device.answers:
            return None
        if (now := time.monotonic()) - cached[0] > _CACHE_SECONDS:
            cluster.advance()
            cached = now, switch.mib(device, now - cluster.booted)
        return cached[1]

    return view


async def _answer(cluster: Cluster, device: Device, process: asyncssh.SSHServerProcess[str]) -> None:
    with contextlib.suppress(asyncssh.Error, ConnectionError):
        await process.stdin.read()
        if device.answers:
            cluster.advance()
            process.stdout.write(node.report(device, process.command or ""))
            process.exit(0)
        else:
            # Like a host that has been cut off, it says nothing until the client gives up.
            await process.wait_closed()
