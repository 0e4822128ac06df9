"""The command line. Each command is imported only when it is called, which keeps the daemon small."""

import ctypes
import importlib
import os
import platform
import sys
from typing import NoReturn

import click

from triton_watchdog.core.errors import UserError
from triton_watchdog.core.redaction import redact
from triton_watchdog.core.words import one_line

# Each word that a user types, and the module that has a click command of that name.
COMMANDS = {
    "demo": "demo.command",
    "run": "run",
    "sidecar": "sidecar",
    "status": "status",
    "silence": "silence",
    "bundle": "bundle",
    "doctor": "doctor.command",
    "recycle": "recycle",
    "analyze": "analyze.command",
    "soak": "soak.command",
    "probe": "probe",
}
EXIT_CANNOT = 2
EXIT_INTERRUPTED = 130
_M_ARENA_MAX = -8  # from malloc.h


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"{__name__}.{COMMANDS[cmd_name]}")
        command: click.Command = getattr(module, cmd_name)
        return command


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="triton-watchdog")
def commands() -> None:
    """Find memory leaks in Triton Inference Server, and name the model behind them.

    Exit codes: 0 nothing wrong, 1 a leak or problem found, 2 could not do the job.
    """


def main() -> NoReturn:
    """Runs a command, which returns its exit code."""
    # The fits are tiny: BLAS threads would only spin on cores that Triton needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # glibc gives each thread a heap of its own, and each heap keeps that thread's peak for good.
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
    try:
        sys.exit(commands.main(prog_name="triton-watchdog", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(EXIT_CANNOT)
    except click.ClickException as error:
        message = error.format_message()
        if message.startswith("Got unexpected extra argument"):  # it quotes the rest of a header, or a URL
            message = "too many arguments; give each value its own flag, and quote one that has spaces"
        _refuse(message)
    except UserError as error:
        _refuse(str(error))
    except click.Abort:
        sys.exit(EXIT_INTERRUPTED)


def _refuse(message: str) -> NoReturn:
    click.echo(f"triton-watchdog: {one_line(redact(message))}", err=True)
    sys.exit(EXIT_CANNOT)
