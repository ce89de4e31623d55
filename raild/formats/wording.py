"""Phrases that findings, pages and the terminal share."""

from collections.abc import Collection, Iterable, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING

from raild.formats.schedulers.hostlist import compress
from raild.model import signals
from raild.model.answers.findings import MountJson
from raild.model.names import natural

# Findings bring in numpy, for which `raild node` has no time.
if TYPE_CHECKING:
    from raild.model.finding import Impact

_MAX_JOBS, _MAX_RACKS, _MAX_MOUNTS = 10, 8, 4
_UNITS = (("days", 86400), ("h", 3600), ("min", 60), ("s", 1))
_LARGE = (("trillion", 1e12), ("billion", 1e9), ("million", 1e6))
# This says what each counter counts, for one and for several.
COUNTED: dict[str, tuple[str, str]] = {
    signals.RECEIVE_ERRORS: ("damaged frame", "damaged frames"),
    signals.SYMBOL_ERRORS: ("symbol error", "symbol errors"),
    signals.FEC_FAILED: ("block that FEC could not repair", "blocks that FEC could not repair"),
    signals.FEC_CORRECTED: ("bit repaired by FEC", "bits repaired by FEC"),
    signals.FEC_CORRECTED_BLOCKS: ("block repaired by FEC", "blocks repaired by FEC"),
    signals.LINK_RECOVERIES: ("retraining", "retrainings"),
    signals.INTEGRITY_ERRORS: ("link integrity error", "link integrity errors"),
    signals.RECEIVE_DISCARDS: ("packet dropped on the way in", "packets dropped on the way in"),
    signals.TRANSMIT_DISCARDS: ("packet dropped on the way out", "packets dropped on the way out"),
    signals.QUEUE_DROPS: ("packet dropped by its queues", "packets dropped by its queues"),
    signals.ECN_MARKED: ("ECN mark", "ECN marks"),
    signals.ECN_RECEIVED: ("ECN-marked packet", "ECN-marked packets"),
    signals.CNP_SENT: ("CNP sent", "CNPs sent"),
    signals.CNP_HANDLED: ("CNP obeyed", "CNPs obeyed"),
    signals.RECEIVE_PAUSES: ("pause frame received", "pause frames received"),
    signals.TRANSMIT_PAUSES: ("pause frame sent", "pause frames sent"),
    signals.TRANSMIT_ERRORS: ("send error", "send errors"),
    signals.LINK_DOWNS: ("link fall", "link falls"),
    signals.TRANSMIT_WAIT: ("tick of waiting to send", "ticks of waiting to send"),
    signals.RETRANSMITS: ("retransmit", "retransmits"),
    signals.ACK_TIMEOUTS: ("ACK timeout", "ACK timeouts"),
    signals.SEQUENCE_ERRORS: ("sequence error", "sequence errors"),
    signals.OUT_OF_SEQUENCE: ("out-of-sequence packet", "out-of-sequence packets"),
    signals.RECEIVE_PACKETS: ("packet received", "packets received"),
    signals.TRANSMIT_PACKETS: ("packet sent", "packets sent"),
}


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def number(value: float) -> str:
    """Write a measurement in full, with at least two digits and never with an exponent."""
    return f"{value:,.0f}" if abs(value) >= 10 else format(Decimal(f"{value:.2g}"), "f")


def one_in(share: float) -> str:
    """Write a small share as in '1 in 2.5 billion'."""
    whole = float(f"{1 / share:.2g}")
    word, size = next((pair for pair in _LARGE if whole >= pair[1]), ("", 1))
    return f"1 in {number(whole / size)} {word}".rstrip()


def ber(ratio: float) -> str:
    """Write an error ratio as vendors do: 8e-9 or 2.4e-4."""
    digits, _, exponent = f"{ratio:.1e}".partition("e")
    return f"{digits.removesuffix('.0')}e{int(exponent)}" if ratio and exponent else digits.removesuffix(".0")


def counted(signal: str) -> str:
    """Name what a counter counts. A stored record may be of one that raild no longer has."""
    return COUNTED[signal][1] if signal in COUNTED else signal.replace("_", " ")


def listed(phrases: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(phrases[:-1]), *phrases[-1:])))


def hosts(names: Iterable[str], limit: int = 120) -> str:
    text = compress(sorted(set(names), key=natural))
    return text if len(text) <= limit else text[:limit] + "..."


def rack_names(names: Iterable[str]) -> str:
    """A rack's name is free text, which a host list cannot hold."""
    racks = sorted(set(names), key=natural)
    more = [f"{len(racks) - _MAX_RACKS} more"] if len(racks) > _MAX_RACKS else []
    return f"{'rack' if len(racks) == 1 else 'racks'} {listed([*racks[:_MAX_RACKS], *more])}"


def mounted(mount: MountJson) -> str:
    """Write a device's place as in 'A12 U10.5'."""
    return mount["rack"] + ("" if mount["position"] is None else f" U{mount['position']:g}")


def mounts_phrase(mounts: Sequence[MountJson]) -> str:
    """Say where a few devices are, or else only in which racks."""
    if len(mounts) > _MAX_MOUNTS:
        return rack_names(mount["rack"] for mount in mounts)
    return ", ".join(f"{mount['device']} in rack {mounted(mount)}" for mount in mounts)


def gigabits(bytes_per_second: float) -> str:
    value = bytes_per_second * 8 / 1e9
    return f"{number(value) if value >= 0.01 else 0} Gb/s"


def duration(seconds: float) -> str:
    """Round to the nearest whole unit that leaves two or more of it."""
    unit, size = next(pair for pair in _UNITS if seconds >= 2 * pair[1] or pair[1] == 1)
    return f"{seconds / size:.0f} {unit}"


def timestamp(unix_time: float) -> str:
    return datetime.fromtimestamp(unix_time, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def jobs_phrase(impact: "Impact") -> str:
    """Name the jobs as in '4242 (ranks 3, 11)', briefly enough for a pager."""
    jobs = [f"{job.job_id} ({ranks_phrase(job.ranks, 4)})" for job in impact.jobs[:_MAX_JOBS]]
    more = len(impact.jobs) - len(jobs)
    return ", ".join(jobs) + (f" and {count(more, 'more job')}" if more else "")


def ranks_phrase(ranks: Sequence[int], limit: int) -> str:
    if not ranks:
        return "rank order unknown"
    more = f" and {len(ranks) - limit} more" if len(ranks) > limit else ""
    return f"{'rank' if len(ranks) == 1 else 'ranks'} {', '.join(map(str, ranks[:limit]))}{more}"


def shard_phrase(index: int, of: int, units: Collection[str]) -> str:
    watched = f"{'unit' if len(units) == 1 else 'units'} {hosts(units)}" if units else "no unit"
    return f"this is partial: shard {index} of {of} has the whole map, but watches {watched}"
