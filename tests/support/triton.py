"""A real tritonserver for tests.

with Triton(tmp_path, [plain("embed"), leaking("rank")], args=EXPLICIT) as triton:
    with Traffic(triton, {"embed": 5, "rank": Load(rate=20, busy=8, pause=4)}):
        ...

The models are in `tests.support.models` and `tests.support.onnx`, and the traffic in `tests.support.traffic`.
"""

import warnings
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import quote

import psutil
import urllib3

from tests.support.needs import unavailable
from tests.support.onnx import OnnxModel, backend_args
from tests.support.traffic import sender_for
from triton_watchdog.commands.demo.install import CURRENT_TRITON, install
from triton_watchdog.commands.demo.server import Server
from triton_watchdog.commands.demo.wheels import TritonUnavailable

LEAKY_TRITON = "2.36.0"
EXPLICIT = ("--model-control-mode=explicit", "--load-model=*")  # `args` that allow load and unload


def require_triton(version=CURRENT_TRITON):
    """Fetches it, or skips the test where it cannot run."""
    try:
        return install(version)
    except TritonUnavailable as error:
        unavailable(str(error))


class Triton(Server):
    """Has `url`, `metrics_url`, `grpc_address`, `repository`, `running`, `start`, `stop` and `kill`.

    `args` go to tritonserver, `env` is added to its environment, and `wrapper` is a command to run it under.
    To get the ports before it runs, or for a start that is meant to fail, use `closing(Triton(...))` and
    `start(wait=False)`.
    """

    def __init__(self, tmp_path, models, version=CURRENT_TRITON, args=(), env=None, wrapper=()):
        require_triton(version)
        if any(isinstance(model, OnnxModel) for model in models):
            args = (*args, *backend_args(tmp_path))
        super().__init__(tmp_path, models, version, args, env, wrapper)

    @property
    def settings(self):
        return {"triton_url": self.url, "triton_metrics_url": self.metrics_url}

    @property
    def flags(self):
        """What points a watchdog command at this server."""
        return ["--triton-url", self.url, "--triton-metrics-url", self.metrics_url]

    @property
    def pid(self):
        """Of tritonserver itself, also under a wrapper."""
        first = psutil.Process(super().pid)
        for process in (first, *first.children(recursive=True)):
            with suppress(psutil.Error):
                if process.name() == "tritonserver":
                    return process.pid
        return first.pid

    def start(self, wait=True):
        """Triton's own start-up has races. This is the only step of any test that gets a second try."""
        try:
            super().start(wait)
        except TritonUnavailable as error:
            warnings.warn(f"starting Triton again: {error}", stacklevel=1)
            super().start(wait)

    def close(self):
        """Also ends the ranks of mpirun, which leave its process group."""
        family = []
        if self.running:
            with suppress(psutil.Error):
                family = psutil.Process(super().pid).children(recursive=True)
        for process in family:
            with suppress(psutil.Error):
                process.kill()
        super().close()

    def log(self):
        """Everything that it has printed, over all its starts."""
        return self.log_path.read_text(errors="replace")

    def stub_pids(self, model):
        """The living Python stubs of a model."""
        pids = []
        for process in psutil.Process(self.pid).children(recursive=True):
            with suppress(psutil.Error):
                arguments = process.cmdline()
                if len(arguments) > 1 and Path(arguments[1]).parent.parent == self.repository / model:
                    pids.append(process.pid)
        return sorted(pids)

    def add(self, model):
        """Writes a new model, or replaces one, in the repository."""
        self.models[model.name] = model
        model.write(self.repository)

    def load(self, model, check=True):
        """Blocks until the load has ended. Needs `EXPLICIT`. Pass `check=False` if it is meant to fail."""
        return self._control(model, "load", check)

    def unload(self, model, check=True):
        """Returns at once, as Triton does: the model may still be UNLOADING."""
        return self._control(model, "unload", check)

    def index(self):
        """The state of each model in the repository, None if it was never loaded."""
        return {entry["name"]: entry.get("state") for entry in self.post("/v2/repository/index").json()}

    def infer(self, model, values=None):
        """Makes one request, of this many values if given, and asserts that it succeeds."""
        if values is None:
            with closing(sender_for(self, model)) as sender:
                error = sender.send()
        else:
            tensor = {"name": "IN", "shape": [1, values], "datatype": "FP32", "data": [1] * values}
            response = self.post(f"/v2/models/{quote(model, safe='')}/infer", {"inputs": [tensor]})
            error = None if response.status == 200 else response.data.decode()
        assert error is None, f"{model}: {error}"

    def get(self, path):
        return urllib3.request("GET", self.url + path, timeout=120, retries=False)

    def post(self, path, body=None):
        return urllib3.request("POST", self.url + path, json=body or {}, timeout=120, retries=False)

    def _control(self, model, verb, check):
        response = self.post(f"/v2/repository/models/{quote(model, safe='')}/{verb}")
        assert response.status == 200 or not check, f"{verb} {model}: {response.data.decode()}"
        return response
