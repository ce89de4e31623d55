"""Counts what a process holds when it gets SIGUSR1. The soak loads this into the daemon and its worker."""

import gc
import json
import os
import signal
import sys
from collections import Counter, deque
from pathlib import Path

PATIENCE_SECONDS = 120
_CONTAINERS = (dict, list, set, frozenset, tuple, deque, bytearray)


def count():
    """Return the objects by type, and the items that each attribute and each cache holds."""
    tracked, found = gc.get_objects(), Counter()
    # The collector does not track strings and numbers, nor the tuples and dictionaries that hold nothing else.
    untracked, holders = {}, tracked
    while holders := [o for o in gc.get_referents(*holders) if not gc.is_tracked(o) and id(o) not in untracked]:
        untracked.update((id(o), o) for o in holders)
    for thing in (*tracked, *untracked.values()):
        kind = type(thing).__name__
        found[kind] += 1
        if kind == "_lru_cache_wrapper":
            found[f"cache of {thing.__module__}.{thing.__name__}"] += thing.cache_info().currsize
        elif kind == "module" or str(type(thing).__module__).startswith(("raild", "asyncio", "asyncssh", "aiohttp")):
            owner = thing.__name__ if kind == "module" else kind
            for name, value in getattr(thing, "__dict__", {}).items():
                if isinstance(value, _CONTAINERS):
                    found[f"items of {owner}.{name}"] += len(value)
    return found


def install(folder):
    def answer(*_):
        path, blocks = Path(folder, f"census-{os.getpid()}"), sys.getallocatedblocks()
        # A copy of the process does the counting, which would otherwise add to the memory that is being measured.
        if child := os.fork():
            os.waitpid(child, 0)
            return
        try:
            # The process waits only for this second fork, and not for the counting.
            if os.fork():
                return
            # The copy may wait for ever for a lock that another thread held, so the soak then asks again.
            signal.alarm(PATIENCE_SECONDS)
            # A finalizer must not reach the sockets that the copy shares with the process.
            os.closerange(0, 1 << 16)
            gc.unfreeze()
            garbage = gc.collect()
            path.write_text(json.dumps(count() | Counter({"blocks in use": blocks, "uncollected garbage": garbage})))
            path.rename(path.with_suffix(".json"))
        finally:
            os._exit(0)

    signal.signal(signal.SIGUSR1, answer)
