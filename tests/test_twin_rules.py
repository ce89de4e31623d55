"""The rules that let one instance stand in for another, or mute it, under promtool. Each step is 15 s."""

import json

import yaml

from tests.corpus import ROOT
from tests.lab.programs import need, run

STEPS = 48
LEAF = 'id="X", kind="leaf_down", switch="leaf1"'
TARGET = 'target="leaf1", source="snmp", kind="switch"'


def series(name, instance, labels="", value=1, since=0, until=STEPS):
    values = ["_"] * since + [str(value)] * (until - since) + ["stale"]
    return {"series": f'raild_{name}{{job="raild", instance="{instance}", {labels}}}', "values": " ".join(values)}


def daemon(name, cluster="c", shard=0, shards=1, until=STEPS, then="0x48"):
    """From `until` it cannot be scraped, and its `up` goes on as `then` says."""
    own = {"ready": ("", 1), "snapshot_age_seconds": ("", 1), "interval_seconds": ("", 10)}
    own |= {"shard_info": (f'cluster="{cluster}", shard="{shard}"', 1), "shards": (f'cluster="{cluster}"', shards)}
    up = {"series": f'up{{job="raild", instance="{name}"}}', "values": f"1x{until - 1} {then}"}
    return [up, *(series(metric, name, *rest, until=until) for metric, rest in own.items())]


def finding(instance, labels=LEAF, severity="critical", cluster="c", **span):
    return series("finding", instance, f'{labels}, cluster="{cluster}", severity="{severity}"', **span)


def window(instance, **span):
    return series("maintenance_windows", instance, **span)


def muted(instance, labels=LEAF, cluster="c", shard=0, **span):
    told = series("finding_in_maintenance", instance, f'id="X", cluster="{cluster}", shard="{shard}"', **span)
    return [told, finding(instance, labels, "info", cluster, **span)]


def case(name, inputs, query, expected):
    """`expected` has the number of series that the query gives, by step."""
    checks = [
        {"expr": f"count({query}) or vector(0)", "eval_time": f"{15 * step}s", "exp_samples": [{"value": number}]}
        for step, number in expected.items()
    ]
    return {"name": name, "interval": "15s", "input_series": inputs, "promql_expr_test": checks}


def firing(names):
    return f'ALERTS{{alertname=~"Raild({names})", alertstate="firing", severity!="info"}}'


def standing_in():
    """The instance a has a page open when it stops. Its twin b does not see that fault."""
    tried, answers = series("target_poll_failures_total", "b", TARGET, 0), series("target_up", "b", TARGET)
    lacks = {
        "an unpolled target": [tried, answers, series("target_poll_failures_total", "b", 'target="gpu1"', 0)],
        "a failing inventory": [tried, answers, series("inventory_up", "b", 'inventory="nodes"', 0)],
        "no device that answers": [tried, series("target_up", "b", TARGET, 0)],
    }
    for what, own in {"nothing amiss": [tried, answers], **lacks}.items():
        unable, rest = int(what in lacks), [finding("a", until=4), *daemon("b"), *own]
        stops, vanishes = ([*daemon("a", until=4, then=then), *rest] for then in ("0x48", "stale"))
        yield case(f"a twin with {what}", stops, firing("Down|LeafDown"), {16: 2 * unable})
        yield case(f"a twin with {what}, as a backup", stops, firing("TwinDown"), {16: 1 - unable})
        yield case(f"a twin with {what}, of a vanished host", vanishes, firing("LeafDown"), {16: unable})
    mends = [
        *daemon("a", until=4),
        finding("a", until=4),
        *daemon("b"),
        tried,
        series("target_up", "b", TARGET, since=8),
    ]
    yield case("a twin that has finished its discovery", mends, firing("LeafDown"), {7: 1, 9: 0})
    retired = [*daemon("a", shard=1, shards=2, until=4, then="stale"), finding("a", until=4), tried, answers]
    yield case("a shard that is no longer needed", [*retired, *daemon("b")], firing("LeafDown"), {3: 1, 8: 0})
    yield case("a shard that is still needed", [*retired, *daemon("b", shards=2)], firing("LeafDown"), {16: 1})


def muting():
    """The window is given to a."""
    a, b, never = [*daemon("a"), window("a")], [*daemon("b"), finding("b", since=2)], dict.fromkeys(range(18), 0)
    shards = [*daemon("a", shards=2), window("a"), *daemon("b", shard=1, shards=2)]
    blind = 'id="X", kind="monitor_blind"'
    cases = {
        "both see the work": ([*a, *muted("a"), *b], never),
        "the twin sees it first and last": (
            [*a, *muted("a", since=4, until=10), *daemon("b"), finding("b", since=2, until=14)],
            never,
        ),
        "the window ends with the fault still there": (
            [*daemon("a"), window("a", until=8), *muted("a", until=8), finding("a", since=8), *b],
            {7: 0, 8: 1},
        ),
        "the instance with the window stops": (
            [*daemon("a", until=8), window("a", until=8), *muted("a", until=8), *b],
            {26: 0, 28: 1},
        ),
        "a fault outside the window": ([*a, finding("a", since=3), *b], {3: 1}),
        "a fault that each sees outside its own window": ([*a, finding("a", since=2), window("b"), *b], {2: 1}),
        "a fault that only the twin sees": ([*a, *b], {5: 0, 6: 1}),
        "a window on other hardware opens during a page": ([*daemon("a"), window("a", since=3), *b], {2: 1, 4: 1}),
        "the mute is not a window's": ([*daemon("a"), finding("a", severity="info"), *b], {2: 1}),
        "another cluster": ([*daemon("a", "d"), window("a"), *muted("a", cluster="d"), *b], {2: 1, 9: 1}),
        "clusters with no name": (
            [*daemon("a", ""), window("a"), *muted("a", cluster=""), *daemon("b", ""), finding("b", cluster="")],
            {1: 1, 9: 1},
        ),
        "another shard sees the same switch": ([*shards, *muted("a"), finding("b")], never),
        "another shard has a fault of its own": ([*shards, finding("b", since=2)], {2: 1}),
        "another shard is blind too": ([*shards, *muted("a", blind), finding("b", blind)], {1: 1, 9: 1}),
    }
    for name, (inputs, expected) in cases.items():
        yield case(name, inputs, firing("LeafDown|MonitorBlind"), expected)


def disagreeing():
    shards = [*daemon("a", shards=2), *daemon("b", shard=1, shards=2), series("target_up", "b", TARGET, 0)]
    told = finding("b", 'id="U", kind="target_unreachable", switch="leaf1"', "warning")
    for name, answers, more, expected in (("one", 1, [], 1), ("no", 0, [], 0), ("one telling", 1, [told], 0)):
        inputs = [*shards, series("target_up", "a", TARGET, answers), *more]
        yield case(f"{name} shard reaches a switch", inputs, 'ALERTS{alertname="RaildShardsDisagree"}', {2: expected})


def test_twins_stand_in_for_each_other_and_share_their_windows(tmp_path):
    need("promtool")
    # The dashboards' rules and the other alerts would take most of the time.
    alerts = {f"Raild{name}" for name in ("LeafDown", "MonitorBlind", "Down", "TwinDown", "ShardsDisagree")}
    recorded, alerting = (
        yaml.safe_load((ROOT / f"config/{name}-rules.yml").read_text())["groups"] for name in ("recording", "alert")
    )
    rules = [rule for group in recorded if group["name"] == "raild-findings" for rule in group["rules"]]
    rules += [rule | {"annotations": {}} for group in alerting for rule in group["rules"] if rule["alert"] in alerts]
    cases = [*standing_in(), *muting(), *disagreeing()]
    (tmp_path / "rules.yml").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    (tmp_path / "cases.yml").write_text(
        json.dumps({"rule_files": ["rules.yml"], "evaluation_interval": "15s", "tests": cases})
    )
    run("promtool", "test", "rules", tmp_path / "cases.yml")
