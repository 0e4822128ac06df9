"""The remedies that findings print, followed to the letter on a real Triton."""

import os
import re
import shlex
import signal

import psutil
import pytest

from tests.support.daemon import Daemon, command
from tests.support.models import leaking, plain
from tests.support.onnx import with_scratch, with_weights
from tests.support.traffic import Load, Traffic
from tests.support.triton import EXPLICIT, Triton
from tests.support.waiting import wait_for
from triton_watchdog.core.units import KIB, MIB

pytestmark = pytest.mark.e2e


def follow(finding):
    run_the_command_in(finding["remedy"])


def run_the_command_in(text):
    (line,) = re.findall(r"`triton-watchdog (.+?)`", text)
    result = command(*shlex.split(line))
    assert result.returncode == 0, result.stdout + result.stderr


def rss(pid):
    return psutil.Process(pid).memory_info().rss


def test_a_leak_from_its_remedy_to_an_unload_and_tritons_death(tmp_path):
    with (
        Triton(tmp_path, [leaking("tagger", 512 * KIB), plain("embed")], args=EXPLICIT) as triton,
        Daemon(tmp_path, "--memory-limit", "2GiB", triton=triton) as daemon,
    ):
        with Traffic(triton, {"tagger": Load(rate=6, busy=6, pause=4)}):
            leak = daemon.finding("leak", suspect="tagger", severity="critical")
        (old,) = triton.stub_pids("tagger")
        held = rss(old)
        follow(leak)
        wait_for(lambda: old not in triton.stub_pids("tagger"), what="the old stub to end")
        assert rss(*triton.stub_pids("tagger")) < held - 30 * MIB

        os.kill(*triton.stub_pids("embed"), signal.SIGKILL)
        follow(daemon.finding("instance_died", 60, suspect="embed"))
        triton.infer("embed")

        triton.unload("tagger")
        paused = daemon.finding("leak", 60, id=leak["id"], last_known=True)
        assert ("is unloaded" in paused["summary"], paused["seconds_to_limit"]) == (True, None)

        triton.kill()
        daemon.finding("server_died", 60)
        status = daemon.status()
        assert status["findings"][0]["summary"].startswith("Triton is down.")
        assert status["triton_down_since"] == status["findings"][0]["since"]
        assert daemon.findings(id=leak["id"], last_known=True)


def test_an_arena_is_freed_by_its_remedy_and_the_setting_keeps_it_from_returning(tmp_path):
    with (
        Triton(tmp_path, [with_scratch("ocr"), with_scratch("embed")], args=EXPLICIT) as triton,
        Daemon(tmp_path, triton=triton) as daemon,
    ):
        triton.infer("ocr", values=4)
        daemon.cycles(8)
        loaded = rss(triton.pid)
        triton.infer("ocr", values=9000)
        retention = daemon.finding("retention", suspect="ocr")
        assert rss(triton.pid) > loaded + 250 * MIB
        follow(retention)
        wait_for(lambda: rss(triton.pid) < loaded + 80 * MIB, what="the arena to be freed")

        key, value = re.search(r'set the parameter (\S+) of `ocr` to "(.+?)"', retention["remedy"]).groups()
        triton.add(
            with_scratch("ocr", config=f'parameters {{ key: "{key}" value {{ string_value: "{value}" }} }}')
        )
        triton.load("ocr")
        triton.infer("ocr", values=9000)
        assert rss(triton.pid) < loaded + 80 * MIB


def test_a_recycle_that_raises_memory_says_so_and_gives_the_setting_that_works(tmp_path):
    def serving(folder, **env):
        # malloc keeps freed blocks of up to 32 MiB, as most of a real model's tensors are.
        return Triton(tmp_path / folder, [with_weights("resnet", 20)], args=EXPLICIT, env=env)

    with (
        serving("plain") as triton,
        Daemon(tmp_path, triton=triton) as daemon,
        Traffic(triton, {"resnet": 10}),
    ):
        daemon.cycles(8)
        before = rss(triton.pid)
        result = command("recycle", "resnet", *triton.flags, "--state-dir", daemon.state_dir)
        rise = float(re.search(r"rose by ([\d.]+) MiB of host memory", result.stdout)[1]) * MIB
        assert result.returncode == 1 and rise == pytest.approx(rss(triton.pid) - before, rel=0.2)
        daemon.cycles(20)
        status = daemon.status()
        assert status["models"][0]["host_cost"]["retained_bytes"] < rise / 4
        assert not [one for one in status["findings"] if "triton-watchdog recycle" in one["remedy"]]
    setting = re.search(r"start Triton with (\S+)=(\d+)", result.stdout).groups()
    with serving("cured", **dict([setting])) as triton, Traffic(triton, {"resnet": 10}):
        before = rss(triton.pid)
        for _ in range(3):
            assert command("recycle", "resnet", *triton.flags, "--assume-unchanged").returncode == 0
        assert rss(triton.pid) < before + rise / 2


def test_a_version_folder_that_came_and_went_before_the_daemon_started_blocks_no_recycle_for_good(tmp_path):
    with Triton(tmp_path, [leaking("m", 48 * MIB)], args=EXPLICIT) as triton:
        (triton.repository / "m/4").mkdir()
        (triton.repository / "m/4").rmdir()
        with Daemon(tmp_path, triton=triton) as daemon:
            triton.infer("m")
            daemon.cycles(4)
            (old,) = triton.stub_pids("m")
            refused = command("recycle", "m", *triton.flags, "--state-dir", daemon.state_dir)
            assert refused.returncode == 2
            run_the_command_in(refused.stderr)
            assert old not in triton.stub_pids("m")
            assert command("recycle", "m", *triton.flags, "--state-dir", daemon.state_dir).returncode == 0
