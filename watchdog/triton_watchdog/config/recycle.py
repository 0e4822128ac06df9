"""The settings of `recycle`, and the command line that remedies give for it."""

import shlex

from triton_watchdog.config.actions import ReloadSettings
from triton_watchdog.config.fields import flag_name
from triton_watchdog.config.server import ServerSettings
from triton_watchdog.config.state import StateSettings

# A PID would not outlast Triton, and headers and a URL's query are secret.
_PASSED_ON = (
    "triton_url",
    "triton_metrics_url",
    "triton_grpc_address",
    "triton_ca_file",
    "triton_cert_file",
    "triton_key_file",
    "model_repository",
    "memory_limit",
    "gpu_memory_limit",
    "memory_limit_file",
    "state_dir",
    "allow_unverified_files",
    "allow_sequence_models",
    "allow_downtime",
)


class RecycleSettings(ReloadSettings, StateSettings, ServerSettings):
    pass


def recycle_command(settings: ServerSettings, model: str, *more_flags: str) -> str:
    """For a shell beside the process that has these settings."""
    flags = []
    for key in _PASSED_ON:
        value, flag = getattr(settings, key, None), flag_name(key)
        if key.endswith("_url") and value:
            value = value.partition("?")[0]
        if value and value != RecycleSettings.model_fields[key].default:
            flags += (
                [flag]
                if value is True
                else [flag, f"{value:.0f}" if isinstance(value, float) else str(value)]
            )
    flags += [flag for flag in more_flags if flag not in flags]
    words = [*flags, "--", model] if model.startswith("-") else [model, *flags]
    return shlex.join(["triton-watchdog", "recycle", *words])
