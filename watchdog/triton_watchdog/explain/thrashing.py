"""At the limit the kernel first takes back the pages of Triton's code, which can put off the kill for minutes."""

from collections import deque
from itertools import pairwise

from triton_watchdog.accounting.account import Account
from triton_watchdog.accounting.limits import HOST

THRASHES_FROM = 0.9  # of the limit. Seen from a sidecar, the kernel's own share of the container is missing
FAULTS_PER_SECOND = 20  # a server whose code is in memory has none


class Thrashing:
    def __init__(self) -> None:
        self._faults: deque[tuple[float, int]] = deque(maxlen=3)

    def pages_per_second(self, account: Account) -> float | None:
        """Read back from disk, if Triton is thrashing. To be called once in each cycle."""
        faults, limit = account.host.major_faults, account.memory.tritons_limits.get(HOST)
        if faults is None or not limit or limit.fullness < THRASHES_FROM:
            self._faults.clear()
            return None
        self._faults.append((account.steady_time, faults))
        rates = [
            (after - before) / max(end - start, 1e-3)
            for (start, before), (end, after) in pairwise(self._faults)
        ]
        return rates[-1] if len(rates) == 2 and min(rates) >= FAULTS_PER_SECOND else None
