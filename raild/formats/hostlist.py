"""Slurm host lists, such as rack[1-2]-gpu[01-04,09]. Order and zero padding are kept."""

import itertools
import math
import re
from collections.abc import Iterable

from raild.model.errors import FormatError

MAX_NAMES = 200_000

_ITEM = re.compile(r"(?:[^\s,\[\]]|\[[^\[\]]*\])+")
_RANGE = re.compile(r"\s*([0-9]{1,18})\s*(?:-\s*([0-9]{1,18})\s*)?")


def expand(text: str) -> list[str]:
    if re.search(r"[\[\]]", _ITEM.sub("", text)):
        raise FormatError(f"unbalanced brackets in {text[:80]!r}; write ranges as gpu[01-04,09]")
    names: list[str] = []
    for item in _ITEM.findall(text):
        pieces = re.split(r"\[(.*?)\]", item, flags=re.DOTALL)
        choices = [_numbers(piece) if i % 2 else [piece] for i, piece in enumerate(pieces)]
        _limit(len(names) + math.prod(map(len, choices)), text)
        names.extend(map("".join, itertools.product(*choices)))
    return names


def indices(text: str) -> tuple[int, ...]:
    """The numbers of a list such as 0-3,6."""
    return tuple(map(int, _numbers(text)))


def compress(names: Iterable[str]) -> str:
    """The host list that expands to these names, in this order."""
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


def _numbers(text: str) -> list[str]:
    numbers: list[str] = []
    for piece in text.split(","):
        match = _RANGE.fullmatch(piece)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise FormatError(f"{piece[:40]!r} is not a number or a rising range such as 01-04")
        span = range(int(match[1]), int(match[2] or match[1]) + 1)
        _limit(len(numbers) + len(span), text)
        numbers.extend(str(number).zfill(len(match[1])) for number in span)
    return numbers


def _limit(count: int, text: str) -> None:
    if count > MAX_NAMES:
        raise FormatError(f"{text[:80]!r} stands for more than {MAX_NAMES:,} names; check the range")
