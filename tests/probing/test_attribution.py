"""Which line a leak with no holder gets, from the real probe. benchmarks/library_bugs has real libraries."""

import textwrap

import pytest

from tests.support.bare_stub import BareStub
from tests.support.native import SAMPLER
from triton_watchdog.core.diagnosis import Diagnosis
from triton_watchdog.probing.attribution import attribute
from triton_watchdog.probing.conclusion import conclude

pytestmark = pytest.mark.e2e

MODEL = """
import collections, ctypes, gc, itertools, os, random, tracemalloc

libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
count = itertools.count()

def gather():
    rows = []
    while True:
        rows.append((yield))

class TritonPythonModel:
    def initialize(self, args):
        self.worker, self.window, self.sessions = gather(), collections.deque([b""] * 300, 300), {}
        next(self.worker)
SETUP

    def execute(self, requests):
ON_REQUEST
"""
FILL = "self.window.extend(os.urandom(8000) for _ in range(300))"


def stub_with(tmp_path, on_request, setup="pass", *, preloaded=True):
    code = MODEL.replace("SETUP", textwrap.indent(setup, " " * 8)).replace(
        "ON_REQUEST", textwrap.indent(on_request, " " * 8)
    )
    return BareStub(tmp_path, code, env={"LD_PRELOAD": str(SAMPLER) * preloaded})


def explained(stub, per_request=8000, seconds=4):
    return attribute(Diagnosis("unknown"), stub.ask(seconds, leaks=per_request), per_request)


def test_native_memory_gets_its_line_only_with_the_sampler_preloaded(tmp_path):
    leak = "ctypes.memset(libc.malloc(8000), 1, 8000)"
    with stub_with(tmp_path / "with", f"other = bytes(50_000)\n{leak}") as stub:
        found = explained(stub, seconds=60)
    assert (found.cause, found.line.text, found.package, found.is_sure) == ("native", leak, None, True)
    with stub_with(tmp_path / "without", leak, preloaded=False) as stub:
        found = explained(stub, seconds=60)
    assert not (found.line and found.is_sure) and "LD_PRELOAD" in found.problem


@pytest.mark.parametrize("preloaded", [True, False])
def test_objects_that_a_generator_gathers_are_blamed_on_the_line_that_adds_them(tmp_path, preloaded):
    with stub_with(tmp_path, "row = os.urandom(8000)\nself.worker.send(row)", preloaded=preloaded) as stub:
        found = explained(stub, seconds=60)
    assert (found.cause, found.line.text, found.package) == ("unreached", "self.worker.send(row)", None)


def test_a_line_that_only_made_the_objects_is_not_stated_as_sure(tmp_path):
    with stub_with(
        tmp_path, "row = os.urandom(8000)\nctypes.pythonapi.Py_IncRef(ctypes.py_object(row))"
    ) as stub:
        found = explained(stub, seconds=60)
    assert (found.cause, found.is_sure) == ("unreleased", False)


def test_a_leak_in_one_request_of_200_gets_its_line(tmp_path):
    keep = "self.sessions[os.urandom(8)] = bytes(400_000)"
    with stub_with(tmp_path, f"if next(count) % 200 == 0:\n    {keep}") as stub:
        found = explained(stub, 2000, seconds=120)
    assert (found.line.text, found.is_sure) == (keep, True)


@pytest.mark.parametrize(
    ("on_request", "setup"),
    [
        pytest.param("self.window.append(os.urandom(8000))", FILL, id="a full cache"),
        pytest.param("node = [os.urandom(8000)]\nnode.append(node)", "gc.set_threshold(10**6)", id="garbage"),
        pytest.param("bytearray(1 << 20)", "pass", id="a buffer that is mapped and given back"),
    ],
)
def test_no_line_for(tmp_path, on_request, setup):
    with stub_with(tmp_path, on_request, setup) as stub:
        assert explained(stub).line is None


def test_sessions_of_which_a_few_stay_are_a_holder_and_not_native_memory(tmp_path):
    on_request = """
    key = next(count)
    self.sessions[key] = os.urandom(100_000)
    for old in range(key - 40, key - 20) if key % 20 == 0 else ():
        if old % 10:
            self.sessions.pop(old, None)
    """
    with stub_with(tmp_path, textwrap.dedent(on_request)) as stub:
        assert conclude(stub.ask(24), on_gpu=False).holder == "self.sessions"


def test_a_model_may_stop_tracemalloc_and_fork_meanwhile(tmp_path):
    on_request = """
    rows = [os.urandom(300_000) for _ in range(3)]
    if TritonPythonModel.execute.__code__.co_filename != __file__ and next(count) == 8:
        tracemalloc.stop()
    del rows
    if not (child := os.fork()):
        os._exit(len([bytes(100) for _ in range(100)]) - 100)
    assert os.waitpid(child, 0)[1] == 0
    """
    with stub_with(tmp_path, textwrap.dedent(on_request), "tracemalloc.start()") as stub:
        stub.ask(2, leaks=8000)
        stub.until("next(count) > 20")
    assert stub.errors.read_text() == ""
