"""The base class and value types of all settings."""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from triton_watchdog.core.text import decode
from triton_watchdog.core.units import parse_duration, parse_size

ENV_PREFIX = "TRITON_WATCHDOG_"
MAX_SECRET_BYTES = 65536


def flag_name(key: str) -> str:
    return "--" + key.replace("_", "-")


class Section(BaseSettings):
    """A group of settings. A command's settings inherit from the groups that apply to it."""

    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX,
        env_ignore_empty=True,
        frozen=True,
        extra="forbid",
        hide_input_in_errors=True,
    )


def setting(default: Any, description: str, metavar: str | None = None, **rules: Any) -> Any:
    """A field with its help text. Write the default as a user would type it."""
    return Field(default, description=description, json_schema_extra={"metavar": metavar}, **rules)


def _duration(value: Any) -> Any:
    return parse_duration(value) if isinstance(value, str) else value


def _size(value: Any) -> Any:
    return parse_size(value) if isinstance(value, str) else value


def _lines(value: Any) -> Any:
    """A variable holds a list as one item a line: patterns and headers may contain commas."""
    return [line.strip() for line in value.splitlines() if line.strip()] if isinstance(value, str) else value


def _names(value: Any) -> Any:
    items = _lines(value)
    if isinstance(items, list | tuple) and all(isinstance(item, str) for item in items):
        return [name.strip() for item in items for name in item.split(",") if name.strip()]
    return items


def check_url(url: str) -> str:
    """The message leaves the URL out, since it may be a secret."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or re.search(r"[\x00-\x20\x7f]", url):
        raise ValueError("expected a URL that starts with http:// or https://")
    return url


def check_header(header: str) -> str:
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+:[\t\x20-\x7e]+", header, re.ASCII):
        raise ValueError("expected a header in the form 'Name: value'")
    return header


def read_secret(value: Any) -> Any:
    """`@PATH` stands for the text of that file."""
    if not (isinstance(value, str) and value.startswith("@")):
        return value
    try:
        with Path(value[1:]).open("rb") as file:
            content = file.read(MAX_SECRET_BYTES + 1)
    except OSError as error:
        raise ValueError(f"cannot read {value[1:]}: {error.strerror}") from None
    if len(content) > MAX_SECRET_BYTES:
        raise ValueError(f"{value[1:]} is too large for a secret")
    return decode(content).strip()


def _secret_url(secret: SecretStr) -> SecretStr:
    check_url(secret.get_secret_value())
    return secret


def _header_lines(value: Any) -> Any:
    return _each_line(value, lambda item: map(check_header, _lines(read_secret(item))))


def _sink_header_lines(value: Any) -> Any:
    return _each_line(value, _addressed_headers)


def _each_line(value: Any, expand: Callable[[str], Iterable[str]]) -> Any:
    items = _lines(value)
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        return items
    return [line for item in items for line in expand(item)]


def _addressed_headers(item: str) -> Iterator[str]:
    """`@FILE` may stand for the header alone, or for lines that each name their receiver."""
    receiver, rest = split_receiver(item)
    for line in _lines(read_secret(rest)):
        own, header = split_receiver(line)
        yield f"{own or receiver} {check_header(header)}".lstrip()


def split_receiver(line: str) -> tuple[str, str]:
    """A sink's header may follow the start of the URLs that get it, or `*`."""
    match = re.fullmatch(r"(\*|https?://\S+)\s+(.*)", line)
    return (match[1], match[2]) if match else ("", line)


def header_values(headers: tuple[SecretStr, ...]) -> dict[str, str]:
    pairs = (header.get_secret_value().split(":", 1) for header in headers)
    return {name: value.strip() for name, value in pairs}


Duration = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_duration)]
Size = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_size)]
Lines = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_lines)]
Names = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_names)]  # also separated by commas
Secret = Annotated[SecretStr, BeforeValidator(read_secret)]
SecretUrl = Annotated[Secret, AfterValidator(_secret_url)]
Headers = Annotated[tuple[SecretStr, ...], NoDecode, BeforeValidator(_header_lines)]
SinkHeaders = Annotated[tuple[SecretStr, ...], NoDecode, BeforeValidator(_sink_header_lines)]
