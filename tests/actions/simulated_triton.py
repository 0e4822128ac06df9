"""A small model of Triton's model control, and of the machine's clocks, so that days pass in milliseconds.

It follows what tests/actions/test_operator.py and test_recycle.py see a real server do: loads and unloads of a model
wait for each other; a rolling reload leaves the index READY; an ensemble goes and comes with its step; a failed load
of a served model changes nothing; a plain load of an unchanged model does nothing.
"""

import itertools
import os
from collections import deque
from contextlib import nullcontext
from dataclasses import dataclass, field, replace

from triton_watchdog.accounting.account import Costs
from triton_watchdog.actions.sleep import stand_in
from triton_watchdog.core.http import HttpError
from triton_watchdog.core.observation import (
    HostSample,
    IndexEntry,
    MetricsSample,
    ModelStats,
    Observation,
    Process,
    ServerProcess,
    TritonSample,
)
from triton_watchdog.core.report import Cost
from triton_watchdog.core.units import GIB, MIB
from triton_watchdog.triton.client import TritonError
from triton_watchdog.triton.model_files import FolderScan

MODELS = {"py": "python", "onnx": "onnxruntime"}
ENSEMBLE, STEP = "chain", "py"
LOAD_SECONDS, UNLOAD_SECONDS = 8, 3
WEIGHTS, POOL = 300 * MIB, 200 * MIB
NO_SUCH_PID = 2**23


class Clocks:
    """Stands in for the module `time`."""

    CLOCK_BOOTTIME = None

    def __init__(self):
        self.uptime, self.boot = 1000.0, 1.8e9

    def time(self):
        return self.boot + self.uptime

    def monotonic(self):
        return self.uptime

    def clock_gettime(self, _):
        return self.uptime


@dataclass
class Folder:
    changed_at: float
    revision: int = 0
    exists: bool = True


@dataclass
class Copy:
    config: dict
    revision: int
    pid: int
    start_ticks: int
    requests: int = 0

    @property
    def is_stand_in(self):
        return stand_in.note(self.config) is not None

    @property
    def bytes(self):
        return 30 * MIB if self.is_stand_in else WEIGHTS + POOL * bool(self.requests)


@dataclass
class Slot:
    served: Copy | None = None
    coming: Copy | None = None
    going: Copy | None = None
    error: str = ""
    calls: deque = field(default_factory=deque)  # generators, which yield the seconds that they take
    busy_until: float = 0.0


class SimulatedTriton:
    def __init__(self, clocks):
        self.clocks, self._pids = clocks, itertools.count(NO_SUCH_PID)
        self.folders = {name: Folder(clocks.time() - 100) for name in MODELS}
        self.loads_fail = False
        self.is_frozen = False
        self.start()

    def start(self):
        self.server = ServerProcess(next(self._pids), 0, (), ("/",), "explicit", False, self._ticks())
        self.slots = {name: Slot(self._copy(name) if self.folders[name].exists else None) for name in MODELS}
        self.wants_ensemble = True

    def submit(self, name, call):
        self.slots[name].calls.append(call)
        self.advance(0)

    def advance(self, seconds):
        end = self.clocks.uptime + seconds
        while due := [slot for slot in self.slots.values() if slot.calls and slot.busy_until <= end]:
            slot = min(due, key=lambda one: one.busy_until)
            self.clocks.uptime = max(self.clocks.uptime, slot.busy_until)
            try:
                slot.busy_until = self.clocks.uptime + next(slot.calls[0])
            except StopIteration:
                slot.calls.popleft()
        self.clocks.uptime = end

    def loading(self, name, config=None, seconds=LOAD_SECONDS):
        """Returns the error, if there is one."""
        slot, folder = self.slots[name], self.folders[name]
        if not folder.exists:
            return "failed to poll from model repository"
        old = slot.served
        if config is None and old and old.revision == folder.revision and not old.is_stand_in:
            return None
        new = slot.coming = self._copy(name, config)
        if seconds:
            yield seconds
        slot.coming = None
        if self.loads_fail and not new.is_stand_in:
            slot.error = "" if old else "out of memory"
            return "out of memory"
        slot.served, slot.error = new, ""
        return None

    def unloading(self, name):
        slot = self.slots[name]
        if slot.served:
            slot.going, slot.served = slot.served, None
            yield UNLOAD_SECONDS
            slot.going = None

    def serves(self, name):
        return (
            self.wants_ensemble and self.serves(STEP) if name == ENSEMBLE else bool(self.slots[name].served)
        )

    def index(self):
        entries = [IndexEntry(ENSEMBLE, "1", "READY" if self.serves(ENSEMBLE) else "UNAVAILABLE")]
        for name, slot in self.slots.items():
            state = (
                "READY" if slot.served else "LOADING" if slot.coming else "UNLOADING" if slot.going else None
            )
            if self.folders[name].exists:
                entries.append(
                    IndexEntry(name, "1", state or "UNAVAILABLE", "" if state else slot.error or "unloaded")
                )
        return entries

    def configs(self):
        chain = {"ensemble_scheduling": {"step": [{"model_name": STEP}]}}
        served = {name: slot.served.config for name, slot in self.slots.items() if slot.served}
        return served | ({ENSEMBLE: chain} if self.serves(ENSEMBLE) else {})

    def observation(self, first_boot):
        processes, in_server = [], 50 * MIB
        for name, slot in self.slots.items():
            for copy in filter(None, (slot.served, slot.coming, slot.going)):
                if copy.config["backend"] == "python":
                    processes.append(
                        Process(
                            copy.pid,
                            first_boot + copy.start_ticks / os.sysconf("SC_CLK_TCK"),
                            f"model/{name}",
                            copy.bytes,
                            name,
                            is_stub=True,
                            start_ticks=copy.start_ticks,
                        )
                    )
                else:
                    in_server += copy.bytes
        host = HostSample(
            self.server, (Process(self.server.pid, 0, "tritonserver", in_server), *processes), 64 * GIB
        )
        seen = Observation(self.clocks.time(), host, clock_steps=self.clocks.boot - first_boot)
        if self.is_frozen:
            return seen
        configs = self.configs()
        counts = {name: self.slots[name].served.requests if name in MODELS else 0 for name in configs}
        stats = {name: ModelStats(count, 0, count) for name, count in counts.items()}
        triton = TritonSample("2.51.0", stats, tuple(self.index()), configs)
        return replace(seen, triton=triton, metrics=MetricsSample(dict.fromkeys(configs, 0)))

    def costs(self):
        copies = {name: slot.served for name, slot in self.slots.items() if slot.served}
        return Costs(
            {
                name: Cost(WEIGHTS, None, max(copy.bytes - WEIGHTS, 0), "measured")
                for name, copy in copies.items()
            }
        )

    def scan(self, path):
        folder = self.folders[path.name]
        return FolderScan(str(folder.revision), WEIGHTS, folder.changed_at, str(path), folder.changed_at)

    def _copy(self, name, config=None):
        on_disk = {
            "name": name,
            "backend": MODELS[name],
            "instance_group": [{"kind": "KIND_CPU", "count": 1}],
        }
        return Copy(config or on_disk, self.folders[name].revision, next(self._pids), self._ticks())

    def _ticks(self):
        return int(self.clocks.uptime * os.sysconf("SC_CLK_TCK"))


class SimulatedClient:
    """TritonClient's calls. `world` hears of each load and unload, and gets turns while a load runs."""

    def __init__(self, triton, world):
        self._triton, self._world = triton, world

    def within(self, _seconds):
        return nullcontext()

    def index(self):
        self._need_answer()
        return self._triton.index()

    def config(self, model):
        self._need_answer()
        if not self._triton.serves(model):
            raise TritonError(404, "unknown model")
        return self._triton.configs()[model]

    def load(self, model, config=None, files=None):
        triton, server, answers = self._triton, self._triton.server, []

        def call():
            self._world.watchdog_loads(model, config)
            answers.append((yield from triton.loading(model, config)))

        triton.submit(model, call())
        while not answers:
            self._world.take_turn()
            triton.advance(LOAD_SECONDS / 2)
            if triton.server != server:
                raise HttpError("unreachable", "Connection reset")
        if answers[0]:
            raise TritonError(400, answers[0])
        self._world.watchdog_knows_it_is_served(model)

    def unload(self, model):
        self._world.watchdog_unloads(model)
        self._triton.submit(model, self._triton.unloading(model))

    def _need_answer(self):
        if self._triton.is_frozen:
            raise HttpError("timeout", "no answer")
