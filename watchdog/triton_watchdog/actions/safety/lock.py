"""Lets one watchdog at a time act on a server, `triton-watchdog recycle` included."""

import errno
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

from triton_watchdog.accounting.account import Account
from triton_watchdog.actions.job import NotNow
from triton_watchdog.config.server import ServerSettings


@contextmanager
def exclusive(settings: ServerSettings, account: Account) -> Iterator[None]:
    """Holds abstract socket names, which need no shared file or user, and end with the process.

    They reach as far as the network namespace: a host, or all containers of a pod. Nothing listens on them.
    """
    names = [f"port/{urlsplit(settings.triton_url).port}"]
    if account.host.server:  # unlike its PID, its start is the same in every container
        names.append(f"started/{account.host.server.start_ticks}")
    with ExitStack() as held:
        for name in names:
            try:
                held.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0triton-watchdog/{name}")
            except OSError as error:
                if error.errno == errno.EADDRINUSE:
                    raise NotNow("another triton-watchdog is acting on this server") from None
        yield
