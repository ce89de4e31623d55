"""json.dumps holds the interpreter until it has done, so a large document is written a few items at a time."""

import json
from collections.abc import Iterator, Mapping

_ITEMS = 32


def encode(document: Mapping[str, object]) -> bytes:
    return "".join(_pieces(document)).encode()


def _pieces(document: Mapping[str, object]) -> Iterator[str]:
    yield "{"
    for number, (key, value) in enumerate(document.items()):
        yield f"{', ' if number else ''}{json.dumps(key)}: "
        if isinstance(value, list) and len(value) > _ITEMS:
            for start in range(0, len(value), _ITEMS):
                yield f"{', ' if start else '['}{json.dumps(value[start : start + _ITEMS])[1:-1]}"
            yield "]"
        else:
            yield json.dumps(value)
    yield "}"
