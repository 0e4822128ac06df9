"""On a real Triton, with no watchdog: what clients get from a sleeping model."""

import json
import os
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
import urllib3
from tritonclient import grpc

from tests.support.models import ensemble, plain
from tests.support.onnx import with_weights
from tests.support.sleep import (
    QUICK_LOADS,
    is_asleep,
    load_with,
    metrics_page,
    obstacle,
    put_to_sleep,
    served_config,
    wake_seconds,
)
from tests.support.triton import Triton
from tests.support.waiting import wait_for
from triton_watchdog.actions.sleep import stand_in
from triton_watchdog.core.units import MIB

pytestmark = pytest.mark.e2e

ECHO_CONFIG = """
backend: "python"
max_batch_size: 4
version_policy { all {} }
dynamic_batching {}
instance_group [{ kind: KIND_CPU }]
input [
  { name: "IN" data_type: TYPE_FP32 dims: [4] reshape { shape: [2, 2] } },
  { name: "TEXT" data_type: TYPE_STRING dims: [-1] optional: true },
  { name: "HALF" data_type: TYPE_FP16 dims: [-1] optional: true },
  { name: "FLAG" data_type: TYPE_BOOL dims: [-1] optional: true }
]
output [
  { name: "OUT" data_type: TYPE_FP32 dims: [4] reshape { shape: [2, 2] } label_filename: "labels.txt" },
  { name: "SEEN" data_type: TYPE_STRING dims: [1] },
  { name: "TEXT_OUT" data_type: TYPE_STRING dims: [-1] },
  { name: "HALF_OUT" data_type: TYPE_FP16 dims: [-1] },
  { name: "FLAG_OUT" data_type: TYPE_BOOL dims: [-1] }
]
"""
ROWS = np.arange(12, dtype=np.float32).reshape(3, 4)
DATATYPES = {"IN": "FP32", "TEXT": "BYTES", "HALF": "FP16", "FLAG": "BOOL"}


def over_http(triton, model, path="", **request):
    tensor = {"name": "IN", "shape": [1, 4], "datatype": "FP32", "data": [1, 4, 3, 2]}
    url = f"{triton.url}/v2/models/{model}{path}/infer"
    with urllib3.PoolManager() as pool:
        reply = pool.request("POST", url, json={"inputs": [tensor], **request}, timeout=120, retries=False)
    return reply.status, reply.json()


def over_grpc(triton, model, tensors, **options):
    inputs = [
        grpc.InferInput(name, array.shape, DATATYPES[name]).set_data_from_numpy(array)
        for name, array in tensors.items()
    ]
    with grpc.InferenceServerClient(triton.grpc_address) as client:
        try:
            return "OK", client.infer(model, inputs, client_timeout=120, **options).get_response(as_json=True)
        except grpc.InferenceServerException as error:
            return error.status(), error.message()


def at_once(calls):
    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(lambda call: call(), calls))


def counted(triton, model, *metrics):
    """Unlike the statistics, the metrics go on over a reload, so they count the stand-in and the model."""
    lines = metrics_page(triton).splitlines()
    return sum(
        float(line.split()[-1]) for line in lines if line.startswith(metrics) and f'model="{model}"' in line
    )


@pytest.fixture(scope="module")
def echo(tmp_path_factory):
    root = tmp_path_factory.mktemp("echo")
    for version in "12":
        (root / "models/echo" / version).mkdir(parents=True)
        shutil.copy(Path(__file__).with_name("echo_model.py"), root / "models/echo" / version / "model.py")
    (root / "models/echo/config.pbtxt").write_text(ECHO_CONFIG)
    (root / "models/echo/labels.txt").write_text("ant\nbee\ncat\ndog\n")
    pipeline = ensemble("pipeline", "echo", max_batch_size=4)
    with Triton(root, [pipeline], args=QUICK_LOADS) as triton:
        yield triton


def varied_requests(triton):
    http, rpc = partial(over_http, triton, "echo"), partial(over_grpc, triton, "echo")
    parameters = {"word": "naïve", "count": 2**40, "flag": False, "temperature": 0.7, "whole": 1.0}
    text = np.array([[b"", b"\xff\x00", "żółw".encode()]], object)
    classes = [{"name": "OUT", "parameters": {"classification": 2}}]
    return [
        http,
        partial(http, "/versions/1", id="first", parameters=parameters),
        partial(http, outputs=[{"name": "SEEN"}], parameters={"sequence_id": 7, "sequence_end": True}),
        partial(http, outputs=classes),
        partial(over_http, triton, "pipeline", outputs=classes),
        partial(rpc, {"IN": ROWS}, model_version="1", request_id="batch", parameters=parameters),
        partial(
            rpc, {"IN": ROWS[:1], "TEXT": text, "HALF": ROWS[:1].astype(np.float16), "FLAG": ROWS[:1] > 1}
        ),
        partial(rpc, {"IN": ROWS[:1], "TEXT": text[:, :0], "FLAG": ROWS[:1, :0] > 1}),
        partial(over_grpc, triton, "pipeline", {"IN": ROWS}),
        partial(http, parameters={"fail": "INVALID_ARG"}),
        partial(rpc, {"IN": ROWS}, parameters={"fail": "UNAVAILABLE"}),
        partial(rpc, {"IN": ROWS}, parameters={"fail": "INTERNAL"}),
    ]


def test_clients_get_the_same_answers_and_cause_one_load(echo):
    loads, hold = echo.repository.parent / "loads", echo.repository.parent / "hold"
    answered = partial(counted, echo, "echo", "nv_inference_request_success", "nv_inference_request_failure")
    requests, config, before = varied_requests(echo), served_config(echo, "echo"), answered()
    awake = [request() for request in requests]
    assert [status in (200, "OK") for status, _ in awake] == [True] * 9 + [False] * 3, awake
    assert "bee" in json.dumps(awake[3]) and "bee" in json.dumps(awake[4])

    assert obstacle(echo, "echo") is None
    put_to_sleep(echo, "echo", note='{"since": 1}')
    assert stand_in.note(served_config(echo, "echo")) == '{"since": 1}'
    loads.write_text("")
    hold.touch()
    with ThreadPoolExecutor(len(requests)) as pool:
        answers = [pool.submit(requests[0])]
        wait_for(loads.read_text, what="the load to begin")
        held = time.monotonic()
        answers += [pool.submit(request) for request in requests[1:]]
        queued = partial(counted, echo, "echo", "nv_inference_pending_request_count")
        # The stand-in of each version has taken one.
        wait_for(lambda: queued() == len(requests) - 2, what="the requests to queue")
        held = time.monotonic() - held
        hold.unlink()

    assert [answer.result() for answer in answers] == awake
    wait_for(lambda: answered() - before == 3 * len(requests), what="each request to have been passed on")
    assert sorted(loads.read_text().split()) == ["1", "2"]
    assert served_config(echo, "echo") == config
    wait_for(lambda: len(psutil.Process(echo.pid).children()) == 2, what="the stand-ins to end")
    assert wake_seconds(echo, "echo") > held


def test_a_failed_wake_tells_the_client_and_the_statistics_and_is_tried_again(echo):
    broken, awake = echo.repository.parent / "broken", over_http(echo, "echo")
    put_to_sleep(echo, "echo")
    broken.touch()
    status, reply = over_http(echo, "echo")
    broken.unlink()

    assert (
        status != 200
        and "could not be woken" in reply["error"]
        and "no room for the weights" in reply["error"]
    )
    assert is_asleep(echo, "echo")
    statistics = partial(urllib3.request, "GET", f"{echo.url}/v2/models/echo/versions/2/stats")
    wait_for(lambda: statistics().json()["model_stats"][0]["inference_stats"]["fail"]["count"] == 1)
    assert urllib3.request("GET", f"{echo.url}/v2/health/ready").status == 200
    assert over_http(echo, "pipeline")[0] == 200
    assert not is_asleep(echo, "echo") and over_http(echo, "echo") == awake


def test_an_onnx_model_gives_back_its_memory_and_wakes_with_the_config_that_it_had(tmp_path):
    models = [with_weights("embed", mib=100), with_weights("bare", mib=0), ensemble("pipeline", "embed")]
    with Triton(tmp_path, models, args=["--model-control-mode=explicit"]) as triton:
        (triton.repository / "bare/config.pbtxt").unlink()
        triton.load("bare")
        assert obstacle(triton, "bare") is None
        bare = served_config(triton, "bare")
        load_with(triton, "bare", bare | {"instance_group": [{"kind": "KIND_CPU", "count": 3}]})
        overridden = served_config(triton, "bare")
        put_to_sleep(triton, "bare")
        triton.infer("bare")
        assert served_config(triton, "bare") == overridden != bare
        triton.load("pipeline")
        assert obstacle(triton, "embed") is None
        requests = [
            request
            for model in ("embed", "pipeline")
            for request in (
                partial(over_http, triton, model, parameters={"temperature": 0.7}),
                partial(over_grpc, triton, model, {"IN": ROWS}),
            )
        ] * 2
        awake, server = at_once(requests), psutil.Process(triton.pid)
        assert {status for status, _ in awake} == {200, "OK"}
        wait_for(lambda: not server.children(), what="the first stand-in to end")
        loaded = server.memory_info().rss

        put_to_sleep(triton, "embed")
        wait_for(lambda: server.memory_info().rss < loaded - 90 * MIB, what="the memory to come back")
        assert sum(stub.memory_info().rss for stub in server.children()) < 1.2 * stand_in.COST_BYTES
        assert at_once(requests) == awake
        assert not is_asleep(triton, "embed")


def test_a_stand_in_that_would_send_empty_tensors_refuses_to_start(tmp_path):
    if np.__version__.startswith("1."):
        pytest.skip("the tests' own Python has no numpy 2 to lend to Triton")
    own_python = ("env", f"PATH={Path(sys.executable).parent}:{os.defpath}")
    with Triton(tmp_path, [plain("embed")], args=QUICK_LOADS, wrapper=own_python) as triton:
        with pytest.raises(grpc.InferenceServerException, match="install numpy<2"):
            put_to_sleep(triton, "embed")
        assert not is_asleep(triton, "embed")
        triton.infer("embed")
