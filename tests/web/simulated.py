"""A made-up server behind the real pipeline, actions (all off) and incident log: days of history in seconds."""

from dataclasses import dataclass, replace

from tests.support.monitoring_reports import NOW
from triton_watchdog.accounting.server import RECYCLE_MARKER
from triton_watchdog.actions.service import ActionService
from triton_watchdog.config.daemon import Settings
from triton_watchdog.core.observation import (
    Gpu,
    GpuSample,
    HostSample,
    IndexEntry,
    ModelStats,
    Observation,
    Process,
    ResourceSample,
    ServerProcess,
    TritonSample,
    Usage,
)
from triton_watchdog.core.report import ResourceUse
from triton_watchdog.core.units import GIB, HOUR, MIB, MINUTE
from triton_watchdog.pipeline.cycle import Pipeline
from triton_watchdog.record.incidents import IncidentLog
from triton_watchdog.record.snapshot import SnapshotWriter
from triton_watchdog.storage.store import Store

GPU = "GPU-5f3c9a1e-7b42-4d08-9c61-0e2ab7d4f813"
STEP = 20 * MINUTE
CONFIRM_AFTER = 8 * HOUR
REQUESTS_PER_STEP = 2000


@dataclass
class Model:
    name: str
    size: int = 200 * MIB
    leak: float = 0  # bytes for each hour of traffic
    gpu_size: int = 0
    gpu_leak: float = 0
    backend: str = "python"
    is_loaded: bool = True
    busy_steps: int = 0
    loads: int = 0
    recycles: int = 0
    is_dead: bool = False

    def memory(self, size, leak):
        return int(size + leak * self.busy_steps * STEP / HOUR)

    @property
    def config(self):
        if self.backend == "ensemble":
            return {"platform": "ensemble", "ensemble_scheduling": {"step": []}}
        marker = (
            {"parameters": {RECYCLE_MARKER: {"string_value": str(self.recycles)}}} if self.recycles else {}
        )
        return {"backend": self.backend, "instance_group": [{"kind": "KIND_CPU", "count": 1}], **marker}

    def reload(self, *, as_a_recycle):
        self.busy_steps, self.loads, self.recycles = 0, self.loads + 1, self.recycles + as_a_recycle


class SimulatedServer:
    """A `View` for the web server. Change `models` or call `kill`, then let time `run`."""

    def __init__(self, models, limit=16 * GIB, control_mode="explicit", **settings):
        self.models = {model.name: model for model in models}
        self.limit, self.control_mode, self.silences = limit, control_mode, ()
        self.is_up, self._starts, self._oom_kills, self._steps = True, 1, 0, 0
        self._settings, self._report = (
            Settings(server_name="triton-0", confirm_after=CONFIRM_AFTER, **settings),
            None,
        )
        self._start_watchdog()

    def _start_watchdog(self):
        settings, self._store = self._settings, Store(self._settings.state_dir)
        self._pipeline = Pipeline(settings, interval=STEP, confirm_after=CONFIRM_AFTER, store=self._store)
        self._actions = ActionService(settings, self._store, lambda: self._pipeline.account)
        self._incidents = IncidentLog(self._store, CONFIRM_AFTER, self._pipeline.tracker.latest_time)
        self.trace, self.incident_trace = self._pipeline.trace, self._incidents.trace

    def run(self, seconds):
        for _ in range(round(seconds / STEP)):
            self._steps += 1
            for place, model in enumerate(self.models.values()):
                is_busy = (self._steps + 5 * place) % (12 + place) < 8 + place // 2  # each to its own rhythm
                model.busy_steps += self.is_up and model.is_loaded and is_busy
            self._cycle(NOW + self._steps * STEP)
        return self

    def kill(self):
        self.is_up, self._oom_kills = False, self._oom_kills + 1
        self._cycle(self._report.time + 10)  # after a whole step, the kill could be any process's
        return self

    def start(self):
        self.is_up, self._starts = True, self._starts + 1
        for model in self.models.values():
            model.busy_steps = 0
        return self

    def save(self):
        """To its `state_dir`, as the daemon does every few samples."""
        SnapshotWriter(self._store, self._settings).save(self._report, self._pipeline.observation)
        self._pipeline.save()
        return self

    def lose_power(self, seconds):
        """Triton and the watchdog die together, and both start again after this long."""
        self.save().close()
        self._steps += round(seconds / STEP)
        self._start_watchdog()
        return self.start()

    def close(self):
        self._pipeline.close()
        self._store.close()

    def report(self):
        return self._report

    def stalled(self):
        return None

    def _cycle(self, now):
        report = self._pipeline.evaluate(self._observation(now))
        report = self._actions.update(self._pipeline.account, report)
        self._incidents.update(report, now, self.trace)
        self._report = replace(report, incidents=self._incidents.incidents, silences=self.silences)

    def _observation(self, now):
        start = self._starts
        loaded = [model for model in self.models.values() if model.is_loaded and self.is_up]
        pids = {name: 100 + place for place, name in enumerate(self.models)}
        inside = sum(
            model.memory(model.size, model.leak) for model in loaded if model.backend == "onnxruntime"
        )
        processes = [Process(start, NOW, "tritonserver", GIB + inside, start_ticks=start)] * self.is_up
        on_gpu = {start: 2 * GIB} if self.is_up else {}
        for model in loaded:
            if model.backend == "python":
                pid, size = pids[model.name], model.memory(model.size, model.leak)
                role = f"model/{model.name}"
                stub = Process(
                    pid, NOW, role, size, model.name, is_stub=True, start_ticks=start + 1000 * model.loads
                )
                processes.append(replace(stub, memory_bytes=0, zombie=True) if model.is_dead else stub)
                if model.gpu_size:
                    on_gpu[pid] = model.memory(model.gpu_size, model.gpu_leak)
        server = ServerProcess(start, NOW, ("tritonserver",), (), self.control_mode, True, start)
        host = HostSample(
            server if self.is_up else None,
            tuple(processes),
            available_bytes=64 * GIB,
            container=Usage(sum(one.memory_bytes for one in processes), self.limit),
            container_oom_kills=self._oom_kills,
        )
        gpu = GpuSample("550.54", (Gpu(GPU, "A100", 0, Usage(sum(on_gpu.values()), 40 * GIB), on_gpu),))
        if not self.is_up:
            return Observation(now, host, gpu)
        triton = TritonSample(
            "2.51.0",
            {model.name: ModelStats(model.busy_steps * REQUESTS_PER_STEP, 0, 0) for model in loaded},
            tuple(
                IndexEntry(name, "1", *(("READY", "") if model.is_loaded else ("UNAVAILABLE", "unloaded")))
                for name, model in self.models.items()
            ),
            {model.name: model.config for model in loaded},
        )
        files = ResourceSample((ResourceUse("tritonserver", "open_files", 212, 1024),))
        return Observation(now, host, gpu, triton, triton_answers=True, resources=files)


def small_server(**options):
    models = [Model("tagger", leak=200 * MIB), Model("vision", gpu_size=6 * GIB), Model("embed")]
    return SimulatedServer(models, **options)


def busy_server():
    """24 models. Six leak under the container's limit, the fastest named last, and one leaks on the GPU."""
    rates = {"asr": 4, "bert": 6, "caption": 9, "detect": 13, "embed": 20, "tagger": 45}
    healthy = "classify dedupe denoise langid ner ocr parse rank rerank segment spell summarize tokenize"
    return SimulatedServer(
        [
            *(Model(name, leak=rate * MIB) for name, rate in rates.items()),
            Model("vision", 900 * MIB, gpu_size=6 * GIB, gpu_leak=60 * MIB),
            *(Model(name, (60 + 23 * place) * MIB) for place, name in enumerate(healthy.split())),
            Model("resnet", backend="onnxruntime"),
            Model("yolo", backend="onnxruntime"),
            Model("search", backend="ensemble"),
            Model("speech", backend="ensemble"),
        ],
        limit=10 * GIB,
    )
