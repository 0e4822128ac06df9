"""Writes small Python models. Each takes the FP32 matrix `IN` and answers with `OUT`."""

import textwrap
from dataclasses import dataclass
from pathlib import Path

from triton_watchdog.probing.install import write_probe

_CODE = """\
import os
import threading
import time

import numpy as np
import triton_python_backend_utils as pb_utils
{module}

class TritonPythonModel:
    def initialize(self, args):
        self.kept = []
{setup}

    def handle(self, request):
{on_request}

    def response(self):
        # With numpy 2, which Python 3.13 needs, the backend would send a tensor without its data.
        if not np.__version__.startswith("1."):
            return pb_utils.InferenceResponse([])
        return pb_utils.InferenceResponse([pb_utils.Tensor("OUT", np.ones((1, 4), np.float32))])

    {kind} execute(self, requests):
{execute}
"""
_ANSWER = """
for request in requests:
    self.handle(request)
return [self.response() for _ in requests]
"""
# The last response carries the final flag. Sent alone, the flag can get lost in Triton before 24.04.
_STREAM = """
for request in requests:
    self.handle(request)
    sender = request.get_response_sender()
    for _ in range({responses} - 1):
        sender.send(self.response())
    sender.send(self.response(), flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""


@dataclass(frozen=True)
class Model:
    name: str
    on_request: str = ""  # Python, run for each request; it has `self`, `request`, `np`, `os` and `time`
    setup: str = ""  # Python, run once in `initialize`; `self.kept` is a list
    config: str = ""  # more lines for config.pbtxt
    instances: int = 1
    max_batch_size: int = 0
    responses: int | None = None  # makes it a decoupled model that streams this many for each request
    module: str = ""  # Python, run once at the top of model.py
    is_async: bool = False
    with_probe: bool = False  # puts the probe beside model.py, and imports it

    def write(self, repository: Path, version: int = 1) -> None:
        folder = repository / self.name / str(version)
        folder.mkdir(parents=True, exist_ok=True)
        (folder.parent / "config.pbtxt").write_text(self.config_text())
        execute = _ANSWER if self.responses is None else _STREAM.format(responses=self.responses)
        module = textwrap.dedent(self.module)
        if self.with_probe:
            write_probe(folder)
            module = f"import triton_watchdog_probe\n{module}"
        code = _CODE.format(
            module=module,
            setup=_body(self.setup),
            on_request=_body(self.on_request),
            kind="async def" if self.is_async else "def",
            execute=_body(execute),
        )
        (folder / "model.py").write_text(code)

    def config_text(self) -> str:
        lines = ['backend: "python"', self.tensors_text()]
        if "instance_group" not in self.config:
            lines.append(f"instance_group [{{ kind: KIND_CPU, count: {self.instances} }}]")
        if self.responses is not None:
            lines.append("model_transaction_policy { decoupled: true }")
        return "\n".join([*lines, self.config, ""])

    def tensors_text(self) -> str:
        dims = "[-1]" if self.max_batch_size else "[-1, -1]"
        return (
            f"max_batch_size: {self.max_batch_size}\n"
            f'input [{{ name: "IN", data_type: TYPE_FP32, dims: {dims} }}]\n'
            f'output [{{ name: "OUT", data_type: TYPE_FP32, dims: {dims} }}]'
        )


def _body(snippet: str) -> str:
    return textwrap.indent(textwrap.dedent(snippet).strip() or "pass", " " * 8)
