"""Every kind of finding, and how it is treated. Each has a section of the same name in docs/runbook.md."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Rules:
    # `event`: it is over when it is raised. `notice`: it lasts, but like an event it is sent only once.
    # `outage`: an event, except that it lasts while it is critical.
    nature: Literal["condition", "event", "notice", "outage"] = "condition"
    # `growth` and `level` are named after their leading series, and another may take the lead.
    # Those and `serving` are out of date while Triton is down, and `death` says that it is.
    about: Literal["growth", "level", "serving", "death"] | None = None
    becomes: tuple[str, ...] = ()  # as it gets worse one of these replaces it, which is no recovery
    caused_by: tuple[str, ...] = ()  # beside one of these it is only `info`, so that just the cause alerts
    is_slow_to_see: bool = False  # after a start of the watchdog, and must not read as resolved meanwhile
    source: str | None = None  # the line of `doctor` that is not "ok" while it lasts
    several: str | None = None  # what a group of them is called, if they are sent as one message


KINDS = {
    "leak": Rules(about="growth", becomes=("instance_died", "server_died"), several="leaks under one limit"),
    "leak_or_hang": Rules(about="growth", becomes=("instance_died", "server_died")),
    "running_out": Rules(
        about="growth", becomes=("leak", "server_died"), several="processes growing towards one limit"
    ),
    "thrashing": Rules(about="serving", becomes=("server_died",)),
    "retention": Rules(about="level"),
    "backlog": Rules(about="level"),
    "limit_too_small": Rules(about="serving"),
    "model_grew": Rules(about="serving"),
    "server_died": Rules("event", "death"),
    "startup_crash": Rules(about="death", caused_by=("gpu_imbalance",)),
    "instance_died": Rules(is_slow_to_see=True, source="host"),
    "load_failed": Rules(about="serving", caused_by=("gpu_imbalance",), source="triton"),
    "model_stuck": Rules(is_slow_to_see=True),
    "model_stalled": Rules(caused_by=("instance_died",), is_slow_to_see=True),
    "serving_failure": Rules(about="serving"),
    "resource_leak": Rules(about="serving", source="host"),
    "shm_filling": Rules(caused_by=("leak", "shm_regions"), source="host"),
    "shm_regions": Rules(about="serving"),
    "gpu_imbalance": Rules(is_slow_to_see=True, source="nvml"),
    "gpu_lost": Rules(source="nvml"),
    "model_config": Rules(source="repository"),
    "advisory": Rules(source="triton"),
    "blind_source": Rules(),
    "bad_setting": Rules(),
    "state_degraded": Rules(),
    "sink_failing": Rules(),
    "watchdog_error": Rules(),
    "action_done": Rules("event", several="routine actions"),
    "action_refused": Rules("notice"),
    "action_ineffective": Rules("event"),
    "action_failed": Rules("outage"),
    "actions_unavailable": Rules("notice"),
    "wake_failed": Rules(about="serving", source="triton"),
    "sleep_at_risk": Rules(about="serving"),
}
