import json
import re
import shlex
import signal
import subprocess
import sys
from contextlib import closing

import pytest

from tests.support.daemon import COMMAND, command, environment
from tests.support.leftovers import Footprint
from tests.support.load import load_command
from tests.support.models import Model, leaking, plain, streaming
from tests.support.needs import ROOT
from tests.support.soak import lines_of_the_manual, without_figures
from tests.support.triton import LEAKY_TRITON, Triton
from tests.support.waiting import wait_for
from triton_watchdog.commands.demo.install import CURRENT_TRITON
from triton_watchdog.commands.demo.ports import Port

pytestmark = pytest.mark.e2e


def soak(triton, *arguments):
    return command("soak", *triton.flags, *arguments, cwd=ROOT, timeout=300)


@pytest.fixture
def triton(tmp_path):
    models = [
        plain("sound"),
        leaking("leaky", 256 * 1024, with_probe=True),
        Model("broken", "raise KeyError"),
    ]
    with Triton(tmp_path, models, env={"TRITON_WATCHDOG_PROBE_DIR": str(tmp_path / "probe")}) as server:
        server.infer("sound")
        server.infer("leaky")
        yield server


def test_a_leak_fails_and_everything_is_written(triton, tmp_path):
    html, traces = tmp_path / "report.html", tmp_path / "traces"
    markdown, baseline = tmp_path / "summary.md", tmp_path / "earlier.json"
    earlier = {"series": [{"name": "host/model/leaky", "memory_bytes": 2**20}], "soak": {"outcome": "pass"}}
    baseline.write_text(json.dumps(earlier))
    flags = ["--json", "--html", html, "--traces", traces, "--markdown", markdown, "--baseline", baseline]
    result = soak(
        triton, *flags, "--probe-dir", tmp_path / "probe", "--", *load_command(triton, 33, leaky=10)
    )
    assert result.returncode == 1, result.stdout + result.stderr
    report = json.loads(result.stdout)
    (leak,) = (finding for finding in report["findings"] if finding["kind"] == "leak")
    assert leak["suspect"] == "leaky"
    assert leak["holder"] == "self.kept"
    assert report["soak"]["outcome"] == "fail"
    assert report["soak"]["baseline"][0]["too_large"]
    assert markdown.read_text().startswith("### Memory soak: FAIL")
    assert f"`{leak['line']['text']}`" in markdown.read_text()
    assert f"sent {report['soak']['requests']['leaky']} requests" in result.stderr
    assert "FAIL: Leak in model" in html.read_text()
    assert command("analyze", "--confirm-after", "10s", traces / "host+model+leaky.csv").returncode == 1


def test_a_sound_model_passes_with_the_smallest_leak_stated(triton):
    result = soak(triton, "--", *load_command(triton, 33, sound=10))
    assert result.returncode == 0, result.stdout + result.stderr
    assert "PASS: No leak. The smallest that would have shown is" in result.stdout
    assert "per request to `sound`" in result.stdout
    assert "Not tested, for lack of requests: `broken` and `leaky`" in result.stdout


def test_a_run_whose_requests_all_failed_is_no_pass(triton):
    load = shlex.join(load_command(triton, 2, broken=10))
    result = soak(triton, "--", "sh", "-c", f"{load} || true")
    assert result.returncode == 2, result.stdout + result.stderr
    assert re.search(r"INCONCLUSIVE: All \d+ requests to `broken` failed", result.stdout)


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (
            ["--markdown", "absent/summary.md"],
            "--markdown: absent/summary.md is not a file in an existing folder",
        ),
        (["--markdown", "out", "--html", "./out"], "already given to another flag"),
        (["--baseline", "absent.json"], "--baseline: cannot read absent.json"),
    ],
)
def test_a_bad_path_is_refused_before_the_run(tmp_path, flags, reason):
    with closing(Port()) as nobody:
        server = ["--triton-url", nobody.address, "--triton-metrics-url", nobody.address]
        result = command("soak", *server, *flags, "--", "touch", "ran", cwd=tmp_path)
    assert result.returncode == 2 and reason in result.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("load", "reason"),
    [
        (["sh", "-c", "exit 3"], "The command failed with exit code 3"),
        (["true"], "No request reached a model"),
        (["no-such-program"], "cannot run no-such-program: No such file"),
        ([], "give a load command"),
    ],
)
def test_a_run_that_tested_nothing_is_no_pass(triton, load, reason):
    result = soak(triton, "--", *load)
    assert result.returncode == 2
    assert reason in result.stdout + result.stderr


def test_without_triton_the_command_is_not_run(tmp_path):
    with closing(Port()) as nobody:
        flags = [
            "--triton-url",
            nobody.address,
            "--triton-metrics-url",
            nobody.address,
            "--wait-for-triton",
            "1s",
        ]
        result = command("soak", *flags, "--", "touch", tmp_path / "ran")
    assert result.returncode == 2
    (line,) = result.stderr.splitlines()
    assert "cannot count Triton's requests" in line and nobody.address in line
    assert not (tmp_path / "ran").exists()


def test_ctrl_c_ends_the_command_and_its_children(triton, tmp_path):
    stubborn = """
import pathlib, signal, subprocess, sys, time
signal.signal(signal.SIGINT, signal.SIG_IGN)
subprocess.Popen(["sleep", "600"])
signal.signal(signal.SIGINT, lambda *_: sys.exit(pathlib.Path("interrupted").touch()))
pathlib.Path("started").touch()
time.sleep(600)
"""
    line = [*COMMAND, "soak", *triton.flags, "--", sys.executable, "-c", stubborn]
    with subprocess.Popen(line, cwd=tmp_path, env=environment()) as gate:
        try:
            wait_for((tmp_path / "started").exists, 120, "the command")
            footprint = Footprint(gate.pid)
            gate.send_signal(signal.SIGINT)
            assert gate.wait(60) == 130
        finally:
            gate.kill()
    footprint.wait_until_gone()
    assert (tmp_path / "interrupted").exists()


@pytest.mark.slow
@pytest.mark.parametrize("attempt", range(5))
@pytest.mark.parametrize(("version", "exit_code"), [(LEAKY_TRITON, 1), (CURRENT_TRITON, 0)])
def test_90_seconds_tell_the_leaking_release_from_the_fixed_one(tmp_path, version, exit_code, attempt):
    with Triton(tmp_path, [streaming("stream")], version) as server:
        result = soak(server, "--", *load_command(server, 90, stream=25))
    print(result.stdout)
    assert result.returncode == exit_code, result.stderr
    lines = lines_of_the_manual("FAIL" if exit_code else "PASS")
    assert without_figures(result.stdout)[-len(lines) :] == lines
