"""The JSON documents of /api/v1/. Their fields are public: add to them, but rename and remove nothing."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from raild import __version__
from raild.counters.rollup import RailGroup
from raild.engine.report import Report
from raild.formats.wording import count, hosts, timestamp
from raild.model import signals
from raild.model.fabric import Basis, Fabric, Link, Nic
from raild.model.finding import Finding
from raild.model.names import natural
from raild.serve.site import Site

Document = dict[str, Any]


def finding(found: Finding) -> Document:
    return {
        "id": found.id,
        "kind": found.kind,
        "severity": found.severity,
        "since": timestamp(found.since),
        "held": found.held,
        "summary": found.summary,
        "where": found.where.known(),
        "evidence": found.evidence,
        "action": found.action,
        "impact": asdict(found.impact),
    }


def freshness(site: Site) -> Document:
    """An empty list of findings is good news only if raild is ready and not stale."""
    return {"ready": site.report.ready, "stale": site.stale, "updated": timestamp(site.report.unix_time)}


def findings(site: Site) -> Document:
    return {"findings": list(map(finding, site.report.findings)), **freshness(site)}


def outline(fabric: Fabric) -> Document:
    return {
        "layout": fabric.layout,
        "rails": len({rail for rail, _ in fabric.rails}),
        "units": len({leaf.unit for leaf in fabric.leaves}),
        "nodes": len({nic.node for nic in fabric.compute_nics}),
        "leaves": len(fabric.leaves),
        "switches": len(fabric.switches),
    }


def blind_spots(report: Report) -> list[str]:
    """Where an absence of findings means nothing."""
    fabric, spots = report.snapshot.fabric, []
    if all(target.kind == "jobs" for target in report.snapshot.targets):
        return ["no switch or node is configured, so nothing is watched"]
    if pending := [target.name for target, status in report.snapshot.targets.items() if status.pending]:
        spots.append(f"still being discovered, and not yet watched: {hosts(pending)}")
    if not fabric.leaves:
        spots.append("no leaf is known, so none can be found dead; turn on LLDP, or give a cabling table")
    elif unjudged := [leaf.name for leaf in fabric.leaves if leaf.name not in report.leaf_up]:
        spots.append(f"too few witnesses to tell whether these leaves are up: {hosts(unjudged)}")
    if lost := [n.node for n in fabric.compute_nics if fabric.leaves and not any(link.switch for link in n.links)]:
        spots.append(
            f"{count(len(lost), 'compute NIC')} with no known leaf, on {hosts(lost)}; "
            "turn on LLDP there, or add them to the cabling table"
        )
    if assumed := [nic.node for nic in fabric.compute_nics if nic.rail_basis is Basis.ASSUMED]:
        spots.append(f"rail numbers are assumed on {hosts(assumed)}; gpu_index in a cabling table declares them")
    return spots


def troubles(site: Site) -> list[str]:
    """Of raild itself."""
    return [
        trouble
        for trouble, present in (
            ("the last reload was refused, and the old configuration still runs; see the log", not site.reload_ok),
            ("the state file cannot be written; see the log", not site.state_ok),
            ("the job list is out of date, so the jobs and ranks named here may be too", site.report.jobs_stale),
        )
        if present
    ]


def status(site: Site) -> Document:
    report = site.report
    return {
        "version": __version__,
        "cluster": site.cluster or None,
        "fabric": outline(report.snapshot.fabric),
        "rails": _rails(report),
        "targets": _targets(report),
        "blind_spots": blind_spots(report),
        "troubles": troubles(site),
        "jobs_stale": report.jobs_stale,
        **findings(site),
    }


def _rails(report: Report) -> list[Document]:
    rails = []
    in_order = sorted(report.snapshot.fabric.rails.items(), key=lambda item: (natural(item[0][1] or ""), item[0][0]))
    for (rail, unit), nics in in_order:
        links = [link for nic in nics for link in nic.links]
        states = Counter(map(report.snapshot.readings.link_up, links))
        leaves = sorted({link.switch for link in links if link.switch}, key=natural)
        rates = (signals.RECEIVE_BYTES, signals.TRANSMIT_BYTES, signals.CNP_HANDLED, signals.ACK_TIMEOUTS)
        rails.append(
            {
                "rail": rail,
                "unit": unit,
                "leaves": [{"switch": leaf, "up": report.leaf_up.get(leaf)} for leaf in leaves],
                "links_expected": len(links),
                "links_up": states[True],
                "links_down": states[False],
                **{f"{s.name}_per_second": report.sums.rates.get((RailGroup(rail, unit), s)) for s in rates},
            }
        )
    return rails


def _targets(report: Report) -> list[Document]:
    return [
        {
            "target": target.name,
            "source": target.source,
            "up": state.up if state.up or state.failed else None,
            "error": state.error,
            "last_success": None if state.last_success is None else timestamp(state.last_success + report.unix_offset),
            "gaps": report.gaps[target],
        }
        for target, state in report.snapshot.targets.items()
    ]


def fabric(site: Site) -> Document:
    report = site.report
    known = report.snapshot.fabric

    def far_end(link: Link) -> Document:
        up = report.snapshot.readings.link_up(link)
        return {"switch": link.switch, "port": link.port, "up": up, "basis": link.basis}

    def hca(nic: Nic) -> Document:
        fields = ("hca", "role", "role_basis", "rail", "rail_basis", "gpus", "addresses", "gids")
        return {
            **{field: getattr(nic, field) for field in fields},
            "nic": nic.card,
            "guid": nic.guid or None,
            "bond_mode": nic.bond_mode or None,
            "links": [{"nic_port": link.lower.nic_port, **far_end(link)} for link in nic.links],
        }

    return {
        "fabric": outline(known),
        "nodes": [
            {
                "node": node.name,
                "unit": node.unit,
                "gpu_count": node.gpu_count,
                "nics": list(map(hca, node.nics)),
            }
            for node in known.nodes.values()
        ],
        "switches": [
            {
                "switch": switch.name,
                "tier": switch.tier,
                "rail": switch.rail,
                "unit": switch.unit,
                "partner": switch.partner,
                "uplinks": [{"local_port": link.lower.name, **far_end(link)} for link in switch.uplinks],
            }
            for switch in known.switches.values()
        ],
        **freshness(site),
    }


def jobs(site: Site) -> Document:
    placement = site.report.snapshot.placement
    return {
        "jobs": [
            {
                "job_id": job.job_id,
                "name": job.name,
                "user": job.user,
                "started": timestamp(job.started) if job.started else None,
                "nodes": [allocation.node for allocation in job.allocations],
                "ranks": len(placement.ranks[job.job_id]),
                "rank_basis": Basis.ASSUMED,
            }
            for job in placement.jobs.values()
        ],
        "jobs_stale": site.report.jobs_stale,
        **freshness(site),
    }
