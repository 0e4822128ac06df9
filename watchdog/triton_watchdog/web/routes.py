"""The routes, as a WSGI application. All are read-only."""

import io
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from urllib.parse import parse_qsl
from wsgiref.types import StartResponse, WSGIEnvironment

import structlog

from triton_watchdog.core.errors import UserError
from triton_watchdog.core.report import DaemonReport
from triton_watchdog.core.units import MIB
from triton_watchdog.readers.trace_csv import write_trace
from triton_watchdog.web import metrics
from triton_watchdog.web.access import Access
from triton_watchdog.web.query import PageQuery, parse_length
from triton_watchdog.web.view import View
from triton_watchdog.web.wording import csv_file_name

OPEN_ROUTES = ("/metrics", "/healthz", "/triton/livez")  # for Prometheus and the kubelet, from anywhere
COSTLY_ROUTES = (
    "/",
    "/runbook",
    "/api/v1/trace",
    "/api/v1/heap",
)  # the server gives these one thread between them
KEPT_BYTES = MIB  # of replies, beside the newest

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


def _html(page: str) -> Response:
    return Response(page.encode(), "text/html; charset=utf-8")


def _probe(problem: str | None) -> Response:
    return _line(problem, HTTPStatus.SERVICE_UNAVAILABLE) if problem else _line("ok")


class _OncePerReport:
    """A costly reply is shared by all who ask for the same, until the next report. Used by one thread."""

    def __init__(self, view: View, build: Callable[[DaemonReport, Query], Response]) -> None:
        self._view, self._build = view, build
        self._state: object = None
        self._replies: dict[object, Response] = {}

    def __call__(self, query: Query) -> Response:
        report = self._view.report()
        if self._state != (state := (self._view.stalled(), report)):
            self._state, self._replies = state, {}
        key = frozenset(query.items())
        if key not in self._replies:
            while sum(len(reply.body) for reply in self._replies.values()) > KEPT_BYTES:
                del self._replies[next(iter(self._replies))]
            self._replies[key] = self._build(report, query)
        return self._replies[key]


class Application:
    def __init__(self, view: View, runbook_url: str | None, access: Access) -> None:
        self._view, self._runbook_url, self._access = view, runbook_url, access
        self._routes: dict[str, Callable[[Query], Response]] = {
            "/": _OncePerReport(view, self._page),
            "/runbook": self._runbook,
            "/metrics": self._metrics,
            "/healthz": self._health,
            "/triton/livez": self._triton_liveness,
            "/api/v1/status": self._status,
            "/api/v1/trace": _OncePerReport(view, self._trace),
            "/api/v1/heap": _OncePerReport(view, self._heap),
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
        if environ["PATH_INFO"] not in OPEN_ROUTES and (
            refusal := self._access.refusal(environ["REMOTE_ADDR"], environ.get("HTTP_HOST", ""))
        ):
            return _line(refusal, HTTPStatus.FORBIDDEN)
        if environ["REQUEST_METHOD"] not in ("GET", "HEAD"):
            return _line("All routes are read-only.", HTTPStatus.METHOD_NOT_ALLOWED, Allow="GET, HEAD")
        try:
            return route(dict(parse_qsl(environ["QUERY_STRING"], errors="surrogateescape")))
        except UserError as error:
            return _line(str(error), HTTPStatus.BAD_REQUEST)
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

    def _page(self, report: DaemonReport, query: Query) -> Response:
        from triton_watchdog.web.page import render_live  # most daemons never show their page

        return _html(render_live(self._view, report, PageQuery.parse(query), self._runbook_url))

    def _runbook(self, query: Query) -> Response:
        from triton_watchdog.web.page import render_runbook

        return _html(render_runbook())

    def _trace(self, report: DaemonReport, query: Query) -> Response:
        if "series" not in query:
            raise UserError("Name a series, as in /api/v1/trace?series=host/tritonserver")
        trace = self._view.trace(query["series"], parse_length(query.get("last", "")))
        if trace is None:
            return _line("No series has that name. /api/v1/status lists them.", HTTPStatus.NOT_FOUND)
        return Response(
            write_trace(trace).encode(errors="backslashreplace"),
            "text/csv; charset=utf-8",
            headers={"Content-Disposition": f'attachment; filename="{csv_file_name(trace.name)}"'},
        )

    def _heap(self, report: DaemonReport, query: Query) -> Response:
        from triton_watchdog.heap.pprof import to_pprof  # protobuf takes several MiB

        if "series" not in query:
            raise UserError("Name a series, as in /api/v1/heap?series=host/tritonserver")
        if (heap := self._view.heap(query["series"])) is None:
            return _line(
                "No process of that series has the heap sampler. See `triton-watchdog doctor`.",
                HTTPStatus.NOT_FOUND,
            )
        headers = {"Content-Disposition": 'attachment; filename="heap.pb.gz"'}
        return Response(to_pprof(heap.blocks), "application/octet-stream", headers=headers)
