"""What is said of a table's samples."""

import pytest

from triton_watchdog.core.findings import Frame
from triton_watchdog.core.units import MIB
from triton_watchdog.explain.allocations import place
from triton_watchdog.heap.growth import diagnose, holding
from triton_watchdog.heap.symbols import plain_name
from triton_watchdog.heap.table import PERIOD, Block, Heap, read_heap

NEW, START = Frame("libstdc++.so.6", "operator new"), Frame("libtritonserver.so", "Thread")


def blocks(times, *functions, size=PERIOD, library="libbackend.so"):
    stack = (NEW, *(Frame(library, name) for name in functions), START)
    return [Block(size, time, size > PERIOD, stack) for time in times]


def diagnosed(live, earlier=()):
    """Of a process that grew by 25 MiB in 100 s."""
    return diagnose(
        Heap("libc.so.6", live), Heap("libc.so.6", list(earlier)), 0, 100, lambda time: time * PERIOD
    )


def test_neither_the_weights_nor_a_larger_cache_hide_the_leak():
    live = (
        blocks([1], "Load", size=900 * MIB)
        + blocks([95] * 999, "Cache")
        + blocks(range(100), "Keep", "Infer")
    )
    found = diagnosed(live)
    assert ([frame.function for frame in found.allocated_by], found.allocated_share) == (
        ["Keep", "Infer", "Thread"],
        1,
    )


def test_several_allocations_of_one_function_are_one_leak():
    live = blocks(range(0, 100, 2), "Copy", "Monitor", "Run") + blocks(range(1, 100, 2), "Monitor", "Run")
    assert diagnosed(live).allocated_by[0].function == "Monitor"


def test_two_libraries_are_not_blamed_on_their_common_caller():
    found = holding(
        blocks(range(40), "Keep")
        + blocks(range(30), "Hold", library="a.so")
        + blocks(range(30), "Own", library="b.so")
    )
    assert (found.allocated_by[0].function, found.allocated_share) == ("Keep", 0.4)


def test_without_symbols_it_is_the_library_and_the_nearest_named_caller():
    assert (
        place(holding(blocks([1], None, None, "Api::Run")).allocated_by)
        == "`libbackend.so`, under `Api::Run`"
    )


def test_a_buffer_that_keeps_growing_is_named_and_one_in_flight_is_not():
    buffer = blocks([99], "Append", size=30 * MIB)
    assert diagnosed(buffer, blocks([90], "Append", size=27 * MIB)).allocated_by[0].function == "Append"
    assert diagnosed(buffer).cause == "not_live"


def test_too_little_growth_says_nothing():
    assert diagnose(Heap("", []), Heap("", []), 0, 100, lambda time: time * PERIOD / 10) is None


def test_pythons_own_objects_are_left_to_the_probe():
    stack = (
        *(Frame("libpython3.11.so.1.0", name) for name in ("PyBytes_New", "_PyEval_EvalFrameDefault")),
        START,
    )
    assert holding([Block(MIB, 1, True, stack)]) is None


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("void std::vector<int, std::allocator<int> >::_M_insert<int&>(int&)", "std::vector::_M_insert"),
        ("a::(anonymous namespace)::B::Run[abi:cxx11](int) const [clone .cold]", "a::B::Run"),
        ("a::Run()::{lambda()#1}::operator()() const", "a::Run"),
        ("operator new(unsigned long)", "operator new"),
        ("Table<std::pair<int, std::basic_str", "Table"),
        ("deflateInit2_.part.0", "deflateInit2_"),
        ("tokenizers::cache::insert::h0123456789abcdef", "tokenizers::cache::insert"),
        ("_$LT$a..Bpe$u20$as$u20$b..Model$GT$::tokenize::h0123456789abcdef", "a::Bpe::tokenize"),
    ],
)
def test_plain_names(symbol, name):
    assert plain_name(symbol) == name


@pytest.mark.parametrize("content", [b"", b"x" * 3_000_000])
def test_another_file_is_no_table(tmp_path, content):
    (tmp_path / "1-1.heap").write_bytes(content)
    assert read_heap(tmp_path / "1-1.heap") is read_heap(tmp_path) is read_heap(tmp_path / "absent") is None
