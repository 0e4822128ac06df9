"""Finds the line of the model's own files on which a holder grows."""

from __future__ import annotations

import dis
import functools
import re
import sys
import time
from collections import defaultdict
from contextlib import suppress
from typing import Any, Callable, Dict, Tuple

from .census import MEMBERS, Census, Measure, Path, sizes
from .kinds import loaded, namespace
from .model import Model
from .places import Place, is_own_error

Line = Tuple[str, int]
Rises = Dict[Measure, Dict[Line, int]]
TRACED_EVENTS, TRACED_SECONDS, TRACED_VISITS = 20_000, 0.015, 8  # limits for one request


@functools.lru_cache(None)
def trace_with() -> Callable[[Tracer], None] | None:
    """Does what `sys.settrace` does, without its copy of each frame's locals, which changes their counts.

    A C hook is called with its object, the frame and the event's number. `PyObject_RichCompareBool` takes
    just those, and passes on an exception, such as a model's timeout, which a ctypes callback would lose.
    """
    with suppress(ImportError, AttributeError):
        import ctypes

        install = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.py_object)(
            ("PyEval_SetTrace", ctypes.pythonapi)
        )
        return functools.partial(install, ctypes.pythonapi.PyObject_RichCompareBool)
    return None


def _may_resize_an_array(frame: Any) -> bool:
    """Before Python 3.12, any tracing binds a native method to its object for the length of the call.

    That frees nothing later, but `ndarray.resize` counts its own references. `cv2.resize` is no method.
    """
    if sys.version_info >= (3, 12):
        return False
    if (array := loaded("numpy", "ndarray")) and sys.getrefcount(vars(array).get("resize")) > 2:
        return True  # something besides its class refers to the method, so it may be called by any name
    if "getattr" in frame.f_code.co_names and "resize" in frame.f_code.co_consts:
        return True
    owners = _owners_of_resize(frame.f_code) if "resize" in frame.f_code.co_names else ()
    return not all(namespace(frame.f_globals.get(name)) for name in owners)


@functools.lru_cache(64)
def _owners_of_resize(code: Any) -> list[str]:
    """For each `.resize`, the name of the global before it, or else an empty one."""
    steps = list(dis.get_instructions(code))
    return [
        before.argval if before.opname == "LOAD_GLOBAL" and not step.is_jump_target else ""
        for before, step in zip(steps, steps[1:])
        if step.opname in ("LOAD_METHOD", "LOAD_ATTR") and step.argval == "resize"
    ]


class Tracer:
    """Follows one request through the model's own files, and notes on which lines each group grows."""

    def __init__(
        self,
        model: Model,
        groups: dict[Measure, list[Place]],
        rises: Rises,
        ran: set[Line],
        events: int = TRACED_EVENTS,
    ) -> None:
        self._model, self._groups, self._rises, self._ran = model, groups, rises, ran
        self._line: Line | None = None
        self._visits: dict[Line | None, int] = defaultdict(int)
        self._sizes: list[int] = []
        self._events_left, self._seconds_left = events, TRACED_SECONDS
        self._is_closed = False
        if install := trace_with():
            with suppress(RuntimeError):  # an audit hook may forbid it
                install(self)

    def close(self, *_: object) -> None:
        if id(sys.gettrace()) == id(self):
            sys.settrace(None)
        if not self._is_closed:
            self._is_closed = True
            self._handle(self._move_to, None)

    __call__ = close  # if the model saves the trace function and sets it again

    def __lt__(self, frame: Any) -> bool:  # PyTrace_CALL
        return self._handle(self._on_call, frame)

    def __le__(self, frame: Any) -> bool:  # PyTrace_EXCEPTION
        return False

    def __eq__(self, frame: Any) -> bool:  # PyTrace_LINE
        return self._handle(self._on_line, frame)

    def __ne__(self, frame: Any) -> bool:  # PyTrace_RETURN
        return self._handle(self._on_return, frame)

    def _handle(self, handler: Callable[[Any], None], argument: Any) -> bool:
        try:
            handler(argument)
        except Exception as error:
            if not is_own_error(error):
                raise
            self._events_left = 0
        return False

    def _on_call(self, frame: Any) -> None:
        self._events_left -= 1
        file = frame.f_code.co_filename
        # torch.compile would compile this tracer too.
        if self._events_left < 0 or "/torch/_dynamo/" in file or _may_resize_an_array(frame):
            self.close()
        else:
            frame.f_trace_lines, frame.f_trace_opcodes = self._model.owns(file), False

    def _on_line(self, frame: Any) -> None:
        self._events_left -= 1
        if self._events_left < 0 or self._seconds_left < 0:
            self.close()
        elif self._model.owns(frame.f_code.co_filename):
            self._move_to((frame.f_code.co_filename, frame.f_lineno))

    def _on_return(self, frame: Any) -> None:
        if not frame.f_trace_lines:
            return
        frame = frame.f_back
        while frame and not self._model.owns(frame.f_code.co_filename):
            frame = frame.f_back
        self._move_to(frame and (frame.f_code.co_filename, frame.f_lineno))

    def _move_to(self, line: Line | None) -> None:
        """A line in a loop is measured only the first few times."""
        before, self._line = self._line, line
        if line == before:  # as in a comprehension, after which the line can still add to a holder
            return
        was_measured = before is not None and self._visits[before] <= TRACED_VISITS
        self._visits[line] += 1
        if was_measured or self._visits[line] <= TRACED_VISITS:
            started = time.thread_time()
            now = [sizes(group).get(unit, 0) for (_, unit), group in self._groups.items()]
            if before and was_measured:
                self._ran.add(before)
                for rises, old, new in zip(self._rises.values(), self._sizes, now):
                    if new > old:
                        rises[before] += 1
            self._sizes = now
            self._seconds_left -= time.thread_time() - started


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


def find_line(census: Census, path: Path, rises: dict[Line, int], ran: set[Line]) -> dict[str, Any] | None:
    name = next(step for step in reversed(path) if step != MEMBERS)
    written = _lines_that_add_to(name, census)
    traced = sorted(rises, key=lambda line: -rises[line])
    # What another thread adds shows on whichever line the traced thread happens to wait.
    elsewhere = [line for line in written if line not in ran and len(written) == 1]
    choices = [line for line in traced if line in written] or elsewhere or traced
    return describe_line(census.model, choices[0]) if choices else None


def describe_line(model: Model, line: Line) -> dict[str, Any]:
    (file, number), text = line, ""
    with suppress(OSError, IndexError):
        text = _source(file)[number - 1].strip()
    return {"file": file[len(model.folder) :][-200:], "number": number, "text": text[:200]}
