"""Finds what grows, by measuring the objects at each path from the model and the modules."""

from __future__ import annotations

import sys
import time
import types
from collections import deque
from contextlib import suppress
from typing import Any, Callable, Iterable, Iterator, Tuple

from .model import PROBE, Model
from .objects import ALL_OBJECTS, MAX_ATTRIBUTES, SERIAL, Reader, loaded, module_of, namespace

Path = Tuple[str, ...]  # a module's name or SELF, then the name of an attribute or MEMBERS for each step
Measure = Tuple[Path, str]  # with a unit
SELF, MEMBERS = "self", "[...]"

# Limits of a walk, for the model's own objects and for each library module.
OWN_DEPTH, LIBRARY_DEPTH = 32, 5  # each level of a PyTorch network takes two steps
OWN_SAMPLE, LIBRARY_SAMPLE = 1000, 500  # objects read at one path
OWN_OBJECTS, LIBRARY_OBJECTS, FEW_OBJECTS = 25_000, 2000, 50
WORK_SECONDS, REST_SECONDS = 0.001, 0.002  # the model gets the GIL back after each slice of work


class Census:
    """The members of a container share one path, so no key is ever read."""

    def __init__(self, model: Model, sleep: Callable[[float], None]) -> None:
        self.model, self._sleep, self._rested, self.is_complete = model, sleep, time.monotonic(), True
        self._readers: dict[int, Reader] = {}

    def rest(self) -> None:
        if time.monotonic() - self._rested > WORK_SECONDS:
            self._sleep(REST_SECONDS)
            self._rested = time.monotonic()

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
            with suppress(Exception):  # such as a closed file
                if reader.size and (size := reader.size(obj)):
                    total = totals.get(reader.unit, 0)
                    totals[reader.unit] = max(total, size) if reader.unit == SERIAL else total + size
        return totals

    def size(self, measure: Measure) -> int:
        return self.sizes(self.at(measure[0])).get(measure[1], 0)

    def size_of_each(self, measure: Measure) -> list[tuple[Any, int]]:
        return [(obj, size) for obj in self.at(measure[0]) if (size := self.sizes([obj]).get(measure[1]))]

    def at(self, path: Path) -> list[Any]:
        """The objects at a path now. Nothing is kept between calls, so nothing lives longer for the probe."""
        limit = self.sample_size(path[0])
        group = [self.model.instance if path[0] == SELF else self.model.modules[path[0]]]
        for step in path[1:]:
            found: list[Any] = []
            for obj in group:
                reader = self.reader(obj)
                with suppress(Exception):  # such as an object that is only half built
                    if step == MEMBERS:
                        found += reader.members(obj, limit - len(found))
                    elif not reader.is_leaf:
                        found.append(reader.attributes(obj).get(step))
            group = list({id(obj): obj for obj in found if obj is not None}.values())
        return group

    def walk(self) -> Iterator[tuple[Measure, int]]:
        """Each path that has a size: from the instance, then the model's modules, then the libraries."""
        model, seen = self.model, {id(sys.modules), id(self.model.instance), id(self.model), id(self)}
        seen.update(id(namespace(module)) for module in model.modules.values())
        roots = {SELF: model.instance, **model.modules}
        for name in sorted(roots, key=lambda name: not self._is_own(name)):
            is_readable = name == SELF or namespace(roots[name])
            if is_readable and roots[name] is not None and not name.startswith(PROBE):
                yield from self._walk_from(name, roots[name], seen)

    def find_instance(self) -> None:
        """Without a request, the instance can only be found through the threads that the model started."""
        deque(self._walk_from(SELF, loaded("threading", "_active"), set()), maxlen=0)

    def sample_size(self, root: str) -> int:
        return OWN_SAMPLE if self._is_own(root) else LIBRARY_SAMPLE

    def _is_own(self, root: str) -> bool:
        return root == SELF or root in self.model.own_files

    def _walk_from(self, root: str, start: object, seen: set[int]) -> Iterator[tuple[Measure, int]]:
        is_own = self._is_own(root)
        depth, limit = OWN_DEPTH if is_own else LIBRARY_DEPTH, self.sample_size(root)
        budget = len(seen) + (OWN_OBJECTS if is_own else LIBRARY_OBJECTS)
        queue: deque[Any] = deque((root, 1, start))  # flat: a list for each path would set off a collection
        while queue:
            path = tuple(queue.popleft().split("\0"))
            group = [queue.popleft() for _ in range(queue.popleft())]
            self.rest()
            yield from (((path, unit), size) for unit, size in self.sizes(group).items())
            if len(seen) > min(budget, ALL_OBJECTS):
                self.is_complete &= not is_own and len(seen) <= ALL_OBJECTS
                group = group[: 1 if len(path) < 3 else 0]  # what is near a root is still worth reading
            if len(path) <= depth:
                for step, found in self._steps(group, root, limit, seen).items():
                    queue.extend(("\0".join((*path, step)), len(found), *found))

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
            return module_of(obj) == root
        if is_own:
            return True
        # Libraries have a great many functions and constants, and those do not grow.
        is_constant = reader.cls is str or reader.cls is tuple or reader.cls is frozenset
        has_content = reader.size or reader.dict_descriptor or reader.slots
        return bool(has_content) and not is_constant and reader.cls is not types.FunctionType


class Candidate:
    """A measure that rose between two walks, and its readings since."""

    def __init__(self, census: Census, measure: Measure) -> None:
        census.rest()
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
