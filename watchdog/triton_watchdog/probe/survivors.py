"""For a confirmed leak with no holder: what each of the model's lines allocates that outlives its request."""

from __future__ import annotations

import gc
import mmap
import os
import sys
import time
from collections import Counter, defaultdict
from contextlib import nullcontext
from functools import partial
from itertools import chain, compress, tee
from operator import not_
from typing import Any, Callable

from .calls import MOST_REQUESTS, Calls, CallTracer
from .census import Census
from .lines import Line, describe_line, trace_with
from .memory import read_memory
from .model import Model
from .packages import Package, Packages
from .tracker import NATIVE, PYTHON_OBJECT, Block, tracker

LONGEST_SECONDS = 600
WARM_UP, FEWEST_REQUESTS, FEWEST_RISES = 5, 40, 3  # tracing itself allocates in the first requests
FEWEST_BYTES, ENOUGH_SHARE = 32 * mmap.PAGESIZE, 0.25  # of the leak: to have happened, and to be on one line
MOST_BLOCKS, MOST_LINES, MOST_SUSPECTS = 30_000, 24, 3


def attribute(
    model_file: str, seconds: float, per_request: float, sleep: Callable[[float], None]
) -> dict[str, Any]:
    model = Model(model_file)
    if model.execute is None or not trace_with():
        return {"error": "the model's requests cannot be traced"}
    found = tracker()
    if gc.isenabled():
        gc.collect()  # empties the lists of objects that Python would use again, unseen
    with model.watched(), found.tracking() if found else nullcontext() as tracking:
        return Survivors(model, Calls(tracking), min(seconds, LONGEST_SECONDS), sleep).run(per_request)


class Survivors:
    def __init__(self, model: Model, calls: Calls, seconds: float, sleep: Callable[[float], None]) -> None:
        self._model, self._calls, self._sleep = model, calls, sleep
        self._deadline, self._rest = time.monotonic() + seconds, Census(model, sleep).rest
        self._readings: list[dict[str, int]] = []

    def run(self, per_request: float) -> dict[str, Any]:
        model, calls = self._model, self._calls
        model.tracing = lambda: CallTracer(model, calls)
        self._wait(lambda: calls.requests > WARM_UP)
        self._read()
        calls.faults.clear()
        first, start = calls.requests, model.requests
        while calls.requests < MOST_REQUESTS and time.monotonic() < self._deadline:
            wanted = calls.requests + max((calls.requests - first) // 2, FEWEST_REQUESTS // 2)
            self._wait(lambda wanted=wanted: calls.requests >= wanted)  # type: ignore[misc]
            if self._has_enough(first, per_request * (model.requests - start)):
                break
        model.tracing, traced = None, model.requests - start
        last, settled = calls.requests, model.requests + WARM_UP
        self._deadline = time.monotonic() + WARM_UP * 2
        self._wait(lambda: model.requests >= settled)
        return self._describe(first, last, traced)

    def _has_enough(self, first: int, leaked: float) -> bool:
        calls = self._calls
        if gc.isenabled():
            gc.collect(1)
        by_line = self._by_line(first, calls.requests - 1)
        sizes = {
            line: (sum(one.size for one in blocks), _requests(blocks)) for line, blocks in by_line.items()
        }
        touched = [(pages * mmap.PAGESIZE, requests) for pages, requests, _ in list(calls.faults.values())]
        leading = sorted(sizes, key=lambda line: -sizes[line][0])[:MOST_SUSPECTS]
        had_stacks, calls.suspects = calls.suspects.issuperset(leading[:1]), set(leading)
        # An arena shows only in page faults, but so do buffers that come and go. A few of those settle nothing.
        is_shown = any(
            size >= ENOUGH_SHARE * leaked and times >= FEWEST_RISES for size, times in sizes.values()
        ) or any(
            ENOUGH_SHARE * leaked <= size <= 2 * leaked and times >= FEWEST_REQUESTS / 2
            for size, times in touched
        )
        is_long_enough = calls.requests - first >= FEWEST_REQUESTS and leaked >= FEWEST_BYTES
        return (is_shown and is_long_enough and had_stacks) or sum(map(len, by_line.values())) > MOST_BLOCKS

    def _by_line(self, first: int, last: int) -> dict[Line, list[Block]]:
        lines = {tag: line for (line, _), tag in self._calls.tags.copy().items()}
        by_line: dict[Line, list[Block]] = defaultdict(list)
        for block in self._calls.tracker.blocks(self._rest) if self._calls.tracker else ():
            if (
                first < block.request <= last
                and block.tag in lines
                and len(by_line[lines[block.tag]]) <= MOST_BLOCKS
            ):
                by_line[lines[block.tag]].append(block)
        return by_line

    def _describe(self, first: int, last: int, traced: int) -> dict[str, Any]:
        calls = self._calls
        sys._clear_type_cache()  # it keeps the names that the stub looks up
        if gc.isenabled():
            gc.collect()
        self._read()
        by_line, packages = self._by_line(first, last), Packages(self._rest)
        held = _held(by_line)
        tags = {tag: call for call, tag in calls.tags.copy().items()}
        stacks = calls.tracker.stacks() if calls.tracker else []
        called: dict[Line, set[Package | None]] = defaultdict(set)
        for tag, libraries in (*((tag, []) for tag in tags), *(one for one in stacks if one[0] in tags)):
            called[tags[tag][0]].add(packages.behind(tags[tag][1], libraries))
        kept_at = {line: _keepers(blocks, tags) for line, blocks in by_line.items()}
        largest = sorted(by_line, key=lambda line: -sum(one.size for one in by_line[line]))[:MOST_SUSPECTS]
        faults = calls.faults.copy()
        touched = sorted(faults, key=lambda line: -faults[line][0])[:MOST_SUSPECTS]
        lines = list(
            dict.fromkeys((*largest, *touched, *chain.from_iterable(kept_at[line] for line in largest)))
        )
        lines = lines[:MOST_LINES]

        def describe(line: Line) -> dict[str, Any]:
            blocks = by_line.get(line, [])
            shares: Counter[tuple[Package | None, int]] = Counter()
            for block in (one for one in blocks if one.stack):
                shares[packages.behind(tags[block.tag][1], stacks[block.stack][1]), block.stack] += block.size
            by_package: Counter[Package | None] = Counter()
            for (package, _), size in shares.items():
                by_package[package] += size
            owner = max(by_package, key=by_package.__getitem__, default=None)
            stack = next((stacks[number][1] for (one, number), _ in shares.most_common() if one == owner), [])
            pages, touching, _ = faults.get(line, (0, 0, 0))
            return {
                "line": describe_line(self._model, line),
                "calls": sorted(filter(None, called[line]))[:8],
                "allocated_in": owner,
                "libraries": [os.path.basename(path)[:100] for path in stack],
                "bytes": sum(one.size for one in blocks),
                "python_blocks": sum(one.domain != NATIVE for one in blocks),
                "python_bytes": sum(one.size for one in blocks if one.domain != NATIVE),
                "requests": _requests(blocks),
                "held_requests": held[line],
                "shared_requests": _requests([one for one in blocks if one.first_references > 1]),
                "kept_at": [
                    (lines.index(one), count) for one, count in kept_at.get(line, {}).items() if one in lines
                ],
                "touched_bytes": pages * mmap.PAGESIZE,
                "touching_requests": touching,
            }

        return {
            "readings": self._readings,
            "traced": traced,
            "sites": list(map(describe, lines)),
            "sees": "nothing" if not calls.tracker else "malloc" if calls.tracker.sees_malloc else "objects",
        }

    def _read(self) -> None:
        """Just before a request if one comes, since one in flight holds memory of its own."""
        model, readings = self._model, []

        def read() -> None:
            readings.append({**read_memory(), "requests": model.requests})

        model.before_request.append(read)
        self._wait(lambda: bool(readings))
        model.before_request.clear()
        if not readings:
            read()
        self._readings.append(readings[0])

    def _wait(self, condition: Callable[[], bool]) -> None:
        while not condition() and time.monotonic() < self._deadline:
            self._sleep(0.01)


def _requests(blocks: list[Block]) -> int:
    return len({one.request for one in blocks})


def _keepers(blocks: list[Block], tags: dict[int, Any]) -> dict[Line, int]:
    """The later lines that added a reference to one of these, each with the number of requests in which it did."""
    pairs = {(tag, one.request) for one in blocks for tag in (one.last, one.second, one.third) if tag in tags}
    return dict(Counter(tags[tag][0] for tag, _ in sorted(pairs)))


def _ids(block: Block) -> list[int]:
    """Where its object may begin."""
    offsets = (8 * (block.header - 1),) if block.header else (0, 16, 32)
    return [block.address + one for one in offsets if one < block.size and block.domain == PYTHON_OBJECT]


def _held(by_line: dict[Line, list[Block]]) -> Counter[Line]:
    """For each line, the requests whose objects one container has gathered.

    A container that holds those of only one request may have leaked with them, so its own holder is sought next.
    """
    origins = {
        key: (line, one.request) for line, blocks in by_line.items() for one in blocks for key in _ids(one)
    }
    held: set[tuple[Line, int]] = set()
    for _ in range(2):
        known = len(origins)
        for key, found in _referrers(origins) if origins else ():
            found.discard(None)
            if len({request for _, request in found}) >= FEWEST_RISES:
                held |= found
            else:
                origins.setdefault(key, min(found))
        if held or len(origins) == known:
            break
    return Counter(line for line, _ in held)


def _referrers(origins: dict[int, Any]) -> list[tuple[int, set[Any]]]:
    """The id of each object that refers to one of these, with their origins. One call into C, as in `places`."""
    objects, tested = tee(chain.from_iterable(map(gc.get_objects, (2,))))
    ids_in = partial(map, partial(map, id))
    refers = map(not_, map(origins.keys().isdisjoint, ids_in(map(gc.get_referents, tested))))
    named, listed = tee(compress(objects, refers))
    return list(
        zip(map(id, named), map(set, map(partial(map, origins.get), ids_in(map(gc.get_referents, listed)))))
    )
