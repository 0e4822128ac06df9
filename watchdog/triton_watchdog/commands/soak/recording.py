"""Watches Triton while a load command runs, and for a short idle time after it."""

import signal
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from triton_watchdog.commands.child import Child
from triton_watchdog.commands.soak.replies import Replies, ReplyWatcher
from triton_watchdog.config.soak import SoakSettings
from triton_watchdog.core.diagnosis import Diagnosis
from triton_watchdog.core.errors import UserError
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.observation import Observation
from triton_watchdog.core.units import MINUTE, format_duration
from triton_watchdog.pipeline.cycle import Pipeline

FIRST_INTERVAL = 1.0
MAX_OBSERVATIONS = 1024
LONGEST_CONFIRM_AFTER = 30 * MINUTE
IDLE_SHARE, SHORTEST_IDLE, LONGEST_IDLE = 1 / 6, 10, 5 * MINUTE
SHORTEST_RUN = 30
STOP_SECONDS = 5
PROBE_CONFIRM_AFTER = 15  # the probe must be asked while the load still runs, however short that is


@dataclass
class Recording:
    """It is evaluated afterwards, because the detector's times are scaled to the length of the run."""

    observations: list[Observation] = field(default_factory=list)
    interval: float = FIRST_INTERVAL
    load_seconds: float = 0
    idle_seconds: float = 0
    exit_code: int = 0  # of the command; negative for a signal
    blind_sources: tuple[Finding, ...] = ()
    diagnoses: dict[str, Diagnosis] = field(default_factory=dict)  # by series
    replies: Replies = field(default_factory=Replies)

    def add(self, observation: Observation) -> None:
        """Drops every other entry when the list is full, so that a run of any length fits."""
        self.observations.append(observation)
        if len(self.observations) > MAX_OBSERVATIONS:
            self.observations = self.observations[::2]
            self.interval *= 2


def record(
    settings: SoakSettings, command: Sequence[str], say: Callable[[str], None], **options: Any
) -> Recording:
    """`options` are those of `Popen`. The command is ended however this function ends."""
    recording = Recording()
    confirm_after = PROBE_CONFIRM_AFTER if settings.probe_dir else LONGEST_CONFIRM_AFTER
    pipeline = Pipeline(settings, interval=FIRST_INTERVAL, confirm_after=confirm_after)
    replies = ReplyWatcher(settings, recording.replies)
    with closing(pipeline):

        def sample() -> None:
            findings = pipeline.cycle().findings
            recording.blind_sources = tuple(one for one in findings if one.kind == "blind_source")
            recording.diagnoses = pipeline.diagnoses
            recording.add(pipeline.observation)
            replies.look(pipeline.observation)

        _wait_for_triton(pipeline, settings)
        sample()
        say(f"Watching {settings.triton_url} while {command[0]} runs.")
        started, child = time.monotonic(), _start(command, options)
        try:
            while (exit_code := child.wait(recording.interval)) is None:
                sample()
        finally:
            _stop(child)
        recording.exit_code, recording.load_seconds = exit_code, time.monotonic() - started
        if exit_code == 0 and recording.load_seconds >= SHORTEST_RUN:
            scaled = min(max(IDLE_SHARE * recording.load_seconds, SHORTEST_IDLE), LONGEST_IDLE)
            recording.idle_seconds = settings.idle or scaled
            idle = format_duration(recording.idle_seconds)
            say(f"The command has ended. Watching the idle server for {idle}.")
        deadline = time.monotonic() + recording.idle_seconds
        while (left := deadline - time.monotonic()) > 0:
            time.sleep(min(recording.interval, left))
            sample()
        recording.add(pipeline.look())
    return recording


def _wait_for_triton(pipeline: Pipeline, settings: SoakSettings) -> None:
    """Refuses before the load starts if Triton's requests or memory cannot be read."""
    deadline = time.monotonic() + settings.wait_for_triton
    while problem := _what_is_missing(pipeline):
        if time.monotonic() > deadline:
            raise UserError(problem)
        time.sleep(FIRST_INTERVAL / 2)


def _what_is_missing(pipeline: Pipeline) -> str | None:
    report, seen = pipeline.cycle(), pipeline.observation
    if seen.triton is None:
        source = next(source for source in report.sources if source.name == "triton")
        return f"cannot count Triton's requests. {source.detail} {source.fix}".strip()
    if not (seen.host and seen.host.server) and not (seen.metrics and seen.metrics.gpus):
        gaps = [f"{gap.detail} {gap.fix}" for gap in seen.host.gaps] if seen.host else []
        return " ".join(["cannot see Triton's memory.", *gaps])
    return None


def _start(command: Sequence[str], options: dict[str, Any]) -> Child:
    try:
        return Child(command, **options)
    except OSError as error:
        raise UserError(f"cannot run {command[0]}: {error.strerror}") from None


def _stop(child: Child) -> None:
    """Forwards Ctrl-C to the command's process group, then kills what is left of it."""
    try:
        if child.running:
            child.signal_group(signal.SIGINT)
            child.wait(STOP_SECONDS)
    finally:
        child.stop(grace=0)
