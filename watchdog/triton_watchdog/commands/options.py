"""Turns a class of settings into flags."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import click
from click.core import ParameterSource
from pydantic.fields import FieldInfo

from triton_watchdog.config.actions import ActionSettings
from triton_watchdog.config.alerts import AlertSettings
from triton_watchdog.config.fields import Section, flag_name
from triton_watchdog.config.load import config_file, load
from triton_watchdog.config.server import ServerSettings
from triton_watchdog.config.variables import read_variables
from triton_watchdog.core.errors import UserError

Command = Callable[..., int]

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


_GROUPS: dict[str, type[Section]] = {
    "The server": ServerSettings,
    "Alerts": AlertSettings,
    "Actions": ActionSettings,
}


class GroupedCommand(click.Command):
    """Its help lists the settings by what they are about."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows: dict[str, list[tuple[str, str]]] = {title: [] for title in ("Options", *_GROUPS)}
        for option in self.get_params(ctx):
            title = next(
                (title for title, kind in _GROUPS.items() if option.name in kind.model_fields), "Options"
            )
            rows[title] += filter(None, [option.get_help_record(ctx)])
        for title, group in rows.items():
            with formatter.section(title):
                formatter.write_dl(group)


def with_settings(kind: type[Section]) -> Callable[[Command], Command]:
    """Adds a flag for each setting, and `--config`. The command gets the result as its first argument."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_loaded(config: Path | None, **arguments: Any) -> int:
            source = click.get_current_context().get_parameter_source
            values = {key: arguments.pop(key) for key in kind.model_fields}
            flags = {
                key: value for key, value in values.items() if source(key) is ParameterSource.COMMANDLINE
            }
            os.environ.update(read_variables())
            return command(load(kind, flags, config or config_file()), **arguments)

        decorated: Command = with_loaded
        for key, field in reversed(kind.model_fields.items()):
            decorated = _option(key, field)(decorated)
        return click.option(
            "--config",
            type=Path,
            multiple=True,
            callback=_only_one,
            metavar="FILE",
            help="A TOML file of settings.",
        )(decorated)

    return decorate


def metavar(field: FieldInfo) -> str:
    if get_origin(field.annotation) is Literal:
        return "|".join(get_args(field.annotation))
    extra = field.json_schema_extra
    return str(extra.get("metavar") or "") if isinstance(extra, dict) else ""


def _only_one(_context: click.Context, option: click.Parameter, values: tuple[Any, ...]) -> Any:
    """Click would let the last value win. The message leaves the values out, since they may be secrets."""
    if len(set(values)) > 1:
        advice = "; run one watchdog for each Triton" if option.name == "triton_url" else ""
        raise UserError(f"{option.opts[0]} takes one value, but was given {len(values)} times{advice}")
    return values[0] if values else None


def _option(key: str, field: FieldInfo) -> Callable[[Command], Command]:
    flag = flag_name(key)
    if field.annotation is bool:
        return click.option(f"{flag}/--no-{flag[2:]}", key, help=field.description)
    has_default = field.default not in (None, ())
    return click.option(
        flag,
        key,
        metavar=metavar(field) or "VALUE",
        multiple=True,
        callback=None if get_origin(field.annotation) is tuple else _only_one,
        help=f"{field.description} Default: {field.default}." if has_default else field.description,
    )
