"""Sorts a log's errors into those that came first and those that follow from another."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from raild.formats.nccl_errors import Kind
from raild.formats.nccl_log import Log, Sighting
from raild.triage.log_ends import End, Ends

# What ends a process with no help from the network.
FATAL = {Kind.OUT_OF_MEMORY, Kind.GPU_ERROR, Kind.CRASH, Kind.UNCAUGHT_EXCEPTION, Kind.MEMORY_PROTECTION}
# The process may have lived on, or may have been stopped because of the network.
MAYBE_FATAL = {Kind.EXCEPTION, Kind.LAUNCH_FAILURE, Kind.KILLED}
CONSEQUENCES = {Kind.FLUSH, Kind.WATCHDOG_TIMEOUT, Kind.REMOTE_EXIT, Kind.COMMUNICATOR_FAILED, Kind.STOPPED, Kind.ABORT}
UNEXPLAINED = {Kind.RDMA_ERROR, Kind.CONNECT_FAILED}
# After one of these the job is coming down, and a death is part of that.
_TROUBLE = CONSEQUENCES - {Kind.COMMUNICATOR_FAILED} | UNEXPLAINED | {Kind.RETRY_EXHAUSTED, Kind.NIC_FATAL}


class Event(NamedTuple):
    """An error, placed. `far` is empty unless it names a peer."""

    sighting: Sighting
    near: End
    far: End

    @property
    def kind(self) -> Kind:
        return self.sighting.error.kind


@dataclass(frozen=True)
class Errors:
    first: list[Event]
    consequences: list[Event]
    # Of the first errors: unanswered packets, NICs that failed, and processes that did or may have.
    lost: list[Event]
    faults: list[Event]
    deaths: list[Event]


def events_of(log: Log, ends: Ends) -> list[Event]:
    # PyTorch quotes NCCL's last error, without the prefix that says whose it is.
    signed = {(e.kind, e.peer, e.local_gid) for _, e in log.sightings if e.writer}
    events = []
    for sighting in log.sightings.values():
        error = sighting.error
        if error.writer or error.status is None or (error.kind, error.peer, error.local_gid) not in signed:
            near = ends.near(error, on_path=error.status is not None)
            events.append(Event(sighting, near, ends.far(error, near)))
    return events


def sort(events: list[Event], ends: Ends) -> Errors:
    """Lines are in order only within a file, so a death is early unless its own file shows trouble before it."""
    troubled: set[str] = set()
    deaths, following = [], set()
    for index, event in enumerate(events):
        kind, seen = event.kind, event.sighting
        if kind in FATAL or kind in MAYBE_FATAL:
            file, line = process.initialised if (process := ends.process(seen.error)) else ("", 0)
            # Slurm reports a kill for memory only when the step ends.
            if seen.file in troubled and kind is not Kind.OUT_OF_MEMORY:
                following.add(index)
            elif file != seen.file or line < seen.last_line:
                deaths.append(event)
        elif kind in CONSEQUENCES:
            following.add(index)
        if kind in _TROUBLE:
            troubled.add(seen.file)
    # A dead process answers nothing; those that wait for it then die in their turn.
    waiting = defaultdict(list)
    for index, event in enumerate(events):
        if event.kind is Kind.RETRY_EXHAUSTED and event.far.node:
            waiting[event.far.node].append(index)
    # A node that lost a path itself may have died of that.
    reporters = {event.near.node for event in events if event.kind is Kind.RETRY_EXHAUSTED}
    dead = [e.near.node for e in deaths if e.kind in FATAL and e.near.node not in reporters and not ends.restarted]
    while dead:
        for index in waiting.pop(dead.pop() or "", ()):
            following.add(index)
            dead.append(events[index].near.node)
    first = [e for index, e in enumerate(events) if index not in following and e.kind is not Kind.PORT_UP]
    lost = [event for event in first if event.kind is Kind.RETRY_EXHAUSTED]
    faults = _faults(events, lost, ends)
    # What the verdict rests on goes before warnings that may be harmless.
    weighty = {id(event) for event in (*lost, *faults, *deaths)}
    first.sort(key=lambda event: id(event) not in weighty)
    return Errors(first, [events[index] for index in sorted(following)], lost, faults, deaths)


def _faults(events: list[Event], lost: list[Event], ends: Ends) -> list[Event]:
    """NCCL reports on every NIC that it opened, used or not, and outlives a port that comes back in time."""
    failing = {(end.node, end.hca) for event in lost for end in (event.near, event.far)}
    back = {(e.sighting.file, e.near): e.sighting.last_line for e in events if e.kind is Kind.PORT_UP}

    def matters(event: Event) -> bool:
        if {(event.near.node, event.near.hca), (event.near.node, None)} & failing:
            return True
        recovered = back.get((event.sighting.file, event.near), 0) > event.sighting.last_line
        return not recovered and not ends.idle(event.near)

    return [event for event in events if event.kind in (Kind.PORT_DOWN, Kind.NIC_FATAL) and matters(event)]
