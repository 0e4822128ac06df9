"""Which models a rolling reload must leave alone, because it would free a metric that is in use."""

import pytest

from tests.support.models import Model, plain
from tests.support.sleep import QUICK_LOADS, load_with, metrics_page, put_to_sleep, served_config
from tests.support.triton import CURRENT_TRITON, LEAKY_TRITON, Triton
from tests.support.waiting import wait_for
from triton_watchdog.triton.custom_metrics import on_page, reload_problem

CONFIGS = {"a": {"backend": "python"}, "b": {"backend": "python"}, "onnx": {"backend": "onnxruntime"}}
USES = {"COUNTER": "increment", "GAUGE": "set", "HISTOGRAM": "observe"}


def measuring(name, kind, setup="", **options):
    """Frees its metric when it ends."""
    buckets = ", buckets=[1.0, 2.0]" * (kind == "HISTOGRAM")
    own_setup = (
        f"self.family = pb_utils.MetricFamily('{name}_work', 'Work', pb_utils.MetricFamily.{kind})\n"
        f"self.metric = self.family.Metric(labels={{'model': '{name}'}}{buckets})\n"
        "self.finalize = lambda: (delattr(self, 'metric'), delattr(self, 'family'))\n"
    )
    return Model(name, setup=own_setup + setup, on_request=f"self.metric.{USES[kind]}(1)", **options)


def refused(page, folders=None):
    metrics = None if page is None else on_page(page)
    return [model for model in CONFIGS if reload_problem(model, CONFIGS, metrics, folders or {})]


@pytest.mark.parametrize(
    ("page", "models"),
    [
        (b'# TYPE nv_inference_count counter\nnv_inference_count{model="a"} 1\nnv_cpu_utilization 0\n', []),
        (b'triton_watchdog_stand_in_wake_seconds{model="a"} 1\n', []),
        (b'vllm:time_to_first_token_seconds_bucket{model="a",le="1"} 1\n', ["a"]),
        (b'nv_trt_llm_request_metrics{model="onnx"} 1\n', ["onnx"]),
        (b'hits{owner="b"} 1\n', ["b"]),
        (b"hits 1\n", ["a", "b"]),
        (None, []),
    ],
)
def test_the_page_says_whose_a_metric_is(page, models):
    assert refused(page) == models


def test_where_the_page_does_not_say_the_code_does(tmp_path):
    for model in (measuring("a", "GAUGE"), plain("b")):
        model.write(tmp_path)
    folders = {name: tmp_path / name for name in "ab"}
    assert refused(b"a_work 1\n", folders) == refused(None, folders) == ["a"]
    assert refused(b"from_a_library 1\n", folders) == ["a", "b"]
    assert refused(b"nv_cpu_utilization 0\n", folders) == []


@pytest.mark.e2e
@pytest.mark.parametrize(("version", "kind"), [(CURRENT_TRITON, "HISTOGRAM"), (LEAKY_TRITON, "COUNTER")])
def test_a_reload_frees_a_metric_in_use_and_the_remedy_does_not(tmp_path, version, kind):
    with Triton(tmp_path, [measuring("a", kind), plain("b")], version, QUICK_LOADS) as triton:

        def metrics():
            return on_page(metrics_page(triton).encode())

        if version == CURRENT_TRITON:
            put_to_sleep(triton, "b")
            triton.infer("b")
            wait_for(lambda: "stand_in_wake_seconds" in metrics_page(triton), what="the stand-in's metric")
        assert refused(metrics_page(triton).encode()) == ["a"]

        triton.unload("a")
        wait_for(lambda: triton.index()["a"] == "UNAVAILABLE", what="the unload to end")
        triton.load("a")
        triton.infer("a")
        assert list(metrics()) == ["a_work"]

        # No request may follow this reload: it would write to the freed metric.
        load_with(triton, "a", served_config(triton, "a") | {"parameters": {"x": {"string_value": "1"}}})
        wait_for(lambda: not metrics(), what="the old copy to free the new copy's metric")
