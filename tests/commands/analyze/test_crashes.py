"""A log that is read after the crash, and the last four cases of the users' logs."""

import json
from contextlib import closing

import numpy as np
import pytest

from tests.commands.analyze.test_user_logs import CASES, run
from tests.support.analyze import analyze
from tests.support.daemon import command
from tests.support.logs import GIB, MIB, USER_LOGS
from triton_watchdog.commands.demo.ports import Port
from triton_watchdog.core.samples import Trace
from triton_watchdog.readers.trace_csv import write_trace

LEAK = np.linspace(10 * GIB, 15.9 * GIB, 720)  # six hours


def saved(tmp_path, *parts, limit=16 * GIB):
    memory = np.concatenate(parts)
    memory += np.random.default_rng(1).normal(0, 3 * MIB, len(memory)) * (memory > 0)
    limits = None if limit is None else np.full(len(memory), limit)
    trace = Trace("", 1_780_000_000 + 30.0 * np.arange(len(memory)), memory.round(), limits)
    (tmp_path / "gpu.csv").write_text(write_trace(trace))
    return tmp_path / "gpu.csv"


@pytest.mark.parametrize(
    "after",
    [[0], np.zeros(200), np.full(30, 10 * GIB), np.full(3000, 10 * GIB), LEAK[:300], [*LEAK, *LEAK[:9]]],
    ids=["one sample", "dead", "restarted", "flat for long", "leaks again", "twice"],
)
def test_a_leak_to_the_limit_and_its_crash_are_one_critical_finding(tmp_path, after):
    report = run(saved(tmp_path, LEAK, after))
    finding = report.findings[0]
    assert (finding.kind, finding.severity, report.exit_code) == ("leak", "critical", 1)
    assert finding.summary.startswith("gpu.csv leaked until it crashed at 2026-05-29")
    assert "15.9 GiB of its 16 GiB limit" in finding.summary
    assert [one.kind for one in report.findings].count("leak") == 1


def test_the_command_and_its_page_lead_with_it(tmp_path):
    done = analyze(saved(tmp_path, LEAK, np.zeros(200)), "--html", tmp_path / "out.html")
    page = (tmp_path / "out.html").read_text()
    assert done.returncode == 1 and "leaked until it crashed" in done.stdout.splitlines()[0]
    assert "leaked until it crashed" in page and "No leak found" not in page


def test_without_a_limit_the_leak_stands_until_the_new_process_has_stayed_flat(tmp_path):
    (finding,) = run(saved(tmp_path, LEAK, np.full(30, GIB), limit=None)).findings
    assert finding.severity == "warning" and "crashed or was restarted" in finding.summary
    report = run(saved(tmp_path, LEAK, np.full(900, GIB), limit=None))
    assert report.exit_code == 0 and "was a leak from" in report.notes[-1]


@pytest.mark.parametrize(
    "before",
    [np.full(720, 15.5 * GIB), np.minimum(np.arange(720) * GIB, 15.5 * GIB), np.tile(LEAK[::36], 36)],
    ids=["full and flat", "loads and stays", "garbage collection"],
)
def test_a_fall_from_near_the_limit_is_no_leak_by_itself(tmp_path, before):
    assert run(saved(tmp_path, before, np.full(100, 10 * GIB))).exit_code == 0


def case(file):
    report = run(USER_LOGS / file)
    assert report.series[0].memory_bytes == CASES[file]["expect"]["last_bytes"]
    return report.series[0], {finding.kind: finding for finding in report.findings}, report.exit_code


def test_irregular_steps_near_the_limit_are_a_problem():
    _, findings, exit_code = case("near-limit-a.csv")
    assert exit_code == 1 and any(finding.severity != "info" for finding in findings.values())


def test_an_even_reload_loop_names_its_loads():
    series, findings, _ = case("reload-loop-a.csv")
    assert series.verdict == "leak" and series.bytes_per_hour == pytest.approx(1509949440, rel=0.1)
    assert series.driver == "reloads" or "load" in findings["leak"].summary
    assert findings["leak"].models == ("tagger",)


def test_a_queue_that_never_drains_is_a_stall_that_runs_out():
    series, findings, exit_code = case("hung-queue-a.csv")
    assert series.verdict != "leak" and exit_code == 1
    assert findings.keys() == {"model_stalled", "running_out"}
    assert findings["running_out"].seconds_to_limit < 3600


def test_doctor_finds_gpu_memory_running_out_while_serving():
    with closing(Port()) as port:  # where no Triton listens
        flags = ["--triton-url", port.address, "--triton-metrics-url", port.address]
        done = command("doctor", "--json", "--log", USER_LOGS / "serving-oom-a.log", *flags)
    (finding,) = (one for one in json.loads(done.stdout)["findings"] if one["kind"] == "serving_failure")
    assert done.returncode == 1 and "GPU memory" in finding["summary"]


def test_the_brief_process_of_a_start_is_not_the_one_that_leaked(tmp_path):
    memory = np.concatenate([np.linspace(20 * MIB, 170 * MIB, 720), np.full(40, 16.5 * MIB)]).round()
    starts = np.repeat([1.0, 2.0, 3.0], [720, 2, 38])
    trace = Trace("", 1_780_000_000 + 30.0 * np.arange(760), memory, process_start=starts)
    (tmp_path / "stub.csv").write_text(write_trace(trace))
    assert "it held 170 MiB, and then 16.5 MiB" in run(tmp_path / "stub.csv").findings[0].summary
