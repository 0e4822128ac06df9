"""The gate's outcome, on made-up runs of a server with one Python model."""

import json
from dataclasses import replace

import numpy as np
import pytest
from markdown_it import MarkdownIt

from triton_watchdog.commands.soak.baseline import MAX_BYTES, read_baseline
from triton_watchdog.commands.soak.gate import evaluate
from triton_watchdog.commands.soak.markdown import summary
from triton_watchdog.commands.soak.recording import MAX_OBSERVATIONS, Recording
from triton_watchdog.config.soak import SoakSettings
from triton_watchdog.core.diagnosis import Diagnosis
from triton_watchdog.core.errors import UserError
from triton_watchdog.core.findings import CodeLine
from triton_watchdog.core.observation import (
    HostSample,
    ModelStats,
    Observation,
    Process,
    ServerProcess,
    TritonSample,
)
from triton_watchdog.core.units import GIB, HOUR, KIB, MIB

START, RATE = 1_780_000_000, 20
SERVER = ServerProcess(100, START, ("tritonserver",), (), "none", True, start_ticks=1)


def recorded(
    growth=lambda requests: 0, seconds=90, noise=20 * KIB, step=1, dies_at=None, failing=0.0, size=200 * MIB
):
    """`growth` gives the stub's extra bytes after so many requests."""
    recording, random = Recording(load_seconds=seconds, idle_seconds=seconds / 6), np.random.default_rng(1)
    for second in range(0, seconds * 7 // 6, step):
        if dies_at and second >= dies_at:
            recording.add(Observation(START + second, HostSample(None)))
            continue
        requests = RATE * min(second, seconds)
        stub_bytes = int(size + growth(requests) + noise * random.random())
        processes = (
            Process(100, START, "tritonserver", 50 * MIB, start_ticks=1),
            Process(101, START, "model/m", stub_bytes, "m", is_stub=True, start_ticks=2),
        )
        failed = int(failing * requests)
        triton = TritonSample(
            "2.51.0", {"m": ModelStats(500 + requests - failed, 70 + failed, requests / 1000)}
        )
        host = HostSample(SERVER, processes, 16 * GIB)
        recording.add(Observation(START + second, host, triton=triton, triton_answers=True))
    return recording


def result(recording, **settings):
    return evaluate(recording, SoakSettings(**settings))[0]


@pytest.mark.parametrize(
    ("errors", "outputs", "allowed", "outcome"),
    [
        (90, 0, 100, "inconclusive"),
        (1, 0, 20, "inconclusive"),
        (60, 30, 20, "inconclusive"),
        (60, 30, 80, "pass"),
        (20, 70, 20, "pass"),
        (2, 1, 20, "pass"),
    ],
)
def test_errors_that_triton_counts_as_successes(errors, outputs, allowed, outcome):
    recording = recorded()
    recording.replies.errors["m"], recording.replies.outputs["m"] = errors, outputs
    assert result(recording, max_failed_percent=allowed).outcome == outcome


def test_only_the_requests_of_the_run_are_counted():
    assert result(recorded()).requests == {"m": 90 * RATE}


@pytest.mark.parametrize("noise", [20 * KIB, 8 * MIB])
def test_the_smallest_leak_that_a_pass_states_is_the_real_threshold(noise):
    passed = result(recorded(noise=noise))
    assert passed.outcome == "pass"
    (smallest,) = passed.smallest_leaks

    def outcome(share):
        return result(
            recorded(lambda requests: share * smallest.bytes_per_request * requests, noise=noise)
        ).outcome

    assert outcome(1.05) == "fail"
    assert outcome(0.5) != "fail"


def test_a_longer_run_sees_a_smaller_leak():
    short, long = (result(recorded(seconds=seconds)).smallest_leaks[0] for seconds in (90, 600))
    assert long.bytes_per_request < short.bytes_per_request / 3


def test_a_cache_that_fills_early_passes_even_with_a_budget():
    recording = recorded(lambda requests: min(requests, 300) * 128 * KIB)
    assert result(recording, max_bytes_per_request="1KiB").outcome == "pass"


def test_growth_too_small_to_be_a_leak_can_break_the_budget():
    recording = recorded(lambda requests: 300 * requests)
    assert result(recording, max_bytes_per_request=400).outcome == "pass"
    over = result(recording, max_bytes_per_request=200)
    assert over.outcome == "fail"
    assert "`host/model/m` grew by 30" in over.reason or "`host/model/m` grew by 29" in over.reason


def test_growth_that_began_too_late_to_confirm_is_no_pass():
    late = result(recorded(lambda requests: max(requests - 75 * RATE, 0) * 256 * KIB))
    assert late.outcome != "pass"


def test_a_short_run_cannot_tell():
    short = result(recorded(seconds=12))
    assert (short.outcome, short.smallest_leaks) == ("inconclusive", ())
    assert "too short to tell" in short.reason


def test_a_server_that_died_fails():
    died = result(recorded(dies_at=70))
    assert (died.outcome, died.reason) == ("fail", "Triton is down.")


def test_a_failed_command_is_no_verdict_but_the_leak_is_still_shown():
    recording = recorded(lambda requests: 64 * KIB * requests)
    recording.exit_code = -9
    outcome, report, _ = evaluate(recording, SoakSettings())
    assert outcome.outcome == "inconclusive" and "signal 9" in outcome.reason
    assert "leak" in [finding.kind for finding in report.findings]


def test_a_run_of_hours_is_thinned_and_still_evaluated():
    recording = recorded(lambda requests: KIB * requests, seconds=6 * HOUR, step=20)
    assert MAX_OBSERVATIONS / 2 < len(recording.observations) <= MAX_OBSERVATIONS
    assert recording.observations[0].time == START
    long = result(recording)
    assert (long.outcome, long.confirm_after) == ("fail", 1800)


@pytest.mark.parametrize(
    ("failing", "outcome", "words"),
    [
        (1, "inconclusive", "All 1,800 requests to `m` failed"),
        (0.5, "inconclusive", "900 of 1,800 requests to `m` failed"),
        (0.05, "pass", "No leak"),
    ],
)
def test_failed_requests_test_nothing(failing, outcome, words):
    ended, report, _ = evaluate(recorded(failing=failing), SoakSettings())
    assert ended.outcome == outcome and words in ended.reason
    assert ended.failed_requests == {"m": 1800 * failing}
    assert f"({1800 * failing:,.0f} failed)" in " ".join(report.notes)


def test_no_allowance_lets_a_run_pass_whose_requests_all_failed():
    assert result(recorded(failing=0.5), max_failed_percent=100).outcome == "pass"
    assert result(recorded(failing=1), max_failed_percent=100).outcome == "inconclusive"


def test_a_leak_in_requests_that_fail_is_still_a_leak():
    assert result(recorded(lambda requests: 64 * KIB * requests, failing=1)).outcome == "fail"


def test_failures_are_counted_across_a_reload():
    counts = [ModelStats(5, 2, 1), ModelStats(9, 6, 2), ModelStats(0, 1, 0), ModelStats(1, 3, 1)]
    recording = Recording(
        [Observation(time, triton=TritonSample(None, {"m": one})) for time, one in enumerate(counts)]
    )
    assert result(recording).failed_requests == {"m": 4 + 1 + 2}


@pytest.mark.parametrize(("bytes_to_fill", "outcome"), [(100 * MIB, "pass"), (100 * GIB, "fail")])
def test_a_cache_passes_only_if_its_bound_fits(bytes_to_fill, outcome):
    recording, line = recorded(lambda requests: 64 * KIB * requests), CodeLine("1/model.py", 7, "embed(key)")
    cache = Diagnosis("cache", holder="embed", line=line, items=1800, bound=5000, bytes_to_fill=bytes_to_fill)
    recording.diagnoses = {"host/model/m": cache}
    ended, report, _ = evaluate(recording, SoakSettings())
    assert ended.outcome == outcome
    assert [(one.holder, one.line) for one in report.findings if one.kind == "leak"] == [("embed", line)]


@pytest.fixture(scope="module")
def earlier_json():
    return json.dumps(evaluate(recorded(size=94 * MIB), SoakSettings())[1].to_json())


def against(text, tmp_path, size, encoding="utf-8", **settings):
    (tmp_path / "earlier.json").write_text(text, encoding)
    return evaluate(recorded(size=size), SoakSettings(**settings), read_baseline(tmp_path / "earlier.json"))[
        :2
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_model_that_became_larger_than_its_baseline_fails(earlier_json, tmp_path, encoding):
    ended, report = against(earlier_json, tmp_path, 483 * MIB, encoding)
    assert ended.outcome == "fail"
    assert "`host/model/m` ends at 483 MiB, against 94 MiB in the baseline" in ended.reason
    assert "| `host/model/m` | 94 MiB | 483 MiB | **+389 MiB** |" in summary(ended, report)


@pytest.mark.parametrize(
    ("size", "percent", "note"),
    [(104, 0, "within 16 MiB of the baseline"), (40, 20, "ends at 40 MiB"), (150, 80, "ends at 150 MiB")],
)
def test_a_smaller_or_allowed_change_passes_and_is_stated(earlier_json, tmp_path, size, percent, note):
    ended, report = against(earlier_json, tmp_path, size * MIB, max_increase_percent=percent)
    assert ended.outcome == "pass"
    assert note in " ".join(report.notes)


def test_a_baseline_of_something_else_is_no_pass(earlier_json, tmp_path):
    ended, _ = against(earlier_json.replace("host/", "host/process/"), tmp_path, 483 * MIB)
    assert ended.outcome == "inconclusive" and "nothing was compared" in ended.reason


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "cannot read"),
        ("", "is empty"),
        ("PASS: No leak.", "is not the standard output"),
        ('{"version": 1, "series": [], "findings": []}', "is not the standard output"),
        (MAX_BYTES + 1, "too large"),
    ],
)
def test_a_bad_baseline_is_refused(tmp_path, content, words):
    path = tmp_path / "earlier.json"
    if content is not None:
        path.write_text(" " * content if isinstance(content, int) else content)
    with pytest.raises(UserError, match=words):
        read_baseline(path)


@pytest.mark.parametrize("name", ["a|b", "`<img src=x>`", "x` [a](b) @team `y", "a\n# b", "``*a*`", "a\\|b"])
def test_names_stay_text_in_the_summary(name):
    ended, report, _ = evaluate(recorded(seconds=12), SoakSettings())
    series = tuple(replace(one, name=f"host/model/{name}") for one in report.series[:1])
    text = summary(replace(ended, reason=f"Leak in `{name}`."), replace(report, series=series))
    blocks = MarkdownIt().enable("table").parse(text)
    inline = [token for block in blocks for token in block.children or ()]
    assert {token.type for token in inline} == {"text", "code_inline"}
    assert not any("@team" in token.content for token in inline if token.type == "text")
    assert [block.type for block in blocks].count("heading_open") == 1
    cells = [block.content for block in blocks if block.type == "inline"][-5:-1]
    assert cells[0].startswith("`host/model/") and cells[1] == series[0].verdict
