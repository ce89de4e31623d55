"""One kept SSH connection to a host whose key is known."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable
from typing import TypeVar

import asyncssh

from raild.model.errors import SourceError
from raild.model.names import printable
from raild.sources.settings import split_address
from raild.sources.shell import MAX_REPLY_BYTES, Reply, as_text
from raild.sources.ssh_jump import jump_host
from raild.sources.ssh_login import CONNECT_SECONDS
from raild.sources.ssh_login import SshSettings as SshSettings

# With this many commands that have outlived their deadline and a signal, no other is started.
MAX_HUNG = 3
# Those whose connection is lost may still hang. One more is tried after this time, which doubles each time.
LOST_SECONDS, LONGEST_LOST_SECONDS = 10, 3600
# The time that a killed command has to end, and between two checks that the host is still there.
_GRACE_SECONDS = 1
# A loop has this long to say that it is ready.
_READY_SECONDS = 3


class _Command(asyncssh.SSHClientSession[bytes]):
    """asyncssh's own process costs three tasks, and leaves cycles for the garbage collector."""

    def __init__(self) -> None:
        self.output, self.errors = bytearray(), bytearray()
        # Its result is why the connection broke, if it did.
        self.ended: asyncio.Future[Exception | None] = asyncio.get_running_loop().create_future()

    def connection_made(self, chan: asyncssh.SSHClientChannel[bytes]) -> None:
        self.channel = chan

    def data_received(self, data: bytes, datatype: int | None) -> None:
        received = self.errors if datatype else self.output
        received += data
        if len(received) > MAX_REPLY_BYTES:
            self.channel.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self.ended.set_result(exc)

    async def reply(self, stdin: str) -> Reply:
        # One that ends at once has closed its input.
        with contextlib.suppress(BrokenPipeError):
            self.channel.write(stdin.encode())
            self.channel.write_eof()
        if broken := await asyncio.shield(self.ended):
            raise broken
        return Reply(self.channel.get_exit_status(), as_text(self.output), as_text(self.errors))


class _Loop(_Command):
    """A command that runs others, one at a time. It prints a numbered mark at its start and after each."""

    def __init__(self, script: str) -> None:
        super().__init__()
        self.script, self.idle = script, False
        self._served, self._mark = 0, b""

    def data_received(self, data: bytes, datatype: int | None) -> None:
        super().data_received(data, datatype)
        if self._mark and (at := self.output.find(self._mark, -len(data) - len(self._mark))) >= 0:
            del self.output[at:]
            self._wake(marked=True)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.idle = False
        if self._mark:
            self._wake(marked=False)

    def _wake(self, *, marked: bool) -> None:
        self._mark = b""
        if not self._answered.done():
            self._answered.set_result(marked)

    async def ask(self, text: str) -> Reply | None:
        """Return None if it ends without a word, as when sshd closes an idle channel just then."""
        self.idle, self._mark = False, b"\n@@ ready %d\n" % self._served
        self._answered: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._served += 1
        self.output.clear()
        self.errors.clear()
        with contextlib.suppress(BrokenPipeError):
            self.channel.write(text.encode())
        if not self.ended.done() and await self._answered:
            reply, self.idle = Reply(0, as_text(self.output), ""), not self.ended.done()
            self.output.clear()
            return reply
        reply = await self.reply("")
        return reply if reply.output or reply.errors else None


_C = TypeVar("_C", bound=_Command)
_T = TypeVar("_T")


class SshShell:
    def __init__(self, address: str, settings: SshSettings) -> None:
        self._host, self._port = split_address(address, 22)
        self._settings = settings
        self._jump = jump_host(settings)
        # This is the connection to the jump host that its own runs through.
        self._tunnel: asyncssh.SSHClientConnection | None = None
        self._connection: asyncssh.SSHClientConnection | None = None
        self._connecting, self._closings = asyncio.Lock(), 0
        self._loop: _Loop | None = None
        # Each ends when its command does, or the connection.
        self._hung: set[asyncio.Future[Exception | None]] = set()
        # This is how many have been lost with their connection since a command last ended, and when the last was.
        self._lost, self._lost_at = 0, 0.0
        self._lost_seconds = LOST_SECONDS / 2

    async def run(self, command: str, stdin: str = "") -> Reply:
        if self._hung and self._too_many_hang():
            await asyncio.wait(self._hung, timeout=_GRACE_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        if self._too_many_hang():
            raise self._hanging()
        try:
            connection, loop, reply = await self._connect(), self._loop, None
            # Any command takes the loop while it is idle, so the loop never costs one of sshd's MaxSessions.
            if loop and loop.idle and loop.script == stdin:
                reply = await self._watch(connection, loop, loop.ask(f"#? {command}\n"))
            if reply is None:
                running = await self._start(connection, _Command(), command)
                reply = await self._watch(connection, running, running.reply(stdin))
            if reply.status is None and self._tunnel and self._tunnel.is_closed():
                raise ConnectionResetError
            self._lost, self._lost_seconds = 0, LOST_SECONDS / 2
            return reply
        except (OSError, asyncssh.Error) as error:
            self._hang_up()
            raise self._explain(error) from None

    async def keep(self, command: str, stdin: str) -> None:
        """While the loop is busy, and once it has ended or failed to start, each command has a channel of its own."""
        connection = self._connection
        if not connection or self._hung or (self._loop and not self._loop.ended.done()):
            return
        with contextlib.suppress(OSError, asyncssh.Error, SourceError):
            loop = self._loop = await self._start(connection, _Loop(stdin), command)
            try:
                async with asyncio.timeout(_READY_SECONDS):
                    await loop.ask(stdin)
            finally:
                if not loop.idle:
                    loop.channel.write_eof()

    async def _start(self, connection: asyncssh.SSHClientConnection, running: _C, command: str) -> _C:
        try:
            await connection.create_session(lambda: running, command, encoding=None)
        except asyncssh.ChannelOpenError:
            if self._hung and not connection.is_closed():
                raise self._hanging() from None
            raise
        except asyncio.CancelledError:
            if hasattr(running, "channel"):
                # The command was asked for and may be running. Its end is seen only on a channel that is read.
                running.channel.resume_reading()
                self._abandon(connection, running)
            else:
                # sshd itself has not answered in time. The connection may be dead without TCP knowing it yet.
                self._hang_up()
            raise
        return running

    async def _watch(self, connection: asyncssh.SSHClientConnection, running: _Command, reply: Awaitable[_T]) -> _T:
        try:
            return await reply
        except asyncio.CancelledError:
            self._abandon(connection, running)
            raise

    def _explain(self, error: OSError | asyncssh.Error) -> SourceError:
        where = f"{self._host}:{self._port}"
        blamed = self._jump and self._tunnel and self._jump.fault(self._tunnel, error, where)
        return blamed or self._settings.explain(error, where)

    def _too_many_hang(self) -> bool:
        may_try = not self._hung and time.monotonic() >= self._lost_at + self._lost_seconds
        return len(self._hung) + self._lost >= MAX_HUNG and not may_try

    def _abandon(self, connection: asyncssh.SSHClientConnection, command: _Command) -> None:
        """Hanging up would not end the command, and would hide it. So it is killed, and watched until it is gone.

        sshd passes no signal to a forced command, and none ends a process that waits for a sick driver.
        """

        def ended(_: object) -> None:
            self._hung.discard(command.ended)
            # An exit status is only that of its shell. What the shell started has ended when sshd closes the channel.
            if connection.is_closed() or command.channel.get_returncode() is None:
                self._lost, self._lost_at = self._lost + 1, time.monotonic()
                if self._lost >= MAX_HUNG and not self._hung:
                    self._lost_seconds = min(2 * self._lost_seconds, LONGEST_LOST_SECONDS)
            if not self._hung:
                connection.set_keepalive(0)

        with contextlib.suppress(OSError):
            command.channel.write_eof()
            command.channel.kill()
        # The silence may instead be that of a connection that is dead without TCP knowing it yet.
        connection.set_keepalive(_GRACE_SECONDS, 3)
        self._hung.add(command.ended)
        command.ended.add_done_callback(ended)

    def _hanging(self) -> SourceError:
        return SourceError(
            f"earlier commands hang on {self._host}, so raild starts no more until one ends; "
            "look for its account's processes there, and for a stuck driver or mount"
        )

    async def converse(self, port: int, lines: str, seconds: float) -> str:
        """Talk to a service on the host's own loopback, a line at a time. Return all that follows the last."""
        try:
            async with asyncio.timeout(seconds):
                reader: asyncssh.SSHReader[bytes]
                reader, writer = await (await self._connect()).open_connection("localhost", port)
                try:
                    *opening, last = lines.encode().splitlines(keepends=True)
                    for line in opening:
                        writer.write(line)
                        await reader.readline()
                    writer.write(last)
                    output = bytearray()
                    while len(output) <= MAX_REPLY_BYTES and (chunk := await reader.read(1 << 20)):
                        output += chunk
                    return as_text(output)
                finally:
                    writer.close()
        except (OSError, asyncssh.Error) as error:
            raise SourceError(f"port {port} of {self._host}: {printable(str(error)) or 'timed out'}") from None

    async def may_forward(self, port: int) -> bool:
        """Say whether sshd allows it, even if nothing listens there now."""
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                channel, _ = await (await self._connect()).create_connection(asyncssh.SSHTCPSession, "localhost", port)
                channel.close()
        except (OSError, asyncssh.Error) as error:
            return isinstance(error, asyncssh.ChannelOpenError) and error.code == asyncssh.OPEN_CONNECT_FAILED
        return True

    def close(self) -> None:
        self._closings += 1
        self._hang_up()
        if self._jump:
            self._jump.leave(self)

    def _hang_up(self) -> None:
        self._loop = None
        if self._connection:
            self._connection.abort()
            self._connection = None

    async def _connect(self) -> asyncssh.SSHClientConnection:
        closings = self._closings
        async with self._connecting:
            if self._connection is None or self._connection.is_closed():
                tunnel = self._tunnel = await self._jump.connection(self) if self._jump else None
                self._connection = await self._settings.connect(self._host, self._port, tunnel)
                # Nobody would close a connection that was still being made when the shell was closed.
                if closings != self._closings:
                    self._hang_up()
                    raise ConnectionAbortedError("the connection was closed")
            return self._connection
