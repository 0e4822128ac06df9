"""One look at a server, its models and its log: what can be seen, and what is wrong."""

from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from triton_watchdog.commands.doctor.checks import (
    Check,
    action_checks,
    heap_checks,
    log_check,
    probe_checks,
    repository_check,
    sink_checks,
    source_checks,
    with_findings,
)
from triton_watchdog.commands.doctor.fit import fit_checks
from triton_watchdog.config.daemon import DoctorSettings
from triton_watchdog.core.errors import UserError
from triton_watchdog.core.findings import Finding, by_urgency
from triton_watchdog.core.report import Report, SourceStatus
from triton_watchdog.explain.checks.model_configs import advisory_findings, config_findings, unusable_configs
from triton_watchdog.explain.knowledge import ServerFacts
from triton_watchdog.explain.server_log import log_findings
from triton_watchdog.pipeline.cycle import Pipeline
from triton_watchdog.readers.server_log import read_log
from triton_watchdog.triton.repository import Repository, read_repositories


@dataclass(frozen=True, slots=True)
class DoctorReport(Report):
    triton_version: str | None = None
    sources: tuple[SourceStatus, ...] = ()
    checks: tuple[Check, ...] = ()

    @property
    def exit_code(self) -> int:
        has_problem = any(check.state == "problem" for check in self.checks)
        return int(has_problem or any(finding.severity != "info" for finding in self.findings))


def examine(settings: DoctorSettings, log: str | None, *, test_alert: bool) -> DoctorReport:
    repository = _repository(settings.model_repository)
    from_log = _log_findings(log, ServerFacts(configs=repository.configs)) if log else []
    sinks = sink_checks(settings) if test_alert else []
    with closing(Pipeline(settings, interval=10, confirm_after=1800)) as pipeline:
        pipeline.evaluate(pipeline.look())  # a dead stub must be seen twice
        live = pipeline.evaluate(seen := pipeline.look())
    # Files can be checked anywhere, so a server that is not there is then no problem.
    needs_server = not (log or settings.model_repository)
    has_server = seen.triton_answers or bool(seen.host and seen.host.server)
    facts = replace(
        pipeline.explainer.facts, configs={**repository.configs, **pipeline.explainer.facts.configs}
    )
    visible_gpus = len(seen.gpu.gpus) if seen.gpu and has_server else None
    findings = [
        *(one for one in live.findings if one.kind not in ("blind_source", "advisory", "model_config")),
        *from_log,
        *advisory_findings(facts),
        *config_findings(facts, visible_gpus),
        *unusable_configs(repository.errors),
    ]
    findings = list({one.id: replace(one, since=None) for one in findings}.values())
    if has_server or needs_server:
        checks = [
            *source_checks(seen, live, facts),
            *probe_checks(settings, seen),
            *heap_checks(settings, seen),
            *action_checks(settings, seen),
        ]
    else:
        checks = [Check("triton", "note", f"No server at {settings.triton_url}, so only files were checked.")]
    if settings.model_repository:
        checks.append(repository_check(repository))
        checks += fit_checks(settings.model_repository, repository, pipeline.account)
    if log:
        checks.append(log_check(from_log))
    return DoctorReport(
        server=settings.name,
        series=live.series if has_server or needs_server else (),
        findings=by_urgency(findings),
        triton_version=live.triton_version,
        sources=live.sources,
        checks=(*(with_findings(findings, check) for check in checks), *sinks),
    )


def _repository(folder: Path | None) -> Repository:
    if folder is None:
        return Repository()
    try:
        next(folder.iterdir(), None)
    except OSError as error:
        raise UserError(f"--model-repository: cannot read {folder}: {error.strerror}") from None
    return read_repositories([str(folder)])


def _log_findings(path: str, facts: ServerFacts) -> list[Finding]:
    found = log_findings(read_log(path), facts)
    if found is None:
        raise UserError(f"--log: {path} does not look like Triton's log")
    return found
