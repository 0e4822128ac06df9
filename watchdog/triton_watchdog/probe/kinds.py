"""What is known of a class, read through built-in types alone, because a user's `__len__` can do anything."""

from __future__ import annotations

import builtins
import functools
import gc
import io
import operator
import sys
import types
from collections import deque
from typing import Any

ITEMS, BYTES, SERIAL = "items", "bytes", "serial"  # units of size; an autograd node has a serial number
CONTAINERS: tuple[Any, ...] = (dict, list, deque, set, tuple, frozenset)
LRU_CACHE: Any = type(functools.lru_cache(None)(len))
_SCALARS = (int, float, complex, type(None), range)
_BUFFERS = (str, bytes, bytearray)
_BASES: tuple[Any, ...] = (*CONTAINERS, *_BUFFERS, int, io.StringIO, io.BytesIO)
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


def getter(cls: type, name: str) -> Any:
    """Reads an attribute that a native class defines. Unlike `getattr`, it refuses objects of any other class."""
    fields = (of_class(one, "__dict__").get(name) for one in of_class(cls, "__mro__") if _is_native(one))
    field = next((one for one in fields if one is not None), None)
    return field if callable(field) else getattr(field, "__get__", None)


class Kind:
    """How to read the objects of one class."""

    def __init__(self, cls: type) -> None:
        self.cls: Any = cls
        self.name: str = of_class(cls, "__name__")
        ancestry = of_class(cls, "__mro__")
        array, tensor = loaded("numpy", "ndarray"), loaded("torch._C", "_TensorBase")
        self.array = array if array and issubclass(cls, array) else None
        self.base = self.array or next((base for base in _BASES if issubclass(cls, base)), None)
        self.container = self.base if self.base in CONTAINERS else None
        self.tensor = tensor if tensor and type.__subclasscheck__(tensor, cls) else None
        self.is_node = _is_native(cls) and "next_functions" in of_class(cls, "__dict__")
        self.unit = ITEMS if self.container or cls is LRU_CACHE else SERIAL if self.is_node else BYTES
        self.size = self._size_calls()
        self.is_leaf = issubclass(cls, (*_BUFFERS, *_SCALARS)) or bool(self.array) or self.is_node
        self.is_opaque = self.name == "PyCapsule" or any(map(_is_opaque, ancestry))
        self.fields: dict[str, Any] = {}  # by the name of the attribute that each reads
        self.namespace: Any = None  # reads `__dict__`
        self.mapping: Any = types.MappingProxyType if issubclass(cls, type) else dict  # what that gives
        if self.tensor:
            self.fields = {"grad_fn": tensor.grad_fn.__get__}
        elif cls is types.FunctionType:
            self.fields = {name: getter(cls, name) for name in ("__defaults__", "__kwdefaults__")}
        elif issubclass(cls, (type, types.ModuleType)):
            self.namespace = getter(type if issubclass(cls, type) else types.ModuleType, "__dict__")
        else:
            for one in ancestry:
                self._add_fields(one)
        self.members: tuple[Any, ...] = ()  # the calls that list them
        if self.container:
            self.members = (dict.values if self.container is dict else self.container.__iter__,)
        elif self.is_opaque and not self.tensor:
            # `__dict__` is listed first, but only once it has been read, so count from the other end.
            self.members = (gc.get_referents, reversed) if self.namespace else (gc.get_referents,)
        self.may_grow = not issubclass(cls, _NOT_WALKED)
        # Libraries have a great many functions and constants, and those do not grow.
        is_constant = cls is str or cls is tuple or cls is frozenset or cls is types.FunctionType
        has_content = bool(self.size or self.namespace or self.fields)
        self.may_grow_in_a_library = self.may_grow and has_content and not is_constant

    def _add_fields(self, cls: type) -> None:
        for name, field in list(of_class(cls, "__dict__").items()):
            is_slot = type(field) is types.MemberDescriptorType
            if name == "__dict__":
                if is_slot or (type(field) is types.GetSetDescriptorType and not _is_native(cls)):
                    self.namespace = field.__get__
            elif is_slot and (not name.startswith("__") or name in ("__self__", "__func__")):
                self.fields[name] = field.__get__

    def _size_calls(self) -> tuple[Any, ...]:
        if self.tensor or self.is_node:
            return (self.tensor.numel if self.tensor else getter(self.cls, "_sequence_nr"),)
        if self.cls is LRU_CACHE:
            return LRU_CACHE.cache_info, operator.attrgetter("currsize")
        if self.array:
            return (self.array.nbytes.__get__,)
        return tuple(getattr(self.base, name) for name in ("__len__", "tell") if hasattr(self.base, name))
