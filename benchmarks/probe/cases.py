"""Models whose growth has a known cause. The line that keeps the memory ends with `# keeps`."""

from dataclasses import dataclass
from typing import Any

from triton_watchdog.commands.demo.models import Model

MARK = "# keeps"
LIBRARIES = (
    *("torch==2.13.0", "numpy==1.26.4", "matplotlib==3.11.2", "pandas==3.0.6", "scikit-learn==1.9.1"),
    *(
        "opencv-python-headless==4.11.0.86",
        "pillow==13.0.0",
        "cachetools==8.0.5",
        "prometheus-client==0.27.0",
    ),
)
_TORCH = "import torch\ntorch.set_num_threads(1)"
_NET = "self.net = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.ReLU(), torch.nn.Linear(256, 8))"
_PYPLOT = "import matplotlib\nmatplotlib.use('Agg')\nimport matplotlib.pyplot as plt"
_LIBC = """
import ctypes
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
libc.free.argtypes = [ctypes.c_void_p]
"""


@dataclass(frozen=True)
class Case:
    model: Model
    causes: tuple[str, ...]  # those that are right
    holder: str | None
    rate: float  # requests a second
    warm_up: float  # seconds of traffic before it is asked


def _case(
    name: str,
    causes: tuple[str, ...],
    holder: str | None,
    on_request: str,
    rate: float = 20,
    warm_up: float = 8,
    **code: Any,
) -> Case:
    return Case(Model(name, on_request, **code), causes, holder, rate, warm_up)


def leak(name: str, holder: str, on_request: str, **options: Any) -> Case:
    return _case(name, ("holder",), holder, on_request, **options)


def healthy(name: str, on_request: str, **options: Any) -> Case:
    return _case(name, ("unknown", "allocator"), None, on_request, **options)


def without_holder(name: str, cause: str, on_request: str, **options: Any) -> Case:
    return _case(name, (cause,), None, on_request, **options)


def filling(name: str, holder: str, on_request: str, **options: Any) -> Case:
    return _case(name, ("cache",), holder, on_request, **options)


LEAKS = (
    leak(
        "list",
        "self.seen",
        """
        features = np.ones(16_000)
        self.times.append(time.time())
        self.seen.append(features)  # keeps
        """,
        setup="self.times, self.seen = [], []",
    ),
    leak(
        "module-dict",
        "RESULTS",
        "RESULTS[os.urandom(8).hex()] = np.ones(8000)  # keeps",
        module="RESULTS = {}",
    ),
    leak(
        "history-by-user",
        "self.history[...]",
        "self.history[np.random.randint(300)].append(np.ones(8000))  # keeps",
        setup="self.history = {user: [] for user in range(300)}",
    ),
    leak(
        "lru-cache",
        "embed",
        "embed(os.urandom(8))  # keeps",
        module="import functools\n@functools.lru_cache(maxsize=None)\ndef embed(key):\n    return np.ones(8000)",
    ),
    leak(
        "default-argument",
        "remember.__defaults__[...]",
        "remember(np.ones(8000))",
        module="def remember(row, rows=[]):\n    rows.append(row)  # keeps",
    ),
    leak(
        "concatenate",
        "self.rows",
        "self.rows = np.concatenate([self.rows, np.ones(4000)])  # keeps",
        setup="self.rows = np.zeros(0)",
    ),
    leak(
        "exceptions",
        "self.errors",
        """
        try:
            parse()
        except ValueError as error:
            self.errors.append(error)  # keeps
        """,
        setup="self.errors = []",
        module="def parse():\n    scratch = np.ones(8000)\n    raise ValueError('bad input')",
    ),
    leak(
        "log-handlers",
        "logging.Logger.manager.loggerDict[...].handlers",
        """
        log = logging.getLogger("requests")
        log.addHandler(logging.StreamHandler(io.StringIO()))  # keeps
        log.warning("x" * 200)
        """,
        module="import io, logging\nfor number in range(200):\n    logging.getLogger(f'library{number}')",
    ),
    leak(
        "threads",
        "threading._active",
        """
        worker = threading.Thread(target=work, args=(np.ones(8000),), daemon=True)
        worker.start()  # keeps
        """,
        rate=10,
        module="def work(rows):\n    threading.Event().wait()",
    ),
    leak(
        "unread-queue",
        "self.audit",
        "self.audit.put(np.ones(8000))  # keeps",
        setup="import queue\nself.audit = queue.Queue()",
    ),
    leak(
        "pool-worker",
        "self.done",
        "self.pool.submit(self.work).result()",
        setup="self.done, self.pool, self.work = [], ThreadPoolExecutor(1), lambda: work(self)",
        module="from concurrent.futures import ThreadPoolExecutor\ndef work(model):\n"
        "    model.done.append(np.ones(8000))  # keeps",
    ),
    leak(
        "refresh-thread",
        "self.tables",
        "",
        rate=0,
        setup="self.tables = []\nthreading.Thread(target=refresh, args=(self,), daemon=True).start()",
        module="def refresh(model):\n    while True:\n        time.sleep(0.5)\n"
        "        model.tables.append(np.ones(32_000))  # keeps",
    ),
    leak(
        "rare-request",
        "self.explained",
        """
        self.count += 1
        if self.count % 20 == 0:
            self.explained.append(np.ones(100_000))  # keeps
        """,
        rate=40,
        setup="self.count, self.explained = 0, []",
    ),
    leak(
        "open-mmaps",
        "self.views",
        """
        table = mmap.mmap(-1, 64 * 1024)
        table.write(b"x" * 64 * 1024)
        self.views.append(np.frombuffer(table, np.uint8)[:16])  # keeps
        """,
        setup="self.views = []",
        module="import mmap",
    ),
    leak("decoupled", "self.kept", "self.kept.append(np.ones(8000))  # keeps", responses=3),
    leak("async", "self.kept", "self.kept.append(np.ones(8000))  # keeps", is_async=True),
    leak(
        "matplotlib",
        "matplotlib._pylab_helpers.Gcf.figs",
        """
        figure = plt.figure()  # keeps
        figure.gca().plot([1, 2, 3])
        """,
        rate=4,
        module=_PYPLOT,
    ),
    leak(
        "pandas",
        "self.log",
        "self.log = pd.concat([self.log, pd.DataFrame(np.ones((100, 40)))])  # keeps",
        setup="self.log = pd.DataFrame(np.ones((1, 40)))",
        module="import pandas as pd",
    ),
    leak(
        "pillow",
        "self.thumbnails",
        """
        self.sizes.append((160, 160))
        self.thumbnails.append(Image.new("RGB", (160, 160), "red"))  # keeps
        """,
        setup="self.sizes, self.thumbnails = [], []",
        module="from PIL import Image",
    ),
    leak(
        "prometheus-labels",
        "LATENCY._metrics",
        "LATENCY.labels(os.urandom(8).hex()).observe(0.1)  # keeps",
        rate=50,
        module="import prometheus_client\nLATENCY = prometheus_client.Histogram('latency', 'Seconds', ['request'])",
    ),
    leak(
        "torch-hooks",
        "self.net._modules[...]._forward_hooks",
        """
        rows = torch.ones(64, 256)
        self.net[0].register_forward_hook(lambda *_: None if rows is not None else 0)  # keeps
        with torch.no_grad():
            self.net(rows)
        """,
        setup=_NET,
        module=_TORCH,
    ),
    leak(
        "torch-graph",
        "self.total",
        """
        scores = self.net(torch.ones(64, 256))
        self.total = 0.99 * self.total + 0.01 * scores.mean()  # keeps
        """,
        setup=f"{_NET}\nself.total = torch.zeros(())",
        module=_TORCH,
    ),
    leak(
        "torch-losses",
        "self.losses",
        "self.losses.append(self.net(torch.ones(64, 256)).mean())  # keeps",
        setup=f"{_NET}\nself.losses = []",
        module=_TORCH,
    ),
    leak(
        "torch-compiled",
        "self.kept",
        """
        with torch.no_grad():
            hidden = self.net(torch.ones(2048, 256))
        self.kept.append(hidden)  # keeps
        """,
        rate=10,
        setup=f"{_NET}\nself.net = torch.compile(self.net, backend='eager')",
        module=_TORCH,
    ),
)

# No attribute holds these, so the right answer is what kind of memory grows.
WITHOUT_HOLDER = (
    without_holder("malloc", "native", "ctypes.memset(libc.malloc(2048), 1, 2048)", rate=50, module=_LIBC),
    without_holder(
        "malloc-beside-a-small-list",
        "native",
        "self.kept.append(time.time())\nctypes.memset(libc.malloc(16384), 1, 16384)",
        module=_LIBC,
    ),
    without_holder(
        "fragmented",
        "allocator",
        """
        if not self.kept:
            blocks = [(ctypes.memset(libc.malloc(20_000), 1, 20_000), libc.malloc(2000)) for _ in range(4000)]
            for large, _ in blocks:
                libc.free(large)
            self.kept.append(True)
        """,
        module=_LIBC,
    ),
    without_holder(
        "local-variable",
        "unreached",
        "self.worker.send([str(number) for number in range(100, 400)])",
        setup="self.worker = collect()\nnext(self.worker)",
        module="def collect():\n    rows = []\n    while True:\n        rows.append((yield))",
    ),
)

HEALTHY = (
    healthy("numpy", "np.ones(np.random.randint(1000, 200_000)).sum()"),
    healthy("last-input", "self.last = np.ones(np.random.randint(100_000, 400_000))"),
    healthy(
        "full-window",
        "self.window.append(np.ones(16_000))",
        setup="import collections\nself.window = collections.deque(maxlen=20)",
    ),
    healthy(
        "flushed-buffer",
        "self.kept.append(np.ones(16_000))\nif len(self.kept) == 30:\n    self.kept.clear()",
    ),
    healthy(
        "garbage-cycles",
        "node = {'rows': np.ones(8000), 'parts': [[] for _ in range(30)]}\nnode['self'] = node",
    ),
    healthy(
        "short-threads",
        "threading.Thread(target=time.sleep, args=(0.2,)).start()",
    ),
    healthy(
        "ttl-cache",
        "self.cache[os.urandom(8)] = np.ones(16_000)",
        setup="import cachetools\nself.cache = cachetools.TTLCache(10_000, ttl=1)",
    ),
    healthy(
        "closed-figures",
        "figure = plt.figure()\nfigure.gca().plot([1, 2, 3])\nplt.close(figure)",
        rate=4,
        module=_PYPLOT,
    ),
    healthy(
        "opencv",
        "cv2.GaussianBlur(np.ones((np.random.randint(100, 600), 600, 3), np.uint8), (5, 5), 0)",
        module="import cv2",
    ),
    healthy(
        "scikit-learn",
        "self.forest.predict(np.random.rand(20, 8))",
        setup="self.forest = RandomForestRegressor(10).fit(np.random.rand(200, 8), np.random.rand(200))",
        module="from sklearn.ensemble import RandomForestRegressor",
    ),
    healthy(
        "torch-shapes",
        "with torch.inference_mode():\n    self.net(torch.ones(np.random.randint(1, 300), 256))",
        setup=_NET,
        module=_TORCH,
    ),
    healthy("torch-last-graph", "self.last = self.net(torch.ones(64, 256))", setup=_NET, module=_TORCH),
    filling(
        "filling-lru-cache",
        "embed",
        "embed(os.urandom(8))  # keeps",
        module="import functools\n@functools.lru_cache(maxsize=5000)\ndef embed(key):\n    return np.ones(8000)",
    ),
    filling(
        "filling-cachetools",
        "self.cache",
        "self.cache[os.urandom(8)] = np.ones(8000)  # keeps",
        setup="import cachetools\nself.cache = cachetools.LRUCache(5000)",
    ),
    filling(
        "filling-window",
        "self.window",
        "self.window.append(np.ones(8000))  # keeps",
        setup="import collections\nself.window = collections.deque(maxlen=5000)",
    ),
)
