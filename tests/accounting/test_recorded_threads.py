"""A real Triton 2.51.0 on a crowded machine, with three copies of MiniLM on ONNX Runtime's own thread pools.

Two had steady small requests. Each in turn got large ones that ran for some 20 samples.
"""

import json

import pytest

from tests.support.needs import ROOT
from triton_watchdog.accounting.account import Account
from triton_watchdog.accounting.costs import CostState, CostTracker
from triton_watchdog.core import observation as seen
from triton_watchdog.core.units import MIB

CONFIGS = {
    name: {"backend": "onnxruntime", "instance_group": [{"kind": "KIND_CPU", "count": count}]}
    for name, count in {"two_instances": 2, "float": 1, "quantized": 1}.items()
}
FILE_BYTES = {"two_instances": 90_387_606, "float": 90_387_606, "quantized": 22_972_370}


def observations():
    server = seen.ServerProcess(1, 0, (), (), "explicit", True, 1)
    for row in map(json.loads, (ROOT / "tests/fixtures/minilm-threads.jsonl").read_text().splitlines()):
        stats = {name: seen.ModelStats(count, 0, 0, *work) for name, (count, *work) in row["models"].items()}
        yield seen.Observation(
            row["time"],
            seen.HostSample(server, (seen.Process(1, 0, "tritonserver", row["bytes"]),)),
            triton=seen.TritonSample("2.51.0", stats, (), CONFIGS),
            threads={number: seen.ServerThread(*thread) for number, thread in enumerate(row["threads"])},
            model_file_bytes=FILE_BYTES,
        )


def test_each_model_is_charged_what_its_large_requests_kept():
    tracker, account = CostTracker(CostState()), Account(seen.Observation(0))
    for observation in observations():
        account = account.after(observation)
        tracker.costs(account)
    costs = tracker.state.host
    retained = {name: cost.retained_bytes / MIB for name, cost in costs.items()}
    assert retained == pytest.approx({"two_instances": 343, "float": 171, "quantized": 233}, rel=0.05)
    # Loading each alone added this much, in another run.
    assert costs["two_instances"].after_load_bytes / MIB == pytest.approx(302, rel=0.1)
    assert costs["float"].after_load_bytes / MIB == pytest.approx(151, rel=0.1)
