"""Says what the watchdog cannot see, and how to fix that."""

from itertools import chain

from triton_watchdog.core.findings import Finding
from triton_watchdog.core.observation import Gap
from triton_watchdog.core.report import SourceStatus
from triton_watchdog.core.words import sentences
from triton_watchdog.explain.check import ServerState, ServerView

# For each source: what it reads, and what is lost without it.
_SOURCES = {
    "host": ("Triton's processes", "Host memory is not watched."),
    "nvml": ("The GPU driver (NVML)", "GPU memory is seen only where Triton's own metrics have it."),
    "triton": ("Triton's API", "Without its request counts, growth cannot be tied to a model."),
    "triton_metrics": ("Triton's metrics page", "Without its queues, a stalled model cannot be seen."),
    "threads": (
        "The activity of Triton's threads",
        "Models inside the server are told apart only by their requests.",
    ),
    "resources": ("The count of open files, threads and mappings", "A leak of those would not be seen."),
    "model_sizes": ("The size of the models' files", "Their costs cannot be estimated."),
    "model_digests": ("The models' files", "A deploy that changes only those may not be seen."),
    "disk_configs": ("The model repository", "A failed start cannot be traced to a model's config."),
}
NO_GPU = Finding(
    "blind_source:nvml", "blind_source", "info", "No GPU found, so only host memory is watched.", ""
)
_NO_QUEUE = Gap(
    "queue",
    "Triton has no queue metric, so requests in flight are estimated from durations, and stalls cannot be seen.",
    "Upgrade Triton to 23.09 or later.",
)


def _finding(source: SourceStatus, is_overdue: bool) -> Finding:
    what, loss = _SOURCES.get(source.name, (f"Source {source.name}", ""))
    return Finding(
        id=f"blind_source:{source.name}",
        kind="blind_source",
        severity="warning" if is_overdue else "info",
        summary=sentences(f"{what} cannot be read.", f"{source.detail.rstrip('.')}.", loss),
        remedy=source.fix or "Run `triton-watchdog doctor`.",
    )


class Check:
    def __init__(self) -> None:
        self._since: dict[str, float] = {}
        self._gaps: dict[str, tuple[Gap, ...]] = {}  # by source, from when it last answered

    def __call__(self, view: ServerView, server: ServerState) -> list[Finding]:
        seen, now, is_down = view.observation, view.account.steady_time, server.life.is_down
        if seen.host:
            self._gaps["host"] = seen.host.gaps
        if seen.resources:
            self._gaps["resources"] = seen.resources.gaps
        if seen.triton:
            self._gaps["triton"] = seen.triton.gaps
        if seen.triton and seen.metrics:
            lacks_queue = seen.triton.stats and seen.metrics.pending is None
            self._gaps["triton_metrics"] = (_NO_QUEUE,) if lacks_queue else ()
        blind = {source.name: source for source in view.sources if source.state != "ok"}
        self._since = {name: self._since.get(name, now) for name in blind}
        if "triton" in blind:
            blind.pop("triton_metrics", None)
        if is_down or server.thrashing_rate:  # that is then the one finding
            blind.pop("triton", None)
            blind.pop("triton_metrics", None)
        findings, has_gpu = [], bool(view.account.gpus.shares) or server.facts.uses_gpu
        for name, source in blind.items():
            seconds = now - self._since[name]
            if source.state != "missing":
                findings.append(_finding(source, seconds >= server.blind_seconds))
            elif name == "nvml" and source.duration_seconds is not None and not has_gpu:
                findings.append(NO_GPU)
            elif source.duration_seconds is not None:
                # Triton may start later; one that never does is a wrong address.
                findings.append(_finding(source, name == "triton" and seconds >= 2 * server.confirm_after))
        return findings + [
            Finding(f"blind_source:{gap.name}", "blind_source", "info", gap.detail, gap.fix)
            for gap in chain(*self._gaps.values(), view.account.gpus.gaps)
            if not (is_down and gap.name == "process")
        ]
