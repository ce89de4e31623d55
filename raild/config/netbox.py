"""Adds NetBox's plan to a configuration, and describes it."""

from dataclasses import replace

from raild.config.main import Config
from raild.formats.wording import count, hosts
from raild.model.answers.status import InventoryJson
from raild.model.errors import SourceError
from raild.model.inventory import Plan
from raild.model.names import HostNames, printable
from raild.sources import netbox

LABEL = "netbox"


def with_plan(config: Config, plan: Plan) -> Config:
    """The cables of a plan file take the place of NetBox's, since the two would contradict each other."""
    declared = config.declared
    return replace(config, declared=replace(declared, plan=declared.plan or plan.cables, mounts=plan.mounts))


def describe(plan: Plan | None, problem: str) -> InventoryJson:
    return {
        "inventory": LABEL,
        "known": plan is not None,
        "devices": len(_devices(plan)) if plan else 0,
        "problem": printable(problem) or None,
        "unlisted": [],
        "in_other_groups": [],
        "notes": list(plan.notes) if plan else [],
    }


async def try_netbox(config: Config, settings: netbox.NetboxSettings) -> tuple[Config, InventoryJson]:
    """Ask NetBox once, and note the polled devices that it says nothing of, since their names may differ there."""
    try:
        plan = await netbox.read(settings)
    except SourceError as error:
        return config, describe(None, str(error))
    known, described = HostNames((name, name) for name in _devices(plan)), describe(plan, "")
    described["notes"].insert(
        0, f"it has {count(len(plan.cables), 'cable')} and {count(len({m.rack for m in plan.mounts}), 'rack')}"
    )
    if lacking := [name for name in (*config.declared.switches, *config.declared.nodes) if not known.find(name)]:
        described["notes"].append(f"it has no cable and no rack for {hosts(lacking)}; check the filters and the names")
    return with_plan(config, plan), described


def _devices(plan: Plan) -> set[str]:
    cabled = {end.device for cable in plan.cables for end in (cable.one, cable.other)}
    return cabled.union(mount.device for mount in plan.mounts)
