"""Hands each cycle's findings to every configured sink."""

import time

from triton_watchdog.alerts.grouping import Waits, expecting_more
from triton_watchdog.alerts.lifecycle import Rules
from triton_watchdog.alerts.message import Message, Origin
from triton_watchdog.alerts.outbox import Outbox, Update, follow_receivers
from triton_watchdog.alerts.sink import DeliveryError, Sink
from triton_watchdog.alerts.sinks import configured_sinks
from triton_watchdog.config.daemon import DoctorSettings, Settings
from triton_watchdog.core.errors import UserError
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.report import DaemonReport, SinkStatus
from triton_watchdog.core.words import all_match
from triton_watchdog.storage.store import Store


class Notifier:
    def __init__(self, settings: Settings, store: Store) -> None:
        self._mutes = settings.mute
        waits = Waits.scaled(settings.confirm_after, settings.interval)
        follow_receivers(store, sinks := configured_sinks(settings))
        self._outboxes = [
            Outbox(sink, _origin(settings), _rules(settings, sink), waits, store) for sink in sinks
        ]

    def start(self) -> None:
        for outbox in self._outboxes:
            outbox.thread.start()

    def update(self, report: DaemonReport, now: float, *, complete: bool = True) -> None:
        """Never waits for a sink. Unless the report is `complete`, nothing is resolved."""
        silenced = {finding.id for finding in report.findings if report.is_silenced(finding)}
        update = Update(report.findings, now, silenced, expecting_more(report), complete)
        for outbox in self._outboxes:
            outbox.update(update)

    def findings(self, report: DaemonReport) -> list[Finding]:
        """What is wrong with alerting itself, given the last report."""
        failures = [finding for outbox in self._outboxes if (finding := outbox.failure())]
        return failures + [_useless_mute(mute) for mute in self._mutes if not _names_a_model(mute, report)]

    def statuses(self) -> tuple[SinkStatus, ...]:
        return tuple(outbox.status for outbox in self._outboxes)

    def stop(self, timeout: float) -> None:
        """What is not delivered by then stays stored for the next start."""
        deadline = time.monotonic() + timeout
        for outbox in self._outboxes:
            outbox.stop()
        for outbox in self._outboxes:
            if outbox.thread.is_alive():
                outbox.thread.join(max(deadline - time.monotonic(), 0))


def send_test_alert(settings: DoctorSettings) -> dict[str, str | None]:
    """Tries each sink once. Maps its name to the error, or to None when the message arrived."""
    now = time.time()
    summary = "This is a test from triton-watchdog. Alerts about this server will arrive here."
    message = Message("test", Finding("test", "advisory", "info", summary, "Nothing.", since=now), now, now)
    if not (sinks := configured_sinks(settings)):
        raise UserError("--send-test-alert needs --webhook-url or --slack-webhook-url, or --alertmanager-url")
    results: dict[str, str | None] = {}
    for sink in sinks:
        try:
            sink.send(_origin(settings), message)
            results[sink.name] = None
        except DeliveryError as error:
            results[sink.name] = str(error)
    return results


def _names_a_model(mute: str, report: DaemonReport) -> bool:
    """True as well while no model is known."""
    models, glob = report.model_names, mute.partition(":")[2] or "*"
    return not models or any(all_match([model], [glob]) for model in models)


def _useless_mute(mute: str) -> Finding:
    summary = f"`--mute {mute}` matches no model on this server, so it mutes nothing."
    remedy = (
        "Check the name. A mute takes no duration: for that, run `triton-watchdog silence MODEL --for 7d`."
    )
    return Finding(f"advisory:mute:{mute}", "advisory", "info", summary, remedy)


def _origin(settings: Settings | DoctorSettings) -> Origin:
    return Origin(settings.name, settings.runbook_url, settings.labels)


def _rules(settings: Settings, sink: Sink) -> Rules:
    return Rules(
        min_severity=sink.min_severity,
        remind_after=settings.remind_after,
        resolve_after=max(settings.confirm_after / 6, 3 * settings.interval),
        start_grace=max(settings.confirm_after, 10 * settings.interval),
        mutes=settings.mute,
    )
