"""The node files of `raild init`, under real sshd, for an account that is not root."""

import asyncio
import contextlib
import json
import os
import pty
import re
import select
import socketserver
import subprocess
import threading

import asyncssh
import pytest

from raild.check import needs
from raild.config.main import load
from raild.config.targets import target_specs
from raild.formats.nccl import nccl_ras
from raild.model.errors import SourceError
from raild.sources.node.source import RAS_PORT, NodeSource, Parts
from raild.sources.registry import SOURCES
from tests.corpus import ROOT
from tests.lab.daemon import RAILD
from tests.lab.network import Lab
from tests.lab.programs import need, run, wait_for
from tests.sysfs import Tree

pytestmark = pytest.mark.xdist_group("node-account")

STATUS = {"communicators": [{"size": 1, "ranks": [{"rank": 0, "host": "198.19.0.2", "nvml_dev": 5}]}]}
# Each has an sshd of its own. That of no-drop-in has the key's line alone. The last two set `nccl_ras`, and with-ras
# has also changed its files as the manual says.
PORTS = {"documented": 22, "no-drop-in": 23, "no-ras": 24, "with-ras": 27}


class Ras(socketserver.StreamRequestHandler):
    connections = 0

    def handle(self):
        Ras.connections += 1
        for line in self.rfile:
            if line.startswith(b"STATUS"):
                self.wfile.write(json.dumps(STATUS).encode())
                return
            self.wfile.write(b"OK\n")


@pytest.fixture(scope="module")
def lab():
    sshd, *_ = need("sshd", "unshare", "mount")
    with Lab() as lab:
        node, etc = lab.device("gpu001"), lab.folder / "etc"
        run(*RAILD, "init", "--blank", etc)
        tree = Tree(node.folder)
        tree.hca("mlx5_0", "ens1", files={"counters/port_xmit_data": 1})
        (node.folder / "open").mkdir()
        (node.folder / "open").chmod(0o777)
        (node.folder / "passwd").write_text("sshd:*:900:900::/:/bin/false\nraild:*:901:901::/:/bin/sh\n")
        os.makedirs("/run/sshd", exist_ok=True)
        for name, port in PORTS.items():
            ssh = node.folder / name
            ssh.mkdir()
            run("cp", "-r", etc / "node", ssh / "raild")
            if name == "with-ras":
                options = re.search(r"`(,port-forwarding\S*)`", (ROOT / "docs/security.md").read_text())[1]
                keys, drop_in = ssh / "raild/authorized_keys", ssh / "raild/sshd.conf"
                keys.write_text(keys.read_text().replace(" ssh-ed25519", f"{options} ssh-ed25519"))
                drop_in.write_text(drop_in.read_text().replace("AllowTcpForwarding no", "AllowTcpForwarding local"))
            first = (
                "AuthorizedKeysFile /etc/ssh/raild/authorized_keys"
                if name == "no-drop-in"
                else "Include raild/sshd.conf"
            )
            (ssh / "sshd_config").write_text(f"{first}\nPort {port}\nHostKey {lab.folder}/host_key\nPidFile none\n")
            # The account and /etc/ssh exist only for this sshd.
            mounts = f"mount --bind {ssh} /etc/ssh && mount --bind {node.folder}/passwd /etc/passwd"
            server = node.start("unshare", "--mount", "sh", "-c", f"{mounts} && exec {sshd} -D -e", log=name)
            wait_for(lambda server=server: "Server listening" in server.output, "sshd")
        for port in (RAS_PORT, RAS_PORT + 1):
            listener = node.call(socketserver.TCPServer, ("127.0.0.1", port), Ras)
            threading.Thread(target=listener.serve_forever, args=[0.05]).start()
            lab.stack.callback(listener.server_close)
            lab.stack.callback(listener.shutdown)
        login = {"user": "raild", "key_file": "secrets/id_ed25519", "known_hosts": "../known_hosts"}
        nodes = [
            {"names": name, "address": f"198.19.0.2:{port}", "ssh": login, "sysfs": str(tree.root)}
            | ({"collect": {"nccl_ras": True}} if name.endswith("-ras") else {})
            for name, port in (PORTS | {"off1": 25, "off2": 26}).items()
        ]
        (etc / "raild.yml").write_text(json.dumps({"nodes": nodes}))
        yield lab


def login(lab, name):
    keys = {"client_keys": [lab.folder / "etc/secrets/id_ed25519"], "known_hosts": str(lab.folder / "known_hosts")}
    return asyncssh.connect("198.19.0.2", PORTS[name], username="raild", config=None, agent_path=None, **keys)


def test_raild_reads_the_node_and_asks_ras_only_where_a_site_has_set_and_allowed_that(lab):
    async def poll():
        settings = load(lab.folder / "etc/raild.yml").settings
        default, _, forbidden, allowed, *_ = (target_spec.make() for target_spec in target_specs(settings))
        # Left at its default, it asks nothing even of a node that would let it.
        willing, before = NodeSource("n", allowed._shell, "/sys", Parts()), Ras.connections
        assert (await willing.try_extras(), await willing.nccl_ranks(), Ras.connections) == ({}, (), before)
        assert await allowed.nccl_ranks() == (nccl_ras.Process("198.19.0.2", 5),)
        with pytest.raises(SourceError, match=f"port {RAS_PORT}"):
            await forbidden.nccl_ranks()
        for source in (default, allowed, forbidden):
            assert [hca.name for hca in (await source.discover()).hcas] == ["mlx5_0"]
            assert (await source.sweep()).valid.any()
            await source.close()

    lab.host.call(asyncio.run, poll())


@pytest.mark.parametrize("name", ["documented", "no-drop-in", "with-ras"])
def test_key_can_do_nothing_else(lab, name):
    mark = lab.devices["gpu001"].folder / "open/mark"

    async def status(connection, command):
        process = await connection.create_process(command)
        # It may have been refused already.
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(f"touch {mark}\n")
            process.stdin.write_eof()
        return (await process.wait()).exit_status

    async def try_everything():
        async with login(lab, name) as connection:
            for command in (f"touch {mark}", None, "sh -s", f"sh -s -- sweep /sys; touch {mark}"):
                assert await status(connection, command) == 2
            assert (await status(connection, f"sh -s -- sweep {mark.parent}"), mark.exists()) == (0, False)
            for attempt in (
                connection.run(term_type="xterm"),
                connection.start_sftp_client(),
                connection.open_connection("localhost", RAS_PORT + 1 if name == "with-ras" else RAS_PORT),
                connection.open_connection("198.19.0.2", 22),
            ):
                with pytest.raises(asyncssh.ChannelOpenError):
                    await attempt
            for port in (1, 4000):
                with pytest.raises(asyncssh.ChannelListenError):
                    await connection.create_server(asyncssh.SSHTCPSession, "localhost", port)
            if name != "no-drop-in":
                with pytest.raises(asyncssh.ChannelListenError):
                    await connection.create_unix_server(asyncssh.SSHUNIXSession, str(mark))

    lab.host.call(asyncio.run, try_everything())


def test_check_says_what_is_missing_and_shows_progress_on_a_terminal(lab):
    command = [*lab.host.prefix, *RAILD, "check", "-c", lab.folder / "etc/raild.yml", "--connect"]
    screen, terminal = pty.openpty()
    with os.fdopen(screen, "rb", 0) as shown, os.fdopen(terminal):
        environment = os.environ | {"TERM": "xterm"}
        result = subprocess.run([*command, "--json"], stdout=subprocess.PIPE, stderr=terminal, env=environment)
        drawn = b""
        while b"6/6" not in drawn:
            assert select.select([shown], [], [], 5)[0], drawn.decode()
            drawn += shown.read(4096)
    checked = json.loads(result.stdout)
    groups = {",".join(group["targets"]): {m["what"]: m for m in group["missing"]} for group in checked["groups"]}
    assert (result.returncode, list(groups)) == (1, ["documented,no-drop-in", "no-ras", "with-ras", "off1,off2"])
    assert groups["no-ras"].keys() - groups["documented,no-drop-in"].keys() == {"forwarding to NCCL's RAS"}
    assert "link_down" in groups["off1,off2"]["an answer"]["blinds"]
    assert [missing["what"] for missing in checked["missing"]] == ["switches", "jobs"]
    plain = run(*command, check=False)
    assert re.search(r"missing: PFC\n +blinds: pause_storm\n.*\n +fix: install ethtool", plain.stdout)
    assert ("FAILED  off[1-2] (ssh)" in plain.stdout, plain.stderr) == (True, "")


def test_needs_name_real_detectors():
    kinds = re.findall(r"(?m)^##+ (\w+)$", "".join((ROOT / f"docs/{p}.md").read_text() for p in ("findings", "audit")))
    for table in (*(spec.offers for spec in SOURCES.values()), needs.SECTIONS):
        told = [needs.missing(name, offer) for name, offer in table.items()]
        assert {kind for missing in told for kind in missing["blinds"] + missing["weakens"]} <= set(kinds)
