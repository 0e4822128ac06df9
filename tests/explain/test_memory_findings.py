"""From verdicts to findings: one for each cause, with the right time left and the right advice."""

import pytest

from tests.explain.server import DECOUPLED, PYTHON, Server, explain, growing, leak, series
from triton_watchdog.core.observation import IndexEntry
from triton_watchdog.core.units import DAY, GIB, HOUR, MINUTE, format_estimate
from triton_watchdog.explain.identity import Identities
from triton_watchdog.explain.knowledge import ServerFacts
from triton_watchdog.explain.memory import memory_findings


def test_the_whole_sentence_for_a_known_leak():
    server = leak(
        "host/tritonserver",
        1.4,
        bytes_per_request=10445,
        idle_bytes_per_hour=0,
        loaded_bytes_per_hour=1.75 * GIB,
        bytes_per_hour_range=(10 / 9 * GIB, 2 * GIB),
    )
    (finding,) = explain(server, version="2.36.0", configs={"stream": DECOUPLED})
    assert finding.summary == (
        "Leak in tritonserver (host memory): 10.2 KiB per request to `stream`. Triton 23.07 has a known leak with "
        "decoupled Python models, fixed in 23.10. It reaches the 16 GiB container limit in about 7 h (5 to 9)."
    )
    assert finding.remedy.startswith("Restart Triton before the limit.")
    assert finding.remedy.endswith("Upgrade Triton to 23.10 or later.")
    assert " ".join([finding.summary, *finding.evidence]).count("idle") == 1
    assert "server#6270" in finding.evidence[-2]
    assert (finding.severity, finding.since) == ("warning", 2)


@pytest.mark.parametrize(
    ("version", "config"), [("2.39.0", DECOUPLED), ("2.36.0", PYTHON), (None, DECOUPLED)]
)
def test_a_known_leak_is_not_cited_where_it_does_not_apply(version, config):
    (finding,) = explain(leak("host/tritonserver"), version=version, configs={"stream": config})
    assert "known leak" not in finding.summary


@pytest.mark.parametrize(
    ("version", "release"),
    [
        ("2.36.0", "23.07"),
        ("2.59.0", "25.06"),
        ("2.59.1", "25.07"),
        ("2.61.0dev", "25.09"),
        ("0.0.0", None),
        ("?", None),
    ],
)
def test_versions_map_to_releases(version, release):
    assert ServerFacts(version).release == release


def test_one_leak_in_four_series_is_one_finding_led_by_the_fastest_process_and_timed_by_the_container():
    vague = leak("host/tritonserver", 1.6, None, candidates=("embed", "stream"))
    (finding,) = explain(
        leak("host/container", 2), leak("host/model/stream", 0.3), vague, leak("host/shm", 0.3)
    )
    assert finding.series == ("host/tritonserver", "host/model/stream", "host/container", "host/shm")
    assert (finding.suspect, finding.seconds_to_limit, finding.severity) == ("stream", 5 * HOUR, "critical")


def test_two_models_two_resources_and_a_client_are_separate_causes():
    findings = explain(
        leak("host/model/a", suspect=None, driver="time"),
        leak("host/model/b", suspect=None, driver="time"),
        leak("host/container", 2, None, "time"),
        leak("gpu/GPU-0/model/a", suspect="a"),
        leak("gpu/GPU-1/model/a", suspect="a"),
        leak("host/process/ingest", suspect="a"),
    )
    assert sorted((one.series[0], len(one.series), one.suspect) for one in findings) == [
        ("gpu/GPU-0/model/a", 2, "a"),
        ("host/model/a", 2, "a"),
        ("host/model/b", 1, "b"),
        ("host/process/ingest", 1, "a"),
    ]


def test_other_programs_use_up_headroom_but_are_never_tritons_leak():
    strangers = leak("host/container", 5, None, "time")
    assert explain(strangers, ownership="shared") == []
    assert explain(leak("host/container"), ownership="shared") == []  # a load generator also follows requests
    (finding,) = explain(strangers, leak("host/tritonserver", 0.1), ownership="shared")
    assert (finding.bytes_per_hour, finding.seconds_to_limit) == (0.1 * GIB, 2 * HOUR)


def test_a_gpu_that_may_be_anyones_is_blamed_only_when_it_follows_tritons_requests():
    assert explain(leak("gpu/GPU-3", 1, None, "time"), ownership="if_driven") == []
    assert [one.suspect for one in explain(leak("gpu/GPU-3"), ownership="if_driven")] == ["stream"]


def test_leaks_under_one_limit_are_ordered_by_share_and_state_the_time_left_once():
    rates = {"a": 0.1, "b": 0.6, "other": 0.3}
    found = explain(*(leak(f"host/model/{name}", rate, name) for name, rate in rates.items()))
    assert [(one.suspect, round(one.growth_share, 2)) for one in found] == [
        ("b", 0.6),
        ("other", 0.3),
        ("a", 0.1),
    ]
    assert found[0].summary.endswith(
        "Together with 2 other leaks, it reaches the 16 GiB container limit in about 10 h."
    )
    assert found[2].summary.endswith("That is 10% of the growth towards the 16 GiB container limit.")
    assert [one.seconds_to_limit for one in found] == pytest.approx([10 * HOUR] * 3)


@pytest.mark.parametrize("verdict", ["warming_up", "stable", "growing", "retention", "backlog"])
def test_growth_that_reaches_the_limit_within_a_day_is_reported_whatever_the_verdict(verdict):
    def alerts(gib_per_hour):
        found = explain(growing("host/tritonserver", gib_per_hour, verdict))
        assert not any(words in one.summary for one in found for words in ("not a leak", "stopped rising"))
        return [(one.kind, one.severity) for one in found if one.severity != "info"]

    assert alerts(0.4) == []
    assert alerts(0.5) == [("running_out", "warning")]
    assert alerts(11) == [("running_out", "critical")]


def test_nearly_full_and_flat_raises_nothing():
    assert explain(series("host/tritonserver", "stable"), used=15.9) == []


def test_a_process_that_has_ended_is_no_longer_running_out():
    server, client = Server(), growing("host/process/ingest", 30, last_seen=110)
    assert [len(server.explain(client, after=after)) for after in (10, 600)] == [1, 0]


def test_a_load_excuses_only_the_growth_that_it_can_cause_and_not_for_ever():
    server = Server(index=[IndexEntry("new", "1", "LOADING")])
    assert server.explain(growing("host/tritonserver", 30)) == []
    assert "running_out" in [
        one.kind for one in server.explain(growing("host/tritonserver", 30), after=2 * HOUR)
    ]
    assert [one.suspect for one in explain(growing("host/model/a", 30), index=server.index)] == ["a"]


def test_running_out_does_not_end_because_a_model_loads():
    server = Server()
    (before,) = server.explain(growing("host/tritonserver", 30))
    server.index = [IndexEntry("new", "1", "LOADING")]
    assert [one.id for one in server.explain(growing("host/tritonserver", 30))] == [before.id]


def test_a_leak_is_also_running_out_only_once_it_has_sped_up():
    def kinds(usual, recent):
        return [
            one.kind for one in explain(leak("host/model/stream", usual, recent_bytes_per_hour=recent * GIB))
        ]

    assert kinds(0.3, 0.6) == kinds(5, 30) == ["leak"]
    assert kinds(0.05, 1) == kinds(1, 30) == ["running_out", "leak"]


def test_a_slow_leak_does_not_hide_fast_growth_elsewhere_under_its_limit():
    found = explain(leak("host/model/a", 0.05, "a"), growing("host/model/b", 3))
    assert ("running_out", "b") in [(one.kind, one.suspect) for one in found]


@pytest.mark.parametrize(("ownership", "severity"), [("shared", "critical"), ("if_driven", "warning")])
def test_a_gpu_that_another_program_fills_never_asks_for_a_restart(ownership, severity):
    (finding,) = explain(growing("gpu/GPU-0", 100), growing("gpu/GPU-0/tritonserver", 2), ownership=ownership)
    assert (finding.kind, finding.severity, finding.series) == ("running_out", severity, ("gpu/GPU-0",))
    assert "nvidia-smi" in finding.remedy
    assert "restart" not in finding.remedy.lower()


@pytest.mark.parametrize(
    ("minutes", "text"),
    [
        ((95, 89, 108), "1.6 h (1.5 to 1.8)"),
        ((80, 70, 100), "80 min (70 to 100)"),
        ((3000, 2160, 5760), "2 days (1.5 to 4)"),
        ((420, 419, 421), "7 h"),
    ],
)
def test_a_range_is_in_one_unit(minutes, text):
    middle, *span = (one * MINUTE for one in minutes)
    assert format_estimate(middle, span) == text


@pytest.mark.parametrize(
    ("left", "severity"),
    [(5 * HOUR, "critical"), (13 * DAY, "warning"), (None, "warning"), (15 * DAY, "info")],
)
def test_severity_follows_the_time_left(left, severity):
    assert [one.severity for one in memory_findings([leak("a.csv", seconds_to_limit=left)])] == [severity]


def test_backlog_is_a_warning_only_near_the_limit():
    backlog = series("host/process/ingest", "backlog")
    assert [explain(backlog, used=used)[0].severity for used in (6, 15)] == ["info", "warning"]


def test_a_finding_keeps_its_id_when_another_series_takes_the_lead_and_across_a_restart():
    identities = Identities()
    (first,) = identities.reconcile(explain(leak("host/container")), 10, lambda _: False)
    restarted = Identities(identities.remembered)
    later = explain(
        leak("host/container"), leak("host/model/stream"), leak("host/model/other", suspect="other")
    )
    ids = {one.suspect: one.id for one in restarted.reconcile(later, 20, lambda _: False)}
    assert ids == {"stream": first.id, "other": "leak:host/model/other"}
    assert [one.id for one in restarted.reconcile([], 30, lambda one: one.suspect == "stream")] == [first.id]
