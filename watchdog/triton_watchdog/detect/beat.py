"""When a series is judged."""

from dataclasses import dataclass

BEATS_TO_CONFIRM = 12  # a series is judged this many times in `confirm_after`
FEWEST_NEW_SAMPLES = 3


@dataclass(frozen=True, slots=True)
class Beat:
    """The moment of a judgement. Beats are numbered from the first sample; a gap skips some."""

    confirm_after: float
    began: float  # the time of the last judgement
    previous: int
    number: int

    def every(self, beats: int) -> bool:
        """True once in so many beats."""
        return self.number // beats != self.previous // beats


@dataclass(slots=True)
class Metronome:
    """Says when to judge: at the first sample of a beat, but not before a few samples have come."""

    time: float = 0  # of the last judgement
    samples: int = 0  # how many there had been by then

    def strike(self, now: float, samples: int, confirm_after: float) -> Beat | None:
        length = confirm_after / BEATS_TO_CONFIRM
        beat = Beat(confirm_after, self.time, int(self.time // length), int(now // length))
        if beat.number == beat.previous or samples < self.samples + FEWEST_NEW_SAMPLES:
            return None
        self.time, self.samples = now, samples
        return beat
