"""When the detector runs, and which windows it looks at each time."""

from collections.abc import Iterator
from dataclasses import dataclass

TICKS_TO_CONFIRM = 12  # the detector runs this many times in `confirm_after`
FEWEST_NEW_SAMPLES = 3

# Window widths, in multiples of `confirm_after`. The short ones give early warning. The first long one has
# room for growth that lasts just long enough, and each after it is wider by the square root of two.
_SHORT, _FIRST_LONG = (1 / 4, 1 / 2), 1.15
_LOOKS_PER_WIDTH = 6  # at least so many times while a window moves on by its own width
# Each width with the ticks between looks: a power of two, so that narrower ones are due whenever a wider one is.
_WINDOWS = [
    (width, 1 << max(int(width * TICKS_TO_CONFIRM / _LOOKS_PER_WIDTH).bit_length() - 1, 0))
    for width in (*_SHORT, *(_FIRST_LONG * 2 ** (i / 2) for i in range(128)))
]


@dataclass(frozen=True, slots=True)
class Tick:
    """One run of the detector. Ticks are numbered from the first sample; a gap skips some."""

    confirm_after: float
    began: float  # the time of the last run
    previous: int
    number: int

    def every(self, ticks: int) -> bool:
        """True once in so many ticks."""
        return self.number // ticks != self.previous // ticks

    def window_starts(self, started: float, now: float) -> Iterator[float]:
        """Where the windows that are due begin, narrowest first. The widest begins with the process."""
        for width, stride in _WINDOWS:
            start = now - width * self.confirm_after
            if now > started and self.every(stride):
                yield max(start, started)
            if start <= started:
                return


@dataclass(slots=True)
class Ticker:
    """Says when to run: at the first sample of a tick, but not before a few samples have come."""

    time: float = 0  # of the last run
    samples: int = 0  # how many there had been by then

    def due(self, now: float, samples: int, confirm_after: float) -> Tick | None:
        length = confirm_after / TICKS_TO_CONFIRM
        tick = Tick(confirm_after, self.time, int(self.time // length), int(now // length))
        if tick.number == tick.previous or samples < self.samples + FEWEST_NEW_SAMPLES:
            return None
        self.time, self.samples = now, samples
        return tick
