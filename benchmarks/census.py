"""Counts what a process holds when it gets SIGUSR1. The soak loads this into the daemon and its worker."""

import asyncio
import ctypes
import gc
import json
import os
import signal
import sys
import traceback
from collections import Counter, deque
from pathlib import Path

PATIENCE_SECONDS = 120
_CONTAINERS = (dict, list, set, frozenset, tuple, deque, bytearray)


def count():
    """Return the objects by type, and the items that each attribute and each cache holds."""
    tracked, found = gc.get_objects(), Counter()
    # The collector does not track strings and numbers, nor the tuples and dictionaries that hold nothing else.
    untracked, holders = {}, tracked
    # Its own keys are no part of the process.
    untracked[id(untracked)] = None
    while holders := [o for o in gc.get_referents(*holders) if not gc.is_tracked(o) and id(o) not in untracked]:
        untracked.update((id(o), o) for o in holders)
    for thing in (*tracked, *untracked.values()):
        kind = type(thing).__name__
        found[kind] += 1
        if kind == "_lru_cache_wrapper":
            # The cache of a partial function has no name.
            found[f"cache of {thing.__module__}.{getattr(thing, '__name__', '')}"] += thing.cache_info().currsize
        elif kind == "module" or str(type(thing).__module__).startswith(("raild", "asyncio", "asyncssh", "aiohttp")):
            owner = thing.__name__ if kind == "module" else kind
            for name, value in getattr(thing, "__dict__", {}).items():
                if isinstance(value, _CONTAINERS):
                    found[f"items of {owner}.{name}"] += len(value)
    return found


def heap():
    """Return what glibc has given out and what lies in holes between that, for what is no Python object."""
    if not (mallinfo := getattr(ctypes.CDLL(None), "mallinfo2", None)):
        return {}
    names = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost".split()  # noqa: SIM905
    mallinfo.restype = type("Info", (ctypes.Structure,), {"_fields_": [(name, ctypes.c_size_t) for name in names]})
    info = mallinfo()
    return {
        "kB of heap in use": (info.uordblks + info.hblkhd) // 1000,
        "kB of holes in the heap": info.fordblks // 1000,
    }


def garbage():
    """Collect the garbage, and return what it was by type."""
    gc.set_debug(gc.DEBUG_SAVEALL)
    gc.collect()
    found = Counter(f"garbage of the type {type(thing).__name__}" for thing in gc.garbage)
    gc.set_debug(0)
    gc.garbage.clear()
    gc.collect()
    return found


def install(folder):
    def answer():
        path, blocks = Path(folder, f"census-{os.getpid()}"), sys.getallocatedblocks()
        # A copy of the process does the counting, which would otherwise add to the memory that is being measured.
        if child := os.fork():
            os.waitpid(child, 0)
            return
        try:
            # The process waits only for this second fork, and not for the counting.
            if os.fork():
                return
            # The copy may wait for ever for a lock that another thread held.
            signal.alarm(PATIENCE_SECONDS)
            # A finalizer must not reach the sockets that the copy shares with the process.
            os.closerange(0, 1 << 16)
            gc.unfreeze()
            found = garbage()
            found.update(heap())
            found["blocks in use"], found["blocks once garbage is collected"] = blocks, sys.getallocatedblocks()
            path.write_text(json.dumps(count() | found))
            path.rename(path.with_suffix(".json"))
        except Exception:
            path.with_suffix(".json").write_text(traceback.format_exc())
        finally:
            os._exit(0)

    # A fork takes the lock of the thread pools, which the code that a signal interrupts may be holding.
    signal.signal(signal.SIGUSR1, lambda *_: asyncio.get_running_loop().call_soon_threadsafe(answer))
