"""The explainer, given verdicts and a server's state directly."""

from dataclasses import replace

from triton_watchdog.accounting.account import Account, Costs
from triton_watchdog.accounting.limits import Limit
from triton_watchdog.accounting.ownership import others_totals
from triton_watchdog.accounting.readings import Memory
from triton_watchdog.accounting.time_left import with_time_left
from triton_watchdog.config.daemon import Settings
from triton_watchdog.core.observation import (
    HostSample,
    IndexEntry,
    MetricsSample,
    ModelStats,
    Observation,
    ServerProcess,
    TritonSample,
)
from triton_watchdog.core.units import GIB
from triton_watchdog.core.verdicts import Event, SeriesReport
from triton_watchdog.detect.other_programs import as_another_programs
from triton_watchdog.explain.check import ServerView
from triton_watchdog.explain.explainer import Explainer, ExplainerState

PYTHON = {"backend": "python", "instance_group": [{"kind": "KIND_CPU", "count": 1}]}
ONNX = PYTHON | {"backend": "onnxruntime"}
DECOUPLED = PYTHON | {"model_transaction_policy": {"decoupled": True}}
STAND_IN = PYTHON | {"parameters": {"triton_watchdog_sleep": {"string_value": "1"}}}


def series(name, verdict, suspect=None, **fields):
    values = {
        "memory_bytes": 6 * GIB,
        "limit_bytes": 16 * GIB,
        "candidates": (suspect,) if suspect else (),
        "events": (Event(2, verdict),),
    }
    return SeriesReport(name, verdict=verdict, suspect=suspect, **values | fields)


def leak(name, gib_per_hour=1.0, suspect="stream", driver="requests", **fields):
    return series(name, "leak", suspect, driver=driver, bytes_per_hour=gib_per_hour * GIB, **fields)


def growing(name, gib_per_hour, verdict="growing", **fields):
    return series(name, verdict, recent_bytes_per_hour=gib_per_hour * GIB, **fields)


class Server:
    """A container with 10 of its 16 GiB free. Change an attribute, then call `explain` for the next cycle."""

    def __init__(self, configs=None, state=None, **attributes):
        self.configs = dict.fromkeys(("stream", "a", "b", "other"), PYTHON) if configs is None else configs
        self.version, self.control_mode, self.arguments, self.is_strict = "2.51.0", "explicit", (), True
        self.ownership, self.used, self.is_up, self.time = "own", 6, True, 100
        self.index, self.processes, self.sources, self.others, self.diagnoses = [], (), (), (), {}
        self.costs, self.pending, self.requests = Costs(), {}, 0
        self.clock_steps = 0
        self.settings, self.launch, self.engines = Settings(), "plain", {}
        self.repositories = ()
        vars(self).update(attributes)
        self.account = Account(Observation(0))
        self.explainer = Explainer(10, 1800, state or ExplainerState())

    def explain(self, *reports, after=10):
        self.time += after
        memory = Memory()
        for one in reports:
            gpu = "/".join(one.name.split("/")[:2])
            memory.ownership[one.name] = self.ownership
            memory.limits[one.name] = (
                Limit("of GPU", 40 * GIB, 80 * GIB, gpu)
                if gpu.startswith("gpu/")
                else Limit("container limit", self.used * GIB, 16 * GIB, "host/container")
            )
        timed = with_time_left(reports, memory.limits)
        others = others_totals(timed, memory.ownership)
        self.account = self.account.after(replace(self._observation(), clock_steps=self.clock_steps))
        view = ServerView(
            replace(self.account, memory=memory, costs=self.costs),
            [as_another_programs(one) if one.name in others else one for one in timed],
            sources=self.sources,
            others=self.others,
            settings=self.settings,
            diagnoses=self.diagnoses,
        )
        found = self.explainer.findings(view)
        return [
            one
            for one in found
            if one.kind not in ("advisory", "model_config") and not one.kind.startswith("action")
        ]

    def _observation(self):
        if not self.is_up:
            return Observation(self.time, HostSample(None))
        process = ServerProcess(
            7, 0, self.arguments, self.repositories, self.control_mode, self.is_strict, 7, self.launch
        )
        index = [*(IndexEntry(name, "1", "READY") for name in self.configs), *self.index]
        triton = TritonSample(
            self.version,
            dict.fromkeys(self.configs, ModelStats(self.requests, 0, 0)),
            tuple(index),
            self.configs,
        )
        return Observation(
            self.time,
            HostSample(process, self.processes),
            triton=triton,
            metrics=MetricsSample(self.pending, engines=self.engines),
            triton_answers=True,
        )


def explain(*reports, **attributes):
    return Server(**attributes).explain(*reports)
