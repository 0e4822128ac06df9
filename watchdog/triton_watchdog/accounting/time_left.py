"""How long until a limit is reached: its headroom over all the growth under it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from triton_watchdog.accounting.holders import CONTAINER, SHM
from triton_watchdog.accounting.limits import Limit
from triton_watchdog.core.units import HOUR
from triton_watchdog.core.verdicts import SeriesReport


def with_time_left(series: Sequence[SeriesReport], limits: Mapping[str, Limit]) -> list[SeriesReport]:
    """For the series of one server, which may share limits."""
    leaks = {one.name: one.bytes_per_hour or 0 for one in series if one.verdict == "leak"}
    recent = leaks | {one.name: one.recent_bytes_per_hour for one in series if one.recent_bytes_per_hour}
    leaked, grown = _by_limit(leaks, limits), _by_limit(recent, limits)

    def timed(one: SeriesReport) -> SeriesReport:
        if not (limit := limits.get(one.name)) or not limit.limit:
            return one
        if (rate := one.bytes_per_hour) and rate > 0:
            left = limit.headroom / max(rate, leaked[limit]) * HOUR
            slowest, fastest = one.bytes_per_hour_range or (rate, rate)
            span = left * rate / fastest, left * rate / slowest
            one = replace(one, seconds_to_limit=left, seconds_to_limit_range=span)
        if rate := one.recent_bytes_per_hour:
            left = limit.headroom / max(rate, grown[limit]) * HOUR
            # Growth that began minutes ago says nothing about tomorrow, so the detector bounds its reach.
            if one.recent_horizon_seconds is None or left <= one.recent_horizon_seconds:
                one = replace(one, recent_seconds_to_limit=left)
        return one

    return list(map(timed, series))


def _by_limit(rates: Mapping[str, float], limits: Mapping[str, Limit]) -> dict[Limit, float]:
    """The growth under each limit: that of its own total where that has a rate, else the sum of its processes'."""
    together: dict[Limit, float] = defaultdict(float)
    for name, rate in rates.items():
        if (limit := limits.get(name)) and limit.series and limit.series in rates:
            together[limit] = rates[limit.series]
        elif limit and name not in (CONTAINER, SHM):
            together[limit] += rate
    return together


def without_time_left(report: SeriesReport) -> SeriesReport:
    """For growth that is not known to go on."""
    return replace(report, seconds_to_limit=None, seconds_to_limit_range=None, recent_seconds_to_limit=None)
