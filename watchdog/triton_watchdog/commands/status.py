"""`triton-watchdog status`."""

import json
from typing import Any
from urllib.parse import urlsplit

import click
from pydantic import TypeAdapter

from triton_watchdog.commands import display
from triton_watchdog.commands.daemon_display import print_daemon_report
from triton_watchdog.commands.options import json_option, with_settings
from triton_watchdog.config.daemon import ListenSettings
from triton_watchdog.core.errors import UserError
from triton_watchdog.core.http import HttpClient, HttpError
from triton_watchdog.core.report import DaemonReport
from triton_watchdog.core.units import MIB

TIMEOUT = 10
_LOOPBACK = {"0.0.0.0": "127.0.0.1", "*": "127.0.0.1", "::": "::1"}


@click.command()
@with_settings(ListenSettings)
@json_option
def status(settings: ListenSettings, as_json: bool) -> int:
    """Show the running daemon's findings."""
    document, report = _fetch(*settings.address)
    if as_json:
        display.print_json(document)
    else:
        print_daemon_report(report)
    return report.exit_code


def _fetch(host: str, port: int) -> tuple[Any, DaemonReport]:
    host = _LOOPBACK.get(host, host)
    base = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    daemon = HttpClient(base, timeout=TIMEOUT, max_bytes=256 * MIB)
    try:
        reply = daemon.request("GET", "/api/v1/status")
        if reply.status == 403:
            raise UserError(
                f"{base} refuses this peer; run `status` beside the daemon, "
                f"or start that with --expose-page {urlsplit(base).netloc.rpartition(':')[0]}"
            )
        document = json.loads(reply.body)
        report = TypeAdapter(DaemonReport).validate_python(document)
        health = daemon.request("GET", "/healthz")
    except HttpError:
        raise UserError(
            f"no daemon answers at {base}; start `triton-watchdog run`, or pass its --listen"
        ) from None
    except ValueError:
        raise UserError(f"what answers at {base} is not triton-watchdog; check --listen") from None
    if health.status != 200:
        raise UserError(f"the daemon at {base} has stopped sampling, so its findings are out of date")
    return document, report
