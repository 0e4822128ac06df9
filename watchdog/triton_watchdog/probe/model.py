"""The model's class, files and instance."""

from __future__ import annotations

import functools
import os
import sys
import types
import weakref
from contextlib import closing, contextmanager, nullcontext, suppress
from itertools import repeat, starmap
from typing import Any, Callable, ContextManager, Iterator

from .kinds import namespace, of_class
from .places import PROBE


class Model:
    def __init__(self, file: str) -> None:
        self.folder = os.path.dirname(os.path.dirname(file)) + os.sep
        self.modules = {name: one for name, one in sys.modules.copy().items() if type(name) is str}
        files = {name: namespace(module).get("__file__") for name, module in self.modules.items()}
        self.own_files = {name: one for name, one in files.items() if type(one) is str and self.owns(one)}
        self.main = next((name for name, one in self.own_files.items() if one == file), "")
        self.cls = namespace(self.modules.get(self.main)).get("TritonPythonModel", object)
        ancestry = of_class(self.cls, "__mro__") if issubclass(type(self.cls), type) else ()
        self._owner: type = next((one for one in ancestry if "execute" in of_class(one, "__dict__")), object)
        execute = of_class(self._owner, "__dict__").get("execute")
        self.execute: Any = execute if type(execute) is types.FunctionType else None
        self.instance: Iterator[Any] = repeat(None)  # the source of a Place
        self.requests = 0
        self.before_request: list[Callable[[], None]] = []  # run once, when nothing is in flight
        self.tracing: Callable[[], Any] | None = None

    def owns(self, file: str) -> bool:
        return file.startswith(self.folder) and "site-packages" not in file and PROBE not in file

    def meet(self, instance: Iterator[Any]) -> None:
        if not self.requests:
            try:
                self.instance = starmap(next(map(weakref.ref, instance)), repeat(()))
            except TypeError:  # its class has `__slots__`
                self.instance = instance

    @contextmanager
    def watched(self) -> Iterator[None]:
        @functools.wraps(self.execute)
        def execute(instance: Any, *arguments: Any, **options: Any) -> Any:
            self._note(instance, arguments)
            with self._traced():  # no variable for the result: a kept traceback would hold it
                return self._traced_if_async(self.execute(instance, *arguments, **options))

        type.__setattr__(self._owner, "execute", execute)
        try:
            yield
        finally:
            self.tracing = None
            if of_class(self._owner, "__dict__").get("execute") is execute:
                type.__setattr__(self._owner, "execute", self.execute)

    def _note(self, instance: Any, arguments: tuple[Any, ...]) -> None:
        self.meet(repeat(instance))
        with suppress(Exception):
            if self.before_request:
                self.before_request.pop()()
        self.requests += len(arguments[0]) if arguments and type(arguments[0]) is list else 1

    def _traced(self) -> ContextManager[object]:
        tracing = self.tracing
        return closing(tracing()) if tracing and sys.gettrace() is None else nullcontext()  # a debugger first

    def _traced_if_async(self, result: Any) -> Any:
        async def traced(coroutine: Any) -> Any:
            with self._traced():
                return await coroutine

        return traced(result) if type(result) is types.CoroutineType and self.tracing else result
