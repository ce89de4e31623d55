"""What an operator can ask of the engine: to open and end maintenance windows, and to forget hardware."""

from typing import NamedTuple

from raild.detect import scope
from raild.detect.snapshot import Snapshot
from raild.engine import excuses
from raild.engine.engine import Engine
from raild.formats.wording import hosts
from raild.model.errors import RaildError
from raild.model.fabric import Basis
from raild.model.finding import Finding
from raild.model.maintenance import Window
from raild.topology import forgetting
from raild.topology.lookup import find_hardware, links_at


class Forgotten(NamedTuple):
    # In words.
    links: list[str]
    # Those that are still in the configuration.
    polled: list[str]
    finding: Finding | None = None


def _settled(engine: Engine, now: float, unix_time: float) -> Snapshot:
    if not engine.all_tried:
        raise RaildError("the daemon has not yet tried every target; ask again shortly")
    return engine.snapshot(now, unix_time)


def open_window(engine: Engine, now: float, wanted: Window) -> tuple[Snapshot, Window]:
    snapshot = _settled(engine, now, wanted.start)
    window = engine.excuses.windows[wanted.id] = excuses.plan(snapshot, wanted)
    return snapshot, window


def end_windows(engine: Engine, now: float, unix_time: float, name: str) -> list[Window]:
    snapshot = _settled(engine, now, unix_time)
    ended = [engine.excuses.end(snapshot, window, unix_time) for window in engine.excuses.named(name)]
    for window in ended:
        engine.chronicle.close(window)
    return ended


def forget(engine: Engine, now: float, unix_time: float, target: str) -> Forgotten:
    snapshot = _settled(engine, now, unix_time)
    if finding := snapshot.open.get(target):
        if not finding.held:
            raise RaildError(f"raild still sees this fault; to keep it from paging, `raild maintenance add {target}`")
        engine.dismiss(target)
        return Forgotten([], [], finding)
    fabric, hardware = snapshot.fabric, find_hardware(snapshot.fabric, target)
    links = links_at(fabric, hardware)
    if up := [link for link in links if snapshot.readings.link_up(link)]:
        raise RaildError(f"{scope.describe(fabric, up[0])} is up; raild forgets only what is gone")
    if links and all(snapshot.readings.link_up(link) is None for link in links):
        raise RaildError(f"raild cannot see the links of {target}, so it cannot tell that they are gone")
    if declared := [link.lower.device for link in links if link.basis is Basis.DECLARED]:
        raise RaildError(f"the cabling table has these links, of {hosts(declared)}; take their rows out, and reload")
    ends = {end for link in links for end in link.ends}
    engine.forget(lambda memory: forgetting.forget(memory, fabric, hardware, ends))
    before = {(flaw.finding.id, flaw.finding.summary) for flaw in snapshot.audit.flaws}
    after = engine.snapshot(now, unix_time)
    gaps = (flaw.finding for flaw in after.audit.flaws if flaw.finding.kind.endswith("_missing"))
    engine.excuses.accepted |= {gap.id: gap.summary for gap in gaps if (gap.id, gap.summary) not in before}
    described = [scope.describe(fabric, link) for link in links]
    return Forgotten(described, [name for name in hardware.devices if any(t.name == name for t in after.targets)])
