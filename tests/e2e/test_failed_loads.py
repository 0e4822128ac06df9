"""Loads that fail, and servers that die of them."""

import json
from contextlib import closing

import pytest

from tests.support.daemon import Daemon, command, own_events
from tests.support.fake_nvml import FakeGpu, FakeNvml
from tests.support.models import Model, ensemble, plain
from tests.support.needs import program
from tests.support.receiver import Receiver
from tests.support.triton import Triton
from tests.support.waiting import wait_for
from triton_watchdog.core.units import MIB

pytestmark = pytest.mark.e2e

OUT_OF_MEMORY = "raise RuntimeError('CUDA runtime error in ::cudaMalloc(ptr, n): out of memory')"
LLM_CONFIG = """
backend: "tensorrtllm"
instance_group [{ count: 1 kind: %s }]
parameters { key: "kv_cache_free_gpu_mem_fraction" value { string_value: "${kv_cache_free_gpu_mem_fraction}" } }
parameters { key: "gpu_device_ids" value { string_value: "${gpu_device_ids}" } }
"""


def gated(name, gate, then="pass"):
    """A model whose load goes on until the test makes the file `gate`."""
    return Model(name, setup=f"while not os.path.exists({str(gate)!r}): time.sleep(0.1)\n{then}")


def test_a_failed_load_is_reported_once_with_its_root_and_ends_when_the_model_loads(tmp_path):
    models = [Model("llm", setup=OUT_OF_MEMORY), plain("tokenize"), ensemble("chat", "tokenize", "llm")]
    with (
        Triton(tmp_path, models, args=["--model-control-mode=explicit", "--load-model=tokenize"]) as triton,
        Receiver() as receiver,
        Daemon(tmp_path, "--webhook-url", receiver.url, triton=triton) as daemon,
    ):
        daemon.cycles(3)
        assert daemon.alerts() == []
        assert triton.load("chat", check=False).status == 400

        failure = daemon.finding("load_failed", 60)
        assert failure["suspect"] == "llm"
        assert "ran out of memory" in failure["summary"]
        assert "cudaMalloc" in failure["evidence"][0]
        wait_for(lambda: own_events(receiver), what="the alert")
        daemon.cycles(5)
        assert [one["id"] for one in daemon.alerts()] == [failure["id"]]
        assert len(own_events(receiver)) == 1
        assert "`llm` failed to load" in command("status", "--listen", daemon.address).stdout
        assert 'kind="load_failed"' in daemon.metrics()

        triton.add(plain("llm"))
        triton.load("chat")
        daemon.until(lambda: not daemon.alerts(), what="the finding to end")


def test_a_server_that_keeps_dying_at_start_up_is_reported_and_doctor_finds_why(tmp_path):
    gate = tmp_path / "gate"
    models = [gated("llm", gate, OUT_OF_MEMORY), plain("tokenize"), ensemble("chat", "tokenize", "llm")]
    with closing(Triton(tmp_path, models)) as triton, Daemon(tmp_path, triton=triton) as daemon:
        for _ in range(2):
            gate.unlink(missing_ok=True)
            triton.start(wait=False)
            daemon.cycles(4)
            gate.touch()
            wait_for(lambda: not triton.running, what="Triton to exit")
            triton.kill()
            daemon.cycles(2)
        (crash,) = daemon.alerts()
        assert crash["kind"] == "startup_crash"
        assert "keeps dying at start-up" in crash["summary"]
        assert "doctor --log" in crash["remedy"]

        diagnosis = command("doctor", *triton.flags, "--log", triton.log_path, "--json")
        (cause,) = [one for one in json.loads(diagnosis.stdout)["findings"] if one["severity"] != "info"]
        assert (diagnosis.returncode, cause["kind"], cause["models"]) == (1, "load_failed", ["llm", "chat"])

        triton.add(plain("llm"))
        triton.start()
        daemon.until(lambda: not daemon.alerts(), what="the finding to end")


@pytest.mark.parametrize("is_faulty", [True, False])
def test_instances_that_pile_onto_one_gpu_are_explained_without_http_or_process_lists(tmp_path, is_faulty):
    """The wheel has no TensorRT-LLM: a Python model fails in its place, and the daemon reads the real one's config."""
    gate, repository = tmp_path / "gate", tmp_path / "llm-repository"
    (repository / "llm").mkdir(parents=True)
    (repository / "llm/config.pbtxt").write_text(LLM_CONFIG % ("KIND_GPU" if is_faulty else "KIND_CPU"))
    nvml = FakeNvml(tmp_path)

    def gpu_0_holds(mebibytes):
        nvml.set(FakeGpu(used=mebibytes * MIB, total=81559 * MIB), FakeGpu(used=491 * MIB, total=81559 * MIB))
        daemon.cycles(2)

    mpirun = [program("mpirun"), "--noprefix", "--allow-run-as-root", "--oversubscribe", "-n", "1"]
    model = gated("llm", gate, OUT_OF_MEMORY if is_faulty else "pass")
    with (
        closing(Triton(tmp_path, [model], wrapper=mpirun)) as triton,
        Daemon(tmp_path, "--model-repository", repository, triton=triton, env=nvml.env) as daemon,
    ):
        gpu_0_holds(491)
        triton.start(wait=False)
        daemon.until(lambda: daemon.series("host/model/llm"), what="the stub under mpirun")
        gpu_0_holds(73_723)
        if not is_faulty:
            gate.touch()
            daemon.until(lambda: daemon.source("triton")["state"] == "ok", what="Triton to answer")
            daemon.cycles(5)
            assert daemon.alerts() == []
            return
        gpu_0_holds(78_025)
        gate.touch()
        wait_for(lambda: not triton.running, what="Triton to exit")
        gpu_0_holds(0)

        finding = daemon.finding("gpu_imbalance", 30, severity="critical")
        assert [one["id"] for one in daemon.alerts()] == [finding["id"]]
        assert "GPU 0 to 78,025 MiB (96%) while GPU 1 held 491 MiB" in finding["summary"]
        evidence = " ".join(finding["evidence"])
        assert "1 instance for each GPU: 2 instances here" in evidence
        assert "kv_cache_free_gpu_mem_fraction is not set, so it is 0.9" in evidence
        assert "gpu_device_ids, kv_cache_free_gpu_mem_fraction" in evidence
        assert daemon.source("triton")["last_success"] is None
