"""`triton-watchdog run`."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from typing import NoReturn

import click

from triton_watchdog.commands.options import GroupedCommand, with_settings
from triton_watchdog.config.daemon import Settings

STOP_SECONDS = 4


@click.command(cls=GroupedCommand)
@with_settings(Settings)
def run(settings: Settings) -> int:
    """Watch a Triton server. Beside a default one it needs no setting."""
    serve(settings)


def serve(
    settings: Settings, bad_settings: Sequence[str] = (), heartbeat: Callable[[], None] = lambda: None
) -> NoReturn:
    stop = threading.Event()

    def ask_to_stop(_signal: int, _frame: object) -> None:
        # From another thread, since a handler must not take the lock that the main thread waits with.
        threading.Thread(target=stop.set, daemon=True).start()
        deadline = threading.Timer(STOP_SECONDS, os._exit, [0])
        deadline.daemon = True
        deadline.start()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, ask_to_stop)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # sent by log rotation and by a closing terminal

    # Imported only now, so that a signal during these slow imports still ends it cleanly.
    from triton_watchdog.core import logs
    from triton_watchdog.daemon import Daemon, log

    logs.configure(settings.log_level)
    signal.signal(signal.SIGHUP, lambda *_: log.info("SIGHUP is ignored; restart to apply new settings"))
    Daemon(settings, bad_settings).run(stop, heartbeat)
    sys.stdout.flush()
    os._exit(0)  # APScheduler's pool would make the interpreter wait for a cycle that hangs
