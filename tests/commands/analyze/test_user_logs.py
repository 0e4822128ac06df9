"""Logs in the shapes that people save get the values in cases.json, with only the flags that it lists."""

import json
import shlex

import pytest

from tests.support.logs import USER_LOGS
from triton_watchdog.commands.analyze.files import analyze_files
from triton_watchdog.config.analyze import AnalyzeSettings
from triton_watchdog.core.errors import UserError

CASES = {case["file"]: case for case in json.loads((USER_LOGS / "cases.json").read_text())}
TOOLS = {
    "top-batch-a.log": ("top", ["tritonserver"]),
    "top-grep-a.log": ("top", ["tritonserver"]),
    "smi-screen-a.log": ("nvidia-smi's screen", ["GPU 0", "tritonserver"]),
    "docker-stats-a.log": ("docker stats", ["infer-a"]),
    "docker-csv-a.csv": ("docker stats", ["infer-a"]),
    "kubectl-top-a.log": ("kubectl top", ["infer-6b8d7c9f4-q2x7m"]),
    "free-a.log": ("free", ["Mem used"]),
    "ps-loop-a.log": ("ps", ["tritonserver"]),
    "pidstat-a.log": ("pidstat", ["tritonserver"]),
    "tegrastats-a.log": ("tegrastats", ["RAM"]),
    "app-lines-a.log": ("application's log", [""]),
    "json-lines-a.jsonl": ("JSON lines", [""]),
    "vmstat-a.log": ("vmstat", ["Mem used"]),
    "metrics-dumps-a.txt": ("metrics pages", ["GPU-aa01"]),
    "gpustat-a.log": ("gpustat", ["GPU 0"]),
}


def run(path, flags=()):
    settings = {
        flag[2:].replace("-", "_"): value for flag, value in zip(flags[::2], flags[1::2], strict=True)
    }
    return analyze_files([str(path)], AnalyzeSettings(**settings), keep_traces=False).report


def test_every_case_that_is_a_tools_log_is_listed():
    assert TOOLS.keys() == {file for file, case in CASES.items() if "wanted" not in case}


@pytest.mark.parametrize("file", TOOLS)
def test_a_tools_log(file):
    expect, (tool, holders) = CASES[file]["expect"], TOOLS[file]
    report = run(USER_LOGS / file, CASES[file]["args"])
    series = report.series[0]
    assert [one.name.partition(": ")[2] for one in report.series] == holders
    assert report.notes[0].startswith(f"{file}: read as ") and tool in report.notes[0]
    assert series.memory_bytes == pytest.approx(expect["last_bytes"], rel=0.001)
    is_leak = expect["verdict"] == "leak"
    assert (series.verdict == "leak", [finding.kind for finding in report.findings]) == (
        is_leak,
        ["leak"] * is_leak,
    )
    if is_leak:
        assert series.bytes_per_hour == pytest.approx(expect["bytes_per_hour"], rel=0.05)


@pytest.mark.parametrize("file", ["top-grep-a.log", "vmstat-a.log", "two-shapes-a.log", "share-a.csv"])
def test_without_its_flags_it_is_refused_with_a_command_that_works(file):
    with pytest.raises(UserError) as refusal:
        run(USER_LOGS / file)
    path, *flags = shlex.split(str(refusal.value).partition("triton-watchdog analyze ")[2])
    assert set(flags[::2]) == set(CASES[file]["args"][::2])
    assert run(path, flags).series


def check_case(file, report):
    expect = CASES[file]["expect"]
    (series,) = (one for one in report.series if one.verdict == "leak")
    assert series.memory_bytes == pytest.approx(expect["last_bytes"], rel=0.002)
    assert series.bytes_per_hour == pytest.approx(expect["bytes_per_hour"], rel=0.05)


@pytest.mark.parametrize(
    "file",
    [
        *("two-writers-a.log", "two-shapes-a.log", "wrong-ms-a.csv", "new-year-a.log"),
        *("two-marks-a.csv", "share-a.csv", "ruled-time-a.log", "ragged-times-a.csv"),
    ],
)
def test_a_log_of_an_awkward_shape(file):
    check_case(file, run(USER_LOGS / file, CASES[file]["args"]))


@pytest.mark.parametrize("file", ["df-shm-a.log", "pair-cells-a.csv"])
def test_the_command_in_a_refusal_gives_the_right_values(file):
    with pytest.raises(UserError) as refusal:
        run(USER_LOGS / file)
    path, *flags = shlex.split(str(refusal.value).partition("triton-watchdog analyze ")[2])
    check_case(file, run(path, flags))


def test_the_smallest_of_many_processes_is_found_to_leak(tmp_path):
    others = "".join(f"{pid} 900000 big{pid}\n" for pid in range(10, 60))
    samples = (
        f"{1_780_000_000 + 120 * i}\nPID RSS COMMAND\n7 {9000 + 4000 * i} small\n{others}" for i in range(90)
    )
    (tmp_path / "ps.log").write_text("".join(samples))
    report = run(tmp_path / "ps.log")
    assert (len(report.series), [one.series for one in report.findings]) == (51, [("ps.log: small",)])


def test_metrics_pages_bring_their_request_counts():
    (series,) = run(USER_LOGS / "metrics-dumps-a.txt").series
    assert series.candidates == ("ocr",) and series.limit_bytes == 24146608128


@pytest.mark.parametrize("file", ["gc-teeth-a.csv", "levelled-a.csv"])
def test_level_teeth_and_a_fill_that_has_ended_are_no_leak(file):
    assert run(USER_LOGS / file).exit_code == 0


def test_a_slow_leak_under_dips_and_bumps():
    (series,) = run(USER_LOGS / "dips-leak-a.csv").series
    assert series.verdict == "leak"
    assert series.bytes_per_hour == pytest.approx(
        CASES["dips-leak-a.csv"]["expect"]["bytes_per_hour"], rel=0.15
    )


def test_without_request_counts_the_rate_is_that_of_a_whole_day():
    case = CASES["daily-kills-a.csv"]
    (series,) = run(USER_LOGS / case["file"], case["args"]).series
    assert series.bytes_per_hour == pytest.approx(case["expect"]["bytes_per_hour"], rel=0.05)


@pytest.mark.parametrize(
    ("file", "words"),
    [("one-jump-a.csv", "to 15.3 GiB at 2026-07-02 15:07"), ("hit-limit-a.log", "It then fell to 5.9 GiB")],
)
def test_a_jump_to_the_limit_is_a_finding_and_no_leak(file, words):
    (finding,) = run(USER_LOGS / file, CASES[file]["args"]).findings
    assert (finding.kind, finding.severity) == ("running_out", "warning") and words in finding.summary
