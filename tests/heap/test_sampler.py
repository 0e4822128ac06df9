"""The C library, preloaded into a program that plays tritonserver."""

import os
import platform
import resource
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.native import ALLOCATORS, SAMPLER, compiled, preloading
from tests.support.needs import ROOT, own_dev_shm, program, unavailable
from tests.support.waiting import wait_for
from triton_watchdog.core.findings import Frame
from triton_watchdog.core.units import MIB
from triton_watchdog.heap.growth import holding
from triton_watchdog.heap.table import LIBRARY, read_heap

pytestmark = [pytest.mark.e2e, pytest.mark.timeout(120)]

EXERCISE = Path(__file__).with_name("exercise.cc")
WAYS = [
    "plain",
    "zeroed",
    "enlarged",
    "array",
    "c11",
    "posix",
    "old",
    "page",
    "one",
    "many",
    "nothrow",
    "wide",
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    path = tmp_path_factory.mktemp("bin") / "tritonserver"
    subprocess.run([program("g++"), "-std=c++17", "-pthread", "-o", path, EXERCISE], check=True)
    return path


@pytest.fixture
def library(tmp_path):
    return compiled(
        tmp_path / "libplugin.so", "#include <stdlib.h>\nvoid *from_a_library() { return malloc(64 << 20); }"
    )


@contextmanager
def running(command, env, **options):
    """Until it has done its work. It must then end cleanly, unless the test has killed it."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        list(map(str, command)), env=os.environ | env, text=True, **pipes, **options
    ) as process:
        try:
            assert process.stdout.readline() == "done\n", process.communicate(timeout=10)[1]
            yield process
            process.errors = process.communicate(timeout=60)[1]
            assert process.returncode in (0, -9), process.errors
        finally:
            process.kill()


def named(folder):
    """The one heap in the folder, once the frames in the program have their names."""

    def heap():
        (table,) = folder.glob("*.heap")
        found = read_heap(table)
        own = (
            frame
            for one in found.blocks
            for frame in one.stack
            if frame.library in ("tritonserver", "libplugin.so")
        )
        return all(frame.function for frame in own) and found

    return wait_for(heap, 30, "the names")


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_every_way_to_allocate_is_counted_once_and_every_free_too(tmp_path, server, allocator):
    with running([server, "family"], preloading(tmp_path, allocator)):
        heap = named(tmp_path)
    held = Counter()
    for block in heap.blocks:
        held.update({frame.function: block.bytes for frame in block.stack})
    # Over five standard deviations of the sampling.
    assert {way: held[f"by_{way}"] / MIB for way in WAYS} == dict.fromkeys(WAYS, pytest.approx(32, rel=0.5))
    assert held["family"] == pytest.approx(12 * 32 * MIB, rel=0.15)
    assert heap.allocator.startswith(ALLOCATORS[allocator] or "libc.so")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_threads_forks_signals_and_unloads_leave_only_what_was_kept(tmp_path, server, library, allocator):
    with running([server, "stress", library], preloading(tmp_path, allocator)):
        heap = named(tmp_path)
    found = holding(heap.blocks)
    assert (found.allocated_by[0], found.allocated_bytes) == (Frame("tritonserver", "keeps_one"), 64 * MIB)
    assert found.allocated_share > 0.95


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_an_allocation_that_fails_does_so_as_before(tmp_path, server, allocator):
    with running([server, "failures"], preloading(tmp_path, allocator)):
        assert sum(block.bytes for block in named(tmp_path).blocks) < 8 * MIB


def test_a_library_keeps_its_name_after_its_unload_and_a_kill(tmp_path, server, library):
    with running([server, "unloads", library], preloading(tmp_path)) as process:
        named(tmp_path)
        process.kill()
    assert holding(named(tmp_path).blocks).allocated_by[0] == Frame("libplugin.so", "from_a_library")


def test_30_gib_fit_in_the_table(tmp_path, server):
    with running([server, "huge"], preloading(tmp_path)):
        assert sum(block.bytes for block in named(tmp_path).blocks) == pytest.approx(30000 * MIB, rel=0.15)
        assert next(tmp_path.iterdir()).stat().st_size < 6 * MIB


def test_it_never_writes_into_a_file_of_the_programs(tmp_path, server):
    with running([server, "takes_descriptors", tmp_path / "own"], preloading(tmp_path)):
        assert [(path.name, path.stat().st_size) for path in tmp_path.iterdir()] == [("own", 0)]


def test_a_full_disk_only_stops_the_sampler(server):
    with running([*own_dev_shm("16k"), server, "family"], preloading(Path("/dev/shm"))) as process:
        assert list(Path(f"/proc/{process.pid}/root/dev/shm").iterdir()) == []


@pytest.mark.parametrize(
    ("folder", "largest_file", "why"), [("file/below", -1, "Not a directory"), ("", MIB, "too large")]
)
def test_where_it_cannot_write_it_says_so_and_passes_calls_on(tmp_path, server, folder, largest_file, why):
    (tmp_path / "file").touch()

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))

    with running([server, "family"], preloading(tmp_path / folder), preexec_fn=limit) as process:
        assert not list(tmp_path.rglob("*.heap"))
    assert "the heap sampler is off" in process.errors and why in process.errors


def test_other_programs_get_no_table_and_can_load_cxx(tmp_path, server):
    code = "import grpc, onnxruntime; print('done', flush=True); __import__('sys').stdin.read()"
    with running([sys.executable, "-c", code], preloading(tmp_path)):
        assert list(tmp_path.iterdir()) == []
    with running([server, "family"], {"LD_PRELOAD": str(SAMPLER)}) as process:
        assert len(list(Path(f"/proc/{process.pid}/task").iterdir())) == 1


def test_dead_tables_are_bounded_and_a_living_one_is_left_alone(tmp_path, server):
    with running([server, "nothing"], preloading(tmp_path)):
        (living,) = tmp_path.iterdir()
        for number in range(200):
            (tmp_path / f"{number}-1.heap").write_text("left by a killed process")
        (tmp_path / "notes.heap").write_text("not a table")
        with running([server, "nothing"], preloading(tmp_path)):
            assert len(list(tmp_path.glob("*-1.heap"))) == 128
        assert living.stat().st_mode & 0o777 == 0o600 and (tmp_path / "notes.heap").exists()


@pytest.mark.parametrize("sanitizers", ["address,undefined", "thread"])
def test_under_sanitizers(tmp_path, library, sanitizers):
    """The sampler comes first, and the sanitizer's allocator next. Its hooks run before the sanitizer is ready."""
    sources, flags = (
        ROOT / "watchdog/heap_sampler",
        [f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all", "-g"],
    )
    common = [
        program("gcc"),
        "-std=gnu2x",
        "-O1",
        "-fPIC",
        "-fno-builtin",
        "-fvisibility=hidden",
        "-DUNW_LOCAL_ONLY",
        "-c",
    ]
    for source in sources.glob("*.c"):
        subprocess.run([*common, *flags * (source.name != "hooks.c"), source], cwd=tmp_path, check=True)
    # The thread sanitizer calls malloc on threads that it has not yet set up, so there only C++ is hooked.
    (tmp_path / "exports.map").write_text(
        "{ global: _Z*; local: *; };" if sanitizers == "thread" else "{ global: *; };"
    )
    linked = [*tmp_path.glob("*.o"), "-lm", "-lunwind", "-Wl,--version-script=exports.map"]
    subprocess.run(["gcc", "-shared", *flags, *linked, "-o", LIBRARY], cwd=tmp_path, check=True)
    subprocess.run(["g++", "-std=c++17", *flags, "-o", "tritonserver", EXERCISE], cwd=tmp_path, check=True)
    env = preloading(tmp_path) | {
        "LD_PRELOAD": str(tmp_path / LIBRARY),
        "ASAN_OPTIONS": "verify_asan_link_order=0:detect_leaks=0",
    }
    # These sanitizers' fixed addresses clash with the wider randomization of newer kernels.
    with running(["setarch", "-R", tmp_path / "tritonserver", "stress", library], env) as process:
        assert holding(named(tmp_path).blocks).allocated_by[0].function == "keeps_one"
    assert (process.returncode, process.errors) == (0, "")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the other tests run on this machine's own")
def test_the_arm64_build_under_emulation(tmp_path):
    if not shutil.which("aarch64-linux-gnu-gcc"):
        unavailable("aarch64-linux-gnu-gcc is not installed")
    source = tmp_path / "main.c"
    source.write_text(
        "#include <stdio.h>\n#include <stdlib.h>\nvoid *keeps_one() { return malloc(64 << 20); }\n"
        'int main() { keeps_one(); puts("done"); fflush(stdout); return getchar() != EOF; }'
    )
    subprocess.run(["aarch64-linux-gnu-gcc", "-o", tmp_path / "tritonserver", source], check=True)
    preload = f"LD_PRELOAD={SAMPLER.parents[1] / 'aarch64' / LIBRARY}"
    emulator = [program("qemu-aarch64"), "-L", "/usr/aarch64-linux-gnu", "-E", preload]
    with running([*emulator, tmp_path / "tritonserver"], {"TRITON_WATCHDOG_PROBE_DIR": str(tmp_path)}):
        assert holding(named(tmp_path).blocks).allocated_by[0] == Frame("tritonserver", "keeps_one")
