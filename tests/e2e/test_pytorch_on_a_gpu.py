"""PyTorch models in a real Triton on a real GPU. These skip on a machine without one."""

import pytest

from tests.actions.test_daemon import ended
from tests.support.daemon import Daemon
from tests.support.gpu import NEEDS_GPU, on_pytorch
from tests.support.probe import ProbedTriton
from tests.support.traffic import Load, Traffic
from tests.support.triton import EXPLICIT, Triton
from triton_watchdog.core.units import GIB, MIB

pytestmark = [*NEEDS_GPU, pytest.mark.e2e]

HEALTHY = "with torch.no_grad(): self.run(64).sum().item()"
# The graph behind each kept sum holds the input of all four layers.
KEEPS_GRAPHS = "self.kept.append(self.run(64).sum())"
SIZED = (
    "with torch.no_grad(): self.run(16 * pb_utils.get_input_tensor_by_name(request, 'IN').as_numpy().size)"
)


def gpu_series(daemon, model):
    return next(
        one
        for one in daemon.status()["series"]
        if one["name"].startswith("gpu/") and one["name"].endswith(f"/model/{model}")
    )


def test_kept_autograd_graphs_are_named_with_their_line_and_changing_batches_are_no_leak(tmp_path):
    varied = "with torch.no_grad(): self.run(np.random.randint(1, 20_000)).sum().item()"
    models = [on_pytorch("scorer", KEEPS_GRAPHS), on_pytorch("steady", HEALTHY), on_pytorch("varied", varied)]
    with (
        ProbedTriton(tmp_path, models) as triton,
        Daemon(tmp_path, "--probe-dir", triton.probe_dir, triton=triton) as daemon,
        Traffic(triton, {"scorer": Load(rate=8, busy=7, pause=5), "steady": 5, "varied": 5}) as traffic,
    ):
        leak = daemon.finding("leak", 150, suspect="scorer", holder="self.kept")
        assert leak["line"]["text"] == KEEPS_GRAPHS
        assert gpu_series(daemon, "scorer")["bytes_per_request"] == pytest.approx(4 * MIB, rel=0.25)
        daemon.cycles(30)
        assert {one["suspect"] for one in daemon.alerts()} == {"scorer"}
    assert not traffic.failed, traffic.last_error


def test_a_leak_of_gpu_memory_is_recycled_under_traffic(tmp_path):
    model = on_pytorch("scorer", "self.kept.append(self.run(256).sum())")
    with (
        Triton(tmp_path, [model], args=EXPLICIT) as triton,
        Daemon(tmp_path, "--recycle-on-leak", "--allow-model", "*", triton=triton) as daemon,
        Traffic(triton, {"scorer": 5}) as traffic,
    ):
        record = ended(daemon, "scorer", 200)
    assert record["outcome"] == "done" and record["gpu_bytes_freed"] > GIB, record
    assert not traffic.failed, traffic.last_error


def test_an_idle_recycle_frees_what_the_caching_allocator_kept(tmp_path):
    with (
        Triton(tmp_path, [on_pytorch("ocr", SIZED)], args=EXPLICIT) as triton,
        Daemon(tmp_path, "--recycle-idle-after", "10s", "--allow-model", "*", triton=triton) as daemon,
    ):
        daemon.cycles(3)
        loaded = gpu_series(daemon, "ocr")["memory_bytes"]
        triton.infer("ocr", values=4096)
        daemon.cycles(3)
        kept = gpu_series(daemon, "ocr")["memory_bytes"] - loaded
        record = ended(daemon, "ocr")
        assert kept > 2 * GIB and record["gpu_bytes_freed"] == pytest.approx(kept, rel=0.1), record
        assert not daemon.findings("leak")


def test_a_sleeping_model_holds_nothing_on_the_gpu_and_wakes(tmp_path):
    with (
        Triton(tmp_path, [on_pytorch("rare", HEALTHY)], args=EXPLICIT) as triton,
        Daemon(tmp_path, "--sleep-idle-after", "10s", "--allow-model", "*", triton=triton) as daemon,
    ):
        daemon.cycles(3)
        held = gpu_series(daemon, "rare")["memory_bytes"]
        record = ended(daemon, "rare")
        assert record["outcome"] == "done" and record["gpu_bytes_freed"] == pytest.approx(held, rel=0.1), (
            record
        )
        triton.infer("rare")
        daemon.cycles(5)
        assert gpu_series(daemon, "rare")["memory_bytes"] >= held
        assert not daemon.alerts()
