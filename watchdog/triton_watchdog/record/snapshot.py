"""What the daemon stores for `bundle` and `silence`, which must work when it is dead. It holds no secret."""

import platform
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from typing import Any

from triton_watchdog.config.daemon import Settings
from triton_watchdog.core.observation import ModelConfig, Observation
from triton_watchdog.core.redaction import HIDDEN, redact
from triton_watchdog.core.report import DaemonReport
from triton_watchdog.storage.slot import Slot
from triton_watchdog.storage.store import Store

_SECRET_NAME = re.compile(r"pass|secret|token(?!s|iz)|key|credential|auth|pin\b", re.IGNORECASE)
_HARMLESS_VALUE = re.compile(r"-?[0-9.]{0,12}|true|false|yes|no|on|off|([cg]pu:[0-9]+;?)+", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Setup:
    settings: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    model_configs: dict[str, Any] = field(default_factory=dict)


class Snapshot:
    def __init__(self, store: Store) -> None:
        self.report = Slot(store, "snapshot/report", DaemonReport)
        self.setup = Slot(store, "snapshot/setup", Setup)


class SnapshotWriter:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._snapshot = Snapshot(store)
        earlier = self._snapshot.setup.load() or Setup()  # Triton may be down now
        versions = {
            "triton-watchdog": version("triton-watchdog"),
            "python": platform.python_version(),
            "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        }
        self._setup = Setup(_public_settings(settings), earlier.versions | versions, earlier.model_configs)
        self._configs: Mapping[str, ModelConfig] | None = None
        self._saved: Setup | None = None

    def save(self, report: DaemonReport, seen: Observation) -> None:
        self._snapshot.report.save(replace(report, incidents=()))  # those are stored on their own
        found = {
            "triton": report.triton_version,
            "nvidia-driver": seen.gpu.driver_version if seen.gpu else None,
        }
        setup = replace(self._setup, versions=self._setup.versions | {k: v for k, v in found.items() if v})
        configs = (seen.triton.configs if seen.triton else None) or seen.disk_configs
        if configs and configs != self._configs:
            self._configs = dict(configs)
            setup = replace(
                setup, model_configs={name: _without_secrets(one) for name, one in configs.items()}
            )
        self._setup = setup
        if setup != self._saved:
            self._snapshot.setup.save(setup)
            self._saved = setup


def _public_settings(settings: Settings) -> dict[str, Any]:
    """Pydantic hides the settings that are secrets. Other URLs may still hold a login or a token."""
    values = settings.model_dump(mode="json")
    return {key: redact(value) if isinstance(value, str) else value for key, value in values.items()}


def _without_secrets(value: Any, parameter: str | None = None) -> Any:
    """`parameters` is a config's one free-form field. Any text there may be a secret, so little is kept."""
    if isinstance(value, list | tuple):
        return [_without_secrets(item, parameter) for item in value]
    if isinstance(value, Mapping):
        return {
            key: {name: _without_secrets(one, name) for name, one in item.items()}
            if key == "parameters" and isinstance(item, Mapping)
            else _without_secrets(item, parameter)
            for key, item in value.items()
        }
    if parameter is None or (_HARMLESS_VALUE.fullmatch(str(value)) and not _SECRET_NAME.search(parameter)):
        return value
    return HIDDEN
