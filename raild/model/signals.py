"""This catalogue has every value that a source may report, and the metric that it becomes."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Self


class Scope(StrEnum):
    """The scope is what a value describes. A bond is one NIC with two NIC ports."""

    SWITCH_PORT = "switch_port"
    NIC = "nic"
    NIC_PORT = "nic_port"
    GPU = "gpu"


@dataclass(frozen=True, eq=False)
class Signal(str):
    """A signal is its name, so it is compared, hashed and stored by that, at the speed of a string."""

    name: str
    help: str
    scopes: tuple[Scope, ...]
    counter: bool = True
    # Values are kept as exact integers; this many of them make one unit of the metric.
    per_unit: int = 1
    # This says what its lanes are. A counter's lanes are summed unless detail is asked for; a gauge's are kept apart.
    lane: str = ""

    def __new__(cls, name: str, *_: object, **__: object) -> Self:
        return super().__new__(cls, name)

    def __reduce__(self) -> tuple[object, ...]:
        """One that comes from a worker is the catalogue's own, and no copy."""
        return _named, (self.name,)

    def metric(self, prefix: str, *, by_lane: bool = False) -> str:
        detail = f"_by_{self.lane}" if by_lane and self.counter else ""
        return f"raild_{prefix}_{self.name}{detail}{'_total' if self.counter else ''}"


_SWITCH = (Scope.SWITCH_PORT,)
_NIC = (Scope.NIC,)
_NIC_PORT = (Scope.NIC_PORT,)
_PORTS = (Scope.SWITCH_PORT, Scope.NIC_PORT)
_ALL = (Scope.SWITCH_PORT, Scope.NIC, Scope.NIC_PORT)

UP = Signal("up", "1 if the link is up, 0 if it is down.", _ALL, counter=False)
ENABLED = Signal("enabled", "0 if the port is administratively shut down.", _SWITCH, counter=False)
LAST_CHANGE = Signal(
    "last_change_uptime_seconds",
    "The agent's uptime when the link last went up or down.",
    _SWITCH,
    counter=False,
    per_unit=100,
)
BGP_UP = Signal(
    "bgp_session_up", "1 if a BGP session over this port is established, 0 if none of them is.", _SWITCH, counter=False
)
BGP_ENABLED = Signal(
    "bgp_session_enabled", "0 if every BGP session over this port is shut down on purpose.", _SWITCH, counter=False
)
SPEED = Signal("speed_bytes_per_second", "Line rate in each direction.", _PORTS, counter=False)
RECEIVE_BYTES = Signal("receive_bytes", "Bytes received.", _ALL)
TRANSMIT_BYTES = Signal("transmit_bytes", "Bytes sent.", _ALL)
RECEIVE_PACKETS = Signal("receive_packets", "RDMA packets received.", _NIC)
TRANSMIT_PACKETS = Signal("transmit_packets", "Unicast packets sent.", _SWITCH)
RECEIVE_ERRORS = Signal("receive_errors", "Frames received with errors.", _PORTS)
TRANSMIT_ERRORS = Signal("transmit_errors", "Frames not sent because of errors.", _PORTS)
RECEIVE_DISCARDS = Signal("receive_discards", "Good frames dropped on the way in.", _PORTS)
TRANSMIT_DISCARDS = Signal("transmit_discards", "Good frames dropped on the way out.", _PORTS)
QUEUE_DROPS = Signal("queue_dropped_packets", "Packets dropped by egress queues.", _SWITCH, lane="queue")
RECEIVE_PAUSES = Signal(
    "receive_pauses", "Pause frames received: the far end stopped this port.", _PORTS, lane="priority"
)
TRANSMIT_PAUSES = Signal(
    "transmit_pauses", "Pause frames sent: this port stopped the far end.", _PORTS, lane="priority"
)
RECEIVE_PAUSE_TIME = Signal(
    "receive_pause_seconds", "Time stopped by the far end.", _PORTS, per_unit=10**6, lane="priority"
)
TRANSMIT_PAUSE_TIME = Signal(
    "transmit_pause_seconds", "Time that the far end was stopped.", _PORTS, per_unit=10**6, lane="priority"
)
LINK_DOWNS = Signal("link_downs", "Times that the link went down.", _PORTS)
SYMBOL_ERRORS = Signal("symbol_errors", "Errors on the lanes that were not corrected.", _PORTS)
FEC_CORRECTED = Signal("fec_corrections", "Bits that forward error correction repaired.", _PORTS)
FEC_CORRECTED_BLOCKS = Signal("fec_corrected_blocks", "Blocks that forward error correction repaired.", _SWITCH)
FEC_FAILED = Signal("fec_uncorrectable_blocks", "Blocks that forward error correction could not repair.", _PORTS)
LINK_RECOVERIES = Signal("link_recoveries", "InfiniBand: times that the link retrained without going down.", _PORTS)
INTEGRITY_ERRORS = Signal("link_integrity_errors", "InfiniBand: times that errors passed the link's limit.", _PORTS)
TRANSMIT_WAIT = Signal("transmit_wait_ticks", "InfiniBand: ticks with data queued and none sent.", _PORTS)
WAIT_TICK_BITS = Signal(
    "transmit_wait_tick_bytes", "InfiniBand: what the link could send in one tick.", _PORTS, counter=False, per_unit=8
)
# No device has this counter: it is the transmit wait of the far end.
RECEIVE_WAIT = Signal("receive_wait_ticks", "InfiniBand: ticks that the leaf waited to send to a NIC.", ())
SATURATED = Signal(
    "saturated_counters",
    "1 for each InfiniBand counter that is stuck at its maximum, and so is not exported.",
    _PORTS,
    counter=False,
    lane="counter",
)
ECN_MARKED = Signal(
    "ecn_marked_packets", "Packets that this port marked with ECN on the way out.", _SWITCH, lane="queue"
)
ECN_RECEIVED = Signal("receive_ecn_packets", "RoCE packets that arrived ECN-marked: congestion inbound.", _NIC)
CNP_SENT = Signal("cnp_sent", "Congestion notifications sent: this NIC asked a sender to slow down.", _NIC)
CNP_HANDLED = Signal("cnp_handled", "Congestion notifications obeyed: congestion outbound.", _NIC)
RETRANSMITS = Signal("retransmits", "Adaptive RoCE retransmissions.", _NIC)
ACK_TIMEOUTS = Signal("ack_timeouts", "Times that this NIC, sending, got no acknowledgement in time.", _NIC)
SEQUENCE_ERRORS = Signal("sequence_errors", "Times that a receiver told this NIC of a lost packet.", _NIC)
OUT_OF_SEQUENCE = Signal("out_of_sequence", "Gaps that this NIC saw in what it received.", _NIC)
QUEUE_PAIRS = Signal(
    "queue_pairs", "Queue pairs of programs, without the kernel's own.", _NIC, counter=False, lane="state"
)

CATALOGUE: tuple[Signal, ...] = tuple(value for value in list(vars().values()) if isinstance(value, Signal))


def _named(name: str) -> Signal:
    return next(signal for signal in CATALOGUE if signal == name)


# A queue pair in this state can send.
READY_TO_SEND = "rts"
