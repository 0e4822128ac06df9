"""Memory that came to its limit too suddenly for any pace."""

from collections.abc import Sequence

import numpy as np

FULL = 0.95  # of the limit
JUMPS_FROM = 0.8  # of the level that it reaches
REMEDY = (
    "Look in the server's log at that time for a large request or a burst. Bound that, or raise the limit."
)


def jumped_from(lately: Sequence[float], level: float) -> float | None:
    """The usual level before the jump. None for a slow rise."""
    usual = float(np.quantile(lately, 0.75))
    return usual if usual < JUMPS_FROM * level else None
