"""The counters that a node's firmware has refused. mlx5 logs each refusal, so they are not asked for again lightly."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from raild.model.inventory import NodeInventory
from raild.sources.node.adapters import Device, folder
from raild.sources.node.report import Report

# The sweeps for which a NIC that is known to work is left alone. They double with each refusal in a row.
FIRST_REST, LONGEST_REST = 6, 360


class _Hold(NamedTuple):
    hca: str
    # These count sweeps, and are infinite for a hold until the node reboots.
    rest: float
    until: float


class Refusals:
    """It lasts for one boot of the node."""

    def __init__(self, boot: str | None = None, known: NodeInventory | None = None) -> None:
        self.boot = boot
        # The PCI addresses of the functions that manage NVLink switches.
        self.management = set(known.management_functions if known else ())
        # The hcas that might have been such functions and are not, and those that an old script must not be told of.
        self.cleared: set[str] = set()
        self.avoided: set[str] = set()
        # The hcas that are beside a GPU, and those that have given counters.
        self.compute: set[str] = set()
        self._working: set[str] = set()
        self._sweeps = 0
        # The key is what the script is told to skip.
        refused = known.refused if known else ()
        self._holds = {what: _Hold(what.rpartition("@")[0] or what, math.inf, math.inf) for what in refused}

    @property
    def swept(self) -> bool:
        return self._sweeps > 0

    def kept_in(self, inventory: NodeInventory) -> NodeInventory:
        refused = sorted(what for what, hold in self._holds.items() if hold.until == math.inf)
        return replace(inventory, management_functions=tuple(sorted(self.management)), refused=tuple(refused))

    def skipped(self) -> list[str]:
        return [what for what, hold in self._holds.items() if hold.until > self._sweeps]

    def holds_any(self, hcas: Iterable[str]) -> bool:
        return any(hold.until == math.inf for hca in hcas if (hold := self._holds.get(hca)))

    def avoids(self, hca: str) -> bool:
        return hca in self.avoided or any(self._holds[what].hca == hca for what in self.skipped())

    def note(self, refused: Iterable[str], devices: Sequence[Device]) -> bool:
        """Take in a sweep, and return whether it met a refusal that holds until the node reboots."""
        owners = {function: device.name for device in devices for function in device.functions}
        before, lasting = self._holds, False
        self._holds = {what: before[what] for what in self.skipped()}
        self._sweeps += 1
        for what in refused:
            hca = what if what in owners else what.rpartition("@")[0]
            if hca not in owners:
                continue
            if hca in self._working:
                rest = min(2 * before[what].rest, LONGEST_REST) if what in before else FIRST_REST
            else:
                rest = LONGEST_REST if owners[hca] in self.compute else math.inf
            self._holds[what] = _Hold(hca, rest, self._sweeps + rest)
            lasting |= rest == math.inf
        self._working.update(name for name in owners if name not in self._holds and name not in self.avoided)
        self._holds = {what: hold for what, hold in self._holds.items() if hold.hca in owners}
        return lasting

    def gaps(self) -> Iterator[str]:
        for what, hold in self._holds.items():
            counter = what.removeprefix(hold.hca).lstrip("@") or "its counters"
            then = "until the node reboots" if hold.rest == math.inf else f"for {hold.rest:g} sweeps"
            yield f"{hold.hca} refused a read of {counter}, which the kernel logs, so raild does not ask again {then}"


def refused_in(report: Report, devices: Sequence[Device]) -> list[str]:
    return list(_mute(report, devices)) if report.outdated else report.children("refused")


def _mute(report: Report, devices: Sequence[Device]) -> Iterator[str]:
    """An old script tells of no refusal. It shows as an InfiniBand port that has a state and no counters."""
    for device in devices:
        port = f"{folder(device.name)}/ports/1"
        counted = (f"{port}/{name}" for name in ("counters/port_rcv_data", "counters_ext/port_rcv_data_64"))
        answered = f"{port}/state" in report.files and not any(wire.interface for wire in device.wires)
        if answered and not any(path in report.files for path in counted):
            yield device.name
