"""Queue pairs in the output of `rdma -j res show qp`."""

from collections import Counter

from pydantic_core import from_json

from raild.model.errors import FormatError

# Every port has these for management datagrams, whether or not a job is running.
_MANAGEMENT_TYPES = ("GSI", "SMI")
_STATES = ("reset", "init", "rtr", "rts", "sqd", "sqe", "err")


def count_queue_pairs(text: str) -> Counter[tuple[str, str]]:
    """Count those of programs, by link, as in mlx5_0/1, and lower-case state."""
    try:
        # Some iproute2 releases print one list for each device inside the outer list, and [{}] for none.
        entries = [qp for item in from_json(text) for qp in (item if isinstance(item, list) else [item]) if qp]
        # The kernel's own, for IPoIB, NVMe-oF, Lustre and the driver, have a module's name and no pid. A process out
        # of sight has neither.
        alike = Counter(
            (qp["ifname"], qp.get("port", 1), qp["state"])
            for qp in entries
            if qp["type"] not in _MANAGEMENT_TYPES and (qp.get("pid") or "comm" not in qp)
        )
        counts: Counter[tuple[str, str]] = Counter()
        for (name, port, state), count in alike.items():
            counts[f"{name}/{port}", state.lower() if state.lower() in _STATES else "unknown"] += count
        return counts
    except (ValueError, KeyError, TypeError, AttributeError):
        raise FormatError("rdma did not print a JSON list of queue pairs; update iproute2") from None
