"""On a real Triton, with no watchdog: wakes that meet a deployment, a shutdown, a crowd or large tensors."""

import os
import shutil
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import urllib3
from tritonclient import grpc

from tests.actions.sleep.test_stand_in import counted, over_grpc, over_http
from tests.support.models import Model, plain
from tests.support.onnx import backend_args, with_weights
from tests.support.sleep import (
    QUICK_LOADS,
    after_mounting,
    is_asleep,
    load_with,
    obstacle,
    put_to_sleep,
    served_config,
    served_versions,
    server_process,
)
from tests.support.triton import EXPLICIT, Triton
from tests.support.waiting import wait_for
from triton_watchdog.actions.sleep import stand_in
from triton_watchdog.core.units import MIB

pytestmark = pytest.mark.e2e

ROW = np.ones((1, 4), np.float32)


class Gated:
    """A Python model whose loads can be held up. It notes the version and the parameters of each."""

    def __init__(self, folder, name, **options):
        self.name, self._log, self._hold = name, folder / f"{name}.loads", folder / f"{name}.hold"
        setup = f"""
            parameters = json.loads(args["model_config"])["parameters"]
            with open({str(self._log)!r}, "a") as log:
                print(args["model_version"], *(one["string_value"] for one in parameters.values()), file=log)
            while os.path.exists({str(self._hold)!r}):
                time.sleep(0.02)
        """
        self.model = Model(name, module="import json", setup=setup, **options)

    def sleep_on(self, triton):
        if self.name not in triton.models:
            triton.add(self.model)
            triton.load(self.name)
        assert obstacle(triton, self.name) is None
        put_to_sleep(triton, self.name)
        self._log.write_text("")

    def loads(self):
        return self._log.read_text().splitlines()

    @contextmanager
    def held(self):
        """Gives a pool for the calls that are to wait."""
        self._hold.touch()
        with ThreadPoolExecutor(64) as pool:
            try:
                yield pool
            finally:
                self._hold.unlink()

    def send_waiting(self, triton, pool, count, **options):
        """Over both protocols. Returns when a load has begun and Triton has all the requests."""
        calls = [
            partial(over_http, triton, self.name, **options),
            partial(over_grpc, triton, self.name, {"IN": ROW}, **options),
        ]
        answers = [pool.submit(calls[place % 2]) for place in range(count)]
        wait_for(self.loads, what="a load to begin")
        queued = partial(counted, triton, self.name, "nv_inference_pending_request_count")
        wait_for(lambda: queued() == count - 1, what="the requests to queue")
        return answers


def failures(answers):
    return [answer.result() for answer in answers if answer.result()[0] not in (200, "OK")]


def stage_version_2(triton, model):
    shutil.copytree(triton.repository / model / "1", triton.repository / model / "2")


@pytest.fixture(scope="module")
def triton(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wakes")
    with Triton(folder, [], args=(*QUICK_LOADS, *backend_args(folder), "--log-verbose=2")) as triton:
        yield triton


@pytest.fixture(scope="module")
def completing(tmp_path_factory):
    """As Triton runs by default: it starts a stub to complete a config, before it checks the label files."""
    folder = tmp_path_factory.mktemp("completing")
    with Triton(folder, [], args=(*EXPLICIT, *backend_args(folder))) as triton:
        yield triton


@pytest.mark.parametrize("is_read_only", [False, True])
def test_a_staged_version_waits_for_the_operators_load(tmp_path, is_read_only):
    gated, models = Gated(tmp_path, "staged"), tmp_path / "models"
    wrapper = after_mounting(f"mount --bind -o ro {models} {models}") if is_read_only else ()
    with Triton(tmp_path, [gated.model], args=QUICK_LOADS, wrapper=wrapper) as triton:
        gated.sleep_on(triton)
        stage_version_2(triton, "staged")
        with gated.held() as pool:
            answers = gated.send_waiting(triton, pool, 20)
        assert not failures(answers)
        assert gated.loads() == ["1"] and served_versions(triton, "staged") == [1]
        assert triton.get("/v2/health/ready").status == 200
        triton.load("staged")
        assert served_versions(triton, "staged") == [2]


@pytest.mark.parametrize("is_in_sight", [True, False])
def test_a_version_that_is_staged_during_the_swap_or_out_of_the_stand_ins_sight(triton, is_in_sight):
    name = f"early_{is_in_sight}"
    triton.add(with_weights(name, mib=0))
    triton.load(name)
    arguments = (*server_process(triton).arguments, "--model-store=s3://bucket")
    arguments = [one for one in arguments if is_in_sight or not one.startswith("--model-repository")]
    request = stand_in.load_request(served_config(triton, name), [1], "note", arguments, {})
    time.sleep(0.02)  # a tick of the clock that dates files
    stage_version_2(triton, name)
    load_with(triton, name, *request)
    triton.infer(name)
    assert served_versions(triton, name) == [1] and not is_asleep(triton, name)
    triton.load(name)
    assert served_versions(triton, name) == [2]


def test_requests_that_come_during_a_deployment_are_answered_and_do_not_undo_it(triton, tmp_path):
    gated = Gated(tmp_path, "deploying")
    gated.sleep_on(triton)
    stage_version_2(triton, "deploying")
    with gated.held() as pool:
        load = pool.submit(load_with, triton, "deploying")
        wait_for(gated.loads, what="the operator's load to begin")
        answers = gated.send_waiting(triton, pool, 20)
    load.result()
    assert not failures(answers)
    assert gated.loads() == ["2"] and served_versions(triton, "deploying") == [2]


def test_a_deployment_that_comes_during_a_wake_takes_effect(triton, tmp_path):
    gated = Gated(tmp_path, "waking")
    gated.sleep_on(triton)
    stage_version_2(triton, "waking")
    with gated.held() as pool:
        answers = gated.send_waiting(triton, pool, 20)
        load = pool.submit(load_with, triton, "waking")
        wait_for(lambda: "conflict 'waking'" in triton.log(), what="the operator's load to queue")
    load.result()
    assert not failures(answers)
    assert served_versions(triton, "waking") == [2]


def test_sigterm_during_a_wake_fails_no_request(tmp_path, monkeypatch):
    # Only the stand-in may have an HTTP connection open, since any keeps Triton from ending.
    request, closing = urllib3.request, {"headers": {"Connection": "close"}}
    monkeypatch.setattr(urllib3, "request", lambda *args, **options: request(*args, **options | closing))
    gated = Gated(tmp_path, "ending")
    args = (*QUICK_LOADS, "--exit-timeout-secs=300")
    with Triton(tmp_path, [gated.model], args=args) as triton:
        gated.sleep_on(triton)
        with gated.held() as pool:
            ask = partial(over_grpc, triton, "ending", {"IN": ROW}, parameters={"temperature": 0.7})
            answers = [pool.submit(ask) for _ in range(5)]
            queued = partial(counted, triton, "ending", "nv_inference_pending_request_count")
            wait_for(lambda: gated.loads() and queued() == 4, what="the requests to queue")
            os.kill(triton.pid, signal.SIGTERM)
            wait_for(lambda: "Timeout 29" in triton.log(), what="Triton to be shutting down")
        assert not failures(answers)
        wait_for(lambda: not triton.running, what="Triton to end well before its timeout")


def test_a_request_that_comes_after_sigterm_is_answered_while_triton_still_serves(tmp_path):
    gated = Gated(tmp_path, "ending")
    with Triton(tmp_path, [gated.model], args=(*QUICK_LOADS, "--exit-timeout-secs=300")) as triton:
        awake = over_grpc(triton, "ending", {"IN": ROW}, request_id="late", parameters={"count": 3})
        gated.sleep_on(triton)
        host, port = triton.url.removeprefix("http://").split(":")
        with socket.create_connection((host, int(port))) as another_client:
            another_client.sendall(b"GET /v2/health/live HTTP/1.1\r\nHost: triton\r\n\r\n")
            another_client.recv(1000)
            os.kill(triton.pid, signal.SIGTERM)
            wait_for(lambda: "Timeout 29" in triton.log(), what="Triton to be shutting down")
            assert (
                over_grpc(triton, "ending", {"IN": ROW}, request_id="late", parameters={"count": 3}) == awake
            )


def test_the_backlog_keeps_every_instance_busy(triton, tmp_path):
    """No request is answered until all four instances hold one."""
    (meeting := tmp_path / "meeting").mkdir()
    meet = f"""
        open(f"{meeting}/{{os.getpid()}}", "w").close()
        deadline = time.monotonic() + 60
        while len(os.listdir("{meeting}")) < 4:
            assert time.monotonic() < deadline, "the other instances got nothing"
            time.sleep(0.02)
    """
    gated = Gated(tmp_path, "crowded", instances=4, on_request=meet)
    gated.sleep_on(triton)
    with gated.held() as pool:
        answers = gated.send_waiting(triton, pool, 40)
    assert not failures(answers)


def test_large_tensors_wake_a_model_that_was_allowed_to_sleep_and_a_small_dev_shm_is_refused(tmp_path):
    wrapper = after_mounting("mount -t tmpfs -o size=520m shm /dev/shm")
    with Triton(tmp_path, [with_weights("wide", mib=0)], args=QUICK_LOADS, wrapper=wrapper) as triton:
        with Path(f"/proc/{triton.pid}/root/dev/shm/hoard").open("w") as file:
            os.posix_fallocate(file.fileno(), 0, (520 - 64) * MIB)
            assert obstacle(triton, "wide").code == "shm"
            file.truncate(0)
        assert obstacle(triton, "wide") is None
        put_to_sleep(triton, "wide")

        def is_echoed(mib):
            numbers = np.arange(mib * MIB // 4, dtype=np.float32)[None]
            tensor = grpc.InferInput("IN", numbers.shape, "FP32").set_data_from_numpy(numbers)
            with grpc.InferenceServerClient(triton.grpc_address) as client:
                return np.array_equal(client.infer("wide", [tensor]).as_numpy("OUT"), numbers)

        with ThreadPoolExecutor(3) as pool:
            assert all(pool.map(is_echoed, [40, 70, 70]))
        assert not is_asleep(triton, "wide")


@pytest.mark.parametrize("backend", ["python", "onnx"])
def test_the_config_of_a_sleeping_model_does_not_load_however_it_is_edited(completing, backend):
    triton = completing
    name, scale = f"edited_{backend}", 'parameters { key: "scale" value { string_value: "3" } }'
    triton.add(plain(name, config=scale) if backend == "python" else with_weights(name, mib=0, config=scale))
    triton.load(name)
    awake, config = over_http(triton, name), served_config(triton, name)
    put_to_sleep(triton, name)
    asleep = served_config(triton, name)
    assert asleep["parameters"]["scale"] == {"string_value": "3"}
    instances, other_scale = [{"kind": "KIND_CPU", "count": 2}], {"scale": {"string_value": "4"}}
    for edit, error in (
        ({"instance_group": instances}, "send_it_a_request_then_get_its_config_again"),
        ({"parameters": asleep["parameters"] | other_scale}, "send_it_a_request_then_get_its_config_again"),
        ({"parameters": other_scale}, "No module named"),
    ):
        with pytest.raises(grpc.InferenceServerException, match=error):
            load_with(triton, name, asleep | edit)
        assert is_asleep(triton, name) and triton.get("/v2/health/ready").status == 200

    assert over_http(triton, name) == awake
    assert served_config(triton, name) == config
    load_with(triton, name, config | {"instance_group": instances})
    assert served_config(triton, name)["instance_group"][0]["count"] == 2


def test_a_config_that_is_larger_than_a_grpc_window_survives_a_sleep(triton):
    large = f'parameters {{ key: "vocabulary" value {{ string_value: "{"word " * 60_000}" }} }}'
    triton.add(with_weights("wordy", mib=0, config=large))
    triton.load("wordy")
    config = served_config(triton, "wordy")
    put_to_sleep(triton, "wordy")
    triton.infer("wordy")
    assert served_config(triton, "wordy") == config
