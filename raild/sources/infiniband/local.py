"""Runs the tools on raild's own host.

A sweep runs a thousand commands of a few milliseconds. A shell for each, and asyncio's thread and three transports,
would cost nearly half as much as the commands themselves.
"""

import asyncio
import contextlib
import os
import subprocess
import threading
from collections.abc import Sequence

from raild.sources.shell import MAX_REPLY_BYTES, Reply, as_text

# The tools are in sbin, which an ordinary user's path lacks.
SBIN = "/usr/sbin:/sbin"


async def run(words: Sequence[str]) -> Reply | None:
    """Return None if the program cannot be started without a shell."""
    environment = os.environ.copy() | {"PATH": f"{os.environ.get('PATH', os.defpath)}:{SBIN}"}
    try:
        process = subprocess.Popen(
            words, 0, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment
        )
    except OSError:
        return None
    assert process.stdout
    assert process.stderr
    try:
        with process.stdout, process.stderr:
            output, errors = map(as_text, await _read_all(process.stdout.fileno(), process.stderr.fileno()))
        # Its pipes close a moment before it ends.
        pause = 0.0
        while process.poll() is None:
            await asyncio.sleep(pause)
            pause = min(2 * pause + 0.0005, 0.1)
        return Reply(process.returncode, output, errors)
    finally:
        if process.returncode is None:
            # It may have become another user's.
            with contextlib.suppress(PermissionError):
                process.kill()
            threading.Thread(target=process.wait, daemon=True).start()


async def _read_all(*pipes: int) -> list[bytearray]:
    """Read until all are closed, or one has given too much."""
    loop, enough = asyncio.get_running_loop(), asyncio.Event()
    outputs, still_open = [bytearray() for _ in pipes], set(pipes)

    def read(pipe: int, output: bytearray) -> None:
        output += (data := os.read(pipe, 1 << 16))
        if not data:
            still_open.remove(pipe)
            loop.remove_reader(pipe)
        if not still_open or len(output) > MAX_REPLY_BYTES:
            enough.set()

    try:
        for pipe, output in zip(pipes, outputs, strict=True):
            loop.add_reader(pipe, read, pipe, output)
        await enough.wait()
    finally:
        for pipe in still_open:
            loop.remove_reader(pipe)
    return outputs
