"""The product as users get it: away from the checkout, and with only the dependencies that it declares."""

import json
import subprocess
import sys
import zipfile
from contextlib import closing, suppress

import pytest
import urllib3

from tests.support.daemon import environment
from tests.support.models import plain
from tests.support.needs import ROOT, program
from tests.support.triton import Triton, require_triton
from tests.support.waiting import wait_for
from triton_watchdog.commands.child import Child
from triton_watchdog.commands.demo.ports import Port

pytestmark = pytest.mark.e2e


def run(*command, cwd):
    result = subprocess.run(
        command, cwd=cwd, env=environment({"PYTHONPATH": ""}), capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def built_wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT, cwd=folder)
    return next(folder.glob("triton_watchdog-*.whl"))


def git_url(folder):
    program("git")
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return f"git+{ROOT.as_uri()}"


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    source = ROOT / "watchdog"
    files = (
        path
        for path in source.glob("triton_watchdog/**/*")
        if path.is_file() and "__pycache__" not in path.parts
    )
    with zipfile.ZipFile(built_wheel(tmp_path)) as wheel:
        assert {str(path.relative_to(source)) for path in files} - set(wheel.namelist()) == set()


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_demo_and_run_work_in_a_fresh_environment(tmp_path, source):
    require_triton()
    run(sys.executable, "-m", "venv", "fresh", cwd=tmp_path)
    run(tmp_path / "fresh/bin/pip", "install", source(tmp_path), cwd=tmp_path)
    watchdog = str(tmp_path / "fresh/bin/triton-watchdog")

    run(tmp_path / "fresh/bin/python", "-c", "import tritonclient.grpc", cwd=tmp_path)  # as a recycle does

    output = run(watchdog, "demo", cwd=tmp_path)
    assert "Leak in model `ranker`" in output and "REPLAY" not in output

    with Triton(tmp_path, [plain("model")]) as triton, closing(Port()) as port:
        command = [watchdog, "run", *triton.flags, "--listen", port.address, "--interval", "1s"]
        daemon = Child(command, cwd=tmp_path, env=environment({"XDG_STATE_HOME": str(tmp_path)}))
        try:
            wait_for(lambda: "host/model/model" in page(port, "/metrics"), 120, "the model in the metrics")
            assert "host/model/model" in page(port, "/")
            status = json.loads(run(watchdog, "status", "--json", "--listen", port.address, cwd=tmp_path))
            assert status["triton_version"] == triton.version
        finally:
            daemon.stop(10)


def page(port, path):
    with suppress(urllib3.exceptions.HTTPError):
        return urllib3.request("GET", f"http://{port.address}{path}", timeout=30, retries=False).data.decode()
    return ""
