"""Switches of one model have equal ports and modules. These keep one copy for all, which nobody may change."""

from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import Any, TypeVar, cast

_K = TypeVar("_K")
_V = TypeVar("_V")
_H = TypeVar("_H", bound=Hashable)


@lru_cache(maxsize=1 << 13)
def _first(value: Hashable, *, as_dict: bool) -> object:
    return dict(cast(Any, value)) if as_dict else value


def shared(value: _H) -> _H:
    return cast(_H, _first(value, as_dict=False))


def shared_dict(items: tuple[tuple[_K, _V], ...]) -> Mapping[_K, _V]:
    return cast(Mapping[_K, _V], _first(items, as_dict=True))
