"""Reads the sentences that stand beside rules and limits, and fills in the constants that they name in braces."""

import ast
import importlib
import inspect
import pkgutil
import re
from collections.abc import Iterator
from itertools import pairwise
from types import ModuleType

import raild.detect.evidence
import raild.engine.nvlinks
from raild.config.settings import Settings
from raild.formats import wording

INTERVAL = Settings.model_fields["interval"].default
_FORMS = {"s": lambda intervals: f"{intervals * INTERVAL:g} s", "t": wording.duration, "ber": wording.ber}


def modules(package: ModuleType) -> list[ModuleType]:
    found = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
    return [importlib.import_module(module.name) for module in found]


def sentences(*sources: ModuleType) -> Iterator[tuple[str, str]]:
    """Yield each statement of these modules that a string follows, with that string filled in."""
    for module in sources:
        for statement, after in pairwise(ast.parse(inspect.getsource(module)).body):
            match after:
                case ast.Expr(value=ast.Constant(value=str(text))):
                    yield ast.unparse(statement), _filled(text.strip(), module)


def _filled(text: str, module: ModuleType) -> str:
    """A text may name what its module can, the modules beside it, those of the evidence, and `raild` itself."""
    near = (*modules(raild.detect.evidence), *modules(importlib.import_module(module.__package__)))
    names = {"raild": raild} | {other.__name__.rpartition(".")[2]: other for other in near} | vars(module)

    def value(match: re.Match[str]) -> str:
        expression, _, form = match[1].partition(":")
        number = eval(expression, names)
        return _FORMS[form](number) if form in _FORMS else format(number, form or ",g")

    unwrapped = re.sub(r"(?<!\n)\n(?!\n|- ) *", " ", text)
    return re.sub(r"\{([^{}]+)\}", value, unwrapped)
