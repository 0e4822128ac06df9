"""Growth that is not a leak is explained, or passed over."""

import numpy as np
import pytest

from tests.detect.traces import (
    CONFIRM,
    cut,
    replayed,
    samples,
    seconds,
    served,
    staircase,
    three_models,
    trace,
    verdicts,
)
from triton_watchdog.core.units import MIB
from triton_watchdog.pipeline.replay import replay
from triton_watchdog.pipeline.tracker import SeriesTracker

TIME = seconds(240)
REQUESTS = three_models(240)
ALL = sum(REQUESTS.values())

NOT_LEAKS = {
    "creep": 2 * MIB * TIME / TIME[-1],
    "cache": 300 * MIB * np.minimum(ALL / ALL[15], 1),
    "warm-up": 500 * MIB * -np.expm1(-TIME / 25),
    "fragmentation": 40 * MIB * np.log1p(ALL / 100),
    "square root": MIB * np.sqrt(ALL),
    "one step": 900 * MIB * (TIME > 100),
    "garbage": 200 * MIB * (TIME % 8 / 8),
    "load": 3 * MIB * np.diff(ALL, prepend=0),
}


@pytest.mark.parametrize("name", NOT_LEAKS)
def test_healthy_growth_is_never_a_leak(name):
    report = replayed(NOT_LEAKS[name], REQUESTS)
    assert not {"leak", "backlog"} & set(verdicts(report))
    assert "retention" not in verdicts(report) or name not in ("creep", "garbage", "load")


@pytest.mark.parametrize("name", sorted(NOT_LEAKS.keys() - {"cache"}))
def test_healthy_growth_is_never_sustained(name):
    tracker = SeriesTracker(CONFIRM)
    for sample in samples(trace(NOT_LEAKS[name], REQUESTS)):
        tracker.observe(sample)
        assert not tracker.reports()[0].sustained


def test_too_short_a_trace_is_warming_up():
    report = replayed(MIB * seconds(25))
    assert (report.verdict, report.events, report.samples) == ("warming_up", (), 25)


def test_growth_that_has_been_flushed_before_is_not_a_leak_again():
    time = seconds(600)
    report = replayed(2 * MIB * (time % 80), three_models(600), process_start=np.ones(600))
    assert verdicts(report).count("leak") == 1  # the first tooth cannot be told from a leak
    assert report.verdict != "leak"


def test_memory_that_follows_the_queue_is_backlog_until_it_drains():
    pending = np.interp(TIME, [20, 150, 180], [0, 2000, 0]).round()
    whole = trace(MIB * pending, REQUESTS, pending=pending)
    building = replay(cut(whole, slice(140)), CONFIRM)
    assert (building.verdict, building.sustained) == ("backlog", False)
    assert verdicts(replay(whole, CONFIRM)) == ["backlog", "stable"]


def arena(count):
    requests = served(count, 10, 4, 5) * (seconds(count) >= 20)
    requests = np.maximum(requests - requests[20], 0)
    return 512 * MIB * np.searchsorted([5, 30, 70], requests, "right"), {"ocr": requests}


def test_steps_under_load_that_stay_are_retention_for_as_long_as_they_are_held():
    grown, requests = arena(4000)
    requests["ocr"] = np.minimum(requests["ocr"], requests["ocr"][100])
    report = replayed(grown, requests)
    assert verdicts(report)[-1] == "retention"
    assert report.since - 1_790_000_000 < 90
    assert report.retained_bytes == 1536 * MIB


def test_retention_ends_when_the_memory_is_freed():
    grown, requests = arena(200)
    report = replayed(grown * (seconds(200) < 150), requests)
    assert verdicts(report)[-2:] == ["retention", "stable"]
    assert report.retained_bytes == 0


def test_steps_that_come_with_new_models_are_not_retention():
    requests = dict(REQUESTS)
    for model, since in (("a", 50), ("b", 90), ("c", 130)):
        requests[model] = np.where(since < TIME, 0, np.nan)
    report = replayed(700 * MIB * np.searchsorted([48, 88, 128], TIME), requests)
    assert set(verdicts(report)) == {"stable"}


def test_three_requests_that_each_keep_something_are_a_pool():
    sent = staircase(120, [10, 14, 18], 1)
    report = replayed(256 * MIB * sent, {"pool": sent, "steady": 5 * seconds(120)})
    assert report.verdict == "retention" and "leak" not in verdicts(report)


@pytest.mark.parametrize("kept", [0.4, 0.67, 1])
@pytest.mark.parametrize("begins", [6, 9, 10])
def test_what_an_allocator_keeps_after_an_overload_is_no_leak(begins, kept):
    """For 76 s more requests come than are served. Nothing is freed until the queue is empty."""
    elapsed = np.maximum(seconds(300) - begins, 0)
    sent = np.floor(6.4 * np.minimum(elapsed, 76))
    done = np.minimum(np.floor(3.97 * elapsed), sent)
    held = sent * MIB / 2 * np.where(done == sent[-1], kept, 1)
    found = verdicts(replayed(held, {"detect": done}, pending=sent - done))
    assert "backlog" in found and "leak" not in found
