"""`triton-watchdog doctor`."""

import click
from rich.table import Table

from triton_watchdog.commands import display
from triton_watchdog.commands.doctor.report import DoctorReport, examine
from triton_watchdog.commands.options import GroupedCommand, json_option, with_settings
from triton_watchdog.config.daemon import DoctorSettings
from triton_watchdog.core import logs

_STYLES = {"ok": "green", "note": "cyan", "problem": "bold red"}


@click.command(cls=GroupedCommand)
@with_settings(DoctorSettings)
@click.option("--log", metavar="FILE", help="Find why Triton failed in its log. '-' is standard input.")
@click.option("--send-test-alert", is_flag=True, help="Send a message to each sink.")
@json_option
def doctor(settings: DoctorSettings, log: str | None, send_test_alert: bool, as_json: bool) -> int:
    """Say what can be seen and what cannot, and check the server's version and models."""
    logs.configure("error")
    report = examine(settings, log, test_alert=send_test_alert)
    if as_json:
        display.print_json(report.to_json())
    else:
        _show(report)
    return report.exit_code


def _show(report: DoctorReport) -> None:
    checks = Table.grid(padding=(0, 2))
    for _ in range(3):
        checks.add_column(overflow="fold")
    for check in report.checks:
        state = display.text(check.state, _STYLES[check.state])
        checks.add_row(state, display.text(check.name), display.text(check.detail))
        if check.fix:
            checks.add_row("", "", display.text(f"Fix: {check.fix}", "dim"))
    screen = display.console()
    screen.print(checks, "")
    for finding in report.findings:
        screen.print(display.finding_view(finding))
