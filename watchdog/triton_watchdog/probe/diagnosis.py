"""One diagnosis. Its answer holds numbers, names of attributes and types, and lines of source: no key or value.

1. Walk the model's objects twice, some requests apart, to find the paths whose size rose.
2. Read those sizes and the process's memory several more times, and keep the paths that hardly fall.
3. Trace the model's own files for a few requests, to see on which line each size rises.
"""

from __future__ import annotations

import re
import time
from collections import defaultdict
from contextlib import suppress
from typing import Any, Callable

from .census import MEMBERS, Candidate, Census, Measure, Path
from .kinds import ITEMS, SERIAL, module_of, namespace
from .lines import Line, Rises, Tracer, find_line, trace_with
from .memory import mallinfo, read_memory
from .model import Model
from .packages import Package, Packages, is_standard
from .weighing import describe, heaviest, keeps_its_graph

LONGEST_SECONDS, PATIENCE = 600, 3  # it waits for requests for this many times the seconds asked for
READINGS, MAX_CANDIDATES, MAX_WEIGHED, ENOUGH_RISES = 7, 200, 20, 5


def diagnose(model_file: str, seconds: float, sleep: Callable[[float], None]) -> dict[str, Any]:
    model = Model(model_file)
    if model.execute is None:
        return {"error": "the model has no TritonPythonModel with a plain `execute` method"}
    with model.watched():
        return Diagnosis(model, min(seconds, LONGEST_SECONDS), sleep).run()


class Diagnosis:
    """A third of `seconds` goes to the two walks, half to the readings, and the rest to tracing."""

    def __init__(self, model: Model, seconds: float, sleep: Callable[[float], None]) -> None:
        self._model, self._seconds, self._sleep = model, seconds, sleep
        self._census = Census(model, sleep)
        self._patience = PATIENCE * seconds
        self._earlier: list[dict[str, int]] = []  # two readings between the walks

    def run(self) -> dict[str, Any]:
        candidates, readings = self._candidates(), []
        for _ in range(READINGS):
            readings.append(self._read_between_requests())
            for candidate in candidates:
                candidate.sizes.append(candidate.size())
            self._sleep(self._seconds / 2 / READINGS)
        rising = [one for one in candidates if one.keeps_rising]
        found, leading = [], [one for one in rising if not any(map(one.follows, rising))][:MAX_WEIGHED]
        for candidate in self._without_replaced_graphs(leading):
            with suppress(IndexError):  # the model changed it meanwhile
                found.append(describe(candidate))
        holders = heaviest(found)
        self._add_lines(holders)
        complete = self._census.is_complete
        return {"earlier": self._earlier, "readings": readings, "holders": holders, "complete": complete}

    def _candidates(self) -> list[Candidate]:
        census, model = self._census, self._model
        self._wait_until(lambda: model.requests > 0)
        if not model.requests:
            census.find_instance()
        before = {hash(measure): size for measure, size in census.walk()}
        self._earlier.append(self._read_between_requests())
        requests = model.requests
        self._sleep(self._seconds / 3)
        self._wait_until(lambda: model.requests > requests)
        self._earlier.append(self._read_between_requests())
        rose: dict[Measure, None] = {}
        for (path, unit), size in census.walk():
            if size > before.get(hash((path, unit)), 0):
                # Whatever lies deep inside a new item is new as well.
                is_deep_inside = any((path[:end], ITEMS) in rose for end in range(len(path) - 2))
                rose.update({} if is_deep_inside else {(path, unit): None})
        shortest = sorted(rose, key=lambda measure: len(measure[0]))[:MAX_CANDIDATES]
        return [Candidate(census, measure) for measure in shortest]

    def _without_replaced_graphs(self, candidates: list[Candidate]) -> list[Candidate]:
        """The newest autograd node has a higher number after each request, even if nothing older is kept."""
        marks = {one: one.size() for one in candidates if one.measure[1] == SERIAL}
        enough = self._model.requests + 2

        def have_moved() -> bool:
            return self._model.requests >= enough and all(one.size() > marks[one] for one in marks)

        if marks:
            self._wait_until(have_moved, at_least=self._seconds / READINGS)
        return [one for one in candidates if one not in marks or keeps_its_graph(one, marks[one])]

    def _read_between_requests(self) -> dict[str, int]:
        """A request in flight holds memory of its own, so the model's thread reads just before the next one."""
        model, readings = self._model, []

        def read() -> None:
            readings.append({**read_memory(), "requests": model.requests})

        mallinfo()
        model.before_request.append(read)
        self._wait_until(lambda: bool(readings), at_least=self._seconds / READINGS / 2)
        model.before_request.clear()
        if not readings:
            read()
        return readings[0]

    def _add_lines(self, holders: list[dict[str, Any]]) -> None:
        rises: Rises = {holder["measure"]: defaultdict(int) for holder in holders}
        ran: set[Line] = set()
        if holders and trace_with():
            groups = {measure: list(self._census.at(measure[0])) for measure in rises}
            deadline, requests = time.monotonic() + self._seconds / 6, self._model.requests
            self._model.tracing = lambda: Tracer(self._model, groups, rises, ran)

            def is_enough() -> bool:
                is_late = time.monotonic() > deadline and self._model.requests > requests + ENOUGH_RISES
                return is_late or all(sum(list(lines.values())) >= ENOUGH_RISES for lines in rises.values())

            self._wait_until(is_enough, at_least=self._seconds / 6)
            self._model.tracing = None
        for holder in holders:
            measure, shown = holder.pop("measure"), holder.pop("shown")
            holder["line"] = find_line(self._census, shown, dict(rises[measure]), set(ran))
            holder["package"] = self._package(shown)
            holder.update(name=self._name(shown)[:200], type=holder["type"][:100])

    def _package(self, path: Path) -> Package | None:
        """Of the innermost object on the way to a holder whose class is not Python's, or else of its module."""
        owners = (next(self._census.at(path[:end]), None) for end in range(len(path) - 1, 0, -1))
        for module in (*(module_of(owner.kind.cls) for owner in owners if owner), path[0]):
            file = namespace(self._model.modules.get(module)).get("__file__")
            if type(file) is str and (self._model.owns(file) or not is_standard(file)):
                return None if self._model.owns(file) else Packages(self._census.rest).of(file)
        return None

    def _name(self, path: Path) -> str:
        """As the model's author would write it. Python's own name for model.py is like `1.model`."""
        root = [] if path[0] == self._model.main else [re.sub(r"^\d+\.", "", path[0])]
        return ".".join([*root, *path[1:]]).replace(f".{MEMBERS}", MEMBERS)

    def _wait_until(self, condition: Callable[[], bool], at_least: float = 0) -> None:
        """All waits share one allowance, so an idle model ends a diagnosis in bounded time too."""
        started = time.monotonic()
        while not condition() and time.monotonic() - started < at_least + self._patience:
            self._sleep(0.01)
        self._patience = max(self._patience - max(time.monotonic() - started - at_least, 0), 0)
