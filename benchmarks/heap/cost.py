"""Two servers, with the sampler and without, take short turns. The figure is the median pair, with its quartiles."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil

from benchmarks.heap.client import Client
from tests.support.models import plain
from tests.support.native import preloading
from tests.support.onnx import with_scratch
from tests.support.triton import Triton
from triton_watchdog.core.units import format_size

STARTS, PAIRS = 4, 20  # each start of a server lays out its memory and its threads differently
# Each model, the values in a request, the requests in a turn, and the turns in which the sampler learns its sizes.
MODELS = {
    "does almost nothing": (plain("idle"), 4, 200, 100),
    "computes with ONNX Runtime": (with_scratch("real"), 600, 15, 3),
}


def family(triton):
    server = psutil.Process(triton.pid)
    return [server, *server.children(recursive=True)]


def cpu_seconds(pids):
    stats = (path for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return sum(int(path.read_text().split()[0]) for path in stats) / 1e9


def turn(client, pids, requests):
    before = cpu_seconds(pids)
    assert not client.send(requests)
    return (cpu_seconds(pids) - before) / requests


def measure(folder: Path) -> None:
    turns, memory, models = {name: [] for name in MODELS}, [], [model for model, *_ in MODELS.values()]
    for start in range(STARTS):
        with ExitStack() as stack:
            servers = [
                stack.enter_context(Triton(folder / f"{start}-{len(env)}", models, env=env))
                for env in ({}, preloading(folder / f"heaps-{start}"))
            ]
            pids = [[process.pid for process in family(one)] for one in servers]
            for name, (model, values, requests, warm_up) in MODELS.items():
                sides = [
                    (Client(one, model.name, values), own, requests)
                    for one, own in zip(servers, pids, strict=True)
                ]
                for pair in range(-warm_up, PAIRS):
                    order = 1 if pair % 2 else -1
                    seconds = [turn(*side) for side in sides[::order]][::order]
                    turns[name] += [seconds] * (pair >= 0)
            for without, loaded in zip(*map(family, servers), strict=True):
                table = next((folder / f"heaps-{start}").glob(f"{loaded.pid}-*"))
                memory.append(
                    loaded.memory_info().rss - without.memory_info().rss + table.stat().st_blocks * 512
                )
    for name, pairs in turns.items():
        without, loaded = np.array(pairs).T
        low, middle, high = np.percentile(loaded / without - 1, [25, 50, 75])
        print(
            f"A model that {name}: {np.median(without) * 1e6:.0f} us, {middle:+.1%} ({low:+.1%} to {high:+.1%})"
        )
    print(
        f"Memory and file for each process: median {format_size(np.median(memory))}, at most {format_size(max(memory))}"
    )
