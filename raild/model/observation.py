"""An observation is what one poll of one target saw, in the same form for every protocol."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from raild.model.signals import Scope, Signal

# This source hands in samples that a Prometheus took, at its own pace and up to a scrape interval ago.
PROMETHEUS = "prometheus"


class Target(NamedTuple):
    """A target is one thing that is polled, with the protocol that polls it."""

    name: str
    source: str
    kind: Literal["switch", "node", "subnet", "jobs", "routes"]


class Endpoint(NamedTuple):
    """An endpoint is a switch port, an hca, one wire of an hca, or a GPU by its index."""

    scope: Scope
    device: str
    name: str
    nic_port: str = ""

    def on(self, device: str) -> "Endpoint":
        return Endpoint(self.scope, device, self.name, self.nic_port)

    @property
    def label(self) -> str:
        return f"{self.device}:{self.name}" if self.name else self.device


def switch_port(switch: str, port: str) -> Endpoint:
    return Endpoint(Scope.SWITCH_PORT, switch, port)


def nic(node: str, hca: str) -> Endpoint:
    return Endpoint(Scope.NIC, node, hca)


def nic_port(node: str, hca: str, port: str) -> Endpoint:
    return Endpoint(Scope.NIC_PORT, node, hca, port)


class Key(NamedTuple):
    """A key is one counter or gauge of a device. The observation's target names that, so the endpoint need not."""

    endpoint: Endpoint
    signal: Signal
    # A lane is a priority, a queue or a queue-pair state.
    lane: str = ""
    # The part tells apart counters that are always added up, such as those of virtual functions.
    part: str = ""
    bits: int = 64


@dataclass(frozen=True, eq=False)
class Observation:
    target: Target
    keys: tuple[Key, ...]
    values: NDArray[np.uint64]
    valid: NDArray[np.bool_]
    # These say when the newest value was read and when the device was last heard from, on the monotonic clock.
    time: float
    received: float
    # This changes, to anything but an empty text, when the device restarts its counters.
    boot: str = ""
    # Each part of the poll cost the device this much time.
    part_seconds: Mapping[str, float] = field(default_factory=dict)
    # These say what could not be read, and why.
    gaps: tuple[str, ...] = ()
    # Counters that come one by one each have a time. One whose time has not moved is no new sample.
    times: NDArray[np.float64] | None = None
    # A lane may be left out while it has never counted. Those that have come in since were still zero at this time.
    zero_at: float | None = None

    @classmethod
    def of(
        cls, target: Target, keys: tuple[Key, ...], values: Sequence[int | None], time: float, received: float
    ) -> Self:
        """Pack values, taking None and anything outside its counter's range as unreadable."""
        valid = [v is not None and 0 <= v < 1 << key.bits for key, v in zip(keys, values, strict=True)]
        packed = np.array([v if ok else 0 for v, ok in zip(values, valid, strict=True)], dtype=np.uint64)
        return cls(target, keys, packed, np.array(valid, dtype=np.bool_), time, received)


@dataclass(frozen=True)
class TargetStatus:
    """This says how the polling of a target is going. Times are on the monotonic clock."""

    last_attempt: float | None = None
    last_success: float | None = None
    # This says why the last attempt failed, if it did.
    error: str | None = None
    duration_seconds: float = 0.0
    failures: int = 0
    # It answers, but so slowly that its discovery has not finished; or it is not polled.
    pending: bool = False
    # raild has too few open files to ask it.
    unpolled: bool = False
    # The worker that polls it has died, or hangs.
    no_worker: bool = False
    # What raild reads it through has failed. It is pending too, since it was not asked.
    hidden: bool = False

    @property
    def failed(self) -> bool:
        return self.error is not None and not self.pending

    def failing_since(self, time: float) -> bool:
        return self.failed and (not self.last_success or self.last_success < time)

    @property
    def up(self) -> bool:
        return self.last_attempt is not None and self.error is None
