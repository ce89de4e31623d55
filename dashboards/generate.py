"""Puts each dashboard's panels, variables and links together. `make generated` writes the JSON beside this file."""

import json
import re

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import dashboard as model

from dashboards import boards, cables, month, nvlink
from dashboards.panels import DATASOURCE, KEPT, address
from dashboards.promql import CABLE, CLUSTERS, STATUS, scoped

BOARDS = {
    "fabric": ("Fabric", boards.fabric),
    "rail": ("Rail triage", boards.rail),
    "job": ("Job", boards.job),
    "leaf": ("Leaf and ECMP", boards.leaf),
    "node": ("Node and NIC", boards.node),
    "cables": ("Cables", cables.board),
    "nvlink": ("NVLink and virtual rails", nvlink.board),
    "month": ("The month", month.board),
    "itself": ("raild itself", boards.itself),
}

# These have their own time range and refresh, since what they show moves slowly.
_SLOW = {"cables": ("now-7d", "5m"), "month": ("now-30d", "15m")}

# Each variable's query, and what its All stands for. A switch or a node is picked alone. Their lists do not follow
# the rail or the unit, since Grafana replaces a value that has dropped off its list with the first.
_VARIABLES = {
    "job": (f"label_values({STATUS}, job)", ".+"),
    # Clusters may share their devices' names and their jobs' ids, so one is picked, and All is only its instances.
    "cluster": (f'label_values({CLUSTERS}{{job=~"$job"}}, cluster)', None),
    "instance": (f'label_values({CLUSTERS}{{job=~"$job", cluster="$cluster"}}, instance)', ""),
    "rail": (scoped("label_values(raild_rail_links_expected, rail)"), ".*"),
    "unit": (scoped("label_values(raild_rail_links_expected, unit)"), ".*"),
    "job_id": (scoped("label_values(raild_job_info, job_id)"), ".*"),
    "switch": (scoped("label_values(raild_switch_info, switch)"), None),
    "node": (scoped("label_values(raild_nic_info, node)"), None),
    "hca": (scoped('label_values(raild_nic_info{node="$node"}, hca)'), ".*"),
    # Always all of its values. It spares Prometheus from reading every switch port for one node's wires.
    "leaves": (scoped('label_values(raild_link_info{node="$node"}, switch)'), ""),
    # A cable goes by its port on the leaf, or on the lower of two switches.
    "port": (
        'label_values({__name__=~"raild_(up)?link_info", job=~"$job", instance=~"$instance", switch="$switch"}, port)',
        None,
    ),
    # Like the leaves, these spare Prometheus from reading every port to find that cable's other end.
    "node_below": (scoped(f"label_values(raild_link_info{{{CABLE}}}, node)"), ""),
    "switch_above": (scoped(f"label_values(raild_uplink_info{{{CABLE}}}, far_switch)"), ""),
}
_HIDDEN = {"leaves", "node_below", "switch_above"}
# Defaults that the SDK writes, and Grafana's schema does not have.
_NOT_IN_SCHEMA = ("auto", "auto_min", "auto_count", "footer")


def _variable(name: str, *, shown: bool) -> dashboard.QueryVariable:
    query, everything = _VARIABLES[name]
    variable = (
        dashboard.QueryVariable(name)
        .label(name)
        .datasource(DATASOURCE)
        .query(query)
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.NATURAL_ASC)
        .hide(model.VariableHide.DONT_HIDE if shown else model.VariableHide.HIDE_VARIABLE)
    )
    if everything is not None:
        variable.multi(True).include_all(True).current(model.VariableOption(text=["All"], value=["$__all"]))
    return variable.all_value(everything) if everything else variable


def _board(name: str) -> dashboard.Dashboard:
    title, contents = BOARDS[name]
    since, refresh = _SLOW.get(name, ("now-30m", "30s"))
    critical = (
        dashboard.AnnotationQuery()
        .name("Critical findings")
        .datasource(DATASOURCE)
        .enable(True)
        .icon_color("red")
        .expr(scoped('group by (kind) (id:raild_health:code{severity="critical"})'))
        .step("5m" if name == "month" else "10s")
        .title_format("{{kind}}")
    )
    board = (
        dashboard.Dashboard(f"raild / {title}")
        .uid(f"raild-{name}")
        .description(contents.__doc__)
        .tags(["raild"])
        .readonly()
        .refresh(refresh)
        .time(since, "now")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .annotation(critical)
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
    )
    # Grafana's own list of dashboards by tag has addresses that we cannot write, and so would garble names.
    for other in (other for other in BOARDS if other != name):
        link = dashboard.DashboardLink(BOARDS[other][0]).type(model.DashboardLinkType.LINK).icon("dashboard")
        board.link(link.url(address(other)).include_vars(True).keep_time("month" not in (name, other)))
    used = {"cluster"}
    for number, panel in enumerate(contents(), 1):
        board.with_panel(panel.id(number))
        used.update(*(re.findall(r"\$(\w+)", target.expr) for target in panel.build().targets))
    # One that filters nothing here is hidden, and only handed on to the next dashboard.
    for variable in _VARIABLES:
        if variable in used or variable in KEPT:
            board.with_variable(_variable(variable, shown=variable in used - _HIDDEN))
    return board


def text(name: str) -> str:
    def known(members: dict[str, object]) -> dict[str, object]:
        return {key: value for key, value in members.items() if key not in _NOT_IN_SCHEMA}

    return json.dumps(json.loads(JSONEncoder().encode(_board(name).build()), object_hook=known), indent=2) + "\n"
