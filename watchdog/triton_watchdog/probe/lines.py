"""Finds the line of the model's own files on which a holder grows."""

from __future__ import annotations

import re
import sys
import time
from collections import Counter
from contextlib import suppress
from typing import Any, Tuple

from .census import MEMBERS, Census, Measure, Path
from .objects import ITEMS

Line = Tuple[str, int]
TRACED_EVENTS, TRACED_SECONDS, TRACED_VISITS = 20_000, 0.015, 8  # limits for one request


class Tracer:
    """Follows one request through the model's own files, and notes on which lines each path grows."""

    def __init__(self, census: Census, rises: dict[Measure, Counter[Line]], ran: set[Line]) -> None:
        self._census, self._rises, self._ran = census, rises, ran
        self._line: Line | None = None
        self._visits: Counter[Line | None] = Counter()
        self._sizes: list[int] = []
        self._groups: dict[Measure, list[Any]] = {}
        self._events_left, self._seconds_left = TRACED_EVENTS, TRACED_SECONDS
        self._is_on = True
        sys.settrace(self._on_call)

    def close(self) -> None:
        if self._is_on:
            self._is_on = False
            if getattr(sys.gettrace(), "__self__", None) is self:
                sys.settrace(None)
            with suppress(Exception):
                self._move_to(None)

    def _on_call(self, frame: Any, event: str, _: object) -> Any:
        self._events_left -= 1
        file = frame.f_code.co_filename
        if self._events_left < 0 or "/torch/_dynamo/" in file:  # torch.compile would compile this tracer too
            self.close()
        return self._on_line if self._is_on and self._census.model.owns(file) else None

    def _on_line(self, frame: Any, event: str, _: object) -> None:
        self._events_left -= 1
        try:
            if self._events_left < 0 or self._seconds_left < 0:
                self.close()
            elif self._is_on and event in ("line", "return"):
                if event == "return":
                    frame = frame.f_back
                    while frame and not self._census.model.owns(frame.f_code.co_filename):
                        frame = frame.f_back
                self._move_to(frame and (frame.f_code.co_filename, frame.f_lineno))
        except Exception:  # it would be raised in the model's code
            self.close()

    def _move_to(self, line: Line | None) -> None:
        """A line in a loop is measured only the first few times."""
        before, self._line = self._line, line
        if line == before:  # as in a comprehension, after which the line can still add to a holder
            return
        was_measured = before is not None and self._visits[before] <= TRACED_VISITS
        self._visits[line] += 1
        if was_measured or self._visits[line] <= TRACED_VISITS:
            started = time.thread_time()
            sizes = [self._size(measure) for measure in self._rises]
            if before and was_measured:
                self._ran.add(before)
                for rises, old, new in zip(self._rises.values(), self._sizes, sizes):
                    if new > old:
                        rises[before] += 1
            self._sizes = sizes
            self._seconds_left -= time.thread_time() - started

    def _size(self, measure: Measure) -> int:
        """Containers inside other containers are slow to find, and grow in place, so they are found once."""
        path, unit = measure
        if unit != ITEMS or MEMBERS not in path:
            return self._census.size(measure)
        if measure not in self._groups:
            self._groups[measure] = self._census.at(path)
        return self._census.sizes(self._groups[measure]).get(unit, 0)


def _source(file: str) -> list[str]:
    with open(file, encoding="utf-8-sig", errors="replace") as source:
        return source.read(1 << 20).split("\n")


def _lines_that_add_to(name: str, census: Census) -> list[Line]:
    """From the text alone, for what the tracer cannot see: another thread, a rare branch, a long request."""
    adds = r"\.(append|appendleft|add|extend|insert|update|setdefault|put|put_nowait|write)\(|\s*[+|]="
    name = re.escape(name)
    pattern = re.compile(rf"\b{name}\b((\[.*\])*({adds})|\[.*\]\s*=[^=]|\s*=[^=].*\b{name}\b)")
    lines = []
    for file in census.model.own_files.values():
        is_serving = False
        with suppress(OSError):
            for number, text in enumerate(_source(file) if file.endswith(".py") else (), 1):
                census.rest()
                if definition := re.match(r"\s*(?:async )?def (\w+)", text):
                    is_serving = definition[1] not in ("initialize", "__init__")
                elif is_serving and pattern.search(text[:500].split("#")[0]):
                    lines.append((file, number))
    return lines


def find_line(census: Census, path: Path, rises: Counter[Line], ran: set[Line]) -> dict[str, Any] | None:
    name = next(step for step in reversed(path) if step != MEMBERS)
    written = _lines_that_add_to(name, census)
    traced = [line for line, _ in rises.most_common()]
    # What another thread adds shows on whichever line the traced thread happens to wait.
    elsewhere = [line for line in written if line not in ran and len(written) == 1]
    choices = [line for line in traced if line in written] or elsewhere or traced
    if not choices:
        return None
    (file, number), text = choices[0], ""
    with suppress(OSError, IndexError):
        text = _source(file)[number - 1].strip()
    return {"file": file[len(census.model.folder) :][-200:], "number": number, "text": text[:200]}
