"""A fabric says the same few names a million times. Kept once, they take less room and compare faster."""

import sys
from dataclasses import fields, is_dataclass, replace
from functools import lru_cache
from typing import Any, TypeVar

_T = TypeVar("_T")


@lru_cache(maxsize=1 << 10)
def _first(texts: tuple[str, ...]) -> tuple[str, ...]:
    return texts


def interned(value: _T) -> _T:
    """Return an equal value, through tuples and frozen dataclasses, whose texts are shared with all others."""
    own: Any = value
    if type(own) is str:
        own = sys.intern(own)
    elif type(own) is tuple:
        own = tuple(map(interned, own))
        own = _first(own) if all(type(item) is str for item in own) else own
    elif is_dataclass(own):
        own = replace(own, **{field.name: interned(getattr(own, field.name)) for field in fields(own)})  # type: ignore[type-var]
    return own  # type: ignore[no-any-return]
