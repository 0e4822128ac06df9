"""Observations made by hand, for what no Triton on a CPU can show."""

import os
from dataclasses import replace

from triton_watchdog.accounting.account import Account, Costs
from triton_watchdog.core.observation import (
    Gpu,
    GpuSample,
    HostSample,
    IndexEntry,
    MetricsSample,
    ModelStats,
    Observation,
    Process,
    ServerProcess,
    TritonSample,
    Usage,
)
from triton_watchdog.core.units import GIB

GPU = "gpu/GPU-0"
UPTIME = 10 * 86400  # at time 0


def seen(
    time=0.0,
    *,
    requests=1,
    queued=0,
    host=GIB,
    gpu=None,
    itemised=True,
    backend="python",
    repository="/models",
    started=-86400,
):
    """One model, `m`, in a 16 GiB container and, if `gpu` gives its bytes there, on a 16 GiB GPU."""
    server = ServerProcess(
        os.getpid(),
        started,
        (),
        (str(repository),),
        "explicit",
        False,
        int((UPTIME + started) * os.sysconf("SC_CLK_TCK")),
    )
    holder = Process(server.pid, started, "tritonserver", host)
    processes = (holder,)
    if backend == "python":
        holder = Process(2**30, started, "model/m", host, "m", is_stub=True)
        processes = (Process(server.pid, started, "tritonserver", 0), holder)
    config = {"backend": backend, "instance_group": [{"kind": "KIND_CPU" if gpu is None else "KIND_GPU"}]}
    stats = None if requests is None else {"m": ModelStats(requests, 0, requests)}
    device = Gpu("GPU-0", memory=Usage(gpu or 0, 16 * GIB), processes={holder.pid: gpu if itemised else 0})
    return Observation(
        time,
        HostSample(server, processes, 64 * GIB, Usage(host, 16 * GIB)),
        GpuSample("570", (device,)) if gpu else None,
        TritonSample("2.51.0", stats, (IndexEntry("m", "1", "READY"),), {"m": config}),
        None if queued is None else MetricsSample({"m": queued}),
    )


def watched(*observations, host_cost=None, gpu_cost=None):
    """The account after these samples, with these costs of `m`."""
    account = Account(Observation(0))
    for one in observations:
        account = account.after(one)
    host, gpu = ({"m": cost} if cost else {} for cost in (host_cost, gpu_cost))
    return replace(account, costs=Costs(host, gpu))


def account(*arguments, **options):
    return watched(seen(*arguments, **options))
