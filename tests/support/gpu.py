"""Models that use a real GPU, and the marks of the tests that need one."""

import ctypes
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.models import Model


def has_gpu():
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


NEEDS_GPU = [pytest.mark.gpu, pytest.mark.skipif(not has_gpu(), reason="no NVIDIA GPU")]

_NETWORK = """
layers = [torch.nn.Linear(4096, 4096) for _ in range(4)]
self.network = torch.nn.Sequential(*layers).cuda()
self.run = lambda rows: self.network(torch.ones(rows, 4096, device="cuda"))
"""


def on_pytorch(name, on_request, **options):
    """Has 256 MiB of weights on the GPU. `self.run(rows)` gives 16 KiB for each row, from the tests' PyTorch."""
    if not (spec := find_spec("torch")):
        pytest.skip("PyTorch is not installed")
    module = f"import sys\nsys.path.append({str(Path(spec.origin).parents[1])!r})\nimport torch"
    instance = "instance_group [{ kind: KIND_GPU }]"
    return Model(name, on_request, _NETWORK, instance, module=module, **options)
