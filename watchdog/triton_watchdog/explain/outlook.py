"""The last sentence of a finding about growth: how long is left, or why that cannot be said."""

from triton_watchdog.core.units import format_estimate, format_size


def time_left(
    seconds: float | None, limit: float | None, limit_name: str, span: tuple[float, float] | None = None
) -> str:
    if limit is None:
        return "No limit is known, so the time left is unknown."
    if seconds is None:
        return "The time left is not known yet."
    if seconds < 1:
        return f"It has reached the {format_size(limit)} {limit_name}."
    return f"It reaches the {format_size(limit)} {limit_name} in about {format_estimate(seconds, span)}."
