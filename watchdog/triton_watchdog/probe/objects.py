"""Reads objects through built-in types' methods alone, because a user's `__len__` can do anything."""

from __future__ import annotations

import builtins
import functools
import gc
import io
import sys
import types
from collections import deque
from contextlib import suppress
from itertools import islice
from typing import Any, Callable

ITEMS, BYTES, SERIAL = "items", "bytes", "serial"  # units of size; an autograd node has a serial number
MAX_ATTRIBUTES, ALL_OBJECTS = 2000, 70_000
CONTAINERS: tuple[Any, ...] = (dict, list, deque, set, tuple, frozenset)
LRU_CACHE: Any = type(functools.lru_cache(None)(len))
_SCALARS = (int, float, complex, type(None), range)
_RUNNING = (types.FrameType, types.TracebackType, types.GeneratorType, types.CoroutineType)
_NOT_WALKED = (*_SCALARS, *_RUNNING, types.ModuleType, types.CodeType, types.BuiltinFunctionType)
_TRANSPARENT_MODULES = ("collections", "datetime", "functools", "numpy", "weakref")
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


def of_class(cls: type, name: str) -> Any:
    """An attribute that every class has, read without asking its metaclass."""
    return type.__dict__[name].__get__(cls)


def module_of(cls: type) -> str:
    name = of_class(cls, "__module__") if _is_native(cls) else of_class(cls, "__dict__").get("__module__")
    return name if type(name) is str else ""


def _is_native(cls: type) -> bool:
    flags, new = of_class(cls, "__flags__"), of_class(cls, "__dict__").get("__new__")
    return not flags & _HEAP_TYPE or bool(flags & _IMMUTABLE_TYPE) or type(new) is types.BuiltinFunctionType


def _is_opaque(cls: type) -> bool:
    """Whether it is an extension's class, whose objects can hold memory that Python does not see."""
    if not _is_native(cls) or module_of(cls) in _TRANSPARENT_MODULES:
        return False
    return not any(cls is one for one in (*vars(builtins).values(), *vars(types).values()))


def namespace(module: object) -> dict[str, Any]:
    is_module = issubclass(type(module), types.ModuleType)
    return vars(types.ModuleType)["__dict__"].__get__(module) if is_module else {}


def loaded(module: str, name: str) -> Any:
    """A name in a library, if the model has imported that library."""
    return namespace(sys.modules.get(module)).get(name)


def tensor_facts(tensor: object) -> tuple[int, bool, Any]:
    """Its bytes, whether they are on a GPU, and its autograd node."""
    base = loaded("torch._C", "_TensorBase")
    with loaded("torch._C", "DisableTorchFunction")():
        size = base.numel(tensor) * base.element_size(tensor)
        return size, base.is_cuda.__get__(tensor), base.grad_fn.__get__(tensor)


def tensor_storage(tensor: object) -> tuple[int, int]:
    """The identity and the bytes of all the memory that it keeps alive, of which a slice shows only part."""
    base, storage_base = loaded("torch._C", "_TensorBase"), loaded("torch._C", "StorageBase")
    try:
        with loaded("torch._C", "DisableTorchFunction")():
            storage = base.untyped_storage(tensor)
        return storage_base._cdata.__get__(storage), storage_base.nbytes(storage)
    except (AttributeError, RuntimeError):  # PyTorch 1, or a sparse tensor
        return id(tensor), tensor_facts(tensor)[0]


class Reader:
    """How to read the objects of one class."""

    def __init__(self, cls: type) -> None:
        self.cls: Any = cls
        self.name: str = of_class(cls, "__name__")
        ancestry = of_class(cls, "__mro__")
        array, tensor = loaded("numpy", "ndarray"), loaded("torch._C", "_TensorBase")
        self.container = next((base for base in CONTAINERS if issubclass(cls, base)), None)
        self.array = array if array and issubclass(cls, array) else None
        self.is_tensor = bool(tensor) and type.__subclasscheck__(tensor, cls)
        self.is_node = _is_native(cls) and "next_functions" in of_class(cls, "__dict__")
        self.unit = ITEMS if self.container or cls is LRU_CACHE else SERIAL if self.is_node else BYTES
        self.size = self._size_function()
        self.is_leaf = issubclass(cls, (str, bytes, bytearray, *_SCALARS)) or bool(self.array) or self.is_node
        self.is_skipped = issubclass(cls, _NOT_WALKED)
        self.is_opaque = self.name == "PyCapsule" or any(map(_is_opaque, ancestry))
        self.slots: dict[str, Any] = {}
        self.dict_descriptor: Any = None
        for one in ancestry:
            for name, field in list(of_class(one, "__dict__").items()):
                is_slot = type(field) is types.MemberDescriptorType
                if name == "__dict__":
                    if is_slot or (type(field) is types.GetSetDescriptorType and not _is_native(one)):
                        self.dict_descriptor = field
                elif is_slot and (not name.startswith("__") or name in ("__self__", "__func__")):
                    self.slots[name] = field

    def _size_function(self) -> Callable[[Any], int] | None:
        if self.is_tensor:
            return lambda tensor: tensor_facts(tensor)[0]
        if self.is_node:
            return lambda node: int(node._sequence_nr())
        sizes: list[Any] = [(base, base.__len__) for base in (*CONTAINERS, str, bytes, bytearray)]
        sizes += [(io.StringIO, io.StringIO.tell), (io.BytesIO, io.BytesIO.tell)]
        sizes.append((LRU_CACHE, lambda cache: LRU_CACHE.cache_info(cache).currsize))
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
        if self.cls is LRU_CACHE:
            return self._newest_cached(obj, limit)
        if self.container is dict:
            return list(islice(reversed(dict.items(obj)), limit))
        if self.container in (list, deque):
            return list(islice(self.container.__reversed__(obj), limit))
        return self.members(obj, limit)

    @staticmethod
    def _newest_cached(cache: Any, limit: int) -> list[Any]:
        info = LRU_CACHE.cache_info(cache)
        if info.maxsize is None:
            tables = (one for one in gc.get_referents(cache) if type(one) is dict)
            table = next(one for one in tables if "__wrapped__" not in one)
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
            return {"grad_fn": tensor_facts(obj)[2]}
        if issubclass(self.cls, (type, types.ModuleType)):
            names = of_class(obj, "__dict__") if issubclass(self.cls, type) else namespace(obj)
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
