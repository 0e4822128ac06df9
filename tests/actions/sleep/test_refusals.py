"""Beside a real Triton: what the watchdog says of a sleep or a recycle that cannot be."""

import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.actions.bench import Bench, heavy
from tests.actions.sleep.test_custom_metrics import measuring
from tests.support.sleep import QUICK_LOADS, is_asleep, metrics_page
from tests.support.triton import Triton
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.units import MIB

pytestmark = pytest.mark.e2e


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
