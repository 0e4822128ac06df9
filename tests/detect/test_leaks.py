"""Leaks are found, named and sized, and end only when they are over."""

import numpy as np
import pytest

from tests.detect.traces import BASE, CONFIRM, START, first, replayed, seconds, served, three_models, verdicts
from triton_watchdog.core.samples import Trace
from triton_watchdog.core.units import DAY, GIB, HOUR, KIB, MIB
from triton_watchdog.detect.cause import name_cause
from triton_watchdog.detect.state import Term
from triton_watchdog.pipeline.replay import replay

EACH = 10 * KIB


def creep(count):
    return 1.5 * MIB * -np.expm1(-seconds(count) / 20)


@pytest.mark.parametrize("seed", range(5))
def test_a_leak_per_request_is_named_and_sized_within_a_minute_and_a_half(seed):
    requests = three_models(90, seed)
    report = replayed(EACH * requests["stream"] + creep(90), requests)
    assert (report.verdict, report.driver, report.suspect) == ("leak", "requests", "stream")
    assert report.bytes_per_request == pytest.approx(EACH, rel=0.1)
    assert first(report, "leak") >= CONFIRM
    assert abs(report.idle_bytes_per_hour) < 0.1 * report.loaded_bytes_per_hour


def test_a_leak_in_time_blames_no_model_and_grows_while_idle():
    report = replayed(MIB * seconds(90), {"embed": served(90, 30, 10, 10)})
    assert (report.verdict, report.driver, report.suspect, report.candidates) == ("leak", "time", None, ())
    assert report.idle_bytes_per_hour == pytest.approx(HOUR * MIB, rel=0.01)
    assert report.bytes_per_request is None


def test_a_leak_per_load_is_found_although_each_load_restarts_the_request_count():
    loads = np.searchsorted([5, 14, 20, 31, 38, 49, 55, 66, 72, 83], seconds(90)).astype(float)
    swap = served(90, 10)
    requests = {"swap": swap - swap[np.searchsorted(loads, loads)], "embed": served(90, 5)}
    report = replayed(50 * MIB * loads, requests, loads={"swap": loads + 1})
    assert (report.verdict, report.driver, report.suspect) == ("leak", "reloads", "swap")
    assert report.bytes_per_load == pytest.approx(50 * MIB, rel=0.05)


def test_an_evenly_paced_reload_loop_names_its_model_as_a_candidate():
    time = seconds(960) / 6
    report = replay(
        Trace(
            "log",
            time,
            BASE + 12 * MIB * time + 180 * MIB * (time % 1 > 0.4),
            requests={"tagger": 0 * time},
            loads={"tagger": time // 1},
        ),
        CONFIRM,
    )
    assert (report.verdict, report.candidates) == ("leak", ("tagger",))
    assert report.driver != "time"


def test_the_loaded_rate_leaves_out_pauses_that_are_shorter_than_a_bin():
    time = np.arange(0, 2 * DAY, 60.0)
    requests = np.cumsum(600.0 * (time % HOUR < HOUR / 2))
    report = replay(Trace("host/a", time, GIB + EACH * requests, requests={"a": requests}), 1800)
    assert report.loaded_bytes_per_hour == pytest.approx(EACH * 10 * HOUR, rel=0.03)
    assert report.bytes_per_hour == pytest.approx(EACH * 5 * HOUR, rel=0.03)
    assert report.idle_bytes_per_hour == pytest.approx(0, abs=MIB)


def test_perfectly_even_traffic_cannot_tell_requests_from_time():
    report = replayed(MIB * seconds(90), {"embed": 20 * seconds(90)})
    assert (report.verdict, report.driver, report.suspect) == ("leak", None, None)
    assert report.candidates == ("embed",)


@pytest.mark.parametrize("seed", range(3))
def test_even_traffic_with_jitter_is_no_evidence_for_time(seed):
    counts = (20 * seconds(200) + np.random.default_rng(seed).integers(0, 8, 200)).astype(float)
    report = replayed(MIB * seconds(200), {"rank": counts})
    assert (report.verdict, report.driver, report.candidates) == ("leak", None, ("rank",))


def test_the_rate_follows_a_leak_that_has_slowed():
    requests = three_models(520)
    each = np.where(seconds(520) < 400, 64 * KIB, 8 * KIB)
    grown = (np.diff(requests["rank"], prepend=0) * each).cumsum()
    before, after = (replayed(grown[:end], {k: v[:end] for k, v in requests.items()}) for end in (400, 520))
    assert after.verdict == "leak" and after.bytes_per_hour < before.bytes_per_hour / 4


def test_without_request_counts_the_driver_is_unknown():
    report = replayed(MIB * seconds(90))
    assert (report.verdict, report.driver, report.idle_bytes_per_hour) == ("leak", None, None)


def test_an_ensemble_and_its_step_are_candidates_and_neither_is_the_suspect():
    requests = three_models(90)
    requests["pipeline"] = requests["stream"]
    report = replayed(EACH * requests["stream"], requests)
    assert (report.driver, report.suspect) == ("requests", None)
    assert sorted(report.candidates) == ["pipeline", "stream"]


def test_two_leaking_models_are_both_listed():
    requests = three_models(120)
    report = replayed(EACH * (requests["stream"] + 1.4 * requests["embed"]), requests)
    assert (report.verdict, report.suspect) == ("leak", None)
    assert sorted(report.candidates) == ["embed", "stream"]


def test_a_leak_stays_while_its_model_is_idle():
    requests = three_models(900)
    requests["stream"] = np.minimum(requests["stream"], requests["stream"][90])
    report = replayed(EACH * requests["stream"], requests)
    assert (report.verdict, report.suspect) == ("leak", "stream")
    assert verdicts(report).count("leak") == 1


def test_a_leak_ends_when_its_model_goes_on_without_growth():
    requests = three_models(300)
    report = replayed(EACH * np.minimum(requests["stream"], requests["stream"][90]), requests)
    assert verdicts(report)[-2:] == ["leak", "stable"]
    assert 90 < report.since - START < 90 + 4 * CONFIRM
    assert (report.suspect, report.bytes_per_hour, report.sustained) == (None, None, False)


@pytest.mark.parametrize("process_known", [True, False])
@pytest.mark.parametrize("fixed", [True, False])
def test_after_a_restart_a_leak_stays_until_the_new_process_has_shown_that_it_is_flat(fixed, process_known):
    requests = {model: np.append(totals[:90], totals) for model, totals in three_models(150).items()}
    renewed = seconds(240) >= 90
    grown = EACH * requests["stream"] * ~(renewed & fixed)
    report = replayed(grown, requests, process_start=renewed * 1.0 if process_known else None)
    assert verdicts(report).count("leak") == 1
    assert report.verdict == ("stable" if fixed else "leak")
    assert not fixed or report.since - START >= 90 + CONFIRM


def test_time_to_the_limit_lies_inside_its_range():
    report = replayed(MIB * seconds(90), limit_bytes=np.full(90, BASE + 1089 * MIB))
    soonest, latest = report.seconds_to_limit_range
    assert soonest < report.seconds_to_limit < latest
    assert report.seconds_to_limit == pytest.approx(1000, rel=0.01)


def test_after_a_day_the_forecast_assumes_a_usual_day_and_not_the_present_lull():
    time = np.arange(0, 2 * DAY, 120.0)
    requests = np.cumsum(np.where(time % DAY < DAY / 2, 900, 100))
    report = replay(Trace("host/a", time, GIB + EACH * requests, requests={"a": requests * 1.0}), 1800)
    assert report.bytes_per_hour == pytest.approx(EACH * 500 * 30, rel=0.1)


@pytest.mark.parametrize("step", [300, 3600])
def test_a_coarse_log_is_decided_by_its_wider_windows(step):
    time = np.arange(0, 3 * DAY, step, dtype=float)
    noise = np.random.default_rng(0).normal(0, 3 * MIB, len(time))
    assert replay(Trace("pod", time, GIB + noise + time * 10 * KIB), 1800).verdict == "leak"
    assert replay(Trace("pod", time, GIB + noise), 1800).verdict == "stable"


def test_fast_growth_is_sustained_before_it_can_be_confirmed():
    report = replayed(20 * MIB * seconds(20), limit_bytes=np.full(20, BASE + 580 * MIB))
    assert (report.verdict, report.sustained) == ("warming_up", True)
    assert report.seconds_to_limit == pytest.approx(10, rel=0.05)


@pytest.mark.parametrize(("share", "suspect"), [(0.01, None), (0.9, "embed")])
def test_where_all_requests_fit_best_only_a_model_with_most_of_them_is_named(share, suspect):
    every, one = Term("requests", ("embed", "rank"), EACH), Term("requests", ("embed",), EACH / share)
    cause, _ = name_cause([every], 1, [every, one], counted=True)
    assert (cause.driver, cause.suspect) == ("requests", suspect)


@pytest.mark.parametrize("life", range(3 * 3600, 3 * 3600 + 150, 30))
def test_a_crash_loop_without_counts_is_one_leak_wherever_the_crash_falls(life):
    time = np.arange(0, 4 * life, 30.0)
    report = replay(Trace("log", START + time, 16 * GIB + time % life * GIB / HOUR), 1800)
    assert verdicts(report).count("leak") == 1
    assert report.verdict == "leak"


def test_a_flush_of_part_of_a_leak_does_not_end_it():
    time = seconds(400)
    report = replayed(MIB * (time + 2 * (time % 100) * (time > 100)), three_models(400))
    assert verdicts(report).count("leak") == 1
    assert report.verdict == "leak"


@pytest.mark.parametrize("seed", range(3))
def test_a_leak_on_the_error_path_follows_failures_and_is_confirmed_sooner_with_their_count(seed):
    requests, rng = three_models(400, seed), np.random.default_rng(seed)
    failed = (rng.poisson(4, 400) * (rng.random(80) < 0.4).repeat(5)).cumsum() * 1.0
    counted, uncounted = (
        replayed(MIB * failed, requests, **more) for more in ({"failures": {"rank": failed}}, {})
    )
    assert (counted.verdict, counted.driver, counted.suspect) == ("leak", "failures", "rank")
    assert counted.bytes_per_failure == pytest.approx(MIB, rel=0.05)
    assert "leak" not in verdicts(uncounted) or first(counted, "leak") < first(uncounted, "leak")


def test_a_steady_share_of_failures_leaves_the_leak_to_requests():
    requests = three_models(120)
    report = replayed(EACH * requests["stream"], requests, failures={"stream": requests["stream"] // 4})
    assert (report.driver, report.suspect) == ("requests", "stream")
