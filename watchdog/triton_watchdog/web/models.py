"""One row for each model, for the page and `status`: its verdict and trend beside its cost."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from triton_watchdog.accounting.holders import holder
from triton_watchdog.core.dates import date
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.observation import SERVER_ROLE
from triton_watchdog.core.report import Cost, DaemonReport, ModelStatus, Silence
from triton_watchdog.core.units import format_size
from triton_watchdog.core.verdicts import WORST_FIRST, SeriesReport, Verdict
from triton_watchdog.core.words import all_match
from triton_watchdog.explain.allocations import place
from triton_watchdog.web.view import is_rising, last_known_series
from triton_watchdog.web.wording import instances, savings, wake_time

_STATES = {"READY": "", "UNAVAILABLE": "not loaded", None: "not loaded"}


@dataclass(frozen=True, slots=True)
class ModelRow:
    status: ModelStatus
    state: str  # empty for a model that is awake and served, or while that is unknown
    series: tuple[SeriesReport, ...]  # where its memory is, the worst first
    findings: tuple[Finding, ...]
    verdict: Verdict | None
    is_candidate: bool  # the data does not tell it from other models
    last_known: bool
    growth: dict[str, float]  # bytes per hour, by `host` and `GPU`
    silence: Silence | None  # the last to end of those that cover it
    recycled_at: float | None  # the latest, if it has leaked: a reload also comes before a first sleep

    @property
    def name(self) -> str:
        return self.status.name

    @property
    def costs(self) -> dict[str, Cost]:
        costs = {"host": self.status.host_cost, "GPU": self.status.gpu_cost}
        return {memory: cost for memory, cost in costs.items() if cost}

    @property
    def verdict_words(self) -> str:
        return (self.verdict or "").replace("_", " ") + "?" * self.is_candidate

    @property
    def problems(self) -> dict[str, Finding]:
        """Those that no verdict tells, by their name in words."""
        return {
            one.kind.replace("_", " "): one
            for one in self.findings
            if one.kind not in (*WORST_FIRST, "server_died") and one.severity != "info" and not one.last_known
        }

    @property
    def shows_verdict(self) -> bool:
        """Flat memory is no good news of a model that is dead, asleep or in other trouble."""
        is_calm = self.verdict in ("stable", "warming_up")
        return bool(self.verdict) and not (is_calm and (self.state or self.problems))

    @property
    def trend(self) -> list[str]:
        rates = [f"+{format_size(rate)}/h{' GPU' * (where == 'GPU')}" for where, rate in self.growth.items()]
        is_flat = self.verdict in ("stable", "retention") and self.shows_verdict and not self.last_known
        return rates or ["flat"] * is_flat

    @property
    def notes(self) -> list[str]:
        """What the columns do not say: its sleep, what holds its leak, its last recycle and its silence."""
        notes = [instances(self.status)]
        if sleep := self.status.sleep:
            notes.append(", ".join(filter(None, (savings([sleep]), wake_time(sleep)))))
        for finding in self.findings:
            if finding.holder:
                line = finding.line
                notes.append(
                    f"kept by `{finding.holder}`" + (f", at `{line.file}:{line.number}`" if line else "")
                )
            elif finding.line:
                by = f"by `{finding.package.name}` " if finding.package else ""
                notes.append(f"kept {by}at `{finding.line.file}:{finding.line.number}`")
            elif finding.allocated_by and finding.rules.about == "growth":
                notes.append(f"allocated in {place(finding.allocated_by)}")
        if self.recycled_at:
            notes.append(f"recycled at {date(self.recycled_at)}")
        if self.silence:
            notes.append(f"silenced until {date(self.silence.until)}")
        return list(dict.fromkeys(filter(None, notes)))


def model_rows(report: DaemonReport) -> list[ModelRow]:
    """The worst first: by findings that need a person, then by verdict, then by name."""
    by_name, old = {one.name: one for one in report.series}, last_known_series(report)
    own: dict[str | None, list[SeriesReport]] = defaultdict(list)
    for one in report.series:
        own[holder(one.name).model].append(one)
    server = [one for one in report.series if holder(one.name).role == SERVER_ROLE]
    naming: dict[str, list[Finding]] = defaultdict(list)
    for finding in report.findings:
        for model in finding.models:
            naming[model].append(finding)
    knows_states = any(model.state for model in report.models)

    has_leaked = {one.suspect for one in (*report.findings, *report.incidents) if one.kind == "leak"}

    def row(model: ModelStatus) -> ModelRow:
        name, findings = model.name, naming[model.name]
        about_memory = [one for one in findings if one.kind in WORST_FIRST and one.series]
        leads = [by_name[one.series[0]] for one in about_memory if one.series[0] in by_name]
        blamed = [*own[name], *(one for one in server if one.suspect == name), *leads]
        series = _worst_first(blamed)
        worst = series[0] if series else None
        is_candidate = bool(worst and worst not in own[name] and worst.suspect != name)
        state = "asleep" if model.sleep else _STATES.get(model.state, (model.state or "").lower())
        state = state if knows_states or model.sleep else ""
        verdict = worst.verdict if worst else None
        if not own[name] and model.backend not in (None, "ensemble") and not state:
            series = _worst_first([*series, *server])
            verdict = verdict or _verdict_inside(server, name)
        current = [one for one in blamed if one.name not in old and not is_candidate]
        last_known = bool(verdict and (state or (worst or series[0]).name in old))
        growth = _growth(_worst_first(current))
        recycles = [time for one in own[name] for time in one.recycled_at if name in has_leaked]
        silences = (one for one in report.silences if all_match([name], [one.model]))
        silence = max(silences, key=lambda one: one.until, default=None)
        return ModelRow(
            model,
            state,
            series,
            tuple(findings),
            verdict,
            is_candidate,
            last_known,
            growth,
            silence,
            max(recycles, default=None),
        )

    urgent = (one for one in report.findings if one.severity != "info" and one.kind != "server_died")
    ranks = {name: rank for rank, one in reversed([*enumerate(urgent)]) for name in one.models}
    return sorted(
        map(row, report.models),
        key=lambda one: (
            ranks.get(one.name, len(report.findings)),
            (*WORST_FIRST, None).index(one.verdict),
            -sum(one.growth.values()),
            one.name,
        ),
    )


def _worst_first(series: Sequence[SeriesReport]) -> tuple[SeriesReport, ...]:
    distinct = {one.name: one for one in series}.values()
    return tuple(sorted(distinct, key=lambda one: WORST_FIRST.index(one.verdict)))


def _verdict_inside(server: Sequence[SeriesReport], model: str) -> Verdict | None:
    """For a model in the server's process. It is cleared only if all growth there is some other model's."""
    unclear = [
        one
        for one in server
        if one.verdict not in ("stable", "warming_up")
        and not one.suspect
        and (not one.candidates or model in one.candidates)
    ]
    if unclear or not server:
        return None
    return "warming_up" if any(one.verdict == "warming_up" for one in server) else "stable"


def _growth(series: Sequence[SeriesReport]) -> dict[str, float]:
    """A total includes its processes, so it counts only where none of them is rising."""
    growth = {}
    for memory, on_gpu in (("host", False), ("GPU", True)):
        rising = [one for one in series if is_rising(one) and bool(holder(one.name).gpu) == on_gpu]
        if counted := [one for one in rising if holder(one.name).role] or rising:
            growth[memory] = sum(one.bytes_per_hour or 0 for one in counted)
    return growth
