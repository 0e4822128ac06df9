"""Follows requests through the model's lines, and tags what each line allocates."""

from __future__ import annotations

import resource
from collections import defaultdict
from typing import Any, Optional, Tuple

from .lines import Line, Tracer
from .model import Model
from .packages import is_standard
from .tracker import Tracker

Call = Tuple[Line, Optional[str]]  # with the library's Python file that the line has called, if it is in one
TRACED_EVENTS, MOST_TAGS, MOST_REQUESTS = 100_000, 5000, 60_000
# Stacks for each visit to a line: to learn what it calls, and once it is a suspect.
SURVEY_UNWINDS, SURVEY_REQUESTS, SURVEY_VISITS, SUSPECT_UNWINDS = 3, 12, 2, 30


class Calls:
    """What the tracers of all requests have seen."""

    def __init__(self, tracker: Tracker | None) -> None:
        self.tracker, self.requests = tracker, 0
        self.tags: dict[Call, int] = {}
        self.suspects: set[Line] = set()
        self.faults: dict[Line, list[int]] = defaultdict(
            lambda: [0, 0, 0]
        )  # pages, requests, and the last of those

    def tag(self, line: Line | None, called: str | None = None) -> int:
        if line is None or len(self.tags) >= MOST_TAGS:
            return 0
        return self.tags.setdefault((line, called), len(self.tags) + 1)


class CallTracer(Tracer):
    def __init__(self, model: Model, calls: Calls) -> None:
        self._calls, self._called, self._faults = calls, None, 0
        self._frames: list[
            tuple[int, Line | None, Any]
        ] = []  # each with the call to go back to when it returns
        self._request = calls.requests = min(calls.requests + 1, MOST_REQUESTS)
        super().__init__(model, {}, {}, set(), TRACED_EVENTS)

    def _on_call(self, frame: Any) -> None:
        super()._on_call(frame)
        file = frame.f_code.co_filename
        if self._is_closed:
            return
        if self._model.owns(file):
            self._frames.append((id(frame), self._line, self._called))
        elif not self._called and self._line and not is_standard(file):
            self._frames.append((id(frame), self._line, None))
            self._move_to(self._line, file)

    def _on_return(self, frame: Any) -> None:
        if self._frames and self._frames[-1][0] == id(frame):
            self._move_to(*self._frames.pop()[1:])

    def _move_to(self, line: Line | None, called: Any = None) -> None:
        calls, tracker, before = self._calls, self._calls.tracker, self._line
        if line == before and called == self._called and not self._is_closed:
            return
        if tracker:
            tracker.tag(0, self._request, 0)
        if line != before or self._is_closed:
            faults = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
            if before and faults > self._faults:
                counts = calls.faults[before]
                counts[:] = (
                    counts[0] + faults - self._faults,
                    counts[1] + (counts[2] != self._request),
                    self._request,
                )
            self._faults = faults
            self._visits[line] += 1
            if tracker:
                tracker.audit(calls.tag(before))
        self._line, self._called = line, called
        if tracker:
            is_surveyed = self._request <= SURVEY_REQUESTS and self._visits[line] <= SURVEY_VISITS
            unwinds = SUSPECT_UNWINDS if line in calls.suspects else SURVEY_UNWINDS * is_surveyed
            tracker.tag(calls.tag(line, called), self._request, unwinds)
