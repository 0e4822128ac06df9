"""Real servers that are not one tritonserver with small Python models."""

import os
import re
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
import urllib3

from tests.support.daemon import Daemon
from tests.support.models import LLMAPI_INPUT, Model, plain
from tests.support.pytriton import pytriton
from tests.support.traffic import Traffic
from tests.support.triton import Triton
from tests.support.waiting import wait_for
from triton_watchdog.config.server import ServerSettings
from triton_watchdog.core.clock import SteadyClock
from triton_watchdog.core.units import GIB, KIB, MIB
from triton_watchdog.samplers.host import HostSampler
from triton_watchdog.samplers.resources import ResourceSampler
from triton_watchdog.samplers.sources import Sources

pytestmark = pytest.mark.e2e

NOBODY = 65534
LEAK_PER_SECOND = 256 * KIB
FORKED = f"""
import multiprocessing
self.weights = b"w" * {250 * MIB}
for _ in range(4):
    multiprocessing.get_context("fork").Process(target=time.sleep, args=(3600,), daemon=True).start()

def leak(start=time.monotonic()):
    while True:
        while len(self.kept) < time.monotonic() - start:
            self.kept.append(b"x" * {LEAK_PER_SECOND})
        time.sleep(0.2)

threading.Thread(target=leak, daemon=True).start()
"""
FILE_LIMIT = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))"
OPEN_FILE = "self.kept.append(open(os.devnull))"


@contextmanager
def without_privilege():
    "127.0.0.1".encode("idna")  # loads the codec while the interpreter's files can still be read
    is_root = os.geteuid() == 0
    if is_root:
        os.seteuid(NOBODY)
    try:
        yield
    finally:
        if is_root:
            os.seteuid(0)


def kernels_count(pid):
    server = psutil.Process(pid)
    rollups = (Path(f"/proc/{one.pid}/smaps_rollup").read_text() for one in (server, *server.children(True)))
    return KIB * sum(
        int(size) for text in rollups for size in re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", text)
    )


def test_forked_workers_count_once_and_a_descriptor_leak_is_found(tmp_path):
    models = [
        plain("forked", setup=FORKED),
        plain("files", setup=FILE_LIMIT, on_request=OPEN_FILE),
        plain("pool", setup=FILE_LIMIT, on_request=f"{OPEN_FILE}; del self.kept[:-80]"),
    ]
    with (
        Triton(tmp_path, models) as triton,
        Daemon(tmp_path, "--memory-limit", "1GiB", triton=triton) as daemon,
        Traffic(triton, {"files": 8, "pool": 8}),
    ):
        files = daemon.finding("resource_leak")
        assert (files["id"], files["suspect"]) == ("resource_leak:model/files:open_files", "files")
        assert "limit of 4,096" in files["summary"] and files["seconds_to_limit"] > 0

        leak = daemon.finding("leak", suspect="forked")
        truth = (GIB - kernels_count(triton.pid)) / LEAK_PER_SECOND
        print(f"time left: {leak['seconds_to_limit']:.0f} s; truth: {truth:.0f} s")
        assert leak["seconds_to_limit"] == pytest.approx(truth, rel=0.25)
        assert not daemon.findings("resource_leak", suspect="pool")

        host, resources = HostSampler(ServerSettings(triton_url=triton.url)), ResourceSampler()
        with without_privilege():
            sample = host.sample(fresh=True)
            resources.follow(sample, None)
            counts = {(one.role, one.resource): one.used for one in resources.sample(fresh=True).uses}
        estimate = sum(one.memory_bytes for one in sample.processes)
        print(f"estimate: {estimate / MIB:.0f} MiB; truth: {kernels_count(triton.pid) / MIB:.0f} MiB")
        assert estimate == pytest.approx(kernels_count(triton.pid), rel=0.1)
        assert counts["model/pool", "threads"] == psutil.Process(triton.stub_pids("pool")[0]).num_threads()
        if os.geteuid() == 0:
            assert "forked_workers" in {gap.name for gap in sample.gaps}
            assert ("model/pool", "memory_mappings") not in counts


def test_a_leak_in_a_pytriton_function_is_found_and_named(tmp_path):
    with (
        pytriton(tmp_path, {"leaky": 256 * KIB, "idle": 0}) as server,
        Daemon(tmp_path, triton=server) as daemon,
        Traffic(server, {"leaky": 4}),
    ):
        leak = daemon.finding("leak")
        print(leak["summary"], leak["remedy"])
        assert leak["models"] == ["leaky"]
        assert "PyTriton" in leak["summary"]
        assert "triton-access-token" in daemon.findings(id="blind_source:statistics")[0]["remedy"]
        assert daemon.series("host/model/leaky") and daemon.series("host/model/idle")


@dataclass(frozen=True)
class LikeVllm(Model):
    """As vLLM's backend does, it hands each request to its engine and returns, and counts tokens."""

    hang_file: str = ""
    metric: str = "vllm:generation_tokens_total"

    def write(self, repository, version=1):
        super().write(repository, version)
        (repository / self.name / "1/model.py").write_text(f"""
import os
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def initialize(self, args):
        self.family = pb_utils.MetricFamily({self.metric!r}, "", pb_utils.MetricFamily.COUNTER)
        self.tokens = self.family.Metric(labels={{"model": args["model_name"], "version": "1"}})
        self.waiting = []

    def execute(self, requests):
        for request in requests:
            if os.path.exists({self.hang_file!r}):
                self.waiting.append((request.get_response_sender(), b"x" * {512 * KIB}))
            else:
                self.tokens.increment(20)
                request.get_response_sender().send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
""")


@pytest.mark.parametrize(
    ("engine", "kind"),
    [({}, "model_stalled"), ({"metric": "of_no_use", "config": LLMAPI_INPUT}, "leak_or_hang")],
    ids=["vLLM", "the LLM API"],
)
def test_a_hung_llm_engine_is_not_called_a_leak(tmp_path, engine, kind):
    import numpy as np
    from tritonclient import grpc

    hang = tmp_path / "hang"
    with (
        Triton(tmp_path, [LikeVllm("llm", responses=1, hang_file=str(hang), **engine)]) as triton,
        Daemon(tmp_path, triton=triton) as daemon,
        closing(grpc.InferenceServerClient(triton.grpc_address)) as client,
    ):
        prompt = grpc.InferInput("IN", [1, 4], "FP32").set_data_from_numpy(np.ones((1, 4), np.float32))
        client.start_stream(lambda result, error: None)

        def send_until(condition, what):
            def send():
                client.async_stream_infer("llm", [prompt])
                return condition()

            return daemon.until(send, 240, what)

        def model():
            return next(one for one in daemon.status()["models"] if one["name"] == "llm")

        try:
            send_until(lambda: model()["requests"] >= 20, "healthy traffic")
            assert model()["pending"] < 5
            hang.touch()
            stall = send_until(lambda: daemon.findings(kind), "the hang")[0]
            assert stall["suspect"] == "llm"
            send_until(lambda: daemon.series("host/model/llm")["verdict"] in ("leak", "backlog"), "a verdict")
            assert not daemon.findings("leak")
        finally:
            client.stop_stream(cancel_requests=True)


def look(triton, **settings):
    urls = {"triton_url": triton.url, "triton_metrics_url": triton.metrics_url, "triton_timeout": "60s"}
    with closing(Sources(ServerSettings(**urls | settings), SteadyClock())) as sources:
        return sources.look()


def test_an_embedded_server_with_namespaces_and_odd_names(tmp_path):
    plain("same").write(tmp_path / "other")
    rename = ["sh", "-c", f'ln -s "$0" {tmp_path}/frontend && exec {tmp_path}/frontend "$@"']
    args = ["--model-namespacing=true", f"--model-repository={tmp_path / 'other'}"]
    with Triton(tmp_path, [plain("same"), plain("llama3:8b")], args=args, wrapper=rename) as triton:
        host = HostSampler(ServerSettings(triton_url=triton.url))
        elsewhere = HostSampler(ServerSettings(triton_url="127.0.0.1:9"))
        with without_privilege():
            server = host.sample(fresh=True).server
            assert elsewhere.sample(fresh=True).server is None
        assert (server.pid, server.launch) == (triton.pid, "embedded")

        with Traffic(triton, {"llama3:8b": 5}, grpc=["llama3:8b"]):
            wait_for(lambda: look(triton).triton.stats["llama3:8b"].succeeded, 60, "a counted request")
        seen = look(triton).triton
        assert set(seen.stats) == {"same", "llama3:8b"}
        assert set(seen.configs) == {"llama3:8b"}
        assert [(gap.name, "`same`" in gap.detail) for gap in seen.gaps] == [("namespaces", True)]


def test_a_server_with_its_http_api_off_is_watched_through_its_metrics(tmp_path):
    with closing(Triton(tmp_path, [plain("embed")], args=["--allow-http=false"])) as triton:
        triton.start(wait=False)
        wait_for(lambda: look(triton).metrics, 180, triton.log, every=1)
        with Traffic(triton, {"embed": 5}, grpc=["embed"]):
            wait_for(lambda: look(triton).triton.stats["embed"].succeeded, 60, "a counted request")
        seen = look(triton)
        assert seen.host.server.pid == triton.pid
        assert [(gap.name, "--allow-http=true" in gap.fix) for gap in seen.triton.gaps] == [("http", True)]


def test_abbreviated_flags_are_read_as_triton_reads_them(tmp_path):
    args = ["--model-control=explicit", "--load-m", "*", "--strict-r=false"]
    with Triton(tmp_path, [plain("one")], args=args) as triton:
        server = look(triton).host.server
        assert (server.control_mode, server.strict_readiness) == ("explicit", False)
        assert urllib3.request("POST", f"{triton.url}/v2/repository/models/one/load").status == 200
