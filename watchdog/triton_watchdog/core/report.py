"""The one shape shared by `analyze`, `status`, `soak`, the API, the metrics and the page."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Literal

from triton_watchdog.core.findings import Deploy, Finding, Incident
from triton_watchdog.core.redaction import Redacted
from triton_watchdog.core.verdicts import SeriesReport
from triton_watchdog.core.words import all_match

JSON_VERSION = 1
GONE_AFTER_SECONDS = 30

SourceState = Literal["ok", "missing", "failing", "hung"]
ActionKind = str  # `recycle`, `unload` or `sleep`
ActionOutcome = Literal["running", "done", "ineffective", "refused", "failed", "dry_run"]


@dataclass(frozen=True, slots=True)
class SourceStatus(Redacted):
    name: str
    state: SourceState  # `missing` has never been there; `failing` and `hung` are faults
    detail: str = ""
    fix: str = ""
    last_success: float | None = None
    duration_seconds: float | None = None
    errors: int = 0


@dataclass(frozen=True, slots=True)
class SinkStatus:
    name: str
    queued: int = 0
    sent: int = 0
    errors: int = 0
    dropped: int = 0
    last_success: float | None = None
    duration_seconds: float | None = None
    detail: str = ""


@dataclass(frozen=True, slots=True)
class Cost:
    """What one model holds, on the host or on all GPUs together."""

    after_load_bytes: float | None
    peak_bytes: float | None  # since it was loaded
    retained_bytes: float | None  # held now, above the level after loading
    basis: Literal["measured", "estimated"]


@dataclass(frozen=True, slots=True)
class Sleep:
    since: float
    host_bytes_saved: float | None = None
    gpu_bytes_saved: float | None = None
    wake_seconds: float | None = None  # how long its first request is expected to wait


@dataclass(frozen=True, slots=True)
class ModelStatus:
    name: str
    state: str | None = None
    requests: float | None = None  # a running total that outlives reloads
    loads: float | None = None
    pending: float | None = None
    backend: str | None = None  # `ensemble` for an ensemble
    host_cost: Cost | None = None  # while it sleeps: what it cost when it was last awake
    gpu_cost: Cost | None = None
    sleep: Sleep | None = None
    instances: int | None = None  # its costs are those of all together


@dataclass(frozen=True, slots=True)
class Room:
    """The tightest limit on Triton's host memory, or on one GPU."""

    resource: str  # `host` or `gpu/<uuid>`
    label: str
    used_bytes: float
    limit_bytes: float


@dataclass(frozen=True, slots=True)
class ResourceUse:
    """Something other than memory that runs out."""

    role: str
    resource: str
    used: float
    limit: float | None = None


@dataclass(frozen=True, slots=True)
class Silence:
    model: str
    until: float
    since: float | None = None
    comment: str = ""


@dataclass(frozen=True, slots=True)
class ActionRecord(Redacted):
    time: float
    action: ActionKind
    model: str
    reason: str
    outcome: ActionOutcome
    detail: str = ""
    host_bytes_freed: float | None = None
    gpu_bytes_freed: float | None = None


@dataclass(frozen=True, slots=True)
class ActionTotal:
    """Running totals, for counters: the list of records is bounded."""

    action: ActionKind
    outcome: ActionOutcome
    count: int
    bytes_freed: float


@dataclass(frozen=True, slots=True)
class Report:
    server: str | None
    series: tuple[SeriesReport, ...]
    findings: tuple[Finding, ...]  # the most urgent first
    notes: tuple[str, ...] = ()

    @property
    def exit_code(self) -> int:
        """1 when there is a leak, however slow, or any other problem worth a warning."""
        return int(any(finding.kind == "leak" or finding.severity != "info" for finding in self.findings))

    def is_silenced(self, finding: Finding) -> bool:
        return False

    def is_gone(self, series: SeriesReport) -> bool:
        """A series outlives its process, but its last reading must not pass for a current one."""
        return bool(series.gone)

    def to_json(self) -> dict[str, Any]:
        return {"version": JSON_VERSION, **plain(self)}


@dataclass(frozen=True, slots=True)
class DaemonReport(Report):
    time: float | None = None
    triton_version: str | None = None
    models: tuple[ModelStatus, ...] = ()
    sources: tuple[SourceStatus, ...] = ()
    sinks: tuple[SinkStatus, ...] = ()
    actions: tuple[ActionRecord, ...] = ()  # the newest last
    action_totals: tuple[ActionTotal, ...] = ()
    restart_due: str | None = None  # why only a restart of Triton will help, once it is time for one
    triton_down_since: float | None = None
    needed_host_bytes: float | None = None  # the limit that fits every model at its peak, and one recycle
    needed_gpu_bytes: float | None = None  # the same, over all GPUs together
    resources: tuple[ResourceUse, ...] = ()
    incidents: tuple[Incident, ...] = ()
    silences: tuple[Silence, ...] = ()
    needed_is_lower_bound: bool = False  # some model has hardly been used
    limits: tuple[Room, ...] = ()
    deploys: tuple[Deploy, ...] = ()  # the last few of each model, the newest last
    state_dir: str | None = None  # for the commands that the page gives
    state_is_temporary: bool = False

    @property
    def model_names(self) -> set[str]:
        """Also those that never loaded, which only a finding names."""
        return {one.name for one in self.models} | {name for one in self.findings for name in one.models}

    def is_gone(self, series: SeriesReport) -> bool:
        if self.time is None or series.last_seen is None:
            return False
        went_down = self.triton_down_since is not None and series.last_seen < self.triton_down_since
        return went_down or self.time - series.last_seen > GONE_AFTER_SECONDS

    def is_silenced(self, finding: Finding) -> bool:
        """A death names the models that may be to blame, but every model's clients suffer."""
        is_about_models = bool(finding.models) and finding.rules.about != "death"
        return is_about_models and all_match(finding.models, [silence.model for silence in self.silences])


@dataclass(frozen=True, slots=True)
class SavedReport(DaemonReport):
    """A daemon's last report, read from a bundle."""

    @property
    def leaks_and_deaths(self) -> list[Incident]:
        return [
            one
            for one in self.incidents
            if one.kind in ("leak", "instance_died") or one.rules.about == "death"
        ]

    @property
    def exit_code(self) -> int:
        """A bundle is often read after the event, so what is on record counts too."""
        return 1 if self.leaks_and_deaths else super(SavedReport, self).exit_code


def plain(value: Any) -> Any:
    """`value` as JSON types, with whole numbers as integers and NaN as null."""
    if isinstance(value, float):
        if not math.isfinite(value):
            return None
        return int(value) if value.is_integer() else float(value)
    if is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    return value
