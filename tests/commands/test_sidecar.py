"""The supervisor that keeps a pod ready, as a real process."""

import os
import signal
import time
from contextlib import ExitStack, closing, suppress
from types import SimpleNamespace

import psutil
import pytest
import urllib3

from tests.support.daemon import COMMAND, command, environment
from tests.support.waiting import wait_for
from triton_watchdog.commands.child import Child
from triton_watchdog.commands.demo.ports import Port
from triton_watchdog.config.lenient import load_despite_errors
from triton_watchdog.core.units import DAY, MIB
from triton_watchdog.storage.pod_folders import KEPT_PODS, remove_old

ACTING = {"ALLOW_MODEL": "*", "RECYCLE_ON_LEAK": "true", "CONFIRM_AFTER": "1h"}


def mount(folder, variables):
    folder.mkdir(exist_ok=True)
    for name, value in variables.items():
        (folder / f"TRITON_WATCHDOG_{name}").write_text(f"{value}\n")
    return {"TRITON_WATCHDOG_VARIABLES_DIR": str(folder)}


@pytest.fixture
def start(tmp_path):
    with ExitStack() as stack:
        address, nowhere = (stack.enter_context(closing(Port())).address for _ in range(2))
        usual = {"LISTEN": address, "TRITON_URL": nowhere, "TRITON_METRICS_URL": f"http://{nowhere}"}
        log, folder = tmp_path / "log", tmp_path / "settings"

        def kinds():
            with suppress(urllib3.exceptions.HTTPError):
                report = urllib3.request(
                    "GET", f"http://{address}/api/v1/status", retries=False, timeout=5
                ).json()
                return report["time"] and {"", *(one["kind"] for one in report["findings"])}

        def start(*flags, program=COMMAND, **variables):
            env = mount(folder, usual | {"STATE_DIR": tmp_path / "state", "INTERVAL": "1s"} | variables)
            child = Child.logged([*program, "sidecar", *flags], environment(env), log)
            stack.callback(child.stop, 0)

            def said(text):
                wait_for(lambda: text in log.read_text(), 120, log.read_text)
                assert child.running

            return SimpleNamespace(child=child, kinds=kinds, said=said, folder=folder, env=env)

        yield start


def daemon_of(sidecar):
    return psutil.Process(sidecar.child.pid).children()[0]


@pytest.mark.e2e
def test_a_bad_setting_is_reported_and_then_fixed_in_place(start):
    sidecar = start(CONFIRM_AFTER="soon")
    assert "bad_setting" in wait_for(sidecar.kinds)
    mount(sidecar.folder, {"CONFIRM_AFTER": "1h"})
    wait_for(lambda: "bad_setting" not in (sidecar.kinds() or {"bad_setting"}))
    assert "Triton's API" in command("status", env=sidecar.env).stdout  # it found the address in the folder
    daemon = daemon_of(sidecar)
    os.kill(sidecar.child.pid, signal.SIGTERM)
    assert sidecar.child.wait(60) == 0 and not daemon.is_running()


@pytest.mark.e2e
def test_it_outlives_a_daemon_that_is_killed_or_hangs(start):
    impatient = (
        "import triton_watchdog.commands.sidecar as s; s.SILENT_SECONDS = 20; import triton_watchdog.__main__"
    )
    sidecar = start(program=[COMMAND[0], "-c", impatient])
    for number, reason in ((signal.SIGKILL, "exited with -9"), (signal.SIGSTOP, "took no sample")):
        wait_for(sidecar.kinds, 120)
        daemon_of(sidecar).send_signal(number)
        sidecar.said(reason)
    wait_for(sidecar.kinds, 120)


@pytest.mark.e2e
def test_the_daemon_is_replaced_before_the_container_is_full(start):
    start(f"--own-memory-limit={70 * MIB}").said("it grew to")


@pytest.mark.e2e
def test_it_outlives_a_daemon_that_cannot_start(start):
    sidecar = start(LISTEN="192.0.2.1:19277")
    sidecar.said("cannot listen")
    sidecar.said("exited with 2")


@pytest.mark.parametrize(
    ("wrong", "named"),
    [
        ({"INTERVAL": "often"}, "TRITON_WATCHDOG_INTERVAL"),
        ({"SLACK_WEBHOOK_URL": "hooks.slack.com/s3cret"}, "TRITON_WATCHDOG_SLACK_WEBHOOK_URL"),
        ({"UNLOAD_ABOVE": "80%"}, "--unload-idle-after"),
        ({"CONFIG": "/no/such.toml"}, "cannot read"),
        ({"DRY_RUNN": "true"}, "is it TRITON_WATCHDOG_DRY_RUN?"),
    ],
)
def test_a_mistake_switches_actions_off_and_keeps_the_other_settings(tmp_path, monkeypatch, wrong, named):
    monkeypatch.setattr(os, "environ", environment(mount(tmp_path, ACTING)))
    settings, errors = load_despite_errors()
    assert settings.acts and not errors
    mount(tmp_path, wrong)
    settings, (error,) = load_despite_errors()
    assert named in error and "s3cret" not in error
    assert (settings.acts, settings.confirm_after) == (False, 3600)


def test_only_the_oldest_folders_of_pods_that_are_gone_are_removed(tmp_path):
    days = {"running": 0, "ancient": 31} | {
        f"gone-{number}": 1 + number / 10 for number in range(KEPT_PODS + 1)
    }
    for name, age in days.items():
        (tmp_path / name).mkdir()
        (file := tmp_path / name / "state.db").touch()
        os.utime(file, (0, time.time() - age * DAY))
    (tmp_path / "someone-elses").mkdir()
    os.utime(tmp_path / "someone-elses", (0, 0))
    remove_old(tmp_path)
    assert {*days, "someone-elses"} - {one.name for one in tmp_path.iterdir()} == {
        "ancient",
        f"gone-{KEPT_PODS}",
    }
