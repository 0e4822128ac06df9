"""Failures while serving, in the words of the programs that report them."""

import pytest

from tests.support.logs import USER_LOGS
from triton_watchdog.explain.knowledge import ServerFacts
from triton_watchdog.explain.server_log import log_findings

START = "I0317 09:00:00.1 1 pinned_memory_manager.cc:277] Pinned memory pool is created at '0x7f' with size 268435456"
STARTED = "I0317 09:00:04.3 1 http_server.cc:4636] Started HTTPService at 0.0.0.0:8000"
TORCH = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 MiB"
FAILED = f"E0317 09:00:02.0 1 model_lifecycle.cc:641] failed to load 'a' version 1: Internal: {TORCH}"


def ids(*lines):
    return [finding.id for finding in log_findings(lines, ServerFacts())]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (TORCH, "gpu_memory"),
        (
            "E0317 logging.cc:40] 1: [defaultAllocator.cpp::allocate::20] Error Code 1: Cuda Runtime (out of memory)",
            "gpu_memory",
        ),
        ("[TensorRT-LLM][ERROR] CUDA runtime error in cudaMallocAsync(ptr, n): out of memory", "gpu_memory"),
        ("bfc_arena.cc:376 Failed to allocate memory for requested buffer of size 1073741824", "arena"),
        ("Failed to increase the shared memory pool size for key 'x' to 134217728 bytes", "shared_memory"),
        ("E0317 python_be.cc:1831] Stub process is unhealthy and it will be restarted.", "stub"),
        ("OSError: [Errno 24] Too many open files: '/tmp/x'", "open_files"),
        ("terminate called after throwing an instance of 'std::bad_alloc'", "host_memory"),
    ],
)
def test_each_cause_also_in_an_excerpt(line, cause):
    assert ids(START, STARTED, line, line) == ids(line) == [f"serving_failure:{cause}"]


def test_the_model_and_the_count_are_given():
    line = "E0317 python_be.cc:2] Stub process 'text_rank_0_1' is not healthy."
    (finding,) = log_findings([STARTED, line, line], ServerFacts())
    assert finding.models == ("text_rank",) and finding.evidence[0].startswith("2 lines")


def test_what_triton_recovers_from_is_no_failure():
    assert ids(START, "[W] CUDA out of memory in a tactic", STARTED, "[W] Skipping tactic: OutOfMemory") == []


def saved(file):
    return log_findings((USER_LOGS / file).read_text().splitlines(), ServerFacts())


def test_a_pool_that_is_too_small_is_a_warning_with_its_flag():
    (finding,) = saved("pool-fallback-a.log")
    assert finding.severity == "warning" and "--cuda-memory-pool-byte-size" in finding.remedy


def test_the_kernels_own_lines_tell_of_a_kill():
    (finding,) = saved("foreign-death-a.log")
    assert finding.summary == "The kernel killed Triton: it was out of memory at its 8 GiB limit."
    assert finding.severity == "critical"
    assert ids(STARTED, "Out of memory: Killed process 7 (chrome) total-vm:9kB") == []
    assert ids("Out of memory: Killed process 7 (triton_python_b) total-vm:9kB") == ["serving_failure:stub"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("triton-1 exited with code 137", "killed from outside"),
        ("triton.service: Main process exited, code=killed, status=9/KILL", "killed from outside"),
        ("Segmentation fault (core dumped)", "crashed"),
    ],
)
def test_a_death_that_a_supervisor_tells_of(line, words):
    (finding,) = log_findings([line], ServerFacts())
    assert finding.kind == "server_died" and words in finding.remedy


def test_a_failed_start_is_reported_once_and_hides_no_earlier_failure():
    assert ids(START, TORCH, FAILED) == ids(TORCH, FAILED, TORCH) == ["load_failed:a"]
    assert ids(STARTED, TORCH, START, FAILED) == ["load_failed:a", "serving_failure:gpu_memory"]


def test_a_crash_comes_before_its_cause():
    assert ids(STARTED, TORCH, "Signal (6) received.") == ["server_died", "serving_failure:gpu_memory"]
