import math
import subprocess
from dataclasses import replace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from scripts import metrics_reference as reference
from tests.support.monitoring_reports import NOW, eventful_report, full_report
from tests.support.needs import ROOT, program
from triton_watchdog.core.report import DaemonReport
from triton_watchdog.core.units import GIB, HOUR
from triton_watchdog.core.verdicts import SeriesReport
from triton_watchdog.web import metrics

AWKWARD_NAME = 'a"b\\c\nd{é}\udcff'


def scrape(report):
    """Each metric's samples, as pairs of labels and value."""
    samples = {}
    page = metrics.render(report, stalled=False)
    for family in text_string_to_metric_families(page.decode()):
        for sample in family.samples:
            samples.setdefault(sample.name.removeprefix(metrics.PREFIX), []).append(
                (sample.labels, sample.value)
            )
    return samples


def test_a_full_report_gives_every_documented_metric():
    documented = {definition.name for group in metrics.GROUPS for definition in group.definitions}
    assert set(scrape(eventful_report())) == documented


@pytest.mark.parametrize(
    "report", [eventful_report(), eventful_report(AWKWARD_NAME), DaemonReport(None, (), ())]
)
def test_promtool_finds_nothing_to_say(report):
    page = metrics.render(report, stalled=False)
    result = subprocess.run([program("promtool"), "check", "metrics"], input=page, capture_output=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, b"")


def test_values_are_in_base_units():
    samples = scrape(full_report())
    leak = {"finding": "leak/host", "kind": "leak", "severity": "critical", "driver": "requests"}
    leak |= {"model": "stream", "series": "host/tritonserver"}
    assert samples["finding_time_to_limit_seconds"] == [(leak, 5 * HOUR)]
    assert samples["growth_bytes_per_second"] == [({"series": "host/tritonserver"}, 2 * GIB / HOUR)]
    assert samples["growth_per_request_bytes"] == [
        ({"series": "host/tritonserver", "model": "stream"}, 10240)
    ]
    assert samples["source_age_seconds"] == [({"source": "triton"}, 2)]


def test_costs_sleep_resources_and_the_record():
    samples = scrape(eventful_report())
    assert ({"model": "stream", "memory": "gpu", "basis": "estimated"}, 3 * GIB) in samples[
        "model_peak_bytes"
    ]
    assert samples["needed_limit_bytes"] == [({"memory": "host"}, 9 * GIB), ({"memory": "gpu"}, 5 * GIB)]
    assert samples["model_wake_seconds"] == [({"model": "rare"}, 2.5)]
    assert ({"model": "rare", "memory": "gpu"}, GIB) in samples["model_sleep_saved_bytes"]
    assert ({"role": "model/stream", "resource": "open_files"}, 1024) in samples["resource_limit"]
    assert samples["incidents"] == [({"kind": "server_died"}, 1), ({"kind": "leak"}, 1)]
    ((labels, _),) = samples["finding_holder_info"]
    assert (labels["holder"], labels["line"]) == ("self.seen", "1/model.py:41")


def test_a_rule_can_leave_out_silenced_findings_by_their_labels():
    samples = scrape(eventful_report())
    leak, old = samples["finding"]
    assert (samples["finding_silenced"], samples["finding_last_known"]) == ([leak], [old])


def test_a_process_that_died_with_triton_holds_no_memory_from_then_on():
    samples = scrape(replace(full_report(), time=NOW + 1, triton_down_since=NOW + 1))
    assert "memory_bytes" not in samples and samples["triton_down"] == [({}, 1)]


def test_unknown_is_left_out_and_zero_is_not():
    series = SeriesReport("host/shm", memory_bytes=0, bytes_per_hour=math.nan)
    samples = scrape(DaemonReport(None, (series,), ()))
    assert set(samples) == {"memory_bytes", "verdict", "info", "stalled", "restart_due", "triton_down"}
    assert samples["memory_bytes"] == [({"series": "host/shm"}, 0)]


def test_a_process_that_is_gone_keeps_its_verdict_but_holds_no_memory():
    samples = scrape(replace(full_report(), time=NOW + 60))
    assert "memory_bytes" not in samples
    assert ({"series": "host/tritonserver", "verdict": "leak"}, 1) in samples["verdict"]


def test_candidates_are_not_named_as_the_model():
    report = full_report()
    unsure = replace(report.findings[0], suspect=None, models=("ensemble", "step"))
    ((labels, _),) = scrape(replace(report, findings=(unsure,)))["finding"]
    assert "model" not in labels


def test_any_name_survives_as_a_label():
    assert scrape(full_report(AWKWARD_NAME))["model_ready"] == [({"model": 'a"b\\c\nd{é}\\udcff'}, 1)]


def test_the_reference_is_current():
    assert (ROOT / "docs/metrics.md").read_text() == reference.markdown(), f"run: {reference.COMMAND}"
