"""Says what a growing object is, and how many bytes it keeps alive."""

from __future__ import annotations

import gc
import re
import sys
import time
import types
from collections import deque
from functools import partial
from itertools import chain, islice
from operator import attrgetter, itemgetter
from typing import Any, Iterator

from .census import FEW_OBJECTS, MEMBERS, SELF, Candidate, Census, Path, sizes
from .kinds import ITEMS, LRU_CACHE, SERIAL, getter, loaded, namespace, of_class
from .places import Place

WEIGHED_ITEMS, WEIGHED_OBJECTS, MAX_HOLDERS = 24, 15_000, 4
WEIGHED_DEPTH, WEIGHED_SECONDS, GRAPH_NODES = 100, 2, 2000  # a place takes longer to read the deeper it lies
_IDS = partial(map, id)
_BOUND = r"(^|_)(max_?(size|len|items|entries)|capacity)$"
_SHARED = (types.ModuleType, type, types.CodeType)  # by the whole program, and so part of no holder


class Weight:
    """The bytes that a holder's items keep alive. What several items share is counted once."""

    def __init__(self, census: Census, holders: list[Place]) -> None:
        self._census, model, instance = census, census.model, census.root(SELF)
        own = map(instance.attribute, instance.names())
        self._seen = {id(model), instance.id, *(one.id for one in chain(own, holders))}
        self._deadline = time.thread_time() + WEIGHED_SECONDS
        self._seen.update(id(namespace(module)) for module in model.modules.values())
        self._storages: set[int] = set()
        self.host = self.gpu = 0.0
        self.is_opaque = False

    def average(self, items: list[list[Place]]) -> None:
        """The first item only shows what all of them share."""
        count, budget = 0, len(self._seen) + 3 * WEIGHED_OBJECTS
        for index, item in enumerate(items):
            if len(self._seen) > budget or time.thread_time() > self._deadline:
                break
            if index == 1:
                self.host, self.gpu, self.is_opaque, count = 0, 0, False, 0
            self._add(item)
            count += 1
        self.host, self.gpu = self.host / max(count, 1), self.gpu / max(count, 1)

    def _add(self, item: list[Place]) -> None:
        queue, budget = deque([(iter(item), 1.0, 0)]), len(self._seen) + WEIGHED_OBJECTS
        while queue:
            places, copies, depth = queue.popleft()
            for place in places:
                self._census.rest()
                if len(self._seen) > budget or time.thread_time() > self._deadline:
                    return
                is_new = (key := place.id) not in self._seen
                self._seen.add(key)
                if is_new and not issubclass(place.kind.cls, (*_SHARED, LRU_CACHE)):
                    parts, share = self._count(place, copies)
                    if parts and depth < WEIGHED_DEPTH:
                        queue.append((parts, copies * share, depth + 1))

    def _count(self, place: Place, copies: float) -> tuple[Iterator[Place] | None, float]:
        """Adds the object's own bytes. Returns its parts, and how many real parts each stands for."""
        kind = place.kind
        if kind.tensor:
            (storage, size), on_gpu = _storage(place), _is_on_gpu(place)
            self.is_opaque |= place.attribute("grad_fn").id != id(None)
            if storage not in self._storages:
                self._storages.add(storage)
                self.gpu += copies * size * on_gpu
                self.host += copies * size * (not on_gpu)
            return None, 1
        own = place.read(kind.base.__sizeof__) if kind.base else of_class(kind.cls, "__basicsize__")
        self.host += copies * (own or 0)
        if kind.array:
            self.is_opaque |= bool(place.read(kind.array.dtype.__get__, attrgetter("hasobject")))
            return iter([place.then(kind.array.base.__get__)]), 1
        self.is_opaque |= kind.is_opaque
        if kind.container and (length := place.size()) > 4 * WEIGHED_ITEMS:
            return chain.from_iterable(place.newest(WEIGHED_ITEMS)), length / WEIGHED_ITEMS
        ids = None if kind.is_leaf else place.read(gc.get_referents, _IDS, list)
        return (place.referent(n) for n, key in enumerate(ids) if key not in self._seen) if ids else None, 1


def _is_on_gpu(place: Place) -> bool:
    return bool(place.kind.tensor and place.read(place.kind.tensor.is_cuda.__get__))


def _storage(tensor: Place) -> tuple[int, int]:
    """The identity and the bytes of all the memory that it keeps alive, of which a slice shows only part."""
    base, storage = loaded("torch._C", "StorageBase"), getattr(tensor.kind.tensor, "untyped_storage", None)
    if base and (identity := tensor.read(storage, base._cdata.__get__)):
        return identity, tensor.read(storage, base.nbytes) or 0
    return tensor.id, tensor.size()  # PyTorch 1, or a sparse tensor


def describe(candidate: Candidate) -> dict[str, Any]:
    """A holder, with the bytes that it holds, and that it gained from the first reading to the last."""
    census, (path, unit), readings = candidate.census, candidate.measure, candidate.sizes
    growing = list(candidate.growing_objects())
    group = [place for place, _ in growing]
    holder: dict[str, Any] = {"measure": candidate.measure, **_public_name(census, path, group[0])}
    if unit == SERIAL:
        return {**holder, "shown": path[:-1], "type": "autograd graph", "opaque": True}
    factor = _sampling_factor(census, path)
    gained, held = (readings[-1] - readings[0]) * factor, sum(size for _, size in growing) * factor
    if unit == ITEMS:
        weight, each = Weight(census, group), max(WEIGHED_ITEMS // len(group), 4)
        weight.average(list(islice((item for one in group for item in one.newest(each)), WEIGHED_ITEMS)))
        host, gpu = weight.host + 8, weight.gpu
        holder.update(items=round(held), items_gained=gained, opaque=weight.is_opaque)
        bounds = [_bound(census, path, place) for place in group[:FEW_OBJECTS]]
        holder.update(bounds[0])
        limits = [one.get("bound") or 0 for one in bounds]
        holder["bound"] = round(sum(limits) * len(group) / len(limits) * factor) if all(limits) else None
    else:
        gpu = float(_is_on_gpu(group[0]))
        host = 1 - gpu
    for memory, per_unit in (("host", host), ("gpu", gpu)):
        holder.update({f"{memory}_gained": per_unit * gained, f"{memory}_held": per_unit * held})
    return holder


def _sampling_factor(census: Census, path: Path) -> float:
    """How many objects each one at this path stands for, since a large container is only sampled."""
    factor = 1.0
    for end, step in enumerate(path):
        if step == MEMBERS:
            containers = (one for one in census.at(path[:end]) if one.kind.container)
            factor *= max(sizes(containers).get(ITEMS, 0) / census.sample_size(path[0]), 1)
    return factor


def _public_name(census: Census, path: Path, example: Place) -> dict[str, Any]:
    """What lies inside an extension's object, as a DataFrame's arrays do, is named for that object."""
    shown = path
    for end, step in enumerate(path):
        if step == MEMBERS and not any(one.kind.container for one in census.at(path[:end])):
            shown = path[:end]
            while len(shown) > 2 and shown[-1].startswith("_"):
                shown = shown[:-1]
            example = next(census.at(shown), example)
            break
    return {"shown": shown, "type": "lru_cache" if example.kind.cls is LRU_CACHE else example.kind.name}


def _bound(census: Census, path: Path, place: Place) -> dict[str, Any]:
    """The most items that it takes. A cache or a queue keeps that beside its storage, and is named for it."""
    if place.kind.cls is LRU_CACHE:
        return {"bound": place.read(LRU_CACHE.cache_info, attrgetter("maxsize"))}
    if longest := place.read(deque.maxlen.__get__):
        return {"bound": longest}
    # A limit on the model or in a module could be that of anything.
    owners = [(path[:-1], owner) for owner in islice(census.at(path[:-1]), 1)] if len(path) > 2 else []
    for shown, owner in [(path, place), *owners]:
        for limit in (owner.attribute(name) for name in owner.names() if re.search(_BOUND, name)):
            if limit.kind.cls is int or limit.kind.cls is float:
                value = limit.read(limit.kind.cls.__float__) or 0
                bound = int(value) if place.size() <= value < sys.maxsize else None
                return {"bound": bound, "shown": shown, "type": owner.kind.name}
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


def keeps_its_graph(graph: Candidate, mark: int) -> bool:
    """Whether today's autograd graph still holds a node of an earlier request, and has not just replaced it."""
    census, seen = graph.census, {-1}
    nodes = list(census.at(graph.measure[0])) if graph.size() > mark else []
    while nodes and len(seen) < GRAPH_NODES:
        census.rest()
        number = _serial(node := nodes.pop())
        if graph.sizes[0] <= number <= mark:
            return True
        if number > mark and number not in seen:
            seen.add(number)
            edges = getter(node.kind.cls, "next_functions")
            count = node.read(edges, len) or 0
            inputs = (node.then(edges, itemgetter(n), itemgetter(0)) for n in range(count))
            nodes += sorted(inputs, key=_serial, reverse=True)
    return False


def _serial(node: Place) -> int:
    return node.read(getter(node.kind.cls, "_sequence_nr")) or -1
