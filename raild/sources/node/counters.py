"""A node's link states and counters, from the script's `sweep` report."""

import re
import time
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from raild.formats.hosts import ethtool
from raild.formats.text import whole_number
from raild.model import signals
from raild.model.observation import Key, Observation, Target, nic, nic_port
from raild.model.signals import Signal
from raild.sources.node.adapters import Device, Wire, folder, pci_folder
from raild.sources.node.report import Report


class Origin(NamedTuple):
    """A counter is the number at the end of one line of the report, times a factor."""

    # A file has no wire and its path. A line of ethtool's has its wire and its number.
    wire: str
    line: str | int
    factor: int = 1


Value = tuple[Key, int | None, Origin | None]
Values = list[Value]


class _File(NamedTuple):
    path: str
    bits: int = 64
    # The data counters count words of four bytes, on every link width.
    factor: int = 1
    # Where a port has no extended counters, these have 32 bits and stop at their maximum.
    may_peg: bool = False


def _hw(*names: str, bits: int = 64) -> tuple[_File, ...]:
    return tuple(_File(f"hw_counters/{name}", bits) for name in names)


def _port(name: str, factor: int = 1) -> tuple[_File, ...]:
    return _File(f"counters_ext/{name}_64", factor=factor), _File(f"counters/{name}", factor=factor, may_peg=True)


# mlx5's name first, then those that bnxt_re has used. The first file that reads is taken.
_FILES: dict[Signal, tuple[_File, ...]] = {
    signals.RECEIVE_BYTES: _port("port_rcv_data", 4) + _hw("rx_bytes"),
    signals.TRANSMIT_BYTES: _port("port_xmit_data", 4) + _hw("tx_bytes"),
    signals.RECEIVE_PACKETS: _port("port_rcv_packets") + _hw("rx_pkts"),
    signals.CNP_SENT: _hw("np_cnp_sent", "np_cnp_pkts", "tx_cnp_pkts"),
    signals.CNP_HANDLED: _hw("rp_cnp_handled", "rx_cnp_pkts"),
    signals.ECN_RECEIVED: _hw("np_ecn_marked_roce_packets", "rx_ecn_marked_pkts"),
    signals.RETRANSMITS: _hw("roce_adp_retrans", bits=32),
    signals.ACK_TIMEOUTS: _hw("local_ack_timeout_err", bits=32) + _hw("to_retransmits"),
    signals.SEQUENCE_ERRORS: _hw("packet_seq_err", bits=32) + _hw("seq_err_naks_rcvd"),
    signals.OUT_OF_SEQUENCE: _hw("out_of_sequence", bits=32) + _hw("oos_drop_count"),
}
# The counters of an InfiniBand port, with their bits. Each stops at its maximum.
_INFINIBAND = {
    "port_xmit_wait": (signals.TRANSMIT_WAIT, 32),
    "symbol_error": (signals.SYMBOL_ERRORS, 16),
    "port_rcv_errors": (signals.RECEIVE_ERRORS, 16),
    "port_xmit_discards": (signals.TRANSMIT_DISCARDS, 16),
    "link_error_recovery": (signals.LINK_RECOVERIES, 8),
    "link_downed": (signals.LINK_DOWNS, 8),
    "local_link_integrity_errors": (signals.INTEGRITY_ERRORS, 4),
}
# These are all the counters that are read below a port's folder.
PORT_FILES = (*(file.path for files in _FILES.values() for file in files), *(f"counters/{n}" for n in _INFINIBAND))
# A data counter stops here where there are no extended ones.
_PEGGED = 2**32 - 1
# How a counter is read depends on which of these it has reached, and on nothing else about its number.
THRESHOLDS = sorted({edge for _, bits in (*_INFINIBAND.values(), (None, 32)) for edge in (2**bits - 1, 2**bits)})
# Adapters that can run at HDR or faster count waits in ticks of 64 bits. A slower link says nothing of its adapter.
_RECENT_RATE, _RECENT_TICK_BITS = re.compile(r"\dX [HNX]DR\)"), 64


@lru_cache(maxsize=1 << 14)
def _key(hca: str, wire: str, signal: Signal, lane: str = "", part: str = "", bits: int = 64) -> Key:
    """Nodes that are alike share their keys."""
    return Key(nic_port("", hca, wire) if wire else nic("", hca), signal, lane, part, bits)


@lru_cache(maxsize=1 << 10)
def _choices(hca: str, ports: tuple[tuple[str, str], ...]) -> list[list[tuple[str, _File, Key, Key]]]:
    """List the files that may hold each counter: the path, its kind, and its key if small and if large."""
    return [
        [
            (
                f"{folder(function)}/ports/{number}/{file.path}",
                file,
                _key(hca, "", signal, "", f"{function}/{number}", file.bits),
                # bnxt_re has taken over mlx5's names, but with 64 bits.
                _key(hca, "", signal, "", f"{function}/{number}", 64),
            )
            for file in files
        ]
        for function, number in ports
        for signal, files in _FILES.items()
    ]


@lru_cache(maxsize=1 << 12)
def _of_infiniband(hca: str, wire: str, port: str | None) -> dict[str, tuple[Key, int]]:
    """Return the key and the maximum of each of a port's own counters, by its path."""
    return {
        f"{port}/counters/{name}": (_key(hca, wire, signal), 2**bits - 1)
        for name, (signal, bits) in _INFINIBAND.items()
    }


def read(device: Device, report: Report) -> Values:
    values, files, hca = _link_states(device, report), report.files, device.name
    for choices in _choices(hca, device.ports):
        for path, file, small, large in choices:
            value = whole_number(files[path]) if path in files else None
            if value is not None and not (file.may_peg and value == _PEGGED):
                values.append(
                    (large if value >> 32 else small, value * file.factor % 2**64, Origin("", path, file.factor))
                )
                break
    for wire in device.wires:
        for path, (key, most) in _of_infiniband(hca, wire.name, wire.port).items():
            if path in files and (value := whole_number(files[path])) is not None:
                if value == most:
                    values += (key, None, None), (_key(hca, wire.name, signals.SATURATED, key.signal.name), 1, None)
                else:
                    values.append((key, value, Origin("", path)))
        has_waits = f"{wire.port}/counters/port_xmit_wait" in files
        if has_waits and _RECENT_RATE.search(files.get(f"{wire.port}/rate", "")):
            values.append((_key(hca, wire.name, signals.WAIT_TICK_BITS), _RECENT_TICK_BITS, None))
        for (signal, lane), (value, line) in (report.parse("ethtool", ethtool.parse, wire.name) or {}).items():
            values.append((_key(hca, wire.name, signal, lane), value, Origin(wire.name, line)))
    return values


def queue_pairs(device: Device, by_state: dict[str, int]) -> Values:
    counts = sorted(({signals.READY_TO_SEND: 0} | by_state).items())
    return [(_key(device.name, "", signals.QUEUE_PAIRS, state), count, None) for state, count in counts]


def without_repeats(values: Iterable[Value]) -> Values:
    """The last value of a key counts."""
    return list({value[0]: value for value in values}.values())


@lru_cache(maxsize=1 << 8)
def shared_keys(keys: tuple[Key, ...]) -> tuple[Key, ...]:
    """Return one object for equal keys, since the engine knows a repeat by its identity."""
    return keys


def observation(target: Target, values: Values, read_at: float) -> Observation:
    keys = shared_keys(tuple([key for key, _, _ in values]))
    return Observation.of(target, keys, [value for _, value, _ in values], read_at, time.monotonic())


def is_away(device: Device, report: Report) -> bool:
    """Say whether an hca that the node does not list has only moved to another network namespace.

    A PCI function has an `infiniband` folder for as long as it has an RDMA device in any namespace. It loses that
    with its driver, also when the driver stays bound after a fault of the firmware.
    """
    if folder(device.name) in report.files or not device.pci:
        return False
    base = pci_folder(device.pci)
    paths = [f"{base}/{entry}" for entry in device.entries] or [base]
    return report.outdated or all(path in report.files for path in paths)


def _link(device: Device, wire: Wire, report: Report) -> tuple[bool | None, int | None]:
    if folder(device.name) not in report.files:
        return (None if is_away(device, report) else False), None
    up, speed_bps = report.link(wire.port, wire.interface)
    # An interface is taken down to be moved to another namespace, and whoever has it there may leave it so.
    expected = device.away or wire.interface in device.listed
    moved = expected and f"class/net/{wire.interface}/operstate" not in report.files
    return (None, None) if moved and not up else (up, speed_bps)


def _link_states(device: Device, report: Report) -> Values:
    values: Values = []
    states = []
    for wire in device.wires:
        up, speed_bps = _link(device, wire, report)
        states.append(up)
        values.append((_key(device.name, wire.name, signals.UP), up, None))
        values.append((_key(device.name, wire.name, signals.SPEED), speed_bps and speed_bps // 8, None))
    values.append((_key(device.name, "", signals.UP), any(states) or (None if None in states else False), None))
    return values
