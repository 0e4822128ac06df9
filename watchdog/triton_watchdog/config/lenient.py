"""The daemon's settings in a pod, where a mistake must not end the watching."""

import difflib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from triton_watchdog.config.actions import ActionSettings
from triton_watchdog.config.alerts import AlertSettings
from triton_watchdog.config.daemon import Settings
from triton_watchdog.config.fields import ENV_PREFIX
from triton_watchdog.config.load import KNOWN_KEYS, BadSetting, config_file, load, variable_name
from triton_watchdog.config.server import ServerSettings
from triton_watchdog.config.variables import read_variables
from triton_watchdog.core.errors import UserError


def load_despite_errors() -> tuple[Settings, list[str]]:
    """And the errors. What is wrong gets its default, and then so does everything about actions."""
    variables = read_variables()
    os.environ.update(variables)
    errors, file, overrides = _unknown(variables), config_file(), dict[str, Any]()
    # Each group alone first, since an error between two settings does not say which they are.
    for kind in (ActionSettings, AlertSettings, ServerSettings, Settings):
        while True:
            try:
                load(kind, {key: overrides[key] for key in kind.model_fields if key in overrides}, file)
                break
            except UserError as error:
                errors.append(str(error))
                file = _recover(error, kind.model_fields, overrides, file)
    return load(Settings, overrides | _defaults(ActionSettings.model_fields if errors else ()), file), errors


def _recover(
    error: UserError, keys: Iterable[str], overrides: dict[str, Any], file: Path | None
) -> Path | None:
    if not isinstance(error, BadSetting):
        return None  # the file is at fault
    overrides |= _defaults([error.key] if error.key and error.key not in overrides else keys)
    return file


def _defaults(keys: Iterable[str]) -> dict[str, Any]:
    return {key: Settings.model_fields[key].default for key in keys}


def _unknown(names: Iterable[str]) -> list[str]:
    known = [variable_name(key) for key in (*KNOWN_KEYS, "config")]
    return [
        f"{name} is no setting"
        + "".join(f"; is it {one}?" for one in difflib.get_close_matches(name, known, 1, 0.9))
        for name in names
        if name.startswith(ENV_PREFIX) and name not in known
    ]
