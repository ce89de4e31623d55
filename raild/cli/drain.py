import time
from pathlib import Path
from typing import Annotated

import typer

from raild.cli import terminal
from raild.cli.client import ask
from raild.cli.options import DEFAULT_URL, Json, Url
from raild.cli.order import order, user_name
from raild.formats import when
from raild.model.answers.findings import DrainAction
from raild.model.answers.nodes import DrainPlan, Nodes
from raild.model.drain import KUBERNETES, SLURM, Ledger, Versioned
from raild.model.errors import RaildError


def drain(
    apply: Annotated[bool, typer.Option("--apply", help="Carry the plan out, with your own rights.")] = False,
    reset: Annotated[bool, typer.Option("--reset", help="Reset the breaker, and change no node.")] = False,
    scheduler: Annotated[
        str | None, typer.Option(metavar="NAME", help="slurm or kubernetes; by default, the one that the daemon reads.")
    ] = None,
    kubeconfig: Annotated[
        Path | None, typer.Option(metavar="FILE", help="By default KUBECONFIG, ~/.kube/config or the pod's account.")
    ] = None,
    limit: Annotated[
        str | None,
        typer.Option(
            metavar="N", help="The breaker's limit, as 64 or 20%; by default 10% or one unit, if that is more."
        ),
    ] = None,
    well_for: Annotated[
        str, typer.Option(metavar="DURATION", help="For how long a node must be seen fit before it is resumed.")
    ] = "10m",
    url: Url = DEFAULT_URL,
    as_json: Json = False,
) -> None:
    """List the nodes to drain and to resume. Only --apply changes any, and it never kills or evicts a job.

    Exits 1 if the breaker has tripped or, without --apply, if there are nodes to drain. Exits 2 if an action failed,
    or if the daemon is starting, stale or blind.
    """
    import asyncio

    from raild.act import plan
    from raild.act.run import Busy

    if apply and reset:
        raise RaildError("give --reset alone, and read the plan before the next --apply")
    if not (well_seconds := when.seconds(well_for)):
        raise RaildError("--well-for should be a duration above zero, such as 10m")
    if scheduler not in (None, SLURM, KUBERNETES) or (kubeconfig and scheduler == SLURM):
        raise RaildError("--scheduler should be slurm or kubernetes, and --kubeconfig goes only with kubernetes")
    asked = time.monotonic()
    seen: Nodes = ask(url, "nodes")
    names = [scheduler] if scheduler else [KUBERNETES] if kubeconfig else seen["schedulers"]
    most = plan.limit_of(seen, limit)

    async def work() -> DrainPlan:
        from raild.act.kubernetes import Kubernetes
        from raild.act.run import Run
        from raild.act.slurm import Slurm
        from raild.sources.kubernetes import ledger
        from raild.sources.kubernetes.settings import KubernetesSettings

        client = KubernetesSettings.model_construct(kubeconfig=kubeconfig).client() if KUBERNETES in names else None
        slurm = Slurm(lambda: _ledger(url, SLURM), lambda old, new: order(url, "drain", old, ledger=new)["version"])
        own = Kubernetes(client, ask(url, "ledgers").get("config_map") or ledger.DEFAULT) if client else slurm
        run = Run(own, seen, asked, user_name(), most, well_seconds)
        try:
            if client and apply:
                # Unless the daemon follows the ledger, no action would reach history, and the breaker could not alert.
                _ledger(url, KUBERNETES)
            return await (run.apply() if apply else run.reset() if reset else run.plan())
        finally:
            if client:
                await client.aclose()

    if len(names) == 1:
        try:
            made = asyncio.run(work())
        except Busy as busy:
            if reset:
                raise
            terminal.warn(str(busy))
            made = plan.empty(most)
            if not as_json:
                return
    elif names or apply or reset:
        raise RaildError("the daemon does not read exactly one of Slurm and Kubernetes; give --scheduler")
    else:
        standings = {node["node"]: plan.Standing() for node in seen["nodes"]}
        made = plan.make(seen, standings, Ledger(), most, well_seconds)
    terminal.report(made, _show_reset if reset else lambda made: _show(made, applied=apply), as_json)
    if any(action["outcome"] == "failed" for action in made["actions"]):
        raise typer.Exit(2)
    raise typer.Exit(1 if made["breaker"] or (made["drain"] and not apply) else 0)


def _ledger(url: str, scheduler: str) -> Versioned:
    from raild.formats import drain_ledger

    answer = ask(url, "ledgers")
    if problem := answer["problems"].get(scheduler):
        raise RaildError(f"the daemon cannot keep the record of drains, so nothing is changed: {problem}")
    text, version = answer["ledgers"][scheduler]
    return Versioned(drain_ledger.load(text), version)


def show_actions(actions: list[DrainAction]) -> None:
    rows = (
        (
            a["time"],
            a["action"],
            a["node"],
            a["outcome"],
            a["user"],
            "; ".join(filter(None, (a["detail"], a["reason"]))),
        )
        for a in actions
    )
    if actions:
        terminal.table(("time", "action", "node", "outcome", "by", "reason"), ((row, "") for row in rows))


def _show_reset(made: DrainPlan) -> None:
    done = "The breaker is reset. `raild drain` shows what the next run will do."
    terminal.say(done if made["actions"] else "The breaker has not tripped.")


def _show(made: DrainPlan, *, applied: bool) -> None:
    lists = {"drain": made["drain"], "resume": made["resume"]} if made["breaker"] or not applied else {}
    steps = ((verb, step) for verb, own in (lists | {"leave": made["leave"]}).items() for step in own)
    if rows := [((verb, step["node"], step["finding_id"], step["reason"]), "") for verb, step in steps]:
        terminal.table(("plan", "node", "finding", "reason"), rows)
    show_actions(made["actions"])
    if made["breaker"]:
        advice = "Check the findings; then `raild drain --reset` resets it, and --limit allows more."
        terminal.say(f"The breaker stops all draining and resuming: {made['breaker']}. {advice}", "red")
    elif not made["drain"] and not made["resume"]:
        terminal.say("No node is to be drained or resumed.")
    if not made["scheduler"]:
        terminal.say_notes(["no scheduler was asked which nodes are drained already; give --scheduler"])
