"""The routes, as a WSGI application. All are read-only."""

import io
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from urllib.parse import parse_qsl
from wsgiref.types import StartResponse, WSGIEnvironment

import structlog

from triton_watchdog.web import metrics
from triton_watchdog.web.view import View

log = structlog.get_logger()

Query = Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Response:
    body: bytes
    content_type: str
    status: HTTPStatus = HTTPStatus.OK
    headers: Mapping[str, str] = field(default_factory=dict)


def _line(text: str, status: HTTPStatus = HTTPStatus.OK, **headers: str) -> Response:
    return Response(f"{text}\n".encode(errors="replace"), "text/plain; charset=utf-8", status, headers)


def _probe(problem: str | None) -> Response:
    return _line(problem, HTTPStatus.SERVICE_UNAVAILABLE) if problem else _line("ok")


class Application:
    def __init__(self, view: View) -> None:
        self._view = view
        self._routes: dict[str, Callable[[Query], Response]] = {
            "/metrics": self._metrics,
            "/healthz": self._health,
            "/triton/livez": self._triton_liveness,
            "/api/v1/status": self._status,
        }

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        response = self._answer(environ)
        headers = {
            "Content-Type": response.content_type,
            "Content-Length": str(len(response.body)),
            "Cache-Control": "no-store",
            "X-Content-Type-Options": "nosniff",
            **response.headers,
        }
        start_response(f"{response.status.value} {response.status.phrase}", list(headers.items()))
        if environ["REQUEST_METHOD"] == "HEAD":
            return []
        # As a file, the body is sent from where it lies: no copy per client, and no spill to disk.
        body: Iterable[bytes] = environ["wsgi.file_wrapper"](io.BytesIO(response.body))
        return body

    def _answer(self, environ: WSGIEnvironment) -> Response:
        route = self._routes.get(environ["PATH_INFO"])
        if route is None:
            return _line(f"Not found. Routes: {' '.join(self._routes)}", HTTPStatus.NOT_FOUND)
        if environ["REQUEST_METHOD"] not in ("GET", "HEAD"):
            return _line("All routes are read-only.", HTTPStatus.METHOD_NOT_ALLOWED, Allow="GET, HEAD")
        try:
            return route(dict(parse_qsl(environ["QUERY_STRING"], errors="surrogateescape")))
        except Exception:
            log.exception("request failed", path=environ["PATH_INFO"])
            return _line("The watchdog failed to answer. Its log says why.", HTTPStatus.INTERNAL_SERVER_ERROR)

    def _metrics(self, query: Query) -> Response:
        body = metrics.render(self._view.report(), stalled=self._view.stalled() is not None)
        return Response(body, metrics.CONTENT_TYPE)

    def _health(self, query: Query) -> Response:
        return _probe(self._view.stalled())

    def _triton_liveness(self, query: Query) -> Response:
        # A stalled watchdog would not notice the restart, and would ask for another for ever.
        return _probe(None if self._view.stalled() else self._view.report().restart_due)

    def _status(self, query: Query) -> Response:
        return Response(json.dumps(self._view.report().to_json()).encode(), "application/json")
