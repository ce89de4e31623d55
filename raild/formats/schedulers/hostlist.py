"""Slurm host lists, such as rack[1-2]-gpu[01-04,09]. Order and zero padding are kept."""

import contextlib
import itertools
import math
import re
from collections.abc import Iterable, Iterator
from contextvars import ContextVar

from raild.model.errors import FormatError
from raild.model.names import HostNames, short_name

MAX_NAMES = 200_000
"""The names in one host list."""
MAX_NAMES_IN_ALL = 1_000_000
"""The names and GPUs in all the lists of one file or one reply of Slurm."""
MAX_NAME_CHARACTERS = 255
"""The characters of a name in a host list."""

_left: ContextVar[int | None] = ContextVar("names left", default=None)

_ITEM = re.compile(r"(?:[^\s,\[\]]|\[[^\[\]]*\])++")
# Anything else is syntax in a host list, a host file, an #SBATCH line or a shell, and Slurm has no quoting.
_PLAIN = re.compile(r"\w[\w.-]{0,254}", re.ASCII)
_RANGE = re.compile(r"\s*([0-9]{1,18})\s*(?:-\s*([0-9]{1,18})\s*)?")


@contextlib.contextmanager
def limited() -> Iterator[None]:
    """Limit all the lists of one file or reply, whose lists could each stay just below their own limit."""
    token = _left.set(MAX_NAMES_IN_ALL)
    try:
        yield
    finally:
        _left.reset(token)


def expand(text: str) -> list[str]:
    if re.search(r"[\[\]]", _ITEM.sub("", text)):
        raise FormatError(f"unbalanced brackets in {text[:80]!r}; write ranges as gpu[01-04,09]")
    names: list[str] = []
    for item in _ITEM.findall(text):
        pieces = re.split(r"\[(.*?)\]", item, flags=re.DOTALL)
        ranges = [_spans(piece) for piece in pieces[1::2]]
        digits = sum(max(max(width, len(str(span[-1]))) for span, width in spans) for spans in ranges)
        if digits + sum(map(len, pieces[::2])) > MAX_NAME_CHARACTERS:
            raise FormatError(f"{item[:80]!r} is longer than {MAX_NAME_CHARACTERS} characters, which no host's name is")
        _spend(math.prod(sum(len(span) for span, _ in spans) for spans in ranges), len(names), text)
        choices = [[piece] for piece in pieces]
        choices[1::2] = ([str(number).zfill(width) for span, width in spans for number in span] for spans in ranges)
        names.extend(map("".join, itertools.product(*choices)))
    return names


def indices(text: str) -> tuple[int, ...]:
    """Return the numbers of a list such as 0-3,6."""
    spans = [span for span, _ in _spans(text)]
    _spend(sum(map(len, spans)), 0, text)
    return tuple(itertools.chain(*spans))


def can_hold(name: str) -> bool:
    """A name on the fabric is whatever its host claims."""
    return bool(_PLAIN.fullmatch(name))


def slurm_name(name: str) -> str:
    """Slurm's node names are short host names."""
    if not can_hold(name):
        raise FormatError(f"{name!r} cannot be a Slurm node's name; correct it at its source")
    return short_name(name)


def as_scheduled(names: Iterable[str], listed: Iterable[str], *, shorten: bool = True) -> list[str]:
    """Spell nodes as a scheduler does that has `listed` some. The others are shortened, unless it uses full names."""
    own = set(listed)
    if own.issuperset(names := list(names)):
        return names
    known, shorten = HostNames((name, name) for name in own), shorten and all(name == short_name(name) for name in own)
    return [known.find(name) or (short_name(name) if shorten else name) for name in names]


def compress(names: Iterable[str]) -> str:
    """Return the host list that expands to these names, in this order."""
    parts = [m.groups() if (m := re.fullmatch(r"(.*?)([0-9]{1,18})", n)) else (n, "") for n in names]
    items = []
    for (prefix, numbered), group in itertools.groupby(parts, lambda part: (part[0], bool(part[1]))):
        numbers = [number for _, number in group]
        if numbered and len(numbers) > 1:
            items.append(f"{prefix}[{_ranges(numbers)}]")
        else:
            items.extend(prefix + number for number in numbers)
    return ",".join(items)


def _ranges(numbers: list[str]) -> str:
    runs: list[list[str]] = []
    for number in numbers:
        if runs and number == str(int(runs[-1][1]) + 1).zfill(len(runs[-1][0])):
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(first if first == last else f"{first}-{last}" for first, last in runs)


def _spans(text: str) -> list[tuple[range, int]]:
    """Return each range with the width to which it is padded."""
    spans = []
    for piece in text.split(","):
        match = _RANGE.fullmatch(piece)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise FormatError(f"{piece[:40]!r} is not a number or a rising range such as 01-04")
        spans.append((range(int(match[1]), int(match[2] or match[1]) + 1), len(match[1])))
    return spans


def _spend(count: int, before: int, text: str) -> None:
    if before + count > MAX_NAMES:
        raise FormatError(f"{text[:80]!r} stands for more than {MAX_NAMES:,} names; check the range")
    if (left := _left.get()) is not None:
        if count > left:
            raise FormatError(f"the lists stand for more than {MAX_NAMES_IN_ALL:,} names and GPUs; check the ranges")
        _left.set(left - count)
