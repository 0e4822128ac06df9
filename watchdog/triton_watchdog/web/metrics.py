"""The metrics page. These tables are also the source of docs/metrics.md."""

import functools
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple

from prometheus_client import Metric, generate_latest
from prometheus_client.utils import floatToGoString

from triton_watchdog.core.findings import Finding
from triton_watchdog.core.report import DaemonReport
from triton_watchdog.core.units import HOUR
from triton_watchdog.core.verdicts import SeriesReport

PREFIX = "triton_watchdog_"
VERSION = version("triton-watchdog")
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

Labels = Mapping[str, Callable[[Any], str | None]]


@dataclass(frozen=True, slots=True)
class Scrape:
    report: DaemonReport
    stalled: bool


@dataclass(frozen=True, slots=True, eq=False)
class Definition:
    name: str
    help: str
    value: Callable[[Any], float | None]  # None is unknown, and left out
    labels: Labels = field(default_factory=dict)  # beside those of its group

    @property
    def type(self) -> Literal["counter", "gauge"]:
        return "counter" if self.name.endswith("_total") else "gauge"


@dataclass(frozen=True, slots=True)
class Group:
    """Metrics with one line for each item of a list in the report."""

    title: str
    items: Callable[[Scrape], Iterable[Any]]
    labels: Labels
    definitions: tuple[Definition, ...]


def _per_second(per_hour: float | None) -> float | None:
    return None if per_hour is None else per_hour / HOUR


def _only_model(finding: Finding) -> str | None:
    """A list of candidates would change from scrape to scrape, and an alert with it."""
    return finding.suspect or (finding.models[0] if len(finding.models) == 1 else None)


def _current_series(scrape: Scrape) -> list[SeriesReport]:
    return [
        replace(series, memory_bytes=None) if scrape.report.is_gone(series) else series
        for series in scrape.report.series
    ]


_FINDING_LABELS: Labels = {
    "finding": lambda f: f.id,
    "kind": lambda f: f.kind,
    "severity": lambda f: f.severity,
    "model": _only_model,
    "series": lambda f: f.series[0] if f.series else None,
    "driver": lambda f: f.driver,
}


class _InMemory(NamedTuple):
    """Something that is given once for the host, and once for all GPUs together."""

    memory: str
    value: Any
    model: str | None = None


def _by_memory(host: object, gpu: object, model: str | None = None) -> list[_InMemory]:
    return [_InMemory(*pair, model) for pair in (("host", host), ("gpu", gpu)) if pair[1] is not None]


def _costs(scrape: Scrape) -> list[_InMemory]:
    return [one for m in scrape.report.models for one in _by_memory(m.host_cost, m.gpu_cost, m.name)]


def _savings(scrape: Scrape) -> list[_InMemory]:
    asleep = ((model.name, model.sleep) for model in scrape.report.models if model.sleep)
    return [one for name, s in asleep for one in _by_memory(s.host_bytes_saved, s.gpu_bytes_saved, name)]


def _incident_ends(scrape: Scrape) -> Iterable[tuple[str, list[float]]]:
    ends: dict[str, list[float]] = defaultdict(list)
    for incident in scrape.report.incidents:
        ends[incident.kind].append(incident.until or 0)
    return ends.items()


@dataclass(frozen=True, slots=True)
class _Aged:
    """A source or sink, with its age on the report's own clock: the wall clock may have stepped."""

    status: Any
    now: float | None

    @property
    def age(self) -> float | None:
        if self.now is None or self.status.last_success is None:
            return None
        return max(0.0, self.now - float(self.status.last_success))


# fmt: off
GROUPS = (
    Group("Findings", lambda scrape: scrape.report.findings, _FINDING_LABELS, (
        Definition("finding", "1 for each current finding. Alert on this.", lambda f: 1),
        Definition("finding_time_to_limit_seconds", "Time until this finding's growth reaches the limit.",
                   lambda f: f.seconds_to_limit),
        Definition("finding_growth_bytes_per_second", "How fast this finding's memory grows.",
                   lambda f: _per_second(f.bytes_per_hour)),
        Definition("finding_growth_ratio", "Its share of all the growth under its limit, from 0 to 1.",
                   lambda f: f.growth_share),
        Definition("finding_last_known", "1 for a finding that is not current: Triton or its model is down.",
                   lambda f: f.last_known or None),
        Definition("finding_holder_info", "1 where the probe has named the object that keeps the memory.",
                   lambda f: 1 if f.holder else None,
                   {"holder": lambda f: f.holder, "line": lambda f: f.line and f"{f.line.file}:{f.line.number}"}),
    )),
    Group("Findings", lambda scrape: filter(scrape.report.is_silenced, scrape.report.findings), _FINDING_LABELS, (
        Definition("finding_silenced", "1 for a finding that a silence covers.", lambda f: 1),
    )),
    Group("Series", _current_series, {"series": lambda s: s.name}, (
        Definition("memory_bytes", "Memory held now. Series overlap, so do not add them up.",
                   lambda s: s.memory_bytes),
        Definition("limit_bytes", "The limit that it runs into, which other series may share.",
                   lambda s: s.limit_bytes),
        Definition("verdict", "1 for the current verdict of the series.", lambda s: 1,
                   {"verdict": lambda s: s.verdict}),
        Definition("growth_bytes_per_second", "Growth at the traffic of a usual day.",
                   lambda s: _per_second(s.bytes_per_hour)),
        Definition("idle_growth_bytes_per_second", "Growth while no request arrives.",
                   lambda s: _per_second(s.idle_bytes_per_hour)),
        Definition("loaded_growth_bytes_per_second", "Growth while requests arrive.",
                   lambda s: _per_second(s.loaded_bytes_per_hour)),
        Definition("growth_per_request_bytes", "Memory left behind by each request to the suspect.",
                   lambda s: s.bytes_per_request, {"model": lambda s: s.suspect}),
        Definition("growth_per_load_bytes", "Memory left behind by each load of the suspect.",
                   lambda s: s.bytes_per_load, {"model": lambda s: s.suspect}),
        Definition("retained_bytes", "Memory held above the level after loading.",
                   lambda s: s.retained_bytes),
        Definition("time_to_limit_seconds", "Time until that limit is reached, by all that grow under it.",
                   lambda s: s.seconds_to_limit),
    )),
    Group("Models", lambda scrape: scrape.report.models, {"model": lambda m: m.name}, (
        Definition("model_ready", "1 if Triton serves the model, else 0.",
                   lambda m: None if m.state is None else m.state == "READY"),
        Definition("model_requests_total", "Finished requests, failures included. Outlives reloads.",
                   lambda m: m.requests),
        Definition("model_loads_total", "Loads that the watchdog saw: a lower bound.", lambda m: m.loads),
        Definition("model_instances", "Its instances, whose costs are given together.", lambda m: m.instances),
        Definition("model_pending_requests", "Requests waiting in the model's queue.", lambda m: m.pending),
        Definition("model_info", "Always 1. An ensemble's backend is `ensemble`.", lambda m: 1,
                   {"backend": lambda m: m.backend}),
    )),
    Group("Models", lambda scrape: {one.model: one for one in scrape.report.deploys}.values(), {
        "model": lambda d: d.model, "version": lambda d: d.version, "change": lambda d: d.change,
    }, (
        Definition("model_deploy_timestamp_seconds", "When its version, files, config or Triton last changed.",
                   lambda d: d.time),
    )),
    Group("Costs", _costs, {
        "model": lambda c: c.model, "memory": lambda c: c.memory, "basis": lambda c: c.value.basis,
    }, (
        Definition("model_after_load_bytes", "What the model held once it was loaded.",
                   lambda c: c.value.after_load_bytes),
        Definition("model_peak_bytes", "The most that it has held since.", lambda c: c.value.peak_bytes),
        Definition("model_retained_bytes", "What it holds now, above the level after loading.",
                   lambda c: c.value.retained_bytes),
    )),
    Group("Costs", lambda scrape: _by_memory(scrape.report.needed_host_bytes, scrape.report.needed_gpu_bytes), {
        "memory": lambda n: n.memory,
    }, (
        Definition("needed_limit_bytes", "The limit that fits every model at its peak, and one recycle.",
                   lambda n: n.value),
    )),
    Group("Sleep", lambda scrape: [m for m in scrape.report.models if m.sleep], {"model": lambda m: m.name}, (
        Definition("model_asleep", "1 for each model that is asleep.", lambda m: 1),
        Definition("model_wake_seconds", "How long its first request is expected to wait.",
                   lambda m: m.sleep.wake_seconds),
    )),
    Group("Sleep", _savings, {"model": lambda s: s.model, "memory": lambda s: s.memory}, (
        Definition("model_sleep_saved_bytes", "Memory that its sleep frees.", lambda s: s.value),
    )),
    Group("Open files, threads and mappings", lambda scrape: scrape.report.resources, {
        "role": lambda r: r.role, "resource": lambda r: r.resource,
    }, (
        Definition("resource_used", "Open files or mappings of the role's fullest process, or all its threads.",
                   lambda r: r.used),
        Definition("resource_limit", "The most that it may have.", lambda r: r.limit),
    )),
    Group("Incidents and silences", _incident_ends, {"kind": lambda pair: pair[0]}, (
        Definition("incidents", "Incidents on record, from the last 30 days.", lambda pair: len(pair[1])),
        Definition("last_incident_timestamp_seconds", "When the latest one ended.", lambda pair: max(pair[1])),
    )),
    Group("Incidents and silences", lambda scrape: scrape.report.silences, {"model": lambda s: s.model}, (
        Definition("silence_end_timestamp_seconds", "When the silence of this name or pattern ends.",
                   lambda s: s.until),
    )),
    Group("Actions", lambda scrape: scrape.report.action_totals, {
        "action": lambda a: a.action, "outcome": lambda a: a.outcome,
    }, (
        Definition("actions_total", "Recycles, sleeps and unloads, by outcome.", lambda a: a.count),
        Definition("action_freed_bytes_total", "Host and GPU memory that actions gave back.",
                   lambda a: a.bytes_freed),
    )),
    Group("Sources", lambda scrape: [_Aged(source, scrape.report.time) for source in scrape.report.sources], {
        "source": lambda s: s.status.name,
    }, (
        Definition("source_state", "1 for the current state: ok, missing (never there), failing or hung.",
                   lambda s: 1, {"state": lambda s: s.status.state}),
        Definition("source_age_seconds", "Time since the source last answered.", lambda s: s.age),
        Definition("source_duration_seconds", "How long its last reading took.",
                   lambda s: s.status.duration_seconds),
        Definition("source_errors_total", "Readings that failed.", lambda s: s.status.errors),
    )),
    Group("Sinks", lambda scrape: [_Aged(sink, scrape.report.time) for sink in scrape.report.sinks], {
        "sink": lambda s: s.status.name,
    }, (
        Definition("sink_queued_messages", "Messages waiting in the outbox.", lambda s: s.status.queued),
        Definition("sink_sent_total", "Messages delivered.", lambda s: s.status.sent),
        Definition("sink_errors_total", "Attempts that failed.", lambda s: s.status.errors),
        Definition("sink_dropped_total", "Messages given up on.", lambda s: s.status.dropped),
        Definition("sink_age_seconds", "Time since the last delivery.", lambda s: s.age),
        Definition("sink_duration_seconds", "How long the last attempt took.",
                   lambda s: s.status.duration_seconds),
    )),
    Group("The watchdog", lambda scrape: [scrape], {}, (
        Definition("info", "Always 1. Its labels name the server and the versions.", lambda w: 1, {
            "server": lambda w: w.report.server, "version": lambda w: VERSION,
            "triton_version": lambda w: w.report.triton_version,
        }),
        Definition("stalled", "1 when sampling has stalled, so that every other metric is old.",
                   lambda w: w.stalled),
        Definition("restart_due", "1 when it is time to restart Triton, as nothing else will help.",
                   lambda w: w.report.restart_due is not None),
        Definition("triton_down", "1 from the death of Triton's process until Triton answers again.",
                   lambda w: w.report.triton_down_since is not None),
    )),
)
# fmt: on


def render(report: DaemonReport, *, stalled: bool) -> bytes:
    """Every sample comes from this report, so what leaves the report leaves the metrics."""
    scrape, page = Scrape(report, stalled), []
    for group in GROUPS:
        rows = [(item, _labels(group.labels, item)) for item in group.items(scrape)]
        for one in group.definitions if rows else ():
            lines = [
                (_text(one, labels + _labels(one.labels, item) if one.labels else labels), value)
                for item, labels in rows
                if (value := one.value(item)) is not None and value == value  # NaN is unknown too
            ]
            page += [header for (header, _), _ in lines[:1]]
            page += [f"{start} {floatToGoString(value)}\n" for (_, start), value in lines]  # type: ignore[no-untyped-call]
    return "".join(page).encode()


def _labels(labels: Labels, item: Any) -> tuple[tuple[str, str | None], ...]:
    return tuple([(name, read(item)) for name, read in labels.items()])


@functools.lru_cache(maxsize=4096)
def _text(definition: Definition, labels: tuple[tuple[str, str | None], ...]) -> tuple[str, str]:
    """A metric's header, and a line up to its value. Formatting those is most of a scrape's cost."""
    name = PREFIX + definition.name
    metric = Metric(name.removesuffix("_total"), definition.help, definition.type)
    # A name taken from a command line may hold bytes that are not UTF-8.
    known = {key: value.encode(errors="backslashreplace").decode() for key, value in labels if value}
    metric.add_sample(name, known, 0)
    header, _, line = (
        generate_latest(SimpleNamespace(collect=lambda: [metric])).decode()[:-1].rpartition("\n")
    )
    return sys.intern(f"{header}\n"), line.rpartition(" ")[0]
