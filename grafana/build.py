"""Writes fleet.json and server.json: python grafana/build.py [FOLDER]"""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

DATASOURCE = options.DataSourceRef(type_val="prometheus", uid="${datasource}")
SERVER_UID = "triton-watchdog-server"
BYTES_PER_HOUR = "bytes"  # Grafana has no such unit, so the titles say "per hour"
HOUR, DAY = 3600, 86400
PLAIN = ((None, "blue"),)
ANY_IS_RED = ((None, "green"), (1, "red"))
TIME_LEFT = ((None, "red"), (6 * HOUR, "orange"), (14 * DAY, "green"))

Steps = Sequence[tuple[float | None, str]]


class Metrics:
    """Selectors narrowed by a dashboard's variables."""

    def __init__(self, instance_matcher: str) -> None:
        self.scope = f'job=~"$job", {instance_matcher}'

    def __call__(self, name: str, *matchers: str) -> str:
        return f"triton_watchdog_{name}{{{', '.join([self.scope, *matchers])}}}"

    def count(self, query: str) -> str:
        return self.or_zero(f"count({query})")

    def or_zero(self, query: str) -> str:
        """Zero only while a watchdog is there to say so."""
        return f"{query} or 0 * count({self('info')})"


def panel(builder: Any, title: str, description: str, unit: str, span: int, height: int) -> Any:
    return (
        builder.title(title)
        .description(description)
        .unit(unit)
        .datasource(DATASOURCE)
        .span(span)
        .height(height)
    )


def thresholds(steps: Steps) -> dashboard.ThresholdsConfig:
    return (
        dashboard.ThresholdsConfig()
        .mode(model.ThresholdsMode.ABSOLUTE)
        .steps([model.Threshold(value, colour) for value, colour in steps])
    )


def number(title: str, description: str, unit: str, query: str, steps: Steps = ANY_IS_RED) -> Any:
    return (
        panel(stat.Panel(), title, description, unit, 6, 4)
        .with_target(prometheus.Dataquery().ref_id("A").expr(query).instant())
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .graph_mode(options.BigValueGraphMode.NONE)
        .thresholds(thresholds(steps))
        .no_value("-")
    )


def lines(title: str, description: str, unit: str, queries: dict[str, str], span: int = 12) -> Any:
    """`queries` maps each legend to its query."""
    legend = common.VizLegendOptions().show_legend(True).display_mode(options.LegendDisplayMode.LIST)
    builder = panel(timeseries.Panel(), title, description, unit, span, 9)
    for ref, (name, query) in zip("ABCD", queries.items(), strict=False):
        builder.with_target(prometheus.Dataquery().ref_id(ref).expr(query).legend_format(name).range())
    return builder.legend(legend.placement(options.LegendPlacement.BOTTOM))


def rows(title: str, description: str, unit: str, query: str, labels: str, value: str, *, desc: bool) -> Any:
    """A table of these labels, sorted by the value. A server's name leads to its dashboard."""
    names = labels.split()
    link = {
        "title": "Open this server",
        "url": f"/d/{SERVER_UID}?${{datasource:queryparam}}&${{job:queryparam}}"
        "&var-instance=${__value.raw}&${__url_time_range}",
    }
    columns = {
        "excludeByName": {"Time": True},
        "indexByName": {name: index for index, name in enumerate([*names, "Value"])},
        "renameByName": {"Value": value},
    }
    return (
        panel(table.Panel(), title, description, unit, 12, 8)
        .with_target(
            prometheus.Dataquery()
            .ref_id("A")
            .expr(f"max by ({', '.join(names)}) ({query})")
            .instant()
            .format(PromQueryFormat.TABLE)
        )
        .with_transformation(model.DataTransformerConfig("organize", options=columns))
        .sort_by([common.TableSortByFieldState().display_name(value).desc(desc)])
        .override_by_name("instance", [model.DynamicConfigValue("links", [link])])
    )


def findings(metric: Metrics, labels: str) -> Any:
    return rows(
        "Findings",
        "What a person should know. Each kind has a section in the runbook.",
        "none",
        f"count by ({', '.join(labels.split())}) ({metric('finding')})",
        labels,
        "count",
        desc=True,
    )


def least_time_left(metric: Metrics) -> Any:
    query = f"min({metric('finding_time_to_limit_seconds')})"
    return number(
        "Least time left", "Until the first limit is reached. A dash: no forecast.", "s", query, TIME_LEFT
    )


def deaths_and_sleep(metric: Metrics) -> list[Any]:
    died = 'kind="server_died"'
    deaths = metric.or_zero(f"sum({metric('incidents', died)})")
    asleep = metric.count(metric("model_asleep"))
    saved = metric.or_zero(f"sum({metric('model_sleep_saved_bytes')})")
    return [
        number(
            "Triton down", "Servers that died and do not answer yet.", "none", f"sum({metric('triton_down')})"
        ),
        number("Deaths in 30 days", "The watchdog's page has the cause of each.", "none", deaths, PLAIN),
        number("Models asleep", "Each wakes on its next request.", "none", asleep, PLAIN),
        number("Saved by sleep", "Host and GPU memory together.", "bytes", saved, PLAIN),
    ]


def fullest_resources(metric: Metrics, legend: str) -> Any:
    return lines(
        "Open files, threads and mappings",
        "The ten that are nearest to their limits.",
        "percentunit",
        {legend: f"topk(10, {metric('resource_used')} / {metric('resource_limit')})"},
    )


def board(title: str, uid: str, panels: list[Any], *, many: bool) -> dashboard.Dashboard:
    def variable(label: str, selector: str, *, many: bool) -> dashboard.QueryVariable:
        return (
            dashboard.QueryVariable(label)
            .datasource(DATASOURCE)
            .query(f"label_values({selector}, {label})")
            .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
            .sort(model.VariableSort.ALPHABETICAL_ASC)
            .multi(many)
            .include_all(many)
        )

    builder = (
        dashboard.Dashboard(title)
        .uid(uid)
        .tags(["triton-watchdog"])
        .time("now-24h", "now")
        .refresh("1m")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(
            dashboard.DashboardLink("Dashboards")
            .type(model.DashboardLinkType.DASHBOARDS)
            .tags(["triton-watchdog"])
        )
        .with_variable(dashboard.DatasourceVariable("datasource").label("data source").type("prometheus"))
        .with_variable(variable("job", "triton_watchdog_info", many=True))
        .with_variable(variable("instance", 'triton_watchdog_info{job=~"$job"}', many=many).all_value(".+"))
    )
    scope = Metrics('instance=~"$instance"' if many else 'instance="$instance"')
    deploys = f"min by (model, version, change) ({scope('model_deploy_timestamp_seconds')}) * 1000"
    builder.build().annotations = {
        "list": [
            {
                "name": "Deploys",
                "datasource": DATASOURCE,
                "enable": True,
                "iconColor": "purple",
                "expr": deploys,
                "useValueForTime": True,
                "titleFormat": "{{model}}: new {{change}}",
                "textFormat": "version {{version}}",
            }
        ]
    }
    for identity, one in enumerate(panels, 1):
        builder.with_panel(one.id(identity))
    return builder


def fleet() -> dashboard.Dashboard:
    metric = Metrics('instance=~"$instance"')
    leaks = 'kind="leak"'
    panels = [
        number(
            "Servers leaking",
            "Servers with a confirmed leak, however slow.",
            "none",
            metric.count(f"count by (job, instance) ({metric('finding', leaks)})"),
        ),
        least_time_left(metric),
        number("Servers watched", "Watchdogs that answer.", "none", f"count({metric('info')})", PLAIN),
        number(
            "Watchdogs down",
            "Watchdogs that do not answer or have stalled. Their leaks are missing here.",
            "none",
            f"sum(1 - up{{{metric.scope}}}) + (sum({metric('stalled')}) or vector(0))",
        ),
        *deaths_and_sleep(metric),
        rows(
            "Who runs out first",
            "Time until growth reaches the limit, at the traffic of a usual day.",
            "s",
            metric("finding_time_to_limit_seconds"),
            "instance model series severity",
            "time left",
            desc=False,
        ),
        rows(
            "Who leaks",
            "Each confirmed leak. An empty model means that the data does not single one out.",
            BYTES_PER_HOUR,
            f"{metric('finding_growth_bytes_per_second', leaks)} * {HOUR}",
            "instance model series driver",
            "per hour",
            desc=True,
        ),
        findings(metric, "instance severity kind model"),
        lines(
            "Leaking servers by model",
            "A model that starts to leak on every replica at once came with a deployment.",
            "none",
            {"{{model}}": f"count by (model) (count by (job, instance, model) ({metric('finding', leaks)}))"},
        ).height(8),
        lines(
            "Closest to a limit",
            "The ten fullest series. Full and flat is normal for an LLM backend's GPU.",
            "percentunit",
            {"{{instance}} {{series}}": f"topk(10, {metric('memory_bytes')} / {metric('limit_bytes')})"},
        ),
        fullest_resources(metric, "{{instance}} {{role}} {{resource}}"),
    ]
    return board("Triton watchdog: fleet", "triton-watchdog-fleet", panels, many=True)


def server() -> dashboard.Dashboard:
    metric = Metrics('instance="$instance"')
    rising = "and on (series) " + metric("verdict", 'verdict=~"leak|growing"')
    memory, growth = metric("memory_bytes"), metric("growth_bytes_per_second")
    dashed = [model.DynamicConfigValue("custom.lineStyle", {"fill": "dash", "dash": [10, 10]})]
    red = [model.DynamicConfigValue("color", {"mode": "fixed", "fixedColor": "red"})]

    def count(title: str, description: str, name: str, matcher: str) -> Any:
        return number(title, description, "none", metric.count(metric(name, matcher)))

    panels = [
        count("Leaks", "Confirmed leaks, however slow.", "finding", 'kind="leak"'),
        least_time_left(metric),
        count("Problems", "Findings at warning or critical.", "finding", 'severity!="info"'),
        count("Sources lost", "Sources that are failing or hung.", "source_state", 'state=~"failing|hung"'),
        *deaths_and_sleep(metric),
        findings(metric, "severity kind model series"),
        rows(
            "Verdicts",
            "What the detector says of each series.",
            "bytes",
            f"{metric('verdict')} * ignoring (verdict) group_left () {memory}",
            "series verdict",
            "memory",
            desc=True,
        ),
        lines(
            "Memory, limit and forecast",
            "The dashed line is where a growing series will be 6 h later. Once it passes the red limit, "
            "less than 6 h is left. Series overlap, so do not add them up.",
            "bytes",
            {
                "{{series}}": memory,
                "{{series}} limit": metric("limit_bytes"),
                "{{series}} 6 h later": f"({memory} + {growth} * {6 * HOUR}) {rising}",
            },
            span=24,
        )
        .override_by_query("B", red)
        .override_by_query("C", dashed),
        lines(
            "Growth per hour, idle and under load",
            "Growth only under load follows requests. Growth while idle comes from a thread or timer.",
            BYTES_PER_HOUR,
            {
                "{{series}} idle": f"{metric('idle_growth_bytes_per_second')} * {HOUR} {rising}",
                "{{series}} under load": f"{metric('loaded_growth_bytes_per_second')} * {HOUR} {rising}",
            },
        ).override_by_query("A", dashed),
        lines(
            "Bytes left behind per request",
            "By the model that the data points to.",
            "bytes",
            {"{{model}} in {{series}}": metric("growth_per_request_bytes")},
        ),
        rows(
            "What each model costs",
            "The most that it has held since it was loaded.",
            "bytes",
            metric("model_peak_bytes"),
            "model memory basis",
            "peak",
            desc=True,
        ).height(9),
        lines(
            "Retained by each model",
            "Held now above the level after loading, which a recycle gives back.",
            "bytes",
            {"{{model}} {{memory}}": metric("model_retained_bytes")},
        ),
        lines(
            "The limit that the server needs",
            "It fits every model at its peak, and one recycle.",
            "bytes",
            {"{{memory}}": metric("needed_limit_bytes")},
        ),
        fullest_resources(metric, "{{role}} {{resource}}"),
        lines(
            "Requests",
            "Finished requests. An ensemble's requests count for its steps too.",
            "reqps",
            {"{{model}}": f"rate({metric('model_requests_total')}[$__rate_interval])"},
            span=8,
        ),
        lines(
            "Loads",
            "Loads of each model that the watchdog has seen so far: a lower bound.",
            "none",
            {"{{model}}": metric("model_loads_total")},
            span=8,
        ),
        lines(
            "Actions",
            "Recycles, sleeps and unloads so far, by outcome.",
            "none",
            {"{{action}} {{outcome}}": metric("actions_total")},
            span=8,
        ),
    ]
    return board("Triton watchdog: server", SERVER_UID, panels, many=False)


def main(folder: Path) -> None:
    for name, builder in {"fleet": fleet(), "server": server()}.items():
        text = json.dumps(builder.build(), cls=JSONEncoder, indent=2, sort_keys=True)
        (folder / f"{name}.json").write_text(text + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
