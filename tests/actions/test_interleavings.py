"""The watchdog's actions, interleaved with all that an operator, a crash or a clock can do to them."""

from collections import Counter, deque
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from structlog.testing import capture_logs

from tests.actions.simulated_triton import ENSEMBLE, MODELS, Clocks, SimulatedClient, SimulatedTriton
from triton_watchdog.accounting.account import Account
from triton_watchdog.accounting.saved import restored_models, totals_of
from triton_watchdog.actions import control, execution, loop
from triton_watchdog.actions.loop import ActionLoop
from triton_watchdog.actions.safety import unchanged
from triton_watchdog.actions.sleep import eligibility, sleepers
from triton_watchdog.config.daemon import Settings
from triton_watchdog.core.observation import Observation
from triton_watchdog.core.report import DaemonReport
from triton_watchdog.core.units import DAY, HOUR, MINUTE
from triton_watchdog.storage.store import Store
from triton_watchdog.triton import model_files

INTERVAL, TIMEOUT = 10, MINUTE
LONGEST_JOB = 12 * TIMEOUT
MODES = {
    "rolling": {"recycle_idle_after": INTERVAL},
    "downtime": {"recycle_idle_after": INTERVAL, "allow_downtime": True, "memory_limit": 1},
    "sleep": {"sleep_idle_after": INTERVAL},
}
ON_A_MODEL = ("unload", "load", "override", "edit", "remove", "request")
OTHERS = (
    "kill",
    "restart_triton",
    "clock_forward",
    "clock_back",
    "unload_ensemble",
    "flip_loads",
    "flip_frozen",
)
EVENTS = st.sampled_from(
    [*((kind, name) for kind in ON_A_MODEL for name in MODELS), *((kind,) for kind in OTHERS)]
)
# Each comes at one of the watchdog's next looks, file checks or loads. Jobs need some quiet ones to get anywhere.
TURNS = st.lists(st.none() | st.none() | st.just(("kill",)) | EVENTS, max_size=10)


class Killed(BaseException):
    pass


class World(RuleBasedStateMachine):
    def __init__(self, mode, outcomes):
        super().__init__()
        self.outcomes, self.turns, self.faults = outcomes, deque(), []
        self.clocks, self.store = Clocks(), Store(None)
        self.triton = SimulatedTriton(self.clocks)
        times = {"interval": INTERVAL, "action_timeout": TIMEOUT, "action_cooldown": INTERVAL}
        self.settings = Settings(allow_model=["*"], max_actions_per_day=999, **times, **MODES[mode])
        self.patch = pytest.MonkeyPatch()
        for module in (control, execution, sleepers, unchanged):
            self.patch.setattr(module, "time", self.clocks)
        self.patch.setattr(control, "TritonClient", lambda _: SimulatedClient(self.triton, self))
        # The lock is machine-wide, so tests that run at the same time would take it from each other.
        self.patch.setattr(loop, "exclusive", lambda *_: nullcontext())
        self.patch.setattr(unchanged, "folder", self.folder)
        self.patch.setattr(model_files, "scan", self.scan)
        self.patch.setattr(execution, "pid_exists", lambda pid: pid == self.triton.server.pid)
        self.patch.setattr(model_files, "selected_versions", lambda *_: [1])
        self.patch.setattr(eligibility, "obstacle", self.obstacle)
        self.forget_operator()
        self.account = Account(Observation(0))
        self.start_watchdog()

    # The rules

    @initialize()
    def serve_and_go_idle(self):
        self.cycle()
        for name in MODELS:
            self.request(name)
        self.cycle()

    @rule(event=EVENTS)
    def between_cycles(self, event):
        try:
            getattr(self, event[0])(*event[1:])
        except Killed:
            self.start_watchdog()

    @rule(turns=TURNS, name=st.sampled_from(list(MODELS)))
    def during_an_action(self, turns, name):
        self.request(name)
        self.turns = deque(turns)
        for _ in range(3):
            self.cycle()

    def teardown(self):
        try:
            self.turns.clear()
            self.triton.loads_fail = self.triton.is_frozen = False
            for pause in (0, 0, HOUR, 0, 0):
                self.triton.advance(pause)
                self.cycle()
            assert self.loop.journal.job is None, "a job hangs"
            assert not self.loop.journal.outages
            for name in self.wanted:
                assert self.triton.serves(name), f"{name} is left unserved"
            self.outcomes.update(record.outcome for record in self.loop.journal.records)
            assert not any("unexpected" in record.detail for record in self.loop.journal.records)
        finally:
            self.patch.undo()

    # The watchdog

    def start_watchdog(self):
        """A new watchdog knows the stored loads, and no step of the clock."""
        self.first_boot = self.clocks.boot
        models = restored_models(totals_of(self.account), self.account.loads)
        self.account = Account(Observation(0), memory_limit=self.settings.memory_limit, models=models)
        self.loop = ActionLoop(self.settings, self.store, self.look, self)

    def cycle(self):
        self.triton.advance(INTERVAL)
        self.deadline = self.clocks.uptime + LONGEST_JOB
        self.account = replace(self.account.after(self.observe()), costs=self.triton.costs())
        try:
            self.loop.step(self.account, DaemonReport(None, (), ()))
            assert self.loop.journal.job is None, "a job outlasts its run"
        except Killed:
            self.start_watchdog()
        assert not self.faults, self.faults

    def look(self):
        self.take_turn()
        self.triton.advance(0.01)
        return self.account.after(self.observe())

    def observe(self):
        return self.triton.observation(self.first_boot)

    def is_set(self):
        return False

    def wait(self, seconds):
        """As the event that asks the watchdog to stop."""
        self.triton.advance(seconds)
        if self.clocks.uptime > self.deadline:
            self.faults.append("a job hangs")
            raise Killed
        return False

    def take_turn(self):
        if self.turns and (event := self.turns.popleft()):
            getattr(self, event[0])(*event[1:])

    def scan(self, path, *_, **__):
        """The last turn before a call. The milliseconds between the last check and the call get none."""
        self.take_turn()
        return self.triton.scan(path)

    def folder(self, _server, name):
        if name != ENSEMBLE and not self.triton.folders[name].exists:
            raise OSError(0, "no readable folder")
        return Path(name)

    def obstacle(self, config, *_):
        return eligibility.Obstacle("override", "") if "operator" in config.get("parameters", {}) else None

    # What must hold of each of its calls

    def watchdog_loads(self, name, config):
        old = self.triton.slots[name].served
        if name in self.unloaded_by_operator:
            self.faults.append(f"{name} is loaded against the operator's will")
        if old and "operator" in old.config.get("parameters", {}) and "operator" not in config["parameters"]:
            self.faults.append(f"the operator's config of {name} is replaced")
        if old and old.revision != self.triton.folders[name].revision and not self.clock_has_jumped:
            self.faults.append(f"an edit of {name} is deployed")

    def watchdog_unloads(self, name):
        self.taken_down.add(name)

    def watchdog_knows_it_is_served(self, name):
        self.taken_down.discard(name)

    # The operator, clients and the machine

    def forget_operator(self):
        self.wanted = {name for name in MODELS if self.triton.serves(name)}
        self.unloaded_by_operator, self.taken_down, self.clock_has_jumped = (
            set(MODELS) - self.wanted,
            set(),
            False,
        )

    def unload(self, name):
        def call():
            self.wanted.discard(name)
            # Triton shows no trace of an unload while the watchdog itself has the model down.
            if name not in self.taken_down:
                self.unloaded_by_operator.add(name)
            yield from self.triton.unloading(name)

        self.triton.submit(name, call())

    def load(self, name, config=None):
        def call():
            if not (yield from self.triton.loading(name, config, seconds=0)):
                self.wanted.add(name)
                self.unloaded_by_operator.discard(name)

        self.triton.submit(name, call())

    def override(self, name):
        groups = [{"kind": "KIND_CPU", "count": 1}]
        parameters = {"operator": {"string_value": str(self.clocks.uptime)}}
        self.load(
            name, {"name": name, "backend": MODELS[name], "instance_group": groups, "parameters": parameters}
        )

    def edit(self, name):
        self.triton.advance(0.1)
        folder = self.triton.folders[name]
        folder.revision, folder.changed_at, folder.exists = folder.revision + 1, self.clocks.time(), True
        self.triton.advance(0.1)

    def remove(self, name):
        self.triton.folders[name].exists = False
        self.wanted.discard(name)

    def request(self, name):
        slot = self.triton.slots[name]
        if slot.served and slot.served.is_stand_in and not slot.calls:
            self.load(name)
        if slot.served and not slot.served.is_stand_in:
            slot.served.requests += 1

    def kill(self):
        raise Killed

    def restart_triton(self):
        self.triton.advance(1)
        self.triton.start()
        self.forget_operator()

    def clock_forward(self):
        self.clocks.boot, self.clock_has_jumped = self.clocks.boot + DAY, True

    def clock_back(self):
        self.clocks.boot, self.clock_has_jumped = self.clocks.boot - DAY, True

    def unload_ensemble(self):
        self.triton.wants_ensemble = False

    def flip_loads(self):
        self.triton.loads_fail = not self.triton.loads_fail

    def flip_frozen(self):
        self.triton.is_frozen = not self.triton.is_frozen


@pytest.mark.parametrize("examples", [120, pytest.param(3000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("mode", MODES)
def test_no_model_is_left_unserved_or_loaded_against_the_operators_will_and_no_job_hangs(mode, examples):
    outcomes = Counter()
    quick = settings(
        max_examples=examples,
        stateful_step_count=12,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    with capture_logs():
        run_state_machine_as_test(seed(14)(lambda: World(mode, outcomes)), settings=quick)
    assert outcomes.keys() >= {"done", "refused", "failed"}, "the runs must reach the actions"
