"""The JSON webhook: Alertmanager's format, which many receivers know, plus the whole finding."""

import hashlib
from datetime import UTC, datetime
from typing import Any

from triton_watchdog.alerts.message import Message, Origin
from triton_watchdog.alerts.sink import Sink, numbered
from triton_watchdog.config.alerts import AlertSettings, headers_for
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.report import JSON_VERSION, plain

ALERTMANAGER_VERSION = "4"
NOT_ENDED = "0001-01-01T00:00:00Z"  # as Alertmanager writes it


def sinks(settings: AlertSettings) -> list[Sink]:
    severity, headers = settings.webhook_min_severity, settings.webhook_header
    return [
        Sink(name, url, render, severity, headers_for(url, headers))
        for name, url in numbered("webhook", settings.webhook_url)
    ]


def render(origin: Origin, message: Message) -> dict[str, Any]:
    alerts = [_alert(origin, part) for part in message.parts]
    common = _in_all([alert["labels"] for alert in alerts])
    others = [{"event": other.event, "finding": plain(other.finding)} for other in message.others]
    return {
        "version": ALERTMANAGER_VERSION,
        "groupKey": alerts[0]["fingerprint"],
        "truncatedAlerts": 0,
        "status": alerts[0]["status"],
        "receiver": "triton-watchdog",
        "groupLabels": {name: common[name] for name in ("alertname", "server", "kind" if others else "id")},
        "commonLabels": common,
        "commonAnnotations": _in_all([alert["annotations"] for alert in alerts]),
        "externalURL": "",
        "alerts": alerts,
        "watchdog": {
            "version": JSON_VERSION,
            "message_id": message.id,
            "event": message.event,
            "time": message.time,
            "server": origin.server,
            "finding": plain(message.finding),
            **({"others": others} if others else {}),
        },
    }


def labels(origin: Origin, finding: Finding) -> dict[str, str]:
    return {
        "alertname": "TritonWatchdog",
        "server": origin.server,
        "id": finding.id,
        "kind": finding.kind,
        "severity": finding.severity,
        **({"model": ",".join(finding.models)} if finding.models else {}),
        **origin.labels,
    }


def annotations(origin: Origin, finding: Finding) -> dict[str, str]:
    runbook = "runbook_url" if origin.runbook_url else "runbook"
    return {"summary": finding.summary, "description": finding.remedy, runbook: origin.runbook(finding.kind)}


def timestamp(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _alert(origin: Origin, message: Message) -> dict[str, Any]:
    finding, resolved = message.finding, message.event == "resolved"
    return {
        "status": "resolved" if resolved else "firing",
        "labels": labels(origin, finding),
        "annotations": annotations(origin, finding),
        "startsAt": timestamp(message.started),
        "endsAt": timestamp(message.time) if resolved else NOT_ENDED,
        "generatorURL": "",
        "fingerprint": hashlib.sha256(ascii((origin.server, finding.id)).encode()).hexdigest()[:16],
    }


def _in_all(mappings: list[dict[str, str]]) -> dict[str, str]:
    return {
        key: value for key, value in mappings[0].items() if all(one.get(key) == value for one in mappings)
    }
