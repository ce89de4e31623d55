"""This module writes Prometheus's text format. prometheus_client takes fifty times as long over a whole fabric."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator

from raild.serve.blocks import Block, pack
from raild.serve.families import Family

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

Label = str | int | None
Sample = tuple[Family, tuple[Label, ...], float]

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
# A piece holds at most this many series.
_PIECE = 2000


def escape(value: Label) -> str:
    return str(value).translate(_ESCAPES)


@functools.cache
def _template(names: tuple[str, ...]) -> str:
    return ",".join(f'{name}="%s"' for name in names)


def pairs_text(names: tuple[str, ...], values: tuple[Label, ...]) -> str:
    """A label whose value is None is left out."""
    if None in values:
        known = [value is not None for _, value in zip(names, values, strict=True)]
        names, values = tuple(itertools.compress(names, known)), tuple(itertools.compress(values, known))
    text = _template(names) % values
    # Hardly any value needs escapes, and one look at the whole costs far less than one at each.
    if text.count('"') == 2 * len(names) and "\\" not in text and "\n" not in text:
        return text
    return _template(names) % tuple(map(escape, values))


def label_text(names: tuple[str, ...], values: tuple[Label, ...]) -> str:
    return f"{{{pairs}}}" if (pairs := pairs_text(names, values)) else ""


def header(family: Family) -> str:
    return f"# HELP {family.name} {family.help}\n# TYPE {family.name} {family.type}\n"


@functools.cache
def header_block(family: Family) -> Block:
    return pack(header(family).encode())


def lines(samples: Iterable[Sample]) -> dict[Family, list[str]]:
    found: defaultdict[Family, list[str]] = defaultdict(list)
    last_names = last_labels = None
    for family, labels, value in samples:
        # Neighbouring samples are often of one thing.
        if labels is not last_labels or family.labels != last_names:
            last_names, last_labels, text = family.labels, labels, label_text(family.labels, labels)
        found[family].append(f"{family.name}{text} {+value!r}\n")
    return found


def render(samples: Iterable[Sample]) -> Iterator[bytes]:
    """Yield the text in pieces, each of one family."""
    for family, own in lines(samples).items():
        own.insert(0, header(family))
        yield from ("".join(own[start : start + _PIECE]).encode() for start in range(0, len(own), _PIECE))


def packed(samples: Iterable[Sample]) -> list[Block]:
    return list(map(pack, render(samples)))
