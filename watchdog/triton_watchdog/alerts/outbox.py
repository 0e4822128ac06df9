"""One sink's alerts and waiting messages, and the thread that delivers them."""

import threading
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import structlog
import tenacity

from triton_watchdog.alerts.grouping import Group, Grouper, Waits
from triton_watchdog.alerts.health import SinkHealth
from triton_watchdog.alerts.lifecycle import Alert, Lifecycle, Rules
from triton_watchdog.alerts.message import Message, Origin, combined
from triton_watchdog.alerts.queue import Queue
from triton_watchdog.alerts.sink import DeliveryError, Sink
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.report import SinkStatus
from triton_watchdog.storage.slot import Slot
from triton_watchdog.storage.store import Store

BACKOFF = tenacity.wait_exponential_jitter(max=60)
KEY_PREFIX = "alerts/"

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Update:
    """What one cycle found."""

    findings: Sequence[Finding]
    time: float
    silenced: Collection[str] = ()  # ids of findings
    expecting: Collection[str] = ()  # groups that more findings are about to join
    complete: bool = True  # False after an error, when a missing finding may not have ended


@dataclass(slots=True)
class Stored:
    """Saved as one value, so that an alert never counts as sent unless its message is saved too."""

    alerts: list[Alert] = field(default_factory=list)
    queue: list[Message] = field(default_factory=list)
    groups: dict[str, Group] = field(default_factory=dict)
    receiver: str = ""  # release 0.1 stored none


def follow_receivers(store: Store, sinks: Sequence[Sink]) -> None:
    """A sink's name is its position. Moves each stored outbox to the name that its receiver has now."""
    keys = {sink.receiver: KEY_PREFIX + sink.name for sink in sinks}
    by_position = {KEY_PREFIX + sink.name: sink.receiver for sink in sinks}
    moved = {}
    with store.transaction():
        for key in store.keys(KEY_PREFIX):
            slot = Slot(store, key, Stored)
            stored = slot.load() or Stored()
            slot.delete()
            if (receiver := stored.receiver or by_position.get(key, "")) in keys:
                moved[keys[receiver]] = replace(stored, receiver=receiver)
            elif stored.queue:
                name = key.removeprefix(KEY_PREFIX)
                log.warning("alerts dropped: their sink's URL is gone", sink=name, count=len(stored.queue))
        for key, stored in moved.items():
            Slot(store, key, Stored).save(stored)


class Outbox:
    def __init__(self, sink: Sink, origin: Origin, rules: Rules, waits: Waits, store: Store) -> None:
        self._sink, self._origin = sink, origin
        self._slot = Slot(store, KEY_PREFIX + sink.name, Stored)
        stored = self._slot.load() or Stored()
        self._lifecycle = Lifecycle(rules, stored.alerts)
        self._grouper = Grouper(waits, stored.groups)
        self._queue = Queue(stored.queue)
        self._health = SinkHealth(sink.name, patience=rules.resolve_after)
        self._lock = threading.Lock()  # never held while talking to the sink
        self._wake = threading.Event()
        self._stopping = threading.Event()
        self.thread = threading.Thread(target=self._run, name=f"alerts-{sink.name}", daemon=True)

    @property
    def status(self) -> SinkStatus:
        return replace(self._health.status, queued=len(self._queue.messages))

    def failure(self) -> Finding | None:
        with self._lock:
            return self._health.finding(self._queue.messages)

    def update(self, update: Update) -> None:
        findings = [one for one in update.findings if one.id != self._health.finding_id]
        with self._lock:
            raised = due = self._lifecycle.update(
                findings, update.time, update.silenced, complete=update.complete
            )
            for message in (withdrawn := self._grouper.withdraw(update.silenced)):
                self._lifecycle.take_back(message)
            if self._sink.combines:
                due = self._grouper.update(raised, update.time, update.expecting)
            for message in due:
                if surplus := self._queue.add(message):
                    self._drop(surplus, "its queue is full")
            if raised or withdrawn or due:
                self._save()
            if due:
                self._wake.set()

    def stop(self) -> None:
        self._stopping.set()
        self._wake.set()

    def _run(self) -> None:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(DeliveryError), wait=BACKOFF, sleep=self._pause
        )
        resent_at = time.monotonic()
        while not self._stopping.is_set():
            retrying(self._deliver_all)
            every = self._sink.resend_every
            if every and time.monotonic() - resent_at >= every:
                resent_at = time.monotonic()
                self._resend_open_alerts()
            self._pause(every and resent_at + every - time.monotonic())

    def _pause(self, seconds: float | None) -> None:
        """A new message ends the pause, since it may get through where the others do not."""
        if not self._stopping.is_set():
            self._wake.wait(seconds)
            self._wake.clear()

    def _deliver_all(self) -> None:
        """Raises DeliveryError if messages are left to try again."""
        while not self._stopping.is_set():
            with self._lock:
                message = self._queue.first()
            if message is None:
                return
            try:
                self._deliver(message)
            except DeliveryError as error:
                if not error.retry_after:
                    self._overtake(message)
                raise

    def _overtake(self, blocked: Message) -> None:
        """The fault may lie in that one message, so others are tried until one fails too."""
        overtaken = False
        while not self._stopping.is_set():
            with self._lock:
                message = self._queue.next_behind(blocked)
            if message is None:
                return
            if self._deliver(message) and not overtaken:
                overtaken = True
                with self._lock:
                    if self._queue.note_overtaken(blocked):
                        self._drop(blocked, "it keeps refusing one message, and takes the others")
                        self._save()

    def _deliver(self, message: Message) -> bool:
        """False if the message was dropped. Raises DeliveryError if it is still waiting."""
        error = self._send(message)
        with self._lock:
            if error is None:
                self._queue.note_delivered(message)
            elif error.retry:
                self._queue.note_failure(message)
            else:
                self._drop(message, str(error))
            self._save()
        if error is None:
            log.info("alert sent", sink=self._sink.name, finding=message.finding.id, state=message.event)
        self._stopping.wait(max(self._sink.gap, error.retry_after if error else 0))
        if error and error.retry:
            raise error
        return error is None

    def _resend_open_alerts(self) -> None:
        with self._lock:
            parts = [] if self._queue.messages else self._lifecycle.open_alerts(time.time())
        if parts:
            self._send(combined(parts))

    def _send(self, message: Message) -> DeliveryError | None:
        began, error = time.monotonic(), None
        try:
            self._sink.send(self._origin, message)
        except DeliveryError as failure:
            error = failure
        except Exception as bug:  # its text may hold the URL
            error = DeliveryError(f"the message could not be written ({type(bug).__name__})", retry=False)
        if error and str(error) != self._health.status.detail:
            log.warning("alert not delivered", sink=self._sink.name, error=str(error), retry=error.retry)
        with self._lock:
            self._health.note_attempt(time.monotonic() - began, str(error) if error else None)
        return error

    def _drop(self, message: Message, why: str) -> None:
        self._queue.remove(message)
        waiting = self._queue.finding_ids()
        for part in message.parts:
            if part.finding.id not in waiting:
                self._lifecycle.mark_undelivered(part)
        self._grouper.note_dropped(message)
        self._health.note_drop(message, why)
        log.error("alert dropped", sink=self._sink.name, finding=message.finding.id, why=why)

    def _save(self) -> None:
        self._slot.save(
            Stored(self._lifecycle.alerts, self._queue.messages, self._grouper.groups, self._sink.receiver)
        )
