"""Running a command, here or on another host."""

import asyncio
import contextlib
import shlex
from typing import NamedTuple, Protocol

from raild.model.errors import SourceError
from raild.model.names import printable


class Reply(NamedTuple):
    status: int | None
    output: str
    errors: str

    def complaint(self) -> str:
        """The last thing that the command said on standard error."""
        lines = self.errors.strip().splitlines()
        return printable(lines[-1][:200]) if lines else f"exit status {self.status}"


class Shell(Protocol):
    async def run(self, command: str, stdin: str = "") -> Reply: ...

    def close(self) -> None: ...


class LocalShell:
    async def run(self, command: str, stdin: str = "") -> Reply:
        pipe, words = asyncio.subprocess.PIPE, shlex.split(command)
        try:
            process = await asyncio.create_subprocess_exec(*words, stdin=pipe, stdout=pipe, stderr=pipe)
        except OSError as error:
            raise SourceError(f"cannot run {words[0]}: {error.strerror}") from None
        try:
            output, errors = await process.communicate(stdin.encode())
        except asyncio.CancelledError:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                process.kill()
            raise
        return Reply(process.returncode, output.decode(errors="replace"), errors.decode(errors="replace"))

    def close(self) -> None:
        pass
