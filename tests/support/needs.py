"""What a test needs from outside the checkout."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def unavailable(reason):
    """Skips the test, except under `.ci/run`, which installs everything and must not pass by skipping."""
    if os.environ.get("WATCHDOG_TESTS_REQUIRE_ALL"):
        pytest.fail(reason)
    pytest.skip(reason)


def program(*names):
    """The path of the first of these programs on PATH."""
    return next(filter(None, map(shutil.which, names)), None) or unavailable(f"{names[0]} is not installed")


def shared(relative):
    """A path in the test data that lies beside the checkout."""
    path = ROOT.parent / "shared" / relative
    if not path.exists():
        pytest.skip(f"../shared/{relative} is absent")
    return path


def own_dev_shm(size):
    """A wrapper that gives a server a /dev/shm which no other test fills or watches."""
    wrapper = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        f'mount -t tmpfs -o size={size} shm /dev/shm && exec "$@"',
        "-",
    ]
    if subprocess.run([*wrapper, "true"], capture_output=True).returncode:
        pytest.skip("needs the right to mount")
    return wrapper
