"""Commands that hang on a node, and a host key that changes, under real sshd on loopback."""

import asyncio
import contextlib
import getpass
import os
import shutil
import signal
import socket
import tempfile
from pathlib import Path

import asyncssh
import pytest

from raild.model.errors import SourceError
from raild.model.observation import Observation
from raild.sources.node.source import NodeSource, Parts
from raild.sources.ssh import LOST_SECONDS, MAX_HUNG, SshSettings, SshShell, _Command
from tests.corpus import ROOT
from tests.lab.programs import Process, need, wait_for
from tests.sysfs import Tree
from tests.watching import eventually


class Node:
    def __init__(self, folder):
        self.folder, self.tree, self.server = folder, Tree(folder), None
        self.tree.hca("mlx5_0", "eth0")
        for tool in ("ethtool", "rdma", "lldpctl", "nvidia-smi", "ip"):
            self.tree.script(tool, "exit 1")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.key = asyncssh.generate_private_key("ssh-ed25519")
        self.key.write_public_key(folder / "authorized_keys")
        self.fifo = folder / "stuck"
        os.mkfifo(self.fifo)
        shutil.copy(ROOT / "raild/sources/node/raild-node.sh", folder)
        folder.chmod(0o755)

    def start(self, setting=""):
        """With a new host key."""
        self.host_key = asyncssh.generate_private_key("ssh-ed25519")
        self.host_key.write_private_key(self.folder / "host_key")
        (self.folder / "host_key").chmod(0o600)
        (self.folder / "sshd.conf").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {self.folder}/host_key\nPidFile none\nStrictModes no\n"
            f"AuthorizedKeysFile {self.folder}/authorized_keys\n"
            f"SetEnv PATH={self.tree.bin}:/usr/bin:/bin HOME={self.folder} OF_NODE={self.folder}\n"
            f"{setting.format(self.folder)}\n"
        )
        with contextlib.suppress(PermissionError):
            os.makedirs("/run/sshd", exist_ok=True)
        (log := self.folder / "sshd.log").unlink(missing_ok=True)
        command = [*need("sshd"), "-D", "-e", "-f", self.folder / "sshd.conf"]
        if os.getuid() == 0:
            # sshd passes no signal to a session of root's. This account exists only for this sshd.
            (self.folder / "passwd").write_text("sshd:*:900:900::/:/bin/false\nraild:*:901:901::/:/bin/sh\n")
            mount = f'mount --bind {self.folder}/passwd /etc/passwd && exec "$@"'
            command = [*need("unshare"), "--mount", "sh", "-c", mount, "sh", *command]
        self.server = Process(command, log)
        wait_for(lambda: "Server listening" in self.server.output, "sshd")

    def trust(self):
        public = self.host_key.export_public_key().decode()
        (self.folder / "known_hosts").write_text(f"[127.0.0.1]:{self.port} {public}")

    def source(self):
        self.trust()
        key = self.key.export_private_key().decode()
        login = {
            "user": getpass.getuser() if os.getuid() else "raild",
            "key": key,
            "known_hosts": str(self.folder / "known_hosts"),
        }
        shell = SshShell(f"127.0.0.1:{self.port}", SshSettings(**login))
        return NodeSource("gpu1", shell, str(self.tree.root), Parts())

    def processes(self):
        """All that its sshd has started for raild."""
        found = []
        for path in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                found += [path.parent] * (f"OF_NODE={self.folder}\0".encode() in path.read_bytes())
        return found

    def stuck(self):
        found = set()
        for process in self.processes():
            with contextlib.suppress(OSError):
                found |= (
                    {process.name} if (process / "wchan").read_text() in ("wait_for_partner", "fifo_open") else set()
                )
        return found

    def stick_a_file(self):
        path = self.tree.root / "class/infiniband/mlx5_0/ports/1/counters/port_rcv_data"
        path.parent.mkdir()
        path.symlink_to(self.fifo)

    def stick_a_tool(self):
        """In a session of its own, no signal reaches it: as with one that waits for its driver."""
        self.tree.script("ethtool", f"exec setsid --fork --wait cat {self.fifo}")

    def mend(self):
        with self.fifo.open("r+b", buffering=0):
            self.fifo.unlink()
            self.fifo.touch()


@pytest.fixture
def node():
    """Not in tmp_path, which another account cannot enter."""
    node = Node(Path(tempfile.mkdtemp()))
    yield node
    for process in node.processes():
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(process.name), signal.SIGKILL)
    if node.server:
        node.server.stop()
    shutil.rmtree(node.folder)


async def sweep_until_its_deadline(node, source):
    before, sweep = node.stuck(), asyncio.create_task(source.sweep())
    await eventually(lambda: sweep.done() or node.stuck() - before)
    sweep.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await sweep


async def test_hung_command_is_killed(node):
    node.start()
    source = node.source()
    await source.discover()
    node.stick_a_file()
    for _ in range(MAX_HUNG + 2):
        await sweep_until_its_deadline(node, source)
        await eventually(lambda: not node.processes(), 10)
    node.mend()
    assert (await source.sweep()).valid.any()
    await source.close()


FORCED = "ForceCommand /bin/sh {}/raild-node.sh"


@pytest.mark.parametrize(
    ("setting", "stick", "most"),
    [("", Node.stick_a_tool, MAX_HUNG), (FORCED, Node.stick_a_file, MAX_HUNG), ("MaxSessions 2", Node.stick_a_tool, 2)],
    ids=["in a driver", "as a forced command", "with few sessions"],
)
async def test_commands_that_cannot_be_killed_do_not_pile_up(node, setting, stick, most):
    node.start(setting)
    source = node.source()
    await source.discover()
    stick(node)
    with pytest.raises(SourceError, match=r"earlier commands hang on 127\.0\.0\.1"):
        for _ in range(MAX_HUNG + 2):
            await sweep_until_its_deadline(node, source)
    assert len(node.stuck()) == most
    node.mend()
    await eventually(lambda: not node.processes())
    async with asyncio.timeout(30):
        while not isinstance(seen := (await asyncio.gather(source.sweep(), return_exceptions=True))[0], Observation):
            # sshd counts a session for a moment after it has closed it.
            assert "earlier commands" in str(seen) or (most < MAX_HUNG and "open failed" in str(seen))
    await source.close()


@pytest.mark.parametrize(
    ("setting", "stick"), [("", Node.stick_a_tool), (FORCED, Node.stick_a_file)], ids=["in a driver", "forced"]
)
async def test_commands_do_not_pile_up_though_raild_restarts(node, setting, stick):
    node.start(setting)
    sources = [node.source() for _ in range(MAX_HUNG + 1)]
    for source in sources:
        await source.discover()
    # Two at once are a redundant pair.
    assert all(seen.valid.any() for seen in await asyncio.gather(*(source.sweep() for source in sources)))
    stick(node)
    *earlier, last = sources
    for source in earlier:
        await sweep_until_its_deadline(node, source)
        await source.close()
    with pytest.raises(SourceError, match="earlier commands hang on this node"):
        await sweep_until_its_deadline(node, last)
    assert len(node.stuck()) == MAX_HUNG
    node.mend()
    await eventually(lambda: not node.processes())
    assert (await last.sweep()).valid.any()
    await last.close()


async def test_other_commands_are_remembered_when_the_connection_is_lost(node):
    """Such as those on a `via` host, which take no lock."""
    node.start()
    shell = node.source()._shell

    async def hang_and_lose_the_connection():
        before, command = node.stuck(), asyncio.create_task(shell.run(f"setsid --fork --wait cat {node.fifo}"))
        await eventually(lambda: command.done() or node.stuck() - before)
        command.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await command
        # The signal ends setsid, and sshd says so, but its child hangs on.
        await eventually(lambda: all(channel.get_returncode() for channel in shell._connection._channels.values()))
        shell.close()
        await eventually(lambda: not shell._hung)

    with pytest.raises(SourceError, match=r"earlier commands hang on 127\.0\.0\.1"):
        for _ in range(MAX_HUNG + 1):
            await hang_and_lose_the_connection()
    assert len(node.stuck()) == MAX_HUNG
    shell._lost_at -= LOST_SECONDS
    await hang_and_lose_the_connection()
    shell._lost_at -= LOST_SECONDS
    with pytest.raises(SourceError, match="earlier commands hang"):
        await shell.run("true")
    shell._lost_at -= LOST_SECONDS
    assert [(await shell.run("true")).status for _ in range(2)] == [0, 0]
    shell.close()


async def test_commands_count_though_the_deadline_comes_before_sshd_confirms_them(node, monkeypatch):
    node.start(FORCED)
    source = node.source()
    # It then keeps no loop, so each sweep opens a channel.
    source.read_once = True
    await source.discover()
    node.stick_a_file()
    opened = _Command.connection_made

    def deadline(sweep, before):
        """It holds the loop, so that sshd's answer is not read."""
        wait_for(lambda: node.stuck() - before, "the command to hang")
        sweep.cancel()

    def opening(command, channel):
        opened(command, channel)
        asyncio.get_running_loop().call_soon(deadline, asyncio.current_task(), node.stuck())

    with monkeypatch.context() as patch:
        patch.setattr(_Command, "connection_made", opening)
        sweeps = [await asyncio.gather(source.sweep(), return_exceptions=True) for _ in range(MAX_HUNG + 1)]
    assert len(node.stuck()) == MAX_HUNG
    assert "earlier commands hang" in str(sweeps[-1])
    node.mend()
    await eventually(lambda: not node.processes())
    assert (await source.sweep()).valid.any()
    await source.close()


def children(pid):
    return map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())


async def test_connection_that_has_died_under_a_command_is_replaced(node, monkeypatch):
    monkeypatch.setattr("raild.sources.ssh._GRACE_SECONDS", 0.2)
    node.start()
    source = node.source()
    await source.discover()
    node.stick_a_file()
    sweep = asyncio.create_task(source.sweep())
    await eventually(node.stuck)
    listener = node.server.popen.pid
    (monitor,) = children(listener)
    (session,) = children(monitor)
    os.kill(session, signal.SIGSTOP)
    try:
        node.mend()
        sweep.cancel()
        await asyncio.wait([sweep])
        async with asyncio.timeout(30):
            with contextlib.suppress(SourceError):
                await source.sweep()
            assert (await source.sweep()).valid.any()
    finally:
        os.kill(session, signal.SIGKILL)
        await source.close()


async def test_changed_host_key_is_refused_by_name_until_it_is_trusted(node):
    node.start()
    source = node.source()
    await source.discover()
    await source.close()
    node.server.stop()
    node.start()
    with pytest.raises(SourceError, match=rf"the host key of 127\.0\.0\.1:{node.port} is not the one in known_hosts"):
        await source.sweep()
    assert "Accepted" not in node.server.output
    node.trust()
    assert (await source.sweep()).valid.any()
    await source.close()


async def test_bad_line_of_known_hosts_costs_no_other_and_hides_no_revocation(node):
    node.start()
    shell, path = node.source()._shell, node.folder / "known_hosts"
    good, key = path.read_text(), node.host_key.export_public_key().decode().strip()
    harmless = ["stray", "\0\0", "@revoked", f"|1|cut {key}", f"@revoked other {key}", f"@revoked other {key[:40]}"]
    here = f"[127.0.0.1]:{node.port}"
    revoking = [f"@revoked {hosts} {key}" for hosts in (here, "127.0.0.1", "|1|cut", "")]
    revoking += [f"@revoke {here} {key}", f"@revoked {here} {key[:40]}", f"@revoked {here}"]
    for number, line in enumerate(harmless + revoking):
        path.write_text(f"{line}\n{good}")
        os.utime(path, ns=(number, number))
        with pytest.raises(SourceError, match="or is revoked") if line in revoking else contextlib.nullcontext():
            await shell.run("true")
        shell.close()
    path.write_text("stray\n")
    with pytest.raises(SourceError, match="is not a known_hosts file"):
        await shell.run("true")


async def test_command_that_floods_is_cut_off_and_the_next_one_runs(node):
    node.start()
    shell = node.source()._shell
    with pytest.raises(SourceError, match="printed more than 64 MiB"):
        await shell.run("yes")
    assert await shell.run("cat; echo no >&2; exit 3", "yes") == (3, "yes", "no\n")
    shell.close()
