"""Tells triton-watchdog which object in a Triton Python model keeps growing, and which line adds to it.

It does nothing unless TRITON_WATCHDOG_PROBE_DIR is set and this process is a Python backend stub. There, one
thread sleeps on a Unix socket in that folder. It answers one question, `diagnose SECONDS`, in three steps:

1. Walk the model's objects twice, some requests apart, to find the paths whose size rose.
2. Read those sizes and the process's memory several more times, and keep the paths that never fall.
3. Trace the model's own files for a few requests, to see on which line each size rises.

The answer holds numbers, the names of attributes and types, and lines of source. It never holds a key or a
value. Objects are read only through built-in types' methods, because a user's `__len__` can do anything.

This file must run on Python 3.8 to 3.13, with the standard library alone.
"""

from __future__ import annotations

import _thread
import atexit
import builtins
import functools
import gc
import io
import json
import marshal
import os
import re
import select
import socket
import sys
import time
import types
from collections import Counter, deque
from contextlib import suppress
from itertools import islice

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import Any

    # A module's name or "self", then the name of an attribute or MEMBERS for each step.
    Path = tuple[str, ...]
    Measure = tuple[Path, str]  # with a unit
    Line = tuple[str, int]

PROTOCOL = 1
_UNPACKED = "triton_watchdog_probe.unpacked"
SELF, MEMBERS = "self", "[...]"
ITEMS, BYTES, SERIAL = "items", "bytes", "serial"  # units of size; an autograd node has a serial number

LONGEST_SECONDS = 600
PATIENCE = 3  # times the seconds asked for: how much longer to wait for requests
READINGS = 7
WORK_SECONDS, REST_SECONDS = 0.001, 0.002  # the model gets the GIL back after each slice of work

# Limits of a walk, for the model's own objects and for each library module.
OWN_DEPTH, LIBRARY_DEPTH = 32, 5  # each level of a PyTorch network takes two steps
OWN_SAMPLE, LIBRARY_SAMPLE = 1000, 500  # objects read at one path
OWN_OBJECTS, LIBRARY_OBJECTS, ALL_OBJECTS = 25_000, 2000, 70_000
MAX_ATTRIBUTES, FEW_OBJECTS = 2000, 50
MAX_CANDIDATES, MAX_WEIGHED, MAX_HOLDERS = 200, 20, 4

WEIGHED_ITEMS, WEIGHED_OBJECTS = 24, 15_000

# Limits of tracing. Events and CPU seconds are for one request.
TRACED_EVENTS, TRACED_SECONDS, TRACED_VISITS, ENOUGH_RISES = 20_000, 0.015, 8, 5


# Reading objects without running their code ---------------------------------------------------------------

_CONTAINERS: tuple[Any, ...] = (dict, list, deque, set, tuple, frozenset)
_LRU_CACHE: Any = type(functools.lru_cache(None)(len))
_SCALARS = (int, float, complex, type(None), range)
# What is shared by the whole program, and so is part of no holder.
_SHARED = (types.ModuleType, type, types.CodeType)
_RUNNING = (types.FrameType, types.TracebackType, types.GeneratorType, types.CoroutineType)
_NOT_WALKED = (*_SCALARS, *_RUNNING, types.ModuleType, types.CodeType, types.BuiltinFunctionType)
_TRANSPARENT_MODULES = ("collections", "datetime", "functools", "numpy", "weakref")
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


def _of_class(cls: type, name: str) -> Any:
    """An attribute that every class has, read without asking its metaclass."""
    return type.__dict__[name].__get__(cls)


def _module_of(cls: type) -> str:
    name = _of_class(cls, "__module__") if _is_native(cls) else _of_class(cls, "__dict__").get("__module__")
    return name if type(name) is str else ""


def _is_native(cls: type) -> bool:
    flags, new = _of_class(cls, "__flags__"), _of_class(cls, "__dict__").get("__new__")
    return not flags & _HEAP_TYPE or bool(flags & _IMMUTABLE_TYPE) or type(new) is types.BuiltinFunctionType


def _is_opaque(cls: type) -> bool:
    """Whether it is an extension's class, whose objects can hold memory that Python does not see."""
    if not _is_native(cls) or _module_of(cls) in _TRANSPARENT_MODULES:
        return False
    return not any(cls is one for one in (*vars(builtins).values(), *vars(types).values()))


def _namespace(module: object) -> dict[str, Any]:
    is_module = issubclass(type(module), types.ModuleType)
    return vars(types.ModuleType)["__dict__"].__get__(module) if is_module else {}


def _loaded(module: str, name: str) -> Any:
    """A name in a library, if the model has imported that library."""
    return _namespace(sys.modules.get(module)).get(name)


def _tensor_facts(tensor: object) -> tuple[int, bool, Any]:
    """Its bytes, whether they are on a GPU, and its autograd node."""
    base = _loaded("torch._C", "_TensorBase")
    with _loaded("torch._C", "DisableTorchFunction")():
        size = base.numel(tensor) * base.element_size(tensor)
        return size, base.is_cuda.__get__(tensor), base.grad_fn.__get__(tensor)


def _tensor_storage(tensor: object) -> tuple[int, int]:
    """The identity and the bytes of all the memory that it keeps alive, of which a slice shows only part."""
    base, storage_base = _loaded("torch._C", "_TensorBase"), _loaded("torch._C", "StorageBase")
    try:
        with _loaded("torch._C", "DisableTorchFunction")():
            storage = base.untyped_storage(tensor)
        return storage_base._cdata.__get__(storage), storage_base.nbytes(storage)
    except (AttributeError, RuntimeError):  # PyTorch 1, or a sparse tensor
        return id(tensor), _tensor_facts(tensor)[0]


class Reader:
    """How to read the objects of one class."""

    def __init__(self, cls: type) -> None:
        self.cls: Any = cls
        self.name: str = _of_class(cls, "__name__")
        ancestry = _of_class(cls, "__mro__")
        array, tensor = _loaded("numpy", "ndarray"), _loaded("torch._C", "_TensorBase")
        self.container = next((base for base in _CONTAINERS if issubclass(cls, base)), None)
        self.array = array if array and issubclass(cls, array) else None
        self.is_tensor = bool(tensor) and type.__subclasscheck__(tensor, cls)
        self.is_node = _is_native(cls) and "next_functions" in _of_class(cls, "__dict__")
        self.unit = ITEMS if self.container or cls is _LRU_CACHE else SERIAL if self.is_node else BYTES
        self.size = self._size_function()
        self.is_leaf = issubclass(cls, (str, bytes, bytearray, *_SCALARS)) or bool(self.array) or self.is_node
        self.is_skipped = issubclass(cls, _NOT_WALKED)
        self.is_opaque = self.name == "PyCapsule" or any(map(_is_opaque, ancestry))
        self.slots: dict[str, Any] = {}
        self.dict_descriptor: Any = None
        for one in ancestry:
            for name, field in list(_of_class(one, "__dict__").items()):
                is_slot = type(field) is types.MemberDescriptorType
                if name == "__dict__":
                    if is_slot or (type(field) is types.GetSetDescriptorType and not _is_native(one)):
                        self.dict_descriptor = field
                elif is_slot and (not name.startswith("__") or name in ("__self__", "__func__")):
                    self.slots[name] = field

    def _size_function(self) -> Callable[[Any], int] | None:
        if self.is_tensor:
            return lambda tensor: _tensor_facts(tensor)[0]
        if self.is_node:
            return lambda node: int(node._sequence_nr())
        sizes: list[tuple[Any, Any]] = [
            (base, base.__len__) for base in (*_CONTAINERS, str, bytes, bytearray)
        ]
        sizes += [(io.StringIO, io.StringIO.tell), (io.BytesIO, io.BytesIO.tell)]
        sizes.append((_LRU_CACHE, lambda cache: _LRU_CACHE.cache_info(cache).currsize))
        if self.array:
            sizes.append((self.array, self.array.nbytes.__get__))
        return next((size for base, size in sizes if issubclass(self.cls, base)), None)

    def members(self, obj: Any, limit: int) -> list[Any]:
        """The oldest values. One call into C copies them, so the model cannot change them meanwhile."""
        if self.container:
            values = dict.values(obj) if self.container is dict else self.container.__iter__(obj)
            return list(islice(values, limit))
        return gc.get_referents(obj)[:limit] if self.is_opaque and not self.is_tensor else []

    def newest(self, obj: Any, limit: int) -> list[Any]:
        """The newest items, each with its key if it has one."""
        if self.cls is _LRU_CACHE:
            return self._newest_cached(obj, limit)
        if self.container is dict:
            return list(islice(reversed(dict.items(obj)), limit))
        if self.container in (list, deque):
            return list(islice(self.container.__reversed__(obj), limit))
        return self.members(obj, limit)

    @staticmethod
    def _newest_cached(cache: Any, limit: int) -> list[Any]:
        info = _LRU_CACHE.cache_info(cache)
        if info.maxsize is None:
            table = next(
                one for one in gc.get_referents(cache) if type(one) is dict and "__wrapped__" not in one
            )
            return list(islice(reversed(table.items()), limit))
        if info.currsize > ALL_OBJECTS:
            return []
        # A bounded cache lists its keys and results first.
        flat = [one for one in gc.get_referents(cache) if type(one) is not type][: 2 * info.currsize]
        return list(islice(zip(flat[::2], flat[1::2]), limit))

    def attributes(self, obj: Any) -> dict[Any, Any]:
        if self.cls is types.FunctionType:
            found = {"__defaults__": obj.__defaults__, "__kwdefaults__": obj.__kwdefaults__}
            for name, cell in zip(obj.__code__.co_freevars, obj.__closure__ or ()):
                with suppress(ValueError):  # not assigned yet
                    found[name] = cell.cell_contents
            return found
        if self.is_tensor:
            return {"grad_fn": _tensor_facts(obj)[2]}
        if issubclass(self.cls, (type, types.ModuleType)):
            names = _of_class(obj, "__dict__") if issubclass(self.cls, type) else _namespace(obj)
            pairs = list(islice(names.items(), MAX_ATTRIBUTES))
            return {name: value for name, value in pairs if type(name) is str and not name.startswith("__")}
        found = {}
        if self.dict_descriptor:
            names = self.dict_descriptor.__get__(obj)
            pairs = list(islice(dict.items(names), MAX_ATTRIBUTES))
            found = {name: value for name, value in pairs if type(name) is str}
            if self.container is dict:  # some dictionaries repeat their keys as attributes
                found = {name: value for name, value in found.items() if not dict.__contains__(obj, name)}
        for name, slot in self.slots.items():
            with suppress(AttributeError):
                found[name] = slot.__get__(obj)
        return found


# The model ------------------------------------------------------------------------------------------------


class Model:
    """The model's class, files and instance. While it is entered, each call of `execute` passes through it."""

    def __init__(self, file: str) -> None:
        self.folder = os.path.dirname(os.path.dirname(file)) + os.sep
        self.modules = {name: one for name, one in sys.modules.copy().items() if type(name) is str}
        files = {name: _namespace(module).get("__file__") for name, module in self.modules.items()}
        self.own_files = {name: one for name, one in files.items() if type(one) is str and self.owns(one)}
        self.main = next((name for name, one in self.own_files.items() if one == file), "")
        cls: Any = _namespace(self.modules.get(self.main)).get("TritonPythonModel")
        self.cls = cls
        ancestry = _of_class(cls, "__mro__") if issubclass(type(cls), type) else ()
        self._owner: type = next((one for one in ancestry if "execute" in _of_class(one, "__dict__")), object)
        execute = _of_class(self._owner, "__dict__").get("execute")
        self.execute: Any = execute if type(execute) is types.FunctionType else None
        self.instance: Any = None
        self.requests = 0
        self.before_request: list[Callable[[], None]] = []  # run once, when nothing is in flight
        self.tracing: Callable[[], Tracer] | None = None

    def owns(self, file: str) -> bool:
        return file.startswith(self.folder) and "site-packages" not in file and file != __file__

    def __enter__(self) -> None:
        original = self.execute

        def execute(instance: Any, *arguments: Any, **options: Any) -> Any:
            self._note(instance, arguments)
            result = self._traced(original, instance, *arguments, **options)
            is_coroutine = type(result) is types.CoroutineType
            return self._traced_coroutine(result) if is_coroutine and self.tracing else result

        self._wrapper = execute
        type.__setattr__(self._owner, "execute", execute)

    def __exit__(self, *_: object) -> None:
        self.tracing = None
        if _of_class(self._owner, "__dict__").get("execute") is self._wrapper:
            type.__setattr__(self._owner, "execute", self.execute)
        del self._wrapper  # it refers back to this object

    def _note(self, instance: Any, arguments: tuple[Any, ...]) -> None:
        self.instance = instance
        with suppress(Exception):
            if self.before_request:
                self.before_request.pop()()
        self.requests += len(arguments[0]) if arguments and type(arguments[0]) is list else 1

    def _start_tracer(self) -> Tracer | None:
        tracing = self.tracing
        return tracing() if tracing and sys.gettrace() is None else None  # a debugger's comes first

    def _traced(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        tracer = self._start_tracer()
        try:
            return function(*arguments, **options)
        finally:
            if tracer:
                tracer.stop()

    async def _traced_coroutine(self, coroutine: Any) -> Any:
        tracer = self._start_tracer()
        try:
            return await coroutine
        finally:
            if tracer:
                tracer.stop()


# Finding what grows ---------------------------------------------------------------------------------------


class PathQueue:
    """Paths that wait to be read, with their objects, stored flat.

    A tuple and a list for each would set off a full garbage collection, which stops a large model.
    """

    def __init__(self) -> None:
        self._flat: deque[Any] = deque()

    def put(self, path: Path, group: list[Any]) -> None:
        self._flat.extend(("\0".join(path), len(group), *group))

    def take_all(self) -> Iterator[tuple[Path, list[Any]]]:
        """Oldest first, including those that are put meanwhile."""
        take = self._flat.popleft
        while self._flat:
            path, count = take(), take()
            yield tuple(path.split("\0")), [take() for _ in range(count)]


class Census:
    """Measures the objects at each path. The members of a container share one path, so no key is ever read."""

    def __init__(self, model: Model, rest: Callable[[], None]) -> None:
        self.model, self.rest = model, rest
        self.is_complete = True
        self._readers: dict[int, Reader] = {}

    def reader(self, obj: object) -> Reader:
        key = id(type(obj))  # hashing the class itself would ask its metaclass
        if key not in self._readers:
            self._readers[key] = Reader(type(obj))
        return self._readers[key]

    def sizes(self, group: Iterable[Any]) -> dict[str, int]:
        """By unit. Lengths add up; of autograd nodes only the newest matters."""
        totals: dict[str, int] = {}
        for obj in group:
            reader = self.reader(obj)
            try:
                size, total = reader.size(obj) if reader.size else 0, totals.get(reader.unit, 0)
            except Exception:  # such as a closed file
                continue
            if size:
                totals[reader.unit] = max(total, size) if reader.unit == SERIAL else total + size
        return totals

    def size(self, measure: Measure) -> int:
        path, unit = measure
        return self.sizes(self.at(path)).get(unit, 0)

    def size_of_each(self, measure: Measure) -> list[tuple[Any, int]]:
        path, unit = measure
        return [(obj, size) for obj in self.at(path) if (size := self.sizes([obj]).get(unit))]

    def at(self, path: Path) -> list[Any]:
        """The objects at a path now. Nothing is kept between calls, so nothing lives longer for the probe."""
        limit = self.sample_size(path[0])
        group = [self.model.instance if path[0] == SELF else self.model.modules[path[0]]]
        for step in path[1:]:
            found: list[Any] = []
            for obj in group:
                reader = self.reader(obj)
                try:
                    if step == MEMBERS:
                        found += reader.members(obj, limit - len(found))
                    elif not reader.is_leaf:
                        found.append(reader.attributes(obj).get(step))
                except Exception:  # such as an object that is only half built
                    continue
            group = list({id(obj): obj for obj in found if obj is not None}.values())
        return group

    def walk(self) -> Iterator[tuple[Measure, int]]:
        """Each path that has a size: from the instance, then the model's modules, then the libraries."""
        model, seen = self.model, {id(sys.modules), id(self.model.instance), id(self.model), id(self)}
        seen.update(id(_namespace(module)) for module in model.modules.values())
        roots = {SELF: model.instance, **model.modules}
        for name in sorted(roots, key=lambda name: not self._is_own(name)):
            is_readable = name == SELF or _namespace(roots[name])
            if is_readable and roots[name] is not None and name != "triton_watchdog_probe":
                yield from self._walk_from(name, roots[name], seen)

    def find_instance(self) -> None:
        """Without a request, the instance can only be found through the threads that the model started."""
        deque(self._walk_from(SELF, _loaded("threading", "_active"), set()), maxlen=0)

    def sample_size(self, root: str) -> int:
        return OWN_SAMPLE if self._is_own(root) else LIBRARY_SAMPLE

    def _is_own(self, root: str) -> bool:
        return root == SELF or root in self.model.own_files

    def _walk_from(self, root: str, start: object, seen: set[int]) -> Iterator[tuple[Measure, int]]:
        is_own = self._is_own(root)
        depth, limit = OWN_DEPTH if is_own else LIBRARY_DEPTH, self.sample_size(root)
        budget = len(seen) + (OWN_OBJECTS if is_own else LIBRARY_OBJECTS)
        queue = PathQueue()
        queue.put((root,), [start])
        for path, group in queue.take_all():
            self.rest()
            yield from (((path, unit), size) for unit, size in self.sizes(group).items())
            if len(seen) > min(budget, ALL_OBJECTS):
                self.is_complete &= not is_own and len(seen) <= ALL_OBJECTS
                group = group[: 1 if len(path) < 3 else 0]  # what is near a root is still worth reading
            if len(path) <= depth:
                for step, found in self._steps(group, root, limit, seen).items():
                    queue.put((*path, step), found)

    def _steps(self, group: list[Any], root: str, limit: int, seen: set[int]) -> dict[str, list[Any]]:
        """The objects one step on from a group that the walk has not met yet, by the name of the step."""
        steps: dict[str, list[Any]] = {}
        is_own, members_left, children_left = self._is_own(root), limit, 10 * MAX_ATTRIBUTES
        for obj in group:
            self.rest()
            reader = self.reader(obj)
            if reader.is_leaf or children_left < 0:
                continue
            try:
                members = reader.members(obj, members_left)
                children = [*reader.attributes(obj).items(), *((MEMBERS, one) for one in members)]
            except Exception:  # such as an object that is only half built
                continue
            members_left, children_left = members_left - len(members), children_left - len(children)
            for step, child in children:
                if id(child) not in seen and self._is_worth_reading(child, root, is_own):
                    steps.setdefault(step, []).append(child)
                    if not self.reader(child).is_leaf:
                        seen.add(id(child))
        return steps

    def _is_worth_reading(self, obj: Any, root: str, is_own: bool) -> bool:
        reader = self.reader(obj)
        if reader.cls is self.model.cls and self.model.instance is None:
            self.model.instance = obj
        if reader.is_skipped:
            return False
        if issubclass(reader.cls, type):
            return _module_of(obj) == root
        if is_own:
            return True
        # Libraries have a great many functions and constants, and those do not grow.
        is_constant = reader.cls is str or reader.cls is tuple or reader.cls is frozenset
        has_content = reader.size or reader.dict_descriptor or reader.slots
        return bool(has_content) and not is_constant and reader.cls is not types.FunctionType


class Candidate:
    """A measure that rose between two walks, and its readings since."""

    def __init__(self, census: Census, measure: Measure) -> None:
        self.measure = measure
        self.sizes: list[int] = []
        # A few objects at one path can be quite unlike, as in {"words": table, "history": []}.
        each = census.size_of_each(measure)
        self._first = {id(obj): size for obj, size in each} if len(each) <= FEW_OBJECTS else {}

    @property
    def keeps_rising(self) -> bool:
        steps = [after - before for before, after in zip(self.sizes, self.sizes[1:])]
        return min(steps) >= 0 and sum(step > 0 for step in steps) >= 2

    def follows(self, outer: Candidate) -> bool:
        """Whether it rises only because a container around it gains members."""
        path, prefix = self.measure[0], (*outer.measure[0], MEMBERS)
        shares = [1 - one.sizes[0] / one.sizes[-1] for one in (self, outer)]
        return path[: len(prefix)] == prefix and shares[0] < 1.5 * shares[1]

    def growing_objects(self, census: Census) -> list[tuple[Any, int]]:
        each = census.size_of_each(self.measure)
        return [(obj, size) for obj, size in each if size > self._first.get(id(obj), 0)]


def _graph_reaches(census: Census, nodes: list[Any], serial: int) -> bool:
    """Whether today's autograd graph still holds an earlier request's node, and has not just replaced it."""
    seen: dict[int, Any] = {}
    while nodes and len(seen) < WEIGHED_OBJECTS:
        census.rest()
        node = nodes.pop()
        number = node._sequence_nr()
        if number == serial:
            return True
        if number > serial and id(node) not in seen:
            seen[id(node)] = node
            inputs = [one for one, _ in node.next_functions if one is not None]
            nodes += sorted(inputs, key=lambda one: -one._sequence_nr())
    return False


# Weighing what grows --------------------------------------------------------------------------------------


class Weight:
    """The bytes that a holder's items keep alive. What several items share is counted once."""

    def __init__(self, census: Census, holders: list[Any]) -> None:
        self._census, model = census, census.model
        own = census.reader(model.instance).attributes(model.instance).values()
        self._seen = {id(one) for one in (model, model.instance, *own, *holders)}
        self._seen.update(id(_namespace(module)) for module in model.modules.values())
        self._storages: set[int] = set()
        self.host = self.gpu = 0.0
        self.is_opaque = False

    def average(self, items: list[Any]) -> None:
        """The first item only shows what all of them share."""
        count, budget = 0, len(self._seen) + 3 * WEIGHED_OBJECTS
        for index, item in enumerate(items):
            if index == 1:
                self.host, self.gpu, self.is_opaque, count = 0, 0, False, 0
            if len(self._seen) < budget:
                self._add(item)
                count += 1
        self.host, self.gpu = self.host / max(count, 1), self.gpu / max(count, 1)

    def _add(self, item: object) -> None:
        queue, budget = deque([(item, 1.0)]), len(self._seen) + WEIGHED_OBJECTS
        while queue and len(self._seen) < budget:
            self._census.rest()
            obj, copies = queue.popleft()
            if id(obj) not in self._seen and not issubclass(type(obj), (*_SHARED, _LRU_CACHE)):
                self._seen.add(id(obj))
                with suppress(Exception):
                    parts, share = self._count(obj, copies)
                    queue.extend((part, copies * share) for part in parts[: WEIGHED_OBJECTS - len(queue)])

    def _count(self, obj: Any, copies: float) -> tuple[list[Any], float]:
        """Adds the object's own bytes. Returns its parts, and how many real parts each stands for."""
        reader = self._census.reader(obj)
        if reader.is_tensor:
            (_, on_gpu, node), (storage, size) = _tensor_facts(obj), _tensor_storage(obj)
            self.is_opaque |= node is not None
            if storage not in self._storages:
                self._storages.add(storage)
                self.gpu += copies * size * on_gpu
                self.host += copies * size * (not on_gpu)
            return [], 1
        if reader.array:
            self.host += copies * reader.array.__sizeof__(obj)
            self.is_opaque |= reader.array.dtype.__get__(obj).hasobject
            return [reader.array.base.__get__(obj)], 1
        bases: tuple[Any, ...] = (*_CONTAINERS, str, bytes, bytearray, int, io.BytesIO)
        base = next((base for base in bases if issubclass(reader.cls, base)), None)
        self.host += copies * (base.__sizeof__(obj) if base else _of_class(reader.cls, "__basicsize__"))
        self.is_opaque |= reader.is_opaque
        if reader.container and (length := reader.container.__len__(obj)) > 4 * WEIGHED_ITEMS:
            sample = reader.newest(obj, WEIGHED_ITEMS)
            parts = [part for item in sample for part in item] if reader.container is dict else sample
            return parts, length / len(sample)
        return gc.get_referents(obj), 1


def _describe(census: Census, candidate: Candidate) -> dict[str, Any] | None:
    """A holder, with the bytes that it holds, and that it gained from the first reading to the last."""
    (path, unit), sizes = candidate.measure, candidate.sizes
    growing = candidate.growing_objects(census)
    group = [obj for obj, _ in growing]
    holder: dict[str, Any] = {"measure": candidate.measure, **_public_name(census, path, group[0])}
    if unit == SERIAL:
        is_kept = _graph_reaches(census, group, max(size for size in sizes if size < sizes[-1]))
        return {**holder, "shown": path[:-1], "type": "autograd graph", "opaque": True} if is_kept else None
    factor = _sampling_factor(census, path)
    gained, held = (sizes[-1] - sizes[0]) * factor, sum(size for _, size in growing) * factor
    if unit == ITEMS:
        weight = Weight(census, group)
        weight.average(_newest_items(census, group))
        host, gpu = weight.host + 8, weight.gpu
        holder.update(items=round(held), items_gained=gained, opaque=weight.is_opaque)
        bounds = [_bound(census, path, obj) for obj in group[:FEW_OBJECTS]]
        holder.update(bounds[0])
        limits = [one.get("bound") or 0 for one in bounds]
        holder["bound"] = round(sum(limits) * len(group) / len(limits) * factor) if all(limits) else None
    else:
        gpu = float(census.reader(group[0]).is_tensor and _tensor_facts(group[0])[1])
        host = 1 - gpu
    for memory, each in (("host", host), ("gpu", gpu)):
        holder.update({f"{memory}_gained": each * gained, f"{memory}_held": each * held})
    return holder


def _sampling_factor(census: Census, path: Path) -> float:
    """How many objects each one at this path stands for, since a large container is only sampled."""
    factor = 1.0
    for end, step in enumerate(path):
        if step == MEMBERS:
            containers = [obj for obj in census.at(path[:end]) if census.reader(obj).container]
            factor *= max(census.sizes(containers).get(ITEMS, 0) / census.sample_size(path[0]), 1)
    return factor


def _public_name(census: Census, path: Path, example: object) -> dict[str, Any]:
    """What lies inside an extension's object, as a DataFrame's arrays do, is named for that object."""
    shown, reader = path, census.reader(example)
    for end, step in enumerate(path):
        if step == MEMBERS and not any(census.reader(obj).container for obj in census.at(path[:end])):
            shown = path[:end]
            while len(shown) > 2 and shown[-1].startswith("_"):
                shown = shown[:-1]
            reader = census.reader(census.at(shown)[0])
            break
    return {"shown": shown, "type": "lru_cache" if reader.cls is _LRU_CACHE else reader.name}


def _newest_items(census: Census, group: list[Any]) -> list[Any]:
    """The newest items of the containers at one path."""
    each = max(WEIGHED_ITEMS // len(group), 4)
    items = (item for obj in group for item in census.reader(obj).newest(obj, each))
    return list(islice(items, WEIGHED_ITEMS))


def _bound(census: Census, path: Path, obj: Any) -> dict[str, Any]:
    """The most items that it takes. A cache or a queue keeps that beside its storage, and is named for it."""
    reader = census.reader(obj)
    if reader.cls is _LRU_CACHE:
        return {"bound": _LRU_CACHE.cache_info(obj).maxsize}
    if reader.container is deque and (longest := deque.maxlen.__get__(obj)):
        return {"bound": longest}
    # A limit on the model or in a module could be that of anything.
    owners = [(path[:-1], owner) for owner in census.at(path[:-1])] if len(path) > 2 else []
    for shown, owner in [(path, obj), *owners[:1]]:
        for name, value in census.reader(owner).attributes(owner).items():
            if re.search(r"(^|_)(max_?(size|len|items|entries)|capacity)$", name) and type(value) in (
                int,
                float,
            ):
                bound = int(value) if census.sizes([obj])[ITEMS] <= value < sys.maxsize else None
                return {"bound": bound, "shown": shown, "type": census.reader(owner).name}
    return {}


def _heaviest(holders: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Leaves out a holder that lies inside another and mostly grows with it."""

    def gained(holder: dict[str, Any]) -> float:
        return float(holder.get("host_gained", 0) + holder.get("gpu_gained", 0))

    def is_inside(inner: dict[str, Any], outer: dict[str, Any]) -> bool:
        path, prefix = inner["measure"][0], outer["shown"]
        is_below = len(path) > len(outer["measure"][0]) and path[: len(prefix)] == prefix
        return is_below and gained(inner) <= 2 * gained(outer)

    kept = [one for one in holders if not any(is_inside(one, other) for other in holders)]
    kept.sort(key=lambda holder: -gained(holder))
    # The bytes of an opaque holder are unknown, so the heaviest of those stays whatever its rank.
    return kept[:MAX_HOLDERS] + [one for one in kept[MAX_HOLDERS:] if one.get("opaque")][:1]


# Finding the line -----------------------------------------------------------------------------------------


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

    def stop(self) -> None:
        if self._is_on:
            self._is_on = False
            if getattr(sys.gettrace(), "__self__", None) is self:
                sys.settrace(None)
            with suppress(Exception):
                self._move_to(None)

    def _on_call(self, frame: types.FrameType, event: str, _: object) -> Any:
        self._events_left -= 1
        file = frame.f_code.co_filename
        if self._events_left < 0 or "/torch/_dynamo/" in file:  # torch.compile would compile this tracer too
            self.stop()
        return self._on_line if self._is_on and self._census.model.owns(file) else None

    def _on_line(self, frame: Any, event: str, _: object) -> None:
        self._events_left -= 1
        try:
            if self._events_left < 0 or self._seconds_left < 0:
                self.stop()
            elif self._is_on and event in ("line", "return"):
                if event == "return":
                    frame = frame.f_back
                    while frame and not self._census.model.owns(frame.f_code.co_filename):
                        frame = frame.f_back
                self._move_to(frame and (frame.f_code.co_filename, frame.f_lineno))
        except Exception:  # it would be raised in the model's code
            self.stop()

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
    pattern = re.compile(
        rf"\b{re.escape(name)}\b((\[.*\])*({adds})|\[.*\]\s*=[^=]|\s*=[^=].*\b{re.escape(name)}\b)"
    )
    lines = []
    for file in census.model.own_files.values():
        function = None
        with suppress(OSError):
            for number, text in enumerate(_source(file) if file.endswith(".py") else (), 1):
                census.rest()
                if definition := re.match(r"\s*(?:async )?def (\w+)", text):
                    function = definition[1]
                elif function not in (None, "initialize", "__init__") and pattern.search(
                    text[:500].split("#")[0]
                ):
                    lines.append((file, number))
    return lines


def _find_line(census: Census, path: Path, rises: Counter[Line], ran: set[Line]) -> dict[str, Any] | None:
    name = next(step for step in reversed(path) if step != MEMBERS)
    written = _lines_that_add_to(name, census)
    traced = [line for line, _ in rises.most_common()]
    # What another thread adds shows on whichever line the traced thread happens to wait.
    elsewhere = [line for line in written if line not in ran]
    choices = (
        [line for line in traced if line in written] or (elsewhere if len(written) == 1 else []) or traced
    )
    if not choices:
        return None
    file, number = choices[0]
    text = ""
    with suppress(OSError, IndexError):
        text = _source(file)[number - 1].strip()
    return {"file": file[len(census.model.folder) :][-200:], "number": number, "text": text[:200]}


# The process's memory -------------------------------------------------------------------------------------


@functools.lru_cache(None)
def _mallinfo() -> Any:
    """glibc's mallinfo2, or None before glibc 2.33."""
    with suppress(ImportError, AttributeError, OSError):
        import ctypes

        class Info(ctypes.Structure):
            _fields_ = (("values", ctypes.c_size_t * 10),)

        function = ctypes.CDLL(None).mallinfo2
        function.restype = Info
        return function
    return None


def _memory() -> dict[str, int]:
    memory = {"blocks": sys.getallocatedblocks()}
    if gc.isenabled() and (threshold := gc.get_threshold()[0]):
        collections = [generation["collections"] for generation in gc.get_stats()]
        memory["containers"] = sum(collections) * threshold + max(gc.get_count()[0], 0)
        memory["full_collections"] = collections[-1]
    with open("/proc/self/status", "rb") as status:
        memory["resident"] = 1024 * sum(map(int, re.findall(rb"Rss(?:Anon|Shmem):\s*(\d+)", status.read())))
    if mallinfo := _mallinfo():
        _, _, _, _, mapped, _, _, used, free, _ = mallinfo().values
        memory.update(heap_used=used + mapped, heap_free=free)
    if _loaded("torch.cuda", "_initialized") is True:  # asking earlier would create a CUDA context
        cuda = sys.modules["torch.cuda"]
        devices = range(cuda.device_count())
        memory["gpu_allocated"] = sum(cuda.memory_allocated(device) for device in devices)
        memory["gpu_reserved"] = sum(cuda.memory_reserved(device) for device in devices)
    return memory


# One diagnosis --------------------------------------------------------------------------------------------


def diagnose(model_file: str, seconds: float, sleep: Callable[[float], None]) -> dict[str, Any]:
    model = Model(model_file)
    if model.execute is None:
        return {"error": "the model has no TritonPythonModel with a plain `execute` method"}
    with model:
        return Diagnosis(model, min(seconds, LONGEST_SECONDS), sleep).run()


class Diagnosis:
    """A third of `seconds` goes to the two walks, half to the readings, and the rest to tracing."""

    def __init__(self, model: Model, seconds: float, sleep: Callable[[float], None]) -> None:
        self._model, self._seconds, self._sleep = model, seconds, sleep
        self._census = Census(model, _pacer(sleep))
        self._patience = PATIENCE * seconds
        self._earlier: list[dict[str, float]] = []  # two readings between the walks

    def run(self) -> dict[str, Any]:
        census, candidates, readings = self._census, self._candidates(), []
        for _ in range(READINGS):
            readings.append(self._read_between_requests())
            for candidate in candidates:
                census.rest()
                candidate.sizes.append(census.size(candidate.measure))
            self._sleep(self._seconds / 2 / READINGS)
        rising = [one for one in candidates if one.keeps_rising]
        holders = []
        for candidate in [one for one in rising if not any(map(one.follows, rising))][:MAX_WEIGHED]:
            with suppress(LookupError, AttributeError, RuntimeError):  # the model changed it meanwhile
                holders.append(_describe(census, candidate))
        heaviest = _heaviest([holder for holder in holders if holder])
        self._add_lines(heaviest)
        measured = {"earlier": self._earlier, "readings": readings, "holders": heaviest}
        return {**measured, "complete": census.is_complete}

    def _candidates(self) -> list[Candidate]:
        """Those with the shortest paths come first."""
        census, model = self._census, self._model
        self._wait_until(lambda: model.requests > 0)
        if model.instance is None:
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
        candidates = []
        for measure in sorted(rose, key=lambda measure: len(measure[0]))[:MAX_CANDIDATES]:
            census.rest()
            candidates.append(Candidate(census, measure))
        return candidates

    def _read_between_requests(self) -> dict[str, float]:
        """A request in flight holds memory of its own, so the model's thread reads just before the next one."""
        model, readings = self._model, []

        def read() -> None:
            readings.append({**_memory(), "requests": model.requests, "time": time.monotonic()})

        _mallinfo()
        model.before_request.append(read)
        self._wait_until(lambda: bool(readings), at_least=self._seconds / READINGS / 2)
        model.before_request.clear()
        if not readings:
            read()
        return readings[0]

    def _add_lines(self, holders: list[dict[str, Any]]) -> None:
        rises: dict[Measure, Counter[Line]] = {holder["measure"]: Counter() for holder in holders}
        ran: set[Line] = set()
        if holders:
            deadline, requests = time.monotonic() + self._seconds / 6, self._model.requests
            self._model.tracing = lambda: Tracer(self._census, rises, ran)

            def is_enough() -> bool:
                is_late = time.monotonic() > deadline and self._model.requests > requests + ENOUGH_RISES
                return is_late or all(sum(list(lines.values())) >= ENOUGH_RISES for lines in rises.values())

            self._wait_until(is_enough, at_least=self._seconds / 6)
            self._model.tracing = None
        for holder in holders:
            measure, shown = holder.pop("measure"), holder.pop("shown")
            holder["line"] = _find_line(self._census, shown, Counter(dict(rises[measure])), set(ran))
            holder["name"] = self._name(shown)[:200]
            holder["type"] = holder["type"][:100]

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


def _pacer(sleep: Callable[[float], None]) -> Callable[[], None]:
    """A function to call often during long work. It sleeps whenever a slice of time is used up."""
    rested = time.monotonic()

    def rest() -> None:
        nonlocal rested
        if time.monotonic() - rested > WORK_SECONDS:
            sleep(REST_SECONDS)
            rested = time.monotonic()

    return rest


# The socket -----------------------------------------------------------------------------------------------


class Cancelled(BaseException):
    """The watchdog hung up, or the stub is ending. It passes through every `except Exception`."""


class Listener:
    """Its socket is named for the process's PID and start time, which the watchdog reads from /proc."""

    def __init__(self, folder: str, model_file: str, packed: bytes) -> None:
        self._model_file, self._packed, self._pid = model_file, packed, os.getpid()
        self._unpacked: dict[str, Any] = {}
        self._busy, self._is_ending = _thread.allocate_lock(), False
        with open("/proc/self/stat", "rb") as stat:
            name = f"{self._pid}-{int(stat.read().rpartition(b')')[2].split()[19])}.sock"
        os.makedirs(folder, exist_ok=True)
        self._path = os.path.join(os.path.abspath(folder), name)
        self._socket = socket.socket(socket.AF_UNIX)
        descriptor = os.open(folder, os.O_PATH)
        try:
            short = f"/proc/self/fd/{descriptor}"  # a socket's path has at most 107 bytes
            _remove_dead_sockets(short)
            self._socket.bind(f"{short}/{name}.new")
            self._socket.listen()
            os.chmod(f"{short}/{name}.new", 0o666)  # the folder's permissions decide who may ask
            os.rename(f"{short}/{name}.new", self._path)
        finally:
            os.close(descriptor)
        atexit.register(self._end)
        os.register_at_fork(after_in_child=self._socket.close)
        _thread.start_new_thread(self._serve, ())  # unlike threading's, it never holds up the stub's exit

    def _serve(self) -> None:
        self._socket.settimeout(None)
        while not self._is_ending:
            try:
                connection, _ = self._socket.accept()
            except OSError:  # such as a model that has used up its file descriptors
                time.sleep(1)
                continue
            with self._busy, connection, suppress(OSError, Cancelled):
                connection.settimeout(5)
                if question := connection.recv(64):
                    answer = {"protocol": PROTOCOL, **self._answer(question, connection)}
                    connection.sendall(json.dumps(answer).encode() + b"\n")

    def _answer(self, question: bytes, connection: socket.socket) -> dict[str, Any]:
        hang_up = select.poll()
        hang_up.register(connection, select.POLLIN)

        def sleep(seconds: float) -> None:
            while seconds > 0:
                if hang_up.poll(1000 * min(seconds, 0.1)) or self._is_ending:
                    raise Cancelled
                seconds -= 0.1

        if not (match := re.fullmatch(rb"diagnose (\d{1,6}(?:\.\d+)?)\n", question)):
            return {"error": "it does not know that question"}
        try:
            if not self._unpacked:  # see `_start`
                names: dict[str, Any] = {"__name__": _UNPACKED, "__file__": __file__}
                exec(marshal.loads(self._packed), names)
                self._unpacked = names
            return dict(self._unpacked["diagnose"](self._model_file, float(match[1]), sleep))
        except Exception as error:  # its message could quote the user's data
            place = error.__traceback__
            while place and place.tb_next and place.tb_next.tb_frame.f_code.co_filename == __file__:
                place = place.tb_next
            return {"error": f"{type(error).__name__} at line {place and place.tb_lineno} of the probe"}

    def _end(self) -> None:
        """Python must not shut down under a diagnosis that is inside a library's C++ code."""
        if os.getpid() == self._pid:
            self._is_ending = True
            with suppress(OSError):
                os.unlink(self._path)
            self._busy.acquire(timeout=1)


def _remove_dead_sockets(folder: str) -> None:
    """A stub that was killed leaves its socket behind."""
    for name in os.listdir(folder):
        if re.fullmatch(r"\d+-\d+\.sock", name):
            with socket.socket(socket.AF_UNIX) as other, suppress(OSError):
                other.setblocking(False)
                try:
                    other.connect(f"{folder}/{name}")
                except ConnectionRefusedError:
                    os.unlink(f"{folder}/{name}")


def _start(module: types.CodeType) -> None:
    """Until a question comes, this module's code is kept only as bytes, in half the memory of its functions."""
    if folder := os.environ.get("TRITON_WATCHDOG_PROBE_DIR"):
        try:
            with open("/proc/self/cmdline", "rb") as command_line:  # a stub's sys.argv is empty
                program, *arguments = os.fsdecode(command_line.read()).split("\0")
            if os.path.basename(program) == "triton_python_backend_stub":
                Listener(folder, arguments[0], marshal.dumps(module))
        except Exception as error:
            print(f"triton-watchdog: the probe is off; the model runs without it: {error}", file=sys.stderr)
    for name, value in list(globals().items()):
        if getattr(value, "__module__", None) == __name__ and name not in ("Listener", "Cancelled"):
            del globals()[name]


if __name__ != _UNPACKED:
    _start(sys._getframe().f_code)
