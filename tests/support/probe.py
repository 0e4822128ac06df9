"""A real Triton whose Python loads the probe from its .pth file."""

import os
import subprocess
from pathlib import Path

from tests.support.triton import Triton, require_triton
from triton_watchdog.commands.demo.install import CURRENT_TRITON
from triton_watchdog.core.observation import Process
from triton_watchdog.probing.attribution import attribute
from triton_watchdog.probing.conclusion import conclude
from triton_watchdog.probing.install import write_probe
from triton_watchdog.probing.sockets import ask


def process(pid, model="m", memory_bytes=0):
    """What the sampler would say of a stub."""
    ticks = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19])
    return Process(pid, 0, f"model/{model}", memory_bytes, model, is_stub=True, start_ticks=ticks)


class ProbedTriton(Triton):
    """`libraries` is a folder of more packages for its models. Without `switched_on` the variable is unset."""

    def __init__(
        self,
        tmp_path,
        models,
        version=CURRENT_TRITON,
        args=(),
        libraries=None,
        switched_on=True,
        env=None,
        wrapper=(),
    ):
        usual, python = require_triton(version).root / "python", tmp_path / "python"
        subprocess.run([usual / "bin/python3", "-m", "venv", "--without-pip", python], check=True)
        (self.site,), (packages,) = (one.glob("lib/python*/site-packages") for one in (python, usual))
        (self.site / "packages.pth").write_text(f"{libraries or ''}\n{packages}\n")
        write_probe(self.site)
        self.probe_dir = tmp_path / "sockets"
        env = {"TRITON_WATCHDOG_PROBE_DIR": str(self.probe_dir) if switched_on else "", **(env or {})}
        path = f"PATH={python / 'bin'}{os.pathsep}{os.environ['PATH']}"
        super().__init__(tmp_path, models, version, args, env, [*wrapper, "env", path])

    def ask(self, model, seconds):
        return ask(self.probe_dir, process(self.stub_pids(model)[0], model), seconds)

    def explain_leak(self, model, seconds, per_request):
        """As the daemon does once a leak of this size is confirmed."""
        found = self.diagnose(model, seconds)
        if found.cause in ("native", "unreached", "unknown") or (found.cause == "holder" and not found.line):
            stub = process(self.stub_pids(model)[0], model)
            return attribute(found, ask(self.probe_dir, stub, 3 * seconds, leaks=per_request), per_request)
        return found

    def diagnose(self, model, seconds):
        return conclude(self.ask(model, seconds), on_gpu=False)
