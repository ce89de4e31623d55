"""Decides how many workers there are, and which of them polls a target."""

import contextlib
import math
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from raild.model.observation import Target

# A fabric of up to this many targets is polled by the daemon itself, and a larger one gets a worker for each so many.
# docs/performance.md has what a worker costs.
MAX_ALONE, TARGETS_PER_WORKER = 500, 1000
_CPU_LIMIT = Path("/sys/fs/cgroup/cpu.max")


def cores() -> int:
    """A container sees all of its host's cores, so its CPU limit counts too."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # With no limit, the file is absent or begins with `max`.
    with contextlib.suppress(OSError, ValueError):
        quota, period = map(int, _CPU_LIMIT.read_text().split())
        return min(usable, math.ceil(quota / period))
    return usable


def default_count(targets: int, cores: int) -> int:
    """One core is left to the engine."""
    return 0 if targets <= MAX_ALONE else min(math.ceil(targets / TARGETS_PER_WORKER), cores - 1)


def spread(targets: Iterable[Target], workers: int, before: Mapping[str, int | None]) -> dict[str, int | None]:
    """Return the worker of each device and subnet, by its name; None is the daemon itself.

    One that is being polled stays where it is, since a move would leave it unknown until it was discovered again.
    Each worker gets its share of each kind, since a switch costs more than a node.
    """
    kinds = {target.name: target.kind for target in reversed(list(targets)) if target.kind != "jobs"}
    places = {name: before[name] for name in kinds if name in before}
    loads = Counter((kinds[name], worker) for name, worker in places.items())
    for name in reversed(kinds):
        if name not in places:
            places[name] = min(range(workers), key=lambda worker: loads[kinds[name], worker], default=None)
            loads[kinds[name], places[name]] += 1
    return places
