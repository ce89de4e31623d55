"""This module writes the answers of `raild place`: where a new job should go, and how well a running one is placed.

Their fields are public.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from raild.advise.packing import NoRoom, choose
from raild.advise.placement_cost import Cost, changes_rail, cost
from raild.advise.placement_request import Request
from raild.advise.rank_grid import Grid
from raild.detect import cabling
from raild.detect.fitness import unfit
from raild.formats.schedulers import hostlist
from raild.formats.wording import count, gigabits, hosts
from raild.model.fabric import Basis, Fabric, Layout, Link, Node
from raild.model.names import natural
from raild.topology.paths import Gpu, Paths, on_pcie

_MAX_REASONS = 6
# A slip in a range makes very many, and a sort holds up the daemon's other threads until it ends.
_MAX_STRANGERS = 1000


@dataclass(frozen=True)
class Pool:
    """A pool is the nodes to choose from."""

    paths: Paths
    # This gives a link's speed in bits a second.
    speed: Callable[[Link], int | None]
    # This says, by node, why it cannot be had.
    out: Mapping[str, str]
    # This says why it is not known which nodes are free, if it is not.
    doubt: str = ""
    # This lists the jobs on each node.
    tenants: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # The scheduler has listed nodes by these names.
    spellings: Collection[str] = ()


def pool_of_files(fabric: Fabric) -> Pool:
    flaws = cabling.audit(fabric, lambda link: link.speed_bps).flaws
    down = {link for link, up in fabric.saved_states.items() if up is False}
    out = {link.lower.device: "with a link down" for link in down if not link.is_uplink}
    out |= unfit(fabric, (flaw.finding for flaw in flaws))
    return Pool(Paths(fabric, down), lambda link: link.speed_bps, out, "files do not show jobs or live faults")


def plan(pool: Pool, request: Request) -> dict[str, Any]:
    grid, fabric = request.grid, pool.paths.fabric
    free, left_out, notes = _sift(pool, request)
    try:
        nodes = choose(grid, free, pool.paths)
    except NoRoom as refusal:
        reasons = [f"{len(names):,} {reason} ({hosts(names, 40)})" for reason, names in left_out.items()]
        reasons[_MAX_REASONS:] = ["..."] if len(reasons) > _MAX_REASONS else []
        aside = f". Left out: {'; '.join(reasons)}" if reasons else ""
        raise NoRoom(f"the job does not fit: {refusal}{aside}") from None
    gpus, seats = nodes[0].gpu_count, _seats(grid, nodes)
    first = [node for node in free if node.gpu_count == gpus][: len(nodes)]
    own = _cost(pool, request, seats)
    # The scheduler may spell a name in another way than the fabric does.
    spelled = {fabric.node_names.find(name): name for name in request.nodes or () if hostlist.can_hold(name)}
    usual = hostlist.as_scheduled((node.name for node in nodes), pool.spellings)
    names = [spelled.get(node.name, name) for node, name in zip(nodes, usual, strict=True)]
    if own.data_groups_across_units:
        notes.append(
            f"no unit has room for {own.data_groups_across_units:,} of the {len(grid.data):,} data-parallel groups, "
            "so they cross the spines"
        )
    if idle := len(nodes) * gpus - grid.ranks:
        notes.append(f"{idle} of the {gpus} GPUs of {names[-1]} get no rank")
    if not pool.spellings and request.nodes is None and names != [node.name for node in nodes]:
        notes.append("these names are shortened; if Slurm has the full ones, give them as --nodes")
    return {
        "nodes": names,
        "gpus_per_node": gpus,
        **_common(pool, request, seats, own, notes),
        "scheduler_order": {
            "nodes": [node.name for node in first],
            **_cost(pool, request, _seats(grid, first))._asdict(),
        },
        "left_out": [{"reason": reason, "nodes": names} for reason, names in left_out.items()],
    }


def grade(pool: Pool, request: Request, job_id: str, seats: Sequence[Gpu], basis: Basis) -> dict[str, Any]:
    """Grade a job against the best that its own nodes and the free ones allow."""
    grid, paths = request.grid, pool.paths
    names = list(dict.fromkeys(seat.node for seat in seats))
    shared = [name for name in names if len(pool.tenants[name]) > 1]
    free, _, notes = _sift(pool, request)
    free += [paths.fabric.nodes[name] for name in names if name not in shared and name not in pool.out]
    alike = [node for node in free if node.gpu_count == paths.fabric.nodes[names[0]].gpu_count]
    own = _cost(pool, request, seats)
    own = Cost(own.unit_count) if basis is Basis.UNKNOWN else own
    flaws = [f"it shares {hosts(shared)} with other jobs"] if shared and len(names) > 1 else []
    if own.groups_off_nvlink:
        flaws.append(f"NVLink does not hold {count(own.groups_off_nvlink, 'tensor or expert group')}")
    try:
        nodes = choose(grid, sorted(alike, key=lambda node: natural(node.name)), paths)
        best = _cost(pool, request, _seats(grid, nodes))
        flaws += _worse(own, best)
        better = {"nodes": [node.name for node in nodes], **best._asdict()}
    except NoRoom as refusal:
        better = None
        notes.append(f"there is no other place to compare with: {refusal}")
    if troubled := [name for name in names if name in pool.out]:
        notes.append(f"a new job would keep off {hosts(troubled)}: {pool.out[troubled[0]]}; see `raild status`")
    if grid.ranks == grid.dp:
        notes.append("with no --tp or --pp, all its ranks are taken for one data-parallel group")
    unsure = own.groups_off_nvlink is None or (own.unit_count > 1 and not better)
    return {
        "job_id": job_id,
        "grade": "poor" if flaws else "unknown" if unsure else "good",
        "flaws": flaws,
        "rank_basis": basis,
        "nodes": names,
        **_common(pool, request, seats, own, notes),
        **({"stages": []} if basis is Basis.UNKNOWN else {}),
        "best": better,
    }


def _worse(own: Cost, best: Cost) -> Iterator[str]:
    split, least = own.data_groups_across_units, best.data_groups_across_units or 0
    if split and split > least:
        yield f"it splits {count(split, 'data-parallel group')} between units, where {least or 'none'} need be"
    if own.unit_count > best.unit_count:
        yield f"it spans {own.unit_count} units, where {best.unit_count} would do"
    steps, fewest = (len(cost.pipeline_steps_across_units or ()) for cost in (own, best))
    if steps > fewest:
        yield f"its pipeline crosses units {count(steps, 'time')}, where {fewest or 'none'} would do"


def _sift(pool: Pool, request: Request) -> tuple[list[Node], dict[str, list[str]], list[str]]:
    """Return the nodes that can be used, sorted by name; the others, by reason; and notes."""
    fabric, find = pool.paths.fabric, pool.paths.fabric.node_names.find
    allowed, excluded = set(map(find, request.nodes or ())), set(map(find, request.exclude))
    free: list[Node] = []
    left_out: dict[str, list[str]] = {}
    offered = (n for n in fabric.gpu_nodes if (request.nodes is None or n.name in allowed) and n.name not in excluded)
    # Where there are only PCIe cards to choose from, waiting will not bring NVLink.
    needs_nvlink = request.grid.needs_nvlink and not all(map(on_pcie, offered))
    for node in sorted(fabric.gpu_nodes, key=lambda node: natural(node.name)):
        obstacles = {
            "not in --nodes": request.nodes is not None and node.name not in allowed,
            "in --exclude": node.name in excluded,
            "running a job": node.name in pool.tenants,
            pool.out.get(node.name, ""): node.name in pool.out,
            "with a name that Slurm cannot take": not hostlist.can_hold(node.name),
            "with a GPU that has no known way to a leaf": node.unit is None or pool.paths.unwired(node),
            "with GPUs that NVLink does not join": needs_nvlink and on_pcie(node),
        }
        if reason := next((reason for reason, holds in obstacles.items() if holds), None):
            left_out.setdefault(reason, []).append(node.name)
        else:
            free.append(node)
    notes = [
        f"{option} names hosts that are not on this fabric: {hosts(unknown[:_MAX_STRANGERS])}"
        for option, names in (("--nodes", request.nodes or ()), ("--exclude", request.exclude))
        if (unknown := [name for name in names if not find(name)])
    ]
    if pool.doubt:
        fix = "all in --nodes are taken to be" if request.nodes else "give the idle ones as --nodes"
        notes.insert(0, f"raild cannot know which nodes are free: {pool.doubt}; {fix}")
    return free, left_out, notes


def _seats(grid: Grid, nodes: Sequence[Node]) -> list[Gpu]:
    return [Gpu(node.name, gpu) for node in nodes for gpu in range(node.gpu_count)][: grid.ranks]


def _cost(pool: Pool, request: Request, seats: Sequence[Gpu]) -> Cost:
    otherwise = request.speed_bps
    return cost(request.grid, seats, pool.paths, request.gradient_bytes, lambda link: pool.speed(link) or otherwise)


def _common(pool: Pool, request: Request, seats: Sequence[Gpu], own: Cost, notes: list[str]) -> dict[str, Any]:
    grid, paths, fabric = request.grid, pool.paths, pool.paths.fabric
    nics = [nic for seat in seats for nic in paths.nics(seat)]
    speeds = set(map(pool.speed, paths.wires(nics)))
    basis = Basis.OBSERVED if None not in speeds else Basis.DECLARED if request.speed_given else Basis.ASSUMED
    if request.gradient_bytes and basis is Basis.ASSUMED:
        notes.append(
            f"links of unknown speed are assumed to run at {gigabits(request.speed_bps / 8)}; --link-speed sets that"
        )
    if request.speed_given and basis is Basis.OBSERVED:
        notes.append("--link-speed is not used: the speeds of these links are known")
    if len(known := sorted(filter(None, speeds))) > 1:
        notes.append(
            f"its links run at {gigabits(known[0] / 8)} to {gigabits(known[-1] / 8)}, and the slowest sets the pace"
        )
    if any(nic.rail_basis is Basis.ASSUMED for nic in nics):
        notes.append("the GPUs of a node are assumed from its NICs; gpu_index in a cabling table declares them")
    if own.unit_count > 1 and paths.unseen:
        notes.append("nothing is known above some leaves, so non-blocking spines are assumed to join them")
    if fabric.layout is Layout.RAIL_ONLY and changes_rail(grid, seats, paths):
        notes.append("some of its traffic changes rail, which with no spine takes PXN; do not set NCCL_PXN_DISABLE")
    if grid.needs_nvlink and (cards := [seat.node for seat in seats if on_pcie(fabric.nodes[seat.node])]):
        notes.append(f"NVLink does not join all the GPUs of {hosts(cards)}, so tensor and expert traffic may take PCIe")
    if request.gradient_bytes and grid.ep > 1:
        notes.append("gradients are counted as for a dense model, which overstates those of the experts")
    stages = []
    for ranks in grid.pipelines.T.tolist():
        names = list(dict.fromkeys(seats[rank].node for rank in sorted(ranks)))
        stages.append({"nodes": names, "units": list(dict.fromkeys(fabric.nodes[name].unit for name in names))})
    return {
        **asdict(grid),
        "etp": grid.etp or grid.tp,
        "rank_count": grid.ranks,
        "stages": stages,
        "gradient_bytes_per_gpu": request.gradient_bytes,
        **own._asdict(),
        "speed_basis": basis,
        "free_known": not pool.doubt,
        "notes": notes,
    }
