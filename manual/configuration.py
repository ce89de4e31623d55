"""Every key of raild.yml and of the web configuration, from the settings' own classes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import SecretStr
from pydantic.fields import FieldInfo

from manual.markdown import code, page, table
from manual.source import descriptions
from raild.config.settings import Settings
from raild.config.web_config import HEADERS, WebSettings
from raild.formats.infiniband.ufm_telemetry import COLUMNS
from raild.formats.yaml_document import Names, Section
from raild.sources.infiniband.settings import UfmColumns
from raild.sources.registry import SOURCES
from raild.sources.settings import Duration

INTRODUCTION = """
These are all the keys of `raild.yml` and of its [web configuration](#web-configuration).
[Configuration](../configuration.md) explains how to write the file, and the forms of names, durations and secrets.
"""
UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def parts(kind: Any) -> Iterator[Any]:
    """Yield a type and everything inside it, with its validators and bounds."""
    yield kind
    for inner in kind.metadata if isinstance(kind, FieldInfo) else get_args(kind):
        yield from parts(inner)


def section_in(kind: Any) -> type[Section] | None:
    return next((part for part in parts(kind) if isinstance(part, type) and issubclass(part, Section)), None)


def sections(
    model: type[Section],
) -> dict[type[Section], str]:
    """Name each section by its path, or by its key alone if it stands in several places, as `ssh` does."""
    found = {model: ""}
    queue = [model]
    for outer in queue:
        for key, field in outer.model_fields.items():
            if (inner := section_in(field.annotation)) and inner not in found:
                found[inner] = f"{found[outer]}.{key}".lstrip(".")
                queue.append(inner)
            elif inner:
                found[inner] = key
    return dict(sorted(found.items(), key=lambda item: item[1]))


def has(kind: Any, alias: Any) -> bool:
    """pydantic takes an alias apart, so it is known by its last validator."""
    assert get_origin(alias) is Annotated
    return any(part is get_args(alias)[-1] for part in parts(kind))


def form(kind: Any, paths: dict[type[Section], str]) -> str:
    inside = list(parts(kind))
    if inner := section_in(kind):
        return f"[section](#{paths[inner].replace('.', '')})"
    if dict in map(get_origin, inside):
        return "mapping"
    if choices := [choice for part in inside if get_origin(part) is Literal for choice in get_args(part)]:
        return code(choices)
    if bounds := [getattr(part, end) for end in ("ge", "le") for part in inside if hasattr(part, end)]:
        return f"{bounds[0]} to {bounds[1]}" if len(bounds) == 2 else f"{bounds[0]} or more"
    tests = {
        "duration": has(kind, Duration),
        "names": has(kind, Names),
        "list": tuple in map(get_origin, inside),
        "secret": SecretStr in inside,
        "path": Path in inside,
        "`true`, `false`": bool in inside,
    }
    return next((name for name, passed in tests.items() if passed), "text")


def default(field: FieldInfo) -> str:
    value = field.default
    if field.is_required():
        return "required"
    if isinstance(value, Section | SecretStr) or value in (None, "", (), {}):
        return ""
    if isinstance(value, tuple):
        return code(value)
    if isinstance(value, float):
        return next(f"`{value / size:g}{unit}`" for unit, size in UNITS.items() if value % size == 0)
    if hasattr(value, "human_readable"):
        return f"`{value / 10**6:g}MB`"
    return f"`{str(value).lower() if isinstance(value, bool) else value}`"


def meaning(model: type[Section], key: str) -> str:
    """A key with no sentence beside it must be a source's, or the page cannot be made."""
    for owner in model.__mro__:
        if key in vars(owner).get("__annotations__", {}) and owner.__module__.startswith("raild."):
            if owner.__name__[0].islower():
                break
            return descriptions(owner)[key]
    return SOURCES[key].summary


def keys(model: type[Section], paths: dict[type[Section], str]) -> str:
    if model is UfmColumns:
        names = table(["Key", "Names tried by default, in order"], ((f"`{k}`", code(v)) for k, v in COLUMNS.items()))
        return f"A name may be in any case, and may end in a unit such as `_u_Ticks`.\n\n{names}"
    known = model.known_keys()
    rows = [
        (
            code(name for name in (key, f"{key}_file", f"{key}_env") if name in known),
            form(field.rebuild_annotation(), paths),
            default(field),
            meaning(model, key) + (f" These can be set: {code(HEADERS)}." if key == "headers" else ""),
        )
        for key, field in model.model_fields.items()
        if key in known
    ]
    return table(["Key", "Value", "Default", "Meaning"], rows)


def tables(root: type[Section], title: str) -> Iterator[str]:
    paths = sections(root)
    for model, path in paths.items():
        yield f"### `{path}`" if path else f"## {title}"
        yield keys(model, paths)


def text() -> str:
    return page(
        "Configuration keys", INTRODUCTION, *tables(Settings, "raild.yml"), *tables(WebSettings, "Web configuration")
    )
