"""The kinds of panel, and their links. In none of them does missing data take the colour of health."""

from grafana_foundation_sdk.builders import common as options
from grafana_foundation_sdk.builders import dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from dashboards.promql import scoped

DATASOURCE = common.DataSourceRef(type_val="prometheus", uid="${datasource}")
KEPT = ("datasource", "job", "cluster", "instance", "rail", "unit", "job_id")
# Every rank and wire of one rail of 8,192 GPUs with bonded NICs.
MAX_ROWS = 2048

Panel = stat.Panel | table.Panel | timeseries.Panel
# A value, then its word and colour.
Words = dict[int, tuple[str, str]]
UNKNOWN = ("unknown", "purple")
HEALTH: Words = {
    0: ("ok", "green"),
    1: UNKNOWN,
    2: ("link down", "yellow"),
    3: ("warning", "orange"),
    4: ("CRITICAL", "red"),
    5: ("LEAF DOWN", "dark-red"),
}
LINK: Words = {0: ("up", "green"), 1: UNKNOWN, 2: ("DOWN", "red")}

# The dashboard that a click on each label opens.
_BOARDS = {"rail": "rail", "job_id": "job", "switch": "leaf", "far_switch": "leaf", "node": "node"}
_WIDTHS = {"summary": 520, "rail": 60, "rank": 70, "gpu": 60}


def address(board: str) -> str:
    """Grafana percent-decodes a whole link before it follows it, after which `+`, `&` and `#` in a name mean something
    else. It leaves alone a link that cannot be decoded, as one with %FF, which is no UTF-8.
    """
    return f"/d/raild-{board}?encoded=%FF"


def _link(board: str, *also_kept: str, **picked: str) -> dashboard.DashboardLink:
    """It sets the picked variables from Grafana's macros, and keeps the others and the time."""
    parts = [f"${{{name}:queryparam}}" for name in (*KEPT, *also_kept) if name not in picked]
    parts += [f"var-{name}=${{{macro}:percentencode}}" for name, macro in picked.items()]
    url = f"{address(board)}&{'&'.join(parts)}&${{__url_time_range}}"
    return dashboard.DashboardLink(f"Open this {board.removesuffix('s')}").url(url)


def _mappings(words: Words) -> list[model.ValueMapping]:
    return [
        model.ValueMap({str(value): model.ValueMappingResult(*look) for value, look in words.items()}),
        model.SpecialValueMap(
            model.DashboardSpecialValueMapOptions(model.SpecialValueMatch.NULL, model.ValueMappingResult(*UNKNOWN))
        ),
    ]


def _steps(base: str, *steps: tuple[float, str]) -> dashboard.ThresholdsConfig:
    thresholds = [model.Threshold(color=base), *(model.Threshold(*step) for step in steps)]
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(thresholds)


def _set(values: dict[str, object]) -> list[model.DynamicConfigValue]:
    return [model.DynamicConfigValue(key, value) for key, value in values.items()]


def _query(expr: str, ref_id: str = "A") -> prometheus.Dataquery:
    return prometheus.Dataquery().expr(scoped(expr)).ref_id(ref_id).datasource(DATASOURCE)


def _panel(panel, title: str, description: str, unit: str, width: int, height: int):
    return panel.title(title).description(description).unit(unit).datasource(DATASOURCE).span(width).height(height)


def tile(
    title: str, description: str, expr: str, *, alarm: str = "red", calm: str = "green", words: Words | None = None
) -> stat.Panel:
    """`calm` at 0 and in the colour of `alarm` from 1; plain if there is none. Absent data takes the base colour."""
    steps = ((0, calm), (1, alarm)) if alarm else ((0, "blue"),)
    return (
        _panel(stat.Panel(), title, description, "none", 4, 4)
        .with_target(_query(expr).instant())
        .reduce_options(options.ReduceDataOptions().calcs(["last"]))
        .graph_mode(common.BigValueGraphMode.NONE)
        .color_mode(common.BigValueColorMode.BACKGROUND)
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.THRESHOLDS))
        .thresholds(_steps(UNKNOWN[1], *steps))
        .mappings(_mappings(words or {}))
        .no_value(UNKNOWN[0])
    )


def graph(
    title: str, description: str, unit: str, lines: dict[str, str], width: int = 8, *, from_zero: bool = True
) -> timeseries.Panel:
    """`lines` holds a query for each legend. A line of one rail leads to that rail."""
    legend = options.VizLegendOptions().show_legend(True).display_mode(common.LegendDisplayMode.TABLE)
    tooltip = options.VizTooltipOptions().mode(common.TooltipDisplayMode.MULTI).sort(common.SortOrder.DESCENDING)
    panel = (
        _panel(timeseries.Panel(), title, description, unit, width, 8)
        .legend(legend.placement(common.LegendPlacement.RIGHT).calcs(["max"]).sort_by("Max").sort_desc(True))
        .tooltip(tooltip)
        .span_nulls(False)
        .no_value("Not reported")
    )
    if from_zero:
        panel.min(0)
    for position, (name, expr) in enumerate(lines.items()):
        panel.with_target(_query(expr, chr(ord("A") + position)).legend_format(name).range())
    return panel.data_links([_link("rail", rail="__field.labels.rail")]) if "rail {{rail}}" in lines else panel


def _table(title: str, description: str, expr: str, width: int, unit: str, words: Words | None) -> table.Panel:
    """Labels have the unit "string", or Grafana would show, and link to, job 007 as 7."""
    numbers: dict[str, object] = {"unit": unit}
    if words:
        numbers |= {"mappings": _mappings(words), "custom.cellOptions": {"type": "color-background", "mode": "basic"}}
    return (
        _panel(table.Panel(), title, description, "string", width, 9)
        .with_target(_query(expr).instant().format(PromQueryFormat.TABLE))
        .thresholds(_steps("transparent"))
        .min_width(80)
        .cell_options(common.TableAutoCellOptions())
        .no_value("Nothing listed. That is no proof of health unless the tiles above are green.")
        # Or each empty cell would show that text.
        .override_by_field_type("string", _set({"noValue": ""}))
        .override_by_field_type("number", _set(numbers))
    )


def listing(
    title: str,
    description: str,
    columns: str,
    value: str,
    expr: str,
    *,
    width: int = 12,
    unit: str = "none",
    words: Words | None = None,
    limit: int = MAX_ROWS,
    leads_to_cable: bool = True,
    lowest_first: bool = False,
) -> table.Panel:
    """A row for each combination of the labels in `columns`, with the highest value first."""
    names = columns.split(", ")
    order = {name: position for position, name in enumerate(["Value", *names])}
    organize = {"excludeByName": {"Time": True}, "indexByName": order, "renameByName": {"Value": value}}
    pick, merge = ("bottomk", "min") if lowest_first else ("topk", "max")
    expr = f"{pick}({limit}, {merge} by ({columns}) ({expr}))"
    panel = (
        _table(title, f"{description} At most {limit:,} rows.", expr, width, unit, words)
        .with_transformation(model.DataTransformerConfig("organize", options=organize))
        .sort_by([options.TableSortByFieldState().display_name(value).desc(not lowest_first)])
    )
    for name in names:
        settings: dict[str, object] = {"custom.width": _WIDTHS[name]} if name in _WIDTHS else {}
        if name in _BOARDS:
            picked = {name.removeprefix("far_"): "__value.raw"}
            if name == "rail" and "unit" in names:
                picked["unit"] = "__data.fields.unit"
            settings["links"] = [_link(_BOARDS[name], **picked).build()]
        elif name == "port" and leads_to_cable:
            # Where no column has the switch, it is the picked one.
            kept, switch = ((), {"switch": "__data.fields.switch"}) if "switch" in names else (("switch",), {})
            settings["links"] = [_link("cables", *kept, **switch, port="__value.raw").build()]
        elif name == "url":
            settings["links"] = [dashboard.DashboardLink("Open the evidence").url("${__value.raw:raw}").build()]
        elif name in ("summary", "action", "jobs"):
            settings["custom.inspect"] = True
        if settings:
            panel.override_by_name(name, _set(settings))
    return panel


def matrix(title: str, description: str, expr: str, width: int, words: Words | None = None) -> table.Panel:
    """A row for each unit and a column for each rail. A cell leads to its rail."""
    pivot = {"rowField": "unit", "columnField": "rail", "valueField": "Value", "emptyValue": "null"}
    order = {name: position for position, name in enumerate(["unit\\rail", *map(str, range(32))])}
    organize = {"indexByName": order, "renameByName": {"unit\\rail": "unit"}}
    cell = {"links": [_link("rail", rail="__field.name", unit="__data.fields.unit").build()], "noValue": "-"}
    return (
        _table(title, description, expr, width, "none", words)
        .with_transformation(model.DataTransformerConfig("sortBy", options={"sort": [{"field": "unit"}]}))
        .with_transformation(model.DataTransformerConfig("groupingToMatrix", options=pivot))
        .with_transformation(model.DataTransformerConfig("organize", options=organize))
        .override_by_field_type("number", _set(cell))
    )
