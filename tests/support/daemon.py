"""The real daemon, as a child process on a free loopback port."""

import os
import shutil
import signal
import subprocess
import sys

import urllib3

from tests.support.waiting import wait_for
from triton_watchdog.commands.child import Child
from triton_watchdog.commands.demo.ports import Port
from triton_watchdog.core.units import format_size

COMMAND = [sys.executable, "-m", "triton_watchdog"]


def environment(extra=None):
    """Ours, without any setting that the person running the tests may have."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("TRITON_WATCHDOG_")}
    return inherited | (extra or {})


def command(*arguments, env=None, timeout=120, **options):
    """Runs triton-watchdog to its end."""
    line = [*COMMAND, *map(str, arguments)]
    return subprocess.run(
        line, env=environment(env), capture_output=True, text=True, timeout=timeout, **options
    )


def is_its_own(finding):
    """Not about the machine's memory or its /dev/shm, which other tests fill too."""
    if finding["kind"] == "shm_filling":
        return f"of {format_size(shutil.disk_usage('/dev/shm').total)}." not in finding["evidence"][0]
    return finding["id"] != "running_out:host/container" or "other programs" not in finding["summary"]


def own_events(receiver):
    return [event for event in receiver.events() if is_its_own(event["finding"])]


class Daemon:
    """Without `triton`, it is pointed at a port where nothing listens. A restart keeps the port and the state."""

    def __init__(self, tmp_path, *flags, triton=None, env=None, wrapper=()):
        self._ports = [Port(), Port()]
        self.address, nowhere = self._ports[0].address, f"http://{self._ports[1].address}"
        self.url = f"http://{self.address}"
        self.state_dir = tmp_path / "state"
        self.log_path = tmp_path / "daemon.log"
        tmp_path.mkdir(parents=True, exist_ok=True)
        server = triton.flags if triton else ["--triton-url", nowhere, "--triton-metrics-url", nowhere]
        defaults = ["--interval", "1s", "--confirm-after", "30s", "--server-name", "test-server"]
        places = ["--listen", self.address, "--state-dir", self.state_dir]
        self._defaults, self.flags = [*server, *defaults, *places], list(flags)
        self._wrapper, self._env, self._child = wrapper, environment(env), None

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, error_type=None, *_):
        if self._child:
            self._child.stop(5)
        for port in self._ports:
            port.close()
        if error_type is None:
            crashes = [line for line in self.log().splitlines() if "Traceback" in line]
            assert not crashes, crashes[0][-600:]

    @property
    def pid(self):
        return self._child.pid

    @property
    def running(self):
        return self._child.running

    def start(self, wait=True):
        pairs = zip(self._defaults[::2], self._defaults[1::2], strict=True)
        defaults = [word for pair in pairs if pair[0] not in self.flags for word in pair]
        line = [*self._wrapper, *COMMAND, "run", *defaults, *self.flags]
        self._child = Child.logged(list(map(str, line)), self._env, self.log_path)
        if wait:
            wait_for(self._has_sampled, 90, lambda: f"the daemon to start:\n{self.log()}", every=0.1)
        return self

    def stop(self, timeout=10):
        """Sends SIGTERM. Returns the exit code, or None if it had to be killed."""
        os.kill(self.pid, signal.SIGTERM)
        code = self._child.wait(timeout)
        self.kill()
        return code

    def kill(self):
        self._child.stop(0)

    def get(self, path):
        # The server may close a kept connection just as it is used again.
        headers = {"Connection": "close"}
        return urllib3.request("GET", self.url + path, headers=headers, timeout=30, retries=False)

    def status(self):
        return self.get("/api/v1/status").json()

    def metrics(self):
        return self.get("/metrics").data.decode()

    def log(self):
        return self.log_path.read_text(errors="replace")

    def series(self, name):
        return next((one for one in self.status()["series"] if one["name"] == name), None)

    def source(self, name):
        return next(one for one in self.status()["sources"] if one["name"] == name)

    def findings(self, kind=None, **fields):
        wanted = fields | ({"kind": kind} if kind else {})
        return [one for one in self.status()["findings"] if all(one[key] == wanted[key] for key in wanted)]

    def alerts(self):
        """The findings that a sink would hear of."""
        return [one for one in self.findings() if one["severity"] != "info" and is_its_own(one)]

    def finding(self, kind, timeout=180, **fields):
        """Waits for a finding of this kind whose fields have these values."""
        return self.until(lambda: self.findings(kind, **fields), timeout, f"{kind} {fields}")[0]

    def until(self, condition, timeout=60, what="a condition"):
        return wait_for(condition, timeout, lambda: f"{what}; {self._briefly()}", every=0.5)

    def cycles(self, count):
        """Waits for this many more samples."""
        for _ in range(count):
            before = self.status()["time"]
            self.until(lambda before=before: self.status()["time"] != before, what="another sample")

    def _briefly(self):
        status = self.status()
        series = [(one["name"], one["verdict"], one["driver"], one["suspect"]) for one in status["series"]]
        findings = [(one["severity"], one["summary"]) for one in status["findings"]]
        return (
            f"series: {series}; findings: {findings}; actions: {status['actions']}; state in {self.state_dir}"
        )

    def _has_sampled(self):
        assert self.running, f"the daemon exited:\n{self.log()}"
        try:
            return self.status()["time"] is not None
        except urllib3.exceptions.HTTPError:
            return False
