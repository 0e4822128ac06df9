"""The lines of `doctor`'s table: one for each part, with its state and the fix."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from triton_watchdog.actions.preflight import obstacles
from triton_watchdog.alerts.notifier import send_test_alert
from triton_watchdog.config.daemon import DoctorSettings
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.observation import Observation
from triton_watchdog.core.report import DaemonReport
from triton_watchdog.core.units import format_size
from triton_watchdog.core.words import counted, listed
from triton_watchdog.explain.checks.blind_sources import NO_GPU
from triton_watchdog.explain.knowledge import ServerFacts
from triton_watchdog.heap.table import LIBRARY, SUFFIX, read_heap
from triton_watchdog.probing.sockets import HOW_TO_SHARE, living_stubs, models_without_probe
from triton_watchdog.samplers.procfs import probe_path
from triton_watchdog.triton.repository import Repository


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    state: Literal["ok", "note", "problem"]
    detail: str
    fix: str = ""


def source_checks(seen: Observation, live: DaemonReport, facts: ServerFacts) -> Iterator[Check]:
    views = _views(seen, facts)
    for source in live.sources:
        if source.name == "host" and seen.host and not seen.host.server:
            yield Check("host", "note", "Processes can be read, but Triton's is not among them.")
        elif source.state == "ok":
            yield Check(source.name, "ok", views.get(source.name, "Answers."))
        elif source.name == "nvml" and any(one.summary == NO_GPU.summary for one in live.findings):
            yield Check("nvml", "note", NO_GPU.summary)
        else:
            is_optional = source.state == "missing" and source.name != "triton"
            yield Check(source.name, "note" if is_optional else "problem", source.detail, source.fix)
    for finding in live.findings:
        name = finding.id.removeprefix("blind_source:")
        if finding.kind == "blind_source" and name not in {source.name for source in live.sources}:
            is_blind = name == "process" and not any(one.memory_bytes for one in live.series)
            yield Check(name, "problem" if is_blind else "note", finding.summary, finding.remedy)


def _views(seen: Observation, facts: ServerFacts) -> dict[str, str]:
    """What each source that answered can see."""
    views = {}
    if seen.host and seen.host.server:
        stubs = sum(process.is_stub and not process.zombie for process in seen.host.processes)
        views["host"] = f"tritonserver (PID {seen.host.server.pid}) and {counted(stubs, 'Python stub')}"
        if container := seen.host.container:
            limit = (
                f"a limit of {format_size(container.limit_bytes)}" if container.limit_bytes else "no limit"
            )
            sharing = ", shared with other programs" if seen.host.container_is_shared else ""
            views["host"] += f"; its cgroup has {limit}{sharing}"
        views["host"] += "."
    if seen.gpu:
        views["nvml"] = f"{counted(len(seen.gpu.gpus), 'GPU')}, driver {seen.gpu.driver_version}."
    if seen.triton:
        version = f"{facts.version} ({facts.release})" if facts.release else "of unknown version"
        views["triton"] = f"Triton {version}, serving {counted(len(seen.triton.stats or ()), 'model')}."
    if seen.metrics:
        queues, gpus = len(seen.metrics.pending or ()), len(seen.metrics.gpus)
        views["triton_metrics"] = f"Shows {counted(queues, 'queue')}" + (
            f" and {counted(gpus, 'GPU')}." if gpus else "."
        )
    return views


def action_checks(settings: DoctorSettings, seen: Observation) -> list[Check]:
    found = [
        Check("actions", "problem" if settings.acts else "note", *pair) for pair in obstacles(settings, seen)
    ]
    if found or not (seen.triton and seen.triton.stats is not None):
        return found or [Check("actions", "note", "Not checked, as Triton does not answer.")]
    return [
        Check("actions", "ok", "Actions can work." if settings.acts else "Actions are off, but could work.")
    ]


def repository_check(repository: Repository) -> Check:
    files = len(repository.configs) + len(repository.errors)
    if not files:
        return Check(
            "repository",
            "note",
            "Has no config.pbtxt file.",
            "Give the folder that holds one folder for each model.",
        )
    return Check("repository", "ok", f"Read {counted(files, 'config.pbtxt file')}.")


def with_findings(findings: Sequence[Finding], check: Check) -> Check:
    """A part that can be read is not "ok" while something is wrong in it."""
    count = sum(one.rules.source == check.name and one.severity != "info" for one in findings)
    if check.state != "ok" or not count:
        return check
    return replace(
        check,
        state="problem",
        detail=f"{check.detail} See the {'finding' if count == 1 else f'{count} findings'} below.",
    )


def sink_checks(settings: DoctorSettings) -> list[Check]:
    return [
        Check(
            sink,
            "problem",
            f"The test alert failed: {error}",
            "Check the URL, and the route to it from here.",
        )
        if error
        else Check(sink, "ok", "The test alert was accepted.")
        for sink, error in send_test_alert(settings).items()
    ]


def probe_checks(settings: DoctorSettings, seen: Observation) -> list[Check]:
    if not living_stubs(seen.host):
        return []
    missing = models_without_probe(settings.probe_dir, seen.host)
    if not missing:
        return [Check("probe", "ok", "Every Python model has it, so a leak's line of code will be named.")]
    detail = f"A leak in {listed(missing)} would be found, but not its line of code."
    if settings.probe_dir is None:
        fix = (
            "Run `triton-watchdog probe DIR` on the site-packages of the models' Python. Then start Triton and the "
            "watchdog with TRITON_WATCHDOG_PROBE_DIR set to a folder that they share."
        )
        return [Check("probe", "note", f"Off. {detail}", fix)]
    fix = (
        f"Check that Triton has {settings.probe_dir} as its TRITON_WATCHDOG_PROBE_DIR, and that this version's "
        f"`triton-watchdog probe DIR` was run on the models' Python before they were loaded. {HOW_TO_SHARE}"
    )
    return [Check("probe", "problem", f"It cannot be reached. {detail}", fix)]


def heap_checks(settings: DoctorSettings, seen: Observation) -> list[Check]:
    if not (seen.host and seen.host.server):
        return []
    folder = settings.probe_dir
    if folder and (heap := read_heap(probe_path(folder, seen.host.server.identity, SUFFIX))):
        return [
            Check(
                "heap",
                "ok",
                f"The sampler is loaded, over {heap.allocator}, so a native leak's function will be named.",
            )
        ]
    fix = (
        f"Run `triton-watchdog probe DIR`, and put DIR/{LIBRARY} first in Triton's LD_PRELOAD. Start Triton and the "
        "watchdog with TRITON_WATCHDOG_PROBE_DIR set to a folder that they share. It needs glibc 2.35 or later."
    )
    return [
        Check(
            "heap",
            "note",
            "The sampler is not loaded. A native leak would be found, but not its function.",
            fix,
        )
    ]


def log_check(found: Sequence[Finding]) -> Check:
    if found:
        return Check("log", "problem", f"Shows {counted(len(found), 'cause')} of failure.")
    return Check("log", "ok", "Shows no failure.")
