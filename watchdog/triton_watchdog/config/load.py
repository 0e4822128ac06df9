"""Builds one frozen configuration from flags, variables and a TOML file."""

import difflib
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from triton_watchdog.config.analyze import AnalyzeSettings
from triton_watchdog.config.daemon import Settings
from triton_watchdog.config.fields import ENV_PREFIX, Section, flag_name
from triton_watchdog.config.soak import SoakSettings
from triton_watchdog.core.errors import UserError
from triton_watchdog.core.text import NOT_UTF8, decode

S = TypeVar("S", bound=Section)

MAX_FILE_BYTES = 2**20
# One file can serve every command, so a key is unknown only when no command has it.
KNOWN_KEYS = sorted({key for kind in (Settings, AnalyzeSettings, SoakSettings) for key in kind.model_fields})


class BadSetting(UserError):
    def __init__(self, message: str, key: str | None = None) -> None:
        super().__init__(message)
        self.key = key  # None if it is between several


def variable_name(key: str) -> str:
    return ENV_PREFIX + key.upper()


def config_file() -> Path | None:
    name = os.environ.get(variable_name("config"))
    return Path(name) if name else None


def load(kind: type[S], flags: Mapping[str, Any], file: Path | None = None) -> S:
    from_file = {
        key: value
        for key, value in (_read(file) if file else {}).items()
        if key in kind.model_fields and not os.environ.get(variable_name(key))
    }
    try:
        return kind(**{**from_file, **flags})
    except ValidationError as error:
        first = error.errors()[0]
        problem = first["msg"].removeprefix("Value error, ")
        if not first["loc"]:
            raise BadSetting(problem) from None
        key = str(first["loc"][0])
        origin = flag_name(key)
        if key not in flags and key in from_file:
            origin = f"{key} in {file}"
        elif key not in flags and os.environ.get(variable_name(key)):
            origin = variable_name(key)
        raise BadSetting(f"{origin}: {problem[0].lower()}{problem[1:]}", key) from None


def _read(file: Path) -> dict[str, Any]:
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise UserError(f"--config: {file} is larger than 1 MiB")
        table = tomllib.loads(decode(content, "strict"))
    except UnicodeError:
        raise UserError(f"--config: {file} {NOT_UTF8}") from None
    except OSError as error:
        raise UserError(f"--config: cannot read {file}: {error.strerror}") from None
    except ValueError as error:
        raise UserError(f"--config: {file} is not valid TOML: {error}") from None
    values = {}
    for written, value in table.items():
        key = written.replace("-", "_")
        if key not in KNOWN_KEYS:
            close = difflib.get_close_matches(key.lower(), KNOWN_KEYS, n=1)
            raise UserError(f"unknown key {written!r} in {file}" + (f"; is it {close[0]}?" if close else ""))
        if key in values:
            raise UserError(f"{key} is set twice in {file}")
        values[key] = value
    return values
