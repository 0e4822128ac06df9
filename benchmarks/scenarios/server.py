"""A simulated healthy server, to which a family adds one behaviour.

The order of the random draws is fixed: published figures name the seeds that they were measured on.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter

from triton_watchdog.core.samples import Trace
from triton_watchdog.core.units import DAY, GIB, HOUR, MIB, MINUTE

Array = NDArray[Any]  # one value for each sample
Rng = np.random.Generator

EPOCH = 1_780_000_000
PAGE = 4096
_NAMES = ["resnet50", "bert-qa", "whisper", "yolo", "embed", "rerank", "ocr", "llama"]


class Server:
    """Traffic with a daily cycle. Memory has a warm-up, a little load and noise, unless `noisy` is off."""

    def __init__(
        self,
        rng: Rng,
        hours: float = 24,
        step: int = 30,
        restarts: Sequence[float] | Array = (),
        models: int | None = None,
        noisy: bool = True,
        traffic_trend: Callable[[Array], Array] = np.ones_like,
    ) -> None:
        self.rng, self.step = rng, step
        self.time: Array = np.arange(0, hours * HOUR, step)
        self._start_row = np.zeros(len(self.time), int)  # of the process that is running
        for when in restarts:
            self._start_row[self.time >= when] = np.searchsorted(self.time, when)
        self.age: Array = self.time - self.time[self._start_row]
        peak, night = rng.uniform(0, DAY), rng.choice([0, rng.uniform(1, 3) * HOUR])
        share = ((self.time - peak - DAY / 2) % DAY >= night) * 1
        names = [f"model-{i}" for i in range(models)] if models else self._some_names()
        self.requests = {name: self._traffic(peak, traffic_trend(self.time)) * share for name in names}
        self.loads: dict[str, Array] = {}
        self.pending = np.zeros(len(self.time))
        self.limit: float | None = None
        self.sampled = np.ones(len(self.time), bool)
        self.truth: dict[str, Any] = {"label": "healthy"}
        self.base = rng.uniform(2, 20) * GIB
        self.memory: Array = np.full(len(self.time), self.base)
        if noisy:
            self.memory = (
                self.base * (1 + rng.uniform(0, 0.15) * (1 - np.exp(-self.age / rng.uniform(60, 600))))
                + self.base * rng.uniform(0, 0.02) * self.load(self.between(20, 300))
                + self.between(0.5, 8) * MIB * self.noise(rng.uniform(120, 600))
            )

    def between(self, low: float, high: float) -> float:
        """A random number for which each order of magnitude is as likely as the next."""
        return float(np.exp(self.rng.uniform(np.log(low), np.log(high))))

    def any_model(self) -> str:
        return str(self.rng.choice(list(self.requests)))

    def noise(self, seconds: float) -> Array:
        """Noise of variance 1 that takes about `seconds` to change."""
        kept = np.exp(-self.step / seconds)
        shocks = self.rng.normal(size=len(self.time))
        gain = np.sqrt(1 - kept * kept)
        return np.asarray(lfilter([gain], [1, -kept], shocks, zi=[kept * self.rng.normal()])[0])

    def smooth(self, values: Array, seconds: float) -> Array:
        kept = np.exp(-self.step / seconds)
        return np.asarray(lfilter([1 - kept], [1, -kept], values, zi=[kept * values[0]])[0])

    def all_requests(self) -> Array:
        return np.asarray(sum(self.requests.values()))

    def load(self, lag: float = 60, model: str | None = None) -> Array:
        """Recent traffic as a share of its usual peak."""
        recent = self.smooth((self.requests[model] if model else self.all_requests()).astype(float), lag)
        return recent / max(float(np.percentile(recent, 95)), 1)

    def since_start(self, events: Array) -> Array:
        """The running total, which begins again with each process."""
        total = np.cumsum(events)
        return np.asarray(total - (total - events)[self._start_row])

    def served(self) -> Array:
        return self.since_start(self.all_requests())

    def rare_requests(self, model: str, count: float) -> Array:
        """About `count` of the model's requests, picked at random."""
        return np.asarray(self.rng.poisson(self.requests[model] / self.requests[model].sum() * count))

    def add(self, memory: Array) -> Self:
        self.memory = self.memory + memory
        return self

    def labelled(self, **truth: Any) -> Self:
        self.truth.update(truth)
        return self

    def leak(
        self,
        events: Array,
        per_day: float,
        driver: str | None,
        suspect: str | None = None,
        onset: float = 0,
        chunk: int = 1,
    ) -> Self:
        """Loses `per_day` bytes a day on average, in proportion to `events`, from `onset` on."""
        after = self.time >= onset
        each = per_day * (after.sum() * self.step / DAY) / (events * after).sum()
        return self.add(self.since_start(each * events * after) // chunk * chunk).labelled(
            label="leak",
            onset=EPOCH + int(self.time[np.argmax(events * after > 0)]),
            driver=driver,
            suspect=suspect,
            bytes_per_hour=each * events.mean() * HOUR / self.step,
            bytes_per_request=each if driver == "requests" else None,
        )

    def leak_per_request(
        self, per_day: float | None = None, model: str | None = None, onset: float = 0, chunk: int = 1
    ) -> Self:
        model = model or self.any_model()
        per_day = per_day or self.between(0.5, 12) * GIB
        return self.leak(self.requests[model], per_day, "requests", model, onset, chunk)

    def leak_per_second(self, per_day: float) -> Self:
        return self.leak(np.ones(len(self.time)), per_day, "time")

    def with_garbage(self, period: float | None = None) -> Self:
        """A sawtooth that rises faster under load."""
        garbage = self.since_start((0.6 + self.load()) * self.step / (period or self.rng.uniform(120, 900)))
        return self.add(garbage % 1 * self.between(100, 1000) * MIB)

    def with_working_sets(self) -> Self:
        """Each model holds memory of its own while busy, and not in proportion to its traffic."""
        for served in self.requests.values():
            busy = self.smooth(served / max(np.percentile(served, 95), 1), self.between(30, 600))
            self.add(self.between(20, 300) * MIB * busy ** self.rng.uniform(0.3, 1))
        return self

    def queue_up(self, overloads: int, shortest: float, longest: float) -> Self:
        """In each overload the queue builds for so many seconds, then drains."""
        for start in self.rng.uniform(HOUR, self.time[-1] - 2 * longest, overloads):
            length = self.rng.uniform(shortest, longest)
            shape = np.interp(self.time, [start, start + length, start + 1.3 * length], [0, 1, 0])
            self.pending += np.round(shape * self.rng.uniform(500, 3000))
        return self

    def with_backlog(self, overloads: int = 0, shortest: float = 10 * MINUTE, longest: float = HOUR) -> Self:
        self.queue_up(overloads or int(self.rng.integers(3, 7)), shortest, longest)
        return self.add(self.pending * self.between(0.2, 2) * MIB)

    def reload_now_and_then(self) -> tuple[str, Array]:
        """The model, and when it was reloaded. Its old and new copies overlap for a moment."""
        model = self.any_model()
        events = self.rng.random(len(self.time)) < self.step / self.rng.uniform(1200, 4000)
        self.loads[model] = 1 + np.cumsum(events)
        self.add(events * self.between(200, 2000) * MIB)
        return model, events

    def without_counts(self) -> Self:
        self.requests = {}
        return self.labelled(driver=None, suspect=None, bytes_per_request=None)

    def with_gaps(self) -> Self:
        """Four outages of up to three hours, and half of the other samples lost."""
        for start in self.rng.uniform(0, self.time[-1] - 4 * HOUR, 4):
            self.sampled &= (self.time < start) | (self.time > start + self.between(5 * MINUTE, 3 * HOUR))
        self.sampled &= self.rng.random(len(self.time)) < 0.5
        return self

    def trace(self, name: str) -> Trace:
        """Call this or `write` once: it draws the rounding of memory and, unless one is set, the limit."""
        quantum = self.rng.choice([PAGE, MIB, 2 * MIB])
        memory = self.memory // quantum * quantum
        if self.limit is None and (rate := self.truth.get("bytes_per_hour")):
            self.limit = memory.max() + rate * (self.rng.uniform(0.1, 3) * self.time[-1] / HOUR)
            self.truth["seconds_to_limit"] = (self.limit - memory[-1]) / rate * HOUR
        limit = self.limit or memory.max() * self.rng.uniform(1.05, 2)

        def column(values: Array) -> Array:
            return np.asarray(np.trunc(values[self.sampled] * 1.0))

        return Trace(
            name,
            column(EPOCH + self.time),
            column(memory),
            column(np.full(len(self.time), limit)),
            pending=column(self.pending) if self.requests else None,
            requests={model: column(self._request_counter(model)) for model in self.requests},
            loads={model: column(totals) for model, totals in self.loads.items()},
        )

    def write(self, path: Path) -> None:
        trace = self.trace(path.stem)
        columns = {
            "time": trace.time,
            "memory_bytes": trace.memory_bytes,
            "limit_bytes": trace.limit_bytes,
            **{f"requests:{model}": totals for model, totals in trace.requests.items()},
            **{f"loads:{model}": totals for model, totals in trace.loads.items()},
            "pending": trace.pending,
        }
        known = {name: values for name, values in columns.items() if values is not None}
        np.savetxt(
            path, np.column_stack(list(known.values())), "%d", ",", header=",".join(known), comments=""
        )

    def _some_names(self) -> list[str]:
        return [str(name) for name in self.rng.choice(_NAMES, self.rng.integers(2, 7), replace=False)]

    def _traffic(self, peak: float, trend: Array) -> Array:
        rng = self.rng
        phase = 2 * np.pi * (self.time - peak - rng.uniform(-3, 3) * HOUR) / DAY
        rate = self.between(0.5, 200) * (1 + rng.uniform(0.2, 0.9) * np.cos(phase))
        on = self.noise(HOUR) > -0.6 if rng.random() < 0.5 else 1
        return np.asarray(rng.poisson(rate * np.exp(0.4 * self.noise(1200)) * on * self.step * trend))

    def _request_counter(self, model: str) -> Array:
        """Triton starts a model's counters again when it is loaded."""
        count = self.since_start(self.requests[model])
        if model not in self.loads:
            return count
        return np.asarray(count - np.maximum.accumulate(count * (np.diff(self.loads[model], prepend=0) > 0)))


Family = Callable[[Rng], Server]
Case = tuple[Trace, dict[str, Any]]  # with what is true of it
