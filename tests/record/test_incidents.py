from contextlib import closing
from dataclasses import replace

import numpy as np

from tests.alerts.examples import LEAK, report
from triton_watchdog.core.findings import CodeLine, Finding
from triton_watchdog.core.samples import Trace
from triton_watchdog.core.units import DAY, HOUR, MIB
from triton_watchdog.core.verdicts import SeriesReport
from triton_watchdog.record.chart_data import MAX_POINTS
from triton_watchdog.record.incidents import MAX_INCIDENTS, IncidentLog
from triton_watchdog.storage.store import Store

START, CONFIRM = LEAK.since, 1800
DEATH = Finding("server_died:1", "server_died", "critical", "Triton died.", "", START, models=("rank",))


def gone(name, seconds):
    return None


def with_a_spike(name, seconds):
    time = START + np.arange(-1000.0, 0)
    memory = np.where(np.arange(1000) == 777, 900.0 * MIB, 100.0 * MIB)
    return Trace(name, time, memory, requests={f"m{number}": time for number in range(50)} | {"rank": time})


def test_a_finding_is_kept_at_its_worst_with_a_chart_that_outlives_its_series_and_the_daemon(tmp_path):
    with closing(Store(tmp_path)) as store:
        log = IncidentLog(store, CONFIRM, None)
        log.update(report([LEAK]), START, with_a_spike)
        log.update(report([replace(LEAK, severity="critical", summary="Worst.")]), START + 10, with_a_spike)
        log.update(report([replace(LEAK, severity="info")]), START + 20, gone)
        assert log.incidents == ()
    with closing(Store(tmp_path)) as store:
        log = IncidentLog(store, CONFIRM, START + 20)
        log.update(report([]), START + DAY, gone)
        (incident,) = log.incidents
        trace = log.trace(incident.id, incident.until)
    assert (incident.summary, incident.since, incident.until) == ("Worst.", START, START + 20)
    assert len(trace.time) <= MAX_POINTS and len(trace.requests) == 3
    assert (trace.time[0], trace.time[-1], trace.memory_bytes.max()) == (START - 1000, START - 1, 900 * MIB)
    assert log.trace(incident.id, 5) is None


def test_a_finding_that_returns_with_the_same_start_is_one_incident_and_with_another_two():
    log = IncidentLog(Store(None), CONFIRM, None)
    counts = []
    for step, findings in enumerate([[LEAK], [], [LEAK], [], [replace(LEAK, since=START + 4)], []]):
        log.update(report(findings), START + step, gone)
        counts.append(len(log.incidents))
    assert counts == [0, 1, 0, 1, 1, 2]
    assert [one.until for one in log.incidents] == [START + 4, START + 2]


def test_a_death_is_listed_at_once_and_charts_its_model_while_advice_is_not_kept():
    log = IncidentLog(Store(None), CONFIRM, None)
    series = [SeriesReport("host/tritonserver"), SeriesReport("host/model/rank")]
    advice = Finding("advisory", "advisory", "info", "Upgrade.", "", START)
    log.update(report([DEATH, advice], series), START, with_a_spike)
    assert [(one.kind, one.until) for one in log.incidents] == [("server_died", START)]
    log.update(report([replace(DEATH, summary="Triton died and is back.")]), START + 10, gone)
    log.update(report([]), START + HOUR, gone)
    assert [one.summary for one in log.incidents] == ["Triton died and is back."]
    trace = log.trace(DEATH.id, START)
    assert (trace.name, list(trace.requests)) == ("host/model/rank", ["rank"])


def test_routine_actions_do_not_push_out_a_death_and_after_30_days_nothing_is_left():
    store = Store(None)
    log = IncidentLog(store, CONFIRM, None)
    series = [SeriesReport("host/tritonserver")]
    log.update(report([DEATH], series), START, with_a_spike)
    for number in range(1, MAX_INCIDENTS + 50):
        done = Finding(f"done:{number}", "action_done", "info", "Recycled.", "", START + number)
        log.update(report([done]), START + number, gone)
    assert len(log.incidents) == MAX_INCIDENTS
    assert (log.incidents[0].id, log.incidents[-1].id) == (done.id, DEATH.id)
    log.update(report([]), START + 29 * DAY, gone)
    assert len(log.incidents) == MAX_INCIDENTS
    log.update(report([]), START + 31 * DAY, gone)
    assert (log.incidents, store.keys("")) == ((), [])


def test_the_worst_is_the_most_memory_but_never_a_reloads_second_copy_and_a_late_line_counts():
    log, name = IncidentLog(Store(None), CONFIRM, None), LEAK.series[0]
    named = replace(LEAK, line=CodeLine("1/model.py", 3, "kept.append(x)"))
    for second, (finding, size, restarted) in enumerate(
        [
            (LEAK, 171, None),
            (named, 170, None),
            (named, 90, None),
            (LEAK, 190, START + 3),
            (LEAK, 16, START + 4),
        ]
    ):
        series = [SeriesReport(name, memory_bytes=size, restarted_at=restarted)]
        log.update(report([finding], series), START + second, gone)
    assert [(one.memory_bytes, one.line, one.until) for one in log.incidents] == [
        (170, named.line, START + 1)
    ]
