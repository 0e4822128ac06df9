"""A page comes when waiting would cost something, and does not lapse near the limit."""

import pytest

from tests.explain.server import Server, explain, growing, leak, series
from triton_watchdog.core.units import GIB, HOUR, MIB


@pytest.mark.parametrize(
    ("hours_left", "hours_lasted", "severity"),
    [(96, 2, "info"), (96, 25, "warning"), (7, 2, "warning"), (5, 0.5, "critical"), (400, 200, "info")],
)
def test_a_leak_pages_once_it_has_lasted_a_quarter_of_the_time_left(hours_left, hours_lasted, severity):
    (finding,) = explain(leak("host/model/a", 10 / hours_left, "a", leaked_for_seconds=hours_lasted * HOUR))
    assert finding.severity == severity


def test_a_critical_alert_outlasts_a_pause_but_not_a_fall_or_a_long_calm():
    def kinds(*later, **options):
        server = Server()
        assert server.explain(growing("host/model/a", 100))[0].severity == "critical"
        return [(one.kind, one.severity) for one in server.explain(*later, **options)]

    assert kinds(series("host/model/a", "stable")) == [("running_out", "critical")]
    assert kinds(leak("host/model/a", 100, "a")) == [("leak", "critical")]
    assert kinds(series("host/model/a", "stable", memory_bytes=GIB)) == []
    assert kinds(series("host/model/a", "stable"), after=500) == []


def test_nobody_is_named_for_a_pool_that_has_just_been_freed():
    assert explain(series("host/tritonserver", "retention", retained_bytes=MIB)) == []


@pytest.mark.parametrize(
    ("hours_left", "hours_lasted", "used", "severity"),
    [
        (2, 1, 6, "info"),
        (2, 2.5, 6, "warning"),
        (0.2, 0.1, 6, "info"),
        (0.2, 0.3, 6, "critical"),
        (0.2, 0.1, 15.5, "critical"),
    ],
)
def test_growth_without_a_verdict_pages_once_it_has_lasted_as_long_as_it_has_left(
    hours_left, hours_lasted, used, severity
):
    report = growing("host/model/a", (16 - used) / hours_left, recent_horizon_seconds=4 * hours_lasted * HOUR)
    assert [(one.kind, one.severity) for one in explain(report, used=used)] == [("running_out", severity)]
