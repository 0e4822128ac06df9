import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.daemon import environment
from tests.support.fake_nvml import NO_DRIVER, FakeNvml
from tests.support.needs import ROOT, program
from triton_watchdog.core.units import MIB


def gpu_check(nvml, folder):
    env = environment(nvml.env | {"PYTHON": sys.executable})
    return subprocess.run([ROOT / "scripts/gpu-check", folder], env=env, capture_output=True, text=True)


def fake_driver(tmp_path):
    nvml = FakeNvml(tmp_path)
    library = Path(nvml.env["LD_LIBRARY_PATH"], "libcuda.so.1")
    source = Path(__file__).with_name("fake_cuda.c")
    subprocess.run([program("cc", "gcc"), "-shared", "-fPIC", "-o", library, source], check=True)
    return nvml


@pytest.mark.slow
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("version", ["3.11", "3.12"])
def test_its_pack_runs_on_a_bare_python_with_no_network(tmp_path, version):
    script, pack = ROOT / "scripts/gpu-check", tmp_path / "pack"
    subprocess.run([script, "--pack", pack], check=True)
    assert sum(one.stat().st_size for one in pack.rglob("*.whl")) < 60 * MIB
    subprocess.run([script, "--pack", pack, "--triton"], check=True)
    subprocess.run(
        [program(f"python{version}"), "-m", "venv", "--without-pip", tmp_path / "bare"], check=True
    )
    env = fake_driver(tmp_path).env | {"PATH": "/usr/sbin:/usr/bin:/bin", "HOME": tmp_path, "WHEELS": pack}
    offline = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-", script, tmp_path]
    result = subprocess.run(
        offline, env=env | {"PYTHON": tmp_path / "bare/bin/python"}, capture_output=True, text=True
    )
    assert result.returncode == 0 and "In a real Triton" in result.stdout, result.stdout + result.stderr


@pytest.mark.e2e
@pytest.mark.timeout(600)
def test_it_passes_on_the_fake_driver_and_saves_the_replies(tmp_path):
    result = gpu_check(fake_driver(tmp_path), tmp_path / "replies")
    assert result.returncode == 0 and "In a real Triton" in result.stdout, result.stdout + result.stderr
    (saved,) = (tmp_path / "replies").iterdir()
    holding = json.loads(saved.read_text())["holding"]
    (process,) = holding["gpus"][0]["compute_processes"]
    assert (process["pid"], process["usedGpuMemory"]) == (holding["pid"], (64 + 768) * MIB)


def test_without_a_gpu_it_says_so_and_does_not_pass(tmp_path):
    nvml = FakeNvml(tmp_path)
    nvml.set(error=NO_DRIVER)
    result = gpu_check(nvml, tmp_path / "replies")
    assert result.returncode == 2 and "there is no GPU" in result.stderr
