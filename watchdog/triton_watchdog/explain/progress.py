"""A model or an LLM engine whose queue grows while no request completes."""

from dataclasses import dataclass

from triton_watchdog.accounting.account import Account
from triton_watchdog.core.findings import Finding
from triton_watchdog.explain.stalls import stall_finding, stall_seconds


@dataclass(slots=True)
class _Progress:
    time: float
    done: float | None
    pending: float


class Progress:
    def __init__(self) -> None:
        self._last: dict[str, _Progress] = {}
        self.stalls: list[Finding] = []
        self.unseen: frozenset[str] = frozenset()  # models that could hang without a sign

    def update(self, account: Account, confirm_after: float, *, is_down: bool) -> None:
        metrics, now, last = account.observation.metrics, account.steady_time, {}
        if is_down:
            self.stalls = []
        if is_down or account.triton.stats is None or metrics is None:
            return
        self.stalls, self.unseen = [], metrics.silent_engines
        for model in account.statuses:
            if model.pending is None or model.state != "READY":
                continue
            # An LLM engine's requests are counted on arrival, and its queue's gauge freezes when it hangs.
            engine = metrics.engines.get(model.name)
            done = engine.progress if engine else model.requests
            before = self._last.get(model.name)
            if before is None or not model.pending or done != before.done:
                before = _Progress(now, done, model.pending)
            last[model.name] = before
            is_backed_up = model.pending > before.pending or (engine and engine.waiting > 0)
            if is_backed_up and now - before.time >= stall_seconds(confirm_after):
                began, queues = account.time - (now - before.time), (before.pending, model.pending)
                self.stalls.append(stall_finding([model.name], began, account.time, queues))
        self._last = last
