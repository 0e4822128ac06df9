"""Prints docs/settings.md."""

from pydantic.fields import FieldInfo

from triton_watchdog.commands.options import metavar
from triton_watchdog.config.actions import ActionSettings, ReloadSettings
from triton_watchdog.config.alerts import AlertSettings
from triton_watchdog.config.analyze import AnalyzeSettings
from triton_watchdog.config.daemon import Settings
from triton_watchdog.config.fields import flag_name
from triton_watchdog.config.server import ServerSettings
from triton_watchdog.config.soak import SoakSettings

INTRODUCTION = """\
# Settings

<!-- Generated: scripts/settings_reference.py > docs/settings.md -->

A flag (`--confirm-after 1h`) wins over a variable (`TRITON_WATCHDOG_CONFIRM_AFTER=1h`), and that over a key
(`confirm_after = "1h"`) in the TOML file named by `--config` or `TRITON_WATCHDOG_CONFIG`.

- Each file in `TRITON_WATCHDOG_VARIABLES_DIR` sets the variable of its name.
- One file can serve every command. An unknown key is an error; an unknown or empty variable is ignored.
- Durations read `90s`, `30m`, `1h30m`, `2d`. Sizes read `512Mi` or `16GiB`; without the `i` they are decimal.
- A repeatable setting is an array in the file, and one item a line in a variable.
- `@FILE` reads a secret from that file at start-up, which keeps it out of process listings.
- A bad setting gets one line that names it, and exit code 2.
"""


def own(kind, *parents) -> dict[str, FieldInfo]:
    inherited = {key for parent in parents for key in parent.model_fields}
    return {key: field for key, field in kind.model_fields.items() if key not in inherited}


def section(title: str, fields: dict[str, FieldInfo]) -> str:
    rows = [f"## {title}", ""]
    for key, field in fields.items():
        flag = f"{flag_name(key)} {metavar(field)}".strip()
        default = (
            "" if field.default in (None, ()) or field.default is False else f" Default: `{field.default}`."
        )
        rows.append(f"- `{flag}`: {field.description}{default}")
    return "\n".join(rows) + "\n"


sections = {
    "The server: `run`, `doctor`, `soak`, `recycle`": own(ServerSettings),
    "The daemon: `run` (`status` takes `--listen`; `silence` and `bundle` take `--state-dir`)": own(
        Settings, ServerSettings, AlertSettings, ActionSettings
    ),
    "Alerts: `run`, `doctor`": own(AlertSettings),
    "Actions: `run`, `doctor`": own(ActionSettings, ReloadSettings),
    "Reloading: `run`, `doctor`, `recycle`": own(ReloadSettings),
    "`analyze`": own(AnalyzeSettings),
    "`soak`": own(SoakSettings, ServerSettings),
}
print(INTRODUCTION, *(section(title, fields) for title, fields in sections.items()), sep="\n", end="")
