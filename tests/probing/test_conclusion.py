"""What the probe's measurements mean. Each reply covers 60 requests."""

import pytest

from triton_watchdog.core.units import KIB, MIB
from triton_watchdog.probing.conclusion import conclude
from triton_watchdog.probing.reply import Holder, Reading, Reply

LEVELS = {"resident": 200 * MIB, "blocks": 10**5, "heap_used": 100 * MIB, "heap_free": MIB}
COLLECTING = {"containers": 7000, "full_collections": 2}


def reply(*holders, levels=None, complete=True, **per_request):
    levels = LEVELS | (levels or {})
    readings = [
        Reading(requests=n, **{key: level + n * per_request.get(key, 0) for key, level in levels.items()})
        for n in range(0, 70, 10)
    ]
    return Reply(protocol=1, readings=readings, holders=list(holders), complete=complete)


def holder(name, each, items=1000, memory="host", **more):
    sizes = {f"{memory}_gained": 60 * each, f"{memory}_held": items * each}
    return Holder(name=name, type="list", items=items, items_gained=60, **sizes, **more)


@pytest.mark.parametrize(
    ("measured", "cause", "name"),
    [
        (reply(holder("times", 32, 10**5), holder("seen", 64 * KIB), heap_used=64 * KIB), "holder", "seen"),
        (reply(holder("times", 32, 10**5), heap_used=64 * KIB, blocks=1), "native", None),
        (
            reply(holder("sizes", 900), holder("images", 400, opaque=True), heap_used=64 * KIB),
            "holder",
            "images",
        ),
        (
            reply(holder("seen", 64 * KIB), holder("locks", 50, opaque=True), heap_used=65 * KIB),
            "holder",
            "seen",
        ),
        (reply(holder("young", 100, items=70)), "unknown", None),
        (reply(holder("young", 8 * KIB, items=70), heap_used=8 * KIB), "unknown", None),
        (reply(holder("young", 900, items=700), blocks=19), "unknown", None),
        (reply(holder("times", 32), blocks=19), "unreached", None),
        (reply(holder("cache", 64 * KIB, bound=2000), heap_used=64 * KIB), "cache", "cache"),
        (reply(holder("cache", 16 * KIB, bound=2000), heap_used=64 * KIB), "native", None),
        (reply(holder("cache", 64 * KIB, bound=2000), holder("seen", 32 * KIB)), "holder", "seen"),
        (reply(blocks=300, resident=16 * KIB), "unreached", None),
        (reply(levels=COLLECTING, blocks=300, containers=100, heap_used=MIB), "unknown", None),
        (reply(levels=COLLECTING, blocks=300, containers=100, full_collections=1), "unreached", None),
        (reply(holder("seen", 64 * KIB), heap_used=64 * KIB, heap_free=MIB, resident=MIB), "holder", "seen"),
        (reply(heap_used=10), "unknown", None),
        (reply(levels={"heap_free": 30 * MIB}), "unknown", None),
        (reply(levels={"heap_free": 30 * MIB}, heap_free=8 * KIB, resident=8 * KIB), "allocator", None),
        (reply(levels={"heap_free": 120 * MIB}), "allocator", None),
    ],
)
def test_the_cause_is_what_explains_the_growth(measured, cause, name):
    found = conclude(measured, on_gpu=False)
    assert (found.cause, found.holder) == (cause, name)


def test_one_step_is_not_native_growth():
    measured = reply()
    for reading in measured.readings[3:]:
        reading.heap_used += 50 * MIB
    assert conclude(measured, on_gpu=False).cause == "unknown"


def test_one_step_does_not_hide_a_holder():
    measured = reply(holder("keys", 72 * KIB), holder("values", 72 * KIB), heap_used=144 * KIB)
    for reading in measured.readings[3:]:
        reading.heap_used += 20 * MIB
    assert conclude(measured, on_gpu=False).holder == "keys"


def test_several_tables_that_double_do_not_hide_their_holder():
    measured = reply(holder("words", 10 * KIB), resident=14 * KIB)
    for start in (4, 6):
        for reading in measured.readings[start:]:
            reading.heap_used += 2 * MIB
            reading.resident += 2 * MIB
    for reading in measured.readings[5:]:  # the old table stays behind as free memory
        reading.heap_used += MIB
        reading.heap_free += MIB
        reading.resident += 2 * MIB
    assert conclude(measured, on_gpu=False).holder == "words"


def test_a_small_holder_is_not_blamed_for_growth_outside_malloc():
    assert conclude(reply(holder("times", 32, 10**5), resident=64 * KIB), on_gpu=False).holder is None


@pytest.mark.parametrize(("earlier_growth", "cause"), [(0, "unknown"), (8 * KIB, "native")])
def test_native_growth_must_show_in_two_spans(earlier_growth, cause):
    measured = reply(heap_used=8 * KIB)
    measured.earlier = reply(heap_used=earlier_growth).readings[:2]
    assert conclude(measured, on_gpu=False).cause == cause


def test_a_cache_has_yet_to_fill_in_every_instance():
    found = conclude(reply(holder("cache", 64 * KIB, bound=3000)), on_gpu=False, instances=2)
    assert (found.items_per_request, found.bytes_per_request) == (1, 64 * KIB)
    assert found.bytes_to_fill == 2 * 2000 * 64 * KIB


def test_host_and_gpu_memory_are_diagnosed_apart():
    gpu = {"gpu_allocated": 100 * MIB, "gpu_reserved": 900 * MIB}
    holders = holder("rows", 64 * KIB), holder("tensors", MIB, memory="gpu")
    both = reply(*holders, levels=gpu, heap_used=64 * KIB, gpu_allocated=MIB)
    assert [conclude(both, on_gpu=on_gpu).holder for on_gpu in (False, True)] == ["rows", "tensors"]
    cached = conclude(reply(levels=gpu), on_gpu=True)
    assert (cached.cause, cached.free_bytes, cached.gpu_reserved_bytes) == ("allocator", 800 * MIB, 900 * MIB)
    assert conclude(reply(heap_used=MIB), on_gpu=True).cause == "unknown"


def test_a_walk_that_was_cut_short_is_admitted():
    assert "saw only part" in conclude(reply(complete=False), on_gpu=False).problem
