"""Says what a growing object is, and how many bytes it keeps alive."""

from __future__ import annotations

import gc
import io
import re
import sys
import types
from collections import deque
from contextlib import suppress
from itertools import islice
from typing import Any

from .census import FEW_OBJECTS, MEMBERS, Candidate, Census, Path
from .objects import CONTAINERS, ITEMS, LRU_CACHE, SERIAL, namespace, of_class, tensor_facts, tensor_storage

WEIGHED_ITEMS, WEIGHED_OBJECTS, MAX_HOLDERS = 24, 15_000, 4
_BOUND = r"(^|_)(max_?(size|len|items|entries)|capacity)$"
_SHARED = (types.ModuleType, type, types.CodeType)  # by the whole program, and so part of no holder


class Weight:
    """The bytes that a holder's items keep alive. What several items share is counted once."""

    def __init__(self, census: Census, holders: list[Any]) -> None:
        self._census, model = census, census.model
        own = census.reader(model.instance).attributes(model.instance).values()
        self._seen = {id(one) for one in (model, model.instance, *own, *holders)}
        self._seen.update(id(namespace(module)) for module in model.modules.values())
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
            if id(obj) not in self._seen and not issubclass(type(obj), (*_SHARED, LRU_CACHE)):
                self._seen.add(id(obj))
                with suppress(Exception):
                    parts, share = self._count(obj, copies)
                    queue.extend((part, copies * share) for part in parts[: WEIGHED_OBJECTS - len(queue)])

    def _count(self, obj: Any, copies: float) -> tuple[list[Any], float]:
        """Adds the object's own bytes. Returns its parts, and how many real parts each stands for."""
        reader = self._census.reader(obj)
        if reader.is_tensor:
            (_, on_gpu, node), (storage, size) = tensor_facts(obj), tensor_storage(obj)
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
        bases: tuple[Any, ...] = (*CONTAINERS, str, bytes, bytearray, int, io.BytesIO)
        base = next((base for base in bases if issubclass(reader.cls, base)), None)
        self.host += copies * (base.__sizeof__(obj) if base else of_class(reader.cls, "__basicsize__"))
        self.is_opaque |= reader.is_opaque
        if reader.container and (length := reader.container.__len__(obj)) > 4 * WEIGHED_ITEMS:
            sample = reader.newest(obj, WEIGHED_ITEMS)
            parts = [part for item in sample for part in item] if reader.container is dict else sample
            return parts, length / len(sample)
        return gc.get_referents(obj), 1


def describe(census: Census, candidate: Candidate) -> dict[str, Any] | None:
    """A holder, with the bytes that it holds, and that it gained from the first reading to the last."""
    (path, unit), sizes = candidate.measure, candidate.sizes
    growing = candidate.growing_objects(census)
    group = [obj for obj, _ in growing]
    holder: dict[str, Any] = {"measure": candidate.measure, **_public_name(census, path, group[0])}
    if unit == SERIAL:
        is_kept = graph_reaches(census, group, max(size for size in sizes if size < sizes[-1]))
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
        gpu = float(census.reader(group[0]).is_tensor and tensor_facts(group[0])[1])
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
    return {"shown": shown, "type": "lru_cache" if reader.cls is LRU_CACHE else reader.name}


def _newest_items(census: Census, group: list[Any]) -> list[Any]:
    """The newest items of the containers at one path."""
    each = max(WEIGHED_ITEMS // len(group), 4)
    items = (item for obj in group for item in census.reader(obj).newest(obj, each))
    return list(islice(items, WEIGHED_ITEMS))


def _bound(census: Census, path: Path, obj: Any) -> dict[str, Any]:
    """The most items that it takes. A cache or a queue keeps that beside its storage, and is named for it."""
    reader = census.reader(obj)
    if reader.cls is LRU_CACHE:
        return {"bound": LRU_CACHE.cache_info(obj).maxsize}
    if reader.container is deque and (longest := deque.maxlen.__get__(obj)):
        return {"bound": longest}
    # A limit on the model or in a module could be that of anything.
    owners = [(path[:-1], owner) for owner in census.at(path[:-1])] if len(path) > 2 else []
    for shown, owner in [(path, obj), *owners[:1]]:
        for name, value in census.reader(owner).attributes(owner).items():
            if type(value) in (int, float) and re.search(_BOUND, name):
                bound = int(value) if census.sizes([obj])[ITEMS] <= value < sys.maxsize else None
                return {"bound": bound, "shown": shown, "type": census.reader(owner).name}
    return {}


def heaviest(holders: list[dict[str, Any]]) -> list[dict[str, Any]]:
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


def graph_reaches(census: Census, nodes: list[Any], serial: int) -> bool:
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
