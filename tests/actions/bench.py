"""The real samplers and ActionService beside a real Triton. Only the findings are given, so no test waits for one."""

import threading
from contextlib import closing

from tests.support.models import Model
from tests.support.waiting import wait_for
from triton_watchdog.accounting.loads import Load
from triton_watchdog.accounting.saved import LOADS_KEY, totals_of
from triton_watchdog.actions.service import ActionService
from triton_watchdog.config.daemon import Settings
from triton_watchdog.core.clock import SteadyClock
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.report import DaemonReport
from triton_watchdog.core.units import MIB
from triton_watchdog.pipeline.cycle import STATE_KEY, PipelineState, stored_account
from triton_watchdog.samplers.sources import Sources
from triton_watchdog.storage.slot import Slot
from triton_watchdog.storage.store import Store

INTERVAL = 0.25
PATIENCE = 120
# One request makes the model hold this much more.
GULP = 48 * MIB


def heavy(name, size=100 * MIB, setup="", **options):
    """Large enough to be worth a sleep or an unload."""
    return Model(name, setup=f"self.weights = b'w' * {size}\n{setup}", **options)


def held_back(name, hold, **options):
    """While the file `hold` exists, a load of it hangs."""
    return heavy(name, setup=f"while os.path.exists({str(hold)!r}): time.sleep(0.05)", **options)


def leak(model, series=None, seconds_to_limit=1.0, severity="critical"):
    return Finding(
        f"leak:{model}",
        "leak",
        severity,
        "A leak.",
        "",
        series=(series or f"host/model/{model}",),
        models=(model,),
        suspect=model,
        seconds_to_limit=seconds_to_limit,
    )


class Bench:
    def __init__(self, tmp_path, triton, **settings):
        defaults = {"triton_url": triton.url, "triton_metrics_url": triton.metrics_url, "allow_model": ["*"]}
        self.settings = Settings(**{**defaults, "interval": INTERVAL, "triton_timeout": 30, **settings})
        self.triton = triton
        self.given = []
        self.cycles = self.looks = 0
        self.before_each_look = lambda: None
        self._store = Store(tmp_path / "state")
        self._sources = Sources(self.settings, SteadyClock())
        self.account = stored_account(self._store, self.settings)
        self.actor = ActionService(self.settings, self._store, self._look)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self.actor.start()
        self._thread.start()
        self.pass_cycles(4)
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()
        with closing(self._store), closing(self._sources):
            self.actor.stop(5)
            Slot(self._store, STATE_KEY, PipelineState).save(PipelineState(totals_of(self.account)))
            Slot(self._store, LOADS_KEY, dict[str, Load]).save(self.account.loads)

    def pass_cycles(self, count):
        target = self.cycles + count
        wait_for(lambda: self.cycles >= target, PATIENCE, f"{count} cycles")

    def spring_leak(self, model, **details):
        """The model must be one that keeps a GULP of each request."""
        self.triton.infer(model)
        self.pass_cycles(4)
        self.triton.infer(model)
        self.given = [*self.given, leak(model, **details)]

    def ended(self, model, count=1):
        """Waits for that many records about the model, and returns the last."""

        def records():
            return [one for one in self.report.actions if one.model == model and one.outcome != "running"]

        wait_for(lambda: len(records()) >= count, PATIENCE, f"an action on {model}")
        return records()[count - 1]

    def finding(self, kind, **fields):
        def match():
            found = (one for one in self.actor.findings() if one.kind == kind)
            return next((one for one in found if all(getattr(one, k) == v for k, v in fields.items())), None)

        wait_for(match, PATIENCE, kind)
        return match()

    def _look(self):
        self.before_each_look()
        self.looks += 1
        return self.account.after(self._sources.look())

    def _run(self):
        while not self._stopping.wait(INTERVAL):
            findings = tuple(self.given)  # before the sample, which therefore shows what they are about
            self.account = self.account.after(self._sources.sample(30))
            self.report = self.actor.update(self.account, DaemonReport(None, (), findings))
            self.cycles += 1
