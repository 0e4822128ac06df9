"""When the detector runs, and which windows it looks at each time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

from triton_watchdog.core.verdicts import Standing
from triton_watchdog.detect import thresholds


@dataclass(frozen=True, slots=True)
class Tick:
    """One run of the detector. Ticks are numbered from the first sample; a gap skips some."""

    confirm_after: float
    began: float  # the time of the last run
    previous: int
    number: int
    standing: Standing | None = None  # of the series, against its model's last release

    def every(self, ticks: int) -> bool:
        """True once in so many ticks."""
        return self.number // ticks != self.previous // ticks

    def hastened(self, times: int) -> "Tick":
        """The same run, had `confirm_after` been so many times shorter."""
        return replace(
            self,
            confirm_after=self.confirm_after / times,
            previous=self.previous * times,
            number=self.number * times,
        )

    def window_starts(self, started: float, now: float) -> Iterator[float]:
        """Where the windows that are due begin, narrowest first. The widest begins with the process."""
        for width, stride in _windows():
            start = now - width * self.confirm_after
            if now > started and self.every(stride):
                yield max(start, started)
            if start <= started:
                return


@cache
def _windows() -> list[tuple[float, int]]:
    """Each width with the ticks between looks: a power of two, so narrower ones are due whenever a wider one is."""
    widths = (*thresholds.SHORT_WINDOWS, *(thresholds.FIRST_LONG_WINDOW * 2 ** (i / 2) for i in range(128)))
    ticks = (int(width * thresholds.TICKS_TO_CONFIRM / thresholds.LOOKS_PER_WIDTH) for width in widths)
    return [(width, 1 << max(most.bit_length() - 1, 0)) for width, most in zip(widths, ticks, strict=True)]


@dataclass(slots=True)
class Ticker:
    """Says when to run: at the first sample of a tick, but not before a few samples have come."""

    time: float = 0  # of the last run
    samples: int = 0  # how many there had been by then

    def due(self, now: float, samples: int, confirm_after: float) -> Tick | None:
        length = confirm_after / thresholds.TICKS_TO_CONFIRM
        tick = Tick(confirm_after, self.time, int(self.time // length), int(now // length))
        if tick.number == tick.previous or samples < self.samples + thresholds.FEWEST_NEW_SAMPLES:
            return None
        self.time, self.samples = now, samples
        return tick
