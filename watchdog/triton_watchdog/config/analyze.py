"""The settings of `analyze`."""

import re
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, FilePath, SecretStr

from triton_watchdog.config.fields import Duration, Headers, Lines, Secret, SecretUrl, Section, Size, setting
from triton_watchdog.core.errors import UserError
from triton_watchdog.core.units import parse_size

QUERY_NAMES = ("memory", "limit", "gpu_memory", "gpu_limit", "requests", "pending")
PATTERN_GROUPS = ("memory", "time", "series", "unit", "limit")

_STRING = r'"(?:[^"\\\n]|\\.)*"|\'(?:[^\'\\\n]|\\.)*\'|`[^`]*`'
MATCHER = re.compile(rf"\s*([A-Za-z_]\w*|{_STRING})\s*(=~|!~|!=|=)\s*({_STRING})\s*")
MATCHERS = re.compile(rf"{MATCHER.pattern}(?:,{MATCHER.pattern})*")


def _unit(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    name = re.sub(r"([kmgt])b?$", r"\1i", value.strip().lower().removesuffix("s"))  # MB is MiB, as in a log
    try:
        return 1.0 if name == "byte" else parse_size(name if name[:1].isdigit() else f"1{name or '?'}")
    except ValueError:
        raise ValueError(f"{value!r} is not a unit such as B, KiB, MiB or GiB") from None


def _moment(value: Any) -> Any:
    if isinstance(value, str) and not re.fullmatch(r"\d{9,}(\.\d*)?", value):
        try:
            value = datetime.fromisoformat(value)
        except ValueError:
            raise ValueError(f"{value!r} is not a time such as 2026-03-01T12:00Z, nor Unix seconds") from None
    if isinstance(value, datetime):
        return (value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp()
    return value


def _selector(text: str) -> str:
    matchers = text.strip().removeprefix("{").removesuffix("}").strip(" ,")
    if bare := re.fullmatch(r"(\w+)(=~|!~|!=|=)([^\"'`\\,]+)", matchers):  # the shell ate the quotes
        return f'{bare[1]}{bare[2]}"{bare[3]}"'
    if not MATCHERS.fullmatch(matchers):
        raise ValueError("""expected label matchers such as 'namespace="prod",pod=~"triton-.*"'""")
    return matchers


def _queries(items: tuple[str, ...]) -> tuple[str, ...]:
    for item in items:
        name, _, promql = item.partition("=")
        if name.strip() not in QUERY_NAMES or not promql.strip():
            raise ValueError(f"expected NAME=PROMQL, where NAME is one of {', '.join(QUERY_NAMES)}")
    return items


def _pattern(text: str) -> str:
    text = re.sub(r"\(\?<(?=\w+>)", "(?P<", text)  # as other languages name a group
    try:
        groups = re.compile(text).groupindex
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"not a regular expression: {error}") from None
    if "memory" not in groups or set(groups) - set(PATTERN_GROUPS):
        raise ValueError(
            r"expected a group named memory, as in 'rss=(?P<memory>\S+)', "
            f"and none but {', '.join(PATTERN_GROUPS)}"
        )
    return text


def _token(token: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[!-~]+", token.get_secret_value()):
        raise ValueError("expected one token, without spaces or the word Bearer")
    return token


DateOrder = Literal["dmy", "mdy"]
Decimal = Literal["point", "comma"]
Unit = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_unit)]
Moment = Annotated[float, Field(gt=0, lt=1e10), BeforeValidator(_moment)]


class NeedsHint(UserError):
    """The file leaves something open. `proposed` holds hints that may settle it, for the user to check."""

    def __init__(self, message: str, **proposed: Any) -> None:
        super().__init__(message)
        self.proposed = proposed


class Hints(Section):
    """What the user can say about a file that the file does not say itself."""

    confirm_after: Duration | None = setting(
        None,
        "How long growth must last to be a leak. Default: 30m; a third of a short file, but at least 2m.",
        "DURATION",
        ge=1,
    )
    column: Lines = setting(
        (),
        "The memory column (a heading, a pattern or a number from 1), or the process or container to analyze. "
        "Repeatable. Default: found.",
        "NAME",
    )
    unit: Unit | None = setting(
        None, "The unit of plain numbers in that column, such as B, KiB or MiB. Default: found.", "UNIT"
    )
    limit: Size | None = setting(None, "The memory limit, in place of any that the data gives.", "SIZE")
    time_column: str | None = setting(None, "The time column: a heading or a number. Default: found.", "NAME")
    date_order: DateOrder | None = setting(
        None, "How to read a date such as 01/02/2026. Default: found.", "dmy|mdy"
    )
    decimal: Decimal | None = setting(
        None, "The decimal mark, for numbers such as 1.234. Default: found.", "point|comma"
    )
    step: Duration | None = setting(
        None,
        "The time between samples of a log, in place of any times that it has. With --prometheus, the step to "
        "ask for (default: about 2,000 samples over each pod's history).",
        "DURATION",
        ge=0.001,
    )
    pattern: Annotated[str, AfterValidator(_pattern)] | None = setting(
        None,
        "Reads any log: a regular expression with groups named memory and, if you like, time and series.",
        "REGEX",
    )


class AnalyzeSettings(Hints):
    prometheus: SecretUrl | None = setting(
        None, "Analyze the pods in this Prometheus, Thanos or Mimir instead of files.", "URL"
    )
    selector: Annotated[str, AfterValidator(_selector)] | None = setting(
        None, """Analyze only pods with these labels, such as 'namespace="prod"'.""", "MATCHERS"
    )
    since: Duration = setting("7d", "How much history to ask of Prometheus.", "DURATION", ge=60, le=1e8)
    until: Moment | None = setting(
        None, "Where that history ends: ISO 8601 or Unix time. Default: now.", "TIME"
    )
    query: Annotated[Lines, AfterValidator(_queries)] = setting(
        (), f"Replaces one of the queries {', '.join(QUERY_NAMES)}. Repeatable.", "NAME=PROMQL"
    )
    prometheus_token: Annotated[Secret, AfterValidator(_token)] | None = setting(
        None, "A bearer token for Prometheus, or @FILE.", "TOKEN"
    )
    prometheus_header: Headers = setting(
        (), "A header to send to Prometheus, as 'Name: value' or @FILE. Repeatable.", "HEADER"
    )
    prometheus_ca_file: FilePath | None = setting(None, "A CA bundle to trust for Prometheus's TLS.", "FILE")
    prometheus_timeout: Duration = setting("60s", "How long one query may take.", "DURATION", le=86400)
    concurrency: int | None = setting(
        None, "How many pods are analyzed at once. Default: one a core, up to 4.", "N", ge=1, le=32
    )

    @property
    def queries(self) -> dict[str, str]:
        return {name.strip(): promql.strip() for name, _, promql in (q.partition("=") for q in self.query)}
