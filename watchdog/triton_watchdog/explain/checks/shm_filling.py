"""/dev/shm is nearly full, or soon will be. Whoever fills it, Python models then fail."""

from triton_watchdog.core.findings import Finding
from triton_watchdog.core.units import format_size
from triton_watchdog.core.words import sentences
from triton_watchdog.explain.check import ServerState, ServerView
from triton_watchdog.explain.memory import RUNNING_OUT_CRITICAL_WITHIN, RUNNING_OUT_WITHIN, severity_of_a_leak
from triton_watchdog.explain.outlook import time_left

NEARLY_FULL, FULL = 0.9, 0.98


def check(view: ServerView, server: ServerState) -> list[Finding]:
    shm = view.shm
    if server.life.is_down or shm is None or not shm.limit_bytes or shm.memory_bytes is None:
        return []
    fullness = shm.memory_bytes / shm.limit_bytes
    paces = (
        []
        if server.load_explains_growth(view)
        else [(shm.recent_seconds_to_limit, shm.recent_bytes_per_hour)]
    )
    paces += [(shm.seconds_to_limit, shm.bytes_per_hour)] * (
        shm.verdict == "leak" and severity_of_a_leak(shm.seconds_to_limit, [shm]) != "info"
    )
    urgent = (pace for pace in paces if pace[0] is not None and pace[0] < RUNNING_OUT_WITHIN)
    left, rate = min(urgent, key=lambda pace: pace[0] or 0, default=(None, None))
    if fullness < NEARLY_FULL and left is None:
        return []
    is_critical = fullness >= FULL or (left is not None and left < RUNNING_OUT_CRITICAL_WITHIN)
    return [
        Finding(
            id="shm_filling",
            kind="shm_filling",
            severity="critical" if is_critical else "warning",
            summary=sentences(
                f"/dev/shm is {fullness:.0%} full"
                + (f", and grows by {format_size(rate)}/h." if rate else "."),
                None if left is None else time_left(left, shm.limit_bytes, "size"),
                "When it is full, Python models fail their requests and loads.",
            ),
            remedy="Run `ls -lS /dev/shm` in Triton's container. The runbook says what to do with each kind of file.",
            series=(shm.name,),
            evidence=(f"It holds {format_size(shm.memory_bytes)} of {format_size(shm.limit_bytes)}.",),
            bytes_per_hour=rate,
            seconds_to_limit=left,
        )
    ]
