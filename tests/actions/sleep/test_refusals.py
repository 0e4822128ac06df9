"""Beside a real Triton: what the watchdog says of a sleep or a recycle that cannot be."""

import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.actions.bench import PATIENCE, Bench, heavy
from tests.actions.sleep.test_custom_metrics import measuring
from tests.actions.witnesses import Gate
from tests.support.models import ensemble
from tests.support.onnx import with_weights
from tests.support.sleep import QUICK_LOADS, after_mounting, is_asleep, metrics_page, served_versions
from tests.support.triton import Triton
from tests.support.waiting import wait_for
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.units import MIB

pytestmark = pytest.mark.e2e


def test_models_whose_clients_would_notice_stay_awake_and_a_finding_says_why(tmp_path):
    queue = "dynamic_batching { default_queue_policy { max_queue_size: 4 } }"
    models = {
        "queue": with_weights("bounded", mib=100, max_batch_size=1, config=queue),
        "name": with_weights("resnet(v2)", mib=100),
        "shm": with_weights("wide", mib=100),
    }
    small_shm = after_mounting("mount -t tmpfs -o size=64m shm /dev/shm")
    with (
        Triton(tmp_path, list(models.values()), args=QUICK_LOADS, wrapper=small_shm) as triton,
        Gate(triton) as gate,
        Bench(tmp_path, triton, sleep_idle_after=0.5, **gate.settings) as bench,
    ):
        for code, model in models.items():
            assert bench.finding("action_refused", id=f"action_refused:sleep:{model.name}:{code}").remedy
    assert gate.calls == []


def test_a_step_sleeps_only_once_a_wake_cannot_deploy_a_version_of_its_ensemble(tmp_path):
    with (
        Triton(tmp_path, [heavy("step"), ensemble("chain", "step")], args=QUICK_LOADS) as triton,
        Bench(tmp_path, triton, sleep_idle_after=0.5, action_cooldown=0.5) as bench,
    ):
        remedy = bench.finding("action_refused", id="action_refused:sleep:step:unpinned_ensemble").remedy
        with (triton.repository / "chain/config.pbtxt").open("a") as config:
            print(remedy.split("`")[1], file=config)
        triton.load("chain")
        wait_for(lambda: is_asleep(triton, "step"), PATIENCE, "the step to sleep")
        (triton.repository / "chain/2").mkdir()
        triton.infer("chain")
        assert served_versions(triton, "chain") == [1]


def test_a_model_is_woken_when_dev_shm_fills_up(tmp_path):
    wrapper = after_mounting("mount -t tmpfs -o size=520m shm /dev/shm")
    with (
        Triton(tmp_path, [with_weights("wide", mib=100)], args=QUICK_LOADS, wrapper=wrapper) as triton,
        Bench(tmp_path, triton, sleep_idle_after=0.5, action_cooldown=0.5) as bench,
    ):
        assert bench.ended("wide").outcome == "done"
        with Path(f"/proc/{triton.pid}/root/dev/shm/hoard").open("w") as file:
            os.posix_fallocate(file.fileno(), 0, 200 * MIB)
        bench.finding("action_refused", id="action_refused:sleep:wide:shm")
        assert not is_asleep(triton, "wide")


def test_a_stand_in_that_cannot_start_is_a_failure(tmp_path):
    if np.__version__.startswith("1."):
        pytest.skip("the tests' own Python has no numpy 2 to lend to Triton")
    own_python = ("env", f"PATH={Path(sys.executable).parent}:{os.defpath}")
    with (
        Triton(tmp_path, [heavy("rare")], args=QUICK_LOADS, wrapper=own_python) as triton,
        Bench(tmp_path, triton, sleep_idle_after=0.5) as bench,
    ):
        record = bench.ended("rare")
        assert record.outcome == "failed" and "install numpy<2" in record.detail
        assert not is_asleep(triton, "rare")


def test_a_model_with_custom_metrics_is_reloaded_only_once_its_stub_is_dead(tmp_path):
    model = measuring("rare", "HISTOGRAM", setup=f"self.weights = b'w' * {100 * MIB}")
    with Triton(tmp_path, [model], args=QUICK_LOADS) as triton:
        [stub] = triton.stub_pids("rare")
        with Bench(tmp_path, triton, sleep_idle_after=0.5, recycle_on_leak=True) as bench:
            record = bench.ended("rare")
            assert record.outcome == "refused" and "`rare_work`" in record.detail
            assert triton.stub_pids("rare") == [stub]
            os.kill(stub, signal.SIGKILL)
            bench.given = [Finding("dead", "instance_died", "critical", "", "", models=("rare",))]
            assert bench.ended("rare", 2).outcome == "done"
        triton.infer("rare")
        assert 'rare_work_count{model="rare"} 1' in metrics_page(triton)
