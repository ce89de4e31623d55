"""What most of a set of things agree on. With no plan, this is how raild knows what was intended."""

from collections import Counter
from collections.abc import Iterable
from typing import TypeVar

_T = TypeVar("_T")


def majority(votes: Counter[_T]) -> _T | None:
    """The choice of more than half; a tie is not guessed at."""
    winner = max(votes, key=votes.__getitem__, default=None)
    return winner if winner is not None and 2 * votes[winner] > votes.total() else None


def usual(amounts: Iterable[int]) -> int:
    """The most common; of several, the largest, since faults take away. 0 if there are none."""
    counts = Counter(amounts)
    return max(counts, key=lambda amount: (counts[amount], amount), default=0)
