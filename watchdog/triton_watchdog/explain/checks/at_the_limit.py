"""Host memory is at its limit without growing: it jumped there, or the server thrashes there."""

from collections import deque

from triton_watchdog.accounting.holders import SERVER
from triton_watchdog.accounting.limits import HOST, Limit
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.units import format_size
from triton_watchdog.explain import jumps
from triton_watchdog.explain.check import ServerState, ServerView


def thrashing(view: ServerView, server: ServerState) -> list[Finding]:
    if not server.thrashing_rate:
        return []
    limit = view.account.memory.tritons_limits[HOST]
    summary = (
        f"Triton is thrashing at {limit.fullness:.0%} of the {format_size(limit.limit)} {limit.label}: it reads "
        f"{server.thrashing_rate:,.0f} pages a second back from disk, so it answers slowly or not at all."
    )
    remedy = (
        "Restart Triton now: there is no room for a recycle. Then raise the limit, or fix what filled it."
    )
    return [Finding("thrashing", "thrashing", "critical", summary, remedy, series=(SERVER,))]


class Jump:
    """It lasts for as long as memory stays there."""

    def __init__(self) -> None:
        self._levels: deque[tuple[float, float]] = deque()  # since Triton last started or loaded a model
        self._jumped_from: float | None = None

    def __call__(self, view: ServerView, server: ServerState) -> list[Finding]:
        account, now = view.account, view.account.steady_time
        limit = account.memory.tritons_limits.get(HOST)
        if not limit or server.life.is_down:
            return []
        if server.is_loading or view.acting_on or any(model.signs for model in account.models.values()):
            self._levels.clear()
        if limit.fullness < jumps.FULL:
            self._jumped_from = None
        elif self._levels and now - self._levels[0][0] >= server.confirm_after:
            self._jumped_from = self._jumped_from or jumps.jumped_from(
                [used for _, used in self._levels], limit.used
            )
        self._levels.append((now, limit.used))
        while len(self._levels) > 1 and now - self._levels[1][0] >= server.confirm_after:
            self._levels.popleft()
        return [_jump(self._jumped_from, limit)] if self._jumped_from else []


def _jump(before: float, limit: Limit) -> Finding:
    summary = (
        f"Triton's host memory jumped from {format_size(before)} to {format_size(limit.used)}, which leaves "
        f"{format_size(limit.headroom)} of the {format_size(limit.limit)} {limit.label}."
    )
    return Finding(
        "running_out:jump", "running_out", "warning", summary, jumps.REMEDY, series=(limit.series or SERVER,)
    )
