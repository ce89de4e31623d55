"""The physical-port counters in the output of `ethtool -S` and `ethtool -I --show-fec`."""

import functools
import re

from raild.formats.text import whole_number
from raild.model import signals
from raild.model.link_health import Phy
from raild.model.signals import Signal

# A group in a name is the priority.
_MLX5 = {
    r"rx_bytes_phy": signals.RECEIVE_BYTES,
    r"tx_bytes_phy": signals.TRANSMIT_BYTES,
    r"rx_crc_errors_phy": signals.RECEIVE_ERRORS,
    r"rx_pcs_symbol_err_phy": signals.SYMBOL_ERRORS,
    r"rx_corrected_bits_phy": signals.FEC_CORRECTED,
    r"tx_errors_phy": signals.TRANSMIT_ERRORS,
    r"rx_discards_phy": signals.RECEIVE_DISCARDS,
    r"tx_discards_phy": signals.TRANSMIT_DISCARDS,
    r"link_down_events_phy": signals.LINK_DOWNS,
    r"rx_(?:prio)?(\d|global)_pause": signals.RECEIVE_PAUSES,
    r"tx_(?:prio)?(\d|global)_pause": signals.TRANSMIT_PAUSES,
    r"rx_(?:prio)?(\d|global)_pause_duration": signals.RECEIVE_PAUSE_TIME,
    r"tx_(?:prio)?(\d|global)_pause_duration": signals.TRANSMIT_PAUSE_TIME,
}
_BNXT = {
    r"rx_bytes": signals.RECEIVE_BYTES,
    r"tx_bytes": signals.TRANSMIT_BYTES,
    r"rx_fcs_err_frames": signals.RECEIVE_ERRORS,
    r"rx_pcs_symbol_err": signals.SYMBOL_ERRORS,
    r"rx_corrected_bits": signals.FEC_CORRECTED,
    r"rx_fec_uncorrectable_blocks": signals.FEC_FAILED,
    r"tx_err": signals.TRANSMIT_ERRORS,
    r"rx_stat_discard": signals.RECEIVE_DISCARDS,
    r"tx_stat_discard": signals.TRANSMIT_DISCARDS,
    r"link_down_events": signals.LINK_DOWNS,
    r"rx_pfc_ena_frames_pri(\d)": signals.RECEIVE_PAUSES,
    r"tx_pfc_ena_frames_pri(\d)": signals.TRANSMIT_PAUSES,
    r"pfc_pri(\d)_rx_duration_us": signals.RECEIVE_PAUSE_TIME,
    r"pfc_pri(\d)_tx_duration_us": signals.TRANSMIT_PAUSE_TIME,
}
# rx_bytes is the wire on bnxt_en, but on mlx5 it is the kernel's own traffic, which leaves out RDMA.
_BNXT_MARK = "rx_total_frames:"
# These patterns match every name that `parse` looks at.
NAMES = (*_MLX5, *_BNXT, _BNXT_MARK.rstrip(":"))


@functools.lru_cache(maxsize=1 << 12)
def _meaning(name: str, bnxt: bool) -> tuple[Signal, str] | None:
    for pattern, signal in (_BNXT if bnxt else _MLX5).items():
        if match := re.fullmatch(pattern, name.strip()):
            return signal, match[1] if match.lastindex else ""
    return None


@functools.lru_cache(maxsize=1 << 8)
def _wanted(names: tuple[str, ...], bnxt: bool) -> list[tuple[int, tuple[Signal, str]]]:
    """Say which lines are read, and what each means. NICs that are alike list the same names."""
    return [(line, meaning) for line, name in enumerate(names) if (meaning := _meaning(name, bnxt))]


def parse(text: str) -> dict[tuple[Signal, str], tuple[int, int]]:
    """Return each value and the number of its line, by signal and priority."""
    rows = [line.rpartition(":") for line in text.split("\n")]
    wanted = _wanted(tuple([row[0] for row in rows]), _BNXT_MARK in text)
    return {meaning: (value, line) for line, meaning in wanted if (value := whole_number(rows[line][2])) is not None}


def phy(statistics: str, fec: str = "") -> Phy | None:
    """Return a port's bit errors. The driver's own names come first, and the kernel's standard ones fill in."""
    named: dict[str, int | None] = {}
    last = ""
    for name, _, cell in (line.strip().rpartition(":") for line in f"{statistics}\n{fec}".splitlines()):
        # The lanes of a standard counter follow its total.
        if name.startswith("Lane "):
            name = f"{last} {name}"
        else:
            last = name
        named[name] = whole_number(cell)

    def first(*names: str) -> int | None:
        return next((named[name] for name in names if named.get(name) is not None), None)

    lanes: list[int] = []
    while (count := first(f"rx_err_lane_{len(lanes)}_phy", f"corrected_bits Lane {len(lanes)}")) is not None:
        lanes.append(count)
    found = Phy(
        raw_errors=first("rx_corrected_bits_phy", "rx_corrected_bits", "corrected_bits"),
        raw_errors_by_lane=tuple(lanes),
        # mlx5 counts here the symbols that FEC did not correct.
        effective_errors=first("rx_pcs_symbol_err_phy", "rx_fec_uncorrectable_blocks", "uncorrectable_blocks"),
        recoveries=first("total_success_recovery_phy"),
        link_downs=first("link_down_events_phy", "link_down_events"),
    )
    # A count of link-downs alone says nothing of bit errors, and the sweeps have it.
    return None if found.raw_errors is None and found.effective_errors is None else found
