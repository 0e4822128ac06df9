"""Reads Triton's metrics page."""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Callable
from typing import TypeVar

from prometheus_client.parser import text_string_to_metric_families

from triton_watchdog.config.server import ServerSettings
from triton_watchdog.core.errors import SourceError
from triton_watchdog.core.http import HttpError
from triton_watchdog.core.observation import Engine, MetricsSample, ModelStats, Usage
from triton_watchdog.core.text import decode
from triton_watchdog.triton import custom_metrics
from triton_watchdog.triton.client import http_client, unreachable

T = TypeVar("T")

MAX_LINES = 30_000

PENDING = "nv_inference_pending_request_count"
GPU_USED, GPU_TOTAL = "nv_gpu_memory_used_bytes", "nv_gpu_memory_total_bytes"
WAKE_SECONDS, LOAD_SECONDS = "triton_watchdog_stand_in_wake_seconds", "nv_model_load_duration_secs"
VLLM_TOKENS = ("vllm:prompt_tokens_total", "vllm:generation_tokens_total")
TRT_REQUESTS, TRT_GENERAL = "nv_trt_llm_request_metrics", "nv_trt_llm_general_metrics"
_ENGINE_METRICS = (*VLLM_TOKENS, TRT_REQUESTS, TRT_GENERAL)
SUCCESSES, FAILURES = "nv_inference_request_success", "nv_inference_request_failure"
DURATION, EXECUTIONS = "nv_inference_request_duration_us", "nv_inference_exec_count"
COMPUTE = "nv_inference_compute_infer_duration_us"

_URL_FIX = "Leave Triton's --allow-metrics on, and set --triton-metrics-url if it is not on port 8002."


def _lines_of(*names: str) -> re.Pattern[bytes]:
    """The page has a dozen lines for each model; parsing only some is several times cheaper."""
    return re.compile(rf"\n((?:{'|'.join(names)})\{{[^\n]{{0,4096}}\}}) (\S+)".encode())


_GAUGES = _lines_of(PENDING, GPU_USED, GPU_TOTAL, WAKE_SECONDS, LOAD_SECONDS, *_ENGINE_METRICS)
_COUNTERS = _lines_of(SUCCESSES, FAILURES, DURATION, EXECUTIONS, COMPUTE)


class MetricsPage:
    """Each call fetches the page, and raises SourceError."""

    def __init__(self, settings: ServerSettings) -> None:
        self._url = settings.metrics_url
        self._http = http_client(settings, self._url)

    def gauges(self) -> MetricsSample:
        return self._parsed(parse_metrics, None)

    def statistics(self, timeout: float | None) -> dict[str, ModelStats]:
        return self._parsed(parse_statistics, timeout)

    def close(self) -> None:
        self._http.close()

    def _parsed(self, parse: Callable[[bytes], T], timeout: float | None) -> T:
        try:
            reply = self._http.request("GET", timeout=timeout)
            if reply.status != 200:
                fix = "Pass the key with --triton-header." if reply.status in (401, 403) else _URL_FIX
                raise SourceError(f"{self._url} answered {reply.status}.", fix)
            return parse(reply.body)
        except HttpError as error:
            raise unreachable(self._url, error, _URL_FIX) from None
        except ValueError:
            raise SourceError(f"The reply from {self._url} is not Triton's metrics.", _URL_FIX) from None


def parse_metrics(page: bytes) -> MetricsSample:
    values = _sums(page, _GAUGES)
    totals = values[GPU_TOTAL]
    # DCGM reports zeros for a GPU that it cannot read.
    gpus = {
        uuid: Usage(int(used), int(totals[uuid]))
        for uuid, used in values[GPU_USED].items()
        if totals.get(uuid)
    }
    engines = {
        model: Engine(values[TRT_GENERAL][model], waiting) for model, waiting in values[TRT_REQUESTS].items()
    }
    for model in values[VLLM_TOKENS[0]].keys() | values[VLLM_TOKENS[1]].keys():
        tokens = sum(values[name][model] for name in VLLM_TOKENS)
        engines[model] = Engine(tokens, counts_on_arrival=True)
    pending, wakes, loads = (dict(values[name]) for name in (PENDING, WAKE_SECONDS, LOAD_SECONDS))
    return MetricsSample(pending or None, gpus, engines, wakes, loads, custom_metrics.on_page(page))


def parse_statistics(page: bytes) -> dict[str, ModelStats]:
    values = _sums(page, _COUNTERS)
    return {
        model: ModelStats(
            int(successes),
            int(values[FAILURES][model]),
            values[DURATION][model] / 1e6,
            values[COMPUTE][model] / 1e6,
            int(values[EXECUTIONS][model]),
        )
        for model, successes in values[SUCCESSES].items()
    }


def _sums(page: bytes, wanted: re.Pattern[bytes]) -> dict[str, dict[str, float]]:
    """For each metric, its sum for each model or GPU: over versions, namespaces and reasons."""
    if page.strip() and b"nv_" not in page:
        raise ValueError("not Triton's metrics")
    lines = wanted.findall(b"\n" + page)
    if len(lines) > MAX_LINES:
        raise SourceError(f"The metrics have more than {MAX_LINES:,} lines on models and GPUs.", _URL_FIX)
    values: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for series, written in lines:
        (name, key), value = _identify(series), float(written)
        if key and 0 <= value < math.inf:
            before = values[name][key]
            values[name][key] = max(before, value) if name == LOAD_SECONDS else before + value
    return values


@functools.lru_cache(maxsize=4096)
def _identify(series: bytes) -> tuple[str, str | None]:
    """The metric of `name{labels}`, and its model or GPU."""
    sample = next(iter(text_string_to_metric_families(decode(series) + " 0"))).samples[0]
    label = sample.labels.get
    kind = label("request_type") or label("general_type")  # TensorRT-LLM puts several figures in one metric
    key = label("gpu_uuid" if sample.name in (GPU_USED, GPU_TOTAL) else "model")
    return sample.name, key if kind in (None, "waiting", "iteration_counter") else None
