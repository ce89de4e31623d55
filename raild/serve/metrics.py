"""This module turns a report into samples."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping
from functools import lru_cache
from urllib.parse import quote

from raild import __version__
from raild.api import node_fitness, nodes
from raild.api.state import AppState
from raild.detect.evidence import scope
from raild.detect.evidence.pressure import waiting
from raild.detect.registry import Class, is_a
from raild.detect.rules import ecmp, qp_skew
from raild.detect.rules.virtual_rails.spine import with_rails
from raild.detect.snapshot import Snapshot
from raild.engine.report import Report
from raild.engine.silences import covers
from raild.formats import finding_document
from raild.formats.wording import jobs_phrase, mounts_phrase
from raild.model import signals
from raild.model.fabric import Fabric, Link, Nic, Rail, Switch, Tier, wires_of
from raild.model.finding import Severity
from raild.model.grouping import grouped
from raild.model.nvlink import GpuLinks
from raild.model.shard import Share
from raild.serve import cables, exposition, families, ports
from raild.serve.blocks import Block, pack
from raild.serve.exposition import Label, Sample
from raild.serve.families import Family
from raild.topology.paths import Hop
from raild.topology.ranks import Placement

_nvlink_lines: dict[str, tuple[Mapping[int, GpuLinks], dict[Family, str]]] = {}


def text(report: Report, state: AppState) -> Iterator[bytes]:
    return (block.text for block in blocks(report, state))


def blocks(report: Report, state: AppState) -> Iterator[Block]:
    """Yield the text of /metrics. Blocks are kept from one call for the next, so two must not run at once."""
    fabric, share = report.snapshot.fabric, report.snapshot.share
    serious = (f for f in report.findings if f.severity is not Severity.INFO and not is_a(f.kind, Class.FORECAST))
    # Where the order is unknown, so is which of a job's ranks are affected.
    affected = frozenset((job.job_id, rank) for found in serious for job in found.impact.jobs for rank in job.ranks)
    yield from exposition.packed(_of_report(report, state))
    yield from _nvlink_blocks(report.snapshot)
    yield from _job_blocks(fabric, share, report.snapshot.placement, affected)
    yield from _wire_blocks(fabric, share, tuple(map(report.snapshot.readings.link_up, wires_of(fabric.nics.values()))))
    yield from _map_blocks(fabric, share)
    left_out = {device for device in report.snapshot.readings.fresh if device not in share}
    spared = _healthy_upper_switches(report) if state.lean else set()
    yield from ports.render(report.snapshot, left_out | spared)
    yield from cables.render(report, state, spared)


@lru_cache(maxsize=1)
def _job_blocks(
    fabric: Fabric, share: Share, placement: Placement, affected: frozenset[tuple[str, int]]
) -> list[Block]:
    return exposition.packed(_jobs(fabric, share, placement, affected))


@lru_cache(maxsize=1)
def _wire_blocks(fabric: Fabric, share: Share, states: tuple[bool | None, ...]) -> list[Block]:
    return exposition.packed(_own(share, _wires(fabric, states)))


@lru_cache(maxsize=1)
def _map_blocks(fabric: Fabric, share: Share) -> list[Block]:
    return exposition.packed(_own(share, _map(fabric)))


def _own(share: Share, samples: Iterable[Sample]) -> Iterable[Sample]:
    """Each series is exported by one shard: that of its node, else of its switch, else of its unit."""

    def is_own(family: Family, labels: tuple[Label, ...]) -> bool:
        key = next(key for key in ("node", "switch", "unit") if key in family.labels)
        place = labels[family.labels.index(key)]
        return place in share.units if key == "unit" else place in share

    return (sample for sample in samples if is_own(*sample[:2])) if share.partial else samples


def _healthy_upper_switches(report: Report) -> set[str]:
    """Return the spines and cores that no finding, open or suspected, is about."""
    fabric = report.snapshot.fabric
    names = {name for name, switch in fabric.switches.items() if switch.tier in (Tier.SPINE, Tier.CORE)}
    for finding in (*report.findings, *report.suspected):
        names -= {finding.where.switch, *(end.device for link in scope.links_of(fabric, finding) for end in link.ends)}
    return names


def _of_report(report: Report, state: AppState) -> Iterator[Sample]:
    yield from _findings(report, state)
    yield from _maintenance(report, state.cluster or None)
    yield from _targets(report)
    yield from _shard(report.snapshot, state.cluster or None)
    yield from _groups(report)
    yield families.GPU_SECONDS, (), round(report.gpu_seconds)
    yield from ((families.LOST_GPU_SECONDS, (cause,), seconds) for cause, seconds in report.lost_gpu_seconds.items())
    for samples in (_verdicts, _ratios, virtual_rail_samples, _nvlink_domains, wait_samples):
        yield from _own(report.snapshot.share, samples(report))


def _shard(snapshot: Snapshot, cluster: str | None) -> Iterator[Sample]:
    devices, share = (*snapshot.fabric.nodes, *snapshot.fabric.switches), snapshot.share
    yield families.SHARD_INFO, (cluster, share.shard.number), 1
    yield families.SHARDS, (cluster,), share.shard.of
    yield families.FABRIC_DEVICES, (cluster,), len(devices)
    yield families.SHARD_DEVICES, (cluster, share.shard.number), sum(device in share for device in devices)


def of_daemon(state: AppState) -> Iterator[Sample]:
    """These are made anew for each scrape."""
    yield families.BUILD_INFO, (__version__,), 1
    yield families.URL_INFO, (state.cluster or None, state.url), 1
    yield families.READY, (), state.report.ready
    yield families.INTERVAL, (), state.report.snapshot.interval
    yield families.SNAPSHOT_AGE, (), round(state.age_seconds, 3)
    yield families.RELOAD_OK, (), state.reload_ok
    for own in filter(None, (*state.inventories, state.netbox)):
        yield families.INVENTORY_OK, (own["inventory"],), not own["problem"]
        yield families.INVENTORY_UNLISTED, (own["inventory"],), len(own["unlisted"])
    yield (
        families.STATE_OK,
        (),
        state.state_ok and not state.inventory_problems and "saving" not in state.cables.problems,
    )
    yield families.DRAIN_BREAKER, (), nodes.tripped(state)
    yield families.CABLES_OK, (), "judging" not in state.cables.problems
    yield families.WORKERS, (), len(state.worker_restarts)
    yield families.WORKER_RESTARTS, (), sum(state.worker_restarts)
    yield from ((families.TRAPS, (outcome,), number) for outcome, number in state.traps.items())


def _text(*values: Label) -> tuple[Label, ...]:
    """Keep these labels in the series, as empty text where they do not apply."""
    return tuple(["" if value is None else value for value in values])


def _wire_labels(fabric: Fabric, nic: Nic, link: Link) -> tuple[Label, ...]:
    unit = fabric.nodes[nic.node].unit
    return *_text(nic.node, nic.hca, link.lower.nic_port, nic.rail, unit, link.switch, link.port), nic.plane


def _leaf_labels(leaf: Switch) -> tuple[Label, ...]:
    return *_text(leaf.name, leaf.rail, leaf.unit), leaf.plane


def _rail_labels(rail: Rail) -> tuple[Label, ...]:
    return *_text(rail.rail, rail.unit), rail.plane


def _map(fabric: Fabric) -> Iterator[Sample]:
    for switch in fabric.switches.values():
        labels = (*_text(switch.name, switch.tier, switch.rail, switch.unit), switch.plane, switch.guid or None)
        yield families.SWITCH_INFO, labels, 1
        for link in switch.uplinks:
            near = (switch.name, link.lower.name, switch.rail, switch.unit)
            yield families.UPLINK_INFO, (*_text(*near, link.switch, link.port), switch.plane), 1
    for nic in fabric.nics.values():
        place = (nic.node, nic.hca, nic.card, nic.rail, fabric.nodes[nic.node].unit)
        yield families.NIC_INFO, (*_text(*place, nic.role, nic.rail_basis, nic.bond_mode), nic.plane), 1
        for own in nic.pcie[:1]:
            of_nic = _text(nic.node, nic.hca, nic.rail, fabric.nodes[nic.node].unit)
            if own.width:
                yield families.NIC_PCIE_LANES, of_nic, own.width
            if own.speed_gts:
                yield families.NIC_PCIE_SPEED, of_nic, own.speed_gts * 1e9
        yield from ((families.LINK_INFO, _wire_labels(fabric, nic, link), 1) for link in nic.links)


def _verdicts(report: Report) -> Iterator[Sample]:
    fabric = report.snapshot.fabric
    for name, leaf_up in report.leaf_up.items():
        yield families.LEAF_UP, _leaf_labels(fabric.switches[name]), leaf_up
    for name, fitness in node_fitness.judge(report).items():
        if fitness.state != node_fitness.UNKNOWN:
            yield families.NODE_FIT, _text(name, fabric.nodes[name].unit), fitness.state == node_fitness.FIT
    for capacity in report.snapshot.audit.capacities:
        if capacity.ratio:
            yield families.LEAF_SUBSCRIPTION, _leaf_labels(capacity.leaf), round(capacity.ratio, 4)


def _wires(fabric: Fabric, link_states: Iterable[bool | None]) -> Iterator[Sample]:
    """`link_states` says whether each link of each NIC is up."""
    is_up = dict(zip((link.lower for link in wires_of(fabric.nics.values())), link_states, strict=True))
    for nic in fabric.nics.values():
        for link in nic.links:
            if (up := is_up[link.lower]) is not None:
                yield families.LINK_UP, _wire_labels(fabric, nic, link), up
    for rail, nics in fabric.rails.items():
        states = Counter(is_up[link.lower] for link in wires_of(nics))
        yield families.RAIL_LINKS_EXPECTED, _rail_labels(rail), states.total()
        if states[True] or states[False]:
            yield families.RAIL_LINKS_UP, _rail_labels(rail), states[True]
            yield families.RAIL_LINKS_DOWN, _rail_labels(rail), states[False]


def _jobs(fabric: Fabric, share: Share, placement: Placement, affected: Container[object]) -> Iterator[Sample]:
    for job_id, ranks in placement.ranks.items():
        if share.partial and not any(node in share for node in placement.nodes[job_id]):
            continue
        if ranks:
            yield families.JOB_INFO, (job_id, placement.jobs[job_id].name, placement.jobs[job_id].user), 1
        units = {fabric.nodes[name].unit if name in fabric.nodes else None for name in placement.nodes[job_id]}
        if units and None not in units:
            yield families.JOB_UNITS, (job_id,), len(units)
        on_rail: dict[int | None, dict[tuple[str, int | None], int | None]] = {}
        for rank, nic in ((r, n) for r in placement.on_gpus[job_id] if r.node in share for n in r.nics):
            on_rail.setdefault(nic.rail, {})[rank.node, rank.gpu] = rank.rank
            for link in nic.links:
                yield families.RANK_INFO, (*_text(job_id, rank.rank, rank.gpu), *_wire_labels(fabric, nic, link)), 1
        for rail, numbers in on_rail.items():
            yield families.JOB_RANKS, _text(job_id, rail), len(numbers)
            if None not in numbers.values() and all(rank.gpu is not None for rank in ranks):
                hit = sum((job_id, number) in affected for number in numbers.values())
                yield families.JOB_RANKS_AFFECTED, _text(job_id, rail), hit


def _groups(report: Report) -> Iterator[Sample]:
    for (group, signal), total in report.sums.totals.items():
        kind = "rail" if isinstance(group, Rail) else "job"
        labels = _rail_labels(group) if isinstance(group, Rail) else (group.job_id, group.rail, group.plane)
        yield families.GROUP_TOTALS[kind, signal], labels, total if signal.per_unit == 1 else total / signal.per_unit
        if (kind, signal) in families.GROUP_RATES and (group, signal) in report.sums.rates:
            yield families.GROUP_RATES[kind, signal], labels, round(report.sums.rates[group, signal], 3)


def _ratios(report: Report) -> Iterator[Sample]:
    for group in ecmp.groups(report.snapshot):
        if (ratio := group.balance.ratio) is not None:
            leaf = group.leaves[0]
            labels = (*_text(group.switch.name, group.name, leaf.rail, leaf.unit), leaf.plane)
            yield families.ECMP_RATIO, labels, round(ratio, 4)
    for split in qp_skew.splits(report.snapshot):
        if (ratio := split.balance.ratio) is not None:
            nic = split.nics[0]
            yield families.SKEW_RATIOS[split.direction.name], _text(nic.node, nic.card, nic.rail), round(ratio, 4)


def _findings(report: Report, state: AppState) -> Iterator[Sample]:
    for finding in report.findings:
        identity = (finding.id, finding.kind, finding.severity)
        where = map(finding.where.known().get, families.FINDING.labels[4:])
        yield families.FINDING, (*identity, state.cluster or None, *where), 1
        text = (
            finding.summary,
            f"This is a drill, so touch nothing. A real page would say: {finding.action}"
            if state.drill
            else finding.action,
            jobs_phrase(finding.impact),
            mounts_phrase(finding_document.mounts(finding.mounts)) or None,
            f"{state.url}/?finding={quote(finding.id)}",
        )
        yield families.FINDING_INFO, (finding.id, state.cluster or None, *text), 1
        for job in finding.impact.jobs:
            yield from ((families.FINDING_RANK_INFO, (*identity, job.job_id, rank), 1) for rank in job.ranks)


def _maintenance(report: Report, cluster: str | None) -> Iterator[Sample]:
    """Only windows are told to a twin. It sees drains and shut ports for itself, and may see them end sooner."""
    snapshot = report.snapshot
    yield families.MAINTENANCE_WINDOWS, (), len(report.windows)
    for finding in report.findings:
        if finding.muted and any(covers(snapshot, window, finding) for window in report.windows):
            yield families.FINDING_IN_MAINTENANCE, (finding.id, cluster, snapshot.share.shard.number), 1


def _targets(report: Report) -> Iterator[Sample]:
    for target, status in report.snapshot.targets.items():
        labels = (target.name, target.source, target.kind)
        yield families.TARGET_FAILURES, labels, status.failures
        if status.up or status.failed:
            yield families.TARGET_UP, labels, status.up
            yield families.TARGET_DURATION, labels, round(status.duration_seconds, 3)
        if status.last_success is not None:
            yield families.TARGET_SUCCESS, labels, round(status.last_success + report.unix_offset, 3)
        if status.up:
            for part, seconds in report.snapshot.part_seconds.get(target, {}).items():
                yield families.TARGET_PART, (*labels, part), seconds


def virtual_rail_samples(report: Report) -> Iterator[Sample]:
    readings = report.snapshot.readings
    for (labels, signal), total in report.virtual_rail_bytes.items():
        yield families.VIRTUAL_RAIL_TOTALS[signal], labels, total
    for spine in with_rails(report.snapshot).values():
        for way in spine.ways.values():
            yield families.VIRTUAL_RAIL_LINK_INFO, (*way.key, way.link.port, way.link.lower.device), 1
        for labels, ways in grouped((way.key, way) for way in spine.ways.values()).items():
            yield families.VIRTUAL_RAIL_LEAKED, labels, len({host for way in ways for host in way.riding})
            for signal, family in families.VIRTUAL_RAIL_RATES.items():
                rates = [readings.either_rate(way.link.upper, way.link.lower, signal) for way in ways]
                if None not in rates:
                    yield family, labels, round(sum(filter(None, rates)), 3)


def _nvlink_domains(report: Report) -> Iterator[Sample]:
    for node in report.snapshot.fabric.nodes.values():
        if node.nvlink_domain:
            yield families.NVLINK_DOMAIN_INFO, (node.name, node.nvlink_domain), 1


def _nvlink_blocks(snapshot: Snapshot) -> Iterator[Block]:
    """A node's lines are kept for as long as its GPUs' links are the same object."""
    before, texts = _nvlink_lines.copy(), dict[Family, list[str]]()
    _nvlink_lines.clear()
    for name in filter(snapshot.share.__contains__, snapshot.nvlinks):
        gpus, own = snapshot.nvlinks[name].gpus, before.get(name)
        if own is None or own[0] is not gpus:
            own = gpus, {family: "".join(lines) for family, lines in exposition.lines(_nvlinks(name, gpus)).items()}
        _nvlink_lines[name] = own
        for family, text in own[1].items():
            texts.setdefault(family, []).append(text)
    for family, own_texts in texts.items():
        yield exposition.header_block(family)
        yield from (pack("".join(own_texts[at : at + 64]).encode()) for at in range(0, len(own_texts), 64))


def _nvlinks(node: str, gpus: Mapping[int, GpuLinks]) -> Iterator[Sample]:
    for index, gpu in gpus.items():
        yield families.NVLINKS_UP, (node, index), gpu.live
        if gpu.expected is not None:
            yield families.NVLINKS_EXPECTED, (node, index), gpu.expected
        for kind, total in gpu.errors.items():
            yield families.NVLINK_ERRORS, (node, index, kind), total


def wait_samples(report: Report) -> Iterator[Sample]:
    """Yield the share of time for which each InfiniBand port is stalled, where the length of its tick is known."""
    fabric, readings = report.snapshot.fabric, report.snapshot.readings
    own = (reading for device in readings.fresh.values() for reading in device)
    for end in dict.fromkeys(end for reading in own for end in reading.having(signals.WAIT_TICK_BITS, reading.valid)):
        link = fabric.link_at.get(end)
        if not link or (share := waiting(readings, Hop(link, end == link.lower))) is None:
            continue
        labels = ports.labels(end.device, end, ports.place(fabric, end.device, end))
        yield families.WAIT_RATIOS[end.scope], labels, round(share, 4)
