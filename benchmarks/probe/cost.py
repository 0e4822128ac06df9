"""What the probe costs a model: failed requests, memory and latency."""

import re
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from tests.support.probe import ProbedTriton
from tests.support.traffic import Traffic, sender_for
from triton_watchdog.commands.demo.models import Model

_LEAK = "self.kept.append(np.ones(500))"
# The worker allocates without the GIL, which is what crashes a stub under tracemalloc.
_WORKER = """
def work():
    while True:
        np.sort(np.random.rand(20_000))
        time.sleep(0.01)
threading.Thread(target=work, daemon=True).start()
"""
# `resize` raises if the probe refers to a local variable or an attribute.
RESIZING = Model(
    "resizing",
    """
    self.kept.append(np.ones(500))
    rows = np.ones(64).copy()
    rows.resize(128)
    self.buffer.resize(192 - len(self.buffer))
    assert self.worker.is_alive()
    """,
    setup="""
    def work():
        while True:
            self.tables[0].resize(192 - len(self.tables[0]))
            time.sleep(0.002)
    self.buffer, self.tables = np.ones(64), [np.ones(64)]
    self.worker = threading.Thread(target=work, daemon=True)
    self.worker.start()
    """,
)
_UNDER_TRAFFIC = (
    RESIZING,
    Model("plain", _LEAK),
    Model("threaded", _LEAK, module=_WORKER),
    Model("decoupled", _LEAK, responses=3),
    Model("async", _LEAK, is_async=True),
)
MILLION_OBJECTS = {
    "one dictionary": "self.words = {str(number): [number] for number in range(333_334)}",
    "nested lists": "self.rows = [[[] for _ in range(1000)] for _ in range(1000)]",
    "a tree of objects": """
class Node:
    def __init__(self, depth):
        self.left, self.right = (Node(depth - 1), Node(depth - 1)) if depth else (None, None)
        self.tags = [depth]
self.tree = Node(18)
""",
    "PyTorch, scikit-learn and matplotlib": "import torch._dynamo, sklearn.ensemble, matplotlib.pyplot",
}


@contextmanager
def _triton(models: list[Model], version: str, **options: Any) -> Iterator[ProbedTriton]:
    with (
        tempfile.TemporaryDirectory() as folder,
        ProbedTriton(Path(folder), models, version, **options) as triton,
    ):
        yield triton


def _status(pid: int, field: str, thread: int | None = None) -> int:
    match = re.search(
        rf"^{field}:\s*(\d+)", Path(f"/proc/{pid}/task/{thread or pid}/status").read_text(), re.M
    )
    assert match
    return int(match[1])


def failed_requests(version: str, diagnoses: int) -> tuple[int, int, int]:
    """Requests that failed, requests sent, and diagnoses that went as far as naming a line."""
    with _triton(list(_UNDER_TRAFFIC), version) as triton:

        def ask_often(model: str) -> int:
            replies = (triton.ask(model, 0.1) for _ in range(diagnoses // len(_UNDER_TRAFFIC)))
            return sum(any(holder.line for holder in reply.holders) for reply in replies)

        with Traffic(triton, dict.fromkeys(triton.models, 40)) as traffic, ThreadPoolExecutor(5) as pool:
            named = sum(pool.map(ask_often, triton.models))
    if traffic.last_error:
        print(f"Triton {version}: the last failure was {traffic.last_error}", file=sys.stderr)
    return traffic.failed.total(), traffic.failed.total() + traffic.succeeded.total(), named


def dormant(version: str) -> tuple[float, int]:
    """The bytes that it adds to a stub, and what it does in 200 requests: wake-ups and calls of its code."""
    fail_if_probed = """
frame = sys._getframe()
assert sys.gettrace() is None and sys.getprofile() is None
while frame:
    assert "triton_watchdog_probe" not in frame.f_code.co_filename
    frame = frame.f_back
"""
    model, sizes = Model("plain", fail_if_probed, module="import sys"), []
    for switched_on in (False, True):
        # The median of several stubs. None may cache bytecode, as in a read-only container.
        options = {"switched_on": switched_on, "env": {"PYTHONDONTWRITEBYTECODE": "1"}}
        with _triton([replace(model, instances=5)], version, **options) as triton:
            pids = triton.stub_pids("plain")
            before = _wake_ups(pids)
            with closing(sender_for(triton, "plain")) as sender:
                work = sum(sender.send() is not None for _ in range(200))
            sizes.append(1024 * statistics.median(_status(pid, "RssAnon") for pid in pids))
            work += _wake_ups(pids) - before if switched_on else 0
    return sizes[1] - sizes[0], work


def _wake_ups(pids: list[int]) -> int:
    """Of the threads that wait in `accept`, which only the probe's do."""
    accept4 = "288 "
    threads = [(pid, task) for pid in pids for task in Path(f"/proc/{pid}/task").iterdir()]
    waiting = [
        (pid, int(task.name)) for pid, task in threads if (task / "syscall").read_text().startswith(accept4)
    ]
    return sum(_status(pid, "voluntary_ctxt_switches", thread) for pid, thread in waiting)


def with_a_million_objects(version: str, setup: str, libraries: Path) -> tuple[int, float, bool]:
    """The stub's peak extra bytes, the worst request's seconds, and whether the leak beside them was found."""
    with (
        _triton([Model("large", _LEAK, setup)], version, libraries=libraries) as triton,
        ThreadPoolExecutor(1) as pool,
    ):
        (pid,) = triton.stub_pids("large")
        triton.infer("large")
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # resets the peak
        before, worst = _status(pid, "VmRSS"), 0.0
        answer: Future[Any] = pool.submit(triton.ask, "large", 4)
        with closing(sender_for(triton, "large")) as sender:
            while not answer.done():
                started = time.perf_counter()
                assert sender.send() is None
                worst = max(worst, time.perf_counter() - started)
                time.sleep(0.02)
        is_found = any(holder.name == "self.kept" and holder.line for holder in answer.result().holders)
        return 1024 * (_status(pid, "VmHWM") - before), worst, is_found
