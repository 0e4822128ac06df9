"""The whole cycle, on made-up observations."""

import time
from contextlib import closing
from dataclasses import replace

import pytest

from triton_watchdog.accounting.loads import MAX_DEPARTED
from triton_watchdog.config.server import ServerSettings
from triton_watchdog.core.observation import (
    HostSample,
    ModelStats,
    Observation,
    Process,
    ServerProcess,
    TritonSample,
)
from triton_watchdog.core.units import DAY, GIB, KIB, MIB
from triton_watchdog.pipeline import tracker
from triton_watchdog.pipeline.cycle import Pipeline
from triton_watchdog.pipeline.series import Series
from triton_watchdog.samplers.sources import Sources
from triton_watchdog.storage.store import Store

START = 1_780_000_000
SERVER = ServerProcess(1, START, ("tritonserver",), (), "explicit", True, start_ticks=1)


def open_pipeline(store=None):
    return closing(Pipeline(ServerSettings(), interval=1, confirm_after=30, store=store))


def observation(second, healthy=(), leaking=()):
    """Requests come for seven seconds in every twelve."""
    requests = 10 * (second // 12 * 7 + min(second % 12, 7))
    sizes = dict.fromkeys(healthy, 50 * MIB) | dict.fromkeys(leaking, 50 * MIB + requests * 64 * KIB)
    stubs = [
        Process(2, START, f"model/{name}", size, name, is_stub=True, start_ticks=2)
        for name, size in sizes.items()
    ]
    host = HostSample(SERVER, (Process(1, START, "tritonserver", GIB), *stubs), 8 * GIB)
    triton = TritonSample("2.51.0", {name: ModelStats(requests, 0, 0) for name in sizes}, ())
    return Observation(START + second, host, triton=triton, triton_answers=True)


def findings(report, kind):
    return [finding for finding in report.findings if finding.kind == kind]


def test_a_new_models_leak_is_found_after_thousands_of_names_have_come_and_gone():
    with open_pipeline() as pipeline:
        for second in range(5):
            pipeline.evaluate(observation(second, [f"old-{second}-{number}" for number in range(400)]))
        for second in range(5, 70):
            report = pipeline.evaluate(observation(second, leaking=["new"]))
    assert [finding.suspect for finding in findings(report, "leak")] == ["new"]
    assert len(report.models) == 1 + MAX_DEPARTED
    assert len(report.series) <= tracker.MAX_SERIES


def test_series_that_do_not_fit_are_reported(monkeypatch):
    monkeypatch.setattr(tracker, "MAX_SERIES", 3)
    with open_pipeline() as pipeline:
        report = pipeline.evaluate(observation(0, ["a", "b", "c"]))
    (finding,) = [one for one in report.findings if one.id == "blind_source:series"]
    assert finding.severity == "warning" and "host/model/c" in finding.summary


def test_an_error_in_one_series_keeps_its_leak_spares_the_others_and_is_reported(monkeypatch):
    update_verdict = Series.update_verdict

    def fails_for_first(series, *arguments):
        if series.model == "first":
            raise FloatingPointError("overflow")
        update_verdict(series, *arguments)

    with open_pipeline() as pipeline:
        for second in range(70):
            pipeline.evaluate(observation(second, leaking=["first"]))
        monkeypatch.setattr(Series, "update_verdict", fails_for_first)
        for second in range(70, 140):
            report = pipeline.evaluate(observation(second, leaking=["first", "second"]))
        assert {finding.suspect for finding in findings(report, "leak")} == {"first", "second"}
        (error,) = findings(report, "watchdog_error")
        assert "host/model/first" in error.summary and "overflow" in error.evidence[0]
        monkeypatch.undo()
        for second in range(140, 150):
            report = pipeline.evaluate(observation(second, leaking=["first", "second"]))
        assert not findings(report, "watchdog_error")


@pytest.mark.parametrize("restarts", [True, False])
def test_a_clock_that_was_a_day_ahead_does_not_stay_ahead(tmp_path, monkeypatch, restarts):
    clock = {"elapsed": 0, "error": DAY}
    monkeypatch.setattr("triton_watchdog.core.clock.time", type(time)("time"))
    monkeypatch.setattr("triton_watchdog.core.clock.time.monotonic", lambda: clock["elapsed"], raising=False)
    monkeypatch.setattr(
        "triton_watchdog.core.clock.time.time", lambda: START + sum(clock.values()), raising=False
    )

    def run(pipeline, seconds):
        for clock["elapsed"] in seconds:
            seen = observation(clock["elapsed"], leaking=["rank"])
            monkeypatch.setattr(
                Sources,
                "sample",
                lambda *_, seen=seen: replace(seen, time=pipeline.clock(), clock_steps=pipeline.clock.steps),
            )
            report = pipeline.cycle()
        return report

    with closing(Store(tmp_path)) as store, open_pipeline(store) as pipeline:
        assert run(pipeline, range(20)).time == START + DAY + 19
        clock["error"] = 0
        if not restarts:
            report = run(pipeline, range(20, 70))
        pipeline.save()
    if restarts:
        with closing(Store(tmp_path)) as store, open_pipeline(store) as pipeline:
            report = run(pipeline, range(20, 70))
    assert report.time == START + 69
    assert pipeline.tracker.trace("host/model/rank").time[0] == pytest.approx(START, abs=1.5)
    assert [finding.suspect for finding in findings(report, "leak")] == ["rank"]
