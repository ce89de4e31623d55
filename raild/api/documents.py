"""This module writes the documents of /api/v1/ that take no parameter. Their fields are public."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

from raild import __version__
from raild.api import audit_document, link_findings
from raild.api.state import AppState
from raild.detect.rules import miscabling, virtual_rails
from raild.engine.report import Report
from raild.formats import fabric_document, finding_document, history_document
from raild.formats.fabric_document import Document, outline
from raild.formats.wording import count, hosts, shard_phrase, timestamp
from raild.model import signals
from raild.model.answers.findings import Findings, Freshness, ShardJson
from raild.model.answers.status import InventoryJson, RailJson, Status, TargetJson
from raild.model.answers.verdicts import Jobs
from raild.model.fabric import Basis, Rail
from raild.model.finding import Finding, Severity
from raild.model.grouping import grouped
from raild.model.inventory import NvlinkReach
from raild.model.kinds import Kind
from raild.model.names import natural


def freshness(state: AppState) -> Freshness:
    share = state.report.snapshot.share
    shard: ShardJson = {"index": share.shard.number, "count": share.shard.of, "units": sorted(share.units, key=natural)}
    return {
        "ready": state.report.ready,
        "stale": state.stale,
        "updated": timestamp(state.report.unix_time),
        "partial": share.partial,
        "shard": shard if share.partial else None,
    }


def findings(state: AppState, wanted: Callable[[Finding], bool] | None = None) -> Findings:
    return {"findings": list(map(finding_document.dump, filter(wanted, state.report.findings))), **freshness(state)}


def blind_spots(report: Report, *, of_setup: bool = True) -> list[str]:
    """Say where no findings means nothing. `of_setup` adds what comes of polling only switches or only nodes."""
    fabric, share, statuses = report.snapshot.fabric, report.snapshot.share, report.snapshot.targets
    spots = [shard_phrase(share.shard.number, share.shard.of, share.units)] if share.partial else []
    if all(target.kind == "jobs" for target in statuses):
        elsewhere = share.partial and (fabric.nodes or fabric.switches)
        return spots if elsewhere else ["no switch or node is configured, so nothing is watched"]
    if pending := [t.name for t, s in statuses.items() if s.pending and not (s.unpolled or s.no_worker or s.hidden)]:
        spots.append(f"still being discovered, and not yet watched: {hosts(pending)}")
    if dropped := [target.name for target, status in statuses.items() if status.no_worker]:
        spots.append(f"not watched until their worker is back: {hosts(dropped)}")
    if not fabric.leaves:
        spots.append("no leaf is known, so none can be found dead; turn on LLDP, or give a cabling table")
    elif unjudged := [leaf.name for leaf in fabric.leaves if leaf.name in share and leaf.name not in report.leaf_up]:
        spots.append(f"too few witnesses to tell whether these leaves are up: {hosts(unjudged)}")
    if of_setup and fabric.leaves and not report.snapshot.targets_of("switch"):
        spots.append("no switch is read, so uplinks and spines are not watched")
    if lost := [n.node for n in fabric.compute_nics if fabric.leaves and not any(link.switch for link in n.links)]:
        spots.append(
            f"{count(len(lost), 'compute NIC')} with no known leaf, on {hosts(lost)}; "
            "turn on LLDP there, or add them to the cabling table"
        )
    spots += [f"{t.name}: {gap}" for t, gaps in report.snapshot.gaps.items() if t.kind == "subnet" for gap in gaps]
    spots += virtual_rails.blind_spots(report.snapshot)
    if assumed := [nic.node for nic in fabric.compute_nics if of_setup and nic.rail_basis is Basis.ASSUMED]:
        spots.append(f"rail numbers are assumed on {hosts(assumed)}; gpu_index in a cabling table declares them")
    return spots


def _nvlink_blind_spots(report: Report) -> Iterator[str]:
    """Say where NVLinks cannot be judged, on the nodes that are known to have them."""
    snapshot = report.snapshot
    up = (snapshot.fabric.nodes.get(t.name) for t, status in snapshot.targets_of("node").items() if status.up)
    linked = (node.name for node in up if node and node.nvlink not in (None, NvlinkReach.NONE))
    for cause, names in grouped((gap, name) for name in linked for gap in snapshot.nvlink_gaps.get(name, ())).items():
        yield f"NVLink on {hosts(names)}: {cause}"


def inventory_lines(own: InventoryJson) -> Iterator[str]:
    name = f"the inventory {own['inventory']}"
    if own["problem"]:
        outcome = "raild retires nothing meanwhile" if own["known"] else "none of its devices is watched"
        yield f"{name} is failing, and {outcome}: {own['problem']}"
    if own["unlisted"]:
        names = hosts(own["unlisted"])
        yield f"{name} no longer lists {names}, which raild keeps until seen well, or until `raild forget`"
    yield from (f"{name}: {note}" for note in own["notes"])


def _netbox_lines(netbox: InventoryJson | None) -> Iterator[str]:
    if netbox and netbox["problem"]:
        outcome = "raild keeps its last plan" if netbox["known"] else "raild has neither its plan nor its racks"
        yield f"NetBox is failing, and {outcome}: {netbox['problem']}"


def troubles(state: AppState) -> list[str]:
    """List the troubles of raild itself, and the worst that it sees of other shards."""
    return [
        trouble
        for trouble, present in (
            ("the last reload was refused, and the old configuration still runs; see the log", not state.reload_ok),
            *((line, True) for own in state.inventories for line in inventory_lines(own)),
            *((line, True) for line in _netbox_lines(state.netbox)),
            *((problem, True) for problem in dict(state.inventory_problems).values()),
            ("the state file cannot be written; see the log", not state.state_ok),
            *((problem, True) for problem in dict(state.cables.problems).values()),
            *((problem, True) for problem in dict(state.job_log.problems if state.job_log else {}).values()),
            (f"the recording has stopped, but monitoring goes on: {state.recording_problem}", state.recording_problem),
            *(
                (f"the breaker of `raild drain` has tripped: {own.ledger.tripped}", own.ledger.tripped)
                for own in (state.drains.ledgers.values() if state.drains else ())
            ),
            ("the job list is out of date, so the jobs and ranks named here may be too", state.report.jobs_stale),
            *((f"in another shard, {f.summary}", f.severity is Severity.CRITICAL) for f in state.report.elsewhere[:5]),
        )
        if present
    ]


def status(state: AppState) -> Status:
    report, share = state.report, state.report.snapshot.share
    rails = [rail for rail, nics in report.snapshot.fabric.rails.items() if any(nic.node in share for nic in nics)]
    rails.sort(key=lambda rail: (natural(rail.unit or ""), rail.rail, rail.plane or ""))
    return {
        "version": __version__,
        "cluster": state.cluster or None,
        "fabric": outline(report.snapshot.fabric),
        "rails": [_rail(report, rail) for rail in rails],
        "targets": _targets(report),
        "blind_spots": [*blind_spots(report), *_nvlink_blind_spots(report)],
        "troubles": troubles(state),
        "inventories": list(state.inventories),
        "maintenance": list(map(history_document.window, report.windows)),
        "jobs_stale": report.jobs_stale,
        **findings(state),
    }


def _rail(report: Report, rail: Rail) -> RailJson:
    links = [link for nic in report.snapshot.fabric.rails[rail] for link in nic.links]
    states, rates = Counter(map(report.snapshot.readings.link_up, links)), report.sums.rates
    leaves = sorted({link.switch for link in links if link.switch}, key=natural)
    return {
        "rail": rail.rail,
        "unit": rail.unit,
        "plane": rail.plane,
        "leaves": [{"switch": leaf, "up": report.leaf_up.get(leaf)} for leaf in leaves],
        "links_expected": len(links),
        "links_up": states[True],
        "links_down": states[False],
        "findings": link_findings.on(report, links),
        "receive_bytes_per_second": rates.get((rail, signals.RECEIVE_BYTES)),
        "transmit_bytes_per_second": rates.get((rail, signals.TRANSMIT_BYTES)),
        "cnp_handled_per_second": rates.get((rail, signals.CNP_HANDLED)),
        "ack_timeouts_per_second": rates.get((rail, signals.ACK_TIMEOUTS)),
        "receive_wait_ticks_per_second": rates.get((rail, signals.RECEIVE_WAIT)),
    }


def _targets(report: Report) -> list[TargetJson]:
    return [
        {
            "target": target.name,
            "source": target.source,
            "kind": target.kind,
            "up": polled.up if polled.up or polled.failed else None,
            "error": polled.error,
            "last_success": None
            if polled.last_success is None
            else timestamp(polled.last_success + report.unix_offset),
            "gaps": report.snapshot.gaps[target],
        }
        for target, polled in report.snapshot.targets.items()
    ]


def fabric(state: AppState) -> Document:
    report, readings = state.report, state.report.snapshot.readings
    return fabric_document.dump(
        report.snapshot.fabric,
        readings.link_up,
        link_speed=readings.link_speed,
        findings=lambda link: link_findings.on(report, [link]),
    )


def audit(state: AppState) -> Document:
    """Audit the fabric as it is known now, without the holds of the findings."""
    report = state.report
    since = {found.id: found.since for found in report.findings}
    found = (replace(f, since=since.get(f.id, report.unix_time)) for f in miscabling.findings(report.snapshot))
    document = audit_document.dump(report.snapshot.fabric, report.snapshot.audit, found)
    if failures := [f for f in report.findings if f.kind in (Kind.LEAF_DOWN, Kind.MONITOR_BLIND)]:
        document["notes"].append(f"this is the cabling as last seen; meanwhile {failures[0].summary}")
    return document


def jobs(state: AppState) -> Jobs:
    placement = state.report.snapshot.placement
    return {
        "jobs": [
            {
                "job_id": job.job_id,
                "name": job.name,
                "user": job.user,
                "started": timestamp(job.started) if job.started else None,
                "nodes": job.nodes,
                "rank_count": len(placement.ranks[job.job_id]),
                "rank_basis": job.rank_basis,
            }
            for job in placement.jobs.values()
        ],
        "jobs_stale": state.report.jobs_stale,
    }
