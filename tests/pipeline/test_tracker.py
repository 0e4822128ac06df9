"""The history stays bounded and truthful, whatever the clock and the server do."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from tests.detect.traces import CONFIRM, START, samples, seconds, three_models, trace, verdicts
from triton_watchdog.core.samples import Reading, Sample
from triton_watchdog.core.units import DAY, GIB, HOUR, KIB, MIB
from triton_watchdog.pipeline import tracker as limits
from triton_watchdog.pipeline.replay import replay
from triton_watchdog.pipeline.tracker import SeriesTracker
from triton_watchdog.storage.store import Store

NAME = "host/tritonserver"


def leaking(count):
    requests = three_models(count)
    return trace(10 * KIB * requests["stream"], requests)


def fed(some, tracker=None):
    tracker = tracker or SeriesTracker(CONFIRM)
    for sample in some:
        tracker.observe(sample)
    return tracker


def test_the_trace_gives_back_what_went_in_and_replays_to_the_same_verdict():
    whole = leaking(90)
    tracker = fed(samples(whole))
    stored = tracker.trace(NAME)
    assert stored.time.tolist() == whole.time.tolist()
    assert stored.memory_bytes.tolist() == whole.memory_bytes.tolist()
    assert replay(stored, CONFIRM).events == tracker.reports()[0].events
    assert tracker.trace(NAME, 10).time.tolist() == whole.time[-11:].tolist()
    assert tracker.trace("host/other") is None


def test_request_totals_go_on_through_restarts_silence_and_rounding():
    counts = [100, 150, None, 170, 20, 1000, 999, 1010]
    tracker = fed(
        Sample(second, {NAME: Reading(GIB)}, {} if count is None else {"a": count})
        for second, count in enumerate(counts)
    )
    np.testing.assert_equal(tracker.trace(NAME).requests["a"], [0, 50, np.nan, 70, 90, 1070, 1070, 1081])


def test_loads_are_kept_from_a_models_first_reload_on():
    loads = [{"a": total, "b": 0} for total in (0, 0, 1, 2)]
    tracker = fed(Sample(time, {NAME: Reading(GIB)}, {"a": 5, "b": 5}, one) for time, one in enumerate(loads))
    assert {model: list(totals) for model, totals in tracker.trace(NAME).loads.items()} == {"a": [0, 0, 1, 2]}


def test_only_its_own_model_can_drive_a_stub():
    tracker = fed(
        replace(sample, readings={NAME: replace(sample.readings[NAME], model="rank")})
        for sample in samples(leaking(90))
    )
    assert list(tracker.trace(NAME).requests) == ["rank"]
    assert "stream" not in tracker.reports()[0].candidates


def test_thirty_days_are_kept_in_a_bounded_file_with_the_newest_in_full(tmp_path):
    sizes = {}
    with closing(Store(tmp_path)) as store:
        tracker = SeriesTracker(12 * HOUR, store)
        for time in range(0, 70 * DAY, HOUR // 2):
            tracker.observe(Sample(time, {NAME: Reading(GIB + time % 7 * KIB)}))
            if time % (5 * DAY) == 0:
                tracker.save()
                sizes[time // DAY] = (tmp_path / "state.db").stat().st_size
    time = tracker.trace(NAME).time
    assert 29.5 * DAY < time[-1] - time[0] < 30.5 * DAY
    assert len(time) < 600
    assert set(np.diff(time[-50:])) == {HOUR / 2}
    assert sizes[65] <= 1.15 * sizes[40]


@pytest.mark.parametrize("step", [-400 * DAY, -HOUR, -1, HOUR, 400 * DAY])
@pytest.mark.parametrize("leaks", [True, False])
def test_a_clock_that_steps_changes_no_verdict_and_loses_no_sample(step, leaks):
    whole = leaking(240) if leaks else trace(np.zeros(240), three_models(240))
    tracker = fed(replace(one, time=one.time + step * (one.time > START + 100)) for one in samples(whole))
    (report,), stored = tracker.reports(), tracker.trace(NAME)
    assert verdicts(report) == verdicts(replay(whole, CONFIRM))
    assert report.samples == 240
    assert (np.diff(stored.time) > 0).all()
    assert stored.time[-1] == tracker.latest_time == whole.time[-1] + step


def test_values_that_make_no_sense_are_unknown():
    nonsense = {"nan": Reading(float("nan")), "negative": Reading(-1), NAME: Reading(GIB, limit_bytes=0)}
    tracker = fed([Sample(0, nonsense, {"a": float("inf")}, pending=-3), Sample(float("nan"), nonsense)])
    assert [(one.name, one.samples, one.limit_bytes) for one in tracker.reports()] == [(NAME, 1, None)]
    assert tracker.trace(NAME).pending is None


def test_what_has_vanished_expires_and_a_leak_waits_longer():
    def with_others(sample):
        readings = {**sample.readings, "host/flat": Reading(GIB), "host/stays": Reading(GIB)}
        return replace(sample, readings=readings)

    tracker = fed(map(with_others, samples(leaking(90))))

    def after(multiples):
        times = np.arange(tracker.latest_time + 1, START + 90 + multiples * CONFIRM)
        fed((Sample(time, {"host/stays": Reading(GIB)}, {"rank": 5}) for time in times), tracker)
        return {report.name: report.verdict for report in tracker.reports()}

    assert after(3) == {NAME: "leak", "host/flat": "stable", "host/stays": "stable"}
    assert after(15) == {NAME: "leak", "host/stays": "stable"}
    assert after(17) == {"host/stays": "stable"}
    assert list(tracker.trace("host/stays").requests) == ["rank"]


def test_a_restored_history_holds_no_trace_of_what_had_expired(tmp_path):
    def sample(second):
        name = f"host/model/{second // 100}"
        return Sample(second, {NAME: Reading(GIB + second), name: Reading(MIB)}, {name: second})

    with closing(Store(tmp_path)) as store:
        tracker = SeriesTracker(CONFIRM, store)
        for second in range(900):
            tracker.observe(sample(second))
            if second % 150 == 149:
                tracker.save()
    with closing(Store(tmp_path)) as store:
        restored = SeriesTracker(CONFIRM, store)
    assert restored.reports() == tracker.reports()
    for report in tracker.reports():
        old, new = tracker.trace(report.name), restored.trace(report.name)
        np.testing.assert_equal(
            (new.time, new.memory_bytes, new.requests), (old.time, old.memory_bytes, old.requests)
        )


def test_a_leak_survives_a_change_of_confirm_after(tmp_path):
    every = list(samples(leaking(200)))
    with closing(Store(tmp_path)) as store:
        fed(every[:90], SeriesTracker(CONFIRM, store)).save()
    with closing(Store(tmp_path)) as store:
        (report,) = fed(every[90:], SeriesTracker(2 * CONFIRM, store)).reports()
    assert (report.verdict, verdicts(report).count("leak"), report.samples) == ("leak", 1, 200)


def test_series_and_models_past_the_limits_are_left_out():
    readings = {f"host/{number}": Reading(GIB) for number in range(limits.MAX_SERIES + 5)}
    tracker = fed([Sample(0, readings, {str(number): 1 for number in range(limits.MAX_MODELS + 5)})])
    assert len(tracker.reports()) == limits.MAX_SERIES
    assert len(tracker.trace("host/0").requests) == limits.MAX_MODELS


def test_the_daemon_keeps_only_the_latest_events():
    whole = trace(np.zeros(1500), process_start=seconds(1500) // 40)
    every_event = replay(whole, CONFIRM).events
    assert len(every_event) > limits.EVENTS_KEPT
    assert fed(samples(whole)).reports()[0].events == every_event[-limits.EVENTS_KEPT :]


def test_a_short_climb_before_a_long_outage_is_still_there_at_the_first_sample(tmp_path):
    with closing(Store(tmp_path)) as store:
        tracker = SeriesTracker(30, store)
        for second in range(60):
            tracker.observe(Sample(1_780_000_000 + second, {"stub": Reading(second * MIB)}))
        tracker.save()
    with closing(Store(tmp_path)) as store:
        tracker = SeriesTracker(30, store)
        tracker.observe(Sample(1_780_000_000 + 9 * 3600, {"stub": Reading(0)}))
    assert tracker.trace("stub").memory_bytes.tolist() == [second * MIB for second in (*range(60), 0)]
