"""This package turns a snapshot into verdicts. It does no I/O."""

import importlib
import pkgutil
from collections.abc import Callable

from raild.detect import breakdown, racks, rules
from raild.detect.causes import fold
from raild.detect.rules import link_at_risk, virtual_rails
from raild.detect.snapshot import Snapshot
from raild.detect.verdict import Verdict
from raild.model.kinds import Kind

DETECTORS: tuple[breakdown.Detector, ...] = tuple(
    importlib.import_module(module.name).detect for module in pkgutil.iter_modules(rules.__path__, f"{rules.__name__}.")
)
# Causes and effects are listed in the order of their kinds, whatever the files are called.
_RANKS: dict[str, int] = {kind: rank for rank, kind in enumerate(Kind)}


def judge(snapshot: Snapshot, with_totals: Callable[[list[Verdict]], list[Verdict]] = list) -> list[Verdict]:
    verdicts = sorted(breakdown.run_each(snapshot, DETECTORS), key=lambda v: _RANKS.get(v.id.rpartition("-")[0], 0))
    verdicts = [link_at_risk.with_advice(snapshot, verdict) for verdict in with_totals(verdicts)]
    verdicts = fold(snapshot, [virtual_rails.with_detours(snapshot, verdict) for verdict in verdicts])
    return racks.mark(snapshot, verdicts)
