"""Running a command, here or on another host."""

import asyncio
import contextlib
import shlex
from typing import NamedTuple, Protocol, cast

from raild.model.errors import SourceError
from raild.model.names import printable

MAX_REPLY_BYTES = 64 << 20
"""The size of a command's output, whether it runs locally or over SSH."""


class Reply(NamedTuple):
    status: int | None
    output: str
    errors: str

    def complaint(self) -> str:
        """Return the last thing that the command said on standard error."""
        lines = self.errors.strip().splitlines()
        return printable(lines[-1][:200]) if lines else f"exit status {self.status}"


class Shell(Protocol):
    async def run(self, command: str, stdin: str = "") -> Reply: ...

    async def keep(self, command: str, stdin: str) -> None:
        """Start a loop that takes over later commands with this input, where that costs less."""

    def close(self) -> None: ...


def as_text(output: bytearray) -> str:
    if len(output) > MAX_REPLY_BYTES:
        raise SourceError(f"the command printed more than {MAX_REPLY_BYTES >> 20} MiB")
    return output.decode(errors="replace")


class _Outputs(asyncio.SubprocessProtocol):
    """asyncio's Process cannot close its pipes, which stay open for as long as output is left unread."""

    def __init__(self) -> None:
        self.by_descriptor = {1: bytearray(), 2: bytearray()}
        self.enough = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.by_descriptor[fd] += data
        if len(self.by_descriptor[fd]) > MAX_REPLY_BYTES:
            self.enough.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.enough.set()


class LocalShell:
    async def run(self, command: str, stdin: str = "") -> Reply:
        words = shlex.split(command)
        try:
            process, outputs = await asyncio.get_running_loop().subprocess_exec(_Outputs, *words)
        except OSError as error:
            raise SourceError(f"cannot run {words[0]}: {error.strerror}") from None
        try:
            pipe = cast(asyncio.WriteTransport, process.get_pipe_transport(0))
            pipe.write(stdin.encode())
            pipe.close()
            await outputs.enough.wait()
        finally:
            # This kills it if it still runs, unless it has become another user's.
            with contextlib.suppress(PermissionError):
                process.close()
        return Reply(process.get_returncode(), *map(as_text, outputs.by_descriptor.values()))

    async def keep(self, command: str, stdin: str) -> None:
        pass

    def close(self) -> None:
        pass
