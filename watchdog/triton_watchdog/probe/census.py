"""Finds what grows, by measuring the objects at each path from the model and the modules."""

from __future__ import annotations

import sys
import time
from collections import deque
from itertools import chain, islice, repeat
from operator import attrgetter
from typing import Callable, Iterable, Iterator, Tuple

from .kinds import SERIAL, Kind, loaded, namespace
from .model import Model
from .places import MAX_ATTRIBUTES, PROBE, Place

Path = Tuple[str, ...]  # a module's name or SELF, then the name of an attribute or MEMBERS for each step
Measure = Tuple[Path, str]  # with a unit
SELF, MEMBERS = "self", "[...]"

# Limits of a walk, for the model's own objects and for each library module.
OWN_DEPTH, LIBRARY_DEPTH = 32, 5  # each level of a PyTorch network takes two steps
OWN_SAMPLE, LIBRARY_SAMPLE = 1000, 500  # objects read at one path
OWN_OBJECTS, LIBRARY_OBJECTS, ALL_OBJECTS, FEW_OBJECTS = 25_000, 2000, 70_000, 50
FALLS_OUTWEIGHED = 4
WORK_SECONDS, REST_SECONDS = 0.001, 0.002  # the model gets the GIL back after each slice of work


def sizes(group: Iterable[Place]) -> dict[str, int]:
    """By unit. Lengths add up; of autograd nodes only the newest matters."""
    totals: dict[str, int] = {}
    for place in group:
        if size := place.size():
            unit, total = place.kind.unit, totals.get(place.kind.unit, 0)
            totals[unit] = max(total, size) if unit == SERIAL else total + size
    return totals


class Census:
    """The members of a container share one path, so no key is ever read."""

    def __init__(self, model: Model, sleep: Callable[[float], None]) -> None:
        self.model, self._sleep, self._rested, self.is_complete = model, sleep, time.monotonic(), True
        self._kinds: dict[int, Kind] = {}

    def rest(self) -> None:
        if time.monotonic() - self._rested > WORK_SECONDS:
            self._sleep(REST_SECONDS)
            self._rested = time.monotonic()

    def root(self, name: str) -> Place:
        return Place(self.model.instance if name == SELF else repeat(self.model.modules[name]), self._kinds)

    def at(self, path: Path) -> Iterator[Place]:
        """The objects at a path now, each once."""
        if len(path) == 1:
            yield self.root(path[0])
            return
        owners, seen = (one for one in self.at(path[:-1]) if not one.kind.is_leaf), set()
        found = (owner.attribute(path[-1]) for owner in owners)
        limit = self.sample_size(path[0])
        members = (owner.member(n) for owner in owners for n, _ in enumerate(owner.member_kinds(limit)))
        for one in islice(members if path[-1] == MEMBERS else found, limit):
            self.rest()
            if one.kind.is_node or one.id not in seen:  # PyTorch makes a node's object anew for each read
                seen.add(one.id)
                yield one

    def walk(self) -> Iterator[tuple[Measure, int]]:
        """Each path that has a size: from the instance, then the model's modules, then the libraries."""
        model, seen = self.model, {id(sys.modules), self.root(SELF).id, id(self.model), id(self)}
        seen.update(id(namespace(module)) for module in model.modules.values())
        for name in sorted((SELF, *model.modules), key=lambda name: not self._is_own(name)):
            if name == SELF or (namespace(model.modules[name]) and not name.startswith(PROBE)):
                yield from self._walk_from(name, self.root(name), seen)

    def find_instance(self) -> None:
        """Without a request, the instance can only be found through the threads that the model started."""
        threads = Place(repeat(loaded("threading", "_active")), self._kinds)
        deque(self._walk_from(SELF, threads, set()), maxlen=0)

    def sample_size(self, root: str) -> int:
        return OWN_SAMPLE if self._is_own(root) else LIBRARY_SAMPLE

    def _is_own(self, root: str) -> bool:
        return root == SELF or root in self.model.own_files

    def _walk_from(self, root: str, start: Place, seen: set[int]) -> Iterator[tuple[Measure, int]]:
        """What waits is kept as text: a Place or a list for each would set off a full garbage collection."""
        is_own, trail = self._is_own(root), [("", start)]
        depth = OWN_DEPTH if is_own else LIBRARY_DEPTH
        budget = len(seen) + (OWN_OBJECTS if is_own else LIBRARY_OBJECTS)
        queue = deque((root, ""))
        while queue:
            path, routes = tuple(queue.popleft().split("\0")), queue.popleft().split("\1")
            totals = sizes(self._follow(route, trail) for route in routes)
            yield from (((path, unit), size) for unit, size in totals.items())
            if len(seen) > min(budget, ALL_OBJECTS):
                self.is_complete &= not is_own and len(seen) <= ALL_OBJECTS
                routes = routes[: 1 if len(path) < 3 else 0]  # what is near a root is still worth reading
            if len(path) <= depth:
                group = ((route, self._follow(route, trail)) for route in routes)
                for step, found in self._steps(group, root, seen).items():
                    queue.extend(("\0".join((*path, step)), "\1".join(found)))

    def _follow(self, route: str, trail: list[tuple[str, Place]]) -> Place:
        """A route has `.name` or `#index`, and a NUL, for each step. The trail is that of the last route."""
        self.rest()
        while not route.startswith(trail[-1][0]):
            trail.pop()
        for step in route[len(trail[-1][0]) :].split("\0")[:-1]:
            so_far, last = trail[-1]
            found = last.member(int(step[1:])) if step[0] == "#" else last.attribute(step[1:])
            trail.append((f"{so_far}{step}\0", found))
        return trail[-1][1]

    def _steps(self, group: Iterable[tuple[str, Place]], root: str, seen: set[int]) -> dict[str, list[str]]:
        """Routes to the objects one step on from a group that the walk has not met yet, by the step's name."""
        steps: dict[str, list[str]] = {}
        members_left, children_left = self.sample_size(root), 10 * MAX_ATTRIBUTES
        is_wanted = attrgetter("may_grow" if self._is_own(root) else "may_grow_in_a_library")
        for route, owner in group:
            if owner.kind.is_leaf or children_left < 0:
                continue
            names, kinds = owner.names(is_wanted), list(owner.member_kinds(members_left))
            members_left, children_left = members_left - len(kinds), children_left - len(kinds) - len(names)
            for step, turn, child in chain(
                ((name, f".{name}", owner.attribute(name)) for name in names),
                ((MEMBERS, f"#{n}", owner.member(n)) for n, kind in enumerate(kinds) if is_wanted(kind)),
            ):
                self.rest()
                if child.kind.cls is self.model.cls:
                    self.model.meet(child.source)
                if is_wanted(child.kind) and (key := child.id) not in seen and _is_at_home(child, root):
                    steps.setdefault(step, []).append(f"{route}{turn}\0")
                    if not child.kind.is_leaf:
                        seen.add(key)
        return steps


def _is_at_home(place: Place, root: str) -> bool:
    """A class is named for the module that defines it, and not for one that imports it."""
    module = place.kind.namespace, (place.kind.mapping.get, "__module__")
    return place.kind.mapping is dict or place.read(*module, (str.__eq__, root)) is True


class Candidate:
    """A measure that rose between two walks, and its readings since."""

    def __init__(self, census: Census, measure: Measure) -> None:
        self.census, self.measure = census, measure
        self.sizes: list[int] = []
        self._first: dict[int, int] = {}
        # A few objects at one path can be quite unlike, as in {"words": table, "history": []}.
        each = {one.id: size for one, size in islice(self.growing_objects(), FEW_OBJECTS + 1)}
        self._first = each if len(each) <= FEW_OBJECTS else {}

    @property
    def keeps_rising(self) -> bool:
        steps = [after - before for before, after in zip(self.sizes, self.sizes[1:])]
        # Items may also come and go, as sessions do. What stays must then outweigh any fall by far.
        return sum(steps) > -FALLS_OUTWEIGHED * min(*steps, 0) and sum(step > 0 for step in steps) >= 2

    def follows(self, outer: Candidate) -> bool:
        """Whether it rises only because a container around it gains members."""
        path, prefix = self.measure[0], (*outer.measure[0], MEMBERS)
        shares = [1 - one.sizes[0] / one.sizes[-1] for one in (self, outer)]
        return path[: len(prefix)] == prefix and shares[0] < 1.5 * shares[1]

    def size(self) -> int:
        return sizes(self.census.at(self.measure[0])).get(self.measure[1], 0)

    def growing_objects(self) -> Iterator[tuple[Place, int]]:
        for one in self.census.at(self.measure[0]):
            if one.kind.unit == self.measure[1] and (size := one.size()) > self._first.get(one.id, 0):
                yield one, size
