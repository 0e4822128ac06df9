"""Runs one sampler in its own thread, so that one that fails or hangs stops no other."""

import queue
import threading
import time
from abc import abstractmethod
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import replace
from typing import Generic, Protocol, TypeVar

import structlog

from triton_watchdog.core.errors import SourceError
from triton_watchdog.core.observation import HostSample, TritonSample
from triton_watchdog.core.report import SourceStatus

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
MAX_DETAIL = 300

log = structlog.get_logger()


class Sampler(Protocol[T_co]):
    @abstractmethod
    def sample(self, *, fresh: bool) -> T_co:
        """With `fresh`, nothing may come from a cache. Raises SourceError."""

    def follow(self, host: HostSample | None, triton: TritonSample | None) -> bool:
        """For a sampler listed with `follows`: takes this cycle's samples, and says whether to sample now."""
        return True

    def interrupt(self) -> None:
        """Ends a call to `sample` that hangs. It is called from another thread."""
        return

    def close(self) -> None:
        """Frees what it holds."""
        return


class Source(Generic[T]):
    """A sampler, its thread and its status."""

    def __init__(self, name: str, sampler: Sampler[T], clock: Callable[[], float], hung_after: float) -> None:
        self.sampler = sampler
        self.is_refusing = False
        self._clock = clock
        self._hung_after = hung_after
        self._status = SourceStatus(name, "missing", "Not sampled yet.")
        self._busy_since: float | None = None
        self._current: Future[T | None] | None = None
        self._requests: queue.SimpleQueue[tuple[Future[T | None], bool] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name=f"source-{name}", daemon=True)
        self._thread.start()

    @property
    def status(self) -> SourceStatus:
        since = self._busy_since
        if since is not None and time.monotonic() - since > self._hung_after:
            return replace(self._status, state="hung", detail=f"No answer within {self._hung_after:g} s.")
        return self._status

    def begin(self, *, fresh: bool = False) -> Callable[[float], T | None]:
        """Starts a sample. Call the result with a monotonic deadline to collect it."""
        if fresh:
            return self._begin_fresh()
        previous = self._current
        if previous is not None and not previous.done():
            return lambda _deadline: None
        current = self._current = self._ask(fresh=False)

        def collect(deadline: float) -> T | None:
            if _finishes(current, deadline):
                self._current = None
                return current.result()
            return previous.result() if previous else None  # a slow source is one cycle late, not blind

        return collect

    def close(self) -> None:
        self._requests.put(None)
        self.sampler.interrupt()

    def join(self, timeout: float) -> None:
        self._thread.join(timeout)

    def _begin_fresh(self) -> Callable[[float], T | None]:
        if self.status.state == "hung" and self._busy_since is not None:
            return lambda _deadline: None
        future = self._ask(fresh=True)
        return lambda deadline: future.result() if _finishes(future, deadline) else None

    def _ask(self, *, fresh: bool) -> Future[T | None]:
        future: Future[T | None] = Future()
        self._requests.put((future, fresh))
        return future

    def _work(self) -> None:
        while request := self._requests.get():
            future, fresh = request
            future.set_result(self._sample(fresh))
        self.sampler.close()

    def _sample(self, fresh: bool) -> T | None:
        before, sample = self._status, None
        started = self._busy_since = time.monotonic()
        try:
            sample = self.sampler.sample(fresh=fresh)
            status = replace(before, state="ok", detail="", fix="", last_success=self._clock())
            self.is_refusing = False
        except Exception as error:
            status = _after_error(before, error)
            self.is_refusing = isinstance(error, SourceError) and error.is_refusal
        self._status = replace(status, duration_seconds=time.monotonic() - started)
        self._busy_since = None
        if status.state != before.state or before.duration_seconds is None:
            write = log.info if status.state in ("ok", "missing") else log.warning
            write("source", source=status.name, state=status.state, detail=status.detail)
        return sample


def _finishes(future: Future[T], deadline: float) -> bool:
    return bool(wait([future], timeout=max(deadline - time.monotonic(), 0)).done)


def _after_error(status: SourceStatus, error: Exception) -> SourceStatus:
    if not isinstance(error, SourceError):
        error = SourceError(f"{type(error).__name__}: {error}", "Run `triton-watchdog doctor`.")
    was_there = status.last_success is not None
    state = "failing" if error.state == "missing" and was_there else error.state
    errors = status.errors + (state != "missing")
    return replace(status, state=state, detail=str(error)[:MAX_DETAIL], fix=error.fix, errors=errors)
