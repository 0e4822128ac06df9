"""A Python that calls a model's `execute` in a loop, under the name of Triton's stub. It needs no Triton."""

import os
import shutil
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.support.probe import process
from tests.support.waiting import wait_for
from triton_watchdog.probing.install import write_probe
from triton_watchdog.probing.sockets import ask, socket_path

VERSIONS = ("3.8", "3.9", "3.10", "3.11", "3.12", "3.13")
LEAK = """
class TritonPythonModel:
    def initialize(self, args):
        self.seen = []

    def execute(self, requests):
        self.seen.append(bytes(1000))
"""
# It keeps the right to read any file, since Python may lie in root's home. That takes no part in a `connect`.
_BECOME = """
import ctypes, os
libc = ctypes.CDLL(None)
libc.prctl(8, 1)  # PR_SET_KEEPCAPS
os.setgroups([]); os.setgid({user}); os.setuid({user})
libc.capset((ctypes.c_int * 2)(0x20080522, 0), (ctypes.c_int * 6)(4, 4))  # CAP_DAC_READ_SEARCH alone
libc.prctl(4, 1)  # PR_SET_DUMPABLE, for /proc/self
"""
# Each line on its input is an expression, whose value it prints between two requests.
_LOOP = """
import select, sys
model = TritonPythonModel()
model.initialize({})
while True:
    model.execute([None])
    if select.select([sys.stdin], [], [], 0.01)[0]:
        question = sys.stdin.readline()
        if not question:
            break
        print(eval(question), flush=True)
"""


def python(version):
    """From pyenv or PATH. The test is skipped without it."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for found in (*pyenv.glob(f"versions/{version}.*/bin/python"), shutil.which(f"python{version}")):
        if found and not subprocess.run([found, "-V"], capture_output=True).returncode:
            return str(found)
    pytest.skip(f"Python {version} is not installed")


class BareStub:
    def __init__(
        self, tmp_path, code, executable=sys.executable, probe_dir=None, packages=(), user=None, env=None
    ):
        self.file, self.errors = tmp_path / "m/1/model.py", tmp_path / "errors"
        self.probe_dir = tmp_path / ("long-" * 25) if probe_dir is None else probe_dir
        become = _BECOME.format(user=user) if user else ""
        write_probe(self.file.parent)
        self.file.write_text(f"{become}import triton_watchdog_probe\n{textwrap.dedent(code)}{_LOOP}")
        # Python cannot find its home from a program name that is not its own.
        home = subprocess.check_output([executable, "-c", "import sys; print(sys.base_prefix)"], text=True)
        env = os.environ | (env or {}) | {"PYTHONHOME": home.strip(), "PYTHONPATH": os.pathsep.join(packages)}
        with self.errors.open("w") as errors:
            self.child = subprocess.Popen(
                ["triton_python_backend_stub", self.file],
                executable=executable,
                env=env | {"TRITON_WATCHDOG_PROBE_DIR": str(self.probe_dir)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            )
        self.process = process(self.child.pid)

    def __enter__(self):
        self.evaluate("'ready'")
        return self

    def __exit__(self, *_):
        self.child.kill()
        with self.child:
            pass

    @property
    def socket(self):
        return socket_path(Path(self.probe_dir), self.process)

    def evaluate(self, expression):
        print(expression, file=self.child.stdin, flush=True)
        answer = self.child.stdout.readline()
        assert answer, self.errors.read_text()
        return answer.strip()

    def until(self, expression):
        wait_for(lambda: self.evaluate(expression) == "True", what=expression, every=0.05)

    def ask(self, seconds=1, leaks=None):
        return ask(self.probe_dir, self.process, seconds, leaks=leaks)

    def send(self, question):
        """An open connection, on which `question` has been sent."""
        connection, folder = socket.socket(socket.AF_UNIX), os.open(self.probe_dir, os.O_PATH)
        connection.settimeout(120)
        connection.connect(f"/proc/self/fd/{folder}/{self.socket.name}")
        os.close(folder)
        connection.sendall(question)
        return connection
