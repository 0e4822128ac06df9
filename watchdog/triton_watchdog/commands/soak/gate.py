"""Decides whether a recorded run passes, fails or is inconclusive."""

import signal
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from triton_watchdog.accounting.holders import holder
from triton_watchdog.accounting.loads import Model
from triton_watchdog.commands.soak.baseline import LEAST_INCREASE, Baseline, Change, compare
from triton_watchdog.commands.soak.measures import (
    Tested,
    growth_per_request,
    smallest_visible_leak,
    tested,
    triton_series,
)
from triton_watchdog.commands.soak.recording import LONGEST_CONFIRM_AFTER, SHORTEST_RUN, Recording
from triton_watchdog.commands.soak.result import Outcome, Result, SmallestLeak, SoakReport
from triton_watchdog.config.soak import SoakSettings
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.report import Report
from triton_watchdog.core.samples import Trace
from triton_watchdog.core.units import format_duration, format_size
from triton_watchdog.core.words import listed, quoted
from triton_watchdog.explain.titles import title_of
from triton_watchdog.pipeline.cycle import Pipeline

CONFIRM_SHARE = 1 / 3  # of the time under load
LEAST_ERROR_LOOKS = 3
_UNFINISHED = {"growing": "was still growing", "warming_up": "was not watched for long enough"}


@dataclass(frozen=True, slots=True)
class _Run:
    recording: Recording
    report: Report
    requests: dict[str, int]  # the busiest model first
    failed: dict[str, int]
    series: list[Tested]
    confirm_after: float
    changes: tuple[Change, ...] | None  # from the baseline

    @property
    def caches(self) -> list[Finding]:
        """Growth that the probe has traced to a cache whose bound fits under the limit."""
        bounded = {name for name, one in self.recording.diagnoses.items() if one.cause == "cache"}
        return [
            one
            for one in self.report.findings
            if (one.kind, one.severity, one.seconds_to_limit) == ("leak", "info", None)
            and one.series[0] in bounded
        ]


def evaluate(
    recording: Recording, settings: SoakSettings, baseline: Baseline | None = None
) -> tuple[Result, SoakReport, list[Trace]]:
    seconds = max(recording.load_seconds, SHORTEST_RUN)
    confirm_after = round(min(seconds * CONFIRM_SHARE, LONGEST_CONFIRM_AFTER))
    without_probe = settings.model_copy(update={"probe_dir": None})
    with closing(
        Pipeline(without_probe, interval=recording.interval, confirm_after=confirm_after)
    ) as pipeline:
        pipeline.prober.diagnoses = recording.diagnoses
        last, first = pipeline.evaluate(recording.observations[0]), pipeline.account.models
        for observation in recording.observations[1:]:
            last = pipeline.evaluate(observation)
        traces = [trace for one in last.series if (trace := pipeline.trace(one.name))]
    pairs = {name: (first.get(name, Model(0)), now) for name, now in pipeline.account.models.items()}
    requests = dict(
        Counter({name: now.requests - then.requests for name, (then, now) in pairs.items()}).most_common()
    )
    failed = {name: now.failed - then.failed for name, (then, now) in pairs.items()}
    own = triton_series(trace.name for trace in traces)
    series = tested([trace for trace in traces if trace.name in own], requests)
    changes = compare(baseline, last.series, settings.max_increase_percent) if baseline else None
    run = _Run(recording, last, requests, failed, series, confirm_after, changes)
    outcome, reason, smallest = _conclude(run, settings)
    times = round(recording.load_seconds, 1), round(recording.idle_seconds, 1), confirm_after
    result = Result(outcome, reason, recording.exit_code, *times, requests, smallest, failed, changes)
    # That pipeline only replayed samples, so the state of the sources comes from the recording.
    findings = (*(one for one in last.findings if one.kind != "blind_source"), *recording.blind_sources)
    notes = (*_notes(run), *_baseline_notes(baseline, changes or ()))
    return result, SoakReport(last.server, last.series, findings, notes, result), traces


def _conclude(run: _Run, settings: SoakSettings) -> tuple[Outcome, str, tuple[SmallestLeak, ...]]:
    if reason := _why_untested(run, settings):
        return "inconclusive", reason, ()
    if reason := _why_failed(run, settings):
        return "fail", reason, ()
    if reason := _why_unserved(run, settings.max_failed_percent) or _why_inconclusive(run):
        return "inconclusive", reason, ()
    if run.caches:
        return "pass", f"No leak, unless a small one hides behind a cache. {run.caches[0].summary}", ()
    smallest = _smallest_leaks(run)
    if not smallest:
        return "inconclusive", "The run was too short to tell: no leak of any size would have shown.", ()
    sizes = (
        f"{format_size(leak.bytes)} of {'GPU' if leak.memory == 'gpu' else 'host'} memory over the run "
        f"({format_size(leak.bytes_per_request)} per request to {quoted(leak.model)})"
        for leak in smallest
    )
    return "pass", f"No leak. The smallest that would have shown is {', or '.join(sizes)}.", smallest


def _why_untested(run: _Run, settings: SoakSettings) -> str | None:
    code, seconds = run.recording.exit_code, run.recording.load_seconds
    if code < 0:
        return f"The command was ended by signal {-code} ({signal.strsignal(-code)})."
    if code:
        return f"The command failed with exit code {code}."
    if not any(run.requests.values()):
        return "No request reached a model while the command ran. Does it send to this Triton?"
    if seconds < SHORTEST_RUN:
        return _why_unserved(run, settings.max_failed_percent) or (
            f"The run was too short to tell: {seconds:.0f} s. It needs {SHORTEST_RUN} s, and 90 s is better."
        )
    return None


def _why_failed(run: _Run, settings: SoakSettings) -> str | None:
    findings = [one for one in run.report.findings if one not in run.caches]
    budget = settings.max_bytes_per_request
    deaths = (one for one in findings if one.rules.about == "death" or one.kind == "instance_died")
    for finding in (*(one for one in findings if one.kind == "leak"), *deaths):
        return f"{title_of(finding)}{_pace(finding, run.report)}."
    for series in run.series:
        if budget and (growth := growth_per_request(series)) > budget:
            return (
                f"{quoted(series.trace.name)} grew by {format_size(growth)} per request to "
                f"{quoted(series.model)}, above --max-bytes-per-request ({format_size(budget)})."
            )
    if change := next((one for one in run.changes or () if one.too_large), None):
        return (
            f"{change.sentence}: more than --max-increase-percent ({settings.max_increase_percent:g}) allows."
        )
    return None


def _pace(finding: Finding, report: Report) -> str:
    lead = next((one for one in report.series if one.name in finding.series[:1]), None)
    if lead and lead.bytes_per_request:
        target = f" to {listed(finding.models, 'or')}" if finding.models else ""
        return f": {format_size(lead.bytes_per_request)} per request{target}"
    return f": {format_size(finding.bytes_per_hour)}/h" if finding.bytes_per_hour else ""


def _why_unserved(run: _Run, allowed_percent: float) -> str | None:
    """A request that fails may never reach the code that leaks."""
    for model, count in run.requests.items():
        failed = min(run.failed.get(model, 0), count)
        if count and (failed == count or failed > count * allowed_percent / 100):
            amount = f"All {count:,}" if failed == count else f"{failed:,} of {count:,}"
            return (
                f"{amount} requests to {quoted(model)} failed, so the run did not test it. "
                "The load command's output or Triton's log says why."
            )
        errors, outputs = run.recording.replies.errors[model], run.recording.replies.outputs[model]
        # The looks are a small sample of the replies, so beside outputs only a clear majority counts.
        is_most = errors >= LEAST_ERROR_LOOKS and errors > (errors + outputs) * max(allowed_percent, 50) / 100
        if errors and (is_most or not outputs):
            return (
                f"{quoted(model)} answered with an error in {errors} of the {errors + outputs} replies sampled, so "
                "the run did not test it. Triton counts those as successes; the load command gets their text."
            )
    return None


def _why_inconclusive(run: _Run) -> str | None:
    if run.recording.observations[-1].triton is None:
        return "Triton no longer answered at the end of the run."
    if run.changes is not None and all(change.increase is None for change in run.changes):
        return "The baseline has none of this run's series, so nothing was compared."
    verdicts = {series.name: series.verdict for series in run.report.series}
    for verdict, words in _UNFINISHED.items():
        if names := [one.trace.name for one in run.series if verdicts[one.trace.name] == verdict]:
            return f"The run was too short to tell: {quoted(names[0])} {words}. Run the load for longer."
    return None


def _smallest_leaks(run: _Run) -> tuple[SmallestLeak, ...]:
    """Empty if a tested series is too short or too noisy to show a leak of any size."""
    model, requests = next(iter(run.requests.items()))
    leaks = []
    for on_gpu in (False, True):
        if series := [one for one in run.series if bool(holder(one.trace.name).gpu) == on_gpu]:
            if (size := smallest_visible_leak(series, run.confirm_after)) is None:
                return ()
            leaks.append(
                SmallestLeak("gpu" if on_gpu else "host", round(size), model, round(size / requests))
            )
    return tuple(leaks)


def _notes(run: _Run) -> tuple[str, ...]:
    recording = run.recording
    failed = {model: f" ({count:,} failed)" for model, count in run.failed.items() if count}
    busy = [
        f"{count:,} to {quoted(model)}{failed.get(model, '')}"
        for model, count in run.requests.items()
        if count
    ]
    notes = [
        f"{format_duration(recording.load_seconds)} of load, then {format_duration(recording.idle_seconds)} idle. "
        f"Growth had to last {format_duration(run.confirm_after)} to be a leak."
    ]
    if busy:
        notes.append(f"Requests: {', '.join(busy[:5])}{', and more' if busy[5:] else ''}.")
    if busy and (untested := [model for model, count in run.requests.items() if not count]):
        notes.append(f"Not tested, for lack of requests: {listed(untested)}.")
    return tuple(notes)


def _baseline_notes(baseline: Baseline | None, changes: Sequence[Change]) -> list[str]:
    if baseline is None:
        return []
    notes = [f"{one.sentence}." for one in changes if abs(one.increase or 0) >= LEAST_INCREASE][:5]
    if not notes and any(one.increase is not None for one in changes):
        notes.append(f"Every series ends within {format_size(LEAST_INCREASE)} of the baseline.")
    if new := [one.series for one in changes if one.baseline_bytes is None]:
        notes.append(f"Not in the baseline: {listed(new)}.")
    if baseline.soak.outcome == "inconclusive":
        notes.append("The baseline's own run was inconclusive.")
    return notes
