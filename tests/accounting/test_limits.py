"""One headroom for the time left and for actions."""

from contextlib import closing
from dataclasses import replace

import pytest

from tests.actions.views import seen, watched
from triton_watchdog.accounting.account import Account
from triton_watchdog.config.server import ServerSettings
from triton_watchdog.core.observation import Observation, Usage
from triton_watchdog.core.units import GIB, HOUR, MIB
from triton_watchdog.pipeline.cycle import Pipeline


def with_host(observation, **fields):
    return replace(observation, host=replace(observation.host, **fields))


@pytest.mark.parametrize(
    ("given", "container", "available", "headroom"),
    [(None, 16, 0.5, 0.5), (64, None, 0.5, 0.5), (10, 16, 64, 2), (64, 16, 64, 8), (None, None, 3, 3)],
)
def test_headroom_is_the_least_of_all_limits(given, container, available, headroom):
    usage = Usage(8 * GIB, container and container * GIB)
    now = with_host(seen(host=8 * GIB), container=usage, available_bytes=available * GIB)
    account = Account(Observation(0), memory_limit=given and given * GIB).after(now)
    assert account.free["host"] == headroom * GIB
    assert {limit.headroom for limit in account.memory.limits.values()} == {headroom * GIB}


def test_the_time_left_ends_when_the_node_is_full_though_the_container_is_not():
    with closing(Pipeline(ServerSettings(), interval=1, confirm_after=30)) as pipeline:
        for second in range(100):
            now = seen(second, requests=second, host=8 * GIB + second * MIB)
            report = pipeline.evaluate(with_host(now, available_bytes=GIB // 2 + (99 - second) * MIB))
    [leak] = [one for one in report.findings if one.kind == "leak"]
    assert (
        leak.seconds_to_limit
        == pytest.approx(GIB / 2 / leak.bytes_per_hour * HOUR)
        == pytest.approx(512, rel=0.05)
    )
    assert "machine" in leak.summary


@pytest.mark.parametrize(
    ("container", "free"), [(None, 5), (Usage(8 * GIB, None), 5), (Usage(11 * GIB, None), 5)]
)
def test_a_killed_servers_regions_count_once_whichever_cgroup_they_are_charged_to(container, free):
    now = with_host(
        seen(host=8 * GIB), container=container, limit_bytes=16 * GIB, orphaned_regions={"r": 3 * GIB}
    )
    assert watched(now).free["host"] == free * GIB
