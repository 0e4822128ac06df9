"""Makes a CUDA pool and then a CUDA leak, each beside the real daemon. Exits with 1 unless both are explained."""

import json
import re
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from tests.gpu_check import nvml_replies, server
from tests.support.daemon import Daemon
from triton_watchdog.commands.demo.models import Model
from triton_watchdog.commands.demo.ports import Port
from triton_watchdog.commands.demo.server import Server
from triton_watchdog.commands.demo.traffic import Load, Traffic
from triton_watchdog.commands.demo.wheels import TritonUnavailable
from triton_watchdog.core.units import format_size

TOLERANCE = 0.2
SECONDS_EACH = 120


@contextmanager
def watched(kind):
    """One at a time: where the driver gives only device totals, two would be seen as one."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpu-check-")))
        address = stack.enter_context(closing(Port())).address
        command = [sys.executable, server.__file__, address.rpartition(":")[2], kind]
        process = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE))
        stack.callback(process.kill)
        daemon = stack.enter_context(Daemon(folder, "--triton-url", address, "--pid", process.pid))
        daemon.until(
            lambda: daemon.source("triton")["state"] == daemon.source("nvml")["state"] == "ok", what="NVML"
        )
        daemon.cycles(2)
        process.stdin.write(b"\n")
        process.stdin.flush()
        yield daemon, process.pid


def compare(what, series, measured, true):
    print(f"{what} in {series}: {format_size(measured)}, where the truth is {format_size(true)}")
    assert series.startswith("gpu/") and abs(measured / true - 1) <= TOLERANCE, f"{what} is wrong"


def leak_in_a_real_triton():
    setup = f"import runpy; self.cuda = runpy.run_path({server.__file__!r})['Cuda']()"
    leak, on_gpu = f"self.cuda.allocate({server.LEAKED_PER_REQUEST})", "instance_group [{ kind: KIND_MODEL }]"
    models = [Model("leak", leak, setup, on_gpu), Model("healthy")]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpu-check-")))
        try:
            triton = stack.enter_context(Server(folder, models))
        except TritonUnavailable as error:
            print(f"NOT CHECKED: a real Triton, since {error}")
            return
        urls = ["--triton-url", triton.url, "--triton-metrics-url", triton.metrics_url]
        daemon = stack.enter_context(Daemon(folder, *urls))
        stack.enter_context(Traffic(triton.url, {"leak": Load(5, busy=7, pause=5), "healthy": Load(5)}))
        compare_leak(daemon, "In a real Triton, the leak")


def compare_leak(daemon, what):
    series = daemon.finding("leak", SECONDS_EACH, suspect="leak", driver="requests")["series"][0]
    each = daemon.series(series)["bytes_per_request"]
    compare(f"{what} for each request", series, each, server.LEAKED_PER_REQUEST)


def main(folder):
    try:
        replies = {"idle": nvml_replies.record()}
    except nvml_replies.pynvml.NVMLError as error:
        print(f"gpu-check: there is no GPU to check: {error}", file=sys.stderr)
        return 2
    name = re.sub(r"\W+", "-", f"{replies['idle']['gpus'][0]['name']} {replies['idle']['driver']}").lower()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with watched("pool") as (daemon, pid):
            pool = daemon.finding("retention", SECONDS_EACH, suspect="pool")
            replies["holding"] = nvml_replies.record() | {"pid": pid}
            cost = next(model["gpu_cost"] for model in daemon.status()["models"] if model["name"] == "pool")
            compare(
                "The pool", pool["series"][0], cost["retained_bytes"], server.POOL_STEP * server.POOL_STEPS
            )
            assert not daemon.findings("leak"), "the pool was called a leak"
        with watched("leak") as (daemon, _):
            compare_leak(daemon, "The leak")
        leak_in_a_real_triton()
    except AssertionError as failure:
        print(f"FAIL: {failure}")
        return 1
    finally:
        (folder / f"{name}.json").write_text(json.dumps(replies, indent=1) + "\n")
        print(f"NVML's replies are in {folder / name}.json")
    print("PASS")
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
