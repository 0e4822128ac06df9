"""Reads the model's objects without ever holding one.

The model's threads can run between any two lines of the probe. A reference held then would make
`ndarray.resize` raise, or put off a finalizer. So a read goes from a root to a plain result within one call
into C, through nested `map` objects of built-in functions, and no other thread can run meanwhile.
"""

from __future__ import annotations

import gc
import types
from collections import deque
from functools import partial
from itertools import islice, repeat
from operator import attrgetter, itemgetter
from typing import Any, Callable, Iterator

from .kinds import LRU_CACHE, Kind, getter, loaded

PROBE = "triton_watchdog_probe"
MAX_ATTRIBUTES, MAX_LISTED = 2000, 70_000
_CODE, _CLOSURE = (getter(types.FunctionType, name) for name in ("__code__", "__closure__"))
_TYPES = partial(map, type)
_CELL_CONTENTS = getter(types.CellType, "cell_contents")


def is_own_error(error: Exception) -> bool:
    """On the model's thread, its signal handlers and timeouts can raise inside the probe too."""
    trace: Any = error.__traceback__
    while trace.tb_next:
        trace = trace.tb_next
    is_here = f"{trace.tb_frame.f_globals.get('__package__')}" == __package__
    is_failed_read = type(error).__module__ == "builtins" and type(error) not in (Exception, TimeoutError)
    return isinstance(error, RecursionError) or (is_here and is_failed_read)


class Place:
    """The way to an object. What is there may change, and then reads give None or another object's figures.

    Each of `calls` is a built-in function, alone or in a tuple with its further arguments, and is applied to
    the result of the one before. It must refuse a type that it was not made for, as `list.__len__` does.
    """

    __slots__ = "_guard", "_kinds", "kind", "source"

    def __init__(self, source: Iterator[Any], kinds: dict[int, Kind], guard: Any = None) -> None:
        self.source, self._kinds, self._guard = source, kinds, guard
        cls = self.read(type)
        self.kind = self._kind_of(type(None) if cls is None else cls)
        if self.kind.tensor:  # a subclass of Tensor, or a mode, would be called for each read
            self._guard = loaded("torch._C", "DisableTorchFunction")

    def _kind_of(self, cls: type) -> Kind:
        key = id(cls)  # hashing the class itself would ask its metaclass
        return self._kinds.get(key) or self._kinds.setdefault(key, Kind(cls))

    def _kinds_in(self, limit: int, *calls: Any) -> Iterator[Kind]:
        return map(self._kind_of, self.read(*calls, (islice, limit), _TYPES, list) or ())

    def read(self, *calls: Any) -> Any:
        """The last call must give something that is not the model's, such as a number or a list of names."""
        try:
            if self._guard is None:
                return next(self._through(calls), None)
            with self._guard():
                return next(self._through(calls), None)
        except Exception as error:  # such as a closed file, or an object that is only half built
            if is_own_error(error):
                return None
            raise

    def then(self, *calls: Any) -> Place:
        return Place(self._through(calls), self._kinds, self._guard)

    def _through(self, calls: tuple[Any, ...]) -> Iterator[Any]:
        source = self.source
        for call in calls:
            source = (
                map(call[0], source, *map(repeat, call[1:])) if type(call) is tuple else map(call, source)
            )
        return source

    @property
    def id(self) -> int:
        return self.read(id) or id(None)

    def size(self) -> int:
        size: int = (self.read(*self.kind.size) or 0) if self.kind.size else 0
        return size * (self.read(self.kind.tensor.element_size) or 0) if self.kind.tensor else size

    def names(self, is_wanted: Callable[[Kind], bool] = bool) -> list[str]:
        """Of its attributes. Leaving some out by their kind is much quicker than looking at each."""
        kind, names = self.kind, []
        if kind.namespace:
            keys = self.read(kind.namespace, kind.mapping.keys, (islice, MAX_ATTRIBUTES), list) or ()
            pairs = zip(keys, self._kinds_in(MAX_ATTRIBUTES, kind.namespace, kind.mapping.values))
            names = [
                name for name, one in pairs if is_wanted(one) and type(name) is str and name.isprintable()
            ]
        if issubclass(kind.cls, (type, types.ModuleType)):
            return [name for name in names if not name.startswith("__")]
        if kind.container is dict:  # some dictionaries repeat their keys as attributes
            names = [name for name in names if not self.read((dict.__contains__, name))]
        return [*names, *kind.fields, *self._free_variables()]

    def _free_variables(self) -> tuple[str, ...]:
        return (self.kind.cls is types.FunctionType and self.read(_CODE, attrgetter("co_freevars"))) or ()

    def attribute(self, name: str) -> Place:
        if name in self.kind.fields:
            return self.then(self.kind.fields[name])
        if name in (free := self._free_variables()):
            return self.then(_CLOSURE, itemgetter(free.index(name)), _CELL_CONTENTS)
        if self.kind.namespace:
            return self.then(self.kind.namespace, (self.kind.mapping.get, name))
        return Place(repeat(None), self._kinds)

    def member_kinds(self, limit: int) -> Iterator[Kind]:
        return self._kinds_in(limit, *self.kind.members) if self.kind.members else iter(())

    def member(self, index: int) -> Place:
        """Counted from the oldest."""
        if self.kind.container in (list, tuple, deque):
            return self.then((self.kind.container.__getitem__, index))
        return self.then(*self.kind.members, (islice, index, None), next)

    def referent(self, index: int) -> Place:
        return self.then(gc.get_referents, itemgetter(index))

    def newest(self, limit: int) -> Iterator[list[Place]]:
        """The newest items, each with its key if it has one. Each stays in its place while more are added."""
        length = self.size()
        if self.kind.cls is LRU_CACHE:
            yield from self._newest_cached(length, limit)
        elif self.kind.container is dict:
            for index in range(length)[::-1][:limit]:
                yield [self._from_end(view, index) for view in (dict.keys, dict.values)]
        else:
            indices = range(length) if self.kind.container in (set, frozenset) else range(length)[::-1]
            yield from ([self.member(index)] for index in indices[:limit])

    def _from_end(self, view: Any, index: int) -> Place:
        """Counting from a large dictionary's start would hold the GIL for long."""
        skipped = self._through((dict.__len__, (int.__sub__, index + 1)))
        items = map(islice, self._through((view, reversed)), skipped, repeat(None))
        return Place(map(next, items), self._kinds, self._guard)

    def _newest_cached(self, length: int, limit: int) -> Iterator[list[Place]]:
        if self.read(LRU_CACHE.cache_info, attrgetter("maxsize")) is None:
            for part in map(self.referent, range(self.read(gc.get_referents, len) or 0)):
                if part.read((dict.__contains__, "__wrapped__")) is False:
                    yield from part.newest(limit)
                    return
        elif length <= MAX_LISTED:
            # A bounded cache lists each key and result first. Some versions put a class before or after them.
            parts = (one for one in map(self.referent, range(4 * limit)) if one.kind.cls is not type)
            yield from islice(map(list, zip(parts, parts)), min(length, limit))
