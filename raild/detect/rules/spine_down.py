"""spine_down: a spine or a core carries nothing, according to the switches at the far ends of its links.

Traffic goes around it, so it pages only where a leaf that is running has no uplink left.
"""

from collections.abc import Iterator
from dataclasses import replace

from raild.detect.evidence import recovery, scope, victims
from raild.detect.evidence.witnesses import Side, Witnesses, witnesses_of
from raild.detect.registry import RACK_DARK, Class, Fold, Spec
from raild.detect.relations import beside
from raild.detect.rules.reachability import unreachable_id
from raild.detect.snapshot import Snapshot
from raild.detect.verdict import Verdict, fault, healthy, unknown
from raild.formats.wording import count, hosts
from raild.model.fabric import Switch, Tier, ends_of
from raild.model.finding import Action, Finding, Severity, finding_id
from raild.model.kinds import Kind, Need

KIND = Spec(
    alert="A spine or core switch is down.",
    remedies={"dead": Action.CHECK_POWER, RACK_DARK: Action.CHECK_POWER},
    classes=Class.DEAD,
    needs=Need.PORT_STATE | Need.PORT_LLDP | Need.SWITCHES,
    explains=[Fold(beside, Class.LOAD)],
).declare(Kind.SPINE_DOWN)
"""
- For {HOLD:s}, none of the switch's links downward is seen up, and at least half are seen down.
- Two switches must say so. On Ethernet one is enough, if the spine does not answer either.
"""

HOLD = 1.0


def lost_side(witnesses: Witnesses, spine: Switch) -> Side | None:
    """Return its links downward, if they show it dead. A report from one leaf alone may be about that leaf's cables."""
    side = witnesses.side([(link.upper, link.lower) for link in spine.downlinks])
    if not side.lost or side.denied:
        return None
    # In band, its silence follows from that one leaf's loss of it.
    silent = witnesses.silent(spine.name) and not spine.guid
    return side if len({end.device for end in side.fallen}) + silent >= 2 else None


def detect(snapshot: Snapshot) -> Iterator[Verdict]:
    witnesses, fabric = witnesses_of(snapshot), snapshot.fabric
    suspects = {link.switch for link in fabric.links_with(snapshot.readings.down()) if link.is_uplink}
    suspects |= {finding.where.switch for finding in snapshot.open_of(KIND)}
    for spine in (switch for switch in fabric.switches.values() if switch.name in suspects):
        id, explains = finding_id(KIND, spine.name), tuple(map(unreachable_id, witnesses.targets[spine.name]))
        if side := lost_side(witnesses, spine):
            finding = witnesses.unless_shut(_finding(snapshot, witnesses, id, spine, side), spine.downlinks)
            yield fault(finding, witnesses.latest({end.device for end in side.down}), HOLD, explains)
        elif up := [link for link in spine.downlinks if witnesses.link_up(link)]:
            as_of, before = snapshot.readings.as_of(ends_of(up)), snapshot.open.get(id)
            waiting = _cut_off(snapshot, witnesses, spine) if victims.paged(before) else []
            if before and waiting and recovery.under_way(snapshot, up):
                summary = f"{spine.name} is back, but some switches below it still have no uplink"
                finding = recovery.returning(before, summary, f"left with no uplink: {hosts(waiting)}")
                yield fault(replace(finding, impact=scope.victims_of(snapshot, spine.downlinks, before)), as_of)
            else:
                yield healthy(id, as_of, recovery.HANDOVER_HOLD if waiting else 0)
        elif spine.downlinks:
            yield unknown(id, explains)


def _cut_off(snapshot: Snapshot, witnesses: Witnesses, spine: Switch) -> list[str]:
    below = (snapshot.fabric.switches[name] for name in sorted({link.lower.device for link in spine.downlinks}))
    return [s.name for s in below if recovery.without_uplink(snapshot, s) and any(map(witnesses.link_up, s.downlinks))]


def _finding(snapshot: Snapshot, witnesses: Witnesses, id: str, spine: Switch, side: Side) -> Finding:
    below = [snapshot.fabric.switches[name] for name in sorted({end.device for end in side.down})]
    cut_off, before = _cut_off(snapshot, witnesses, spine), snapshot.open.get(id)
    # Neither losing sight of those switches nor the death of their nodes gives them an uplink.
    if not cut_off and victims.paged(before):
        cut_off = [s.name for s in below if not any(map(witnesses.routed, s.uplinks))]
    seen_from = hosts(switch.name for switch in below)
    evidence = [f"{len(side.down)} of {count(len(spine.downlinks), 'link')} down, as seen from {seen_from}"]
    evidence += [f"{spine.name} itself does not answer"] if witnesses.silent(spine.name) else []
    evidence += [f"left with no uplink: {hosts(cut_off)}"] if cut_off else []
    rest = "no uplink" if cut_off else "fewer uplinks"
    action = f"Check the power and console of {spine.name}. Until it is back, jobs that span units "
    return Finding(
        id,
        KIND,
        Severity.CRITICAL if cut_off else Severity.WARNING,
        f"{spine.name} is down: {'leaves' if spine.tier is Tier.SPINE else 'spines'} below it have {rest}",
        scope.where_device(snapshot.fabric, spine.name),
        tuple(evidence),
        action + ("hang or fail." if cut_off else "may be slower."),
        scope.victims_of(snapshot, spine.downlinks, before) if cut_off else scope.impact(snapshot, spine.downlinks),
    )
