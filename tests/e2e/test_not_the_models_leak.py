"""Growth that looks like a model's leak on a real Triton, and is something else."""

import json
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import pytest
from tritonclient import grpc

from tests.support.daemon import Daemon, environment
from tests.support.models import slow
from tests.support.needs import own_dev_shm
from tests.support.onnx import with_weights
from tests.support.triton import Triton
from triton_watchdog.commands.child import Child
from triton_watchdog.commands.demo.install import install
from triton_watchdog.core.units import MIB

pytestmark = pytest.mark.e2e

OWN = re.compile("host/(tritonserver|model|process)|^shm_regions$")


def ever_raised(daemon):
    """About its own processes: the container and /dev/shm are shared with other tests."""
    lines = (json.loads(line) for line in daemon.log().splitlines() if line.startswith("{"))
    return [line for line in lines if line["event"] == "finding" and OWN.search(line["id"])]


def test_a_response_cache_that_fills_pages_nobody(tmp_path):
    model = with_weights("embed", 1, config="response_cache { enable: true }")
    caches = next(install().root.glob("*/tritonserver/caches"))
    args = [f"--cache-config=local,size={256 * MIB}", f"--cache-directory={caches}"]
    with (
        Triton(tmp_path, [model], args=args) as triton,
        Daemon(tmp_path, "--memory-limit", "2Gi", triton=triton) as daemon,
        grpc.InferenceServerClient(triton.grpc_address) as client,
    ):
        before = psutil.Process(triton.pid).memory_info().rss
        for second in range(100):
            for number in range(12):
                values = np.full((1, 65536), 100 * second + number, np.float32)
                client.infer("embed", [grpc.InferInput("IN", [1, 65536], "FP32").set_data_from_numpy(values)])
            daemon.cycles(1)
        assert psutil.Process(triton.pid).memory_info().rss > before + 240 * MIB
        assert [one for one in ever_raised(daemon) if one["severity"] != "info"] == []
        assert any("response cache" in one["summary"] for one in ever_raised(daemon))


def test_a_client_that_outruns_the_model_is_a_backlog_and_no_leak(tmp_path):
    with Triton(tmp_path, [slow("detect", 0.25)]) as triton, ExitStack() as stack:
        script, log = Path(__file__).with_name("overloading_client.py"), tmp_path / "client.log"
        line = [sys.executable, str(script), triton.grpc_address, "detect", "75"]
        stack.callback(Child.logged(line, environment(), log).stop, 0)
        watching = ["--watch-process", f"{script.name} {triton.grpc_address}"]
        daemon = stack.enter_context(Daemon(tmp_path, *watching, triton=triton))
        daemon.until(lambda: "drained" in log.read_text(), 240, "the queue to drain")
        daemon.cycles(20)
        raised = ever_raised(daemon)
    assert [one for one in raised if one["kind"] == "leak"] == []
    assert any(
        "Bound the client's concurrency" in one["remedy"] for one in raised if one["kind"] == "backlog"
    )


def test_regions_that_a_client_registers_are_one_finding_whose_call_frees_them(tmp_path):
    size = 512 * 1024
    with (
        Triton(tmp_path, [with_weights("embed", 1)], wrapper=own_dev_shm("1g")) as triton,
        Daemon(tmp_path, "--memory-limit", "2Gi", triton=triton) as daemon,
        grpc.InferenceServerClient(triton.grpc_address) as client,
    ):
        names = [f"frame{number}" for number in range(70)]
        for name in names:
            region = Path(f"/proc/{triton.pid}/root/dev/shm", name)
            region.write_bytes(bytes(size))
            client.register_system_shared_memory(name, f"/{region.name}", size)
            tensor = grpc.InferInput("IN", [1, size // 4], "FP32")
            tensor.set_shared_memory(name, size)
            client.infer("embed", [tensor])
            daemon.cycles(1)
        finding = daemon.finding("shm_regions", id="shm_regions", severity="warning")
        assert {one["kind"] for one in ever_raised(daemon)} == {"shm_regions"}
        held = psutil.Process(triton.pid).memory_info().rss
        for name in names:
            call = re.search("`(curl -X POST .*?)`", finding["remedy"])[1].replace("NAME", name)
            subprocess.run(call, shell=True, check=True, capture_output=True)
        assert psutil.Process(triton.pid).memory_info().rss < held - 30 * MIB
        daemon.until(lambda: not daemon.findings(id="shm_regions"), what="the finding to end")
