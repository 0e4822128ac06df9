"""Runs the commands of a guide, and compares what they print with what the guide shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.daemon import environment
from tests.support.needs import ROOT

_STEP = re.compile(r"^\$ (.*)\n((?:(?!\$ |```).*\n)*)", re.MULTILINE)
_FIGURE = re.compile(r"(?<![\w/])\d[\d.,]* (?:[KMGT]i)?B\b")


def _plain(text):
    """Sizes differ from run to run, and lines wrap."""
    return _FIGURE.sub("SIZE", " ".join(text.split()))


class Guide:
    """As a context manager, it fails unless every command has been taken, in order."""

    def __init__(self, name, folder, **settings):
        self._steps = _STEP.findall((ROOT / "docs" / name).read_text())
        self._folder = folder
        self.env = environment(
            {f"TRITON_WATCHDOG_{key.upper()}": str(value) for key, value in settings.items()}
        )
        self.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{self.env['PATH']}"

    def __enter__(self):
        return self

    def __exit__(self, error, *_):
        assert error or not self._steps, self._steps

    def take(self, start):
        command, shown = self._steps.pop(0)
        assert command.startswith(start), command
        return command, shown

    def run(self, start, folder=None, **variables):
        command, shown = self.take(start)
        result = subprocess.run(
            command,
            shell=True,
            cwd=folder or self._folder,
            env=self.env | variables,
            capture_output=True,
            text=True,
        )
        said = _plain(result.stdout + result.stderr)
        # Ours exit with 1 for a finding.
        assert result.returncode <= command.startswith("triton-watchdog"), said
        for line in shown.splitlines():
            assert re.search(".*".join(map(re.escape, _plain(line).split("…"))), said), (
                f"{line}\nis not in\n{said}"
            )
