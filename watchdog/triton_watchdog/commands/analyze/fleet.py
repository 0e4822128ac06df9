"""Analyzes every pod in Prometheus. Only a few pods' samples are in memory at a time."""

import functools
import multiprocessing
import os
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace

from triton_watchdog.accounting.time_left import without_time_left
from triton_watchdog.commands.analyze.analysis import (
    USUAL_CONFIRM_AFTER,
    Analysis,
    fit_confirm_after,
    format_moment,
    timed,
)
from triton_watchdog.commands.analyze.replicas import PodSeries, merge_replicas
from triton_watchdog.config.analyze import AnalyzeSettings
from triton_watchdog.core.errors import UserError
from triton_watchdog.core.report import Report
from triton_watchdog.core.samples import Trace
from triton_watchdog.core.units import format_duration
from triton_watchdog.core.words import counted, first_few
from triton_watchdog.explain.stalls import trace_stalls
from triton_watchdog.pipeline.replay import replay
from triton_watchdog.readers.assembly import with_limit
from triton_watchdog.readers.prometheus.client import Prometheus, Window
from triton_watchdog.readers.prometheus.discovery import Pod, find_pods
from triton_watchdog.readers.prometheus.pod import read_pod, window_of
from triton_watchdog.readers.prometheus.queries import MEMORY_ROLES, Query, queries_with

MAX_POINTS = 200_000
STEPS_TO_CONFIRM = 24  # fewer samples cannot show that growth lasts
CHARTED_SERIES = 20
MAX_WARNINGS = 10
FAILURES_TO_GIVE_UP = 8  # in a row
_USUAL_WORKERS = 4

Progress = Callable[[int, int], None]
_connect = functools.cache(Prometheus)  # once in each worker


@dataclass(frozen=True, slots=True)
class _PodResult:
    pod: Pod
    series: tuple[PodSeries, ...] = ()
    warnings: tuple[str, ...] = ()
    error: str | None = None


def analyze_fleet(settings: AnalyzeSettings, progress: Progress, *, keep_traces: bool) -> Analysis:
    prometheus = Prometheus(settings)
    if settings.step and (settings.step < 1 or settings.since / settings.step > MAX_POINTS):
        raise UserError(f"--step must be at least 1s, and --since at most {MAX_POINTS:,} steps")
    window = window_of(round(settings.until or time.time()), settings.since, settings.step)
    queries = queries_with(settings.queries)
    pods = find_pods(prometheus, queries, settings.selector or "", window)
    results = list(_analyze_pods(settings, pods, window, progress))
    failed = [result for result in results if result.error]
    found = [series for result in results for series in result.series]
    if not found and failed:
        raise UserError(failed[0].error)
    if not found:
        raise UserError(_nothing_matched(prometheus, queries, settings, window))
    all_series = sorted(_marking_gone(found, window), key=lambda series: series.urgency)
    findings, rows = merge_replicas(all_series)
    warnings = dict.fromkeys([*prometheus.warnings, *(w for result in results for w in result.warnings)])
    notes = [*_overview(all_series, results, window)]
    notes += [f"Prometheus warned: {warning}" for warning in list(warnings)[:MAX_WARNINGS]]
    if failed:
        names = first_few((str(result.pod.name) for result in failed), 5)
        notes.append(f"Could not read {counted(len(failed), 'pod')} ({names}): {failed[0].error}")
    report = Report(prometheus.url, tuple(series.report for series in all_series), findings, tuple(notes))
    by_urgency = [*(one.series[0] for one in findings), *(one.name for one in report.series)]
    charted = list(dict.fromkeys(by_urgency))[:CHARTED_SERIES] if keep_traces else []
    traces = [trace for result in results for trace in _read_again(settings, window, result, charted)]
    return Analysis(report, replace(report, series=rows), traces, not failed)


def _analyze_pods(
    settings: AnalyzeSettings, pods: Sequence[Pod], window: Window, progress: Progress
) -> Iterator[_PodResult]:
    """In processes, since the detector takes longer than fetching."""
    if not pods:
        return
    workers = min(settings.concurrency or min(_USUAL_WORKERS, os.cpu_count() or 1), len(pods))
    ignore_interrupt = functools.partial(signal.signal, signal.SIGINT, signal.SIG_IGN)
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), ignore_interrupt)
    failures = 0
    try:
        progress(0, len(pods))
        # Not `map`, which cancels what is left: a pool whose workers end then trips over those futures.
        for done, future in enumerate([pool.submit(_analyze_pod, settings, window, pod) for pod in pods], 1):
            result = future.result()
            failures = failures + 1 if result.error else 0
            if failures == FAILURES_TO_GIVE_UP:
                raise UserError(f"gave up after {done} of {len(pods)} pods: {result.error}")
            progress(done, len(pods))
            yield result
    except BrokenExecutor:
        raise UserError("a worker process was killed; lower --concurrency, or raise --step") from None
    finally:
        for worker in multiprocessing.active_children():  # one may be waiting for a slow reply
            worker.terminate()
        pool.shutdown()  # unless it is waited for, its thread races with Python's exit and prints a traceback


def _analyze_pod(settings: AnalyzeSettings, window: Window, pod: Pod) -> _PodResult:
    prometheus = _connect(settings)
    prometheus.warnings.clear()
    try:
        traces, step = _history(settings, pod, window)
    except UserError as error:
        return _PodResult(pod, error=str(error))
    series = []
    if traces:
        usual = max(USUAL_CONFIRM_AFTER, STEPS_TO_CONFIRM * step)
        confirm_after = settings.confirm_after or fit_confirm_after(usual, traces)
        reports = timed(traces, [replay(trace, confirm_after) for trace in traces])
        for trace, report in zip(traces, reports, strict=True):
            named = _named(trace, pod)
            report, stalls = replace(report, name=named.name), trace_stalls(named, confirm_after)
            series.append(
                PodSeries(
                    pod.name, trace.name, report, confirm_after, stalls, first_seen=float(trace.time[0])
                )
            )
    return _PodResult(pod, tuple(series), tuple(prometheus.warnings)[:MAX_WARNINGS])


def _history(settings: AnalyzeSettings, pod: Pod, window: Window) -> tuple[list[Trace], float]:
    traces, step = read_pod(_connect(settings), pod, window, may_zoom=not settings.step)
    return [one if one.name.startswith("gpu/") else with_limit(one, settings.limit) for one in traces], step


def _named(trace: Trace, pod: Pod) -> Trace:
    return replace(trace, name=f"{pod.name}: {trace.name}")


def _marking_gone(all_series: list[PodSeries], window: Window) -> Iterator[PodSeries]:
    """A pod that has been replaced still shows a leak, but has no time left to count."""
    latest = max((series.report.last_seen or 0 for series in all_series), default=0)
    for series in all_series:
        if latest - (series.report.last_seen or 0) > max(3 * window.step, USUAL_CONFIRM_AFTER):
            series = replace(series, is_gone=True, report=without_time_left(series.report))
        yield series


def _overview(
    all_series: Sequence[PodSeries], results: Sequence[_PodResult], window: Window
) -> Iterator[str]:
    pods = [result.pod for result in results if result.series]
    verdicts = Counter(series.report.verdict for series in all_series).most_common()
    tally = ", ".join(f"{count:,} {verdict}" for verdict, count in verdicts)
    yield f"Analyzed {len(all_series):,} series of {counted(len(pods), 'pod')} {_period(window)}: {tally}."
    confirm = sorted(series.confirm_after for series in all_series)
    lasting = " to ".join(dict.fromkeys(map(format_duration, (confirm[0], confirm[-1]))))
    yield f"Growth had to last {lasting} to be a leak (see --confirm-after)."
    if without := sum("requests" not in pod.queries for pod in pods):
        yield f"No model can be named in the {counted(without, 'pod')} without Triton's request counts."


def _period(window: Window) -> str:
    return f"from {format_moment(window.start)} to {format_moment(window.end)} UTC"


def _nothing_matched(
    prometheus: Prometheus, queries: Sequence[Query], settings: AnalyzeSettings, window: Window
) -> str:
    asked = [query.narrowed(settings.selector or "") for query in queries if query.role in MEMORY_ROLES]
    warned = "".join(f" Prometheus warned: {warning}" for warning in list(prometheus.warnings)[:1])
    return (
        f"no series matched in {prometheus.url} {_period(window)}. "
        f"Looked for {'; '.join(text.removesuffix('{}') for text in asked)}. "
        f"Check --selector, --since and --until, or pass --query memory=PROMQL.{warned}"
    )


def _read_again(
    settings: AnalyzeSettings, window: Window, result: _PodResult, names: list[str]
) -> list[Trace]:
    """For the charts of the most urgent series, which is cheaper than keeping them all."""
    if any(series.report.name in names for series in result.series):
        with suppress(UserError):  # the verdicts stand without a chart
            traces = (_named(trace, result.pod) for trace in _history(settings, result.pod, window)[0])
            return [trace for trace in traces if trace.name in names]
    return []
