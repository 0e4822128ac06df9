"""A bug in one part of the cycle is reported, stops no other part, and resolves no alert."""

import itertools
from dataclasses import replace

import pytest

from tests.alerts.examples import LEAK, report
from tests.support.receiver import Receiver
from tests.support.waiting import wait_for
from triton_watchdog.config.daemon import Settings
from triton_watchdog.daemon import Daemon

OUTAGE = replace(LEAK, id="action_failed:outage", kind="action_failed", severity="critical")
PARTS = [
    ("_pipeline", "cycle"),
    ("_pipeline", "save"),
    ("_actions", "findings"),
    ("_actions", "update"),
    ("_incidents", "update"),
    ("_silences", "active"),
    ("_snapshot", "save"),
]


def fail(*_, **__):
    raise ValueError("a bug")


@pytest.mark.parametrize(("part", "method"), PARTS)
def test_a_failing_part(tmp_path, monkeypatch, part, method):
    monkeypatch.setattr("triton_watchdog.daemon.SAVE_EVERY", 0)
    with Receiver() as hook:
        nowhere = {"triton_url": f"http://{hook.address}", "triton_metrics_url": f"http://{hook.address}"}
        daemon = Daemon(Settings(listen="127.0.0.1:0", state_dir=tmp_path, webhook_url=hook.url, **nowhere))
        clock = itertools.count(LEAK.since, 600).__next__
        daemon._pipeline.clock = clock
        daemon._pipeline.cycle = lambda others, *_, **__: report([LEAK, *others], time=LEAK.since)
        daemon._actions.findings = lambda: [OUTAGE]
        daemon._notifier.start()
        daemon._web.start()

        def cycles():
            for _ in range(8):
                daemon._cycle()
            wait_for(lambda: not daemon._notifier.statuses()[0].queued, 60, "the messages")
            return sorted(finding.kind for finding in daemon.report().findings)

        try:
            assert cycles() == ["action_failed", "leak"]
            with monkeypatch.context() as patch:
                patch.setattr(getattr(daemon, part), method, fail)
                assert cycles() == ["action_failed", "leak", "watchdog_error"]
            assert cycles() == ["action_failed", "leak"]
        finally:
            daemon._notifier.stop(1)
            daemon._web.stop()
            daemon._pipeline.close()
            daemon._store.close()
    assert [event["event"] for event in hook.events("watchdog_error")] == ["firing", "resolved"]
    assert [event["event"] for event in hook.events("leak") + hook.events("action_failed")] == ["firing"] * 2
