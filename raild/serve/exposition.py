"""Prometheus's text format. prometheus_client takes fifty times as long over a fabric's worth of series."""

import functools
from collections.abc import Iterable

from raild.serve.families import Family

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

Label = str | int | None
Sample = tuple[Family, tuple[Label, ...], float]

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


@functools.lru_cache(maxsize=1 << 17)
def _label_text(names: tuple[str, ...], values: tuple[Label, ...]) -> str:
    pairs = [f'{n}="{str(v).translate(_ESCAPES)}"' for n, v in zip(names, values, strict=True) if v is not None]
    return "{" + ",".join(pairs) + "}" if pairs else ""


def render(samples: Iterable[Sample]) -> bytes:
    """A label whose value is None is left out."""
    lines: dict[Family, list[str]] = {}
    for family, labels, value in samples:
        if family not in lines:
            lines[family] = [f"# HELP {family.name} {family.help}\n# TYPE {family.name} {family.type}\n"]
        lines[family].append(f"{family.name}{_label_text(family.labels, labels)} {+value!r}\n")
    return "".join(line for family in lines.values() for line in family).encode()
