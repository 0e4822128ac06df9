"""`--sleep-idle-after` from end to end: the real daemon beside a real Triton."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from tritonclient import http

from tests.actions.bench import PATIENCE, Bench, heavy
from tests.actions.witnesses import Gate, Readiness, private_bytes
from tests.support.daemon import Daemon
from tests.support.fake_nvml import FakeNvml
from tests.support.models import Model, plain
from tests.support.onnx import with_weights
from tests.support.sleep import (
    QUICK_LOADS,
    is_asleep,
    load_with,
    pinned_ensemble,
    served_config,
    served_versions,
)
from tests.support.traffic import Traffic
from tests.support.triton import EXPLICIT, Triton
from tests.support.waiting import wait_for
from triton_watchdog.actions.sleep.stand_in import COST_BYTES
from triton_watchdog.core.units import GIB, MIB

pytestmark = pytest.mark.e2e

FLAGS = [
    "--sleep-idle-after",
    "3s",
    "--allow-model",
    "*",
    "--action-cooldown",
    "0.1s",
    "--max-wake-time",
    "5m",
]


def sleeps(daemon):
    return {one["model"]: one for one in daemon.status()["actions"] if one["outcome"] == "done"}


def memory(triton):
    family = psutil.Process(triton.pid).children(recursive=True)
    return private_bytes(triton.pid) + sum(private_bytes(process.pid) for process in family)


def answer(triton, model, number):
    client = http.InferenceServerClient(triton.url.removeprefix("http://"), network_timeout=PATIENCE)
    values = http.InferInput("IN", [1, 4], "FP32").set_data_from_numpy(np.full((1, 4), number, np.float32))
    with client:
        return client.infer(model, [values]).as_numpy("OUT").tolist()


def test_idle_models_give_their_memory_back_and_wake_without_the_watchdog(tmp_path):
    loads = tmp_path / "loads"
    models = [
        heavy("python", 300 * MIB, f"print(file=open({str(loads)!r}, 'a'))"),
        with_weights("onnx", mib=200),
        pinned_ensemble("chain", "onnx"),
        heavy("busy"),
        plain("tiny"),
    ]
    with Triton(tmp_path, models, args=EXPLICIT) as triton, Readiness(triton) as readiness:
        expected = {(model, n): answer(triton, model, n) for model in ("python", "chain") for n in range(8)}
        awake, untouched = memory(triton), triton.stub_pids("busy") + triton.stub_pids("tiny")
        with Traffic(triton, {"busy": 5}) as traffic, Daemon(tmp_path, *FLAGS, triton=triton) as daemon:
            daemon.until(lambda: len(sleeps(daemon)) == 2, 2 * PATIENCE, "both to sleep")
            daemon.cycles(2)
            given_back, done = awake - memory(triton), sleeps(daemon)
            shown = {one["name"]: one for one in daemon.status()["models"] if one["sleep"]}
            assert daemon.alerts() == []
            daemon.kill()
        print(
            f"given back: {given_back / MIB:.0f} MiB", [(name, one["sleep"]) for name, one in shown.items()]
        )
        assert given_back >= 0.9 * 500 * MIB - 2 * COST_BYTES
        assert list(done) == ["python", "onnx"], "the largest first"
        for name, size in (("python", 300 * MIB), ("onnx", 200 * MIB)):
            assert 0.9 * size - COST_BYTES <= done[name]["host_bytes_freed"] <= 1.2 * size
            assert shown[name]["sleep"]["host_bytes_saved"] == done[name]["host_bytes_freed"]
            assert shown[name]["sleep"]["wake_seconds"] > 0
        assert shown["onnx"]["backend"] == "onnxruntime"
        assert triton.stub_pids("busy") + triton.stub_pids("tiny") == untouched

        loads.unlink()
        for model in ("python", "chain"):
            with ThreadPoolExecutor(8) as clients:
                answers = clients.map(lambda n, model=model: answer(triton, model, n), range(8))
                assert list(answers) == [expected[model, n] for n in range(8)]
        assert loads.read_text() == "\n", "one load"
        assert not is_asleep(triton, "python") and not is_asleep(triton, "onnx")
    assert set(readiness.statuses) == {200}
    assert not traffic.failed, traffic.last_error


@pytest.mark.parametrize("backend", ["python", "onnx"])
def test_killed_at_any_step_of_going_to_sleep_it_leaves_the_model_served(tmp_path, backend):
    """The first two loads are those that time it, and the rest those of the stand-in."""
    model = heavy("rare") if backend == "python" else with_weights("rare", mib=100)
    flags = ["--sleep-idle-after", "0.5s", "--interval", "0.5s", "--action-timeout", "30s", *FLAGS[2:]]
    # Each of the server's first reloads keeps about 4 MiB, which within half a minute can look like a leak.
    flags += ["--confirm-after", "30m"]
    with (
        Triton(tmp_path, [model], args=EXPLICIT) as triton,
        Gate(triton) as gate,
        Readiness(triton) as readiness,
        Daemon(tmp_path, *flags, triton=gate) as daemon,
    ):
        steps = [("before", False), ("after", False), ("before", True), ("during", True), ("after", True)]
        for moment, is_stand_in in steps:
            killed = []
            gate.only_with = b"file:" if is_stand_in else b""
            getattr(gate, moment)["load"] = lambda killed=killed: killed.append(daemon.kill())
            wait_for(lambda killed=killed: killed, 2 * PATIENCE, f"the moment {moment} a load")
            triton.infer("rare")
            if moment == "during":
                wait_for(lambda: is_asleep(triton, "rare"), PATIENCE, "Triton to finish the swap")
                triton.infer("rare")
            assert triton.index() == {"rare": "READY"}
            daemon.start()
        daemon.until(lambda: sleeps(daemon), 2 * PATIENCE, "a sleep that is left alone")
        assert daemon.alerts() == []
        triton.infer("rare")
    assert set(readiness.statuses) == {200}


def test_trouble_during_sleep_is_reported_and_a_stand_in_is_never_recycled(tmp_path):
    broken = tmp_path / "broken"
    model = heavy("rare", setup=f"assert not os.path.exists({str(broken)!r}), 'no licence'")
    settings = {"sleep_idle_after": 0.5, "recycle_idle_after": 0.5, "max_wake_time": 300}
    with (
        Triton(tmp_path, [model], args=EXPLICIT) as triton,
        Bench(tmp_path, triton, **settings, action_cooldown=5) as bench,
    ):
        assert bench.ended("rare").outcome == "done"
        code = triton.repository / "rare/1/model.py"
        original = code.read_text()
        code.write_text(original + "# next\n")
        assert "rare/1/model.py" in bench.finding("sleep_at_risk").summary
        code.write_text(original)
        wait_for(lambda: all(one.severity == "info" for one in bench.actor.findings()), PATIENCE, "its end")

        broken.touch()
        with pytest.raises(AssertionError, match="could not be woken"):
            triton.infer("rare")
        wait_for(
            lambda: "no licence" in bench.finding("wake_failed", severity="critical").summary, PATIENCE, "why"
        )
        broken.unlink()
        wait_for(
            lambda: all(one.kind != "wake_failed" for one in bench.actor.findings()), PATIENCE, "its end"
        )

        assert bench.ended("rare", 2).outcome == "done"
        [stand_in] = psutil.Process(triton.pid).children()
        shutil.copytree(code.parent, triton.repository / "rare/2")
        os.kill(stand_in.pid, signal.SIGKILL)
        wait_for(
            lambda: triton.stub_pids("rare"), PATIENCE, "the model to be woken in place of a dead stand-in"
        )
        assert bench.ended("rare", 3).outcome == "done"
        bench.actor.stop(5)
        triton.infer("rare")
        assert {record.action for record in bench.report.actions} == {"sleep"}
        assert served_versions(triton, "rare") == [1]
        triton.load("rare")
        assert served_versions(triton, "rare") == [2]


def test_a_model_that_release_0_1_put_to_sleep_is_known_and_woken(tmp_path):
    """Its stand-in holds no config to wake with. This one fails, so that the wake is the watchdog's."""
    shutil.copytree(Path(__file__).parents[2] / "fixtures/state-release-0.1", tmp_path / "state")
    note = {"triton_watchdog_sleep": {"string_value": '{"since": 1798684253.1452484, "backend": "python"}'}}
    code = b"class TritonPythonModel:\n  def execute(self, requests): raise OSError('could not be woken')"
    with Triton(tmp_path, [plain("rare")], args=QUICK_LOADS) as triton:
        load_with(
            triton, "rare", served_config(triton, "rare") | {"parameters": note}, {"file:1/model.py": code}
        )
        with Daemon(tmp_path, *FLAGS, triton=triton) as daemon:
            [rare] = daemon.until(
                lambda: [one for one in daemon.status()["models"] if one["sleep"]], PATIENCE
            )
            assert rare["sleep"]["host_bytes_saved"] == 152391680
            with pytest.raises(AssertionError, match="could not be woken"):
                triton.infer("rare")
            daemon.until(lambda: not is_asleep(triton, "rare"), PATIENCE, "the wake")
        triton.infer("rare")


def test_a_slow_or_sequence_model_stays_awake_and_a_dry_run_calls_nothing(tmp_path):
    models = [
        heavy("slow", setup="time.sleep(1)"),
        heavy("chat", max_batch_size=1, config="sequence_batching {}"),
    ]
    with Triton(tmp_path, models, args=EXPLICIT) as triton, Gate(triton) as gate:
        settings = {"sleep_idle_after": 0.5, "max_wake_time": 1, **gate.settings}
        with Bench(tmp_path / "dry", triton, **settings, dry_run=True) as bench:
            assert "would put `slow` to sleep" in bench.finding("action_done").summary
            assert "state between the requests" in bench.ended("chat").detail
        assert gate.calls == []
        with Bench(tmp_path, triton, **settings) as bench:
            assert (
                "--max-wake-time"
                in bench.finding("action_refused", id="action_refused:sleep:slow:slow").remedy
            )
        assert gate.calls == [("load", "slow")], "it is timed once"
        assert not is_asleep(triton, "slow")


def test_a_model_that_holds_only_gpu_memory_sleeps(tmp_path):
    nvml = FakeNvml(tmp_path)
    with (
        Triton(tmp_path, [Model("rare", setup=nvml.holding(2 * GIB))], args=EXPLICIT) as triton,
        Daemon(tmp_path, *FLAGS, triton=triton, env=nvml.env) as daemon,
    ):
        assert daemon.until(lambda: sleeps(daemon), PATIENCE)["rare"]["gpu_bytes_freed"] == 2 * GIB
