"""The real daemon, with a real leak confirmed and sent, so that a fault has something to destroy."""

import csv
import io
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from tests.support.daemon import Daemon, is_its_own
from tests.support.fake_nvml import FakeGpu, FakeNvml
from tests.support.models import leaking, plain
from tests.support.receiver import Receiver
from tests.support.traffic import Load, Traffic
from tests.support.triton import Triton
from tests.support.unreliable_proxy import UnreliableProxy
from triton_watchdog.core.units import GIB, KIB

SOURCES = ("host", "nvml", "triton", "triton_metrics")
GPU = FakeGpu(used=GIB)
LEAKY, SOUND, SERVER, GPU_SERIES = "host/model/leaky", "host/model/sound", "host/tritonserver", "gpu/GPU-0"
HEALTHY = (SOUND, SERVER, GPU_SERIES)
CONFIRM_AFTER = 30
MAY_LOSE_SECONDS = 60


@dataclass(frozen=True)
class Memory:
    """What the daemon knew at one moment."""

    time: float
    leak: dict
    series: dict
    history: np.ndarray  # of the leak: times and bytes


class Scene(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.wrapper = []  # for the daemon, from its next start

    def open(self):
        self.has_small_disk = self._mount_small_disk(self.folder / "state")
        self.nvml = FakeNvml(self.folder)
        self.nvml.set(GPU)
        self.webhook = self.enter_context(Receiver())
        self.triton = self.enter_context(Triton(self.folder, [plain("sound"), leaking("leaky", 128 * KIB)]))
        self.proxy = self.enter_context(UnreliableProxy(self.triton))
        self.enter_context(Traffic(self.triton, {"sound": Load(5, 5, 3), "leaky": Load(5, 7, 4)}))
        flags = [*self.proxy.flags, "--webhook-url", self.webhook.url, "--triton-timeout", "4s"]
        flags += ["--memory-limit", "6GiB"]  # near enough to page at once, and too far to be reached
        self.daemon = self.enter_context(Daemon(self.folder, *flags, env=self.nvml.env, wrapper=self.wrapper))
        self.daemon.finding("leak", suspect="leaky")
        self.daemon.until(lambda: self.webhook.events("leak"), what="the alert")

    @contextmanager
    def surviving(self):
        """The fault happens, and ends, inside this block. Afterwards all must be as it was."""
        before = self.memory()
        yield
        self.carries_on()
        self.assert_remembers(before)

    def carries_on(self, without=()):
        """These sources are reported as at fault, the others go on, and the server answers."""
        daemon = self.daemon
        daemon.until(lambda: all(daemon.source(name)["state"] != "ok" for name in without), what="the fault")
        now = daemon.status()["time"]
        for name in SOURCES:
            if name not in without:
                daemon.until(lambda name=name: (daemon.source(name)["last_success"] or 0) > now + 1, 90, name)
        watched = [GPU_SERIES] * ("nvml" not in without) + [SERVER, LEAKY] * self.triton.running
        for name in watched:
            daemon.until(
                lambda name=name: daemon.series(name)["last_seen"] > now + 1, 90, f"samples of {name}"
            )
        assert daemon.get("/healthz").status == 200
        families = {family.name for family in text_string_to_metric_families(daemon.metrics())}
        assert "triton_watchdog_memory_bytes" in families
        self.assert_no_false_leak()

    def assert_no_false_leak(self):
        status = self.daemon.status()
        events = {series["name"]: series["events"] for series in status["series"]}
        for name in HEALTHY:
            assert "leak" not in [event["verdict"] for event in events[name]], name
        findings = [*status["findings"], *(event["finding"] for event in self.webhook.events())]
        growth = [one for one in findings if one["kind"] in ("leak", "running_out") and is_its_own(one)]
        assert {one["series"][0] for one in growth} == {LEAKY}

    def memory(self):
        status = self.daemon.status()
        (leak,) = (finding for finding in status["findings"] if finding["kind"] == "leak")
        series = {one["name"]: one for one in status["series"]}
        return Memory(status["time"], leak, series, self.history(LEAKY))

    def history(self, series):
        rows = csv.DictReader(io.StringIO(self.daemon.get(f"/api/v1/trace?series={series}").data.decode()))
        return np.array([(float(row["time"]), float(row["memory_bytes"])) for row in rows])

    def assert_remembers(self, before):
        after = self.memory()
        for key in ("id", "since", "suspect"):
            assert after.leak[key] == before.leak[key]
        assert {event["finding"]["id"] for event in self.webhook.events("leak")} == {before.leak["id"]}
        assert "resolved" not in [event["event"] for event in self.webhook.events("leak")]

        safe_until = before.time - MAY_LOSE_SECONDS
        for name in (LEAKY, *HEALTHY):
            assert after.series[name]["samples"] >= before.series[name]["samples"] - MAY_LOSE_SECONDS
            old_events = [event for event in before.series[name]["events"] if event["time"] < safe_until]
            assert after.series[name]["events"][: len(old_events)] == old_events
        # Rows merge as they age, so the old points are compared with the new curve.
        old = before.history[before.history[:, 0] <= max(safe_until, before.history[5, 0])]
        assert after.history[0, 0] <= old[0, 0] + 10
        assert np.median(abs(np.interp(old[:, 0], *after.history.T) / old[:, 1] - 1)) < 0.05

    def _mount_small_disk(self, folder):
        folder.mkdir()
        mount = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", folder]
        if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
            return False
        self.callback(subprocess.run, ["umount", "--lazy", folder], check=True)
        return True
