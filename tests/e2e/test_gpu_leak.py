"""GPU leaks, through the real NVML binding and a fake driver."""

import threading
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import urllib3

from tests.support.daemon import Daemon, command
from tests.support.fake_nvml import FakeGpu, FakeNvml
from tests.support.models import LLMAPI_INPUT, Model, plain
from tests.support.traffic import Load, Traffic
from tests.support.triton import Triton
from tests.support.waiting import wait_for
from triton_watchdog.core.units import GIB, MIB

pytestmark = pytest.mark.e2e

TRAFFIC = {"vision": Load(rate=8, busy=7, pause=5), "steady": Load(rate=5, busy=4, pause=3), "embed": 3}


def models(nvml):
    leaks = Model(
        "vision", setup="self.held = 2**30", on_request="self.held += 2**20\n" + nvml.holding("self.held")
    )
    return [leaks, Model("steady", setup=nvml.holding(2 * GIB)), plain("embed")]


def test_a_per_request_leak_is_found_and_attributed_with_and_without_process_figures(tmp_path):
    nvml = FakeNvml(tmp_path)
    totals_only = FakeNvml(tmp_path / "totals")
    totals_only.allocations.rmdir()
    totals_only.allocations.symlink_to(nvml.allocations)
    totals_only.set(FakeGpu(), lists_allocations=False)
    with (
        Triton(tmp_path, models(nvml)) as triton,
        Daemon(tmp_path, triton=triton, env=nvml.env) as daemon,
        Daemon(tmp_path / "totals", triton=triton, env=totals_only.env) as blinder,
        Traffic(triton, TRAFFIC),
    ):
        leak = daemon.finding("leak", suspect="vision", driver="requests")
        assert leak["series"][0] == "gpu/GPU-0/model/vision"
        assert daemon.series(leak["series"][0])["bytes_per_request"] == pytest.approx(MIB, rel=0.25)
        assert "80 GiB of GPU 0" in leak["summary"]
        assert [one["id"] for one in daemon.findings("leak")] == [leak["id"]]
        assert daemon.series("gpu/GPU-0/model/steady")["verdict"] != "leak"

        total = blinder.finding("leak", suspect="vision", driver="requests")
        assert total["series"] == ["gpu/GPU-0"]
        assert "device total" in total["summary"]
        assert blinder.findings(id="blind_source:gpu_processes", severity="info")

        shown = command("status", "--listen", daemon.address)
        assert shown.returncode == 1
        assert "Leak in model `vision` (GPU 0 memory)" in shown.stdout
        assert 'kind="leak"' in daemon.metrics()


@contextmanager
def with_gpu_metrics(triton, nvml):
    """Triton's metrics page, with the lines that DCGM would add on a GPU."""

    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            used = sum(int(wait_for(file.read_text, every=0.01)) for file in nvml.allocations.iterdir())
            page = urllib3.request("GET", triton.metrics_url).data.decode()
            for name, size in (("used", used), ("total", 24 * GIB)):
                page += f'nv_gpu_memory_{name}_bytes{{gpu_uuid="GPU-a"}} {size}\n'
            self.send_response(200)
            self.end_headers()
            self.wfile.write(page.encode())

    with HTTPServer(("127.0.0.1", 0), Page) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/metrics"
        finally:
            server.shutdown()


def test_a_sidecar_with_no_driver_names_the_model_from_tritons_own_totals(tmp_path):
    nvml = FakeNvml(tmp_path)
    leaks, *others = models(nvml)
    pod = {"KUBERNETES_SERVICE_HOST": "kubernetes.invalid", "NVIDIA_VISIBLE_DEVICES": "all"}
    with (
        Triton(tmp_path, [replace(leaks, config=LLMAPI_INPUT), *others]) as triton,
        with_gpu_metrics(triton, nvml) as url,
        Daemon(tmp_path, "--triton-metrics-url", url, triton=triton, env=pod) as daemon,
        Traffic(triton, TRAFFIC),
    ):
        leak = daemon.finding("leak", suspect="vision", driver="requests")
        assert leak["series"] == ["gpu/GPU-a"] and "other programs" not in leak["summary"]
        assert daemon.series("gpu/GPU-a")["bytes_per_request"] == pytest.approx(MIB, rel=0.25)
        assert leak["seconds_to_limit"] and "24 GiB" in leak["summary"]
        (blind,) = daemon.findings(id="blind_source:nvml", severity="info")
        assert "runtimeClassName" in blind["remedy"] and "set NVIDIA_VISIBLE" not in blind["remedy"]
        assert [one["id"] for one in daemon.alerts()] == [leak["id"]]


def test_another_tenants_growth_is_not_tritons_leak_and_asks_for_no_restart(tmp_path):
    nvml = FakeNvml(tmp_path)
    stranger = 1
    with (
        Triton(tmp_path, [Model("llm", setup=nvml.holding(72 * GIB))]) as triton,
        Daemon(tmp_path, triton=triton, env=nvml.env) as daemon,
        Traffic(triton, {"llm": Load(rate=5, busy=5, pause=3)}),
    ):
        for second in range(60):
            held = second * 8 * MIB
            nvml.set(
                FakeGpu(used=held, processes={stranger: held}),
                FakeGpu(used=50 * held, processes={stranger: 50 * held}),
            )
            daemon.cycles(1)
            for finding in daemon.alerts():
                assert (finding["kind"], finding["series"]) == ("running_out", ["gpu/GPU-0"])
                assert "restart" not in finding["remedy"].lower()
        assert daemon.findings("running_out")
        assert daemon.series("gpu/GPU-0")["verdict"] == "growing"
        assert daemon.series("gpu/GPU-0/model/llm")["verdict"] == "stable"
        assert daemon.series("gpu/GPU-1") is None
