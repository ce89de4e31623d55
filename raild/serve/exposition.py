"""This module writes Prometheus's text format. prometheus_client takes fifty times as long over a whole fabric."""

import functools
from collections.abc import Iterable, Iterator

from raild.serve.families import Family

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

Label = str | int | None
Sample = tuple[Family, tuple[Label, ...], float]

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


# A piece holds about this many series.
_PIECE = 2000


def escape(value: Label) -> str:
    return str(value).translate(_ESCAPES)


@functools.lru_cache(maxsize=1 << 15)
def _pair(name: str, value: Label) -> str:
    return "" if value is None else f'{name}="{escape(value)}",'


def label_text(names: tuple[str, ...], values: tuple[Label, ...]) -> str:
    """A label whose value is None is left out."""
    assert len(names) == len(values)
    # Jobs that have ended would fill the cache.
    pairs = "".join(map(_pair.__wrapped__ if "job_id" in names or "jobs" in names else _pair, names, values))
    return f"{{{pairs[:-1]}}}" if pairs else ""


def header(family: Family) -> str:
    return f"# HELP {family.name} {family.help}\n# TYPE {family.name} {family.type}\n"


def render(samples: Iterable[Sample]) -> Iterator[bytes]:
    """Yield the text in pieces that each take a moment. Some of them are empty."""
    lines: dict[Family, list[str]] = {}
    for number, (family, labels, value) in enumerate(samples):
        (lines.get(family) or lines.setdefault(family, [header(family)])).append(
            f"{family.name}{label_text(family.labels, labels)} {+value!r}\n"
        )
        if number % _PIECE == 0:
            yield b""
    for own in lines.values():
        yield from ("".join(own[start : start + _PIECE]).encode() for start in range(0, len(own), _PIECE))
