"""Which of several candidates a native stack leaves."""

import pytest

from triton_watchdog.accounting.suspects import narrowed_by_stack
from triton_watchdog.core.findings import Frame
from triton_watchdog.core.verdicts import SeriesReport
from triton_watchdog.heap.growth import MOST_FRAMES, holding
from triton_watchdog.heap.table import PERIOD, Block

CONFIGS = {
    "onnx": {"platform": "onnxruntime_onnx"},
    "torch": {"backend": "pytorch", "runtime": "libtriton_pytorch.so"},
    "torch-too": {"backend": "pytorch"},
    "script": {"backend": "pytorch", "runtime": "model.py"},
    "chain": {"platform": "ensemble", "ensemble_scheduling": {}},
}
EVERY = tuple(CONFIGS)


def under(backend, count):
    """The backend's frame lies further out than those that a finding shows."""
    runtime = [Frame("libruntime.so", f"Step{depth}") for depth in range(MOST_FRAMES + 1)]
    return [Block(PERIOD, 0, False, (*runtime, Frame(f"libtriton_{backend}.so", "Execute")))] * count


def narrowed(blocks, candidates):
    leak = SeriesReport("host/tritonserver", verdict="leak", candidates=candidates)
    series = narrowed_by_stack(leak, holding(blocks), lambda model: CONFIGS.get(model, {}))
    return series.suspect, series.candidates


@pytest.mark.parametrize(
    ("blocks", "suspect", "candidates"),
    [
        (under("onnxruntime", 9) + under("pytorch", 1), "onnx", ("onnx",)),
        (under("python", 9), "script", ("script",)),
        (under("pytorch", 9), None, ("torch", "torch-too")),
        (under("onnxruntime", 5) + under("pytorch", 4), None, EVERY),
        (under("another", 9), None, EVERY),
    ],
)
def test_the_candidates_are_those_of_the_backend_behind_most_of_it(blocks, suspect, candidates):
    assert narrowed(blocks, EVERY) == (suspect, candidates)


def test_a_model_whose_backend_is_not_known_is_not_ruled_out():
    assert narrowed(under("onnxruntime", 9), ("onnx", "unloaded")) == (None, ("onnx", "unloaded"))
