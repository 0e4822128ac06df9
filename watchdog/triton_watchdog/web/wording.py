"""Phrases that the page and `status` share."""

import math
import shlex
from collections.abc import Sequence

from triton_watchdog.core.dates import between, date
from triton_watchdog.core.findings import Finding, Incident
from triton_watchdog.core.report import DaemonReport, ModelStatus, ResourceUse, Sleep
from triton_watchdog.core.units import GIB, KIB, MIB, format_duration, format_size
from triton_watchdog.core.words import counted

WHILE_SILENT = "Memory is still measured, but the models' states are the last known."


def when(incident: Incident) -> str:
    if incident.noticed and incident.since:
        return between(incident.since, incident.noticed)
    lasted = (incident.until or 0) - (incident.since or incident.until or 0)
    return date(incident.since or incident.until) + (
        f", for {format_duration(lasted)}" if lasted >= 1 else ""
    )


def down_since(report: DaemonReport) -> str:
    for death in report.findings:
        if death.noticed and death.since:
            return f"since some time {between(death.since, death.noticed)}"
    since = report.triton_down_since or 0
    return f"since {date(since)}, for {format_duration(max((report.time or since) - since, 0))}"


def paces(findings: Sequence[Finding]) -> dict[str, str]:
    """By id. Each summary has the unit of whatever drives its growth, so these all have one: the fastest's."""
    growing = (one for one in findings if one.rules.about == "growth" and not one.last_known)
    rates = {one.id: rate for one in growing if (rate := one.bytes_per_hour or 0) > 0}
    fastest = max(rates.values(), default=0)
    size, unit = (GIB, "GiB") if fastest >= GIB else (MIB, "MiB") if fastest >= MIB else (KIB, "KiB")

    def number(value: float) -> str:
        return f"{value:,.{0 if value >= 100 else max(1, 1 - math.floor(math.log10(value)))}f}"

    return {identity: f"+{number(rate / size)} {unit}/h" for identity, rate in rates.items()}


def command_to_end(silenced: str, state_dir: str | None) -> str:
    flags = ["--end", *_state_flag(state_dir)]
    words = [*flags, "--", silenced] if silenced.startswith("-") else [silenced, *flags]
    return shlex.join(["triton-watchdog", "silence", *words])


def command_to_bundle(state_dir: str | None) -> str:
    """By standard output, since a file would stay in the pod."""
    return shlex.join(["triton-watchdog", "bundle", "-", *_state_flag(state_dir)]) + " > evidence.zip"


def needed_limit(report: DaemonReport) -> str:
    if sizes := _host_and_gpu(report.needed_host_bytes, report.needed_gpu_bytes):
        if report.needed_is_lower_bound:
            sizes = f"at least {sizes}: some models have hardly been used"
        return f"To fit every model at its peak, and one recycle, Triton needs {sizes}."
    return ""


def rooms(report: DaemonReport) -> list[str]:
    return [
        f"{'Host' if one.resource == 'host' else 'GPU'} memory: {format_size(one.used_bytes)} in use, and "
        f"{format_size(max(one.limit_bytes - one.used_bytes, 0))} left "
        f"of the {format_size(one.limit_bytes)} {one.label}."
        for one in report.limits
        if not report.triton_down_since
    ]


def instances(model: ModelStatus) -> str:
    if (count := model.instances or 0) < 2:
        return ""
    host, gpu = (
        (cost.after_load_bytes or 0) / count if cost else 0 for cost in (model.host_cost, model.gpu_cost)
    )
    each = _host_and_gpu(host, gpu)
    return f"{count} instances" + (f", each with {each} after loading" if each else "")


def sleepers(report: DaemonReport) -> str:
    asleep = [model.sleep for model in report.models if model.sleep]
    if not asleep:
        return ""
    subject = f"{counted(len(asleep), 'model')} {'is' if len(asleep) == 1 else 'are'} asleep"
    return ", which ".join(filter(None, (subject, savings(asleep)))) + "."


def savings(asleep: Sequence[Sleep]) -> str:
    host = sum(one.host_bytes_saved or 0 for one in asleep)
    sizes = _host_and_gpu(host, sum(one.gpu_bytes_saved or 0 for one in asleep))
    return sizes and f"saves {sizes}"


def wake_time(sleep: Sleep) -> str:
    seconds = sleep.wake_seconds
    if seconds is None:
        return ""
    return f"wakes in about {f'{max(seconds, 0.1):.1f} s' if seconds < 10 else format_duration(seconds)}"


def fullest(uses: Sequence[ResourceUse]) -> list[ResourceUse]:
    """Of each resource, the use that is nearest to its limit."""
    ordered = sorted(uses, key=lambda use: (use.used / use.limit if use.limit else 0, use.used))
    return sorted({use.resource: use for use in ordered}.values(), key=lambda use: use.resource)


def usage(use: ResourceUse) -> str:
    return f"{use.used:,.0f}" + (f" of {use.limit:,.0f}" if use.limit else "")


def csv_file_name(series_name: str) -> str:
    safe = "".join(c if c.isascii() and (c.isalnum() or c in "._") else "-" for c in series_name)
    return f"{safe.removesuffix('.csv').strip('-.')[:100] or 'trace'}.csv"


def _state_flag(state_dir: str | None) -> list[str]:
    return ["--state-dir", state_dir] if state_dir else []


def _host_and_gpu(host: float | None, gpu: float | None) -> str:
    sizes = (("host", host), ("GPU", gpu))
    return " and ".join(
        f"{format_size(size)} of {memory} memory" for memory, size in sizes if size and size > 0
    )
