"""The HTTP server: waitress, in a thread of its own."""

import logging
import socket
import threading
from collections.abc import Collection
from typing import Any

from waitress import wasyncore
from waitress.server import create_server
from waitress.task import ThreadedTaskDispatcher

from triton_watchdog.core.errors import UserError
from triton_watchdog.web.access import Access
from triton_watchdog.web.routes import COSTLY_ROUTES, Application
from triton_watchdog.web.view import View

MAX_CONNECTIONS = 500  # half of the usual limit on open files: the rest is for sampling
IDLE_CONNECTION_SECONDS = 30
STOP_SECONDS = 0.4


class _Workers:
    """Pages and traces queue for a thread of their own, so no number of them holds up a scrape or a probe."""

    def __init__(self) -> None:
        self._costly: Any = ThreadedTaskDispatcher()
        self._quick: Any = ThreadedTaskDispatcher()
        self._costly.set_thread_count(1)
        self._quick.set_thread_count(3)

    def add_task(self, channel: Any) -> None:
        path = getattr(channel.requests[0], "path", "")  # a malformed request has none
        is_costly = "/" + path.lstrip("/") in COSTLY_ROUTES  # as waitress passes it on
        (self._costly if is_costly else self._quick).add_task(channel)

    def shutdown(self, timeout: float) -> None:
        for workers in (self._costly, self._quick):
            workers.shutdown(timeout=timeout / 2)


class WebServer:
    """One thread does all socket I/O, so a slow client holds a connection but never a worker."""

    def __init__(
        self,
        address: tuple[str, int],
        view: View,
        runbook_url: str | None = None,
        exposed_as: Collection[str] = (),
    ) -> None:
        listener = _listen(*address)
        self.port: int = listener.getsockname()[1]
        self._channels: dict[int, Any] = {}
        workers: Any = _Workers()
        self._server: Any = create_server(
            Application(view, runbook_url, Access(address[0], listener.getsockname()[0], exposed_as)),
            map=self._channels,
            sockets=[listener],
            ident="triton-watchdog",
            _dispatcher=workers,
            connection_limit=MAX_CONNECTIONS,
            channel_timeout=IDLE_CONNECTION_SECONDS,
            cleanup_interval=5,
            asyncore_use_poll=True,
            asyncore_loop_timeout=5,
            max_request_header_size=2**15,
            max_request_body_size=2**12,
            log_socket_errors=False,
        )
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="web", daemon=True)
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # warns of each request that waits

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        if self._stopping.is_set():
            return
        self._stopping.set()
        self._server.pull_trigger()
        if self._thread.is_alive():
            self._thread.join(STOP_SECONDS)
        self._server.task_dispatcher.shutdown(timeout=STOP_SECONDS)
        wasyncore.close_all(self._channels, ignore_all=True)

    def _serve(self) -> None:
        while not self._stopping.is_set():
            wasyncore.poll2(self._server.adj.asyncore_loop_timeout, self._channels)


def _listen(host: str, port: int) -> socket.socket:
    try:
        if ":" in host:
            return socket.create_server((host, port), family=socket.AF_INET6, dualstack_ipv6=host == "::")
        return socket.create_server((host, port))
    except (OSError, ValueError) as error:
        reason = (getattr(error, "strerror", None) or str(error)).partition(" (while")[0]
        raise UserError(f"--listen: cannot listen on {host}:{port}: {reason}") from None
