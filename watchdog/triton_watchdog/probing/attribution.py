"""Decides which line and which package are behind a leak that has no holder."""

import re
from dataclasses import replace

from triton_watchdog.core.diagnosis import Cause, Diagnosis
from triton_watchdog.core.findings import CodeLine, Package
from triton_watchdog.probing.reply import PackageName, Reply, Site

EXPLAINS = 0.25  # the share of the leak that one line's blocks must hold. Sizes leave out the allocator's own
MOST = 0.6  # of the requests that left blocks
FEWEST_REQUESTS, FEWEST_TOUCHING = 3, 8
_ADDS = re.compile(r"\.(append\w*|add|extend|insert|update|setdefault|put\w*|send)\(|\]\s*=[^=]|[+|]=")
# The collector does not know of a dictionary of arrays or strings, so the probe cannot see that it holds them.
_STORES = re.compile(r"\]\s*=[^=]|\.(update|setdefault)\(")
_NO_MALLOC = (
    "With the heap sampler in Triton's LD_PRELOAD, the probe could also follow native memory to its line."
)


def attribute(known: Diagnosis, reply: Reply, per_request: float) -> Diagnosis:
    """Adds to what is `known`. The leak is confirmed, and takes `per_request` bytes."""
    leaked, sites = per_request * reply.traced, reply.sites
    born = max(
        (one for one in sites if _survives(one, reply, leaked)), key=lambda one: one.bytes, default=None
    )
    if born:
        found = _with_survivors(known, born, sites)
        return replace(found, bytes_per_request=born.bytes / reply.traced, libraries=tuple(born.libraries))
    grown = reply.readings[-1].resident - reply.readings[0].resident
    touching = max(sites, key=lambda one: one.touched_bytes, default=None)
    # Buffers that are mapped and given back fault too, so the faults must be about the growth.
    if (
        touching
        and touching.touching_requests >= FEWEST_TOUCHING
        and leaked / 2 <= min(touching.touched_bytes, grown)
    ):
        # Blocks that were not seen may push a later line's temporary ones onto new pages.
        is_sure = reply.sees == "malloc" and touching.touched_bytes <= 2 * leaked
        found = _at(known, "arena" if is_sure else "native", touching, _called(touching), is_sure)
        return found if reply.sees == "malloc" else replace(found, problem=_NO_MALLOC)
    return known if reply.sees == "malloc" else replace(known, problem=known.problem or _NO_MALLOC)


def _survives(site: Site, reply: Reply, leaked: float) -> bool:
    """A full cache keeps new blocks too, but frees as many old ones."""
    first, last = reply.readings[0], reply.readings[-1]
    objects = last.blocks - first.blocks
    heap = (last.heap_used or last.resident) - (first.heap_used or first.resident)
    is_net = 0 < site.python_blocks / 2 <= objects or site.bytes / 2 <= heap
    # Where malloc is not seen, an array weighs only as much as its Python object.
    is_most_objects = reply.sees == "objects" and site.python_blocks >= max(objects / 2, reply.traced)
    return (
        site.requests >= FEWEST_REQUESTS and is_net and (site.bytes >= EXPLAINS * leaked or is_most_objects)
    )


def _with_survivors(known: Diagnosis, born: Site, sites: list[Site]) -> Diagnosis:
    often = MOST * born.requests
    keepers = [sites[index] for index, count in born.kept_at if count >= often and index < len(sites)]
    keepers = [one for one in keepers if one is not born]
    maker = [born.allocated_in] if born.allocated_in else _called(born)
    # If some object holds them, it is the model's own where a line adds them to one, else most likely a library's.
    is_held = born.held_requests >= often or any(
        one.line.text.startswith("self.") and _STORES.search(one.line.text) for one in (*keepers, born)
    )
    if is_held and (adding := [one for one in (*reversed(keepers), born) if _ADDS.search(one.line.text)]):
        return _at(known, "unreached", adding[0], [], len(adding) == 1)
    cause: Cause = "unreached" if is_held else "unreleased" if born.python_blocks >= often else "native"
    calling = [one for one in keepers if _beside_numpy(one.calls)]
    if not calling:
        # Objects that the model or NumPy made were kept by some other line, which did not show.
        is_sure = bool(_beside_numpy(maker)) or cause == "native" or (cause == "unreached" and not maker)
        return _at(known, cause, born, _beside_numpy(maker) if cause == "unreached" else maker, is_sure)
    # A library that made an object may leak it, and so may one that is given it.
    rivals = set(_beside_numpy(maker)) - set(calling[-1].calls)
    if rivals and born.shared_requests >= often:
        return _at(known, cause, born, maker, False)
    return _at(known, cause, calling[-1], _called(calling[-1]), len(calling) == 1 and not rivals)


def _at(known: Diagnosis, cause: Cause, site: Site, packages: list[PackageName], is_sure: bool) -> Diagnosis:
    line = CodeLine(site.line.file, site.line.number, site.line.text)
    if known.holder:  # whose rare rises showed no line
        return replace(known, line=line) if is_sure and cause == "unreached" else known
    is_sure &= not (cause == "unreleased" and _STORES.search(line.text))
    package = Package(*packages[0]) if len(packages) == 1 else None
    return replace(known, cause=cause, line=line, package=package, is_sure=is_sure, problem=None)


def _called(site: Site) -> list[PackageName]:
    return _beside_numpy(site.calls) or site.calls


def _beside_numpy(packages: list[PackageName]) -> list[PackageName]:
    """Most lines of a model call NumPy, and few leaks are its own."""
    return [one for one in packages if one[0] != "numpy"]
