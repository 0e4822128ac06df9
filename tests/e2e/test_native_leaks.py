"""The heap sampler in a real Triton, with backends written in C++."""

import gzip
import json
import os
import signal
import zipfile

import psutil
import pytest

from tests.support.daemon import Daemon, command
from tests.support.models import Model
from tests.support.native import FRAGMENTS, NativeModel, preloading
from tests.support.receiver import Receiver
from tests.support.traffic import Traffic
from tests.support.triton import Triton
from tests.support.waiting import wait_for
from triton_watchdog.core.units import MIB

pytestmark = pytest.mark.e2e

KEEPS = NativeModel(
    "keeps", "static std::map<int, std::string> seen; seen[seen.size()] = std::string(40000, 'x');"
)
INFER = {"library": "libtriton_keeps.so", "function": "Instance::Infer"}


def test_a_backends_leak_is_named_wherever_a_person_looks(tmp_path):
    heaps = ["--probe-dir", tmp_path / "heaps"]
    with (
        Receiver() as webhook,
        Triton(tmp_path, [KEEPS, NativeModel("clean")], env=preloading(heaps[1])) as triton,
        Daemon(
            tmp_path, *heaps, "--memory-limit", "1Gi", "--webhook-url", webhook.url, triton=triton
        ) as daemon,
        Traffic(triton, {"keeps": 20, "clean": 20}) as traffic,
    ):
        finding = daemon.finding("leak", suspect="keeps", severity="critical")
        wait_for(lambda: webhook.events("leak"), 60, "the alert")
        shown = [finding["summary"], command("status", "--listen", daemon.address).stdout]
        page, profile = (
            daemon.get("/").data.decode(),
            daemon.get("/api/v1/heap?series=host/tritonserver").data,
        )
        doctor = json.loads(command("doctor", "--json", *triton.flags, *heaps).stdout)
        daemon.stop()
        assert command("bundle", tmp_path / "b.zip", "--state-dir", daemon.state_dir).returncode == 0
    assert not traffic.failed
    assert finding["allocated_by"][0] == webhook.events("leak")[0]["finding"]["allocated_by"][0] == INFER
    assert all("Instance::Infer" in text for text in (*shown, page))
    assert "api/v1/heap?series=host%2Ftritonserver" in page
    assert next(one["state"] for one in doctor["checks"] if one["name"] == "heap") == "ok"
    with zipfile.ZipFile(tmp_path / "b.zip") as bundle:
        (entry,) = json.loads(bundle.read("manifest.json"))["heaps"]
        assert all(
            b"Instance::Infer" in gzip.decompress(one) for one in (profile, bundle.read(entry["file"]))
        )


def test_soak_names_the_function(tmp_path):
    with (
        Triton(tmp_path, [KEEPS], env=preloading(tmp_path / "heaps")) as triton,
        Traffic(triton, {"keeps": 20}),
    ):
        flags = [*triton.flags, "--probe-dir", tmp_path / "heaps", "--markdown", tmp_path / "soak.md"]
        assert command("soak", *flags, "--", "sleep", "60", timeout=240).returncode == 1
    assert "The stack: `Instance::Infer` " in (tmp_path / "soak.md").read_text()


def test_memory_that_malloc_keeps_is_told_from_a_leak_and_the_remedy_works(tmp_path):
    models, env = [NativeModel("holes", FRAGMENTS)], preloading(tmp_path / "heaps")
    with (
        Triton(tmp_path, models, env=env) as triton,
        Daemon(tmp_path, "--probe-dir", tmp_path / "heaps", triton=triton) as daemon,
        Traffic(triton, {"holes": 15}),
    ):
        (finding,) = daemon.until(
            lambda: [one for one in daemon.findings("leak") if "Little of it" in one["summary"]],
            180,
            "the allocator",
        )
    assert finding["allocated_by"] == []
    settings = dict(
        word.rstrip(".").split("=") for word in finding["remedy"].split() if word.startswith("MALLOC_")
    )
    with Triton(tmp_path / "again", models, env=env | settings) as triton:
        before = psutil.Process(triton.pid).memory_info().rss
        for _ in range(1000):  # which took 70 MiB
            triton.infer("holes")
        assert psutil.Process(triton.pid).memory_info().rss - before < 15 * MIB


def test_a_killed_stub_says_what_held_its_heap(tmp_path):
    model = Model("table", f"self.kept.append(np.ones({100 * MIB}, np.uint8))")
    with (
        Triton(tmp_path, [model], env=preloading(tmp_path / "heaps")) as triton,
        Daemon(tmp_path, "--probe-dir", tmp_path / "heaps", triton=triton) as daemon,
    ):
        triton.infer("table")
        os.kill(triton.stub_pids("table")[0], signal.SIGKILL)
        finding = daemon.finding("instance_died")
    assert finding["allocated_by"][0]["library"].startswith("_multiarray_umath")
    assert "100 MiB of the heap of model `table`" in finding["evidence"][-1]
