"""The path of each queue pair. Switches hash it onto the links that lead to its receiver."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from raild.sim.hardware import QUEUE_PAIRS, Hca, Port
from raild.sim.workload import Job


class Flow(NamedTuple):
    sender: Hca
    receiver: Hca
    # Of the sender's traffic.
    share: float
    # The ports that it leaves by, as far as it gets.
    path: tuple[Port, ...]
    arrives: bool


def flows(job: Job) -> Iterator[Flow]:
    for sender, receiver, share in job.transfers():
        for number in range(QUEUE_PAIRS):
            key = f"{job.job_id} {sender.ports[0].row} {receiver.ports[0].row} {number}"
            path = tuple(_path(sender, receiver, number, key))
            arrives = bool(path) and path[-1].peer in receiver.ports
            yield Flow(sender, receiver, share / QUEUE_PAIRS, path, arrives)


def _hash(choices: Sequence[Port], key: str) -> Port:
    switch = choices[0].device
    digest = hashlib.blake2b(f"{switch.number} {switch.hash_seed} {key}".encode(), digest_size=4).digest()
    return choices[int.from_bytes(digest) % len(choices)]


def _path(sender: Hca, receiver: Hca, number: int, key: str) -> Iterator[Port]:
    wires = [port for port in sender.ports if port.up]
    if not wires:
        return
    first = wires[sender.placement[number] % len(wires)]
    yield first
    leaf = first.far.device
    # The route to a NIC outlives its link, so traffic for it gets as far as its leaf.
    lasts = [port.far for port in receiver.ports if port.up] or [port.peer for port in receiver.ports if port.peer]
    lasts = [port for port in lasts if port.device is leaf] or lasts
    if not lasts:
        return
    last = lasts[number % len(lasts)]
    if last.device is not leaf:
        downs = [port.far for port in last.device.uplinks if port.up]
        ups = [port for port in leaf.uplinks if port.up and any(down.device is port.far.device for down in downs)]
        if not ups or not leaf.forwards:
            return
        up = _hash(ups[: leaf.hash_spread], key)
        yield up
        yield _hash([down for down in downs if down.device is up.far.device], key)
        if not last.device.forwards:
            return
    if last.up:
        yield last
