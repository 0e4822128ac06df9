"""Alertmanager's API, which groups alerts and routes them on to PagerDuty, Teams and others."""

import time
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from triton_watchdog.alerts.message import Message, Origin
from triton_watchdog.alerts.sink import Sink, numbered
from triton_watchdog.alerts.sinks.webhook import annotations, labels, timestamp
from triton_watchdog.config.alerts import AlertSettings, headers_for
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.units import HOUR, MINUTE

API_PATH = "/api/v2/alerts"
RESEND_EVERY = MINUTE  # Alertmanager keeps alerts only in memory
VALID_FOR = HOUR  # long, so that a watchdog that is down for a while resolves nothing
TEST_VALID_FOR = 5 * MINUTE


def sinks(settings: AlertSettings) -> list[Sink]:
    severity, headers = settings.alertmanager_min_severity, settings.alertmanager_header
    return [
        Sink(
            name,
            _api_url(url),
            render,
            severity,
            headers_for(url, headers),
            combines=False,
            resend_every=RESEND_EVERY,
        )
        for name, url in numbered("alertmanager", settings.alertmanager_url)
    ]


def render(origin: Origin, message: Message) -> list[dict[str, Any]]:
    now = time.time()
    alerts = []
    for part in message.parts:
        started = min(part.started, now)
        # Labels are an alert's identity there, so a new severity or model must end the old alert.
        if part.previous and labels(origin, part.previous) != labels(origin, part.finding):
            summary = f"Replaced by a newer alert: {part.finding.summary}"
            alerts.append(_alert(origin, replace(part.previous, summary=summary), started, now))
        valid_for = {"resolved": 0, "test": TEST_VALID_FOR}.get(part.event, VALID_FOR)
        alerts.append(_alert(origin, part.finding, started, now + valid_for))
    return alerts


def _alert(origin: Origin, finding: Finding, starts: float, ends: float) -> dict[str, Any]:
    return {
        "labels": labels(origin, finding),
        "annotations": annotations(origin, finding),
        "startsAt": timestamp(starts),
        "endsAt": timestamp(ends),
    }


def _api_url(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(path=parts.path.rstrip("/").removesuffix(API_PATH) + API_PATH).geturl()
