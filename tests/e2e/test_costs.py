"""What models cost, through recycles, sleeps and a killed server."""

import os
import re
import signal
import subprocess

import pytest

from tests.actions.bench import heavy
from tests.support.daemon import Daemon, command
from tests.support.models import Model
from tests.support.onnx import with_weights
from tests.support.sleep import put_to_sleep
from tests.support.traffic import Traffic
from tests.support.triton import EXPLICIT, Triton
from triton_watchdog.core.units import MIB

pytestmark = pytest.mark.e2e


def model(daemon, name):
    return next(one for one in daemon.status()["models"] if one["name"] == name)


@pytest.mark.parametrize("backend", ["python", "onnx"])
def test_a_reloads_overlap_and_a_stand_in_are_nobodys_cost(tmp_path, backend):
    constant = heavy("m", 200 * MIB, "time.sleep(3)") if backend == "python" else with_weights("m", 86)
    with Triton(tmp_path, [constant], args=EXPLICIT) as triton, Daemon(tmp_path, triton=triton) as daemon:
        daemon.cycles(3)
        size, needed = (
            model(daemon, "m")["host_cost"]["after_load_bytes"],
            daemon.status()["needed_host_bytes"],
        )

        def is_unchanged_after(loads):
            daemon.until(lambda: model(daemon, "m")["loads"] == loads, what=f"load {loads}")
            daemon.cycles(10)
            cost = model(daemon, "m")["host_cost"]
            return (cost["after_load_bytes"], cost["peak_bytes"]) == pytest.approx((size, size), rel=0.2)

        with Traffic(triton, {"m": 5}):
            assert command("recycle", "m", *triton.flags, "--state-dir", daemon.state_dir).returncode < 2
            assert is_unchanged_after(1), model(daemon, "m")
        put_to_sleep(triton, "m")
        assert is_unchanged_after(2), model(daemon, "m")
        triton.infer("m")
        assert is_unchanged_after(3), model(daemon, "m")
        if backend == "python":  # in the server, malloc really keeps part of each load
            assert daemon.status()["needed_host_bytes"] == pytest.approx(needed, rel=0.1)


def test_a_killed_servers_regions_are_counted_and_the_remedy_removes_them(tmp_path):
    restart_once = ["sh", "-c", '"$@"; sleep 2; "$@"', "sh"]
    args = [f"--backend-config=python,shm-default-byte-size={32 * MIB}"]
    with (
        Triton(tmp_path, [Model("m")], args=args, wrapper=restart_once) as triton,
        Daemon(tmp_path, "--memory-limit", "1Gi", triton=triton) as daemon,
    ):
        assert not daemon.findings("shm_regions")
        for pid in (triton.pid, *triton.stub_pids("m")):
            os.kill(pid, signal.SIGKILL)
        finding = daemon.finding("shm_regions", 90, last_known=False)
        assert finding["summary"].startswith("An earlier Triton left 1 region in /dev/shm")
        triton.wait_until_serving()
        subprocess.run(re.search(r"`(rm .*)`", finding["remedy"])[1], shell=True, check=True)
        daemon.until(lambda: not daemon.findings("shm_regions"), what="the finding to end")
        triton.infer("m")
