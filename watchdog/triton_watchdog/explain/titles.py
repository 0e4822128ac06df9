"""A finding in a few words, for a headline. They come from its fields, never from cutting its summary."""

from triton_watchdog.core.findings import Finding
from triton_watchdog.core.words import listed

# `{}` stands for its models, or else for its leading series.
_TITLES = {
    "leak": "Leak in {}",
    "leak_or_hang": "A leak or a hang in {}",
    "running_out": "Memory is running out in {}",
    "thrashing": "Triton is thrashing at its limit",
    "retention": "Retention in {}",
    "backlog": "Backlog in {}",
    "limit_too_small": "The memory limit is too small",
    "model_grew": "A deploy made {} larger",
    "server_died": "Triton died",
    "startup_crash": "Triton dies at start-up",
    "instance_died": "A process of {} died",
    "load_failed": "Could not load {}",
    "model_stuck": "A load or unload of {} is stuck",
    "model_stalled": "Requests are stalled in {}",
    "serving_failure": "Requests to {} are failing",
    "resource_leak": "Files, threads or mappings leak in {}",
    "shm_filling": "/dev/shm is filling",
    "shm_regions": "Shared memory regions are piling up",
    "gpu_imbalance": "One GPU got too much of the load",
    "gpu_lost": "A GPU is lost",
    "model_config": "A problem in the config of {}",
    "advisory": "A known problem can affect {}",
    "blind_source": "The watchdog is partly blind",
    "bad_setting": "The watchdog has a bad setting",
    "state_degraded": "The watchdog's state is at risk",
    "sink_failing": "Alerts are not being delivered",
    "watchdog_error": "The watchdog met an error",
    "action_refused": "An action on {} was refused",
    "action_ineffective": "An action on {} did not help",
    "action_failed": "An action on {} failed",
    "actions_unavailable": "Actions cannot run",
    "wake_failed": "Could not wake {}",
    "sleep_at_risk": "The sleep of {} is at risk",
}


def title_of(finding: Finding) -> str:
    return finding.title or title_at(
        finding.kind, listed(finding.models) or next(iter(finding.series), "Triton")
    )


def title_at(kind: str, place: str) -> str:
    return _TITLES.get(kind, kind.replace("_", " ").capitalize()).format(place)
