"""Sets up a process that polls, be it the daemon or a worker, and keeps its memory to what it uses."""

import asyncio
import ctypes
import gc
from concurrent.futures import ThreadPoolExecutor

TRIM_SECONDS = 60
# Names are looked up in threads. With the usual handful, a few that hang would hold up all other targets.
MAX_THREADS = 256


def widen_thread_pool() -> None:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(MAX_THREADS))


def collect_garbage_seldom() -> None:
    gc.set_threshold(20_000, 3, 200)


def trim() -> None:
    """Buffers that come and go leave ever more holes in glibc's heap, whose pages it keeps until asked."""
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)


async def trim_forever() -> None:
    while True:
        await asyncio.sleep(TRIM_SECONDS)
        await asyncio.to_thread(trim)
