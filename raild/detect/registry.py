"""Each kind is declared here. Alert rules, folding, a node's fitness and the gaps of `raild check` derive from that."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Flag, auto
from typing import TYPE_CHECKING

from raild.model.finding import Action, Finding, Remedy
from raild.model.kinds import Kind, Need

if TYPE_CHECKING:
    from raild.detect.relations import Case

# This reason suits every kind: the device is back, but not yet all its links.
RETURNING = "returning"
# A finding of a dead device has this reason while it speaks for a rack.
RACK_DARK = "rack_dark"


class Class(Flag):
    """A class is something that several kinds have in common."""

    NONE = 0
    # A whole device is dead.
    DEAD = auto()
    # Once it has paged, it folds into no later fault.
    OUTAGE = auto()
    # In order: a cable is on the wrong leaf, a part that its peers have was never seen, and the cabling audit finds it.
    MISPLACED = auto()
    GAP = auto()
    CABLING = auto()
    # Traffic is too heavy or too uneven.
    LOAD = auto()
    # It can make a queue pair run out of retries.
    LOSSY = auto()
    # It stays open after a repair, until the link has been seen well for a time.
    LINGERING = auto()
    # It tells what raild cannot see, and not that anything is broken.
    SIGHT = auto()
    # It tells what may break, and does no harm yet.
    FORECAST = auto()
    # Where it names a leaf, it means that leaf's uplinks.
    OF_UPLINKS = auto()
    # New jobs should keep off its nodes. The second holds even while it is only info, the third for the whole unit.
    UNFIT = auto()
    ALWAYS_UNFIT = auto()
    UNIT_UNFIT = auto()


class Fold:
    """A fold says how an effect and its cause must be related, and of which kinds or classes the other may be."""

    def __init__(self, related: Callable[["Case", "Case"], bool], *others: Kind | Class) -> None:
        self.related, self.others = related, others


@dataclass(frozen=True, kw_only=True)
class Spec:
    """The string that follows a declaration gives the rule's conditions, for docs/reference/rules.md.

    There, `{HOLD}` stands for the value of a constant, and `{HOLD:s}` for so many default intervals in seconds.
    """

    # This is the summary of its alert, if it has one.
    alert: str = ""
    # The first reason is that of a finding which gives none.
    remedies: Mapping[str, Action]
    classes: Class = Class.NONE
    # The kind cannot fire from a target that lacks one of its `needs`, and loses a sign without each of its `uses`.
    needs: Need = Need.NOTHING
    uses: Need = Need.NOTHING
    folds_into: Sequence[Fold] = ()
    explains: Sequence[Fold] = ()

    def declare(self, kind: Kind) -> Kind:
        SPECS[kind] = self
        return kind


SPECS: dict[str, Spec] = {}


def is_a(kind: str, *wanted: Kind | Class) -> bool:
    # A stored finding may be of a kind that is no longer declared.
    classes = SPECS[kind].classes if kind in SPECS else Class.NONE
    return any(bool(classes & other) if isinstance(other, Class) else kind == other for other in wanted)


def with_remedy(finding: Finding) -> Finding:
    remedies, where = SPECS[finding.kind].remedies, finding.where
    reason = finding.reason or next(iter(remedies))
    place = (where.node, where.hca) if where.node else (where.switch, where.port)
    target = ":".join(filter(None, place)) or where.job_id
    action = Action.WAIT if reason == RETURNING else remedies[reason]
    return replace(finding, reason=reason, remedy=Remedy(action, target))
