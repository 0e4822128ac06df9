"""How long until a limit is reached: its headroom over all the growth under it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from triton_watchdog.accounting.holders import CONTAINER, SHM
from triton_watchdog.accounting.limits import Limit
from triton_watchdog.core.units import HOUR
from triton_watchdog.core.verdicts import SeriesReport


def with_time_left(series: Sequence[SeriesReport], enclosures: Mapping[str, Limit]) -> list[SeriesReport]:
    """For the series of one server, which may share limits."""
    leaks = {one.name: one.bytes_per_hour or 0 for one in series if one.verdict == "leak"}
    recent = leaks | {one.name: one.recent_bytes_per_hour for one in series if one.recent_bytes_per_hour}
    leaked, grown = _by_enclosure(leaks, enclosures), _by_enclosure(recent, enclosures)

    def timed(one: SeriesReport) -> SeriesReport:
        enclosure = enclosures.get(one.name)
        if enclosure is None or not enclosure.limit:
            return one
        return _at_recent_pace(_at_usual_pace(one, enclosure, leaked[enclosure]), enclosure, grown[enclosure])

    return list(map(timed, series))


def _by_enclosure(rates: Mapping[str, float], enclosures: Mapping[str, Limit]) -> dict[Limit, float]:
    """The growth under each limit: that of its own total where that has a rate, else the sum of its processes'."""
    together: dict[Limit, float] = defaultdict(float)
    for name, rate in rates.items():
        if (enclosure := enclosures.get(name)) is None:
            continue
        if enclosure.series and enclosure.series in rates:
            together[enclosure] = rates[enclosure.series]
        elif name not in (CONTAINER, SHM):
            together[enclosure] += rate
    return together


def _at_recent_pace(series: SeriesReport, enclosure: Limit, enclosing_rate: float) -> SeriesReport:
    """Growth that began minutes ago says nothing about tomorrow, so the detector bounds how far it may be extended."""
    if not series.recent_bytes_per_hour:
        return series
    left = enclosure.headroom / max(series.recent_bytes_per_hour, enclosing_rate) * HOUR
    if series.recent_horizon_seconds is not None and left > series.recent_horizon_seconds:
        return series
    return replace(series, recent_seconds_to_limit=left)


def _at_usual_pace(series: SeriesReport, enclosure: Limit, enclosing_rate: float) -> SeriesReport:
    rate = series.bytes_per_hour
    if not rate or rate <= 0:
        return series
    left = enclosure.headroom / max(rate, enclosing_rate) * HOUR
    slowest, fastest = series.bytes_per_hour_range or (rate, rate)
    return replace(
        series, seconds_to_limit=left, seconds_to_limit_range=(left * rate / fastest, left * rate / slowest)
    )
