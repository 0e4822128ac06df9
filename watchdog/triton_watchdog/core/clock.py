"""Unix time that advances evenly."""

import time

LEAST_STEP = 30  # seconds; a smaller difference from the system clock misleads no one


class SteadyClock:
    """Advances monotonically, so that NTP cannot bend a slope, and steps only when it is told to."""

    def __init__(self) -> None:
        self._offset = time.time() - time.monotonic()
        self.steps = 0.0  # the seconds by which it has stepped so far

    def __call__(self) -> float:
        return self._offset + self.steps + time.monotonic()

    def follow_system_clock(self) -> float:
        """Returns the seconds by which it has stepped, if the system clock had moved away."""
        step = time.time() - self()
        if abs(step) < LEAST_STEP:
            return 0
        self.steps += step
        return step
