"""The errors that NCCL, PyTorch and their launchers print, sorted into kinds."""

import re
from enum import StrEnum
from typing import NamedTuple

from raild.formats.log_records import Record, Writer


class Kind(StrEnum):
    """The values are public."""

    RETRY_EXHAUSTED = "retry_exhausted"
    PORT_DOWN = "port_down"
    PORT_UP = "port_up"
    NIC_FATAL = "nic_fatal"
    MEMORY_PROTECTION = "memory_protection"
    OUT_OF_MEMORY = "out_of_memory"
    GPU_ERROR = "gpu_error"
    CRASH = "crash"
    UNCAUGHT_EXCEPTION = "uncaught_exception"
    EXCEPTION = "exception"
    LAUNCH_FAILURE = "launch_failure"
    KILLED = "killed"
    REMOTE_ACCESS = "remote_access"
    RDMA_ERROR = "rdma_error"
    CONNECT_FAILED = "connect_failed"
    NCCL_WARNING = "nccl_warning"
    FLUSH = "flush"
    WATCHDOG_TIMEOUT = "watchdog_timeout"
    REMOTE_EXIT = "remote_exit"
    COMMUNICATOR_FAILED = "communicator_failed"
    STOPPED = "stopped"
    ABORT = "abort"


class Error(NamedTuple):
    """Lines that agree in all of this are repeats of one error."""

    kind: Kind
    writer: Writer | None
    glued: bool
    # Where a launcher names it.
    host: str | None
    # PyTorch's global rank. Its "[Rank 1]" counts within a group, and is of no use.
    rank: int | None
    status: int | None
    hca: str | None
    # The address of the peer's socket, which need not be on the NIC that failed.
    peer: str | None
    local_gid: str | None
    remote_gid: str | None


# Every line that `parse` can make something of holds one of these.
SIGNS = (
    r"NCCL WARN|Got completion|vendor.err|Error: |Exception|CUDA error|Watchdog|Heartbeat|WorkNCCL|OOMKilled|oom.kill"
    r"|Signal|on signal|Segmentation|Fatal Python|: task|exitcode|CANCELLED"
)

# Of ibv_wc_status.
_STATUSES = {4: Kind.MEMORY_PROTECTION, 5: Kind.FLUSH, 10: Kind.REMOTE_ACCESS, 12: Kind.RETRY_EXHAUSTED}
_ASYNC = r"async (?:\w+ )?event.*"
_SIGNAL = r"(?:[Ss]ignal |exitcode ?: -)"
# The first that matches decides.
_RULES = tuple(
    (kind, re.compile(pattern))
    for kind, pattern in (
        (Kind.RDMA_ERROR, r"Got completion|(?:status=|with error ).*vendor.err"),
        (Kind.PORT_DOWN, _ASYNC + "port error"),
        (Kind.PORT_UP, _ASYNC + "port active"),
        (Kind.NIC_FATAL, _ASYNC + "local catastrophic error"),
        (Kind.REMOTE_ACCESS, _ASYNC + "access violation"),
        (Kind.RDMA_ERROR, _ASYNC + "(?:work queue|CQ).* error"),
        (
            Kind.OUT_OF_MEMORY,
            r"OutOfMemoryError: |(?:Error: CUDA|CUDA error:|Cuda failure.*) '?out of memory"
            r"|Detected \d+ oom.kill|OOMKilled|tasks? [\d,-]+: Out Of Memory",
        ),
        # A kernel that gives up waiting for the network ends this way too.
        (Kind.LAUNCH_FAILURE, r"(?:CUDA error|Cuda failure).*(?:launch failure|launch timed out)"),
        (Kind.GPU_ERROR, r"CUDA error: |Cuda failure"),
        (Kind.CRASH, rf"Segmentation fault|Bus error|{_SIGNAL}(?:7|11)\b"),
        (Kind.KILLED, rf"tasks? [\d,-]+: Killed|{_SIGNAL}9\b|CANCELLED AT.*NODE FAILURE"),
        (Kind.WATCHDOG_TIMEOUT, r"Watchdog caught|WorkNCCL.*timed out|Heartbeat monitor timed out"),
        (Kind.CONNECT_FAILED, r"No route to host|Network is unreachable|Connection timed out|ibv_modify_qp failed"),
        (Kind.REMOTE_EXIT, r"remote process exit|Connection (?:closed|reset|refused)|Broken pipe"),
        (Kind.COMMUNICATOR_FAILED, r"communicator encountered a fatal error"),
        (Kind.STOPPED, rf"SignalException|CANCELLED AT|{_SIGNAL}15\b|tasks? [\d,-]+: Terminated"),
        (
            Kind.ABORT,
            rf"Exception \(either|ChildFailedError|{_SIGNAL}6\b"
            r"|tasks? [\d,-]+: Aborted|Fatal Python error: Aborted"
            r"|(?:Dist|nccl)\w+Error: |Error: .*(?:NCCL|[Gg]loo|TCPStore|[Rr]endezvous)|Rendezvous\w+Error",
        ),
        (Kind.NCCL_WARNING, r"NCCL WARN"),
    )
)
# PyTorch puts the rank before an exception only when nothing caught it.
_EXCEPTION = re.compile(r"(\[rank\d+\]: )?(?<![\w.])([\w.]+(?:Error|Exception)|Exception): ")
# Storage and other libraries use the network too, and a signal comes from outside, so these clear nothing.
_INPUT_OUTPUT = re.compile(
    r"(?i)time[d ]*out|connect|socket|errno (?!2\]|13\]|28\])|signal|nccl|ucx|rdma|nvshmem|\bmpi"
)
_MESSAGE = re.compile(r"(?<=NCCL WARN )|(?<=srun: error: )")
_LAST = r"""(?=\s*$|\\n|["'])"""
_FIELDS = tuple(
    re.compile(pattern, re.ASCII)
    for pattern in (
        r"srun: error: ([\w.-]+): task|slurmstepd-([\w.-]+):|on node ([\w.-]+) exited",
        # Not torchrun's own prefix, which can look the same but counts within the node.
        r"\[rank(\d{1,7})\]:(?: (?!\[rank)|\[?[EWI][\d ])",
        r"(?:status=(?:\w+\()?|with error )(\d{1,3})[ ,)]",
        rf" hca ([\w.-]{{1,64}}){_LAST}|NET/IB ?: ([\w.-]{{1,64}}):\d+ ",
        r"from peer ([\w.:-]{1,253})(?:%[\w.-]+)?(?:<|\\u003c)",
        r"localGid ([0-9a-f.:]{2,45}) remoteGid",
        rf"remoteGid[s ] ?([0-9a-f.:]{{2,45}})(?:(?= hca )|{_LAST})",
    )
)
_MAX_TEXT = 400


def parse(record: Record) -> tuple[Error, str] | None:
    """The error, and its message without what launchers put before it."""
    text = record.text
    if "NCCL INFO" in text:
        return None
    exception = _EXCEPTION.search(text)
    starts = [exception.start(2)] if exception else []
    for kind, rule in _RULES:  # noqa: B007
        if match := rule.search(text):
            starts.append(match.start())
            break
    else:
        if not exception:
            return None
        kind = Kind.UNCAUGHT_EXCEPTION if exception[1] and not _INPUT_OUTPUT.search(text) else Kind.EXCEPTION
    host, rank, status, *ends = (m[m.lastindex or 0] if (m := field.search(text)) else None for field in _FIELDS)
    number = int(status) if status and kind is Kind.RDMA_ERROR else None
    start = message.start() if (message := _MESSAGE.search(text)) else min(starts)
    error = Error(
        _STATUSES.get(number or 0, kind), record.writer, record.glued, host, int(rank) if rank else None, number, *ends
    )
    return error, text[start : start + _MAX_TEXT].strip()
