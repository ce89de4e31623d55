"""This module draws the page's map: a shape, which seldom changes, and a tile's state for each place in it."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from raild.api import documents, link_findings
from raild.api.link_loads import Floats, LinkLoads
from raild.api.state import AppState
from raild.detect.evidence import scope
from raild.detect.registry import Class, is_a
from raild.detect.snapshot import of_latest
from raild.engine.report import Report
from raild.engine.troubles import harmful
from raild.formats import finding_document
from raild.formats.fabric_document import Document, outline
from raild.model.fabric import Fabric, Link, Node, Switch, Tier, wires_of
from raild.model.finding import Finding, Severity
from raild.model.grouping import grouped
from raild.model.kinds import Kind
from raild.model.names import natural

# These are about a device, and say nothing of any one of its links.
_OF_DEVICES = (Class.DEAD, Kind.TARGET_UNREACHABLE, Kind.NIC_MISSING)
_OF_OUTAGES = (Class.DEAD, Class.OUTAGE)
# The worst comes first.
_MARKS = ("critical", "warning", "planned", "muted")


# A tile's health is ok, down, partial, unknown, absent, or one of the marks. Then come the traffic and the congestion
# of its busiest link, as percentages or None where they cannot be read, and how many links are up of how many.
_Tile = tuple[str, int | None, int | None, int, int]
# A missing leaf leaves a gap in this unit and rail.
_Gap = tuple[str | None, int | None]


def status(state: AppState) -> Document:
    report = state.report
    statuses = report.snapshot.targets
    return {
        "cluster": state.cluster,
        "notice": state.notice,
        "fabric": outline(report.snapshot.fabric),
        "targets": {"up": sum(status.up for status in statuses.values()), "of": len(statuses)},
        "watching": any(status.up and target.kind != "jobs" for target, status in statuses.items()),
        "notes": (documents.blind_spots(report) if report.ready else []) + documents.troubles(state),
        "suspected": [found.summary for found in report.suspected if harmful(found)][:5],
        "maintenance": [{"target": w.target, "reason": w.reason, "until": w.end} for w in report.windows],
        "findings": list(map(finding_document.dump, report.findings)),
        **documents.freshness(state),
    }


class _Sheet:
    """This has the shape of one fabric, and the links of each tile in the order in which the page lays them out."""

    def __init__(self, fabric: Fabric, gaps: frozenset[_Gap]) -> None:
        self._fabric = fabric
        self.links: list[Sequence[Link]] = []
        # These number the tiles of devices, those of leaves' uplinks, and those that lack the links of a rail.
        self.devices: list[tuple[int, str]] = []
        self.uplinks: list[tuple[int, str]] = []
        self.empty: list[tuple[int, _Gap]] = []
        nodes = grouped((node.unit, node) for node in fabric.gpu_nodes)
        leaves = grouped((leaf.unit, leaf) for leaf in sorted(fabric.leaves, key=lambda leaf: natural(leaf.name)))
        upper = sorted(
            (s for s in fabric.switches.values() if s.tier in (Tier.SPINE, Tier.CORE)),
            key=lambda s: (s.tier, natural(s.name)),
        )
        for switch in upper:
            self._add_device(switch.name)
        names = sorted(nodes.keys() | leaves.keys(), key=lambda name: (name is None, natural(name or "")))
        units = [self._add_unit(unit, nodes[unit], leaves[unit], gaps) for unit in names]
        self.shape = {"upper": [{"name": switch.name, "tier": switch.tier} for switch in upper], "units": units}
        self.rows: dict[Link, int] = {}
        members = [self.rows.setdefault(link, len(self.rows)) for link in itertools.chain.from_iterable(self.links)]
        self._members = np.array(members, dtype=np.intp)
        self._tiles = np.repeat(np.arange(len(self.links)), list(map(len, self.links)))
        self.loads = LinkLoads(fabric, list(self.rows))

    def _add_device(self, name: str) -> None:
        self.devices.append((len(self.links), name))
        self.links.append(self._fabric.links_of(name))

    def _add_unit(self, unit: str | None, nodes: list[Node], leaves: list[Switch], gaps: Iterable[_Gap]) -> Document:
        present = {nic.rail for node in nodes for nic in node.nics} | {rail for own, rail in gaps if own == unit}
        rails = sorted(rail for rail in present if rail is not None)
        grid = [[[nic for nic in node.nics if nic.rail == rail] for node in nodes] for rail in rails]
        for node in nodes:
            self._add_device(node.name)
        for rail, row in zip(rails, grid, strict=True):
            for links in (tuple(wires_of(nics)) for nics in row):
                self.empty += [] if links else [(len(self.links), (unit, rail))]
                self.links.append(links)
        for leaf in leaves:
            self._add_device(leaf.name)
            self.uplinks.append((len(self.links), leaf.name))
            self.links.append(leaf.uplinks)
        return {
            "name": unit,
            "nodes": [node.name for node in nodes],
            "rails": rails,
            "hcas": [[nics[0].hca if nics else None for nics in row] for row in grid],
            "leaves": [{"name": leaf.name, "rail": leaf.rail} for leaf in leaves],
        }

    def count(self, flags: NDArray[np.bool_]) -> list[int]:
        """Return how many of each tile's links are flagged."""
        counts: list[int] = np.bincount(self._tiles[flags[self._members]], minlength=len(self.links)).tolist()
        return counts

    def percentages(self, shares: Floats) -> list[int | None]:
        """Return the largest of each tile's links."""
        most = np.full(len(self.links), np.nan)
        np.fmax.at(most, self._tiles, shares[self._members])
        rounded = np.nan_to_num(np.rint(100 * np.minimum(most, 1)), nan=-1).astype(np.intp).tolist()
        return [None if percent < 0 else percent for percent in rounded]


_sheet = functools.lru_cache(maxsize=1)(_Sheet)


def draw(report: Report) -> tuple[Document, list[_Tile]]:
    """The tiles are in the order in which the page lays out the shape."""
    snapshot, painter = report.snapshot, _Painter(report)
    sheet = _sheet(snapshot.fabric, frozenset(painter.gaps))
    states = list(map(snapshot.readings.link_up, sheet.rows))
    is_up = np.array([state is True for state in states], dtype=np.bool_)
    troubled = np.array([state is False for state in states], dtype=np.bool_)
    troubled[[sheet.rows[link] for link in painter.marks if link in sheet.rows]] = True
    ups, sizes = sheet.count(is_up), list(map(len, sheet.links))
    healths = [
        painter.links(links) if troubles else "absent" if not links else "ok" if up == len(links) else "unknown"
        for links, up, troubles in zip(sheet.links, ups, sheet.count(troubled), strict=True)
    ]
    for at, gap in sheet.empty:
        healths[at] = painter.gaps.get(gap) or "absent"
    for at, name in sheet.devices:
        healths[at] = painter.device(name, seen=bool(ups[at]))
    expected = {capacity.leaf.name: capacity.uplinks_expected for capacity in snapshot.audit.capacities}
    for at, name in sheet.uplinks:
        if not sizes[at] and snapshot.fabric.switches[name].ports is None:
            healths[at] = "unknown"
        else:
            sizes[at] = max(sizes[at], expected.get(name) or 0)
    ways = sheet.loads.read(snapshot)
    shares = [way.utilisation for way in ways], [sign for way in ways for sign in (way.paused, way.waiting, way.marked)]
    traffic, congestion = (sheet.percentages(np.where(is_up, np.fmax.reduce(own), np.nan)) for own in shares)
    return sheet.shape, list(zip(healths, traffic, congestion, ups, sizes, strict=True))


@of_latest
def _excused(report: Report) -> set[str]:
    """Return the ids of the faults that are there on purpose. One that is muted since its cause pages is not."""
    muted = {finding.id: finding for finding in (*report.findings, *report.elsewhere) if finding.muted}
    return {id for id, finding in muted.items() if (finding.caused_by or id) in muted}


def is_planned(report: Report, link: Link) -> bool:
    """Tell whether a link that is down is so on purpose. It is not, if any finding on it wants someone's attention."""
    findings, excused = link_findings.on(report, [link]), _excused(report)
    if any(f["id"] not in excused and (f["muted"] or f["severity"] != Severity.INFO) for f in findings):
        return False
    in_window = any(window.hardware.has(end) for window in report.windows for end in link.ends)
    return in_window or any(f["id"] in excused and is_a(f["kind"], *_OF_OUTAGES) for f in findings)


def _mark(finding: Finding) -> str | None:
    return "muted" if finding.muted else None if finding.severity is Severity.INFO else finding.severity.value


class _Painter:
    def __init__(self, report: Report) -> None:
        self._report = report
        self.marks: defaultdict[Link | str, set[str]] = defaultdict(set)
        # This has the health of each dead device.
        self._dead: dict[str, str] = {}
        # This holds the mark of each missing leaf, by unit and rail.
        self.gaps = {(f.where.unit, f.where.rail): _mark(f) for f in report.findings if f.kind == Kind.LEAF_MISSING}
        for finding in report.findings:
            where, mark = finding.where, _mark(finding)
            named = where.node or (None if where.port else where.switch)
            devices = [named] if named else list(finding.impact.nodes) if finding.kind == Kind.NODE_DOWN else []
            for device in devices if is_a(finding.kind, Class.DEAD) else ():
                self._dead.setdefault(device, "planned" if finding.id in _excused(report) else "down")
            links = () if is_a(finding.kind, *_OF_DEVICES) else scope.links_of(report.snapshot.fabric, finding)
            for subject in (*links, *(() if where.hca else devices)):
                self.marks[subject].update(filter(None, [mark]))

    def links(self, links: Sequence[Link]) -> str:
        states = list(map(self._report.snapshot.readings.link_up, links))
        down = [link for link, state in zip(links, states, strict=True) if state is False]
        if not all(is_planned(self._report, link) for link in down):
            return "partial" if True in states else "down"
        # Planned work on one link must not hide a finding on another.
        marks = {mark for link in links for mark in self.marks.get(link, ())} | ({"planned"} if down else set())
        return next((mark for mark in _MARKS if mark in marks), "unknown" if None in states else "ok")

    def device(self, name: str, *, seen: bool) -> str:
        marks = self.marks.get(name, ())
        return self._dead.get(name) or next((mark for mark in _MARKS if mark in marks), "ok" if seen else "unknown")
