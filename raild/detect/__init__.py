"""From a snapshot to verdicts, one file a failure mode. Pure."""

from collections.abc import Callable, Iterable

from raild.detect import ecmp, leaf_down, miscabling, qp_skew, sight
from raild.detect.snapshot import Snapshot
from raild.detect.verdict import Verdict, fold

DETECTORS: tuple[Callable[[Snapshot], Iterable[Verdict]], ...] = (
    leaf_down.detect,
    sight.detect,
    ecmp.detect,
    qp_skew.detect,
    miscabling.detect,
)


def judge(snapshot: Snapshot) -> list[Verdict]:
    return fold([verdict for detect in DETECTORS for verdict in detect(snapshot)], snapshot.open)
