"""One daemon lives through every fault in turn. `Scene` holds what must be true during and after each.

With the long loops: pytest tests/faults -m ""
"""

import errno
import os
import random
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from email.utils import parsedate_to_datetime
from pathlib import Path

import psutil
import pytest
import urllib3

from tests.support.fault_scene import CONFIRM_AFTER, GPU, HEALTHY, LEAKY, SERVER, Scene
from tests.support.needs import unavailable
from tests.support.waiting import wait_for
from triton_watchdog.core.units import DAY, HOUR, MIB

pytestmark = [pytest.mark.e2e, pytest.mark.xdist_group("faults")]

TRITON = ("triton", "triton_metrics")

# Takes a chosen PID, which needs CAP_SYS_ADMIN, and holds far more memory than Triton did.
IMPOSTOR = """
import ctypes, os, signal, sys
pid = ctypes.c_int(int(sys.stdin.readline()))
arguments = (ctypes.c_uint64 * 10)(0, 0, 0, 0, signal.SIGCHLD, 0, 0, 0, ctypes.addressof(pid), 1)
child = ctypes.PyDLL(None).syscall(435, arguments, ctypes.c_size_t(ctypes.sizeof(arguments)))  # clone3
if child == 0:
    held = b"x" * 200 * 2**20
else:
    print(child, flush=True)
sys.stdin.read()
"""


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    with Scene(tmp_path_factory.mktemp("faults")) as scene:
        scene.open()
        yield scene


@pytest.mark.parametrize(
    "fault",
    [
        "garbage",
        "forbidden",
        "huge",
        "trickle",
        pytest.param("not_http", marks=pytest.mark.slow),
        pytest.param("wrong_types", marks=pytest.mark.slow),
        pytest.param("huge_when_unpacked", marks=pytest.mark.slow),
    ],
)
def test_triton_answers_badly(scene, fault):
    with scene.surviving(), scene.proxy.spoiling(fault):
        scene.carries_on(without=TRITON)
    status = Path(f"/proc/{scene.daemon.pid}/status").read_text()
    assert int(status.partition("VmHWM:")[2].split()[0]) * 1024 < 300 * MIB, "it read a reply without bound"


def test_triton_answers_slowly(scene):
    with scene.surviving(), scene.proxy.spoiling("late"):
        scene.daemon.until(
            lambda: scene.daemon.source("triton")["duration_seconds"] > 1.5, what="a slow reply"
        )
        scene.carries_on()


def test_triton_is_frozen(scene):
    with scene.surviving():
        os.kill(scene.triton.pid, signal.SIGSTOP)
        try:
            scene.carries_on(without=TRITON)
            scene.daemon.until(lambda: scene.daemon.source("triton")["state"] == "hung", what="the word hung")
        finally:
            os.kill(scene.triton.pid, signal.SIGCONT)


def test_triton_is_killed_and_restarted(scene):
    with scene.surviving():
        scene.triton.kill()
        try:
            scene.carries_on(without=TRITON)
            scene.daemon.until(lambda: scene.webhook.events("server_died"), what="news of the death")
        finally:
            scene.triton.start()


def test_tritons_pid_is_reused(scene):
    command = [sys.executable, "-c", IMPOSTOR]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as impostor:
        with scene.surviving():
            pid = scene.triton.pid
            scene.triton.kill()
            try:
                # The number stays taken until init has reaped the stubs, whose group it names.
                wait_for(lambda: not group_exists(pid), every=0.01)
                print(pid, file=impostor.stdin, flush=True)
                if int(impostor.stdout.readline()) != pid:
                    pytest.skip("choosing a PID needs root")
                wait_for(lambda: psutil.Process(pid).memory_info().rss > 200 * MIB)
                scene.carries_on(without=TRITON)
            finally:
                scene.triton.start()
        assert scene.history(SERVER)[:, 1].max() < 100 * MIB


def test_nvml_hangs(scene):
    with scene.surviving():
        scene.nvml.set(GPU, hang=True)
        try:
            scene.carries_on(without=["nvml"])
            scene.daemon.until(lambda: scene.daemon.source("nvml")["state"] == "hung", what="the word hung")
        finally:
            scene.nvml.set(GPU)


def test_a_hundred_slow_clients(scene):
    host, port = scene.daemon.address.split(":")
    with scene.surviving(), ExitStack() as clients:
        for number in range(100):
            client = clients.enter_context(socket.socket())
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            client.connect((host, int(port)))
            # Half never finish their request, and half never read the reply.
            client.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n" + b"\r\n" * (number % 2))
        scene.carries_on()


def test_the_disk_is_full(scene):
    if not scene.has_small_disk:
        pytest.skip("mounting a small disk needs root")
    daemon, ballast = scene.daemon, scene.daemon.state_dir / "ballast"
    with scene.surviving():
        try:
            with pytest.raises(OSError) as full:
                ballast.write_bytes(bytes(32 * MIB))
            assert full.value.errno == errno.ENOSPC
            daemon.finding("state_degraded")
            scene.carries_on()
        finally:
            ballast.unlink()
        daemon.until(lambda: not daemon.findings("state_degraded"), 120, "the state to be on disk again")
        daemon.kill()
        daemon.start()


@pytest.mark.parametrize("kills", [3, pytest.param(50, marks=[pytest.mark.slow, pytest.mark.timeout(1800)])])
def test_the_watchdog_is_killed_at_random_moments(scene, kills):
    daemon, moments = scene.daemon, random.Random(kills)
    with scene.surviving():
        for _ in range(kills):
            before = scene.memory()
            moment = moments.choice(["sampling", "starting", "saving"])
            time.sleep(moments.uniform(0, 2))
            if moment == "saving":  # it saves as it stops
                os.kill(daemon.pid, signal.SIGTERM)
                time.sleep(moments.uniform(0, 0.03))
            daemon.kill()
            if moment == "starting":
                daemon.start(wait=False)
                time.sleep(moments.uniform(0, 1.5))
                daemon.kill()
            daemon.start()
            scene.assert_remembers(before)
            assert not daemon.findings("state_degraded")


def test_the_clock_steps_either_way(scene):
    library = next(Path("/usr/lib").rglob("libfaketimeMT.so.1"), None) or unavailable(
        "faketime is not installed"
    )
    daemon, offset_file = scene.daemon, scene.folder / "clock"

    def set_clock(offset):
        draft = offset_file.with_suffix(".new")
        draft.write_text(f"{offset:+d}\n")
        draft.replace(offset_file)

    def its_offset():
        # waitress finds idle connections by the wall clock, so a step forward may drop one.
        reply = urllib3.request("GET", f"{daemon.url}/healthz", headers={"Connection": "close"}, retries=1)
        return parsedate_to_datetime(reply.headers["Date"]).timestamp() - time.time()

    def restart(*wrapper):
        daemon.kill()  # libfaketime breaks time.sleep, which an orderly stop may call
        scene.wrapper[:] = wrapper
        daemon.start()

    with scene.surviving():
        set_clock(0)
        faking = [
            f"FAKETIME_TIMESTAMP_FILE={offset_file}",
            "FAKETIME_NO_CACHE=1",
            "FAKETIME_DONT_FAKE_MONOTONIC=1",
        ]
        restart("env", f"LD_PRELOAD={library}", *faking)
        try:
            for offset in (-HOUR, 30 * DAY, 0):
                set_clock(offset)
                assert its_offset() == pytest.approx(offset, abs=120)
                daemon.until(
                    lambda offset=offset: abs(daemon.status()["time"] - time.time() - offset) < 120,
                    what="the daemon to follow the clock",
                )
                scene.carries_on()
        finally:
            faked = daemon.pid
            restart()
            for name in (f"faketime_shm_{faked}", f"sem.faketime_sem_{faked}"):  # libfaketime leaves these
                Path("/dev/shm", name).unlink(missing_ok=True)


@pytest.mark.slow
def test_no_false_leak_follows_later(scene):
    """A false leak would take `confirm_after` to show. For the earlier faults, the later ones gave it that time."""
    daemon = scene.daemon
    later = daemon.status()["time"] + 1.3 * CONFIRM_AFTER
    with scene.surviving():
        daemon.until(lambda: daemon.status()["time"] > later, 180, "time to pass")
    assert "warming_up" not in [daemon.series(name)["verdict"] for name in HEALTHY]
    assert daemon.series(LEAKY)["verdict"] == "leak"


def group_exists(number):
    try:
        os.killpg(number, 0)
    except ProcessLookupError:
        return False
    return True
