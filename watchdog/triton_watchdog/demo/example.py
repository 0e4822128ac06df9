"""The demo's models and their traffic. Two of them grow, and only one leaks."""

from triton_watchdog.demo.models import Model
from triton_watchdog.demo.traffic import Load

_FILL_CACHE = """
if len(self.kept) < 200:
    self.kept.append(b"x" * 128 * 1024)
"""

MODELS = (
    Model("classifier", on_request="np.ones(100_000).sum()"),
    Model("embedder", on_request=_FILL_CACHE),
    Model("ranker", on_request='self.kept.append(b"x" * 96 * 1024)'),
)

# The periods differ, as in real traffic. That is what lets growth be traced to one model's requests.
LOADS = {
    "classifier": Load(rate=15, busy=7, pause=6),
    "embedder": Load(rate=20, busy=11, pause=8),
    "ranker": Load(rate=12, busy=9, pause=7, delay=3),
}
