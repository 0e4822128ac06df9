"""Phrases that the page and `status` share."""

from collections.abc import Sequence
from datetime import UTC, datetime

from triton_watchdog.core.findings import Incident
from triton_watchdog.core.report import DaemonReport, ModelStatus, ResourceUse, Sleep
from triton_watchdog.core.units import format_duration, format_size
from triton_watchdog.core.words import counted


def is_date(time: float | None) -> bool:
    """Some logs count seconds from their own start."""
    return time is not None and 1e9 < time < 1e10


def date(time: float | None, pattern: str = "%Y-%m-%d %H:%M UTC") -> str:
    return datetime.fromtimestamp(time, UTC).strftime(pattern) if time and is_date(time) else ""


def when(incident: Incident) -> str:
    lasted = (incident.until or 0) - (incident.since or incident.until or 0)
    return date(incident.since or incident.until) + (
        f", for {format_duration(lasted)}" if lasted >= 1 else ""
    )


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


def _host_and_gpu(host: float | None, gpu: float | None) -> str:
    sizes = (("host", host), ("GPU", gpu))
    return " and ".join(
        f"{format_size(size)} of {memory} memory" for memory, size in sizes if size and size > 0
    )
