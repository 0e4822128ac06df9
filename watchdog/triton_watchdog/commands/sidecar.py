"""`triton-watchdog sidecar`. A pod is unready while any of its containers is down, so this one never exits."""

import multiprocessing
import signal
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

import click
import psutil

from triton_watchdog.config.variables import read_variables
from triton_watchdog.core.errors import UserError
from triton_watchdog.core.redaction import redact
from triton_watchdog.core.units import format_size
from triton_watchdog.storage.pod_folders import remove_old

SILENT_SECONDS = 300
DAEMON_SHARE = 0.7  # of the container's memory; at the limit the kernel would kill the whole container
LONGEST_PAUSE_SECONDS = 60
STOP_SECONDS = 6


@click.command()
@click.option(
    "--own-memory-limit",
    envvar="TRITON_WATCHDOG_OWN_MEMORY_LIMIT",
    type=int,
    metavar="BYTES",
    help="This container's limit. The daemon is restarted at 70% of it.",
)
@click.option(
    "--pods-dir",
    envvar="TRITON_WATCHDOG_PODS_DIR",
    type=Path,
    metavar="DIR",
    help="Holds a state folder for each pod. Those of pods that are long gone are removed.",
)
def sidecar(own_memory_limit: int | None, pods_dir: Path | None) -> int:
    """Keep `run` going in a pod, with its settings from variables.

    The daemon is restarted when it dies, hangs or grows too large, and when the files in
    TRITON_WATCHDOG_VARIABLES_DIR change. A bad setting is reported as a finding, and switches actions off.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    pause = 1
    with suppress(KeyboardInterrupt):
        if pods_dir:
            remove_old(pods_dir)
        while True:
            started = time.monotonic()
            reason = _supervise(own_memory_limit)
            is_looping = time.monotonic() - started < LONGEST_PAUSE_SECONDS
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS) if is_looping else 1
            _say(f"restarting the daemon: {reason or 'its settings changed'}")
            time.sleep(pause if reason else 0)
    return 0


def _supervise(own_limit: int | None) -> str | None:
    """Runs the daemon until it must be replaced. Returns its fault, or None for new settings."""
    context, variables = multiprocessing.get_context("fork"), read_variables()
    heartbeats, sender = context.Pipe(duplex=False)
    daemon = context.Process(target=_daemon, args=(sender,))
    daemon.start()
    try:
        process, heard = psutil.Process(daemon.pid), time.monotonic()
        while read_variables() == variables:
            size = process.memory_info().rss
            daemon.join(1)
            while heartbeats.poll():
                heartbeats.recv_bytes()
                heard = time.monotonic()
            if daemon.exitcode is not None:
                return f"it exited with {daemon.exitcode}"
            if time.monotonic() - heard > SILENT_SECONDS:
                return f"it took no sample for {SILENT_SECONDS} s"
            if own_limit and size > DAEMON_SHARE * own_limit:
                return f"it grew to {format_size(size)}"
        return None
    finally:
        daemon.terminate()
        daemon.join(STOP_SECONDS)
        daemon.kill()
        daemon.join(STOP_SECONDS)


def _daemon(heartbeats: Connection) -> None:
    # Imported only in the child, which keeps the process that must not fail small.
    from triton_watchdog.commands.run import serve
    from triton_watchdog.config.lenient import load_despite_errors

    try:
        serve(*load_despite_errors(), heartbeat=lambda: heartbeats.send_bytes(b"."))
    except UserError as error:
        _say(redact(str(error)))
        raise SystemExit(2) from None


def _say(message: str) -> None:
    with suppress(OSError):
        click.echo(f"triton-watchdog: {message}", err=True)
