"""The source of the Grafana dashboards. `make generated` writes the JSON beside it."""

import json

from grafana_foundation_sdk.builders import dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.builders.common import TableSortByFieldState
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

DATASOURCE = common.DataSourceRef(type_val="prometheus", uid="${datasource}")
RAILD = 'job=~"$job", instance=~"$instance"'
RAIL = f'{RAILD}, rail="$rail"'


def _variable(name: str, query: str, *, several: bool = False) -> dashboard.QueryVariable:
    variable = (
        dashboard.QueryVariable(name)
        .label(name)
        .datasource(DATASOURCE)
        .query(query)
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.NUMERICAL_ASC)
    )
    return variable.multi(True).include_all(True).all_value(".+") if several else variable


def _panel(panel, title: str, description: str, unit: str, width: int, height: int, query: prometheus.Dataquery):
    return (
        panel.title(title)
        .description(description)
        .unit(unit)
        .datasource(DATASOURCE)
        .span(width)
        .height(height)
        .with_target(query.ref_id("A").datasource(DATASOURCE))
    )


def _stat(title: str, description: str, unit: str, expr: str, red_from: float) -> stat.Panel:
    steps = [model.Threshold(color="green"), model.Threshold(red_from, "red")]
    no_data = model.ValueMappingResult("no data", "orange")
    unknown = model.SpecialValueMap(model.DashboardSpecialValueMapOptions(model.SpecialValueMatch.NULL, no_data))
    return (
        _panel(stat.Panel(), title, description, unit, 6, 4, prometheus.Dataquery().expr(expr).instant())
        .thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
        .mappings([unknown])
    )


def _table(title: str, description: str, width: int, expr: str, columns: list[str], value: str = "") -> table.Panel:
    query = prometheus.Dataquery().expr(expr).instant().format(PromQueryFormat.TABLE)
    options = {
        "excludeByName": {"Time": True, "Value": not value},
        "indexByName": {name: position for position, name in enumerate([*columns, "Value"])},
        "renameByName": {"Value": value} if value else {},
    }
    organize = model.DataTransformerConfig("organize", options=options)
    return _panel(table.Panel(), title, description, "none", width, 9, query).with_transformation(organize)


def _by_unit(title: str, description: str, unit: str, metric: str) -> timeseries.Panel:
    query = prometheus.Dataquery().expr(f"max by (unit) ({metric}{{{RAIL}}})").legend_format("{{unit}}").range()
    return _panel(timeseries.Panel(), title, description, unit, 8, 8, query).min(0)


def rail() -> dashboard.Dashboard:
    on_rail = f"and on (job, instance, switch) raild_link_info{{{RAIL}}}"
    leaves = f"raild_leaf_up{{{RAILD}}} {on_rail}"
    known_leaves = f'raild_switch_info{{{RAILD}, tier="leaf"}} {on_rail}'
    serious = f'raild_finding_rank_info{{{RAILD}, severity!="info"}}'
    ranks = f"raild_rank_info{{{RAIL}}} and on (job, instance, job_id, rank) {serious}"
    rank_columns = ["job_id", "rank", "node", "gpu", "hca", "switch", "port"]
    states = {"1": ("up", "green"), "0": ("DOWN", "red"), "-1": ("unknown", "orange")}
    state_names = model.ValueMap({value: model.ValueMappingResult(*look) for value, look in states.items()})
    panels = [
        _stat(
            "Leaves down",
            "Leaves of this rail with an open leaf_down finding.",
            "none",
            f"sum(1 - min by (switch) ({leaves}))",
            1,
        ),
        _stat(
            "Links down",
            "NIC wires of this rail that either end sees down.",
            "none",
            f"sum(max by (unit) (raild_rail_links_down{{{RAIL}}}))",
            1,
        ),
        _stat(
            "Ranks affected",
            "Ranks on this rail that a warning or critical finding names.",
            "none",
            f"sum(max by (job_id) (raild_job_ranks_affected{{{RAIL}}}))",
            1,
        ),
        _stat(
            "Targets silent",
            "Switches, nodes and schedulers that raild cannot read. The other panels are blind to these.",
            "none",
            f"sum(1 - min by (target, source) (raild_target_up{{{RAILD}}}))",
            1,
        ),
        _table(
            "Leaves",
            "Every leaf that a NIC of this rail is cabled to. Unknown means too few witnesses to tell.",
            8,
            f"min by (unit, switch) ({leaves}) or -max by (unit, switch) ({known_leaves})",
            ["unit", "switch"],
            value="state",
        )
        .mappings([state_names])
        .sort_by([TableSortByFieldState().display_name("state")])
        .override_by_name("state", [model.DynamicConfigValue("custom.cellOptions", {"type": "color-background"})]),
        _table(
            "Affected ranks",
            "The ranks on this rail that a warning or critical finding names, with the chain to the switch port.",
            16,
            f"max by ({', '.join(rank_columns)}) ({ranks})",
            rank_columns,
        ).no_value("No finding names a rank on this rail."),
        _by_unit(
            "ACK timeouts",
            "Senders that get no answer. Unlike throughput, this rises only on the rail that is at fault.",
            "cps",
            "raild_rail_ack_timeouts_per_second",
        ),
        _by_unit(
            "Congestion notifications obeyed",
            "How often this rail's senders were told to slow down.",
            "cps",
            "raild_rail_cnp_handled_per_second",
        ),
        _by_unit(
            "Throughput",
            "Sent by this rail's NICs. Collectives are synchronous: when one rail stops, all go quiet.",
            "Bps",
            "raild_rail_transmit_bytes_per_second",
        ),
    ]
    board = (
        dashboard.Dashboard("raild / Rail triage")
        .uid("raild-rail")
        .description("Pick a rail to see its leaves and its affected ranks.")
        .tags(["raild"])
        .readonly()
        .refresh("10s")
        .time("now-30m", "now")
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(_variable("job", "label_values(raild_build_info, job)", several=True))
        .with_variable(_variable("instance", 'label_values(raild_build_info{job=~"$job"}, instance)', several=True))
        .with_variable(_variable("rail", f"label_values(raild_rail_links_expected{{{RAILD}}}, rail)"))
    )
    for number, panel in enumerate(panels, 1):
        board.with_panel(panel.id(number))
    return board


def files() -> dict[str, str]:
    return {"rail.json": json.dumps(json.loads(JSONEncoder().encode(rail().build())), indent=2) + "\n"}
