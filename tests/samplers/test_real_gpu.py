"""Real CUDA allocations, seen through the real NVML. These skip on a machine without a GPU."""

import os
from contextlib import closing

import pytest

from tests.support.daemon import Daemon
from tests.support.gpu import NEEDS_GPU
from tests.support.models import Model, plain
from tests.support.traffic import Load, Traffic
from tests.support.triton import Triton
from triton_watchdog.core.units import MIB
from triton_watchdog.samplers.nvml import NvmlSampler

# Only the driver's own library is needed, so these run without the CUDA toolkit.
OPEN_CUDA = """
import ctypes
cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0

def allocate(size):
    pointer = ctypes.c_uint64()
    assert cuda.cuCtxSetCurrent(context) == cuda.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(size)) == 0
    return pointer
"""

pytestmark = [*NEEDS_GPU, pytest.mark.xdist_group("gpu")]


def test_an_allocation_shows_in_the_device_total_and_where_the_driver_tells_in_its_process():
    scope = {}
    exec(OPEN_CUDA, scope)
    with closing(NvmlSampler()) as sampler:
        before = {gpu.uuid: gpu for gpu in sampler.sample(fresh=True).gpus if gpu.memory}
        pointer = scope["allocate"](512 * MIB)
        after = sampler.sample(fresh=True)
        scope["cuda"].cuMemFree_v2(pointer)
    rises = {
        gpu.uuid: gpu.memory.used_bytes - before[gpu.uuid].memory.used_bytes
        for gpu in after.gpus
        if gpu.memory
    }
    used = next(gpu for gpu in after.gpus if gpu.uuid == max(rises, key=rises.get))
    assert rises[used.uuid] == pytest.approx(512 * MIB, rel=0.1)
    if after.pids_are_local and used.processes.get(os.getpid()):
        rise = used.processes[os.getpid()] - before[used.uuid].processes[os.getpid()]
        assert rise == pytest.approx(512 * MIB, rel=0.1)


@pytest.mark.e2e
def test_a_model_that_leaks_cuda_memory_is_named(tmp_path):
    leaks = Model(
        "vision", setup=OPEN_CUDA + "self.allocate = allocate", on_request="self.allocate(2 * 2**20)"
    )
    with (
        Triton(tmp_path, [leaks, plain("embed")]) as triton,
        Daemon(tmp_path, triton=triton) as daemon,
        Traffic(triton, {"vision": Load(rate=5, busy=7, pause=5), "embed": 3}),
    ):
        leak = daemon.finding("leak", suspect="vision", driver="requests")
        assert leak["series"][0].startswith("gpu/")
        assert daemon.series(leak["series"][0])["bytes_per_request"] == pytest.approx(2 * MIB, rel=0.25)
