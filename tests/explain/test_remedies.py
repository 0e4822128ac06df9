"""One remedy, for a named model, that fits the server."""

import shlex

import pytest

from tests.explain.server import DECOUPLED, ONNX, PYTHON, Server, explain, growing, leak, series
from triton_watchdog.accounting.account import Costs
from triton_watchdog.config.daemon import Settings
from triton_watchdog.core.diagnosis import Diagnosis
from triton_watchdog.core.findings import CodeLine, Finding
from triton_watchdog.core.observation import IndexEntry
from triton_watchdog.core.report import Cost, SourceStatus
from triton_watchdog.core.units import GIB, KIB, MIB
from triton_watchdog.explain.memory import memory_findings

TAGGER = leak("host/model/a", suspect="a", bytes_per_request=128 * KIB)
RECYCLE = "`triton-watchdog recycle a`"


def remedy(report, **attributes):
    (finding,) = explain(report, **attributes)
    return finding.remedy


def test_a_leak_in_a_model_gives_the_command_with_this_servers_flags():
    assert remedy(TAGGER) == f"To free it now: {RECYCLE}."
    name, url = "it's mine; really", "http://localhost:9000"
    text = remedy(
        leak(f"host/model/{name}", suspect=name), configs={name: PYTHON}, settings=Settings(triton_url=url)
    )
    words = shlex.split(text.split("`")[1])
    assert words[:2] == ["triton-watchdog", "recycle"]
    assert {name, url} <= {word.removeprefix("--triton-url=") for word in words}


@pytest.mark.parametrize(
    ("flags", "is_automatic"),
    [
        ({"allow_model": ["a"]}, True),
        ({"allow_model": ["b"]}, False),
        ({"allow_model": ["a"], "dry_run": True}, False),
    ],
)
def test_it_promises_a_recycle_only_when_the_watchdog_will_do_one(flags, is_automatic):
    text = remedy(TAGGER, settings=Settings(recycle_on_leak=True, **flags))
    assert text.startswith("The watchdog will recycle `a`") == is_automatic
    assert "--recycle-on-leak" not in text


@pytest.mark.parametrize(
    "attributes",
    [
        {"control_mode": "none"},
        {"control_mode": "poll"},
        {"others": [Finding("x", "action_ineffective", "warning", "", "", models=("a",))]},
    ],
)
def test_where_a_recycle_cannot_work_the_remedy_is_a_restart(attributes):
    text = remedy(TAGGER, **attributes)
    assert text.startswith("Restart Triton before the limit.")
    assert "triton-watchdog recycle" not in text


def test_a_refused_recycle_is_not_offered_and_a_sequence_model_gets_its_flag():
    refusal = Finding("x", "action_refused", "warning", "", "Load `a` yourself.", models=("a",))
    assert remedy(TAGGER, others=[refusal]).endswith("Load `a` yourself.")
    assert "--allow-sequence-models" in remedy(TAGGER, configs={"a": PYTHON | {"sequence_batching": {}}})


def test_the_command_has_the_flags_without_which_it_would_be_refused_and_says_what_they_cost():
    large = Costs({"a": Cost(3 * GIB, None, None, "measured")})
    assert "--allow" not in remedy(TAGGER, costs=large)
    automatic = Settings(recycle_on_leak=True, allow_model=["a"])
    tight = remedy(TAGGER, costs=large, used=14, settings=automatic)
    assert tight.startswith(
        "To free it now: `triton-watchdog recycle a --allow-downtime`, which fails every request to `a` and can fail "
        "Triton's readiness check"
    )
    assert "--allow-unverified-files`, which deploys" in remedy(TAGGER, repositories=("s3://models",))


def test_an_outage_is_suggested_only_to_avoid_a_worse_one_and_names_all_that_goes_down():
    chain = {"platform": "ensemble", "ensemble_scheduling": {"step": [{"model_name": "a"}]}}
    tight = {"costs": Costs({"a": Cost(3 * GIB, None, None, "measured")}), "used": 14, "is_strict": False}
    assert "fails every request to `a` and `chain` until" in remedy(
        TAGGER, configs={"a": PYTHON, "chain": chain}, **tight
    )
    for harmless in (series("host/model/a", "retention", "a"), leak("host/model/a", 0.001, suspect="a")):
        for attributes in (tight, {"control_mode": "none"}):
            (finding,) = explain(harmless, **attributes)
            assert finding.severity == "info" and finding.remedy.startswith("Nothing, while there is room")
            assert "--allow-downtime" not in finding.remedy


def test_a_recycle_is_not_offered_once_reloads_have_left_more_than_it_would_free():
    def after_reloads(left):
        costs = Costs({"a": Cost(86 * MIB, None, 20 * MIB, "measured")}, left_by_reloads={"a": left})
        return remedy(series("host/tritonserver", "retention", "a"), configs={"a": ONNX}, costs=costs)

    assert RECYCLE in after_reloads(MIB)
    assert "triton-watchdog" not in after_reloads(75 * MIB) and "MALLOC_MMAP_THRESHOLD_" in after_reloads(
        75 * MIB
    )


def test_memory_in_the_server_is_freed_by_recycling_only_a_model_that_lives_there():
    in_server = leak("host/tritonserver", suspect="a")
    assert RECYCLE in remedy(in_server, configs={"a": ONNX})
    assert remedy(in_server, configs={"a": PYTHON}).startswith("Restart Triton")


def test_a_file_offers_a_recycle_only_where_requests_are_shown_to_drive_the_leak():
    driven, unclear = memory_findings(
        [leak("a.csv", suspect="a"), leak("b.csv", suspect=None, driver=None, candidates=("a",))]
    )
    assert RECYCLE in driven.remedy
    assert unclear.remedy.startswith("Restart the process")
    assert "loads of `a`" in unclear.remedy


def test_a_leak_under_pytriton_is_in_the_users_program():
    (finding,) = explain(
        leak("host/tritonserver", suspect="a"), launch="pytriton", version="2.36.0", configs={"a": DECOUPLED}
    )
    assert finding.summary.startswith("Leak in the PyTriton program")
    assert (
        finding.remedy == "Restart the program before the limit. "
        "Then look at what the inference function of `a` keeps between requests."
    )


def test_retention_names_its_model_or_lists_the_candidates_and_skips_a_setting_that_is_on():
    configs = {"a": ONNX, "b": ONNX, "other": PYTHON}
    (named,) = explain(
        series("host/tritonserver", "retention", "a", retained_bytes=227 * MIB), configs=configs
    )
    assert "`a` keeps 227 MiB" in named.summary
    assert RECYCLE in named.remedy
    assert 'enable_mem_arena of `a` to "0"' in named.remedy

    configs["a"] = ONNX | {"parameters": {"enable_mem_arena": {"string_value": "0"}}}
    (vague,) = explain(series("host/tritonserver", "retention"), configs=configs)
    assert (vague.models, vague.suspect) == (("a", "b"), None)
    assert "Recycle `a` and `b` one at a time" in vague.remedy
    assert "enable_mem_arena of `b` to" in vague.remedy


def test_a_gpu_total_is_a_reason_to_restart_only_if_it_follows_the_requests_of_a_server_that_uses_gpus():
    on_gpu = {"a": ONNX | {"instance_group": [{"kind": "KIND_GPU"}]}}
    total = {"ownership": "if_driven", "control_mode": "none", "configs": on_gpu}
    assert remedy(leak("gpu/GPU-0", suspect="a"), **total).startswith("Restart Triton")
    (undriven,) = explain(growing("gpu/GPU-0", 100), **total)
    assert (undriven.severity, "restart" in undriven.remedy.lower()) == ("critical", False)
    for attributes in ({}, {"control_mode": "none"}):
        assert (
            "restart"
            not in remedy(leak("gpu/GPU-0", suspect="a"), ownership="if_driven", **attributes).lower()
        )


def test_a_failed_load_mentions_readiness_only_where_it_is_strict():
    failed = [IndexEntry("new", "1", "UNAVAILABLE", "Internal: boom")]
    assert ["unready" in explain(index=failed, is_strict=strict)[0].summary for strict in (True, False)] == [
        True,
        False,
    ]


def test_a_host_with_no_gpu_gets_one_short_line():
    sources = [SourceStatus("nvml", "missing", "No library.", "Give it the driver.", duration_seconds=0)]
    (note,) = explain(sources=sources)
    assert (note.summary, note.remedy) == ("No GPU found, so only host memory is watched.", "")
    on_gpu = {"a": ONNX | {"instance_group": [{"kind": "KIND_GPU"}]}}
    assert explain(sources=sources, configs=on_gpu)[0].remedy == "Give it the driver."


def diagnosed(report, **fields):
    return Server(diagnoses={report.name: Diagnosis(**fields)}).explain(report)


def test_the_probe_names_the_holder_and_the_line():
    line = CodeLine("1/model.py", 41, "self.seen.append(features)")
    (finding,) = diagnosed(
        TAGGER, cause="holder", holder="self.seen", holder_type="list", line=line, items_per_request=1
    )
    assert finding.summary == (
        "Leak in model `a` (host memory): 128 KiB per request. `self.seen` (a list) grows by one item per request, "
        "at `1/model.py:41`: `self.seen.append(features)`. It reaches the 16 GiB container limit in about 10 h."
    )
    assert (
        finding.remedy
        == f"To free it now: {RECYCLE}. To fix it, stop adding to `self.seen` at `1/model.py:41`, or bound it."
    )
    assert (finding.holder, finding.line) == ("self.seen", line)


@pytest.mark.parametrize(
    ("cause", "words"),
    [("native", "native librar"), ("allocator", "MALLOC_"), ("unreached", "local variables")],
)
def test_memory_that_no_object_holds_has_its_own_remedy(cause, words):
    (finding,) = diagnosed(TAGGER, cause=cause)
    assert words in finding.remedy


def test_a_cache_pages_only_if_its_bound_does_not_fit():
    fast = leak("host/model/a", 20, "a", recent_bytes_per_hour=20 * GIB)
    cache = {"cause": "cache", "holder": "embed", "holder_type": "lru_cache", "items": 900, "bound": 4096}
    (fits,) = diagnosed(fast, bytes_to_fill=GIB, **cache)
    assert (fits.severity, fits.seconds_to_limit) == ("info", None)
    assert "at most 4,096 items" in fits.summary
    (too_large,) = diagnosed(fast, bytes_to_fill=20 * GIB, **cache)
    assert too_large.severity == "critical"
    assert "lower the bound of `embed`" in too_large.remedy
