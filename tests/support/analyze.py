"""Runs the real `analyze` command."""

import subprocess
import sys


def analyze(*arguments, stdin=b""):
    command = [sys.executable, "-m", "triton_watchdog", "analyze", *map(str, arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, check=False)
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert "Traceback" not in done.stderr, done.stderr
    return done
