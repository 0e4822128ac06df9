"""A stalled model, /dev/shm filling, and registered regions piling up."""

import time
import uuid
from pathlib import Path

import numpy as np
import pytest
from tritonclient import grpc

from tests.support.daemon import Daemon
from tests.support.models import Model, plain, slow
from tests.support.needs import own_dev_shm
from tests.support.triton import Triton
from triton_watchdog.core.units import MIB

pytestmark = pytest.mark.e2e


def test_a_queue_that_grows_while_nothing_completes_is_a_stall_and_a_slow_model_is_not(tmp_path):
    gate = tmp_path / "gate"
    hangs = Model("hangs", on_request=f"while not os.path.exists({str(gate)!r}): time.sleep(0.1)")
    inputs = [grpc.InferInput("IN", [1, 4], "FP32").set_data_from_numpy(np.ones((1, 4), np.float32))]
    with (
        Triton(tmp_path, [hangs, slow("overloaded", 1.5)]) as triton,
        Daemon(tmp_path, triton=triton) as daemon,
        grpc.InferenceServerClient(triton.grpc_address) as client,
    ):

        def send_and_look():
            for model in ("hangs", "overloaded"):
                client.async_infer(model, inputs, lambda result, error: None)
            return daemon.findings("model_stalled")

        (stall,) = daemon.until(send_and_look, 90, "the stall")
        assert (stall["suspect"], stall["severity"]) == ("hangs", "critical")
        assert next(one for one in daemon.status()["models"] if one["name"] == "overloaded")["pending"] > 5
        assert len(daemon.alerts()) == 1
        gate.touch()
        daemon.until(lambda: not daemon.alerts(), what="the stall to end")
        triton.kill()


def test_a_small_dev_shm_that_fills_is_reported(tmp_path):
    with (
        Triton(tmp_path, [plain("embed")], wrapper=own_dev_shm("64m")) as triton,
        Daemon(tmp_path, triton=triton) as daemon,
    ):
        hoard = Path(f"/proc/{triton.pid}/root/dev/shm/hoard")
        hoard.write_bytes(bytes(20 * MIB))
        daemon.cycles(5)
        assert daemon.series("host/shm")["limit_bytes"] == 64 * MIB
        assert daemon.alerts() == []

        with hoard.open("ab") as file:
            file.write(bytes(int(61 * MIB - daemon.series("host/shm")["memory_bytes"])))
        finding = daemon.finding("shm_filling", 30)
        assert "95% full" in finding["summary"]
        assert finding["severity"] != "info"
        hoard.unlink()
        daemon.until(lambda: not daemon.alerts(), what="the finding to end")


def test_regions_that_are_never_unregistered_pile_up_and_reused_ones_do_not(tmp_path):
    prefix = f"watchdog-test-{uuid.uuid4().hex}"

    def register(triton, name):
        Path("/dev/shm", f"{prefix}-{name}").write_bytes(bytes(64))
        body = {"key": f"/{prefix}-{name}", "offset": 0, "byte_size": 64}
        assert triton.post(f"/v2/systemsharedmemory/region/{name}/register", body).status == 200

    try:
        with (
            Triton(tmp_path / "careless", []) as careless,
            Triton(tmp_path / "careful", []) as careful,
            Daemon(tmp_path / "careless", triton=careless) as daemon,
            Daemon(tmp_path / "careful", triton=careful) as twin,
        ):
            for number in range(600):
                register(careless, f"frame{number}")
                register(careful, f"frame{number}")
                if number >= 20:
                    careful.post(f"/v2/systemsharedmemory/region/frame{number - 20}/unregister")
                time.sleep(0.25)
                if number > 160 and daemon.findings("shm_regions"):
                    break
            assert [one["kind"] for one in daemon.alerts()] == ["shm_regions"], daemon.findings()
            assert twin.alerts() == []
    finally:
        for region in Path("/dev/shm").glob(f"{prefix}-*"):
            region.unlink()
