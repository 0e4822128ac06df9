"""The real daemon, with its default settings and a full history, beside a real Triton."""

import json
import os
import signal
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import urllib3

from tests.support.daemon import Daemon
from tests.support.fake_nvml import FakeGpu, FakeNvml
from tests.support.models import ensemble, plain
from tests.support.traffic import Load, Traffic
from tests.support.triton import Triton
from tests.support.waiting import wait_for
from triton_watchdog.accounting.loads import MAX_MODELS
from triton_watchdog.commands.child import Child
from triton_watchdog.commands.demo.ports import Port
from triton_watchdog.config.server import ServerSettings
from triton_watchdog.core.units import DAY, GIB
from triton_watchdog.pipeline.tracker import MAX_SERIES

from .meter import INTERVAL, Cost, measure, scrape
from .past import CONFIRM_AFTER, fill_history

EXPORTER = "prometheus-process-exporter"
PAIRS, PAIR_HALF_SECONDS = 5, INTERVAL
BUSY_MODELS = 4
MOST_CLIENTS = 100


@dataclass(frozen=True)
class Watched:
    folder: Path
    triton: Triton
    daemon: Daemon
    interval: int

    @property
    def program(self) -> dict[int, str]:
        return {self.daemon.pid: f"{self.daemon.url}/metrics"}

    def cost(self, seconds: int) -> Cost:
        with self.light_traffic():
            return measure(self.program, seconds)[0]

    def light_traffic(self) -> Traffic:
        """Enough to move every counter in every cycle."""
        names = list(self.triton.models)[:MOST_CLIENTS]
        gap = self.interval / 2
        loads = {name: Load(1 / gap, delay=gap * place / len(names)) for place, name in enumerate(names)}
        return Traffic(self.triton, loads)


@contextmanager
def watched(
    models: int, gpus: int = 0, *, interval: int = INTERVAL, has_history: bool = True, at_limits: bool = False
) -> Iterator[Watched]:
    """At the limits, ensembles make up the number of models, and processes of the past that of series."""
    served = [plain(f"model-{number}") for number in range(models)]
    if at_limits:
        served += [ensemble(f"ensemble-{number}", "model-0") for number in range(MAX_MODELS - models)]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="overhead-")))
        triton = stack.enter_context(Triton(folder, served))
        for model in triton.models:
            triton.infer(model)
        environment = _gpus(folder, triton, gpus) if gpus else {}
        settings = ServerSettings(
            triton_url=triton.url, triton_metrics_url=triton.metrics_url, triton_timeout=60
        )
        if has_history:
            fill_history(settings, folder / "state", environment, extra_series=MAX_SERIES if at_limits else 0)
        defaults = ["--interval", str(interval), "--confirm-after", str(CONFIRM_AFTER)]
        daemon = stack.enter_context(Daemon(folder, *defaults, triton=triton, env=environment))
        yield Watched(folder, triton, daemon, interval)
        _check_sight(daemon, models, gpus)
        if has_history:
            _check_history(daemon, MAX_SERIES if at_limits else 0)


def beside_exporter(server: Watched, seconds: int) -> list[Cost]:
    """Ours, then the exporter's. It has its default settings, and is told only which processes to watch."""
    config = server.folder / "exporter.yml"
    group = {"name": "{{.Comm}}", "cmdline": [str(server.triton.repository)]}
    config.write_text(json.dumps({"process_names": [group]}))
    with closing(Port()) as port, server.light_traffic():
        command = [EXPORTER, "-config.path", str(config), "-web.listen-address", port.address]
        exporter, url = (
            Child.logged(command, os.environ, server.folder / "exporter.log"),
            f"http://{port.address}/metrics",
        )
        try:
            page = wait_for(lambda: _try_scrape(url), what=EXPORTER)
            counts = [
                line.split()[-1]
                for line in page.splitlines()
                if line.startswith("namedprocess_namegroup_num_procs")
            ]
            assert sum(map(float, counts)) == len(server.triton.models) + 1, "it watches other processes"
            return measure(server.program | {exporter.pid: url}, seconds, server.interval)
        finally:
            exporter.stop(5)


def throughput_pairs(server: Watched) -> list[tuple[float, float]]:
    """Requests a second with and without the watchdog, from clients that send as fast as they can.

    Off is SIGSTOP. Each spell of on holds a whole cycle and a scrape, and whatever the daemon missed while off.
    """
    loads = dict.fromkeys(list(server.triton.models)[:BUSY_MODELS], Load(rate=1e6))

    def rate(*, on: bool) -> float:
        start, before = time.monotonic(), traffic.succeeded.total()
        os.kill(server.daemon.pid, signal.SIGCONT if on else signal.SIGSTOP)
        if on:
            scrape(f"{server.daemon.url}/metrics")
        time.sleep(PAIR_HALF_SECONDS)
        return float(traffic.succeeded.total() - before) / (time.monotonic() - start)

    with Traffic(server.triton, loads) as traffic:
        try:
            rate(on=False)  # a warm-up
            rates = [
                {on: rate(on=on) for on in ((True, False), (False, True))[pair % 2]} for pair in range(PAIRS)
            ]
        finally:
            os.kill(server.daemon.pid, signal.SIGCONT)
    assert not traffic.failed, traffic.last_error
    return [(pair[True], pair[False]) for pair in rates]


def _gpus(folder: Path, triton: Triton, count: int) -> dict[str, str]:
    """The server has a context on every GPU, and each model lives on one."""
    stubs = [pid for model in list(triton.models)[:MOST_CLIENTS] for pid in triton.stub_pids(model)]
    holders = [dict.fromkeys([triton.pid, *stubs[place::count]], GIB) for place in range(count)]
    nvml = FakeNvml(folder)
    nvml.set(*(FakeGpu(used=sum(processes.values()), processes=processes) for processes in holders))
    return dict(nvml.env)


def _check_sight(daemon: Daemon, models: int, gpus: int) -> None:
    """A daemon that is blind would be cheap for the wrong reason."""
    status = daemon.status()
    least = models + 1 + (models + 2 * gpus if gpus else 0)
    current = [series for series in status["series"] if series["last_seen"] > status["time"] - 2 * INTERVAL]
    assert len(current) >= least, f"{len(current)} series are sampled, not {least}"


def _check_history(daemon: Daemon, least_series: int) -> None:
    status = daemon.status()
    # Counts of files and threads take a few of the places, and are not listed.
    assert len(status["series"]) >= 0.99 * least_series, f"it has only {len(status['series'])} series"
    assert daemon.series("host/tritonserver")["verdict"] != "warming_up"
    rows = daemon.get("/api/v1/trace?series=host/tritonserver").data.decode().splitlines()[1:]
    assert status["time"] - float(rows[0].partition(",")[0]) > 29 * DAY, "the history is not full"


def _try_scrape(url: str) -> str | None:
    try:
        return scrape(url)
    except urllib3.exceptions.HTTPError:
        return None
