"""Says when a restart of Triton is due. Whoever probes /triton/livez does the restarting."""

import random
from collections.abc import Collection, Sequence

from triton_watchdog.accounting.account import Account
from triton_watchdog.actions.triggers import is_tritons_leak
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.observation import ProcessId
from triton_watchdog.core.units import HOUR, format_duration

EARLIEST = HOUR  # before the limit


class RestartAdvice:
    def __init__(self, least_age: float) -> None:
        self._least_age = least_age
        self._server: ProcessId | None = None
        self._share = 1.0
        self.reason: str | None = None

    def update(self, account: Account, findings: Sequence[Finding], curable: Collection[str]) -> None:
        """`curable` are the models that a recycle will take care of."""
        server = account.host.server
        if server is None:
            self.reason = None
            return
        if account.server_id != self._server:
            self._server, self._share, self.reason = account.server_id, random.uniform(0.25, 1), None
        leaks = [
            (finding.seconds_to_limit, finding.series[0])
            for finding in filter(is_tritons_leak, findings)
            if finding.severity == "critical"
            and finding.seconds_to_limit is not None
            and finding.suspect not in curable
        ]
        # A leak's finding outlives the restart. The new process is left alone until it has a verdict of
        # its own and has had at least half of its life, or it would be restarted in a loop.
        lived = account.steady_time - server.start
        if not leaks or lived < self._least_age:
            self.reason = None
            return
        left, series = min(leaks)
        # Once due it stays due: a probe needs several failures in a row, and the forecast wobbles.
        if self.reason or left <= self._share * min(EARLIEST, lived):
            outlook = f"The leak in {series} reaches the limit in {format_duration(left)}"
            self.reason = f"{outlook}, so /triton/livez now asks for a restart."
