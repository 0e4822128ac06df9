"""Slack's incoming webhook. The first line is what a phone's lock screen shows, so it says the most."""

import re
from collections import Counter
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

from triton_watchdog.alerts.message import Message, Origin
from triton_watchdog.alerts.sink import Sink, numbered
from triton_watchdog.config.alerts import AlertSettings
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.units import format_duration, format_size

GAP = 1.0  # Slack takes about one message a second
MAX_EVIDENCE = 3
MAX_LISTED = 10
MAX_REMEDIES = 2
ICONS = {"critical": ":red_circle:", "warning": ":warning:", "info": ":information_source:"}
OPENINGS = {"firing": "{}", "escalated": "Now {}", "reminder": "Still {}", "resolved": "Resolved"}


def sinks(settings: AlertSettings) -> list[Sink]:
    urls = numbered("slack", settings.slack_webhook_url)
    return [Sink(name, url, render, settings.slack_min_severity, gap=GAP) for name, url in urls]


def render(origin: Origin, message: Message) -> dict[str, Any]:
    lines = _group_lines(origin, message) if message.others else _lines(origin, message)
    return {"text": "\n".join(lines), "unfurl_links": False}


def _lines(origin: Origin, message: Message) -> list[str]:
    finding = message.finding
    if message.event == "test":
        title = f":wave: *Test alert from {_escape(origin.server, 100)}*"
        return [title, _escape(finding.summary), *_labels(origin)]
    title = _title(origin, message, finding.kind.replace("_", " ") + _models(finding))
    if message.event == "resolved":
        lasted = format_duration(max(message.time - message.started, 0))
        said = f"It lasted {lasted}. The last alert said: {_escape(finding.summary)}"
        return [title, said, _footer(origin, message)]
    return [
        title + _rate_and_time_left(finding.bytes_per_hour, finding.seconds_to_limit),
        _escape(finding.summary),
        *(f"• {_escape(line, 250)}" for line in finding.evidence[:MAX_EVIDENCE]),
        *([f"*What to do:* {_escape(finding.remedy)}"] if finding.remedy else []),
        _footer(origin, message),
    ]


def _group_lines(origin: Origin, message: Message) -> list[str]:
    first, findings = message.finding, [part.finding for part in message.parts]
    title = _title(origin, message, f"{len(findings)} {first.rules.several}")
    if message.event == "resolved":
        return [title, *_list([_holder(one) for one in findings]), _footer(origin, message)]
    if first.kind == "action_done":
        # A remedy may say that a model is no longer served. One that several share is given once.
        remedies = Counter(one.remedy for one in findings)
        lines = [
            _escape(f"{one.summary} {one.remedy if remedies[one.remedy] == 1 else ''}", 300)
            for one in findings
        ]
        shared = [
            f"*What to do:* {_escape(text, 250)}" for text, count in remedies.items() if text and count > 1
        ]
        return [title, *_list(lines), *shared[:MAX_REMEDIES], _footer(origin, message)]
    rate = sum(one.bytes_per_hour or 0 for one in findings)
    return [
        title + _rate_and_time_left(rate, first.seconds_to_limit),
        *_list([_holder(one) + _rate_and_time_left(one.bytes_per_hour, None) for one in findings]),
        f"*Start with the first:* {_escape(first.summary)}",
        *([f"*What to do:* {_escape(first.remedy)}"] if first.remedy else []),
        _footer(origin, message),
    ]


def _title(origin: Origin, message: Message, subject: str) -> str:
    severity = message.finding.severity
    icon = ":white_check_mark:" if message.event == "resolved" else ICONS[severity]
    opening = OPENINGS[message.event].format(severity).capitalize()
    return f"{icon} *{opening} on {_escape(origin.server, 100)}: {subject}*"


def _models(finding: Finding) -> str:
    return f" ({_escape(', '.join(finding.models), 100)})" if finding.models else ""


def _holder(finding: Finding) -> str:
    return _escape(", ".join(finding.models or finding.series[:1]), 100)


def _list(items: list[str]) -> list[str]:
    more = len(items) - MAX_LISTED
    rest = [f"…and {more} more: see `triton-watchdog status`."] if more > 0 else []
    return [*(f"• {item}" for item in items[:MAX_LISTED]), *rest]


def _footer(origin: Origin, message: Message) -> str:
    runbook = [] if message.event == "resolved" else [_runbook(origin, message.finding)]
    return " · ".join([*runbook, *_labels(origin), _raised_at(message)])


def _labels(origin: Origin) -> list[str]:
    return [_escape(f"{name}={value}", 100) for name, value in origin.labels.items()]


def _rate_and_time_left(bytes_per_hour: float | None, seconds_left: float | None) -> str:
    rate = f" · {format_size(bytes_per_hour)}/h" if bytes_per_hour else ""
    return rate if seconds_left is None else f"{rate} · {format_duration(seconds_left)} left"


def _runbook(origin: Origin, finding: Finding) -> str:
    section = origin.runbook(finding.kind)
    if origin.runbook_url is None:
        return f"Runbook: {section}"
    return f"<{quote(section, safe=':/?#@!$&()*+,;=%').replace('&', '&amp;')}|Runbook>"


def _raised_at(message: Message) -> str:
    """An outbox can deliver late, so Slack's own time stamp is not enough."""
    return f"{datetime.fromtimestamp(message.time, UTC):%Y-%m-%d %H:%M} UTC"


def _escape(text: str, limit: int = 1000) -> str:
    """Keeps a name or an error from mentioning anyone, or adding a link or a line."""
    text = " ".join(text.split())
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # Services that copy Slack's webhook, such as Mattermost, act on a bare @channel.
    text = re.sub(r"(?<!\w)@(?=\w)", "@\N{ZERO WIDTH SPACE}", text)
    return text if len(text) <= limit else re.sub(r"&\w*$", "", text[: limit - 1]) + "…"
