"""A million requests over each allocator, while other models fork, and are loaded and unloaded."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.heap.client import Client
from tests.support.models import Model, plain
from tests.support.native import ALLOCATORS, NativeModel, preloading
from tests.support.traffic import Traffic
from tests.support.triton import EXPLICIT, Triton
from tests.support.waiting import wait_for
from triton_watchdog.heap.table import read_heap

REQUESTS, CLIENTS = 1_000_000, 4
CHURNS = "static void *kept[64]; void *&one = kept[rand() % 64]; free(one); one = malloc(rand() % 20000);"
FORKS = """
if not (child := os.fork()):
    os._exit(len(bytearray(1 << 20)) & 1)
assert os.waitpid(child, 0)[1] == 0
"""
RELOADED = ("python", "library")


def reload(triton, done):
    loads = 0
    while not done.wait(1):
        for name in RELOADED:
            triton.unload(name)
            wait_for(lambda name=name: triton.index()[name] == "UNAVAILABLE", 60, "the unload")
            triton.load(name)
            triton.infer(name)
            loads += 1
    return loads


def measure(folder: Path) -> None:
    models = [
        NativeModel("busy", CHURNS),
        NativeModel("library", "free(malloc(9 << 20));"),
        plain("python"),
        Model("forks", FORKS),
    ]
    for allocator in ALLOCATORS:
        heaps, done = folder / allocator / "heaps", threading.Event()
        with (
            Triton(heaps.parent, models, args=EXPLICIT, env=preloading(heaps, allocator)) as triton,
            Traffic(triton, {"forks": 5}) as forks,
            ThreadPoolExecutor(CLIENTS + 1) as pool,
        ):
            loads = pool.submit(reload, triton, done)
            try:
                failed = sum(
                    pool.map(lambda _: Client(triton, "busy").send(REQUESTS // CLIENTS), range(CLIENTS))
                )
            finally:
                done.set()
            print(
                f"{allocator}: {failed + forks.failed.total()} of {REQUESTS + forks.succeeded.total():,} failed, with "
                f"{loads.result()} reloads and {forks.succeeded.total()} forks; server alive: {triton.running}; "
                f"{len(list(heaps.iterdir()))} tables, the server's over "
                f"{read_heap(next(heaps.glob(f'{triton.pid}-*'))).allocator}",
                flush=True,
            )
