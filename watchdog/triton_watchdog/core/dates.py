"""Times as people read them, always in UTC."""

from datetime import UTC, datetime

from triton_watchdog.core.units import MINUTE


def is_date(time: float | None) -> bool:
    """Some logs count seconds from their own start."""
    return time is not None and 1e9 < time < 1e10


def date(time: float | None, pattern: str = "%Y-%m-%d %H:%M UTC") -> str:
    return datetime.fromtimestamp(time, UTC).strftime(pattern) if time and is_date(time) else ""


def between(earliest: float, latest: float) -> str:
    pattern = "%Y-%m-%d %H:%M" + ":%S" * (latest - earliest < 2 * MINUTE)
    return f"between {date(earliest, pattern)} and {date(latest, pattern)} UTC"
