"""`triton-watchdog silence`."""

import difflib
import time

import click

from triton_watchdog.alerts.silences import Silences
from triton_watchdog.commands import display
from triton_watchdog.commands.options import json_option, with_settings
from triton_watchdog.config.state import StateSettings
from triton_watchdog.core import logs
from triton_watchdog.core.dates import date
from triton_watchdog.core.errors import UserError
from triton_watchdog.core.report import JSON_VERSION, Silence, plain
from triton_watchdog.core.units import DAY, format_duration, parse_duration
from triton_watchdog.core.words import all_match, listed
from triton_watchdog.record.snapshot import Setup, Snapshot
from triton_watchdog.storage.reading import copy_of_state
from triton_watchdog.web.wording import command_to_end

MAX_DAYS = 365
MAX_COMMENT = 500
USAGE = "write `silence MODEL --for 7d`, `silence MODEL --end` or `silence --list`"


@click.command()
@click.argument("model", required=False)
@click.option("--for", "duration", metavar="DURATION", help="Silence MODEL for this long, such as 7d.")
@click.option("--comment", default="", metavar="TEXT", help="Why, for whoever is on call next.")
@click.option("--end", is_flag=True, help="End the silence of MODEL now.")
@click.option("--list", "only_list", is_flag=True, help="List the silences.")
@with_settings(StateSettings)
@json_option
def silence(
    settings: StateSettings,
    model: str | None,
    duration: str | None,
    comment: str,
    end: bool,
    only_list: bool,
    as_json: bool,
) -> int:
    """Send no alerts about a model for a while.

    MODEL is a name or a glob. The daemon that uses --state-dir applies this at its next sample.
    """
    logs.configure("error")
    changes = (duration is not None) + end
    if changes != bool(model) or (only_list and changes) or (comment and duration is None):
        raise UserError(USAGE)
    snapshot, silences = Snapshot(copy_of_state(settings.state_path)), Silences(settings.state_path)
    try:
        if model and duration is not None:
            said = _add(silences, snapshot, model, _seconds(duration), comment)
            said.insert(1, f"To end it early: {command_to_end(model, str(settings.state_path.absolute()))}")
        elif model:
            said = _end(silences, model)
        else:
            said = [_describe(one) for one in silences.active()] or ["No model is silenced."]
    except OSError as error:
        raise UserError(f"cannot write in {settings.state_path}: {error.strerror}") from None
    if as_json:
        display.print_json({"version": JSON_VERSION, "silences": plain(silences.active())})
    else:
        for line in said:
            display.console().print(display.text(line), soft_wrap=True)
    return 0


def _add(silences: Silences, snapshot: Snapshot, model: str, seconds: float, comment: str) -> list[str]:
    if len(comment) > MAX_COMMENT:
        raise UserError(f"--comment: longer than {MAX_COMMENT} characters")
    report = snapshot.report.load()
    known = report.model_names if report else set()
    if known and not any(all_match([name], [model]) for name in known):
        close = difflib.get_close_matches(model, known, n=1)
        hint = f"is it `{close[0]}`?" if close else f"it knows {listed(sorted(known))}"
        raise UserError(f"`{model}` matches no model that the daemon has seen; {hint}")
    now = time.time()
    silences.add(new := Silence(model, now + seconds, now, comment))
    said = [_describe(new)]
    if (snapshot.setup.load() or Setup()).settings.get("alertmanager_url"):
        said.append("An alert that Alertmanager already has stays open. Silence that one in Alertmanager.")
    return said


def _end(silences: Silences, model: str) -> list[str]:
    silenced = [one.model for one in silences.active()]
    if model not in silenced:
        others = f"; there is one for {listed(silenced)}" if silenced else ""
        raise UserError(f"there is no silence for `{model}`{others}")
    silences.end(model)
    covering = [one for one in silences.active() if all_match([model], [one.model])]
    return [f"The silence of `{model}` has ended.", *map(_describe, covering)]


def _seconds(text: str) -> float:
    if text.strip().replace(".", "").isdecimal():
        raise UserError(f"--for: give {text} a unit, as in {text}h or {text}d")
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise UserError(f"--for: {error}") from None
    if not 0 < seconds <= MAX_DAYS * DAY:
        raise UserError(f"--for: must be above 0 and at most {MAX_DAYS}d; for ever, give the daemon --mute")
    return seconds


def _describe(silence: Silence) -> str:
    until = date(silence.until)
    line = f"`{silence.model}` is silenced for {format_duration(silence.until - time.time())}, until {until}"
    return f"{line}: {silence.comment}" if silence.comment else f"{line}."
