"""A slow leak is found under dips that are far larger, and the dips alone are nothing."""

import numpy as np
import pytest

from tests.detect.traces import START, verdicts
from tests.support.needs import shared
from triton_watchdog.commands.analyze.files import analyze_files
from triton_watchdog.config.analyze import AnalyzeSettings
from triton_watchdog.core.samples import Trace
from triton_watchdog.core.units import GIB, HOUR, MIB
from triton_watchdog.pipeline.replay import replay

TIME = np.arange(0, 24 * HOUR, 60.0)


def swapping_models(seed):
    """A GPU that dips by up to two thirds in a third of its samples, and sometimes holds two models."""
    rng = np.random.default_rng(seed)
    chance, size = rng.random(len(TIME)), rng.uniform(2, 16, len(TIME)) * GIB
    return 24 * GIB - size * (chance < 0.35) + size * (chance > 0.98)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("per_hour", [0, 200 * MIB])
def test_a_gpu_that_swaps_models(seed, per_hour):
    report = replay(Trace("gpu", START + TIME, swapping_models(seed) + per_hour * TIME / HOUR), 1800)
    assert verdicts(report).count("leak") == bool(per_hour)
    assert (report.bytes_per_hour or 0) == pytest.approx(per_hour, rel=0.15)


def test_a_leak_under_dips_names_its_model_and_ends_when_it_stops():
    rng = np.random.default_rng(5)
    requests = {
        name: rng.poisson(60 * (TIME % (hours * HOUR) < HOUR)).cumsum() * 1.0
        for name, hours in (("a", 1.5), ("b", 2))
    }
    leak = Trace("gpu", START + TIME, swapping_models(5) + requests["a"] * MIB / 8, requests=requests)
    assert replay(leak, 1800).suspect == "a"
    stops = swapping_models(5) + np.minimum(requests["a"], requests["a"][8 * 60]) * MIB / 8
    said = verdicts(replay(Trace("gpu", START + TIME, stops, requests=requests), 1800))
    assert "leak" in said[:-1] and said[-1] != "leak"


@pytest.mark.parametrize(
    ("file", "mib_per_hour"),
    [
        ("llm-aging-gpt-neo-125m_10s.csv", 6.4),
        ("llm-aging-opt-125m_5s.csv", 5.5),
        ("jvm-admin-travel-2023-01-29.csv", 0),
        ("jvm-order-2023-01-29.csv", 0),
    ],
)
def test_series_from_the_field(file, mib_per_hour):
    [series] = analyze_files(
        [str(shared("field-traces") / file)], AnalyzeSettings(), keep_traces=False
    ).report.series
    assert (series.verdict == "leak") == bool(mib_per_hour)
    assert (series.bytes_per_hour or 0) / MIB == pytest.approx(mib_per_hour, rel=0.3)
