"""Prometheus's HTTP API. Nothing that leaves this module holds a credential."""

import base64
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlencode, urlsplit

import numpy as np
import urllib3
from pydantic import ValidationError

from triton_watchdog.config.analyze import AnalyzeSettings
from triton_watchdog.config.fields import header_values
from triton_watchdog.core.errors import UserError
from triton_watchdog.core.http import HttpClient, HttpError
from triton_watchdog.core.redaction import without_echoes
from triton_watchdog.core.samples import Floats
from triton_watchdog.core.text import decode
from triton_watchdog.core.units import DAY, HOUR, MIB
from triton_watchdog.readers.prometheus.replies import Data, QueryData, Reply, Series

Labels = Mapping[str, str]

PAGE_POINTS = 10_000  # Prometheus refuses more than 11,000 points a series
MAX_REPLY_BYTES = 64 * MIB
SERIES_PAGE, SERIES_REACH = 12 * HOUR, 32 * DAY
MAX_MESSAGE = 300
_RETRY = urllib3.Retry(2, other=0, backoff_factor=0.5, status_forcelist=(429, 502, 503, 504))
_RETRY = _RETRY.new(raise_on_status=False, respect_retry_after_header=False)
_ADVICE = {"timeout": " (see --prometheus-timeout)", "tls": " (see --prometheus-ca-file)"}
_ADVICE["too_large"] = "; narrow it with --selector"


@dataclass(frozen=True, slots=True)
class Window:
    """`points` times that are `step` apart and stop at `end`."""

    end: float
    step: float
    points: int

    @property
    def start(self) -> float:
        return self.end - (self.points - 1) * self.step

    @property
    def times(self) -> Floats:
        return self.start + self.step * np.arange(self.points, dtype=np.float64)


@dataclass(frozen=True, slots=True)
class Result:
    labels: Labels
    values: Floats  # at each time of the window


class _Refused(UserError):
    """The server is there, but will not answer this request."""


class Prometheus:
    def __init__(self, settings: AnalyzeSettings) -> None:
        assert settings.prometheus is not None
        parts = urlsplit(settings.prometheus.get_secret_value())
        path = re.sub(r"/(api/v1(/\w+)?|graph|query)$", "", parts.path.rstrip("/"))
        self.url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}"
        self.warnings: dict[str, None] = {}
        self._lists_whole_range = False  # until a reply has shown it
        headers = urllib3.HTTPHeaderDict()
        password = unquote(parts.password or "")
        if parts.username:
            pair = f"{unquote(parts.username)}:{password}"
            headers["Authorization"] = "Basic " + base64.b64encode(pair.encode()).decode()
        if settings.prometheus_token:
            headers["Authorization"] = f"Bearer {settings.prometheus_token.get_secret_value()}"
        headers.update(header_values(settings.prometheus_header))
        self._secrets = [password, *headers.values()]
        headers.setdefault("Accept-Encoding", "gzip")
        try:
            is_tls = parts.scheme == "https"
            tls = ssl.create_default_context(cafile=settings.prometheus_ca_file) if is_tls else None
        except OSError as error:
            raise UserError(f"--prometheus-ca-file: {error.strerror}") from None
        timeout = settings.prometheus_timeout
        self._http = HttpClient(
            self.url, timeout=timeout, max_bytes=MAX_REPLY_BYTES, headers=headers, tls=tls, retries=_RETRY
        )

    def series(self, selector: str, window: Window) -> list[Labels]:
        try:
            found = self._series(selector, window.start, window.end)
        except _Refused:  # Azure's service takes no regular expression here, but does in a query
            return self.labels_of(selector, window)
        # It also answers for the last 12 hours only, without saying so, which would hide pods that have gone.
        for end in np.arange(window.end, max(window.start, window.end - SERIES_REACH), -SERIES_PAGE):
            if self._lists_whole_range or window.end - window.start <= SERIES_PAGE:
                break
            page = self._series(selector, max(end - SERIES_PAGE, window.start), end)
            self._lists_whole_range = end == window.end and bool(found.keys() - page.keys())
            found |= page
        return list(found.values())

    def _series(self, selector: str, start: float, end: float) -> dict[frozenset[tuple[str, str]], Labels]:
        fields = {"match[]": selector, "start": start, "end": end}
        found = map(_filled, self._get("series", fields, Reply[list[dict[str, str]]]) or [])
        return {frozenset(labels.items()): labels for labels in found}

    def labels_of(self, expression: str, window: Window) -> list[Labels]:
        """The series that an expression gave at any time in the window."""
        span = f"{round(window.points * window.step)}s:{round(window.step)}s"
        fields = {"query": f"last_over_time(({expression})[{span}])", "time": window.end}
        return [_filled(series.metric) for series in self._query("query", fields)]

    def range(self, expression: str, window: Window) -> list[Result]:
        found: dict[frozenset[tuple[str, str]], Result] = {}
        for first in range(0, window.points, PAGE_POINTS):
            page = window.times[first : first + PAGE_POINTS]
            fields = {"query": expression, "start": page[0], "end": page[-1], "step": window.step}
            for series in self._query("query_range", fields):
                empty = Result(_filled(series.metric), np.full(window.points, np.nan))
                result = found.setdefault(frozenset(empty.labels.items()), empty)
                time, values = series.points()
                # A query frontend may move the times to multiples of the step.
                places = np.rint((time - window.start) / window.step).astype(np.intp)
                inside = (places >= 0) & (places < window.points)
                result.values[places[inside]] = values[inside]
        return list(found.values())

    def _query(self, route: str, fields: Mapping[str, Any]) -> list[Series]:
        data = self._get(route, fields, Reply[QueryData])
        return data.result or [] if data else []

    def _get(self, route: str, fields: Mapping[str, Any], shape: type[Reply[Data]]) -> Data | None:
        try:
            response = self._http.request("GET", f"/api/v1/{route}?{urlencode(fields)}")
            reply = shape.model_validate_json(response.body)
        except HttpError as error:
            raise UserError(f"cannot reach {self.url}: {error}{_ADVICE.get(error.kind, '')}") from None
        except ValidationError:
            reply = shape(status="unreadable")
        status = response.status
        if status in (401, 403):
            raise UserError(f"{self.url} answered {status}: check --prometheus-token or --prometheus-header")
        if 300 <= status < 400:
            raise UserError(f"{self.url} redirects elsewhere ({status}): give the final URL, or a token")
        if reply.status == "error":
            raise _Refused(f"Prometheus refused a query: {self._safe(reply.error)}")
        if status >= 400 and status != 404:
            raise _Refused(f"{self.url} answered {status}: {self._safe(decode(response.body))}")
        if reply.status != "success":
            raise UserError(f"{self.url} does not answer as Prometheus does (Mimir's ends in /prometheus)")
        warnings = [*(reply.warnings or ()), *(["a reply was partial"] if reply.isPartial else ())]
        self.warnings |= dict.fromkeys(map(self._safe, warnings))
        return reply.data

    def _safe(self, message: object) -> str:
        """A proxy may echo the request's headers in its error."""
        text = without_echoes(str(message), self._secrets)
        return " ".join(text[:MAX_MESSAGE].split())


def _filled(labels: Labels) -> Labels:
    """To Prometheus, an empty label is the same as none."""
    return {key: value for key, value in labels.items() if value}
