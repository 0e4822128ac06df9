"""Counts of open files over simulated days, at the default settings."""

import math
import random
from contextlib import closing

import pytest

from triton_watchdog.config.server import ServerSettings
from triton_watchdog.core.observation import (
    HostSample,
    ModelStats,
    Observation,
    Process,
    ResourceSample,
    TritonSample,
)
from triton_watchdog.core.report import ResourceUse
from triton_watchdog.core.units import DAY, HOUR, MINUTE
from triton_watchdog.pipeline.cycle import Pipeline
from triton_watchdog.storage.store import Store

STEP = 30


def run(
    count,
    seconds,
    rate=lambda _: 5,
    role="model/m",
    limit=65536,
    models=lambda _: 1,
    clock=lambda t: t,
    born=lambda _: 1,
    restart_at=None,
    state_dir=None,
    step=STEP,
):
    """`count(time, requests)` is the number of open files. Returns the finding, or None, at each time."""
    requests, found = 0, {}
    for times in (range(0, restart_at or 0, step), range(restart_at or 0, int(seconds), step)):
        with (
            closing(Store(state_dir)) as store,
            closing(Pipeline(ServerSettings(), interval=step, confirm_after=1800, store=store)) as pipeline,
        ):
            for time in times:
                requests += rate(time) * step
                use = ResourceUse(role, "open_files", min(int(count(time, requests)), limit), limit)
                stats = {"m": ModelStats(int(requests), 0, 0)}
                stats |= {f"idle{number}": ModelStats(0, 0, 0) for number in range(models(time))}
                host = HostSample(None, (Process(1, 0, role, 1, start_ticks=born(time)),))
                seen = Observation(
                    clock(time),
                    host,
                    None,
                    TritonSample(None, stats),
                    resources=ResourceSample((use,)),
                    clock_steps=clock(time) - time,
                )
                found[time] = next(
                    (one for one in pipeline.evaluate(seen).findings if one.kind == "resource_leak"), None
                )
            pipeline.save()
    return found


def first(found):
    return next(time for time, finding in found.items() if finding)


def daily(time):
    return 10 * (1.05 - math.cos(2 * math.pi * time / DAY))


def test_a_leak_names_the_model_and_the_time_left():
    noise = random.Random(1)
    found = run(lambda time, _: 6 + 0.75 * time + noise.randrange(40), 2 * HOUR)
    assert first(found) <= 36 * MINUTE
    finding = found[HOUR]
    assert (finding.kind, finding.suspect, finding.severity) == ("resource_leak", "m", "warning")
    assert finding.seconds_to_limit == pytest.approx((65536 - 0.75 * HOUR) / 0.75, rel=0.1)
    assert "triton-watchdog recycle m" in finding.remedy


def test_a_slow_leak_is_found_and_stays_open_through_idle_nights():
    found = run(
        lambda _, requests: 20 + requests / 2000, 4 * DAY, lambda time: 5 * (time % DAY < DAY / 3), step=240
    )
    assert first(found) < 3 * DAY
    assert all(finding for time, finding in found.items() if time >= first(found))


def test_a_leak_in_the_server_lists_the_models_that_had_requests():
    found = run(lambda _, requests: 50 + requests / 20, 13 * HOUR, daily, role="tritonserver")
    assert (found[12 * HOUR].models, found[12 * HOUR].suspect) == (("m",), None)


@pytest.mark.parametrize("per_second", [1, 20])
def test_a_leak_that_fills_a_small_limit_sooner_than_confirm_after_is_critical_and_stays(per_second):
    found = run(lambda time, _: 6 + per_second * time, 3 * HOUR, limit=1024)
    assert first(found) <= 11 * MINUTE
    assert {finding and finding.severity for time, finding in found.items() if time >= first(found)} == {
        "critical"
    }


def test_it_ends_with_a_recycle_or_when_the_count_levels_off():
    recycled = run(lambda time, _: 6 + time % HOUR / 2, HOUR + MINUTE, born=lambda time: 1 + time // HOUR)
    assert recycled[HOUR - STEP] and not recycled[HOUR]
    levelled = run(lambda time, _: 6 + min(time, HOUR) / 2, 4 * HOUR)
    assert levelled[HOUR] and not levelled[3 * HOUR]


def test_a_restart_of_the_watchdog_loses_no_history_and_no_leak(tmp_path):
    unbroken = run(lambda time, _: time / 2, 2 * HOUR)
    for restart_at in (20 * MINUTE, HOUR):
        found = run(
            lambda time, _: time / 2, 2 * HOUR, restart_at=restart_at, state_dir=tmp_path / str(restart_at)
        )
        assert [time for time in found if found[time]] == [time for time in unbroken if unbroken[time]] != []


def test_setting_the_clock_back_ends_nothing():
    found = run(lambda time, _: time / 2, 2 * HOUR, clock=lambda time: time - DAY * (time > HOUR))
    assert all(finding for time, finding in found.items() if time >= first(found))


NOISE = random.Random(2)


def wandering():
    """Around 300, give or take 40, and slow to return."""
    levels = [0]

    def count(*_):
        levels.append(0.98 * levels[-1] + NOISE.gauss(0, 8))
        return 300 + levels[-1]

    return count


HEALTHY = {
    "a pool that fills": {"count": lambda time, _: 6 + 800 * (1 - math.exp(-time / (20 * MINUTE)))},
    "a pool that grows to the largest burst": {"count": lambda time, _: 6 + 40 * math.log(1 + time)},
    "a fixed pool": {"count": lambda _, requests: min(requests, 700), "limit": 1024},
    "bursts of connections": {"count": lambda *_: 30 + NOISE.expovariate(1 / 150), "limit": 1024},
    "connections that wander": {"count": wandering(), "role": "tritonserver"},
    "a collector that closes them": {"count": lambda time, _: 6 + time % (25 * MINUTE) / 4},
    "two jumps": {"count": lambda time, _: 6 + 300 * (time > HOUR) + 300 * (time > 1.3 * HOUR)},
    "connections that follow the day's traffic": {
        "count": lambda time, _: 60 + 40 * daily(time) + NOISE.randrange(20),
        "rate": lambda time: daily(time) * NOISE.uniform(0.9, 1.1),
        "role": "tritonserver",
    },
    "models loading one by one": {
        "count": lambda time, _: 50 + 20 * min(time // 300, 30),
        "models": lambda time: min(time // 300, 30),
        "role": "tritonserver",
    },
}


@pytest.mark.parametrize("shape", HEALTHY)
def test_no_alarm_for(shape):
    assert [time for time, finding in run(seconds=DAY, step=60, **HEALTHY[shape]).items() if finding] == []
