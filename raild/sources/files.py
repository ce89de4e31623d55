"""Files that are read whole. A wrong path may name a disk image, /dev/zero or a pipe that never ends."""

import errno
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from threading import Thread
from typing import BinaryIO, TypeVar

MAX_FILE_BYTES = 256 << 20
"""The size of a file, of standard input, or of the daemon's answer to a command."""
_BLOCK = 1 << 16

_T = TypeVar("_T")
_named: ContextVar[dict[Path, bool] | None] = ContextVar("named", default=None)


@contextmanager
def naming() -> Iterator[dict[Path, bool]]:
    """Gather the files that a configuration names as it is loaded, and whether raild takes each from systemd."""
    named: dict[Path, bool] = {}
    token = _named.set(named)
    try:
        yield named
    finally:
        _named.reset(token)


def note_named(path: Path, *, as_credential: bool = False) -> None:
    if (named := _named.get()) is not None:
        named[path] = as_credential or named.get(path, False)


def in_thread(work: Callable[[], _T]) -> Future[_T]:
    """This thread does not keep the process from ending, though it hangs on a mount."""
    result = Future[_T]()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    Thread(target=run, daemon=True).start()
    return result


def read_file(path: Path | str, limit: int = MAX_FILE_BYTES) -> bytes:
    with open(path, "rb") as file:
        return read_all(file, limit)


def read_all(stream: BinaryIO, limit: int = MAX_FILE_BYTES) -> bytes:
    """Too much is an OSError, so that callers word it like any other reason why a file cannot be read."""
    blocks, size = [], 0
    while block := stream.read(_BLOCK):
        blocks.append(block)
        size += len(block)
        if size > limit:
            raise OSError(errno.EFBIG, f"it is larger than {limit >> 20} MiB", getattr(stream, "name", None))
    return b"".join(blocks)
