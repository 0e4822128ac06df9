"""Runs the `soak` command on a recording, in place of a server and a load."""

from unittest.mock import patch

from click.testing import CliRunner

from triton_watchdog.commands.soak import command


def soak_of(recording, *flags):
    """Its standard output. The test process keeps its own logging and signals."""
    with (
        patch.object(command, "record", return_value=recording),
        patch.object(command, "interrupt_on_termination"),
        patch.object(command.logs, "configure"),
    ):
        return (
            CliRunner().invoke(command.soak, [*map(str, flags), "--", "load"], catch_exceptions=False).stdout
        )
