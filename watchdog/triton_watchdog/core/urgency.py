"""The order in which findings are shown."""

import math
from collections.abc import Iterable

from triton_watchdog.core.findings import SEVERITY_RANK, Finding


def by_urgency(findings: Iterable[Finding], *, is_down: bool = False) -> tuple[Finding, ...]:
    """While Triton `is_down`, that comes first. Leaks under one limit have one time left, so their share decides."""

    def key(one: Finding) -> tuple[float, ...]:
        says_down = is_down and one.rules.about == "death" and one.severity != "info"
        left = math.inf if one.seconds_to_limit is None else one.seconds_to_limit
        rank, share = SEVERITY_RANK[one.severity], one.growth_share or 0
        return not says_down, -rank, one.last_known, left, -share, one.kind == "blind_source"

    return tuple(sorted(findings, key=key))
