"""This module decides which nodes to drain and to resume, from the present alone, so nothing can be replayed."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from raild.formats.wording import count, duration
from raild.model.answers.nodes import DrainPlan, DrainStep, NodeFitness, Nodes
from raild.model.drain import MARK, PLANNED, Ledger, default_limit
from raild.model.errors import RaildError
from raild.model.names import HostNames, natural

_MAX_SUMMARY = 160
_FINDING = re.compile(r"\[(\w+-[0-9a-f]{12})\]$")


class Standing(NamedTuple):
    """This is how a scheduler has a node."""

    # raild drained it with this reason, and nobody has taken it over since.
    own: str = ""
    # This says why raild must leave it as it is, such as another's reason or a reboot.
    hands_off: str = ""


def reason_for(step: DrainStep) -> str:
    """Write the scheduler's reason. It has devices' names in it, so only plain characters are kept."""
    summary = re.sub(r"[^\w .,:/()\[\]+%-]", "_", step["reason"], flags=re.ASCII)[:_MAX_SUMMARY]
    return f"{MARK} {summary}" + (f" [{step['finding_id']}]" if step["finding_id"] else "")


def limit_of(seen: Nodes, given: str | None) -> int:
    nodes = len(seen["nodes"])
    if given is None:
        return default_limit(nodes, seen["largest_unit"])
    match = re.fullmatch(r"([1-9][0-9]{0,6})(%?)", given)
    if not match or (match[2] and int(match[1]) > 100):
        raise RaildError("--limit should be a number of nodes, such as 64, or a share of them, such as 20%")
    return max(math.floor(nodes * int(match[1]) / 100), 1) if match[2] else int(match[1])


def make(seen: Nodes, standings: Mapping[str, Standing], ledger: Ledger, limit: int, well_seconds: float) -> DrainPlan:
    if seen["doubt"]:
        raise RaildError(f"{seen['doubt']}; no node is drained or resumed meanwhile")
    plan = empty(limit)
    fitness = {node["node"]: node for node in seen["nodes"]}
    names = HostNames((name, name) for name in fitness)
    matches = {name: names.find(name) for name in sorted(standings, key=natural)}
    claims = Counter(matches.values())
    for name, match in matches.items():
        # Where two of the scheduler's nodes go by one name in raild, either could be the wrong one.
        _sort(plan, name, fitness[match] if match and claims[match] == 1 else None, standings[name], well_seconds)
    plan["leave"] += (
        _step(name, f"the scheduler has no one node of this name; {node['reason']}", node["finding_id"])
        for name, node in fitness.items()
        if node["state"] == "unfit" and claims[name] != 1
    )
    held = {name for name, standing in standings.items() if standing.own} - {step["node"] for step in plan["resume"]}
    held = held.difference(ledger.accepted)
    # Planned work must neither page nor leave a fault no room, so it has the limit to itself and trips nothing.
    planned = {name for name in held if standings[name].own.startswith(f"{MARK} {PLANNED}")}
    wanted = [step for step in plan["drain"] if step["reason"].startswith(PLANNED)]
    faulty = [step for step in plan["drain"] if not step["reason"].startswith(PLANNED)]
    if len(planned) + len(wanted) > limit:
        why = f"over {count(limit, 'node')} in maintenance, so drain it by hand or give --limit"
        plan["leave"] += (_step(step["node"], f"{why}; {step['reason']}", step["finding_id"]) for step in wanted)
        plan["drain"] = faulty
    total = len(held - planned) + len(faulty)
    if ledger.tripped:
        plan["breaker"] = ledger.tripped
    elif faulty and total > limit:
        plan["breaker"] = f"{count(total, 'node')} would be drained, and the limit is {limit:,}"
    return plan


def empty(limit: int) -> DrainPlan:
    return {"scheduler": None, "drain": [], "resume": [], "leave": [], "limit": limit, "breaker": None, "actions": []}


def _step(name: str, reason: str, finding_id: str | None) -> DrainStep:
    return {"node": name, "reason": reason, "finding_id": finding_id}


def _sort(plan: DrainPlan, name: str, node: NodeFitness | None, standing: Standing, well_seconds: float) -> None:
    """Put one node in the list that it belongs to, if any."""
    was = match[1] if (match := _FINDING.search(standing.own)) else None
    if node and node["state"] == "unfit":
        if why := standing.hands_off or ("already drained" if standing.own else ""):
            plan["leave"].append(_step(name, f"{why}; {node['reason']}", node["finding_id"]))
        else:
            plan["drain"].append(_step(name, node["reason"], node["finding_id"]))
    elif not standing.own:
        return
    elif standing.hands_off or not node or node["state"] != "fit":
        why = standing.hands_off or (node["reason"] if node else "this daemon does not know it")
        plan["leave"].append(_step(name, f"stays drained: {why}", was))
    elif (well := node["well_seconds"] or 0) < well_seconds:
        plan["leave"].append(_step(name, f"stays drained: well for {duration(well)} of {duration(well_seconds)}", was))
    else:
        before = standing.own.removeprefix(MARK).strip()
        plan["resume"].append(_step(name, f"well for {duration(well)}, after {before}", was))
