"""ONNX Runtime models, whose memory is all in the one tritonserver process."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from tests.support.daemon import Daemon, command
from tests.support.fake_nvml import FakeGpu, FakeNvml
from tests.support.models import ensemble
from tests.support.onnx import with_scratch, with_weights
from tests.support.traffic import Load, Traffic
from tests.support.triton import EXPLICIT, Triton
from tests.support.waiting import repeating
from triton_watchdog.core.units import GIB, MIB

pytestmark = pytest.mark.e2e

RECYCLE_IDLE = ("--recycle-idle-after", "45s", "--allow-model", "*")
LARGE_REQUESTS = (2000, 6000, 12000)
# Where the kernel's setting is `madvise`, this gives malloc's memory the huge pages that `always` would.
HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


def held(triton):
    memory = psutil.Process(triton.pid).memory_info()
    return memory.rss - memory.shared


def costs(daemon, where="host_cost"):
    return {model["name"]: model[where] for model in daemon.status()["models"] if model[where]}


def finished_actions(daemon):
    return [
        (one["model"], one["outcome"]) for one in daemon.status()["actions"] if one["outcome"] != "running"
    ]


def keeps_its_pool_until_recycled(triton, daemon, entry, others):
    """Large requests to `entry` swell `ocr`, while the other models serve."""
    with Traffic(triton, others) as traffic:
        daemon.cycles(3)
        before = held(triton)
        for values in LARGE_REQUESTS:
            triton.infer(entry, values=values)
        grown = held(triton) - before
        assert grown > 300 * MIB

        finding = daemon.finding("retention", suspect="ocr")
        assert finding["models"] == ["ocr"] and "triton-watchdog recycle" in finding["remedy"]
        retained = {model: cost["retained_bytes"] for model, cost in costs(daemon).items()}
        assert retained.pop("ocr") == pytest.approx(grown, rel=0.2)
        assert max(retained.values()) < 0.05 * grown

        def is_recycled():
            assert triton.get("/v2/models/ocr/ready").status == 200
            return finished_actions(daemon)

        daemon.until(is_recycled, 150, "the recycle")
        daemon.cycles(5)
        assert finished_actions(daemon) == [("ocr", "done")]
        assert held(triton) - before < 0.1 * grown
        assert costs(daemon)["ocr"]["retained_bytes"] < 0.05 * grown
        triton.infer(entry)
    assert not traffic.failed, traffic.last_error


def test_of_three_models_the_one_that_kept_a_pool_is_named_and_recycled(tmp_path):
    models = [with_scratch("ocr"), with_scratch("detect"), with_weights("embed", 20)]
    with (
        Triton(tmp_path, models, args=EXPLICIT) as triton,
        Daemon(tmp_path, *RECYCLE_IDLE, triton=triton) as daemon,
    ):
        keeps_its_pool_until_recycled(triton, daemon, "ocr", {"detect": 5, "embed": Load(5, busy=4, pause=3)})


def test_with_huge_pages_no_model_is_charged_or_recycled_for_anothers_pool(tmp_path):
    models = [with_scratch("ocr"), with_scratch("detect"), with_weights("embed", 20)]
    with (
        Triton(tmp_path, models, args=EXPLICIT, env=HUGE_PAGES) as triton,
        Daemon(
            tmp_path, "--recycle-idle-after", "10s", "--allow-model", "detect,embed", triton=triton
        ) as daemon,
    ):
        with Traffic(triton, {"detect": 5, "embed": 5}):
            daemon.cycles(15)
            before = held(triton)
            for values in LARGE_REQUESTS:
                with ThreadPoolExecutor(1) as client:  # small pages of another model, at the same moment
                    client.submit(triton.infer, "detect", values=values // 100)
                    triton.infer("ocr", values=values)
            grown = held(triton) - before
            rollup = Path(f"/proc/{triton.pid}/smaps_rollup").read_text()
            if int(re.search(r"AnonHugePages: +(\d+)", rollup)[1]) * 1024 < grown / 2:
                pytest.skip("this kernel gives no huge pages")
            assert "ocr" in daemon.finding("retention")["models"]
        daemon.cycles(15)
        assert all(costs(daemon)[name]["retained_bytes"] < 0.05 * grown for name in ("detect", "embed"))
        assert not daemon.status()["actions"]


def test_one_step_of_an_ensemble_is_named_and_recycled(tmp_path):
    steps = [with_weights("embed", 20), with_scratch("ocr"), with_weights("rank", 5)]
    models = [*steps, ensemble("pipeline", "embed", "ocr", "rank"), with_scratch("detect")]
    with (
        Triton(tmp_path, models, args=EXPLICIT) as triton,
        Daemon(tmp_path, *RECYCLE_IDLE, triton=triton) as daemon,
    ):
        keeps_its_pool_until_recycled(triton, daemon, "pipeline", {"detect": 5})


def test_costs_are_estimated_for_models_loaded_before_and_measured_at_a_load(tmp_path):
    sizes = {"small": 60, "medium": 120, "large": 240}
    models = [with_scratch("ocr"), *(with_weights(name, mib) for name, mib in sizes.items())]
    with Triton(tmp_path, models, args=EXPLICIT) as triton:
        before = held(triton)
        for values in LARGE_REQUESTS:
            triton.infer("ocr", values=values)
        pool = held(triton) - before
        with Daemon(tmp_path, triton=triton) as daemon, Traffic(triton, {"ocr": 3}):
            estimated = daemon.until(lambda: len(costs(daemon)) == 4 and costs(daemon), what="the estimates")
            assert estimated["ocr"]["retained_bytes"] == pytest.approx(pool, rel=0.2)
            for name in sizes:
                triton.unload(name)
                daemon.until(lambda name=name: name not in costs(daemon), what="the unload")
                daemon.cycles(3)
                before = held(triton)
                triton.load(name)
                added = held(triton) - before
                daemon.cycles(4)
                measured = costs(daemon)[name]
                assert (estimated[name]["basis"], measured["basis"]) == ("estimated", "measured")
                assert estimated[name]["after_load_bytes"] == pytest.approx(added, rel=0.2)
                assert measured["after_load_bytes"] == pytest.approx(added, rel=0.2)
            assert daemon.status()["needed_host_bytes"] == pytest.approx(held(triton) + 240 * MIB, rel=0.1)
            assert "estimated" in command("status", "--listen", daemon.address).stdout


def test_a_gpu_pool_and_a_gpu_leak_in_the_server_are_charged_and_recycled(tmp_path):
    """The fake driver is told to free the server's memory when Triton has reloaded the model."""
    nvml = FakeNvml(tmp_path)
    models = [with_scratch("ocr"), with_weights("leaky", 1), with_weights("embed", 1)]
    flags = ("--recycle-idle-after", "10s", "--recycle-on-leak", "--allow-model", "*")
    with Triton(tmp_path, models, args=EXPLICIT) as triton:

        def requests(model):
            return triton.get(f"/v2/models/{model}/stats").json()["model_stats"][0]["inference_count"]

        def drive_gpu():
            size = GIB + bool(requests("ocr")) * GIB + requests("leaky") * 4 * MIB
            nvml.set(FakeGpu(used=size, total=8 * GIB, processes={triton.pid: size}))

        drive_gpu()
        with (
            repeating(drive_gpu),
            Daemon(tmp_path, *flags, triton=triton, env=nvml.env) as daemon,
            Traffic(triton, {"embed": 3}) as traffic,
        ):
            daemon.cycles(6)
            triton.infer("ocr")
            cost = daemon.until(lambda: costs(daemon, "gpu_cost").get("ocr"), what="the pool's cost")
            assert cost["retained_bytes"] == GIB
            assert daemon.until(lambda: finished_actions(daemon), 120, "a recycle") == [("ocr", "done")]
            with Traffic(triton, {"leaky": Load(4, busy=6, pause=4)}):
                daemon.until(lambda: len(finished_actions(daemon)) > 1, 240, "the leak's recycle")
            assert finished_actions(daemon)[1] == ("leaky", "done")
            assert daemon.status()["actions"][0]["gpu_bytes_freed"] == GIB
        assert not traffic.failed, traffic.last_error


def test_a_gpu_that_another_pod_fills_is_not_tritons_leak_and_restarts_nothing(tmp_path):
    """A sidecar sees no process of another pod, so the only GPU looks as if it were Triton's alone."""
    nvml = FakeNvml(tmp_path)
    with (
        Triton(tmp_path, [with_weights("embed", 1)]) as triton,
        Daemon(tmp_path, "--confirm-after", "15s", triton=triton, env=nvml.env) as daemon,
        Traffic(triton, {"embed": Load(5, busy=4, pause=3)}),
    ):
        start = daemon.status()["time"]
        while (seconds := daemon.status()["time"] - start) < 60:
            nvml.set(FakeGpu(used=10 * GIB + seconds * 100 * MIB, total=17 * GIB))
            daemon.cycles(1)
            assert daemon.get("/triton/livez").status == 200
            assert not daemon.findings("leak")
        assert daemon.series("gpu/GPU-0")["verdict"] == "growing"
        assert "restart" not in daemon.finding("running_out")["remedy"].lower()
        assert not costs(daemon, "gpu_cost")
