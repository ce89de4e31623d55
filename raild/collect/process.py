"""Sets up a process that polls, be it the daemon or a worker, and keeps its memory to what it uses."""

import asyncio
import ctypes
import gc
import sys
from concurrent.futures import ThreadPoolExecutor

TRIM_SECONDS = 60
# A search for garbage among all objects stalls the process. So it is made only once their number has grown by this
# share since the first look or the last search, and at most once in this many trims.
GROWTH, TRIMS_PER_SEARCH = 0.1, 15
# Names are looked up in threads. With the usual handful, a few that hang would hold up all other targets.
MAX_THREADS = 256
_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8


def widen_thread_pool() -> None:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(MAX_THREADS))


def tune_memory() -> None:
    """Call this before any thread starts. Python then searches only young objects for garbage by itself."""
    # The first counts only the excess of new objects over freed ones, so a search may meet many times as many.
    gc.set_threshold(2_000, 2, 2**30)
    # glibc gives each thread a heap of its own, and what one has freed is of no use to another.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
        # The arrays of a whole fabric would leave holes in the heap that small ones then pin.
        mallopt(_M_MMAP_THRESHOLD, 1 << 20)


def trim() -> None:
    """Buffers that come and go leave ever more holes in glibc's heap, whose pages it keeps until asked."""
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)


async def trim_forever() -> None:
    objects = 0
    while True:
        for _ in range(TRIMS_PER_SEARCH):
            await asyncio.sleep(TRIM_SECONDS)
            await asyncio.to_thread(trim)
        objects = objects or sys.getallocatedblocks()
        if sys.getallocatedblocks() > (1 + GROWTH) * objects:
            gc.collect()
            objects = sys.getallocatedblocks()
