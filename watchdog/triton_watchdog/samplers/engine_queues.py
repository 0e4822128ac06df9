"""The queues of LLM engines, which Triton's own queue metric leaves out."""

from dataclasses import replace

from triton_watchdog.core.observation import Engine, Gap, MetricsSample, TritonSample
from triton_watchdog.core.words import listed
from triton_watchdog.triton.model_config import hands_requests_over, llm_engine

LEAST_UNANSWERED = 5  # fewer may be invalid requests, which the engine refuses without doing any work


class EngineQueues:
    def __init__(self) -> None:
        self._marks: dict[str, tuple[float, int]] = {}  # progress, and the requests when it last changed

    def add(self, triton: TritonSample, metrics: MetricsSample) -> tuple[TritonSample, MetricsSample]:
        """Adds each engine's queue to its model's, and a gap for engines that show no progress."""
        engines, pending, marks, hidden = {}, dict(metrics.pending or {}), {}, []
        for model, stats in (triton.stats or {}).items():
            engine = metrics.engines.get(model)
            if engine is None and hands_requests_over(triton.configs.get(model, {})):
                engine = Engine(0, counts_on_arrival=True)
            if engine is None:
                continue
            progress = engine.progress + stats.responses + (0 if engine.counts_on_arrival else stats.requests)
            unanswered = 0
            if engine.counts_on_arrival and not progress:
                if model not in metrics.engines or stats.requests >= LEAST_UNANSWERED:
                    hidden.append(model)
                continue
            if engine.counts_on_arrival:
                mark = self._marks.get(model)
                marks[model] = mark if mark and mark[0] == progress else (progress, stats.requests)
                unanswered = stats.requests - marks[model][1]
            engines[model] = replace(engine, progress=progress)
            queued = engine.waiting + (unanswered if unanswered >= LEAST_UNANSWERED else 0)
            pending[model] = pending.get(model, 0) + queued
        self._marks = marks
        if hidden:
            triton = replace(triton, gaps=(*triton.gaps, _no_progress(hidden, triton)))
        return triton, replace(
            metrics, pending=pending or metrics.pending, engines=engines, silent_engines=frozenset(hidden)
        )


def _no_progress(models: list[str], triton: TritonSample) -> Gap:
    vllm = sorted(model for model in models if llm_engine(triton.configs.get(model, {})) != "llmapi")
    fix = (
        'Add parameters { key: "REPORT_CUSTOM_METRICS" value { string_value: "true" } } to the config.pbtxt of '
        f"{listed(vllm)}, and leave disable_log_stats off in model.json."
    )
    return Gap(
        "vllm_metrics",
        f"The engine of {listed(sorted(models))} reports no tokens, so its hang cannot be told from a leak.",
        fix if vllm else "TensorRT-LLM's LLM API has no metrics. Check from outside that it answers.",
    )
