"""A device can be on the map with no target, as after a start while its inventory is down.

No rule then answers for its silence, and a finding that gets no answer is taken to be gone.
"""

from collections.abc import Iterable

from raild.detect.registry import Class, is_a
from raild.detect.snapshot import Snapshot
from raild.detect.verdict import Verdict, unknown
from raild.model.inventory import Declarations


def held(snapshot: Snapshot, declared: Declarations, verdicts: Iterable[Verdict]) -> list[Verdict]:
    """Hold the findings of lost sight that are about such a device, or about many devices."""
    unanswered = {id for id, found in snapshot.open.items() if is_a(found.kind, Class.SIGHT)}
    if not unanswered or not (unanswered := unanswered - {verdict.id for verdict in verdicts}):
        return []
    own = {name for name in (*declared.switches, *declared.nodes) if name in snapshot.share}
    unpolled = own - {target.name for target in snapshot.targets}
    about = {id: snapshot.open[id].where.node or snapshot.open[id].where.switch for id in sorted(unanswered)}
    return [unknown(id) for id, device in about.items() if (device in unpolled if device else unpolled)]
