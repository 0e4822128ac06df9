"""The detector's fast arithmetic against the plain way to do the same."""

import numpy as np
import pytest

from triton_watchdog.detect.regression import Candidates, Regression, whiten
from triton_watchdog.detect.signals import lagged, median
from triton_watchdog.history.history import History


def past_of(time, memory, requests):
    history = History(1, 2)
    columns = {("memory", "a"): memory, ("requests", "m"): requests}
    for row in history.to_rows(time, columns, np.column_stack(list(columns.values())), 0 * time):
        history.table.add(row[None])
    return history.past("a", None)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_lags_hold_over_an_uptime_that_would_overflow_one_running_sum():
    chance = np.random.default_rng(0)
    time, values = chance.integers(1, 40, 200).cumsum() * 1.0, chance.random((200, 2)) * 2.0**60
    expected = np.empty((200, 2, 2))
    for place, lag in enumerate((2, 50)):
        level = expected[0, place] = values[0]
        for row, width in enumerate(np.diff(time) / lag, 1):
            expected[row, place] = values[row] + (level - values[row]) * (1 - np.exp(-width)) / width
            level = values[row] + (level - values[row]) * np.exp(-width)
    window = past_of(time, time, time).window(0)
    assert lagged(values, window, np.array([2.0, 50])) == pytest.approx(expected.reshape(200, 4))


def test_the_weights_are_those_of_least_squares():
    chance = np.random.default_rng(0)
    columns = chance.normal(size=(48, 9)).cumsum(axis=0)
    values = columns[:, [1, 4, 7]] @ [5, 3, 2] + chance.normal(size=48)
    fit = Regression(values, [Candidates(columns[:, :3], 0.5), Candidates(columns[:, 3:], 0.3)], 8, 0.4)
    white = whiten(np.column_stack([values, columns[:, [1, 4, 7]]]), 0.4)
    weights, (misfit,), *_ = np.linalg.lstsq(white[:, 1:], white[:, 0], rcond=None)
    assert sorted(fit.chosen) == [1, 4, 7]
    assert (*fit.weights[[1, 4, 7]], fit.misfit) == pytest.approx((*weights, misfit))


def test_a_window_leaves_out_the_rows_in_which_its_series_was_not_read():
    time = np.arange(8.0)
    past = past_of(time, np.where(np.isin(time, [0, 1, 4, 7]), np.nan, time), 10 * time)
    window = past.window(0, 3)
    assert (window.low.tolist(), window.high.tolist()) == ([2, 5], [3, 6])
    assert window.requests.added[:, 0].tolist() == [10, 30]
    assert not len(past.window(7))


@pytest.mark.parametrize("count", [1, 6, 7])
def test_the_median(count):
    values = np.random.default_rng(0).random(count)
    assert median(values) == np.median(values)
