"""What must hold for any trace."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests.detect.traces import CONFIRM, analyzed, cut, samples, seconds, three_models, trace
from triton_watchdog.core.samples import Trace
from triton_watchdog.core.units import KIB, MIB
from triton_watchdog.pipeline.replay import replay
from triton_watchdog.pipeline.tracker import SeriesTracker
from triton_watchdog.storage.store import Store

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=10)
ROWS = 240


@st.composite
def eventful_traces(draw):
    """A leak that begins and may stop, among noise, a queue, missing cells and perhaps a restart."""
    seed, begins, lasts = draw(st.integers(0, 999)), draw(st.integers(0, 80)), draw(st.integers(10, 200))
    rng, time, requests = np.random.default_rng(seed), seconds(ROWS), three_models(ROWS, seed)
    leaking = (time >= begins) & (time < begins + lasts)
    grown = 20 * KIB * np.cumsum(np.diff(requests["stream"], prepend=0) * leaking)
    pending = np.interp(time, [150, 190, 200], [0, draw(st.sampled_from([0, 300])), 0]).round()
    grown += pending * MIB + rng.normal(0, draw(st.sampled_from([0, 200 * KIB])), ROWS).round()
    renewed = time >= draw(st.sampled_from([130, ROWS]))
    grown[rng.random(ROWS) < 0.03] = np.nan
    whole = trace(grown, requests, pending=pending, process_start=renewed * 1.0)
    return replace(whole, time=whole.time[0] + rng.choice([0.25, 0.5, 1, 2], ROWS).cumsum())


@seeded
@given(eventful_traces(), st.integers(-(10**9), 10**9))
def test_shifting_time_shifts_the_events_and_nothing_else(whole, shift):
    report, shifted = replay(whole, CONFIRM), replay(replace(whole, time=whole.time + shift), CONFIRM)
    events = tuple(replace(event, time=event.time - shift) for event in shifted.events)
    times = {name: getattr(shifted, name) for name in ("last_seen", "restarted_at")}
    assert (
        replace(shifted, events=events, **{name: at and at - shift for name, at in times.items()}) == report
    )


@seeded
@given(eventful_traces(), st.permutations("abc"))
def test_renaming_and_reordering_models_changes_only_the_names(whole, letters):
    names = dict(zip(whole.requests, letters, strict=True))
    renamed = replace(whole, requests={names[old]: whole.requests[old] for old in reversed(names)})
    report, other = replay(whole, CONFIRM), replay(renamed, CONFIRM)
    assert (other.events, other.driver, other.suspect) == (
        report.events,
        report.driver,
        names.get(report.suspect),
    )
    assert set(other.candidates) == {names[model] for model in report.candidates}
    assert other.bytes_per_hour == pytest.approx(report.bytes_per_hour)


@seeded
@given(eventful_traces(), st.integers(1, ROWS))
def test_appending_rows_never_changes_an_earlier_event(whole, rows):
    earlier = [event for event in replay(whole, CONFIRM).events if event.time <= whole.time[rows - 1]]
    assert list(replay(cut(whole, slice(rows)), CONFIRM).events) == earlier


@seeded
@given(whole=eventful_traces(), stops=st.sets(st.integers(0, ROWS - 1), max_size=3))
def test_replay_gives_the_report_of_a_daemon_that_was_restarted(tmp_path_factory, whole, stops):
    directory = tmp_path_factory.mktemp("state")
    store = Store(directory)
    tracker = SeriesTracker(CONFIRM, store)
    for row, sample in enumerate(samples(whole)):
        tracker.observe(sample)
        if row in stops:
            tracker.save()
            store.close()
            store = Store(directory)
            tracker = SeriesTracker(CONFIRM, store)
    store.close()
    (live,), replayed = tracker.reports(), replay(whole, CONFIRM)
    assert (live.events, live.samples, live.suspect) == (replayed.events, replayed.samples, replayed.suspect)
    assert live.bytes_per_hour == pytest.approx(replayed.bytes_per_hour)


def any_column():
    cells = st.floats() | st.integers(0, 3).map(float) | st.integers(0, 2**40).map(float)
    return arrays(float, 80, elements=cells) | arrays(float, 80, elements=st.floats(0, 2**30)).map(np.cumsum)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(seeded, max_examples=60, suppress_health_check=list(HealthCheck))
@given(
    st.lists(any_column(), min_size=6, max_size=6),
    arrays(float, 80, elements=st.sampled_from([1, 0, -5, 3, 1e7])),
)
def test_no_numbers_crash_the_detector_or_reach_the_report_as_nonsense(columns, steps):
    memory, limit, pending, start, requests, loads = columns
    report = analyzed(
        Trace(
            "x",
            steps.cumsum(),
            memory,
            limit,
            start // 2**35 if np.isfinite(start).all() else None,
            pending,
            {"a": requests},
            {"a": loads},
        ),
        10,
    )
    figures = [
        report.bytes_per_hour,
        report.seconds_to_limit,
        report.bytes_per_request,
        report.retained_bytes,
    ]
    assert all(figure is None or 0 <= figure < np.inf for figure in figures)
